"""How often the error of the marginal likelihood covers the truth, and its time beside that of the fit."""

import sys
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pymc as pm

import bayes_hmm as bh
from benchmarks.suites import Options
from benchmarks.table import Row
from benchmarks.timing import timed

SHORT = pd.DataFrame({"count": [0, 1, 0, 7, 9, 6, 1, 0, 2, 8, 1, 0]})
EXACT = {2: -28.664484, 3: -28.236211, 4: -28.061449}
"""By the number of states, from a sum over all paths with the parameters integrated out."""


def outcome(states: int, seed: int) -> tuple[float, float, float]:
    """The error, the error that is claimed, and the time as a share of the fit's."""
    priors = {"count_mu": pm.Gamma.dist(2, 0.5), "transition": pm.Dirichlet.dist(1 + 3 * np.eye(states))}
    model = bh.HMM(states, {"count": bh.Poisson()}, priors=priors)
    with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
        fit, fitting = timed(lambda: model.fit(SHORT, random_seed=seed, progressbar=False))
    found, seconds = timed(lambda: fit.marginal_likelihood(random_seed=seed))
    return found.log - EXACT[states], found.se, seconds / fitting


def run(options: Options) -> Iterator[Row]:
    count = options.size(40)
    errors, claimed, times = np.transpose([outcome(states, seed) for states in EXACT for seed in range(count)])
    print(f"Errors in standard errors: {(errors / claimed).reshape(-1, count).std(axis=1)}", file=sys.stderr)
    what, unit = "marginal likelihood, 2 to 4 states", f"fits of {len(errors)}"
    yield Row(
        f"{what}: within 1.96 errors of the truth",
        unit,
        np.sum(np.abs(errors) < 1.96 * claimed),
        {},
        0.91 * len(errors),
        True,
    )
    yield Row(f"{what}: the largest error", "log units", np.abs(errors).max(), {}, 0.1)
    yield Row(f"{what}: the median time", "share of the fit's", np.median(times), {}, 1)
