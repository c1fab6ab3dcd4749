"""A chain in continuous time as the discrete chain of its states at the rows."""

from abc import abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.chains.base import HiddenChain, log
from bayes_hmm.chains.continuous_logs import LogChain
from bayes_hmm.chains.markov import MarkovChain
from bayes_hmm.kernels.markov import likelihood as markov


class Jumps(NamedTuple):
    """Paths in continuous time, in order. Each sequence opens with its state at its first time."""

    sequence: Ints
    time: Floats
    state: Ints


class SteppedChain(HiddenChain):
    """A step holds all that the timing of the next row says: it is a density if that row dates a jump, and leaves out
    the moves that would have been recorded. This counts in every method but those that simulate, so `predict` need not
    sum to 1.
    """

    run_unit = "visits"
    run_note = "These are runs of equal labels on the visit grid, counted in visits: not physical sojourns."

    @staticmethod
    def remedy(only_too_varied: bool) -> str:
        return "Try covariates or a clock such as age in transitions=, or split a state into two stages."

    @cached_property
    @abstractmethod
    def steps(self) -> MarkovChain:
        """The states at the rows, as a chain in discrete time with a full index."""

    @cached_property
    @abstractmethod
    def may_be_thin(self) -> bool:
        """Whether a move that is possible may have a probability that underflows."""

    @abstractmethod
    def _thin_logs(self) -> Floats:
        """The logarithms of the matrices of `steps`, with those moves."""

    @abstractmethod
    def sample_jumps(self, log_emission: Floats, rng: np.random.Generator) -> Jumps:
        """A whole path drawn given the data, from each sequence's first row to its last."""

    @abstractmethod
    def simulate_jumps(self, rng: np.random.Generator) -> Jumps:
        """A whole path drawn from the dynamics alone, from each sequence's first row to its last."""

    @cached_property
    def log_steps(self) -> LogChain:
        steps = self.steps
        logs = self._thin_logs() if self.may_be_thin else log(steps.transition)
        return LogChain(self.initial, steps.transition, self.lengths, steps.index, logs)

    def _steps_for(self, log_emission: Floats) -> MarkovChain:
        """`steps`, unless these data may need a move whose probability underflows."""
        arrays = self.initial, self.steps.transition, self.lengths, self.steps.index
        in_doubt = self.may_be_thin and markov.forward(log_emission, *arrays)[2].any()
        return self.log_steps if in_doubt else self.steps

    def loglik(self, log_emission: Floats) -> Floats:
        return self._steps_for(log_emission).loglik(log_emission)

    def filter(self, log_emission: Floats) -> Floats:
        return self._steps_for(log_emission).filter(log_emission)

    def predict(self, log_emission: Floats) -> Floats:
        return self._steps_for(log_emission).predict(log_emission)

    def smooth(self, log_emission: Floats) -> Floats:
        return self._steps_for(log_emission).smooth(log_emission)

    def leave_out(self, log_emission: Floats) -> Floats:
        return self._steps_for(log_emission).leave_out(log_emission)

    def pairwise(self, log_emission: Floats) -> Floats:
        return self._steps_for(log_emission).pairwise(log_emission)

    def expected_moves(self, log_emission: Floats) -> Floats:
        return self._steps_for(log_emission).expected_moves(log_emission)

    def viterbi(self, log_emission: Floats) -> Ints:
        return self.log_steps.viterbi(log_emission)

    def sample(self, log_emission: Floats, rng: np.random.Generator) -> Ints:
        return self._steps_for(log_emission).sample(log_emission, rng)

    def log_prior(self, path: Ints) -> Floats:
        return self.log_steps.log_prior(path)

    def last_log_filter(self, log_emission: Floats, before: Floats | None = None, done: int = 0) -> Floats:
        return self.log_steps.last_log_filter(log_emission, before, done)

    def window_weights(self, log_emission: Floats, rows: Ints) -> tuple[list[Floats], Floats]:
        return self.log_steps.window_weights(log_emission, rows)
