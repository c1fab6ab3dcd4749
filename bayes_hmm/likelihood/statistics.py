"""Log-densities that are linear in a few statistics of the data, as those of exponential families are.

The statistics are then computed once for a fit, and any number of such densities cost one narrow matrix product.
"""

from collections.abc import Collection, Sequence
from functools import reduce

import pytensor.tensor as pt
from pytensor.graph import ancestors

from bayes_hmm._backend.lowering import Lowered, Tensor
from bayes_hmm.kernels import statistics

type _Terms = dict[Tensor | None, Tensor]
"""Each statistic (rows, 1), where None stands for 1, and its coefficient (1, 1 or states)."""


class _WeightedSumsSlope(Lowered):
    routine = staticmethod(statistics.weighted_sums_slope)
    gufunc_signature = "(j,k),(i,n),(m,l)->(j,k)"

    def build_inner_graph(self, coefficients: Tensor, statistics: Tensor, cotangent: Tensor) -> list[Tensor]:
        return [statistics @ cotangent]


class _WeightedSums(Lowered):
    routine = staticmethod(statistics.weighted_sums)
    gufunc_signature = "(j,k),(i,n)->(n,k)"
    slopes = _WeightedSumsSlope
    n_differentiable = 1

    def build_inner_graph(self, coefficients: Tensor, statistics: Tensor) -> list[Tensor]:
        columns = statistics[:, :, None]
        return [(columns * pt.switch(pt.eq(columns, 0), 0.0, coefficients[:, None])).sum(axis=0)]


def _added(parts: Sequence[_Terms]) -> _Terms:
    terms: _Terms = {}
    for statistic, coefficient in (term for part in parts for term in part.items()):
        terms[statistic] = terms[statistic] + coefficient if statistic in terms else coefficient
    return terms


def _multiplied(left: _Terms, right: _Terms) -> _Terms:
    return _added(
        [{b if a is None else a if b is None else a * b: u * v} for a, u in left.items() for b, v in right.items()]
    )


def _negated(terms: _Terms) -> _Terms:
    return {statistic: -coefficient for statistic, coefficient in terms.items()}


def _where(condition: Tensor, terms: _Terms) -> _Terms:
    return {condition if s is None else pt.switch(condition, s, 0.0): c for s, c in terms.items()}


def _separated(table: Tensor, parameters: Collection[Tensor]) -> _Terms | None:
    """The terms of a table, if it has any. A product of two sums is not multiplied out, as that can lose digits."""

    def is_data(x: Tensor) -> bool:
        return x.type.shape[1] == 1 and not any(source in parameters for source in ancestors([x]))

    if table.type.shape[0] == 1:
        return {None: table}
    if is_data(table):
        return {table: pt.ones((1, 1))}
    op, inputs = (table.owner.op, table.owner.inputs) if table.owner else (None, [])
    if op == pt.switch and is_data(condition := inputs[0]):
        inputs = inputs[1:]
    elif op not in (pt.add, pt.sub, pt.neg, pt.mul):
        return None
    parts = [part for x in inputs if (part := _separated(x, parameters)) is not None]
    if len(parts) < len(inputs) or (op == pt.mul and sum(len(part) > 1 for part in parts) > 1):
        return None
    if op == pt.switch:
        cases = zip((pt.neq(condition, 0), pt.eq(condition, 0)), parts, inputs, strict=True)
        return _added([_where(case, part) for case, part, x in cases if not _is_zero(x)])
    if op in (pt.sub, pt.neg):
        parts[-1] = _negated(parts[-1])
    return reduce(_multiplied, parts) if op == pt.mul else _added(parts)


def _is_zero(x: Tensor) -> bool:
    return bool(pt.get_underlying_scalar_constant_value(x, raise_not_constant=False) == 0)


def summed(tables: Sequence[Tensor], parameters: Collection[Tensor], n_states: int) -> Tensor:
    """The sum of tables (rows, states). Whatever does not follow from the `parameters` is data."""
    parts = [_separated(table, set(parameters)) for table in tables]
    others = [table for table, part in zip(tables, parts, strict=True) if not part or None in part]
    if terms := _added([part for part in parts if part and None not in part]):
        coefficients = pt.concatenate([pt.zeros((1, n_states)) + coefficient for coefficient in terms.values()])
        rows = pt.concatenate([pt.cast(pt.transpose(statistic), "float64") for statistic in terms])
        others.append(_WeightedSums.apply(coefficients, rows))
    return reduce(pt.add, others)
