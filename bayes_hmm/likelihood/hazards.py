"""From a dwell distribution to the `logit_hazard` of `hsmm_loglik`, for your own PyMC models.

A distribution is that of X, the dwell time minus its minimum, on 0, 1, 2, ... Most functions take a grid `x` of such
values: consecutive integers along its last axis, such as `arange(1, n + 1) - minimum`. Parameters broadcast against its
leading axes. The result is log(P(X = x) / P(X > x)) for the whole distribution, however short the grid, and -inf where
x < 0.

A continuous Y is discretised as X = floor(Y), so P(X = x) = F(x + 1) - F(x). Its `_mean` function gives E[X]. The other
distributions have E[X] as a parameter.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from bayes_hmm._backend.lowering import Lowered, Tensor, in_double
from bayes_hmm.arguments import Rule, checked
from bayes_hmm.kernels import hazards as kernels
from bayes_hmm.likelihood.graphs import ARRAY, finite_or_zero
from bayes_hmm.likelihood.tails import (
    log_complement,
    log_gamma_tails,
    log_negative_binomial_ratio,
    log_normal_tails,
    log_tail_sums,
)

type OnGrid = Callable[[Tensor], Tensor]

_TINY = 1e-150
_FURTHER_TERMS = 2000
_WINDOW, _NARROW = 512, 12.0
# The sum of a smooth function over n, n + 1, ... less its integral from n, from five values (Gregory's rule).
_GREGORY = np.array([1 / 2, -1 / 12, 1 / 24, -19 / 720, 3 / 160]) @ np.array(
    [np.diff(np.eye(5), order, axis=0)[0] for order in range(5)]
)

_FUNCTION = Rule("a function of a grid of whole numbers", callable)
_RULES = dict.fromkeys(("x", "mean", "mu", "sigma", "alpha", "beta", "logits", "ages", "log_pmf"), ARRAY)


def _checked[F: Callable[..., Any]](function: F) -> F:
    return checked(**_RULES, log_survival=_FUNCTION)(in_double(function))


def _columns(*parameters: Any) -> list[Tensor]:
    return [pt.as_tensor(p).astype("float64")[..., None] for p in parameters]


def _extended(x: Any, n_more: int) -> Tensor:
    """The grid with further points, as floats."""
    x = pt.as_tensor(x).astype("float64")
    return pt.concatenate([x, x[..., -1, None] + np.arange(1, n_more + 1)], axis=-1)


def _on_support(x: Any, logits: Tensor) -> Tensor:
    return pt.switch(pt.as_tensor(x) < 0, -np.inf, logits)


def _odds(log_pmf: Tensor, log_later: Tensor) -> Tensor:
    """Where nothing lies later, the episode ends for certain."""
    return pt.switch(pt.isinf(log_later), np.inf, log_pmf - finite_or_zero(log_later))


def _from_ratios(x: Any, log_ratio: OnGrid, log_tail_ratio: OnGrid) -> Tensor:
    """From log(P(X = x + 1) / P(X = x)), and log(P(X >= n) / P(X = n)) at the point after the grid."""
    points = pt.maximum(pt.as_tensor(x).astype("float64"), 0)
    steps = log_ratio(points)
    log_next = pt.cumsum(steps, axis=-1)
    return _on_support(
        x,
        log_next - steps - log_tail_sums(log_next[..., -1].inc(log_tail_ratio(points[..., -1, None] + 1)[..., 0])),
    )


def _from_tails(x: Any, log_tails: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Tensor:
    """From log F and log(1 - F) at positive points; differences are taken in the smaller of the two."""
    edges = _extended(x, 1)
    below, above = log_tails(pt.maximum(edges, 1))
    below, above = pt.switch(edges > 0, below, -np.inf), pt.switch(edges > 0, above, 0.0)
    left = below[..., 1:] < np.log(0.5)
    larger = finite_or_zero(pt.switch(left, below[..., 1:], above[..., :-1]))
    smaller = pt.switch(left, below[..., :-1], above[..., 1:])
    return _on_support(x, larger + log_complement(smaller - larger) - above[..., 1:])


def _by_law(table: Tensor, *columns: Tensor) -> list[Tensor]:
    """A table broadcast against columns, and then each of those with one number for each of its rows."""
    shape = pt.broadcast_shape(*(part[..., 0] for part in (table, *columns)))
    flat = [pt.broadcast_to(column[..., 0], shape).ravel() for column in columns]
    return [pt.broadcast_to(table, (*shape, table.shape[-1])), *flat]


class _NegativeBinomialSlopes(Lowered):
    routine = staticmethod(kernels.negative_binomial_slopes)
    gufunc_signature = "(a),(b),(r,n),(u,v)->(a),(b)"

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        return _NegativeBinomial.differentiate(*inputs)[1:]


class _NegativeBinomial(Lowered):
    routine = staticmethod(kernels.negative_binomial)
    gufunc_signature = "(a),(b),(r,n)->(r,n)"
    slopes = _NegativeBinomialSlopes
    n_differentiable = 2

    def build_inner_graph(self, means: Tensor, shapes: Tensor, x: Tensor) -> list[Tensor]:
        mu, alpha = _columns(means, shapes)
        logits = _from_ratios(
            x,
            lambda x: pt.log((x + alpha) / (x + 1)) - pt.log1p(alpha / mu),
            lambda n: log_negative_binomial_ratio(n, mu, alpha),
        )
        return [logits]


class _KeepingMeanSlopes(Lowered):
    routine = staticmethod(kernels.keeping_mean_slopes)
    gufunc_signature = "(r,n),(a),(b),(u,v)->(r,n),(a)"

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        return _KeepingMean.differentiate(*inputs)[1:]


class _KeepingMean(Lowered):
    routine = staticmethod(kernels.keeping_mean)
    gufunc_signature = "(r,n),(a),(b)->(r,n)"
    slopes = _KeepingMeanSlopes
    n_differentiable = 2

    def build_inner_graph(self, logits: Tensor, mean: Tensor, ages: Tensor) -> list[Tensor]:
        column, last, reach = pt.arange(logits.shape[-1]), ages[:, None] - 1, log_reach(logits)
        beyond = mean[:, None] - pt.switch(column <= last, pt.exp(reach), 0.0).sum(axis=-1, keepdims=True)
        matched = pt.eq(column, last) & (beyond > kernels.FAINTEST_TAIL * mean[:, None])
        return [pt.switch(matched, reach - pt.log(pt.maximum(beyond, kernels.FAINTEST_TAIL / 10)), logits)]


@_checked
def geometric(x: Any, mean: Any) -> Tensor:
    """Give the hazards of a geometric distribution.

    Parameters
    ----------
    x : array of integers
        The grid: consecutive values of X along the last axis, such as `arange(1, n + 1) - minimum`.
    mean : tensor or array
        The mean of X.

    Returns
    -------
    tensor (..., grid)
        The logit hazards, log(P(X = x) / P(X > x)), with -inf where x < 0.
    """
    return _on_support(x, -pt.log(*_columns(mean)))


@_checked
def poisson(x: Any, mu: Any) -> Tensor:
    """Give the hazards of a Poisson distribution.

    Parameters
    ----------
    x : array of integers
        The grid: consecutive values of X along the last axis, such as `arange(1, n + 1) - minimum`.
    mu : tensor or array
        The mean of X.

    Returns
    -------
    tensor (..., grid)
        The logit hazards, log(P(X = x) / P(X > x)), with -inf where x < 0.
    """
    mu = pt.maximum(*_columns(mu), _TINY)
    return _from_ratios(
        x,
        lambda x: pt.log(mu) - pt.log1p(x),
        lambda n: log_gamma_tails(n, mu)[0] - (n * pt.log(mu) - mu - pt.gammaln(n + 1)),
    )


@_checked
def negative_binomial(x: Any, mu: Any, alpha: Any) -> Tensor:
    """Give the hazards of a negative binomial distribution.

    Parameters
    ----------
    x : array of integers
        The grid: consecutive values of X along the last axis, such as `arange(1, n + 1) - minimum`.
    mu, alpha : tensor or array
        The mean of X and the shape. The variance is mu + mu^2 / alpha.

    Returns
    -------
    tensor (..., grid)
        The logit hazards, log(P(X = x) / P(X > x)), with -inf where x < 0.
    """
    mu, alpha = _columns(mu, alpha)
    grid, mu, alpha = _by_law(pt.as_tensor(x).astype("float64"), pt.maximum(mu, _TINY), alpha)
    return _NegativeBinomial.apply(mu, alpha, grid.reshape((-1, grid.shape[-1]))).reshape(grid.shape)


@_checked
def gamma(x: Any, mu: Any, sigma: Any) -> Tensor:
    """Give the hazards of a gamma variable that is rounded down.

    Parameters
    ----------
    x : array of integers
        The grid: consecutive values of X along the last axis, such as `arange(1, n + 1) - minimum`.
    mu, sigma : tensor or array
        The mean and the standard deviation of the gamma variable.

    Returns
    -------
    tensor (..., grid)
        The logit hazards, log(P(X = x) / P(X > x)), with -inf where x < 0.
    """
    mu, sigma = _columns(mu, sigma)
    return _from_tails(x, lambda y: log_gamma_tails((mu / sigma) ** 2, y * (mu / sigma**2)))


@_checked
def weibull(x: Any, alpha: Any, beta: Any) -> Tensor:
    """Give the hazards of a Weibull variable that is rounded down.

    Parameters
    ----------
    x : array of integers
        The grid: consecutive values of X along the last axis, such as `arange(1, n + 1) - minimum`.
    alpha, beta : tensor or array
        The shape and the scale of the Weibull variable.

    Returns
    -------
    tensor (..., grid)
        The logit hazards, log(P(X = x) / P(X > x)), with -inf where x < 0.
    """
    alpha, beta = _columns(alpha, beta)
    y = pt.maximum(pt.as_tensor(x).astype("float64"), 0)
    share = pt.switch(y > 0, log_complement(-alpha * pt.log1p(1 / pt.maximum(y, 1))), 0.0)
    log_rise = alpha * (pt.log1p(y) - pt.log(beta)) + share  # of the cumulative hazard, from x to x + 1
    rise = pt.exp(pt.clip(log_rise, -41, 300))
    return _on_support(x, pt.switch(log_rise < -40, log_rise, rise + log_complement(-rise)))


@_checked
def log_normal(x: Any, mu: Any, sigma: Any) -> Tensor:
    """Give the hazards of a log-normal variable that is rounded down.

    Parameters
    ----------
    x : array of integers
        The grid: consecutive values of X along the last axis, such as `arange(1, n + 1) - minimum`.
    mu, sigma : tensor or array
        The mean and the standard deviation of the variable's logarithm.

    Returns
    -------
    tensor (..., grid)
        The logit hazards, log(P(X = x) / P(X > x)), with -inf where x < 0.
    """
    mu, sigma = _columns(mu, sigma)
    return _from_tails(x, lambda y: log_normal_tails((pt.log(y) - mu) / sigma))


@_checked
def from_log_survival(x: Any, log_survival: OnGrid) -> Tensor:
    """Give the hazards of any distribution, from its survival function.

    Parameters
    ----------
    x : array of integers
        The grid: consecutive values of X along the last axis, such as `arange(1, n + 1) - minimum`.
    log_survival : function
        Gives log P(X >= x) on a grid of whole numbers from 1 up, held as floats. For a continuous variable that is
        `pm.logccdf(dist, x)`, with the parameters of `dist` given a last axis of 1.

    Returns
    -------
    tensor (..., grid)
        The logit hazards, log(P(X = x) / P(X > x)), with -inf where x < 0.
    """
    edges = _extended(x, 1)
    logs = pt.switch(edges > 0, log_survival(pt.maximum(edges, 1)), 0.0)
    reached, later = finite_or_zero(logs[..., :-1]), logs[..., 1:]
    return _on_support(x, _odds(reached + log_complement(later - reached), later))


@checked(x=ARRAY, log_pmf=_FUNCTION)
@in_double
def from_log_pmf(x: Any, log_pmf: OnGrid) -> Tensor:
    """Give the hazards of any distribution, from its probabilities.

    Parameters
    ----------
    x : array of integers
        The grid: consecutive values of X along the last axis. It must start at 0 or below.
    log_pmf : function
        Gives log P(X = x) on a grid of whole numbers, held as floats.

    Returns
    -------
    tensor (..., grid)
        The logit hazards, log(P(X = x) / P(X > x)), with -inf where x < 0.

    Notes
    -----
    The sums run 2,000 terms past the grid. What lies beyond those is taken from 1 if it exceeds 1e-10, and is otherwise
    continued geometrically.
    """
    points = _extended(x, _FURTHER_TERMS)
    logs = pt.switch(points < 0, -np.inf, log_pmf(pt.maximum(points, 0)))
    missing, last = 1 - pt.exp(logs).sum(axis=-1, keepdims=True), logs[..., -1, None]
    decay = pt.minimum(finite_or_zero(last) - finite_or_zero(logs[..., -2, None]), -1e-6)
    continued = last + decay - log_complement(decay)
    beyond = pt.switch(missing > 1e-10, pt.log(pt.maximum(missing, 1e-11)), continued)
    later = log_tail_sums(pt.concatenate([logs[..., 1:], beyond], axis=-1))
    return _on_support(x, _odds(logs, later)[..., :-_FURTHER_TERMS])


def _floor_mean(mean: Tensor, sd: Tensor, log_survival: OnGrid, log_share_above: OnGrid) -> Tensor:
    """The sum of P(Y > x) over x >= 1: term by term where the distribution is not smooth, and by its integral beyond.

    `log_share_above(n)` is log(E[Y; Y > n] / E[Y]).
    """
    skipped = disconnected_grad(pt.switch(sd < _NARROW, pt.maximum(pt.floor(mean) - _WINDOW // 2, 0), 0.0))
    survival = pt.exp(log_survival(skipped + np.arange(1, _WINDOW + len(_GREGORY))))
    n, at_n = skipped + _WINDOW, survival[..., _WINDOW - 1, None]
    outside = skipped + mean * pt.exp(log_share_above(n)) - n * at_n
    return outside[..., 0] + (survival * np.r_[np.ones(_WINDOW - 1), _GREGORY]).sum(axis=-1)


@_checked
def gamma_mean(mu: Any, sigma: Any) -> Tensor:
    """Give the mean of a gamma variable that is rounded down.

    Parameters
    ----------
    mu, sigma : tensor or array
        The mean and the standard deviation of the gamma variable.

    Returns
    -------
    tensor
        E[X], in the shape of the parameters.
    """
    mu, sigma = _columns(mu, sigma)
    a, rate = (mu / sigma) ** 2, mu / sigma**2
    return _floor_mean(
        mu, sigma, lambda y: log_gamma_tails(a, y * rate)[1], lambda n: log_gamma_tails(a + 1, n * rate)[1]
    )


@_checked
def weibull_mean(alpha: Any, beta: Any) -> Tensor:
    """Give the mean of a Weibull variable that is rounded down.

    Parameters
    ----------
    alpha, beta : tensor or array
        The shape and the scale of the Weibull variable.

    Returns
    -------
    tensor
        E[X], in the shape of the parameters.
    """
    alpha, beta = _columns(alpha, beta)

    def cumulative(y: Tensor) -> Tensor:
        return pt.exp(pt.clip(alpha * pt.log(y / beta), -300, 10))

    mean = beta * pt.exp(pt.gammaln(1 + 1 / alpha))
    sd = mean * pt.sqrt(pt.expm1(pt.gammaln(1 + 2 / alpha) - 2 * pt.gammaln(1 + 1 / alpha)))
    return _floor_mean(mean, sd, lambda y: -cumulative(y), lambda n: log_gamma_tails(1 + 1 / alpha, cumulative(n))[1])


@_checked
def log_normal_mean(mu: Any, sigma: Any) -> Tensor:
    """Give the mean of a log-normal variable that is rounded down.

    Parameters
    ----------
    mu, sigma : tensor or array
        The mean and the standard deviation of the variable's logarithm.

    Returns
    -------
    tensor
        E[X], in the shape of the parameters.
    """
    mu, sigma = _columns(mu, sigma)

    def above(y: Tensor, shift: Any = 0.0) -> Tensor:
        return log_normal_tails((pt.log(y) - mu) / sigma - shift)[1]

    mean = pt.exp(mu + sigma**2 / 2)
    return _floor_mean(mean, mean * pt.sqrt(pt.expm1(sigma**2)), above, lambda n: above(n, sigma))


@_checked
def log_reach(logits: Tensor) -> Tensor:
    """Give the survival function that follows from hazards.

    Parameters
    ----------
    logits : tensor (..., grid)
        Logit hazards on a grid that starts at 0 or below.

    Returns
    -------
    tensor (..., grid)
        log P(X >= x).
    """
    stays = pt.cumsum(-pt.softplus(logits[..., :-1]), axis=-1)
    return pt.concatenate([pt.zeros_like(logits[..., :1]), stays], axis=-1)


@_checked
def from_table(log_pmf: Tensor) -> Tensor:
    """Give the hazards of a distribution on 0, ..., n - 1, from a table of its probabilities.

    Parameters
    ----------
    log_pmf : tensor (..., n)
        The logarithms of the probabilities, which need not sum to 1.

    Returns
    -------
    tensor (..., n)
        The logit hazards. The last is inf.
    """
    later = _odds(log_pmf[..., :-1], log_tail_sums(log_pmf)[..., 1:])
    return pt.concatenate([later, pt.full_like(log_pmf[..., :1], np.inf)], axis=-1)


@_checked
def conditioned(logits: Tensor) -> Tensor:
    """Cut a distribution off at the end of its grid, so that the probabilities on the grid keep their ratios.

    Parameters
    ----------
    logits : tensor (..., grid)
        Logit hazards on a grid that starts at 0.

    Returns
    -------
    tensor (..., grid)
        The logit hazards given that X lies on the grid.
    """
    return from_table(log_reach(logits) - pt.softplus(-logits))


@_checked
def table_mean(logits: Tensor) -> Tensor:
    """Give the mean dwell time that follows from a table of hazards whose last column holds for ever.

    Parameters
    ----------
    logits : tensor (..., grid)
        Logit hazards, with a column for each step of an episode.

    Returns
    -------
    tensor (...)
        The expected number of steps.
    """
    reach = log_reach(logits)
    return pt.exp(reach).sum(axis=-1) + pt.exp(reach[..., -1] + pt.minimum(-logits[..., -1], 300))


@_checked
def keeping_mean(logits: Tensor, ages: Tensor, mean: Tensor) -> Tensor:
    """End a table of hazards with the geometric tail that gives the distribution its true mean.

    With that tail, an equilibrium start is exact for every sequence shorter than `ages`.

    Parameters
    ----------
    logits : tensor (..., K, D)
        The logit hazards of K states, with a column for each step of an episode.
    ages : integers (K,)
        The number of columns that each state uses. Column `ages[k] - 1` starts the tail.
    mean : tensor (..., K)
        The mean dwell time of each state, its minimum included.

    Returns
    -------
    tensor (..., K, D)
        The hazards, with that column changed. A tail that is too light for its part in the mean to be found by
        subtraction keeps the hazard that it has.
    """
    ages = pt.as_tensor(ages).astype("int64")[:, None]
    table, means, ages = _by_law(pt.as_tensor(logits).astype("float64"), *_columns(mean), ages)
    return _KeepingMean.apply(table.reshape((-1, table.shape[-1])), means, ages).reshape(table.shape)
