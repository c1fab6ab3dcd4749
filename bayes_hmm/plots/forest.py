"""Forest plots: an interval for each group, in order of size."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayes_hmm.arrays import FROM_STATE, STATE, Floats
from bayes_hmm.plots.effects import MAX_PANELS, panels_of
from bayes_hmm.plots.overview import write_below
from bayes_hmm.plots.style import INK, figure_of, grid_of, literal, new_figure, plain_log_axis, state_colours, unboxed

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FONT_SIZES, _THINNED_LABELS, _LONGEST_LABEL, _MOST_DOTS = (5.0, 9.0), 21, 24, 300
_TYPICAL = "The dashed line and its band show a group whose effects are 0. Each panel is sorted by its own medians."


def _forests(bands: xr.Dataset) -> Iterator[tuple[str, str, xr.DataArray]]:
    """The title, the colour and the (quantile, group) of each state or move. A last group is the typical one."""
    for title, part in panels_of(bands):
        if STATE not in part.dims:
            yield title, INK, part
            continue
        for state, colour in zip(part[STATE].values, state_colours(part.sizes[STATE]), strict=True):
            if np.isfinite(own := part.sel({STATE: state})).any():
                yield f"{title}{' to' if FROM_STATE in part.coords else ','} {state}", colour, own


def _label(ax: Axes, labels: Sequence[Any], inches: float) -> None:
    """Every label if they can be read in so much height, and otherwise some from the first to the last."""
    size, shown = min(72 * inches / len(labels) / 1.1, _FONT_SIZES[1]), np.arange(len(labels))
    if size < _FONT_SIZES[0]:
        size, shown = 8, np.unique(np.linspace(0, len(labels) - 1, min(_THINNED_LABELS, 2 + int(5 * inches))).round())
    texts = [str(labels[int(place)]) for place in shown]
    texts = [text if len(text) <= _LONGEST_LABEL else f"…{text[1 - _LONGEST_LABEL :]}" for text in texts]
    ax.set_yticks(shown, map(literal, texts), fontsize=size)
    ax.tick_params(axis="y", length=2)


def _forest(ax: Axes, ends: Floats, typical: Floats, labels: Any, colour: str) -> None:
    order, n = np.argsort(ends[0], kind="stable"), ends.shape[1]
    inches = 0.85 * ax.get_position().height * figure_of(ax).get_figheight() / 0.77
    gap = 72 * inches / n
    finite = np.append(ends, typical)[np.isfinite(np.append(ends, typical))]
    middle, low, high = np.clip(ends[:, order], finite.min(), finite.max())
    if n > _MOST_DOTS:
        ax.fill_betweenx(np.arange(n), low, high, step="mid", color=colour, alpha=0.35, linewidth=0, rasterized=True)
    else:
        ax.hlines(np.arange(n), low, high, color=colour, alpha=0.6, linewidth=np.clip(gap / 4, 0.5, 1.8))
    middle = np.where(np.isfinite(ends[0, order]), middle, np.nan)
    ax.plot(middle, np.arange(n), "o", color=colour, markersize=np.clip(gap / 2, 1.2, 5))
    if np.isfinite(typical).all():
        ax.axvspan(typical[1], typical[2], color=INK, alpha=0.1, linewidth=0)
        ax.axvline(typical[0], color=INK, linestyle="--", linewidth=1)
    ax.set_ylim(-0.6 - n / 100, n - 0.4 + n / 100)
    _label(ax, labels[order], inches)


def plot_forest(
    bands: xr.Dataset, typical: xr.Dataset, by: str, axes: Sequence[Axes] | None, notes: Sequence[str]
) -> Figure:
    """`bands` are (median, low, high) by group and then any other dimensions. `typical` is alike, without groups."""
    group = next(iter(bands.values())).dims[1]
    labels = bands[group].values
    parts = [bands.drop_vars([group]), typical[list(bands)].expand_dims(group, axis=1)]
    panels = list(_forests(xr.concat(parts, group)))
    if not 1 <= len(panels) <= MAX_PANELS:
        raise ValueError(f"A figure takes from 1 to {MAX_PANELS} panels, not {len(panels)}. Choose with var_names.")
    if axes is None:
        columns = 2 if len(panels) == 4 else min(len(panels), 3)
        rows = -(-len(panels) // columns)
        height = 1.3 + min(0.22 * len(labels), 8.5 if rows == 1 and len(labels) <= 105 else 4.5)
        figure = new_figure(0.8 + 3.6 * columns, height * rows + 0.25 * (len(notes) + 1))
        axes = [unboxed(figure.add_subplot(rows, columns, number + 1)) for number in range(len(panels))]
    for ax, (title, colour, part) in zip(grid_of(axes, 1, len(panels))[0], panels, strict=True):
        _forest(ax, part.values[:, :-1], part.values[:, -1], labels, colour)
        if part.name in ("dwell_mean", "generator"):
            _log_axis(ax, part.values)
        ax.set_title(literal(title), loc="left")
        ax.set(xlabel=literal(part.attrs.get("units", "")), ylabel=literal(by))
    figure = figure_of(ax)
    for line in (_TYPICAL, *notes):
        write_below(figure, line)
    return figure


def _log_axis(ax: Axes, values: Floats) -> None:
    """Where the values span so wide a range that the smallest would be crowded together."""
    from matplotlib.ticker import LogLocator, NullFormatter

    values = values[np.isfinite(values)]
    if values.min() > 0 and (span := values.max() / values.min()) > 10:
        plain_log_axis(ax)
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if span < 300 else (1,)))
        ax.xaxis.set_minor_formatter(NullFormatter())
