"""The continuous-time model at fixed parameters, against closed forms and SciPy's matrix exponential."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad_vec
from scipy.linalg import expm

import bayes_hmm as bh
from tests.support.illness import Q, marked, observed, schedule

PIXEL = np.log(2) * np.array([[-0.4, 0.4], [0.6, -0.6]])
SENSOR = [[0.9, 0.1], [0.2, 0.8]]


def patient(times, status):
    return pd.DataFrame({"id": 1, "t": times, "status": status})


def likelihood(fit, data):
    return np.exp(fit.log_likelihood(data).sum().item())


def test_the_pixel():
    fit = bh.CTHMM(["white", "black"], {"y": bh.Categorical()}, time="t").fix(
        initial=[0.6, 0.4], generator=PIXEL, y_p=SENSOR
    )
    data = {"t": [0, 1], "y": [0, 1]}
    assert likelihood(fit, data) == pytest.approx(0.1768)
    assert fit.smooth(data).values[0, 0] == pytest.approx(0.733032, abs=1e-6)
    np.testing.assert_allclose(fit.transition_probabilities(1).squeeze(), [[0.8, 0.2], [0.3, 0.7]])
    np.testing.assert_allclose(fit.transition_probabilities([0, 1e6]).squeeze(), [np.eye(2), [[0.6, 0.4]] * 2])


def test_equal_gaps_reproduce_the_hmm():
    values = dict(initial=[0.6, 0.4], y_p=SENSOR)
    continuous = bh.CTHMM(["white", "black"], {"y": bh.Categorical()}, time="t").fix(generator=PIXEL, **values)
    discrete = bh.HMM(["white", "black"], {"y": bh.Categorical()}).fix(transition=expm(2.5 * PIXEL), **values)
    data = discrete.simulate(200, random_seed=1).assign(t=2.5 * np.arange(200))
    for method in ("log_likelihood", "filter", "smooth", "pairwise"):
        np.testing.assert_allclose(getattr(continuous, method)(data), getattr(discrete, method)(data), rtol=1e-10)
    assert (continuous.viterbi(data) == discrete.viterbi(data)).all()


def test_a_death_at_an_exact_time_one_found_later_and_a_censored_state():
    exact = observed(codes={"alive": ["well", "ill"]}).fix(generator=Q)
    found = observed(exact=None).fix(generator=Q)
    assert likelihood(exact, patient([0, 2], ["well", "dead"])) == pytest.approx(0.145347, abs=1e-6)
    assert likelihood(found, patient([0, 2], ["well", "dead"])) == pytest.approx(0.270256, abs=1e-6)
    assert likelihood(exact, patient([0, 2], ["well", "alive"])) == pytest.approx(0.729744, abs=1e-6)
    assert exact.dwell_times().dwell_mean.values.ravel() == pytest.approx([1 / 0.3, 2, np.inf])


def test_each_sequence_can_have_its_own_initial_law():
    table = pd.DataFrame({"ill": [0.0, 0.75], "well": [1.0, 0.25]}, ["b", "a"])
    fit = observed(initial=table).fix(generator=Q)
    data = pd.DataFrame({"id": list("aabb"), "t": [0, 2, 0, 2], "status": [None, "ill"] * 2})
    expected = np.array([[0.25, 0.75, 0], [1, 0, 0]]) @ expm(2 * Q)[:, 1]
    np.testing.assert_allclose(np.exp(fit.log_likelihood(data)).squeeze(), expected)
    with pytest.raises(bh.DataError, match="no probabilities for sequence c"):
        fit.smooth(data.replace("b", "c"))


def test_the_initial_law_can_depend_on_covariates():
    fit = observed(initial="~ x").fix(generator=Q, initial=[0.5, 0.5, 0], initial_coef=[0, np.log(3), 0])
    data = patient([0, 2], [None, "ill"]).assign(x=1)
    assert likelihood(fit, data) == pytest.approx([0.25, 0.75, 0] @ expm(2 * Q)[:, 1])


def test_a_stationary_start():
    fit = bh.CTHMM(2, time="t", known="s", initial="stationary").fix(generator=PIXEL)
    assert likelihood(fit, {"t": [0, 1], "s": [1, 0]}) == pytest.approx(0.4 * 0.3)


@given(st.floats(0.01, 1.99))
def test_states_between_and_after_visits(t):
    fit = observed().fix(generator=Q)
    data = pd.concat([patient([0, 2], ["well", "dead"]), patient([0, 2], ["well", "ill"]).assign(id=2)])
    died, lived = fit.smooth_at([-1, t, 2, 5], data).values
    before_death = expm(t * Q)[0] * (expm((2 - t) * Q)[:, :2] @ Q[:2, 2])
    np.testing.assert_allclose(died[1:], [before_death / before_death.sum(), [0, 0, 1], [0, 0, 1]], atol=1e-12)
    np.testing.assert_allclose(lived[3], expm(3 * Q)[1], atol=1e-12)
    assert np.isnan(died[0]).all()


def test_a_rows_covariates_hold_until_the_next_row():
    coef = np.zeros((3, 3, 1))
    coef[0, 1] = np.log(3)
    fit = observed(transitions={("well", "ill"): "~ x"}).fix(generator=Q, generator_coef=coef)
    faster = Q + np.array([[-0.4, 0.4, 0], [0, 0, 0], [0, 0, 0]])
    data = patient([0, 1, 3], ["well", "well", "ill"]).assign(x=[0, 1, np.nan])
    assert likelihood(fit, data) == pytest.approx(expm(Q)[0, 0] * expm(2 * faster)[0, 1])
    np.testing.assert_allclose(fit.transition_probabilities(2, at={"x": 1}).squeeze(), expm(2 * faster), atol=1e-12)
    assert fit.hazard_ratios()["estimate"].to_dict() == pytest.approx({("x", "well", "ill"): 3})
    with pytest.raises(bh.DataError, match="'x' is missing at row 2"):
        fit.smooth_at(4, data)


def test_time_in_states_jumps_and_first_passage():
    fit = observed().fix(generator=Q)
    spent = quad_vec(lambda t: expm(t * Q), 0, 4)[0]
    np.testing.assert_allclose(fit.time_in_states(4).squeeze(), spent, atol=1e-9)
    jumps = fit.jump_counts([4]).sel(start_state="well").squeeze()
    assert jumps.sel(to_state="dead").sum() == pytest.approx(expm(4 * Q)[0, 2])
    death, illness = fit.first_passage("dead", 4).squeeze(), fit.first_passage(["ill"], 4).squeeze()
    np.testing.assert_allclose(death.passage_mean, [1 / 0.3 + 2 * 2 / 3, 2, 0])
    np.testing.assert_allclose(illness.passage_probability, [2 / 3 * (1 - np.exp(-1.2)), 1, 0])
    assert illness.passage_mean.values.tolist() == [np.inf, 0, np.inf]


def test_sampled_jumps_agree_with_the_expected_times_and_counts():
    fit, n = observed().fix(generator=Q), 4000
    data = schedule(n, [10, 12]).assign(status=["well", "dead"] * n)
    jumps = fit.sample_jumps(data, random_seed=1)
    assert (jumps.time[jumps.state == "dead"] == 12).sum() == n
    through_illness = expm(2 * Q)[0, 1] * 0.5 / 0.145347
    assert (jumps.state == "ill").sum() / n == pytest.approx(through_illness, abs=0.025)
    assert fit.moves(data).values[0, 0, 0, 1] / n == pytest.approx(through_illness, rel=1e-5)
    assert fit.switches(data).item() / n == pytest.approx(1 + through_illness, rel=1e-5)
    ill = (12 - jumps.time[jumps.state == "ill"]).sum()
    np.testing.assert_allclose(fit.occupancy(data).squeeze(), [2 * n - ill, ill, 0], rtol=0.05)


def test_a_forecast_may_end_in_death():
    history = patient([0, 1], [None, "ill"]).assign(marker=[0.0, 3.0])
    ahead = marked().forecast(data=history, future=[2, 100], random_seed=1).squeeze()
    np.testing.assert_allclose(ahead.probability, [expm(Q)[1], [0, 0, 1]], atol=1e-12)
    assert ahead.hidden_state[1] == "dead"
    assert np.isnan(ahead.marker[1])


def test_a_simulation_keeps_the_visits_and_ends_at_death():
    fit, n = marked(), 4000
    data = fit.simulate(like=schedule(n, np.arange(5)).assign(site="a"), random_seed=1)
    dead = data.status == "dead"
    assert (dead == (data.hidden_state == "dead")).all()
    assert (dead == data.marker.isna()).all()
    assert (dead == (data.t % 1 > 0)).all()
    assert (data.site == "a").all()
    for t in (0.5, 4):
        assert (data.t[dead] < t).sum() / n == pytest.approx([0.8, 0.2, 0] @ expm(t * Q)[:, 2], abs=0.025)
    assert np.isfinite(fit.log_likelihood(data)).all()
    assert np.isfinite(fit.log_likelihood(fit.simulate([5, 7], random_seed=1))).all()


@pytest.mark.parametrize("follow_up", [6, "end", None])
def test_replicates_follow_the_dead_as_long_as_was_planned(follow_up):
    data = marked().simulate(like=schedule(4000, np.arange(7)).assign(end=6), random_seed=1)
    again = marked(follow_up=follow_up).simulate(like=data.sample(frac=1, random_state=1), random_seed=2)
    alive = np.array([[0.8, 0.2, 0] @ expm(t * Q)[:, :2].sum(axis=1) for t in range(7)])
    np.testing.assert_allclose(again.dropna(subset="marker").groupby("t").size() / 4000, alive, atol=0.025)
    assert again.status.count() / 4000 == pytest.approx(1 - alive[-1], abs=0.025)


def test_a_death_found_at_a_visit_also_ends_a_replicate():
    fit = observed(exact=None, follow_up=6).fix(generator=Q)
    data = fit.simulate(like=schedule(4000, np.arange(7)).assign(status="well"), random_seed=1)
    data = data[data.groupby("id").status.shift() != "dead"]
    again = fit.simulate(like=data, random_seed=2)
    found = again[again.status == "dead"].groupby("t").size().cumsum() / 4000
    np.testing.assert_allclose(found, [expm(t * Q)[0, 2] for t in range(1, 7)], atol=0.025)


def test_a_stated_follow_up_is_used_and_must_reach_each_death():
    fit = marked()
    data = fit.simulate(like=schedule(300, np.arange(5)), random_seed=1)
    assert not fit.check_durations(data, follow_up=40, draws=100, random_seed=1).ok
    assert fit.check_durations(data, follow_up=4, draws=100, random_seed=1).ok
    with pytest.raises(bh.DataError, match="follow_up ends before the death at row"):
        fit.prevalence(data=data, follow_up=2)


def test_prevalence_shows_a_wrong_rate():
    fit = observed(follow_up=4).fix(generator=Q)
    data = fit.simulate(like=schedule(2000, np.arange(5)).assign(status="well"), random_seed=1)
    wrong = observed(follow_up=4).fix(generator=2 * Q)
    result = wrong.prevalence([0, 3], data)
    np.testing.assert_allclose(result.expected.squeeze(), [[1, 0, 0], expm(6 * Q)[0]], atol=1e-12)
    counts = data.status[data.t == 3].value_counts()[["well", "ill"]]
    np.testing.assert_allclose(result.observed[1], np.append(counts, 2000 - counts.sum()) / 2000)
    assert len(wrong.plot_prevalence(data=data).axes) == 3


@pytest.mark.parametrize("zone", [None, "Europe/Madrid"])
def test_dates_give_what_numbers_do(zone):
    origin, day = pd.Timestamp("2020-03-27", tz=zone), pd.Timedelta(days=1)
    numeric = marked().simulate(like=schedule(40, np.arange(5)), random_seed=1)
    dated = numeric.assign(t=origin + numeric.t * day)
    fit = marked(unit="days", follow_up=origin + 4 * day)
    np.testing.assert_allclose(fit.log_likelihood(dated), marked().log_likelihood(numeric))
    np.testing.assert_allclose(fit.smooth_at([origin + 1.5 * day], dated), marked().smooth_at(1.5, numeric))
    again, expected = fit.simulate(like=dated, random_seed=2), marked(follow_up=4).simulate(like=numeric, random_seed=2)
    np.testing.assert_allclose((again.t - origin) / day, expected.t)
    assert fit.sample_jumps(dated).time.min() == origin
    assert fit.dwell_times(unit="hours").dwell_mean.values[0, 0, 1] == pytest.approx(48)
    with pytest.raises(bh.DataError, match="unit="):
        marked().smooth(dated)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": None}, "needs time="),
        ({"exact": ["well", "ill", "dead"], "allowed": None}, "allowed="),
        ({"timing": "status"}, "column of its own"),
        ({"exact": ["gone"]}, "'gone' is not one of"),
        ({"initial": "stationary"}, "no stationary start"),
        ({"unit": "furlongs"}, "not a length of time"),
        ({"follow_up": [1, 2]}, "follow_up must be"),
        ({"known": None, "emissions": {"y": bh.Normal()}}, "exact needs a known column"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        observed(**options)


def test_wrong_values_and_impossible_data_are_refused():
    for generator, message in ((Q + np.eye(3), "sum to 0"), (-Q, "within"), (Q.T, "rules out")):
        with pytest.raises(ValueError, match=message):
            observed().fix(generator=generator)
    with pytest.raises(bh.DataError, match="impossible under the model at row 2"):
        observed().fix(generator=Q).smooth(patient([0, 1, 2], ["well", "dead", "ill"]))


def test_empty_rows_carry_a_stay_that_is_too_unlikely_for_one_step():
    data = patient(np.linspace(0, 4000, 5), ["well", None, None, None, "well"])
    assert observed().fix(generator=Q).log_likelihood(data).item() == pytest.approx(-1200)


def test_a_design_with_no_interim_visits_gets_none_in_its_replicates():
    rng = np.random.default_rng(0)
    death, end = rng.exponential(10, 250), rng.uniform(2, 20, 250)
    entry = pd.DataFrame({"id": range(250), "t": 0.0, "s": "alive", "end": end})
    data = pd.concat([entry, entry.assign(t=np.minimum(death, end), s=np.where(death < end, "dead", "alive"))])
    model = bh.CTHMM(["alive", "dead"], time="t", sequence="id", known="s", exact=["dead"], follow_up="end")
    fit = model.fix(data, generator=[[-0.1, 0.1], [0, 0]])
    assert len(fit.simulate(like=data, random_seed=1)) == 500
    replicated = fit.check_durations(draws=100, random_seed=1).table["replicated"]
    assert replicated["alive", "mean"] == pytest.approx(10 * (1 - np.exp(-end / 10)).mean(), rel=0.03)
    assert replicated["dead", "episodes"] == pytest.approx((1 - np.exp(-end / 10)).sum(), abs=3)
