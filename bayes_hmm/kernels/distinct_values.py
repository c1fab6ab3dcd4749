"""Looking up rows of a narrow array, for which PyTensor's general ops are slow to compile and to run."""

import numpy as np

from bayes_hmm._backend.linking import B1, F1, F2, I1, WIDTH, Out2, inlined, routine
from bayes_hmm._backend.simd import Vector, load, store, zeros
from bayes_hmm.kernels.rows import check_rows


@inlined
def _add(table: Out2, row: int, values: Vector) -> None:
    at = row * table.shape[1]
    store(table, at, load(values, table, at) + values)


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
    """The gradient in the table. A short table is summed in four copies, so that no addition waits for the last."""
    check_rows(len(cotangent), np.full(1, len(index)), index, len(table))
    if cotangent.shape[1] != WIDTH:
        raise ValueError("the cotangent must have the columns of the table")
    spare = 3 if len(index) > 16 * len(table) else 0
    sums, zero = np.zeros(((1 + spare) * len(table), WIDTH)), zeros(WIDTH)
    for t in range(len(index)):
        _add(sums, (t & spare) * len(table) + index[t], load(zero, cotangent, t * WIDTH))
    for copy in range(1, 1 + spare):
        for m in range(len(table)):
            _add(sums, m, load(zero, sums, (copy * len(table) + m) * WIDTH))
    return sums[: len(table)]


@routine
def _check_parabolas(centre: F2, curvature: F2, height: F2, y: F1, scored: B1, index: I1) -> None:
    n_entries = max(len(centre), len(curvature), len(height))
    check_rows(len(y), np.full(1, len(scored)), index, n_entries)
    for table in (centre, curvature, height):
        if table.shape[1] != centre.shape[1] or (len(table) != 1 and len(table) != n_entries) or len(index) == 0:
            raise ValueError("the tables must have the same columns, and one row or one for each entry of the index")


@routine
def parabolas(centre: F2, curvature: F2, height: F2, y: F1, scored: B1, index: I1) -> Out2:
    """`(y - centre)**2 * curvature + height` at each scored row's entry, and otherwise 0. One row serves for all."""
    _check_parabolas(centre, curvature, height, y, scored, index)
    result, zero = np.empty((len(y), WIDTH)), zeros(WIDTH)
    a, b, c = WIDTH * (len(centre) > 1), WIDTH * (len(curvature) > 1), WIDTH * (len(height) > 1)
    for t in range(len(y)):
        m = index[t]
        gap = y[t] - load(zero, centre, m * a)
        value = gap * gap * load(zero, curvature, m * b) + load(zero, height, m * c)
        store(result, t * WIDTH, value if scored[t] else zero)
    return result


@routine
def parabolas_slopes(
    centre: F2, curvature: F2, height: F2, y: F1, scored: B1, index: I1, cotangent: F2
) -> tuple[Out2, Out2, Out2]:
    """The gradient in the three tables. A run of rows with one entry is summed in registers."""
    _check_parabolas(centre, curvature, height, y, scored, index)
    if cotangent.shape != (len(y), WIDTH):
        raise ValueError("the cotangent must have the rows of the index and the columns of the tables")
    d_centre, d_curvature, d_height = np.zeros(centre.shape), np.zeros(curvature.shape), np.zeros(height.shape)
    a, b, c = len(centre) > 1, len(curvature) > 1, len(height) > 1
    zero, t, n_rows = zeros(WIDTH), np.uint64(0), np.uint64(len(y))
    while t < n_rows:
        m = index[t]
        middle, mass, gaps, squares = load(zero, centre, m * a * WIDTH), zero, zero, zero
        while t < n_rows and index[t] == m:
            if scored[t]:
                weight, gap = load(zero, cotangent, np.int64(t) * WIDTH), y[t] - middle
                mass, gaps, squares = mass + weight, gaps + weight * gap, squares + weight * gap * gap
            t += np.uint64(1)
        _add(d_centre, m * a, gaps * load(zero, curvature, m * b * WIDTH) * -2.0)
        _add(d_curvature, m * b, squares)
        _add(d_height, m * c, mass)
    return d_centre, d_curvature, d_height
