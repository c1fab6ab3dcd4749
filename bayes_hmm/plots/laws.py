"""Panels of what each state does: what it emits, how long it lasts, and where it goes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayes_hmm.arguments import checked
from bayes_hmm.arrays import CHAIN, DRAW, FROM_STATE, STATE, TO_STATE
from bayes_hmm.display import note
from bayes_hmm.parameters.labelled import places
from bayes_hmm.plots.overview import write_below
from bayes_hmm.plots.style import (
    INK,
    axes_or_new,
    figure_of,
    literal,
    log_if_spiked,
    plain_log_axis,
    state_colours,
    with_dims,
    with_units,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HISTOGRAM = "0.86"
_MOST_NUMBERED = 8
_WIDEST_LINEAR = 50
_CURVES = {"dwell_pmf": "probability", "dwell_density": "density", "dwell_survival": "P(at least this long)"}


@checked(histogram=with_dims(more=1), densities=with_dims(STATE, more=1))
def plot_emissions(histogram: xr.DataArray, densities: xr.DataArray, ax: Axes | None = None) -> Axes:
    """Draw each state's part of the density of a column, and their sum, over a histogram of the data.

    Parameters
    ----------
    histogram : xarray.DataArray
        The heights of the bars. Its one coordinate holds the centres of evenly spaced bins, or the labels of
        categories.
    densities : xarray.DataArray
        (value, state): each state's part of the density.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    ax, centres = axes_or_new(ax), histogram[histogram.dims[0]]
    densities = densities.transpose(STATE, ...)
    if centres.dtype.kind not in "fiu":
        categories = densities.get_index(densities.dims[1])
        densities = densities[:, places("histogram", centres.values.tolist(), categories)]
    parts = list(zip(densities.values, state_colours(len(densities)), strict=True))
    if centres.dtype.kind not in "fiu":
        x = np.arange(len(centres))
        ax.bar(x - 0.2, histogram, 0.4, color=_HISTOGRAM, label="data")
        for (part, colour), top in zip(parts, densities.values.cumsum(axis=0), strict=True):
            ax.bar(x + 0.2, part, 0.4, top - part, color=colour)
        tilted = sum(len(str(label)) + 2 for label in centres.values) > 36
        ax.set_xticks(x, [literal(label) for label in centres.values], rotation=90 * tilted)
    else:
        x, width = densities[densities.dims[1]].values, np.ptp(centres.values) / max(len(centres) - 1, 1) or 1
        ax.bar(centres, histogram, width, color=_HISTOGRAM, edgecolor="white", linewidth=0.4, label="data")
        for part, colour in parts:
            ax.fill_between(x, part, color=colour, alpha=0.22, linewidth=0)
            ax.plot(x, part, color=colour, linewidth=1.6, visible=bool(part.any()))
        ax.plot(x, densities.sum(STATE), color=INK, linewidth=1, linestyle=(0, (3, 2)), label="all states")
        ax.set_ylim(0, min(ax.get_ylim()[1], 1.6 * float(histogram.max())))
        ax.margins(x=0)
        log_if_spiked(ax, histogram.values)
    ax.legend(frameon=False, fontsize="small", handlelength=1.4)
    ax.set(xlabel=literal("" if histogram.name is None else histogram.name), ylabel=histogram.attrs.get("units", ""))
    return ax


@checked(curve=with_dims(CHAIN, DRAW, STATE, "duration"))
def plot_dwell(curve: xr.DataArray, ax: Axes | None = None, *, ci_prob: float = 0.89) -> Axes:
    """Draw a curve of the dwell times of each state: its median, in an equal-tailed band.

    Parameters
    ----------
    curve : xarray.DataArray
        (chain, draw, state, duration), such as `fit.dwell_times()["dwell_pmf"]`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    ci_prob : float, default 0.89
        The probability within the equal-tailed interval.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    ax, durations = axes_or_new(ax), curve["duration"]
    curves = curve.transpose(STATE, CHAIN, DRAW, "duration").values
    scales = []
    for draws, colour in zip(curves, state_colours(len(curves)), strict=True):
        lower, median, upper = np.quantile(draws, [(1 - ci_prob) / 2, 0.5, (1 + ci_prob) / 2], axis=(0, 1))
        ax.fill_between(durations, lower, upper, color=colour, alpha=0.18, linewidth=0)
        ax.plot(durations, median, color=colour, linewidth=1.6)
        if np.ptp(median):  # not an absorbing state
            scales.append(durations.values[np.flatnonzero(median >= median.max() / 2)[-1]])
    if scales and durations[0] > 0 and durations[-1] > _WIDEST_LINEAR * min(scales):
        plain_log_axis(ax)
    ax.margins(x=0)
    name = _CURVES.get(str(curve.name), str(curve.name).replace("_", " "))
    ax.set(xlabel=with_units("dwell time", durations), ylabel=literal(name), ylim=(0, None))
    write_below(figure_of(ax), note(curve.attrs))
    return ax


@checked(matrix=with_dims(CHAIN, DRAW, FROM_STATE, TO_STATE) | with_dims(FROM_STATE, TO_STATE))
def plot_matrix(matrix: xr.DataArray, ax: Axes | None = None) -> Axes:
    """Draw a matrix of moves. Each cell has the colour of the state that it leads to.

    Parameters
    ----------
    matrix : xarray.DataArray
        (from_state, to_state), or (chain, draw, from_state, to_state) as from `fit.dynamics()`, of which the mean over
        draws is shown.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    from matplotlib.colors import to_rgba_array

    matrix = matrix.isel({TO_STATE: places("matrix", matrix.get_index(FROM_STATE), matrix.get_index(TO_STATE))})
    ax = axes_or_new(ax)
    mean = matrix.mean([dim for dim in (CHAIN, DRAW) if dim in matrix.dims]).transpose(FROM_STATE, TO_STATE).values
    names = [literal(state) for state in matrix[FROM_STATE].values]
    strength = 0.9 * np.sqrt(np.maximum(mean, 0) / (mean.max() or 1))[..., None]
    cells = 1 - strength * (1 - to_rgba_array(state_colours(len(names)))[:, :3])
    edges = np.arange(len(names) + 1) - 0.5
    ax.pcolormesh(edges, edges, cells, edgecolor="white", linewidth=min(2, 20 / len(names)))
    for (i, j), value in np.ndenumerate(mean) if len(names) <= _MOST_NUMBERED else ():
        ink = "white" if cells[i, j] @ [0.3, 0.59, 0.11] < 0.5 else INK
        ax.text(j, i, _entry(value), ha="center", va="center", color=ink, size=min(10, 42 / len(names)))
    ax.set_xticks(range(len(names)), names, rotation=90 * (sum(len(name) + 2 for name in names) > 32))
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="to state", ylabel="from state", ylim=(edges[-1], edges[0]))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    write_below(figure_of(ax), note(matrix.attrs))
    return ax


def _entry(value: float) -> str:
    """Two significant digits, or as many as keep a probability from reading as 1."""
    if 0.99 < value < 1 - 1e-6:
        return f"{value:.{int(1 - np.log10(1 - value))}f}"
    return "0" if value == 0 else f"{value:.0f}" if abs(value) >= 10 else f"{value:#.2g}"
