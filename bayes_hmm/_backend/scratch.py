"""Reused memory for the large arrays of our compiled code.

A gradient makes and frees several arrays with a row for each observation. The system's allocator hands such memory
back at once, and the page faults of the next gradient then cost three times its arithmetic. So our functions take
large arrays from a small pool. It holds one reference to each of its blocks, and a block with no other is idle.
"""

import ctypes
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import intrinsic

SMALLEST_BYTES, MOST_BYTES = 2**16, 2**29
_NUMBA_ALLOCATOR, _ALLOCATOR, _POOL = "NRT_MemInfo_alloc_aligned", f"{__name__}.allocate", f"{__name__}.pool"
_SLOTS, _ATTEMPTS = 127, 1000
_REFERENCES, _SIZE = 0, 4  # the words of numba's MemInfo
_SIGNATURE = types.int64(types.int64, types.uint32)

_pool = np.zeros(1 + _SLOTS, dtype=np.int64)  # a lock, then the blocks' addresses
_started: list[Any] = []
_fresh = types.ExternalFunction(_NUMBA_ALLOCATOR, _SIGNATURE)
_release = types.ExternalFunction("NRT_MemInfo_release", types.void(types.int64))


@intrinsic
def pointer(_: Any, address: Any) -> Any:
    """An address as a pointer, for `numba.carray`."""
    return types.voidptr(address), lambda _, builder, __, args: builder.inttoptr(args[0], cgutils.voidptr_t)


@intrinsic
def _pool_address(_: Any) -> Any:
    def generate(_: Any, builder: Any, *__: Any) -> Any:
        return builder.ptrtoint(ir.GlobalVariable(builder.module, ir.IntType(64), _POOL), ir.IntType(64))

    return types.int64(), generate


@intrinsic
def _exchanged(_: Any, address: Any, old: Any, new: Any) -> Any:
    """Whether the word at `address` was `old`, in which case it has become `new`, all in one step."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        word = builder.inttoptr(args[0], ir.IntType(64).as_pointer())
        return builder.extract_value(builder.cmpxchg(word, args[1], args[2], "acq_rel", "acquire"), 1)

    return types.boolean(types.int64, types.int64, types.int64), generate


def _allocate(size: int, alignment: int) -> int:
    """The smallest idle block of up to twice the size, or else a new one. A size of -1 frees the idle blocks."""
    if 0 <= size < SMALLEST_BYTES:
        return _fresh(size, alignment)  # type: ignore[no-any-return]
    lock, attempts = _pool_address(), 0
    while not _exchanged(lock, 0, 1):
        attempts += 1
        if attempts > _ATTEMPTS:  # its holder is not running, or was left behind by a fork
            return _fresh(size, alignment) if size > 0 else 0  # type: ignore[no-any-return]
    blocks = numba.carray(pointer(lock + 8), _SLOTS, np.int64)
    found, smallest, total, used = 0, 2 * size, size, 0
    while used < _SLOTS and blocks[used]:
        block = numba.carray(pointer(blocks[used]), _SIZE + 1, np.int64)
        if block[_REFERENCES] == 1 and size <= block[_SIZE] < smallest:
            found, smallest = blocks[used], block[_SIZE]
        total, used = total + block[_SIZE], used + 1
    if not found and (size < 0 or total > MOST_BYTES or used == _SLOTS):
        before, total, used = used, size, 0
        for slot in range(before):
            address, blocks[slot] = blocks[slot], 0
            block = numba.carray(pointer(address), _SIZE + 1, np.int64)
            if block[_REFERENCES] == 1:
                _release(address)
            else:
                blocks[used], total, used = address, total + block[_SIZE], used + 1
    kept = found != 0
    if not found and size > 0:
        found = _fresh(size, np.uint32(64))
        kept = found != 0 and total <= MOST_BYTES and used < _SLOTS
        if kept:
            blocks[used] = found
    if kept:
        _exchanged(found, 1, 2)
    _exchanged(lock, 1, 0)
    return found


def start() -> None:
    """Make the pool known to the linker, as it must be before any code that uses it is compiled or loaded."""
    if not _started:
        binding.add_symbol(_POOL, _pool.ctypes.data)
        function = numba.cfunc(_SIGNATURE, cache=True)(_allocate)
        binding.add_symbol(_ALLOCATOR, function.address)
        _started.append(function)


def free_idle() -> None:
    """Give back the memory that no array is using."""
    for function in _started:
        ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_uint32)(function.address)(-1, 0)


class _Library(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        for function in self._final_module.functions:
            if function.name == _NUMBA_ALLOCATOR:
                function.name = _ALLOCATOR
            elif function.linkage == binding.Linkage.linkonce_odr and not function.is_declaration:
                function.linkage = "internal"  # or the linker would merge it with a copy that has numba's allocator


class PoolingCompiler(Compiler):
    """Numba's compiler, except that the function and all that it calls take their large arrays from the pool."""

    def compile_extra(self, func: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)
