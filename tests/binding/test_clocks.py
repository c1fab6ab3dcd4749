"""Clocks that run inside the gaps of a continuous-time model, against closed forms, an ODE solver and msm."""

import json
import math
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad, solve_ivp
from scipy.optimize import minimize
from scipy.stats import kstest, norm

import bayes_hmm as bh
from bayes_hmm.inference.target import Target
from tests.support import cav
from tests.support.ageing import OPTIONS, RATE, SLOPE, cohort, gompertz, survival
from tests.support.oracles import finite_differences


def two_states(formula, clocks, coef, data=None, **options):
    model = bh.CTHMM(2, {"y": bh.Normal()}, time="t", transitions=formula, clocks=clocks, **options)
    slopes = np.zeros((2, 2, np.shape(coef)[1]))
    slopes[0, 1], slopes[1, 0] = coef
    values = dict(generator=[[0, 0.3], [0.5, 0]], generator_coef=slopes, initial=[0.6, 0.4], y_mu=[0, 2], y_sigma=1)
    return model.fix(data, **values)


def solved(terms, coef, start, end, breaks=()):
    def slope(t, p):
        up, down = np.array([0.3, 0.5]) * np.exp(np.dot(coef, terms(t)))
        return (p.reshape(2, 2) @ [[-up, up], [down, -down]]).ravel()

    p, edges = np.eye(2).ravel(), [start, *(b for b in breaks if start < b < end), end]
    for a, b in pairwise(edges):
        p = solve_ivp(slope, (a + 1e-13, b - 1e-13), p, "DOP853", rtol=1e-11, atol=1e-13).y[:, -1]
    return p.reshape(2, 2)


COURSES = {
    "~ x + I(x > 3.3)": (lambda t: [1 + t / 2, 1 + t / 2 > 3.3], [4.6]),
    "~ sin(2 * pi * x / 3) + I(x % 2 < 0.5)": (
        lambda t: [np.sin(np.pi * (2 + t) / 3), (1 + t / 2) % 2 < 0.5],
        [2, 3, 6, 7],
    ),
    "~ log(x - 1) + I(x // 2)": (lambda t: [np.log(t / 2), (1 + t / 2) // 2], [2, 6]),
}


@settings(max_examples=5)
@pytest.mark.parametrize("formula", COURSES)
@given(seed=st.integers(0, 10**6))
def test_hidden_states_follow_the_differential_equation(formula, seed):
    rng, (terms, breaks) = np.random.default_rng(seed), COURSES[formula]
    coef, times, y = (
        rng.uniform(-0.3, 0.5, (2, 2)),
        np.append(0, np.cumsum(rng.uniform(0.5, 3, 3))),
        rng.normal(1, 1, 4),
    )
    data = pd.DataFrame({"t": times, "x": [1, None, 1 + times[2] / 2, None], "y": y})
    fit, forward = two_states(formula, {"x": 0.5}, coef, data), [[0.6, 0.4] * norm.pdf(y[0], [0, 2])]
    for a, b, value in zip(times, times[1:], y[1:], strict=False):
        forward.append(forward[-1] @ solved(terms, coef, a, b, breaks) * norm.pdf(value, [0, 2]))
    assert fit.log_likelihood().item() == pytest.approx(np.log(forward[-1].sum()), abs=1e-6)

    last, moment = forward[-1] / forward[-1].sum(), (times[2] + times[3]) / 2
    ahead = last @ solved(terms, coef, times[3], 9.5, breaks)
    between = forward[2] @ solved(terms, coef, times[2], moment, breaks)
    between *= solved(terms, coef, moment, times[3], breaks) @ norm.pdf(y[3], [0, 2])
    np.testing.assert_allclose(fit.smooth_at([moment, 9.5]).squeeze(), [between / between.sum(), ahead], atol=1e-5)
    np.testing.assert_allclose(fit.forecast(future=[9.5])["probability"].squeeze(), ahead, atol=1e-5)
    online = fit.online(data=data[:1])
    np.testing.assert_allclose(
        [online.update(row) for _, row in data[1:].drop(columns="x").iterrows()][-1], last, atol=1e-5
    )


def test_the_compiled_density_has_the_same_value_and_its_own_slope():
    data = pd.DataFrame({"t": [0, 2, 5, 9], "x": [1, None, None, None], "y": [0.1, 2, 1, -1]})
    fit = two_states("~ x + I(x > 3.3)", {"x": 0.5}, [[0.2, 0.5], [-0.3, 0.1]], data)
    target = Target(fit._bound, fit._data())
    x, density = target.unconstrain(fit._draws()[0]), target.density(0.0)
    assert density(x)[0] == pytest.approx(fit.log_likelihood().item(), abs=1e-10)
    np.testing.assert_allclose(density(x)[1], finite_differences(lambda z: density(z)[0], x), atol=1e-6)


def test_rates_that_change_at_five_years_match_msm(reference):
    data, moves = reference("cav")[0], cav.MODELS["observed"].allowed
    known = json.loads((reference.folder / "cav_piecewise" / "cav_piecewise.json").read_text())
    known = known["models"]["change_at_5_years"]
    for step in ("years > 5", "years >= 5"):
        model = bh.CTHMM(**cav.COMMON, known="state", allowed=moves, transitions=f"~ I({step})", clocks=["years"])
        for point in ("fixed", "fixed_peer_test"):
            before, after = (np.array(known[point]["params"][name]) for name in ("Q_before", "Q_after"))
            coef = np.log(np.divide(after, before, out=np.ones((4, 4)), where=before > 0))
            fit = model.fix(data, generator=before, generator_coef=coef[..., None])
            assert fit.log_likelihood().sum() == pytest.approx(known[point]["loglik"], abs=1e-7)
    assert len(fit._bound.evaluate(fit._draws()[0], fit._data())[0].generator) == 2
    best = model.fit_mle(data, starts=2, random_seed=1)
    assert best.log_likelihood().sum() == pytest.approx(known["mle"]["loglik"], abs=1e-3)


def closed_form(data, rate, slope):
    first, last = data.groupby("id").first(), data.groupby("id").last()
    hazard = np.log(rate) + slope * (first.age + last.t)
    return (np.log(survival(first.age, last.t, rate, slope)) + (last.status == "dead") * hazard).sum()


def test_a_gompertz_rate_from_unsplit_rows():
    data = cohort(400, 1)
    assert gompertz().log_likelihood(data).sum() == pytest.approx(closed_form(data, RATE, SLOPE), abs=1e-6)
    top = minimize(lambda x: -closed_form(data, np.exp(x[0] - 7 * x[1]), x[1] / 10), [-3, 1], tol=1e-9)
    for method in ("quasi-newton", "em"):
        best = gompertz().model.fit_mle(data.sample(frac=1, random_state=1), method=method, starts=2, random_seed=1)
        assert best.modes["log_likelihood"][0] == pytest.approx(-top.fun, abs=1e-3 if method == "em" else 1e-5)
        assert best.posterior["generator_coef"].values[0, 0, 0, 1, 0] == pytest.approx(top.x[1] / 10, rel=1e-3)


def test_a_posterior_is_sampled_on_a_mesh_that_serves_its_draws(tmp_path):
    data = cohort(300, 2)
    fit = gompertz().model.fit(data, draws=100, chains=2, random_seed=1, progressbar=False)
    rates, slopes = (fit.posterior[name].values[0, :20, 0, 1].ravel() for name in ("generator", "generator_coef"))
    exact = [closed_form(data, rate, slope) for rate, slope in zip(rates, slopes, strict=True)]
    np.testing.assert_allclose(fit.log_likelihood().sum("sequence")[0, :20], exact, atol=1e-3, rtol=0)
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(bh.load(tmp_path / "fit.nc").log_likelihood(), fit.log_likelihood())


def test_simulated_deaths_follow_the_ageing_rate_and_the_clock_runs_on():
    design = pd.DataFrame({"id": np.repeat(np.arange(5000), 2), "t": [0, 80] * 5000, "age": [60, None] * 5000})
    deaths = gompertz().simulate(like=design, random_seed=1).groupby("id").last()
    assert kstest(deaths.t, lambda t: 1 - survival(60, t)).pvalue > 0.01
    np.testing.assert_allclose(deaths.age, 60 + deaths.t)
    assert deaths.t.mean() == pytest.approx(quad(lambda t: survival(60, t), 0, 80)[0], rel=0.02)


def test_a_daily_cycle_runs_inside_gaps_by_itself():
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.cumsum(np.random.default_rng(0).uniform(1, 60, 30)), "h")
    data = pd.DataFrame({"t": times, "hour": (times - times.normalize()) / pd.Timedelta("1h"), "s": [0, 1, 1] * 10})
    values = dict(generator=[[0, 3], [2, 0]], generator_hour_sd=1 - np.eye(2))
    values["generator_hour_z"] = (1 - np.eye(2))[..., None] * [1.0, -1, 0.5, 0]
    options = dict(time="t", known="s", unit="days", transitions="~ s(hour, period=24, df=5)")
    running = bh.CTHMM(2, **options).fix(data, **values)
    minutes = pd.date_range(times[0], times[-1], freq="2min")[1:]
    grid = pd.concat([data, pd.DataFrame({"t": minutes})]).sort_values("t", ignore_index=True)
    middle = grid.t + grid.t.diff().shift(-1).fillna(pd.Timedelta(0)) / 2
    grid["hour"] = (middle - middle.dt.normalize()) / pd.Timedelta("1h")
    held = bh.CTHMM(2, clocks={"hour": 0}, **options).fix(data, **values)
    assert running.log_likelihood().item() == pytest.approx(held.log_likelihood(grid).item(), abs=2e-3)
    assert abs(running.log_likelihood().item() - held.log_likelihood().item()) > 0.5


def test_too_many_steps_and_a_clock_that_an_event_restarts_are_refused():
    with pytest.raises(bh.DataError, match="more than 5,000,000 steps"):
        two_states("~ sin(x) + cos(x)", ["x"], np.eye(2)).smooth({"t": [0, 1e7 + 0.5], "x": [0, None], "y": [0, 1]})
    model = bh.CTHMM(2, time="t", known="s", exact=[0, 1], allowed=[(0, 1), (1, 0)], transitions="~ x", clocks=["x"])
    data = {"t": [0, 2, 5], "s": [0, 1, 1], "x": [1, 0, 3]}
    fit = model.fix(data, generator=1 - np.eye(2), generator_coef=0.1 * (1 - np.eye(2)))
    assert fit.log_likelihood().item() == pytest.approx(0.3 - 10 * (2 * np.exp(0.3) - np.exp(0.1) - 1))
    with pytest.raises(bh.DataError, match="'x' is set by dated events, as at row 1"):
        fit.simulate()


def test_a_stationary_start_is_the_long_run_share_at_the_first_hour():
    data = pd.DataFrame(
        {"id": [1, 1, 2, 3, 4], "t": [0, 1, 0, 0, 0], "x": [1, 2, 4.5, 1, 2.9], "z": [0, 0, 0, 1, 0], "s": 1}
    )
    coef, formula = np.array([[0.8, 0.5], [-0.6, 0]]), "~ sin(2 * pi * x / 6) + z"
    model = bh.CTHMM(2, time="t", sequence="id", known="s", transitions=formula, clocks=["x"], initial="stationary")
    slopes = np.zeros((2, 2, 2))
    slopes[0, 1], slopes[1, 0] = coef
    fit = model.fix(data, generator=[[0, 0.3], [0.5, 0]], generator_coef=slopes)
    for (_, row), found in zip(data[2:].iterrows(), fit.log_likelihood().values.ravel()[1:], strict=True):
        long_ago = solved(lambda t, z=row.z: [np.sin(np.pi * t / 3), z], coef, row.x - 60, row.x)
        assert found == pytest.approx(np.log(long_ago[0, 1]), abs=1e-6)
    target = Target(fit._bound, fit._data())
    x, density = target.unconstrain(fit._draws()[0]), target.density(0.0)
    assert density(x)[0] == pytest.approx(fit.log_likelihood().sum().item(), abs=1e-9)
    np.testing.assert_allclose(density(x)[1], finite_differences(lambda z: density(z)[0], x), atol=1e-6)


def test_an_age_that_is_no_clock_is_not_carried_past_a_last_row():
    data = cohort(50, 1, visits=2)
    values = dict(generator=[[0, RATE], [0, 0]], generator_coef=[[0, SLOPE], [0, 0]])
    fit = bh.CTHMM(**OPTIONS, transitions="~ age").fix(data, **values)
    for call in (fit.simulate, fit.prevalence, fit.check_durations, lambda: fit.smooth_at(40)):
        with pytest.raises(bh.DataError, match=r"'age' advances with time .* clocks=\['age'\]"):
            call()
    assert fit.smooth_at(0.01).notnull().all()


def test_dwell_times_from_zero_with_a_weibull_hazard():
    model = bh.CTHMM(**OPTIONS, transitions="~ log(t)", clocks=["t"])
    fit = model.fix(cohort(20, 1), generator=[[0, 0.02], [0, 0]], generator_coef=[[0, 0.5], [0, 0]])
    expected = math.gamma(1 + 1 / 1.5) * (1.5 / 0.02) ** (1 / 1.5)
    np.testing.assert_allclose(fit.dwell_times(at={"t": 0})["dwell_mean"].squeeze()[0], expected, rtol=1e-3)


def test_future_scores_are_refused_where_the_rows_are_events():
    data = pd.DataFrame({"t": [0, 1, 3, 4.0], "s": ["well", "ill", "well", "ill"]})
    model = bh.CTHMM(
        ["well", "ill"], known="s", time="t", exact=["well", "ill"], allowed=[("well", "ill"), ("ill", "well")]
    )
    with pytest.raises(ValueError, match="these rows are dated events"):
        model.sample_prior(data, draws=2, random_seed=1).leave_future_out()
