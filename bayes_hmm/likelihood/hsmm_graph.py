"""The semi-Markov forward algorithm as a PyTensor graph, which defines what the kernels compute."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.kernels.semi_markov.ages import ENTRY, EQUILIBRIUM, GIVEN
from bayes_hmm.likelihood.graphs import (
    by_sequence,
    finite_or_zero,
    log_sum,
    safe_log,
    sequence_rows,
    slope,
    stack_entries,
)


def _log_sigmoid(x: Tensor) -> Tensor:
    return pt.switch(pt.isinf(x), pt.switch(x > 0, 0.0, -np.inf), -pt.softplus(-finite_or_zero(x)))


def _log_equilibrium(logit_hazard: Tensor) -> Tensor:
    """log P(age), in proportion to P(D >= age). The last age holds the whole tail, and all if that is never left."""
    log_stay, log_end = _log_sigmoid(-logit_hazard), _log_sigmoid(logit_hazard[..., -1, None])
    log_survival = pt.cumsum(pt.zeros_like(log_stay)[..., 1:].set(log_stay[..., :-1]), axis=-1)
    absorbing = pt.isinf(log_end) & ~pt.isinf(log_survival[..., -1, None])
    log_occupancy = log_survival[..., -1].inc(-finite_or_zero(log_end[..., 0]))
    n_ages = logit_hazard.shape[-1]
    log_occupancy = pt.switch(absorbing & (pt.arange(n_ages) < n_ages - 1), -np.inf, log_occupancy)
    return log_occupancy - log_sum(log_occupancy, axis=-1)[..., None]


def _at(stack: Tensor, entries: Tensor) -> Tensor:
    return stack[pt.minimum(entries, stack.shape[0] - 1)]


class Recursions:
    """The forward algorithm over (state, age) in logarithms, and the backward pass that is its adjoint."""

    def __init__(
        self, log_emission: Tensor, initial: Tensor, jump: Tensor, logit_hazard: Tensor, start_ages: Tensor,
        lengths: Tensor, index: Tensor, ages: Tensor, edges: Tensor,
    ) -> None:  # fmt: skip
        self.log_emission, self.parameters = log_emission, [initial, jump, logit_hazard, start_ages]
        opens, self.sequence = sequence_rows(log_emission, lengths)
        # The remainder keeps `index[rows]` from becoming a slice, whose bounds JAX needs in advance.
        rows = pt.arange(log_emission.shape[0]) % log_emission.shape[0]
        self.following = (rows + 1) % log_emission.shape[0]
        self.closes, self.firsts = opens[self.following], pt.cumsum(lengths) - lengths
        age, numbers = pt.arange(logit_hazard.shape[2]), pt.arange(lengths.shape[0])
        if ages.type.shape != (0,):
            tail = pt.switch(pt.eq(age + 1, ages[:, None]), logit_hazard, 0.0).sum(axis=2, keepdims=True)
            logit_hazard = pt.switch(age < ages[:, None], logit_hazard, tail)
        entries = stack_entries(log_emission, logit_hazard, index)[rows]
        self.jump, self.logits = (
            _at(jump, stack_entries(log_emission, jump, index)[rows]),
            _at(logit_hazard, entries),
        )
        self.log_end, self.log_stay = _log_sigmoid(self.logits), _log_sigmoid(-self.logits)
        self.log_edge = pt.switch((self.closes & pt.neq(edges[1], 0))[:, None, None], self.log_end, 0.0)

        self.initial, self.kind = _at(initial, numbers), edges[0]
        self.equilibrium = _log_equilibrium(_at(logit_hazard, entries[self.firsts]))
        self.given = pt.zeros_like(self.equilibrium) + _at(start_ages, numbers)
        named = pt.switch(pt.eq(self.kind, ENTRY), pt.switch(age > 0, -np.inf, 0.0), self.equilibrium)
        self.log_ages = pt.switch(pt.eq(self.kind, GIVEN), safe_log(self.given), named)
        log_start = (safe_log(self.initial)[:, :, None] + self.log_ages)[self.sequence]

        def step(
            emission: Tensor, opens: Tensor, start: Tensor, moves: Tensor, log_end: Tensor, log_stay: Tensor,
            log_edge: Tensor, predicted: Tensor,
        ) -> Any:  # fmt: skip
            joint = pt.switch(opens, start, predicted) + emission[:, None]
            score = log_sum(log_sum(joint + log_edge, axis=1), axis=0)
            joint -= finite_or_zero(score)
            entering = log_sum(log_sum(joint + log_end, axis=1)[:, None] + moves, axis=0)
            older = pt.concatenate([entering[:, None], joint + log_stay], axis=1)
            following = pt.concatenate([older[:, :-2], log_sum(older[:, -2:], axis=1)[:, None]], axis=1)
            return pt.specify_shape(following, predicted.type.shape), joint, score

        self.dynamics = [safe_log(self.jump), self.log_end, self.log_stay, self.log_edge]
        _, self.log_filter, self.scores = pytensor.scan(
            step,
            sequences=[log_emission, opens, log_start, *self.dynamics],
            outputs_info=[pt.zeros_like(log_start[0]), None, None],
            n_steps=log_emission.shape[0],
            return_updates=False,
        )
        self.loglik = by_sequence(self.scores, self.sequence, lengths)

    def gradients(self, weights: Tensor) -> list[Tensor]:
        def step(
            emission: Tensor, closes: Tensor, moves: Tensor, log_end: Tensor, log_stay: Tensor,
            log_edge: Tensor, ahead: Tensor,
        ) -> Any:  # fmt: skip
            leave = pt.switch(closes, 0.0, log_sum(moves + ahead[:, 0], axis=1))
            older = pt.concatenate([ahead[:, 1:], ahead[:, -1:]], axis=1)
            going_on = log_sum(pt.stack([log_end + leave[:, None], log_stay + older]), axis=0)
            log_beta = pt.switch(closes, log_edge, going_on)
            return pt.specify_shape(emission[:, None] + log_beta, ahead.type.shape), log_beta, leave

        scaled = self.log_emission - finite_or_zero(self.scores)[:, None]
        backwards = pytensor.scan(
            step,
            sequences=[rows[::-1] for rows in (scaled, self.closes, *self.dynamics)],
            outputs_info=[pt.zeros_like(self.log_filter[0]), None, None],
            n_steps=self.log_emission.shape[0],
            return_updates=False,
        )
        ahead, log_beta, leave = (rows[::-1] for rows in backwards)
        weight = pt.switch(pt.isinf(self.loglik), 0.0, weights)[:, None, None]
        by_row, ending = weight[self.sequence], self.log_filter + self.log_end
        entering = ahead[:, :, 0][self.following]
        pairs = slope(log_sum(ending, axis=2)[:, :, None] + entering[:, None, :])
        opening = safe_log(self.initial)[:, :, None] + ahead[self.firsts]
        slopes = {
            self.initial: weight[:, 0] * slope(log_sum(self.log_ages + ahead[self.firsts], axis=2)),
            self.jump: by_row * ~self.closes[:, None, None] * pairs,
            self.logits: by_row * (slope(ending + leave[:, :, None]) - slope(ending + log_beta)),
            self.given: weight * pt.eq(self.kind, GIVEN) * slope(opening),
            self.equilibrium: weight * pt.eq(self.kind, EQUILIBRIUM) * slope(opening + self.log_ages),
        }
        smoothed = (by_row * slope(self.log_filter + log_beta)).sum(axis=2)
        return [smoothed, *pytensor.grad(None, self.parameters, known_grads=slopes)]
