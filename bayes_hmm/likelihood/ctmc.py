"""The likelihood of a hidden Markov chain in continuous time: the discrete one, on its step matrices."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import ifelse
from pytensor.graph import Apply
from pytensor.raise_op import CheckAndRaise

from bayes_hmm._backend.lowering import Lowered, Tensor
from bayes_hmm.chains.constant import ConstantDynamics
from bayes_hmm.chains.continuous import NO_EXACT, ContinuousChain
from bayes_hmm.kernels.continuous import likelihood
from bayes_hmm.kernels.continuous.steps import MAX_HALVINGS, ROW_SUM_TOLERANCE
from bayes_hmm.likelihood import hmm
from bayes_hmm.likelihood.graphs import (
    ARRAY,
    by_sequence,
    entries_of,
    floats,
    layout,
    log_sum,
    previous_rows,
    safe_log,
    scan_rows,
    sequence_rows,
    slope,
    stack_entries,
)
from bayes_hmm.likelihood.hmm import MARKOV, Recursions
from bayes_hmm.likelihood.kinds import ChainKind

_TIMES = 5
_EXTRA_TERMS = 18  # 1 / 19! is below rounding


def forward(
    log_initial: Tensor, rates: Tensor, gaps: Tensor, exact: Tensor, log_emission: Tensor, opens: Tensor
) -> tuple[Tensor, Tensor]:
    """The forward algorithm in continuous time: that of `hmm.forward`, with exp(Q dt) as each row's matrix.

    Parameters
    ----------
    log_initial, log_emission, opens
        As for `hmm.forward`.
    rates : (rows, K, K)
        The generator Q that holds from each row to the next.
    gaps, exact : (rows, 1, 1)
        The time dt to the next row, and whether that row is the very moment of a jump.

    Returns
    -------
    log_filter, score
        As for `hmm.forward`.
    """
    return hmm.forward(log_initial, log_steps(rates, gaps, exact), log_emission, opens, previous_rows(log_emission))


def log_steps(rates: Tensor, gaps: Tensor, exact: Tensor) -> Tensor:
    """log exp(Q dt). A gap that ends in a jump to j has the density: the sum over k != j of P(dt)[i, k] Q[k, j]."""
    [log_transition] = _log_exponential(rates, gaps)
    return pt.switch(exact, _product(log_transition, safe_log(_off_diagonal(rates))), log_transition)


def _off_diagonal(matrices: Tensor) -> Tensor:
    return matrices * (1 - pt.identity_like(matrices[0]))


def _product(a: Tensor, b: Tensor) -> Tensor:
    """Row by row products of small matrices, in logarithms."""
    return log_sum(a[:, :, :, None] + b[:, None, :, :], axis=2)


def _add(a: Tensor, b: Tensor) -> Tensor:
    return log_sum(pt.stack([a, b]), axis=0)


def _log_exponential(rates: Tensor, gaps: Tensor, *direction: Tensor) -> list[Tensor]:
    """The logs of exp(Q t) and, if the log of a direction for Q t is given, of the derivative along it.

    It is a series in Q + r I, and then repeated squaring. No term is negative, so no move is too improbable to count.
    """
    identity = pt.identity_like(rates[0])
    leaving, diagonal = _off_diagonal(rates).sum(axis=2), (rates * identity).sum(axis=2)
    conservative = pt.all(abs(leaving + diagonal) <= ROW_SUM_TOLERANCE * leaving, axis=1)[:, None, None]
    rate = pt.maximum(abs(leaving), abs(diagonal)).max(axis=1)[:, None, None]
    halvings = pt.ceil(pt.log2(pt.maximum(rate * gaps, 1.0)))
    share = pt.switch((halvings <= MAX_HALVINGS) & (gaps >= 0), 2.0**-halvings, np.nan)
    log_share, log_identity = -np.log(2) * halvings, safe_log(identity)
    shifted = safe_log(rates + rate * identity) + safe_log(gaps) + log_share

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
        traces = scan_rows(step, [counter], state)
        return [trace[-1] for trace in (traces if direction else [traces])]

    n_states = rates.shape[1]
    orders = 1 + pt.concatenate([pt.arange(n_states), n_states + np.arange(_EXTRA_TERMS)])[::-1]
    series = repeat(horner, orders, [pt.full_like(shifted, -np.inf)] * (1 + len(direction)))
    return repeat(square, pt.arange(MAX_HALVINGS), [part - rate * gaps * share for part in series])


class _Steps:
    """The move out of each row of sequences laid end to end, and its adjoints. A last row's gap is 0."""

    def __init__(self, generator: Tensor, lengths: Tensor, index: Tensor, times: Tensor, exact: Tensor) -> None:
        self.generator, self.entries = generator, stack_entries(times, generator, index)
        self.rates = generator[self.entries]
        self.following = pt.minimum(pt.arange(times.shape[0]) + 1, times.shape[0] - 1)
        sequence = sequence_rows(times, lengths)[1]
        self.continues = pt.eq(sequence[self.following], sequence) & (self.following > pt.arange(times.shape[0]))
        self.gaps = pt.switch(self.continues, times[self.following] - times, 0.0)[:, None, None]
        ends_in_jump = np.array(False) if exact.type.shape == (0,) else exact[self.following]
        self.exact = (self.continues & ends_in_jump)[:, None, None]

    def log_matrices(self) -> Tensor:
        return log_steps(self.rates, self.gaps, self.exact)

    def leaving(self, weight: Tensor, log_slopes: Tensor) -> tuple[Tensor, Tensor]:
        """What `Recursions.gradients` gives for the move into each row, for the move out of it."""
        return weight[self.following] * self.continues[:, None, None], log_slopes[self.following]

    def generator_gradient(self, weight: Tensor, log_slopes: Tensor) -> Tensor:
        d_moves = pt.switch(self.exact, _product(log_slopes, safe_log(_off_diagonal(self.rates)).mT), log_slopes)
        moves, along = _log_exponential(self.rates, self.gaps, d_moves.mT + safe_log(self.gaps))
        d_jumps = pt.switch(self.exact, _off_diagonal(slope(_product(moves.mT, log_slopes))), 0.0)
        return pt.zeros_like(self.generator)[self.entries].inc(weight * (slope(along.mT) + d_jumps))

    def times_gradient(self, log_transition: Tensor, weight: Tensor, log_slopes: Tensor) -> Tensor:
        terms = pt.sign(self.rates) * slope(safe_log(abs(self.rates)) + _product(log_slopes, log_transition.mT))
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
        log_emission, arrays = inputs[0], CONTINUOUS.arrays(*inputs[1:])
        steps, (opens, sequence) = _Steps(*arrays[1:]), sequence_rows(log_emission, arrays.lengths)
        log_initial = safe_log(entries_of(arrays.initial, sequence))
        score = forward(log_initial, steps.rates, steps.gaps, steps.exact, log_emission, opens)[1]
        return [by_sequence(score, sequence, arrays.lengths)]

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
) -> Any:
    """The fields of a `ContinuousChain`, as tensors."""
    ARRAY.check("exact", exact := NO_EXACT if exact is None else exact)
    exact = pt.as_tensor(exact)
    if exact.ndim != 1 or exact.dtype != "bool":
        raise ValueError("exact must be a vector of booleans, with one for each row.")
    initial, generator = floats(initial, "initial", 2, stack=True), floats(generator, "generator", 3, stack=True)
    return CONTINUOUS.arrays(initial, generator, *layout(n_rows, lengths, index), floats(times, "times", 1), exact)


PLANNED = CheckAndRaise(
    ValueError,
    "The times of exact rows are outcomes, so nothing can be drawn at them. Use the checks of from_pymc, or set the "
    "data to the planned visits, with exact and recorded false throughout.",
)


def _draw_path(rng: Tensor, *arrays: Tensor) -> Any:
    initial, generator, lengths, index, times, exact = arrays
    steps = StepMatrices.apply(generator, lengths, index, times, pt.as_tensor(NO_EXACT))
    rng, path = MARKOV.draw_path(rng, initial, steps, *layout(None, lengths, None))
    return rng, PLANNED(path, ~exact.any())


def _valid(generator: Tensor) -> list[Tensor]:
    moves = _off_diagonal(generator)
    return [moves >= 0, abs(generator.sum(axis=-1)) <= 1e-6 * moves.sum(axis=-1)]


CONTINUOUS = ChainKind(ContinuousChain, ContinuousLoglik.apply, _draw_path, _valid, ConstantDynamics.of_generator)
