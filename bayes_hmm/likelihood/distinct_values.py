"""Looking rows up in a table, so that a density is computed once for each distinct value."""

import math
from collections.abc import Sequence

import pytensor.tensor as pt

from bayes_hmm._backend.linking import MAX_STATES
from bayes_hmm._backend.lowering import Lowered, Tensor
from bayes_hmm.kernels import distinct_values
from bayes_hmm.likelihood.graphs import entries_of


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


class _ParabolasSlopes(Lowered):
    routine = staticmethod(distinct_values.parabolas_slopes)
    gufunc_signature = "(a,k),(b,l),(c,m),(n),(s),(i),(u,v)->(a,k),(b,l),(c,m)"

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        return _Parabolas.differentiate(*inputs)[1:]


class _Parabolas(Lowered):
    routine = staticmethod(distinct_values.parabolas)
    gufunc_signature = "(a,k),(b,l),(c,m),(n),(s),(i)->(n,k)"
    slopes = _ParabolasSlopes
    n_differentiable = 3

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        *tables, y, scored, index = inputs
        return [pt.where(scored[:, None], parabola(y[:, None], *(entries_of(table, index) for table in tables)), 0.0)]


def parabola(y: Tensor, centre: Tensor, curvature: Tensor, height: Tensor) -> Tensor:
    return (y - centre) ** 2 * curvature + height


def parabolas(tables: Sequence[Tensor], y: Tensor, scored: Tensor, index: Tensor) -> Tensor:
    """A `parabola` (rows, states), or 0 where a row is not `scored`, from tables (1 or entries, 1 or states)."""
    columns = pt.add(*(pt.zeros_like(table[0]) for table in tables))
    return _Parabolas.apply(*(table + columns for table in tables), y, scored, index)
