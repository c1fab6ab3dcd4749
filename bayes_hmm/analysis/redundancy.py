"""Findings about the states themselves: unused, duplicated, or collapsed onto tied values."""

from collections.abc import Iterator

import numpy as np

from bayes_hmm.analysis.diagnosis import Finding
from bayes_hmm.analysis.draws import Draw, Draws
from bayes_hmm.arrays import Floats
from bayes_hmm.components.process import Observed

_WORK = 20_000_000
_ROWS_COMPARED = 2000
_OFTEN = 0.2
_SAME_EMISSIONS = 0.2
"""The total variation distance below which two states emit alike: that of normals half an sd apart."""


def state_findings(draws: Draws, observed: Observed) -> Iterator[Finding]:
    states, n_rows = draws.process.states, observed.records.n_rows
    if len(states) == 1:
        return
    draws = draws.thin(int(np.clip(_WORK // (n_rows * len(states) ** 2), 8, 200)))
    average, occupancy, distance = np.zeros((n_rows, len(states))), [], []
    for smoothed, apart in draws.map(_describe, observed, "Diagnosing"):
        average += smoothed / len(draws)
        occupancy.append(smoothed.sum(axis=0))
        distance.append(apart)
    rows = np.median(occupancy, axis=0)
    unused = (rows < 1) | (average.max(axis=0) < 0.5)
    advice = "Fit one state fewer, and compare."
    for k in np.flatnonzero(unused & (n_rows > 2 * len(states))):
        yield Finding(
            "unused_state",
            f"State {states[k]} is unused: no row is more likely in it than not, and it holds about {rows[k]:.0f} of "
            f"{n_rows}. Its parameters reflect the prior or copy another state's.",
            advice,
        )
    # A state may copy one larger state in some draws and another in the rest, so each draw takes its nearest.
    alike = (np.array(distance) < _SAME_EMISSIONS) & (
        np.argsort(np.argsort(rows))[:, None] < np.argsort(np.argsort(rows))
    )
    for k in np.flatnonzero((alike.any(axis=2).mean(axis=0) > _OFTEN) & (rows >= 1)):
        yield Finding(
            "duplicated_state",
            f"State {states[k]} duplicates state {states[alike[:, k].sum(axis=0).argmax()]}: in "
            f"{alike[:, k].any(axis=1).mean():.0%} of the draws it emits like another state, so it may in effect be "
            "unused, and the data say little about the moves between them. This is not label switching.",
            f"{advice} If the pair only mimics a dwell time that is not geometric, use HSMM.",
        )
    yield from _ties(draws, observed, average)


def _describe(draw: Draw) -> tuple[Floats, Floats]:
    """The smoother, and how far apart each two states' emissions are on the rows that they hold."""
    smoothed = draw.chain.smooth(draw.log_emission)
    some = slice(None, None, 1 + len(smoothed) // _ROWS_COMPARED)
    p, log_emission = smoothed[some], draw.log_emission[some]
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
    for column in draws.process.continuous:
        y = observed.values[column]
        seen = ~np.isnan(y)
        distinct, codes, counts = np.unique(y[seen], return_inverse=True, return_counts=True)
        for state, weights in zip(draws.process.states, smoothed[seen].T, strict=True):
            held = np.bincount(codes, weights, len(distinct))
            if held.max(initial=0) > max(2.5, 0.9 * held.sum()):
                top = np.argmax(held)
                yield Finding(
                    "tied_values",
                    f"State {state} has collapsed onto the {counts[top]} tied values of {column!r} that equal "
                    f"{distinct[top]:g}, so its spread is set by the prior and not by the data.",
                    "If they code for missing, make them NaN; if they are real, use a Hurdle or a discrete emission.",
                )
