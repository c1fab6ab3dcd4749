"""Sums down the columns of a tall, narrow array."""

import numpy as np

from bayes_hmm.kernels.compiling import F2, Out1, routine
from bayes_hmm.kernels.simd import load, store, zeros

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
