"""A small multilevel model whose posterior is known by quadrature. Each person has a mean for each of two states."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import bayes_hmm as bh

INITIAL, TRANSITION, SIGMA = np.array([0.6, 0.4]), np.array([[0.9, 0.1], [0.2, 0.8]]), 0.5
CENTRES = np.array([0.0, 3.0])
LEVELS = np.linspace(-7, 10, 171)
PINNED = {"initial": pm.Dirichlet.dist(1e7 * INITIAL), "transition": pm.Dirichlet.dist(1e7 * TRANSITION)}
PRIORS = {"y_mu": pm.Normal.dist(CENTRES, 0.3), "y_mu_id_sd": pm.LogNormal.dist(0, 0.35)}
MODEL = bh.HMM(2, {"y": bh.Normal(mu="~ (1 | id)", sigma=SIGMA)}, sequence="id", priors=PRIORS | PINNED)


def people(seed=0):
    """The first stays half way between the states, so may be in either. The second has few rows, and the third many."""
    rng, rows = np.random.default_rng(seed), {}
    for number, length in enumerate([25, 3, 150, 12, 12, 20, 20, 8, 30]):
        states = np.cumsum(rng.random(length) < 0.15) % 2
        means = (CENTRES + 0.7 * rng.normal(size=2))[states] if number else np.full(length, 1.75)
        rows[f"p{number}"] = means + SIGMA * rng.normal(size=length)
    return pd.concat([pd.DataFrame({"id": name, "y": y}) for name, y in rows.items()], ignore_index=True)


def forward(y):
    """p(rows so far, state) as (rows, first level, second level, state)."""
    found, law = [], INITIAL
    for value in y:
        density = stats.norm.pdf(value, LEVELS, SIGMA)
        found.append(law * np.stack(np.broadcast_arrays(density[:, None], density), axis=-1))
        law = found[-1] @ TRANSITION
    return np.array(found)


def level_weights(mu, sd):
    """The prior's share of each level, as (..., levels)."""
    return stats.norm.pdf(LEVELS, np.asarray(mu)[..., None], np.asarray(sd)[..., None]) * (LEVELS[1] - LEVELS[0])


@cache
def posterior():
    """On a grid of each state's (mu, sd): the values, each person's likelihood, the posterior, the levels' priors."""
    z = np.linspace(-4.5, 4.5, 25)
    shift, log_sd = (x.ravel() for x in np.meshgrid(0.3 * z, 0.35 * z))
    prior = stats.norm.pdf(shift, 0, 0.3) * stats.norm.pdf(log_sd, 0, 0.35)
    weights = [level_weights(centre + shift, np.exp(log_sd)) for centre in CENTRES]
    own = [weights[0] @ forward(rows["y"])[-1].sum(axis=-1) @ weights[1].T for _, rows in people().groupby("id")]
    whole = np.outer(prior, prior) * np.prod([x / x.max() for x in own], axis=0)
    return (shift, np.exp(log_sd)), own, whole / whole.sum(), weights
