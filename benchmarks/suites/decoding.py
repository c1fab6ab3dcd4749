"""Smoothing, Viterbi and maximum likelihood through the model layer, beside hmmlearn."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import bayes_hmm as bh
from benchmarks import workloads
from benchmarks.peers import hmmlearn_models
from benchmarks.suites import Options
from benchmarks.table import Row, per_row
from benchmarks.timing import best_seconds

STARTS = 10


def run(options: Options) -> Iterator[Row]:
    workload = workloads.hmm(4, options.size(100_000))
    model = bh.HMM(workload.states, {"y": bh.Normal()})
    frame = pd.DataFrame({"y": workload.y[0]})
    column = workload.y.T

    fixed = model.fix(**workload.named)
    peer_models = hmmlearn_models.fixed(workload)
    for method, their_method in (("smooth", "predict_proba"), ("viterbi", "predict")):
        ours = partial(getattr(fixed, method), frame)
        peers = {}
        for name, peer in peer_models.items():
            theirs = partial(getattr(peer, their_method), column)
            np.testing.assert_allclose(theirs(), ours(), atol=1e-6, err_msg=f"The results of {method} differ.")
            peers[name] = best_seconds(theirs)
        yield per_row(f"`{method}`, 4 states, {len(frame):,} rows", len(frame), best_seconds(ours), peers, 2)

    ours = partial(model.fit_mle, frame, starts=STARTS, random_seed=1)
    theirs = partial(hmmlearn_models.maximum, column, workload.states, STARTS)
    maximum = float(ours().log_likelihood().sum())
    np.testing.assert_allclose(theirs(), maximum, rtol=0, atol=0.1, err_msg="The maxima differ.")
    what = f"`fit_mle`, 4 states, {len(frame):,} rows, {STARTS} starts"
    yield Row(what, "s", best_seconds(ours, 2), {"hmmlearn": best_seconds(theirs, 2)}, target=5)
