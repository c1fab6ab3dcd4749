"""How kernels are compiled, cached and linked.

A `routine` is compiled on its own, at its first call, and compiled callers reach it through a table of
addresses. So a PyTensor graph need not know the number of states, LLVM does not optimise a recursion
again for each graph that uses it, and a rarely needed routine costs nothing until it is needed.
"""

import ctypes
import hashlib
import inspect
import re
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, cast, get_args, get_origin

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin

from bayes_hmm._backend.dispatching import dispatcher
from bayes_hmm.arrays import Bools, Floats, Ints

MAX_STATES = 256
WIDTH = 0
"""In a routine that names it: the length of its first argument's last axis, as a compile-time constant."""


def _array(dtype: Any, ndim: int, *, readonly: bool) -> Any:
    return types.Array(dtype, ndim, "C", readonly=readonly)


# C-contiguous arrays by rank. A routine only reads F, I and B arrays; it may write to or return the others.
F1 = Annotated[Floats, _array(types.float64, 1, readonly=True)]
F2 = Annotated[Floats, _array(types.float64, 2, readonly=True)]
F3 = Annotated[Floats, _array(types.float64, 3, readonly=True)]
I1 = Annotated[Ints, _array(types.int64, 1, readonly=True)]
B1 = Annotated[Bools, _array(types.boolean, 1, readonly=True)]
Out1 = Annotated[Floats, _array(types.float64, 1, readonly=False)]
Out2 = Annotated[Floats, _array(types.float64, 2, readonly=False)]
Out3 = Annotated[Floats, _array(types.float64, 3, readonly=False)]
OutInts = Annotated[Ints, _array(types.int64, 1, readonly=False)]
OutBools = Annotated[Bools, _array(types.boolean, 1, readonly=False)]
_SCALARS = {float: types.float64, int: types.int64, bool: types.boolean, None: types.none}

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}

interrupted_routines: list[str] = []
"""The routines whose compiling Ctrl-C has stopped, for callers that hear of a failure only by a number."""


@cache
def source_key(path: Path, root: Path = Path(__file__).parents[2]) -> str:
    """A hash of a kernel file and of every file of compiled code that it imports, directly or not."""
    source, imported = path.read_text(encoding="utf-8"), []
    for module, names in re.findall(r"^from (bayes_hmm\.(?:kernels|_backend)\S*) import (.*)", source, re.MULTILINE):
        place = root.joinpath(*module.split("."))
        imported += [place / name.split()[0] for name in names.split(",")] if place.is_dir() else [place]
    keys = [source_key(file.with_suffix(".py"), root) for file in imported]
    return hashlib.sha256("".join([source, *keys]).encode()).hexdigest()[:16]


def compiler_key() -> str:
    """What the cache key of any compiled function must include: how it was compiled, and how it calls routines."""
    return source_key(Path(__file__))


def _keyed(function: Any, width: int = 0) -> Any:
    """A copy with its own cache file: numba's cache sees neither other files nor the value of WIDTH."""
    copy = FunctionType(function.__code__, {**function.__globals__, "WIDTH": width}, function.__name__)
    copy.__qualname__ = f"{function.__name__}_{width}_{source_key(Path(inspect.getfile(function)))}"
    return copy


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function for whatever argument types Python calls it with."""
    return cast(F, dispatcher(_keyed(function), **_OPTIONS))


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Mark a small helper that is compiled into its callers. It may take and return vectors."""
    return cast(F, numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_OPTIONS))


def _numba_type(annotation: Any) -> Any:
    if get_origin(annotation) is tuple:
        return types.Tuple([_numba_type(item) for item in get_args(annotation)])
    return get_args(annotation)[1] if get_origin(annotation) is Annotated else _SCALARS[annotation]


def _holds_arrays(kind: Any) -> bool:
    return any(map(_holds_arrays, kind)) if isinstance(kind, types.BaseTuple) else isinstance(kind, types.Array)


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Arrays with no owner, for a callee that cannot keep them. Counting references to them then costs nothing."""
    if isinstance(kind, types.BaseTuple):
        items = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [_borrowed(context, builder, *item) for item in items])
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    return value


def routine[F: Callable[..., Any]](function: F) -> F:
    """Compile a function for the types in its annotations. Python and compiled code can both call it."""
    *arguments, returned = map(_numba_type, function.__annotations__.values())
    signature = returned(*arguments)
    per_width = "WIDTH" in function.__code__.co_names
    addresses = np.zeros(MAX_STATES + 1, dtype=np.uintp)
    refusal = f"the number of states must be from 1 to {MAX_STATES}"

    @cache
    def compiled(width: int) -> Any:
        jitted = dispatcher(_keyed(function, width), no_cfunc_wrapper=True, **_OPTIONS)
        jitted.compile(signature)
        jitted.disable_compile()
        return jitted

    @wraps(function)
    def call(*args: Any) -> Any:
        width = args[0].shape[-1] if per_width else 1
        if not 1 <= width <= MAX_STATES:
            raise ValueError(f"{refusal}, not {width}")
        ready = [
            np.ascontiguousarray(arg, dtype=str(kind.dtype)) if isinstance(kind, types.Array) else arg
            for arg, kind in zip(args, arguments, strict=True)
        ]
        return compiled(width)(*ready)

    @ctypes.CFUNCTYPE(ctypes.c_int8, ctypes.c_int64)
    def resolve(width: int) -> bool:
        """Whether Ctrl-C came. An exception cannot pass through compiled code, so the caller raises it again."""
        try:
            result = compiled(width).overloads[signature.args]
            addresses[width] = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
        except KeyboardInterrupt:
            interrupted_routines.append(symbol)
            return True
        return False

    symbol = f"{function.__module__}.{function.__name__}"
    binding.add_symbol(f"{symbol}.addresses", addresses.ctypes.data)
    binding.add_symbol(f"{symbol}.resolve", ctypes.cast(resolve, ctypes.c_void_p).value)
    # A caller holds none of the routine's code, so its cache key needs only the way that it calls.
    call.__dict__.update(resolve=resolve, key=f"{symbol}{signature}{per_width}{compiler_key()}")

    @lower_builtin(call, *arguments)
    def call_by_address(context: Any, builder: Any, _: Any, args: Any) -> Any:
        word = ir.IntType(64)
        width = word(1)
        if per_width:
            shape = context.make_array(arguments[0])(context, builder, args[0]).shape
            width = builder.extract_value(shape, arguments[0].ndim - 1)
        with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", builder.sub(width, word(1)), word(MAX_STATES))):
            context.call_conv.return_user_exc(builder, ValueError, (refusal,))
        name = f"{symbol}.addresses"
        table = builder.module.globals.get(name) or ir.GlobalVariable(
            builder.module, ir.ArrayType(word, len(addresses)), name
        )
        slot = builder.gep(table, [word(0), width])
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(slot))):
            resolver = ir.FunctionType(ir.IntType(8), [word])
            stop = builder.call(cgutils.get_or_insert_function(builder.module, resolver, f"{symbol}.resolve"), [width])
            with builder.if_then(builder.icmp_unsigned("==", stop, stop.type(1))):
                context.call_conv.return_user_exc(builder, KeyboardInterrupt, ())
            with builder.if_then(cgutils.is_null(builder, builder.load(slot))):
                context.call_conv.return_user_exc(builder, RuntimeError, (f"{symbol} did not compile",))
        prototype = context.call_conv.get_function_type(returned, arguments)
        callee = builder.inttoptr(builder.load(slot), prototype.as_pointer())
        if not _holds_arrays(returned):
            args = [_borrowed(context, builder, *pair) for pair in zip(arguments, args, strict=True)]
        status, value = context.call_conv.call_function(builder, callee, returned, arguments, args)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return value

    infer_global(call, types.Function(type(symbol, (ConcreteTemplate,), {"key": call, "cases": [signature]})))
    return cast(F, call)
