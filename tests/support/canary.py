"""A way to notice that text from a file or a formula was run."""

import sys
from contextlib import contextmanager

CANARY = "canary"
_watchers = []


def _audit(event, arguments):
    if _watchers and event in ("compile", "import", "open", "os.system", "subprocess.Popen", "pickle.find_class"):
        _watchers[-1].extend([event] * (CANARY in str(arguments[0])))


sys.addaudithook(_audit)


@contextmanager
def nothing_runs():
    """Fail if text with the canary in it is compiled, imported, opened or run."""
    _watchers.append(events := [])
    try:
        yield
    finally:
        _watchers.pop()
    assert events == [], events
