"""Algebra on one small matrix for each group. The groups are the last axis, and go through eight at a time."""

import numpy as np

from bayes_hmm._backend.linking import F2, F3, Out1, Out2, Out3, routine
from bayes_hmm._backend.simd import load, store, total, zeros

LANES = 8


@routine
def products(a: F3, b: F3, turn_a: bool, turn_b: bool) -> Out3:
    """Each group's a @ b, where either may be transposed first. There must be at least eight groups."""
    n, zero = a.shape[2], zeros(LANES)
    rows, inner, a_row, a_step = (
        (a.shape[1], len(a), n, a.shape[1] * n) if turn_a else (len(a), a.shape[1], a.shape[1] * n, n)
    )
    columns, other, b_column, b_step = (
        (len(b), b.shape[1], b.shape[1] * n, n) if turn_b else (b.shape[1], len(b), n, b.shape[1] * n)
    )
    if n < LANES or b.shape[2] != n or inner != other:
        raise ValueError("the stacks do not fit together")
    result = np.empty((rows, columns, n))
    for block in range(0, n, LANES):
        first = min(block, n - LANES)
        for i in range(rows):
            for j in range(0, columns, 4):
                left, last = first + i * a_row, columns - 1
                j1, j2, j3 = min(j + 1, last), min(j + 2, last), min(j + 3, last)
                s0, s1, s2, s3 = zero, zero, zero, zero
                for k in range(inner):
                    factor, right = load(zero, a, left + k * a_step), first + k * b_step
                    s0 += factor * load(zero, b, right + j * b_column)
                    s1 += factor * load(zero, b, right + j1 * b_column)
                    s2 += factor * load(zero, b, right + j2 * b_column)
                    s3 += factor * load(zero, b, right + j3 * b_column)
                store(result, (i * columns + j) * n + first, s0)
                store(result, (i * columns + j1) * n + first, s1)
                store(result, (i * columns + j2) * n + first, s2)
                store(result, (i * columns + j3) * n + first, s3)
    return result


@routine
def inverse_roots(matrices: F3) -> Out3:
    """The inverse of each Cholesky factor, with NaN where there is none. There must be at least eight groups."""
    size, _, n = matrices.shape
    if n < LANES or matrices.shape[1] != size:
        raise ValueError("there must be eight or more square matrices")
    result, root, zero = np.zeros(matrices.shape), np.empty((size, size, LANES)), zeros(LANES)
    for block in range(0, n, LANES):
        first = min(block, n - LANES)
        for i in range(size):
            for j in range(i + 1):
                rest = load(zero, matrices, (i * size + j) * n + first)
                for k in range(j):
                    rest -= load(zero, root, (i * size + k) * LANES) * load(zero, root, (j * size + k) * LANES)
                store(root, (i * size + j) * LANES, rest * load(zero, root, (j * size + j) * LANES) if j < i else rest)
            for lane in range(LANES):
                root[i, i, lane] = 1 / np.sqrt(root[i, i, lane])
            pivot = load(zero, root, (i * size + i) * LANES)
            for j in range(i):
                below = zero
                for k in range(j, i):
                    below -= load(zero, root, (i * size + k) * LANES) * load(zero, result, (k * size + j) * n + first)
                store(result, (i * size + j) * n + first, below * pivot)
            store(result, (i * size + i) * n + first, pivot)
    return result


@routine
def times(matrices: F3, vectors: F2, turned: bool) -> Out2:
    """Each group's matrix, or its transpose, times its vector."""
    size, n = vectors.shape
    if matrices.shape != (size, size, n):
        raise ValueError("there must be one square matrix for each vector")
    result = np.zeros((size, n))
    for i in range(size):
        for j in range(size):
            row, column = (j, i) if turned else (i, j)
            for group in range(n):
                result[i, group] += matrices[row, column, group] * vectors[j, group]
    return result


@routine
def roots_with(matrices: F3, common: F2) -> tuple[Out3, Out1]:
    """The `inverse_roots` of each matrix plus a common one, and their log determinants."""
    size, _, n = matrices.shape
    if common.shape != matrices.shape[:2]:
        raise ValueError("the matrices must have one shape")
    whole, logs = np.empty(matrices.shape), np.zeros(n)
    for i in range(size):
        for j in range(i + 1):
            for group in range(n):
                whole[i, j, group] = matrices[i, j, group] + common[i, j]
    roots = inverse_roots(whole)
    for i in range(size):
        for group in range(n):
            logs[group] += np.log(roots[i, i, group])
    return roots, logs


@routine
def through_root(z: F2, w: F2, mean: F2, result: Out3) -> None:
    """Add M, such that -R'MR is the gradient in a precision of log|R| + f(R'(mean + z)).

    R is the precision's inverse root, `mean` is R times a constant, and w is the gradient of f in z.
    """
    size, n = z.shape
    if w.shape != z.shape or mean.shape != z.shape or result.shape != (size, size, n):
        raise ValueError("there must be one square matrix for each vector")
    for i in range(size):
        for j in range(size):
            share, extra = 1.0 * (j < i) + 0.5 * (j == i), 0.5 * (j == i)
            for group in range(n):
                result[i, j, group] += share * z[i, group] * w[j, group] + w[i, group] * mean[j, group] + extra


@routine
def summed_sandwiches(roots: F3, inner: F3) -> Out2:
    """The sum over groups of R'MR, made symmetric."""
    each = products(roots, products(inner, roots, False, False), True, False)
    size, n = len(each), each.shape[2]
    result, zero = np.zeros((size, size)), zeros(LANES)
    for i in range(size):
        for j in range(size):
            partial = zero
            for first in range(0, n - LANES + 1, LANES):
                partial += load(zero, each, (i * size + j) * n + first)
            whole = total(partial)
            for group in range(n - n % LANES, n):
                whole += each[i, j, group]
            result[i, j] += whole / 2
            result[j, i] += whole / 2
    return result
