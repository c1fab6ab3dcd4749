"""What the sampler's settings are chosen from: the smallest effective sample size a second of a whole fit."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import bayes_hmm as bh
from benchmarks import workloads
from benchmarks.suites import Options
from benchmarks.table import grid
from benchmarks.timing import timed

NORMAL = {"y": bh.Normal()}
CHOICES: dict[str, dict[str, Any]] = {
    "the defaults": {},
    "`tune=150`": {"tune": 150},
    "`tune=1000`": {"tune": 1000},
    "`target_accept=0.7`": {"target_accept": 0.7},
    "`target_accept=0.95`": {"target_accept": 0.95},
}


def cases() -> dict[str, tuple[Any, pd.DataFrame]]:
    timed_rows, times = workloads.continuous(3, 2000)
    return {
        "earthquakes": (bh.HMM(3, {"count": bh.Poisson()}), bh.datasets.earthquakes()),
        "4 states": (bh.HMM(4, NORMAL), pd.DataFrame({"y": workloads.hmm(4, 5000).y[0]})),
        "HSMM": (bh.HSMM(3, NORMAL), pd.DataFrame({"y": workloads.semi_markov(3, 2000, 40).y[0]})),
        "CTHMM": (bh.CTHMM(3, NORMAL, time="t"), pd.DataFrame({"y": timed_rows.y[0], "t": times})),
    }


def run(options: Options) -> Iterator[str]:
    rng, columns = np.random.default_rng(0), dict[str, dict[str, float]]()
    for name, (model, frame) in cases().items():
        model.fit(frame, random_seed=rng, progressbar=False)  # compiles
        columns[name] = {}
        for choice, changes in CHOICES.items():
            fit = partial(model.fit, frame, random_seed=rng, progressbar=False, **changes)
            runs = [timed(fit) for _ in range(1 if options.quick else 3)]
            rates = [run.summary()["ess_bulk"].min() / seconds for run, seconds in runs]
            columns[name][choice] = float(np.median(rates))
    yield grid("ESS a second", columns)
