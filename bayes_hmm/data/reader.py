"""Which columns a model reads, and frames that have those columns: for forecasts and for simulation."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import is_list
from bayes_hmm.arrays import Ints
from bayes_hmm.data.calendars import require_counts, require_near
from bayes_hmm.data.clocks import Clocks
from bayes_hmm.data.frames import as_dataset, column_names, detached, find_column, folded, no_column, to_frame
from bayes_hmm.data.ids import id_columns, read_ids, rows_by_sequence
from bayes_hmm.data.labels import match_rows
from bayes_hmm.data.records import AS_READ, MAX_ROWS, Records, as_read, read_records, require_lengths
from bayes_hmm.data.times import Grid, on_clock, read_times
from bayes_hmm.errors import DataError


@dataclass(frozen=True)
class Reader:
    """`emitted` columns are ignored on rows where the `known` column names one of the `exact` states.

    `weights` and the `others` are further columns that a model reads where they are present.
    """

    emitted: tuple[Hashable, ...]
    covariates: tuple[Hashable, ...]
    sequence: Hashable | Sequence[Hashable] | None
    time: Hashable | None
    known: Hashable | None
    regular: bool = True
    grid: Grid | None = None
    exact: tuple[Any, ...] = ()
    others: tuple[Hashable, ...] = ()
    weights: Hashable | None = None
    clocks: Clocks = field(default_factory=Clocks)

    @property
    def ids(self) -> tuple[Hashable, ...]:
        """The columns that together say which sequence a row belongs to."""
        return id_columns(self.sequence)

    def ids_in(self, frame: pd.DataFrame) -> list[Hashable]:
        return [name for name in self.ids if self.among(name, column_names(frame))]

    @property
    def _observed(self) -> tuple[Hashable, ...]:
        return self.emitted if self.known is None else (*self.emitted, self.known)

    @property
    def _names(self) -> list[Hashable]:
        names = *self.ids, self.time, *self.covariates, *self._observed, *self.others, self.weights
        return [name for name in names if name is not None]

    @cached_property
    def _twins(self) -> list[Hashable]:
        """Names such as t and T, which must be matched exactly lest one column be read for the other."""
        spellings = Counter(map(folded, set(self._names)))
        return [name for name in self._names if spellings[folded(name)] > 1]

    def among(self, name: Hashable, columns: Iterable[Hashable]) -> bool:
        """Whether one of the columns is the model's column `name`."""
        return name in list(columns) if name in self._twins else folded(name) in map(folded, columns)

    def has(self, name: Hashable | None, records: Records) -> bool:
        """Whether the model names a column that it can do without, and the records have it."""
        return name is not None and self.among(name, column_names(records.frame))

    def frame(self, data: Any) -> pd.DataFrame:
        return self._frame(data, self._observed)

    def _frame(self, data: Any, bare: tuple[Hashable, ...]) -> pd.DataFrame:
        """`bare` names the columns of an array. The rows of a dataset span the dimensions of what the model reads."""
        if not isinstance(data := as_dataset(data, bare), xr.Dataset):
            return to_frame(data, bare)
        read = [
            data[found] for found in (*data.variables, *data.dims) if any(self.among(n, [found]) for n in self._names)
        ]
        if dims := {dim for variable in read for dim in variable.dims}:
            data = data.drop_dims([dim for dim in data.dims if dim not in dims])
        frame = to_frame(data, bare)
        long = [dim for dim, size in data.sizes.items() if size > 1]
        if len(long) > 1 and self.time is None:
            series = read_ids(frame, self.ids_in(frame)).codes
            along = pd.DataFrame({dim: frame.index.get_level_values(dim) for dim in long}).groupby(series).nunique()
            if ((along > 1).sum(axis=1) > 1).any():
                raise DataError(
                    f"The data have the dimensions {long}, so they are several series. Name the dimension that tells "
                    "them apart with sequence=, or select one series."
                )
        return frame

    def columns(self, records: Records) -> pd.DataFrame:
        """The part of the frame that is read, which is read the same way again, whole or in part."""
        present = column_names(records.frame)
        columns = {name: records.column(name).array for name in self._names if self.among(name, present)}
        if records.times is not None and self.time not in self.covariates:
            columns[self.time] = records.times.array[records.positions]
        table = pd.DataFrame(columns, self.index(records))
        return as_read(table) if AS_READ in records.frame or table.isna().all(axis=1).any() else table

    def read(self, data: Any) -> Records:
        frame = detached(self.frame(data), self._names)
        if lacking := [name for name in self._twins if name not in column_names(frame)]:
            raise DataError(f"There is no column {lacking[0]!r}. The model reads {self._twins}, so case matters.")
        records = read_records(frame, self._observed, self.sequence, self.time, regular=self.regular, grid=self.grid)
        records = self.clocks.filled(records)
        if not self.exact or not self.emitted:
            return records
        silent = match_rows(records.column(self.known), self.exact) >= 0
        frame = records.frame.copy(deep=False)
        for name in self.emitted:
            frame[name] = records.column(name).mask(silent)
        return replace(records, frame=frame)

    def read_design(self, frame: pd.DataFrame) -> tuple[Records, bool]:
        """Records, and whether they are a design: a frame with none of the emitted columns, which are left empty."""
        lacking = [name for name in self._observed if not self.among(name, column_names(frame))]
        if not set(self.emitted or self._observed) <= set(lacking):
            return self.read(frame), False
        self._require_spelling(frame, lacking)
        frame = frame.copy(deep=False)
        for name in lacking:
            frame[name] = np.nan
        return self.read(frame), True

    def _require_spelling(self, frame: pd.DataFrame, optional: Iterable[Hashable]) -> None:
        """Refuse to do without a column if another has nearly its name, or if nothing in the frame would be read."""
        present = column_names(frame)
        unread = [folded(found) for found in present if not any(self.among(n, [found]) for n in self._names)]
        unrelated = len(unread) == len(present) and len(frame.columns) > 0
        for name in optional:
            if not self.among(name, present) and (unrelated or get_close_matches(folded(name), unread, cutoff=0.8)):
                raise no_column(name, present, "; or, to do without it, drop the columns that the model does not read")

    def design(self, records: Records) -> dict[Hashable, Any]:
        """The columns that are not observations, in the order of the frame."""
        columns = {name: records.column(name).array for name in (*self.ids, *self.covariates)}
        columns |= {name: values[records.positions] for name, values in records.filled.items()}
        optional = (name for name in (*self.others, self.weights) if self.has(name, records))
        columns |= {name: records.column(name).array for name in optional if name not in columns}
        if AS_READ in records.frame and records.times is not None and records.times.dtype.kind not in "mM":
            columns[AS_READ] = records.frame[AS_READ].array
        return columns | ({} if records.times is None else {self.time: records.times.array[records.positions]})

    def index(self, records: Records) -> pd.Index:
        """The frame's row labels, unless they are among the columns."""
        index = records.frame.index
        taken = {*self.ids, self.time, *self.covariates, *self._observed} - {None}
        return pd.RangeIndex(len(index)) if taken & set(index.names) else index

    def blank(self, n: Any) -> pd.DataFrame:
        """One sequence of n rows, or several if n lists their lengths, one step or one unit of time apart."""
        lengths = require_lengths(n)
        if needed := [name for name in self.covariates if name not in (*self.ids[:1], self.time)]:
            raise DataError(f"The model needs {needed} on every row, so pass like=, a frame that has them.")
        if len(lengths) > 1 and not self.ids:
            raise ValueError("Several sequences need a model with a sequence= column.")
        frame = pd.DataFrame(index=pd.RangeIndex(lengths.sum()))
        for place, name in enumerate(self.ids):
            frame[name] = 0 if place else np.repeat(np.arange(len(lengths)), lengths)
        if self.time is not None:
            steps = np.concatenate([np.arange(length) for length in lengths])
            grid = self.grid or Grid("number", 1.0)
            origin = 0 if grid.scale == "number" else pd.Timestamp("2000-01-01")
            frame[self.time] = grid.advance(pd.Series(origin, index=frame.index), steps)
        return frame

    def extend(self, table: pd.DataFrame, records: Records, steps: int | None, future: Any) -> tuple[Records, Ints]:
        """The history `table` with the coming rows added, and those rows as (sequences, steps).

        `future` has the same rows for all sequences, or names those of each by any of the `ids`. A covariate that it
        leaves out runs on if it is a clock, and is carried forward if it never changes within a sequence.
        """
        n_sequences = len(records.lengths)
        coming, owner = self._coming(records, steps, future)
        counts = np.bincount(owner, minlength=n_sequences)
        if np.ptp(counts) or steps not in (None, counts[0]):
            raise DataError(f"future must have {steps or 'equally many'} rows for each sequence, but has {counts[:9]}.")
        last = table.iloc[records.frame_rows[records.is_last][owner]].reset_index(drop=True)
        added = pd.DataFrame(index=last.index)
        for name in self.covariates:
            if self.among(name, column_names(coming)):
                added[name] = find_column(coming, name).array
            elif name in self.clocks.running and not self.clocks.running[str(name)].restarts:
                added[name] = np.nan
            elif table[name].groupby(records.sequence_of_row[records.positions]).nunique().max() <= 1:
                added[name] = last[name]
            elif name != self.time:
                raise DataError(f"A forecast needs the coming values of {name!r}: pass them in future=.")
        for name in self.ids:
            added[name] = last[name]
        if self.time is not None:
            added[self.time] = self._coming_times(records, last[self.time], coming, owner)
        extended = replace(self, grid=records.grid).read(as_read(pd.concat([table, added], ignore_index=True)))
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
        named = named[:1] if not self.regular and is_list(future) and np.ndim(future) == 1 else named
        coming = pd.DataFrame(index=pd.RangeIndex(steps or 0)) if future is None else self._frame(future, named)
        self._require_spelling(coming, [n for n in (self.time, *self.covariates, *self.ids) if n is not None])
        if ids := self.ids_in(coming):
            known = pd.DataFrame({ids[0]: records.sequences}) if records.parts is None else records.parts
            rows, owner = rows_by_sequence(coming, ids, known)
            return coming.iloc[rows], owner
        n = len(records.lengths)
        return coming.iloc[np.tile(np.arange(len(coming)), n)], np.repeat(np.arange(n), len(coming))

    def _coming_times(self, records: Records, last: pd.Series, coming: pd.DataFrame, owner: Ints) -> Any:
        if self.among(self.time, column_names(coming)):
            assert records.times is not None
            times = on_clock(read_times(find_column(coming, self.time), owner), last)
            if times.dtype.kind not in "mM" and AS_READ not in records.frame:
                require_near(times, records.times.abs().max())
                require_counts(times, records.times.to_numpy()[records.frame_rows >= 0])
            times = times.reset_index(drop=True)
            if (times <= last).any():
                raise DataError(
                    f"The times in future are on the data's clock, so they must be later than each sequence's last, "
                    f"which can be {last.max()}. Name the sequence of each row to give it its own times."
                )
            return times
        if records.grid is None:
            raise DataError(f"A forecast needs the coming times: pass future= with a column {self.time!r}.")
        return records.grid.advance(last, pd.Series(owner).groupby(owner).cumcount().to_numpy() + 1)
