"""The model of mHMMbayes' tutorial, against its stored run and an independent sampler under the same priors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayes_hmm as bh
from bayes_hmm.inference.target import Target

CHANNELS = ("p_vocalizing", "p_looking", "t_vocalizing", "t_looking")
MODEL = bh.HMM(
    2, {name: bh.Categorical(p="~ (1 | id)") for name in CHANNELS}, transitions="~ (1 | id)", sequence="id",
    initial="stationary",
)  # fmt: skip


def their_prior(mu, log_sd):
    """For one row's log odds (..., d): an inverse Wishart covariance, and a mean that counts as one more couple.

    Our effects on every category give log odds with the covariance sd[0]^2 + diag(sd[1:]^2). With two categories, the
    split of the one variance between the two is made uniform. With three, only covariances from 0 up can be had.
    """
    v, d = np.exp(2 * log_sd), mu.shape[-1]
    if d == 1:
        total = v.sum(axis=-1)
        return -(2.5 + v.shape[-1]) * np.log(total) - (4 + mu[..., 0] ** 2) / (2 * total) + 2 * log_sd.sum(axis=-1)
    (c, a, b), (x, y) = np.moveaxis(v, -1, 0), np.moveaxis(mu, -1, 0)
    determinant = a * b + c * (a + b)
    squares = (5 + x**2) * (b + c) + (5 + y**2) * (a + c) - 2 * x * y * c
    return -4.5 * np.log(determinant) - squares / (2 * determinant) + 2 * log_sd.sum(axis=-1)


def with_their_priors(target):
    density, places = target._density.bind(target._prepared, 0.0, None, 10).with_terms, target.places
    effects = np.concatenate([at for name, at in places.items() if name.endswith("_z")])
    population = np.setdiff1d(np.arange(target.size), effects)
    names = [*(f"{name}_p" for name in CHANNELS), "transition"]
    rows = [
        [np.searchsorted(population, places[f"{n}_{part}"]).reshape(2, -1) for part in ("typical", "id_sd")]
        for n in names
    ]

    def by_sequence(x):
        height, slope, terms = density(x)
        stepped = x[population] + 1e-20j * np.eye(len(population))
        prior = sum(their_prior(stepped[:, mu], stepped[:, sd]).sum(axis=1) for mu, sd in rows)
        slope[population] += prior.imag * 1e20
        slope[effects] -= x[effects]
        return height + prior[0].real - x[effects] @ x[effects] / 2, slope, terms

    return by_sequence


@pytest.mark.slow
def test_the_posterior_under_their_priors(reference, monkeypatch):
    frame, spec = reference("nonverbal")
    stored = spec["models"]["multilevel"]["posterior"]
    cached = Target.by_sequence
    monkeypatch.setattr(cached, "func", with_their_priors)
    fit = MODEL._refit(frame, np.random.default_rng(1), draws=400, tune=200)
    draws = fit.permute(np.argsort(fit.posterior["p_vocalizing_p"].median(("chain", "draw")).values[:, 0])).posterior
    for name in (*CHANNELS, "transition"):
        p = draws[name if name == "transition" else f"{name}_p"].values
        odds = np.log(p[..., 1:] / p[..., :1])
        for theirs, within in ((stored["independent_check"], 0.25), (stored, 0.4)):
            sd = np.array(theirs["group_logit_sd"][name])
            assert_allclose((np.median(odds, axis=(0, 1)) - theirs["group_logit_median"][name]) / sd, 0, atol=within)
        assert_allclose(odds.std(axis=(0, 1)), stored["independent_check"]["group_logit_sd"][name], rtol=0.2)
