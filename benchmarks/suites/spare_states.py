"""How often the diagnosis names the states that a model has too many, and how often it names one that is real."""

import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import bayes_hmm as bh
from bayes_hmm.checks.redundancy import SPARE
from bayes_hmm.model import Model
from benchmarks.suites import Options
from benchmarks.table import Row

SEED = 2027
LENGTHS = 100, 300, 1000, 3000
NORMAL = bh.HMM(2, {"y": bh.Normal()})
STICKY = {"initial": [0.5, 0.5], "transition": [[0.92, 0.08], [0.12, 0.88]]}
RARE = {"initial": [0.5, 0.5, 0], "transition": [[0.9, 0.085, 0.015], [0.085, 0.9, 0.015], [0.125, 0.125, 0.75]]}


@dataclass(frozen=True)
class Truth:
    model: Model
    values: dict[str, Any]
    hard: bool = False
    """Whether a short record often holds no sign of one of the states."""

    def simulate(self, rows: int, rng: np.random.Generator) -> pd.DataFrame:
        truth = self.model.fix(**self.values)
        if not isinstance(self.model, bh.CTHMM):
            return truth.simulate(rows, random_seed=rng)
        visits = pd.DataFrame({"id": np.arange(rows) // 20, "t": rng.exponential(size=rows).cumsum()})
        return truth.simulate(like=visits, random_seed=rng)


TRUTHS = {
    "normal": Truth(NORMAL, STICKY | {"y_mu": [0, 3], "y_sigma": [1, 1.3]}),
    "counts": Truth(bh.HMM(2, {"y": bh.Poisson()}), STICKY | {"y_mu": [2, 8]}),
    "steps and angles": Truth(
        bh.HMM(2, {"step": bh.Gamma(), "angle": bh.VonMises()}),
        STICKY | {"step_mu": [1, 4], "step_sigma": [0.8, 2], "angle_mu": [3, 0], "angle_kappa": [0.5, 2]},
    ),
    "autoregression": Truth(
        bh.HMM(2, {"y": bh.Normal(ar=1)}), STICKY | {"y_mu": [0, 3], "y_sigma": [0.7, 1.5], "y_ar": [[0.5], [0.2]]}
    ),
    "HSMM": Truth(
        bh.HSMM(2, {"y": bh.Normal()}),
        {"initial": [0.5, 0.5], "y_mu": [0, 3], "y_sigma": 1, "dwell_mu": [6, 10], "dwell_alpha": 5},
    ),
    "CTHMM": Truth(
        bh.CTHMM(2, {"y": bh.Normal()}, sequence="id", time="t"),
        {"initial": [0.5, 0.5], "y_mu": [0, 3], "y_sigma": 1, "generator": 0.15},
    ),
    "means 1.5 sd apart": Truth(NORMAL, STICKY | {"y_mu": [0, 1.5], "y_sigma": 1}, hard=True),
    "equal means": Truth(NORMAL, STICKY | {"y_mu": 0, "y_sigma": [1, 3]}, hard=True),
    "a third state in 6% of rows": Truth(
        replace(NORMAL, states=3), RARE | {"y_mu": [0, 3, 7], "y_sigma": 1}, hard=True
    ),
}


def run(options: Options) -> Iterator[Row]:
    """Short records of the hard truths stand apart: a state that the data do not show looks like a spare one."""
    cases = list(product(TRUTHS, LENGTHS))
    short = [(name, rows) for name, rows in cases if TRUTHS[name].hard and rows == LENGTHS[0]]

    def counts(chosen: list[tuple[str, int]], extra: int, repeats: int) -> Any:
        runs = list(product(chosen, range(repeats)))[:: 10 if options.quick else 1]
        return np.array([named(fitted(*case, extra, repeat)) for case, repeat in runs])

    for extra, longest in ((1, 3000), (2, 1000)):
        found = counts([(name, rows) for name, rows in cases if rows <= longest], extra, 1)
        what, unit = f"states too many: {extra}; at least as many are named", f"fits of {len(found)}"
        yield Row(what, unit, (found >= extra).sum(), {}, 0.95 * len(found), more_is_better=True)
    for chosen, what in ((short, "hard truths in 100 rows"), ([c for c in cases if c not in short], "all others")):
        found = counts(chosen, 0, 3)
        yield Row(f"false alarms, {what}", f"fits of {len(found)}", (found > 0).sum(), {}, len(found) / 20)


def fitted(name: str, rows: int, extra: int, repeat: int) -> bh.Fit:
    truth, rng = TRUTHS[name], np.random.default_rng([SEED, list(TRUTHS).index(name), rows, extra, repeat])
    model = replace(truth.model, states=len(truth.model._state_names) + extra)
    with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
        fit = model.fit(truth.simulate(rows, rng), random_seed=rng, progressbar=False)
    print(f"{name}, {rows} rows, {extra} too many, repeat {repeat}: {fit.diagnose().kinds}", file=sys.stderr)
    return fit


def named(fit: bh.Fit) -> int:
    return sum(kind in SPARE for kind in fit.diagnose().kinds)
