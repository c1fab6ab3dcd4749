"""Logarithms of eight numbers at a time, which numba would take one by one."""

import numpy as np

from bayes_hmm._backend.linking import Out1, inlined, routine
from bayes_hmm._backend.simd import Vector, any_above, exponent, load, mantissa, store, total, zeros

_SMALLEST_NORMAL = float(np.finfo(float).tiny)


@inlined
def log1p(x: Vector) -> Vector:
    """For x from 0 to 1."""
    z = x / (x + 2.0)
    square, series = z * z + 1e-200, zeros(8)
    for order in range(33, 0, -2):
        series = series * square + 2.0 / order
    return series * z


@routine
def take_logs(values: Out1) -> None:
    """In place, with an absolute error of rounding."""
    zero = zeros(8)
    for at in range(0, len(values), 8):
        x = load(zero, values, at) if at + 8 <= len(values) else zero
        if any_above(zero + _SMALLEST_NORMAL, x) or not total(x) < np.inf:
            for i in range(at, min(at + 8, len(values))):
                values[i] = np.log(values[i])
        else:
            store(values, at, exponent(x) * np.log(2.0) + log1p(mantissa(x) - 1.0))
