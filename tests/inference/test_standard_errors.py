"""Standard errors of maximum-likelihood estimates, against closed forms, a separate likelihood, and msm."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats

import bayes_hmm as bh
from bayes_hmm.inference import standard_errors
from tests.support.cav import MODELS
from tests.support.normal import QUIET

pytestmark = pytest.mark.filterwarnings("ignore::bayes_hmm.FitWarning")
ENDS, ENDS_95, Z = ["eti89_lb", "eti89_ub"], ["eti95_lb", "eti95_ub"], stats.norm.ppf([0.055, 0.945])
QUAKES = bh.HMM(2, {"count": bh.Poisson()})


def blank(table):
    """The rows without a standard error, which have no interval either."""
    assert table[ENDS].isna().eq(table["se"].isna(), axis=0).all(axis=None)
    return table.index[table["se"].isna()].tolist()


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([1e-5, 1, 1e6]))
def test_least_squares_in_any_units(seed, unit):
    rng, n = np.random.default_rng(seed), 60
    x = 2000 + rng.normal(size=n)
    data = {"x": x, "z": (x + 0.01 * rng.normal(size=n)) / unit, "y": unit * (x + rng.normal(size=n))}
    table = bh.HMM(1, {"y": bh.Normal(mu="~ x + z")}).fit_mle(data, starts=1, **QUIET).summary()
    sigma, design = table.loc["y_sigma[0]", "estimate"], np.column_stack([np.ones(n), x, data["z"] * unit])
    expected = sigma * np.linalg.norm(np.linalg.pinv(design), axis=1) * [1, 1, unit]
    rows = table.loc[["y_mu[0]", "y_mu_coef[0, x]", "y_mu_coef[0, z]"]]
    assert_allclose(rows["se"], expected, rtol=1e-3)
    assert_allclose(rows[ENDS].sub(rows["estimate"], axis=0), np.outer(expected, Z), rtol=1e-3)
    assert_allclose(table.loc["y_mu_typical[0]", "se"], sigma / np.sqrt(n), rtol=1e-3)
    assert_allclose(table.loc["y_sigma[0]", ENDS], sigma * np.exp(Z / np.sqrt(2 * n)), rtol=1e-3)


def test_a_correlation_has_fishers_interval():
    data = np.random.default_rng(1).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 50)
    table = bh.HMM(1, {("a", "b"): bh.MvNormal()}).fit_mle(data, **QUIET).summary()
    r, row = np.corrcoef(data.T)[0, 1], table.loc["a_b_corr[0, a, b]"]
    assert_allclose(row, [r, (1 - r**2) / np.sqrt(50), *np.tanh(np.arctanh(r) + Z / np.sqrt(50))], rtol=1e-3)


def test_an_angle_near_pi_and_cutpoints_below_zero():
    rng = np.random.default_rng(1)
    turns = rng.vonmises(0, 3, 100)
    data = {"angle": np.pi + np.append(turns, -turns), "grade": np.repeat([1, 2, 3, 4], [30, 70, 60, 40])}
    table = bh.HMM(1, {"angle": bh.VonMises(), "grade": bh.Ordinal()}).fit_mle(data, **QUIET).summary()
    kappa = table.loc["angle_kappa[0]", "estimate"]
    assert table.loc["angle_mu[0]", "se"] == pytest.approx((200 * kappa * np.cos(turns).mean()) ** -0.5, rel=1e-3)
    lowest = table.filter(like="cutpoints", axis=0).iloc[0]  # the logit of 0.15 less that of 0.5, which share counts
    se = np.sqrt((1 / (0.15 * 0.85) + 1 / 0.25 - 2 / (0.85 * 0.5)) / 200)
    assert_allclose(lowest[ENDS], special.logit(0.15) + Z * se, rtol=1e-3)


@pytest.mark.parametrize("method", ["quasi-newton", "em"])
def test_a_known_chain_has_binomial_errors_and_none_on_the_boundary(method):
    states = np.repeat([0, 1, 2, 1, 0, 1, 2, 0, 1, 0], 30)
    fit = bh.HMM(3, known="s").fit_mle({"s": states}, method=method, **QUIET)
    table, counts = fit.summary(), pd.crosstab(states[:-1], states[1:]).to_numpy()
    assert blank(table) == ["initial[0]", "initial[1]", "initial[2]", "transition[0, 2]"]
    assert "on the boundary" in repr(fit).split("normal approximation")[1]
    for (i, j), count in np.ndenumerate(counts):
        p, n = count / counts[i].sum(), counts[i].sum()
        if count:
            ends = special.expit(special.logit(p) + Z / np.sqrt(n * p * (1 - p)))
            assert_allclose(table.loc[f"transition[{i}, {j}]"], [p, np.sqrt(p * (1 - p) / n), *ends], rtol=1e-3)
        if i == j:
            dwell = [1 / (1 - p), np.sqrt(p / n / (1 - p) ** 3), *1 / (1 - ends)]
            assert_allclose(table.loc[f"dwell_mean[{i}]"], dwell, rtol=1e-3)


def test_a_state_that_is_never_left_has_no_interval_for_its_dwell_time():
    table = bh.HMM(2, known="s", initial=[1, 0]).fit_mle({"s": np.repeat([0, 1], 40)}, **QUIET).summary()
    assert blank(table) == ["transition[1, 0]", "transition[1, 1]", "dwell_mean[1]"]


@pytest.mark.parametrize("safe", ["a", "b"])
def test_rates_have_poisson_errors_unless_a_group_has_no_events(safe):
    people = pd.DataFrame({"id": range(240), "ward": np.repeat(["a", "b", "c"], [30, 10, 200]), "w": [1, 2.5] * 120})
    death = np.where(people.ward == safe, np.inf, np.random.default_rng(4).exponential(5, 240))
    last = people.assign(t=np.minimum(death, 4), s=np.where(death < 4, "dead", "alive"))
    options = {"exact": ["dead"], "sequence": "id", "time": "t", "known": "s", "transitions": "~ ward", "weights": "w"}
    model = bh.CTHMM(["alive", "dead"], allowed=[("alive", "dead")], **options)
    fit = model.fit_mle(pd.concat([people.assign(t=0.0, s="alive"), last]), **QUIET)
    table, ratios, deaths = fit.summary(), fit.hazard_ratios(), last[death < 4].groupby("ward")["w"].sum()
    if safe == "a":  # the baseline, so every number moves with its rate
        assert table["se"].isna().all()
        assert ratios[ENDS].isna().all(axis=None)
        return
    rate, se = deaths["a"] / (last.t * last.w)[last.ward == "a"].sum(), deaths["a"] ** -0.5
    assert_allclose(table.loc["generator[alive, dead]"], rate * np.array([1, se, *np.exp(Z * se)]), rtol=1e-3)
    assert_allclose(table.loc["generator[alive, alive]", ENDS], -rate * np.exp(-Z * se), rtol=1e-3)
    assert table["se"].count() == 3
    assert ratios.iloc[0][ENDS].isna().all()
    assert_allclose(ratios.iloc[1][ENDS], ratios.iloc[1, 0] * np.exp(Z * np.sqrt((1 / deaths).sum())), rtol=1e-3)


@pytest.mark.parametrize("weight", [1, 1e5, 1e7])
def test_a_bent_ridge_has_no_errors_and_does_not_spoil_the_others(weight):
    """Only the product of psi and p shows in the data."""
    data = {"seen": np.arange(200) % 10 < 3, "count": np.arange(200) % 7, "w": weight}
    emissions = {"seen": bh.ZeroInflated(bh.Binomial(1)), "count": bh.Poisson()}
    table = bh.HMM(1, emissions, weights="w").fit_mle(data, **QUIET).summary(["seen_psi", "seen_p", "count_mu"])
    assert blank(table) == ["seen_psi[0]", "seen_p[0]"]
    assert table["se"].iloc[2] == pytest.approx(np.sqrt(data["count"].mean() / 200 / weight), rel=1e-3)


def test_states_that_emit_alike_leave_their_moves_unknown():
    counts = np.random.default_rng(1).poisson(4, 100)
    table = bh.HMM(2, {"count": bh.Poisson(shared=["mu"])}).fit_mle(counts, **QUIET).summary()
    assert_allclose(table["se"].dropna(), np.sqrt(counts.mean() / 100), rtol=1e-3)
    assert all(name.startswith("count_mu") for name in table["se"].dropna().index)


def test_a_hidden_chain_against_a_plain_forward_algorithm(tmp_path):
    counts = bh.datasets.earthquakes()["count"].to_numpy()

    def loglik(u):
        leave = special.expit(u[2:])
        matrix, law, total = np.array([[1 - leave[0], leave[0]], [leave[1], 1 - leave[1]]]), np.array([1.0, 0]), 0
        for row in stats.poisson.pmf(counts[:, None], np.exp(u[:2])):
            total, law = total + np.log(law @ row), (law * row / (law @ row)) @ matrix
        return total

    fit = QUAKES.fit_mle(counts, **QUIET)
    table = fit.summary().loc[["count_mu[0]", "count_mu[1]", "dwell_mean[0]", "dwell_mean[1]"]]
    excess, moves = table["estimate"].to_numpy() - [0, 0, 1, 1], 1e-3 * np.eye(4)
    u = np.log(excess) * [1, 1, -1, -1]
    hessian = [
        [loglik(u + a + b) - loglik(u + a - b) - loglik(u - a + b) + loglik(u - a - b) for a in moves] for b in moves
    ]
    assert_allclose(table["se"], excess * np.sqrt(np.diag(np.linalg.inv(hessian)) * -4e-6), rtol=1e-3)
    assert_allclose(fit.permute([1, 0]).summary("dwell_mean"), table[:1:-1], rtol=1e-4)
    fit.save(tmp_path / "fit.nc")
    assert_frame_equal(bh.load(tmp_path / "fit.nc").summary(), fit.summary())


def test_a_semi_markov_dwell_time_stays_above_its_minimum():
    lengths = 3 + np.array([0, 1, 0, 0, 2, 1, 0, 3, 1, 0, 0, 2])
    data = {"s": np.repeat(np.arange(13) % 2, [*lengths, 1])}  # the last row only closes an episode
    model = bh.HSMM(2, known="s", dwell=bh.dwell.Poisson(minimum=3), start="entry", initial=[1, 0])
    table = model.fit_mle(data, **QUIET).summary("dwell_mean")
    for state in (0, 1):
        mu, total = (lengths[state::2] - 3).mean(), (lengths[state::2] - 3).sum()
        assert_allclose(table.iloc[state], [3 + mu, mu / total**0.5, *3 + mu * np.exp(Z / total**0.5)], rtol=1e-3)


def test_em_from_fixed_values_has_errors_only_once_it_has_arrived():
    rng = np.random.default_rng(1)
    data = {"year": 2000 + np.arange(40) / 10, "y": rng.normal(size=40)}
    model = bh.HMM(1, {"y": bh.Normal(mu="~ year")})
    slope, intercept = np.polyfit(data["year"], data["y"], 1)  # fix() does not centre the year, so these are collinear
    names, climbed = ["y_mu", "y_mu_coef"], model.fix(data, y_mu=intercept, y_mu_coef=slope, y_sigma=1).em()
    assert_allclose(climbed.summary(names)["se"], model.fit_mle(data, **QUIET).summary(names)["se"], rtol=1e-2)
    start = QUAKES.fix(bh.datasets.earthquakes(), initial=[0.5, 0.5], transition=np.full((2, 2), 0.5), count_mu=[5, 40])
    assert list(start.summary()) == ["estimate"]
    assert start.em(steps=1).summary()["se"].isna().all()
    assert "not a maximum" in repr(start.em(steps=1))


def test_errors_are_worked_out_once_and_only_when_asked_for(monkeypatch):
    calls, real = [], standard_errors.observed_information
    monkeypatch.setattr(standard_errors, "observed_information", lambda *args: calls.append(1) or real(*args))
    fit = QUAKES.fit_mle(bh.datasets.earthquakes(), **QUIET)
    assert not calls
    assert "eti89_lb" in repr(fit)
    assert list(fit.summary(ci_prob=0.95)) == ["estimate", "se", *ENDS_95]
    assert len(calls) == 1


def assert_limits_of_msm(fit, expected):
    ours = fit.summary("generator", ci_prob=0.95)[ENDS_95].fillna(0)
    assert_allclose(ours, np.column_stack([np.ravel(expected["Q_ci95"][end]) for end in ("lower", "upper")]), rtol=2e-3)


@pytest.mark.parametrize("name", MODELS)
def test_cav_has_the_intervals_of_msm(cav, name):
    fit, expected = MODELS[name].fit_mle(cav[0], **QUIET), cav[1][name]["mle"]
    if name != "sex":
        return assert_limits_of_msm(fit, expected)
    theirs = np.ravel(expected["beta_se"])  # msm gives 71 for the coefficient that has no finite estimate
    assert_allclose(fit.summary("generator_coef")["se"], np.where((theirs > 0) & (theirs < 70), theirs, np.nan), 2e-3)


@pytest.mark.parametrize(("name", "weights"), [("unweighted", None), ("weighted", "weight")])
def test_mixed_timing_and_weights_have_the_intervals_of_msm(reference, name, weights):
    data, known = reference("mixed_obstype")
    moves = [(1, 2), (2, 3), (3, 4), (1, 5), (2, 5), (3, 5), (4, 5)]
    options = {"time": "months", "sequence": "subject", "known": "state", "timing": "obstype", "weights": weights}
    fit = bh.CTHMM([1, 2, 3, 4, 5], allowed=moves, **options).fit_mle(data, starts=2, **QUIET)
    assert_limits_of_msm(fit, known["models"][name]["mle"])
