"""Stacks of matrices (rows, columns, units) and of vectors (rows, units), and single matrices that may be large."""

import numpy as np
from scipy.linalg import lapack

from bayes_hmm.arrays import Floats
from bayes_hmm.kernels.multilevel import stacks


def product(a: Floats, b: Floats, turn_a: bool = False, turn_b: bool = False) -> Floats:
    return stacks.products(a, b, turn_a, turn_b)


def times(matrices: Floats, vectors: Floats, turned: bool = False) -> Floats:
    return stacks.times(matrices, vectors, turned)


def inverse_root(matrix: Floats) -> Floats:
    """The lower triangle R such that R'R is the inverse of one matrix. It is NaN unless that is positive definite."""
    root, failed = lapack.dpotrf(matrix, lower=True)
    return np.full_like(matrix, np.nan) if failed or not len(root) else lapack.dtrtri(root, lower=True)[0]


def clipped(matrices: Floats, scale: Floats) -> Floats:
    """Symmetric matrices without their negative curvature, which is judged in coordinates of this `scale`."""
    sizes = np.outer(scale, scale)
    scaled = np.nan_to_num(matrices.transpose(2, 0, 1), posinf=0, neginf=0) * sizes
    values, vectors = np.linalg.eigh((scaled + scaled.mT) / 2)
    return np.ascontiguousarray((vectors * values.clip(0)[:, None] @ vectors.mT / sizes).transpose(1, 2, 0))
