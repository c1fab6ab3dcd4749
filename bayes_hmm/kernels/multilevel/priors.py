"""The prior of effects, from the unconstrained numbers of their standard deviations and correlations: the spreads.

The sds come first among the spreads. `owner` has the place of each coordinate's sd, or -1 if it has none. `sets` lists
the correlation matrices one after the other: each with its size n, the place of its first partial correlation, and its
n rows. Callers check that these lie within the arrays.
"""

import numpy as np

from bayes_hmm._backend.linking import F1, F2, I1, Out1, Out2, routine


@routine
def standard_deviations(spreads: F1, lower: F1, upper: F1) -> tuple[Out1, Out1]:
    """For each spread its sd or else 1, with a last 1 for whatever has none; and the slopes of their logarithms."""
    sd, gain = np.ones(len(spreads) + 1), np.zeros(len(spreads))
    for i in range(len(lower)):
        above = rate = np.exp(spreads[i])
        if upper[i] < np.inf:
            above = (upper[i] - lower[i]) / (1 + np.exp(-spreads[i]))
            rate = above / (1 + rate)
        sd[i] = lower[i] + above
        gain[i] = rate / sd[i]
    return sd, gain


@routine
def _factor(spreads: F1, n: int, first: int) -> tuple[Out2, Out2]:
    """A correlation matrix's Cholesky factor, and each entry's slope in its own unconstrained number."""
    root, own = np.zeros((n, n)), np.zeros((n, n))
    for i in range(n):
        left = 1.0
        for j in range(i):
            half = spreads[first + i * (i - 1) // 2 + j] / 2
            root[i, j], own[i, j] = np.tanh(half) * left, left / np.cosh(half) ** 2 / 2
            left /= np.cosh(half)
        root[i, i] = left
    return root, own


@routine
def precision(spreads: F1, sd: F1, owner: I1, sets: I1) -> tuple[Out2, float]:
    """The precision of coordinates with these owners, which is 0 where there is none, and its log determinant."""
    matrix, log_det, at = np.zeros((len(owner), len(owner))), 0.0, 0
    for i in range(len(owner)):
        matrix[i, i], log_det = (owner[i] >= 0) / sd[owner[i]] ** 2, log_det - 2 * np.log(sd[owner[i]])
    while at < len(sets):
        n, rows = sets[at], sets[at + 2 :]
        root, inverse = _factor(spreads, n, sets[at + 1])[0], np.zeros((n, n))
        for i in range(n):
            inverse[i, i], log_det = 1 / root[i, i], log_det - 2 * np.log(root[i, i])
            for j in range(i):
                for k in range(j, i):
                    inverse[i, j] -= root[i, k] * inverse[k, j] / root[i, i]
        for i in range(n):
            for j in range(n):
                entry = 0.0
                for k in range(max(i, j), n):
                    entry += inverse[k, i] * inverse[k, j]
                matrix[rows[i], rows[j]] = entry / (sd[owner[rows[i]]] * sd[owner[rows[j]]])
        at += n + 2
    return matrix, log_det


@routine
def add_precision_slope(
    spreads: F1, sd: F1, gain: F1, owner: I1, sets: I1, matrix: F2, bar: F2, copies: int, slope: Out1
) -> None:
    """Add the gradient in the spreads of sum(bar * matrix) + copies * log|matrix| / 2, for a symmetric `bar`."""
    for i in range(len(owner)):
        if owner[i] >= 0:
            along = copies / 2
            for j in range(len(owner)):
                along += bar[i, j] * matrix[i, j]
            slope[owner[i]] -= 2 * along * gain[owner[i]]
    at = 0
    while at < len(sets):
        n, first, rows = sets[at], sets[at + 1], sets[at + 2 :]
        (root, own), passed, by_entry = _factor(spreads, n, first), np.zeros((n, n)), np.empty(n)
        for i in range(n):
            for j in range(n):
                passed[i, j] = copies / 2 * (i == j)
                for k in range(n):
                    passed[i, j] += matrix[rows[i], rows[k]] * bar[rows[k], rows[j]]
        for i in range(n):
            for j in range(n):
                by_entry[j] = 0.0
                for k in range(n):
                    by_entry[j] -= passed[i, k] * matrix[rows[k], rows[j]] * sd[owner[rows[i]]] * sd[owner[rows[j]]]
            later = 0.0  # a partial correlation also shrinks the entries after its own
            for j in range(i, -1, -1):
                by_root, place = 0.0, first + i * (i - 1) // 2 + j
                for k in range(j, n):
                    by_root += 2 * by_entry[k] * root[k, j]
                if j < i:
                    slope[place] += by_root * own[i, j] - later * np.tanh(spreads[place] / 2) / 2
                later += by_root * root[i, j]
        at += n + 2


@routine
def centre_slope(x: F1, sd: F1, gain: F1, owner: I1, spreads: I1, slope: F1) -> tuple[float, Out1]:
    """From a gradient in standardised effects under a standard normal prior, to one in the effects under none.

    Also gives what the log density gains. The gradient has one more entry, a 0.
    """
    result, by_spread, squares = np.zeros(len(x) + 1), np.zeros(len(sd)), 0.0
    for i in range(len(x)):
        z = x[i] if owner[i] >= 0 else 0.0
        result[i], squares = (slope[i] + z) / sd[owner[i]], squares + z * z
        by_spread[owner[i]] += (slope[i] + z) * z
    for i in range(len(spreads)):
        result[spreads[i]] -= by_spread[i] * gain[i]
    return squares / 2, result
