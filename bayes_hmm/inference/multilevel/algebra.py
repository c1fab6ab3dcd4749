"""Stacks of matrices (rows, columns, units) and of vectors (rows, units). A few large ones go to LAPACK."""

import numpy as np
from scipy.linalg import lapack

from bayes_hmm.arrays import Floats
from bayes_hmm.kernels import stacks


def product(a: Floats, b: Floats, turn_a: bool = False, turn_b: bool = False) -> Floats:
    if a.shape[2] >= stacks.LANES:
        return stacks.products(a, b, turn_a, turn_b)
    left, right = (np.ascontiguousarray(x.transpose(2, 0, 1)) for x in (a, b))
    return ((left.mT if turn_a else left) @ (right.mT if turn_b else right)).transpose(1, 2, 0)  # type: ignore[no-any-return]


def times(matrices: Floats, vectors: Floats, turned: bool = False) -> Floats:
    return np.einsum("jiu,ju->iu" if turned else "iju,ju->iu", matrices, vectors)  # type: ignore[no-any-return]


def inverse_root(matrices: Floats) -> Floats:
    """Lower triangles R such that R'R is the inverse of each matrix, with NaN where that is not positive definite."""
    if matrices.shape[2] >= stacks.LANES or not len(matrices):
        return stacks.inverse_roots(matrices) if len(matrices) else matrices
    roots = np.empty_like(matrices)
    for unit in range(matrices.shape[2]):
        root, failed = lapack.dpotrf(matrices[..., unit], lower=True)
        roots[..., unit] = np.nan if failed else lapack.dtrtri(root, lower=True)[0]
    return roots


def log_determinants(triangles: Floats) -> Floats:
    return np.log(np.einsum("iiu->iu", triangles)).sum(axis=0)  # type: ignore[no-any-return]


def clipped(matrices: Floats, scale: Floats) -> Floats:
    """Symmetric matrices without their negative curvature, which is judged in coordinates of this `scale`."""
    sizes = np.outer(scale, scale)
    scaled = np.nan_to_num(matrices.transpose(2, 0, 1), posinf=0, neginf=0) * sizes
    values, vectors = np.linalg.eigh((scaled + scaled.mT) / 2)
    return np.ascontiguousarray((vectors * values.clip(0)[:, None] @ vectors.mT / sizes).transpose(1, 2, 0))
