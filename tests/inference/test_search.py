"""The search finds the mode that the truth leads to, and wild values mislead neither it nor the default priors."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import bayes_hmm as bh
from bayes_hmm.inference.optimise import Laplace, Peak, climb
from bayes_hmm.inference.search.regression import Regression
from bayes_hmm.inference.search.rounds import search
from bayes_hmm.inference.search.summits import Summit
from bayes_hmm.parameters.base import POSITIVE, REAL, UNIT
from bayes_hmm.parameters.roles import is_wild
from benchmarks import problems
from benchmarks.suites.search import SLACK, height_from
from tests.support.normal import SAMPLES, TWO, quietly, simulate


@pytest.mark.parametrize(
    "name",
    [
        "two_lines_on_a_wandering_covariate",
        "three_lines_on_a_trend",
        "levels_behind_group_effects",
        "student_t_with_wild_values",
        "categories_that_seldom_stay",
        "a_rare_state",
    ],
)
def test_the_search_gets_as_high_as_a_climb_from_the_truth(name):
    for seed in range(3):
        model, truth, data = problems.simulate(name, seed)
        target = model._target(data)
        best = search(target, None, np.random.default_rng(seed), race=True, shown=False)[0]
        polished = climb(target, best.x, axes=Laplace.at(target, best).axes, tolerance=1e-6)
        assert polished.height > height_from(truth, target) - SLACK


def test_a_climb_is_cut_short_only_beside_a_true_top_or_its_relabelled_copy():
    target = TWO._target(simulate([0, 3], 300))
    top = climb(target, target.start({"y_mu": np.array([0.0, 3.0])}))
    summit, swapped = Summit(target, top), target.start({"y_mu": np.array([3.5, 0.5])})
    assert summit.is_sharp
    assert climb(target, swapped, shortcut=summit.reached) is summit.peak
    assert climb(target, swapped).height == pytest.approx(top.height, abs=0.01)

    aside = top.x + Laplace.at(target, top).axes[0]
    slope = Summit(target, Peak(aside, target.density()(aside)[0]))
    assert not slope.is_sharp


def test_few_starts_are_made_when_no_state_is_hidden():
    model = bh.CTHMM(2, {}, time="t", known="state")
    states = np.cumsum(np.random.default_rng(0).random(200) < 0.2) % 2
    fit = model.fit_mle(pd.DataFrame({"t": np.arange(200.0), "state": states}), random_seed=0)
    assert fit.modes["starts"].values.tolist() == [4]


def with_slip(value, column="y"):
    data = simulate([0, 3], 300).assign(x=np.random.default_rng(1).normal(size=300))
    data.loc[100, column] = value
    return data


@pytest.mark.parametrize("wild", [1e3, -9999, 1e12])
def test_one_wild_value_takes_no_state_from_a_student_t(wild):
    fit = quietly(bh.HMM(2, {"y": bh.StudentT()}), with_slip(wild), draws=200)
    assert_allclose(fit.posterior["y_mu"].median(SAMPLES), [0, 3], atol=0.4)


def test_a_state_that_a_wild_value_takes_is_named_with_its_row():
    fit = quietly(bh.HMM(3, {"y": bh.Normal()}), with_slip(9999), draws=200)
    used = np.sort(np.argsort(fit.smooth().sum("obs").values)[1:])
    assert_allclose(fit.posterior["y_mu"].median(SAMPLES)[used], [0, 3], atol=0.4)
    assert fit.smooth()[100].max() > 0.99
    assert "row 100" in str(next(finding for finding in fit.diagnose() if finding.kind == "outlier_state"))


def test_default_priors_and_floors_do_not_follow_a_wild_value():
    clean, slipped = (TWO.sample_prior(data, draws=1).priors for data in (with_slip(np.nan), with_slip(1e9)))
    assert_allclose(list(slipped["y_mu"].numbers.values()), list(clean["y_mu"].numbers.values()))
    assert_allclose(list(slipped["y_sigma"].numbers.values()), list(clean["y_sigma"].numbers.values()))
    assert slipped["y_sigma"].lower == clean["y_sigma"].lower


def test_a_wild_covariate_does_not_shrink_its_effect_away():
    rng, model = np.random.default_rng(0), bh.HMM(1, {"y": bh.Bernoulli(p="~ x")})
    x = rng.normal(size=1000)
    x[7] = 1e6
    data = pd.DataFrame({"x": x, "y": rng.logistic(size=1000) < 1.5 * x})
    assert float(quietly(model, data, draws=200).posterior["y_p_coef"].median()) == pytest.approx(1.5, abs=0.25)


@given(st.integers(0, 2**32), st.integers(30, 2000), st.floats(-12, 12))
def test_only_the_slip_is_wild_in_any_units(seed, n, power):
    values = np.random.default_rng(seed).normal(5, 1, n) * 10**power
    assert not is_wild(values).any()
    values[n // 2] *= 1000
    assert np.flatnonzero(is_wild(values)).tolist() == [n // 2]


@pytest.mark.parametrize("support", [REAL, POSITIVE, UNIT])
def test_the_search_regresses_as_a_generalised_linear_model_does(support):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(500), rng.normal(size=(500, 2))])
    linear = x @ [0.5, 0.8, -0.4]
    y, cumulant = {
        REAL: (rng.normal(linear), lambda eta: eta**2 / 2),
        POSITIVE: (rng.poisson(np.exp(linear)), np.exp),
        UNIT: (rng.logistic(size=500) < linear, lambda eta: np.logaddexp(0, eta)),
    }[support]
    expected = minimize(lambda b: (cumulant(x @ b) - y * (x @ b)).sum(), np.zeros(3)).x
    found = Regression(1.0 * y, x, np.full(3, 1e-3), [], support, discrete=True).pooled(np.ones(500))
    assert_allclose(found.slopes, expected, atol=1e-4)
