"""How often the checks pass a death rate that rises with age when that is true, and reject a constant rate."""

import math
import sys
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

import bayes_hmm as bh
from benchmarks.suites import Options
from benchmarks.table import Row

PEOPLE, RATE, SLOPE = 500, 5e-5, 0.09
CHECKS = ("check_transitions", "check_durations")
COLUMNS = {"time": "years", "sequence": "id", "known": "status", "exact": ["dead"]}
MODELS = {
    "ageing": bh.CTHMM(["alive", "dead"], transitions="~ age", clocks=["age"], **COLUMNS),
    "constant": bh.CTHMM(["alive", "dead"], **COLUMNS),
}


def cohort(seed: int) -> pd.DataFrame:
    """Made without the package, by inverting the Gompertz survival function."""
    rng = np.random.default_rng(seed)
    age, end = rng.uniform(50, 80, PEOPLE), rng.uniform(10, 30, PEOPLE)
    death = np.log1p(SLOPE * rng.exponential(size=PEOPLE) / RATE / np.exp(SLOPE * age)) / SLOPE
    first = pd.DataFrame({"id": range(PEOPLE), "years": 0.0, "status": "alive", "age": age})
    last = first.assign(years=np.minimum(death, end), status=np.where(death < end, "dead", "alive"), age=np.nan)
    return pd.concat([first, last], ignore_index=True)


def run(options: Options) -> Iterator[Row]:
    count, passed = options.size(20), Counter[tuple[str, str]]()
    for seed in range(count):
        for name, model in MODELS.items():
            fit = model.fit(cohort(seed), random_seed=seed, progressbar=False)
            for check in CHECKS:
                result = getattr(fit, check)(draws=200, random_seed=count + seed)
                print(f"{name}, {check}, seed {seed}: p = {result.p_value:.3f}", file=sys.stderr)
                passed[name, check] += result.ok
    cohorts, target = f"cohorts of {count}", math.ceil(0.9 * count)
    for check in CHECKS:
        right, wrong = passed["ageing", check], count - passed["constant", check]
        yield Row(f"`{check}` passes the true Gompertz model", cohorts, right, {}, target=target, more_is_better=True)
        yield Row(f"`{check}` rejects a constant rate", cohorts, wrong, {}, target=target, more_is_better=True)
