"""Softmax, generators and linear solves over stacks of small matrices, as graphs that are lowered to kernels."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply

from bayes_hmm._backend.lowering import Lowered, Tensor
from bayes_hmm.arrays import Bools
from bayes_hmm.chains.constant import balance_equations
from bayes_hmm.kernels import small_matrices


class _SoftmaxSlope(Lowered):
    routine = staticmethod(small_matrices.softmax_slope)
    gufunc_signature = "(u,r,c),(v,s,d)->(r,c,u)"

    def build_inner_graph(self, p: Tensor, cotangent: Tensor) -> list[Tensor]:
        return [(p * (cotangent - (p * cotangent).sum(axis=-1, keepdims=True))).transpose(1, 2, 0)]


class _Softmax(Lowered):
    routine = staticmethod(small_matrices.softmax)
    gufunc_signature = "(r,c,u)->(u,r,c)"

    def build_inner_graph(self, logits: Tensor) -> list[Tensor]:
        return [pt.special.softmax(logits.transpose(2, 0, 1), axis=-1)]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        return [_SoftmaxSlope.apply(outputs[0], cotangents[0])]


class _GeneratorsSlope(Lowered):
    routine = staticmethod(small_matrices.generators_slope)
    gufunc_signature = "(u,r,c),(v,s,d)->(r,c,u)"

    def build_inner_graph(self, generator: Tensor, cotangent: Tensor) -> list[Tensor]:
        staying = pt.diagonal(cotangent, axis1=1, axis2=2)[:, :, None]
        return [pt.switch(pt.eq(generator, 0), 0.0, generator * (cotangent - staying)).transpose(1, 2, 0)]


class _Generators(Lowered):
    routine = staticmethod(small_matrices.generators)
    gufunc_signature = "(a,b,u),(r,c)->(u,r,c)"

    def build_inner_graph(self, log_rates: Tensor, moves: Tensor) -> list[Tensor]:
        rates = pt.switch(moves, pt.exp(log_rates.transpose(2, 0, 1)), 0.0)
        return [rates - pt.identity_like(moves) * rates.sum(axis=-1, keepdims=True)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        return [_GeneratorsSlope.apply(outputs[0], cotangents[0]), disconnected_type()]


class _Solve(Lowered):
    routine = staticmethod(small_matrices.solve)
    gufunc_signature = "(m,i,j),(n,k)->(n,k)"

    def build_inner_graph(self, matrices: Tensor, vectors: Tensor) -> list[Tensor]:
        return [pt.linalg.solve(matrices, vectors, b_ndim=1)]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        d_vectors = _Solve.apply(inputs[0].mT, cotangents[0])
        return [-d_vectors[:, :, None] * outputs[0][:, None, :], d_vectors]


def softmax(logits: Tensor) -> Tensor:
    """Probabilities along the last axis but one of (columns, stack) or (rows, columns, stack)."""
    probabilities = _Softmax.apply(pt.atleast_3d(logits, left=True)).transpose(1, 2, 0)
    return probabilities if logits.ndim == 3 else probabilities[0]


def generators(log_rates: Tensor, moves: Bools) -> Tensor:
    """The generators (K, K, stack) that have these log rates at the possible `moves`."""
    return _Generators.apply(log_rates, pt.as_tensor(moves.astype(np.float64))).transpose(1, 2, 0)


def stationary(flows: Tensor) -> Tensor:
    """The distributions (stack, K) under which the off-diagonal `flows` (stack, K, K) balance."""
    matrices, columns = balance_equations(flows, pt)
    return pt.maximum(_Solve.apply(matrices, columns[..., 0]), 0)
