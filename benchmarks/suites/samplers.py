"""What the sampler's settings are chosen from: the smallest effective sample size a second, tuning included."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import bayes_hmm as bh
from bayes_hmm.inference.modes import distinct_modes
from bayes_hmm.inference.nuts import run_nuts
from bayes_hmm.inference.runs import relabelled
from bayes_hmm.inference.sampling import SamplerOptions
from bayes_hmm.inference.search.rounds import search
from benchmarks import workloads
from benchmarks.posteriors import smallest_ess
from benchmarks.suites import Options
from benchmarks.table import grid
from benchmarks.timing import timed

NORMAL = {"y": bh.Normal()}
CHOICES: dict[str, tuple[dict[str, Any], bool]] = {
    "the defaults": ({}, True),
    "always low-rank adaptation": ({}, False),
    "`tune=150`": ({"tune": 150}, True),
    "`tune=1000`": ({"tune": 1000}, True),
    "`target_accept=0.7`": ({"target_accept": 0.7}, True),
    "`target_accept=0.9`": ({"target_accept": 0.9}, True),
}
"""Each row's changes to `SamplerOptions`, and whether it may sample along the axes of the normal approximation."""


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
        target = model.build(frame).built_from[1]
        peaks = search(target, None, rng, race=True, shown=False)
        symmetry = target.symmetry(peaks[0].x)
        mode, columns[name] = distinct_modes(target, peaks, symmetry)[0], {}
        for choice, (changes, whiten) in CHOICES.items():
            sample = partial(run_nuts, target, mode, replace(SamplerOptions(), **changes), rng, whiten=whiten)
            runs = [timed(sample) for _ in range(1 if options.quick else 3)]
            rates = [smallest_ess([relabelled(target, mode, symmetry, run).x]) / seconds for run, seconds in runs]
            columns[name][choice] = float(np.median(rates))
    yield grid("ESS a second", columns)
