"""The clock of a model in continuous time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.data.records import Records
from bayes_hmm.data.times import duration, read_times
from bayes_hmm.errors import DataError


@dataclass(frozen=True)
class Clock:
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
        return self.read(self.times, self.records.sequence_of_row)

    @property
    def gaps(self) -> Floats:
        """The time from each row to the next, and 0 at a sequence's last."""
        return np.where(self.records.is_last, 0.0, np.diff(self.ages, append=0.0))

    def read(self, times: pd.Series, sequences: Ints) -> Floats:
        """The ages of `sequences` at `times`. Where the time column holds dates, numbers are ages already."""
        times, origins = read_times(times).reset_index(drop=True), self._origins(sequences)
        if times.dtype.kind not in "mM":
            return (times if origins.dtype.kind in "mM" else times - origins).to_numpy(dtype=float)
        if times.dtype.kind != origins.dtype.kind:
            raise DataError(f"{times.name!r} must hold numbers, or the kind of time that {origins.name!r} holds.")
        if self.unit is None:
            raise DataError(f"Column {times.name!r} holds dates, so say what rates are per: unit='days', say.")
        if times.dtype.kind == "M" and times.dt.tz is None:
            times = times.dt.tz_localize(origins.dt.tz)
        return ((times - origins) / duration(self.unit)).to_numpy(dtype=float)

    def write(self, ages: Floats, sequences: Ints) -> pd.Series:
        """The times at which `sequences` have these ages."""
        origins = self._origins(sequences)
        if origins.dtype.kind not in "mM":
            return origins + ages
        return origins + np.rint(ages * (duration(self.unit) / pd.Timedelta(microseconds=1))).astype("m8[us]")
