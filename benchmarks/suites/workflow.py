"""What follows a fit, in gradients for each draw used; and what covariates add to a gradient."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import bayes_hmm as bh
from bayes_hmm.results.scores import pointwise
from benchmarks import workloads
from benchmarks.suites import Options
from benchmarks.table import Row
from benchmarks.timing import best_seconds

DRAWS = 200
EMISSIONS = {"y": bh.Normal()}


def gradient_seconds(model: Any, frame: pd.DataFrame, fit: bh.Fit | None = None) -> float:
    """One gradient of the log posterior as the sampler calls it, at a draw of `fit` or at a start."""
    target = model._target(frame)
    x = target.start({"y_mu": [0, 2, 4, 6], "y_sigma": 1})
    if fit is not None:
        target = type(target)(fit._bound, fit._data())
        x = target.unconstrain(fit._draws()[0])
    return best_seconds(partial(target.density(), x))


def run(options: Options) -> Iterator[Row]:
    y = workloads.hmm(4, options.size(10_000)).y[0]
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": y, "t": rng.uniform(0.5, 1.5, len(y)).cumsum(), "x": rng.normal(size=len(y))})
    for model in (bh.HMM(4, EMISSIONS), bh.HSMM(4, EMISSIONS), bh.CTHMM(4, EMISSIONS, time="t")):
        with warnings.catch_warnings(action="ignore", category=bh.FitWarning):  # so few draws cannot converge
            fit = model.fit(frame, draws=DRAWS // 4, tune=100, starts=4, random_seed=1, progressbar=False)
        ahead = {"future": {"t": frame["t"].iloc[-1] + np.arange(1, 11)}} if model.time else {"steps": 10}
        calls: dict[str, tuple[Callable[[], object], float]] = {
            "`smooth`": (fit.smooth, 1.5),
            "`sample_paths`": (fit.sample_paths, 1.5),
            "`forecast`": (partial(fit.forecast, **ahead), 1.5),
            "LOO terms": (partial(pointwise, fit._draws(), fit._data(), "row"), 1.5),
            "`check_durations`": (partial(fit.check_durations, draws=DRAWS), 4),
        }
        gradient = gradient_seconds(model, frame, fit)
        for name, (call, most) in calls.items():
            what = f"{name}, `{type(model).__name__}`, 4 states, {len(y):,} rows"
            yield Row(what, "gradients a draw", best_seconds(call, 2) / DRAWS / gradient, {}, most)

    constant = gradient_seconds(bh.HMM(4, EMISSIONS), frame)
    for what, x in (("a continuous covariate", frame["x"]), ("a covariate with 24 values", np.arange(len(y)) % 24)):
        varying = gradient_seconds(bh.HMM(4, EMISSIONS, transitions="~ x"), frame.assign(x=x))
        yield Row(f"gradient with {what} on the transitions", "constant gradients", varying / constant, {}, 4)
