"""A Markov chain in discrete time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import xlogy

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.chains.base import NO_INDEX, HiddenChain, checked_filter, log
from bayes_hmm.errors import ImpossibleRow
from bayes_hmm.kernels.markov import likelihood, paths
from bayes_hmm.kernels.markov.logs import FILTER, FILTERED, GRADIENT, LATER, LEAVE_OUT, PREDICTED, SMOOTH, log_passes


@dataclass(frozen=True)
class MarkovChain(HiddenChain):
    """`initial` is (1 or sequences, K), `transition` (M, K, K), and `index` (rows,) or empty."""

    initial: Floats
    transition: Floats
    lengths: Ints
    index: Ints

    @staticmethod
    def remedy(only_too_varied: bool) -> str:
        if only_too_varied:
            return "Try HSMM with a long-tailed dwell distribution, covariates in transitions=, or another state."
        return "An HMM's dwell times are geometric: try HSMM with dwell=bh.dwell.NegativeBinomial()."

    @property
    def _arrays(self) -> tuple[Floats, Floats, Ints, Ints]:
        return self.initial, self.transition, self.lengths, self.index

    @cached_property
    def log_transition(self) -> Floats:
        return log(self.transition)

    @property
    def _log_arrays(self) -> tuple[Floats, Floats, Ints, Ints]:
        return log(self.initial), self.log_transition, self.lengths, self.index

    @cached_property
    def _entries(self) -> Ints:
        """Each row's entry in the stack of matrices."""
        if len(self.index):
            return self.index
        return np.minimum(np.arange(self.lengths.sum()), len(self.transition) - 1)

    def _log_passes(self, log_emission: Floats, task: int) -> tuple[Floats, Floats]:
        loglik, every = np.empty(len(self.lengths)), np.ones(len(self.lengths), dtype=bool)
        arrays = self.initial, self.log_transition, self.lengths, self.index
        return loglik, log_passes(log_emission, *arrays, every, task, loglik)

    def _backward(self, log_emission: Floats, task: int, weights: Floats | None = None) -> tuple[Floats, Floats]:
        weights = np.ones(len(self.lengths)) if weights is None else weights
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
        return self.expected_statistics(log_emission)[1].sum(axis=0)

    def expected_statistics(self, log_emission: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        moves = self.transition * self._backward(log_emission, GRADIENT, weights)[1]
        return moves.sum(axis=-1), moves

    def expected_log_moves(self, holding: Floats, moves: Floats) -> float:
        return float(xlogy(moves, self.transition).sum())

    def last_log_filter(self, log_emission: Floats, before: Floats | None = None, done: int = 0) -> Floats:
        initial, moves, index, skipped = self.initial, self.log_transition, self.index, max(done - 1, 0)
        if before is not None:  # the sequence opens again at the last row that was done, with `before` as its weights
            initial, log_emission = np.ones(initial.shape), np.concatenate([before.T, log_emission[done:]])
            index = self._entries[skipped:] if skipped else index
        lengths = self.lengths - skipped
        loglik, every = np.empty(len(lengths)), np.ones(len(lengths), dtype=bool)
        passes = log_passes(log_emission, initial, moves, lengths, index, every, FILTER, loglik)
        if not np.isfinite(loglik.sum()):
            raise ImpossibleRow(skipped + int(np.isfinite(passes[FILTERED].max(axis=1)).argmin()))
        return passes[FILTERED].take(lengths.cumsum() - 1, axis=0)[..., None]

    def window_weights(self, log_emission: Floats, rows: Ints) -> tuple[list[Floats], Floats]:
        """Each row counts as an episode."""
        passes = self._log_passes(log_emission, SMOOTH)[1]
        episodes = list(np.zeros((len(rows), 1, *log_emission.T.shape)))
        episodes[0] += passes[PREDICTED].T
        episodes[-1] += passes[LATER][rows[-1]].T
        return episodes, self.log_transition[self._entries]

    def viterbi(self, log_emission: Floats) -> Ints:
        return self._possible(log_emission, *paths.best_path(log_emission, *self._log_arrays))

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
        return paths.path_log_prior(*self._log_arrays, path)
