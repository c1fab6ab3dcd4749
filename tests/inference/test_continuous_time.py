"""Fits of the continuous-time model: msm's results on the cav data, and independence of the unit of time."""

import numpy as np
import pandas as pd
import pytest

from tests.support.cav import MODELS


def parameters(given):
    values = {"generator": given["Q"]}
    values |= {"generator_coef": given["beta"]["sex"]} if "beta" in given else {}
    return values | ({"reading_p": np.array(given["E"])[:3, :3]} if "E" in given else {})


@pytest.mark.parametrize("name", MODELS)
def test_cav_at_fixed_parameters(cav, name):
    frame, expected = cav[0], cav[1][name]["fixed"]
    fit = MODELS[name].fix(frame, **parameters(expected["params"]))
    assert fit.log_likelihood().sum() == pytest.approx(expected["loglik"], abs=1e-8)
    if name == "observed":
        np.testing.assert_allclose(fit.transition_probabilities(5).squeeze(), expected["P_5_years"], atol=1e-12)
    if name == "misclassification":
        assert "".join(map(str, fit.viterbi().values)) == expected["viterbi_path"]
        np.testing.assert_allclose(fit.smooth().sum("obs"), expected["smoothed_sums"])


@pytest.mark.parametrize("name", MODELS)
def test_cav_at_the_maximum(cav, name):
    frame, expected = cav[0], cav[1][name]["mle"]
    fit = MODELS[name].fit_mle(frame, random_seed=1)
    assert fit.log_likelihood().sum() == pytest.approx(expected["loglik"], abs=1e-3)
    np.testing.assert_allclose(fit.posterior.generator.squeeze(), expected["params"]["Q"], atol=1e-3)
    if name == "misclassification":
        readings = fit.posterior.reading_p.values[0, 0, :3]
        np.testing.assert_allclose(readings, parameters(expected["params"])["reading_p"], atol=1e-3)


def test_the_effect_that_has_no_maximum_gets_a_sane_interval(cav):
    fit = MODELS["sex"].fit(cav[0], random_seed=1, progressbar=False)
    ratios = fit.hazard_ratios().loc["sex"]
    assert 0.01 < ratios.loc[(2, 4), "eti89_lb"] < 1 < ratios.loc[(2, 4), "eti89_ub"] < 10
    assert ratios.loc[(1, 2), "median"] == pytest.approx(np.exp(-0.574), abs=0.07)


def test_days_and_years_give_the_same_posterior():
    model, rng = MODELS["misclassification"], np.random.default_rng(1)
    rates = np.array([[0, 0.3, 0, 0.05], [0, 0, 0.4, 0.1], [0, 0, 0, 0.4], [0, 0, 0, 0]])
    visits = pd.DataFrame({"subject": np.repeat(np.arange(60), 6), "years": rng.gamma(4, 0.25, 360).cumsum()})
    readings = [[0.9, 0.1, 0], [0.1, 0.8, 0.1], [0, 0.1, 0.9]]
    truth = model.fix(visits.assign(reading=[1, 2, 3] * 120, status=None), generator=rates, reading_p=readings)
    data = truth.simulate(like=visits, random_seed=1)
    years, days = (
        model.fit(data.assign(years=data.years * scale), draws=1000, chains=2, random_seed=1, progressbar=False)
        for scale in (1, 365.25)
    )
    ours, theirs = years.priors["generator"].numbers, days.priors["generator"].numbers
    assert (ours["mu"] - np.log(365.25), ours["sigma"]) == pytest.approx((theirs["mu"], theirs["sigma"]))
    a, b = (np.log(fit.posterior.generator.values[..., rates > 0]).reshape(-1, 5) for fit in (years, days))
    assert (np.abs(a.mean(axis=0) - b.mean(axis=0) - np.log(365.25)) < 0.2 * a.std(axis=0)).all()
    assert (np.abs(a.mean(axis=0) - np.log(rates[rates > 0])) < 3 * a.std(axis=0)).all()
