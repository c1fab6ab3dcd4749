"""Pieces that the three likelihood graphs share: their arguments, their rows, and sums in logarithms."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arguments import Rule
from bayes_hmm.kernels.markov.logs import LARGEST_LOG_SLOPE


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_numeric, value)) and len({len(row) for row in value if isinstance(row, list | tuple)}) < 2
    return isinstance(value, Variable) or np.asarray(value).dtype.kind in "biuf"


ARRAY = Rule("numbers: an array or a PyTensor tensor", lambda value: _is_numeric(value) and not isinstance(value, bool))


def require_one_order(**arrays: Any) -> None:
    """Arrays are read by position, so their labels, if they have any, must not list the same things in two orders."""
    seen: dict[frozenset[Any], tuple[str, list[Any]]] = {}
    for name, array in arrays.items():
        for axis in getattr(array, "axes", None) or getattr(array, "indexes", {}).values():
            first, order = seen.setdefault(frozenset(labels := list(axis)), (name, labels))
            if order != labels:
                raise ValueError(f"{name} has its labels in another order than {first}, {order[:20]}. Reorder it.")


def require_states(log_emission: Tensor, arrays: Any, name: str) -> None:
    """Sizes that are known in advance would break the inner graph before the kernel could name them."""
    n_states = log_emission.type.shape[1]
    if len({n_states, *arrays.moves.type.shape[1:]} - {None}) > 1:
        raise ValueError(f"{name} needs one row and one column for each state.")
    if len({n_states, arrays.initial.type.shape[1]} - {None}) > 1:
        raise ValueError("initial needs one entry for each state.")


def floats(value: Any, name: str, ndim: int, *, stack: bool = False) -> Tensor:
    """A float tensor of rank `ndim`. With `stack`, one of a rank less becomes a stack of one."""
    ARRAY.check(name, value)
    tensor = pt.as_tensor(np.asarray(value, dtype=float) if isinstance(value, np.ndarray) else value)
    if tensor.ndim not in (ndim - stack, ndim):
        ranks = f"{ndim - 1} or {ndim}" if stack else ndim
        raise ValueError(f"{name} must have {ranks} dimensions, not {tensor.ndim}.")
    return pt.atleast_Nd(tensor.astype("float64"), n=ndim)


def integers(value: Any, name: str) -> Tensor:
    ARRAY.check(name, value)
    tensor = pt.as_tensor(value)
    if tensor.ndim != 1 or "int" not in tensor.dtype:
        raise ValueError(f"{name} must be a vector of integers.")
    return tensor.astype("int64")


def layout(n_rows: Tensor, lengths: Any, index: Any) -> tuple[Tensor, Tensor]:
    """`lengths` and `index` as kernels take them: one sequence by default, and no index as an empty one."""
    return (
        integers([n_rows] if lengths is None else lengths, "lengths"),
        integers(np.zeros(0, dtype=int) if index is None else index, "index"),
    )


def sequence_rows(rows: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of `rows`: whether it opens a sequence, and the number of its sequence."""
    opens = pt.zeros((rows.shape[0],), dtype="int64")[pt.cumsum(lengths) - lengths].set(1)
    return opens.astype("bool"), pt.cumsum(opens) - 1


def previous_rows(rows: Tensor) -> Tensor:
    return pt.maximum(pt.arange(rows.shape[0]) - 1, 0)


def scan_rows(step: Any, by_row: list[Tensor], carried: list[Tensor | None], constant: Any = ()) -> Any:
    """Each result of `step(*by_row, *carried, *constant)` at every row. A result with None is not carried on."""
    return pytensor.scan(step, by_row, carried, list(constant), n_steps=by_row[0].shape[0], return_updates=False)


def stack_entries(rows: Tensor, stack: Tensor, index: Tensor) -> Tensor:
    """For each row of `rows`, its entry in a stack."""
    if index.type.shape != (0,):
        return index
    return pt.minimum(pt.arange(rows.shape[0]), stack.shape[0] - 1)


def entries_of(stack: Tensor, entries: Tensor) -> Tensor:
    """These entries of a stack. A stack of one serves for all."""
    return stack[pt.minimum(entries, stack.shape[0] - 1)]


def by_sequence(terms: Tensor, sequence: Tensor, lengths: Tensor) -> Tensor:
    """The sum of the rows' terms within each sequence."""
    return pt.zeros((lengths.shape[0],))[sequence].inc(terms)


def safe_log(x: Tensor) -> Tensor:
    """log(x), whose slope at 0 is 0 and not NaN."""
    return pt.switch(pt.eq(x, 0), -np.inf, pt.log(pt.switch(pt.eq(x, 0), 1.0, x)))


def slope(log_slope: Tensor) -> Tensor:
    return pt.exp(pt.minimum(log_slope, LARGEST_LOG_SLOPE))


def finite_or_zero(x: Tensor) -> Tensor:
    return pt.switch(pt.isinf(x), 0.0, x)


def log_sum(x: Tensor, axis: int) -> Tensor:
    """log(sum(exp(x))), which is -inf with slope 0 where all of x is -inf."""
    top = finite_or_zero(pt.max(x, axis=axis, keepdims=True))
    return safe_log(pt.exp(x - top).sum(axis=axis)) + top.squeeze(axis)
