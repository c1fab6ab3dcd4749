"""Sums of products of values that lie so many rows apart in one sequence."""

import numpy as np
from scipy import fft

from bayes_hmm.arrays import Floats, Ints


def lagged_sums(x: Floats, lengths: Ints, last: int) -> Floats:
    """At the lags 0 to `last`, in a time that hardly depends on `last`. Sequences of about one length go together."""
    sums, sizes = np.zeros(last + 1), np.ceil(np.log2(np.maximum(lengths, 1)))
    for size in np.unique(sizes):
        own = lengths[sizes == size]
        reach = min(own.max(), last + 1)
        table = np.zeros((len(own), width := fft.next_fast_len(max(own.max() + reach, 1), real=True)))
        table[np.arange(width) < own[:, None]] = x[np.repeat(sizes == size, lengths)]
        sums[:reach] += fft.irfft((np.abs(fft.rfft(table)) ** 2).sum(axis=0), width)[:reach]
    return sums
