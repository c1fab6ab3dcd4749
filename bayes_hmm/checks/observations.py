"""The check of the observations: each column's distribution and autocorrelation, against replicated records."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arrays import Floats, Ints, Seed
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.weights import as_copies
from bayes_hmm.checks.discrepancy import PART, PARTS, STATISTIC, Check, bands, compare, misfit, replicates, widening
from bayes_hmm.checks.serial import BEYOND, autocorrelation, cycles
from bayes_hmm.errors import DataError
from bayes_hmm.plots.checks import plot_observation_check
from bayes_hmm.results.columns import VALUE, Column, columns_of
from bayes_hmm.results.draws import Draws

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEVELS = {"min": 0, "q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95, "max": 1}
_TABLED_LAGS = (1, 2, 5, 10, 27, 97)
_LONGEST_LAG = 100
_LAGS_A_CYCLE = 24
_MOST_CORRELATED = 10


@dataclass(frozen=True, eq=False, repr=False)
class ObservationCheck(Check):
    """The result of `Fit.check_observations`. Print it for the verdict and advice.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each (column, statistic). `observed` is the data's value. `replicated` is the median of the
        replicates, and `lower` and `upper` are the ends of their central 95%. `p_value` is two-sided.
    p_value : float
        For all statistics together: the share of replicates that are at least as unusual as the data.
    n_replicates : int
        The number of replicated records.
    curves : dict
        A Dataset for each column, with its `distribution` (value, part) and `autocorrelation` (lag, part). The parts
        are the first four columns of `table`. The lags reach past the model's cycles, and past a day if the times are
        dates.
    """

    curves: dict[Hashable, xr.Dataset]

    def plot(self, axes: Any = None) -> Figure:
        """Draw each column's distribution and autocorrelation, within the bands of the replicates.

        Parameters
        ----------
        axes : array of matplotlib Axes, optional
            A row of two for each column. By default, those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        return plot_observation_check(self.curves, axes)


class _Lags(NamedTuple):
    drawn: Ints
    tabled: set[int]


def _lags(longest: int, periods: list[float]) -> _Lags:
    """Short lags, and evenly spaced ones through each cycle. The table has half a turn of each, and a whole one."""
    short = widening(min(max(longest // 4, 10), _LONGEST_LAG))[:-1]
    turns = np.arange(1, BEYOND * _LAGS_A_CYCLE + 1) / _LAGS_A_CYCLE
    drawn = np.union1d(short, np.ceil(np.outer(periods, turns) - 0.5).astype(np.int64))
    tabled = {*np.intersect1d(short, _TABLED_LAGS), *np.ceil(np.outer(periods, [0.5, 1]) - 0.5).flat}
    return _Lags(drawn[(drawn >= 1) & (drawn < longest)], {int(lag) for lag in tabled})


def _describe(column: Column, y: Floats, age: Ints, lags: _Lags) -> tuple[dict[str, float], Floats, Floats]:
    """The statistics, the share in each bin and the autocorrelation of values that are not all missing."""
    seen = ~np.isnan(y)
    present = y[seen]
    shares = column.shares(present)
    if column.scale == "nominal":
        features = np.full((len(y), column.n_bins), np.nan)
        features[seen] = np.eye(column.n_bins)[column.bins(present)]
        names = [*(f"share {label!r}" for label in column.categories.values()), "share of others"]
        statistics = dict(zip(names, shares, strict=True))
    elif column.scale == "circular":
        features = np.column_stack([np.cos(y), np.sin(y)])
        cos, sin = features[seen].T
        moments = {"mean cos": cos, "mean sin": sin, "mean cos 2x": cos**2 - sin**2, "mean sin 2x": 2 * cos * sin}
        statistics = {name: values.mean() for name, values in moments.items()}
    else:
        features = y[:, None]
        quantiles = np.sort(present)[np.rint(np.multiply(list(_LEVELS.values()), len(present) - 1)).astype(int)]
        statistics = {"mean": present.mean(), "sd": present.std(), **dict(zip(_LEVELS, quantiles, strict=True))}
        statistics |= {} if column.smooth else {"zeros": np.mean(present == 0)}
    correlations = autocorrelation(features, age, lags.drawn)
    statistics |= {f"acf {lag}": r for lag, r in zip(lags.drawn, correlations, strict=True) if lag in lags.tabled}
    return statistics, shares, correlations


def _correlation(x: Floats, y: Floats) -> float:
    both = ~np.isnan(x + y)
    with np.errstate(invalid="ignore", divide="ignore"):
        x, y = (v[both] - v[both].sum() / both.sum() for v in (x, y))
        return float(x @ y / np.sqrt(x @ x) / np.sqrt(y @ y))


def _measure(observed: Observed, columns: list[Column], lags: _Lags) -> tuple[dict[Any, float], list[Any]]:
    """Statistics by (column, name), and each column's two curves."""
    statistics: dict[Any, float] = {}
    values, curves = [column.of(observed.values) for column in columns], []
    for column, y in zip(columns, values, strict=True):
        if np.isnan(y).all():  # a replicate in which nobody lived to be measured
            curves.append([np.full(column.n_bins, np.nan), np.full(len(lags.drawn), np.nan)])
            continue
        own, *curve = _describe(column, y, observed.records.age, lags)
        statistics |= {(column.name, name): value for name, value in own.items()}
        curves.append(curve)
    linear = [(c.name, y) for c, y in zip(columns, values, strict=True) if c.ranked][:_MOST_CORRELATED]
    for (first, x), (second, y) in combinations(linear, 2):
        statistics[first, f"correlation with {second}"] = _correlation(x, y)
    return statistics, curves


def check_observations(draws: Draws, observed: Observed, n: int, seed: Seed) -> ObservationCheck:
    observed = as_copies(draws.bound, observed, "check_observations")
    columns = columns_of(draws.bound, observed)
    if not columns:
        raise DataError("There are no emitted values to check. For states that are known, use check_durations().")
    lags = _lags(int(observed.records.lengths.max()), cycles(draws.bound, observed))
    real, real_curves = _measure(observed, columns, lags)
    measured = replicates(
        draws, observed, n, lambda _, r, __: _measure(r, columns, lags), "Checking observations", seed
    )
    statistics, replicated_curves = zip(*measured, strict=True)

    keys = [key for column in columns for key in real if key[0] == column.name]
    replicated = np.array([[found.get(key, np.nan) for key in keys] for found in statistics])
    index = pd.MultiIndex.from_tuples(keys, names=["column", STATISTIC])
    table, p_value = compare(np.broadcast_to([real[key] for key in keys], replicated.shape), replicated, index)

    curves = {}
    for i, column in enumerate(columns):
        shares, correlations = (
            bands(real_curves[i][j][None], np.array([curve[i][j] for curve in replicated_curves])) for j in range(2)
        )
        bins: dict[str, Any] = {VALUE: column.edges[:-1], "value_end": (VALUE, column.edges[1:])}
        if column.scale == "nominal":
            shares = shares if shares[-1].any() else shares[:-1]
            bins = {VALUE: column.labels[: len(shares)]}
        curves[column.name] = xr.Dataset(
            {"distribution": ((VALUE, PART), shares), "autocorrelation": (("lag", PART), correlations)},
            bins | {"lag": lags.drawn, PART: PARTS},
        )
    method = "The autocorrelation (acf) at a lag uses the pairs of rows that are in one sequence and not missing."
    return ObservationCheck(table, p_value, n, "observations", method, _advice(table), curves)


def _advice(table: pd.DataFrame) -> str:
    """Among so many statistics a few are odd by chance, so only the starkest choose the advice."""
    gaps = misfit(table)
    odd = gaps.index[gaps >= min(1, gaps.max())].get_level_values(STATISTIC)
    serial, joint = odd.str.startswith("acf"), odd.str.startswith("correlation")
    remedies = {
        "For the distribution, try another emission family or another state.": not (serial | joint).all() or odd.empty,
        "For the autocorrelation, try ar=, covariates for trends and cycles, or other dynamics.": serial.any(),
        "For the correlation, model those columns with one multivariate emission.": joint.any(),
    }
    return " ".join(remedy for remedy, applies in remedies.items() if applies)
