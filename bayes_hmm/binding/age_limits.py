"""The age limits that draws of a semi-Markov model need on some data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.binding.base import Observed, Values
from bayes_hmm.binding.hsmm import BoundHSMM, with_limits
from bayes_hmm.binding.weights import sequence_weights
from bayes_hmm.dynamics.semi_markov import LIMITS
from bayes_hmm.errors import EndlessEpisodes

_LARGER, _GROWTH, _ENDLESS = 4, 1.3, 1000


@dataclass(frozen=True)
class _Trial:
    """One draw on some data, at any limits."""

    bound: BoundHSMM
    draw: Values
    observed: Observed

    def loglik(self, limits: Ints) -> Floats:
        chain, log_emission = self.bound.at_limits(self.draw, self.observed, limits)
        return np.maximum(chain.loglik(log_emission), -1e300)

    def error(self, limits: Ints, exact: Floats) -> float:
        """The sum over sequences, less what rounding may cause."""
        return float((np.abs(self.loglik(limits) - exact) - 1e-13 * np.abs(exact)) @ sequence_weights(self.observed))

    def far_beyond(self, limits: Ints) -> Ints:
        """Limits several times as large as these, and as the mean dwells."""
        chain = self.bound.at_limits(self.draw, self.observed, limits)[0]
        means = self.bound.mean_dwells(chain)[self.bound.ranked(chain)]
        larger = _LARGER * np.fmax(limits, means)
        return np.minimum(larger, self.bound.largest_limit(self.observed)).astype(np.int64)  # type: ignore[no-any-return]

    def enlarged(self, limits: Ints, tolerance: float) -> Ints:
        """Each limit is grown in turn, with the others far out, until all together are within the tolerance."""
        largest = self.bound.largest_limit(self.observed)
        capped = largest < self.bound.exact_limit(self.observed)
        while capped or limits.min() < largest:
            if capped and 2 * limits.max() > largest:
                chain = self.bound.at_limits(self.draw, self.observed, limits)[0]
                endless = self.bound.mean_dwells(chain).max() > _ENDLESS * largest
                error = self.bound.too_long(self.observed)
                raise EndlessEpisodes(*error.args) if endless else error
            far = self.far_beyond(limits)
            if not self.error(limits, exact := self.loglik(far)) > tolerance:
                break
            grown = limits.copy()
            for rank in range(len(limits)):
                own = np.arange(len(limits)) == rank
                while grown[rank] < far[rank] and self.error(np.where(own, grown, far), exact) > tolerance / len(own):
                    grown[rank] = min(_GROWTH * grown[rank] + 1, far[rank])
            limits = grown if (grown > limits).any() else np.minimum(2 * limits, far)
        return limits


class SizedHSMM(BoundHSMM):
    @property
    def is_approximate(self) -> bool:
        return bool(self.dynamics.table.limited.any())

    def resolved(self, draws: Sequence[Values], observed: Observed, tolerance: float) -> Observed:
        """The limits grow until far larger ones would change little."""
        limits = observed.inputs[LIMITS]
        for draw in draws if self.is_approximate else ():
            limits = _Trial(self, draw, observed).enlarged(limits, tolerance)
        return observed if np.array_equal(limits, observed.inputs[LIMITS]) else with_limits(observed, limits)
