"""Observed against expected prevalence."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayes_hmm.arrays import CHAIN, DRAW, STATE
from bayes_hmm.plots.style import literal, new_figure, state_colours, unboxed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS, _COUNTS = 4, 5


def plot_prevalence(prevalence: xr.Dataset) -> Figure:
    """A panel for each state: the observed shares as dots and the expected as a line, with their intervals."""
    states, times = prevalence[STATE].values, prevalence["time"].values
    columns, rows = min(len(states), _COLUMNS), -(-len(states) // _COLUMNS)
    figure = new_figure(0.6 + 2.9 * columns, 0.7 + 2.7 * rows)
    axes = figure.subplots(rows, columns, sharey=True, squeeze=False)
    tail, estimator = (1 - prevalence.attrs["ci_prob"]) / 2, prevalence.attrs["estimator"]
    low, middle, high = prevalence["expected"].quantile([tail, 0.5, 1 - tail], (CHAIN, DRAW)).values
    counted = np.unique(np.linspace(0, len(times) - 1, _COUNTS).round().astype(int))
    for k, (ax, colour) in enumerate(zip(axes.flat, state_colours(len(states)), strict=False)):
        ax.fill_between(times, low[:, k], high[:, k], color=colour, alpha=0.25, linewidth=0)
        ax.plot(times, middle[:, k], color=colour, label="expected")
        ax.plot(
            times, prevalence["observed"].values[:, k], "o", color="0.15", markersize=3, label=f"observed ({estimator})"
        )
        ax.vlines(times, *(prevalence[f"observed_{end}"].values[:, k] for end in ("lower", "upper")), "0.15", lw=0.7)
        at_risk = prevalence["at_risk"].values[counted, k]
        below = [f"\n{n:,.0f}" if at_risk.any() else "" for n in at_risk]
        ax.set_xticks(times[counted], [f"{time:.3g}{n}" for time, n in zip(times[counted], below, strict=True)])
        unboxed(ax).set_title(literal(states[k]), loc="left")
    for ax in axes.flat[len(states) :]:
        ax.remove()
    axes[0, 0].set_ylim(bottom=0)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), frameon=False, loc="outside upper right", ncols=2)
    figure.supxlabel(
        literal(f"time since the first row ({prevalence.attrs['unit']}), above the number at risk"), fontsize="medium"
    )
    figure.supylabel("share of sequences", fontsize="medium")
    return figure
