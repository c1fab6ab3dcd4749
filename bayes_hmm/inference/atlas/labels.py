"""Relabelling as a linear map of the unconstrained coordinates, with features by which to tell the states apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import lgamma
from typing import Self

import numpy as np
from scipy import sparse

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.kernels.atlas import charts
from bayes_hmm.relabel import Symmetry

type Permute = Callable[[Floats, Ints], Floats]
type _Matrix = sparse.csr_array

_ROUNDING = 1e-7


@dataclass(frozen=True)
class Labels:
    """States with the same entry in `classes` are interchangeable. The rows of `features` are (state, feature)."""

    classes: Ints
    exchanges: Sequence[_Matrix]
    features: _Matrix
    periodic: Bools

    @classmethod
    def of(cls, permute: Permute, symmetry: Symmetry, periodic: Bools) -> Self:
        """States whose exchange is not linear, or which have no features, are taken to differ."""
        k, size = symmetry.n_states, len(periodic)
        classes, own = np.arange(k), [sparse.csr_array((0, size))] * k
        found = [(members, _exchanges(permute, members, k, size)) for members in symmetry.classes]
        pairs = {pair: matrix for _, exchanges in found for pair, matrix in exchanges.items()}
        linear = [members for members, exchanges in found if exchanges]
        for first, *others in linear:
            alike = [others, *(members for members in linear if first not in members)]
            if (features := _features(pairs, (first, others[0]), alike, periodic)).shape[0]:
                classes[others], own[first] = first, features
                for state in others:
                    own[state] = features @ pairs[first, state]
        # Each class has features of its own, which are 0 for the states of the others.
        leaders = [state for state in np.unique(classes) if own[state].shape[0]] or [0]
        rows = [own[i] if classes[i] == at else 0 * own[at] for i in range(k) for at in leaders]
        blocks = [pairs.get((i, j), sparse.csr_array((size, size))) for j in range(k) for i in range(j)]
        return cls(classes, blocks, sparse.vstack(rows, "csr"), periodic)

    @classmethod
    def none(cls, periodic: Bools) -> Self:
        """No point is ever relabelled."""
        return cls(np.zeros(1, dtype=np.int64), [], sparse.csr_array((0, len(periodic))), periodic)

    @property
    def log_copies(self) -> float:
        """The logarithm of the number of ways to label a point."""
        return sum(lgamma(count + 1) for count in np.bincount(self.classes))

    @cached_property
    def arrays(self) -> charts.Labels:
        matrix = sparse.vstack([*self.exchanges, self.features], "csr")
        turning = (abs(self.features) @ self.periodic).reshape(len(self.classes), -1).any(axis=0)
        indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
        periods = (np.where(angles, 2 * np.pi, 0.0) for angles in (self.periodic, turning))
        return *indices, matrix.data, self.classes, next(periods), next(periods)


def _exchanges(permute: Permute, members: Sequence[int], k: int, size: int) -> dict[tuple[int, int], _Matrix]:
    """The matrix that exchanges each pair of the members, or none at all."""
    (first, *others), found = members, {}
    probes = np.vstack([np.eye(size), np.random.default_rng(0).normal(size=size)])
    for state in others:
        order = np.arange(k)
        order[[first, state]] = state, first
        images = permute(probes, order)
        matrix = np.where(np.abs(images[:-1] - images[:-1].round()) < _ROUNDING, images[:-1].round(), images[:-1]).T
        if not np.allclose(matrix @ probes[-1], images[-1], atol=1e3 * _ROUNDING):
            return {}
        found[first, state] = sparse.csr_array(matrix)
    return found | {
        (i, j): found[first, i] @ found[first, j] @ found[first, i] for i in others for j in others if i < j
    }


def _features(
    exchanges: dict[tuple[int, int], _Matrix], pair: tuple[int, int], alike: Sequence[Sequence[int]], periodic: Bools
) -> _Matrix:
    """Linear functions that describe the first of a pair alone, such as its mean or the mean log odds of leaving it.

    They are the coordinates, averaged over the labellings of each set of other states that are `alike`. One is dropped
    if it shares a coordinate with the same function of the second state, or averages angles.
    """
    averaged = identity = sparse.eye_array(len(periodic), format="csr")
    for members in alike:
        for at, state in enumerate(members):
            averaged = averaged @ sum((exchanges[other, state] for other in members[:at]), identity) / (at + 1)
    rows = averaged.toarray().round(12)
    used, mirrored = rows != 0, (rows @ exchanges[pair]).round(9) != 0
    kept = used.any(axis=1) & ~(used & mirrored).any(axis=1) & ((used.sum(axis=1) == 1) | ~(used @ periodic))
    return averaged[np.flatnonzero(kept)[np.sort(np.unique(rows[kept], axis=0, return_index=True)[1])]]
