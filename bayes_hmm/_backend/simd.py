"""A fixed-width vector of floats that lives in registers, for use inside kernels.

Vectors add, subtract, multiply and divide with each other and with floats. Loads and stores take a flat
offset into a C-contiguous array and check nothing, so a routine validates shapes before it uses them.

A vector is held as parts of at most eight lanes, since LLVM breaks a wider one of odd length into scalars.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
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
_PART = 8

type Parts = list[Any]


class _VectorType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector{width}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        parts = [ir.VectorType(_DOUBLE, min(kind.width - at, _PART)) for at in range(0, kind.width, _PART)]
        super().__init__(manager, kind, ir.LiteralStructType(parts))


def _unpacked(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """A vector as its parts, an array as the address of its data, and a number as it is."""
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, value).data
    return cgutils.unpack_tuple(builder, value) if isinstance(kind, _VectorType) else value


def _width(v: Parts) -> int:
    return sum(part.type.count for part in v)


def _filled(like: Any, value: float, element: Any = _DOUBLE) -> Any:
    return ir.Constant(ir.VectorType(element, like.type.count), [element(value)] * like.type.count)


def _spread(builder: Any, like: Parts, scalar: Any) -> Parts:
    """A scalar in every lane; a vector as it is."""
    if isinstance(scalar, list):
        return scalar
    first = builder.insert_element(_filled(like[0], 0.0), scalar, _LANE(0))
    return [builder.shuffle_vector(first, first, _filled(part, 0, _LANE)) for part in like]


def _each(builder: Any, combine: Any, a: Parts, b: Any) -> Parts:
    return [combine(builder, x, y) for x, y in zip(a, _spread(builder, a, b), strict=True)]


def _pointers(builder: Any, like: Parts, data: Any, offset: Any, row: Any = None) -> list[Any]:
    if row is not None:
        offset = builder.add(offset, builder.mul(row, _WORD(_width(like))))
    start = builder.gep(data, [offset])
    return [builder.bitcast(builder.gep(start, [_WORD(_PART * n)]), x.type.as_pointer()) for n, x in enumerate(like)]


def _load(builder: Any, like: Parts, data: Any, offset: Any, row: Any = None) -> Parts:
    return [builder.load(pointer, align=8) for pointer in _pointers(builder, like, data, offset, row)]


def _store(builder: Any, v: Parts, data: Any, offset: Any, row: Any = None) -> None:
    for part, pointer in zip(v, _pointers(builder, v, data, offset, row), strict=True):
        builder.store(part, pointer, align=8)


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


def _lanes(builder: Any, part: Any) -> list[Any]:
    return [builder.extract_element(part, _LANE(i)) for i in range(part.type.count)]


def _reduce(builder: Any, combine: Any, v: Parts) -> Any:
    scalars = []
    for count in dict.fromkeys(part.type.count for part in v):
        part = _tree(builder, combine, [part for part in v if part.type.count == count])
        while part.type.count % 2 == 0 and part.type.count > 2:
            half = part.type.count // 2
            masks = [ir.Constant(ir.VectorType(_LANE, half), list(range(at, at + half))) for at in (0, half)]
            part = combine(builder, *(builder.shuffle_vector(part, part, mask) for mask in masks))
        scalars += _lanes(builder, part)
    return _tree(builder, combine, scalars)


def _each_lane(builder: Any, v: Parts, visit: Callable[[Any, Any, int], None], group: int = 1) -> None:
    """Call `visit(i, lane i, i % group)`. A wide vector's lanes come from memory, `group` to a turn of a loop."""
    if len(v) == 1:
        for i, lane in enumerate(_lanes(builder, v[0])):
            visit(_WORD(i), lane, i % group)
        return
    width = _width(v)
    spilled = cgutils.alloca_once(builder, ir.VectorType(_DOUBLE, _PART), len(v))
    _store(builder, v, spilled := builder.bitcast(spilled, _DOUBLE.as_pointer()), _WORD(0))

    def turn(first: Any, count: int) -> None:
        for n in range(count):
            i = builder.add(first, _WORD(n))
            visit(i, builder.load(builder.gep(spilled, [i])), n)

    with cgutils.for_range(builder, _WORD(width // group)) as loop:
        turn(builder.mul(loop.index, _WORD(group)), group)
    turn(_WORD(width - width % group), width % group)


def _product(builder: Any, v: Parts, data: Any, offset: Any, times: Any, plus: Any, unit: float) -> Parts:
    """Up to eight running sums keep the processor's arithmetic units busy."""
    group = min(max(_PART // len(v), 1), _width(v))
    sums = [[cgutils.alloca_once_value(builder, _filled(part, unit)) for part in v] for _ in range(group)]

    def add_row(i: Any, lane: Any, n: int) -> None:
        for cell, term in zip(sums[n], _each(builder, times, _load(builder, v, data, offset, i), lane), strict=True):
            builder.store(plus(builder, builder.load(cell), term), cell)

    _each_lane(builder, v, add_row, group)
    return [_tree(builder, plus, [builder.load(cell) for cell in cells]) for cells in zip(*sums, strict=True)]


def _operation(returns: Any = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a numba function of an IR builder. It returns its first vector's type unless told otherwise."""

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        def typer(_: Any, *kinds: Any) -> Any:
            packed = types.StarArgTuple.from_types(kinds)
            result = returns or next(kind for kind in kinds if isinstance(kind, _VectorType))

            def lower(context: Any, builder: Any, _: Any, args: Any) -> Any:
                values = zip(kinds, cgutils.unpack_tuple(builder, args[0]), strict=True)
                value = emit(builder, *(_unpacked(context, builder, *pair) for pair in values))
                if returns is None:
                    return cgutils.make_anonymous_struct(builder, value)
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


@intrinsic(prefer_literal=True)
def on_stack(_: Any, length: Any, fill: Any) -> Any:
    """A short array of `fill`, which costs no allocation and must not outlive its routine. `length` is a constant."""
    kind = types.Array(types.unliteral(fill), 1, "C")

    def lower(context: Any, builder: Any, _: Any, args: Any) -> Any:
        n, size = length.literal_value, _WORD(8)
        data = cgutils.alloca_once(builder, args[1].type, n)
        for i in range(n):
            builder.store(args[1], builder.gep(data, [_WORD(i)]))
        array = context.make_array(kind)(context, builder)
        context.populate_array(array, data=data, shape=[_WORD(n)], strides=[size], itemsize=size, meminfo=None)
        return array._getvalue()

    return kind(length, kind.dtype), lower


@_operation()
def load(builder: Any, like: Parts, data: Any, offset: Any) -> Parts:
    """As many consecutive entries as `like` has lanes."""
    return _load(builder, like, data, offset)


@_operation(types.none)
def store(builder: Any, data: Any, offset: Any, v: Parts) -> None:
    _store(builder, v, data, offset)


@_operation(types.float64)
def total(builder: Any, v: Parts) -> Any:
    return _reduce(builder, _add, v)


@_operation(types.float64)
def largest(builder: Any, v: Parts) -> Any:
    return _reduce(builder, _larger, v)


@_operation()
def maximum(builder: Any, v: Parts, other: Any) -> Parts:
    """Lane by lane; `other`, a vector or a float, wins where either is NaN."""
    return _each(builder, _larger, v, other)


@_operation(types.boolean)
def any_above(builder: Any, v: Parts, limit: Any) -> Any:
    def above(builder: Any, part: Any, limits: Any) -> Any:
        bits = ir.IntType(part.type.count)
        return builder.icmp_unsigned("!=", builder.bitcast(builder.fcmp_ordered(">", part, limits), bits), bits(0))

    return _tree(builder, ir.IRBuilder.or_, _each(builder, above, v, limit))


@_operation()
def vecmat(builder: Any, v: Parts, data: Any, offset: Any) -> Parts:
    """v @ A for the square matrix A that starts at `offset`."""
    return _product(builder, v, data, offset, _multiply, _add, -0.0)


@_operation()
def maxplus(builder: Any, v: Parts, data: Any, offset: Any) -> Parts:
    """Lane j is the largest v[i] + A[i, j]."""
    return _product(builder, v, data, offset, _add, _larger, -math.inf)


@_operation(types.none)
def add_outer(builder: Any, data: Any, offset: Any, u: Parts, v: Parts) -> None:
    """A[i, j] += u[i] * v[j]."""

    def add_row(i: Any, lane: Any, _: int) -> None:
        row = _each(builder, _add, _load(builder, v, data, offset, i), _each(builder, _multiply, v, lane))
        _store(builder, row, data, offset, i)

    _each_lane(builder, u, add_row)


@_operation()
def exp(builder: Any, v: Parts) -> Parts:
    """exp(x) for x <= 709, to about one unit in the last place."""
    return [_exp(builder, part) for part in v]


def _exp(builder: Any, x: Any) -> Any:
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


@_operation()
def exponent(builder: Any, v: Parts) -> Parts:
    """The whole part of log2(x), for normal x > 0."""

    def of(x: Any) -> Any:
        bits = builder.lshr(builder.bitcast(x, _filled(x, 0, _WORD).type), _filled(x, 52, _WORD))
        return builder.sitofp(builder.sub(bits, _filled(x, 1023, _WORD)), x.type)

    return [of(part) for part in v]


@_operation()
def mantissa(builder: Any, v: Parts) -> Parts:
    """x / 2**exponent(x), from 1 to 2."""

    def of(x: Any) -> Any:
        fraction = builder.and_(builder.bitcast(x, _filled(x, 0, _WORD).type), _filled(x, 2**52 - 1, _WORD))
        return builder.bitcast(builder.or_(fraction, _filled(x, 1023 << 52, _WORD)), x.type)

    return [of(part) for part in v]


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
    def _(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (_unpacked(context, builder, *pair) for pair in zip(signature.args, args, strict=True))
        combine = partial(getattr(ir.IRBuilder, instruction), flags=_FUSE)
        like = a if isinstance(a, list) else b
        return cgutils.make_anonymous_struct(builder, _each(builder, combine, _spread(builder, like, a), b))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_arithmetic(getattr(operator, _name), _instruction)
    _register_arithmetic(getattr(operator, f"i{_name}"), _instruction)


def _window(builder: Any, low: Parts, high: Parts, first: int) -> Parts:
    [a], [b] = low, high
    lanes = list(range(first, first + a.type.count))
    return [builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_LANE, len(lanes)), lanes))]


@_operation()
def shift_up(builder: Any, before: Parts, v: Parts) -> Parts:
    """The last lane of `before`, then all but the last of `v`. For at most eight lanes."""
    return _window(builder, before, v, _width(v) - 1)


@_operation()
def shift_down(builder: Any, v: Parts, after: Parts) -> Parts:
    """All but the first lane of `v`, then the first of `after`. For at most eight lanes."""
    return _window(builder, v, after, 1)
