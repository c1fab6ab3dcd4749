"""Densities that are computed from statistics of the data, or once for each distinct row."""

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayes_hmm as bh
from bayes_hmm._backend.compiled import interpreted
from bayes_hmm.likelihood import without_kernels
from bayes_hmm.likelihood.distinct_values import parabolas, take_rows
from bayes_hmm.likelihood.statistics import summed

CHAIN = {"initial": [0.5, 0.5], "transition": np.full((2, 2), 0.5)}


def assert_same_with_slopes(table, plain, parameter, at, rng):
    """Against the plain expression, the op's own graph and finite differences."""
    weights = rng.normal(size=interpreted([parameter], [plain])(at)[0].shape)
    ours, wanted = (([parameter], [t, pt.grad((weights * t).sum(), parameter)]) for t in (table, plain))
    found = (function := interpreted(*ours))(at)
    for other in (interpreted(*wanted), pytensor.function(*ours, mode=without_kernels())):
        for a, b in zip(found, other(at), strict=True):
            assert_allclose(a, b, rtol=1e-11, atol=1e-11)
    step = 1e-6 * rng.normal(size=at.shape)
    change = (weights * (function(at + step)[0] - function(at - step)[0])).sum() / 2
    assert (found[1] * step).sum() == pytest.approx(change, rel=1e-6)


@pytest.mark.parametrize("n_rows", [2, 32, 301])
def test_terms_in_the_data_alone_become_one_product(n_rows):
    rng, parameter = np.random.default_rng(n_rows), pt.tensor(shape=(3, 3))
    y = pytensor.shared(rng.gamma(2, size=n_rows))[:, None]
    a, b, c = (parameter[i][None] for i in range(3))
    linear = [pt.where(y > 1, a * pt.log(y) - b * y + c, -a), pt.where(y < 3, -c * (1 - pt.cos(y) * pt.sin(b)), 0.0)]
    others = [(y - a) * (y - b), pt.log1p((y * c) ** 2)]
    assert summed(linear, [parameter], 3).owner.op.routine.__name__ == "weighted_sums"
    assert summed(others, [parameter], 3).owner.inputs == others
    tables = linear + others
    assert_same_with_slopes(summed(tables, [parameter], 3), pt.add(*tables), parameter, rng.normal(size=(3, 3)), rng)


@pytest.mark.parametrize("shape", [(5, 2), (5, 3), (5, 2, 3), (5, 2, 200)])
@pytest.mark.parametrize("repeats", [1, 7])
def test_rows_are_looked_up_in_a_table_of_any_shape(shape, repeats):
    rng, table = np.random.default_rng(0), pt.tensor(shape=(None, *shape[1:]))
    index = pt.as_tensor(np.repeat(rng.integers(4, size=43), repeats))
    assert_same_with_slopes(take_rows(table, index), table[index], table, rng.normal(size=shape), rng)


@pytest.mark.parametrize("repeats", [1, 7])
@pytest.mark.parametrize("varying", [0, 1])
def test_a_parabola_is_found_at_each_row_from_its_entry(repeats, varying):
    rng, parameter = np.random.default_rng(0), pt.tensor(shape=(None, 3))
    index = np.repeat(rng.integers(5, size=43), repeats)
    y, scored = rng.normal(size=len(index)), rng.random(len(index)) < 0.8
    whole, shared = parameter[1:], parameter[0, 0][None, None]
    tables = [shared, pt.exp(whole), pt.sin(whole)] if varying else [whole, shared, pt.cos(parameter[0][None])]
    centre, curvature, height = (table if table.type.shape[0] == 1 else table[index] for table in tables)
    plain = ((y[:, None] - centre) ** 2 * curvature + height) * scored[:, None]
    table = parabolas(tables, *map(pt.as_tensor, (y, scored, index)))
    assert_same_with_slopes(table, plain, parameter, rng.normal(size=(6, 3)), rng)


def mixture(log_densities):
    return special.logsumexp(log_densities, b=0.5, axis=1).sum()


def test_a_state_that_never_gives_0_rules_out_only_the_zeros():
    rng, psi, mu, kappa = np.random.default_rng(0), np.array([0.7, 1.0]), np.array([1.0, 3.0]), np.array([0.5, 2.0])
    y, angle = rng.gamma(2, size=(100, 1)) * (rng.random((100, 1)) < 0.8), rng.uniform(-3, 3, size=(100, 1))
    y[5] = angle[6] = np.nan
    model = bh.HMM(2, {"y": bh.Hurdle(bh.Gamma()), "angle": bh.VonMises()})
    fit = model.fix(**CHAIN, y_psi=psi, y_mu=mu, y_sigma=1.0, angle_mu=[0, 1], angle_kappa=kappa)
    with np.errstate(divide="ignore"):
        steps = np.where(y == 0, np.log(1 - psi), np.log(psi) + stats.gamma(mu**2, scale=1 / mu).logpdf(y))
    logs = np.stack([steps, stats.vonmises(kappa, [0, 1]).logpdf(angle)])
    found = fit.log_likelihood({"y": y[:, 0], "angle": angle[:, 0]}).sum()
    assert_allclose(found, mixture(np.nansum(logs, axis=0)), rtol=1e-12)


def test_counts_with_covariates_are_scored_once_for_each_distinct_row():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.integers(3, size=500), "n": rng.integers(2, 4, size=500)})
    data["y"] = np.where(rng.random(500) < 0.1, np.nan, rng.binomial(data.n, 0.5))
    model = bh.HMM(2, {"y": bh.Binomial("n", p="~ x")})
    fit = model.fix(data, **CHAIN, y_p=[0.2, 0.6], y_p_coef=[[0.5], [-1.0]])
    x, n, y = data.to_numpy().T[..., None]
    logs = stats.binom(n, special.expit(special.logit([0.2, 0.6]) + x * [0.5, -1.0])).logpmf(y)
    assert_allclose(fit.log_likelihood(data).sum(), mixture(np.nan_to_num(logs)), rtol=1e-12)
    assert len(model._target(data).observed.inputs["y_values"]) == len(data.drop_duplicates())
