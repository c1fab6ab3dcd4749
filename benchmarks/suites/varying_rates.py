"""In continuous time, the gradient of a log posterior whose rates differ on every row, against constant rates."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

import bayes_hmm as bh
from bayes_hmm.running import one_blas_thread
from benchmarks import problems
from benchmarks.suites import Options
from benchmarks.suites.search import as_sampled
from benchmarks.table import Row
from benchmarks.timing import best_seconds

VISITS = 10


def run(options: Options) -> Iterator[Row]:
    for states, deaths in ((2, False), (3, False), (4, False), (6, False), (8, False), (4, True)):
        constant, varying = gradient_seconds(states, deaths, options.size(1000))
        what = f"CTHMM gradient with a continuous covariate on the rates, {states} states{' with death' * deaths}"
        yield Row(what, "constant gradients", varying / constant, {}, 3)


@one_blas_thread
def gradient_seconds(states: int, deaths: bool, people: int) -> list[float]:
    """At the truth, where a state is left at a rate of 0.05 to 0.4, every gap is different, and gaps average 1."""
    rng, living = np.random.default_rng(0), states - deaths
    model = bh.CTHMM(states, {"y": bh.Normal()}, sequence="id", time="t")
    truth = problems.rates(rng, states) | problems.normal(rng, living)
    if deaths:
        model = replace(model, known="status", exact=[living])
        truth["initial"], truth["generator"][living] = np.append(np.full(living, 1 / living), 0), 0
    design = problems.panel(rng, people, VISITS)
    fixed = model.fix(design, **truth)
    data = fixed.simulate(like=design, random_seed=rng)
    data["x"] = rng.normal(size=len(data))
    values = as_sampled(fixed, constant := model._target(data))
    values |= {"generator_typical": values["generator"], "generator_coef": rng.normal(0, 0.3, (states, states, 1))}
    seconds = []
    for target in (constant, replace(model, transitions="~ x")._target(data)):
        density, x = target.density(), target.start(values)
        if not np.isfinite(density(x)[0]):
            raise ValueError("The truth has no finite density.")
        seconds.append(best_seconds(partial(density, x)))
    return seconds
