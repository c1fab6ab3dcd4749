"""What each graph rewrite gains: the time with that one switched off, over the time with all of them."""

from collections.abc import Callable, Iterator
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt

import bayes_hmm as bh
from bayes_hmm._backend import lowering, rewrites, whole_arrays
from bayes_hmm.binding import parts
from bayes_hmm.dwell import hazard_table
from benchmarks.suites import Options
from benchmarks.table import grid
from benchmarks.timing import best_seconds

REWRITES = {
    "the value comes from the gradient's pass": lowering._value_from_gradient,
    "a division by each state's scale becomes a product": rewrites._divide_once,
    "sums over rows use a kernel": rewrites._sum_by_kernel,
    "cheap arrays are computed again": rewrites._recompute,
    "NumPy takes whole arrays": whole_arrays.on_whole_arrays,
}


def calls(n_rows: int) -> dict[str, Callable[[], object]]:
    """Functions that are compiled afresh."""
    parts._compiled.cache_clear()
    hazard_table._function.cache_clear()
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(2 * (np.arange(n_rows) // 10 % 4)), "x": rng.normal(size=n_rows)})
    found: dict[str, Callable[[], object]] = {}
    for name, options in {"a gradient": {}, "one with a covariate": {"transitions": "~ x"}}.items():
        target = bh.HMM(4, {"y": bh.Normal()}, **options)._target(data)
        found[name] = partial(target.density(), target.start({"y_mu": 2.0 * np.arange(4)}))
    mu, sigma, y = pt.dvectors(3)
    rows = pm.logp(pm.Normal.dist(mu, sigma), y[:, None])
    total = bh.likelihood.hmm_loglik(np.full(4, 0.25), 0.9 * np.eye(4) + 0.025, rows).sum()
    own = pytensor.function([mu, sigma, y], [total, *pt.grad(total, [mu, sigma])])
    found["one in your own model"] = partial(own, 2.0 * np.arange(4), np.ones(4), np.array(data["y"]))
    table = hazard_table.DwellTable([bh.dwell.Gamma()] * 2, pd.RangeIndex(2))
    found["a table of hazards"] = partial(table.evaluate, dict.fromkeys(table.parameters, np.full((50, 2), 9)), 50, 200)
    found["a table of hazards"]()
    return found


def run(options: Options) -> Iterator[str]:
    usual, columns = calls(n_rows := options.size(10_000)), dict[str, dict[str, float]]()
    for name, rewrite in REWRITES.items():
        with patch.object(rewrite, "fn", lambda *_: None):
            slower = {column: best_seconds(call) for column, call in calls(n_rows).items()}
        for column, seconds in slower.items():
            hazard_table._function.cache_clear()
            columns.setdefault(column, {})[name] = seconds / best_seconds(usual[column])
    yield grid("times as long without", columns)
