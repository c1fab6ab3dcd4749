"""How often `check_durations` flags an HMM of records with negative-binomial dwells, and passes the right model."""

import math
import sys
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

import bayes_hmm as bh
from benchmarks.suites import Options
from benchmarks.table import Row

ROWS, SHAPE, MEAN, SEPARATION = 2_000, 5, 15, 3.0
BURN_IN = 1_000  # rows dropped, so that a record opens in equilibrium


def run(options: Options) -> Iterator[Row]:
    count, emissions = options.size(100), {"y": bh.Normal()}
    records = f"records of {count}"
    flagged = count - passes(bh.HMM(2, emissions), count)
    what = "`check_durations` flags an HMM fitted to negative-binomial dwells, 2,000 rows"
    yield Row(what, records, flagged, {}, target=math.ceil(0.95 * count), more_is_better=True)
    passed = passes(bh.HSMM(2, emissions, dwell=bh.dwell.NegativeBinomial()), count)
    what = "`check_durations` passes the negative-binomial HSMM fitted to the same records"
    yield Row(what, records, passed, {}, target=math.ceil(0.9 * count), more_is_better=True)


def record(seed: int) -> pd.DataFrame:
    """Made without the package, so that a fault in its own simulation would show."""
    rng = np.random.default_rng(seed)
    dwells = 1 + rng.negative_binomial(SHAPE, SHAPE / (SHAPE + MEAN - 1), ROWS + BURN_IN)
    states = np.repeat(np.arange(len(dwells)) % 2, dwells)[BURN_IN : BURN_IN + ROWS]
    return pd.DataFrame({"y": rng.normal(SEPARATION * states)})


def passes(model: bh.HMM | bh.HSMM, count: int) -> int:
    """The check uses 500 draws, so the fits take no more."""
    passed = 0
    for seed in range(count):
        with warnings.catch_warnings(action="ignore", category=bh.FitWarning):  # about runs this short
            fit = model.fit(record(seed), chains=2, draws=250, tune=200, random_seed=seed, progressbar=False)
        check = fit.check_durations(random_seed=count + seed)
        print(f"{type(model).__name__}, seed {seed}: p = {check.p_value:.3f}", file=sys.stderr)
        passed += check.ok
    return passed
