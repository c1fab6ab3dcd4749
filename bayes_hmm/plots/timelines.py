"""Panels along the rows of the data. Each is thinned to what a screen can show, so long records draw quickly."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import checked, instance
from bayes_hmm.arrays import SEQUENCE, STATE, Floats, Ints
from bayes_hmm.parameters.labelled import by_rows
from bayes_hmm.plots.style import axes_or_new, literal, state_colours, with_dims, with_units

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS, _LINES = 900, 120
_MOST_JOINED = 2000
_MOST_MARKED = 30


@checked(values=instance("a Series or a DataArray", pd.Series, xr.DataArray), probabilities=with_dims(STATE, more=1))
def plot_series(values: xr.DataArray | pd.Series, probabilities: xr.DataArray, ax: Axes | None = None) -> Axes:
    """Draw a column of the data along its rows, with each value in the colour of its likeliest state.

    Parameters
    ----------
    values : pandas.Series or xarray.DataArray
        The values, which are matched to the rows by their labels.
    probabilities : xarray.DataArray
        (row, state), such as `fit.smooth()`. Rows stand at its coordinate. If it also has a `sequence` coordinate along
        its rows, sequences that overlap in time are laid end to end.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    from matplotlib.colors import to_rgba_array

    probabilities = probabilities.transpose(..., STATE)
    series = by_rows("values", values, probabilities.get_index(probabilities.dims[0])).reset_index(drop=True)
    order, x, opens = _timeline(ax := axes_or_new(ax, 10, 2.6), probabilities)
    if series.dtype.kind not in "fiub":
        codes, labels = pd.factorize(series, sort=True)
        series = pd.Series(codes).mask(codes < 0)
        ax.set_yticks(range(len(labels)), [literal(label) for label in labels])
    y = series.to_numpy(dtype=float, na_value=np.nan)[order]
    shown = np.flatnonzero(np.isfinite(y))
    if len(x) <= _MOST_JOINED:
        ax.plot(np.insert(x, opens, np.nan), np.insert(y, opens, np.nan), color="0.72", linewidth=0.7, zorder=1)
    elif len(shown):  # one point for each spot of the picture, picked at random so that no state hides another
        shown = np.random.default_rng(0).permutation(shown)
        shown = shown[~pd.Index(_cells(x[shown], _COLUMNS) * _LINES + _cells(y[shown], _LINES)).duplicated()]
    colours = to_rgba_array(state_colours(probabilities.sizes[STATE]))
    colours = colours[probabilities.values[order[shown]].argmax(axis=1)]
    size = np.clip(300 / np.sqrt(len(x)), 3, 26)
    ax.scatter(x[shown], y[shown], size, colours, linewidths=0, zorder=2, rasterized=len(x) > _MOST_JOINED)
    ax.set_ylabel(with_units("" if values.name is None else values.name, values))
    return ax


@checked(probabilities=with_dims(STATE, more=1))
def plot_probabilities(probabilities: xr.DataArray, ax: Axes | None = None) -> Axes:
    """Draw the probabilities of the states along the rows, stacked.

    Parameters
    ----------
    probabilities : xarray.DataArray
        (row, state), such as `fit.smooth()`. Rows are placed as in `plot_series`, and averaged where they crowd.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    ax, probabilities = axes_or_new(ax, 10, 1.8), probabilities.transpose(..., STATE)
    order, x, opens = _timeline(ax, probabilities)
    left, right = _extents(x, opens)
    firsts = np.flatnonzero(np.diff(_cells(x, _COLUMNS), prepend=-1)) if len(x) > _COLUMNS else np.arange(len(x))
    lasts = np.append(firsts[1:], len(x)) - 1
    tops = (np.add.reduceat(probabilities.values[order], firsts) / (lasts - firsts + 1)[:, None]).cumsum(axis=1)
    outline = np.column_stack([left[firsts], left[firsts], right[lasts], right[lasts]]).ravel()
    joined = np.column_stack([np.append(False, left[firsts[1:]] == right[lasts[:-1]]), np.ones((len(firsts), 3), bool)])
    joined[:, 3] = np.append(joined[1:, 0], False)
    for top, colour in reversed(list(zip(tops.T, state_colours(tops.shape[1]), strict=True))):
        ax.fill_between(outline, (top[:, None] * joined).ravel(), color=colour, linewidth=0)
    ax.set(ylim=(0, 1), yticks=[0, 0.5, 1], ylabel="P(state)")
    return ax


def _cells(values: Floats, n: int) -> Ints:
    return ((values - values.min()) / (np.ptp(values) or 1) * (n - 1)).astype(np.int64)


def _spacing(x: Floats) -> float:
    gaps = np.diff(x)
    return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0


def _extents(x: Floats, opens: Ints) -> tuple[Floats, Floats]:
    """The stretch of the axis that each row stands for: at most half a short gap before it, and then up to the next.

    So after a long gap a state, such as an exactly timed death, is not shown long before it was seen.
    """
    gaps = np.diff(x)
    half = (np.quantile(gaps[gaps > 0], 0.02) if (gaps > 0).any() else 1.0) / 2
    borders = x[1:] - np.minimum(gaps / 2, half)
    left, right = np.append(-np.inf, borders), np.append(borders, np.inf)
    left[opens] = np.maximum(left[opens], x[opens] - half)
    right[opens - 1] = np.minimum(right[opens - 1], x[opens - 1] + max(half, _spacing(x) / 8))
    return left, right


def _timeline(ax: Axes, array: xr.DataArray) -> tuple[Ints, Floats, Ints]:
    """Sets up the x axis. Returns the rows from left to right, their places, and which of them open a sequence."""
    from matplotlib import dates

    dim = array.dims[0]
    index, label = array.get_index(dim), with_units(dim, array[dim])
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    if isinstance(index, pd.DatetimeIndex):
        x = dates.date2num((index if index.tz is None else index.tz_convert(None)).to_numpy())  # type: ignore[no-untyped-call]
    elif isinstance(index, pd.TimedeltaIndex):
        x, label = (index / pd.Timedelta(hours=1)).to_numpy(), f"{label} (hours)"
    else:
        x = index.to_numpy(dtype=float) if index.dtype.kind in "fiu" else np.arange(len(index), dtype=float)
    codes, names = pd.factorize(array[SEQUENCE].values if SEQUENCE in array.coords else np.zeros(len(x)))
    order = np.lexsort((x, codes))
    x, opens = x[order], np.flatnonzero(np.diff(codes[order], prepend=-1))
    lengths, spacing = np.diff(opens, append=len(x)), _spacing(x)
    spans = x[opens + lengths - 1] - x[opens]
    if (np.diff(x)[opens[1:] - 1] <= 0).any():
        widths = spans + spacing + max(0.01 * spans.sum() / len(spans), 0.004 * spans.sum())
        begins = np.cumsum(widths) - widths
        x = x + np.repeat(begins - x[opens], lengths)
        named = slice(None, None, -(-len(names) // _MOST_MARKED))
        tilted = sum(len(str(name)) + 2 for name in names[named]) > 90
        ax.set_xticks((begins + spans / 2)[named], [literal(n) for n in names[named]], rotation=90 * tilted)
        label = f"sequences, each by {label}"
    elif isinstance(index, pd.DatetimeIndex):
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(tz=index.tz))  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=index.tz))  # type: ignore[no-untyped-call]
    for row in opens[1:] if len(opens) <= _MOST_MARKED else ():
        ax.axvline((x[row - 1] + x[row]) / 2, color="0.85", linewidth=0.7, zorder=0)
    margin = max(spacing / 2, 0.008 * (x[-1] - x[0]))
    ax.set(xlim=(x[0] - margin, x[-1] + margin), xlabel=label)
    return order, x, opens
