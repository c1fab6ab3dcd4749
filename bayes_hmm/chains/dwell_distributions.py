"""Distributions of the time spent in a state, for many draws at once. Results add one last axis to any others."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, log_expit

from bayes_hmm.arrays import Floats


def require_steps(durations: Floats) -> None:
    if np.any(durations < 1) or np.any(durations % 1):
        raise ValueError("Durations in a discrete-time model are whole numbers of steps, from 1.")


@dataclass(frozen=True)
class DiscreteDwell:
    """A number of steps D >= 1, given by the logit hazard at ages 1, 2, ...; the last holds at all later ages.

    A Markov chain's geometric law is the case of one age. A last hazard of 0 makes the dwell infinite.
    """

    logit_hazard: Floats
    is_discrete = True

    @cached_property
    def _log_reach(self) -> Floats:
        """log P(D >= d) at the tabulated ages."""
        stays = np.cumsum(log_expit(-self.logit_hazard[..., :-1]), axis=-1)
        return np.concatenate([np.zeros_like(self.logit_hazard[..., :1]), stays], axis=-1)

    @cached_property
    def _tail(self) -> tuple[Floats, Floats]:
        """P(D reaches the last age), and the expected further steps from there (0 if it never does)."""
        reach = np.exp(self._log_reach[..., -1])
        with np.errstate(over="ignore"):
            return reach, np.where(reach > 0, np.exp(-self.logit_hazard[..., -1]), 0.0)

    @property
    def mean(self) -> Floats:
        reach, further = self._tail
        return np.exp(self._log_reach).sum(axis=-1) + reach * further

    @property
    def variance(self) -> Floats:
        (reach, further), last, mean = self._tail, self.logit_hazard.shape[-1], self.mean
        pmf = np.exp(self._log_reach[..., :-1]) * expit(self.logit_hazard[..., :-1])
        with np.errstate(invalid="ignore", over="ignore"):
            body = (pmf * (np.arange(1, last) - mean[..., None]) ** 2).sum(axis=-1)
            tail = reach * (further * (1 + further) + (last + further - mean) ** 2)
        return np.where(np.isinf(mean), np.inf, body + tail)

    def hazard(self, durations: Floats) -> Floats:
        """P(D = d | D >= d)."""
        return expit(self.logit_hazard[..., self._ages(durations) - 1])

    def survival(self, durations: Floats) -> Floats:
        """P(D >= d)."""
        ages = self._ages(durations)
        beyond = np.where(durations > ages, log_expit(-self.logit_hazard[..., -1:]), 0.0) * (durations - ages)
        return np.exp(self._log_reach[..., ages - 1] + beyond)

    def wear(self, ages: Floats) -> Floats:
        """-log P(D > age | D >= age) as (..., rows, K), where each of those rows has its own age."""
        columns = np.broadcast_to(self._ages(ages)[:, None, None] - 1, (*self.logit_hazard.shape[:-1], 1))
        return np.logaddexp(0, np.take_along_axis(self.logit_hazard, columns, axis=-1)[..., 0])  # type: ignore[no-any-return]

    def quantile(self, levels: Floats) -> Floats:
        """The least d with P(D <= d) >= level."""
        floor = np.log1p(-levels) + 1e-12
        inside = np.stack([(self._log_reach > f).sum(axis=-1) for f in floor], axis=-1)
        with np.errstate(divide="ignore", invalid="ignore"):
            further = np.ceil((self._log_reach[..., -1:] - floor) / np.abs(log_expit(-self.logit_hazard[..., -1:])))
        return np.where(inside < self.logit_hazard.shape[-1], inside, inside + np.maximum(further - 1, 0))

    def _ages(self, durations: Floats) -> np.ndarray:
        require_steps(durations)
        return np.minimum(durations, self.logit_hazard.shape[-1]).astype(int)


@dataclass(frozen=True)
class ExponentialDwell:
    """The sojourn of a continuous-time chain that leaves at `rate`."""

    rate: Floats
    is_discrete = False

    @property
    def mean(self) -> Floats:
        with np.errstate(divide="ignore"):
            return 1 / np.abs(self.rate)

    @property
    def variance(self) -> Floats:
        return self.mean**2

    def hazard(self, durations: Floats) -> Floats:
        return self.rate[..., None] * np.ones_like(durations)

    def survival(self, durations: Floats) -> Floats:
        return np.exp(-self.rate[..., None] * durations)

    def quantile(self, levels: Floats) -> Floats:
        return -np.log1p(-levels) * self.mean[..., None]


type Dwell = DiscreteDwell | ExponentialDwell
