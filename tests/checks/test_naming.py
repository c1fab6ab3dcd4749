"""Names that the draws contradict are reported, and `ordered=True` gives the constrained posterior or is refused."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayes_hmm as bh
from tests.support.normal import QUIET, SAMPLES, TWO, quietly, simulate

DATA = simulate([0, 0], 300, seed=4, stay=0.95, sigma=[0.5, 2])
DATA["y"] += 0.15 * DATA.hidden_state - DATA.groupby("hidden_state").y.transform("mean")  # about one standard error
ORDERED = replace(TWO, ordered=True)
VALUES = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.1, 0.9]], "y_sigma": [0.5, 2]}


@cache
def fitted(**options):
    return quietly(replace(TWO, **options), DATA, draws=400)


def finding(fit, kind):
    return next((found for found in fit.diagnose() if found.kind == kind), None)


def rises(fit, name="y_mu"):
    return (fit.posterior[name].diff("state") >= 0).all("state").mean().item()


def test_a_name_that_the_draws_contradict_is_reported_with_a_better_order():
    fit = fitted(states=("low", "high"))
    found = finding(fit, "ambiguous_names")
    assert 0.1 < 1 - rises(fit) < 0.5
    assert found.problem
    assert f"the higher one in {1 - rises(fit):.0%} of the draws" in found.message
    better = "y_sigma" if rises(fit, "y_sigma") == 1 else "-y_sigma"
    assert f"order_by={better!r}" in found.advice
    assert fitted(states=("low", "high"), order_by=better).diagnose().ok


def test_it_is_only_a_note_if_the_user_chose_no_names_and_no_order():
    assert not finding(fitted(), "ambiguous_names").problem
    assert "a higher y_mu" in finding(fitted(order_by="-y_mu"), "ambiguous_names").message
    assert not fitted(order_by="-y_mu").diagnose().ok
    assert finding(fitted().permute([1, 0]), "ambiguous_names") is None


@pytest.mark.filterwarnings("ignore::bayes_hmm.FitWarning")
def test_names_in_a_model_of_ones_own():
    with pm.Model(coords={"state": ["low", "high"]}) as model:
        emission = pm.Normal.dist(pm.Normal("mu", dims="state"), pm.HalfNormal("sigma", 3, dims="state"))
        bh.HiddenMarkov("y", VALUES["initial"], VALUES["transition"], emission, observed=DATA.y)
    draws = xr.DataTree.from_dict(
        {"posterior": fitted().posterior[["y_mu", "y_sigma"]].rename(y_mu="mu", y_sigma="sigma")}
    )
    fit = bh.from_pymc(model, draws, order_by="mu")
    assert f"in {1 - rises(fitted()):.0%} of the draws" in finding(fit, "ambiguous_names").message
    assert "sigma'" in finding(fit, "ambiguous_names").advice
    assert finding(bh.from_pymc(model, draws, order_by="sigma"), "ambiguous_names") is None
    assert fit.occupied_states(draws=20, random_seed=0)[2] == 1


def test_the_constrained_posterior_is_that_of_importance_sampling_from_a_cut_prior():
    priors = {"y_mu": pm.Normal.dist(0, 1), "y_sigma": pm.Uniform.dist(0.4, 3)}
    y, rng, n = DATA.y.values[:12], np.random.default_rng(0), 200_000
    fit = quietly(replace(ORDERED, priors=priors | {"transition": pm.Dirichlet.dist([4, 4])}), {"y": y})
    mu, sigma, stay = rng.normal(size=(n, 2)), rng.uniform(0.4, 3, (n, 2)), rng.beta(4, 4, (n, 2))
    ahead = rng.dirichlet([1, 1], n)
    for value in y:
        joint = ahead * np.exp(-0.5 * ((value - mu) / sigma) ** 2) / sigma
        ahead = joint * stay + (joint * (1 - stay))[:, ::-1]
    weights = ahead.sum(axis=1) * (mu[:, 0] < mu[:, 1])
    for name, draws in (("y_mu", mu), ("y_sigma", sigma)):
        np.testing.assert_allclose(fit.posterior[name].mean(SAMPLES), weights @ draws / weights.sum(), atol=0.06)


def test_the_diagnosis_says_what_the_constraint_costs():
    fit, free = fitted(ordered=True), fitted()
    assert rises(fit) == 1
    assert fit.diagnose().ok
    message = finding(fit, "ordering_constraint").message
    assert f"In {1 - rises(free):.0%} of the draws" in message
    widening = (fit.summary("y_sigma")["sd"] / free.summary("y_sigma")["sd"]).sort_values()
    assert f"deviation of {widening.index[-1]} is {widening.iloc[-1]:.1f} times" in message
    assert finding(fit, "ambiguous_names") is None
    assert finding(fit, "label_switching") == finding(free, "label_switching")
    xr.testing.assert_allclose(fit.raw_posterior, free.raw_posterior)
    xr.testing.assert_allclose(fit.relabel().draws, free.relabel().draws)
    xr.testing.assert_allclose(fit.log_likelihood(draws=20), free.log_likelihood(draws=20))
    assert "changed no draw" in finding(fitted(ordered=True, order_by="-y_sigma"), "ordering_constraint").message


def test_the_constraint_is_printed_saved_and_pooled(tmp_path):
    fit = fitted(ordered=True)
    assert "constrains the states" in repr(ORDERED)
    assert "states ordered by rising y_mu in every draw" in repr(fit)
    fit.save(tmp_path / "fit.nc")
    loaded = bh.load(tmp_path / "fit.nc")
    assert loaded.model.ordered
    assert loaded.diagnose() == fit.diagnose()
    shifted = DATA.assign(y=DATA.y + (DATA.hidden_state == 0))  # the calm state now has the higher mean
    assert rises(bh.pool([fit, quietly(ORDERED, shifted, draws=400)])) == 1


def test_every_mode_keeps_the_constraint():
    half = np.repeat([-6.0, 0, 6] * 2, 25) + np.random.default_rng(3).normal(0, 0.8, 150)
    fit = quietly(ORDERED, pd.DataFrame({"y": [*half, *-half]}), draws=200)
    assert len(fit.modes) > 1
    assert [rises(fit.mode(number)) for number in fit.modes.index] == [1] * len(fit.modes)


def test_all_other_draws_keep_the_constraint():
    assert rises(ORDERED.sample_prior(DATA, draws=50, random_seed=0)) == 1
    estimate = ORDERED.fit_mle(DATA, starts=2, **QUIET)
    assert rises(estimate) == rises(estimate.bootstrap(8, starts=1, **QUIET)) == 1
    for sigma in ([0.5, 2], [2, 0.5]):
        assert rises(ORDERED.fix(DATA, **VALUES | {"y_sigma": sigma}, y_mu=[0, 0.01]).em()) == 1
    draws = xr.DataTree.from_dict({"posterior": fitted().posterior})
    assert rises(bh.from_pymc(ORDERED.build(DATA), draws)) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ORDERED.fix(**VALUES, y_mu=[1, 0]), "values would break ordered=True"),
        (lambda: fitted(ordered=True).permute([1, 0]), "permutation would break ordered=True"),
        (lambda: replace(ORDERED, priors={"y_mu": pm.Normal.dist([0, 1], 1)}).fit(DATA), "to be interchangeable"),
        (
            lambda: bh.HMM(2, {"y": bh.Normal(mu=0, sigma=1)}, transitions="~ x", initial=[0.5, 0.5], ordered=True).fit(
                DATA.assign(x=DATA.index)
            ),
            "differs",
        ),
    ],
)
def test_what_would_break_the_constraint_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
