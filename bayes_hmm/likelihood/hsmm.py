"""The likelihood of a hidden semi-Markov model."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Kernel, Lowered, Tensor, in_double
from bayes_hmm.chains.constant import ConstantDynamics
from bayes_hmm.chains.semi_markov import SemiMarkovChain
from bayes_hmm.kernels.semi_markov import likelihood, paths
from bayes_hmm.kernels.semi_markov.ages import ENTRY, EQUILIBRIUM, GIVEN
from bayes_hmm.likelihood.graphs import (
    by_sequence,
    entries_of,
    finite_or_zero,
    floats,
    integers,
    layout,
    log_sum,
    require_one_order,
    require_states,
    safe_log,
    scan_rows,
    sequence_rows,
    slope,
    stack_entries,
)
from bayes_hmm.likelihood.kinds import ChainKind

_STARTS = {"entry": ENTRY, "equilibrium": EQUILIBRIUM}
_ENDS = {"censored": 0, "complete": 1}
_AXES = "(a,b),(m,c,d),(h,e,f),(u,v,x),(s),(i),(g),(z)"
_SLOPES = "(n,k),(a,b),(m,c,d),(h,e,f),(u,v,x)"


def forward(
    log_initial: Tensor, log_jump: Tensor, log_end: Tensor, log_stay: Tensor, log_edge: Tensor, log_emission: Tensor,
    opens: Tensor,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The forward algorithm over states and ages, in logarithms. An episode has age 1 at its first row.

    Parameters
    ----------
    log_initial : (rows, K, D)
        The distribution of the first state and age of each row's sequence. The last age stands for D or more.
    log_jump : (rows, K, K)
        Where an episode goes if it ends at this row.
    log_end, log_stay : (rows, K, D)
        The logs of the hazard h that it ends at this row, and of 1 - h.
    log_edge : (rows, K, D)
        `log_end` at a sequence's last row if its episode is known to end there, and otherwise 0.
    log_emission, opens
        As for `hmm.forward`.

    Returns
    -------
    log_filter : (rows, K, D)
        log P(state and age at t | rows up to t).
    score : (rows,)
        log p(y_t | earlier rows). A sequence's scores sum to its log-likelihood.
    """

    def step(*row: Tensor) -> Any:
        log_initial, log_jump, log_end, log_stay, log_edge, log_emission, opens, carried = row
        log_predicted = pt.switch(opens, log_initial, carried)
        score = log_sum(log_sum(log_predicted + log_emission[:, None] + log_edge, axis=1), axis=0)
        log_filter = log_predicted + log_emission[:, None] - finite_or_zero(score)
        entering = log_sum(log_sum(log_filter + log_end, axis=1)[:, None] + log_jump, axis=0)
        older = pt.concatenate([entering[:, None], log_filter + log_stay], axis=1)
        following = pt.concatenate([older[:, :-2], log_sum(older[:, -2:], axis=1)[:, None]], axis=1)
        return pt.specify_shape(following, carried.type.shape), log_filter, score

    by_row = [log_initial, log_jump, log_end, log_stay, log_edge, log_emission, opens]
    _, log_filter, score = scan_rows(step, by_row, [pt.zeros_like(log_end[0]), None, None])
    return log_filter, score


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


class Recursions:
    """`forward` on sequences laid end to end, and the backward pass that is its adjoint."""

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
            entries_of(jump, stack_entries(log_emission, jump, index)[rows]),
            entries_of(logit_hazard, entries),
        )
        self.log_end, self.log_stay = _log_sigmoid(self.logits), _log_sigmoid(-self.logits)
        self.start, complete_end = edges[0], pt.neq(edges[1], 0)
        self.log_edge = pt.switch((self.closes & complete_end)[:, None, None], self.log_end, 0.0)

        self.initial = entries_of(initial, numbers)
        self.equilibrium = _log_equilibrium(entries_of(logit_hazard, entries[self.firsts]))
        self.given = pt.zeros_like(self.equilibrium) + entries_of(start_ages, numbers)
        named = pt.switch(pt.eq(self.start, ENTRY), pt.switch(age > 0, -np.inf, 0.0), self.equilibrium)
        self.log_ages = pt.switch(pt.eq(self.start, GIVEN), safe_log(self.given), named)
        log_start = (safe_log(self.initial)[:, :, None] + self.log_ages)[self.sequence]

        self.dynamics = [safe_log(self.jump), self.log_end, self.log_stay, self.log_edge]
        self.log_filter, self.scores = forward(log_start, *self.dynamics, log_emission, opens)  # type: ignore[call-arg]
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
        by_row = [rows[::-1] for rows in (scaled, self.closes, *self.dynamics)]
        backwards = scan_rows(step, by_row, [pt.zeros_like(self.log_end[0]), None, None])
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
            self.given: weight * pt.eq(self.start, GIVEN) * slope(opening),
            self.equilibrium: weight * pt.eq(self.start, EQUILIBRIUM) * slope(opening + self.log_ages),
        }
        smoothed = (by_row * slope(self.log_filter + log_beta)).sum(axis=2)
        return [smoothed, *pytensor.grad(None, self.parameters, known_grads=slopes)]


class SemiMarkovGradient(Lowered):
    routine = staticmethod(likelihood.value_and_gradient)
    gufunc_signature = f"(n,k),{_AXES},(w)->(s),{_SLOPES}"

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        recursions = Recursions(*inputs[:-1])
        return [recursions.loglik, *recursions.gradients(inputs[-1])]


class SemiMarkovLoglik(Lowered):
    routine = staticmethod(likelihood.value)
    gufunc_signature = f"(n,k),{_AXES}->(s)"
    gradient = SemiMarkovGradient
    n_differentiable = 5

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        return [Recursions(*inputs).loglik]


def semi_markov_arrays(
    n_rows: Tensor, initial: Any, jump: Any, logit_hazard: Any, lengths: Any, index: Any, start: Any,
    end: str, ages: Any,
) -> Any:  # fmt: skip
    """The fields of a `SemiMarkovChain`, as tensors."""
    named = isinstance(start, str)
    if named and start not in _STARTS:
        raise ValueError(f'start must be "entry", "equilibrium" or age probabilities, not {start!r}.')
    if not isinstance(end, str) or end not in _ENDS:
        raise ValueError(f'end must be "censored" or "complete", not {end!r}.')
    return SEMI_MARKOV.arrays(
        floats(initial, "initial", 2, stack=True),
        floats(jump, "jump", 3, stack=True),
        floats(logit_hazard, "logit_hazard", 3, stack=True),
        floats(np.ones((1, 1, 1)) if named else start, "start", 3, stack=True),
        *layout(n_rows, lengths, index),
        integers(np.zeros(0, dtype=int) if ages is None else ages, "ages"),
        integers(np.array([_STARTS[start] if named else GIVEN, _ENDS[end]]), "edges"),
    )


def _draw_path(rng: Tensor, *arrays: Tensor) -> Any:
    rng, uniforms = pt.random.uniform(size=(SEMI_MARKOV.arrays(*arrays).lengths.sum(),), rng=rng, return_next_rng=True)
    simulate = Kernel(paths.simulate_path, f"{_AXES},(n)->(n)", "int64")
    return rng, simulate(*arrays, uniforms)


def _valid(jump: Tensor) -> list[Tensor]:
    """A state that is never left may have no jumps."""
    return [jump >= 0, (abs(jump.sum(axis=-1) - 1) < 1e-6) | pt.eq(jump.sum(axis=-1), 0)]


def _stacks(arrays: Any) -> list[Any]:
    """A state's last column in use holds for all later ages."""
    logits = arrays.logit_hazard
    used = np.minimum(np.arange(logits.shape[-1]), arrays.ages[:, None] - 1)
    return [arrays.moves, np.take_along_axis(logits, used[None], axis=-1) if len(used) else logits]


SEMI_MARKOV = ChainKind(
    SemiMarkovChain, SemiMarkovLoglik.apply, _draw_path, _valid, ConstantDynamics.of_episodes, _stacks
)


@in_double
def hsmm_loglik(
    initial: Any,
    jump: Any,
    logit_hazard: Any,
    log_emission: Any,
    *,
    lengths: Any = None,
    index: Any = None,
    start: Any = "equilibrium",
    end: str = "censored",
    ages: Any = None,
) -> Tensor:
    """The log-likelihood of each sequence under a hidden semi-Markov model, with the states summed out.

    Parameters
    ----------
    initial : (K,) or (S, K)
        The distribution of the state at a sequence's first row.
    jump : (K, K) or (M, K, K)
        Where an episode goes when it ends. Rows are the origin, and the diagonal is zero.
    logit_hazard : (K, D) or (M, K, D)
        The logit of P(the episode ends after age d | it reached d), d = 1..D. Infinities are allowed. The
        last column holds for all later ages: `inf` makes D a hard maximum, and a finite value gives a
        geometric tail.
    log_emission : (N, K)
        log p(y_t | state k) for the concatenated sequences; 0 where y_t is missing.
    lengths : (S,) integers, optional
        The sequences' lengths, which sum to N. By default there is one sequence.
    index : (N,) integers, optional
        Each row's entry in whichever of `jump` and `logit_hazard` are stacks; it governs the move from t
        to t + 1. By default a stack has one entry for each row.
    start : "equilibrium", "entry", (K, D) or (S, K, D)
        The distribution of the first episode's age given its state; the last age stands for D or older. "entry" is
        age 1. In equilibrium P(age = d) is proportional to P(D >= d) under the first row's hazards, so a
        state that can reach a last hazard of 0, and then never ends, starts in the last age.
    end : "censored" or "complete"
        Whether the last episode may go on, or ends with the sequence.
    ages : (K,) integers, optional
        State k uses only its first `ages[k]` columns, the last of them as its tail, and costs no more.

    Returns
    -------
    (S,) tensor
        Differentiable in the first four arguments and `start`. Impossible data give -inf, with gradient 0.
    """
    require_one_order(initial=initial, jump=jump, logit_hazard=logit_hazard, log_emission=log_emission)
    log_emission = floats(log_emission, "log_emission", 2)
    n_rows = log_emission.shape[0]
    arrays = semi_markov_arrays(n_rows, initial, jump, logit_hazard, lengths, index, start, end, ages)
    require_states(log_emission, arrays, "jump")
    return SemiMarkovLoglik.apply(log_emission, *arrays)
