"""Ten times the work, a million rows, and relabelling at scale."""

import json
import subprocess
import sys
import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import softmax

import bayes_hmm as bh
from bayes_hmm.results.labelling import stephens_permutations
from benchmarks import workloads
from benchmarks.suites import Options
from benchmarks.table import Row
from benchmarks.timing import best_seconds, timed

QUIET = {"random_seed": 1, "progressbar": False}
MILLION = """
import json, resource, sys, time
import bayes_hmm as bh
from benchmarks import workloads
y = workloads.hmm(4, int(sys.argv[1])).y[0]
began = time.perf_counter()
bh.HMM(4, {"y": bh.Normal()}).fit(y, draws=100, tune=100, starts=4, random_seed=1, progressbar=False).smooth()
print(json.dumps([resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, time.perf_counter() - began]))
"""


def run(options: Options) -> Iterator[Row]:
    rows = options.size(100_000)
    frame = pd.DataFrame({"y": workloads.hmm(4, rows).y[0], "id": np.arange(rows) // 20})
    single, split = (bh.HMM(4, {"y": bh.Normal()}, sequence=column) for column in (None, "id"))
    for model in (single, split):
        model.fit(frame[:1000], draws=200, **QUIET)  # compiles
    fit, long = timed(partial(single.fit, frame, **QUIET))
    short = timed(partial(single.fit, frame[: rows // 10], **QUIET))[1]
    yield Row(f"default `fit`, {rows:,} rows against a tenth", "times as long", long / short, {}, 12)
    many, few = (timed(partial(split.fit, frame[:n], draws=200, **QUIET))[1] for n in (rows, rows // 10))
    yield Row(f"`fit`, {rows // 20:,} sequences against a tenth", "times as long", many / few, {}, 12)
    more, fewer = (best_seconds(partial(fit.smooth, draws=n), 2) for n in (1000, 100))
    yield Row("`smooth`, 1,000 draws against a tenth", "times as long", more / fewer, {}, 12)

    relabel = partial(stephens_permutations, fit._draws(), fit._data(), fit.symmetry)
    what, seconds = f"relabelling 4,000 draws of {rows:,} rows", timed(relabel)[1]
    yield Row(what, "share of the rest of the fit", seconds / (long - seconds), {}, 0.2)
    tracemalloc.start()
    relabel()
    yield Row(what, "GB", tracemalloc.get_traced_memory()[1] / 2**30, {}, 1)
    tracemalloc.stop()

    rng = np.random.default_rng(0)
    p = softmax(2 * np.eye(4)[rng.integers(4, size=1000)] + rng.normal(size=(1000, 1000, 4)), axis=-1)
    p = np.take_along_axis(p, rng.permuted(np.tile(np.arange(4), (1000, 1, 1)), axis=-1), axis=-1)
    peer = {"label.switching, on record": 2.37}
    yield Row("`stephens`, 1,000 x 1,000 x 4", "s", best_seconds(partial(bh.relabel.stephens, p)), peer, 50)

    output = subprocess.run([sys.executable, "-c", MILLION, str(10 * rows)], check=True, stdout=subprocess.PIPE).stdout
    gigabytes, seconds = json.loads(output)
    yield Row(f"{10 * rows:,} rows: fit (400 draws), relabel and smooth, in {seconds:.0f} s", "GB", gigabytes, {}, 2)
