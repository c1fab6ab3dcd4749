"""EM against the worked example, and against the maxima that other methods find."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import bayes_hmm as bh
from tests.support.cav import MODELS
from tests.support.illness import Q, marked, observed, schedule

CHAIN = dict(initial=[0.6, 0.4], transition=[[0.9, 0.1], [0.2, 0.8]])


def never_falls(fit):
    return (np.diff(fit.trace) > -1e-9).all()


def estimates(fit):
    return {name: fit.posterior[name].values[0, 0] for name in fit.posterior}


def room_above(model, data, values, names):
    """How much a general optimiser gains by scaling each entry of the named parameters."""

    def loss(z):
        moved = {name: values[name] * np.exp(x[: np.size(values[name])]) for name, x in zip(names, z.reshape(-1, 2))}  # noqa: B905
        return -model.fix(**values | moved).log_likelihood(data).sum().item()

    start = np.zeros(2 * len(names))
    return loss(start) - minimize(loss, start, options={"maxiter": 3}).fun


def test_one_step_of_the_worked_example():
    fit = bh.HMM(2, {"high": bh.Bernoulli()}).fix(high_p=[0.2, 0.8], **CHAIN).em({"high": [1, 0, 0, 1]}, steps=1)
    np.testing.assert_allclose(estimates(fit)["transition"], [[0.852116, 0.147884], [0.38416, 0.61584]], atol=1e-6)
    np.testing.assert_allclose(np.exp(fit.trace), [0.03569152, 0.062123], atol=1e-6)
    assert fit.method == "mle"


@pytest.mark.parametrize(
    ("family", "truth"),
    [
        (bh.Poisson(), {"y_mu": [2, 7]}),
        (bh.Normal(shared=["mu"]), {"y_mu": 3, "y_sigma": [1, 4]}),
        (bh.LogNormal(shared=["sigma"]), {"y_mu": [1, 3], "y_sigma": 0.7}),
        (bh.Binomial(9), {"y_p": [0.2, 0.6]}),
        (bh.Gamma(), {"y_mu": [2, 7], "y_sigma": [1, 2]}),
    ],
    ids=repr,
)
def test_em_ends_at_a_maximum(family, truth):
    model = bh.HMM(2, {"y": family})
    data = model.fix(**truth, **CHAIN).simulate(300, random_seed=1)
    data["y"] = data.y.mask(data.index % 10 == 3)
    start = {name: 1.2 * np.array(value) for name, value in truth.items()}
    fit = model.fix(**start, **CHAIN).em(data, tolerance=1e-8)
    found = {name: estimates(fit)[name] for name in (*truth, *CHAIN)}
    assert never_falls(fit)
    assert room_above(model, data, found, list(truth)) < 1e-4 < 1 < room_above(model, data, found | start, list(truth))


def test_fixed_values_and_forbidden_moves_are_kept():
    model = bh.HMM(2, {"y": bh.Normal(mu=[0, None], sigma=1)}, allowed=[(0, 1)], initial=[1, 0])
    y = np.append(np.full(20, 0.3), np.full(10, 9.0))
    found = estimates(model.fix(transition=[[0.5, 0.5], [0, 1]], y_mu=[0, 5]).em(y))
    np.testing.assert_allclose(found["transition"], [[0.95, 0.05], [0, 1]])
    np.testing.assert_allclose(found["y_mu"], [0, 9])


def test_a_state_does_not_collapse_onto_tied_values():
    y = np.append(np.zeros(50), np.random.default_rng(1).normal(5, 1, 50))
    fit = bh.HMM(2, {"y": bh.Normal()}).fix(y_mu=[0, 5], y_sigma=[1, 1], **CHAIN).em(y)
    assert never_falls(fit)
    assert np.isfinite(fit.trace).all()


@given(st.integers(0, 1000))
def test_in_continuous_time_the_likelihood_never_falls(seed):
    rng = np.random.default_rng(seed)
    data = marked().simulate(like=schedule(15, rng.exponential(size=5).cumsum()), random_seed=seed)
    start = observed(emissions={"marker": bh.Normal()}).fix(
        generator=Q * rng.lognormal(size=(3, 1)), initial=[0.5, 0.5, 0], marker_mu=rng.normal(size=2), marker_sigma=2
    )
    fit = start.em(data, steps=10)
    generator = estimates(fit)["generator"]
    assert never_falls(fit)
    np.testing.assert_allclose(generator.sum(axis=1), 0, atol=1e-12)
    assert (generator[Q > 0] >= 0).all()
    assert not generator[Q == 0].any()


def test_rates_with_covariates_reach_deaths_over_time_at_risk():
    model = bh.CTHMM(2, time="t", sequence="id", known="s", exact=[1], transitions="~ x")
    ends = pd.DataFrame({"id": range(5), "t": [1, 3, 4, 1, 1], "s": [1, 1, 0, 1, 1], "x": [0, 0, 0, 1, 1]})
    start = model.fix(generator=[[0, 1], [0, 0]], generator_coef=0)
    fit = start.em(pd.concat([ends.assign(t=0, s=0), ends]), tolerance=1e-10)
    np.testing.assert_allclose(fit.dynamics(at={"x": [0, 1]}).values[0, 0, :, 0, 1], [2 / 8, 2 / 2], rtol=1e-3)


def test_covariates_on_transitions_reach_the_counted_shares():
    model = bh.HMM(2, known="s", transitions="~ x", initial=[1, 0])
    data = pd.DataFrame(np.random.default_rng(1).integers(2, size=(80, 2)), columns=["s", "x"])
    data.loc[0, "s"] = 0
    fit = model.fix(transition=CHAIN["transition"], transition_coef=0).em(data, tolerance=1e-10)
    counted = data.s.shift(-1).groupby([data.x, data.s]).mean()
    np.testing.assert_allclose(fit.dynamics(at={"x": [0, 1]}).values[..., 1].ravel(), counted, atol=1e-3)


def test_em_finds_msms_maximum_with_no_starting_values(cav):
    fit = MODELS["misclassification"].fit_mle(cav[0], method="em", starts=3, random_seed=1)
    assert fit.log_likelihood().sum() == pytest.approx(cav[1]["misclassification"]["mle"]["loglik"], abs=1e-3)


def test_wrong_settings_are_refused():
    with pytest.raises(ValueError, match="steps must be"):
        bh.HMM(2, {"high": bh.Bernoulli()}).fix(high_p=[0.2, 0.8], **CHAIN).em([1, 0], steps=0)
