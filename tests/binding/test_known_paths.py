"""The density of wholly known paths with ageing, against quadrature and against the chain."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad

import bayes_hmm as bh
from bayes_hmm._backend.lowering import without_kernels
from bayes_hmm.binding.known_paths import EXPOSURE, GAIN
from bayes_hmm.likelihood.spells import SpellsLoglik
from tests.support.oracles import finite_differences


def cohort(n=37):
    """Everyone is well, then ill or still well, then dead or as before."""
    rng = np.random.default_rng(0)
    second = rng.choice(["well", "ill"], n)
    states = np.column_stack([["well"] * n, second, np.where(rng.random(n) < 0.6, "dead", second)])
    t = rng.exponential(4, (n, 3)).cumsum(axis=1)
    people = {"id": np.arange(n), "z": rng.normal(size=n), "w": rng.integers(1, 4, n), "born": rng.uniform(50, 70, n)}
    data = pd.DataFrame({k: np.repeat(v, 3) for k, v in people.items()} | {"t": t.ravel(), "state": states.ravel()})
    return data.assign(age=data.born + data.t)


def ageing(formula):
    moves = [("well", "ill"), ("well", "dead"), ("ill", "dead")]
    columns = {"sequence": "id", "time": "t", "known": "state", "weights": "w", "clocks": ["age"]}
    return bh.CTHMM(["well", "ill", "dead"], allowed=moves, exact=["ill", "dead"], transitions=formula, **columns)


@pytest.mark.parametrize("formula", ["~ age * z", "~ I(age / 10) + (1 | w)"])
def test_straight_log_rates_give_the_chains_likelihood_with_no_mesh(formula):
    target = ageing(formula)._target(cohort())
    assert GAIN in target.bound.inputs(target.observed)
    x = target.start({}) + np.random.default_rng(1).normal(0, 0.3, target.size) * target.per_row
    draw = target.constrain(x)
    chain, log_emission = target.bound.evaluate(draw, target.bound.resolved([draw], target.observed, 1e-8))
    assert target.density(0.0)(x)[0] == pytest.approx(chain.loglik(log_emission) @ target.observed.weights, abs=1e-7)


@pytest.mark.parametrize("formula", ["~ I(age / 10) + (1 | w)", "~ I(age > 70) + (1 | w)"])
def test_with_groups_each_sequence_has_the_chains_likelihood(formula):
    target = ageing(formula)._target(cohort())
    assert EXPOSURE in target.bound.inputs(target.observed)
    draw = target.constrain(x := target.start({}) + np.random.default_rng(1).normal(0, 0.1, target.size))
    chain, log_emission = target.bound.evaluate(draw, target.bound.resolved([draw], target.observed, 1e-8))
    assert_allclose(target.by_sequence(x)[2], chain.loglik(log_emission) * target.observed.weights, atol=1e-7)
    fewer = ageing(formula)._target(cohort().query("w < 3"))  # the same compiled density, with another number of groups
    assert np.isfinite(fewer.density()(fewer.start({}))[0])


@pytest.mark.parametrize("formula", ["~ log(age)", "~ age + I(age > 70)", "~ s(age)", "~ age + I(age ** 2)"])
def test_log_rates_that_bend_or_jump_keep_the_mesh(formula):
    target = ageing(formula)._target(cohort())
    assert not target.bound.is_fitted_exactly(target.observed)


@pytest.mark.parametrize("mode", ["NUMBA", without_kernels()])
def test_spells_agree_with_quadrature(mode):
    gain = np.array([[0, 1e-12, -1e-4, 2e-3, 0.3, -2, 9, -40]])
    middle, exposure, counts = np.full((1, 8), -1.5), np.full((1, 8), 2.0), np.arange(8.0)[None] % 2
    inputs = [pt.dmatrix() for _ in range(4)]
    loglik = 3 * SpellsLoglik.apply(*inputs).sum()
    found = pytensor.function(inputs, [loglik, *pt.grad(loglik, inputs[:2])], mode)(middle, gain, exposure, counts)
    risk = np.array([quad(lambda s, z=z: np.exp(z * s - 1.5), -1, 1)[0] for z in gain[0]])
    tilt = np.array([quad(lambda s, z=z: 2 * s * np.sinh(z * s) * np.exp(-1.5), 0, 1)[0] for z in gain[0]])
    assert found[0] == pytest.approx(3 * (counts * (middle + gain) - risk).sum(), rel=1e-10)
    assert_allclose(found[1:], [3 * (counts - risk), 3 * (counts - tilt)], rtol=1e-9)


@pytest.mark.parametrize(("formula", "clocks"), [("~ age + z", None), ("~ age + z + (1 | w)", ["age"])])
def test_moves_along_a_diagonal_of_the_generator_have_their_own_slopes(formula, clocks):
    data = cohort().query("state != 'dead' or state.shift() == 'ill'")
    model = replace(ageing(formula), allowed=[("well", "ill"), ("ill", "dead")], clocks=clocks)
    target = model._target(data)
    assert EXPOSURE in target.bound.inputs(target.observed)
    x = target.start({}) + np.random.default_rng(1).normal(0, 0.3, target.size) * target.per_row
    density = target.density(0.0)
    assert_allclose(density(x)[1], finite_differences(lambda z: density(z)[0], x), rtol=1e-5, atol=1e-6)
    first = model.sample_prior(data, draws=2, random_seed=1).online().update(dict(data.iloc[0]) | {"id": -1})
    assert first.values.tolist() == [1, 0, 0]
