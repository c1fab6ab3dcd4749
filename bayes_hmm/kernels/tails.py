"""Tail probabilities of dwell laws, in logarithms, with their gradients."""

import numpy as np

from bayes_hmm._backend.linking import F1, F2, Out1, Out2, inlined, routine
from bayes_hmm.kernels.rows import log_add

_CONVERGED = 1e-15
_MOST_TERMS = 10**6


@routine
def tail_sums(log_terms: F2) -> Out2:
    """The log of the sum of each term and all later ones in its row."""
    sums = np.empty(log_terms.shape)
    for row in range(len(sums)):
        later = -np.inf
        for i in range(sums.shape[1] - 1, -1, -1):
            sums[row, i] = later = log_add(log_terms[row, i], later)
    return sums


@routine
def tail_sums_and_gradient(log_terms: F2, weights: F2) -> tuple[Out2, Out2]:
    if weights.shape != log_terms.shape:
        raise ValueError("there must be one weight for each term")
    sums, slopes = tail_sums(log_terms), np.zeros(log_terms.shape)
    for row in range(len(sums)):
        carried = 0.0
        for i in range(sums.shape[1]):
            if sums[row, i] == -np.inf:
                break
            carried = weights[row, i] + (carried * np.exp(sums[row, i] - sums[row, i - 1]) if i else 0.0)
            slopes[row, i] = carried * np.exp(log_terms[row, i] - sums[row, i])
    return sums, slopes


@inlined
def _series(a: float, z: float) -> tuple[float, float]:
    """The sum over n of z^n / (a (a + 1) ... (a + n)), and the slope of its log in a."""
    term, harmonic = 1 / a, 1 / a
    value, slope = term, -term * harmonic
    for n in range(1, _MOST_TERMS):
        step = 1 / (a + n)
        term, harmonic = term * (z * step), harmonic + step
        value, slope = value + term, slope - term * harmonic
        if not term > 0.1 * _CONVERGED * value:
            break
    return value, slope / value


@inlined
def _fraction(a: float, z: float) -> tuple[float, float]:
    """Legendre's continued fraction by Lentz's method, and the slope of its log in a.

    `up` and `down` are the ratios of successive numerators and denominators, with their logs' slopes.
    """
    b = z + 1 - a
    up, up_slope, down, down_slope = np.inf, 0.0, b, -1 / b
    value, slope = 1 / b, 1 / b
    for n in range(1, _MOST_TERMS):
        numerator, b = n * (a - n), b + 2
        up, up_slope = b + numerator / up, (n - numerator * up_slope) / up - 1
        down, down_slope = b + numerator / down, (n - numerator * down_slope) / down - 1
        up_slope, down_slope = up_slope / up, down_slope / down
        value, slope = value * (up / down), slope + (up_slope - down_slope)
        if not abs(up / down - 1) + abs(up_slope - down_slope) > _CONVERGED:
            break
    return value, slope


@routine
def gamma_ratio_and_gradient(a: F1, z: F1, weights: F1) -> tuple[Out1, Out1, Out1]:
    """The log of a gamma(a) tail over z^a exp(-z) / Gamma(a): the upper tail if z > a + 1, else the lower."""
    if len(z) != len(a) or len(weights) != len(a):
        raise ValueError("a, z and the weights must have the same length")
    logs, d_a, d_z = np.empty(len(a)), np.empty(len(a)), np.empty(len(a))
    for i in range(len(a)):
        upper = z[i] > a[i] + 1
        ratio, slope = _fraction(a[i], z[i]) if upper else _series(a[i], z[i])
        logs[i], d_a[i] = np.log(ratio), weights[i] * slope
        d_z[i] = weights[i] * (1 + ((-1 if upper else 1) / ratio - a[i]) / z[i])
    return logs, d_a, d_z


@routine
def gamma_ratio(a: F1, z: F1) -> Out1:
    return gamma_ratio_and_gradient(a, z, a)[0]
