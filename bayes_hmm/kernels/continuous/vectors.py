"""The likelihood and its gradient with no step matrices, for many states whose rates differ from row to row.

The filter itself goes through the series of `continuous.steps`, so a row costs K squared and not K cubed. With
B = (Q + r I) t, the filter a and the backward vector b, the terms are u[n] = a' B^n and
w[n] = b / (n + 1)! + B w[n + 1], and the slope in Q t is exp(-r t) times the sum of their outer products.

Whatever is delicate is left to the matrices: a long gap, a rate that is not finite, or underflow that could matter.
`doubt` bounds the mass that has underflowed, in units of 1e-299 of the filter.
"""

import math

import numpy as np

from bayes_hmm._backend.linking import B1, F1, F2, F3, I1, WIDTH, Out1, Out2, Out3, inlined, routine
from bayes_hmm._backend.simd import Vector, add_outer, any_above, largest, load, on_stack, store, total, vecmat, zeros
from bayes_hmm.kernels.continuous.series import LONGEST, last_term
from bayes_hmm.kernels.rows import aligned, entry, scale_emissions

_HARMLESS_DOUBT, _FORGOTTEN = 1e250, 1e-280
_ROUNDING = 1e-16
"""The series ends once its last term changes no state by more than this share."""
MOST_STATES = 16
_MOST_ENTRIES = MOST_STATES**2
_WEIGHTS = np.array([1 / math.factorial(n) for n in range(171)])
_B, _TURNED, _JUMPS, _DIAGONAL = range(4)


@inlined
def _shifted(zero: Vector, k: int, generator: F3, m: int, gap: float, work: Out2) -> float:
    """Fill in B and the jump rates. Give r, which is NaN unless the rows are finite and sum to at most 0."""
    diagonal, excess = zero, 0.0
    for i in range(k):
        row = load(zero, generator, (m * k + i) * k)
        own = row * load(zero, work, (_DIAGONAL * k + i) * k)
        diagonal, excess = diagonal + own, excess + max(total(row), 0.0) + 0.0 * total(row)
        store(work, (_JUMPS * k + i) * k, row - own)
    rate = largest(0.0 - diagonal)
    for i in range(k):
        shift = load(zero, work, (_DIAGONAL * k + i) * k) * rate
        store(work, i * k, (load(zero, generator, (m * k + i) * k) + shift) * gap)
    return rate if excess <= 1e-9 * rate else np.nan


@inlined
def _turn(k: int, work: Out2, matrix: int) -> None:
    for i in range(k):
        for j in range(k):
            work[_TURNED, j * k + i] = work[matrix, i * k + j]


@routine
def through_vectors(
    log_emission: F2, initial: F2, generator: F3, lengths: I1, index: I1, times: F1, exact: B1, weights: F1,
    loglik: Out1, rows: Out2, d_initial: Out2, d_generator: Out3,
) -> bool:  # fmt: skip
    """Fill in the last four arguments, of which two start at 0, or say that it cannot be done. Callers check shapes."""
    emission, shift = scale_emissions(log_emission)
    zero, size, orders = zeros(WIDTH), WIDTH * WIDTH, np.empty(len(times), dtype=np.int64)
    work, terms = aligned(_DIAGONAL + 1, size), aligned(2 * last_term(WIDTH, LONGEST), WIDTH)
    slopes = on_stack(_MOST_ENTRIES, 0.0)
    for i in range(WIDTH):
        work[_DIAGONAL, i * WIDTH + i] = 1.0
    stop = 0
    for s in range(len(lengths)):
        start, stop, law = stop, stop + lengths[s], min(s, len(initial) - 1) * WIDTH
        alpha, doubt, loglik[s] = load(zero, initial, law), 0.0, 0.0
        for t in range(start, stop):
            if t > start:
                gap = times[t] - times[t - 1]
                rate = _shifted(zero, WIDTH, generator, entry(index, len(generator), t - 1), gap, work)
                if not (gap >= 0 and rate * gap <= LONGEST):
                    return False
                u, n, least, most = alpha, 0, last_term(2, rate * gap), last_term(WIDTH, rate * gap)
                while gap and (n < least or (n < most and any_above(u * _WEIGHTS[n] - _ROUNDING * alpha, 0.0))):
                    u, n = vecmat(u, work, 0), n + 1
                    alpha += u * _WEIGHTS[n]
                alpha, orders[t] = alpha * np.exp(-rate * gap), n
                if len(exact) and exact[t]:
                    alpha, doubt = vecmat(alpha, work, _JUMPS * size), (doubt + 1) * rate
                doubt = doubt if any_above(0.0 - alpha, -_FORGOTTEN * (doubt + 1)) else 0.0
            e = load(zero, emission, t * WIDTH)
            mass = total(alpha * e)
            alpha, doubt = alpha * e / mass, (doubt + 1) / mass
            if not 0 < doubt < _HARMLESS_DOUBT:
                return False
            loglik[s] += shift[t] + np.log(mass)
            store(emission, t * WIDTH, e / mass)
            store(rows, t * WIDTH, alpha)
        beta = zero + 1.0
        for t in range(stop - 1, start, -1):
            m, gap, jump = entry(index, len(generator), t - 1), times[t] - times[t - 1], len(exact) > 0 and exact[t]
            rate = _shifted(zero, WIDTH, generator, m, gap, work)
            store(rows, t * WIDTH, load(zero, rows, t * WIDTH) * beta * weights[s])
            b = ahead = beta * load(zero, emission, t * WIDTH)
            if jump:
                _turn(WIDTH, work, _JUMPS)
                b = vecmat(ahead, work, _TURNED * size)
            _turn(WIDTH, work, _B)
            decay, order = np.exp(-rate * gap), orders[t]
            reached = u = load(zero, rows, (t - 1) * WIDTH) * (decay * weights[s])
            w = b * _WEIGHTS[order]
            for n in range(order):
                store(terms, 2 * n * WIDTH, u)
                store(terms, (2 * (order - n) - 1) * WIDTH, w)
                u, w = vecmat(u, work, 0), b * _WEIGHTS[order - n - 1] + vecmat(w, work, _TURNED * size)
                reached += u * _WEIGHTS[n + 1]
            beta = w * decay
            store(work, _TURNED * size, reached)
            for i in range(WIDTH):
                store(slopes, i * WIDTH, zero)
            for n in range(0, 2 * order * WIDTH, 2 * WIDTH):
                add_outer(slopes, 0, load(zero, terms, n), load(zero, terms, n + WIDTH))
            for i in range(WIDTH):
                slope, at = load(zero, slopes, i * WIDTH) * gap, (m * WIDTH + i) * WIDTH
                if jump:
                    slope += ahead * work[_TURNED, i] * (1.0 - load(zero, work, _DIAGONAL * size + i * WIDTH))
                store(d_generator, at, load(zero, d_generator, at) + slope)
        store(rows, start * WIDTH, load(zero, rows, start * WIDTH) * beta * weights[s])
        store(d_initial, law, load(zero, d_initial, law) + beta * load(zero, emission, start * WIDTH) * weights[s])
    return True
