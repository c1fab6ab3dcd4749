"""Matching state probabilities to a fixed target, which may have more or fewer states."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from bayes_hmm.arguments import checked
from bayes_hmm.arrays import Array, Floats, Ints
from bayes_hmm.relabel.kl import PROBABILITIES, as_probabilities, divergences
from bayes_hmm.relabel.symmetry import Symmetry, symmetry_or_full

_TIE_BREAK = 1e-4


@checked(p=PROBABILITIES, target=PROBABILITIES)
def align(p: ArrayLike, target: ArrayLike, symmetry: Symmetry | None = None) -> Ints:
    """Find the permutations that bring state probabilities closest to a fixed target, such as the truth.

    Parameters
    ----------
    p : array (draw, obs, state) or (obs, state)
        The probabilities to relabel.
    target : array (obs, state)
        The probabilities to match, at the same rows. They may be of more or fewer states.
    symmetry : Symmetry, optional
        The permutations of the states of `p` that may be used. By default, all.

    Returns
    -------
    numpy.ndarray
        Integers (draw, state), or (state) if `p` has no draws. Entry k is the original label that becomes k. If the
        numbers of states differ, the states come in the order of their `counterparts`. Those that have none come last,
        the largest first.
    """
    draws, goal = _read(p, target)
    symmetry = symmetry_or_full(symmetry, draws.shape[2])
    if draws.shape[2] == goal.shape[1]:
        permutations = symmetry.best(divergences(draws, goal))
    else:
        matched, size = _counterparts(draws, goal), draws.mean(axis=1)
        permutations = symmetry.ordering(np.where(matched >= 0, matched, goal.shape[1] + 1 - size))
    return permutations if np.ndim(p) == 3 else permutations[0]


@checked(p=PROBABILITIES, target=PROBABILITIES)
def counterparts(p: ArrayLike, target: ArrayLike) -> Ints:
    """Pair each state with the state of a target that holds the same rows. No state is used twice.

    Parameters
    ----------
    p : array (draw, obs, state) or (obs, state)
        State probabilities, such as a fit's `smooth()`.
    target : array (obs, state)
        The probabilities to match, at the same rows. They may be of more or fewer states.

    Returns
    -------
    numpy.ndarray
        Integers (draw, state), or (state) if `p` has no draws: for each state of `p`, the number from 0 of the target's
        state, or -1 if it is spare.

    Examples
    --------
    >>> import bayes_hmm as bh
    >>> three = [[0.1, 0.0, 0.9], [0.2, 0.0, 0.8], [0.1, 0.9, 0.0]]
    >>> two = [[1, 0], [1, 0], [0, 1]]
    >>> bh.relabel.counterparts(three, two).tolist()
    [-1, 1, 0]
    """
    matched = _counterparts(*_read(p, target))
    return matched if np.ndim(p) == 3 else matched[0]


def shared_rows(p: Array, target: Array) -> Floats:
    """``[d, k, j]``: the rows that state ``j`` of draw ``d`` shares with the target's ``k``, beyond chance.

    A divergence will not do between different numbers of states. It would rather give a rare state's label to half of
    a common state than leave so many rows to a spare one. Chance counts for a trace, which decides for a single state.
    """
    centred = target - (1 - _TIE_BREAK) * target.mean(axis=0, dtype=np.float64)
    return np.array([centred.T @ draw for draw in p])


def _read(p: ArrayLike, target: ArrayLike) -> tuple[Array, Array]:
    p, target = np.asarray(p), np.asarray(target)
    if p.ndim not in (2, 3) or target.ndim != 2 or len(target) != p.shape[-2]:
        raise ValueError(
            "Expected probabilities (draw, obs, state) or (obs, state) and a target (obs, state) for the "
            f"same rows, not shapes {p.shape} and {target.shape}."
        )
    return as_probabilities(p if p.ndim == 3 else p[None]), as_probabilities(target[None])[0]


def _counterparts(p: Array, target: Array) -> Ints:
    costs = divergences(p, target) if p.shape[2] == target.shape[1] else -shared_rows(p, target)
    matched = np.full((len(p), p.shape[2]), -1)
    for own, cost in zip(matched, costs, strict=True):
        theirs, states = linear_sum_assignment(cost)
        own[states] = theirs
    return matched
