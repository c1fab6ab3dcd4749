"""Small normal models, their simulated data, and quiet fits."""

import warnings

import numpy as np

import bayes_hmm as bh

QUIET = {"random_seed": 1, "progressbar": False}
SAMPLES = ("chain", "draw")
TWO, THREE = (bh.HMM(k, {"y": bh.Normal()}) for k in (2, 3))


def simulate(means, n, seed=0, stay=0.9, sigma=1.0):
    k = len(means)
    transition = np.where(np.eye(k), stay, (1 - stay) / (k - 1))
    truth = bh.HMM(k, {"y": bh.Normal()}).fix(initial=np.ones(k) / k, transition=transition, y_mu=means, y_sigma=sigma)
    return truth.simulate(n, random_seed=seed)


def quietly(model, data, **options):
    with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
        return model.fit(data, **QUIET | options)
