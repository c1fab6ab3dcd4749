"""The marginal likelihood, against sums over all paths, quadrature, closed forms and averages over the prior."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import bayes_hmm as bh
from tests.support import quadrature
from tests.support.normal import TWO, quietly, simulate

SHORT = pd.DataFrame({"count": [0, 1, 0, 7, 9, 6, 1, 0, 2, 8, 1, 0]})
EXACT = {1: -38.322550, 2: -28.664484, 3: -28.236211, 4: -28.061449}


def poisson(k, rate):
    moves = {"transition": pm.Dirichlet.dist(1 + 3 * np.eye(k))} if k > 1 else {}
    return bh.HMM(k, {"count": bh.Poisson()}, priors={"count_mu": pm.Gamma.dist(2, rate)} | moves)


def agrees(found, expected, other_error=0.0):
    assert found.se < 0.06
    assert found.log == pytest.approx(expected, abs=4 * np.hypot(found.se, other_error))


@pytest.mark.parametrize("k", EXACT)
def test_a_short_series_whose_spare_states_overlap(k):
    agrees(quietly(poisson(k, 0.5), SHORT).marginal_likelihood(random_seed=1), EXACT[k])


@pytest.mark.parametrize(("k", "expected"), [(2, -349.70), (3, -342.31)])
def test_the_earthquakes(k, expected):
    agrees(quietly(poisson(k, 0.1), bh.datasets.earthquakes()).marginal_likelihood(random_seed=1), expected, 0.005)


def test_the_dippers(reference):
    frame, spec = reference("dipper")
    frame["seen"] = frame["seen"].where(frame["id"].duplicated())
    options = {"allowed": [("alive", "dead")], "initial": [1, 0], "priors": {"transition": pm.Dirichlet.dist([1, 1])}}
    fit = quietly(bh.HMM(["alive", "dead"], {"seen": bh.Bernoulli(p=[None, 0])}, sequence="id", **options), frame)
    agrees(fit.marginal_likelihood(random_seed=1), spec["models"]["constant"]["posterior"]["log_marginal_likelihood"])


def test_the_dependence_on_the_prior_is_the_slope_of_the_closed_form():
    y = np.random.default_rng(0).normal(3, 1, 20)

    def exact(width):
        return stats.multivariate_normal(np.full(20, 1.0), np.eye(20) + width**2).logpdf(y)

    fit = quietly(bh.HMM(1, {"y": bh.Normal(sigma=1)}, priors={"y_mu": pm.Normal.dist(1, 1.2)}), y)
    agrees(found := fit.marginal_likelihood(random_seed=1), exact(1.2))
    slope = (exact(1.2 * 2**0.01) - exact(1.2 / 2**0.01)) / 0.02
    assert found.prior_sensitivity.to_dict() == {"y_mu": pytest.approx(slope, abs=0.06)}
    assert f"{slope:+.1f}"[:2] in repr(found)


FEW = pd.DataFrame({"y": [0.3, -0.2, 2.1, 1.6, 0.1], "t": [0, 0.4, 1.5, 2.0, 3.7]})
CUT = {
    "y_mu": bh.Prior("Normal", {"mu": 0, "sigma": 1.5}, lower=-0.5),
    "y_sigma": bh.Prior("HalfNormal", {"sigma": 1}, 0.6),
}
AVERAGED = {
    "cut priors": bh.HMM(2, {"y": bh.Normal()}, priors=CUT),
    "a cycle": bh.HMM(3, {"y": bh.Normal()}, allowed=[(0, 1), (1, 2), (2, 0)], priors=CUT),
    "angles": bh.HMM(2, {"y": bh.VonMises()}),
    "semi-Markov": bh.HSMM(3, {"y": bh.Normal()}, dwell=bh.dwell.Poisson(maximum=8), priors=CUT),
    "continuous": bh.CTHMM(2, {"y": bh.Normal()}, time="t", priors=CUT),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", AVERAGED)
def test_it_is_the_likelihood_averaged_over_the_prior(name):
    model = AVERAGED[name]
    terms = np.exp(model.sample_prior(FEW, draws=3000, random_seed=1).log_likelihood().values)
    found = quietly(model, FEW).marginal_likelihood(random_seed=1)
    agrees(found, np.log(terms.mean()), terms.std() / terms.mean() / terms.size**0.5)


def test_the_effects_of_groups_are_integrated_out():
    (shift, sd), own, _, _ = quadrature.posterior()
    prior = special.softmax(stats.norm.logpdf(shift, 0, 0.3) + stats.norm.logpdf(np.log(sd), 0, 0.35))
    expected = np.log(prior @ np.prod(own, axis=0) @ prior)
    agrees(quietly(quadrature.MODEL, quadrature.people(), draws=500).marginal_likelihood(random_seed=1), expected)


def by_hand(extra=lambda: None, **options):
    with pm.Model(coords={"state": range(3)}) as model:
        mu = pm.Gamma("count_mu", 2, 0.5, dims="state", **options)
        moves, first = pm.Dirichlet("transition", 1 + 3 * np.eye(3)), pm.Dirichlet("initial", np.ones(3))
        extra()
        bh.HiddenMarkov("count", first, moves, pm.Poisson.dist(mu), observed=SHORT["count"])
    return model


@pytest.fixture(scope="module")
def three():
    return quietly(poisson(3, 0.5), SHORT)


def own_fit(model, draws):
    return bh.from_pymc(model, xr.DataTree.from_dict({"posterior": draws}))


@pytest.mark.filterwarnings("ignore::bayes_hmm.FitWarning")
@pytest.mark.parametrize("ordered", [False, True])
def test_a_pymc_model_with_or_without_an_ordering(three, ordered):
    draws = three.relabel("order", by="count_mu").draws if ordered else three.raw_posterior
    draws = bh.relabel.permute(draws, np.argsort(draws["count_mu"].values, axis=-1)) if ordered else draws
    model = by_hand(**{"transform": pm.distributions.transforms.ordered} if ordered else {})
    found = own_fit(model, draws).marginal_likelihood(random_seed=1)
    agrees(found, EXACT[3])
    if not ordered:
        own = three.marginal_likelihood(random_seed=1).prior_sensitivity
        assert found.prior_sensitivity["count_mu"] == pytest.approx(own["count_mu"], abs=0.05)


@pytest.mark.filterwarnings("ignore::bayes_hmm.FitWarning")
@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda: pm.Flat("x"), "'x' has a flat prior"),
        (lambda: pm.Potential("x", pm.math.constant(1.0)), "'x' is a potential"),
    ],
)
def test_a_prior_without_a_known_constant_is_refused(three, extra, message):
    draws = three.posterior.isel(draw=slice(40))
    with pytest.raises(ValueError, match=message):
        own_fit(by_hand(extra), draws.assign(x=draws["count_mu"].sum("state"))).marginal_likelihood()


def test_it_needs_a_posterior_with_enough_draws():
    data = simulate([0, 3], 100)
    with pytest.raises(ValueError, match="needs the result of fit"):
        TWO.fit_mle(data).marginal_likelihood()
    with pytest.raises(ValueError, match="at least 20 draws"):
        quietly(TWO, data, draws=10).marginal_likelihood()


def test_priors_that_hardly_differ_between_states_change_it_little():
    data = pd.DataFrame({"count": np.random.default_rng(0).poisson(np.repeat([2, 15, 45, 100] * 2, 12))})
    fits = (
        quietly(bh.HMM(4, {"count": bh.Poisson()}, priors={"count_mu": pm.Gamma.dist(a, 0.05)}), data, draws=500)
        for a in (2, 2 + np.arange(4) / 1000)
    )
    alike, differing = (fit.marginal_likelihood(random_seed=1) for fit in fits)
    agrees(differing, alike.log, alike.se)


@pytest.mark.filterwarnings("ignore::bayes_hmm.FitWarning")
@pytest.mark.parametrize("shapes", [[1.5, 2.5], [1, 30]])
def test_each_labelling_counts_by_its_own_prior(shapes):
    """The chain is fixed and symmetric, so the two means can be integrated on a grid."""
    y, moves, grid = SHORT["count"].to_numpy() * 2, np.array([[0.8, 0.2], [0.2, 0.8]]), np.arange(0.025, 120, 0.05)
    forward = np.full((len(grid), len(grid), 2), 0.5)
    for count in y:
        density = stats.poisson.pmf(count, grid)
        forward = (forward * np.stack(np.broadcast_arrays(density[:, None], density), axis=-1)) @ moves
    first, second = (stats.gamma.pdf(grid, shape, scale=2) * 0.05 for shape in shapes)
    with pm.Model() as model:
        mu = pm.Gamma("mu", shapes, 0.5)
        bh.HiddenMarkov("count", [0.5, 0.5], moves, pm.Poisson.dist(mu), observed=y)
    weights, rng = (first[:, None] * second * forward.sum(axis=-1)), np.random.default_rng(0)
    one = np.triu(weights).ravel()  # as from chains that never left one labelling
    drawn = grid[np.stack(np.divmod(rng.choice(one.size, (2, 1000), p=one / one.sum()), len(grid)), axis=-1)]
    draws = xr.Dataset({"mu": (("chain", "draw", "k"), drawn + rng.uniform(-0.025, 0.025, drawn.shape))})
    agrees(own_fit(model, draws).marginal_likelihood(random_seed=1), np.log(weights.sum()), 0.005)


def test_states_without_an_axis_get_a_warning(three):
    with pm.Model() as model:
        mu = pm.math.stack([pm.Gamma(name, 2, 0.5) for name in "ab"])
        bh.HiddenMarkov("count", [0.5, 0.5], [[0.8, 0.2], [0.2, 0.8]], pm.Poisson.dist(mu), observed=SHORT["count"])
    means = three.posterior["count_mu"]
    with warnings.catch_warnings(action="ignore"):
        fit = own_fit(model, xr.Dataset({"a": means.min("state"), "b": means.max("state")}))
    with pytest.warns(bh.FitWarning, match="too low, by up to 0.7"):
        fit.marginal_likelihood(random_seed=1)
