"""Numba functions that compile safely: beside other processes, and without losing a Ctrl-C.

What this needs of numba is changed only while one of our functions compiles, and is then put back.
"""

import _thread
import hashlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba
from numba.core.caching import IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock

from bayes_hmm._backend.scratch import PoolingCompiler, start

_save = IndexDataCacheFile.save


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _save_by_key(files: Any, key: Any, data: Any) -> None:
    """Numba numbers a function's cache files 1, 2, ... without a lock, so processes that save it for different types
    or CPUs at once pick the same number, and one's index entry keeps the other's code. This number follows the key.
    """
    number = int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:8])
    with _replaced(files, "_data_name", lambda _: files._data_name_pattern.format(number=number)):
        _save(files, key, data)


@contextmanager
def _keeping_interrupts() -> Iterator[None]:
    """LLVM calls back into Python, where an exception can only be printed. A Ctrl-C that lands there is sent again."""
    report, timers = sys.unraisablehook, list[threading.Timer]()

    def send_again(lost: Any) -> None:
        if not issubclass(lost.exc_type, KeyboardInterrupt):
            return report(lost)
        timers.append(threading.Timer(0.02, _thread.interrupt_main))
        timers[-1].start()

    try:
        with _replaced(sys, "unraisablehook", send_again):
            yield
    finally:
        for timer in timers:
            timer.cancel()
        if timers:
            raise KeyboardInterrupt


@contextmanager
def _compiling() -> Iterator[None]:
    """Numba's lock keeps every other thread from compiling meanwhile."""
    with global_compiler_lock, _keeping_interrupts(), _replaced(IndexDataCacheFile, "save", _save_by_key):
        start()
        yield


def dispatcher(function: Any, *, cache: bool = True, **options: Any) -> Any:
    """As `numba.njit`, for a function that releases the GIL and takes its large arrays from the pool."""
    jitted = numba.njit(function, nogil=True, cache=cache, pipeline_class=PoolingCompiler, **options)
    jitted.compile = _compiling()(jitted.compile)
    return jitted


def c_function(function: Any, signature: Any, *, cache: bool = True) -> Any:
    """As `numba.cfunc`, for a function that takes its large arrays from the pool."""
    with _compiling():
        return numba.cfunc(signature, cache=cache, pipeline_class=PoolingCompiler)(function)
