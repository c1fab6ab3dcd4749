"""Relabelling by sampled labels (ECR) and by parameters (pivotal reordering, ordering)."""

import numpy as np
from numpy.typing import ArrayLike

from bayes_hmm.arrays import Array, Floats, Ints
from bayes_hmm.relabel.permutations import as_labels, invert, permute_array
from bayes_hmm.relabel.solution import Solution, improve
from bayes_hmm.relabel.symmetry import Symmetry, total_cost


def solve_ecr(labels: ArrayLike, symmetry: Symmetry, pivot: int | ArrayLike = 0) -> Solution:
    """Match sampled ``labels`` (draw, obs) to a pivot: a draw's index, or labels (obs,).

    This is the ECR method of Papastamoulis and Iliopoulos (2010). The loss counts the rows that differ.
    """
    labels = as_labels(labels, symmetry.n_states)
    if labels.ndim != 2:
        raise ValueError(f"Labels must have shape (draw, obs), not {labels.shape}.")
    cost = _mismatches(labels, as_labels(_pivot(labels, pivot), symmetry.n_states), symmetry.n_states)
    return Solution.in_one_step(symmetry.best(cost), cost)


def solve_ecr_iterative(labels: ArrayLike, symmetry: Symmetry, pivot: int | ArrayLike = 0) -> Solution:
    """ECR repeated, with each row's commonest label as the next pivot, until no draw moves."""
    permutations, losses, _ = solve_ecr(labels, symmetry, pivot)
    labels = as_labels(labels, symmetry.n_states)
    rows = np.arange(labels.shape[1])
    while True:
        votes = np.zeros((len(rows), symmetry.n_states), dtype=np.int64)
        for draw, new_label in zip(labels, invert(permutations), strict=True):
            votes[rows, new_label[draw]] += 1
        cost = _mismatches(labels, votes.argmax(axis=1), symmetry.n_states)
        improved = improve(cost, permutations, symmetry)
        losses = np.append(losses, total_cost(cost, improved).sum())
        if np.array_equal(improved, permutations):
            return Solution(permutations, losses, cost)
        permutations = improved


def solve_pivot(parameters: ArrayLike, symmetry: Symmetry, pivot: int | ArrayLike = 0) -> Solution:
    """Match ``parameters`` (draw, state, ...) to a pivot: a draw's index, or values (state, ...).

    This is the pivotal reordering of Marin, Mengersen and Robert (2005). The loss is squared distance, with
    each parameter divided by its spread over all draws and states, so that units do not matter.
    """
    values = _per_state(parameters, symmetry)
    target = _per_state(_pivot(values, pivot)[None], symmetry)[0]
    spread = np.where(np.ptp(values, axis=(0, 1)) > 0, values.std(axis=(0, 1)), 1.0)
    cost = _distances(values / spread, target / spread)
    return Solution.in_one_step(symmetry.best(cost), cost)


def solve_order(keys: ArrayLike, symmetry: Symmetry) -> Solution:
    """Sort each draw by ``keys`` (draw, state). The loss is squared distance from the mean sorted keys."""
    keys = _per_state(keys, symmetry)
    if keys.size != len(keys) * symmetry.n_states:
        raise ValueError(f"Ordering needs one number per draw and state, not shape {keys.shape}.")
    keys = keys.reshape(len(keys), -1)
    permutations = symmetry.ordering(keys)
    centre = permute_array(keys, permutations, 1).mean(axis=0)
    return Solution.in_one_step(permutations, _distances(keys, centre))


def _pivot(draws: Array, pivot: int | ArrayLike) -> Array:
    pivot = np.asarray(pivot)
    if pivot.shape == draws.shape[1:]:
        return pivot
    if pivot.ndim == 0 and pivot.dtype.kind in "iu" and -len(draws) <= int(pivot) < len(draws):
        return draws[int(pivot)]
    raise ValueError(
        f"The pivot must be the index of one of the {len(draws)} draws, or an array of shape "
        f"{draws.shape[1:]}, not {pivot if pivot.ndim == 0 else pivot.shape}."
    )


def _per_state(parameters: ArrayLike, symmetry: Symmetry) -> Floats:
    values = np.asarray(parameters, dtype=np.float64)
    if values.shape[1:2] != (symmetry.n_states,) or values.size == 0:
        raise ValueError(f"Parameters must have shape (draw, {symmetry.n_states}, ...), not {values.shape}.")
    if not np.isfinite(values).all():
        raise ValueError("Parameters to relabel by must be finite; choose ones without NaN or infinities.")
    return values


def _mismatches(labels: Ints, pivot: Ints, n_states: int) -> Floats:
    """``cost[d, k, j]``: the rows that draw ``d`` labels ``j`` and the pivot does not label ``k``."""
    offsets = pivot.astype(np.int64) * n_states
    counts = np.array([np.bincount(offsets + draw, minlength=n_states**2) for draw in labels], dtype=float)
    counts = counts.reshape(-1, n_states, n_states)
    return counts.sum(axis=1, keepdims=True) - counts


def _distances(values: Floats, target: Floats) -> Floats:
    """``cost[d, k, j]``: the squared distance from state ``j`` of draw ``d`` to the target's state ``k``."""
    by_label = [((values - state) ** 2).reshape(*values.shape[:2], -1).sum(axis=2) for state in target]
    return np.stack(by_label, axis=1)
