"""Softmax and linear solves over stacks of small matrices, as graphs that are lowered to kernels."""

from typing import Any

import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Lowered, Tensor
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


def stationary(flows: Tensor) -> Tensor:
    """The distributions (stack, K) under which the off-diagonal `flows` (stack, K, K) balance."""
    matrices, columns = balance_equations(flows, pt)
    return pt.maximum(_Solve.apply(matrices, columns[..., 0]), 0)
