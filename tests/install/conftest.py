import tempfile
from pathlib import Path

import pytest

from tests.install.environments import ROOT, UV, call


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from the source distribution, as for a release."""
    out = tmp_path_factory.mktemp("dist")
    call(UV, "build", "--out-dir", out, ROOT)
    [built] = out.glob("*.whl")
    return built


@pytest.fixture
def folder():
    """Unlike `tmp_path`, it is open to other users, and is deleted at once: an install takes a gigabyte."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)
