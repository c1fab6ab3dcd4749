"""A 3-state fit to the 107 earthquake counts, where setting up is nearly the whole cost."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import bayes_hmm as bh
from benchmarks.peers import isolated, pymc_scan, stan
from benchmarks.suites import Options
from benchmarks.table import Row
from benchmarks.timing import best_seconds, check_posterior, timed

STATES = 3
SCRIPT = f"""
import bayes_hmm as bh
bh.HMM({STATES}, {{"count": bh.Poisson()}}).fit(bh.datasets.earthquakes(), random_seed=1, progressbar=False)
"""


def run(options: Options) -> Iterator[Row]:
    repeats = 1 if options.quick else 3
    frame = bh.datasets.earthquakes()
    counts = frame["count"].to_numpy()
    model = bh.HMM(STATES, {"count": bh.Poisson()})

    def fit(data: pd.DataFrame) -> bh.Fit:
        return model.fit(data, random_seed=1, progressbar=False)

    rates = fit(frame).idata.posterior["count_mu"].values
    check_posterior(pymc_scan.posterior_means(counts, STATES), rates)

    with TemporaryDirectory() as folder:
        env = {"PYTENSOR_FLAGS": f"base_compiledir={folder}/pytensor", "NUMBA_CACHE_DIR": f"{folder}/numba"}
        ours = partial(subprocess.run, [sys.executable, "-c", SCRIPT], env=os.environ | env, check=True)
        cold = timed(ours)[1]
        stan_means, stan_seconds = timed(lambda: compile_and_run_stan(counts, Path(folder)))
        check_posterior(stan_means, rates)
        yield Row("earthquakes, whole process, cold cache", "s", cold, {"Stan": stan_seconds}, target=1)

        python = Path(sys.executable)
        scan = partial(isolated.call, "pymc_scan:posterior_means", counts, STATES, python=python, env=env)
        scan()  # warms its cache
        warm, peers = best_seconds(ours, repeats), {"PyMC scan": best_seconds(scan, repeats)}
        yield Row("earthquakes, whole process, warm cache", "s", warm, peers, target=2)

    def refit_seconds(refit: Callable[[pd.DataFrame], object]) -> float:
        """Each run gets data of a length that this process has not met."""
        return min(timed(partial(refit, frame.iloc[: -5 * run]))[1] for run in range(1, repeats + 1))

    peers = {"PyMC scan": refit_seconds(lambda data: pymc_scan.posterior_means(data["count"].values, STATES))}
    yield Row("earthquakes, refit on new data in one process", "s", refit_seconds(fit), peers, target=5)


def compile_and_run_stan(counts: np.ndarray, folder: Path) -> np.ndarray:
    """The posterior means of the rates, from four chains as in a default fit."""
    binary = stan.build("poisson", folder)
    data = {"K": STATES, "T": len(counts), "y": counts}
    start = {"mu": np.quantile(counts, np.linspace(0.2, 0.8, STATES))}
    return stan.means(stan.sample(binary, data, start, chains=4, draws=1000)[0], "mu")
