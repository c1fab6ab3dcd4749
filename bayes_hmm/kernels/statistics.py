"""Log-densities (rows, states) that are sums of a few `statistics` (terms, rows) times `coefficients` (terms, states).

Eight rows go at once. BLAS is several times slower on a product as narrow as this.
"""

import numpy as np

from bayes_hmm._backend.linking import F2, WIDTH, Out2, routine
from bayes_hmm._backend.simd import load, store, total, zeros

_BLOCK = 128
_STRIDE = _BLOCK + 8


@routine
def weighted_sums(coefficients: F2, statistics: F2) -> Out2:
    """A statistic of 0 adds nothing, even if its coefficient is infinite."""
    n_terms, n_rows = statistics.shape
    if len(coefficients) != n_terms:
        raise ValueError("there must be one row of coefficients for each statistic")
    table, block, zero = np.empty((n_rows, WIDTH)), np.empty((WIDTH, _STRIDE)), zeros(8)
    check = 0.0
    for j in range(n_terms):
        for k in range(WIDTH):
            check += 0.0 * coefficients[j, k]
    whole = n_rows - n_rows % 32 if check == 0.0 else 0
    for start in range(0, whole, _BLOCK):
        n = min(_BLOCK, whole - start)
        for u in range(0, n, 32):
            for k in range(WIDTH):
                a = b = c = d = zero
                for j in range(n_terms):
                    at, factor = j * n_rows + start + u, coefficients[j, k]
                    a, b = a + load(zero, statistics, at) * factor, b + load(zero, statistics, at + 8) * factor
                    c, d = c + load(zero, statistics, at + 16) * factor, d + load(zero, statistics, at + 24) * factor
                store(block, k * _STRIDE + u, a)
                store(block, k * _STRIDE + u + 8, b)
                store(block, k * _STRIDE + u + 16, c)
                store(block, k * _STRIDE + u + 24, d)
        source, target = block.reshape(block.size), table[start:].reshape((n_rows - start) * WIDTH)
        for u in range(n):
            for k in range(WIDTH):
                target[u * WIDTH + k] = source[k * _STRIDE + u]
    for t in range(whole, n_rows):
        row = zeros(WIDTH)
        for j in range(n_terms):
            if statistics[j, t] != 0.0:
                row += load(row, coefficients, j * WIDTH) * statistics[j, t]
        store(table, t * WIDTH, row)
    return table


@routine
def weighted_sums_slope(coefficients: F2, statistics: F2, cotangent: F2) -> Out2:
    """The gradient in the coefficients."""
    n_terms, n_rows = statistics.shape
    if len(coefficients) != n_terms or cotangent.shape != (n_rows, WIDTH):
        raise ValueError("the cotangent must have the rows of the statistics and the columns of the coefficients")
    sums, block, zero = np.zeros(n_terms * WIDTH * 8), np.empty(WIDTH * _STRIDE), zeros(8)
    whole = n_rows - n_rows % 32
    for start in range(0, whole, _BLOCK):
        n, source = min(_BLOCK, whole - start), cotangent[start:].reshape((n_rows - start) * WIDTH)
        for u in range(n):
            for k in range(WIDTH):
                block[k * _STRIDE + u] = source[u * WIDTH + k]
        for j in range(n_terms):
            for k in range(WIDTH):
                a = b = c = d = zero
                for u in range(0, n, 32):
                    at, own = j * n_rows + start + u, k * _STRIDE + u
                    a += load(zero, statistics, at) * load(zero, block, own)
                    b += load(zero, statistics, at + 8) * load(zero, block, own + 8)
                    c += load(zero, statistics, at + 16) * load(zero, block, own + 16)
                    d += load(zero, statistics, at + 24) * load(zero, block, own + 24)
                at = (j * WIDTH + k) * 8
                store(sums, at, load(zero, sums, at) + ((a + b) + (c + d)))
    slopes = np.empty((n_terms, WIDTH))
    for j in range(n_terms):
        for k in range(WIDTH):
            slopes[j, k] = total(load(zero, sums, (j * WIDTH + k) * 8))
            for t in range(whole, n_rows):
                slopes[j, k] += statistics[j, t] * cotangent[t, k]
    return slopes
