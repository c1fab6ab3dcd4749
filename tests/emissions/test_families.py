"""Every emission family against SciPy, and autoregression against plain loops."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import bayes_hmm as bh
from bayes_hmm.parameters.correlation import Correlation
from tests.support.conformance import CASES

CHAIN = dict(initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]])


class WithZeros:
    """A SciPy law with extra zeros, or with its own zeros replaced."""

    def __init__(self, law, psi, hurdle):
        self.law, self.counts = law, hasattr(law, "pmf")
        self.removed = law.pmf(0) if hurdle and self.counts else 0.0
        self.psi, self.weight = psi, psi / (1 - self.removed)

    def density(self, y):
        at_zero = 1 - self.psi + (self.weight * (self.law.pmf(0) - self.removed) if self.counts else 0)
        return np.where(y == 0, at_zero, self.weight * density(self.law, y))

    def cdf(self, y):
        return np.where(y < 0, 0, 1 - self.psi + self.weight * (self.law.cdf(y) - self.removed))


class WithEnds:
    """A SciPy law of proportions, beside exact zeros and ones."""

    def __init__(self, law, psi, p_one):
        self.law, self.psi, self.zero, self.one = law, psi, (1 - psi) * (1 - p_one), (1 - psi) * p_one

    def density(self, y):
        return np.select([y == 0, y == 1], [self.zero, self.one], self.psi * self.law.pdf(y))

    def cdf(self, y):
        return self.zero + self.psi * self.law.cdf(y) + self.one * (y == 1)


class WithLimits:
    """A SciPy law whose tails are piled up at two limits."""

    def __init__(self, law, lower, upper):
        self.law, self.lower, self.upper = law, lower, upper

    def density(self, y):
        tails = self.law.cdf(y), self.law.sf(y - hasattr(self.law, "pmf"))
        return np.select([y == self.lower, y == self.upper], tails, density(self.law, y))

    def cdf(self, y):
        return np.where(y >= self.upper, 1, self.law.cdf(y))


class OnCircle:
    """A density on the range from -pi to pi, with its cdf by quadrature."""

    def __init__(self, density):
        self.density = density

    def cdf(self, y):
        grid = np.linspace(-np.pi, np.pi, 200_001)
        return np.interp(y, grid, integrate.cumulative_trapezoid(self.density(grid), grid, initial=0))


def density(law, y):
    return next(getattr(law, name) for name in ("density", "pmf", "pdf") if hasattr(law, name))(y)


def gamma(mu, sigma):
    return stats.gamma(mu**2 / sigma**2, scale=sigma**2 / mu)


def negative_binomial(mu, alpha):
    return stats.nbinom(alpha, alpha / (alpha + mu))


# The family, its parameters in two states, and the same law from SciPy.
FAMILIES = {
    "normal": (bh.Normal(), dict(mu=[-1, 3], sigma=[1, 2]), lambda mu, sigma: stats.norm(mu, sigma)),
    "t": (bh.StudentT(), dict(mu=[0, 2], sigma=[1, 3], nu=[2.5, 9]), lambda mu, sigma, nu: stats.t(nu, mu, sigma)),
    "log": (bh.LogNormal(), dict(mu=[0, 1], sigma=[1, 0.5]), lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu))),
    "gamma": (bh.Gamma(), dict(mu=[1, 4], sigma=[1.5, 2]), gamma),
    "weibull": (bh.Weibull(), dict(alpha=[0.8, 2], beta=[1, 4]), lambda alpha, beta: stats.weibull_min(alpha, 0, beta)),
    "exponential": (bh.Exponential(), dict(scale=[1, 4]), lambda scale: stats.expon(0, scale)),
    "beta": (bh.Beta(), dict(mu=[0.3, 0.7], nu=[4, 9]), lambda mu, nu: stats.beta(mu * nu, (1 - mu) * nu)),
    "poisson": (bh.Poisson(), dict(mu=[0.5, 7]), lambda mu: stats.poisson(mu)),
    "negative": (bh.NegativeBinomial(), dict(mu=[2, 9], alpha=[0.7, 4]), negative_binomial),
    "bernoulli": (bh.Bernoulli(), dict(p=[0.2, 0.7]), lambda p: stats.bernoulli(p)),
    "binomial": (bh.Binomial(9), dict(p=[0.2, 0.7]), lambda p: stats.binom(9, p)),
    "clumped": (
        bh.BetaBinomial(9),
        dict(p=[0.2, 0.7], nu=[0.8, 12]),
        lambda p, nu: stats.betabinom(9, p * nu, (1 - p) * nu),
    ),
    "cover": (
        bh.ZeroOneInflated(bh.Beta()),
        dict(mu=[0.3, 0.7], nu=[4, 9], psi=[0.6, 0.8], p_one=[0.2, 1]),
        lambda mu, nu, **ends: WithEnds(stats.beta(mu * nu, (1 - mu) * nu), **ends),
    ),
    "clipped": (
        bh.Censored(bh.Normal(), -1, 4),
        dict(mu=[-1, 3], sigma=[1, 2]),
        lambda mu, sigma: WithLimits(stats.norm(mu, sigma), -1, 4),
    ),
    "capped": (
        bh.Hurdle(bh.Censored(bh.Poisson(), upper=6)),
        dict(mu=[2, 7], psi=[0.5, 0.9]),
        lambda mu, psi: WithZeros(
            stats.rv_discrete(values=(range(7), WithLimits(stats.poisson(mu), -1, 6).density(np.arange(7)))), psi, True
        ),
    ),
    "known": (bh.Custom(pm.Binomial, {"p": "probability"}, n=7), dict(p=[0.2, 0.6]), lambda p: stats.binom(7, p)),
    "label": (
        bh.Categorical(),
        dict(p=[[0.7, 0.3, 0], [0.1, 0.3, 0.6]]),
        lambda p: stats.rv_discrete(values=([0, 1, 2], p)),
    ),
    "rating": (
        bh.Ordinal(cutpoints=[-1, 0.5, 3]),
        dict(mu=[-0.5, 2]),
        lambda mu: stats.rv_discrete(values=(range(4), np.diff(stats.logistic(mu).cdf([-np.inf, -1, 0.5, 3, np.inf])))),
    ),
    "mises": (
        bh.VonMises(),
        dict(mu=[3.1, -0.5], kappa=[4.9, 0.3]),
        lambda mu, kappa: OnCircle(stats.vonmises(kappa, mu).pdf),
    ),
    "cauchy": (
        bh.WrappedCauchy(),
        dict(mu=[-3.1, 7], rho=[0.8, 0.2]),
        lambda mu, rho: OnCircle(lambda y: stats.wrapcauchy(rho).pdf((y - mu) % (2 * np.pi))),
    ),
    "laplace": (
        bh.Custom(pm.Laplace, {"mu": "location", "b": "spread"}),
        dict(mu=[0, 2], b=[1, 2]),
        lambda mu, b: stats.laplace(mu, b),
    ),
    "geometric": (bh.Custom("Geometric", {"p": "probability"}), dict(p=[0.2, 0.6]), lambda p: stats.geom(p)),
    "amount": (
        bh.Hurdle(bh.Gamma()),
        dict(mu=[1, 4], sigma=[0.5, 2], psi=[0.4, 1]),
        lambda psi, **own: WithZeros(gamma(**own), psi, True),
    ),
    "hurdle": (
        bh.Hurdle(bh.Poisson()),
        dict(mu=[0.01, 40], psi=[0.6, 0.9]),
        lambda psi, mu: WithZeros(stats.poisson(mu), psi, True),
    ),
    "inflated": (
        bh.ZeroInflated(bh.NegativeBinomial()),
        dict(mu=[1, 9], alpha=[1, 3], psi=[0.6, 0.9]),
        lambda psi, **own: WithZeros(negative_binomial(**own), psi, False),
    ),
    "trials": (
        bh.Hurdle(bh.Binomial(5)),
        dict(p=[0.1, 0.6], psi=[0.6, 0.9]),
        lambda psi, p: WithZeros(stats.binom(5, p), psi, True),
    ),
}


def law_of(name, state):
    _, parameters, law = FAMILIES[name]
    return law(**{key: values[state] for key, values in parameters.items()})


def log_emission(fit, frame):
    return fit._bound.evaluate(fit._draws()[0], fit._data(frame))[1]


def fixed(emissions, data=None, **parameters):
    return bh.HMM(2, emissions).fix(data, **CHAIN, **parameters)


@pytest.fixture(scope="module")
def packed():
    parameters = {f"{name}_{key}": v for name, (_, values, _) in FAMILIES.items() for key, v in values.items()}
    fit = fixed({name: family for name, (family, _, _) in FAMILIES.items()}, **parameters)
    return fit, fit.simulate(6000, random_seed=1)


@pytest.mark.parametrize("name", FAMILIES)
def test_density_and_cdf_are_scipys_and_missing_values_count_for_nothing(packed, name):
    fit, frame = packed
    y = frame[name].to_numpy(dtype=float)[:200].copy()
    y[::7] = np.nan
    alone = pd.DataFrame(np.nan, range(200), list(FAMILIES)).assign(**{name: y})
    seen = ~np.isnan(y)
    cdf = fit._bound.cdf(fit._draws()[0], fit._data(alone), name, np.where(seen, y, y[1]))
    densities = np.exp(log_emission(fit, alone))
    assert (densities[~seen] == 1).all()
    for state in range(2):
        law = law_of(name, state)
        np.testing.assert_allclose(densities[seen, state], density(law, y[seen]), rtol=1e-8, atol=1e-300)
        np.testing.assert_allclose(cdf[seen, state], law.cdf(y[seen]), atol=1e-8)


@pytest.mark.parametrize("name", FAMILIES)
def test_draws_follow_the_law(packed, name):
    frame = packed[1]
    for state in range(2):
        y = np.sort(frame.loc[frame.hidden_state == state, name].to_numpy(dtype=float))
        distance = np.abs(np.searchsorted(y, y, side="right") / len(y) - law_of(name, state).cdf(y)).max()
        assert distance * np.sqrt(len(y)) < 2  # Kolmogorov's law puts 0.07% above this


@pytest.mark.parametrize("name", FAMILIES)
def test_arguments_rebuild_the_family(name):
    family = FAMILIES[name][0]
    assert repr(type(family)(**family.arguments())) == repr(family)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("gamma", 0.0, "Hurdle"),
        ("beta", 1.0, "between 0 and 1.*ZeroOneInflated"),
        ("beta", 0.0, "between 0 and 1.*ZeroOneInflated"),
        ("cover", 35.0, "from 0 to 1.*percentages"),
        ("clumped", 10.0, "trials"),
        ("clipped", -1.5, "beyond its lower limit of -1"),
        ("capped", 7.0, "beyond its upper limit of 6"),
        ("poisson", 1.5, "a count"),
        ("bernoulli", 2.0, "0 or 1"),
        ("binomial", 10.0, "trials"),
        ("mises", 270.0, "deg2rad"),
        ("amount", -1.0, "0 or above 0"),
    ],
)
def test_values_outside_the_support_are_refused(packed, name, value, message):
    fit, frame = packed
    frame = frame.head(5).astype(float)
    frame.loc[3, name] = value
    with pytest.raises(bh.DataError, match=f"row 3.*{message}"):
        fit.log_likelihood(frame)


def test_angles_may_be_in_any_range(packed):
    fit, frame = packed
    turned = frame.assign(mises=frame.mises % (2 * np.pi), cauchy=frame.cauchy - 2 * np.pi)
    np.testing.assert_allclose(fit.log_likelihood(turned), fit.log_likelihood(frame), rtol=1e-12)


@pytest.mark.parametrize(
    "make",
    [
        lambda: bh.Hurdle(bh.Bernoulli()),
        lambda: bh.Hurdle(bh.Normal(ar=1)),
        lambda: bh.Hurdle(bh.Gamma),
        lambda: bh.ZeroInflated(bh.VonMises()),
        lambda: bh.ZeroOneInflated(bh.Gamma()),
        lambda: bh.ZeroOneInflated(bh.Censored(bh.Beta(), upper=0.9)),
        lambda: bh.Normal(sd=1),
        lambda: bh.Poisson(ar=1),
        lambda: bh.Custom("Nothing", {"mu": "location"}),
        lambda: bh.Custom(pm.Laplace, {"mu": "centre"}),
        lambda: bh.MvNormal(corr="~ x"),
        lambda: bh.HMM(2, {"x": bh.MvNormal()}),
        lambda: fixed({"y": bh.Normal(sigma=0)}, y_mu=[0, 1]),
        lambda: fixed({"y": bh.Normal(sigma=[1, 2, 3])}, y_mu=[0, 1]),
        lambda: fixed({("x", "y"): bh.MvNormal()}, x_y_mu=0, x_y_sigma=1, x_y_corr=[[1, 2], [2, 1]]),
    ],
)
def test_declarations_that_make_no_sense_are_refused(make):
    with pytest.raises((TypeError, ValueError)):
        make()


def test_shared_and_fixed_values_with_and_without_formulas():
    x = np.linspace(-1, 1, 40)
    frame = pd.DataFrame({"x": x, "a": np.cos(9 * x), "b": np.where(x > 0.5, 0, np.exp(x)), "n": 3 + np.arange(40) % 4})
    frame["c"] = frame.n - 2
    amounts = bh.Hurdle(bh.Gamma(mu="~ x", sigma=[None, 2], shared="mu"), psi="~ x")
    assert repr(bh.Hurdle(**amounts.arguments())) == repr(amounts)
    fit = fixed(
        {"a": bh.Normal(mu=[0, None], sigma="~ x"), "b": amounts, "c": bh.Binomial("n", shared=["p"])},
        **dict(a_mu=[0, 2], a_sigma=[1, 3], a_sigma_coef=[0.5, -1], c_p=0.3),
        **dict(b_mu=1.5, b_mu_coef=0.4, b_sigma=[1, 2], b_psi=[0.5, 0.8], b_psi_coef=[1, -2]),
    )
    x, b = x[:, None], frame.b.to_numpy()[:, None]
    psi = special.expit(special.logit([0.5, 0.8]) + x * [1, -2])
    expected = stats.norm([0, 2], [1, 3] * np.exp(x * [0.5, -1])).logpdf(frame.a.to_numpy()[:, None])
    expected += np.log(np.where(b == 0, 1 - psi, psi * gamma(1.5 * np.exp(0.4 * x), np.array([1, 2])).pdf(b)))
    expected += stats.binom(frame.n, 0.3).logpmf(frame.c)[:, None]
    np.testing.assert_allclose(log_emission(fit, frame), expected, rtol=1e-10)


class TestMvNormal:
    mu, sigma = np.array([[0, 1, 2], [3, -1, 0]]), np.array([[1, 2, 0.5], [2, 1, 1]])
    corr = np.array([[[1, 0.8, 0.3], [0.8, 1, -0.2], [0.3, -0.2, 1]], [[1, -0.5, 0], [-0.5, 1, 0.4], [0, 0.4, 1]]])
    cov = corr * sigma[:, None] * sigma[..., None]

    @pytest.fixture
    def fit(self):
        return fixed({tuple("abc"): bh.MvNormal()}, a_b_c_mu=self.mu, a_b_c_sigma=self.sigma, a_b_c_corr=self.corr)

    def test_missing_columns_are_summed_out(self, fit):
        rng = np.random.default_rng(0)
        y = np.where(rng.random((60, 3)) < 0.4, np.nan, rng.normal(size=(60, 3)))
        expected = [
            [
                stats.multivariate_normal(m[s], c[np.ix_(s, s)]).logpdf(row[s]) if s.any() else 0
                for m, c in zip(self.mu, self.cov, strict=True)
            ]
            for row, s in zip(y, ~np.isnan(y), strict=True)
        ]
        frame = pd.DataFrame(y, columns=list("abc"))
        np.testing.assert_allclose(log_emission(fit, frame), expected, rtol=1e-10)
        assert fit.simulate(like=frame, random_seed=0)[list("abc")].isna().equals(frame.isna())
        with pytest.raises(NotImplementedError, match="no cdf"):
            fit._bound.cdf(fit._draws()[0], fit._data(frame), tuple("abc"), y[:, 0])

    def test_draws_have_the_covariance(self, fit):
        for state, rows in fit.simulate(20_000, random_seed=0).groupby("hidden_state")[list("abc")]:
            np.testing.assert_allclose(rows.mean(), self.mu[state], atol=0.08)
            np.testing.assert_allclose(rows.cov(), self.cov[state], atol=0.2)

    @given(st.integers(2, 5), st.integers(0, 1000))
    def test_unconstrained_numbers_and_matrices_correspond(self, n, seed):
        corr = Correlation.over("c", ("state", "a", "b"), np.array([True, False, True]), n)
        u = np.random.default_rng(seed).normal(size=(4, corr.size))
        matrices = corr.constrain(u)
        assert np.linalg.eigvalsh(matrices[:, ::2]).min() > 0
        np.testing.assert_allclose(corr.unconstrain(matrices), u, atol=1e-9)

    def test_the_prior_is_lkj(self):
        """Under LKJ(eta), every correlation among n columns is a Beta(eta - 1 + n / 2) on the range from -1 to 1."""
        corr = Correlation.over("c", ("a", "b"), np.array(True), 4).with_prior(pm.LKJCorr.dist(n=4, eta=1.5))
        [beta] = corr.numbers.values()
        matrices = corr.constrain(special.logit(np.random.default_rng(0).beta(beta, beta, (4000, 6))))
        for entry in matrices[:, *np.tril_indices(4, -1)].T:
            assert stats.kstest(entry, stats.beta(2.5, 2.5, -1, 2).cdf).pvalue > 1e-3


class TestAutoregression:
    mu, sigma, ar = np.array([1.0, -2.0]), np.array([0.5, 1.0]), np.array([[0.5, 0.3], [-0.4, 0.1]])

    def model(self, sigma):
        model = bh.HMM(2, {"y": bh.Normal(ar=2)}, sequence="id", time="t", step=1)
        return model.fix(**CHAIN, y_mu=self.mu, y_sigma=sigma, y_ar=self.ar)

    def test_rows_without_their_lags_are_conditioned_on(self):
        y = np.random.default_rng(0).normal(size=30)
        y[[7, 20]] = np.nan
        frame = pd.DataFrame({"y": y, "id": np.arange(30) // 15, "t": np.arange(30)})
        expected = np.zeros((30, 2))
        for t in range(30):
            if t % 15 >= 2 and not np.isnan(y[t - 2 : t + 1]).any():
                expected[t] = stats.norm(self.mu + self.ar @ [y[t - 1], y[t - 2]], self.sigma).logpdf(y[t])
        fit = self.model(self.sigma)
        np.testing.assert_allclose(log_emission(fit, frame), expected)
        np.testing.assert_allclose(log_emission(fit, frame.dropna()), expected)

    def test_simulation_has_the_innovations(self):
        frame = self.model(self.sigma).simulate(8000, random_seed=0)
        y, state = frame.y.to_numpy(), frame.hidden_state.to_numpy()[2:]
        residual = (y[2:] - self.mu[state] - self.ar[state, 0] * y[1:-1] - self.ar[state, 1] * y[:-2]) / self.sigma[
            state
        ]
        assert stats.kstest(residual, "norm").pvalue > 0.01

    def test_simulation_goes_on_through_skipped_steps(self):
        assert self.model(self.sigma).simulate(like={"id": [0] * 5, "t": [0, 1, 2, 5, 6]}).y.notna().all()

    def test_forecasts_are_recursive(self):
        fit, history = self.model(1e-9), pd.DataFrame({"y": [1.0, 2.0], "id": 0, "t": [0, 1]})
        forecast, y = fit.forecast(12, history, random_seed=3).squeeze(), [1.0, 2.0]
        for state in forecast.hidden_state.values:
            y.append(self.mu[state] + self.ar[state] @ [y[-1], y[-2]])
        np.testing.assert_allclose(forecast.y, y[2:], atol=1e-7)
        with pytest.raises(bh.DataError, match="last 2 values"):
            fit.forecast(1, history.assign(y=[np.nan, 2.0]))


def defaults(family, y):
    """Each parameter with its default prior, by name."""
    return {p.label: p for p in bh.HMM(2, {"y": family})._bind({"y": y})[0].parameters}


def test_default_priors_bound_a_spread_by_the_rounding_and_by_nothing_else():
    rng = np.random.default_rng(0)
    assert defaults(bh.Normal(), rng.normal(0, 5, 300).round())["y_sigma"].prior.lower == 0.25
    assert defaults(bh.Normal(ar=1), np.arange(300) + rng.normal(0, 1e-3, 300))["y_sigma"].prior.lower < 1e-4
    compass = rng.integers(8, size=300) * np.pi / 4
    assert defaults(bh.VonMises(), compass)["y_kappa"].prior.upper == pytest.approx((np.pi / 16) ** -2)


def test_a_shared_intercept_may_lie_far_below_the_mean():
    prior = defaults(bh.Normal(ar=1, shared=["mu"]), np.random.default_rng(0).normal(100, 1, 300))["y_mu"].prior
    assert abs(prior.numbers["mu"] - 10) < prior.numbers["sigma"]


@pytest.mark.parametrize(
    ("name", "columns"),
    [("amounts", ["level", "series", "heavy", "wait", "life", "peaked"]), ("curves", ["size", "north"])],
)
def test_a_fit_is_the_same_in_tiny_and_in_huge_units(name, columns):
    frame, found = CASES[name].simulate(), []
    for scale in (1e-12, 1e12):
        scaled = frame.assign(**{column: frame[column] * scale for column in columns})
        with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
            fit = CASES[name].model.fit(
                scaled, draws=100, tune=100, chains=2, starts=2, random_seed=0, progressbar=False
            )
        loglik = fit.log_likelihood().sum("sequence") + np.log(scale) * sum(
            stream.scored(fit._data().records, fit._data().values[stream.column]).sum()
            if stream.column in columns
            else 0
            for stream in fit._bound.streams
        )
        loglik += np.log(scale) * frame.north.count() if "north" in columns else 0
        found.append((float(loglik.mean()), fit.smooth().values))
    assert found[0][0] == pytest.approx(found[1][0], abs=2)
    np.testing.assert_allclose(found[0][1], found[1][1], atol=0.06)
