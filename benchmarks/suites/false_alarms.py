"""How often the diagnosis warns of a fit that is fine, and how often it catches one that is not."""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import bayes_hmm as bh
from benchmarks.suites import Options
from benchmarks.table import Row

SAMPLING = {"r_hat", "ess", "divergences", "tree_depth", "bfmi", "distinct_modes"}


def run(options: Options) -> Iterator[Row]:
    count = options.size(60)
    for draws in (400, 1000):
        warned = sum(bool(problems(seed, draws=draws)) for seed in range(count))
        yield Row(f"warnings on a right model, 300 rows, {draws} draws", f"fits of {count}", warned, {}, count / 20)
    count = options.size(20)
    caught = sum(bool(SAMPLING & problems(seed, draws=400, tune=5)) for seed in range(count))
    yield Row("warnings after 5 tuning steps", f"fits of {count}", caught, {}, 0.9 * count, more_is_better=True)


def problems(seed: int, **settings: Any) -> set[str]:
    rng, model = np.random.default_rng(seed), bh.HMM(2, {"y": bh.Normal()})
    leave = rng.uniform(0.05, 0.25, 2)
    truth = model.fix(
        initial=[0.5, 0.5],
        transition=[[1 - leave[0], leave[0]], [leave[1], 1 - leave[1]]],
        y_mu=[0, rng.uniform(2.5, 4)],
        y_sigma=rng.uniform(0.7, 1.2, 2),
    )
    with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
        fit = model.fit(truth.simulate(300, random_seed=rng), random_seed=rng, progressbar=False, **settings)
    found, table = {finding.kind for finding in fit.diagnose() if finding.problem}, fit.summary()
    ess = table[["ess_bulk", "ess_tail"]].min(axis=None)
    print(f"seed {seed}, {settings}: R-hat {table['r_hat'].max():.3f}, ESS {ess:.0f} {sorted(found)}", file=sys.stderr)
    return found
