"""Running products of the matrices round a cycle. Cycles are laid end to end, and `entries` gives each step's."""

import numpy as np

from bayes_hmm._backend.linking import F3, I1, Out3, routine


@routine
def running_products(stack: F3, entries: I1, lengths: I1) -> Out3:
    """At each step, the product of its cycle's matrices up to and including its own."""
    size = stack.shape[1]
    if stack.shape[2] != size or lengths.sum() != len(entries):
        raise ValueError("the matrices must be square, and the cycles' lengths must sum to the number of entries")
    products, first = np.zeros((len(entries), size, size)), 0
    for length in lengths:
        for t in range(first, first + length):
            m = entries[t]
            if m < 0 or m >= len(stack):
                raise ValueError("each entry must be a place in the stack")
            for i in range(size):
                for k in range(size):
                    before = products[t - 1, i, k] if t > first else 1.0 * (i == k)
                    for j in range(size):
                        products[t, i, j] += before * stack[m, k, j]
        first += length
    return products


@routine
def running_products_and_gradient(stack: F3, entries: I1, lengths: I1, cotangent: F3) -> tuple[Out3, Out3]:
    products, size = running_products(stack, entries, lengths), stack.shape[1]
    if cotangent.shape != products.shape:
        raise ValueError("the cotangent must have the shape of the products")
    d_stack, d_products, first = np.zeros(stack.shape), cotangent.copy(), 0
    for length in lengths:
        for t in range(first + length - 1, first - 1, -1):
            m = entries[t]
            for i in range(size):
                for k in range(size):
                    before, d_before = products[t - 1, i, k] if t > first else 1.0 * (i == k), 0.0
                    for j in range(size):
                        d_stack[m, k, j] += before * d_products[t, i, j]
                        d_before += stack[m, k, j] * d_products[t, i, j]
                    if t > first:
                        d_products[t - 1, i, k] += d_before
        first += length
    return products, d_stack
