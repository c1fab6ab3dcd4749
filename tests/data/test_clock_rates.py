"""Which covariates are clocks, how fast they run, and what their empty cells and skipped steps hold."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayes_hmm as bh
from bayes_hmm.data.clocks import Clock
from bayes_hmm.loading.format_1 import with_held_cycles

CYCLE = "~ s(x, period=24, df=4)"


def clocks_of(data, formula, kind=bh.HMM, **options):
    model = kind(2, known="s", transitions=formula, **options)
    return model._bind(pd.DataFrame(data).assign(s=0))[0].reader.clocks


@given(st.sampled_from(["1min", "10min", "30min", "1h", "3h"]), st.booleans(), st.booleans(), st.integers(0, 10**6))
def test_the_hour_of_the_day_is_a_clock_however_it_is_sampled(step, rounded, dated, seed):
    rng = np.random.default_rng(seed)
    times = pd.date_range(pd.Timestamp("2024-01-01") + rng.integers(24) * pd.Timedelta("1h"), "2024-01-07", freq=step)
    data = pd.DataFrame(
        {"t": times if dated else range(len(times)), "x": times.hour + times.minute / 60 * (not rounded)}
    )
    clock = clocks_of(data[rng.random(len(data)) < 0.9], CYCLE, time="t").running["x"]
    assert clock.period == 24
    assert clock.rate == pytest.approx(
        pd.Timedelta(step) / pd.Timedelta("1h"), rel=0.02 * (rounded and not dated) + 1e-12
    )


def test_a_change_to_summer_time_does_not_stop_a_clock():
    times = pd.date_range("2024-03-25", "2024-04-05", freq="h", tz="Europe/Madrid")
    assert clocks_of({"t": times, "x": times.hour}, CYCLE, time="t").running == {"x": Clock(1, 24)}


@given(st.integers(0, 10**6), st.sampled_from([0.1, 1, 10]))
def test_a_direction_that_wanders_is_no_clock(seed, pace):
    wind = np.cumsum(np.random.default_rng(seed).normal(0, pace, 60)) % 24
    clocks = clocks_of({"x": wind}, CYCLE)
    assert (clocks.running, clocks.rising) == ({}, ())


@pytest.mark.parametrize(
    ("x", "formula", "expected"),
    [
        (np.arange(60) % 24 + 1, "~ I(x > 12)", Clock(1, 24, 1)),
        (np.arange(60) % 24, "~ cos(2 * pi * x / 24) + sin(2 * pi * x / 12)", Clock(1, 24)),
        (np.arange(60) / 2, "~ cos(2 * pi * x / 24)", Clock(0.5, 24)),
        (np.arange(60), "~ x + cos(2 * pi * x / 24)", Clock(1)),
        (np.arange(20), "~ x + cos(2 * pi * x / 24)", Clock(1)),
    ],
)
def test_a_declared_clock_wraps_if_its_formula_or_its_values_do(x, formula, expected):
    assert clocks_of({"x": x}, formula, clocks=["x"]).running == {"x": expected}


def test_what_rises_with_time_and_is_no_clock_is_noted():
    rng, t = np.random.default_rng(0), np.tile([0, 0.4, 0.7, 0.8], 50)
    start = np.repeat(rng.uniform(40, 70, 50), 4)
    data = {"id": np.repeat(range(50), 4), "t": t, "age": np.floor(start + t), "start": start, "dose": rng.random(200)}
    data |= {"treated": t > 0.5, "season": (start + t) % 1}
    formula, options = "~ age + start + dose + treated + sin(2 * pi * season)", dict(time="t", sequence="id")
    assert clocks_of(data, formula, bh.CTHMM, **options).rising == ("age", "season")
    assert clocks_of(data, formula, bh.CTHMM, clocks={"age": 0, "season": 1}, **options).rising == ()


@pytest.mark.parametrize(
    ("age", "message"),
    [([70, 70, 70], "'age' is a clock .* stands still.*leave it empty"), ([70, 75, 80], r"clocks=\{'age': 0.08333\}")],
)
def test_a_clock_that_the_data_contradict_is_refused(age, message):
    data = {"t": [0, 60, 120], "age": age, "s": 0}
    with pytest.raises(bh.DataError, match=message):
        clocks_of(data, "~ age", bh.CTHMM, time="t", clocks=["age"])
    fit = bh.CTHMM(2, known="s", time="t", transitions="~ age", clocks=["age"]).fix(generator=1, generator_coef=0)
    with pytest.raises(bh.DataError, match=message):
        fit.smooth(data)


def test_an_age_in_years_cannot_run_by_the_day_unnoticed():
    data, options = {"id": [1, 1, 2, 2], "t": [0, 900] * 2, "age": [50, None, 60, None]}, dict(time="t", sequence="id")
    with pytest.raises(bh.DataError, match="'age' starts at up to 60, and would rise by as much as 900"):
        clocks_of(data, "~ age", bh.CTHMM, clocks=["age"], **options)
    assert clocks_of(data, "~ age", bh.CTHMM, clocks={"age": 1}, **options).running == {"age": Clock(1)}


def test_a_clock_in_continuous_time_takes_no_separate_values():
    for formula, message in (("~ C(x)", r"nor can a column in C\(\)"), ("~ I(x == 2)", "never equal to a value")):
        with pytest.raises(ValueError, match=message):
            clocks_of({"x": np.arange(9) % 3, "t": range(9)}, formula, bh.CTHMM, time="t", clocks=["x"])


@pytest.mark.parametrize("formula", ["~ C(x)", "~ I(x >= 3)", "~ s(x)"])
@pytest.mark.parametrize("x", [np.arange(90) % 7, np.arange(900) // 24 % 7, np.arange(90) % 12 / 2])
def test_a_cycle_that_is_not_declared_is_noted(formula, x):
    assert clocks_of({"x": x}, formula).rising == ("x",)


@pytest.mark.parametrize(
    ("formula", "on", "whole"),
    [("~ I(x > 4)", [5, 6], True), ("~ I(x == 6)", [6], True), ("~ C(x)", [2], True), ("~ I(x >= 5)", [5, 6], False)],
)
def test_a_week_of_four_rows_a_day_gives_the_product_of_its_matrices(formula, on, whole):
    steps = np.arange(3, 200)
    data = pd.DataFrame({"t": steps, "x": (steps // 4 if whole else steps / 4) % 7, "s": 0})
    slopes = np.zeros((2, 2, 6 if "C" in formula else 1))
    slopes[0, 1, 1 if "C" in formula else 0] = np.log(9)
    model = bh.HMM(2, known="s", time="t", transitions=formula, clocks=["x"])
    fit = model.fix(data, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.3, 0.7]], transition_coef=slopes)
    shares = [np.array([1.0, 0])]
    for step in range(199, 199 + 280):
        shares.append(shares[-1] @ [[0.5, 0.5] if step // 4 % 7 in on else [0.9, 0.1], [0.3, 0.7]])
    np.testing.assert_allclose(fit.forecast(280, random_seed=1)["probability"].squeeze(), shares[1:], atol=1e-12)
    np.testing.assert_allclose(fit.stationary().squeeze(), np.mean(shares[-28:], axis=0))
    np.testing.assert_allclose(
        fit.effects("x", [0]).draws["stationary"].squeeze(), np.mean(shares[249 : 250 + 3 * whole], axis=0)
    )
    with pytest.raises(ValueError, match="by names 'late', which follows from the clock 'x'"):
        fit.stationary(over=data.assign(late=data.x > 3), by="late")


@pytest.mark.parametrize("skipped", [0, 13, 60])
def test_a_weekday_beside_the_hour_does_not_depend_on_where_the_data_begin(skipped):
    steps = np.arange(skipped, 600)
    data = pd.DataFrame({"t": pd.Timestamp("2024-01-01") + pd.to_timedelta(steps, "h"), "s": steps // 7 % 2})
    data = data.assign(hour=steps % 24, day=steps // 24 % 7)
    formula = "~ sin(2 * pi * hour / 24) + sin(2 * pi * day / 7)"
    model = bh.HMM(2, known="s", time="t", transitions=formula, clocks=["hour", "day"], initial="stationary")
    fit = model.fix(data, transition=[[0.95, 0.05], [0.05, 0.95]], transition_coef=[[[0, 0], [2, 1]], [[0, 0], [0, 0]]])
    shares = [np.array([1.0, 0])]
    for step in range(168 * 5 - 1):
        odds = np.exp(2 * np.sin(2 * np.pi * step / 24) + np.sin(2 * np.pi * (step // 24) / 7)) / 19
        shares.append(shares[-1] @ [[1 / (1 + odds), odds / (1 + odds)], [0.05, 0.95]])
    week, days = np.reshape(shares[-168:], (7, 24, 2)), np.arange(7)
    np.testing.assert_allclose(fit.stationary(at={"day": days}).squeeze(), week.mean(axis=1))
    np.testing.assert_allclose(fit.stationary(at={"hour": [5, 24]}).squeeze(), week.mean(axis=0)[[5, 0]])
    np.testing.assert_allclose(fit.stationary(at={"day": days, "hour": 12}).squeeze(), week[:, 12])
    unseen = data.assign(s=data.s.where(data.index == 599 - skipped))
    np.testing.assert_allclose(fit.smooth(unseen)[0], week.reshape(-1, 2)[skipped], atol=1e-9)
    kept = (np.random.default_rng(skipped).random(len(data)) < 0.7) | data.index.isin([0, len(data) - 1])
    np.testing.assert_allclose(fit.log_likelihood(data[kept]), fit.log_likelihood(data.assign(s=data.s.where(kept))))
    with pytest.raises(ValueError, match="the clocks never read"):
        fit.stationary(at={"hour": 5.5})


@pytest.mark.parametrize("kind", [bh.HMM, bh.HSMM])
def test_clocks_run_through_skipped_steps_and_into_the_future(kind):
    whole = pd.DataFrame({"t": 2 * np.arange(60), "x": (20 + 2 * np.arange(60)) % 24, "age": 3 + np.arange(60) / 5})
    emissions = {"y": bh.Normal(mu="~ age + cos(2 * pi * x / 24)")}
    values = dict(initial=[0.5, 0.5], y_mu=[0, 3], y_mu_coef=[[0.1, 1], [0.2, -1]], y_sigma=1)
    if kind is bh.HMM:
        moving = {"transitions": "~ sin(2 * pi * x / 24)"}
        values |= dict(transition=[[0.8, 0.2], [0.3, 0.7]], transition_coef=[[0, 2], [-1, 0]])
    else:
        moving = {"dwell": bh.dwell.Poisson(mu="~ sin(2 * pi * x / 24)")}
        values |= dict(dwell_mu=[3, 4], dwell_mu_coef=[1, -1])
    fit = kind(2, emissions, time="t", clocks={"age": 0.1, "x": 1}, **moving).fix(whole, **values)
    whole = fit.simulate(like=whole, random_seed=1)
    kept = (np.random.default_rng(0).random(60) < 0.6) | np.isin(np.arange(60), [0, 1, 49])
    whole["y"] = whole.y.where(kept)
    sparse = whole[:50][kept[:50]].assign(age=lambda d: d.age.where(d.t == 2))
    np.testing.assert_allclose(fit.smooth(sparse), fit.smooth(whole[:50])[kept[:50]])
    told, untold = fit.forecast(10, whole[:50], whole[50:], random_seed=1), fit.forecast(10, sparse, random_seed=1)
    np.testing.assert_allclose(untold["y"], told["y"])


def test_a_model_of_format_1_holds_its_cycle_where_the_likelihood_would_change():
    options = dict(known="s", time="t", transitions=CYCLE)
    assert with_held_cycles(bh.CTHMM(2, **options)).clocks == {"x": 0}
    assert with_held_cycles(bh.HMM(2, initial="stationary", **options)).clocks == {"x": 0}
    assert with_held_cycles(bh.HMM(2, **options)).clocks is None
