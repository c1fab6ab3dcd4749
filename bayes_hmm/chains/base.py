"""What the three kinds of hidden chain have in common. Everything downstream is written against this."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.errors import ImpossibleRow

NO_INDEX: Ints = np.zeros(0, dtype=np.int64)
_NO_EM = "EM is for HMM and CTHMM. Use fit_mle() with its default method."


class HiddenChain(ABC):
    """One draw's dynamics on concatenated sequences. `log_emission` is always (rows, states).

    Apart from `loglik`, methods raise `ImpossibleRow` for data that have probability 0.
    """

    initial: Floats
    lengths: Ints
    run_unit: ClassVar[str] = "steps"
    run_note: ClassVar[str] = "Lengths are in steps; they describe decoded runs, not the hidden dwell times."
    """How the check of durations should be read."""

    @staticmethod
    @abstractmethod
    def remedy(only_too_varied: bool) -> str:
        """What to try if the lengths of runs do not fit."""

    @property
    def starts(self) -> Ints:
        """Each sequence's first row."""
        return np.cumsum(self.lengths) - self.lengths

    @abstractmethod
    def loglik(self, log_emission: Floats) -> Floats:
        """One log-likelihood for each sequence."""

    @abstractmethod
    def filter(self, log_emission: Floats) -> Floats:
        """P(state at t | rows up to t)."""

    @abstractmethod
    def predict(self, log_emission: Floats) -> Floats:
        """P(state at t | rows before t)."""

    @abstractmethod
    def smooth(self, log_emission: Floats) -> Floats:
        """P(state at t | all rows)."""

    @abstractmethod
    def leave_out(self, log_emission: Floats) -> Floats:
        """P(state at t | all rows but t)."""

    @abstractmethod
    def pairwise(self, log_emission: Floats) -> Floats:
        """P(state i at t, state j at t + 1 | all rows), as (rows, i, j); 0 at a sequence's last row."""

    @abstractmethod
    def viterbi(self, log_emission: Floats) -> Ints:
        """The most probable path."""

    @abstractmethod
    def sample(self, log_emission: Floats, rng: np.random.Generator) -> Ints:
        """A path drawn given the data."""

    @abstractmethod
    def simulate(self, rng: np.random.Generator) -> Ints:
        """A path drawn from the dynamics alone."""

    @abstractmethod
    def log_prior(self, path: Ints) -> Floats:
        """Each sequence's log probability of `path` under the dynamics alone."""

    @abstractmethod
    def last_log_filter(self, log_emission: Floats, before: Floats | None = None, done: int = 0) -> Floats:
        """The log filter at each sequence's last row, as (sequences, states, ages). A Markov chain has one age.

        A filter of one sequence can go on where it stopped: `before` (states, ages) is what it gave after the first
        `done` rows. As these are logarithms, a state that is too unlikely for a float can still come back.
        """

    @abstractmethod
    def window_weights(self, log_emission: Floats, rows: Ints) -> tuple[list[Floats], Floats]:
        """For windows with these `rows` (lag, row): the `episodes` of `Windows`, and the log moves (row, from, to)."""

    @property
    def window_bytes(self) -> float:
        """The memory that `window_weights` needs beyond a few numbers for each row and state."""
        return 0.0

    def expected_statistics(self, log_emission: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """What EM needs, given the data: the expected time in each state (M, K) and moves from i to j (M, K, K).

        There is one entry for each matrix of the stack. Each sequence counts as its entry of `weights` says.
        """
        raise ValueError(_NO_EM)

    def time_by_row(self, log_emission: Floats) -> Floats:
        """Given the data, the expected time in each state from each row to the next, or in the step that a row is."""
        return self.smooth(log_emission)

    def expected_log_moves(self, holding: Floats, moves: Floats) -> float:
        """The expected log probability of a path, given its first states, if it has these `expected_statistics`."""
        raise ValueError(_NO_EM)

    def ahead(self, log_emission: Floats, rows: Ints, steps: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """The distribution of the state, and a path, at the empty `rows` that are the last `steps` of each sequence."""
        return self.filter(log_emission)[rows], self.sample(log_emission, rng)[rows]

    def expected_moves(self, log_emission: Floats) -> Floats:
        """The expected number of steps from state i to state j, given all rows."""
        return self.pairwise(log_emission).sum(axis=0)

    def _possible[T](self, log_emission: Floats, loglik: Floats, result: T) -> T:
        """`result`, unless the log-likelihoods that came with it show that it means nothing."""
        if not np.isfinite(loglik).all():
            self.filter(log_emission)
            last_rows = np.cumsum(self.lengths) - 1
            raise ImpossibleRow(int(last_rows[np.argmin(np.isfinite(loglik))]))
        return result


def checked_filter(loglik: Floats, filtered: Floats) -> Floats:
    """The filter, or an error at the first row that leaves no probability."""
    if not np.isfinite(loglik).all():
        dead = np.flatnonzero(~(filtered.sum(axis=1) > 0))
        if len(dead):
            raise ImpossibleRow(int(dead[0]))
    return filtered


def log(probabilities: Floats | float) -> Floats:
    """The logarithm, with -inf for 0 and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)
