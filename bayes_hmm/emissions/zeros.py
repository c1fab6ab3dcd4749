"""Any family with extra zeros. `psi` is the probability of the family's own part, as in PyMC."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.scan import until

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import Floats
from bayes_hmm.emissions.base import IF_MISSING, PROPORTIONS, Emission
from bayes_hmm.emissions.wrapping import PointMasses
from bayes_hmm.likelihood.graphs import safe_log
from bayes_hmm.parameters.declared import Given, Names

_SEARCH_STEPS = 2 * 53  # doubling up to the largest count, then halving


class _Zeros(PointMasses, ABC):
    def __init__(self, family: Emission, psi: Given = None, *, shared: Names = ()) -> None:
        if not isinstance(family, Emission) or not family.takes_zeros or family.ar or "psi" in family.names:
            raise TypeError(
                f"{type(self).__name__} wraps a family of counts or amounts without ar or a lower limit, such as "
                f"bh.Gamma(), and not {family!r}."
            )
        super().__init__(family, {"psi": psi}, shared)
        inner = family.support
        self.support = replace(
            inner,
            holds=lambda y: inner.holds(y) | (y == 0),
            description=inner.description if inner.holds(np.zeros(1)) else f"0 or {inner.description}",
            remedy=inner.remedy if inner is PROPORTIONS else IF_MISSING,
        )

    def summarised(self, y: Floats, extras: dict[str, Floats]) -> Floats:
        return np.column_stack([self.family.summarised(np.where(y == 0, np.nan, y), extras), np.abs(np.sign(y))])

    def features(self, y: Floats) -> Floats:
        inner = self.family.features(y[:, 0])
        return np.column_stack([np.where(y[:, 1:] == 0, np.fmin.reduce(inner), inner), y[:, 1]])

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        psi, zero = parameters.pop("psi"), pt.eq(y, 0)
        if not self.support.discrete:
            inner = self.family.logp(pt.where(zero, self.support.example, y), **parameters)
            return pt.where(zero, safe_log(1 - psi), safe_log(psi) + inner)
        own, own_zero = (self.family.logp(value, **parameters) for value in (y, pt.zeros((1, 1))))
        return pt.where(zero, *self._count_logps(psi, own, own_zero))

    @abstractmethod
    def _count_logps(self, psi: Tensor, own: Tensor, own_zero: Tensor) -> tuple[Tensor, Tensor]:
        """The log probabilities of 0 and of another count, from the family's own."""

    def cdf(self, y: Tensor, **parameters: Tensor) -> Tensor:
        psi = parameters.pop("psi")
        return (1 - psi) * (y >= 0) + psi * self._own_cdf(y, parameters)

    def draw(self, **parameters: Tensor) -> Tensor:
        return pm.Bernoulli.dist(parameters.pop("psi")) * self._own_draw(parameters)

    def _own_cdf(self, y: Tensor, parameters: dict[str, Tensor]) -> Tensor:
        return self.family.cdf(y, **parameters)

    def _own_draw(self, parameters: dict[str, Tensor]) -> Tensor:
        return self.family.draw(**parameters)


class ZeroInflated(_Zeros):
    """Add extra zeros to a family: with probability `psi` a value from it, which may itself be 0, and otherwise 0.

    Parameters
    ----------
    family : emission family
        A family of counts or amounts without `ar`, with its own formulas, fixed values and shared parameters.
    psi : formula, number, list or dict, optional
        The probability that the value comes from `family`. It is estimated unless it is given, as for any family.
    shared : list of str, optional
        Parameters that have one value in all states.
    """

    def _count_logps(self, psi: Tensor, own: Tensor, own_zero: Tensor) -> tuple[Tensor, Tensor]:
        return pt.logaddexp(safe_log(1 - psi), safe_log(psi) + own_zero), safe_log(psi) + own


class Hurdle(_Zeros):
    """Give zeros a probability of their own: with probability `psi` a value from a family that is not 0, else 0.

    Use it for amounts with exact zeros, as in `bh.Hurdle(bh.Gamma())`. It differs from `ZeroInflated` only for counts.

    Parameters
    ----------
    family : emission family
        A family of counts or amounts without `ar`, with its own formulas, fixed values and shared parameters.
    psi : formula, number, list or dict, optional
        The probability that the value comes from `family`. It is estimated unless it is given, as for any family.
    shared : list of str, optional
        Parameters that have one value in all states.
    """

    def _count_logps(self, psi: Tensor, own: Tensor, own_zero: Tensor) -> tuple[Tensor, Tensor]:
        return safe_log(1 - psi), safe_log(psi) + own - pt.log1mexp(own_zero)

    def _own_cdf(self, y: Tensor, parameters: dict[str, Tensor]) -> Tensor:
        if not self.support.discrete:
            return super()._own_cdf(y, parameters)
        below, zero = (self.family.cdf(value, **parameters) for value in (y, pt.zeros_like(y)))
        return pt.where(y >= 1, (below - zero) / (1 - zero), 0.0)

    def _own_draw(self, parameters: dict[str, Tensor]) -> Tensor:
        """A count is drawn by inverting the cdf, since redrawing zeros takes too long where they are the rule."""
        if not self.support.discrete:
            return super()._own_draw(parameters)

        def narrow(low: Tensor, high: Tensor, level: Tensor, *values: Tensor) -> Any:
            probe = pt.where(pt.isinf(high), 2 * low + 1, pt.ceil((low + high) / 2))
            reached = self.family.cdf(probe, **dict(zip(parameters, values, strict=True))) >= level
            low, high = pt.where(reached, low, probe), pt.where(reached, probe, high)
            return [low, high], until((high - low <= 1).all())

        zeros = pt.zeros_like(next(iter(parameters.values())), dtype="float64")
        level = pm.Uniform.dist(self.family.cdf(zeros, **parameters), 1.0)
        _, highs = pytensor.scan(
            narrow,
            outputs_info=[zeros, zeros + np.inf],
            non_sequences=[level, *parameters.values()],
            n_steps=_SEARCH_STEPS,
            return_updates=False,
        )
        return highs[-1]
