"""Continuous time: a gradient with every gap different, and whole fits to the cav data.

The data are cav/cav.csv in the folder that BAYES_HMM_REFERENCE names: msm's `cav`, with `PTNUM` as `subject`.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pytensor

import bayes_hmm as bh
from bayes_hmm.likelihood import ctmc_loglik
from benchmarks import workloads
from benchmarks.graphs import measure_gradient
from benchmarks.peers import CHAINS, jax_scans, msm, stan
from benchmarks.posteriors import smallest_ess
from benchmarks.suites import Options
from benchmarks.table import Row, per_row
from benchmarks.timing import best_seconds, check_posterior, timed

# The moves that can happen, counted from 0, in the order of the Stan program's rates.
MOVES = [(0, 1), (0, 3), (1, 2), (1, 3), (2, 3)]


def run(options: Options) -> Iterator[Row]:
    yield gradient(options.size(10_000))
    if "BAYES_HMM_REFERENCE" not in os.environ:
        print("The cav fits are left out: BAYES_HMM_REFERENCE is not set.", file=sys.stderr)
        return
    path = Path(os.environ["BAYES_HMM_REFERENCE"]) / "cav" / "cav.csv"
    yield maximum_likelihood(path, repeats=1 if options.quick else 3)
    yield posterior(pd.read_csv(path), options.peer_draws)


def cav_model(visits: pd.DataFrame) -> tuple[bh.CTHMM, pd.DataFrame]:
    """A stage may be misread as its neighbour. A first visit and a death are certain, so have no reading."""
    dead = visits.state == 4
    frame = visits.assign(
        reading=(visits.state - 1).mask(dead | (visits.firstobs == 1)), status=(visits.state - 1).where(dead)
    )
    readable = [(0, 0), (0, 1), (1, 0), (1, 1), (1, 2), (2, 1), (2, 2)]
    model = bh.CTHMM(
        4,
        {"reading": bh.Categorical(allowed=readable)},
        time="years",
        sequence="subject",
        allowed=MOVES,
        exact=[3],
        known="status",
        initial=[1, 0, 0, 0],
    )
    return model, frame


def gradient(rows: int) -> Row:
    workload, times = workloads.continuous(4, rows)
    shared = pytensor.shared(times)
    expected, ours = measure_gradient(
        workload,
        lambda initial, generator, log_emission: ctmc_loglik(initial, generator, shared, log_emission),
    )
    peers = {
        "JAX uniformised": jax_scans.uniformised_seconds(workload, times, expected),
        "JAX expm": jax_scans.expm_seconds(workload, times, expected),
    }
    return per_row("CTHMM gradient, 4 states, distinct gaps", rows, ours, peers, target=5)


def maximum_likelihood(path: Path, repeats: int) -> Row:
    model, frame = cav_model(pd.read_csv(path))
    maximum = float(model.fit_mle(frame, random_seed=1).log_likelihood().sum())
    their_maximum, theirs = msm.fit_cav(path, repeats)
    np.testing.assert_allclose(their_maximum, maximum, rtol=0, atol=1e-2, err_msg="The maxima differ.")
    ours = best_seconds(lambda: model.fit_mle(frame, random_seed=1), repeats)
    return Row("cav, `fit_mle`", "s", ours, {"msm": theirs}, target=3)


def posterior(visits: pd.DataFrame, peer_draws: int) -> Row:
    model, frame = cav_model(visits)
    model.fit(frame, random_seed=0, progressbar=False)  # compiles
    fit, seconds = timed(lambda: model.fit(frame, random_seed=1, progressbar=False))
    generator = fit.idata.posterior["generator"].values
    ours = smallest_ess([generator, fit.idata.posterior["reading_p"].values]) / seconds
    draws, stan_seconds = stan.sample_cav(visits, chains=CHAINS, draws=peer_draws)
    check_posterior(stan.means(draws, "rate"), generator[:, :, *np.transpose(MOVES)])
    peers = {"Stan": smallest_ess(draws.values()) / stan_seconds}
    return Row("cav, default `fit`", "ESS a second", ours, peers, target=30, more_is_better=True)
