"""R-hat, effective sample sizes and Monte Carlo errors as in Vehtari and others (2021), for many entries at once.

ArviZ gives the same numbers one entry at a time, which takes minutes for the effects of a few thousand people.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import fft, special

from bayes_hmm.arrays import Floats
from bayes_hmm.running import each

_CELLS = 100_000


def by_entry(function: Callable[[Floats], Floats], values: Floats) -> Floats:
    """A function of draws (entries, chain, draw), applied to `values` (chain, draw, entries) a few at a time."""
    size = max(_CELLS // (values.shape[0] * values.shape[1]), 1)

    def some(first: int) -> Floats:
        with np.errstate(all="ignore"):
            return function(np.ascontiguousarray(np.moveaxis(values[..., first : first + size], -1, 0)))

    return np.concatenate(list(each(some, range(0, values.shape[-1], size), "Checking convergence", threads=True)))


def _halves(x: Floats) -> Floats:
    half = x.shape[2] // 2
    return np.concatenate([x[..., :half], x[..., x.shape[2] - half :]], axis=1)


@lru_cache(maxsize=4)
def _scores(n: int) -> Floats:
    """The normal score of each rank from 1 to n, in steps of a half."""
    return special.ndtri((np.arange(2 * n - 1) / 2 + 5 / 8) / (n + 1 / 4))  # type: ignore[no-any-return]


def _normalised(x: Floats) -> Floats:
    """Tied draws get their mean rank."""
    flat = x.reshape(len(x), -1)
    order = (flat.argsort(axis=1) + flat.shape[1] * np.arange(len(x))[:, None]).ravel()
    opens = np.diff(flat.take(order), prepend=np.nan) != 0
    opens[:: flat.shape[1]] = True
    counts = np.diff(firsts := np.flatnonzero(opens), append=x.size)
    scores = np.empty(x.size)
    scores[order] = np.repeat(_scores(flat.shape[1])[2 * (firsts % flat.shape[1]) + counts - 1], counts)
    return np.where(np.isnan(x), np.nan, scores.reshape(x.shape))


def _spread_ratio(x: Floats) -> Floats:
    ratio = x.mean(axis=2).var(axis=1, ddof=1) / x.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(ratio + 1 - 1 / x.shape[2])  # type: ignore[no-any-return]


def _effective(x: Floats) -> Floats:
    """Autocorrelations are summed in pairs, for as long as those are positive, and made never to rise."""
    (_, chains, n), means = x.shape, x.mean(axis=2, keepdims=True)
    spectrum = fft.rfft(x - means, length := fft.next_fast_len(2 * n, real=True))
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), length)[:, :n] / n
    whole = covariance[:, :1] + means.var(axis=1, ddof=1)
    rho = 1 - (covariance[:, :1] * n / (n - 1) - covariance) / whole
    rho[:, 0], most = 1.0, max((n - 3) // 2, 0)
    pairs = rho[:, : 2 * most + 2 : 2] + rho[:, 1 : 2 * most + 2 : 2]
    last, rows = ((pairs <= 0) | (np.arange(most + 1) == most)).argmax(axis=1), np.arange(len(x))
    total = (np.minimum.accumulate(pairs, axis=1) * (np.arange(most + 1) < last[:, None])).sum(axis=1)
    rest = rho[rows, 2 * last] * ((rho[rows, 2 * last] > 0) | (pairs[rows, last] >= 0))
    time = np.maximum(2 * total - 1 + rest, 1 / np.log10(chains * n))
    return chains * n / np.where(whole[:, 0] == 0, 1.0, time)  # type: ignore[no-any-return]


def effective_size(x: Floats) -> float:
    """That of the mean of one number's draws (chain, draw)."""
    return float(_effective(_halves(x[None]))[0])


def _at_level(x: Floats, level: float) -> Floats:
    return _effective(_halves((x <= np.quantile(x, level, axis=(1, 2), keepdims=True)).astype(float)))


def bulk_and_r_hat(x: Floats) -> Floats:
    """(entries, 2). A single chain's halves count as two chains for R-hat, since they can still disagree."""
    scores = _normalised(halves := _halves(x))
    compared = halves if x.shape[1] > 1 or halves.shape[2] < 4 else _halves(halves)
    folded = _normalised(np.abs(compared - np.median(compared, axis=(1, 2), keepdims=True)))
    r_hat = np.fmax(_spread_ratio(scores if compared is halves else _normalised(compared)), _spread_ratio(folded))
    return np.column_stack([_effective(scores), r_hat])


def tail(x: Floats) -> Floats:
    """The effective sample size at the 5% or the 95% quantile, whichever is less."""
    return np.minimum(_at_level(x, 0.05), _at_level(x, 0.95))


def median_error(x: Floats) -> Floats:
    ordered, half = np.sort(x.reshape(len(x), -1), axis=1), _at_level(x, 0.5)[:, None] / 2 + 1
    low, high = (special.betaincinv(half, half, [0.1586553, 0.8413447]) * ordered.shape[1] - 1).T
    rows, last = np.arange(len(x)), ordered.shape[1] - 1
    ends = np.floor(np.fmax(low, 0)).astype(int), np.ceil(np.fmin(high, last)).astype(int)
    return (ordered[rows, ends[1]] - ordered[rows, ends[0]]) / 2  # type: ignore[no-any-return]
