"""Processes that share a compile cache never get each other's machine code.

Two dispatchers of one function share nothing but its cache files, so they stand for two processes.
"""

import tempfile
from pathlib import Path

import numba
import numpy as np
import pytensor.link.numba.cache
import pytensor.tensor as pt
import pytest
from numba.core.bytecode import FunctionIdentity
from pytensor.compile.builders import OpFromGraph

from bayes_hmm._backend import linking
from bayes_hmm._backend.compiled import interpreted, jitted, translated

BY_ROWS = np.arange(6.0).reshape(2, 3)
BY_COLUMNS = np.asfortranarray(BY_ROWS)


def corner(x):
    return (x[1, 0],)


def our_kernel():
    return linking.kernel(corner)


def pytensors_graph():
    x = pt.dmatrix()
    return jitted([x], [x[1, 0]])


@pytest.mark.parametrize("dispatcher", [our_kernel, pytensors_graph])
def test_two_signatures_saved_at_once_keep_their_own_code(dispatcher, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(pytensor.link.numba.cache, "NUMBA_CACHE_PATH", tmp_path)
    first, second, later = dispatcher(), dispatcher(), dispatcher()
    files = first._cache._cache_file
    save_data = files._save_data

    def overtaken(name, data):
        """The second read the index before the first wrote it, and saves before the first's code is written."""
        Path(files._index_path).unlink()
        assert second(BY_COLUMNS)[0] == 3.0
        save_data(name, data)

    files._save_data = overtaken
    assert first(BY_ROWS)[0] == 3.0
    assert later(BY_COLUMNS)[0] == 3.0
    assert later.stats.cache_hits.total() == 1
    assert later(BY_ROWS)[0] == 3.0


def test_symbols_are_not_numbered_by_a_counter_that_each_process_restarts():
    """PyTensor sees to this. Equal names from two processes would be merged by the linker."""
    first, second = (FunctionIdentity.from_function(corner).unique_id for _ in range(2))
    assert abs(second - first) > 2**32


@pytest.mark.filterwarnings("error")
def test_a_wide_graph_is_the_same_without_a_c_compiler_and_leaves_no_temporary_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    inputs = [pt.dvector() for _ in range(40)]
    keys = set()
    for compiler in ("", "clang++"):
        with pytensor.config.change_flags(cxx=compiler):
            keys.add(translated(inputs, [sum(map(pt.exp, inputs))])[1])
    assert len(keys) == 1
    assert not list(tmp_path.iterdir())


def test_interpreting_a_nested_graph_runs_no_c_compiler():
    x = pt.dvector()
    nested = OpFromGraph([x], [pt.exp(x).sum()])
    with pytensor.config.change_flags(cxx="/no/such/clang++"):
        assert interpreted([x], [nested(x)])(np.zeros(3))[0] == 3.0
