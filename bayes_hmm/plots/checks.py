"""Figures of predictive checks: what was observed, within the band of the replicated records."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayes_hmm.arrays import STATE, Array
from bayes_hmm.plots.style import (
    INK,
    NEUTRAL,
    figure_of,
    grid_of,
    literal,
    log_if_spiked,
    plain_log_axis,
    state_colours,
    with_units,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TITLES = {"survival": "Share of runs at least this long", "pmf": "Share of runs of this length", "hazard": "Hazard"}
_WIDEST_LINEAR = 150


def plot_duration_check(curves: xr.Dataset, axes: Any = None) -> Figure:
    """A duration check's `curves`, on a row of three axes for each state."""
    states = curves[STATE].values
    grid = grid_of(axes, len(states), len(_TITLES))
    for k, (row, colour) in enumerate(zip(grid, state_colours(len(states)), strict=True)):
        own = curves.isel({STATE: k})
        reached = (own["survival"].sel(part=["observed", "replicated"]) > 0).any("part")
        own = own.isel(duration=slice(int(reached.sum()) + 1))
        edges = np.append(own["duration"], own["duration_end"][-1])
        half = edges[0] / 2  # the first edge is one step
        for ax, name in zip(row, _TITLES, strict=True):
            if name == "survival":
                _lines(ax, edges[:-1], own[name], colour)
            else:
                _bins(ax, edges - half, own[name], colour)
            if edges[-1] > _WIDEST_LINEAR * edges[0]:
                plain_log_axis(ax)
            else:
                ax.locator_params(axis="x", integer=edges[0] % 1 == 0)
            ax.set(xlim=(half, edges[-1] - half), ylim=(0, None))
            if name == "hazard" and edges[0] != 1:  # all runs end by the longest follow-up, so the last bin soars
                ax.set_ylim(0, 2 * np.nanmax(np.append(own[name].sel(part="upper").dropna("duration")[:-2], 1e-9)))
            ax.set_title(_TITLES[name] if k == 0 else "", loc="left")
            ax.set_xlabel(with_units("run length", curves["duration"]) if k == len(states) - 1 else "")
        row[0].set_ylabel(f"state {literal(states[k])}")
    grid[0, 0].legend(frameon=False)
    return figure_of(grid[0, 0])


def plot_observation_check(curves: Mapping[Any, xr.Dataset], axes: Any = None) -> Figure:
    """An observation check's `curves`, on a row of two axes for each column."""
    grid = grid_of(axes, len(curves), 2)
    for (left, right), (name, own) in zip(grid, curves.items(), strict=True):
        if "value_end" in own.coords:
            _bins(left, np.append(own["value"], own["value_end"][-1]), own["distribution"], NEUTRAL)
        else:
            _bins(left, np.arange(own.sizes["value"] + 1) - 0.5, own["distribution"], NEUTRAL)
            left.set_xticks(range(own.sizes["value"]), [literal(label) for label in own["value"].values])
        left.set(xlabel=literal(name), ylabel="share of rows", ylim=(0, None))
        log_if_spiked(left, own["distribution"].sel(part="observed").values)
        _lines(right, own["lag"].values, own["autocorrelation"], NEUTRAL)
        right.axhline(0, color="0.6", linewidth=0.6, zorder=0)
        right.locator_params(axis="x", integer=True)
        right.set(xlabel="lag (rows)", ylabel=literal(name))
    grid[0, 0].set_title("Distribution", loc="left")
    grid[0, 1].set_title("Autocorrelation", loc="left")
    grid[0, 1].legend(frameon=False)
    return figure_of(grid[0, 0])


def _lines(ax: Axes, x: Array, parts: xr.DataArray, colour: str) -> None:
    observed, replicated, lower, upper = parts.transpose("part", ...).values
    ax.fill_between(x, lower, upper, color=colour, alpha=0.25, linewidth=0, label="95% of replicates")
    ax.plot(x, replicated, color=colour, linewidth=1.2)
    ax.plot(x, observed, "o-", color=INK, linewidth=1.2, markersize=3, label="observed")


def _bins(ax: Axes, edges: Array, parts: xr.DataArray, colour: str) -> None:
    observed, replicated, lower, upper = parts.transpose("part", ...).values
    x = np.repeat(edges, 2)[1:-1]
    ax.fill_between(x, np.repeat(lower, 2), np.repeat(upper, 2), color=colour, alpha=0.25, linewidth=0)
    ax.plot(x, np.repeat(replicated, 2), color=colour, linewidth=1.2)
    ax.plot((edges[:-1] + edges[1:]) / 2, observed, "o", color=INK, markersize=3.5)
