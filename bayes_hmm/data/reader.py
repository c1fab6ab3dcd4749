"""Which columns a model reads, and frames that have those columns: for forecasts and for simulation."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Ints
from bayes_hmm.data.frames import find_column, folded, to_frame
from bayes_hmm.data.labels import encode, match_rows
from bayes_hmm.data.records import MAX_ROWS, Records, read_records
from bayes_hmm.data.times import Grid, read_times
from bayes_hmm.errors import DataError


@dataclass(frozen=True)
class Reader:
    """`emitted` columns are ignored on rows where the `known` column names one of the `exact` states.

    `others` are further columns that a model reads where they are present.
    """

    emitted: tuple[Hashable, ...]
    covariates: tuple[Hashable, ...]
    sequence: Hashable | None
    time: Hashable | None
    known: Hashable | None
    regular: bool = True
    grid: Grid | None = None
    exact: tuple[Any, ...] = ()
    others: tuple[Hashable, ...] = ()

    @property
    def _observed(self) -> tuple[Hashable, ...]:
        return self.emitted if self.known is None else (*self.emitted, self.known)

    @property
    def _names(self) -> list[Hashable]:
        return [n for n in (self.sequence, self.time, *self.covariates, *self._observed, *self.others) if n is not None]

    @cached_property
    def _twins(self) -> list[Hashable]:
        """Names such as t and T, which must be matched exactly lest one column be read for the other."""
        spellings = Counter(map(folded, set(self._names)))
        return [name for name in self._names if spellings[folded(name)] > 1]

    def among(self, name: Hashable, columns: Iterable[Hashable]) -> bool:
        """Whether one of the columns is the model's column `name`."""
        return name in list(columns) if name in self._twins else folded(name) in map(folded, columns)

    def frame(self, data: Any) -> pd.DataFrame:
        return to_frame(data, self._observed)

    def columns(self, records: Records) -> pd.DataFrame:
        """The part of the frame that is read, as the user gave it."""
        present = [*records.frame.columns, *records.frame.index.names]
        columns = {name: records.column(name).array for name in self._names if self.among(name, present)}
        return pd.DataFrame(columns, self.index(records))

    def read(self, data: Any) -> Records:
        frame = self.frame(data)
        if lacking := [name for name in self._twins if name not in (*frame.columns, *frame.index.names)]:
            raise DataError(f"There is no column {lacking[0]!r}. The model reads {self._twins}, so case matters.")
        records = read_records(frame, self._observed, self.sequence, self.time, regular=self.regular, grid=self.grid)
        if not self.exact or not self.emitted:
            return records
        silent = match_rows(records.column(self.known), self.exact) >= 0
        frame = records.frame.copy()
        for name in self.emitted:
            frame[name] = records.column(name).mask(silent)
        return replace(records, frame=frame)

    def read_design(self, frame: pd.DataFrame) -> tuple[Records, bool]:
        """Records in which observed columns that the frame lacks are empty, and whether all are to be drawn."""
        lacking = [name for name in self._observed if not self.among(name, frame.columns)]
        frame = frame.copy()
        for name in lacking:
            frame[name] = np.nan
        return self.read(frame), any(name in lacking for name in self.emitted or self._observed)

    def design(self, records: Records) -> dict[Hashable, Any]:
        """The columns that are not observations, in the order of the frame."""
        columns = {name: records.column(name).array for name in (self.sequence, *self.covariates) if name is not None}
        return columns | ({} if records.times is None else {self.time: records.times.array[records.positions]})

    def index(self, records: Records) -> pd.Index:
        """The frame's row labels, unless they are among the columns."""
        index = records.frame.index
        taken = {self.sequence, self.time, *self.covariates, *self._observed} - {None}
        return pd.RangeIndex(len(index)) if taken & set(index.names) else index

    def blank(self, n: Any) -> pd.DataFrame:
        """One sequence of n rows, or several if n lists their lengths, one step or one unit of time apart."""
        lengths = np.atleast_1d(n)
        if lengths.dtype.kind not in "iu" or lengths.min() < 1 or lengths.sum() > MAX_ROWS:
            raise ValueError(f"n must be a number of rows from 1 to {MAX_ROWS:,}, or a list of them, not {n!r}.")
        if needed := [name for name in self.covariates if name != self.sequence]:
            raise DataError(f"The model needs {needed} on every row, so pass like=, a frame that has them.")
        if len(lengths) > 1 and self.sequence is None:
            raise ValueError("Several sequences need a model with a sequence= column.")
        frame = pd.DataFrame(index=pd.RangeIndex(lengths.sum()))
        if self.sequence is not None:
            frame[self.sequence] = np.repeat(np.arange(len(lengths)), lengths)
        if self.time is not None:
            steps = np.concatenate([np.arange(length) for length in lengths])
            grid = self.grid or Grid("number", 1.0)
            origin = 0 if grid.scale == "number" else pd.Timestamp("2000-01-01")
            frame[self.time] = grid.advance(pd.Series(origin, index=frame.index), steps)
        return frame

    def extend(self, table: pd.DataFrame, records: Records, steps: int | None, future: Any) -> tuple[Records, Ints]:
        """The history `table` with the coming rows added, and those rows as (sequences, steps).

        `future` has the same rows for all sequences, or names the sequence of each. A covariate that it
        leaves out is carried forward if it never changes within a sequence.
        """
        n_sequences = len(records.lengths)
        coming, owner = self._coming(records, steps, future)
        counts = np.bincount(owner, minlength=n_sequences)
        if np.ptp(counts) or steps not in (None, counts[0]):
            raise DataError(f"future must have {steps or 'equally many'} rows for each sequence, but has {counts[:9]}.")
        last = table.iloc[records.frame_rows[records.is_last][owner]].reset_index(drop=True)
        added = pd.DataFrame(index=last.index)
        for name in self.covariates:
            if self.among(name, coming.columns):
                added[name] = find_column(coming, name).array
            elif table[name].groupby(records.sequence_of_row[records.positions]).nunique().max() <= 1:
                added[name] = last[name]
            elif name != self.time:
                raise DataError(f"A forecast needs the coming values of {name!r}: pass them in future=.")
        if self.sequence is not None:
            added[self.sequence] = last[self.sequence]
        if self.time is not None:
            added[self.time] = self._coming_times(records, last[self.time], coming, owner)
        extended = replace(self, grid=records.grid).read(pd.concat([table, added], ignore_index=True))
        rows = np.arange(extended.n_rows)[extended.positions][len(table) :]
        return extended, np.sort(rows).reshape(n_sequences, -1)

    def _coming(self, records: Records, steps: int | None, future: Any) -> tuple[pd.DataFrame, Ints]:
        """The rows of `future` for all sequences, and the sequence of each."""
        if future is None and not (
            isinstance(steps, int | np.integer) and 1 <= steps <= MAX_ROWS // len(records.lengths)
        ):
            raise ValueError(
                f"steps must be a whole number from 1, for at most {MAX_ROWS:,} rows in all, not {steps!r}."
            )
        named = self.covariates if self.regular else (self.time, *self.covariates)
        coming = pd.DataFrame(index=pd.RangeIndex(steps or 0)) if future is None else to_frame(future, named)
        if self.sequence is not None and self.among(self.sequence, coming.columns):
            owner = encode(find_column(coming, self.sequence), records.sequences.tolist(), "It has no history in data.")
            return coming[owner >= 0], owner[owner >= 0]
        n = len(records.lengths)
        return coming.iloc[np.tile(np.arange(len(coming)), n)], np.repeat(np.arange(n), len(coming))

    def _coming_times(self, records: Records, last: pd.Series, coming: pd.DataFrame, owner: Ints) -> Any:
        if self.among(self.time, coming.columns):
            times = read_times(find_column(coming, self.time)).reset_index(drop=True)
            if (times <= last).any():
                raise DataError(
                    f"The times in future are on the data's clock, so they must be later than each sequence's last, "
                    f"which can be {last.max()}. Name the sequence of each row to give it its own times."
                )
            return times
        if records.grid is None:
            raise DataError(f"A forecast needs the coming times: pass future= with a column {self.time!r}.")
        return records.grid.advance(last, pd.Series(owner).groupby(owner).cumcount().to_numpy() + 1)
