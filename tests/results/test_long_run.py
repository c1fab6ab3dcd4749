"""Shares and dwell times under clocks, paths and mixtures, against expanded chains, ODEs and simulation."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import bayes_hmm as bh
from bayes_hmm.data.populations import Population
from bayes_hmm.results.averaging import thinned
from tests.support.cycles import expanded, round_the_cycle

WAVE, NORMAL = "sin(2 * pi * hour / 6)", {"y": bh.Normal()}
EMITTED = dict(y_mu=[0, 1, 2], y_sigma=1, initial=[0.2, 0.3, 0.5])
JUMP = np.array([[0, 0.3, 0.7], [0.5, 0, 0.5], [0.9, 0.1, 0]])
SIZES, SLOPES = np.array([2.0, 5, 1]), np.array([[1.0, 0.3], [-0.8, 0], [0.2, -0.5]])
LEVELS, N_AGES = np.array([0.05, 0.25, 0.5, 0.75, 0.95]), 1200


def discrete(kind, term=WAVE, clocks=("hour",), slopes=SLOPES):
    if kind == "hsmm":
        model = bh.HSMM(3, NORMAL, dwell=bh.dwell.NegativeBinomial(mu=f"~ {term} + x"), clocks=clocks)
        return model.fix(jump=JUMP, dwell_mu=SIZES, dwell_mu_coef=slopes, dwell_alpha=3, **EMITTED)
    matrix, coef = (JUMP + np.diag(SIZES)) / (1 + SIZES[:, None]), -slopes[:, None] * (JUMP > 0)[..., None]
    model = bh.HMM(3, NORMAL, transitions=f"~ {term} + x", clocks=clocks)
    return model.fix(transition=matrix, transition_coef=coef, **EMITTED)


def hazard(kind, term, x, ages, slopes=SLOPES):
    """(K, ages), where `term` has one value or one for each age."""
    mu = SIZES[:, None] * np.exp(slopes[:, :1] * term + slopes[:, 1:] * x)
    law = stats.nbinom(size := 3 if kind == "hsmm" else 1, size / (size + mu))
    later = law.logsf(ages - 2)
    return np.exp(np.where(later > -600, law.logpmf(ages - 1) - np.maximum(later, -600), 0))


def survival(kind, terms, x, slopes=SLOPES):
    stays = 1 - hazard(kind, terms, x, np.arange(1, len(terms) + 1), slopes)
    return np.cumprod(np.pad(stays, ((0, 0), (1, 0)), constant_values=1), axis=1)


def wave(hours):
    return np.sin(np.pi * np.asarray(hours) / 3)


@cache
def long_run(kind, x):
    """(hour, state, age)."""
    matrices = [expanded(hazard(kind, wave(hour), x, np.arange(1, 90)), JUMP) for hour in range(6)]
    return round_the_cycle(matrices).reshape(6, 3, -1)


def assert_distribution(found, curve, rtol=1e-6):
    """`curve` is P(D >= d), as (K, all d)."""
    found, pmf, lengths = found.squeeze(), -np.diff(curve), np.arange(1, curve.shape[1])
    assert_allclose(found.dwell_mean, mean := pmf @ lengths, rtol=rtol)
    assert_allclose(found.dwell_variance, pmf @ lengths**2 - mean**2, rtol=100 * rtol)
    assert_allclose(found.dwell_survival, curve[:, found.duration - 1], rtol=rtol, atol=1e-100)
    assert_allclose(found.dwell_pmf, pmf[:, found.duration - 1], rtol=rtol, atol=1e-15)
    assert_allclose(found.dwell_quantile, (curve[..., None] > 1 - LEVELS + 1e-12).sum(axis=1))


@pytest.mark.parametrize("kind", ["hmm", "hsmm"])
def test_shares_and_dwell_times_go_round_the_cycle(kind):
    fit, law = discrete(kind), long_run(kind, 0.5)
    by_hour = fit.stationary(at={"hour": [4, 0, 7, 5], "x": 0.5})
    assert_allclose(by_hour.squeeze(), law.sum(axis=2)[[4, 0, 1, 5]], rtol=1e-6)
    assert_allclose((overall := fit.stationary(at={"x": 0.5})).squeeze(), law.sum(axis=2).mean(axis=0), rtol=1e-6)
    assert overall.attrs == {"held": "x at 0.5", "advancing": "hour round its cycle"}

    curves = np.array([survival(kind, wave(hour + np.arange(N_AGES)), 0.5) for hour in (*range(6), 2.5)])
    entered = fit.dwell_times(at={"hour": [4, 2.5], "x": 0.5})
    assert_distribution(entered.sel(at=4), curves[4])
    assert_distribution(entered.sel(at=2.5), curves[6])
    flows = law[:, :, :1] / law[:, :, :1].sum(axis=0)
    assert_distribution(fit.dwell_times(at={"x": 0.5}), (flows * curves[:6]).sum(axis=0))


@pytest.mark.parametrize("kind", ["hmm", "hsmm"])
def test_a_long_simulation_has_the_shares_and_the_episodes(kind):
    fit, hours = discrete(kind), np.arange(120_000) % 6
    states = fit.simulate(like=pd.DataFrame({"hour": hours, "x": 0.0}), random_seed=1).hidden_state.to_numpy()
    shares = fit.stationary(at={"hour": range(6), "x": 0}).squeeze()
    assert_allclose(pd.crosstab(hours, states, normalize="index"), shares, atol=0.012)
    opens = np.flatnonzero(np.diff(states)) + 1
    runs = pd.DataFrame({"state": states[opens[:-1]], "hour": hours[opens[:-1]], "length": np.diff(opens)})
    assert_allclose(runs.groupby("state").length.mean(), fit.dwell_times(at={"x": 0}).dwell_mean.squeeze(), rtol=0.03)
    at_one = fit.dwell_times(at={"x": 0, "hour": 1}).dwell_mean.squeeze()
    assert_allclose(runs[runs.hour == 1].groupby("state").length.mean(), at_one, rtol=0.06)


@given(st.integers(0, 10**6), st.sampled_from([1.0, 0.25, 5.0, 24 / 1461]))
def test_a_states_share_is_its_mean_dwell_times_its_rate_of_entries(seed, rate):
    slopes = 2 * np.random.default_rng(seed).normal(size=(3, 2))
    fit, steps = discrete("hmm", clocks={"hour": rate}, slopes=slopes), {1: 6, 0.25: 24, 5: 6}.get(rate, 1461)
    at = {"hour": rate * np.arange(steps), "x": 0.1}
    shares, moves = fit.stationary(at=at).values[0, 0], fit.dynamics(at=at).values[0, 0]
    assert_allclose(np.einsum("hi,hij->hj", shares, moves), np.roll(shares, -1, axis=0), rtol=1e-6)
    entries = np.einsum("hi,hij->j", shares, moves * (JUMP > 0))
    means = fit.dwell_times(at={"x": 0.1}, durations=1).dwell_mean.squeeze()
    assert_allclose(means * entries, shares.sum(axis=0), rtol=1e-6)


@pytest.mark.parametrize("kind", ["hmm", "hsmm"])
def test_dwell_times_follow_a_rising_clock_a_path_and_a_mixture(kind):
    slopes = np.array([[-0.01, 0.3], [-0.03, 0], [0, -0.5]])
    fit, steps = discrete(kind, "age", ["age"], slopes), np.arange(300)
    assert_distribution(fit.dwell_times(at={"age": 7, "x": 1}), survival(kind, 7 + steps, 1, slopes))
    path, along = {"x": [2.0, -1, 0.5]}, np.append([2, -1], np.full(298, 0.5))
    assert_distribution(fit.dwell_times(at={"age": 7}, path=path), curve := survival(kind, 7 + steps, along, slopes))
    assert_allclose(fit.dwell_survival(path, at={"age": 7}).squeeze(), curve[:, :3])

    people = pd.DataFrame({"age": [0, 30, 30, 5], "x": [0, 1, 1, 2], "arm": list("aaab")})
    curves = [survival(kind, row.age + steps, row.x, slopes) for row in people.itertuples()]
    mixed = fit.dwell_times(over=people, by="arm")
    assert_distribution(mixed.sel(by="a"), np.mean(curves[:3], axis=0))
    assert_distribution(mixed.sel(by="b"), curves[3])
    held = discrete(kind, "age", None, slopes).dwell_times(over=people)
    assert_distribution(held, np.mean([survival(kind, r.age + 0 * steps, r.x, slopes) for r in people.itertuples()], 0))
    with pytest.raises(ValueError, match="'age' never comes round"):
        fit.stationary(at={"age": 7, "x": 0})


def test_an_episode_whose_hazard_dies_away_may_never_end():
    found = discrete("hmm", "age", ["age"], np.array([[0.5, 0], [0, 0], [0, 0]])).dwell_times(at={"age": 0, "x": 0})
    forever = special.expit(np.log(2) + 0.5 * np.arange(200)).prod()
    assert_allclose(found.dwell_mean.squeeze(), [np.inf, 6, 2])
    assert np.isinf(found.dwell_quantile.sel(state=0).squeeze()).values.tolist() == (1 - forever < LEVELS).tolist()


def test_two_cycles_and_a_cycle_beside_a_rising_clock():
    slopes, week = np.array([[1.0, 0.6], [-0.8, 1], [0.2, -0.5]]), "sin(2 * pi * x / 4)"
    model = bh.HMM(3, NORMAL, transitions=f"~ {WAVE} + {week}", clocks=["hour", "x"])
    values = {name: v.values[0, 0] for name, v in discrete("hmm", slopes=slopes).posterior.items()}
    fit, steps = model.fix(**values), np.arange(12)
    matrices = [expanded(hazard("hmm", wave(t), np.sin(np.pi * t / 2), np.ones(1), slopes), JUMP) for t in steps]
    laws = round_the_cycle(matrices)
    assert_allclose(fit.stationary(at={"hour": 1, "x": 3}).squeeze(), laws[7])
    assert_allclose(fit.stationary(at={"hour": 2}).squeeze(), laws[[2, 8]].mean(axis=0))
    assert_allclose(fit.stationary().squeeze(), laws.mean(axis=0))

    slopes, steps = SLOPES * [1, 0.001], np.arange(N_AGES)
    ageing = discrete("hmm", clocks=["hour", "x"], slopes=slopes)
    assert_distribution(ageing.dwell_times(at={"hour": 2, "x": 9}), survival("hmm", wave(2 + steps), 9 + steps, slopes))
    with pytest.raises(ValueError, match=r"As 'x' moves on.*'hour'"):
        ageing.dwell_times(at={"x": 9})

    askew = discrete("hmm", clocks={"hour": 2**0.5 / 1000})
    assert_distribution(askew.dwell_times(at={"hour": 1, "x": 0}), survival("hmm", wave(1 + steps * 2**0.5 / 1000), 0))
    with pytest.raises(bh.DataError, match="Cannot follow the cycle of 'hour'"):
        askew.stationary(at={"x": 0})


def continuous(term, slopes, speed=1.0):
    model = bh.CTHMM(3, NORMAL, time="t", unit="hours", transitions=f"~ {term} + x", clocks=["hour"])
    coef = -slopes[:, None] * (JUMP > 0)[..., None]
    return model.fix(generator=speed * JUMP / SIZES[:, None], generator_coef=coef, **EMITTED)


def solved(slope, start, end):
    return integrate.solve_ivp(slope, (0, end), start, "DOP853", dense_output=True, rtol=1e-10, atol=1e-13).sol


@pytest.mark.parametrize(
    ("term", "shape", "speed"),
    [(WAVE, wave, 1), (WAVE, wave, 30), (f"I({WAVE} > 0.3)", lambda t: 1.0 * (wave(t) > 0.3), 1)],
)
def test_a_continuous_chain_goes_round_its_cycle(term, shape, speed):
    fit = continuous(term, SLOPES, speed)

    def rates(t):
        return speed / SIZES * np.exp(-SLOPES @ [shape(t), 0.5])

    def forward(t, y):
        return np.concatenate([(y[:3] * rates(t)) @ (JUMP - np.eye(3)), y[:3], (y[:3] * rates(t)) @ JUMP])

    settled = solved(forward, np.append(np.full(3, 1 / 3), np.zeros(6)), end := 6 * (2 + 10 // speed))(end)[:3]
    turn = solved(forward, np.append(settled, np.zeros(6)), 6)
    assert_allclose(fit.stationary(at={"hour": [0, 1.7, 5], "x": 0.5}).squeeze(), turn([0, 1.7, 5])[:3].T, atol=2e-5)
    assert_allclose(fit.stationary(at={"x": 0.5}).squeeze(), turn(6)[3:6] / 6, atol=1e-5)
    assert_allclose(fit.dwell_times(at={"x": 0.5}).dwell_mean.squeeze(), turn(6)[3:6] / turn(6)[6:], rtol=3e-4)
    assert_continuous(fit.dwell_times(at={"hour": 1.7, "x": 0.5}), lambda t: rates(1.7 + t), 200 / speed)


def assert_continuous(found, rates, end):
    def slope(t, y):
        return np.concatenate([rates(t), np.exp(-y[:3]), 2 * t * np.exp(-y[:3])])

    def curve(t):
        return np.concatenate([np.exp(-sums(t)[:3]), sums(t)[3:]])

    found, sums = found.squeeze(), solved(slope, np.zeros(9), end)
    assert_allclose(found.dwell_mean, mean := curve(end)[3:6], rtol=1e-4)
    assert_allclose(found.dwell_variance, curve(end)[6:] - mean**2, rtol=1e-3)
    assert_allclose(found.dwell_survival, curve(found.duration)[:3], atol=1e-4)
    medians = [optimize.brentq(lambda t, k=k: curve(t)[k] - 0.5, 0, end) for k in range(3)]
    assert_allclose(found.dwell_quantile.sel(level=0.5), medians, rtol=1e-4)
    assert_allclose(found.dwell_hazard[:, 1:], np.transpose([rates(t) for t in found.duration.values[1:]]), rtol=1e-3)


def test_a_continuous_dwell_time_follows_age_and_a_path():
    slopes = np.array([[-0.09, 0.3], [-0.2, 0], [0, -0.5]])
    fit, path = continuous("hour", slopes, 0.01), {"t": [1, 3.5], "x": [2.0, 0]}
    found = fit.dwell_times(at={"hour": 10}, path=path, durations=[0, 1, 2.4, 2.6, 10, 40])
    assert_continuous(found, lambda t: 0.01 / SIZES * np.exp(-slopes @ [10 + min(t, 80), 2 * (t < 2.5)]), 4000)
    assert found.dwell_mean.units == found.duration.units == "hours"
    rate = 0.01 / 2 * np.exp(0.09 * 10)
    gompertz = np.exp(rate / 0.09) * special.exp1(rate / 0.09) / 0.09
    assert fit.dwell_times(at={"hour": 10, "x": 0}).dwell_mean[0, 0, 0] == pytest.approx(gompertz, rel=1e-6)


@cache
def herd(clocks=None, n_animals=4):
    rng, step = np.random.default_rng(0), np.tile(np.arange(48), n_animals)
    frame = pd.DataFrame({"id": np.repeat(np.arange(n_animals), 48), "hour": step % 6, "y": rng.normal(size=len(step))})
    frame = frame.assign(x=frame.id + (step / 10 if clocks is not None else 0), sex=np.where(frame.id < 3, "f", "m"))
    frame["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(4 * step, "h")
    model = bh.HMM(3, NORMAL, sequence="id", time="when", transitions=f"~ {WAVE} + x", clocks=clocks or ["hour"])
    return model.fix(frame, **{name: v.values[0, 0] for name, v in discrete("hmm").posterior.items()}), frame


def test_effects_follow_the_cycle_and_average_over_what_was_observed():
    fit, frame = herd()
    laws = np.array([long_run("hmm", x) for x in range(4)])
    by_hour = fit.effects("hour")
    assert by_hour.draws["at"].values.tolist() == list(range(7))
    assert_allclose(by_hour.draws.stationary[0, 0, :6], laws.sum(axis=3).mean(axis=0))
    assert_allclose(by_hour.draws.dwell_mean[0, 0, 2], fit.dwell_times(at={"hour": 2}, over=frame).dwell_mean[0, 0])
    assert_allclose(fit.effects("hour", 1, {"x": 3}).draws.stationary.squeeze(), laws[3, 1].sum(axis=1))
    by_sex = fit.effects("hour", 1, over=frame, by="sex").draws.stationary.squeeze()
    assert_allclose(by_sex, [laws[:3, 1].sum(axis=2).mean(axis=0), laws[3, 1].sum(axis=1)])

    by_x = fit.effects("x", [0, 2], unit="hours")
    assert_allclose(by_x.draws.dwell_mean[0, 0], 4 * laws[[0, 2]].sum(axis=(1, 3)) / laws[[0, 2], ..., 0].sum(axis=1))
    assert_allclose(by_x.draws.transition[0, 0, 1], fit.dynamics(at={"x": 2, "hour": range(6)}).mean("at")[0, 0])
    for without_rows in (fit.effects("x", [0, 2], over=frame), discrete("hmm").effects("x", [0, 2])):
        assert_allclose(without_rows.draws.transition, by_x.draws.transition)
    figure = by_hour.plot()
    for text in (repr(by_hour), by_hour.table.attrs["note"], figure.get_supxlabel()):
        assert "Held fixed: x at each one's own value" in " ".join(text.split())
    assert "steps of 4 hours" in repr(by_hour) and figure.axes[3].get_ylabel() == "steps of 4 hours"
    plt.close(figure)


def test_directions_are_averaged_round_the_circle_and_sequences_by_their_weights():
    frame = pd.DataFrame(
        {"id": [0, 1, 1, 1], "w": [3, 1, 1, 1], "x": [0, 1, 1, 1], "z": [0, 1, 2, 3], "y": 1, "a": 0.0}
    )
    model = bh.HMM(1, {"y": bh.Poisson(mu="~ x + z"), "a": bh.VonMises(mu="~ x + z")}, sequence="id", weights="w")
    fit = model.fix(frame, y_mu=2, y_mu_coef=[[np.log(5), 0]], a_mu=3, a_mu_coef=[[0.6, 0]], a_kappa=1)
    found = fit.effects("z", 0).draws
    assert found.y_mu.item() == pytest.approx(0.75 * 2 + 0.25 * 10)
    directions = np.exp(1j * np.array([fit.effects("z", 0, {"x": x}).draws.a_mu.item() for x in (0, 1)]))
    assert np.exp(1j * found.a_mu.item()) == pytest.approx(np.exp(1j * np.angle(directions @ [0.75, 0.25])))
    with pytest.raises(ValueError, match="unit and step are for dwell times"):
        fit.effects("z", step=2)


def test_effects_over_many_rows_use_some_that_stand_for_all():
    fit, _ = herd()
    people = pd.DataFrame({"x": np.random.default_rng(1).normal(size=3000)})
    effects = fit.effects("hour", [1, 4], over=people)
    assert "1,000 evenly spread rows stand for 3,000" in " ".join(repr(effects).split())
    assert_allclose(effects.draws.dwell_mean, fit.effects("hour", [1, 4], over=people[::-1]).draws.dwell_mean, 1e-12)
    assert_allclose(effects.draws.stationary, fit.stationary(at={"hour": [1, 4]}, over=people), atol=1e-4)


def test_the_rows_that_stand_for_a_grid_do_not_all_lie_in_one_of_its_columns():
    rows = pd.DataFrame(np.indices((20, 50)).reshape(2, -1).T, columns=["hour", "animal"])
    few = thinned(Population(rows, np.zeros(1000, dtype=int), np.full(1000, 0.001)), 20)
    assert_allclose(few.weights @ few.rows, rows.mean(), atol=50 / 20)  # the spacing of 20 among 50
    assert few.rows.nunique().tolist() == [20, 20]


def test_effects_leave_out_what_would_freeze_a_rising_covariate():
    fit, _ = herd(("hour",))
    effects = fit.effects("hour")
    assert list(effects.draws) == ["transition"] and "clocks=['x']" in repr(effects)
    with pytest.raises(ValueError, match="'x' advances with time"):
        fit.dwell_times(at={"x": 1})
    assert np.isfinite(fit.dwell_times(at={"hour": 1}, path={"x": [1.0, 1.1]}).dwell_mean).all()


def test_the_overview_shows_the_cycles_dwell_times_in_the_unit_of_the_tables():
    fit, _ = herd()
    figure = fit.plot(at={"x": 1})
    steps, curve = figure.axes[-1].lines[1].get_data()
    table = fit.dwell_times(at={"x": 1}, durations=steps)
    assert_allclose(curve, table.dwell_survival[0, 0, 1])
    assert figure.axes[-1].get_xlabel() == f"dwell time ({table.units})" == "dwell time (steps of 4 hours)"
    assert all(text in figure.get_supxlabel() for text in ("Transitions are left out", "Held fixed: x at 1"))
    plt.close(figure)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayes_hmm.FitWarning")  # the chains are short
def test_buffalo_rest_before_dawn_and_for_two_or_three_hours(reference):
    frame = reference("buffalo")[0].astype({"time": "datetime64[us]"})
    model = bh.HMM(
        3, {"step": bh.Hurdle(bh.Gamma()), "angle": bh.VonMises()}, sequence="ID", time="time", order_by="step_mu",
        transitions="~ s(hour, period=24) + (1 | ID)", initial="stationary",
    )  # fmt: skip
    fit = model.fit(frame, draws=100, tune=150, chains=2, starts=4, random_seed=1, progressbar=False)
    resting = fit.effects("hour").table.loc["stationary[0]", "median"]
    decoded = pd.Series(fit.smooth(draws=20).values[:, 0]).groupby(frame.hour).mean()
    assert resting.loc[5] == pytest.approx(0.7, abs=0.06)
    assert np.abs(resting - decoded).mean() < 0.07
    assert fit.effects("ID").table.loc["dwell_mean[0]", "median"].between(2, 3.5).all()
