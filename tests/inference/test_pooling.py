"""Fits to several imputations, joined."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bayes_hmm as bh
from bayes_hmm.inference.labelled_draws import posterior_dataset
from tests.support.panels import KINDS, as_posterior, fixed, model, panel

FORMULAS = {"emissions": {"y": bh.Normal(mu="~ poly(x, 2) + kind", ar=1)}, "transitions": "~ x"}


def imputation(seed):
    """Its covariate's mean and spread are far from the others', and it fills in a missing observation too."""
    data, rng = panel(), np.random.default_rng(seed)
    data.loc[3, "y"] = 3.0 * seed
    return data.assign(x=rng.normal(seed, 1 + seed, 6)[data["id"]], kind=np.array(list("abaabb"))[data["id"]])


def unsampled(described, data, **options):
    """Draws near a point at which the states are well apart, in the terms that fit() would use."""
    target = described._target(data)
    values = target.constrain(target.start({"y_mu_typical": np.array([0.0, 2.5])}) + 0.3 * target.per_row)
    posterior = posterior_dataset(target.bound, {name: value[None, None] for name, value in values.items()})
    centre = described.fit_class(described, target.bound, target.observed, {"posterior": posterior}, "fixed")
    return as_posterior(centre, **{"draws": 10, "spread": 0.02} | options)


@cache
def fits(kind):
    described = model(kind, **FORMULAS | ({"transitions": None} if kind == "HSMM" else {}))
    return [unsampled(described, imputation(seed), seed=seed) for seed in range(3)]


@cache
def pooled(kind):
    first, second, third = fits(kind)
    return bh.pool([first, second.permute([1, 0]), third])


@pytest.mark.parametrize("kind", KINDS)
def test_a_pooled_draw_means_what_it_meant_in_its_own_fit(kind):
    """Means of covariates and of lags differ between the imputations, and so do their polynomials."""
    new = imputation(7)
    terms = pooled(kind).log_likelihood(new)
    for number, fit in enumerate(fits(kind)):
        assert_allclose(terms[number::3], fit.log_likelihood(new), rtol=1e-6, atol=2e-3 * (kind == "HSMM"))
        assert_allclose(pooled(kind).posterior["y_sigma"][number::3], fit.posterior["y_sigma"])
    assert (pooled(kind).idata["sample_stats"]["imputation"][:, 0] == [0, 1, 2, 0, 1, 2]).all()
    assert pooled(kind).dwell_times(at=None if kind == "HSMM" else {"x": 1}).sizes["chain"] == 6


@pytest.mark.parametrize("kind", KINDS)
def test_each_draw_meets_its_own_imputation(kind):
    fit, own = pooled(kind), fits(kind)
    assert_allclose(fit.smooth(), np.mean([one.smooth() for one in own], axis=0))
    for name in ("log_likelihood", "occupancy", "switches"):
        assert_allclose(getattr(fit, name)()[1::3], getattr(own[1], name)())
    assert_allclose(fit.time_budget(sampled=False)["time"][1::3], own[1].time_budget(sampled=False)["time"])
    assert_allclose(fit.time_budget("x")["time"].sum(["x", "state"]), fit.occupancy().sum("state"))
    assert fit.sample_paths(draws=12, random_seed=1).shape == (6, 2, len(panel()))
    assert fit.episodes(draws=6)["chain"].unique().tolist() == list(range(6))
    assert fit.decide(1 - np.eye(2)).equals(fit.smooth().argmax("state"))
    assert isinstance(fit, type(own[0]))


@pytest.mark.parametrize(
    "name",
    ["loo", "viterbi", "check_durations", "residuals", "to_arviz", "prior_sensitivity", "simulate", "plot", "online"],
)
def test_what_needs_one_data_set_is_refused_with_the_remedy(name):
    with pytest.raises(bh.DataError, match=rf"^{name} needs one data set.*\.imputations"):
        getattr(pooled("HMM"), name)()


def test_convergence_is_that_of_the_worst_imputation():
    table, own = pooled("HMM").summary(), pd.concat([fit.summary() for fit in fits("HMM")]).groupby(level=0)
    assert_allclose(table["r_hat"], own["r_hat"].max()[table.index])
    assert_allclose(table["ess_bulk"], own["ess_bulk"].min()[table.index])
    assert repr(pooled("HMM")).startswith("Pooled from 3 imputations")
    assert "In imputation 0 (and likewise in 1, 2): The effective" in " ".join(repr(pooled("HMM").diagnose()).split())


def test_imputations_whose_states_mean_other_things_are_a_problem():
    data = panel()
    first, second = (as_posterior(fixed("HMM", frame)) for frame in (data, data.assign(y=np.roll(data["y"], 9))))
    assert "imputations_differ" in bh.pool([first, second]).diagnose().kinds
    assert "imputations_differ" not in bh.pool([first, first.permute([1, 0])]).diagnose().kinds


def test_effects_average_over_all_imputations():
    described = model("HMM", transitions="~ x + kind")
    fit = bh.pool([unsampled(described, imputation(seed)) for seed in (0, 2)])
    same = [bh.Fit(fit.model, fit._bound, one._fitted, fit._groups, "posterior") for one in fit.imputations]
    pooled_shares, *own = (each.effects("kind").draws["stationary"] for each in (fit, *same))
    assert_allclose(pooled_shares, np.mean(own, axis=0))
    assert not np.allclose(*own, atol=1e-3)


def test_imputations_get_equal_shares():
    longer = unsampled(fits("HMM")[0].model, imputation(1), chains=3, draws=25)
    fit = bh.pool([fits("HMM")[0], longer])
    assert np.bincount(fit.idata["sample_stats"]["imputation"].values.ravel()).tolist() == [20, 20]
    with pytest.raises(ValueError, match="draws must be at least 2"):
        fit.smooth(draws=1)


def test_states_are_permuted_in_every_imputation():
    turned = pooled("HMM").permute([1, 0])
    assert_allclose(turned.smooth()[:, ::-1], pooled("HMM").smooth())
    assert_allclose(turned.align(pooled("HMM"), imputation(0)).posterior["y_mu"], pooled("HMM").posterior["y_mu"])


@pytest.mark.parametrize("kind", KINDS)
def test_a_pooled_fit_is_saved_with_its_imputations(kind, tmp_path):
    pooled(kind).save(tmp_path / "fit.nc")
    for again in (bh.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(pooled(kind)))):
        assert repr(again) == repr(pooled(kind)) and again.idata.equals(pooled(kind).idata)
        assert_allclose(again.log_likelihood(), pooled(kind).log_likelihood())


def test_fits_that_cannot_mean_one_thing_are_refused():
    first, described = fits("HMM")[0], fits("HMM")[0].model
    curved = model("HMM", transitions="~ s(x, df=4)")
    cases = {
        "same categories": [first, unsampled(described, imputation(1).replace({"kind": {"a": "c"}}))],
        "other rows": [first, unsampled(described, imputation(1)[1:])],
        "one model": [first, fits("CTHMM")[0]],
        "result of the fit": [first, pooled("HMM")],
        r"s\(x\) spans": [unsampled(curved, imputation(seed)) for seed in (0, 1)],
    }
    for message, given in cases.items():
        with pytest.raises(ValueError, match=rf"^fits\[1\]: .*{message}"):
            bh.pool(given)
    with pytest.raises(ValueError, match="fits must be a list of at least two"):
        bh.pool([first])


def test_pooling_follows_rubins_rules():
    """A regression with a known spread and flat priors, whose posterior is that of least squares."""
    rng, n = np.random.default_rng(0), 60
    y = 1 + 2 * (x := rng.normal(5, 1, n)) + rng.normal(size=n)
    flat = dict.fromkeys(("y_mu", "y_mu_coef"), pm.Normal.dist(0, 1000))
    regression = bh.HMM(1, {"y": bh.Normal(mu="~ x", sigma=1)}, priors=flat)
    results, estimates, variances = [], [], []
    for slope in (0.3, 0.45, 0.6, 0.75):
        filled = np.where(np.arange(n) < 30, rng.normal(5 + slope * (y - 11), 0.4), x)
        results.append(regression.fit({"y": y, "x": filled}, chains=2, starts=1, random_seed=rng, progressbar=False))
        design = np.column_stack([np.ones(n), filled])
        estimates.append(np.linalg.lstsq(design, y)[0])
        variances.append(np.diag(np.linalg.inv(design.T @ design)))
    fit = bh.pool(results)
    table, within, between = fit.summary(["y_mu", "y_mu_coef"]), np.mean(variances, axis=0), np.var(estimates, axis=0)
    assert (between > within / 4).all()
    assert_allclose((table["mean"] - np.mean(estimates, axis=0)) / table["sd"], 0, atol=0.05)
    assert_allclose(table["sd"] ** 2, within + between, rtol=0.05)
    assert fit.diagnose().ok and fit.summary()["r_hat"].max() < 1.01
