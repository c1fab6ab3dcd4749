"""Call a function in a process of its own, by default in the peers' Python environment."""

import json
import os
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from benchmarks.peers import PROJECT, PYTHON


def call(function: str, *arguments: Any, python: Path = PYTHON, env: dict[str, str] | None = None) -> Any:
    """`function` is `"module:name"` within benchmarks.peers; its result comes back as JSON."""
    with NamedTemporaryFile() as result:
        subprocess.run(
            [python, "-m", __name__, f"benchmarks.peers.{function}", result.name],
            input=pickle.dumps(arguments),
            stdout=sys.stderr,
            cwd=PROJECT,
            env=os.environ | (env or {}),
            check=True,
        )
        return json.load(result)


if __name__ == "__main__":
    answer = pkgutil.resolve_name(sys.argv[1])(*pickle.load(sys.stdin.buffer))
    Path(sys.argv[2]).write_text(json.dumps(answer))
