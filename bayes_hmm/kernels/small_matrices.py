"""Work on stacks of small matrices, for which PyTensor's general ops are slow to compile or to run."""

import numpy as np

from bayes_hmm._backend.linking import F2, F3, WIDTH, Out2, Out3, routine
from bayes_hmm._backend.simd import exp, load, maximum, store, zeros

_BLOCK = 64
_STRIDE = _BLOCK + 8
"""Rows of scratch that are a power of two apart would share a few sets of the cache."""
_LARGEST_LOG = 709.0


@routine
def softmax(logits: F3) -> Out3:
    """From logits (rows, columns, stack) to probabilities (stack, rows, columns) that sum to 1 over columns."""
    n_rows, n_columns, size = logits.shape
    result, block, wide = np.empty((size, n_rows, n_columns)), np.zeros((n_columns, _BLOCK)), zeros(8)
    for start in range(0, size, _BLOCK):
        n = min(_BLOCK, size - start)
        for i in range(n_rows):
            for j in range(n_columns):
                source, target = logits[i, j, start : start + n], block[j]
                for u in range(n):
                    target[u] = source[u]
            for u in range(0, n, 8):
                top, mass = wide - np.inf, wide
                for j in range(n_columns):
                    top = maximum(top, load(wide, block, j * _BLOCK + u))
                for j in range(n_columns):
                    weight = exp(load(wide, block, j * _BLOCK + u) - top)
                    store(block, j * _BLOCK + u, weight)
                    mass += weight
                share = 1.0 / mass
                for j in range(n_columns):
                    store(block, j * _BLOCK + u, load(wide, block, j * _BLOCK + u) * share)
            for j in range(n_columns):
                for u in range(n):
                    result[np.uint64(start + u), i, j] = block[j, u]
    return result


@routine
def softmax_slope(probabilities: F3, cotangent: F3) -> Out3:
    """The gradient in `softmax`'s logits."""
    if probabilities.shape != cotangent.shape:
        raise ValueError("the cotangent must have the shape of the probabilities")
    size, n_rows, n_columns = probabilities.shape
    result = np.empty((n_rows, n_columns, size))
    for u in range(size):
        for i in range(n_rows):
            mean = 0.0
            for j in range(n_columns):
                mean += probabilities[u, i, j] * cotangent[u, i, j]
            for j in range(n_columns):
                result[i, j, u] = probabilities[u, i, j] * (cotangent[u, i, j] - mean)
    return result


@routine
def generators(log_rates: F3, moves: F2) -> Out3:
    """From log rates (K, K, stack) to generators (stack, K, K). A rate is 0 where `moves` is."""
    k, size, wide = len(moves), log_rates.shape[2], zeros(8)
    if log_rates.shape[:2] != (k, k) or moves.shape[1] != k:
        raise ValueError("log_rates and moves need one row and one column for each state")
    result, block = np.empty((size, k, k)), np.zeros((k * k, _STRIDE))
    for start in range(0, size, _BLOCK):
        n = min(_BLOCK, size - start)
        for i in range(k):
            diagonal = (i * k + i) * _STRIDE
            for u in range(0, n, 8):
                store(block, diagonal + u, wide)
            for j in range(k):
                if moves[i, j] and i != j:
                    for u in range(n):
                        log_rate = log_rates[i, j, np.uint64(start + u)]
                        block[np.uint64(i * k + j), u] = _LARGEST_LOG if log_rate > _LARGEST_LOG else log_rate
                    for u in range(0, n, 8):
                        rates = exp(load(wide, block, (i * k + j) * _STRIDE + u))
                        store(block, (i * k + j) * _STRIDE + u, rates)
                        store(block, diagonal + u, load(wide, block, diagonal + u) - rates)
        flat = result.reshape((size, k * k))
        for u in range(n):
            for entry in range(k * k):
                flat[np.uint64(start + u), entry] = block[entry, u]
    return result


@routine
def generators_slope(generator: F3, cotangent: F3) -> Out3:
    """The gradient in the log rates of `generators`."""
    if generator.shape != cotangent.shape or generator.shape[1] != WIDTH:
        raise ValueError("the cotangent and the generators must be square, and of one shape")
    size = len(generator)
    result, block = np.empty((WIDTH, WIDTH, size)), np.empty((WIDTH, WIDTH, _STRIDE))
    for start in range(0, size, _BLOCK):
        n = min(_BLOCK, size - start)
        for u in range(n):
            m = np.uint64(start + u)
            for i in range(WIDTH):
                for j in range(WIDTH):
                    rate = generator[m, i, j]
                    block[i, j, u] = rate * (cotangent[m, i, j] - cotangent[m, i, i]) if rate != 0 else 0.0
        for i in range(WIDTH):
            for j in range(WIDTH):
                for u in range(n):
                    result[i, j, np.uint64(start + u)] = block[i, j, u]
    return result


@routine
def solve(matrices: F3, vectors: F2) -> Out2:
    """x with matrices[m] @ x[m] = vectors[m], by elimination with partial pivoting."""
    size, n = vectors.shape
    if matrices.shape != (size, n, n):
        raise ValueError("there must be one square matrix for each vector")
    x, a = np.empty((size, n)), np.empty((n, n + 1))
    for m in range(size):
        for i in range(n):
            for j in range(n + 1):
                a[i, j] = matrices[m, i, j] if j < n else vectors[m, i]
        for k in range(n):
            pivot = k
            for i in range(k + 1, n):
                pivot = i if abs(a[i, k]) > abs(a[pivot, k]) else pivot
            for j in range(n + 1):
                a[k, j], a[pivot, j] = a[pivot, j], a[k, j]
            for i in range(n):
                factor = a[i, k] / a[k, k] if i != k else 0.0
                for j in range(k, n + 1):
                    a[i, j] -= factor * a[k, j]
        for i in range(n):
            x[m, i] = a[i, n] / a[i, i]
    return x
