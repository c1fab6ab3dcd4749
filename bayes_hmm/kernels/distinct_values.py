"""Looking up rows of a narrow array, for which PyTensor's general ops are slow to compile and to run."""

import numpy as np

from bayes_hmm._backend.linking import F2, I1, WIDTH, Out2, routine
from bayes_hmm._backend.simd import load, store, zeros
from bayes_hmm.kernels.rows import check_rows


@routine
def take_rows(table: F2, index: I1) -> Out2:
    """`table[index]`."""
    check_rows(len(index), np.full(1, len(index)), index, len(table))
    result = np.empty((len(index), WIDTH))
    for t in range(len(index)):
        store(result, t * WIDTH, load(zeros(WIDTH), table, index[t] * WIDTH))
    return result


@routine
def take_rows_slope(table: F2, index: I1, cotangent: F2) -> Out2:
    """The gradient in the table."""
    check_rows(len(cotangent), np.full(1, len(index)), index, len(table))
    if cotangent.shape[1] != WIDTH:
        raise ValueError("the cotangent must have the columns of the table")
    result, zero = np.zeros(table.shape), zeros(WIDTH)
    for t in range(len(index)):
        at = index[t] * WIDTH
        store(result, at, load(zero, result, at) + load(zero, cotangent, t * WIDTH))
    return result
