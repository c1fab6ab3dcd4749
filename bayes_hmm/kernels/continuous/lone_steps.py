"""The steps whose generator few others share, so that its powers are not worth keeping.

A step of length 0 and one under a diagonal generator have closed forms, and the rest go eight at a time. Steps are
described as in `continuous.steps`. Each routine puts their matrices in `result`, or if there are `d_steps`, adds their
share of the generators' gradient.
"""

import math

import numpy as np

from bayes_hmm._backend.linking import B1, F1, F3, I1, WIDTH, Out3, OutBools, inlined, routine
from bayes_hmm.kernels.continuous.lanes import LANES, MOST_STATES, gradient_in_lanes, matrices_in_lanes
from bayes_hmm.kernels.continuous.series import MAX_HALVINGS

_FEW = 5


@inlined
def _is_diagonal(k: int, generator: F3, m: int) -> bool:
    for i in range(k):
        for j in range(k):
            if i != j and generator[m, i, j] != 0:
                return False
    return True


@routine
def _in_closed_form(
    generator: F3, gaps: F1, entries: I1, exact: B1, d_steps: F3, steps: I1, result: Out3, done: OutBools
) -> None:
    """Steps that are `exact` must have length 0. One whose rates are too large, or not finite, is left out."""
    stay = np.empty(WIDTH)
    for u in steps:
        m, gap, size = entries[u], gaps[u], 0.0
        for i in range(WIDTH):
            row = 0.0
            for j in range(WIDTH):
                row += abs(generator[m, i, j])
            size += row
        done[u] = size * gap <= 2.0**MAX_HALVINGS
        if not done[u]:
            continue
        for i in range(WIDTH):
            stay[i] = np.exp(generator[m, i, i] * gap) if gap > 0 else 1.0
        if len(d_steps) == 0:
            for i in range(WIDTH):
                for j in range(WIDTH):
                    result[u, i, j] = generator[m, i, j] if exact[u] else 0.0
                result[u, i, i] = 0.0 if exact[u] else stay[i]
        elif exact[u]:
            for i in range(WIDTH):
                for j in range(WIDTH):
                    result[m, i, j] += 0.0 if i == j else d_steps[u, i, j]
        elif gap > 0:
            for i in range(WIDTH):
                result[m, i, i] += d_steps[u, i, i] * gap * stay[i]
                for j in range(i):
                    if d_steps[u, i, j] != 0 or d_steps[u, j, i] != 0:
                        # The chance to stay in i until some moment and in j from then on, summed over the moments.
                        apart = max(abs(generator[m, i, i] - generator[m, j, j]) * gap, 1e-100)
                        across = gap * max(stay[i], stay[j]) * (-math.expm1(-apart) / apart)
                        result[m, i, j] += d_steps[u, i, j] * across
                        result[m, j, i] += d_steps[u, j, i] * across


@routine
def lone_steps(generator: F3, gaps: F1, entries: I1, exact: B1, d_steps: F3, result: Out3) -> OutBools:
    """Which steps have been done."""
    done, sharing = np.zeros(len(gaps), dtype=np.bool_), np.zeros(len(generator), dtype=np.int64)
    for u in range(len(gaps)):
        sharing[entries[u]] += gaps[u] > 0
    closed, others = np.empty(len(gaps), dtype=np.int64), np.empty(len(gaps), dtype=np.int64)
    n_closed, n_others = 0, 0
    for u in range(len(gaps)):
        if sharing[entries[u]] <= _FEW:
            if gaps[u] == 0 or (not exact[u] and _is_diagonal(WIDTH, generator, entries[u])):
                closed[n_closed], n_closed = u, n_closed + 1
            else:
                others[n_others], n_others = u, n_others + 1
    # A handful would not repay the compiling.
    if n_closed >= LANES:
        _in_closed_form(generator, gaps, entries, exact, d_steps, closed[:n_closed], result, done)
    if n_others >= LANES and WIDTH <= MOST_STATES:
        if len(d_steps) == 0:
            matrices_in_lanes(generator, gaps, entries, exact, others[:n_others], result, done)
        else:
            gradient_in_lanes(generator, gaps, entries, exact, d_steps, others[:n_others], result, done)
    return done
