"""Looking rows up in a table, so that a density is computed once for each distinct value."""

from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import disconnected_type

from bayes_hmm._backend.lowering import Lowered, Tensor
from bayes_hmm.kernels import distinct_values


class _TakeRowsSlope(Lowered):
    routine = staticmethod(distinct_values.take_rows_slope)
    gufunc_signature = "(u,k),(n),(m,j)->(u,k)"

    def build_inner_graph(self, table: Tensor, index: Tensor, cotangent: Tensor) -> list[Tensor]:
        return [pt.zeros_like(table)[index].inc(cotangent)]


class TakeRows(Lowered):
    routine = staticmethod(distinct_values.take_rows)
    gufunc_signature = "(u,k),(n)->(n,k)"

    def build_inner_graph(self, table: Tensor, index: Tensor) -> list[Tensor]:
        return [table[index]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        return [_TakeRowsSlope.apply(*inputs, cotangents[0]), disconnected_type()]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True], [False]]
