"""A fixed-width vector of floats that lives in registers, for use inside kernels.

Vectors add, subtract, multiply and divide with each other and with floats. Loads and stores take a flat
offset into a C-contiguous array and check nothing, so a routine validates shapes before it uses them.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

type Vector = Any

EXP_CUTOFF = -690.0
"""`exp` gives exactly 0 below this, which keeps its results clear of subnormal numbers."""

_DOUBLE, _LANE, _WORD = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_FUSE = ("contract",)
_UNROLLED = 32


class _VectorType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector{width}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(_DOUBLE, kind.width))


def _filled(like: Any, value: float, element: Any = _DOUBLE) -> Any:
    return ir.Constant(ir.VectorType(element, like.type.count), [element(value)] * like.type.count)


def _spread(builder: Any, like: Any, scalar: Any) -> Any:
    """A scalar in every lane; a vector as it is."""
    if isinstance(scalar.type, ir.VectorType):
        return scalar
    first = builder.insert_element(_filled(like, 0.0), scalar, _LANE(0))
    return builder.shuffle_vector(first, first, _filled(like, 0, _LANE))


def _pointer(builder: Any, like: Any, data: Any, offset: Any, row: Any = None) -> Any:
    if row is not None:
        offset = builder.add(offset, builder.mul(row, _WORD(like.type.count)))
    return builder.bitcast(builder.gep(data, [offset]), like.type.as_pointer())


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=_FUSE)


def _multiply(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b, flags=_FUSE)


def _tree(builder: Any, combine: Any, terms: list[Any]) -> Any:
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return combine(builder, _tree(builder, combine, terms[:half]), _tree(builder, combine, terms[half:]))


def _lanes(builder: Any, v: Any) -> list[Any]:
    return [builder.extract_element(v, _LANE(i)) for i in range(v.type.count)]


def _reduce(builder: Any, combine: Any, v: Any) -> Any:
    while v.type.count % 2 == 0 and v.type.count > 2:
        half = v.type.count // 2
        masks = [ir.Constant(ir.VectorType(_LANE, half), list(range(at, at + half))) for at in (0, half)]
        v = combine(builder, *(builder.shuffle_vector(v, v, mask) for mask in masks))
    return _tree(builder, combine, _lanes(builder, v))


def _each_lane(builder: Any, v: Any, visit: Callable[[Any, Any], None]) -> None:
    """Call `visit(i, lane i spread over a vector)`: unrolled for narrow vectors, in a loop for wide ones."""
    if v.type.count <= _UNROLLED:
        for i, lane in enumerate(_lanes(builder, v)):
            visit(_WORD(i), _spread(builder, v, lane))
        return
    spilled = builder.bitcast(cgutils.alloca_once_value(builder, v), _DOUBLE.as_pointer())
    with cgutils.for_range(builder, _WORD(v.type.count)) as loop:
        visit(loop.index, _spread(builder, v, builder.load(builder.gep(spilled, [loop.index]))))


def _product(builder: Any, v: Any, data: Any, offset: Any, times: Any, plus: Any, unit: float) -> Any:
    def term(i: Any, lane: Any) -> Any:
        return times(builder, lane, builder.load(_pointer(builder, v, data, offset, i), align=8))

    if v.type.count <= _UNROLLED:
        terms: list[Any] = []
        _each_lane(builder, v, lambda i, lane: terms.append(term(i, lane)))
        return _tree(builder, plus, terms)
    result = cgutils.alloca_once_value(builder, _filled(v, unit))
    _each_lane(builder, v, lambda i, x: builder.store(plus(builder, builder.load(result), term(i, x)), result))
    return builder.load(result)


def _operation(returns: Any = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a numba function of an IR builder. It returns its first vector's type unless told otherwise."""

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        def typer(_: Any, *kinds: Any) -> Any:
            packed = types.StarArgTuple.from_types(kinds)
            result = returns or next(kind for kind in kinds if isinstance(kind, _VectorType))

            def lower(context: Any, builder: Any, _: Any, args: Any) -> Any:
                values = []
                for kind, value in zip(kinds, cgutils.unpack_tuple(builder, args[0]), strict=True):
                    if isinstance(kind, types.Array):
                        value = context.make_array(kind)(context, builder, value).data
                    values.append(value)
                value = emit(builder, *values)
                return context.get_dummy_value() if returns is types.none else value

            return result(packed), lower

        typer.__name__ = emit.__name__
        return intrinsic(typer)  # type: ignore[no-any-return]

    return register


@intrinsic(prefer_literal=True)
def zeros(_: Any, width: Any) -> Any:
    """A vector of zeros, whose width must be a compile-time constant."""
    kind = _VectorType(width.literal_value)
    return kind(width), lambda context, *_: ir.Constant(context.get_value_type(kind), None)


@_operation()
def load(builder: Any, like: Any, data: Any, offset: Any) -> Any:
    """As many consecutive entries as `like` has lanes."""
    return builder.load(_pointer(builder, like, data, offset), align=8)


@_operation(types.none)
def store(builder: Any, data: Any, offset: Any, v: Any) -> None:
    builder.store(v, _pointer(builder, v, data, offset), align=8)


@_operation(types.float64)
def total(builder: Any, v: Any) -> Any:
    return _reduce(builder, _add, v)


@_operation(types.float64)
def largest(builder: Any, v: Any) -> Any:
    return _reduce(builder, _larger, v)


@_operation()
def maximum(builder: Any, v: Any, other: Any) -> Any:
    """Lane by lane; `other`, a vector or a float, wins where either is NaN."""
    return _larger(builder, v, _spread(builder, v, other))


@_operation(types.boolean)
def any_above(builder: Any, v: Any, limit: Any) -> Any:
    bits = ir.IntType(v.type.count)
    above = builder.fcmp_ordered(">", v, _spread(builder, v, limit))
    return builder.icmp_unsigned("!=", builder.bitcast(above, bits), bits(0))


@_operation()
def vecmat(builder: Any, v: Any, data: Any, offset: Any) -> Any:
    """v @ A for the square matrix A that starts at `offset`."""
    return _product(builder, v, data, offset, _multiply, _add, 0.0)


@_operation()
def maxplus(builder: Any, v: Any, data: Any, offset: Any) -> Any:
    """Lane j is the largest v[i] + A[i, j]."""
    return _product(builder, v, data, offset, _add, _larger, -math.inf)


@_operation(types.none)
def add_outer(builder: Any, data: Any, offset: Any, u: Any, v: Any) -> None:
    """A[i, j] += u[i] * v[j]."""

    def add_row(i: Any, lane: Any) -> None:
        row = _pointer(builder, v, data, offset, i)
        builder.store(_add(builder, builder.load(row, align=8), _multiply(builder, lane, v)), row, align=8)

    _each_lane(builder, u, add_row)


@_operation()
def exp(builder: Any, x: Any) -> Any:
    """exp(x) for x <= 709, to about one unit in the last place."""
    rounder = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
    rounded = _add(builder, _multiply(builder, x, _filled(x, 1 / math.log(2))), _filled(x, rounder))
    power = builder.fsub(rounded, _filled(x, rounder))
    rest = x
    for part_of_log_2 in (6.93147180369123816490e-01, 1.90821492927058770002e-10):
        rest = _add(builder, rest, _multiply(builder, power, _filled(x, -part_of_log_2)))
    series = _filled(x, 1 / math.factorial(12))
    for order in range(11, -1, -1):
        series = _add(builder, _multiply(builder, series, rest), _filled(x, 1 / math.factorial(order)))
    exponent = builder.add(builder.bitcast(rounded, _filled(x, 0, _WORD).type), _filled(x, 1023, _WORD))
    scale = builder.bitcast(builder.shl(exponent, _filled(x, 52, _WORD)), x.type)
    negligible = builder.fcmp_ordered("<", x, _filled(x, EXP_CUTOFF))
    return builder.select(negligible, _filled(x, 0.0), builder.fmul(series, scale))


def _register_arithmetic(function: Any, instruction: str) -> None:
    @type_callable(function)
    def _(_: Any) -> Any:
        def typer(a: Any, b: Any) -> Any:
            vectors = {kind for kind in (a, b) if kind != types.float64}
            return vectors.pop() if [type(kind) for kind in vectors] == [_VectorType] else None

        return typer

    @lower_builtin(function, _VectorType, _VectorType)
    @lower_builtin(function, _VectorType, types.float64)
    @lower_builtin(function, types.float64, _VectorType)
    def _(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        like = next(arg for arg in args if isinstance(arg.type, ir.VectorType))
        return getattr(builder, instruction)(*(_spread(builder, like, arg) for arg in args), flags=_FUSE)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_arithmetic(getattr(operator, _name), _instruction)
    _register_arithmetic(getattr(operator, f"i{_name}"), _instruction)


def _window(builder: Any, low: Any, high: Any, first: int) -> Any:
    lanes = list(range(first, first + low.type.count))
    return builder.shuffle_vector(low, high, ir.Constant(ir.VectorType(_LANE, len(lanes)), lanes))


@_operation()
def shift_up(builder: Any, before: Any, v: Any) -> Any:
    """The last lane of `before`, then all but the last of `v`."""
    return _window(builder, before, v, v.type.count - 1)


@_operation()
def shift_down(builder: Any, v: Any, after: Any) -> Any:
    """All but the first lane of `v`, then the first of `after`."""
    return _window(builder, v, after, 1)
