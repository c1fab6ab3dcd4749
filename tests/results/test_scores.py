"""Predictive scores, residuals, priors and the bootstrap."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import logsumexp

import bayes_hmm as bh
from bayes_hmm.results import scores
from tests.support.normal import QUIET, SAMPLES, TWO, quietly, simulate
from tests.support.scores import row_terms
from tests.support.sensor import READINGS, sensor


def test_the_sensors_terms():
    fit = sensor()
    assert_allclose(np.exp(row_terms(fit, READINGS)), [0.321466, 0.476874, 0.485594, 0.299989], atol=1e-6)
    ahead = next(fit._draws().map(scores.forecast_terms, fit._data(READINGS), ""))
    assert_allclose(np.exp(ahead), [0.44, 0.434545, 0.622259, 0.299989], atol=1e-6)
    assert row_terms(fit, {"reading": ["high", None, "high"]})["obs"].values.tolist() == [0, 2]


def test_an_autoregressive_row_is_integrated_out_of_its_successors():
    chain = {"initial": [0.5, 0.5], "transition": [[0.8, 0.2], [0.3, 0.7]]}
    fit = bh.HMM(2, {"y": bh.Normal(ar=2)}).fix(**chain, y_mu=[0, 3], y_sigma=[0.5, 1], y_ar=[[0.5, -0.2], [-0.3, 0.4]])
    y = fit.simulate(7, random_seed=1)["y"].to_numpy()

    def likelihood(value, t):
        return np.exp(fit.log_likelihood(np.where(np.arange(7) == t, value, y)).item())

    grid = np.linspace(-10, 14, 241)
    expected = [likelihood(y[t], t) / integrate.simpson([likelihood(u, t) for u in grid], grid) for t in range(2, 7)]
    assert_allclose(np.exp(row_terms(fit, y)), expected, rtol=1e-4)


def test_an_exact_death_is_scored_by_its_density():
    model = bh.CTHMM(
        ["well", "ill", "dead"],
        time="t",
        known="s",
        exact=["dead"],
        allowed=[("well", "ill"), ("well", "dead"), ("ill", "dead")],
    )
    fit = model.fix(generator=[[-0.3, 0.2, 0.1], [0, -0.5, 0.5], [0, 0, 0]])
    assert_allclose(np.exp(row_terms(fit, {"t": [0, 2], "s": ["well", "dead"]})), [0.145347], atol=1e-6)


@pytest.fixture(scope="module")
def small():
    """Explicit priors, so that a refit without a row has the same ones."""
    data = simulate([0, 3], 40, stay=0.8)[["y"]]
    priors = {"y_mu": pm.Normal.dist(1.5, 3), "y_sigma": bh.Prior("HalfNormal", {"sigma": 1.5}, 0.4)}
    return data, quietly(bh.HMM(2, {"y": bh.Normal()}, priors=priors), data)


def exact_term(fit, known, more):
    """log p(the rows in `more` | the rows in `known`), from a fit that has seen only the latter."""
    refit = quietly(fit.model, known)
    return logsumexp(refit.log_likelihood(more) - refit.log_likelihood(known)) - np.log(4000)


def test_loo_agrees_with_exact_refits(small):
    data, fit = small
    loo = fit.loo()
    for row in (0, 13, 39):
        assert loo.elpd_i.sel(obs=row).item() == pytest.approx(
            exact_term(fit, data.drop(row).reindex(data.index), data), abs=0.05
        )
    assert len(az.compare({"a": loo, "b": fit.loo(draws=1000)})) == 2
    with pytest.raises(TypeError, match="log likelihood not found"):
        az.loo(fit.idata)


def test_leave_future_out_agrees_with_exact_refits(small):
    data, fit = small
    future = fit.leave_future_out(0.75, random_seed=1)
    assert future.pointwise.index.tolist() == list(range(30, 40))
    for row in (30, 39):
        assert future.pointwise[row] == pytest.approx(exact_term(fit, data[:row], data[: row + 1]), abs=0.05)


def test_the_error_of_a_score_matches_its_spread_over_data_sets():
    truth = TWO.fix(initial=[0.5, 0.5], transition=[[0.95, 0.05], [0.05, 0.95]], y_mu=0, y_sigma=[1, 3])
    terms = row_terms(truth, truth.simulate(200 * 400, random_seed=1)).values.reshape(200, 400)
    spread = terms.sum(axis=1).std()
    assert np.mean([scores.sum_error(row, np.arange(400)) for row in terms]) == pytest.approx(spread, rel=0.15)
    assert np.mean([scores.sum_error(row) for row in terms]) < spread / 2


def test_the_error_of_a_score_allows_for_what_a_sequences_rows_share():
    rng = np.random.default_rng(0)
    terms = (rng.normal(size=(100, 50, 1)) + rng.normal(size=(100, 50, 12))).reshape(100, -1)
    errors = [scores.sum_error(row, np.arange(600)) for row in terms]
    assert np.mean(errors) == pytest.approx(np.sqrt(50 * (12**2 + 12)), rel=0.1)


def test_every_score_by_row_has_that_error_in_any_row_order():
    data = simulate([0, 0], 500, stay=0.97, sigma=[1, 5]).assign(t=range(500)).sample(frac=1, random_state=0)
    fit = quietly(bh.HMM(2, {"y": bh.Normal()}, time="t"), data, draws=250, chains=2)
    loo, future = fit.loo(), fit.leave_future_out(0.5, draws=250, chains=2, random_seed=1)
    for score, terms in ((loo, loo.elpd_i.to_series()), (future, future.pointwise)):
        assert score.se == pytest.approx(scores.sum_error(terms.sort_index().to_numpy(), np.arange(len(terms))))
        assert score.se > 1.5 * terms.std() * len(terms) ** 0.5
    assert az.compare({"a": loo, "b": loo}, round_to="none")["se"].tolist() == [loo.se] * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.leave_future_out(target_accept="high"), "target_accept must"),
        (lambda fit: fit.summary(3), "var_names must"),
        (lambda fit: fit.summary(ci_prob="95%"), "ci_prob must"),
        (lambda fit: fit.relabel("ecr", by="y_mu"), "takes no by="),
        (lambda fit: fit.permute([0, 2, 1]), "each of the 2 states"),
        (lambda fit: fit.align(fit.posterior), "other must be a fit"),
        (lambda fit: bh.studies.compare({"a": fit}, fit_options={"seed": 1}), "but not 'seed'"),
    ],
)
def test_bad_arguments_are_named(small, call, message):
    with pytest.raises(ValueError, match=message):
        call(small[1])


def test_a_misspelt_option_is_named_beside_the_right_ones(small):
    with pytest.raises(TypeError, match=r"leave_future_out.*'drawz'.*draws=1000"):
        small[1].leave_future_out(drawz=5)


def test_arviz_leaves_out_whole_sequences():
    data = simulate([0, 3], 400).assign(id=np.arange(400) // 10)
    fit = quietly(bh.HMM(2, {"y": bh.Normal()}, sequence="id"), data, draws=300)
    assert az.loo(fit.idata).elpd == pytest.approx(fit.loo("sequence").elpd, abs=0.05)


@pytest.mark.parametrize("family", ["Normal", "Poisson"])
def test_residuals_are_normal_and_independent_only_under_the_right_model(family):
    model, spread = bh.HMM(2, {"y": getattr(bh, family)()}), {"y_sigma": 1} if family == "Normal" else {}
    right, wrong = (
        model.fix(initial=[0.5, 0.5], transition=[[r, 1 - r], [1 - r, r]], y_mu=[0.5, 4], **spread) for r in (0.95, 0.5)
    )
    data = right.simulate(3000, random_seed=1)
    result = right.residuals(data, random_seed=1)
    assert stats.kstest(result.values["y"], "norm").pvalue > 0.01
    assert abs(result.autocorrelation.loc[1, "y"]) < 0.05 < 0.4 < wrong.residuals(data).autocorrelation.loc[1, "y"]
    assert len(result.plot().axes) == 2


def test_a_value_rounded_onto_the_end_of_its_range_is_no_outlier():
    rng = np.random.default_rng(5)
    angles = np.append(rng.vonmises(3, 2, 300), [np.pi, -np.pi])
    near, far = (bh.HMM(1, {"y": bh.VonMises()}).fix(y_mu=mu, y_kappa=kappa) for mu, kappa in ((3, 2), (0, 10)))
    assert near.residuals(angles).values["y"].abs().max() < 3.5 < 5 < abs(far.residuals(angles).values["y"].iloc[-1])
    with pm.Model() as model:
        emission = pm.Exponential.dist(pm.HalfNormal("rate", shape=1))
        bh.HiddenMarkov("y", [1.0], [[1.0]], emission, observed=rng.exponential(size=300).round(1))
    waits = bh.from_pymc(model, az.from_dict({"posterior": {"rate": np.ones((1, 1, 1))}}))
    assert waits.residuals(random_seed=1).values["y"].min() > -4


def test_the_prior_shows_its_dwell_times(small):
    prior = small[1].model.sample_prior(small[0], draws=500, random_seed=1)
    assert stats.kstest(1 / prior.dwell_times()["dwell_mean"].values.ravel(), stats.beta(0.5, 1).cdf).pvalue > 0.01
    assert (
        stats.kstest(
            prior.posterior["y_sigma"].values.ravel(), stats.truncnorm(0.4 / 1.5, np.inf, scale=1.5).cdf
        ).pvalue
        > 0.01
    )


def test_prior_sensitivity_finds_a_prior_that_fights_the_data():
    data = simulate([0, 3], 300)
    fits = [quietly(bh.HMM(2, {"y": bh.Normal()}, priors={"y_mu": pm.Normal.dist(1.5, sd)}), data) for sd in (10, 0.2)]
    loose, tight = (fit.prior_sensitivity(["y_mu"])["prior"] for fit in fits)
    assert loose.max() < 0.05 < tight.min()


def test_information_criteria():
    fit = bh.HMM(3, {"count": bh.Poisson()}).fit_mle(bh.datasets.earthquakes(), random_seed=1)
    assert "boundary in initial, transition:" in fit.diagnose().findings[0].message
    expected = {"log_likelihood": -328.5275, "parameters": 11, "aic": 679.055, "bic": 657.055 + 11 * np.log(107)}
    pd.testing.assert_series_equal(fit.information_criteria().drop("icl"), pd.Series(expected), atol=1e-3)
    # ICL is BIC with the joint density of the data and the best path in place of the likelihood.
    path, values = fit.viterbi().values, {name: array.values[0, 0] for name, array in fit.posterior.items()}
    joint = np.log(values["initial"][path[0]]) + np.log(values["transition"][path[:-1], path[1:]]).sum()
    joint += stats.poisson.logpmf(bh.datasets.earthquakes()["count"], values["count_mu"][path]).sum()
    assert fit.information_criteria()["icl"] == pytest.approx(11 * np.log(107) - 2 * joint)


def test_the_bootstrap_is_aligned_and_has_the_right_spread():
    # Equal means, so ordering by the mean would scramble the replicates.
    data = simulate([0, 0], 1500, stay=0.98, sigma=[0.2, 3])
    estimate = TWO.fit_mle(data, random_seed=1)
    sigma = estimate.bootstrap(60, starts=2, **QUIET).posterior["y_sigma"]
    assert_allclose(sigma.mean(SAMPLES), estimate.posterior["y_sigma"].squeeze(), rtol=0.02)
    assert_allclose(sigma.std(SAMPLES) / sigma.mean(SAMPLES), 1 / np.sqrt(2 * 750), rtol=0.3)


def test_every_method_of_relabelling_keeps_the_meaning_of_the_names():
    fit = quietly(bh.HMM(["low", "mid", "high"], {"y": bh.Normal()}), simulate([0, 4, 8], 300), draws=100)
    for named in (fit, fit.permute([1, 2, 0]), fit.permute([2, 1, 0])):
        for method in ("stephens", "ecr", "ecr_iterative", "pivot", "order"):
            result = named.relabel(method, by="y_mu" if method == "order" else None, random_seed=1)
            assert_allclose(result.draws["transition"], named.posterior["transition"])
            assert_allclose(result.after["y_mu"], named.posterior["y_mu"])
            assert_allclose(result.permutations, named.permutations)


def test_labelled_permutations_are_lined_up(small):
    fit = small[1]
    swaps = fit.permutations.copy(data=np.random.default_rng(0).permuted(fit.permutations.values, axis=2))
    jumbled = swaps.isel(draw=slice(None, None, -1)).transpose("state", "draw", "chain")
    assert fit.permute(jumbled).posterior.equals(fit.permute(swaps.values).posterior)


def test_a_fit_is_aligned_to_another_and_relabelled_by_any_method():
    fit = quietly(TWO, simulate([0, 3], 300), draws=200)
    truth = TWO.fix(initial=[0.5, 0.5], transition=[[0.8, 0.2], [0.2, 0.8]], y_mu=[3, 0], y_sigma=1)
    aligned = fit.align(truth)
    assert_allclose(aligned.posterior["y_mu"], fit.posterior["y_mu"][..., ::-1])
    assert aligned.raw_posterior.equals(fit.raw_posterior)
    results = {
        m: fit.relabel(m, by="y_mu" if m == "order" else None, random_seed=1) for m in ("stephens", "ecr", "order")
    }
    assert bh.agreement(results | {"fit": fit.permutations}).min(axis=None) > 0.97
