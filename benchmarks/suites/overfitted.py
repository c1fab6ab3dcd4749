"""How often a default fit with one or two states too many converges, and whether a long Gibbs run agrees with it."""

import sys
import warnings
from collections.abc import Iterator

import numpy as np

import bayes_hmm as bh
from bayes_hmm.results import mixing
from benchmarks.peers import gibbs
from benchmarks.posteriors import unlabelled
from benchmarks.problems import chain
from benchmarks.suites import Options
from benchmarks.table import Row

ROWS = (100, 200, 500, 1000, 3000)
STATES = ((2, 3), (2, 4), (3, 4), (3, 5))
"""The true number, and the number that is fitted."""
ABOUT_THE_SAMPLER = {"r_hat", "ess", "divergences", "bfmi", "tree_depth", "distinct_modes"}
GIBBS_WORK, FAR = 2.5e7, 4.5
"""The rows that each of Gibbs's chains sweeps over, and a difference in standard errors that is beyond chance."""


def series(seed: int) -> tuple[int, np.ndarray]:
    """The number of states to fit, and the observations."""
    rng, (true, fitted) = np.random.default_rng([16, seed]), STATES[seed % len(STATES)]
    emissions = {"y_mu": rng.uniform(2, 4, true).cumsum(), "y_sigma": rng.uniform(0.6, 1.2, true)}
    truth = bh.HMM(true, {"y": bh.Normal()}).fix(**chain(rng, true), **emissions)
    return fitted, truth.simulate(ROWS[seed % len(ROWS)], random_seed=rng)["y"].to_numpy()


def distance(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest difference, in standard errors, between the shares of draws below three quantiles of each entry."""
    cuts, worst = np.quantile(np.concatenate(theirs), [0.1, 0.5, 0.9], axis=0), 0.0
    for level, row in zip((0.1, 0.5, 0.9), cuts, strict=True):
        for entry, cut in enumerate(row):
            below = [1.0 * (draws[..., entry] < cut) for draws in (ours, theirs)]
            variance = level * (1 - level) * sum(1 / mixing.effective_size(own) for own in below)
            worst = max(worst, abs(below[0].mean() - below[1].mean()) / variance**0.5)
    return worst


def outcome(seed: int, work: float) -> tuple[bool, bool]:
    states, y = series(seed)
    with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
        fit = bh.HMM(states, {"y": bh.Normal()}).fit(y, random_seed=seed, progressbar=False)
    ours, found = unlabelled(fit.posterior), ABOUT_THE_SAMPLER & set(fit.diagnose().kinds)
    sweeps = int(work / len(y))
    theirs = unlabelled(gibbs.sample(y, states, fit.priors, sweeps, thin=max(sweeps // 5000, 1), seed=seed))
    r_hat, far = mixing.by_entry(mixing.bulk_and_r_hat, ours)[:, 1].max(), distance(ours, theirs)
    print(f"series {seed}, {states} states, {len(y)} rows: R-hat {r_hat:.4f}, {far:.1f} se, {found}", file=sys.stderr)
    return bool(r_hat < 1.01 and not found), far < FAR


def run(options: Options) -> Iterator[Row]:
    count = options.size(40)
    converged, agreeing = np.sum([outcome(seed, GIBBS_WORK) for seed in range(count)], axis=0)
    what, unit = "one or two states too many, 100 to 3,000 rows", f"fits of {count}"
    yield Row(f"{what}: R-hat < 1.01, and no finding about the sampler", unit, converged, {}, 0.95 * count, True)
    yield Row(f"{what}: agrees with a long Gibbs run", unit, agreeing, {}, 0.95 * count, True)
