"""The matrices of whole gaps, from those of their pieces."""

import numpy as np

from bayes_hmm._backend.linking import F3, I1, WIDTH, Out3, routine
from bayes_hmm._backend.simd import load, store, vecmat, zeros
from bayes_hmm.kernels.continuous.log_steps import add_product


@routine
def products(steps: F3, order: I1, firsts: I1) -> Out3:
    """The product of `steps[order]` from each of `firsts` up to the next, or to the end."""
    zero, result = zeros(WIDTH), np.empty((len(firsts), WIDTH, WIDTH))
    for n in range(len(firsts)):
        for i in range(WIDTH):
            row = load(zero, steps, (order[firsts[n]] * WIDTH + i) * WIDTH)
            for piece in range(firsts[n] + 1, firsts[n + 1] if n + 1 < len(firsts) else len(order)):
                row = vecmat(row, steps, order[piece] * WIDTH * WIDTH)
            store(result, (n * WIDTH + i) * WIDTH, row)
    return result


@routine
def log_products(steps: F3, order: I1, firsts: I1) -> Out3:
    """The same in logarithms."""
    result = steps[order[firsts]]
    for n in range(len(firsts)):
        for piece in range(firsts[n] + 1, firsts[n + 1] if n + 1 < len(firsts) else len(order)):
            before = result[n].copy()
            result[n].fill(-np.inf)
            add_product(before, steps[order[piece]], result[n])
    return result
