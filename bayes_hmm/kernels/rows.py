"""What every recursion does with its rows: check their layout, find their dynamics, scale their emissions."""

import numpy as np

from bayes_hmm._backend.linking import F2, F3, I1, WIDTH, Out1, Out2, inlined, routine
from bayes_hmm._backend.simd import exp, largest, load, store, zeros

_BLOCK = 256


@routine
def check_rows(n_rows: int, lengths: I1, index: I1, n_entries: int) -> None:
    """Raise unless `lengths` covers the rows and every row has one of the `n_entries` of a stack."""
    covered = 0
    for length in lengths:
        if length < 1 or length > n_rows:
            raise ValueError("each of lengths must be at least 1, and they must sum to the number of rows")
        covered += length
    if covered != n_rows:
        raise ValueError("lengths must sum to the number of rows of log_emission")
    if len(index) == 0:
        if n_entries != 1 and n_entries != n_rows:
            raise ValueError("a stack needs one entry for each row of log_emission, or an index")
    elif len(index) != n_rows:
        raise ValueError("index needs one entry for each row of log_emission")
    else:
        outside = False
        for t in range(n_rows):
            outside |= (index[t] < 0) | (index[t] >= n_entries)
        if outside:
            raise ValueError("index must lie between 0 and the size of the stack less one")


@inlined
def check_initial(initial: F2, n_sequences: int, n_states: int) -> None:
    if initial.shape[1] != n_states or (len(initial) != 1 and len(initial) != n_sequences):
        raise ValueError("initial needs one entry for each state, in one row or in one row for each sequence")


@routine
def check_markov(n_rows: int, n_states: int, initial: F2, transition: F3, lengths: I1, index: I1) -> None:
    check_rows(n_rows, lengths, index, len(transition))
    check_initial(initial, len(lengths), n_states)
    if transition.shape[1] != n_states or transition.shape[2] != n_states:
        raise ValueError("transition needs one row and one column for each state")


@inlined
def check_path(path: I1, n_states: int) -> None:
    outside = False
    for state in path:
        outside |= (state < 0) | (state >= n_states)
    if outside:
        raise ValueError("a path must hold states between 0 and their number less one")


@inlined
def entry(index: I1, n_entries: int, t: int) -> int:
    """Row t's entry in a stack. An empty index means one entry for all rows, or one for each."""
    if len(index) > 0:
        return index[t]
    return min(t, n_entries - 1)


@routine
def aligned(n_rows: int, width: int) -> Out2:
    """Zeros that start on a cache line, so that no vector of eight straddles two."""
    padded = np.zeros(n_rows * width + 8)
    skip = (64 - np.int64(padded.ctypes.data) % 64) % 64 // 8
    return padded[skip : skip + n_rows * width].reshape((n_rows, width))


@routine
def scale_emissions(log_emission: F2) -> tuple[Out2, Out1]:
    """Emissions relative to each row's largest, and the log of that largest. An impossible row gives NaN."""
    n_rows = len(log_emission)
    row, wide = zeros(WIDTH), zeros(8)
    padded = np.empty(n_rows * WIDTH + 8)
    shift = np.empty(n_rows)
    for start in range(0, n_rows, _BLOCK):
        stop = min(start + _BLOCK, n_rows)
        for t in range(start, stop):
            values = load(row, log_emission, t * WIDTH)
            top = largest(values)
            shift[t] = top
            store(padded, t * WIDTH, values - top)
        store(padded, stop * WIDTH, wide)
        for at in range(start * WIDTH, stop * WIDTH, 8):
            store(padded, at, exp(load(wide, padded, at)))
    return padded[: n_rows * WIDTH].reshape((n_rows, WIDTH)), shift


@inlined
def log_add(a: float, b: float) -> float:
    """log(exp(a) + exp(b)), where either may be -inf."""
    if a == b:
        return a + np.log(2.0)
    return max(a, b) + np.log1p(np.exp(-abs(a - b)))
