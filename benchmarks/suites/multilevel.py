"""Default fits of models with many people or animals, and their normal approximations. Compiling is left out."""

from collections.abc import Iterator
from functools import partial

import bayes_hmm as bh
from benchmarks import multilevel_problems as problems
from benchmarks.suites import Options
from benchmarks.table import Row
from benchmarks.timing import timed

QUIET = {"random_seed": 1, "progressbar": False}


def run(options: Options) -> Iterator[Row]:
    cases = {
        "couples": (problems.couples, 60),
        "diaries": (problems.diaries, 90),
        "herd": (problems.herd, 120),
        "30 animals x 2,000 steps": (partial(problems.animals, steps=options.size(2000)), 60),
        "2,000 groups": (partial(problems.many_groups, groups=options.size(2000)), 120),
    }
    for what, (problem, target) in cases.items():
        model, data = problem()
        model.fit(data, method="laplace", starts=1, draws=10, **QUIET)  # compiles
        quick, quick_seconds = timed(partial(model.fit, data, method="laplace", **QUIET))
        fit, seconds = timed(partial(model.fit, data, **QUIET))
        table = fit.summary(list(fit.posterior))
        yield Row(what, "s", seconds, {}, target)
        yield Row(what, "largest R-hat", table["r_hat"].max(), {}, 1.01)
        yield Row(what, "least bulk ESS", table["ess_bulk"].min(), {}, 400, more_is_better=True)
        yield Row(f"{what}, `laplace`", "s", quick_seconds, {}, 10)
        yield Row(f"{what}, `laplace`", "sd off in the worst median", worst_median(quick, fit), {}, 0.333)
    model, data = problems.many_groups(groups=options.size(200))
    yield Row(
        "2,000 groups against 200", "times as long", seconds / timed(partial(model.fit, data, **QUIET))[1], {}, 12
    )


def worst_median(quick: bh.Fit, fit: bh.Fit) -> float:
    """Among the parameters of the population, the spreads included."""
    names = [str(name) for name in fit.posterior if not str(name).endswith(("_z", "_effect"))]
    exact = fit.summary(names)
    return float(((quick.summary(names)["median"] - exact["median"]).abs() / exact["sd"])[exact["sd"] > 0].max())
