"""Figures of results that follow the chain through time, with a curve for each group."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayes_hmm.arguments import Rule, checked
from bayes_hmm.arrays import CHAIN, DRAW, FROM_STATE, STATE, TO_STATE
from bayes_hmm.display import labels_along, note
from bayes_hmm.plots.overview import write_below
from bayes_hmm.plots.style import INK, figure_of, grid_of, literal, new_figure, unboxed, with_units

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS = {"start_state": "from ", FROM_STATE: "from ", TO_STATE: "", STATE: ""}
_NAMES = {"transition_probabilities": "probability", "passage_probability": "probability"}
_MOST_PANELS = 36
# Paul Tol's muted scheme, so that groups are not taken for states, which have their own colours.
_COLOURS = ("#332288", "#CC6677", "#117733", "#999933", "#88CCEE", "#882255", "#44AA99", "#AA4499", "#DDCC77")
_OVER_TIME = Rule(
    "a DataArray with dimensions chain, draw and time, and at least two times",
    lambda a: isinstance(a, xr.DataArray) and {CHAIN, DRAW} <= set(a.dims) and a.sizes.get("time", 0) > 1,
)


def _group(curve: xr.DataArray, dims: list[Any]) -> str:
    """A curve's label, from the covariates or groups that tell it from the others."""
    named = {name: value.item() for dim in dims for name, value in labels_along(curve, dim).items()}
    return literal(", ".join(f"{k} = {v:.4g}" if isinstance(v, float) else f"{k} = {v}" for k, v in named.items()))


@checked(result=_OVER_TIME)
def plot_over_time(result: xr.DataArray, *, ci_prob: float = 0.89, axes: Any = None) -> Figure:
    """Draw state probabilities or a like result over time: a panel for each state, and a curve for each group.

    What the result holds fixed is written under the figure.

    Parameters
    ----------
    result : xarray.DataArray
        From `transition_probabilities`, `time_in_states`, `jump_counts` or `first_passage` at several times, or the
        `draws` of their `contrast`. A panel is left out if nothing in it changes with time.
    ci_prob : float, default 0.89
        The probability within the equal-tailed band round each median.
    axes : list of matplotlib Axes, optional
        One for each panel. By default, those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that was drawn on.
    """
    levels = [0.5, (1 - ci_prob) / 2, (1 + ci_prob) / 2]
    bands = result.sortby("time").quantile(levels, (CHAIN, DRAW), method="inverted_cdf", skipna=False)
    split, groups = [d for d in result.dims if d in _PANELS], [d for d in bands.dims[1:] if d not in (*_PANELS, "time")]
    panels = [
        bands.isel(dict(zip(split, place, strict=True))) for place in product(*(range(bands.sizes[d]) for d in split))
    ]
    panels = [panel for panel in panels if (abs(panel.diff("time")) > 1e-12 * abs(panel).max()).any()] or panels
    curves = list(product(*(range(bands.sizes[dim]) for dim in groups)))
    if len(panels) > _MOST_PANELS or len(curves) > len(_COLOURS):
        raise ValueError(
            f"A figure takes up to {_MOST_PANELS} panels and {len(_COLOURS)} groups, and result has {len(panels)} and "
            f"{len(curves)}. Choose some with .sel()."
        )
    if own := axes is None:
        rows = -(-len(panels) // 4)
        columns = -(-len(panels) // rows)
        figure = new_figure(2 + 3 * columns, 0.7 + 2.6 * rows)
        axes = [unboxed(figure.add_subplot(rows, columns, number + 1)) for number in range(len(panels))]
    name = _NAMES.get(str(result.name), str(result.name or "").replace("_", " "))
    for ax, panel in zip(grid_of(axes, 1, len(panels))[0], panels, strict=True):
        for place, colour in zip(curves, _COLOURS if groups else [INK], strict=False):
            curve = panel.isel(dict(zip(groups, place, strict=True)))
            middle, low, high = np.where(np.isfinite(curve), curve, np.nan)
            if not np.isnan(middle).all():
                ax.fill_between(bands["time"], low, high, color=colour, alpha=0.2, linewidth=0)
                ax.plot(bands["time"], middle, color=colour, label=_group(curve, groups))
        if (level := {"difference": 0, "ratio": 1}.get(name)) is not None:
            ax.axhline(level, color=INK, linewidth=0.6)
        title = " ".join(f"{_PANELS[str(dim)] or 'to ' * (dim != split[0])}{panel[dim].item()}" for dim in split)
        ax.set_title(literal(title), loc="left")
        ax.set(xlabel=with_units("time", result["time"]), ylabel=with_units(name, result))
    figure = figure_of(ax)
    if groups:
        (figure if own else ax).legend(
            *ax.get_legend_handles_labels(), frameon=False, loc="outside right upper" if own else "best"
        )
    write_below(figure, note(result.attrs))
    return figure
