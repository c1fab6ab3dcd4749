"""The sampler of models without groups, and the charts that guide it."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import bayes_hmm as bh
from bayes_hmm.inference.atlas.charts import Atlas
from bayes_hmm.inference.atlas.labels import Labels
from bayes_hmm.inference.atlas.walker import Plan, Walker
from bayes_hmm.results import mixing
from tests.support.normal import THREE, TWO, quietly, simulate

DATA = simulate([0, 3], 30)
MODELS = {
    "plain": THREE,
    "angles": bh.HMM(3, {"y": bh.VonMises()}),
    "two classes": bh.HMM(4, {"y": bh.Normal()}, initial=[0.2, 0.3, 0.2, 0.3]),
}


@pytest.fixture(scope="module", params=MODELS)
def covered(request):
    target, rng = MODELS[request.param]._target(DATA.assign(y=np.sin(DATA["y"]))), np.random.default_rng(0)
    symmetry = target.symmetry(target.start({"y_kappa": 1.0}))
    labels, shape = Labels.of(target.permute, symmetry, target.periodic), (3, target.size)
    assert np.exp(labels.log_copies) == pytest.approx(symmetry.size)
    return (
        target,
        symmetry,
        Atlas.of(labels, rng.normal(size=shape), [np.diag(sd) for sd in rng.uniform(0.5, 1, shape)]),
    )


@given(seed=st.integers(0, 10**6))
def test_an_atlas_does_not_see_labels_or_whole_turns(covered, seed):
    (target, symmetry, atlas), rng = covered, np.random.default_rng(seed)
    x = 1.5 * rng.normal(size=(20, target.size))
    turned = target.permute(x, symmetry.random(rng, 20)) + 2 * np.pi * target.periodic * rng.integers(-2, 3, x.shape)
    assert_allclose(atlas.log_density(turned), atlas.log_density(x))


def test_a_carried_gradient_is_that_at_the_carried_point(covered):
    (target, _, atlas), rng = covered, np.random.default_rng(1)
    x, density = rng.normal(size=(20, target.size)), target.density()
    carried, slopes = atlas.carried(rng.integers(3, size=20), x, np.array([density(point)[1] for point in x]))
    assert not np.allclose(carried, x)
    assert_allclose(slopes, [density(point)[1] for point in carried], rtol=1e-8, atol=1e-8)


def test_one_chart_without_labels_is_a_t_distribution():
    rng = np.random.default_rng(0)
    axes, x = rng.normal(size=(3, 3)), rng.normal(size=(9, 3))
    atlas = Atlas.of(Labels.none(np.zeros(3, dtype=bool)), [np.ones(3)], [axes])
    assert_allclose(atlas.log_density(x), stats.multivariate_t(np.ones(3), axes.T @ axes, df=12).logpdf(x), rtol=1e-6)


def test_steps_that_suit_only_the_wide_part_of_a_funnel_still_give_its_distribution():
    """With one row, the mean is known to within the spread, which may be anything."""
    priors = {"y_mu": pm.Normal.dist(0, 1000), "y_sigma": pm.LogNormal.dist(0, 1.5)}
    target = bh.HMM(1, {"y": bh.Normal()}, priors=priors)._target(pd.DataFrame({"y": [0.0, np.nan]}))
    atlas = Atlas.of(Labels.none(target.periodic), [np.zeros(2)], [np.diag([3, 1.5])])
    walkers = [Walker(target.density(), np.zeros(2), 0.5, np.random.default_rng(seed)) for seed in range(4)]
    logs = np.array([walker.walk(Plan(atlas, atlas, 2.0), 5000, 10)[0][:, 1] for walker in walkers])
    for cut in (-3, -1.5, 0):
        below, exact = 1.0 * (logs < cut), stats.norm.cdf(cut / 1.5)
        assert (size := mixing.effective_size(below)) > 500
        assert below.mean() == pytest.approx(exact, abs=4 * np.sqrt(exact * (1 - exact) / size))


def test_the_posterior_with_spare_states_is_that_of_a_sum_over_all_paths():
    y, k, a = np.array([0, 1, 7, 9, 0, 2, 1]), 3, 1 + 3 * np.eye(3)
    paths = np.eye(k)[list(itertools.product(range(k), repeat=len(y)))]
    moves, shape, rate = a + paths[:, :-1].mT @ paths[:, 1:], 2 + y @ paths, 0.5 + paths.sum(axis=1)
    logs = special.gammaln(moves).sum(axis=2) - special.gammaln(moves.sum(axis=2)) + special.gammaln(shape)
    weights, stay = special.softmax((logs - shape * np.log(rate)).sum(axis=1)), np.einsum("pii->pi", moves)
    expected = [
        shape / rate,
        shape * (shape + 1) / rate**2,
        stay / moves.sum(axis=2),
        stay / moves.sum(axis=2) * shape / rate,
    ]
    model = bh.HMM(
        k, {"count": bh.Poisson()}, priors={"count_mu": pm.Gamma.dist(2, 0.5), "transition": pm.Dirichlet.dist(a)}
    )
    posterior = quietly(model, pd.DataFrame({"count": y}), draws=10_000).posterior
    mu, kept = posterior["count_mu"].values, np.einsum("cdii->cdi", posterior["transition"].values)
    for found, exact in zip((mu, mu**2, kept, kept * mu), expected, strict=True):
        total = found.sum(axis=-1)
        error = total.std() / mixing.effective_size(total) ** 0.5
        assert total.mean() == pytest.approx(weights @ exact.sum(axis=1), abs=4 * error)


def test_steps_that_are_far_too_large_are_divergences_and_slightly_large_ones_are_not():
    target = TWO._target(simulate([0, 3], 300))
    x = target.unconstrain(quietly(TWO, simulate([0, 3], 300), draws=50)._all_draws.values).reshape(-1, target.size)

    def diverging(width):
        atlas = Atlas.of(Labels.none(target.periodic), [x.mean(axis=0)], [np.diag(width * x.std(axis=0))])
        walker = Walker(target.density(), x[0], 0.3, np.random.default_rng(0))
        statistics = walker.walk(Plan(atlas, atlas, 2.0, smooth=True), 50, 1)[2]
        return statistics["acceptance_rate"].mean() < 0.05, statistics["diverging"].mean()

    assert diverging(15) == (True, 0)
    assert diverging(1e6)[1] > 0.9


def test_target_accept_sets_the_steps():
    low, high = (quietly(TWO, simulate([0, 3], 300), target_accept=aim).idata["sample_stats"] for aim in (0.8, 0.995))
    assert high["step_size"].mean() < 0.7 * low["step_size"].mean()
    assert 0.8 < low["acceptance_rate"].mean() < 0.99 < high["acceptance_rate"].mean()


def test_spare_states_empty_under_the_sparse_prior():
    data = simulate([0, 3], 300)
    sparse = quietly(bh.HMM(3, {"y": bh.Normal()}, priors={"transition": bh.Prior("Sparse")}), data)
    empty = [
        fit.occupied_states(distinct=False, min_rows=3, random_seed=1)[2] for fit in (sparse, quietly(THREE, data))
    ]
    assert empty[0] > 0.5 > 0.15 > empty[1]
    assert sparse.priors["transition"].numbers == {"leave": 0.5, "stay": 1, "to": 0.1}


def test_the_sparse_prior_with_known_states_is_conjugate():
    states = np.repeat([0, 1, 0, 1, 2, 0], 10)
    fit = quietly(
        bh.HMM(3, known="s", priors={"transition": bh.Prior("Sparse", {"concentration": 0.2})}), {"s": states}
    )
    moves = fit.posterior["transition"].values[:, :, 0]
    for drawn, exact in ((moves[..., 2] / moves[..., 1:].sum(axis=-1), (0.2, 2.2)), (moves[..., 0], (28, 2.5))):
        assert stats.kstest(drawn[:, ::8].ravel(), stats.beta(*exact).cdf).pvalue > 0.01
    first, rows = np.log(1 / 3), [(27, [2, 0]), (18, [1, 1]), (9, [1, 0])]
    terms = [
        special.betaln(1 + stays, 0.5 + sum(to)) - special.betaln(1, 0.5)
        + special.betaln(*np.add(to, 0.2)) - special.betaln(0.2, 0.2)
        for stays, to in rows
    ]  # fmt: skip
    assert fit.marginal_likelihood(random_seed=1).log == pytest.approx(first + sum(terms), abs=0.06)


def test_the_sparse_prior_serves_the_moves_of_every_kind_and_nothing_else():
    sparse, data = bh.Prior("Sparse"), DATA.assign(t=np.arange(30) / 2)
    assert "Dirichlet(a=0.1)" in bh.HSMM(3, {"y": bh.Normal()}, priors={"jump": sparse}).describe(data)
    assert "Gamma(alpha=0.1" in bh.CTHMM(3, {"y": bh.Normal()}, time="t", priors={"generator": sparse}).describe(data)
    for name in ("y_mu", "initial"):
        with pytest.raises(ValueError, match="not a Sparse"):
            bh.HMM(3, {"y": bh.Normal()}, priors={name: sparse}).describe(data)
    for numbers in ({"concentration": 0.001}, {"a": 0.1}):
        with pytest.raises(ValueError, match="concentration"):
            bh.Prior("Sparse", numbers)
