"""Calling a compiled density from a kernel, by its address, so that one kernel serves every model."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def call_density(_: Any, addresses: Any, x: Any, slope: Any) -> Any:
    """The log density at x, or -inf if it fails. It fills in `slope`. The addresses are of code and data."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, double = ir.IntType(64), ir.DoubleType()
        function, table = cgutils.unpack_tuple(builder, args[0])
        point, out = (context.make_array(signature.args[i])(context, builder, args[i]) for i in (1, 2))
        value = cgutils.alloca_once(builder, double)
        prototype = ir.FunctionType(word, [word, *[double.as_pointer()] * 3, cgutils.voidptr_t])
        arguments = [point.nitems, point.data, out.data, value, builder.inttoptr(table, cgutils.voidptr_t)]
        failure = builder.call(builder.inttoptr(function, prototype.as_pointer()), arguments)
        return builder.select(cgutils.is_null(builder, failure), builder.load(value), double(float("-inf")))

    return types.float64(addresses, x, slope), generate
