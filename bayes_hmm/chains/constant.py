"""Dynamics that do not change with time, for many draws at once: how long states last and what follows them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from bayes_hmm.arrays import Bools, Floats
from bayes_hmm.chains.base import log
from bayes_hmm.chains.dwell_distributions import DiscreteDwell, Dwell, ExponentialDwell
from bayes_hmm.kernels.small_matrices import solve


def recurrent_states(pattern: Bools) -> Bools:
    """The states that have a share in the long run, or none if the moves leave several sets that cannot be left."""
    label = connected_components(pattern, connection="strong")[1]
    origins, destinations = (label[states] for states in np.nonzero(pattern))
    closed = ~np.isin(label, origins[origins != destinations])
    return closed & (len(set(label[closed])) == 1)


def has_one_stationary_law(pattern: Bools) -> bool:
    return bool(recurrent_states(pattern).any())


def balance_equations(flows: Any, xp: Any) -> tuple[Any, Any]:
    """The linear equations for the distribution under which the off-diagonal `flows` (..., K, K) balance.

    The diagonal is never read, so no precision is lost when staying has a probability near 1. `xp` is NumPy or
    `pytensor.tensor`.
    """
    identity = xp.eye(flows.shape[-1])
    moves = flows * (1 - identity)
    leave = moves.sum(axis=-1, keepdims=True)
    generator = (moves - leave * identity) / (leave.sum(axis=-2, keepdims=True) + 1e-300)
    return xp.swapaxes(generator, -1, -2) + 1, xp.ones_like(leave)


def _leaving(matrix: Floats) -> Floats:
    return np.einsum("...ij,ij->...i", matrix, 1 - np.eye(matrix.shape[-1]))  # type: ignore[no-any-return]


@dataclass(frozen=True)
class ConstantDynamics:
    """`matrix` is the transition matrix, generator or jump matrix (..., K, K) that goes by `name`."""

    name: str
    matrix: Floats
    dwell: Dwell

    @cached_property
    def flows(self) -> Floats:
        """The long-run rates of moving between states, off the diagonal."""
        return self.matrix / self.dwell.mean[..., None] if self.name == "jump" else self.matrix

    @classmethod
    def of_transition(cls, transition: Floats) -> ConstantDynamics:
        leave = _leaving(transition)
        logit = log(leave) - log(np.diagonal(transition, axis1=-2, axis2=-1))
        return cls("transition", transition, DiscreteDwell(logit[..., None]))

    @classmethod
    def of_generator(cls, generator: Floats) -> ConstantDynamics:
        return cls("generator", generator, ExponentialDwell(_leaving(generator)))

    @classmethod
    def of_episodes(cls, jump: Floats, logit_hazard: Floats) -> ConstantDynamics:
        return cls("jump", jump, DiscreteDwell(logit_hazard))

    def stationary(self) -> Floats:
        """The long-run share of time in each state."""
        if not has_one_stationary_law((self.flows > 0).reshape(-1, *self.flows.shape[-2:]).any(axis=0)):
            raise ValueError("There is no single stationary distribution: where the chain ends depends on its path.")
        matrices, ones = balance_equations(self.flows.reshape(-1, *self.flows.shape[-2:]), np)
        return np.maximum(solve(matrices, ones[..., 0]), 0).reshape(self.flows.shape[:-1])
