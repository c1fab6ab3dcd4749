"""`recorded=` in the likelihood function and in the PyMC distribution, against SciPy's matrix exponential."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy.linalg import expm
from scipy.stats import norm

import bayes_hmm as bh
from bayes_hmm.likelihood import ctmc_loglik
from tests.support.oracles import finite_differences

RATES, INITIAL = np.array([[0, 0.4, 0.1], [0.6, 0, 0.3], [0.2, 0.1, 0]]), np.array([0.5, 0.3, 0.2])
TIMES, LENGTHS = np.array([0, 1, 2.5, 3, 1, 1.7, 4]), [4, 3]
EXACT = np.array([1, 1, 0, 1, 1, 0, 1], dtype=bool)
RECORDED = np.array([[1, 1, 1], [0, 1, 0], [1, 1, 1], [1, 1, 1], [1, 0, 0], [0, 0, 0], [0, 1, 1]], dtype=bool)
Y = np.array([0.1, 2.2, 1.7, 4, 3, 0.5, 1.5])
TABLE = norm.logpdf(Y[:, None], [0, 2, 4])


def by_scipy(rates, recorded):
    rates, recorded, found = rates * (1 - np.eye(3)), np.broadcast_to(recorded, (7, 3)), []
    for rows in np.split(np.arange(7), [4]):
        forward = INITIAL * np.exp(TABLE[rows[0]])
        for t in rows[1:]:
            forward = forward @ expm((TIMES[t] - TIMES[t - 1]) * (rates * ~recorded[t] - np.diag(rates.sum(axis=1))))
            forward = (forward @ rates if EXACT[t] else forward) * np.exp(TABLE[t])
        found.append(np.log(forward.sum()))
    return np.array(found)


def generator_of(rates):
    return rates * (1 - np.eye(3)) - np.eye(3) * (rates * (1 - np.eye(3))).sum(axis=1, keepdims=True)


@pytest.mark.parametrize(("backend", "recorded"), [("NUMBA", RECORDED), ("NUMBA", RECORDED[1]), ("JAX", RECORDED)])
def test_value_and_gradient(backend, recorded):
    rates = pt.tensor(shape=(3, 3))
    loglik = ctmc_loglik(INITIAL, generator_of(rates), TIMES, TABLE, lengths=LENGTHS, exact=EXACT, recorded=recorded)
    value, slope = pytensor.function([rates], [loglik, pt.grad(loglik.sum(), rates)], mode=backend)(RATES)
    np.testing.assert_allclose(value, by_scipy(RATES, recorded), rtol=1e-10)
    np.testing.assert_allclose(slope, finite_differences(lambda r: by_scipy(r, recorded).sum(), RATES), atol=1e-6)


def test_a_wrong_shape_is_refused():
    with pytest.raises(ValueError, match="recorded must be booleans: one for each state"):
        ctmc_loglik(INITIAL, generator_of(RATES), TIMES, TABLE, recorded=EXACT)


def test_a_model_of_ones_own_decodes_checks_and_forecasts():
    with pm.Model() as model:
        speed = pm.HalfNormal("speed")
        design = dict(lengths=LENGTHS, exact=EXACT, recorded=RECORDED, observed=Y)
        emission = pm.Normal.dist(np.array([0.0, 2, 4]), 1)
        bh.ContinuousHiddenMarkov("y", INITIAL, speed * generator_of(RATES), TIMES, emission, **design)
    draws = xr.DataTree.from_dict({"posterior": xr.Dataset({"speed": (("chain", "draw"), [[1.0]])})})
    fit = bh.from_pymc(model, draws)
    np.testing.assert_allclose(fit.log_likelihood().squeeze(), by_scipy(RATES, RECORDED))
    np.testing.assert_allclose(fit.smooth()[1], fit.smooth()[2])
    ahead = fit.forecast(future={"times": [5.0]}, random_seed=1)["probability"].squeeze()
    np.testing.assert_allclose(ahead[0], fit.filter().values[3] @ expm(2 * generator_of(RATES)))
    assert fit.check_transitions(draws=20, random_seed=1).ok
    with pytest.raises(ValueError, match="times of exact rows are outcomes"):
        pm.draw(model["y"])
