"""The semi-Markov model at fixed parameters: its laws, its edges and its age limits."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

import bayes_hmm as bh
from bayes_hmm import HSMM, dwell
from tests.support import oracles

NORMAL = {"y": bh.Normal()}
APART = dict(y_mu=[0.0, 3.0], y_sigma=[1.0, 1.0], initial=[0.4, 0.6])
EDGES = {
    "left_fresh_right_censored": {"start": "entry"},
    "left_fresh_right_complete": {"start": "entry", "end": "complete"},
    "left_equilibrium_right_censored": {},
    "left_equilibrium_right_complete": {"end": "complete"},
}


def loglik(fit, data):
    return fit.log_likelihood(data).sum().item()


def by_segments(y, survival, mean, initial=APART["initial"], age=None):
    """The log-likelihood of two alternating states, from each one's whole P(D >= d), d = 1, 2, ..."""
    n, opened = len(y), np.full((len(y), 2), -np.inf)
    sums = np.cumsum(np.vstack([[0, 0], stats.norm.logpdf(np.asarray(y)[:, None], APART["y_mu"])]), axis=0)
    total = []
    with np.errstate(divide="ignore"):
        for t in range(n):
            for k in range(2):
                reach, weight = survival[k][: n + 1], opened[t, k] if t else np.log(initial[k])
                if t == 0 and age is None:
                    reach = 1 - np.append(0, np.cumsum(reach[:-1])) / mean[k]
                elif t == 0:
                    reach = survival[k][age - 1 : age + n] / survival[k][age - 1]
                ends = weight + np.log(-np.diff(reach[: n - t])) + sums[t + 1 : n, k] - sums[t, k]
                opened[t + 1 :, 1 - k] = np.logaddexp(opened[t + 1 :, 1 - k], ends)
                total.append(weight + np.log(max(reach[n - t - 1], 0)) + sums[n, k] - sums[t, k])
    return logsumexp(total)


def blocks(*lengths):
    states = np.repeat(np.arange(len(lengths)) % 2, lengths)
    return pd.DataFrame({"y": 3 * states + np.random.default_rng(0).normal(size=len(states))})


def runs(path):
    path = np.asarray(path)
    opens = np.flatnonzero(np.diff(path, prepend=-1))
    return path[opens], np.diff(opens, append=len(path))


@pytest.mark.parametrize(
    ("name", "edges"),
    [("k2_poisson", edges) for edges in EDGES]
    + [(name, edges) for name in ("k2_negative_binomial", "k2_table", "k3_poisson") for edges in EDGES],
)
def test_geyser_at_fixed_parameters(reference, name, edges):
    frame, spec = reference("geyser_hsmm")
    case = spec["models"][name]["fixed"]
    p, table = case["params"], case["params"]["dwell"]
    law, values = {
        "shifted_poisson": (dwell.Poisson(), {"dwell_mu": table.get("rate")}),
        "shifted_negative_binomial": (
            dwell.NegativeBinomial(),
            {"dwell_mu": table.get("mu"), "dwell_alpha": table.get("size")},
        ),
        "table": (dwell.FreePmf(maximum=6), {"dwell_p": table.get("pmf")}),
    }[table["family"]]
    model = HSMM(len(p["mean"]), {"waiting": bh.Normal()}, dwell=law, **EDGES[edges])
    fit = model.fix(initial=p["initial"], jump=p["transition"], waiting_mu=p["mean"], waiting_sigma=p["sd"], **values)
    assert loglik(fit, frame) == pytest.approx(case["other_edges_no_peer"][edges], abs=1e-6)
    if edges == "left_fresh_right_censored":
        assert "".join(map(str, fit.viterbi(frame).values + 1)) == case["viterbi_path"]
        np.testing.assert_allclose(fit.smooth(frame).sum("obs"), case["smoothed_sums"], atol=1e-6)


def test_a_geometric_dwell_is_the_hmm():
    leave, data = np.array([0.1, 0.2]), blocks(9, 4, 30, 2, 7)
    emission = dict(y_mu=[0, 3], y_sigma=[1, 2])
    semi = HSMM(2, NORMAL, dwell=dwell.Geometric(), initial="stationary").fix(dwell_p=leave, **emission)
    plain = bh.HMM(2, NORMAL, initial="stationary").fix(transition=[[0.9, 0.1], [0.2, 0.8]], **emission)
    assert loglik(semi, data) == pytest.approx(loglik(plain, data), abs=1e-10)
    for method in ("filter", "smooth", "pairwise", "viterbi"):
        np.testing.assert_allclose(getattr(semi, method)(data), getattr(plain, method)(data), atol=1e-10)
    for name, values in plain.dwell_times().items():
        np.testing.assert_allclose(semi.dwell_times()[name], values, rtol=1e-9)
    np.testing.assert_allclose(semi.stationary(), plain.stationary())
    ages = semi.current_episode(pd.DataFrame({"y": [np.nan]}), horizon=40)["age_pmf"][0, 0]
    np.testing.assert_allclose(ages, 2 / 3 * 0.1 * 0.9 ** np.arange(40))


def test_the_worked_law_on_two_three_and_four():
    law = dwell.FreePmf(p=[0.25, 0.5, 0.25], minimum=2, maximum=4)
    model = HSMM(["A", "B"], known="s", dwell={"A": law, "B": dwell.FreeHazard(2)}, start="age", initial=[1, 0])
    fit = model.fix(dwell_hazard=[[np.nan, np.nan], [0.5, 0.2]])
    times = fit.dwell_times(durations=[1, 2, 3, 4]).squeeze()
    np.testing.assert_allclose(times["dwell_mean"], [3, 3.5])
    assert times["dwell_variance"][0] == pytest.approx(0.5)
    np.testing.assert_allclose(times["dwell_hazard"], [[0, 1 / 4, 2 / 3, 1], [0.5, 0.2, 0.2, 0.2]])
    seen = pd.DataFrame({"s": ["A"] * 3, "age": 1})
    assert np.exp(loglik(fit, seen)) == pytest.approx(0.75)
    for data in (seen, seen[:1].assign(age=3)):
        now = fit.current_episode(data, horizon=4).sel(state="A").squeeze()
        np.testing.assert_allclose(now["age_pmf"], [0, 0, 1, 0])
        assert now["remaining_pmf"] @ now["remaining"] == pytest.approx(1 / 3)
    assert loglik(fit, seen[:1].assign(age=5)) == -np.inf
    assert "hard maximum of 4" in repr(model)
    with pytest.raises(bh.DataError, match="'age' has 0 at row 0"):
        fit.filter(seen.assign(age=0))


X = np.arange(400_000)
LAWS = {
    "poisson": (dwell.Poisson(minimum=3), dict(dwell_mu=[500, 2]), lambda mu: stats.poisson.sf(X - 1, mu)),
    "negative binomial": (
        dwell.NegativeBinomial(),
        dict(dwell_mu=[500, 40], dwell_alpha=[30, 0.3]),
        lambda mu, alpha: stats.nbinom.sf(X - 1, alpha, alpha / (alpha + mu)),
    ),
    "gamma": (
        dwell.Gamma(),
        dict(dwell_mu=[500, 4], dwell_sigma=[100, 6]),
        lambda mu, sigma: stats.gamma.sf(X, (mu / sigma) ** 2, scale=sigma**2 / mu),
    ),
    "weibull": (
        dwell.Weibull(),
        dict(dwell_alpha=[3, 0.5], dwell_beta=[500, 10]),
        lambda alpha, beta: stats.weibull_min.sf(X, alpha, scale=beta),
    ),
    "log-normal": (
        dwell.LogNormal(),
        dict(dwell_mu=[6, 2], dwell_sigma=[0.3, 1.3]),
        lambda mu, sigma: stats.lognorm.sf(X, sigma, scale=np.exp(mu)),
    ),
    "custom": (
        dwell.Custom(pm.Exponential, {"scale": pm.HalfNormal.dist(100)}, minimum=2),
        dict(dwell_scale=[500, 4]),
        lambda scale: np.exp(-X / scale),
    ),
    "maximum": (
        dwell.Poisson(maximum=510),
        dict(dwell_mu=[500, 2]),
        lambda mu: np.maximum(stats.poisson.sf(X - 1, mu) - stats.poisson.sf(509, mu), 0) / stats.poisson.cdf(509, mu),
    ),
}


def whole_law(name):
    law, values, sf = LAWS[name]
    survival = np.array([np.append(np.ones(law.minimum - 1), sf(*own)) for own in zip(*values.values(), strict=True)])
    return HSMM(2, NORMAL, dwell=law).fix(**values, **APART), survival, survival.sum(axis=1)


@pytest.mark.parametrize("name", LAWS)
def test_long_dwells_follow_the_whole_law(name):
    fit, survival, mean = whole_law(name)
    for data in (blocks(5, 4), blocks(130, 4, 470, 9, 200)):
        assert loglik(fit, data) == pytest.approx(by_segments(data["y"], survival, mean), abs=1e-6)
    times = fit.dwell_times(durations=[1, 5, 480, 2000], quantiles=[0.5, 0.999]).squeeze()
    np.testing.assert_allclose(fit.posterior["dwell_mean"][0, 0], mean, rtol=1e-6)
    square = survival @ (2 * np.arange(survival.shape[1]) + 1.0)
    np.testing.assert_allclose(times["dwell_variance"], square - mean**2, rtol=1e-3)
    np.testing.assert_allclose(times["dwell_survival"], survival[:, [0, 4, 479, 1999]], rtol=1e-6, atol=1e-14)
    np.testing.assert_array_equal(times["dwell_quantile"], (survival[..., None] > [0.5, 0.001]).sum(axis=1))


def test_simulation_and_forecasts_follow_the_whole_law():
    fit, survival, mean = whole_law("negative binomial")
    states, lengths = runs(fit.simulate(150_000, random_seed=1)["hidden_state"])
    for k in range(2):
        own = np.sort(lengths[1:-1][states[1:-1] == k])
        distance = np.abs(np.searchsorted(own, own, side="right") / len(own) - (1 - survival[k, own])).max()
        assert distance < 1.7 / len(own) ** 0.5
    history = pd.DataFrame({"y": [-9.0]})
    staying = fit.forecast(300, history)["probability"].squeeze()[:, 0]
    now = fit.current_episode(history, horizon=600).squeeze().sel(state=0)
    np.testing.assert_allclose(now["age_pmf"], survival[0, :600] / mean[0], atol=1e-8)
    np.testing.assert_allclose(now["remaining_pmf"], survival[0, :601] / mean[0], atol=1e-8)
    assert now["older"] == pytest.approx(1 - survival[0, :600].sum() / mean[0])
    back = np.convolve(survival[0, :300] / mean[0], survival[1, :300])[:300]  # there is no time to leave twice
    np.testing.assert_allclose(staying, 1 - back, atol=1e-3)


@pytest.mark.parametrize("age", [1, 300])
def test_a_known_starting_age_weights_a_stationary_start(age):
    law, values, _ = LAWS["negative binomial"]
    _, survival, mean = whole_law("negative binomial")
    model = HSMM(2, NORMAL, dwell=law, start="age", initial="stationary")
    fit, data = model.fix(y_mu=[0, 3], y_sigma=1, **values), blocks(150, 20, 60).assign(age=age)
    initial = survival[:, age - 1] / survival[:, age - 1].sum()
    assert loglik(fit, data) == pytest.approx(by_segments(data["y"], survival, mean, initial, age), abs=1e-6)


def test_covariates_act_on_the_current_rows_hazard_and_jump():
    model = HSMM(
        ["a", "b", "end"],
        known="s",
        dwell=[dwell.Poisson(mu="~ x"), dwell.Geometric(), None],
        allowed=[("a", "b"), ("a", "end"), ("b", "a")],
        transitions="~ z",
        start="entry",
        initial=[1, 0, 0],
    )
    coef = np.zeros((3, 3, 1))
    coef[0, 2] = 1.0
    jump = [[0, 0.5, 0.5], [1, 0, 0], [0, 0, 0]]
    fit = model.fix(dwell_mu=2, dwell_mu_coef=[[0.5], [0], [0]], dwell_p=0.25, jump=jump, jump_coef=coef)
    data = pd.DataFrame({"s": [*"aabbaa", "end", "end"], "x": [0, 1, 5, 5, 2, -1, 0, 0], "z": [9, 1, 9, 9, 9, 2, 9, 9]})

    def hazard(age, x):
        law = stats.poisson(2 * np.exp(x / 2))
        return law.pmf(age - 1) / law.sf(age - 2)

    episodes = (1 - hazard(1, 0)) * hazard(2, 1) * 0.75 * 0.25 * (1 - hazard(1, 2)) * hazard(2, -1)
    assert np.exp(loglik(fit, data)) == pytest.approx(episodes / (1 + np.e) / (1 + np.exp(-2)))
    means = fit.dwell_times(at={"x": [0, 2], "z": [0, 0]})["dwell_mean"].squeeze()
    np.testing.assert_allclose(means, [[3, 4, np.inf], [1 + 2 * np.e, 4, np.inf]])


def test_laws_share_a_name_only_where_it_means_the_same():
    laws = {"a": dwell.Poisson(), "b": dwell.NegativeBinomial(alpha=2), "c": dwell.LogNormal()}
    jump = (1 - np.eye(3)) / 2
    fit = HSMM([*"abc"], NORMAL, dwell=laws, initial="stationary").fix(
        y_mu=[0, 1, 2], y_sigma=1, jump=jump, dwell_mu=[4, 9], dwell_mu_c=3, dwell_sigma=0.3
    )
    np.testing.assert_array_equal(fit.posterior["dwell_mu"][0, 0], [4, 9, np.nan])
    means = np.array([5, 10, 0.5 + np.exp(3.045)])
    np.testing.assert_allclose(fit.stationary()[0, 0], means / means.sum(), rtol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dwell.Poisson(minimum=0), "1 <= minimum <= maximum"),
        (lambda: dwell.Poisson(minimum=5, maximum=4), "1 <= minimum <= maximum"),
        (lambda: dwell.Poisson(maximum=10**7), "100,000"),
        (lambda: dwell.Poisson(alpha=1), "no parameter 'alpha'"),
        (lambda: dwell.FreePmf(), "either ages"),
        (lambda: dwell.Custom(pm.Wald, mu="~ x"), "priors must have"),
        (lambda: HSMM(2, NORMAL, dwell=bh.Poisson()), "bh.dwell.Poisson"),
        (lambda: HSMM(2, NORMAL, dwell=[dwell.Poisson()]), "one for each state"),
        (lambda: HSMM(2, NORMAL, dwell={5: dwell.Poisson()}), "dwell names 5"),
        (lambda: HSMM(2, NORMAL, end="open"), "'censored' or 'complete'"),
        (lambda: HSMM(2, NORMAL, transitions="~ x").fix(), "no choice"),
        (lambda: HSMM(2, NORMAL, start="entri").fit(blocks(5, 5)), "entri"),
    ],
)
def test_bad_options_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_episodes_beyond_the_limit_on_ages_are_refused():
    fit = HSMM(2, NORMAL).fix(dwell_mu=[3e5, 2], dwell_alpha=50, **APART)
    assert fit.posterior["dwell_mean"][0, 0, 0] == pytest.approx(300_001)
    with pytest.raises(ValueError, match="more than 100,000 ages"):
        fit.simulate(10**6)
    with pytest.raises(ValueError, match="up to 100,000 steps"):
        fit.dwell_times(durations=[10**6])


def test_replicates_with_a_complete_end_finish_their_last_episode():
    model = bh.HSMM(2, {"y": bh.Normal()}, dwell=bh.dwell.Poisson(minimum=4), end="complete", sequence="id")
    fit = model.fix(initial=[0.5, 0.5], y_mu=[0, 3], y_sigma=1, dwell_mu=2)
    last = fit.simulate([20] * 50, random_seed=1)["hidden_state"].to_numpy().reshape(50, 20)[:, -4:]
    assert (last == last[:, :1]).all()


def test_the_gradient_of_a_composed_custom_law_covers_every_age():
    law = bh.dwell.Custom(pm.Weibull, {"alpha": pm.LogNormal.dist(0, 1), "beta": pm.LogNormal.dist(1, 1)})
    target = bh.HSMM(2, {"y": bh.Poisson()}, dwell=law, start="entry")._target(np.repeat([0, 5, 1, 7], 5))
    density, x = target.density(), np.random.default_rng(0).normal(0.5, 0.3, target.size)
    np.testing.assert_allclose(density(x)[1], oracles.finite_differences(lambda z: density(z)[0], x), atol=1e-5)
