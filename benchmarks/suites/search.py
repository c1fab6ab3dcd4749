"""How often the default `fit` gets as high as a climb that starts from the true parameters.

The search is the default one. It ends before sampling begins, so few draws are taken. The height is that of the highest
peak, which `fit.modes` does not list if a lower, wider one holds nearly all the mass.
"""

import math
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import bayes_hmm as bh
from bayes_hmm.inference.multilevel.approximation import integrate
from bayes_hmm.inference.multilevel.peaks import multilevel_layout
from bayes_hmm.inference.optimise import Laplace, Peak, climb
from bayes_hmm.inference.target import Target
from benchmarks import problems
from benchmarks.suites import Options
from benchmarks.table import Row

SEEDS = range(2000, 2004)
SLACK = 0.5
"""In log posterior density, for two climbs that stop at different places on one flat top."""


def run(options: Options) -> Iterator[Row]:
    cases = [(name, seed) for name in problems.RECIPES for seed in (SEEDS[:1] if options.quick else SEEDS)]
    good = sum(shortfall(*case) < SLACK for case in cases)
    what = f"default `fit` as high as a climb from the truth, {len(problems.RECIPES)} kinds of problem"
    yield Row(what, f"fits of {len(cases)}", good, {}, target=math.ceil(0.99 * len(cases)), more_is_better=True)


def shortfall(name: str, seed: int) -> float:
    model, truth, data = problems.simulate(name, seed)
    with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
        fit = model.fit(data, draws=10, tune=10, chains=1, random_seed=seed, progressbar=False)
    gap = height_from(truth, Target(fit._bound, fit._data())) - fit.idata["modes"].attrs["highest"]
    print(f"{name}, seed {seed}: {-gap:+.2f}", file=sys.stderr)
    return float(gap)


def height_from(truth: bh.Fit, target: Target) -> float:
    """The top that the posterior leads to from the truth, by climbs that measure the curvature afresh.

    With groups, it is the top with their effects integrated out.
    """
    if layout := multilevel_layout(target, approximate=False):
        return integrate(layout, Peak(target.start(as_sampled(truth, target)), 0), np.random.default_rng(0)).height
    peak = climb(target, target.start(as_sampled(truth, target)))
    for _ in range(3):
        peak = climb(target, peak.x, axes=Laplace.at(target, peak).axes, tolerance=1e-6)
    return peak.height


def as_sampled(truth: bh.Fit, target: Target) -> dict[str, Any]:
    """The true values, with each intercept moved from covariates and lags of 0 to where the fit has it."""
    values = {str(name): array.values[0, 0] for name, array in truth.posterior.items()}
    for part in target.bound.parts:
        for key, predictor in part.predictors.items():
            if predictor.base.name != predictor.name:
                linear = predictor.base.link(values[predictor.name], np)
                if f"{predictor.name}_coef" in values:
                    linear = linear + values[f"{predictor.name}_coef"] @ predictor._centre
                if key == "mu" and part.family.ar:
                    linear = linear + part.centre * values[f"{part.name}_ar"].sum(axis=-1)
                values[predictor.base.name] = predictor.base.unlink(linear[..., None], np)[..., 0]
    return values
