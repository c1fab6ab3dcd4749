"""Findings about the states themselves: unused, duplicated, held by an outlier, or collapsed onto tied values."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from bayes_hmm.arrays import Floats
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.weights import row_weights
from bayes_hmm.checks.diagnosis import Finding
from bayes_hmm.checks.residuals import residuals
from bayes_hmm.results.draws import Draw, Draws

_WORK = 20_000_000
_ROWS_COMPARED = 2000
_OFTEN = 0.2
_SAME_EMISSIONS = 0.2
"""The total variation distance below which two states emit alike: that of normals half an sd apart."""
_FEW_ROWS, _FAR_OUT = 3, 10.0
"""Outliers are at most this many rows, whose log density is this much lower in every other state."""
_STARK = 1e-4


def state_findings(draws: Draws, observed: Observed) -> Iterator[Finding]:
    states, n_rows = draws.bound.states, observed.records.n_rows
    if len(states) == 1:
        return
    draws = draws.thin(int(np.clip(_WORK // (n_rows * len(states) ** 2), 8, 200 if draws.bound.emitted else 8)))
    average, occupancy, distance = np.zeros((n_rows, len(states))), [], []
    weights = row_weights(observed)
    for smoothed, apart in draws.map(lambda draw: _describe(draw, weights), observed, "Diagnosing"):
        average += smoothed / len(draws)
        occupancy.append(weights @ smoothed)
        distance.append(apart)
    rows = np.median(occupancy, axis=0)
    outliers = dict(_outliers(draws, observed, average))
    yield from outliers.values()
    idle = _spare(states, average, rows, weights.sum(), np.array(distance))
    if spare := [found for k, *found in idle if k not in outliers]:
        advice = "Deal with the outlying values first, and fit again." if outliers else _advice(draws, observed)
        yield from (Finding(kind, message, advice) for kind, message in spare)
    yield from _ties(draws, observed, average)


def _spare(
    states: pd.Index, average: Floats, rows: Floats, total: float, distance: Floats
) -> Iterator[tuple[int, str, str]]:
    """The states that the fit makes no use of, each with the kind of finding and its message."""
    unused = (average.max(axis=0) < 0.5) | ((rows < 1) & (average.max(axis=0) < 0.9))
    for k in np.flatnonzero(unused & (total > 2 * len(states))):
        message = (
            f"State {states[k]} is unused: it holds about {rows[k]:.0f} of the {total:.0f} rows, and none of them "
            "clearly. Its parameters reflect the prior or copy another state's."
        )
        yield int(k), "unused_state", message
    # A state may copy one larger state in some draws and another in the rest, so each draw takes its nearest.
    rank = np.argsort(np.argsort(rows))
    alike = (distance < _SAME_EMISSIONS) & (rank[:, None] < rank)
    for k in np.flatnonzero((alike.any(axis=2).mean(axis=0) > _OFTEN) & (rows >= 1)):
        message = (
            f"State {states[k]} duplicates state {states[alike[:, k].sum(axis=0).argmax()]}: in "
            f"{alike[:, k].any(axis=1).mean():.0%} of the draws their observations look alike, so one may in effect "
            "be unused, and the data say little about the moves between them. This is not label switching."
        )
        yield int(k), "duplicated_state", message


def _advice(draws: Draws, observed: Observed) -> str:
    """A spare state is one too many only if the others explain the data. If they do not, it had work to do."""
    try:
        found = residuals(draws.thin(8), observed, 0)
    except ValueError, NotImplementedError:  # these emissions, or these weights, have no residuals
        return "Fit again with more starts. If no higher mode turns up, these data do not need the state."
    for column, z in found.values.items():
        z, lag_1 = z.dropna(), found.autocorrelation.loc[1, column]
        serial = 2 * stats.norm.sf(abs(lag_1) * len(z) ** 0.5) < _STARK
        if serial or (len(z) and stats.kstest(z, "norm").pvalue < _STARK):
            return (
                f"Yet the residuals of {column!r} {'are correlated in time' if serial else 'are not normal'}, so the "
                "search may have missed a better mode that uses this state. Fit again with more starts. If nothing "
                "changes, fit.residuals().plot() shows what the model lacks."
            )
    return (
        "The residuals show nothing left to explain. Fit one state fewer, and compare. If two states only mimic a "
        "dwell time that is not geometric, use HSMM."
    )


def _outliers(draws: Draws, observed: Observed, average: Floats) -> Iterator[tuple[int, Finding]]:
    """The states that hold nothing but a few rows which no other state could have produced."""
    bound, weights = draws.bound, row_weights(observed)
    held = weights @ (average > 0.5)
    few = (held > 0) & (held <= min(_FEW_ROWS, weights.sum() / 20)) & (weights @ average < held + 2)
    for k in np.flatnonzero(few):
        rows = np.flatnonzero(average[:, k] > 0.5)
        log_emission = bound.evaluate(draws[0], observed)[1][rows]
        gap = log_emission[:, k] - np.delete(log_emission, k, axis=1).max(axis=1)
        if ((gap > _FAR_OUT) & np.isfinite(gap)).any():  # an infinite gap comes from a known state or a zero
            where = "; ".join(map(observed.records.describe, rows.tolist()))
            finding = Finding(
                "outlier_state",
                f"State {bound.states[k]} holds only the outlying values at {where}, which leaves one state less "
                "for the rest.",
                "If they are errors or code for missing, make them NaN. If they are real, use an emission with "
                "heavy tails, such as StudentT or NegativeBinomial, or add a state.",
            )
            yield int(k), finding


def _describe(draw: Draw, weights: Floats) -> tuple[Floats, Floats]:
    """The smoother, and how far apart each two states' emissions are on the rows that they hold."""
    smoothed = draw.hidden.smooth(draw.log_emission)
    some = slice(None, None, 1 + len(smoothed) // _ROWS_COMPARED)
    p, log_emission = weights[some, None] * smoothed[some], draw.log_emission[some]
    p = p * (log_emission != 0).any(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        contrast = np.array(
            [
                p[:, k] @ np.nan_to_num(np.abs(np.tanh((log_emission[:, [k]] - log_emission) / 2)))
                for k in range(p.shape[1])
            ]
        )
    held = p.sum(axis=0)
    return smoothed, (contrast + contrast.T + 1e-9) / (held[:, None] + held + 1e-9)


def _ties(draws: Draws, observed: Observed, smoothed: Floats) -> Iterator[Finding]:
    counted = row_weights(observed)[:, None] * smoothed
    for column in draws.bound.continuous:
        y = observed.values[column]
        seen = ~np.isnan(y)
        distinct, codes = np.unique(y[seen], return_inverse=True)
        counts = np.bincount(codes, row_weights(observed)[seen])
        for state, weights in zip(draws.bound.states, counted[seen].T, strict=True):
            held = np.bincount(codes, weights, len(distinct))
            if held.max(initial=0) > max(2.5, 0.9 * held.sum()):
                top = np.argmax(held)
                yield Finding(
                    "tied_values",
                    f"State {state} has collapsed onto the {counts[top]:.0f} tied values of {column!r} that equal "
                    f"{distinct[top]:g}, so its spread is set by the prior and not by the data.",
                    "If they code for missing, make them NaN; if they are real, use a Hurdle or a discrete emission.",
                )
