"""The wheel holds the package and nothing else, and works outside the checkout."""

import sys
from zipfile import ZipFile

import pytest

from tests.install.environments import ROOT, install, run_example

pytestmark = pytest.mark.slow


def test_the_wheel_holds_the_sources_and_the_data(wheel):
    with ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("bayes_hmm/**/*.py")}
    assert packed == sources | {"bayes_hmm/py.typed", "bayes_hmm/datasets/earthquakes.csv"}


def test_the_example_runs_from_the_wheel_with_no_compiler(wheel, folder):
    run_example(install(folder, sys.executable, wheel), folder)
