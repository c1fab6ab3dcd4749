"""Figures that judge a model or a method: residuals and calibration ranks."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from bayes_hmm.plots.style import figure_of, grid_of, literal, state_colours

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BAND = {"color": "0.88", "linewidth": 0}
_MOST_POINTS, _MOST_BARS = 2000, 80


def plot_residuals(
    values: pd.DataFrame, autocorrelation: pd.DataFrame, pairs: pd.DataFrame, axes: Any = None
) -> "Figure":  # noqa: UP037
    """For each column, on a row of two axes: a normal QQ plot, and the autocorrelation of so many `pairs` by lag."""
    grid, [colour] = grid_of(axes, values.shape[1], 2, squarish=True), state_colours(1)
    for (name, column), (left, right) in zip(values.items(), grid, strict=True):
        z = np.sort(column.dropna().to_numpy())
        n = len(z)
        ranks = np.unique(np.clip(stats.norm.cdf(np.linspace(-5.5, 5.5, _MOST_POINTS)) * n, 0, n - 1).astype(int)) + 1
        expected = stats.norm.ppf((ranks - 0.5) / n)
        left.fill_between(expected, *stats.norm.ppf(stats.beta.ppf([[0.025], [0.975]], ranks, n + 1 - ranks)), **_BAND)
        left.plot(expected, z[ranks - 1], ".", color=colour, markersize=3)
        left.set(xlabel="normal quantile", ylabel=literal(f"residual of {name}"))
        _plot_autocorrelation(right, autocorrelation[name], pairs[name], colour)
    return figure_of(grid[0, 0])


def _plot_autocorrelation(ax: Any, correlations: pd.Series, pairs: pd.Series, colour: str) -> None:
    """A bar for each lag, or a line through many. The wide band of lags with few pairs may leave the frame."""
    lags, limit = correlations.index.to_numpy(), (1.96 / pairs.where(pairs > 0) ** 0.5).to_numpy()
    if len(lags) <= _MOST_BARS:
        ax.vlines(lags, 0, correlations, color=colour, linewidth=min(2, 80 / len(lags)))
    else:
        ax.plot(lags, correlations, color=colour, linewidth=0.7)
    edges, band = np.repeat(lags, 2) + np.tile([-0.5, 0.5], len(lags)), np.repeat(limit, 2)
    ax.fill_between(edges, -band, band, zorder=0, **_BAND)
    if (ample := (pairs >= pairs.max() / 16).to_numpy() & correlations.notna().to_numpy()).any():
        top = 1.1 * max(limit[ample].max(), correlations[ample].abs().max())
        ax.set_ylim(-top, top)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="lag (rows)", ylabel="autocorrelation")
    ax.margins(x=0.02)


def plot_calibration(curves: xr.Dataset, axes: Any = None) -> "Figure":  # noqa: UP037
    """Each quantity's `ecdf` of ranks less the uniform's, within the simultaneous band from `lower` to `upper`."""
    n = curves.sizes["quantity"]
    shape = (-(-n // 3), min(n, 3)) if axes is None else (1, max(n, np.size(axes)))
    grid, level = grid_of(axes, *shape, squarish=True).ravel(), curves["level"].values
    for ax, name in zip(grid, curves["quantity"].values, strict=False):
        ax.fill_between(level, curves["lower"] - level, curves["upper"] - level, **_BAND)
        ax.plot(level, curves["ecdf"].sel(quantity=name) - level, color=state_colours(1)[0])
        ax.set(title=literal(name), xlabel="rank of the truth, as a share", ylabel="ECDF less uniform")
    for ax in grid[n:]:
        ax.set_visible(False)
    return figure_of(grid[0])
