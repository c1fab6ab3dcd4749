"""Censoring: each family's tails against SciPy, and limits that differ by row."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayes_hmm as bh
from bayes_hmm._backend.compiled import interpreted
from bayes_hmm.inference.target import Target
from bayes_hmm.kernels.beta_tails import beta_ratio

CHAIN = dict(initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]])
# The family, SciPy's law, a typical value of each parameter, and values from one far tail to the other.
TAILS = {
    "normal": (bh.Normal(), stats.norm, [1, 2], [-60, -2, 1, 5, 50]),
    "t": (bh.StudentT(), lambda mu, sigma, nu: stats.t(nu, mu, sigma), [1, 2, 5], [-1e9, -2, 1, 1.001, 5, 1e6]),
    "log": (bh.LogNormal(), lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu)), [1, 1], [1e-7, 1, 9, 1e7]),
    "gamma": (bh.Gamma(), lambda mu, sd: stats.gamma(mu**2 / sd**2, 0, sd**2 / mu), [3, 2], [1e-9, 1, 5, 200]),
    "weibull": (bh.Weibull(), lambda beta, alpha: stats.weibull_min(alpha, 0, beta), [3, 1.2], [1e-30, 1e-9, 2, 60]),
    "exponential": (bh.Exponential(), lambda scale: stats.expon(0, scale), [3], [1e-30, 1, 900]),
    "beta": (bh.Beta(), lambda mu, nu: stats.beta(mu * nu, (1 - mu) * nu), [0.4, 10], [1e-12, 0.3, 0.6, 1 - 1e-9]),
    "poisson": (bh.Poisson(), stats.poisson, [30], [0, 25, 31, 150]),
    "negative": (bh.NegativeBinomial(), lambda mu, a: stats.nbinom(a, a / (a + mu)), [30, 4], [0, 1, 25, 60, 900]),
    "custom": (bh.Custom(pm.Logistic, {"mu": "location", "s": "spread"}), stats.logistic, [1, 2], [-30, 0, 9]),
}


@cache
def tails_and_slopes(name):
    family = TAILS[name][0]
    y, parameters = pt.dvector(), {key: pt.dvector() for key in family.roles}
    outputs = [
        x for tail in family.log_tails(y, **parameters) for x in (tail, *pt.grad(tail.sum(), [*parameters.values()]))
    ]
    return interpreted([y, *parameters.values()], outputs)


@pytest.mark.parametrize("name", TAILS)
@given(seed=st.integers(0, 100))
def test_both_tails_and_their_slopes_are_scipys(name, seed):
    _, law, typical, y = TAILS[name]
    factors = np.random.default_rng(seed).uniform(0.8, 1.25, (len(typical), len(y))) if seed else np.ones(len(y))
    y, at = np.array(y, dtype=float), np.array(typical)[:, None] * factors
    found = np.reshape(tails_and_slopes(name)(y, *at), (2, -1, len(y)))
    for (value, *slopes), method in zip(found, ("logcdf", "logsf"), strict=True):
        np.testing.assert_allclose(value, getattr(law(*at), method)(y), rtol=1e-9, atol=1e-12)
        for slope, step in zip(slopes, 1e-5 * np.eye(len(at))[..., None], strict=True):
            above, below = (getattr(law(*at + sign * step), method)(y) for sign in (1, -1))
            np.testing.assert_allclose(slope, (above - below) / 2e-5, rtol=1e-5, atol=1e-7)


@given(st.integers(0, 1000))
def test_the_continued_fraction_is_the_hypergeometric_series(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.lognormal(1, 2, (2, 20)).clip(0.01, 3000)
    x = rng.uniform(0, 0.99, 20) * (a + 1) / (a + b + 2)
    k = np.arange(5000)[:, None]
    expected = np.log1p(np.cumprod((a + b + k) / (a + 1 + k) * x, axis=0).sum(axis=0))
    np.testing.assert_allclose(beta_ratio(a, b, x), expected, rtol=1e-10, atol=1e-12)


@pytest.fixture(scope="module")
def assays():
    """Two laboratories with different detection limits, a third with none, and one ceiling."""
    rng = np.random.default_rng(0)
    design = pd.DataFrame({"x": rng.normal(size=1500), "limit": rng.choice([0.5, 1.0, np.nan], 1500)})
    model = bh.HMM(2, {"y": bh.Censored(bh.LogNormal(mu="~ x"), lower="limit", upper=20)})
    truth = model.fix(design, **CHAIN, y_mu=[-1, 2], y_mu_coef=[0.5, -0.3], y_sigma=[1, 0.8])
    frame = truth.simulate(like=design, random_seed=1)
    return truth, frame.assign(y=frame.y.mask(rng.random(1500) < 0.05))


def test_limits_may_differ_by_row_or_be_empty(assays):
    truth, frame = assays
    y, limit, x = (frame[name].to_numpy()[:, None] for name in ("y", "limit", "x"))
    law = stats.lognorm([1, 0.8], 0, np.exp([-1, 2] + x * [0.5, -0.3]))
    expected = np.select([np.isnan(y), y == limit, y == 20], [0, law.logcdf(y), law.logsf(y)], law.logpdf(y))
    assert min((y == limit).mean(), (y == 20).mean(), (y < 0.5).mean()) > 0.02
    np.testing.assert_allclose(truth._bound.evaluate(truth._draws()[0], truth._data(frame))[1], expected, rtol=1e-10)
    assert stats.kstest(truth.residuals(frame, random_seed=0).values.y.dropna(), "norm").pvalue > 0.01


def test_a_forecast_keeps_to_the_coming_limits_also_after_saving(assays, tmp_path):
    truth, frame = assays
    truth.save(tmp_path / "fit.nc")
    future = pd.DataFrame({"x": 0.0, "limit": [15.0] * 40})
    y = bh.load(tmp_path / "fit.nc").forecast(data=frame, future=future, random_seed=0).y
    assert y.min() == 15
    assert y.max() <= 20


@pytest.mark.parametrize(
    ("limit", "y", "message"),
    [
        (2.0, 1.0, "beyond its lower limit of 2"),
        (25.0, 20.0, "must be below the upper"),
        (2.0, 0.0, "the limit itself"),
    ],
)
def test_a_row_that_contradicts_its_limits_is_named(assays, limit, y, message):
    truth, frame = assays
    frame = frame.copy()
    frame.loc[3, ["limit", "y"]] = limit, y
    with pytest.raises(bh.DataError, match=f"row 3.*{message}"):
        truth.log_likelihood(frame)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bh.Censored(bh.Normal()), "needs a limit"),
        (lambda: bh.Censored(bh.Normal(), 2, 1), "below upper"),
        (lambda: bh.Censored(bh.Normal(), "a", "a"), "below upper"),
        (lambda: bh.Censored(bh.Gamma(), lower=0), "use Hurdle"),
        (lambda: bh.Censored(bh.Poisson(), upper=2.5), "a count"),
        (lambda: bh.Censored(bh.Normal(ar=1), 0), "without ar"),
        (lambda: bh.Censored(bh.VonMises(), 0), "amounts or counts"),
        (lambda: bh.Censored(bh.Ordinal(), 1), "amounts or counts"),
        (lambda: bh.Censored(bh.Hurdle(bh.Gamma()), upper=3), "Hurdle around Censored"),
        (lambda: bh.Censored(bh.Binomial(5), upper=3), "limits of its own"),
        (lambda: bh.Censored(bh.MvNormal(), 0), "several columns"),
        (lambda: bh.Censored(bh.Custom(pm.SkewNormal, {"mu": "location", "alpha": "real"}), 0), "no cdf"),
        (lambda: bh.Hurdle(bh.Censored(bh.Gamma(), lower=1)), "lower limit"),
    ],
)
def test_what_cannot_be_censored_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_the_compiled_gradient_has_the_slopes_of_tails_that_are_computed_once_for_each_state():
    rng = np.random.default_rng(0)
    families = {
        "amount": bh.Censored(bh.Gamma(), 0.5, 4),
        "heavy": bh.Censored(bh.StudentT(shared=["mu", "sigma", "nu"]), upper=3),
        "count": bh.Censored(bh.NegativeBinomial(), upper=4),
    }
    y = rng.gamma(2, 1.2, (3, 300))
    frame = {"amount": y[0].clip(0.5, 4), "heavy": y[1].clip(max=3), "count": y[2].round().clip(max=4)}
    target = Target(*bh.HMM(2, families)._bind(frame))
    density, x = target.density(0.0), rng.normal(0.5, 0.3, target.size)
    differences = [(density(x + step)[0] - density(x - step)[0]) / 2e-5 for step in 1e-5 * np.eye(target.size)]
    assert np.isfinite(density(x)[0])
    np.testing.assert_allclose(density(x)[1], differences, rtol=1e-6, atol=1e-6)
