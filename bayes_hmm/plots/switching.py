"""Figures of label switching: traces before and after relabelling, and the permutations that undid it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayes_hmm.arrays import CHAIN, DRAW
from bayes_hmm.plots.style import figure_of, grid_of, literal, state_colours, state_key

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_traces(before: xr.DataArray, after: xr.DataArray, axes: Sequence[Axes] | None = None) -> Figure:
    """A parameter (chain, draw, state) as sampled and as relabelled, on two axes, chains side by side."""
    axes = list(grid_of(axes, 2, 1)[:, 0])
    states = _state_names(after)
    for ax, array, title in zip(axes, (before, after), ("As sampled", "Relabelled"), strict=True):
        values = array.transpose(CHAIN, DRAW, ...).values.reshape(-1, len(states))
        for trace, colour in zip(values.T, state_colours(len(states)), strict=True):
            ax.plot(trace, ".", color=colour, markersize=2, alpha=0.6, rasterized=True)
        ax.set_title(title, loc="left")
        ax.set_ylabel(literal(array.name or ""))
        _mark_chains(ax, array)
    _legend(axes[1], states, "state")
    return figure_of(axes[0])


def plot_permutations(permutations: xr.DataArray, axes: Axes | None = None) -> Figure:
    """For each state (a row) and each draw, the colour of the sampled label that became it."""
    from matplotlib.colors import to_rgba_array

    ax = grid_of(axes, 1, 1)[0, 0]
    states = _state_names(permutations)
    originals = permutations.transpose(CHAIN, DRAW, ...).values.reshape(-1, len(states))
    ax.imshow(to_rgba_array(state_colours(len(states)))[originals.T], aspect="auto", interpolation="nearest")
    ax.set_yticks(range(len(states)), map(literal, states))
    ax.set_ylabel("state")
    ax.set_title("Permutations", loc="left")
    _mark_chains(ax, permutations)
    _legend(ax, states, "sampled as")
    return figure_of(ax)


def plot_switching(
    before: xr.DataArray, after: xr.DataArray, permutations: xr.DataArray, axes: Sequence[Axes] | None = None
) -> Figure:
    """Both traces above the permutations, on three axes."""
    axes = list(grid_of(axes, 3, 1)[:, 0])
    plot_traces(before, after, axes[:2])
    return plot_permutations(permutations, axes[2])


def _state_names(array: xr.DataArray) -> list[str]:
    others = [dim for dim in array.dims if dim not in (CHAIN, DRAW)]
    if len(others) != 1 or array.ndim != 3:
        raise ValueError(f"Expected dimensions (chain, draw, state), not {array.dims}.")
    return [str(name) for name in array[others[0]].values]


def _legend(ax: Axes, states: list[str], title: str) -> None:
    columns = -(-len(states) // 6)
    ax.legend(*state_key(states), title=title, loc="upper left", bbox_to_anchor=(1, 1), ncols=columns, frameon=False)


def _mark_chains(ax: Axes, array: xr.DataArray) -> None:
    edges = np.arange(array.sizes[CHAIN] + 1) * array.sizes[DRAW] - 0.5
    for edge in edges[1:-1]:
        ax.axvline(edge, color="0.2", linewidth=0.8)
    ax.set_xlim(edges[0], edges[-1])
    ax.set_xticks((edges[:-1] + edges[1:]) / 2, [f"chain {literal(name)}" for name in array[CHAIN].values])
    ax.tick_params(axis="x", length=0)
