"""The rising thresholds between ordered categories."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayes_hmm.arrays import Bools, Floats
from bayes_hmm.parameters.base import POSITIVE, REAL, Parameter
from bayes_hmm.parameters.priors import Prior

_USUAL_SPAN = 10.0
"""On the logit scale. The default prior shares it out among the gaps."""


@dataclass(frozen=True, eq=False)
class Cutpoints(Parameter):
    """Sampled as the gaps between neighbours, which the prior and the support describe. The median cutpoint is 0.

    A mean of 0 would tie every location to the outermost cutpoints, of which the data may say nothing. Each entry's
    slot is that of the gap below it.
    """

    @classmethod
    def over(cls, name: str, dim: str, n: int) -> Self:
        return cls(name, (dim,), np.arange(n) - 1, Prior("Exponential", {"scale": _USUAL_SPAN / n}), POSITIVE, 0.0)

    @cached_property
    def _sums(self) -> Floats:
        """The matrix (gaps, cutpoints) that turns the first into the second."""
        sums = 1.0 - np.tri(self.size, self.size + 1)
        return sums - np.median(sums, axis=1, keepdims=True)  # type: ignore[no-any-return]

    def _expand(self, free: Any, basis: Any, xp: Any) -> Any:
        return (free[..., None] * self._sums).sum(axis=-2) if xp is not np else free @ self._sums

    def _flat(self, value: Floats) -> Floats:
        return np.diff(value, axis=-1)

    def _per_slot(self, value: Any) -> Floats:
        if np.shape(value) not in ((), (1,), (self.size,)):
            raise ValueError(
                f"The prior of {self.label} is on the {self.size} gaps between neighbouring cutpoints, and has shape "
                f"{np.shape(value)}. Give a scalar, or one entry for each gap."
            )
        return np.full(self.size, value, dtype=float)

    def with_prior(self, given: Any) -> Self:
        if Prior.of(given).basis is not None:
            raise ValueError(f"The prior of {self.label} is on the gaps between cutpoints, and cannot have a basis.")
        return super().with_prior(given)

    def at_floor(self, value: Floats) -> Bools:
        return np.zeros(np.shape(value), dtype=bool)

    def _rising(self, given: Any) -> Floats:
        value = np.atleast_1d(np.array(given, dtype=float))
        if value.shape != self.shape or not (np.isfinite(value).all() and (np.diff(value) > 0).all()):
            raise ValueError(
                f"{self.label} must be {len(self.slots)} rising numbers, one between each two neighbouring "
                f"categories, not {value.tolist()}."
            )
        return value

    def check(self, given: Any) -> Floats:
        value = self._rising(given)
        if abs(middle := np.median(value)) > 1e-9 * max(np.ptp(value), 1):
            raise ValueError(
                f"The median of {self.label} must be 0, and is {middle:g}. Subtract that from the cutpoints and from "
                "mu, which changes no probability, or fix them in the family with Ordinal(cutpoints=)."
            )
        return value

    def held_at(self, given: Any) -> Parameter:
        """Fixed cutpoints need no constraint."""
        return Parameter(self.name, self.dims, np.full(self.shape, -1), self.prior, REAL, self._rising(given))
