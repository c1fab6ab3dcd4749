"""Chains with a cycle, worked out by brute force on every (state, age)."""

from functools import reduce

import numpy as np


def expanded(hazard, jump):
    """One step's matrix between (state, age) pairs, from hazards (K, D) whose last holds on."""
    n_states, n_ages = hazard.shape
    matrix = np.zeros((n_states, n_ages, n_states, n_ages))
    matrix[:, :, :, 0] = hazard[:, :, None] * jump[:, None]
    for k, d in np.ndindex(hazard.shape):
        matrix[k, d, k, min(d + 1, n_ages - 1)] += 1 - hazard[k, d]
    return matrix.reshape(hazard.size, -1)


def round_the_cycle(matrices):
    """The distribution before each step, after 2**40 turns."""
    turn = reduce(np.matmul, matrices)
    for _ in range(40):
        turn = turn @ turn
        turn /= turn.sum(axis=1, keepdims=True)
    laws = [turn[0]]
    for matrix in matrices[:-1]:
        laws.append(laws[-1] @ matrix)
    return np.array(laws)
