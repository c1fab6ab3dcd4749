"""Walking the hidden chain forward along scenarios, for many draws at once."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.binding.base import BoundModel
from bayes_hmm.chains import continuous
from bayes_hmm.chains.constant import ConstantDynamics
from bayes_hmm.data.populations import distinct
from bayes_hmm.kernels.projections import through_steps
from bayes_hmm.results.scenarios import Scenarios

MAX_STEPS, MAX_AGES = 2**17, 2**13
CELLS = 500_000
"""The size of the arrays that are worked on at a time."""
_WINDOW, _LONGEST_WINDOW, _NEGLIGIBLE = 64, 1024, 1e-12


def chunks(count: int, cells: float, multiple: int = 1) -> Iterator[slice]:
    """Slices of items that each take so many cells."""
    size = multiple * max(1, int(CELLS // max(cells * multiple, 1)))
    return (slice(first, first + size) for first in range(0, count, size))


@dataclass
class Walk(ABC):
    """The distributions `now` (draws, rows, starts, K) of some `rows` of the scenarios, at a `time`.

    `values` are (1, draws, ...). The chain takes only the `moves`, and stays in any state that has none.
    """

    bound: BoundModel
    values: Mapping[str, Floats]
    scenarios: Scenarios
    rows: Ints
    now: Floats
    moves: Bools
    counting: bool = False
    time: float = 0.0

    def advance(self, times: Floats) -> Floats:
        """Go on to rising times, and give (draws, rows, times, starts, vector).

        A vector has the distribution at that time, the time in each state since the time before and, if `counting`,
        the number of each of the `moves` since then.
        """
        k = len(self.moves)
        out = np.zeros((*self.now.shape[:2], len(times), self.now.shape[2], 2 * k + self.counting * self.moves.sum()))
        self._fill(times, out)
        self.now, self.time = out[:, :, -1, :, :k], times[-1]
        return out

    @abstractmethod
    def _fill(self, times: Floats, out: Floats) -> None: ...

    def keep(self, draws: Bools, rows: Bools) -> None:
        """Go on with these alone."""
        self.values = {name: values[:, draws] for name, values in self.values.items()}
        self.rows, self.now = self.rows[rows], self.now[draws][:, rows]

    def next_stop(self) -> float | None:
        """The time to which a walk with no set end should go next, or None if it has gone as far as it can."""
        return max(2 * self.time, _WINDOW / 4) if self.time < MAX_STEPS else None

    def held(self, elapsed: float) -> ConstantDynamics:
        """The dynamics (1, draws, rows, ...) at one moment."""
        table = self.scenarios.covariates(self.rows, np.full(len(self.rows), elapsed))
        return self.bound.held_constant(self.values, table)

    def _of(self, draws: slice | Ints) -> dict[str, Floats]:
        return {name: values[:, draws] for name, values in self.values.items()}

    def _stopping(self, matrix: Floats) -> Floats:
        """Matrices of probabilities, in which a state without moves leads to itself."""
        return np.where(self.moves.any(axis=1)[:, None], matrix, np.eye(len(self.moves)))


class ConstantWalk(Walk):
    """A Markov chain whose matrix never changes, so that a long time is as quick as a short one."""

    def _fill(self, times: Floats, out: Floats) -> None:
        held, k, now = self.held(0.0), len(self.moves), self.now
        origin, target = np.nonzero(self.moves)
        gaps, gap_of_leg = np.unique(np.diff(times, prepend=self.time), return_inverse=True)
        if held.dwell.is_discrete:
            both = np.zeros((*held.matrix.shape[1:-2], 2 * k, 2 * k))
            both[..., :k, :k], both[..., k:] = self._stopping(held.matrix[0]), np.tile(np.eye(k), (2, 1))
            powers = np.stack([np.linalg.matrix_power(both, int(gap))[..., :k, :] for gap in gaps], axis=2)
        else:
            generator = held.matrix[0] * self.moves.any(axis=1)[:, None]
            parts = continuous.transition_probabilities(generator, gaps), continuous.time_in_states(generator, gaps)
            powers = np.concatenate(parts, axis=-1)
        for leg, gap in enumerate(gap_of_leg):
            out[:, :, leg, :, : 2 * k] = now @ powers[:, :, gap]
            now = out[:, :, leg, :, :k]
        if self.counting:
            out[..., 2 * k :] = out[..., k + origin] * held.matrix[0][:, :, None, None, origin, target]


@dataclass
class SteppedWalk(Walk):
    """Discrete time, step by step. With `episodes`, it follows their `ages` too, and each begins at entry."""

    episodes: bool = False

    def __post_init__(self) -> None:
        self.ages = self.now[..., None].copy()

    def keep(self, draws: Bools, rows: Bools) -> None:
        super().keep(draws, rows)
        self.ages = self.ages[draws][:, rows]

    def next_stop(self) -> float | None:
        return super().next_stop() if self.ages.shape[-1] <= MAX_AGES / 4 + 1 else None

    def _fill(self, times: Floats, out: Floats) -> None:
        first, end = int(self.time), int(times[-1])
        while first < end:
            steps = np.arange(first, min(first + np.clip(first, _WINDOW, _LONGEST_WINDOW), end))
            table = self.scenarios.covariates(np.repeat(self.rows, len(steps)), np.tile(steps * 1.0, len(self.rows)))
            legs, first = np.searchsorted(times, steps, side="right"), steps[-1] + 1
            reached = 1 + int(np.flatnonzero((self.ages > _NEGLIGIBLE).any(axis=(0, 1, 2, 3))).max(initial=0))
            enough = reached + len(steps) * self.episodes
            n_ages = enough if reached == self.ages.shape[-1] else min(enough, reached + _WINDOW // 2)
            while not self._take(table, legs, n_ages, out, exact=n_ages == enough):
                n_ages = min(2 * n_ages, enough)

    def _take(self, table: pd.DataFrame, legs: Ints, n_ages: int, out: Floats, *, exact: bool) -> bool:
        """Take a step for each of `legs`. Unless so many ages are `exact`, give up if an episode outlasts them."""
        if n_ages > MAX_AGES:
            raise ValueError(f"Some episodes outlast the {MAX_AGES:,} steps that are followed. Ask for shorter times.")
        k, (origin, target) = len(self.moves), np.nonzero(self.moves)
        first, entries = distinct(table, np.zeros(len(table), dtype=np.int64))
        ages, sums = np.zeros((*self.ages.shape[:-1], n_ages)), out[:, :, legs[0] : legs[-1] + 1].copy()
        ages[..., : self.ages.shape[-1]] = self.ages[..., :n_ages]
        for some in chunks(len(ages), len(first) * k * (k + n_ages)):
            held, n = self.bound.held_constant(self._of(some), table.iloc[first]), len(ages[some])
            leave = np.ones((n, len(first), k, n_ages))
            if self.episodes:
                leave = np.where(self.moves.any(axis=1)[:, None], held.dwell.hazard(np.arange(1.0, n_ages + 1))[0], 1)
            oldest = through_steps(
                leave.reshape(n, len(first), -1), self._stopping(held.matrix[0]).reshape(n, len(first), -1), origin,
                target, entries, legs - legs[0], ages[some].reshape(n, len(self.rows), -1), k,
                sums[some].reshape(n, -1, out[0, 0, 0].size),
            )  # fmt: skip
            if not exact and oldest > _NEGLIGIBLE:
                return False
        self.ages, out[:, :, legs[0] : legs[-1] + 1] = ages, sums
        return True
