"""Install the peers: `python -m benchmarks.install`, on Linux, with micromamba and uv on the PATH.

They go in the folder that BAYES_HMM_PEERS names, by default benchmarks/.peers.
"""

import subprocess
import sys

from benchmarks.peers import CONDA, FOLDER, PYTHON, VENV, stan
from benchmarks.peers.stan_programs import PROGRAMS

CONDA_PACKAGES = ("cmdstan", "r-msm", "r-jsonlite")
# pymc-extras needs an older PyMC than bayes_hmm does, hence an environment of their own.
PYTHON_PACKAGES = ("pymc-extras==0.15.*", "nutpie", "numba>=0.68", "dynamax>=1")


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not CONDA.exists():
        channel = ("--override-channels", "--channel", "conda-forge")
        subprocess.run(["micromamba", "create", "--yes", "-p", CONDA, *channel, *CONDA_PACKAGES], check=True)
    subprocess.run(["uv", "venv", "--allow-existing", "--python", sys.executable, VENV], check=True)
    install = ["uv", "pip", "install", "--compile-bytecode", "--python", str(PYTHON)]
    subprocess.run([*install, *PYTHON_PACKAGES], check=True)
    for name in PROGRAMS:
        print(f"Compiling the Stan program {name}", flush=True)
        stan.build(name)


if __name__ == "__main__":
    main()
