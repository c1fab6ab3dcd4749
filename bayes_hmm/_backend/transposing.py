"""Turning eight rows of eight floats into columns, in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_ROW, _LANE, _WORD = ir.VectorType(ir.DoubleType(), 8), ir.IntType(32), ir.IntType(64)


@intrinsic
def transpose(_: Any, source: Any, rows: Any, shift: Any, out: Any, out_rows: Any, out_shift: Any) -> Any:
    """On each side, row i starts at the flat offset `rows[i] + shift` of a C-contiguous array. Nothing is checked."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def pointers(first: int) -> list[Any]:
            data, starts = (
                context.make_array(signature.args[n])(context, builder, args[n]).data for n in (first, first + 1)
            )
            offsets = (builder.add(builder.load(builder.gep(starts, [_WORD(i)])), args[first + 2]) for i in range(8))
            return [builder.bitcast(builder.gep(data, [offset]), _ROW.as_pointer()) for offset in offsets]

        def mask(bit: int, upper: bool) -> Any:
            lanes = [(8 if j & bit else 0) + (j | bit if upper else j & ~bit) for j in range(8)]
            return ir.Constant(ir.VectorType(_LANE, 8), lanes)

        block, targets = [builder.load(pointer, align=8) for pointer in pointers(0)], pointers(3)
        for bit in (1, 2, 4):  # each round exchanges one bit of the row's number with that of the column's
            block = [builder.shuffle_vector(block[i & ~bit], block[i | bit], mask(bit, i & bit > 0)) for i in range(8)]
        for row, pointer in zip(block, targets, strict=True):
            builder.store(row, pointer, align=8)
        return context.get_dummy_value()

    return types.none(source, rows, types.int64, out, out_rows, types.int64), lower
