"""The package leaves the caller's process, models and settings as they were, and never swallows a Ctrl-C."""

import ctypes
import json
import os
import subprocess
import sys
import time

import numba
import numpy as np
import pymc as pm
import pytest
from numba.core.caching import IndexDataCacheFile
from numba.extending import overload

import bayes_hmm as bh
from bayes_hmm._backend import linking
from bayes_hmm._backend.dispatching import dispatcher
from bayes_hmm._backend.linking import F1, routine

QUAKES = bh.HMM(2, {"count": bh.Poisson()})

IMPORTING = """
import gc, os, signal, sys, threading, warnings
import arviz, matplotlib, numba.core.caching, numpy as np, pandas as pd, psutil, pymc, xarray as xr
import pytensor.link.numba.dispatch

def state():
    files = numba.core.caching.IndexDataCacheFile
    flags = [getattr(pytensor.config, name) for name in ("floatX", "cxx", "numba__fastmath", "generated_src_dir")]
    return [
        dict(os.environ), list(warnings.filters), np.geterr(), dict(vars(files)), flags, sys.unraisablehook,
        signal.getsignal(signal.SIGINT), threading.active_count(), dict.copy(matplotlib.rcParams), gc.get_threshold(),
        dict(xr.get_options()), np.random.get_state()[1].tolist(), "nutpie" in sys.modules,
    ]

before = state()
import bayes_hmm
assert state() == before, [pair for pair in zip(before, state()) if pair[0] != pair[1]]
used = psutil.Process().memory_info().rss
arrays = [np.ones(500_000) for _ in range(50)]
del arrays
assert psutil.Process().memory_info().rss - used < 20e6
"""


def run(code, **variables):
    result = subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_importing_changes_nothing_outside_the_package():
    run(IMPORTING, MALLOC_TRIM_THRESHOLD_="65536")


def test_compiling_puts_numba_back():
    before = dict(vars(IndexDataCacheFile)), sys.unraisablehook
    assert dispatcher(lambda x: x + 1, cache=False)(1) == 2
    assert (dict(vars(IndexDataCacheFile)), sys.unraisablehook) == before


def test_work_inside_a_pymc_model_adds_nothing_to_it():
    data = bh.datasets.earthquakes()
    with pm.Model(coords={"state": ["x"]}) as outer:
        pm.Normal("count_mu")
        built = QUAKES.build(data)
        QUAKES.sample_prior(data, draws=2).simulate()
        assert pm.modelcontext(None) is outer
    assert (list(outer.named_vars), outer.coords) == (["count_mu"], {"state": ("x",)})
    assert built.parent is None and "count_mu" in built.named_vars


def swallowed_by_a_callback():
    raise NotImplementedError


@overload(swallowed_by_a_callback)
def _interrupted_inside_llvm():
    @ctypes.CFUNCTYPE(None)
    def callback():
        raise KeyboardInterrupt

    callback()
    for _ in range(1000):  # the rest of a long compile
        time.sleep(0.01)
    return lambda: None


def test_ctrl_c_that_lands_in_a_callback_stops_the_compile():
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        dispatcher(lambda: swallowed_by_a_callback(), cache=False)()
    assert time.monotonic() - began < 9


def first(x: F1) -> float:
    return x[0]


def test_ctrl_c_reaches_the_caller_from_a_routine_that_compiled_code_needs(monkeypatch):
    late = routine(first)
    caller = numba.njit(lambda x: late(x))

    def interrupted(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(linking, "dispatcher", interrupted)
        with pytest.raises(KeyboardInterrupt):
            caller(np.ones(1))
    assert caller(np.ones(1)) == 1


def test_ctrl_c_inside_a_gradient_is_not_taken_for_an_impossible_point():
    code = """
import numpy as np, pytest, bayes_hmm as bh
from bayes_hmm._backend import linking as compiling
target = bh.HMM(2, {"count": bh.Poisson()})._target(bh.datasets.earthquakes())
density, real = target.density(), compiling.dispatcher
def interrupted(*_, **__):
    raise KeyboardInterrupt
compiling.dispatcher = interrupted
with pytest.raises(KeyboardInterrupt):
    density(np.zeros(target.size))
compiling.dispatcher = real
assert np.isfinite(density(np.zeros(target.size))[0])
"""
    run(code)


IN_EITHER_PRECISION = """
import json, numpy as np, pandas as pd, pymc as pm, bayes_hmm as bh
data = bh.datasets.earthquakes().assign(x=lambda d: np.sin(d.year / 7.1), y=lambda d: np.log(d["count"] + 0.1))
quick = {"random_seed": 1, "progressbar": False}
fit = bh.HMM(2, {"count": bh.Poisson()}).fit(data, draws=100, chains=2, **quick)
values = {"initial": [0.3, 0.7], "y_mu": [2.6, 3.3], "y_sigma": 0.21}
episodes = bh.HSMM(2, {"y": bh.Normal()}, dwell=bh.dwell.Gamma()).fix(data, **values, dwell_mu=7.1, dwell_sigma=3.3)
rates = bh.CTHMM(2, {"y": bh.Normal()}, time="year").fix(data, **values, generator=0.13)
exact = [fit.posterior["count_mu"].mean(), fit.prior_sensitivity()["prior"].sum()]
exact += [f.log_likelihood().sum() for f in (episodes, rates)] + [episodes.residuals().values.sum(axis=None)]
exact += [episodes.dwell_times()["dwell_mean"].sum(), episodes.simulate(20, random_seed=1)["y"].sum()]
exact += [bh.likelihood.hazards.gamma_mean(7.1, 3.3).eval(mode="FAST_COMPILE")]
with pm.Model() as own:
    emission = pm.Normal.dist(pm.Normal("mu", [2.6, 3.3], 0.1), 0.21)
    bh.HiddenMarkov("y", [0.3, 0.7], [[0.9, 0.1], [0.3, 0.7]], emission, observed=data["y"])
    drawn = pm.sample_prior_predictive(20, random_seed=1)
by_hand = bh.from_pymc(own, drawn.assign(posterior=drawn["prior"]))
assert by_hand.simulate(random_seed=1)["y"].notna().all() and np.isfinite(by_hand.residuals().values).all(axis=None)
print(json.dumps([list(map(float, exact)), float(own.compile_logp()(own.initial_point()))]))
"""


def test_single_precision_in_pytensor_changes_none_of_our_numbers():
    (single, own_single), (double, own_double) = (
        json.loads(run(IN_EITHER_PRECISION, PYTENSOR_FLAGS=f"floatX={kind}")) for kind in ("float32", "float64")
    )
    np.testing.assert_allclose(single, double, rtol=1e-12)
    assert own_single == pytest.approx(own_double, rel=1e-5)
