"""The multilevel sampler, the normal approximation and the scores by group, against quadrature."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import bayes_hmm as bh
from bayes_hmm.inference.multilevel import algebra
from bayes_hmm.inference.multilevel.hamiltonian import trajectory
from bayes_hmm.inference.multilevel.layout import cheapest_layout
from bayes_hmm.kernels.multilevel.stacks import roots_with
from tests.support import quadrature as exact

QUIET = {"random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def fit():
    return exact.MODEL.fit(exact.people(), **QUIET)


def population():
    """The exact means and standard deviations of each state's mu and sd."""
    (shift, sd), _, whole, _ = exact.posterior()
    margins = np.array([whole.sum(axis=1), whole.sum(axis=0)])
    for name, values, offset in (("y_mu", shift, exact.CENTRES), ("y_mu_id_sd", sd, 0)):
        yield name, margins @ values + offset, np.sqrt(margins @ values**2 - (margins @ values) ** 2)


def left_out():
    _, own, whole, _ = exact.posterior()
    return np.array([-np.log((whole / likelihood).sum()) for likelihood in own])


def test_the_population_matches_quadrature(fit):
    assert fit.diagnose().ok
    for name, mean, sd in population():
        assert_allclose(fit.posterior[name].mean(("chain", "draw")), mean, atol=0.07 * sd.min())
        assert_allclose(fit.posterior[name].std(("chain", "draw")), sd, rtol=0.07)


def test_a_person_with_two_modes_is_in_each_as_often_as_quadrature_says(fit):
    _, own, whole, weights = exact.posterior()
    joint = exact.forward(exact.people().query("id == 'p0'")["y"])[-1]
    mass = (weights[0].T @ (whole / own[0]) @ weights[1])[..., None] * joint
    in_first = mass[..., 0].sum() / mass.sum()
    assert 0.25 < in_first < 0.75
    assert_allclose(fit.smooth()[24, 0], in_first, atol=0.025)
    levels = (fit.posterior["y_mu"] + fit.posterior["y_mu_id_effect"].sel(y_mu_id_level="p0"))[..., 0]
    for cut in (0.05, 1.05, 1.75):
        assert_allclose(
            (levels < cut).mean(),
            np.interp(cut, exact.LEVELS + 0.05, mass.sum(axis=(1, 2)).cumsum()) / mass.sum(),
            atol=0.03,
        )


def test_the_normal_approximation_is_near_and_says_what_it_is(tmp_path):
    quick = exact.MODEL.fit(exact.people(), method="laplace", **QUIET)
    for name, mean, sd in population():
        assert_allclose(quick.posterior[name].mean(("chain", "draw")), mean, atol=sd.min() / 3)
    assert "Normal approximation" in repr(quick)
    assert "r_hat" not in quick.summary()
    quick.save(tmp_path / "quick.nc")
    assert repr(bh.load(tmp_path / "quick.nc")) == repr(quick)
    with pytest.raises(ValueError, match="needs the posterior itself"):
        quick.loo()
    with pytest.raises(ValueError, match="tune and target_accept"):
        exact.MODEL.fit(exact.people(), method="laplace", tune=50)


def test_the_normal_approximation_of_a_pooled_model_is_near_or_says_that_it_is_poor():
    model, rng = bh.HMM(2, {"count": bh.Poisson()}), np.random.default_rng(0)
    truth = model.fix(initial=[0.5, 0.5], transition=exact.TRANSITION, count_mu=[3, 9])
    data = truth.simulate(1500, random_seed=rng)
    quick, full = model.fit(data, method="laplace", **QUIET).summary(), model.fit(data, **QUIET).summary()
    assert (abs(quick["median"] - full["median"]) / full["sd"]).max() < 1 / 3
    assert_allclose((quick["sd"] / full["sd"]).dropna(), 1, atol=0.2)
    with pytest.warns(bh.FitWarning, match="approximation is poor"):
        model.fit({"count": rng.poisson(5, 300)}, method="laplace", **QUIET)


def test_the_normal_approximation_of_a_spline_integrates_its_weights_out():
    """One state with a known sd is a linear model, so the posterior of the spline's sd is known on a grid."""
    rng, hour = np.random.default_rng(0), np.arange(240.0) % 24
    data = pd.DataFrame({"hour": hour, "y": np.sin(hour / 24 * 4 * np.pi) + rng.normal(size=240)})
    priors = {"y_mu": pm.Normal.dist(0, 1), "y_mu_hour_sd": pm.HalfNormal.dist(5)}
    model = bh.HMM(1, {"y": bh.Normal(mu="~ s(hour, period=24)", sigma=1)}, priors=priors)
    quick = model.fit(data, method="laplace", **QUIET)
    basis, grid = quick._bound.designs["y_mu"].bases[0](hour), np.linspace(0.05, 12, 60)
    logs = [stats.multivariate_normal.logpdf(data["y"], cov=np.eye(240) + 1 + sd**2 * basis @ basis.T) for sd in grid]
    levels = special.softmax(logs + stats.halfnorm.logpdf(grid, scale=5)).cumsum()
    expected = np.interp([0.2, 0.5, 0.8], levels, grid + 0.1)
    assert_allclose(quick.posterior["y_mu_hour_sd"].quantile([0.2, 0.5, 0.8]), expected, rtol=0.12)


def test_loo_by_group_integrates_the_effects_out(fit):
    score = fit.loo("id", draws=4000)
    assert score.elpd_i.indexes["id"].tolist() == [f"p{n}" for n in range(9)]
    assert_allclose(score.elpd_i, left_out(), atol=0.12)
    assert_allclose(fit.loo("sequence", draws=400).elpd_i, fit.loo("id", draws=400).elpd_i)
    with pytest.raises(ValueError, match="by must be"):
        fit.loo("y")


def test_kfold_by_group_matches_quadrature_and_can_be_compared(fit):
    score = fit.kfold("id", draws=150, chains=2, starts=2, random_seed=1)
    assert_allclose(score.elpd_i, left_out(), atol=0.2)
    assert_allclose(az.compare({"one": score, "same": score}, round_to="none")["elpd"], score.elpd)
    with pytest.raises(ValueError, match="number of groups"):
        fit.kfold("id", k=10)


def test_a_seed_repeats_and_the_limit_on_parameters_leaves_out_group_effects():
    short = {"draws": 20, "tune": 60, "chains": 3, "starts": 2}
    first, second = (exact.MODEL._refit(exact.people(), np.random.default_rng(3), **short) for _ in range(2))
    assert first.posterior.equals(second.posterior)
    many = pd.DataFrame({"id": np.arange(12_000) // 2, "y": np.random.default_rng(0).normal(size=12_000)})
    assert cheapest_layout(exact.MODEL._target(many)).sizes == (2, 5)
    crossed = bh.HMM(2, {"y": bh.Normal(mu="~ (1 | id) + (1 | other)")}, sequence="id")
    with pytest.raises(ValueError, match="groupings cross"):
        crossed.fit(many.assign(other=(np.arange(12_000) + 1) // 2))


@given(st.integers(0, 2**32), st.integers(1, 6), st.sampled_from([8, 13, 24]))
def test_stacks_of_matrices_agree_with_numpy(seed, size, n):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(size, size + 1, n)), rng.normal(size=(5, size, n))
    assert_allclose(algebra.product(b, a), np.einsum("iku,kju->iju", b, a), atol=1e-12)
    assert_allclose(algebra.product(a, b, True, True), np.einsum("kiu,jku->iju", a, b), atol=1e-12)
    matrices = np.einsum("iku,jku->iju", a, a) + np.eye(size)[..., None]
    expected = np.linalg.inv(np.linalg.cholesky(matrices.transpose(2, 0, 1))).transpose(1, 2, 0)
    assert_allclose(algebra.inverse_root(matrices[..., 0]), expected[..., 0], atol=1e-10)
    matrices[..., 0] *= -1
    found = roots_with(matrices - np.eye(size)[..., None], np.eye(size))[0]
    assert_allclose(found[..., 1:], expected[..., 1:], atol=1e-10)
    assert np.isnan(found[0, 0, 0])


def test_a_unit_that_fails_does_not_stop_the_others():
    """Each unit is a standard normal that is cut at 1, and NaN beyond."""
    rng, x = np.random.default_rng(0), np.zeros((1, 20_000))

    def density(x):
        return np.where(x[0] < 1, -(x[0] ** 2) / 2, np.nan), np.where(x < 1, -x, np.nan)

    for _ in range(30):
        path = trajectory(density, x, density(x), np.full(x.shape[1], 0.5), 3, rng)
        x = np.where(path.accepted, path.end, x)
    assert_allclose([x.mean(), x.std()], [-0.2876, 0.7935], atol=0.02)
