"""Running work on every core, with a progress bar."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ContextDecorator, contextmanager
from functools import cached_property

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from threadpoolctl import ThreadpoolController

from bayes_hmm._backend import scratch

_PATIENCE = 2.0


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _OneBlasThread(ContextDecorator):
    """Keeps BLAS's threads from spinning against ours. The limit is global, so it lasts until the last user leaves.

    The work is then over, so the memory that it reused is freed too.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = self._libraries.limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()
                scratch.free_idle()


one_blas_thread = _OneBlasThread()


@contextmanager
def progress(description: str, total: float, shown: bool | None = None) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the amount done. By default a terminal gets a bar once the work proves slow."""
    bars: list[Progress] = []
    began = time.monotonic()

    def report(done: float) -> None:
        if not bars and (shown or (shown is None and time.monotonic() - began > _PATIENCE)):
            columns = (
                TextColumn(f"{description:<22}", markup=False),
                BarColumn(),
                TaskProgressColumn(),
                TimeElapsedColumn(),
            )
            console = Console(stderr=True)
            unseen = not (shown or console.is_terminal or console.is_jupyter)
            bars.append(Progress(*columns, console=console, transient=not shown, disable=unseen))
            bars[0].add_task(description, total=total)
            bars[0].start()
        for bar in bars:
            bar.update(bar.task_ids[0], completed=done)

    try:
        report(0)
        yield report
    finally:
        for bar in bars:
            if not bar.disable:
                bar.stop()


def each[T, R](
    function: Callable[[T], R],
    items: Sequence[T],
    description: str,
    *,
    threads: bool,
    shown: bool | None = None,
) -> Iterator[R]:
    """The results in order. Threads pay only where each call spends its time in compiled code."""
    with one_blas_thread, progress(description, len(items), shown) as report:
        for done, result in enumerate(
            _in_threads(function, items) if threads and len(items) > 1 else map(function, items)
        ):
            report(done + 1)
            yield result


def _in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Only a few calls run ahead of the reader, so memory is bounded and Ctrl-C is prompt."""
    ahead = 2 * cores()
    with ThreadPoolExecutor(cores()) as pool:
        pending = [pool.submit(function, item) for item in items[:ahead]]
        try:
            for i in range(len(items)):
                pending += [pool.submit(function, item) for item in items[i + ahead : i + ahead + 1]]
                yield pending.pop(0).result()
        finally:
            pool.shutdown(cancel_futures=True)
