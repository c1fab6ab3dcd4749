"""Studies: their numbers, and running them on any executor, through failures and interruptions."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from dask.distributed import Client
from scipy import signal

import bayes_hmm as bh
from bayes_hmm.replicates import Schedule, run_replicates
from bayes_hmm.results.scores import sum_error
from bayes_hmm.saving.encoding import fingerprint
from bayes_hmm.studies.judging import future_entries
from tests.support.normal import QUIET, TWO, simulate

SHORT = {"draws": 100, "tune": 150, "chains": 2, "starts": 4}
CHAIN = {"initial": [0.5, 0.5], "transition": [[0.95, 0.05], [0.15, 0.85]]}
TRUTHS = {"apart": TWO.fix(**CHAIN, y_mu=[0, 4], y_sigma=1), "equal means": TWO.fix(**CHAIN, y_mu=0, y_sigma=[0.3, 3])}


def test_stephens_succeeds_where_ordering_and_averaging_fail():
    study = bh.studies.label_switching(TRUTHS, [300], 8, fit_options=SHORT, **QUIET)
    results = study.results.squeeze("length")
    wrong = results["misassignment"].to_pandas()
    assert (wrong[["stephens", "ecr", "ecr_iterative", "pivot"]] < 0.01).all(axis=None)
    assert wrong["order"]["apart"] < 0.01 < 0.1 < wrong["order"]["equal means"]
    bias = results["bias"].sel(truth="apart", parameter="y_mu[0]")
    assert abs(bias.sel(algorithm="stephens")) < 0.1 < 1.7 < bias.sel(algorithm="none")
    assert results["coverage"].sel(algorithm="stephens").mean() > 0.75
    assert len(study.plot().axes) == 3


def test_an_hsmm_is_studied_and_calibrated():
    priors = {"dwell_mu": pm.LogNormal.dist(1.5, 0.5), "dwell_alpha": pm.LogNormal.dist(1, 0.5)}
    model = bh.HSMM(2, {"y": bh.Normal()}, dwell=bh.dwell.NegativeBinomial(), priors=priors)
    truth = model.fix(initial=[0.5, 0.5], y_mu=[4, 0], y_sigma=1, dwell_mu=[8, 3], dwell_alpha=5)
    study = bh.studies.label_switching(truth, [300], 2, fit_options=SHORT, **QUIET)
    rmse = study.table("dwell_mean")["RMSE of dwell_mean"].droplevel(["truth", "length"])
    assert rmse.drop("none").max() < 1.2 < rmse["none"]
    ranks = bh.studies.calibrate(model, truth.simulate(30, random_seed=1), 2, fit_options=SHORT, **QUIET).ranks
    assert ranks.shape == (2, 5)


def test_a_cthmm_with_deaths_is_studied_calibrated_and_compared():
    moves = [(0, 1), (1, 0), (0, 2), (1, 2)]
    model = bh.CTHMM(3, {"y": bh.Normal()}, time="t", sequence="id", known="s", exact=[2], allowed=moves)
    rates = [[0, 0.2, 0.03], [0.3, 0, 0.1], [0, 0, 0]]
    truth = model.fix(initial=[0.5, 0.5, 0], generator=rates, y_mu=[0, 4], y_sigma=1)
    visits = pd.DataFrame({"id": np.arange(240) // 8, "t": np.arange(240) % 8 * 0.9, "s": np.nan})
    results = bh.studies.label_switching(truth, [visits], 2, fit_options=SHORT, **QUIET).results
    assert not {"y_mu[2]", "dwell_mean[2]", "generator[2, 0]"} & set(results["parameter"].values)
    wrong = results["misassignment"].squeeze().to_pandas()
    assert wrong.drop("none").max() < 0.01 < 0.4 < wrong["none"]

    data = truth.simulate(like=visits, random_seed=1)
    ranks = bh.studies.calibrate(model, data, 2, fit_options=SHORT, **QUIET).ranks
    assert ranks["quantity"].values.tolist()[1:] == ["y_mu[0]", "y_mu[1]", "dwell_mean[0]", "dwell_mean[1]"]
    models = {"open": model, "planned": replace(model, follow_up=6.3)}
    table = bh.studies.compare(models, data, by="sequence", fit_options=SHORT, **QUIET)
    assert table["loo_diff"].min() > -2
    assert (table["durations_p"] > 0.05).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truths": TWO}, "model.fix"),
        ({"lengths": 300}, "must be a list"),
        ({"methods": "stephens"}, "methods must"),
        ({"force": "chains"}, "force must"),
        ({"by": "y_mean"}, "y_mu"),
        ({"ci_prob": 89}, "between 0 and 1"),
    ],
)
def test_a_study_refuses_bad_options_before_it_fits(options, message):
    with pytest.raises(ValueError, match=message):
        bh.studies.label_switching(**{"truths": TRUTHS, "lengths": [300]} | options)


def test_the_numbers_do_not_depend_on_the_executor():
    def study(executor):
        return bh.studies.label_switching(
            TRUTHS["apart"], [100], 3, force="starts", fit_options=SHORT, executor=executor, **QUIET
        )

    expected = study(None).results
    with ThreadPoolExecutor(2) as threads:
        xr.testing.assert_identical(study(threads).results, expected)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        xr.testing.assert_identical(study(processes).results, expected)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        xr.testing.assert_identical(study(client.get_executor()).results, expected)


def test_models_that_hold_functions_reach_other_processes():
    emissions = {
        "a": bh.Hurdle(bh.Gamma()),
        "b": bh.Custom(lambda mu, b: pm.Laplace.dist(mu, b), {"mu": "location", "b": "spread"}),
    }
    dwell = bh.dwell.Custom(pm.Wald, {"mu": pm.LogNormal.dist(1, 1), "lam": pm.LogNormal.dist(1, 1)})
    values = {"a_mu": [1, 5], "a_sigma": 1, "a_psi": 0.7, "b_mu": [0, 3], "b_b": 1, "dwell_mu": 5, "dwell_lam": 3}
    truth = bh.HSMM(2, emissions, dwell=dwell).fix(initial=[0.5, 0.5], **values)

    def job(number, rng):
        return {"rows": truth.simulate(20, random_seed=rng)[["a", "b"]].to_numpy()}

    def run(executor):
        return run_replicates(job, 2, "", None, Schedule(1, executor, progressbar=False))

    expected = run(None)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        np.testing.assert_equal(run(processes), expected)


def test_failures_are_counted_and_an_interrupted_run_resumes(tmp_path):
    calls = []

    def job(number, rng):
        calls.append(number)
        if number == 1:
            raise ZeroDivisionError("no luck")
        if len(calls) == 4:
            raise KeyboardInterrupt
        return {"x": rng.random(2)}

    def run(identity="work", **schedule):
        return run_replicates(job, 5, "", identity, Schedule(progressbar=False, **schedule))

    with pytest.raises(KeyboardInterrupt):
        run(random_seed=3, checkpoint=tmp_path)
    with pytest.warns(bh.FitWarning, match="1 of 5 replicates failed"):
        (resumed, errors), (whole, _) = run(checkpoint=tmp_path), run(random_seed=3)
    assert calls[:7] == [0, 1, 2, 3, 1, 3, 4]
    assert errors == {1: "ZeroDivisionError: no luck"}
    np.testing.assert_equal(resumed, whole)
    for other in ({"identity": "other"}, {"random_seed": 4}):
        with pytest.raises(ValueError, match="other work or another seed"):
            run(checkpoint=tmp_path, **other)


def test_a_checkpoint_tells_own_priors_and_functions_apart():
    def prior(alpha):
        return fingerprint(replace(TWO, priors={"y_mu": pm.SkewNormal.dist(alpha=alpha, mu=0, sigma=1)}))

    def student(nu):
        return fingerprint(lambda mu: pm.StudentT.dist(nu, mu))

    assert prior(1) == prior(1) != prior(2)
    assert student(3) == student(3) != student(30)
    assert fingerprint(lambda mu: pm.Laplace.dist(mu, 1)) != fingerprint(lambda mu: pm.Laplace.dist(mu, 2))


def test_calibration_passes_the_right_model_and_fails_a_wrong_one():
    def model(mean):
        priors = {"y_mu": pm.Normal.dist(mean, 3), "y_sigma": bh.Prior("HalfNormal", {"sigma": 0.5}, 0.5)}
        return bh.HMM(2, {"y": bh.Normal()}, priors=priors)

    like, options = pd.DataFrame({"y": np.arange(8.0)}), {"fit_options": SHORT | {"target_accept": 0.99}, **QUIET}
    right = bh.studies.calibrate(model(0), like, 25, **options)
    assert right.ok
    assert right.ranks["quantity"].values.tolist()[:3] == ["log_likelihood", "y_mu[0]", "y_mu[1]"]
    assert not bh.studies.calibrate(model(0), like, 15, simulate_from=model(25), **options).ok
    assert len(right.plot().axes) == 6


def test_comparison_refuses_what_is_no_posterior_before_it_fits():
    data = simulate([0, 3], 100)
    for other in (TWO.sample_prior(data, draws=2, random_seed=1), TRUTHS["apart"]):
        with pytest.raises(ValueError, match="'other' is not a posterior"):
            bh.studies.compare({"model": TWO, "other": other}, data)


def test_the_error_of_a_difference_allows_for_persistence_in_any_row_order():
    # The sum of n terms of an AR(1) with unit noise has a standard deviation of sqrt(n) / (1 - phi).
    n, rng = 20_000, np.random.default_rng(0)
    data = pd.DataFrame({"t": range(n), "y": signal.lfilter([1], [1, -0.8], rng.normal(size=n))}).sample(
        frac=1, random_state=rng
    )
    fit = replace(TWO, time="t").fix(data, **CHAIN, y_mu=[0, 4], y_sigma=1)
    assert sum_error(data["y"].to_numpy(), **future_entries(fit, 0).layout) == pytest.approx(n**0.5 / 0.2, rel=0.1)


def test_comparison_prefers_the_right_number_of_states():
    data = simulate([0, 3], 200)
    table = bh.studies.compare(
        {"one": bh.HMM(1, {"y": bh.Normal()}), "two": TWO}, data, future=0.8, fit_options=SHORT, **QUIET
    )
    assert table.index.tolist() == ["two", "one"]
    assert table.loc["one", "loo_diff"] < -3 * table.loc["one", "loo_diff_se"]
    assert table.loc["two", "durations_p"] > 0.05
    with pytest.raises(bh.DataError, match="other rows or columns"):
        bh.studies.compare({"a": TWO.fit(data, **QUIET), "b": TWO.fit(data + 1, **QUIET)}, **QUIET)


def test_models_with_a_lagged_covariate_are_compared_by_their_forecasts():
    y = np.random.default_rng(0).normal(size=81)
    data = {"y": y[1:], "x": y[:-1]}
    models = {"plain": TWO, "lagged": bh.HMM(2, {"y": bh.Normal(mu="~ x")})}
    options = {"fit_options": {"draws": 100, "tune": 100, "chains": 2, "starts": 2}} | QUIET
    table = bh.studies.compare(models, data, future=0.9, **options)
    assert np.isfinite(table["elpd_future"]).all()
    assert table["elpd_loo"].isna().to_dict() == {"plain": False, "lagged": True}
    assert "no LOO" in table.loc["lagged", "problems"]
