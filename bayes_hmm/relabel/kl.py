"""Stephens' (2000) relabelling, by Kullback-Leibler divergence between state probabilities."""

import numpy as np
from numpy.typing import ArrayLike

from bayes_hmm.arguments import array_of, checked
from bayes_hmm.arrays import Array, Floats, Ints
from bayes_hmm.kernels.relabelling import cross_entropies, entropies, first_invalid, move_draws
from bayes_hmm.relabel.solution import Solution, improve
from bayes_hmm.relabel.symmetry import Symmetry, symmetry_or_full, total_cost

PROBABILITIES = array_of("an array of probabilities", "biuf")


@checked(p=PROBABILITIES)
def stephens(p: ArrayLike, symmetry: Symmetry | None = None) -> Ints:
    """Find the permutations that bring every draw's state probabilities closest to their common mean.

    Parameters
    ----------
    p : array (draw, obs, state)
        Probabilities, which are read as clipped to the range from 1e-6 to 1 - 1e-6 and renormalised. Float32 and
        float64 arrays are not copied.
    symmetry : Symmetry, optional
        The permutations that may be used. By default, all.

    Returns
    -------
    numpy.ndarray
        Integers (draw, state): `result[d, k]` is the original label that becomes k in draw d.

    Notes
    -----
    The descent starts from the labels as given. That can stall, as when two chains with opposite labels average to a
    flat mean, so a second descent starts from all draws aligned to one. It is used only if it ends at a lower loss.
    """
    return _minimise(as_probabilities(p), symmetry).permutations


def solve_stephens(p: ArrayLike, symmetry: Symmetry | None = None) -> Solution:
    """`stephens`, with the divergences that it minimised."""
    p = as_probabilities(p)
    permutations, losses, cost = _minimise(p, symmetry)
    entropy = entropies(p)
    return Solution(permutations, losses - entropy.sum(), cost - entropy[:, None, :])


def divergences(p: Array, target: Array) -> Floats:
    """``cost[d, k, j]``: up to a constant, how far state ``j`` of draw ``d`` is from the target's state ``k``."""
    return cross_entropies(p, np.log(_total(target[None], np.arange(target.shape[1])[None])))


def as_probabilities(p: ArrayLike) -> Array:
    p = np.asarray(p)
    if p.ndim != 3 or p.size == 0:
        raise ValueError(f"Probabilities must have shape (draw, obs, state), none empty, not {p.shape}.")
    if p.dtype not in (np.float32, np.float64):
        p = p.astype(np.float32)
    draw, row = first_invalid(p)
    if draw >= 0:
        raise ValueError(
            f"Probabilities must be non-negative and sum to 1 over the last axis (state), but draw {draw}, "
            f"row {row} holds {p[draw, row]}."
        )
    return p


def _total(p: Array, permutations: Ints) -> Floats:
    """The sum (state, obs) of the relabelled draws."""
    total = np.zeros((p.shape[2], p.shape[1]))
    move_draws(total, p, np.full_like(permutations, -1), permutations)
    return total


def _minimise(p: Array, symmetry: Symmetry | None) -> Solution:
    """Losses here are cross-entropies, which exceed the divergences by a constant."""
    n_draws, _, n_states = p.shape
    symmetry = symmetry_or_full(symmetry, n_states)
    identity = np.tile(np.arange(n_states), (n_draws, 1))
    total = _total(p, identity)
    first = _descend(p, identity, total, symmetry)

    typical = int(total_cost(first.cost, first.permutations).argmin())
    pivot = _total(p[typical : typical + 1], first.permutations[typical : typical + 1])
    restart = improve(cross_entropies(p, np.log(pivot)), first.permutations, symmetry)
    if np.array_equal(restart, first.permutations):
        return first
    move_draws(total, p, first.permutations, restart)
    second = _descend(p, restart, total, symmetry)
    lower = second.losses < first.losses[-1] * (1 - 1e-10)
    return second._replace(losses=np.append(first.losses, second.losses[lower])) if lower[-1] else first


def _descend(p: Array, permutations: Ints, total: Floats, symmetry: Symmetry) -> Solution:
    """Alternate the mean and the assignments until no draw moves, keeping ``total`` up to date."""
    losses = []
    while True:
        cost = cross_entropies(p, np.log(total / len(p)))
        losses.append(total_cost(cost, permutations).sum())
        improved = improve(cost, permutations, symmetry)
        if np.array_equal(improved, permutations):
            return Solution(permutations, np.array(losses), cost)
        move_draws(total, p, permutations, improved)
        permutations = improved
