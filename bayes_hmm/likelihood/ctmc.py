"""The likelihood of a hidden Markov chain in continuous time: the discrete one, on its step matrices."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.conditional.op import ifelse
from pytensor.graph import Apply

from bayes_hmm._backend.lowering import Lowered, Tensor, in_double
from bayes_hmm.chains.continuous import NO_EXACT, ContinuousChain
from bayes_hmm.kernels.continuous import likelihood
from bayes_hmm.kernels.continuous.steps import MAX_HALVINGS, ROW_SUM_TOLERANCE
from bayes_hmm.likelihood.graphs import (
    ARRAY,
    floats,
    layout,
    log_sum,
    require_one_order,
    require_states,
    safe_log,
    sequence_rows,
    slope,
    stack_entries,
)
from bayes_hmm.likelihood.hmm import MARKOV, Recursions
from bayes_hmm.likelihood.kinds import ChainKind

_TIMES = 5
_EXTRA_TERMS = 18  # 1 / 19! is below rounding


def _product(a: Tensor, b: Tensor) -> Tensor:
    """Row by row products of small matrices, in logarithms."""
    return log_sum(a[:, :, :, None] + b[:, None, :, :], axis=2)


def _add(a: Tensor, b: Tensor) -> Tensor:
    return log_sum(pt.stack([a, b]), axis=0)


class _Steps:
    """The move out of each row, by a series in Q + r I and repeated squaring. A last row's gap is 0.

    No term is negative, so all is done in logarithms, and no move is too improbable to count.
    """

    def __init__(self, generator: Tensor, lengths: Tensor, index: Tensor, times: Tensor, exact: Tensor) -> None:
        self.generator, self.entries = generator, stack_entries(times, generator, index)
        self.rates, self.identity = generator[self.entries], pt.identity_like(generator[0])
        self.jumps = self.rates * (1 - self.identity)
        self.following = pt.minimum(pt.arange(times.shape[0]) + 1, times.shape[0] - 1)
        sequence = sequence_rows(times, lengths)[1]
        self.continues = pt.eq(sequence[self.following], sequence) & (self.following > pt.arange(times.shape[0]))
        self.gaps = pt.switch(self.continues, times[self.following] - times, 0.0)[:, None, None]
        ends_in_jump = np.array(False) if exact.type.shape == (0,) else exact[self.following]
        self.exact = (self.continues & ends_in_jump)[:, None, None]

    def _exponential(self, *direction: Tensor) -> list[Tensor]:
        """The logs of exp(Q t) and, if the log of a direction for Q t is given, of the derivative along it."""
        leaving, diagonal = self.jumps.sum(axis=2), (self.rates * self.identity).sum(axis=2)
        conservative = pt.all(abs(leaving + diagonal) <= ROW_SUM_TOLERANCE * leaving, axis=1)[:, None, None]
        rate = pt.maximum(abs(leaving), abs(diagonal)).max(axis=1)[:, None, None]
        halvings = pt.ceil(pt.log2(pt.maximum(rate * self.gaps, 1.0)))
        share = pt.switch((halvings <= MAX_HALVINGS) & (self.gaps >= 0), 2.0**-halvings, np.nan)
        log_share, log_identity = -np.log(2) * halvings, safe_log(self.identity)
        shifted = safe_log(self.rates + rate * self.identity) + safe_log(self.gaps) + log_share

        def horner(n: Tensor, value: Tensor, *along: Tensor) -> list[Tensor]:
            slopes = [
                _add(_product(shifted, s), _product(d + log_share, value)) - pt.log(n)
                for s, d in zip(along, direction, strict=True)
            ]
            return [_add(pt.zeros_like(shifted) + log_identity, _product(shifted, value) - pt.log(n)), *slopes]

        def square(level: Tensor, value: Tensor, *along: Tensor) -> list[Tensor]:
            squared = _product(value, value)
            squared -= pt.switch(conservative, log_sum(squared, axis=2)[:, :, None], 0.0)
            before, after = [value, *along], [squared, *(_add(_product(value, s), _product(s, value)) for s in along)]
            after = [pt.switch(level < halvings, new, old) for new, old in zip(after, before, strict=True)]
            return ifelse((level < halvings).any(), after, before)  # type: ignore[no-any-return]

        def repeat(step: Any, counter: Tensor, state: list[Tensor]) -> list[Tensor]:
            traces = pytensor.scan(step, counter, outputs_info=state, n_steps=counter.shape[0], return_updates=False)
            return [trace[-1] for trace in (traces if direction else [traces])]

        n_states = self.generator.shape[1]
        orders = 1 + pt.concatenate([pt.arange(n_states), n_states + np.arange(_EXTRA_TERMS)])[::-1]
        series = repeat(horner, orders, [pt.full_like(shifted, -np.inf)] * (1 + len(direction)))
        return repeat(square, pt.arange(MAX_HALVINGS), [part - rate * self.gaps * share for part in series])

    def log_matrices(self) -> Tensor:
        [moves] = self._exponential()
        return pt.switch(self.exact, _product(moves, safe_log(self.jumps)), moves)

    def leaving(self, weight: Tensor, log_slopes: Tensor) -> tuple[Tensor, Tensor]:
        """What `Recursions.gradients` gives for the move into each row, for the move out of it."""
        return weight[self.following] * self.continues[:, None, None], log_slopes[self.following]

    def generator_gradient(self, weight: Tensor, log_slopes: Tensor) -> Tensor:
        d_moves = pt.switch(self.exact, _product(log_slopes, safe_log(self.jumps).mT), log_slopes)
        moves, along = self._exponential(d_moves.mT + safe_log(self.gaps))
        d_jumps = pt.switch(self.exact, slope(_product(moves.mT, log_slopes)) * (1 - self.identity), 0.0)
        return pt.zeros_like(self.generator)[self.entries].inc(weight * (slope(along.mT) + d_jumps))

    def times_gradient(self, log_steps: Tensor, weight: Tensor, log_slopes: Tensor) -> Tensor:
        terms = pt.sign(self.rates) * slope(safe_log(abs(self.rates)) + _product(log_slopes, log_steps.mT))
        d_gaps = (weight * terms).sum(axis=(1, 2))
        return (-d_gaps)[self.following].inc(d_gaps)


class StepMatrices(Lowered):
    routine = staticmethod(likelihood.row_matrices)
    gufunc_signature = "(m,c,d),(s),(i),(n),(e)->(n,c,d)"

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        return [pt.exp(_Steps(*inputs).log_matrices())]


def _discrete(
    log_emission: Tensor, initial: Tensor, generator: Tensor, lengths: Tensor, *rest: Tensor
) -> tuple[_Steps, Recursions]:
    """The steps, and the discrete chain that has one matrix for each row."""
    steps = _Steps(generator, lengths, *rest)
    return steps, Recursions(log_emission, initial, steps.log_matrices(), *layout(None, lengths, None))


class ContinuousGradient(Lowered):
    routine = staticmethod(likelihood.value_and_gradient)
    gufunc_signature = "(n,k),(a,b),(m,c,d),(s),(i),(t),(e),(w)->(s),(n,k),(a,b),(m,c,d)"

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        steps, recursions = _discrete(*inputs[:-1])
        d_emission, d_initial, *moves = recursions.gradients(inputs[-1])
        return [recursions.loglik, d_emission, d_initial, steps.generator_gradient(*steps.leaving(*moves))]


class TimesGradient(Lowered):
    routine = staticmethod(likelihood.times_gradient)
    gufunc_signature = "(n,k),(a,b),(m,c,d),(s),(i),(t),(e),(w)->(t)"

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        steps, recursions = _discrete(*inputs[:-1])
        _, _, *moves = recursions.gradients(inputs[-1])
        return [steps.times_gradient(recursions.log_transition, *steps.leaving(*moves))]


class ContinuousLoglik(Lowered):
    """The discrete recursion on the step matrices. Its kernel joins the two, so that equal steps can share a matrix."""

    routine = staticmethod(likelihood.value)
    gufunc_signature = "(n,k),(a,b),(m,c,d),(s),(i),(t),(e)->(s)"
    gradient = ContinuousGradient
    n_differentiable = 3

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        return [_discrete(*inputs)[1].loglik]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        pattern = super().connection_pattern(node)
        pattern[_TIMES] = [True]
        return pattern

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        # Equal gaps have different slopes. So those in the times get a pass of their own, with a matrix
        # for each row, which a graph drops unless it uses them.
        gradients = super().pullback(inputs, outputs, cotangents)
        gradients[_TIMES] = TimesGradient.apply(*inputs, cotangents[0].astype("float64"))
        return gradients


def continuous_arrays(
    n_rows: Tensor, initial: Any, generator: Any, times: Any, lengths: Any, index: Any, exact: Any
) -> list[Tensor]:
    """The fields of a `ContinuousChain`, as tensors: initial, generator, lengths, index, times, exact."""
    ARRAY.check("exact", exact := NO_EXACT if exact is None else exact)
    exact = pt.as_tensor(exact)
    if exact.ndim != 1 or exact.dtype != "bool":
        raise ValueError("exact must be a vector of booleans, with one for each row.")
    return [
        floats(initial, "initial", 2, stack=True),
        floats(generator, "generator", 3, stack=True),
        *layout(n_rows, lengths, index),
        floats(times, "times", 1),
        exact,
    ]


def _draw_path(rng: Tensor, initial: Tensor, generator: Tensor, lengths: Tensor, *rest: Tensor) -> Any:
    steps = StepMatrices.apply(generator, lengths, *rest[:-1], pt.as_tensor(NO_EXACT))
    return MARKOV.draw_path(rng, initial, steps, *layout(None, lengths, None))


CONTINUOUS = ChainKind(ContinuousChain, ContinuousLoglik.apply, _draw_path)


@in_double
def ctmc_loglik(
    initial: Any,
    generator: Any,
    times: Any,
    log_emission: Any,
    *,
    lengths: Any = None,
    index: Any = None,
    exact: Any = None,
) -> Tensor:
    """The log-likelihood of each sequence under a hidden Markov chain in continuous time.

    Parameters
    ----------
    initial : (K,) or (S, K)
        The law of the state at a sequence's first row.
    generator : (K, K) or (M, K, K)
        Rates, with rows as the origin and summing to 0. In a stack, row t's entry holds from t to t + 1.
    times : (N,)
        Finite, and never decreasing within a sequence.
    log_emission : (N, K)
        log p(y_t | state k) for the concatenated sequences; 0 where y_t is missing.
    lengths : (S,) integers, optional
        The sequences' lengths, which sum to N. By default there is one sequence.
    index : (N,) integers, optional
        Each row's entry in the stack. By default a stack has one entry for each row.
    exact : (N,) booleans, optional
        True where a row's time is the moment at which its state j was entered. The step from state i then
        contributes the sum over k != j of P(dt)[i, k] Q[k, j]. It has no effect on a sequence's first row.

    Returns
    -------
    (S,) tensor
        Differentiable in the first four arguments. Impossible data give -inf, with gradient 0. A rate that
        is not finite, or whose product with a gap is above 1e18, gives NaN.

    Notes
    -----
    A step too improbable for a float is done in logarithms. If its probability is exp(-x), the gradient has a
    relative error of about 1e-16 x. A slope above exp(600), as in a rate of 0, is cut off there.
    """
    require_one_order(initial=initial, generator=generator, times=times, log_emission=log_emission)
    log_emission = floats(log_emission, "log_emission", 2)
    arrays = continuous_arrays(log_emission.shape[0], initial, generator, times, lengths, index, exact)
    if len({log_emission.type.shape[0], *arrays[4].type.shape} - {None}) > 1:
        raise ValueError("times needs one entry for each row of log_emission.")
    require_states(log_emission, arrays[0], "generator", arrays[1])
    return ContinuousLoglik.apply(log_emission, *arrays)
