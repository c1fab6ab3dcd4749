"""Looking rows up in a table, so that a density is computed once for each distinct value."""

import math

import pytensor.tensor as pt

from bayes_hmm._backend.linking import MAX_STATES
from bayes_hmm._backend.lowering import Lowered, Tensor
from bayes_hmm.kernels import distinct_values


class _TakeRowsSlope(Lowered):
    routine = staticmethod(distinct_values.take_rows_slope)
    gufunc_signature = "(u,k),(n),(m,j)->(u,k)"

    def build_inner_graph(self, table: Tensor, index: Tensor, cotangent: Tensor) -> list[Tensor]:
        return [pt.zeros_like(table)[index].inc(cotangent)]


class _TakeRows(Lowered):
    routine = staticmethod(distinct_values.take_rows)
    gufunc_signature = "(u,k),(n)->(n,k)"
    slopes = _TakeRowsSlope
    n_differentiable = 1

    def build_inner_graph(self, table: Tensor, index: Tensor) -> list[Tensor]:
        return [table[index]]


def take_rows(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]`, by a kernel if the table is known to be narrow."""
    shape = table.type.shape[1:]
    if table.ndim == 2:
        return _TakeRows.apply(table, index)
    if None in shape or math.prod(shape) > MAX_STATES:
        return table[index]
    return _TakeRows.apply(table.reshape((-1, math.prod(shape))), index).reshape((-1, *shape))
