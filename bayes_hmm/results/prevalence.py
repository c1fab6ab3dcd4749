"""The share of sequences in each state over time: as the data have it, and as the dynamics alone predict it."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, logit, ndtri

from bayes_hmm.arrays import STATE, Floats, Ints
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.follow_up import Visits
from bayes_hmm.binding.weights import row_weights
from bayes_hmm.results.aalen_johansen import aalen_johansen
from bayes_hmm.results.continuous_paths import TIME, EmptyRows, continuous_process, smoothed_at
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.states import by_draw

_GRID_POINTS = 21


def _expected(draws: Draws, observed: Observed, ages: Floats, weights: Floats) -> Floats:
    """(chain, draw, time, state). The dead go on with the covariates of their last row alive, and their clocks run."""
    bound = continuous_process(draws)
    rows = np.flatnonzero(~bound.is_dead(observed))
    living = bound.unobserved(observed, Visits(rows, rows, observed.inputs["ages"][rows], rows < 0))
    empty = EmptyRows(draws, living, ages)
    return draws.stack(lambda d: np.einsum("st,stk->tk", weights, empty.expected(d)), empty.observed, "Prevalence")


def _dated_classes(draws: Draws, observed: Observed) -> Ints:
    """For each state, its class: every move between two classes is dated. An undated death leaves one class."""
    bound = continuous_process(draws)
    unseen = bound.unseen_moves(observed)
    if unseen[:, bound.final_states(observed)].any():
        return np.zeros(len(unseen), dtype=np.int64)
    return connected_components(unseen, directed=False)[1]  # type: ignore[no-any-return]


def _of_classes(draws: Draws, observed: Observed, members: Floats, grid: Floats) -> tuple[Floats, Floats]:
    """The Aalen-Johansen estimate for classes whose `members` are (states, classes)."""
    records, ages, weights = observed.records, observed.inputs["ages"], row_weights(observed)
    pairs = draws.mean(lambda d: d.hidden.pairwise(d.log_emission), observed, "Counting moves")
    first = draws.mean(lambda d: d.hidden.smooth(d.log_emission)[records.starts], observed, "Counting first states")
    rows = np.flatnonzero(~records.is_last)
    flows = members.T @ pairs[rows] @ members * weights[rows, None, None]
    return aalen_johansen(weights[records.starts] @ first @ members, ages[rows], ages[rows + 1], flows, grid)


def _interval(share: Floats, variance: Floats, ci_prob: float) -> Floats:
    """(2, ...), symmetric on the logit scale."""
    inside = (share > 1e-12) & (share < 1 - 1e-12)
    safe = np.where(inside, share, 0.5)
    half = ndtri((1 + ci_prob) / 2) * np.sqrt(variance) / (safe * (1 - safe))
    return np.where(inside, expit(logit(safe) + np.multiply.outer([-1, 1], half)), share)


def _round_end(end: float) -> float:
    """A time a little before `end`, whose quarters are round numbers."""
    unit = 10 ** np.floor(np.log10(end / 16)) if end else 1.0
    return min(float(4 * unit * np.floor(end / 4 / unit + 1e-9)), end)


def prevalence(draws: Draws, observed: Observed, times: Any, ci_prob: float) -> xr.Dataset:
    """A sequence counts by its chance of still being followed, so that who counts does not depend on who died."""
    bound, records = continuous_process(draws), observed.records
    bound.require_known_course(observed)
    censoring, last = bound.censoring(observed), observed.inputs["ages"][records.is_last]
    ends, dead = censoring.ends, bound.is_dead(observed)[records.is_last]
    if times is None:
        times = np.linspace(0, _round_end(np.quantile(ends[~dead] if ends[~dead].any() else ends, 0.9)), _GRID_POINTS)
    grid = np.atleast_1d(times)
    if grid.max() > ends.max():
        raise ValueError(f"times must be numbers from 0 to {ends.max():g}, the longest follow-up from a first row.")
    counted = censoring.chances(grid) * censoring.weights[:, None]
    weights = counted / counted.sum(axis=0)
    states = smoothed_at(draws, observed, np.minimum(grid, last[:, None]))
    shares = np.einsum("st,stk->tk", weights, states)
    at_risk = np.einsum("st,stk->tk", (grid <= last[:, None]) * censoring.weights[:, None], states)

    classes, limits, estimator = _dated_classes(draws, observed), np.full((2, *shares.shape), np.nan), "decoded"
    if classes.any():
        members = np.eye(classes.max() + 1)[classes]
        estimate, variance = _of_classes(draws, observed, members, grid)
        alone, totals = members.sum(axis=0)[classes] == 1, (shares @ members)[:, classes]
        within = np.divide(
            shares, totals, out=np.tile(1 / members.sum(axis=0)[classes], (len(grid), 1)), where=totals > 0
        )
        shares, limits[..., alone] = (
            estimate[:, classes] * within,
            _interval(estimate, variance, ci_prob)[..., classes[alone]],
        )
        estimator = "Kaplan-Meier" if classes.max() == 1 and bound.final_states(observed).any() else "Aalen-Johansen"
    expected = _expected(draws, observed, np.where(counted > 0, grid, 0.0), weights)
    return xr.Dataset(
        {
            "observed": ((TIME, STATE), shares),
            "observed_lower": ((TIME, STATE), limits[0]),
            "observed_upper": ((TIME, STATE), limits[1]),
            "expected": by_draw(expected, draws, "expected", **{TIME: grid, STATE: bound.states}),
            "at_risk": ((TIME, STATE), at_risk * ~bound.dynamics.absorbing),
            "followed": (TIME, counted.sum(axis=0)),
        },
        attrs={"unit": str(bound.dynamics.unit or bound.reader.time), "estimator": estimator, "ci_prob": ci_prob},
    )
