"""Autocorrelations, and the cycles that they should reach past."""

import numpy as np
from scipy import fft

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.binding.base import BoundModel, Observed
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.data.records import Records

BEYOND = 1.25
"""How many turns of a cycle the lags cover."""


def cycles(bound: BoundModel, observed: Observed) -> list[float]:
    """The model's periods, and a day if the times are dates, in rows. Only those that a sequence spans are kept."""
    if not isinstance(bound, BoundParts) or (records := observed.records).is_last.all():
        return []
    within, clocks = ~records.is_last[:-1], bound.reader.clocks
    gap = np.median(np.diff(clocks.elapsed(records))[within])
    found = [clock.cycle / gap for clock in clocks.running.values() if clock.cycle]
    if records.times is not None and records.times.dtype.kind in "mM":
        found.append(86400 / np.median(records.times.diff().dt.total_seconds().to_numpy()[1:][within]))
    return sorted({round(float(rows), 6) for rows in found if 1 < rows <= records.lengths.max() - 1})


def autocorrelation(features: Floats, age: Ints, lags: Ints) -> Floats:
    """Of vectors (rows, features), over the pairs of rows that are in one sequence and not missing.

    Of a category's indicators this is the excess chance of a repeat, and of cosine and sine a circular correlation.
    """
    seen = ~np.isnan(features[:, 0])
    centred = np.where(seen[:, None], features - features[seen].mean(axis=0), 0.0)
    result = np.empty(len(lags))
    with np.errstate(invalid="ignore", divide="ignore"):
        for i, lag in enumerate(lags):
            paired = seen[lag:] & seen[:-lag] & (age[lag:] >= lag)
            later = centred[lag:] if paired.all() else centred[lag:] * paired[:, None]
            result[i] = np.vdot(later, centred[:-lag]) / np.count_nonzero(paired)
        return result / (np.vdot(centred, centred) / seen.sum())  # type: ignore[no-any-return]


def at_every_lag(y: Floats, records: Records, last: int) -> tuple[Floats, Floats]:
    """The `autocorrelation` of one column at the lags 1 to `last`, and how many pairs each has.

    Its time hardly depends on `last`. Sequences of about one length are transformed together.
    """
    seen, sums = ~np.isnan(y), np.zeros((2, last + 1))
    sizes = np.ceil(np.log2(records.lengths))
    with np.errstate(invalid="ignore", divide="ignore"):
        series = np.array([np.where(seen, y - np.nansum(y) / seen.sum(), 0.0), seen])
        for size in np.unique(sizes):
            chosen, longest = sizes == size, records.lengths[sizes == size].max()
            rows, reach = chosen[records.sequence_of_row], min(longest, last + 1)
            table = np.zeros((2, chosen.sum(), width := fft.next_fast_len(longest + reach, real=True)))
            table[:, np.cumsum(chosen)[records.sequence_of_row[rows]] - 1, records.age[rows]] = series[:, rows]
            sums[:, :reach] += fft.irfft((np.abs(fft.rfft(table)) ** 2).sum(axis=1), width)[:, :reach]
        pairs = np.rint(sums[1])
        covariance = np.where(pairs > 0, sums[0] / pairs, np.nan)
        return covariance[1:] / covariance[0], pairs[1:]
