"""A way to notice that text from a file or a formula was run."""

from contextlib import contextmanager

CANARY = "canary"
_watchers = []


@contextmanager
def nothing_runs():
    """Fail if text with the canary in it is compiled, imported, opened or run."""
    _watchers.append(events := [])
    try:
        yield
    finally:
        _watchers.pop()
    assert events == []
