"""A rewrite for graphs that NumPy runs: some elementwise ops would call Python once for every element."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.graph import Apply, Op, node_rewriter
from pytensor.tensor.elemwise import Elemwise

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import Array

_FUNCTIONS: dict[type, Callable[..., Array]] = {
    scalar.Cast: np.asarray,
    scalar.Clip: np.clip,
    scalar.Second: lambda like, value: np.broadcast_arrays(like, value)[1],
    scalar.Softplus: lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    scalar.Log1mexp: lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}


class _OnWholeArrays(Op):
    __props__ = ("kind", "result")

    def __init__(self, kind: type, result: Any) -> None:
        self.kind, self.result = kind, result

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, inputs, [self.result()])

    def perform(self, node: Apply, inputs: Any, storage: Any) -> None:
        storage[0][0] = np.array(_FUNCTIONS[self.kind](*(x.astype(self.result.dtype) for x in inputs)))


@node_rewriter([Elemwise])
def on_whole_arrays(fgraph: Any, node: Apply) -> list[Tensor] | None:
    kind = type(node.op.scalar_op)
    return [_OnWholeArrays(kind, node.outputs[0].type)(*node.inputs)] if kind in _FUNCTIONS else None
