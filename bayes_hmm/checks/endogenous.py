"""Recognising data that were computed from the observations by a rule that cannot be read back from them.

Only exact relations count, so a covariate that is merely correlated with the observations is left alone.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import orth

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.binding.base import BoundModel, Observed
from bayes_hmm.binding.lags import FEWEST_ROWS, MOST_STEPS, SHAPES, Lag, as_columns, find_lag
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.binding.pymc_graph import VALUE, ChainGraph
from bayes_hmm.data.formulas import read_formula
from bayes_hmm.errors import DataError
from bayes_hmm.running import one_blas_thread

_LONGEST_WINDOW, _MOST_ROWS = 260, 1000


def require_exogenous(bound: BoundModel, observed: Observed, name: str) -> None:
    """Refuse `name`, which changes or hides observations, if that should change a covariate too.

    A PyMC model was examined when it was bound, and follows its lags or refuses by itself.
    """
    if not isinstance(bound, BoundParts) or not bound.emitted:
        return
    records, families = observed.records, [stream.family for stream in bound.streams]
    in_emission = {c for f in families for text in f.formulas.values() for c in read_formula(text).columns}
    covariates = [
        Covariate(str(c), records.numbers(c), c in in_emission or any(c in f.extra_columns for f in families))
        for c in bound.reader.covariates
        if c not in bound.exogenous and pd.api.types.is_numeric_dtype(records.column(c))
    ]
    values = [observed.values[column] for column in bound.emitted]
    for column in find_endogenous(covariates, np.column_stack(values), records.age) if covariates else ():
        raise DataError(
            f"The covariate {column!r} is made from the observations, and {name} would hold it fixed. Use ar=, "
            f"leave_future_out() or scores by sequence. If it is not, give the model exogenous=[{column!r}]."
        )


def lags_and_obstacles(graph: ChainGraph, exogenous: Collection[str]) -> tuple[list[Lag], dict[str, str]]:
    """A PyMC model's data that are made from the observations: the lags, and by name why any cannot be simulated."""
    value, lengths = graph.fitted[VALUE], graph.fitted["lengths"]
    age = np.arange(len(value)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    lags, others, obstacles = [], [], {}
    unfollowed = "but is not a plain or rescaled lag, its square or its absolute value, with a row for each"
    for name in graph.covariates:
        array = graph.fitted[name]
        if name in exogenous or not (array.ndim and array.size) or abs(len(array) - len(value)) > MOST_STEPS:
            continue
        for column, x in enumerate(as_columns(array).T):
            x = np.append(np.full(MOST_STEPS, np.nan), x)[-len(value) :]  # another length is lined up at its end
            if (lag := find_lag(name, column, x, value, age)) is None:
                others.append(Covariate(name, x, name in graph.of_emission))
            elif name in graph.by_row:
                lags.append(lag)
            else:
                obstacles[name] = unfollowed
    obstacles |= dict.fromkeys(find_endogenous(others, value, age), unfollowed)
    obstacles |= {lag.name: "and moves the hidden chain" for lag in lags if lag.name in graph.of_dynamics}
    return lags, obstacles


class Covariate(NamedTuple):
    """A column of the array `name`. One that is `in_emission` may rightly tell much about its own row's value."""

    name: str
    x: Floats
    in_emission: bool


@one_blas_thread
def find_endogenous(covariates: Sequence[Covariate], value: Floats, age: Ints) -> list[str]:
    """The arrays with a column that is a function of the observations so far, of one of the usual kinds."""
    covariates = [c for c in covariates if not _periodic(c.x, age)]
    rows = np.sort(np.random.default_rng(0).permutation(len(value))[:_MOST_ROWS])
    found = set()
    for y in as_columns(value).T if covariates else ():
        past = _past(y, age, rows, _LONGEST_WINDOW)
        earlier = _summaries(past[:, 1:])
        so_far = np.hstack([earlier, _summaries(past)])
        lags = np.hstack([past[:, 1 : MOST_STEPS + 1], np.abs(past[:, 1 : MOST_STEPS + 1])])
        for name, x, in_emission in covariates:
            rise, one_to_one = _rise(x, age)[rows], len(np.unique(x[rows])) == len(np.unique(y[rows]))
            if (
                _follows(x[rows], rise, earlier if in_emission else so_far)
                or (one_to_one and _follows(x[rows], rise, past[:, :1]))
                or any(
                    # The first test is the quicker, and the second tells x = z y from z = x / y.
                    _follows(ratio[rows], _rise(ratio, age)[rows], lags) and find_lag(name, 0, ratio, y, age)
                    for ratio in _ratios(x, covariates)
                )
            ):
                found.add(name)
        found.update(_filtered(covariates, y, age))
    return sorted(found)


def _periodic(x: Floats, age: Ints) -> bool:
    """A daily cycle, say, is in step with yesterday's observations if it governs them closely.

    Nearly all of its changes recur a period later. Holidays, gaps and clock changes account for the rest.
    """
    rise, age = _rise(x, age)[:_MOST_ROWS], age[:_MOST_ROWS]
    changes = np.flatnonzero(np.abs(rise) > 0)
    for period in range(1, _LONGEST_WINDOW):
        rows = changes[age[changes] > period]
        rows = rows[np.isfinite(rise[rows - period])]
        recurring = np.sum(np.abs(rise[rows - period] / rise[rows] - 1) < 1e-6)
        if recurring >= FEWEST_ROWS + 0.7 * (len(rows) - FEWEST_ROWS) >= FEWEST_ROWS:
            return True
    return False


def _past(y: Floats, age: Ints, rows: Ints, steps: int) -> Floats:
    """y at each of `rows` and up to `steps` before it, with NaN before a sequence's start."""
    back = np.arange(steps + 1)
    return np.where(age[rows, None] >= back, y[np.maximum(rows[:, None] - back, 0)], np.nan)


def _rise(x: Floats, age: Ints) -> Floats:
    return np.where(age > 0, x - np.roll(x, 1), 0.0)


def _shapes(y: Floats) -> list[Floats]:
    return [*(shape(y) for shape in SHAPES), np.log(np.abs(y) + (y == 0))]


def _summaries(past: Floats) -> Floats:
    """Single values, and the means, variances and extremes of windows of every length."""
    counts, centred = np.arange(1, past.shape[1] + 1), past - past[:, :1]
    means = [np.cumsum(shape, axis=1) / counts for shape in _shapes(past)]
    variance = np.cumsum(centred**2, axis=1) / counts - (np.cumsum(centred, axis=1) / counts) ** 2
    extremes = [np.maximum.accumulate(y, axis=1) for y in (past, -past, np.abs(past))]
    return np.hstack([past, np.abs(past), *means, variance, *extremes])


def _ratios(x: Floats, covariates: Sequence[Covariate]) -> Iterator[Floats]:
    """What x would be a product of, with each other covariate."""
    return (x / np.where(other.x == 0, np.nan, other.x) for other in covariates if other.x is not x)


def _follows(x: Floats, rise: Floats, candidates: Floats) -> bool:
    """Whether x is a monotone function of a candidate, everywhere or where a dummy does not switch it off."""
    distinct, counts = np.unique(x, return_counts=True)
    for rows in map(np.flatnonzero, (np.isfinite(x), np.isfinite(x) & (x != distinct[counts.argmax()]))):
        if len(rows) < FEWEST_ROWS or not _beyond_chance(x[rows], rise[rows]):
            continue
        some = rows[:: 1 + len(rows) // 40]
        left = candidates[:, _in_order(x[some], candidates[some])][rows]
        left = left[:, (~np.isnan(left)).sum(axis=0) >= np.clip(len(rows) // 2, FEWEST_ROWS, 4 * FEWEST_ROWS)]
        if any(_beyond_chance(x[rows[seen]], rise[rows[seen]]) for seen in ~np.isnan(left.T[_in_order(x[rows], left)])):
            return True
    return False


def _in_order(x: Floats, candidates: Floats) -> Bools:
    """For each candidate, whether a greater x always has a greater one, or always a smaller one. NaN is skipped."""
    order = np.argsort(x)
    groups, ordered = np.flatnonzero(np.diff(x[order], prepend=-np.inf) > 1e-10 * x.std()), candidates[order]
    low, high = np.fmin.reduceat(ordered, groups), np.fmax.reduceat(ordered, groups)
    not_rising = (low[1:] <= np.fmax.accumulate(high[:-1])).any(axis=0)
    return ~(not_rising & (high[1:] >= np.fmin.accumulate(low[:-1])).any(axis=0))  # type: ignore[no-any-return]


def _beyond_chance(x: Floats, rise: Floats) -> bool:
    """Two trends are in step without one being made from the other, and so may be a few values."""
    counts = np.unique(x, return_counts=True)[1]
    turns = min(np.sum(rise > 0), np.sum(rise < 0))
    return bool(len(x) - counts.max() >= FEWEST_ROWS and turns >= (3 if len(counts) >= FEWEST_ROWS else FEWEST_ROWS))


def _filtered(covariates: Sequence[Covariate], y: Floats, age: Ints) -> Iterator[str]:
    """Arrays with a column that is linear, or whose square is, in its own last value and in shapes of recent y."""
    complete = np.all([np.isfinite(c.x + np.roll(c.x, 1)) for c in covariates], axis=0)
    for steps in (2, 7, 24, MOST_STEPS):
        rows = np.flatnonzero(complete & (age >= steps))[-_MOST_ROWS:]
        rows = rows[~np.isnan(_past(y, age, rows, steps)).any(axis=1)]
        for first in {int(c.in_emission) for c in covariates} if len(rows) else ():
            terms = np.column_stack([np.ones(len(rows)), *_shapes(_past(y, age, rows, steps)[:, first:])])
            basis = orth(terms / (np.linalg.norm(terms, axis=0) + 1e-300))
            for name, x, in_emission in covariates:
                if in_emission == first and np.sum(x[rows] != x[rows - 1]) >= basis.shape[1] + FEWEST_ROWS:
                    pairs = [np.column_stack([x[rows], x[rows - 1]]) ** power for power in (1, 2)]
                    if any(_explained(pair - pair.mean(axis=0), basis) for pair in pairs):
                        yield name


def _explained(pair: Floats, basis: Floats) -> bool:
    """Whether the basis accounts for all of the first column that the second does not."""

    def rest(columns: Floats) -> float:
        return float(np.linalg.norm(columns[:, 0] - columns[:, 1:] @ np.linalg.lstsq(columns[:, 1:], columns[:, 0])[0]))

    before, after = rest(pair), rest(pair - basis @ (basis.T @ pair))
    return before > 1e-5 * float(np.linalg.norm(pair)) and after < 1e-3 * before
