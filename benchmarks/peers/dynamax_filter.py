"""dynamax's filter under `jax.grad`. Runs in the peers' environment."""

from dynamax.hidden_markov_model import hmm_filter

from benchmarks.peers import jax_scans
from benchmarks.timing import Evaluation
from benchmarks.workloads import Workload


def gradient_seconds(workload: Workload, expected: Evaluation) -> float:
    return jax_scans.gradient_seconds(workload, expected, lambda *arrays: hmm_filter(*arrays).marginal_loglik)
