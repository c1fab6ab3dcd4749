"""The axes along which Hamiltonian trajectories move, learned from points and the gradients there."""

import numpy as np

from bayes_hmm.arrays import Floats


def balanced_axes(points: Floats, forces: Floats, scale: Floats, memory: float = 1.0) -> Floats:
    """A root of the geometric mean of the points' covariance and the inverse of the forces'.

    Both say the same of a normal distribution, and the noise of few draws then cancels. `scale` counts for `memory`
    points in each dimension.
    """
    ridge = np.eye(len(scale)) * memory * len(scale) / len(points)
    spread, bend = np.cov(points.T / scale[:, None]) + ridge, np.cov(forces.T * scale[:, None]) + ridge
    half, inverse = _power(bend, 0.5), _power(bend, -0.5)
    return _power(inverse @ _power(half @ spread @ half, 0.5) @ inverse, 0.5) * scale  # type: ignore[no-any-return]


def _power(matrix: Floats, power: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values**power @ vectors.T  # type: ignore[no-any-return]
