"""Install the package in a fresh environment, and run code there as a user would."""

import os
import re
import subprocess

from tests.support import ROOT
from tests.support.documents import blocks

UV = os.environ.get("UV", "uv")  # `uv run` sets it, so run.py's private copy is found too
[EXAMPLE] = blocks(ROOT / "README.md")
PROGRESS = re.compile(
    r".*: \d+% after [\d:]+.*|.*(sampling (again|twice)|its own run).*|Compiling the model.*"
    r"|Matplotlib is building the font cache.*"
)


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def install(folder, python, *arguments, installer="uv"):
    """The interpreter of a new virtual environment in `folder`, with what `arguments` ask for."""
    inside = folder / "venv" / "bin" / "python"
    if installer == "uv":
        call(UV, "venv", "--python", python, "venv", cwd=folder)
        call(UV, "pip", "install", "--python", inside, *arguments, cwd=folder)
    else:
        call(python, "-m", "venv", "venv", cwd=folder)
        call(inside, "-m", "pip", "install", *arguments, cwd=folder)
    return inside


def run(python, code, folder, *, user=None, **variables):
    """What the code prints, which must include no warning. By default `folder` is home, and there is no compiler."""
    variables = {"HOME": folder, "TMPDIR": folder, "PATH": python.parent} | variables
    done = call(python, "-I", "-W", "default", "-c", code, cwd=folder, env=variables, user=user)
    assert all(PROGRESS.fullmatch(line.strip()) for line in done.stderr.splitlines()), done.stderr
    return done.stdout


def run_example(python, folder, **options):
    """Run the README's example. The rates are the maximum-likelihood ones in Zucchini, MacDonald and Langrock."""
    printed = run(python, EXAMPLE, folder, **options)
    for state, rate in {"low": 13.13, "middle": 19.71, "high": 29.71}.items():
        assert abs(float(re.search(rf"count_mu\[{state}\] +(\S+)", printed)[1]) - rate) < 0.4, printed
    assert "No problems found" in printed, printed
    assert (folder / "fit.png").read_bytes().startswith(b"\x89PNG")
