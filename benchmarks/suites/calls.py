"""Every public call, for each kind of model and on four shapes of data, in milliseconds. This table has no peers."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt

import bayes_hmm as bh
from bayes_hmm.likelihood import ctmc_loglik, hazards, hmm_loglik, hsmm_loglik
from benchmarks import workloads
from benchmarks.suites import Options
from benchmarks.table import grid
from benchmarks.timing import best_seconds, timed

SHAPES = {"small": (3, 1, 150), "long": (3, 1, 30_000), "many": (3, 6000, 5), "wide": (10, 1, 3000)}
"""States, sequences, and rows in each."""
DRAWS = 200
AGES = 60

type Calls = Iterator[tuple[str, Callable[[], object]]]


def run(options: Options) -> Iterator[str]:
    columns = {}
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
        for kind in ("HMM", "HSMM", "CTHMM"):
            for shape in ("small",) if options.quick else SHAPES:
                calls = every_call(kind, *SHAPES[shape], Path(folder))
                columns[f"{kind}, {shape}"] = {name: 1000 * seconds(call) for name, call in calls}
    yield grid("ms", columns)


def seconds(call: Callable[[], object]) -> float:
    """A first call may compile, so it does not count. One that is slow is then made only once more."""
    return timed(call)[1] if timed(call)[1] > 0.2 else best_seconds(call, 2, at_least=0.05)


def every_call(kind: str, states: int, sequences: int, rows: int, folder: Path) -> Calls:
    y = workloads.hmm(states, rows, sequences=sequences, seed=1).y.ravel()
    gaps = np.random.default_rng(1).uniform(0.5, 1.5, len(y))
    frame = pd.DataFrame({"y": y, "id": np.arange(len(y)) // rows, "t": gaps.cumsum()})
    yield from own_model_calls(kind, states, frame)
    yield from fit_calls(kind, states, frame, folder)


def own_model_calls(kind: str, states: int, frame: pd.DataFrame) -> Calls:
    """The likelihood functions and the distributions."""
    lengths, moves = frame.groupby("id").size().to_numpy(), (1 - np.eye(states)) / (states - 1)
    y, times, lengths = map(pytensor.shared, (frame["y"].to_numpy(), frame["t"].to_numpy(), lengths))
    function, distribution = {
        "HMM": (hmm_loglik, bh.HiddenMarkov),
        "HSMM": (hsmm_loglik, bh.HiddenSemiMarkov),
        "CTHMM": (ctmc_loglik, bh.ContinuousHiddenMarkov),
    }[kind]

    def chain(leave: Any) -> list[Any]:
        flows = leave[:, None] * (moves - np.eye(states))
        hazard = hazards.negative_binomial(np.arange(AGES), 1 / leave, np.full(states, 2.0))
        dynamics = {"HMM": [np.eye(states) + flows], "HSMM": [moves, hazard], "CTHMM": [flows, times]}[kind]
        return [np.full(states, 1 / states), *dynamics]

    truth = {"mu": 2.0 * np.arange(states), "sigma": np.ones(states), "leave": np.full(states, 0.1)}
    mu, sigma, leave = inputs = [pt.tensor(shape=(states,)) for _ in truth]
    total = function(*chain(leave), pm.logp(pm.Normal.dist(mu, sigma), y[:, None]), lengths=lengths).sum()
    gradient = pytensor.function(inputs, [total, *pt.grad(total, inputs)], trust_input=True)
    yield "likelihood function: gradient", partial(gradient, *truth.values())

    with pm.Model(coords={"state": range(states)}) as model:
        emission = pm.Normal.dist(pm.Normal("mu", 0, 10, dims="state"), pm.LogNormal("sigma", dims="state"))
        distribution("y", *chain(pm.Beta("leave", 1, 4, dims="state")), emission, lengths=lengths, observed=y)
    density = model.logp_dlogp_function(ravel_inputs=True)
    density.set_extra_values({})
    point = np.concatenate([truth["mu"], np.zeros(states), np.full(states, -2.2)])
    yield "distribution: gradient", partial(density, point)
    quiet = {"model": model, "progressbar": False, "random_seed": 1}
    sample = partial(pm.sample, DRAWS // 2, tune=100, chains=2, cores=2, initvals=truth, quiet=True, **quiet)
    traces: list[Any] = []
    yield "`pm.sample`", lambda: traces.append(sample())
    idata = traces[0]
    yield "`pm.sample_posterior_predictive`", partial(pm.sample_posterior_predictive, idata, **quiet)
    yield "`from_pymc`", partial(bh.from_pymc, model, idata)
    yield "its `smooth`", bh.from_pymc(model, idata).smooth


def fit_calls(kind: str, states: int, frame: pd.DataFrame, folder: Path) -> Calls:
    """The model classes."""
    timing = {"time": "t"} if kind == "CTHMM" else {}
    model = getattr(bh, kind)(states, {"y": bh.Normal()}, sequence="id", **timing)
    fitting = partial(model.fit, frame, draws=DRAWS // 2, tune=100, chains=2, random_seed=1, progressbar=False)
    fits: dict[str, bh.Fit] = {}
    yield "`fit`", lambda: fits.update(posterior=fitting())
    yield "`fit_mle`, 4 starts", lambda: fits.update(estimate=model.fit_mle(frame, starts=4, random_seed=1))
    fit, estimate = fits.values()
    yield "`bootstrap(2)`", partial(estimate.bootstrap, 2, starts=1, random_seed=1, progressbar=False)
    yield "`sample_prior`", partial(model.sample_prior, frame, draws=DRAWS, random_seed=1)
    yield "`build`", partial(model.build, frame)
    for name in (
        "summary", "log_likelihood", "filter", "smooth", "pairwise", "viterbi", "sample_paths", "occupancy", "moves",
        "episodes", "stationary", "dwell_times", "simulate", "residuals", "loo", "relabel", "prior_sensitivity",
    ):  # fmt: skip
        yield f"`{name}`", getattr(fit, name)
    yield "`path_probability`", partial(fit.path_probability, fit.viterbi(draws=1).values)
    coming = frame["t"].iloc[-1] + np.arange(1.0, 6)
    yield "`forecast`, 5 steps", partial(fit.forecast, future={"t": coming}) if timing else partial(fit.forecast, 5)
    yield "`check_durations`", partial(fit.check_durations, draws=DRAWS)
    yield "`check_observations`", partial(fit.check_observations, draws=DRAWS)
    yield "`online`, 20 draws", partial(fit.online, draws=20)
    online, later = fit.online(draws=20), iter(coming[-1] + np.arange(1e6))
    yield "its `update`", lambda: online.update({"y": 0.0, "id": 0, "t": next(later)})
    yield "`plot`, drawn", lambda: fit.plot().savefig(BytesIO())
    yield "`save`", partial(fit.save, folder / "fit.nc")
    yield "`load`", partial(bh.load, folder / "fit.nc")
