"""The install checks for a release: `python3 run.py pytest tests/install/matrix.py`, on Linux or macOS.

They take many minutes, so the file's name keeps them out of other runs. The git installs take the last commit.
uv must find the project's Python. Under root, the read-only test runs as `nobody`, who must be able to run it.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.install.environments import ROOT, UV, call, install, run, run_example

MAXIMUM = """
import bayes_hmm as bh
fit = bh.HMM({states}, {{"count": bh.Poisson()}}).fit_mle(bh.datasets.earthquakes(), random_seed=1)
print(fit.information_criteria()["log_likelihood"])
"""
SAVED_FORMULA = """
import bayes_hmm as bh, numpy, polars
data = polars.from_pandas(bh.datasets.earthquakes()).with_columns(x=numpy.linspace(-1, 1, 107))
fit = bh.HMM(2, {"count": bh.Poisson(mu="~ x")}).fit_mle(data, random_seed=1)
fit.save("fit.nc")
print(numpy.array_equal(bh.load("fit.nc").smooth(), fit.smooth()))
"""


def find_python():
    version = (ROOT / ".python-version").read_text(encoding="utf-8").strip()
    return call(UV, "python", "find", "--system", "--no-project", version).stdout.strip()


def compiled(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.nb[ci]")}


@pytest.fixture(scope="module")
def shared_graphs(tmp_path_factory):
    return f"base_compiledir={tmp_path_factory.mktemp('graphs')}"


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_the_example_runs(installer, source, wheel, folder, shared_graphs):
    requirement = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    python = install(folder, find_python(), requirement, installer=installer)
    print(call(UV, "pip", "freeze", "--python", python).stdout)
    call(UV, "pip", "check", "--python", python)
    run_example(python, folder, PYTENSOR_FLAGS=shared_graphs, PATH=os.environ["PATH"])


def test_the_oldest_versions_that_we_allow_work(wheel, folder):
    oldest = ["--resolution", "lowest-direct", "--requirements", ROOT / "pyproject.toml"]
    python = install(folder, find_python(), *oldest, wheel, "polars>=1.30")
    print(call(UV, "pip", "freeze", "--python", python).stdout)
    run_example(python, folder)
    assert run(python, SAVED_FORMULA, folder) == "True\n"


def test_the_extras_install(wheel, folder):
    python = install(folder, find_python(), f"{wheel}[jax,dask]")
    assert run(python, "import bayes_hmm, dask.distributed, numpyro", folder) == ""


@pytest.mark.parametrize("home", ["writable", "read-only"])
def test_a_read_only_install_compiles_once_and_elsewhere(home, wheel, folder):
    python = install(folder, find_python(), "--compile-bytecode", wheel)
    for path, _, _ in (folder / "venv").walk():
        path.chmod(0o555)  # folders only: the files may be links into uv's cache
    (work := folder / "work").mkdir()
    work.chmod(0o777)
    options = {"user": "nobody" if os.geteuid() == 0 else None}
    if home == "read-only":
        options |= {
            "HOME": folder / "venv",
            "NUMBA_CACHE_DIR": work / "numba",
            "PYTENSOR_FLAGS": f"base_compiledir={work / 'pytensor'}",
            "MPLCONFIGDIR": work / "matplotlib",
        }
    installed = set((folder / "venv").rglob("*"))

    run_example(python, work, **options)
    cache = compiled(work)
    assert {"likelihood", "string"} <= {path.name.split(".")[0] for path in cache}, "our kernels and PyTensor's graphs"
    run_example(python, work, **options)
    assert compiled(work) == cache
    assert set((folder / "venv").rglob("*")) == installed


def test_processes_share_a_cold_cache(wheel, folder):
    """Two of each model start at once. The maxima are those in Zucchini, MacDonald and Langrock."""
    python = install(folder, find_python(), "--compile-bytecode", wheel)
    maxima = {2: -341.8787, 3: -328.5275}

    def check(states):
        assert float(run(python, MAXIMUM.format(states=states), folder)) == pytest.approx(maxima[states], abs=1e-3)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [*maxima, *maxima]))
    for states in maxima:
        check(states)
