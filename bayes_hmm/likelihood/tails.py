"""Logarithms of tail probabilities that stay accurate, with finite slopes, however small they get."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Lowered, Tensor
from bayes_hmm.kernels import beta_tails, tails
from bayes_hmm.likelihood.graphs import finite_or_zero, log_sum

# Double-exponential quadrature over (0, inf), for an integrand that falls off on a scale of about 1.
_STEPS = np.arange(-128, 97) / 32
_NODES = np.exp(np.pi / 2 * np.sinh(_STEPS))
_LOG_WEIGHTS = np.log(_NODES * np.pi / 2 * np.cosh(_STEPS) / 32)


def _log_integral(log_integrand: Any, rate: Tensor) -> Tensor:
    rate = pytensor.gradient.disconnected_grad(rate)
    return pt.logsumexp(log_integrand(_NODES / rate) + _LOG_WEIGHTS, axis=-1) - pt.log(rate[..., 0])


def log_complement(log_p: Tensor) -> Tensor:
    """log(1 - p), which is -inf with slope 0 at p = 1."""
    return pt.switch(log_p >= 0, -np.inf, pt.log1mexp(pt.switch(log_p >= 0, -1.0, pt.maximum(log_p, -700))))


def _along_rows(step: Any, first: float, *matrices: Tensor) -> Tensor:
    return pytensor.scan(
        step,
        sequences=[matrix.T for matrix in matrices],
        outputs_info=[pt.full_like(matrices[0][:, 0], first)],
        n_steps=matrices[0].shape[1],
        return_updates=False,
    ).T


class _TailSumsGradient(Lowered):
    routine = staticmethod(tails.tail_sums_and_gradient)
    gufunc_signature = "(r,n),(a,b)->(r,n),(r,n)"

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        log_terms, weights = inputs
        [sums] = _TailSums().build_inner_graph(log_terms)
        levels = finite_or_zero(sums)
        kept = pt.exp(sums - pt.concatenate([levels[:, :1], levels[:, :-1]], axis=1))
        carried = _along_rows(lambda weight, share, carry: weight + share * carry, 0.0, weights, kept)
        return [sums, carried * pt.exp(log_terms - levels)]


class _TailSums(Lowered):
    routine = staticmethod(tails.tail_sums)
    gufunc_signature = "(r,n)->(r,n)"
    gradient = _TailSumsGradient
    n_differentiable = 1

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        [log_terms] = inputs
        sums = _along_rows(lambda *terms: log_sum(pt.stack(terms), axis=0), -np.inf, log_terms[:, ::-1])
        return [sums[:, ::-1]]


def log_tail_sums(log_terms: Tensor) -> Tensor:
    """The log of the sum of each term and all later ones, along the last axis."""
    return _TailSums.apply(log_terms.reshape((-1, log_terms.shape[-1]))).reshape(log_terms.shape)


class _GammaRatioGradient(Lowered):
    routine = staticmethod(tails.gamma_ratio_and_gradient)
    gufunc_signature = "(n),(m),(w)->(n),(n),(m)"

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        return _GammaRatio.differentiate(*inputs)


class _GammaRatio(Lowered):
    routine = staticmethod(tails.gamma_ratio)
    gufunc_signature = "(n),(m)->(n)"
    gradient = _GammaRatioGradient
    n_differentiable = 2

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        a, z = (x[:, None] for x in inputs)
        side = pt.switch(z > a + 1, 1.0, -1.0)
        rate = pt.abs(z - a) + pt.sqrt(pt.minimum(a, z))
        return [_log_integral(lambda v: a * side * v - z * pt.expm1(pt.minimum(side * v, 100)), rate)]


def log_gamma_tails(a: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """log P(Y <= z) and log P(Y > z) for Y ~ gamma(a) with rate 1, and z > 0."""
    log_front, upper = a * pt.log(z) - z - pt.gammaln(a), z > a + 1
    flat = (x.ravel() for x in pt.broadcast_arrays(a, z))
    direct = log_front + _GammaRatio.apply(*flat).reshape(log_front.shape)
    other = log_complement(direct)
    return pt.switch(upper, other, direct), pt.switch(upper, direct, other)


class _BetaRatioGradient(Lowered):
    routine = staticmethod(beta_tails.beta_ratio_and_gradient)
    gufunc_signature = "(n),(m),(k),(w)->(n),(n),(m),(k)"

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        return _BetaRatio.differentiate(*inputs)


class _BetaRatio(Lowered):
    routine = staticmethod(beta_tails.beta_ratio)
    gufunc_signature = "(n),(m),(k)->(n)"
    gradient = _BetaRatioGradient
    n_differentiable = 3

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        a, b, x = inputs
        return [pt.log(pt.betainc(a, b, x)) - _log_beta_front(a, b, x, 1 - x)]


def _log_beta_front(a: Tensor, b: Tensor, x: Tensor, rest: Tensor) -> Tensor:
    return a * pt.log(x) + b * pt.log(rest) + pt.gammaln(a + b) - pt.gammaln(a + 1) - pt.gammaln(b)


def log_beta_tails(a: Tensor, b: Tensor, x: Tensor, rest: Tensor) -> tuple[Tensor, Tensor]:
    """log P(Y <= x) and log P(Y > x) for Y ~ beta(a, b). `rest` is 1 - x, with digits that subtracting loses."""
    upper = x * (b + 1) > rest * (a + 1)
    a, b, x, rest = (pt.switch(upper, *pair) for pair in ((b, a), (a, b), (rest, x), (x, rest)))
    log_front = _log_beta_front(a, b, x, rest)
    direct = log_front + _BetaRatio.apply(a.ravel(), b.ravel(), x.ravel()).reshape(log_front.shape)
    other = log_complement(direct)
    return pt.switch(upper, other, direct), pt.switch(upper, direct, other)


def log_normal_tails(z: Tensor) -> tuple[Tensor, Tensor]:
    """log P(Y <= z) and log P(Y > z) for a standard normal Y."""
    size = pt.switch(z > 0, z, -z)
    near, far = pt.minimum(size, 31), pt.maximum(size, 29)
    series = 1.0
    for odd in (13, 11, 9, 7, 5, 3, 1):
        series = 1 - odd * series / far**2
    asymptotic = pt.log(series / (far * np.sqrt(2 * np.pi))) - far**2 / 2
    direct = pt.switch(size < 30, pt.log(pt.erfc(near / np.sqrt(2)) / 2), asymptotic)
    other = log_complement(direct)
    return pt.switch(z > 0, other, direct), pt.switch(z > 0, direct, other)


def log_negative_binomial_ratio(n: Tensor, mu: Tensor, alpha: Tensor) -> Tensor:
    """log(P(X >= n) / P(X = n)) for n >= 1, from whichever incomplete beta integral has no inner peak."""
    left = (alpha > 1) & (mu * (alpha + 1) > alpha * (n + 1))
    a, b = pt.switch(left, alpha, n)[..., None], pt.switch(left, n, alpha)[..., None]
    odds = pt.switch(left, alpha / mu, mu / alpha)[..., None]
    rate = pt.abs(a - pt.maximum(b - 1, 0) * odds) + pt.sqrt(a)
    integral = pt.log(n * (1 + odds[..., 0])) + _log_integral(
        lambda v: (b - 1) * pt.log1p(-odds * pt.expm1(-v)) - a * v, rate
    )
    log_choose = pt.gammaln(n + alpha) - pt.gammaln(alpha) - pt.gammaln(n + 1)
    log_pmf = log_choose - n * pt.log1p(alpha / mu) - alpha * pt.log1p(mu / alpha)
    return pt.switch(left, log_complement(log_pmf + integral) - log_pmf, integral)
