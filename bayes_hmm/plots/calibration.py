"""Figures that judge a model or a method: residuals, calibration ranks, and simulation studies."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from bayes_hmm.plots.style import figure_of, literal, new_figure, state_colours, unboxed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BAND = {"color": "0.88", "linewidth": 0}
_MOST_POINTS = 2000


def _grid(axes: Any, rows: int, columns: int) -> Any:
    if axes is None:
        axes = new_figure(3.3 * columns + 0.4, 2.6 * rows + 0.3).subplots(rows, columns)
    return np.vectorize(unboxed, otypes=[object])(np.reshape(axes, (rows, columns)))


def plot_residuals(values: pd.DataFrame, autocorrelation: pd.DataFrame, axes: Any = None) -> "Figure":
    """For each column, on a row of two axes: a normal QQ plot, and the autocorrelation by lag."""
    grid, [colour] = _grid(axes, values.shape[1], 2), state_colours(1)
    for (name, column), (left, right) in zip(values.items(), grid, strict=True):
        z = np.sort(column.dropna().to_numpy())
        n = len(z)
        ranks = np.unique(np.clip(stats.norm.cdf(np.linspace(-5.5, 5.5, _MOST_POINTS)) * n, 0, n - 1).astype(int)) + 1
        expected = stats.norm.ppf((ranks - 0.5) / n)
        left.fill_between(expected, *stats.norm.ppf(stats.beta.ppf([[0.025], [0.975]], ranks, n + 1 - ranks)), **_BAND)
        left.plot(expected, z[ranks - 1], ".", color=colour, markersize=3)
        left.set(xlabel="normal quantile", ylabel=literal(f"residual of {name}"))
        right.axhspan(-1.96 / n**0.5, 1.96 / n**0.5, **_BAND)
        right.vlines(autocorrelation.index, 0, autocorrelation[name], color=colour, linewidth=2)
        right.set(xlabel="lag", ylabel="autocorrelation", xticks=autocorrelation.index[4::5])
    return figure_of(grid[0, 0])


def plot_calibration(curves: xr.Dataset, axes: Any = None) -> "Figure":
    """Each quantity's `ecdf` of ranks less the uniform's, within the simultaneous band from `lower` to `upper`."""
    n = curves.sizes["quantity"]
    columns = min(n, 3)
    grid, level = _grid(axes, -(-n // columns), columns).ravel(), curves["level"].values
    for ax, name in zip(grid, curves["quantity"].values, strict=False):
        ax.fill_between(level, curves["lower"] - level, curves["upper"] - level, **_BAND)
        ax.plot(level, curves["ecdf"].sel(quantity=name) - level, color=state_colours(1)[0])
        ax.set(title=literal(name), xlabel="rank of the truth, as a share", ylabel="ECDF less uniform")
    for ax in grid[n:]:
        ax.set_visible(False)
    return figure_of(grid[0])


def plot_study(results: xr.Dataset, axes: Any = None) -> "Figure":
    """Each variable (truth, length, algorithm) against the truths: a row of axes a length, and a line a method."""
    grid = _grid(axes, results.sizes["length"], len(results.data_vars))
    methods, truths = results["algorithm"].values, [literal(name) for name in results["truth"].values]
    for row, length in zip(grid, results["length"].values, strict=True):
        for ax, (name, array) in zip(row, results.sel(length=length).items(), strict=True):
            for i, (method, colour) in enumerate(zip(methods, state_colours(len(methods)), strict=True)):
                x = np.arange(len(truths)) + 0.04 * (i - (len(methods) - 1) / 2)
                ax.plot(
                    x,
                    array.sel(algorithm=method),
                    "-",
                    marker="osD^vP"[i % 6],
                    markersize=4,
                    color=colour,
                    label=literal(method),
                )
            ax.set_xticks(range(len(truths)), truths)
            ax.set(ylabel=literal(name), title=f"{length} rows")
    figure = figure_of(grid[0, 0])
    figure.legend(
        *grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=len(methods), frameon=False
    )
    return figure
