"""The time axis of a model in continuous time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.data.calendars import require_near
from bayes_hmm.data.records import AS_READ, Records
from bayes_hmm.data.times import duration, on_clock, read_times
from bayes_hmm.errors import DataError


@dataclass(frozen=True)
class Timeline:
    """Reads times as ages: how many `unit` have passed since a sequence's first row."""

    records: Records
    unit: Any

    @property
    def times(self) -> pd.Series:
        assert self.records.times is not None
        return self.records.times.reset_index(drop=True)

    def _origins(self, sequences: Ints) -> pd.Series:
        return self.times.iloc[self.records.starts[sequences]].reset_index(drop=True).rename(self.times.name)

    @property
    def ages(self) -> Floats:
        """The age at each row."""
        return self._ages(self.times, self.records.sequence_of_row)

    @property
    def gaps(self) -> Floats:
        """The time from each row to the next, and 0 at a sequence's last."""
        return np.where(self.records.is_last, 0.0, np.diff(self.ages, append=0.0))

    def read(self, times: pd.Series, sequences: Ints) -> Floats:
        """The ages of `sequences` at `times`. Where the time column holds dates, numbers are ages already."""
        times, dated = read_times(times), self.times.dtype.kind in "mM"
        if times.dtype.kind not in "mM":
            if AS_READ not in self.records.frame:
                require_near(times, np.abs(self.ages if dated else self.times).max())
            if dated:
                return times.to_numpy(dtype=float)
        return self._ages(on_clock(times, self.times).reset_index(drop=True), sequences)

    def _ages(self, times: pd.Series, sequences: Ints) -> Floats:
        elapsed = times - self._origins(sequences)
        if elapsed.dtype.kind != "m":
            return elapsed.to_numpy(dtype=float)
        if self.unit is None:
            raise DataError(f"Column {times.name!r} holds dates, so say what rates are per: unit='days', say.")
        return (elapsed / duration(self.unit)).to_numpy(dtype=float)

    def write(self, ages: Floats, sequences: Ints) -> pd.Series:
        """The times at which `sequences` have these ages."""
        origins = self._origins(sequences)
        if origins.dtype.kind not in "mM":
            return origins + ages
        return origins + np.rint(ages * (duration(self.unit) / pd.Timedelta(microseconds=1))).astype("m8[us]")
