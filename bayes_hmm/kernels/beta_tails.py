"""Tail probabilities of the beta distribution, with their gradients, and of the beta-binomial."""

import numpy as np

from bayes_hmm._backend.linking import F1, Out1, inlined, routine

_CONVERGED = 1e-15
_MOST_TERMS = 10**6


@inlined
def _fraction(a: float, b: float, x: float) -> tuple[float, float, float, float]:
    """log(1 / (1 + d1 / (1 + d2 / ...))) by Lentz's method, and its slopes in a, b and x.

    `up` and `down` are the ratios of successive numerators and denominators, each with the three slopes of its log.
    """
    up, up_a, up_b, up_x = 1.0, 0.0, 0.0, 0.0
    down, down_a, down_b, down_x = np.inf, 0.0, 0.0, 0.0
    value, slope_a, slope_b, slope_x = 1.0, 0.0, 0.0, 0.0
    for n in range(1, _MOST_TERMS):
        m, below = n // 2, 1 / ((a + n - 1) * (a + n))
        if n % 2:
            d_x, d_a, d_b = -(a + m) * (a + b + m) * below, -(2 * a + b + 2 * m) * below * x, -(a + m) * below * x
        else:
            d_x, d_a, d_b = m * (b - m) * below, 0.0, m * below * x
        d = d_x * x
        d_a -= d * (2 * a + 2 * n - 1) * below
        over_up, over_down = 1 / (up + d), 1 / (down + d)
        up, up_a, up_b, up_x = (
            1 + d / up,
            (d_a - d * up_a) * over_up,
            (d_b - d * up_b) * over_up,
            (d_x - d * up_x) * over_up,
        )
        down, down_a = 1 + d / down, (d_a - d * down_a) * over_down
        down_b, down_x = (d_b - d * down_b) * over_down, (d_x - d * down_x) * over_down
        value *= down / up
        slope_a, slope_b, slope_x = slope_a + down_a - up_a, slope_b + down_b - up_b, slope_x + down_x - up_x
        if n % 2 and not abs(down / up - 1) + abs(down_a - up_a) + abs(down_b - up_b) > _CONVERGED:
            break
    return np.log(value), slope_a, slope_b, slope_x


@routine
def beta_ratio_and_gradient(a: F1, b: F1, x: F1, weights: F1) -> tuple[Out1, Out1, Out1, Out1]:
    """The log of a beta(a, b) lower tail over x^a (1 - x)^b / (a B(a, b)), for x up to (a + 1) / (a + b + 2)."""
    if len(b) != len(a) or len(x) != len(a) or len(weights) != len(a):
        raise ValueError("a, b, x and the weights must have the same length")
    logs, d_a, d_b, d_x = np.empty(len(a)), np.empty(len(a)), np.empty(len(a)), np.empty(len(a))
    for i in range(len(a)):
        logs[i], slope_a, slope_b, slope_x = _fraction(a[i], b[i], x[i])
        d_a[i], d_b[i], d_x[i] = weights[i] * slope_a, weights[i] * slope_b, weights[i] * slope_x
    return logs, d_a, d_b, d_x


@routine
def beta_ratio(a: F1, b: F1, x: F1) -> Out1:
    return beta_ratio_and_gradient(a, b, x, a)[0]


@routine
def beta_binomial_cdf(y: F1, n: F1, a: F1, b: F1, mass: F1) -> Out1:
    """P(Y <= y) from the `mass` P(Y = y). It adds up the side away from the mean, where underflow does no harm."""
    if len(n) != len(y) or len(a) != len(y) or len(b) != len(y) or len(mass) != len(y):
        raise ValueError("all arguments must have the same length")
    result = np.empty(len(y))
    for i in range(len(y)):
        if not 0 <= y[i] < n[i]:
            result[i] = 0.0 if y[i] < 0 else 1.0
            continue
        low = y[i] * (a[i] + b[i]) < n[i] * a[i]
        k, own, other = (y[i], a[i], b[i]) if low else (n[i] - y[i], b[i], a[i])
        term, beyond = mass[i], 0.0
        while k > 0 and term > 0:
            term *= k * (n[i] - k + other) / ((n[i] - k + 1) * (k - 1 + own))
            k, beyond = k - 1, beyond + term
        result[i] = mass[i] + beyond if low else 1 - beyond
    return result
