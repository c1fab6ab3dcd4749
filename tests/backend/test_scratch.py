"""Large arrays of compiled code are reused, never while they are in use, and given back after the work."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayes_hmm._backend import scratch
from bayes_hmm._backend.compiled import jitted
from bayes_hmm._backend.dispatching import dispatcher
from bayes_hmm.running import each

LARGE = scratch.SMALLEST_BYTES // 8
filled = dispatcher(lambda n, value: np.full(n, value), cache=False)


def held():
    return np.count_nonzero(scratch._pool[1:])


@pytest.fixture(autouse=True)
def baseline():
    filled(1, 0.0)
    scratch.free_idle()
    return held()


def test_a_graphs_arrays_are_reused_until_the_work_ends(baseline):
    x = pt.dvector()
    function, given = jitted([x], [pt.exp(x)]), np.zeros(4 * LARGE)
    first = function(given)[0].ctypes.data
    assert held() == baseline + 1
    assert function(given)[0].ctypes.data == first
    list(each(abs, [1], "", threads=False))
    assert held() == baseline


@given(st.lists(st.tuples(st.integers(LARGE - 2, 5 * LARGE), st.sampled_from(["keep", "drop", "free"])), max_size=30))
def test_an_array_in_use_is_never_handed_out_again(steps):
    kept = {}
    for number, (size, then) in enumerate(steps):
        kept[number] = filled(size, float(number))
        if then == "drop":
            del kept[min(kept)]
        elif then == "free":
            scratch.free_idle()
    assert all((array == number).all() for number, array in kept.items())


def test_threads_share_the_pool_but_no_array():
    def alone(value):
        return all((filled(LARGE + i % 7, value) == value).all() for i in range(2000))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(alone, [1.0, 2.0, 3.0, 4.0]))


def test_the_pool_is_bounded(baseline):
    many = [filled(LARGE, float(i)) for i in range(200)]
    assert [array[-1] for array in many] == list(range(200))
    del many
    untouched = dispatcher(lambda n: np.empty(n, np.uint8), cache=False)
    assert len(untouched(scratch.MOST_BYTES + 1)) > scratch.MOST_BYTES
    assert held() == baseline
