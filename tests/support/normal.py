"""Small normal models, their simulated data, and quiet fits."""

import warnings

import numpy as np

import bayes_hmm as bh
from bayes_hmm.inference.labelled_draws import posterior_dataset
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.labelling import stephens_permutations
from benchmarks.peers import gibbs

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


def by_gibbs(model, data, sweeps=2000):
    """A fit whose draws come from the benchmarks' Gibbs sampler, which is quick with a state too many."""
    target, n_states = model._target(data), len(model._state_names)
    values = gibbs.sample(data["y"].to_numpy(), n_states, target.bound.priors, sweeps, thin=sweeps // 50, chains=1)
    draws = Draws.of(target.bound, posterior_dataset(target.bound, values))
    labels = stephens_permutations(draws, target.observed, bh.relabel.Symmetry.full(n_states))
    posterior = posterior_dataset(target.bound, target.permuted(values, labels))
    return bh.Fit(model, target.bound, target.observed, {"posterior": posterior}, "bootstrap")
