"""Observed against expected prevalence."""

from __future__ import annotations

from typing import TYPE_CHECKING

import xarray as xr

from bayes_hmm.arrays import CHAIN, DRAW, STATE
from bayes_hmm.plots.style import literal, new_figure, state_colours, unboxed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = 5


def plot_prevalence(prevalence: xr.Dataset) -> Figure:
    """A panel for each state: the observed shares as dots, and the expected with their 89% interval."""
    states, times = prevalence[STATE].values, prevalence["time"].values
    columns, rows = min(len(states), _COLUMNS), -(-len(states) // _COLUMNS)
    figure = new_figure(0.5 + 2.4 * columns, 0.4 + 2.4 * rows)
    axes = figure.subplots(rows, columns, sharey=True, squeeze=False)
    low, middle, high = prevalence["expected"].quantile([0.055, 0.5, 0.945], (CHAIN, DRAW)).values
    for k, (ax, colour) in enumerate(zip(axes.flat, state_colours(len(states)), strict=False)):
        ax.fill_between(times, low[:, k], high[:, k], color=colour, alpha=0.25, linewidth=0)
        ax.plot(times, middle[:, k], color=colour, label="expected")
        ax.plot(times, prevalence["observed"].values[:, k], "o", color="0.15", markersize=3, label="observed")
        unboxed(ax).set_title(literal(states[k]), loc="left")
    for ax in axes.flat[len(states) :]:
        ax.remove()
    axes[0, 0].set_ylim(bottom=0)
    axes[0, 0].legend(frameon=False)
    figure.supxlabel(literal(f"time since the first row ({prevalence.attrs['unit']})"), fontsize="medium")
    figure.supylabel("share of sequences", fontsize="medium")
    return figure
