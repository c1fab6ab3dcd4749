"""A semi-Markov chain: how long an episode has lasted governs whether it ends."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.chains.base import NO_INDEX, HiddenChain, checked_filter, log
from bayes_hmm.kernels.markov.logs import LEAVE_OUT, SMOOTH
from bayes_hmm.kernels.semi_markov import likelihood, logs, paths
from bayes_hmm.kernels.semi_markov.filters import (
    FILTERED,
    JOINT,
    LEFT_OUT,
    OTHERS,
    PREDICTED,
    floors_share,
    scaled_filter,
)
from bayes_hmm.kernels.semi_markov.logs import PAIRWISE
from bayes_hmm.kernels.semi_markov.windows import window_episodes

_FLOORS = 1e-200, 1e-170
_NO_UNIFORMS, _NO_WEIGHTS = np.zeros(0), np.zeros((0, 0))


@dataclass(frozen=True)
class SemiMarkovChain(HiddenChain):
    """The values of `likelihood.hsmm.semi_markov_arrays`; `kernels.semi_markov.ages` has their shapes.

    A complete end is part of the data: the filters, `predict` and `remaining` ignore it, and `simulate` keeps to it.
    """

    initial: Floats
    jump: Floats
    logit_hazard: Floats
    start_ages: Floats
    lengths: Ints
    index: Ints
    ages: Ints
    edges: Ints

    @staticmethod
    def remedy(only_too_varied: bool) -> str:
        return "Try another dwell distribution or a free hazard, covariates on the dwell, or another state."

    def __post_init__(self) -> None:
        if (np.diagonal(self.jump, axis1=-2, axis2=-1) > 0).any():
            raise ValueError("jump must have a zero diagonal: an episode ends in a change of state.")

    @property
    def _arrays(self) -> tuple[Floats, Floats, Floats, Floats, Ints, Ints, Ints, Ints]:
        floats = self.initial, self.jump, self.logit_hazard, self.start_ages
        return *floats, self.lengths, self.index, self.ages, self.edges

    @cached_property
    def _first(self) -> Floats:
        return paths.first_episodes(*self._arrays)

    def _at_rows(self, stack: Floats, rows: Ints) -> Floats:
        """Each row's entry of a stack, or its only entry."""
        return stack if len(stack) == 1 else stack[self.index[rows] if len(self.index) else rows]

    def _filter(
        self, log_emission: Floats, rows: Ints = NO_INDEX, before: Floats = _NO_WEIGHTS, done: int = 0
    ) -> tuple[Floats, Floats, Floats]:
        """The prediction, the filter, and the log filter of ages at `rows`."""
        loglik, predicted, filtered, ages = logs.filter_ages(log_emission, *self._arrays, rows, before, done)
        return predicted, checked_filter(loglik, filtered), ages

    def _scaled(
        self, log_emission: Floats, which: int, steps: Ints = NO_INDEX, uniforms: Floats = _NO_UNIFORMS
    ) -> tuple[Floats | None, Ints]:
        """One of the distributions of `scaled_filter`, or None if it is not exact; and its path.

        An entry that may be all floor becomes 0.
        """
        low, high = _FLOORS
        run = partial(scaled_filter, log_emission, *self._arrays, which == LEFT_OUT)
        laws, sums, path = run(low, steps, uniforms)
        if not (sums.min() > 1e-280 and sums.max() < np.inf):
            return None, path
        law = laws[which]
        # Leaving a row out raises the floors' share by at most the ratio of two of its emissions.
        if which == LEFT_OUT and (share := log(floors_share(sums, low)) + np.ptp(log_emission)) < np.log(1e-17):
            return law * (law > np.exp(share) * sums[:, [JOINT]] / sums[:, [OTHERS]]), path
        higher, higher_sums, _ = run(high, NO_INDEX, _NO_UNIFORMS)
        if not (np.abs(higher_sums - sums) <= 1e-10 * sums).all():
            return None, path
        return law * (higher[which] <= 2 * law), path

    def _backward(self, log_emission: Floats, task: int) -> tuple[Floats, Floats]:
        loglik, _, rows, d_jump = likelihood.forward_backward(log_emission, *self._arrays, task)
        return self._possible(log_emission, loglik, (rows, d_jump))

    def _path(self, log_emission: Floats, uniforms: Any) -> Ints:
        found = paths.find_path(log_emission, *self._arrays, self._first, uniforms)
        return self._possible(log_emission, *found)

    def loglik(self, log_emission: Floats) -> Floats:
        return likelihood.value(log_emission, *self._arrays)

    def filter(self, log_emission: Floats) -> Floats:
        law = self._scaled(log_emission, FILTERED)[0]
        return self._filter(log_emission)[1] if law is None else law

    def predict(self, log_emission: Floats) -> Floats:
        law = self._scaled(log_emission, PREDICTED)[0]
        return self._filter(log_emission)[0] if law is None else law

    def age_filter(self, log_emission: Floats, rows: ArrayLike) -> Floats:
        """P(state, age | rows up to t) for each t in `rows`, as (rows, state, age).

        Column d is age d + 1. The last column that a state uses also holds all older ages.
        """
        chosen, order = np.unique(np.arange(len(log_emission))[np.asarray(rows)], return_inverse=True)
        return np.exp(self._filter(log_emission, chosen)[2])[order]

    def last_log_filter(self, log_emission: Floats, before: Floats | None = None, done: int = 0) -> Floats:
        return self._filter(log_emission, self.lengths.cumsum() - 1, _NO_WEIGHTS if before is None else before, done)[2]

    def window_weights(self, log_emission: Floats, rows: Ints) -> tuple[list[Floats], Floats]:
        span, (n_rows, n_states) = len(rows), log_emission.shape
        weights = window_episodes(log_emission, *self._arrays, span)
        jumps = np.broadcast_to(log(self._at_rows(self.jump, rows[0])), (n_rows, n_states, n_states))
        return [weights[lag * span :][: lag + 1] for lag in range(span)], jumps

    @property
    def window_bytes(self) -> float:
        return float(8.0 * self.lengths.max() * (self.ages + 15).sum())

    def remaining(self, by_age: Floats, rows: ArrayLike, horizon: int) -> Floats:
        """From the `age_filter` at `rows`, P(state, its episode lasts r more steps) as (rows, state, 0..horizon).

        Row t's hazards hold throughout. What is missing from the filter's sum lasts beyond the horizon.
        """
        logits = self._at_rows(self.logit_hazard, np.arange(self.lengths.sum())[np.asarray(rows)])
        result = np.empty((*by_age.shape[:2], horizon + 1))
        for k in range(by_age.shape[1]):
            n_ages = self.ages[k] if len(self.ages) else by_age.shape[2]
            ends, stays = expit(logits[:, k, :n_ages]), expit(-logits[:, k, :n_ages])
            older = np.minimum(np.arange(1, n_ages + 1), n_ages - 1)
            for r in range(horizon + 1):
                result[:, k, r] = np.vecdot(by_age[:, k, :n_ages], ends)
                ends = stays * ends[:, older]
        return result

    def smooth(self, log_emission: Floats) -> Floats:
        return self._backward(log_emission, SMOOTH)[0]

    def leave_out(self, log_emission: Floats) -> Floats:
        law = self._scaled(log_emission, LEFT_OUT)[0]
        return self._backward(log_emission, LEAVE_OUT)[0] if law is None else law

    def pairwise(self, log_emission: Floats) -> Floats:
        smoothed, d_jump = self._backward(log_emission, PAIRWISE)
        pairs = d_jump * self._at_rows(self.jump, np.arange(len(smoothed)))
        states = np.arange(smoothed.shape[1])
        pairs[:, states, states] = np.maximum(smoothed - pairs.sum(axis=2), 0)
        pairs[self.starts + self.lengths - 1] = 0
        return pairs

    def viterbi(self, log_emission: Floats) -> Ints:
        return self._path(log_emission, np.empty((0, 2)))

    def sample(self, log_emission: Floats, rng: np.random.Generator) -> Ints:
        return self._path(log_emission, rng.random((len(log_emission), 2)))

    def ahead(self, log_emission: Floats, rows: Ints, steps: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        law, path = self._scaled(log_emission, FILTERED, steps, rng.random(len(rows)))
        return super().ahead(log_emission, rows, steps, rng) if law is None else (law[rows], path)

    def simulate(self, rng: np.random.Generator) -> Ints:
        _, complete_end = self.edges
        if complete_end:
            return self.sample(np.zeros((self.lengths.sum(), len(self.initial[0]))), rng)
        return paths.simulate_path(*self._arrays, rng.random(self.lengths.sum()))

    def log_prior(self, path: Ints) -> Floats:
        return paths.path_log_prior(*self._arrays, self._first, path)
