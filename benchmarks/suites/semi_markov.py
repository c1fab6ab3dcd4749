"""A semi-Markov model's value and gradient, normal emissions included."""

from collections.abc import Iterator
from functools import partial

from bayes_hmm.likelihood import hsmm_loglik
from benchmarks import workloads
from benchmarks.graphs import measure_gradient
from benchmarks.peers import jax_scans
from benchmarks.suites import Options
from benchmarks.table import Row, per_row


def run(options: Options) -> Iterator[Row]:
    rows = options.size(10_000)
    for ages, target in ((30, 10), (100, 20), (300, 20)):
        workload = workloads.semi_markov(3, rows, ages)
        expected, ours = measure_gradient(workload, partial(hsmm_loglik, start="entry"))
        peers = {"JAX scan": jax_scans.semi_markov_seconds(workload, expected)}
        yield per_row(f"HSMM gradient, 3 states, {ages} ages", rows, ours, peers, target)
