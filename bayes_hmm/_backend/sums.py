"""Sums over tall, narrow arrays, which `rewrites` puts in place of PyTensor's own."""

import numpy as np

from bayes_hmm._backend.linking import F2, Out1, routine
from bayes_hmm._backend.simd import load, store, total, zeros

_ROWS_AT_ONCE = 32


@routine
def column_sums(values: F2) -> Out1:
    """Many rows are added at once, so that no addition waits for the one before."""
    n_rows, width = values.shape
    whole, block = n_rows - n_rows % _ROWS_AT_ONCE, _ROWS_AT_ONCE * width
    partial, sums, zero = np.zeros((_ROWS_AT_ONCE, width)), np.zeros(width), zeros(8)
    for t in range(0, whole, _ROWS_AT_ONCE):
        for at in range(0, block, 8):
            store(partial, at, load(zero, partial, at) + load(zero, values, t * width + at))
    for t in range(_ROWS_AT_ONCE):
        for k in range(width):
            sums[k] += partial[t, k] + (values[whole + t, k] if whole + t < n_rows else 0.0)
    return sums


@routine
def row_sums(values: F2) -> Out1:
    """For a table that is short and wide."""
    n_rows, width = values.shape
    whole, sums, zero = width - width % 16, np.empty(n_rows), zeros(16)
    for i in range(n_rows):
        partial = zero
        for at in range(i * width, i * width + whole, 16):
            partial += load(zero, values, at)
        sums[i] = total(partial)
        for j in range(whole, width):
            sums[i] += values[i, j]
    return sums
