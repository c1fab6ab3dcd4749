"""The log probability of an ordered category and its slopes, with the exponentials taken eight at a time.

For the cutpoints a and b on either side of a category, expit(b - mu) - expit(a - mu) is the product
expit(b - mu) expit(mu - a) (1 - exp(a - b)), in which nothing cancels however far out mu lies.
"""

import numpy as np

from bayes_hmm._backend.linking import F1, Out1, inlined, routine
from bayes_hmm._backend.simd import exp, load, store, zeros
from bayes_hmm.kernels.logarithms import log1p

FAR = 1e300
"""Stands for the infinite cutpoints beyond the first and the last category."""
_BLOCK = 256


@inlined
def _edges(mu: F1, cutpoints: F1, codes: F1) -> Out1:
    """The cutpoints with their two ends, once the codes are known to lie between them."""
    if len(codes) != len(mu):
        raise ValueError("mu and the codes must have the same length")
    for code in codes:
        if not 0 <= code <= len(cutpoints):
            raise ValueError("a code is not one of the categories")
    edges = np.empty(len(cutpoints) + 2)
    edges[0], edges[-1] = -FAR, FAR
    for k in range(len(cutpoints)):
        edges[k + 1] = cutpoints[k]
    return edges


@inlined
def _distances(mu: F1, edges: Out1, codes: F1, first: int, beyond: Out1, decay: Out1) -> int:
    """For a block, in pairs: how far mu is below and above its category, and exp(-|that|). Gives the block's size."""
    size, zero = min(_BLOCK, len(mu) - first), zeros(8)
    for i in range(size):
        k = int(codes[first + i])
        beyond[2 * i], beyond[2 * i + 1] = edges[k] - mu[first + i], mu[first + i] - edges[k + 1]
    for i in range(2 * size):
        decay[i] = -abs(beyond[i])
    for at in range(0, 2 * size, 8):
        store(decay, at, exp(load(zero, decay, at)))
    return size


@routine
def log_probabilities(mu: F1, cutpoints: F1, codes: F1) -> Out1:
    edges, zero = _edges(mu, cutpoints, codes), zeros(8)
    widths = np.empty(len(edges) - 1)
    for k in range(len(widths)):
        widths[k] = np.log(-np.expm1(edges[k] - edges[k + 1]))
    result, beyond, decay = np.empty(len(mu)), np.zeros(2 * _BLOCK), np.zeros(2 * _BLOCK)
    for first in range(0, len(mu), _BLOCK):
        size = _distances(mu, edges, codes, first, beyond, decay)
        for at in range(0, 2 * size, 8):
            store(decay, at, log1p(load(zero, decay, at)))
        for i in range(size):
            below, above = beyond[2 * i], beyond[2 * i + 1]
            outside = ((below + abs(below)) + (above + abs(above))) / 2
            result[first + i] = widths[int(codes[first + i])] - outside - decay[2 * i] - decay[2 * i + 1]
    return result


@routine
def slopes(mu: F1, cutpoints: F1, codes: F1, weights: F1) -> tuple[Out1, Out1]:
    """The gradients of the weighted sum, in mu and in the cutpoints."""
    edges = _edges(mu, cutpoints, codes)
    if len(weights) != len(mu):
        raise ValueError("mu and the weights must have the same length")
    d_mu, sums = np.empty(len(mu)), np.zeros((len(edges) - 1, 3))
    beyond, decay, pulls = np.zeros(2 * _BLOCK), np.zeros(2 * _BLOCK), np.zeros(2 * _BLOCK)
    for first in range(0, len(mu), _BLOCK):
        size = _distances(mu, edges, codes, first, beyond, decay)
        for i in range(2 * size):
            pulls[i] = (1.0 if beyond[i] > 0 else decay[i]) / (1 + decay[i])
        for i in range(size):
            k, weight = int(codes[first + i]), weights[first + i]
            up, down = weight * pulls[2 * i], weight * pulls[2 * i + 1]
            d_mu[first + i] = up - down
            sums[k, 0] += up
            sums[k, 1] += down
            sums[k, 2] += weight
    for k in range(len(sums)):
        sums[k, 2] = sums[k, 2] / np.expm1(edges[k + 1] - edges[k]) if sums[k, 2] else 0.0
    d_cutpoints = np.empty(len(cutpoints))
    for k in range(len(cutpoints)):
        d_cutpoints[k] = sums[k, 1] + sums[k, 2] - sums[k + 1, 0] - sums[k + 1, 2]
    return d_mu, d_cutpoints
