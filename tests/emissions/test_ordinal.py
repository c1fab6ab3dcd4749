"""The cumulative logit family: its kernel, its cutpoints, and where the order of its labels comes from."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import bayes_hmm as bh
from bayes_hmm.kernels.cumulative_logit import log_probabilities, slopes
from bayes_hmm.likelihood.cumulative_logit import log_probability
from bayes_hmm.parameters.cutpoints import Cutpoints

CHAIN = dict(initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]])
WORDS = ["never", "rarely", "sometimes", "often", "always"]
TRUTH = dict(y_mu=[-1.5, 2], y_cutpoints=[-2.5, -1, 1, 3])


@pytest.fixture(scope="module")
def diary():
    return bh.HMM(2, {"y": bh.Ordinal(WORDS)}).fix(**CHAIN, **TRUTH).simulate(1500, random_seed=1)


@pytest.fixture(scope="module")
def by_graph():
    mu, cutpoints, codes, weights = pt.dvectors(4)
    logs = log_probability(codes, mu, cutpoints)
    outputs = [logs, *pt.grad(logs @ weights, [mu, cutpoints])]
    return pytensor.function([mu, cutpoints, codes, weights], outputs, bh.likelihood.without_kernels())


@given(st.integers(1, 9), st.sampled_from([1, 7, 256, 600]), st.sampled_from([1, 30, 2000]), st.integers(0, 1000))
def test_the_kernel_is_its_graph(by_graph, n_cutpoints, n, spread, seed):
    rng = np.random.default_rng(seed)
    cutpoints, codes = np.cumsum(rng.lognormal(0, 2, n_cutpoints)) - 2, 1.0 * rng.integers(n_cutpoints + 1, size=n)
    mu, weights = rng.normal(0, spread, n), rng.random(n)
    found = log_probabilities(mu, cutpoints, codes), *slopes(mu, cutpoints, codes, weights)
    with np.errstate(over="ignore"):
        for ours, theirs in zip(found, by_graph(mu, cutpoints, codes, weights), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-10)


@given(st.floats(-5000, 5000), st.integers(0, 1000))
def test_the_probabilities_sum_to_one_however_far_out_the_location_is(mu, seed):
    cutpoints = np.cumsum(np.random.default_rng(seed).lognormal(-2, 4, 5).clip(1e-9, 100))
    logs = log_probabilities(np.full(6, mu), cutpoints, np.arange(6.0))
    assert np.isfinite(logs).all()
    assert special.logsumexp(logs) == pytest.approx(0, abs=1e-12)
    np.testing.assert_allclose(np.logaddexp.accumulate(logs)[:-1], special.log_expit(cutpoints - mu), 1e-9, 1e-12)


@given(st.integers(2, 8), st.integers(0, 1000))
def test_gaps_and_cutpoints_correspond(n, seed):
    cutpoints = Cutpoints.over("c", "cutpoint", n)
    u = np.random.default_rng(seed).normal(size=(3, n - 1))
    values = cutpoints.constrain(u)
    np.testing.assert_allclose(np.median(values, axis=1), 0, atol=1e-12)
    np.testing.assert_allclose(np.diff(values), np.exp(u))
    np.testing.assert_allclose(cutpoints.unconstrain(values), u, atol=1e-12)


def test_with_one_state_the_estimates_are_the_cumulative_log_odds(diary):
    fit = bh.HMM(1, {"y": bh.Ordinal()}).fit_mle(diary, starts=1, random_seed=0)
    estimate = fit.posterior.squeeze()
    below = diary.y.value_counts(normalize=True, sort=False).cumsum()[:-1]
    np.testing.assert_allclose(estimate.y_cutpoints - estimate.y_mu, special.logit(below), atol=1e-3)
    assert estimate.y_cutpoint.values.tolist()[:2] == ["never|rarely", "rarely|sometimes"]


def test_em_climbs_to_the_maximum_and_the_order_survives_a_file_and_a_refit(diary, tmp_path):
    model = bh.HMM(2, {"y": bh.Ordinal()})
    best = model.fit_mle(diary, starts=3, random_seed=0)
    climbed = model.fix(diary, **CHAIN, **TRUTH).em(steps=300)
    assert float(climbed.log_likelihood().sum()) == pytest.approx(float(best.log_likelihood().sum()), abs=0.01)
    best.save(tmp_path / "fit.nc")
    loaded = bh.load(tmp_path / "fit.nc")
    assert loaded.simulate(random_seed=0).y.cat.categories.tolist() == WORDS
    np.testing.assert_allclose(loaded.log_likelihood(diary.astype({"y": str})), best.log_likelihood())
    assert (loaded.bootstrap(3, random_seed=0).posterior.y_cutpoints.diff("y_cutpoint") > 0).all()
    assert set(np.unique(best.forecast(20, draws=1, random_seed=0).y)) <= set(WORDS)


def test_categories_that_nobody_chose_get_next_to_no_probability(diary):
    answers = diary.assign(y=diary.y.cat.codes.map({0: 2, 1: 3, 2: 5, 3: 6, 4: 6}))
    with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
        fit = bh.HMM(2, {"y": bh.Ordinal(range(1, 8))}).fit(answers, draws=300, chains=2, starts=3, random_seed=0)
    assert not fit.idata.sample_stats.diverging.any()
    assert fit.simulate(5000, random_seed=0).y.isin([1, 4, 7]).mean() < 0.01
    assert (fit.viterbi() == diary.hidden_state).mean() > 0.85


def test_two_categories_are_a_logistic_regression():
    frame = pd.DataFrame({"y": [0, 1, 1, 0, 1], "x": [0.0, 1, 2, 3, 4]})
    ordinal = bh.HMM(2, {"y": bh.Ordinal(mu="~ x")}).fix(frame, **CHAIN, y_mu=[-1, 1], y_mu_coef=[0.3, -0.2])
    binary = bh.HMM(2, {"y": bh.Bernoulli(p="~ x")}).fix(
        frame, **CHAIN, y_p=special.expit([-1, 1]), y_p_coef=[0.3, -0.2]
    )
    np.testing.assert_allclose(ordinal.log_likelihood(), binary.log_likelihood())


def test_a_prior_of_the_cutpoints_is_on_their_gaps(diary):
    model = bh.HMM(2, {"y": bh.Ordinal()}, priors={"y_cutpoints": pm.Normal.dist([1, 2, 3], 0.01)})
    cutpoints = model.sample_prior(diary, draws=20, random_seed=0).posterior.y_cutpoints
    np.testing.assert_allclose(cutpoints.mean(("chain", "draw")), [-2, -1, 1, 4], atol=0.02)
    assert "sigma=0.01) on the gaps" in model.describe(diary)
    with pytest.raises(ValueError, match="3 gaps"):
        bh.HMM(2, {"y": bh.Ordinal()}, priors={"y_cutpoints": pm.Normal.dist(np.arange(4), 1)}).sample_prior(diary)


def test_the_check_of_two_items_has_their_shares_and_their_correlation(diary):
    model = bh.HMM(2, {"y": bh.Ordinal(), "again": bh.Ordinal(mu=TRUTH["y_mu"], cutpoints=TRUTH["y_cutpoints"])})
    table = model.fix(diary.assign(again=diary.y), **CHAIN, **TRUTH).check_observations(draws=50, random_seed=0).table
    assert table.loc[("y", "share 'often'"), "observed"] == pytest.approx((diary.y == "often").mean())
    assert table.loc[("y", "correlation with again"), "upper"] < 0.7


@pytest.mark.parametrize("column", [WORDS, pd.Categorical(WORDS), ["1", "2", "x"]])
def test_the_order_of_text_is_never_guessed(column):
    with pytest.raises(bh.DataError, match="no order"):
        bh.HMM(2, {"y": bh.Ordinal()}).describe(pd.DataFrame({"y": column}))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bh.Ordinal({"low", "high"}), "no order"),
        (lambda: bh.Ordinal(["low"]), "from 2 to"),
        (lambda: bh.Ordinal(["low", "low"]), "differ"),
        (lambda: bh.Ordinal(cutpoints="~ x"), "cutpoints cannot have a formula"),
        (lambda: bh.Hurdle(bh.Ordinal()), "counts or amounts"),
        (lambda: bh.HMM(2, {"y": bh.Ordinal(WORDS, cutpoints=[0, 1])}).describe(), "4 rising numbers"),
        (lambda: bh.HMM(2, {"y": bh.Ordinal()}).fix(**CHAIN, y_mu=0, y_cutpoints=[1, -1]), "2 rising numbers"),
        (lambda: bh.HMM(2, {"y": bh.Ordinal()}).fix(**CHAIN, y_mu=0, y_cutpoints=[0, 1]), "median .* is 0.5"),
        (lambda: bh.HMM(2, {"y": bh.Ordinal()}).describe({"y": [3, 3, 3]}), "1 categories"),
        (lambda: bh.HMM(2, {"y": bh.Ordinal([1, 2, 3])}).describe({"y": [1, 9]}), r"Ordinal\(categories=\)"),
    ],
)
def test_what_makes_no_sense_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
