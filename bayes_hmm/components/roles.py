"""The parts that parameters play in an emission: each has a range, a default prior and a starting guess.

Default priors are the same for every state, and follow the data's units.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayes_hmm.arrays import Floats
from bayes_hmm.components.parameters import POSITIVE, REAL, UNIT
from bayes_hmm.components.priors import Prior


@dataclass(frozen=True)
class Sample:
    """A column's observed values, and for a guess each value's weight (values, states) in each state."""

    y: Floats
    weights: Any = None

    def average(self, values: Any) -> Any:
        """The mean in each state, drawn a little towards the overall mean so that an empty state has one."""
        totals = (self.weights.sum(axis=0) + 0.1).reshape(-1, *[1] * (values.ndim - 1))
        return (self.weights.T @ values + 0.1 * values.mean(axis=0)) / totals

    @cached_property
    def mean(self) -> Any:
        return self.average(self.y)

    @cached_property
    def sd(self) -> Any:
        centred = self.y - self.y.mean()
        variance = self.average(centred**2) - self.average(centred) ** 2
        return np.sqrt(np.maximum(variance, (self.spread / 1e3) ** 2))

    @cached_property
    def spread(self) -> float:
        """The overall standard deviation, or some size that is not 0 if the column is constant."""
        return float(self.y.std() if np.ptp(self.y) else abs(self.y[0]) or 1.0)

    @cached_property
    def reach(self) -> float:
        """A prior scale that covers a rare state far from the rest."""
        return max(2 * self.spread, float(np.abs(self.y - self.y.mean()).max()) / 2)

    @cached_property
    def resolution(self) -> float:
        """A spread finer than the data can show: a quarter of a small gap between distinct values.

        The default prior keeps spreads above it, so a state cannot collapse onto tied values. Without ties
        the gaps say nothing of rounding: a steady trend has wide gaps and may have very little noise.
        """
        gaps = np.diff(np.unique(self.y))
        gaps = gaps[gaps > 1e-14 * np.abs(self.y).max()]
        if len(gaps) == len(self.y) - 1 > 1:
            return min(float(gaps.min()) / 4, self.spread * 1e-6)
        return float(np.quantile(gaps, 0.05, method="lower")) / 4 if len(gaps) > 1 else self.spread / 100

    @property
    def logs(self) -> "Sample":
        return Sample(np.log(self.y[self.y > 0]) if (self.y > 0).any() else np.zeros(1))


@dataclass(frozen=True)
class Role:
    """`scale` is the size of a change that one row would notice, for a parameter without bounds."""

    support: tuple[float, float]
    prior: Callable[[Sample], Prior]
    guess: Callable[[Sample], Any]
    scale: Callable[[Sample], float] = lambda _: 1.0


def log_normal(median: float, sigma: float, lower: float = 0.0, upper: float = np.inf) -> Prior:
    return Prior("LogNormal", {"mu": np.log(median), "sigma": sigma}, lower, upper)


def shape(
    median: float, sigma: float, guess: Callable[[Sample], Any], most: Callable[[Sample], float] = lambda _: np.inf
) -> Role:
    """A positive parameter that has no units. Above `most` the law would be narrower than the data's resolution."""
    return Role(POSITIVE, lambda s: log_normal(median, sigma, upper=most(s)), guess)


def _magnitude(sample: Sample) -> Prior:
    logs = sample.logs
    return log_normal(np.exp(logs.y.mean()), max(1.5, logs.reach if np.ptp(logs.y) else 0))


LOCATION = Role(
    REAL,
    lambda s: Prior("Normal", {"mu": s.y.mean(), "sigma": s.reach}),
    lambda s: s.mean,
    lambda s: s.spread,
)
SPREAD = Role(POSITIVE, lambda s: Prior("HalfNormal", {"sigma": s.reach}, s.resolution), lambda s: s.sd)
POSITIVE_MEAN = Role(POSITIVE, _magnitude, lambda s: s.mean)
COUNT_MEAN = Role(
    POSITIVE,
    lambda s: Prior("Exponential", {"scale": max(2 * s.y.mean(), s.y.max() / 2, 1.0)}),
    lambda s: s.mean,
)
PROBABILITY = Role(UNIT, lambda _: Prior("Beta", {"alpha": 1.0, "beta": 1.0}), lambda s: s.mean)
