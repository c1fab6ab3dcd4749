"""The likelihood of a hidden Markov model in discrete time."""

from typing import Any

import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Kernel, Lowered, Tensor, in_double
from bayes_hmm.chains.constant import ConstantDynamics
from bayes_hmm.chains.markov import MarkovChain
from bayes_hmm.kernels.markov import likelihood, paths
from bayes_hmm.likelihood.graphs import (
    by_sequence,
    finite_or_zero,
    floats,
    layout,
    log_sum,
    previous_rows,
    require_one_order,
    require_states,
    safe_log,
    scan_rows,
    sequence_rows,
    slope,
    stack_entries,
)
from bayes_hmm.likelihood.kinds import ChainKind


def forward(
    log_initial: Tensor, log_transition: Tensor, log_emission: Tensor, opens: Tensor, arrival: Tensor
) -> tuple[Tensor, Tensor]:
    """The forward algorithm, in logarithms. This graph is the definition, and the kernels are its fast form.

    Parameters
    ----------
    log_initial, log_emission : (rows, K)
        The distribution of the first state of each row's sequence, and log p(y_t | state).
    log_transition : (M, K, K)
        A stack of matrices, with the state that is left in their rows.
    opens, arrival : (rows,)
        Whether a row is the first of its sequence, and which matrix leads into it.

    Returns
    -------
    log_filter : (rows, K)
        log P(state at t | rows up to t).
    score : (rows,)
        log p(y_t | earlier rows). A sequence's scores sum to its log-likelihood.
    """

    def step(log_initial: Any, log_emission: Any, opens: Any, arrival: Any, before: Any, log_transition: Any) -> Any:
        log_predicted = pt.switch(opens, log_initial, log_sum(before[:, None] + log_transition[arrival], axis=0))
        score = log_sum(log_predicted + log_emission, axis=0)
        log_filter = log_predicted + log_emission - finite_or_zero(score)
        return log_filter, score

    by_row = [log_initial, log_emission, opens, arrival]
    return scan_rows(step, by_row, [pt.zeros_like(log_emission[0]), None], [log_transition])  # type: ignore[no-any-return]


class Recursions:
    """`forward` on sequences laid end to end, and the backward pass that is its adjoint."""

    def __init__(
        self, log_emission: Tensor, initial: Tensor, log_transition: Tensor, lengths: Tensor, index: Tensor
    ) -> None:
        self.log_emission, self.initial, self.log_transition = log_emission, initial, log_transition
        self.opens, self.sequence = sequence_rows(log_emission, lengths)
        self.law = pt.minimum(self.sequence, initial.shape[0] - 1)
        self.previous = previous_rows(log_emission)
        self.arrival = stack_entries(log_emission, log_transition, index)[self.previous]
        log_initial = safe_log(initial)[self.law]
        self.log_filter, self.scores = forward(log_initial, log_transition, log_emission, self.opens, self.arrival)
        self.loglik = by_sequence(self.scores, self.sequence, lengths)

    def gradients(self, weights: Tensor) -> list[Tensor]:
        """The slopes in `log_emission` and `initial`; then, for the move into each row, a weight and log slopes."""

        def step(emission: Tensor, opens: Tensor, m: Tensor, log_beta: Tensor, moves: Tensor) -> Any:
            earlier = log_sum(moves[m] + emission + log_beta, axis=1)
            return pt.switch(opens, 0.0, earlier), log_beta.copy()

        scaled = self.log_emission - finite_or_zero(self.scores)[:, None]
        backwards = [scaled[::-1], self.opens[::-1], self.arrival[::-1]]
        log_beta = scan_rows(step, backwards, [pt.zeros_like(scaled[0]), None], [self.log_transition])[1][::-1]
        weight = pt.switch(pt.isinf(self.loglik), 0.0, weights)[self.sequence][:, None]

        ahead = scaled + log_beta
        return [
            weight * slope(self.log_filter + log_beta),
            pt.zeros_like(self.initial)[self.law].inc(weight * self.opens[:, None] * slope(ahead)),
            (weight * ~self.opens[:, None])[:, None],
            self.log_filter[self.previous][:, :, None] + ahead[:, None, :],
        ]


class MarkovGradient(Lowered):
    routine = staticmethod(likelihood.value_and_gradient)
    gufunc_signature = "(n,k),(a,b),(m,c,d),(s),(i),(w)->(s),(n,k),(a,b),(m,c,d)"

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        log_emission, initial, transition, lengths, index, weights = inputs
        recursions = Recursions(log_emission, initial, safe_log(transition), lengths, index)
        *gradients, weight, log_slopes = recursions.gradients(weights)
        d_transition = pt.zeros_like(transition)[recursions.arrival].inc(weight * slope(log_slopes))
        return [recursions.loglik, *gradients, d_transition]


class MarkovLoglik(Lowered):
    routine = staticmethod(likelihood.value)
    gufunc_signature = "(n,k),(a,b),(m,c,d),(s),(i)->(s)"
    gradient = MarkovGradient
    n_differentiable = 3

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        log_emission, initial, transition, lengths, index = inputs
        return [Recursions(log_emission, initial, safe_log(transition), lengths, index).loglik]


def markov_arrays(n_rows: Tensor, initial: Any, transition: Any, lengths: Any, index: Any) -> Any:
    """The fields of a `MarkovChain`, as tensors."""
    initial, transition = floats(initial, "initial", 2, stack=True), floats(transition, "transition", 3, stack=True)
    return MARKOV.arrays(initial, transition, *layout(n_rows, lengths, index))


def _draw_path(rng: Tensor, initial: Tensor, transition: Tensor, lengths: Tensor, index: Tensor) -> Any:
    rng, uniforms = pt.random.uniform(size=(lengths.sum(),), rng=rng, return_next_rng=True)
    simulate = Kernel(paths.simulate_path, "(a,b),(m,c,d),(s),(i),(n)->(n)", "int64")
    return rng, simulate(initial, transition, lengths, index, uniforms)


def _valid(transition: Tensor) -> list[Tensor]:
    return [transition >= 0, abs(transition.sum(axis=-1) - 1) < 1e-6]


MARKOV = ChainKind(MarkovChain, MarkovLoglik.apply, _draw_path, _valid, ConstantDynamics.of_transition)


@in_double
def hmm_loglik(initial: Any, transition: Any, log_emission: Any, *, lengths: Any = None, index: Any = None) -> Tensor:
    """The log-likelihood of each sequence under a hidden Markov model, with the states summed out.

    Parameters
    ----------
    initial : (K,) or (S, K)
        The distribution of the state at a sequence's first row.
    transition : (K, K) or (M, K, K)
        Rows are the origin. In a stack, row t's entry governs the move from t to t + 1.
    log_emission : (N, K)
        log p(y_t | state k) for the concatenated sequences; 0 where y_t is missing.
    lengths : (S,) integers, optional
        The sequences' lengths, which sum to N. By default there is one sequence.
    index : (N,) integers, optional
        Each row's entry in the stack. By default a stack has one entry for each row.

    Returns
    -------
    (S,) tensor
        Differentiable in the first three arguments. Impossible data give -inf, with gradient 0.
    """
    require_one_order(initial=initial, transition=transition, log_emission=log_emission)
    log_emission = floats(log_emission, "log_emission", 2)
    arrays = markov_arrays(log_emission.shape[0], initial, transition, lengths, index)
    require_states(log_emission, arrays, "transition")
    return MarkovLoglik.apply(log_emission, *arrays)
