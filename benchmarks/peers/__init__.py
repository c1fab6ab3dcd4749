"""The tools that bayes_hmm is compared with, and where `python -m benchmarks.install` puts them."""

import os
from pathlib import Path

PROJECT = Path(__file__).parents[2]
FOLDER = Path(os.environ.get("BAYES_HMM_PEERS", PROJECT / "benchmarks" / ".peers")).absolute()
CONDA = FOLDER / "conda"
VENV = FOLDER / "venv"
PYTHON = VENV / "bin" / "python"

# Put before a command, this gives it the compilers and libraries of the conda prefix.
IN_CONDA = ("micromamba", "run", "--prefix", str(CONDA))

# A peer runs as many chains as a default fit has in flight, so both get the same cores.
CHAINS = min(4, len(os.sched_getaffinity(0)))
