"""Findings about the states themselves: unused, duplicated, held by an outlier, or collapsed onto tied values."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from bayes_hmm.arrays import Floats
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.weights import row_weights
from bayes_hmm.checks.diagnosis import Finding
from bayes_hmm.checks.residuals import residuals
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.labelling import mean_smoothed
from bayes_hmm.results.merging import Merging

SPARE = ("unused_state", "duplicated_state")
_CELLS_SMOOTHED, _CELLS_MERGED = 2_000_000, 250_000
_FEW_OF_ANOTHER = 0.1
"""A spare state is unused if it holds less than this share of the rows of the state that could replace it."""
_FEW_ROWS, _FAR_OUT = 3, 10.0
"""Outliers are at most this many rows, whose log density is this much lower in every other state."""
_STARK = 1e-4


def state_findings(draws: Draws, merging: Merging) -> Iterator[Finding]:
    observed, n_states = merging.observed, len(draws.bound.states)
    if n_states == 1:
        return
    some = draws.thin(int(np.clip(_CELLS_SMOOTHED // (observed.records.n_rows * n_states**2), 8, 100)))
    average = mean_smoothed(some, observed)
    outliers = dict(_outliers(some, observed, average))
    yield from outliers.values()
    rows = merging.weights @ average
    if spare := [found for found in _spare(draws, merging, rows) if found[0] not in outliers]:
        advice = "Deal with the outlying values first, and fit again." if outliers else _advice(draws, observed)
        yield from (_described(draws, observed, rows, *found, advice) for found in spare)
    yield from _ties(some, observed, average)


def _spare(draws: Draws, merging: Merging, rows: Floats) -> Iterator[tuple[int, int, float]]:
    """As many states as most draws can do without, each with the larger one that it joins, and how often it joins."""
    observed, n_states = merging.observed, len(rows)
    # Without borrowing, the loss from merging copies grows as the root of the rows. That of real states grows faster.
    surely_real = merging.chance + 2 * np.sqrt(rows.sum())
    if rows.sum() <= 2 * n_states or min(draws.thin(4).map(merging.least_loss, observed, "Diagnosing")) > surely_real:
        return
    some = draws.thin(int(np.clip(_CELLS_MERGED // (observed.records.n_rows * n_states), 16, 40)))
    leaders = np.array(list(some.map(merging.borrowing(draws).leaders, observed, "Diagnosing")))
    rank = np.argsort(np.argsort(rows, kind="stable"))
    # A state may copy one larger state in some draws and another in the rest.
    joins = (leaders[:, :, None] == leaders[:, None, :]) & (rank[:, None] < rank)
    often = joins.any(axis=2).mean(axis=0)
    count = int(np.quantile(joins.any(axis=2).sum(axis=1), 0.5, method="higher"))
    for k in np.sort(np.lexsort((rank, -often))[:count]):
        yield int(k), int(joins[:, k].sum(axis=0).argmax()), float(often[k])


def _described(
    draws: Draws, observed: Observed, rows: Floats, k: int, other: int, often: float, advice: str
) -> Finding:
    states = draws.bound.states
    when = f"in {often:.0%} of the draws, " if len(draws) > 1 else ""
    if rows[k] < _FEW_OF_ANOTHER * rows[other]:
        message = (
            f"State {states[k]} is nearly unused: it holds about {rows[k]:.0f} of the {rows.sum():.0f} rows, and {when}"
            "another state's distribution explains them about as well. Its parameters reflect the prior or chance."
        )
        return Finding("unused_state", message, advice)
    log_emission = draws.bound.evaluate(draws[0], observed)[1]
    if np.allclose(log_emission[:, k], log_emission[:, other], rtol=1e-13, atol=1e-13):
        message = f"The model gives state {states[k]} the same emissions as state {states[other]}."
        advice = "Only the timing of the other states tells them apart, so the data may say little about either."
        return Finding("duplicated_state", message, advice, problem=False)
    message = (
        f"State {states[k]} duplicates state {states[other]}: {when}one distribution for both explains the data about "
        "as well. So one is in effect unused, and the data say little about the moves between them. This is not label "
        "switching."
    )
    return Finding("duplicated_state", message, advice)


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
