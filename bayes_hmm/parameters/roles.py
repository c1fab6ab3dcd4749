"""The parts that parameters play in an emission: each has a range, a default prior and a starting guess.

Default priors are the same for every state, and follow the data's units.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayes_hmm.arrays import Bools, Floats
from bayes_hmm.parameters.base import POSITIVE, REAL, UNIT
from bayes_hmm.parameters.priors import Prior


def is_wild(values: Floats, share: float = 0.02, ranges: float = 10) -> Bools:
    """Which values are among a `share` at either end that lie so many `ranges` of the rest away, as a slip does."""
    seen = values[~np.isnan(values)]
    if not (few := min(len(seen) // 10, max(3, int(len(seen) * share)))):
        return np.zeros(len(values), dtype=bool)
    low, high = np.partition(seen, [few, -1 - few])[[few, -1 - few]]
    margin = ranges * (high - low) or np.inf
    return (values < low - margin) | (values > high + margin)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Sample:
    """A column's observed values, and for a guess each value's weight (values, states) in each state.

    What describes the whole column leaves out its wild values. A column that has any, or is `heavy` because a
    companion has, gets priors with heavy tails, under which a state can still reach them.
    """

    y: Floats
    weights: Any = None
    heavy: bool = False

    @cached_property
    def tame(self) -> Floats:
        return self.y[~is_wild(self.y)]

    @property
    def has_wild(self) -> bool:
        return self.heavy or len(self.tame) < len(self.y)

    def average(self, values: Any, usual: Any = None) -> Any:
        """The mean in each state, drawn a little towards the `usual` value so that an empty state has one."""
        totals = self.weights.sum(axis=0) + 0.01
        return (self.weights.T @ values + 0.01 * (values.mean() if usual is None else usual)) / totals

    @cached_property
    def mean(self) -> Any:
        return self.average(self.y, self.tame.mean())

    @cached_property
    def sd(self) -> Any:
        squares = np.einsum("nk,nk->k", self.weights, (self.y[:, None] - self.mean) ** 2)
        return np.sqrt((squares + 0.01 * self.spread**2) / (self.weights.sum(axis=0) + 0.01))

    @cached_property
    def spread(self) -> float:
        """The overall standard deviation, or some size that is not 0 if the column is constant."""
        return float(self.tame.std() if np.ptp(self.tame) else abs(self.tame[0]) or 1.0)

    @cached_property
    def reach(self) -> float:
        """A prior scale that covers a rare state far from the rest."""
        return max(2 * self.spread, float(np.abs(self.tame - self.tame.mean()).max()) / 2)

    @cached_property
    def resolution(self) -> float:
        """A spread finer than the data can show: a quarter of a small gap between distinct values.

        The default prior keeps spreads above it, so a state cannot collapse onto tied values. Without ties
        the gaps say nothing of rounding: a steady trend has wide gaps and may have very little noise.
        """
        gaps = np.diff(np.unique(self.tame))
        gaps = gaps[gaps > 1e-14 * np.abs(self.tame).max()]
        if len(gaps) == len(self.tame) - 1 > 1:
            return min(float(gaps.min()) / 4, self.spread * 1e-6)
        return float(np.quantile(gaps, 0.05, method="lower")) / 4 if len(gaps) > 1 else self.spread / 100

    @property
    def logs(self) -> Sample:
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
    """A positive parameter that has no units. Above `most` a state would be narrower than the data's resolution."""
    return Role(POSITIVE, lambda s: log_normal(median, sigma, upper=most(s)), guess)


def _location(sample: Sample) -> Prior:
    if sample.has_wild:
        return Prior("Cauchy", {"alpha": sample.tame.mean(), "beta": sample.reach})
    return Prior("Normal", {"mu": sample.y.mean(), "sigma": sample.reach})


def _spread(sample: Sample) -> Prior:
    if sample.has_wild:
        return Prior("HalfCauchy", {"beta": sample.reach}, sample.resolution)
    return Prior("HalfNormal", {"sigma": sample.reach}, sample.resolution)


def _magnitude(sample: Sample) -> Prior:
    logs = sample.logs
    farthest = float(np.abs(logs.y - logs.tame.mean()).max()) / 2
    return log_normal(np.exp(logs.tame.mean()), max(1.5, logs.reach, farthest) if np.ptp(logs.y) else 1.5)


def _count_mean(sample: Sample) -> Prior:
    scale = max(2 * sample.tame.mean(), sample.tame.max() / 2, 1.0)
    return Prior("HalfCauchy", {"beta": scale}) if sample.has_wild else Prior("Exponential", {"scale": scale})


LOCATION = Role(REAL, _location, lambda s: s.mean, lambda s: s.spread)
SPREAD = Role(POSITIVE, _spread, lambda s: s.sd)
POSITIVE_MEAN = Role(POSITIVE, _magnitude, lambda s: s.mean)
COUNT_MEAN = Role(POSITIVE, _count_mean, lambda s: s.mean)
PROBABILITY = Role(UNIT, lambda _: Prior("Beta", {"alpha": 1.0, "beta": 1.0}), lambda s: s.mean)
MEANS = (LOCATION, POSITIVE_MEAN, COUNT_MEAN, PROBABILITY)
"""The roles of a parameter that is the mean of the summarised values."""
