"""A Markov chain in discrete time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.chains.base import NO_INDEX, HiddenChain, checked_filter, log
from bayes_hmm.kernels.markov import likelihood, paths
from bayes_hmm.kernels.markov.logs import GRADIENT, LEAVE_OUT, SMOOTH


@dataclass(frozen=True)
class MarkovChain(HiddenChain):
    """`initial` is (1 or sequences, K), `transition` (M, K, K), and `index` (rows,) or empty."""

    initial: Floats
    transition: Floats
    lengths: Ints
    index: Ints

    @property
    def _arrays(self) -> tuple[Floats, Floats, Ints, Ints]:
        return self.initial, self.transition, self.lengths, self.index

    @cached_property
    def log_arrays(self) -> tuple[Floats, Floats, Ints, Ints]:
        return log(self.initial), log(self.transition), self.lengths, self.index

    @cached_property
    def _entries(self) -> Ints:
        """Each row's entry in the stack of matrices."""
        if len(self.index):
            return self.index
        return np.minimum(np.arange(self.lengths.sum()), len(self.transition) - 1)

    def matrices(self, rows: Ints) -> Floats:
        """The transition matrices out of these rows."""
        return self.transition[self._entries[rows]]

    def _backward(self, log_emission: Floats, task: int) -> tuple[Floats, Floats]:
        weights = np.ones(len(self.lengths))
        loglik, rows, _, d_transition, _ = likelihood.passes(log_emission, *self._arrays, weights, task)
        return self._possible(log_emission, loglik, (rows, d_transition))

    def loglik(self, log_emission: Floats) -> Floats:
        return likelihood.value(log_emission, *self._arrays)

    def filter(self, log_emission: Floats) -> Floats:
        return checked_filter(*paths.filter_states(log_emission, *self._arrays, self.lengths))

    def predict(self, log_emission: Floats) -> Floats:
        filtered = self.filter(log_emission)
        predicted = np.empty_like(filtered)
        if len(self.transition) == 1:
            predicted[1:] = filtered[:-1] @ self.transition[0]
        else:
            predicted[1:] = np.einsum("ti,tij->tj", filtered[:-1], self.transition[self._entries[:-1]])
        predicted[self.starts] = self.initial
        return predicted

    def smooth(self, log_emission: Floats) -> Floats:
        return self._backward(log_emission, SMOOTH)[0]

    def leave_out(self, log_emission: Floats) -> Floats:
        return self._backward(log_emission, LEAVE_OUT)[0]

    def pairwise(self, log_emission: Floats) -> Floats:
        by_row = MarkovChain(self.initial, self.transition[self._entries], self.lengths, self.index[:0])
        return by_row.transition * by_row._backward(log_emission, GRADIENT)[1]

    def expected_moves(self, log_emission: Floats) -> Floats:
        return (self.transition * self._backward(log_emission, GRADIENT)[1]).sum(axis=0)

    def viterbi(self, log_emission: Floats) -> Ints:
        return self._possible(log_emission, *paths.best_path(log_emission, *self.log_arrays))

    def sample(self, log_emission: Floats, rng: np.random.Generator) -> Ints:
        uniforms = rng.random(len(log_emission))
        return self._possible(log_emission, *paths.sample_path(log_emission, *self._arrays, uniforms))

    def ahead(self, log_emission: Floats, rows: Ints, steps: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        law = self._possible(log_emission, *paths.filter_states(log_emission, *self._arrays, steps))[rows]
        index = NO_INDEX if len(self.transition) == 1 else self._entries[rows]
        return law, MarkovChain(law[np.cumsum(steps) - steps], self.transition, steps, index).simulate(rng)

    def simulate(self, rng: np.random.Generator) -> Ints:
        return paths.simulate_path(*self._arrays, rng.random(self.lengths.sum()))

    def log_prior(self, path: Ints) -> Floats:
        return paths.path_log_prior(*self.log_arrays, path)
