"""Random models on awkward data give a right answer or a named error, never a crash or NaN."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

import bayes_hmm as bh
from tests.support import oracles

MODELS = {
    "HMM": lambda k: bh.HMM(k, {"y": bh.Normal()}, sequence="id", time="t"),
    "HSMM": lambda k: bh.HSMM(k, {"y": bh.Normal()}, sequence="id", time="t"),
    "CTHMM": lambda k: bh.CTHMM(k, {"y": bh.Normal()}, sequence="id", time="t"),
}
NOISE = np.random.default_rng(0).normal(size=40)
AWKWARD = {
    "constant": (np.full(40, 3.0), np.zeros(40)),
    "all zero": (np.zeros(40), np.zeros(40)),
    "one row": ([1.5], [0]),
    "two distinct values": (np.tile([0.0, 1.0], 20), np.zeros(40)),
    "an all-missing sequence": (np.where(np.arange(40) < 10, np.nan, NOISE), np.arange(40) // 10),
    "sequences of one row": (NOISE, np.arange(40)),
    "tiny": (1e-12 * NOISE, np.zeros(40)),
    "huge": (1e12 * NOISE, np.zeros(40)),
    "an outlier": (np.append(NOISE[1:], 1e9), np.zeros(40)),
}


@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.parametrize("kind", MODELS)
def test_awkward_data(kind, case):
    y, ids = AWKWARD[case]
    data, model = {"y": y, "id": ids, "t": np.arange(len(y))}, MODELS[kind](3)
    with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
        try:
            fits = [
                model.fit(
                    data, draws=20, tune=30, chains=2, starts=2, target_accept=0.5, random_seed=1, progressbar=False
                ),
                model.fit_mle(data, starts=2, random_seed=1),
            ]
        except bh.DataError as error:
            assert (kind, case) in {("CTHMM", "one row"), ("CTHMM", "sequences of one row")}, error
            return
    for fit in fits:
        assert np.isfinite(fit.log_likelihood()).all()
        np.testing.assert_allclose(fit.smooth().sum("state"), 1)
        assert not fit.posterior.to_dataarray().isnull().any()
        assert "y_mu[0]" in repr(fit)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(2, 3), st.sampled_from([1e-12, 1, 1e12]), st.sampled_from([1, 100]))
def test_random_models_agree_with_enumeration(seed, k, scale, outlying):
    rng = np.random.default_rng(seed)
    transition = rng.dirichlet(np.ones(k), k) * (np.eye(k) + (rng.random((k, k)) < 0.6))
    transition /= transition.sum(axis=1, keepdims=True)
    initial, mu, sigma = rng.dirichlet(np.ones(k)), scale * rng.normal(size=k), scale * rng.lognormal(size=k)
    y = np.where(rng.random(5) < 0.2, np.nan, scale * outlying * rng.normal(size=5))
    fit = bh.HMM(k, {"y": bh.Normal()}).fix(initial=initial, transition=transition, y_mu=mu, y_sigma=sigma)
    log_emission = np.nan_to_num(stats.norm.logpdf(y[:, None], mu, sigma))
    paths, joint = oracles.enumerate_paths(oracles.markov_prior(initial, [transition] * 5), log_emission)
    assert fit.log_likelihood(y).item() == pytest.approx(logsumexp(joint), rel=1e-10, abs=1e-10)
    np.testing.assert_allclose(fit.smooth(y), oracles.marginals(paths, joint, k), atol=1e-8)


def test_results_past_the_limit_are_refused_with_their_size():
    fit = bh.HMM(2, {"y": bh.Normal()}).sample_prior(NOISE, draws=50, random_seed=1)
    with pytest.raises(MemoryError, match=r"would take 7\.5 GB"):
        fit.forecast(4_000_000)


def test_a_draw_that_underflows_stays_in_the_support():
    fit = bh.HMM(2, {"y": bh.Gamma()}).fix(initial=[1, 0], transition=np.eye(2), y_mu=1, y_sigma=100)
    assert np.isfinite(fit.log_likelihood(fit.simulate(200, random_seed=1))).all()
