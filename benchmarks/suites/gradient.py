"""An HMM's value and gradient, normal emissions included.

The ratios depend on the length: at 4 states dynamax is about ten times quicker a row up to 2,000 rows
than at 10,000, so `--quick` ranks the peers differently.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pytensor

from bayes_hmm.likelihood import hmm_loglik
from benchmarks import workloads
from benchmarks.graphs import measure_gradient
from benchmarks.peers import isolated, pytensor_scan, stan
from benchmarks.suites import Options
from benchmarks.table import Row, per_row


def run(options: Options) -> Iterator[Row]:
    rows, sequences = options.size(10_000), options.size(100_000)
    for states in (4,) if options.quick else (2, 4, 8, 16, 32, 64):
        yield compare(f"{states} states", workloads.hmm(states, rows), target=10 if states <= 8 else 4)
    yield compare(f"4 states, {sequences:,} sequences of 5", workloads.hmm(4, 5, sequences=sequences), target=10)
    yield compare("4 states, time-varying", workloads.hmm(4, rows, varying=True), target=10)
    yield compare("32 states, banded", workloads.hmm(32, rows, banded=True), target=10)


def compare(what: str, workload: workloads.Workload, target: float) -> Row:
    sequences, rows = workload.y.shape
    lengths = pytensor.shared(np.full(sequences, rows)) if sequences > 1 else None
    expected, ours = measure_gradient(workload, partial(hmm_loglik, lengths=lengths))
    peers = {
        "Stan": stan.gradient_seconds(workload, expected),
        "PyTensor scan": pytensor_scan.gradient_seconds(workload, expected),
        "dynamax": isolated.call("dynamax_filter:gradient_seconds", workload, expected),
    }
    if workload.states <= 8:
        peers["pymc-extras"] = isolated.call("extras:gradient_seconds", workload, expected)
    return per_row(f"HMM gradient, {what}", workload.y.size, ours, peers, target)
