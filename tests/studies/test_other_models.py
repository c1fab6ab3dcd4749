"""Studies of label switching that fit another model than the truth's, and their Monte Carlo errors."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayes_hmm as bh
from bayes_hmm.relabel import Symmetry
from bayes_hmm.studies.correspondence import Places, shared_truth
from tests.studies.test_studies import CHAIN, SHORT, TRUTHS
from tests.support.normal import QUIET, THREE, TWO

METHODS = {"methods": ["none", "stephens"], "fit_options": SHORT} | QUIET


@pytest.fixture(scope="module")
def spare():
    return bh.studies.label_switching(TRUTHS["apart"], [150], 3, model=THREE, **METHODS)


def test_a_spare_state_is_left_out_and_the_others_are_found(spare):
    results = spare.results.squeeze(["truth", "length"])
    assert "y_mu[2]" not in results["parameter"]
    assert (
        results["misassignment"].sel(algorithm="stephens") < 0.2 < 0.6 < results["misassignment"].sel(algorithm="none")
    )
    assert_allclose(spare.replicates["estimate"].sel(algorithm="stephens", parameter="y_mu[1]"), 4, atol=0.6)


def test_monte_carlo_errors_are_those_of_the_replicates(spare):
    own = spare.replicates.sel(algorithm="stephens", parameter=["y_mu[0]", "y_mu[1]"]).squeeze()
    error, results = own["estimate"].values - [0, 4], spare.results.sel(algorithm="stephens").squeeze()
    assert_allclose(results["bias_mcse"].sel(parameter=own["parameter"]), stats.sem(error))
    row, squares = spare.table("y_mu").xs("stephens", level="algorithm").iloc[0], (error**2).mean(axis=1)
    assert row["MCSE of RMSE of y_mu"] == pytest.approx(stats.sem(squares) / (2 * squares.mean() ** 0.5))
    assert row["MCSE of misassignment"] == pytest.approx(stats.sem(own["misassignment"]))
    assert f"({row['MCSE of misassignment']:.3f})" in repr(spare)
    [bar] = spare.plot("y_mu").axes[1].collections[1].get_segments()
    assert np.ptp(bar[:, 1]) == pytest.approx(4 * row["MCSE of RMSE of y_mu"])


def test_a_true_state_that_the_fit_lacks_has_no_estimate():
    moves = [[0.9, 0.02, 0.08], [0.3, 0.6, 0.1], [0.08, 0.02, 0.9]]
    truth = THREE.fix(initial=[1, 0, 0], transition=moves, y_mu=[0, 1, 8], y_sigma=1)
    every = bh.studies.label_switching(truth, [200], 1, model=TWO, **METHODS).replicates.sel(algorithm="stephens")
    assert_allclose(every["estimate"].sel(parameter=["y_mu[0]", "y_mu[2]"]).squeeze(), [0, 8], atol=0.4)
    assert "y_mu[1]" not in every["parameter"]
    assert every["misassignment"] == 0 < every["misclassification"] < 0.2


def test_another_kind_meets_the_truth_on_the_same_rows():
    """The HMM fills in the steps that are skipped, and the CTHMM does not."""
    rng = np.random.default_rng(0)
    like = pd.DataFrame({"t": rng.permutation(150)[:100]})
    truth = bh.CTHMM(2, {"y": bh.Normal()}, time="t").fix(initial=[1, 0], generator=0.1, y_mu=[6, 0], y_sigma=1)
    study = bh.studies.label_switching(truth, [like], 1, model=replace(TWO, time="t"), **METHODS)
    results = study.results.sel(algorithm="stephens").squeeze()
    assert {name.split("[")[0] for name in results["parameter"].values} == {"y_mu", "y_sigma", "initial"}
    assert abs(results["bias"].sel(parameter="y_mu[0]")) < 0.5
    assert results["misclassification"] < 0.03


EPISODES = bh.HSMM(2, {"y": bh.Normal()}).fix(initial=[1, 0], y_mu=[9, 14], y_sigma=1, dwell_mu=5, dwell_alpha=3)


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (THREE, "y_mu y_sigma initial dwell_mean"),
        (bh.HSMM(2, {"y": bh.Normal(shared=["sigma"])}), "y_mu y_sigma initial dwell_mean dwell_mu dwell_alpha"),
        (bh.HSMM(2, {"y": bh.StudentT()}, dwell=bh.dwell.LogNormal()), "y_mu initial dwell_mean"),
        (bh.HMM(2, {"y": bh.LogNormal()}, initial="stationary"), "dwell_mean"),
        (bh.HMM(2, {"y": bh.Normal(ar=1)}), "initial dwell_mean"),
    ],
)
def test_only_what_means_the_same_is_compared(model, names):
    bound = model._target(EPISODES.simulate(50, random_seed=1)).bound
    assert set(shared_truth(EPISODES, model, bound)) == set(names.split())


def test_intercepts_and_slopes_are_compared_under_the_same_formula_only():
    model = bh.HMM(2, {"y": bh.Normal(mu="~ x")}, transitions="~ x")
    truth = model.fix(**CHAIN, y_mu=[0, 4], y_mu_coef=1, y_sigma=1, transition_coef=0.2)
    data = truth.simulate(like=pd.DataFrame({"x": np.linspace(0, 3, 50)}), random_seed=1)
    same, plain = (set(shared_truth(truth, m, m._target(data).bound)) for m in (replace(model, states=3), THREE))
    assert (same, plain) == (set(truth.posterior) - {"y_mu_typical", "transition_typical"}, {"y_sigma", "initial"})


def test_a_copy_may_take_a_label_but_an_empty_state_may_not():
    first = 1.0 * (np.arange(40) < 20)
    reference = np.column_stack([first, 1 - first])
    p = np.array([np.column_stack([share * first, 1 - first, (1 - share) * first]) for share in (0.6, 0.9)])
    places = Places.of(p, reference, Symmetry.full(3), same_states=False)
    orders = [np.tile(order, (2, 1)) for order in ([0, 1, 2], [2, 1, 0], [1, 0, 2])]
    assert places.misassigned(p, orders).tolist() == [0, 0.5, 1]


def test_a_model_that_cannot_read_the_data_is_refused_before_any_fit():
    with pytest.raises(bh.DataError, match=r"model cannot be fitted.*'z'"):
        bh.studies.label_switching(TWO.fix(**CHAIN, y_mu=0, y_sigma=1), [50], model=bh.HMM(2, {"z": bh.Normal()}))
