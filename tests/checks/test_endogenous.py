"""Telling the data that were made from the observations from ordinary covariates."""

import numpy as np
import pandas as pd
import pytest

from bayes_hmm.checks.endogenous import Covariate, find_endogenous

N = 500
RNG, TIME = np.random.default_rng(0), np.arange(N)
DOSE, TREATED = RNG.normal(size=N), RNG.random(N) < 0.3

MADE = {
    "monthly variance": lambda y: (y**2).rolling(22, min_periods=1).mean(),
    "log of it": lambda y: np.log1p((y**2).rolling(22).mean()),
    "a year's spread": lambda y: y.rolling(250).std(),
    "weekly maximum": lambda y: y.rolling(7).max(),
    "days 2 to 5": lambda y: y.shift().rolling(4).mean(),
    "exponential weights": lambda y: y.ewm(span=10).mean(),
    "volatility": lambda y: (y**2).ewm(alpha=0.06, adjust=False).mean() ** 0.5,
    "running total": lambda y: y.cumsum(),
    "change": lambda y: y.diff(),
    "centred square": lambda y: (y - y.mean()) ** 2,
    "leverage": lambda y: (y - 3).clip(upper=0) ** 2,
    "threshold": lambda y: 1.0 * (y > 2),
    "times a dummy": lambda y: y * TREATED,
    "times a covariate": lambda y: y * DOSE,
}


def derived(columns, y, age=TIME):
    return find_endogenous([Covariate(name, np.array(x, float), True) for name, x in columns.items()], y, age)


@pytest.mark.parametrize("y", [RNG.standard_t(4, N) + 2, 1.0 * RNG.poisson(3, N)], ids=["real", "counts"])
def test_the_usual_summaries_of_the_past_are_recognised(y):
    columns = {name: make(pd.Series(y)).shift().fillna(0) for name, make in MADE.items()}
    assert derived(columns | {"dose": np.roll(DOSE, 1)}, y) == sorted(MADE)


@pytest.mark.parametrize(("n_rows", "length"), [(15, 15), (40, 40), (N, 5), (N, N)])
def test_covariates_are_left_alone_however_closely_they_govern_the_observations(n_rows, length):
    covariates = {
        "dose": DOSE,
        "last dose": np.roll(DOSE, 1),
        "treated": TREATED,
        "trend": TIME,
        "walk": DOSE.cumsum(),
        "night": TIME % 24 < 8,
        "season": np.sin(TIME / 10),
        "after": n_rows / 2 < TIME,
        "spells": TIME // 10 % 7 % 2,
        "subject": np.repeat(DOSE[:100], 5),
        "rare": DOSE > 2,
    }
    covariates = {name: x[:n_rows] for name, x in covariates.items()}
    noise = np.random.default_rng(1).normal(size=n_rows)
    for x in covariates.values():
        for y in (20 * x / (x.std() or 1) + noise, 1.0 * (x + noise > 2)):
            assert derived(covariates, y, TIME[:n_rows] % length) == []


@pytest.mark.parametrize("flaw", ["none", "a gap", "a clock change", "holidays"])
def test_a_weekly_dummy_with_a_large_effect_is_left_alone(flaw):
    age = np.tile(np.arange(365), 2)
    weekend = 1.0 * ((age + (flaw == "a clock change") * (age > 200)) % 7 >= 5)
    weekend[[100, 240]] = {"a gap": np.nan, "holidays": 1.0}.get(flaw, weekend[[100, 240]])
    assert derived({"weekend": weekend}, 10 * weekend + np.random.default_rng(0).normal(size=730), age) == []


def test_a_season_in_a_short_record_is_left_alone():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        time = np.arange(rng.integers(60, 260))
        season = np.sin(2 * np.pi * time / 52.18 + rng.uniform(0, 7))
        assert derived({"season": season}, 5 * season + rng.normal(size=len(time)), time) == []
