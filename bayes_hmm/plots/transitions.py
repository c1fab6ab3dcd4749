"""The figure of the check of transitions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_hmm.plots.style import INK, NEUTRAL, figure_of, grid_of, literal, new_figure, unboxed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS, _MOST_PANELS = 4, 24


def plot_transition_check(table: pd.DataFrame, axes: Any = None) -> Figure:
    """A panel for each move, with a line for each band. Half a move is added to all counts, since some are 0."""
    moves, bands = (table.index.unique(level) for level in range(2))
    if len(moves) > _MOST_PANELS:
        raise ValueError(f"A figure takes up to {_MOST_PANELS} moves, not {len(moves)}. Read the table.")
    columns, rows = min(len(moves), _COLUMNS), -(-len(moves) // _COLUMNS)
    if axes is None:
        figure = new_figure(3.4 + 2.2 * columns, 0.4 + rows * (0.7 + 0.22 * len(bands)))
        axes = [unboxed(figure.add_subplot(rows, columns, number + 1)) for number in range(len(moves))]
    for number, (ax, move) in enumerate(zip(grid_of(axes, 1, len(moves))[0], moves, strict=True)):
        counts, y = table.loc[move] + 0.5, np.arange(len(bands))
        ratios = counts.div(counts["replicated"], axis=0)
        ax.hlines(y, ratios["lower"], ratios["upper"], color=NEUTRAL, alpha=0.5, linewidth=5, label="95% of replicates")
        ax.plot(ratios["observed"], y, "o", color=INK, markersize=4, label="observed")
        ax.axvline(1, color=NEUTRAL, linewidth=0.7)
        names = [literal(band.removeprefix("count").removeprefix(" with ") or "all") for band in bands]
        ax.set_yticks(y, names if number % columns == 0 else [""] * len(y))
        ax.set(ylim=(len(y) - 0.5, -0.5), xlabel="count / expected count")
        ax.set_title(literal(move), loc="left")
    figure = figure_of(ax)
    figure.legend(*ax.get_legend_handles_labels(), frameon=False, loc="outside upper right", ncols=2)
    return figure
