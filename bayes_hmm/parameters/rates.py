"""A generator as a parameter: positive rates off the diagonal, and rows that sum to 0."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayes_hmm.arrays import FROM_STATE, TO_STATE, Bools, Floats
from bayes_hmm.likelihood import small_matrices
from bayes_hmm.parameters.base import POSITIVE, Parameter, number_free
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.parameters.roles import log_normal

_LEAST_SIGMA = 1.5


@dataclass(frozen=True, eq=False)
class Rates(Parameter):
    """Only the possible moves have slots. The diagonal follows from them, and has no prior."""

    @classmethod
    def over(cls, name: str, moves: Bools, gap: float, span: float) -> Self:
        """The default prior covers mean sojourns from the usual `gap` between rows to a sequence's `span`."""
        destinations = moves.sum() / moves.any(axis=1).sum() if moves.any() else 1.0
        prior = log_normal(1 / (gap**0.5 * span**0.5 * destinations), max(_LEAST_SIGMA, np.log(span / gap) / 4))
        return cls(name, (FROM_STATE, TO_STATE), number_free(moves), prior, POSITIVE, 0.0)

    def with_prior(self, given: Any) -> Self:
        """A sparse prior reaches as far up as the default one, and has much of its mass near 0."""
        if (prior := Prior.of(given)).family == "Sparse":
            highest = np.exp(self.prior.numbers["mu"] + 2 * self.prior.numbers["sigma"])
            prior = Prior("Gamma", {"alpha": prior.numbers["concentration"], "beta": 1 / highest})
        return super().with_prior(prior)

    def with_diagonal(self, rates: Any, xp: Any = np) -> Any:
        """The generators (..., K, K) that have these rates at the possible moves."""
        rates = xp.where(self.affected, rates, 0.0)
        return rates - np.eye(len(self.slots)) * rates.sum(axis=-1, keepdims=True)

    def _expand(self, free: Any, basis: Any, xp: Any) -> Any:
        return self.with_diagonal(free[..., np.maximum(self.slots, 0)], xp)

    def check(self, given: Any) -> Floats:
        """The diagonal may be left at 0, and one number serves all possible moves."""
        value = self._full(given) if np.ndim(given) else np.where(self.affected, given, 0.0)
        diagonal = np.diag(value)
        generator: Floats = self.with_diagonal(super().check(value - np.diag(diagonal)))
        if np.any(diagonal) and not np.allclose(diagonal, np.diag(generator), rtol=1e-4, atol=0):
            raise ValueError(f"Each row of {self.label} must sum to 0. Or give just the rates, with a diagonal of 0.")
        return generator

    def link(self, value: Any, xp: Any) -> Any:
        return xp.log(xp.where(self.affected, value, 1.0))

    def unlink(self, linear: Any, xp: Any) -> Any:
        if xp is not np:
            return small_matrices.generators(linear, self.affected)
        return np.moveaxis(self.with_diagonal(np.exp(np.moveaxis(linear, -1, -3))), -3, -1)
