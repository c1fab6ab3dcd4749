"""Figures of quantities against a covariate."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayes_hmm.arrays import FROM_STATE, STATE, TO_STATE, Floats
from bayes_hmm.plots.overview import write_below
from bayes_hmm.plots.style import INK, figure_of, grid_of, literal, new_figure, state_colours, state_key, unboxed

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_PANELS = 36
_TITLES = {"stationary": "long-run share", "dwell_mean": "mean dwell", "generator": "rate"}


def panels_of(bands: xr.Dataset) -> Iterator[tuple[str, xr.DataArray]]:
    """Each panel's title and its curves (quantile, at, state), or (quantile, at) if the states share one."""
    for name, array in bands.items():
        if FROM_STATE in array.dims:  # staying would dwarf the moves, and a move that is ruled out says nothing
            array = array.where((array[FROM_STATE] != array[TO_STATE]) & (array != 0).any(array.dims[:2]))
            array = array.rename({TO_STATE: STATE})
        split = [dim for dim in array.dims[2:] if dim != STATE]
        for labels in product(*(array[dim].values for dim in split)):
            chosen = dict(zip(split, labels, strict=True))
            words = [f"{' from' if dim == FROM_STATE else ','} {label}" for dim, label in chosen.items()]
            if np.isfinite(part := array.sel(chosen)).any():
                yield "".join([_TITLES.get(str(name), str(name)), *words]), part


def _curve(ax: Axes, x: Any, band: Floats, colour: str, offset: float | None) -> None:
    """A median with its interval: as a line, or with an `offset` as points beside their categories."""
    middle, low, high = np.where(np.isfinite(band), band, np.nan)
    if offset is None:
        ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        ax.plot(x, middle, color=colour)
    else:
        ax.vlines(np.arange(len(x)) + offset, low, high, color=colour)
        ax.plot(np.arange(len(x)) + offset, middle, "o", color=colour)
        ax.set_xticks(range(len(x)), map(literal, x))
        ax.set_xlim(-0.5, len(x) - 0.5)


def plot_effects(
    bands: xr.Dataset, covariate: str, categorical: bool, axes: Sequence[Axes] | None, notes: Sequence[str]
) -> Figure:
    """`bands` are (median, low, high) by the covariate's values and then any other dimensions.

    States have their colours. In a panel of moves, the colour is the destination's. `notes` go below the panels.
    """
    panels = list(panels_of(bands))
    if not 1 <= len(panels) <= MAX_PANELS:
        raise ValueError(f"A figure takes from 1 to {MAX_PANELS} panels, not {len(panels)}. Choose with var_names.")
    own = axes is None
    if axes is None:
        columns = 2 if len(panels) == 4 else min(len(panels), 3)
        rows = -(-len(panels) // columns)
        figure = new_figure(1.2 + 3.2 * columns, 0.2 + 2.6 * rows + 0.25 * len(notes))
        axes = [unboxed(figure.add_subplot(rows, columns, number + 1)) for number in range(len(panels))]
    states: list[Any] = []
    for ax, (title, part) in zip(grid_of(axes, 1, len(panels))[0], panels, strict=True):
        x = part[part.dims[1]].values
        curves = np.moveaxis(np.atleast_3d(part.values), -1, 0)
        states = list(part[STATE].values) if STATE in part.dims else states
        colours = state_colours(len(curves)) if STATE in part.dims else [INK]
        for number, (band, colour) in enumerate(zip(curves, colours, strict=True)):
            offset = 0.4 * ((number + 0.5) / len(curves) - 0.5) if categorical or len(x) <= 2 else None
            _curve(ax, x, band, colour, offset)
        ax.set_title(literal(title), loc="left")
        ax.set(xlabel=literal(covariate), ylabel=literal(part.attrs.get("units", "")))
    figure = figure_of(ax)
    for line in notes:
        write_below(figure, line)
    if states:
        owner = figure if own else ax
        owner.legend(*state_key(states), title="state", frameon=False, loc="outside right upper" if own else "best")
    return figure
