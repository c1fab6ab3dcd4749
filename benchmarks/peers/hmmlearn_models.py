"""hmmlearn's Gaussian HMM."""

import numpy as np
from hmmlearn.hmm import GaussianHMM

from benchmarks.workloads import Workload


def fixed(workload: Workload) -> dict[str, GaussianHMM]:
    """The true model in each of the two implementations."""
    models = {}
    for implementation in ("scaling", "log"):
        model = GaussianHMM(workload.states, implementation=implementation)
        model.startprob_, model.transmat_ = workload.initial, workload.dynamics[0]
        model.means_, model.covars_ = workload.mu[:, None], workload.sigma[:, None] ** 2
        models[f"hmmlearn ({implementation})"] = model
    return models


def maximum(column: np.ndarray, states: int, starts: int) -> float:
    """The best log-likelihood that EM reaches from its own starts, in the faster implementation."""
    models = (GaussianHMM(states, n_iter=1000, implementation="scaling", random_state=seed) for seed in range(starts))
    return max(model.fit(column).score(column) for model in models)
