"""Tables of logit hazards (laws, ages) with their gradients, at a few products for each entry.

With covariates there is a law for each distinct row and state, and logarithms at every age would cost more than the
passes over the data.
"""

from math import lgamma

import numpy as np

from bayes_hmm._backend.linking import F1, F2, I1, Out1, Out2, routine
from bayes_hmm.kernels.logarithms import take_logs
from bayes_hmm.kernels.rows import log_add
from bayes_hmm.kernels.semi_markov.ages import hazard_rows

FAINTEST_TAIL = 1e-8
"""A tail with a smaller part in the mean cannot be found by subtraction."""
_CONVERGED, _MOST_TERMS = 1e-15, 10**6
_FAR = 1e100
_MOST_STEPS = 500
"""A grid that starts further out is reached by a continued fraction, and not step by step."""


@routine
def _tail_ratio(n: float, alpha: float, q: float) -> tuple[float, float]:
    """P(X >= n) / P(X = n) by the continued fraction of the incomplete beta function, and its slope in alpha at this q.

    The last two convergents are `older / below` and `value / 1`.
    """
    older, below, value = 0.0, 1.0, 1.0
    d_older = d_below = slope = 0.0
    for m in range(_MOST_TERMS):
        shared = q / ((n + 2 * m) * (n + 2 * m + 1) * (n + 2 * m + 2))
        d_odd, d_even = -(n + m) * (n + 2 * m + 2) * shared, (m + 1) * (n + 2 * m) * shared
        odd, even = d_odd * (n + m + alpha), d_even * (alpha - m - 1)
        d_older, d_below = slope + d_odd * older + odd * d_older, d_odd * below + odd * d_below
        older, below = value + odd * older, 1 + odd * below
        scale, d_scale = 1 / (below + even), d_below + d_even
        newer, d_newer = (older + even * value) * scale, d_older + d_even * value + even * slope
        d_newer = (d_newer - newer * d_scale) * scale
        d_older, d_below = (d_older - older * scale * d_scale) * scale, (d_below - below * scale * d_scale) * scale
        older, below = older * scale, below * scale
        change = abs(newer - value) + abs(d_newer - slope) * alpha
        value, slope = newer, d_newer
        if not change > _CONVERGED * (value + abs(slope) * alpha):
            break
    return value, slope


@routine
def _negative_binomial(mu: F1, alpha: F1, x: F2, weights: F2) -> tuple[Out2, Out1, Out1]:
    """The logits if `weights` is empty, and otherwise the gradient of their weighted sum.

    The odds P(X > x) / P(X = x) of neighbours follow from each other. Up to about the mean it is stable to go up from
    0. From further out it is stable to go down. `odds` and its slopes in log mu and alpha are in units of exp(`shift`).
    """
    (n_laws, width), differentiate = x.shape, len(weights) > 0
    if len(mu) != n_laws or len(alpha) != n_laws or (differentiate and weights.shape != x.shape):
        raise ValueError("mu, alpha, the grid and the weights must have one row for each law")
    size = 0 if differentiate else x.size
    table, shifts, d_mu, d_alpha = np.ones(size), np.full(size, np.inf), np.zeros(n_laws), np.zeros(n_laws)
    for law in range(n_laws if width else 0):
        mean, shape, first = mu[law], alpha[law], int(x[law, 0])
        stop = first + width
        if stop <= 0:
            continue
        inverse = 1 / (mean + shape)
        p, q = shape * inverse, mean * inverse
        rising = p * (stop + 1) < q * (shape + 1)
        skipped = first if rising and first > _MOST_STEPS and shape > 0.01 and not differentiate else 0
        if rising:
            log_p = np.log1p(mean / shape)
            shift, below = shape * log_p, 0.0
            if skipped:
                shift += first * np.log1p(shape / mean) + lgamma(first + 1.0) + lgamma(shape) - lgamma(first + shape)
                below = np.log1p(first / shape * _tail_ratio(shape, float(first), p)[0])
            odds, by_mu, by_alpha, one = -np.expm1(below - shift), shape * q, log_p - q, np.exp(-shift)
        else:
            ratio, slope = _tail_ratio(float(stop), shape, q)
            by_mu = stop - ratio * p * (stop - mean)
            odds, by_alpha, shift, one = ratio - 1, slope - by_mu / shape, 0.0, 1.0
        sum_mu = sum_alpha = 0.0
        for step in range(skipped, stop if rising else min(width, stop)):
            at = step if rising else stop - 1 - step
            if not rising:
                part, ratio = q / (at + 1), odds + one
                factor = part * (at + shape)
                by_mu, by_alpha = (
                    factor * (by_mu + p * ratio),
                    factor * by_alpha + ratio * (part * (mean - at) * inverse),
                )
                odds = factor * ratio
            elif at > skipped:
                part = 1 / (q * (at - 1 + shape))
                factor = part * at
                ratio = odds * factor
                by_mu, by_alpha = (
                    factor * by_mu - p * ratio,
                    factor * by_alpha - ratio * (part * q * (mean - at + 1) * inverse),
                )
                odds = ratio - one
            if odds > _FAR or (rising and odds < 1 / _FAR):
                shift += np.log(odds)
                odds, by_mu, by_alpha, one = 1.0, by_mu / odds, by_alpha / odds, np.exp(-shift)
            if at >= first:
                column = np.uint64(at - first)
                if differentiate:
                    weight = weights[law, column] / odds
                    sum_mu, sum_alpha = sum_mu - weight * by_mu, sum_alpha - weight * by_alpha
                else:
                    place = np.uint64(law * width) + column
                    table[place], shifts[place] = odds, shift
        d_mu[law], d_alpha[law] = sum_mu / mean, sum_alpha
    take_logs(table)
    for at in range(size):
        table[at] = -table[at] - shifts[at]
    return table.reshape((0 if differentiate else n_laws, width)), d_mu, d_alpha


@routine
def negative_binomial(mu: F1, alpha: F1, x: F2) -> Out2:
    """Each row of `x` holds consecutive integers."""
    return _negative_binomial(mu, alpha, x, x[:0])[0]


@routine
def negative_binomial_slopes(mu: F1, alpha: F1, x: F2, cotangent: F2) -> tuple[Out1, Out1]:
    return _negative_binomial(mu, alpha, x, cotangent)[1:]


@routine
def _keep_mean(logits: F2, mean: F1, ages: I1, table: Out2, differentiate: bool) -> Out1:
    """Turn `table` from the logits into the result, or from the cotangent into their gradient. Returns the mean's."""
    n_laws, width = logits.shape
    if len(mean) != n_laws or len(ages) != n_laws or table.shape != logits.shape:
        raise ValueError("the logits, the means and the ages must have one row for each law")
    ending, staying = hazard_rows(logits)
    reaches, d_mean = np.empty(width), np.zeros(n_laws)
    for law in range(n_laws):
        last = ages[law] - 1
        if not 0 <= last < width:
            continue
        reach = within = 1.0
        for age in range(last):
            reach = reach * staying[law, np.uint64(age)] if reach > 1 / _FAR else 0.0
            reaches[age], within = reach, within + reach
        beyond = mean[law] - within
        if not beyond > FAINTEST_TAIL * mean[law]:
            continue
        if differentiate:
            weight, table[law, last] = table[law, last], 0.0
            d_mean[law], later = -weight / beyond, beyond
            for age in range(last - 1, -1, -1):
                later += reaches[np.uint64(age)]
                table[law, np.uint64(age)] += d_mean[law] * later * ending[law, np.uint64(age)]
        elif reach > 0:
            table[law, last] = np.log(reach / beyond)
        else:
            table[law, last] = -np.log(beyond)
            for age in range(last):
                table[law, last] -= log_add(logits[law, age], 0.0)
    return d_mean


@routine
def keeping_mean(logits: F2, mean: F1, ages: I1) -> Out2:
    """Column `ages - 1` of each law starts the geometric tail that gives it this mean."""
    table = logits.copy()
    _keep_mean(logits, mean, ages, table, False)
    return table


@routine
def keeping_mean_slopes(logits: F2, mean: F1, ages: I1, cotangent: F2) -> tuple[Out2, Out1]:
    table = cotangent.copy()
    return table, _keep_mean(logits, mean, ages, table, True)
