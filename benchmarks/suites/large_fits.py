"""Whole analyses that must finish, and converge, within minutes."""

from collections.abc import Iterator

import bayes_hmm as bh
from benchmarks.suites import Options
from benchmarks.table import Row
from benchmarks.timing import timed
from case_studies.rest_activity import run as activity

QUIET = {"random_seed": 1, "progressbar": False}


def converged(what: str, fit: bh.Fit, seconds: float) -> Iterator[Row]:
    yield Row(what, "s", seconds, {}, 600)
    yield Row(what, "largest R-hat", fit.summary(list(fit.posterior))["r_hat"].max(), {}, 1.01)


def rest_and_activity(options: Options) -> Iterator[Row]:
    data = activity.load()
    data = data[: options.size(len(data))]
    fit, seconds = timed(lambda: activity.MODELS["hsmm"].fit(data, draws=500, **QUIET))
    yield from converged(f"activity HSMM, {len(data):,} rows, 4 x 500 draws", fit, seconds)
    fit.check_durations(draws=20)  # compiles
    yield Row("its duration check, 500 draws", "s", timed(fit.check_durations)[1], {}, 20)


def study(options: Options) -> Iterator[Row]:
    chain = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]]}
    truth, fits = bh.HMM(2, {"y": bh.Normal()}).fix(**chain, y_mu=[0, 2], y_sigma=1), options.size(200)
    seconds = timed(lambda: bh.studies.label_switching(truth, [300], fits, **QUIET))[1]
    yield Row(f"a study of {fits} default fits, 2 states, 300 rows, every method", "s", seconds, {}, 180)


def run(options: Options) -> Iterator[Row]:
    for case in (rest_and_activity, study):
        yield from case(options)
