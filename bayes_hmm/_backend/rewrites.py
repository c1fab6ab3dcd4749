"""Rewrites of the (rows, states) arithmetic around a kernel, which would otherwise cost as much as the kernel.

They touch only what leads to a kernel or follows from one, so other PyTensor graphs stay as they are.
"""

import math
from typing import Any

import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.compile.ops import view_op
from pytensor.graph import Apply, Constant, ancestors, node_rewriter
from pytensor.graph.rewriting.basic import dfs_rewriter
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Sum

from bayes_hmm._backend.lowering import Kernel, Tensor
from bayes_hmm._backend.sums import column_sums, row_sums

_ARITHMETIC = (pt.add, pt.sub, pt.mul, pt.neg, pt.sqr)
_COLUMN_SUMS, _ROW_SUMS = Kernel(column_sums, "(n,k)->(k)"), Kernel(row_sums, "(k,n)->(k)")


def _is_table(x: Tensor) -> bool:
    """Whether it has a row for each of many observations."""
    return x.ndim == 2 and x.dtype == "float64" and (x.type.shape[0] or 257) > 256 and x.type.shape[1] != 1


def _from_kernel(x: Tensor) -> bool:
    return any(v.owner and isinstance(v.owner.op, Kernel) for v in ancestors([x]))


@node_rewriter([pt.true_div])
def _divide_once(fgraph: Any, node: Apply) -> list[Tensor] | None:
    """A division by each state's scale becomes a product, which is five times quicker."""
    table, scale = node.inputs
    if _is_table(table) and scale.dtype == "float64" and scale.broadcastable[0]:
        kernels = [other for other in fgraph.apply_nodes if isinstance(other.op, Kernel)]
        if _from_kernel(table) or node.outputs[0] in ancestors([kernel.inputs[0] for kernel in kernels]):
            return [table * pt.reciprocal(scale)]
    return None


def _is_cheap(x: Tensor, depth: int = 4) -> bool:
    """Whether a table is a few steps of plain arithmetic on single rows and columns."""
    plain = depth > 0 and x.owner is not None and x.owner.op in _ARITHMETIC
    return plain and all(_is_cheap(part, depth - 1) for part in x.owner.inputs if _is_table(part))


def _afresh(x: Tensor) -> Tensor:
    """A copy of a cheap table's graph. It starts from views, or PyTensor would merge it with the original."""
    if _is_table(x):
        return x.owner.op(*map(_afresh, x.owner.inputs))
    return x if isinstance(x, Constant) else view_op(x)


@node_rewriter([Elemwise])
def _recompute(fgraph: Any, node: Apply) -> list[Tensor] | None:
    """The gradient works out y - mu and the like again, which is quicker than keeping them in memory."""
    cheap = [_is_table(x) and _is_cheap(x) for x in node.inputs]
    if any(cheap) and _from_kernel(node.outputs[0]):
        inputs = [_afresh(x) if again else x for x, again in zip(node.inputs, cheap, strict=True)]
        return node.op(*inputs, return_list=True)  # type: ignore[no-any-return]
    return None


@node_rewriter([Sum])
def _sum_by_kernel(fgraph: Any, node: Apply) -> list[Tensor] | None:
    """In PyTensor's sum over the rows of the data, each addition waits for the last."""
    [table], [result] = node.inputs, node.outputs
    if table.dtype != "float64" or result.dtype != "float64" or table.ndim < 2 or not _from_kernel(table):
        return None
    if _is_table(table) and node.op.axis == (0,):
        return [_COLUMN_SUMS(table)]
    if table.type.shape[-1] is None and None not in result.type.shape and node.op.axis == (table.ndim - 1,):
        return [_ROW_SUMS(table.reshape((math.prod(result.type.shape), -1))).reshape(result.type.shape)]
    return None


optdb.register("divide_once_and_sum_by_kernel", dfs_rewriter(_divide_once, _sum_by_kernel), "numba", position=48.5)
optdb.register("recompute_tables", dfs_rewriter(_recompute, ignore_newtrees=True), "numba", position=48.6)
