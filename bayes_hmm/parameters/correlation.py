"""Correlation matrices as a parameter."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import logit

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import Bools, Floats
from bayes_hmm.parameters.base import Parameter, number_free
from bayes_hmm.parameters.priors import Prior


@dataclass(frozen=True, eq=False)
class Correlation(Parameter):
    """Correlation matrices, sampled as partial correlations, which an LKJ prior makes independent Betas.

    The slots are those below the diagonal.
    """

    @classmethod
    def over(cls, name: str, dims: tuple[str, ...], applies: Bools, n: int) -> Self:
        slots = number_free(applies[..., None, None] & np.tri(n, k=-1, dtype=bool))
        return cls(name, dims, slots, Prior("LKJ", {"eta": 2.0}), (-1.0, 1.0))

    @cached_property
    def _applies(self) -> Bools:
        return (self.slots >= 0).any(axis=(-2, -1), keepdims=True)  # type: ignore[no-any-return]

    def with_prior(self, given: Any) -> Self:
        prior = Prior.of(given)
        if prior.family != "LKJ":
            raise ValueError(f"The prior of {self.label} must be a pm.LKJCorr.dist, not a {prior.family}.")
        return replace(self, prior=prior)

    @cached_property
    def numbers(self) -> dict[str, Floats]:
        return {f"{self.name}_prior_beta": self._per_slot(self.prior.numbers["eta"]) + self._powers}

    @property
    def _powers(self) -> Floats:
        return (self.shape[-1] - 2 - self._first % self.shape[-1]) / 2

    def ordered_part(self, u: Floats) -> float:
        return float((self._powers + 1) @ np.log1p(-(np.tanh(u / 2) ** 2)))

    def _matrices(self, partial: Any, xp: Any) -> Any:
        identity = np.eye(self.shape[-1])
        below = xp.where(self.slots < 0, 0.0, partial[..., np.maximum(self.slots, 0)])
        spent = xp.log1p(-(below**2))
        factor = (below + identity) * xp.exp((spent.cumsum(axis=-1) - spent) / 2)
        matrices = (factor[..., :, None, :] * factor[..., None, :, :]).sum(axis=-1)
        return xp.where(self._applies & (identity == 0), matrices, np.where(self._applies, 1.0, np.nan))

    def declare(self, data: Mapping[str, Tensor]) -> Tensor:
        beta = data[f"{self.name}_prior_beta"]
        free = pm.Beta(f"{self.name}_free", beta, beta, shape=self.sampled_shape)
        return pm.Deterministic(self.name, self._matrices(2 * free - 1, pt), dims=self.dims)

    def constrain(self, u: Floats) -> Floats:
        return self._matrices(np.tanh(u / 2), np)  # type: ignore[no-any-return]

    def unconstrain(self, value: Floats) -> Floats:
        factor = self.factor(value)
        left = np.cumsum(factor[..., ::-1] ** 2, axis=-1)[..., ::-1]
        return logit((1 + self._flat(factor) / np.sqrt(self._flat(left))) / 2)  # type: ignore[no-any-return]

    def start(self, guess: Floats | None) -> Floats:
        return np.zeros(self.size) if guess is None else self.unconstrain(np.broadcast_to(guess, self.shape))

    def factor(self, value: Floats) -> Floats:
        """The Cholesky factors, with the identity where the parameter does not apply."""
        return np.linalg.cholesky(np.where(np.isnan(value), np.eye(self.shape[-1]), value))

    @property
    def steps(self) -> Floats:
        return np.full(self.size, 2.0)

    def check(self, given: Any) -> Floats:
        identity = np.eye(self.shape[-1])
        value = np.broadcast_to(given, self.shape) if np.shape(given) == identity.shape else self._full(given)
        used = np.where(self._applies, value, identity)
        symmetric = np.allclose(used, np.swapaxes(used, -1, -2)) and np.allclose(used * identity, identity)
        if not symmetric or np.linalg.eigvalsh(used).min() <= 0:
            raise ValueError(f"{self.label} must hold symmetric, positive definite matrices with 1 on the diagonal.")
        return np.where(self._applies, used, np.nan)
