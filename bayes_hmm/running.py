"""Running work on every core, and showing its progress."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ContextDecorator, closing, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cached_property

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from threadpoolctl import ThreadpoolController

from bayes_hmm._backend import scratch

_PATIENCE = 2.0
_LINES_APART = (10.0, 300.0)
"""The fewest and the most seconds between two lines of a log. The longer the work has run, the rarer they are."""
_silent = ContextVar("silent", default=False)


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
def silenced(silent: bool = True) -> Iterator[None]:
    """Within this, work that would show its progress once it proves slow does not."""
    token = _silent.set(silent or _silent.get())
    try:
        yield
    finally:
        _silent.reset(token)


def say(text: str, shown: bool | None) -> None:
    """One line beside the progress, such as why a run is repeated. By default it is left out only if `silenced`."""
    if shown or (shown is None and not _silent.get()):
        Console(stderr=True).print(text, markup=False, highlight=False, soft_wrap=True)


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class _Meter:
    """Shows one piece of work: as a bar in a terminal or a notebook, and as a line now and then in a log."""

    def __init__(self, description: str, total: float, at_once: bool) -> None:
        self._description, self._total, self._at_once = description, total, at_once
        self._began, self._done = time.monotonic(), 0.0
        self._history = deque([(0.0, 0.0)])
        self._next_line = 0.0 if at_once else _LINES_APART[0]
        self._logged: float | None = None
        self._bar: Progress | None = None

    @cached_property
    def _console(self) -> Console:
        return Console(stderr=True)

    def report(self, done: float) -> None:
        elapsed = time.monotonic() - self._began
        if done > self._done:
            self._done = done
            self._history.append((elapsed, done))
            while self._history[1][0] < elapsed / 2:
                self._history.popleft()
        if not self._at_once and elapsed < _PATIENCE:
            return
        if self._console.is_interactive or self._console.is_jupyter:
            self._draw(elapsed)
        elif elapsed >= self._next_line:
            self._log(elapsed)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        elif self._logged is not None and self._logged < self._done:
            self._log(time.monotonic() - self._began)

    def _left(self, elapsed: float) -> str:
        """By the pace in the later half of the time so far, since tuning and a resumed checkpoint mislead."""
        since, before = self._history[0]
        if not before < self._done < self._total or elapsed < 1:
            return ""
        return f"about {_clock((elapsed - since) * (self._total - self._done) / (self._done - before))} left"

    def _draw(self, elapsed: float) -> None:
        if self._bar is None:
            name, left = TextColumn(f"{self._description:<22}", markup=False), TextColumn("{task.fields[left]}")
            columns = (name, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), left)
            self._bar = Progress(*columns, console=self._console, transient=not self._at_once)
            self._bar.add_task(self._description, total=self._total, left="")
            self._bar.tasks[0].start_time = self._began
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=self._done, left=self._left(elapsed))

    def _log(self, elapsed: float) -> None:
        percent = int(100 * self._done / self._total) if self._total else 100
        line = f"{self._description}: {percent}% after {_clock(elapsed)}"
        say(", ".join(filter(None, [line, self._left(elapsed)])), True)
        self._logged = self._done
        self._next_line = elapsed + min(max(elapsed / 4, _LINES_APART[0]), _LINES_APART[1])


@contextmanager
def progress(description: str, total: float, shown: bool | None = None) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the amount done. By default that is shown once the work proves slow."""
    if not shown and (shown is not None or _silent.get()):
        yield lambda done: None
        return
    with closing(_Meter(description, total, at_once=bool(shown))) as meter:
        meter.report(0)
        yield meter.report


def each[T, R](
    function: Callable[[T], R],
    items: Sequence[T],
    description: str,
    *,
    threads: bool,
    shown: bool | None = None,
) -> Iterator[R]:
    """The results in order. Threads pay only where each call spends its time in compiled code."""
    function = silenced()(function)  # one bar at a time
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
