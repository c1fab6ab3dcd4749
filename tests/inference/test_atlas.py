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
    assert diverging(1000)[1] > 0.9


def test_target_accept_sets_the_steps():
    low, high = (quietly(TWO, simulate([0, 3], 300), target_accept=aim).idata["sample_stats"] for aim in (0.6, 0.97))
    assert high["step_size"].mean() < 0.7 * low["step_size"].mean()
    assert float(high["acceptance_rate"].mean()) == pytest.approx(0.97, abs=0.025)
