"""`to_arviz`: values predicted from all the others, and ArviZ's checks on them."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import bayes_hmm as bh
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.left_out import predictive_groups
from tests.support.normal import SAMPLES, TWO, quietly, simulate

CHAIN = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]]}
NORMAL = {"y_mu": [0, 3], "y_sigma": 1}


def repeated(fit, n):
    """The groups for n copies of a fit's one draw."""
    values = {name: np.repeat(v, n, axis=1) for name, v in fit._draws().values.items()}
    return predictive_groups(Draws(fit._bound, values, {"chain": np.arange(1), "draw": np.arange(n)}), fit._data(), 1)


@pytest.mark.parametrize("ar", [0, 1])
def test_a_value_is_drawn_and_scored_given_all_others(ar):
    model = bh.HMM(2, {"y": bh.Normal(ar=ar), "n": bh.Poisson()})
    values = CHAIN | NORMAL | {"n_mu": [1, 3]} | ({"y_ar": [[0.6], [-0.3]]} if ar else {})
    data = model.fix(**values).simulate(7, random_seed=2).astype({"n": float})
    data.loc[1, "n"] = np.nan
    fit, grid = model.fix(data, **values), np.linspace(-8, 11, 191)
    groups = repeated(fit, 600)
    joint = np.exp([fit.log_likelihood(data.assign(y=data.y.mask(data.index == 3, u))).item() for u in grid])
    cdf = integrate.cumulative_trapezoid(joint, grid, initial=0)
    term = groups["log_likelihood"]["y"].sel(y_obs=3)
    assert_allclose(term, fit.log_likelihood().item() - np.log(cdf[-1]), atol=1e-3)
    drawn = groups["posterior_predictive"]["y"].sel(y_obs=3).values.ravel()
    assert stats.kstest(np.interp(drawn, grid, cdf / cdf[-1]), "uniform").pvalue > 0.01
    assert groups["observed_data"]["n_obs"].values.tolist() == [0, 2, 3, 4, 5, 6]


def hidden_markov():
    return TWO, simulate([0, 3], 300)


def semi_markov():
    model = bh.HSMM(2, {"y": bh.Poisson()}, dwell=bh.dwell.Poisson())
    return model, model.fix(initial=[0.5, 0.5], dwell_mu=[6, 9], y_mu=[1, 6]).simulate(300, random_seed=1)


def continuous():
    columns = {"time": "t", "sequence": "id", "known": "status"}
    model = bh.CTHMM(["well", "ill", "dead"], {"y": bh.Normal()}, exact=["dead"], initial=[0.5, 0.5, 0], **columns)
    truth = model.fix(generator=[[0, 0.2, 0.03], [0.2, 0, 0.1], [0, 0, 0]], **NORMAL)
    return model, truth.simulate([8] * 50, random_seed=1)


@pytest.mark.parametrize("case", [hidden_markov, semi_markov, continuous])
def test_arviz_checks_a_fit_of_each_kind(case):
    fit = quietly(*case(), draws=250, chains=2)
    tree = fit.to_arviz(random_seed=1)
    total = sum(terms.sum(terms.dims[2:]) for terms in tree["log_likelihood"].data_vars.values())
    assert_allclose(total, fit.log_likelihood().sum("sequence"))
    assert stats.kstest(az.loo_pit(tree, random_state=1)["y"], "uniform").pvalue > 0.05
    assert_allclose(az.psense_summary(tree).loc[:, "prior"].iloc[:2], fit.prior_sensitivity()["prior"].iloc[:2])
    for plot in (az.plot_ppc_dist, az.plot_loo_pit):
        assert plot(tree).viz["figure"].item().axes[0].lines
    plt.close("all")


def test_the_pit_shows_a_wrong_family():
    data = simulate([0, 30], 500).assign(
        y=lambda d: 30 * d.hidden_state + np.random.default_rng(0).exponential(size=500)
    )
    tree = quietly(TWO, data, draws=250, chains=2).to_arviz(draws=200, random_seed=1)
    assert stats.kstest(az.loo_pit(tree)["y"], "uniform").pvalue < 1e-4
    assert_allclose(tree["posterior_predictive"]["y"].mean(SAMPLES).mean(), data.y.mean(), atol=1)


def test_each_column_of_a_joint_emission_is_predicted():
    data = pd.DataFrame(np.random.default_rng(0).normal([0, 50], 1, size=(30, 2)), columns=["a", "b"])
    data.loc[4, "a"] = np.nan
    groups = repeated(
        bh.HMM(1, {("a", "b"): bh.MvNormal()}).fix(data, a_b_mu=[0, 50], a_b_sigma=1, a_b_corr=np.eye(2)), 50
    )
    assert dict(groups["observed_data"].sizes) == {"a_obs": 29, "b_obs": 30}
    assert_allclose([groups["posterior_predictive"][name].mean() for name in "ab"], [0, 50], atol=0.1)
