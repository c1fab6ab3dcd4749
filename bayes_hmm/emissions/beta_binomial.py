"""Successes in a known number of trials, whose probability of success varies from row to row."""

from collections.abc import Hashable

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Kernel, Tensor
from bayes_hmm.emissions.families import Trials
from bayes_hmm.kernels.beta_tails import beta_binomial_cdf
from bayes_hmm.parameters.declared import Given, Names
from bayes_hmm.parameters.roles import PROBABILITY, shape

_CDF = Kernel(beta_binomial_cdf, "(n),(n),(n),(n),(n)->(n)")
_LARGE, _TINY = 1e4, 1e-300


def _log_rising(a: Tensor, k: Tensor) -> Tensor:
    """log(a (a + 1) ... (a + k - 1)). For a large a it follows Stirling, as two log gamma functions would cancel."""
    safe = pt.where(a > 0, a, 1.0)
    far = pt.where(safe > _LARGE, safe, _LARGE)
    stirling = (far - 0.5) * pt.log1p(k / far) + k * (pt.log(far + k) - 1 - 1 / (12 * far * (far + k)))
    result = pt.where(safe > _LARGE, stirling, pt.gammaln(safe + k) - pt.gammaln(safe))
    return pt.where(a > 0, result, pt.where(k > 0, -np.inf, 0.0))


class BetaBinomial(Trials):
    """The beta-binomial distribution, for successes in a known number of trials that vary more than binomial ones.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    n : int or column name
        The number of trials, or the column that holds it. It is never estimated.
    p : formula, number, list or dict, optional
        The mean share of trials that succeed.
    nu : formula, number, list or dict, optional
        The precision. Two trials of one row have the correlation 1 / (1 + nu), so a large nu gives the binomial.
    shared : list of str, optional
        Parameters that have one value in all states.
    """

    roles = dict(p=PROBABILITY, nu=shape(10, 2, lambda s: np.clip(s.mean * (1 - s.mean) / s.sd**2, 0.5, 100)))

    def __init__(self, n: int | Hashable, *, p: Given = None, nu: Given = None, shared: Names = ()) -> None:
        super().__init__(n, p=p, nu=nu, shared=shared)

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        n, p, nu = (parameters[name] for name in ("n", "p", "nu"))
        failures = pt.maximum(n - y, 0)
        ways = pt.where(y > n, -np.inf, pt.gammaln(n + 1) - pt.gammaln(y + 1) - pt.gammaln(failures + 1))
        return ways + _log_rising(p * nu, y) + _log_rising((1 - p) * nu, failures) - _log_rising(nu, n)

    def cdf(self, y: Tensor, **parameters: Tensor) -> Tensor:
        n, p, nu = (parameters[name] for name in ("n", "p", "nu"))
        mass = pt.exp(self.logp(pt.floor(y), **parameters))
        flat = (x.ravel() for x in pt.broadcast_arrays(pt.floor(y), n, p * nu, (1 - p) * nu, mass))
        return pt.specify_shape(_CDF(*flat).reshape(mass.shape), mass.type.shape)

    def draw(self, **parameters: Tensor) -> Tensor:
        n, p, nu = (parameters[name] for name in ("n", "p", "nu"))
        chance = pm.Beta.dist(pt.maximum(p * nu, _TINY), pt.maximum((1 - p) * nu, _TINY))
        return pm.Binomial.dist(n.astype("int64"), chance)
