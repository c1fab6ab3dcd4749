"""Proportions that can be exactly 0 or exactly 1."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import Floats
from bayes_hmm.emissions.base import IF_MISSING, PROPORTIONS, Emission
from bayes_hmm.emissions.wrapping import PointMasses, Wrapper
from bayes_hmm.likelihood.graphs import safe_log
from bayes_hmm.parameters.declared import Given, Names

_WITH_ENDS = replace(
    PROPORTIONS,
    holds=lambda y: (y >= 0) & (y <= 1),
    description="from 0 to 1",
    remedy=f"Divide percentages by 100. {IF_MISSING}",
)


class ZeroOneInflated(PointMasses):
    """Give exact zeros and ones probabilities of their own, in a column of proportions.

    With probability `psi` the value comes from the family, and lies between 0 and 1. Otherwise it is 1 with probability
    `p_one`, and else 0. Each is estimated unless it is given, as for any family.

    Parameters
    ----------
    family : emission family
        `Beta`, or another family of proportions, with its own formulas, fixed values and shared parameters.
    psi : formula, number, list or dict, optional
        The probability that the value comes from `family`.
    p_one : formula, number, list or dict, optional
        Of the values that are exactly 0 or 1, the share that are 1. Fix it at 1 if zeros cannot occur.
    shared : list of str, optional
        Parameters that have one value in all states.

    Examples
    --------
    >>> import bayes_hmm as bh
    >>> model = bh.HMM(2, {"cover": bh.ZeroOneInflated(bh.Beta(mu="~ rain"))})
    """

    def __init__(self, family: Emission, psi: Given = None, p_one: Given = None, *, shared: Names = ()) -> None:
        plain = isinstance(family, Emission) and not isinstance(family, Wrapper)
        if not plain or family.support is not PROPORTIONS or {"psi", "p_one"} & set(family.names):
            raise TypeError(f"ZeroOneInflated wraps a family of proportions, such as bh.Beta(), and not {family!r}.")
        super().__init__(family, {"psi": psi, "p_one": p_one}, shared)
        self.support = _WITH_ENDS

    def summarised(self, y: Floats, extras: dict[str, Floats]) -> Floats:
        exact = (y == 0) | (y == 1)
        inner = self.family.summarised(np.where(exact, np.nan, y), extras)
        return np.column_stack([inner, np.where(np.isnan(y), np.nan, ~exact), np.where(exact, y, np.nan)])

    def features(self, y: Floats) -> Floats:
        return np.column_stack([np.where(y[:, 1] == 0, y[:, 2], y[:, 0]), y[:, 1]])

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        psi, p_one, exact = parameters.pop("psi"), parameters.pop("p_one"), pt.eq(y, 0) | pt.eq(y, 1)
        inner = self.family.logp(pt.where(exact, self.support.example, y), **parameters)
        at_end = safe_log(1 - psi) + pt.where(pt.eq(y, 1), safe_log(p_one), safe_log(1 - p_one))
        return pt.where(exact, at_end, safe_log(psi) + inner)

    def cdf(self, y: Tensor, **parameters: Tensor) -> Tensor:
        psi, p_one = parameters.pop("psi"), parameters.pop("p_one")
        inner = self.family.cdf(pt.clip(y, *PROPORTIONS.ends or ()), **parameters)
        return pt.where(y >= 1, 1.0, (1 - psi) * (1 - p_one) * (y >= 0) + psi * inner * (y > 0))

    def draw(self, **parameters: Tensor) -> Tensor:
        inside, end = (pm.Bernoulli.dist(parameters.pop(name)) for name in ("psi", "p_one"))
        return pt.where(inside, self.family.draw(**parameters), end)
