"""The passes over state probabilities (draw, obs, state) that Stephens' relabelling makes.

Each kernel clips and renormalises one draw at a time into a small float64 buffer, so the array, float32 or
float64, is never copied. Callers check the shapes.
"""

import numpy as np

from bayes_hmm._backend.linking import inlined, kernel
from bayes_hmm.arrays import Array, Floats, Ints

CLIP = 1e-6
SUM_TOLERANCE = 0.05  # lets rounded probabilities through, but not a wrong order of axes


@inlined
def _load(p: Array, out: Floats, scale: Floats) -> None:
    """Write one draw (obs, state), clipped and renormalised, to ``out`` (state, obs)."""
    n_obs, n_states = p.shape
    scale[:] = 0.0
    for k in range(n_states):
        row = out[k]
        for t in range(n_obs):
            value = min(max(np.float64(p[t, k]), CLIP), 1.0 - CLIP)
            row[t] = value
            scale[t] += value
    for t in range(n_obs):
        scale[t] = 1.0 / scale[t]
    for k in range(n_states):
        row = out[k]
        for t in range(n_obs):
            row[t] *= scale[t]


@kernel
def first_invalid(p: Array) -> tuple[int, int]:
    """The first (draw, obs) that is not a probability vector, or (-1, -1)."""
    for d in range(p.shape[0]):
        for t in range(p.shape[1]):
            total, negative = 0.0, False
            for k in range(p.shape[2]):
                total += p[d, t, k]
                negative |= p[d, t, k] < -CLIP
            if negative or not abs(total - 1.0) <= SUM_TOLERANCE:
                return d, t
    return -1, -1


@kernel
def cross_entropies(p: Array, log_target: Floats) -> Floats:
    """``cost[d, k, j]``, the sum over t of ``-p[d, t, j] * log_target[k, t]``."""
    n_draws, n_obs, n_states = p.shape
    cost = np.empty((n_draws, n_states, n_states))
    draw, scale = np.empty((n_states, n_obs)), np.empty(n_obs)
    weights = -log_target
    for d in range(n_draws):
        _load(p[d], draw, scale)
        np.dot(weights, draw.T, cost[d])
    return cost


@kernel
def entropies(p: Array) -> Floats:
    """``entropy[d, j]``, the sum over t of ``-p[d, t, j] * log(p[d, t, j])``."""
    n_draws, n_obs, n_states = p.shape
    entropy = np.zeros((n_draws, n_states))
    draw, scale = np.empty((n_states, n_obs)), np.empty(n_obs)
    for d in range(n_draws):
        _load(p[d], draw, scale)
        for j in range(n_states):
            for t in range(n_obs):
                entropy[d, j] -= draw[j, t] * np.log(draw[j, t])
    return entropy


@kernel
def move_draws(total: Floats, p: Array, old: Ints, new: Ints) -> None:
    """Update ``total`` (state, obs), a sum of relabelled draws, from ``old`` to ``new`` permutations.

    An old entry of -1 is not yet in the sum. A draw that keeps its permutation is not read.
    """
    n_draws, n_obs, n_states = p.shape
    draw, scale = np.empty((n_states, n_obs)), np.empty(n_obs)
    for d in range(n_draws):
        loaded = False
        for k in range(n_states):
            if old[d, k] == new[d, k]:
                continue
            if not loaded:
                _load(p[d], draw, scale)
                loaded = True
            row, arriving, leaving = total[k], draw[new[d, k]], draw[old[d, k]]
            counted = 1.0 if old[d, k] >= 0 else 0.0
            for t in range(n_obs):
                row[t] += arriving[t] - counted * leaving[t]
