"""Results that follow the chain forward, against closed forms, ODE solvers, sums over paths, simulation and msm."""

import json
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad, solve_ivp
from scipy.linalg import expm
from scipy.special import exp1, expit, gamma

import bayes_hmm as bh
from tests.support.small_fits import DATA, MATRIX, fixed, own_model, with_draws

pytestmark = pytest.mark.filterwarnings("error::bayes_hmm.FitWarning")
STATES = ["well", "ill", "dead"]
MOVES = [("well", "ill"), ("ill", "well"), ("well", "dead"), ("ill", "dead")]
RATES = np.array([[0, 0.05, 0.001], [0.3, 0, 0.004], [0, 0, 0]])
SLOPES = np.stack([[[0, 0.02, 0.05], [-0.01, 0, 0.045], [0, 0, 0]], [[0, -0.7, 0.1], [0.4, 0, -0.2], [0, 0, 0]]], -1)


@cache
def mortality(formula="~ age"):
    options = {"known": "s", "time": "t", "allowed": [("alive", "dead")], "transitions": formula, "clocks": ["age"]}
    return bh.CTHMM(["alive", "dead"], **options)


@cache
def illness(**options):
    options |= {"known": "s", "time": "t", "sequence": "id", "allowed": MOVES, "transitions": "~ age + dose"}
    return bh.CTHMM(STATES, clocks=["age"], **options).fix(generator=RATES, generator_coef=SLOPES)


def by_ode(age, dose, times, rates=RATES, slopes=SLOPES):
    """P, time in states and jumps at each time, where `dose` is a function of time."""

    def slope(t, y):
        q, p = rates * np.exp(slopes @ [age + t, dose(t)]), y[:9].reshape(3, 3)
        return np.concatenate([(p @ (q - np.diag(q.sum(axis=1)))).ravel(), y[:9], (p[:, :, None] * q).ravel()])

    start = np.append(np.eye(3), np.zeros(36))
    y = solve_ivp(slope, (0, max(times)), start, "LSODA", times, rtol=1e-11, atol=1e-13).y.T
    return y[:, :9].reshape(-1, 3, 3), y[:, 9:18].reshape(-1, 3, 3), y[:, 18:].reshape(-1, 3, 3, 3)


@given(st.floats(-13, -3), st.floats(0.01, 0.3), st.floats(0, 100), st.floats(0.01, 60))
def test_gompertz_survival_and_life_expectancy(log_rate, slope, age, time):
    fit, x = mortality().fix(generator=np.exp(log_rate), generator_coef=slope), np.exp(log_rate + slope * age) / slope
    alive = fit.transition_probabilities(time, start="alive", at={"age": age}).sel(to_state="alive").item()
    assert_allclose(alive, np.exp(-x * np.expm1(slope * time)), atol=1e-7)
    exact = (np.exp(x) * exp1(x) if x < 500 else (1 - 1 / x + 2 / x**2) / x) / slope
    assert_allclose(fit.life_expectancy(at={"age": age})["life_expectancy"].item(), exact, rtol=1e-6)


@pytest.mark.parametrize("shape", [0.6, 1.5, 4])
def test_a_weibull_rate_is_followed_from_its_singular_start(shape):
    fit = mortality("~ log(age)").fix(generator=shape / 10**shape, generator_coef=shape - 1)
    mean = fit.first_passage("dead", start="alive", at={"age": 0})["passage_mean"]
    assert_allclose(mean.item(), 10 * gamma(1 + 1 / shape), rtol=1e-6)


def test_a_rate_that_falls_to_zero_gives_an_infinite_life_in_its_own_draws_alone():
    fit = with_draws(mortality().fix(generator=0.1, generator_coef=0.1), generator_coef=[1, -1, 0, 1])
    with pytest.warns(bh.FitWarning, match="does not converge in 1 of 4 draws"):
        life = fit.life_expectancy(start="alive", at={"age": 0})["life_expectancy"]
    assert_allclose(life[0], [np.e * exp1(1) * 10, np.inf, 10, np.e * exp1(1) * 10], rtol=1e-6)


def test_clocks_and_a_path_against_an_ode_solver():
    fit, times = illness(), [0, 2.5, 4, 30]
    given = {"at": {"age": 55}, "path": pd.DataFrame({"t": [100.0, 104, 111.5], "dose": [0, 2, 1]})}
    p, spent, jumps = by_ode(55, lambda t: 2 * (t >= 4) - (t >= 11.5), [*times, 150])
    assert_allclose(fit.transition_probabilities(times, **given)[0, 0], p[:-1], atol=1e-7)
    assert_allclose(fit.time_in_states(times[::-1], **given)[0, 0], spent[-2::-1], atol=1e-6)
    assert_allclose(fit.jump_counts(times, **given)[0, 0], jumps[:-1], atol=1e-6)
    life = fit.life_expectancy(**given)
    assert_allclose(life["state_expectancy"][0, 0], spent[-1, :2, :2], rtol=1e-6)
    assert_allclose(fit.first_passage("dead", **given)["passage_mean"][0, 0, :2], life["life_expectancy"][0, 0])
    assert life.attrs == {"advancing": "age from 55, dose along the path"}


def test_first_passage_with_a_competing_death():
    passage = illness().first_passage("ill", 20, at={"age": 55, "dose": 1}).isel(chain=0, draw=0)
    stopped = by_ode(55, lambda _: 1, [20], RATES * [[1], [0], [1]])[0]
    assert_allclose(passage["passage_probability"], stopped[0, :, 1], atol=1e-7)
    assert passage["passage_mean"].values.tolist() == [np.inf, 0, np.inf]


def test_a_rate_that_overflows_in_one_row_leaves_the_others_alone():
    with pytest.warns(bh.FitWarning, match="too abruptly"):
        life = illness().life_expectancy(start="well", at={"age": [1e5, 70], "dose": 0})["life_expectancy"][0, 0]
    assert_allclose(life, [0, by_ode(70, lambda _: 0, [150])[1][0, 0, :2].sum()], atol=1e-5)


def test_very_fast_moves_beside_a_slow_death():
    rates = RATES * [[1, 1e6, 1], [1e6, 1, 1], [1, 1, 1]]
    fit = illness().model.fix(generator=rates, generator_coef=SLOPES)
    life = fit.life_expectancy(at={"age": 70, "dose": 0})["state_expectancy"]
    assert_allclose(life[0, 0], by_ode(70, lambda _: 0, [120], rates)[1][0, :2, :2], rtol=1e-6)


PEOPLE = pd.DataFrame({"id": range(4), "age": [50.0, 61, 72, 83], "dose": [0, 1, 2, 0], "w": [1, 2, 3, 4]})
PEOPLE = PEOPLE.assign(s=["well", "ill", "well", "ill"], ward=list("aabb"))


def test_a_population_is_the_weighted_mean_of_its_members_from_their_own_states():
    fit = illness(weights="w")
    own = np.array([by_ode(row.age, lambda _: 1, [10])[0][0, STATES.index(row.s)] for row in PEOPLE.itertuples()])
    shares = fit.transition_probabilities(10, start="population", at={"dose": [0, 1]}, over=PEOPLE, by="ward")
    assert shares.dims == ("chain", "draw", "at", "by", "to_state")
    assert_allclose(shares.sel(at=1)[0, 0], np.array([[1 / 3, 2 / 3, 0, 0], [0, 0, 3 / 7, 4 / 7]]) @ own, atol=1e-7)
    with pytest.raises(ValueError, match="needs each one's first state"):
        fit.life_expectancy(start="population", over=PEOPLE.drop(columns="s"))


def test_many_draws_and_rows_agree_with_each_alone(monkeypatch):
    monkeypatch.setattr("bayes_hmm.results.continuous_rates._FEW", 1)  # the loosest tolerance, as for millions
    rng = np.random.default_rng(0)
    fit = with_draws(illness(), generator=rng.uniform(0.5, 2, 75), generator_coef=rng.uniform(0.8, 1.2, 75))
    people = pd.DataFrame({"age": rng.uniform(40, 90, 300), "dose": rng.normal(size=300), "row": range(300)})
    life = fit.life_expectancy(over=people, by="row")["state_expectancy"]
    for draw, row in [(0, 0), (37, 299), (74, 150)]:
        rates, slopes = (fit.posterior[name].values[0, draw] for name in ("generator", "generator_coef"))
        exact = by_ode(people.age[row], lambda _, row=row: people.dose[row], [200], rates.clip(0), slopes)[1]
        assert_allclose(life[0, draw, row], exact[0, :2, :2], rtol=5e-5)


def test_the_population_starts_as_the_initial_distribution_says_where_its_states_are_unknown():
    values = {"transition": MATRIX, "y_mu": [0, 1], "y_sigma": 1}
    model = bh.HMM(2, {"y": bh.Normal()}, initial="~ x", known="s")
    fit = model.fix(**values, initial=[0.5, 0.5], initial_coef=[[0], [1]])
    over = pd.DataFrame({"x": [-1, 2, 2], "s": [np.nan, np.nan, 0]})
    second = (expit(-1) + expit(2)) / 3
    shares = fit.transition_probabilities([0, 1], start="population", over=over)
    assert_allclose(shares[0, 0], [[1 - second, second], np.array([1 - second, second]) @ MATRIX])
    settled = bh.HMM(2, {"y": bh.Normal()}, initial="stationary").fix(**values)
    assert_allclose(settled.time_in_states(6, start="population")[0, 0], [4, 2])
    assert_allclose(settled.transition_probabilities(1, start={1: 0.75, 0: 0.25})[0, 0], [0.375, 0.625])


def test_a_stationary_population_stays_in_its_daily_cycle():
    options = {"initial": "stationary", "transitions": "~ cos(2 * pi * hour / 24)", "clocks": ["hour"]}
    fit = bh.HMM(2, {"y": bh.Normal()}, **options).fix(
        transition=MATRIX, transition_coef=[[[0], [2]], [[-1], [0]]], y_mu=0, y_sigma=1
    )
    settled = fit.transition_probabilities([480, 483], start=0, at={"hour": [5, 17]})
    assert_allclose(fit.transition_probabilities([0, 3], start="population", at={"hour": [5, 17]}), settled)
    fit = bh.CTHMM(2, {"y": bh.Normal()}, time="t", **options).fix(
        generator=0.1, generator_coef=[[[0], [2]], [[-1], [0]]], y_mu=0, y_sigma=1
    )
    settled = fit.transition_probabilities([240, 243], start=0, at={"hour": [5, 17]})
    assert_allclose(fit.transition_probabilities([0, 3], start="population", at={"hour": [5, 17]}), settled, atol=1e-4)


def test_a_population_starts_from_the_shares_that_the_model_gives_each_sequence():
    options = {"time": "t", "sequence": "id", "initial": {"a": [1, 0], "b": [0.5, 0.5], "c": [0, 1]}}
    fit = bh.CTHMM(2, {"y": bh.Normal()}, **options).fix(generator=1, y_mu=0, y_sigma=1)
    shares = fit.transition_probabilities(0, start="population", over={"id": ["b", "a", "a"]})
    assert_allclose(shares[0, 0], [0.75, 0.25])


def test_a_clock_that_acts_on_the_first_state_alone():
    model = bh.CTHMM(STATES, known="s", time="t", allowed=MOVES, exact=["dead"], initial="~ age", clocks=["age"])
    fit = model.fix(generator=RATES, initial=[0.5, 0.5, 0], initial_coef=[[0], [0.01], [0]])
    life = fit.life_expectancy(start="population", at={"age": 70})["life_expectancy"]
    each = fit.life_expectancy()["life_expectancy"][0, 0]
    assert_allclose(life.item(), each.values @ [expit(-0.7), expit(0.7)])


def test_a_clock_that_the_data_set_back_needs_a_path():
    data = pd.DataFrame({"t": [0.0, 1, 2, 3, 4], "age": [1.0, 2, 0, 1, 2], "s": "alive"})
    fit = mortality().fix(data, generator=0.1, generator_coef=0.1)
    with pytest.raises(ValueError, match=r"'age' is set back in the data.*path="):
        fit.life_expectancy(at={"age": 0})
    life = fit.life_expectancy(path={"t": [0], "age": [0]})["life_expectancy"]
    assert_allclose(life.item(), np.e * exp1(1) * 10, rtol=1e-6)


def test_a_seasonal_rate_with_a_group_effect():
    data = pd.DataFrame({"t": np.tile(np.arange(9) / 4, 2), "s": "alive", "id": np.repeat(["a", "b"], 9)})
    options = {"known": "s", "time": "t", "sequence": "id", "allowed": [("alive", "dead")], "clocks": ["t"]}
    model = bh.CTHMM(["alive", "dead"], **options, transitions="~ cos(2 * pi * t) + (1 | id)")
    fit = model.fix(data, generator=0.4, generator_coef=1, generator_id_sd=0.5, generator_id_z=1)
    for at, rate in [({"t": 0}, 0.4), ({"t": 0, "id": "b"}, 0.4 * np.exp(0.5))]:
        alive = solve_ivp(
            lambda t, y, rate=rate: [-y[0] * rate * np.exp(np.cos(2 * np.pi * t)), y[0]],
            (0, 60),
            [1, 0],
            rtol=1e-10,
            atol=1e-12,
        )
        assert_allclose(fit.life_expectancy(at=at)["life_expectancy"].item(), alive.y[1, -1], rtol=1e-6)
    with pytest.raises(bh.DataError, match="has not seen"):
        fit.time_in_states(1, over=pd.DataFrame({"t": 0, "id": ["a", "c"]}))


@pytest.mark.parametrize("point", ["fixed", "mle"])
def test_rates_that_change_at_five_years_against_msm(reference, point):
    case = json.loads((reference.folder / "cav_piecewise" / "cav_piecewise.json").read_text())["models"][
        "change_at_5_years"
    ][point]
    before, after = (np.array(case["params"][name]) for name in ("Q_before", "Q_after"))
    moves = [(i + 1, j + 1) for i, j in np.argwhere(before > 0).tolist()]
    options = {"known": "state", "time": "years", "allowed": moves, "transitions": "~ I(years >= 5)"}
    ratios = np.divide(after, before, out=np.ones((4, 4)), where=before > 0)
    fit = bh.CTHMM([1, 2, 3, 4], **options, clocks=["years"]).fix(
        generator=before, generator_coef=np.log(ratios)[..., None]
    )
    assert_allclose(fit.transition_probabilities(6, at={"years": 2})[0, 0], case["P_from_2_to_8_years"], atol=1e-9)
    assert_allclose(fit.transition_probabilities(10, at={"years": 0})[0, 0], case["P_from_0_to_10_years"], atol=1e-9)
    spent = fit.time_in_states([5, 10], start=1, at={"years": 0})[0, 0]
    assert_allclose(spent, [case["years_in_state_0_to_5"], case["years_in_state_0_to_10"]], atol=1e-6)
    rest = expm(5 * before)[0, :3] @ np.linalg.inv(-after[:3, :3])
    assert_allclose(fit.life_expectancy(start=1, at={"years": 0})["state_expectancy"][0, 0], spent[0, :3] + rest)


def test_a_path_without_clocks_ends_in_the_closed_form():
    model = bh.CTHMM(["alive", "dead"], known="s", time="t", allowed=[("alive", "dead")], transitions="~ dose")
    life = model.fix(generator=0.1, generator_coef=1).life_expectancy(path={"t": [0, 3], "dose": [0, -2]})
    exact = quad(lambda t: np.exp(-0.1 * t), 0, 3)[0] + np.exp(-0.3) * 10 * np.exp(2)
    assert_allclose(life["life_expectancy"].item(), exact, rtol=1e-12)


STEP = np.array([[0.9, 0.08, 0.02], [0.3, 0.6, 0.1], [0, 0, 1]])


def in_steps(kind, **options):
    return kind(STATES, {"y": bh.Normal()}, allowed=MOVES, initial=[1, 0, 0], **options)


def test_a_hidden_markov_model_with_a_clock_against_all_paths():
    model = in_steps(bh.HMM, transitions="~ age + dose", clocks=["age"])
    fit, doses = model.fix(transition=STEP, transition_coef=SLOPES, y_mu=0, y_sigma=1), [0, 2, 1]
    odds = [STEP * np.exp(SLOPES @ [10 + t, doses[min(t, 2)]]) for t in range(300)]
    steps = [matrix / matrix.sum(axis=1, keepdims=True) for matrix in odds]
    p, spent, jumps, reached = np.zeros(3), np.zeros(3), np.zeros((3, 3)), 0
    for path in ((0, *rest) for rest in product(range(3), repeat=5)):
        chance = np.prod([steps[t][path[t], path[t + 1]] for t in range(5)])
        p[path[-1]] += chance
        np.add.at(spent, list(path[:-1]), chance)
        np.add.at(jumps, (path[:-1], path[1:]), chance)
        reached += chance * (1 in path)
    given = {"start": "well", "at": {"age": 10}, "path": {"dose": doses}}
    assert_allclose(fit.transition_probabilities(5, **given)[0, 0], p)
    assert_allclose(fit.time_in_states([2, 5], **given)[0, 0, 1], spent)
    assert_allclose(fit.jump_counts(5, **given)[0, 0], jumps * (1 - np.eye(3)))
    assert_allclose(fit.first_passage("ill", 5, **given)["passage_probability"].item(), reached)
    now, life = np.eye(3)[0], np.zeros(3)
    for step in steps:
        now, life = now @ step, life + now
    assert_allclose(fit.life_expectancy(**given)["state_expectancy"][0, 0], life[:2])


def test_steps_that_never_reach_the_target_say_so():
    model = bh.HMM(2, {"y": bh.Normal()}, allowed=[(0, 1)], initial=[1, 0], transitions="~ age", clocks=["age"])
    fit = model.fix(transition=[[0.9, 0.1], [0, 1]], transition_coef=-0.05, y_mu=0, y_sigma=1)
    with pytest.warns(bh.FitWarning, match="does not converge in 1 of 1 draws"):
        assert fit.first_passage(1, start=0, at={"age": 0})["passage_mean"].item() == np.inf


def test_a_model_written_in_pymc_in_continuous_time():
    with pm.Model() as model:
        emission = pm.Normal.dist(pm.Normal("mu", shape=2), 1)
        bh.ContinuousHiddenMarkov("y", [0.5, 0.5], [[-1.0, 1], [2, -2]], DATA.t * 1.0, emission, observed=DATA.y)
    fit = bh.from_pymc(model, own_model()[1])
    assert_allclose(fit.transition_probabilities(0.5)[0, 0], expm(np.array([[-0.5, 0.5], [1, -1]])))
    assert_allclose(fit.first_passage(0, start=1)["passage_mean"].item(), 0.5)
    with pytest.raises(TypeError, match="needs an HMM, HSMM or CTHMM"):
        fit.time_in_states(1, start="population")


def test_a_constant_matrix_at_any_distance():
    fit = in_steps(bh.HMM).fix(transition=STEP, y_mu=0, y_sigma=1)
    assert_allclose(fit.transition_probabilities([3, 10**12])[0, 0], [STEP @ STEP @ STEP, [[0, 0, 1]] * 3])
    life = fit.life_expectancy()["state_expectancy"]
    assert_allclose(life[0, 0], np.linalg.inv(np.eye(2) - STEP[:2, :2]))
    assert_allclose(fit.time_in_states(10**6)[0, 0, :2, :2], life[0, 0])
    assert life.attrs["units"] == "steps"
    assert_allclose(fixed().first_passage("high")["passage_mean"][0, 0], [10, 0])
    assert_allclose(bh.from_pymc(*own_model()).jump_counts(2)[0, 0, 0], [[0, 0.19], [0.02, 0]])


def test_a_semi_markov_model_with_a_clock_against_simulation():
    dwell = bh.dwell.Poisson(mu="~ age")
    model = in_steps(bh.HSMM, dwell=dwell, start="entry", clocks=["age"], sequence="id", transitions="~ age")
    values = {"jump": [[0, 0.8, 0.2], [0.6, 0, 0.4], [0, 0, 0]], "jump_coef": SLOPES[..., :1], "y_mu": 0, "y_sigma": 1}
    fit = model.fix(**values, dwell_mu=[9, 3, np.nan], dwell_mu_coef=[[-0.02], [0.01], [0]])
    like = pd.DataFrame({"id": np.repeat(np.arange(2000), 150), "age": np.tile(np.arange(150.0), 2000)})
    paths = fit.simulate(like=like, random_seed=1)["hidden_state"].to_numpy().reshape(2000, 150)
    occupied, given = paths[..., None] == STATES, {"start": "well", "at": {"age": 0}}
    times = [5, 12, 30, 70]
    assert_allclose(fit.transition_probabilities(times, **given)[0, 0], occupied.mean(axis=0)[times], atol=0.03)
    assert_allclose(
        fit.life_expectancy(**given)["state_expectancy"][0, 0], occupied.sum(axis=1).mean(axis=0)[:2], rtol=0.04
    )
    jumps = (occupied[:, :70, :, None] & occupied[:, 1:71, None]).sum(axis=1).mean(axis=0) * (1 - np.eye(3))
    assert_allclose(fit.jump_counts(70, **given)[0, 0], jumps, atol=0.05)


def test_a_semi_markov_model_starts_at_entry():
    model = in_steps(bh.HSMM, dwell=bh.dwell.Poisson())
    fit = model.fix(jump=[[0, 0.8, 0.2], [0.6, 0, 0.4], [0, 0, 0]], dwell_mu=[90, 3, np.nan], y_mu=0, y_sigma=1)
    left = fit.first_passage(["ill", "dead"], [1, 80, 100], start="well")
    assert_allclose(left["passage_probability"][0, 0], stats.poisson.cdf([0, 79, 99], 90))
    assert_allclose(left["passage_mean"].item(), 91)
    life = fit.life_expectancy()["state_expectancy"]
    assert_allclose(life[0, 0], np.linalg.inv([[1, -0.8], [-0.6, 1]]) * [91, 4])
    assert_allclose(fit.time_in_states(4000)[0, 0, :2, :2], life[0, 0])


def test_long_episodes_that_begin_late_against_a_recursion_over_all_ages():
    model = bh.HSMM(2, {"y": bh.Normal()}, dwell=bh.dwell.Poisson(mu="~ x"))
    fit = model.fix(initial=[1, 0], y_mu=0, y_sigma=1, dwell_mu=1, dwell_mu_coef=[[0], [1]])
    means, ages = np.repeat([[1, 1], [1, 200]], [300, 200], axis=0), np.arange(500)
    hazards = [np.exp(stats.poisson.logpmf(ages, m) - stats.poisson.logsf(ages - 1, m).clip(-600)) for m in (1, 200)]
    now, exact = np.pad([[1.0], [0]], [(0, 0), (0, 499)]), []
    for mean in means:
        leaving = now * [hazards[0], hazards[int(mean[1] > 1)]]
        now = np.hstack([leaving.sum(axis=1, keepdims=True)[::-1], (now - leaving)[:, :-1]])
        exact.append(now.sum(axis=1))
    shares = fit.transition_probabilities([100, 480, 500], start=0, path={"x": np.log(means[:, 1])})
    assert_allclose(shares[0, 0], np.array(exact)[[99, 479, 499]], atol=1e-9)


def test_a_stationary_semi_markov_population_is_weighted_as_its_start_says():
    values = {"dwell_mu": [3, 1], "y_mu": 0, "y_sigma": 1}
    for start, shares in {"entry": [0.5, 0.5], "equilibrium": [2 / 3, 1 / 3]}.items():
        fit = bh.HSMM(2, {"y": bh.Normal()}, dwell=bh.dwell.Poisson(), initial="stationary", start=start).fix(**values)
        assert_allclose(fit.transition_probabilities(0, start="population")[0, 0], shares)


def test_a_set_of_living_states_that_cannot_be_left_is_infinite():
    moves = [("a", "b"), ("b", "c"), ("c", "b"), ("a", "dead")]
    fit = bh.CTHMM(["a", "b", "c", "dead"], known="s", time="t", allowed=moves).fix(generator=0.25)
    life = fit.life_expectancy()["state_expectancy"][0, 0]
    assert_allclose(life, [[2, np.inf, np.inf], [0, np.inf, np.inf], [0, np.inf, np.inf]])


def test_results_keep_the_order_of_their_dimensions():
    result = illness().jump_counts([1, 2], at={"age": [50, 60], "dose": [0, 1]})
    assert result.dims == ("chain", "draw", "at", "time", "start_state", "from_state", "to_state")
    assert result["at_age"].values.tolist() == [50, 60]
    xr.testing.assert_allclose(
        illness().jump_counts(2, at={"age": 60, "dose": 1}), result.isel(at=1, drop=True).sel(time=2)
    )


REFUSED = {
    "whole numbers, not 1.5": lambda: fixed().time_in_states([1, 1.5]),
    "at most 131,072 steps": lambda: fixed("HSMM").time_in_states(10**6),
    "needs an absorbing state": lambda: fixed().life_expectancy(),
    "shares in start must be": lambda: fixed().time_in_states(1, start={"low": 0.5}),
    "start names 'lo'": lambda: fixed().time_in_states(1, start="lo"),
    "state their values": lambda: illness().life_expectancy(),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message]()
