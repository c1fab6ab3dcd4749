"""The whole default fit beside a Gibbs sampler's sweeps alone, in effective draws a second of CPU."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import bayes_hmm as bh
from benchmarks import workloads
from benchmarks.peers import gibbs
from benchmarks.posteriors import smallest_ess, unlabelled
from benchmarks.suites import Options
from benchmarks.table import Row
from benchmarks.timing import check_posterior

CASES = {(4, 4, 10_000): (2_000, 2), (3, 2, 2_000): (25_000, 5), (4, 2, 2_000): (25_000, 5)}
"""By the states fitted, the true states and the rows: the sweeps of each of Gibbs's chains, and the ratio aimed at."""
SERIES = 3


def rate(sample: Callable[[], Any]) -> tuple[np.ndarray, float]:
    start = time.process_time()
    draws = sample()
    seconds = time.process_time() - start
    return unlabelled(draws), smallest_ess([unlabelled(draws)]) / seconds


def both(states: int, y: np.ndarray, sweeps: int, seed: int) -> tuple[float, float]:
    model = bh.HMM(states, {"y": bh.Normal()})
    with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
        priors = model.fit(y, draws=20, tune=20, random_seed=0, progressbar=False).priors  # compiles
        draws, ours = rate(lambda: model.fit(y, random_seed=seed, progressbar=False).posterior)
    gibbs.sample(y, states, priors, 20)
    others, theirs = rate(lambda: gibbs.sample(y, states, priors, sweeps, seed=seed))
    check_posterior(others.mean(axis=(0, 1)), draws)
    print(f"{states} states, series {seed}: {ours:.0f} and {theirs:.0f}", file=sys.stderr)
    return ours, theirs


def run(options: Options) -> Iterator[Row]:
    for (states, true, rows), (sweeps, target) in CASES.items():
        series = [workloads.hmm(true, options.size(rows), seed=seed).y[0] for seed in range(SERIES)]
        ours, theirs = np.exp(np.log([both(states, y, sweeps, seed) for seed, y in enumerate(series)]).mean(axis=0))
        what = f"default `fit`, {states} states fitted to {true}, {len(series[0]):,} rows"
        yield Row(what, "ESS a CPU second", ours, {"Gibbs": theirs}, target, more_is_better=True)
