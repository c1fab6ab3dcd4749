"""Autocorrelations, and the cycles that they should reach past."""

import numpy as np

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.binding.base import BoundModel, Observed
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.data.records import Records
from bayes_hmm.results.lagged_sums import lagged_sums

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
    """The `autocorrelation` of one column at the lags 1 to `last`, and how many pairs each has."""
    seen = ~np.isnan(y)
    pairs = np.rint(lagged_sums(1.0 * seen, records.lengths, last))
    with np.errstate(invalid="ignore", divide="ignore"):
        sums = lagged_sums(np.where(seen, y - np.nansum(y) / seen.sum(), 0.0), records.lengths, last)
        covariance = np.where(pairs > 0, sums / pairs, np.nan)
        return covariance[1:] / covariance[0], pairs[1:]
