"""Figures of studies that fit many times: the relabelling methods, and the number of states."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.plots.style import INK, NEUTRAL, figure_of, grid_of, literal, state_colours

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_study(results: xr.Dataset, errors: xr.Dataset, axes: Any = None) -> "Figure":  # noqa: UP037
    """Each variable (truth, length, algorithm) against the truths: a row of axes a length, and a line a method."""
    grid = grid_of(axes, results.sizes["length"], len(results.data_vars), squarish=True)
    for i, row in enumerate(grid):
        for ax, array, error in zip(row, results.isel(length=i).values(), errors.isel(length=i).values(), strict=True):
            _plot_methods(ax, array, error)
    handles, labels = grid[0, 0].get_legend_handles_labels()
    if axes is None:
        figure_of(grid[0, 0]).legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False)
    else:
        grid[0, 0].legend(frameon=False)
    return figure_of(grid[0, 0])


def _plot_methods(ax: Any, scores: xr.DataArray, errors: xr.DataArray) -> None:
    """The lines stand a little apart, since methods often agree exactly."""
    methods, places = scores["algorithm"].values, np.arange(scores.sizes["truth"])
    shifts = 0.05 * (np.arange(len(methods)) - (len(methods) - 1) / 2)
    for method, shift, colour, marker in zip(methods, shifts, state_colours(len(methods)), "osD^vP", strict=False):
        values, reach = scores.sel(algorithm=method).values, 2 * errors.sel(algorithm=method).values
        ax.plot(places + shift, values, marker=marker, markersize=4, linewidth=1, color=colour, label=literal(method))
        ax.vlines(places + shift, values - reach, values + reach, color=colour, linewidth=0.8, alpha=0.7)
    if "nominal" in scores.attrs:
        ax.axhline(scores.attrs["nominal"], color=INK, linestyle=":", linewidth=1)
    top = 1.05 if "nominal" in scores.attrs else ax.get_ylim()[1]
    ax.set_ylim(-0.03 * top, top)  # from 0, so that Monte Carlo noise is not magnified
    ax.set_xlim(-0.4, len(places) - 0.6)
    ax.set_xticks(places, [literal(name) for name in scores["truth"].values])
    ax.set(xlabel="truth", ylabel=literal(scores.name), title=f"{scores['length'].item()} rows")


def plot_numbers(table: pd.DataFrame, occupied: pd.DataFrame, score: str, level: float, axes: Any = None) -> "Figure":  # noqa: UP037
    """By the number of states, on two rows of three axes: what favours it, and last how that fit looks."""
    grid = grid_of(axes, 2, 3, squarish=True)
    probability, evidence, predictive, criteria, used, checks = grid.ravel()
    colours = state_colours(3)
    probability.bar(table.index, table["probability"].fillna(0), color=np.where(table["converged"], colours[0], "0.8"))
    reach = 2 * table["probability_se"]
    probability.vlines(table.index, table["probability"] - reach, table["probability"] + reach, color=INK, linewidth=1)
    probability.set(ylim=(0, 1.05), ylabel="posterior probability")
    for ax, name, label in (
        (evidence, "log_bf", "log Bayes factor"),
        (predictive, f"{score}_diff", f"{'LOO' if score == 'loo' else 'K-fold'} score minus the best"),
    ):
        _plot_by_number(ax, table[name], table["converged"], colours[0], "o")
        ax.vlines(table.index, *(table[name] + 2 * sign * table[f"{name}_se"] for sign in (-1, 1)), color=colours[0])
        _near_the_best(ax, label)
    for name, colour, marker in zip(("aic", "bic", "icl"), colours, "osD", strict=True):
        _plot_by_number(criteria, table[name].min() - table[name], True, colour, marker, name.upper())
    _near_the_best(criteria, "the lowest minus the criterion")
    for name, colour, marker in zip(("durations", "observations"), colours, "os", strict=False):
        _plot_by_number(checks, table[f"{name}_p"], table["converged"], colour, marker, name)
    checks.axhline(level, color=NEUTRAL, linestyle=":", linewidth=1)
    checks.set(yscale="log", ylim=(1e-3, 1.5), ylabel="p-value of the check")
    checks.yaxis.set_major_formatter("{x:g}")
    _plot_occupied(used, occupied, colours[0])
    for ax, name in (
        (probability, "probability"),
        (evidence, "log_bf"),
        (predictive, f"elpd_{score}"),
        (criteria, "aic"),
    ):
        if table[name].isna().all():
            ax.text(0.5, 0.5, "not available", color=NEUTRAL, ha="center", transform=ax.transAxes)
    names = [f"{number}{'' if done else '*'}" for number, done in table["converged"].items()]
    for ax in grid.flat:
        ax.set_xticks(table.index, names)
        ax.set_xlim(table.index.min() - 0.6, table.index.max() + 0.6)
        ax.set_xlabel("states" if table["converged"].all() else "states (* not converged)")
    for ax in (criteria, checks):
        ax.legend(frameon=False, fontsize="small")
    return figure_of(grid[0, 0])


def _plot_by_number(ax: Any, values: pd.Series, converged: Any, colour: str, marker: str, label: str = "") -> None:
    """The marker of a fit that has not converged is hollow."""
    ax.plot(values.index, values, color=colour, linewidth=1, marker=marker, markersize=5, label=label)
    hollow = values[~np.broadcast_to(converged, len(values))]
    ax.plot(hollow.index, hollow, marker, color=colour, markersize=5, markerfacecolor="white", zorder=3)


def _near_the_best(ax: Any, label: str) -> None:
    """Too few states lose by hundreds, and too many by a few. A scale that turns logarithmic shows both."""
    ax.set_yscale("symlog", linthresh=10)
    ax.yaxis.set_major_formatter("{x:g}")
    low, high = ax.dataLim.intervaly if np.isfinite(ax.dataLim.intervaly).all() else (0, 0)
    ax.set_ylim(min(1.4 * low, -11), max(1.4 * high, 2))
    ax.axhline(0, color=NEUTRAL, linewidth=0.5, zorder=0)
    ax.set_ylabel(label)


def _plot_occupied(ax: Any, occupied: pd.DataFrame, colour: str) -> None:
    """A disc's area is the probability of that many occupied states."""
    fitted, found = np.meshgrid(occupied.index, occupied.columns, indexing="ij")
    largest = min(300, 6000 / len(occupied.columns) ** 2)
    ax.scatter(fitted, found, largest * occupied.fillna(0).to_numpy(), color=colour, linewidths=0)
    ax.plot(occupied.index, occupied.index, color=NEUTRAL, linestyle=":", linewidth=1, zorder=0)
    ax.set(ylim=(0.4, occupied.columns.max() + 0.6), ylabel="occupied states")
    ax.locator_params(axis="y", integer=True, min_n_ticks=1)
