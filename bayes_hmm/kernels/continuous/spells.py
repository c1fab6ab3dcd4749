"""The log-likelihood of spells at risk of a move, whose log rate is a straight line in time.

Arguments are (moves, spells), with a multiple of eight spells: the log rate half way, what it gains in half the spell,
the time at risk, and how often the move ends the spell. The mean rate is exp(middle) sinh(gain) / gain.
"""

import numpy as np

from bayes_hmm._backend.linking import F1, F2, Out1, Out2, routine
from bayes_hmm._backend.simd import any_above, exp, load, maximum, store, total, zeros

LANES = 8
_LARGEST_LOG = 709.0


@routine
def value_and_gradient(middle: F2, gain: F2, exposure: F2, counts: F2, weights: F1) -> tuple[Out1, Out2, Out2]:
    """Each move's log-likelihood, then the gradient of `weights @ loglik` in the first two arguments."""
    n_moves, n_spells = shape = middle.shape
    if n_spells % LANES or len(weights) != n_moves or not gain.shape == exposure.shape == counts.shape == shape:
        raise ValueError("the arrays need a row for each move, and one multiple of eight columns")
    loglik, d_middle, d_gain, zero = np.empty(n_moves), np.empty(shape), np.empty(shape), zeros(LANES)
    for move in range(n_moves):
        partial = zero
        for at in range(move * n_spells, (move + 1) * n_spells, LANES):
            level, z, made = load(zero, middle, at), load(zero, gain, at), load(zero, counts, at)
            # The series of sinh(z) / z and of its slope have no negative term, and no trouble at 0.
            term, mean, slope, n = zero + 1.0, zero + 1.0, zero, 2.0
            while any_above(term - 1e-17 * mean, 0.0):
                share = term * (1 / (n * (n + 1)))
                term, slope, n = share * (z * z), slope + share * n, n + 2
                mean += term
            expected = load(zero, exposure, at) * exp(0.0 - maximum(zero - _LARGEST_LOG, 0.0 - level))
            partial += made * (level + z) - expected * mean
            store(d_middle, at, (made - expected * mean) * weights[move])
            store(d_gain, at, (made - expected * slope * z) * weights[move])
        loglik[move] = total(partial)
    return loglik, d_middle, d_gain


@routine
def value(middle: F2, gain: F2, exposure: F2, counts: F2) -> Out1:
    return value_and_gradient(middle, gain, exposure, counts, np.ones(len(middle)))[0]
