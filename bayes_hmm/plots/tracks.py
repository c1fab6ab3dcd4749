"""Tracks on a map, in the colours of their states."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import COLUMNS, checked
from bayes_hmm.arrays import STATE, Floats, Ints
from bayes_hmm.data.frames import to_frame
from bayes_hmm.data.ids import id_columns, read_ids
from bayes_hmm.errors import DataError
from bayes_hmm.movement.positions import RULES, STEP, Coordinates
from bayes_hmm.plots.style import axes_or_new, literal, state_colours, state_key, with_dims

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_AS_VECTORS, _MOST_NAMED = 5000, 12


@checked(**RULES, probabilities=with_dims(STATE, more=1), sequence=COLUMNS)
def plot_track(
    data: Any,
    probabilities: xr.DataArray,
    *,
    x: Hashable | None = None,
    y: Hashable | None = None,
    longitude: Hashable | None = None,
    latitude: Hashable | None = None,
    sequence: Hashable | Sequence[Hashable] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw tracks, with each fix and the step that leaves it in the colour of its likeliest state.

    Parameters
    ----------
    data : data frame
        The result of `steps_and_angles`, or some of its rows, such as one animal's. Another table will do if its rows
        are in the order of time. No line is drawn across a missing position, a missing `step` or rows that you left
        out.
    probabilities : xarray.DataArray
        (row, state), such as `fit.smooth()`. It is matched to the rows by their labels.
    x, y : column name, optional
        Projected positions.
    longitude, latitude : column name, optional
        Positions in degrees, in place of `x` and `y`. A track may cross the date line.
    sequence : column name or list of them, optional
        Says which track a row belongs to. Up to 12 tracks are named where they end.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    from matplotlib.collections import LineCollection
    from matplotlib.colors import to_rgba_array

    coordinates, probabilities = Coordinates.named(x, y, longitude, latitude), probabilities.transpose(..., STATE)
    frame = to_frame(data, coordinates.names)
    points, tracks = coordinates.read(frame), read_ids(frame, id_columns(sequence))
    places = _places(frame.index, probabilities.get_index(probabilities.dims[0]))
    if np.isnan(points).all():
        raise DataError(f"No row has both {coordinates.names[0]!r} and {coordinates.names[1]!r}.")
    order = np.lexsort((places, tracks.codes))
    points, codes, places = points[order], tracks.codes[order], places[order]
    located = ~np.isnan(points[:, 0])
    joined = (np.diff(codes) == 0) & located[:-1] & located[1:]
    joined &= np.diff(np.argsort(np.argsort(places))) == np.diff(places)  # no row between them was left out
    if STEP in frame:
        joined &= frame[STEP].notna().to_numpy()[order][:-1]

    ax = axes_or_new(ax, 6.5, 5.5)
    if coordinates.degrees:
        points[:, 0] = _unbroken(points[:, 0])
        joined &= ~(np.abs(np.diff(points[:, 0])) > 180)
        ax.xaxis.set_major_formatter(
            lambda value, _: f"{round(180 - (180 - value) % 360, 8):.9g}".replace("-", "\u2212")
        )
    colours = to_rgba_array(state_colours(probabilities.sizes[STATE]))[probabilities.values[places].argmax(axis=1)]
    style: dict[str, Any] = {"rasterized": len(points) > _MOST_AS_VECTORS}
    segments: Any = np.stack([points[:-1], points[1:]], axis=1)[joined]
    ax.add_collection(LineCollection(segments, colors=colours[:-1][joined], linewidths=0.9, zorder=1, **style))
    size = np.clip(200 / np.sqrt(len(points)), 1, 16)
    ax.scatter(points[located, 0], points[located, 1], size, colours[located], linewidths=0, zorder=2, **style)
    if sequence is not None and len(tracks.labels) <= _MOST_NAMED:
        for code, last in zip(*np.unique(codes[located][::-1], return_index=True), strict=True):
            box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
            end = tuple(points[located][-1 - last])
            ax.annotate(literal(tracks.labels[code]), end, (4, 4), textcoords="offset points", size="small", bbox=box)
    middle = np.radians((np.nanmin(points[:, 1]) + np.nanmax(points[:, 1])) / 2)
    ax.set_aspect(1 / max(np.cos(middle), 0.05) if coordinates.degrees else 1.0, adjustable="datalim")
    ax.ticklabel_format(axis="y" if coordinates.degrees else "both", style="plain", useOffset=False)
    ax.locator_params(nbins=5)
    ax.set(xlabel=literal(coordinates.names[0]), ylabel=literal(coordinates.names[1]))
    key = state_key(probabilities.get_index(STATE).tolist())
    ax.legend(*key, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _places(rows: pd.Index, labels: pd.Index) -> Ints:
    """Where each of the table's rows stands among those of the probabilities."""
    if rows.equals(labels) or (isinstance(rows, pd.MultiIndex) and labels.equals(pd.RangeIndex(len(rows)))):
        return np.arange(len(rows))
    if not labels.is_unique or (places := labels.get_indexer(rows)).min() < 0:
        raise ValueError(
            "The row labels of data must be among those of probabilities. Give the table that the probabilities are "
            "for, or some of its rows."
        )
    return places


def _unbroken(longitudes: Floats) -> Floats:
    """Longitudes on a map whose edge is in the widest stretch that has no fix."""
    around = np.unique(longitudes[~np.isnan(longitudes)] % 360)
    west = around[np.diff(around, prepend=around[-1] - 360).argmax()]
    return west + (longitudes % 360 - west) % 360 - 360 * (west >= 180)  # type: ignore[no-any-return]
