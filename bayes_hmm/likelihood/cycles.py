"""The periodically stationary distribution: where a chain is, in the long run, at each phase of a cycle.

Cycles are laid end to end, with these `lengths`. `entries` gives each step's place in the stacks, which governs the
move from that step to the next. `places` are the steps at which the distribution is wanted.
"""

import numpy as np
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Lowered, Tensor
from bayes_hmm.arrays import Bools
from bayes_hmm.kernels.continuous import steps as continuous
from bayes_hmm.kernels.markov import cycles as markov
from bayes_hmm.kernels.semi_markov import cycles as semi_markov
from bayes_hmm.likelihood.graphs import entries_of, scan_rows, sequence_rows
from bayes_hmm.likelihood.small_matrices import stationary


class _ProductsGradient(Lowered):
    routine = staticmethod(markov.running_products_and_gradient)
    gufunc_signature = "(m,i,j),(n),(g),(u,v,w)->(n,i,j),(m,i,j)"

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        return _Products.differentiate(*inputs)


class _Products(Lowered):
    """At each step, the product of its cycle's matrices up to and including its own."""

    routine = staticmethod(markov.running_products)
    gufunc_signature = "(m,i,j),(n),(g)->(n,i,j)"
    gradient = _ProductsGradient
    n_differentiable = 1

    def build_inner_graph(self, stack: Tensor, entries: Tensor, lengths: Tensor) -> list[Tensor]:
        def step(matrix: Tensor, opens: Tensor, before: Tensor) -> Tensor:
            return pt.switch(opens, matrix, before @ matrix)

        return [scan_rows(step, [stack[entries], sequence_rows(entries, lengths)[0]], [pt.zeros_like(stack[0])])]


def periodic_law(stack: Tensor, entries: Tensor, lengths: Tensor, places: Tensor) -> Tensor:
    """The distribution (places, K) of a Markov chain with a `stack` of step matrices (M, K, K).

    It is stationary for the product of one turn, and is carried on from the cycle's first step.
    """
    products, (opens, cycle) = _Products.apply(stack, entries, lengths), sequence_rows(entries, lengths)
    first = stationary(products[pt.cumsum(lengths) - 1])[cycle[places]]
    return pt.switch(opens[places][:, None], first, (first[:, :, None] * products[places - 1]).sum(axis=1))


class _StepsSlope(Lowered):
    routine = staticmethod(continuous.generator_gradient)
    gufunc_signature = "(m,i,j),(n),(e),(x),(u,v,w)->(m,i,j)"

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        return _Steps.differentiate(*inputs)[1:]


class _Steps(Lowered):
    """exp(Q dt) of each piece. No piece ends in a jump, so the last input is all false."""

    routine = staticmethod(continuous.step_matrices)
    gufunc_signature = "(m,i,j),(n),(e),(x)->(n,i,j)"
    slopes = _StepsSlope
    n_differentiable = 1

    def build_inner_graph(self, generators: Tensor, spans: Tensor, entries: Tensor, _: Tensor) -> list[Tensor]:
        return [pt.linalg.expm(generators[entries] * spans[:, None, None])]


def periodic_law_of_rates(
    generators: Tensor, entries: Tensor, spans: Tensor, lengths: Tensor, places: Tensor
) -> Tensor:
    """As `periodic_law`, where a step is a piece of time, of length `spans`, in which one of the `generators` holds."""
    matrices = _Steps.apply(generators, spans, entries, pt.zeros(spans.shape, dtype="bool"))
    return periodic_law(matrices, pt.arange(spans.shape[0]), lengths, places)


def _sigmoid(x: Tensor) -> Tensor:
    return pt.sigmoid(pt.clip(x, -700, 700))


class _WeightsGradient(Lowered):
    routine = staticmethod(semi_markov.weights_and_gradient)
    gufunc_signature = "(h,k,d),(m,i,j),(a),(r),(n),(g),(s),(u,v,w)->(s,k,d),(h,k,d),(m,i,j)"

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        return _Weights.differentiate(*inputs)


class _Weights(Lowered):
    """An episode is followed from each phase through all its ages, and then for one turn, which stands for all."""

    routine = staticmethod(semi_markov.weights_at)
    gufunc_signature = "(h,k,d),(m,i,j),(a),(r),(n),(g),(s)->(s,k,d)"
    gradient = _WeightsGradient
    n_differentiable = 2

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        logits, jump, ages, recurrent, entries, lengths, places = inputs
        (_, n_states, n_ages), steps = logits.shape, lengths[0]
        rows, phase, since = entries.reshape((-1, steps)), pt.arange(steps), pt.arange(n_ages - 1 + steps)
        later, state = (phase[:, None] + since) % steps, pt.arange(n_states)
        entry = pt.minimum(rows[:, later], logits.shape[0] - 1)[..., None]
        along = logits[entry, state, pt.minimum(since[:, None], ages - 1)]  # (cycle, first phase, since, state)

        log_stay = pt.log(_sigmoid(-along))
        lost = pt.maximum(-pt.expm1(log_stay[:, :, n_ages - 1 :].sum(axis=2, keepdims=True)), 1e-150)
        alive = pt.exp(pt.cumsum(log_stay, axis=2) - log_stay) / pt.switch(since[:, None] >= n_ages - 1, lost, 1.0)
        leads = (alive * _sigmoid(along))[..., None] * entries_of(jump, rows[:, later])
        arrives = pt.eq((later[..., None] + 1) % steps, phase)
        moves = (leads[:, :, :, :, None] * arrives[:, :, None, :, None]).sum(axis=2)  # (cycle, phase, state) twice

        inside, size = pt.tile(recurrent, steps), steps * n_states
        balance = pt.eye(size) - moves.reshape((-1, size, size)).mT + pt.outer(inside, inside)
        flow = pt.linalg.solve(balance, pt.ones((size,)), b_ndim=1).reshape((-1, steps, 1, n_states))
        present = (flow * alive)[places[:, None] // steps, (places[:, None] - since) % steps, since]
        weights = present.mT @ pt.eq(pt.minimum(since, n_ages - 1)[:, None], pt.arange(n_ages))
        total = (weights * recurrent[:, None]).sum(axis=(1, 2), keepdims=True)
        return [weights / pt.switch(recurrent[:, None], total, 1.0)]


def periodic_ages(
    logits: Tensor, jump: Tensor, ages: Tensor, recurrent: Bools, entries: Tensor, lengths: Tensor, places: Tensor
) -> Tensor:
    """The weight (places, K, D) of each state and age in a semi-Markov chain.

    Over the `recurrent` states, the weights are the distribution. Any other state has no share in the long run, so it
    is taken to be entered evenly round the cycle, and only the ratios of its weights have a meaning. The cycles must
    have one length, and `places` be in order.
    """
    inside = pt.as_tensor(recurrent.astype(np.int64))
    return _Weights.apply(logits, jump * np.outer(recurrent, recurrent), ages, inside, entries, lengths, places)
