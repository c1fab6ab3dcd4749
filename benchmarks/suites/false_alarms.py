"""How often the diagnosis warns of a fit that is fine, and how often it passes one that is not."""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import bayes_hmm as bh
from benchmarks.suites import Options
from benchmarks.table import Row


def run(options: Options) -> Iterator[Row]:
    count = options.size(60)
    for draws in (400, 1000):
        warned = sum(not fitted(seed, draws=draws).diagnose().ok for seed in range(count))
        yield Row(f"warnings on a right model, 300 rows, {draws} draws", f"fits of {count}", warned, {}, count / 20)
    count = options.size(20)
    missed = sum(misleads(seed) for seed in range(count))
    yield Row("wrong posteriors without a warning, after 5 tuning steps", f"fits of {count}", missed, {}, 0)


def misleads(seed: int) -> bool:
    """Whether a hardly tuned fit passes, with a mean or a spread that is off by a quarter of a standard deviation."""
    hasty, careful = fitted(seed, draws=400, tune=5), fitted(seed).summary()
    errors = (hasty.summary() - careful)[["mean", "sd"]].abs().div(careful["sd"], axis=0)
    return hasty.diagnose().ok and bool(errors.max(axis=None) > 0.25)


def fitted(seed: int, **settings: Any) -> bh.Fit:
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
    found, table = fit.diagnose().kinds, fit.summary()
    ess = table[["ess_bulk", "ess_tail"]].min(axis=None)
    print(f"seed {seed}, {settings}: R-hat {table['r_hat'].max():.3f}, ESS {ess:.0f} {found}", file=sys.stderr)
    return fit
