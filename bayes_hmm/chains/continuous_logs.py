"""The steps of a continuous-time chain when some of their probabilities are too small to hold."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.chains.base import checked_filter
from bayes_hmm.chains.markov import MarkovChain
from bayes_hmm.kernels.markov import paths
from bayes_hmm.kernels.markov.logs import AHEAD, FILTER, FILTERED, LATER, PREDICTED, SMOOTH


def shares(log_weights: Floats, axis: int | tuple[int, int] = -1) -> Floats:
    """Weights that sum to 1 along `axis`, or are all 0 if nothing there is possible."""
    top = log_weights.max(axis=axis, keepdims=True)
    weights = np.exp(log_weights - np.where(top > -np.inf, top, 0.0))
    result: Floats = weights / np.maximum(weights.sum(axis=axis, keepdims=True), 1.0)
    return result


@dataclass(frozen=True)
class LogChain(MarkovChain):
    """A `MarkovChain` with a full index that weighs data and paths by `log_transition` alone."""

    log_matrices: Floats

    @cached_property
    def log_transition(self) -> Floats:
        return self.log_matrices

    def _passes(self, log_emission: Floats) -> Floats:
        return self._possible(log_emission, *self._log_passes(log_emission, SMOOTH))

    def _onward(self, passes: Floats) -> Floats:
        """log p(state j at t + 1, later rows | state i at t), up to a constant for each row."""
        return self.log_transition[self.index] + np.roll(passes[AHEAD], -1, axis=0)[:, None, :]

    def loglik(self, log_emission: Floats) -> Floats:
        return self._log_passes(log_emission, FILTER)[0]

    def filter(self, log_emission: Floats) -> Floats:
        loglik, passes = self._log_passes(log_emission, FILTER)
        return checked_filter(loglik, shares(passes[FILTERED]))

    def smooth(self, log_emission: Floats) -> Floats:
        passes = self._passes(log_emission)
        return shares(passes[FILTERED] + passes[LATER])

    def leave_out(self, log_emission: Floats) -> Floats:
        passes = self._passes(log_emission)
        return shares(passes[PREDICTED] + passes[LATER])

    def pairwise(self, log_emission: Floats) -> Floats:
        passes = self._passes(log_emission)
        pairs = shares(passes[FILTERED][:, :, None] + self._onward(passes), axis=(1, 2))
        pairs[self.starts + self.lengths - 1] = 0
        return pairs

    def expected_moves(self, log_emission: Floats) -> Floats:
        return self.pairwise(log_emission).sum(axis=0)

    def sample(self, log_emission: Floats, rng: np.random.Generator) -> Ints:
        passes = self._passes(log_emission)
        first, moves = shares((passes[FILTERED] + passes[LATER])[self.starts]), shares(self._onward(passes))
        return paths.simulate_path(first, moves, self.lengths, self.index[:0], rng.random(len(moves)))
