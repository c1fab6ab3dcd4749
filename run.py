"""Set up the project's environment if need be, and run something in it. Any Python 3 will do to start this.

python3 run.py demo                 fit the earthquake counts; figures go to figures/
python3 run.py test [pytest args]   run the tests
python3 run.py docs                 serve the manual as a site, and print its address
python3 run.py COMMAND ...          run any command, such as: python -m benchmarks
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SHORTCUTS = {
    "demo": ["python", "-m", "case_studies.earthquakes.run", "--out", "figures"],
    "docs": ["mkdocs", "serve"],
    "test": ["pytest", "-n", "2", "--dist", "loadfile"],
}


def find_uv() -> str:
    """The installed uv, or else a private copy, so that nothing outside this folder changes."""
    scripts = ROOT / ".venv-uv" / ("Scripts" if os.name == "nt" else "bin")
    found = shutil.which("uv") or shutil.which("uv", path=scripts)
    if found:
        return found
    venv.create(scripts.parent, with_pip=True)
    subprocess.run([scripts / "python", "-m", "pip", "install", "--quiet", "uv"], check=True)
    return str(scripts / "uv")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    command = [find_uv(), "run", "--compile-bytecode", *SHORTCUTS.get(sys.argv[1], sys.argv[1:2]), *sys.argv[2:]]
    if os.name == "nt":
        sys.exit(subprocess.call(command, cwd=ROOT))
    os.chdir(ROOT)
    os.execv(command[0], command)  # so that Ctrl-C reaches the fit, and only the fit
