"""A frame's rows put in the order that the algorithms need: sequence by sequence, in time."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Array, Bools, Floats, Ints
from bayes_hmm.data.calendars import require_counts, require_no_restart
from bayes_hmm.data.frames import find_column, folded, numbers, refuse, to_frame
from bayes_hmm.data.ids import id_columns, read_ids
from bayes_hmm.data.labels import encode
from bayes_hmm.data.times import Grid, count_steps, read_times, require_digits
from bayes_hmm.errors import DataError, ImpossibleRow

MAX_ROWS = 50_000_000
HIDDEN_STATE = "hidden_state"
AS_READ = "taken as read"
"""A column that marks a table of the package's own: none of its rows is a blank line, and its numbers are counts."""


@dataclass(frozen=True)
class Records:
    """Concatenated sequences. A step that a regular series skipped is a row of its own, with nothing in it.

    `order[t]` is the row of `frame` that stands at row t, or -1 for a skipped step; None means all in order.
    `filled` has the clocks with empty cells, in order and with those cells worked out. If several columns name the
    sequences, `parts` has their values by each sequence's label.
    """

    frame: pd.DataFrame
    order: Ints | None
    lengths: Ints
    sequences: pd.Index
    times: pd.Series | None = None
    grid: Grid | None = None
    filled: Mapping[Any, Floats] = field(default_factory=dict)
    parts: pd.DataFrame | None = None

    @cached_property
    def n_rows(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def sequence_of_row(self) -> Ints:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def age(self) -> Ints:
        """How many rows of its sequence come before each row."""
        return np.arange(self.n_rows) - self.starts[self.sequence_of_row]

    @cached_property
    def is_last(self) -> Bools:
        return self.age == self.lengths[self.sequence_of_row] - 1

    @cached_property
    def positions(self) -> Ints | slice:
        """Indexes anything that has one entry a row so that it follows the rows of `frame`."""
        if self.order is None:
            return slice(None)
        positions = np.empty(len(self.frame), dtype=np.int64)
        positions[self.order[self.order >= 0]] = np.flatnonzero(self.order >= 0)
        return positions

    @property
    def frame_rows(self) -> Ints:
        """`order`, spelled out if all rows are in order."""
        return np.arange(self.n_rows) if self.order is None else self.order

    def after(self, history: Records) -> Bools:
        """The rows that come after `history`, which these records continue."""
        return self.age >= history.lengths[self.sequence_of_row]

    def arrange(self, values: Array, missing: Any) -> Array:
        """Values that follow the rows of `frame`, put in order."""
        return values if self.order is None else np.append(values, missing)[self.order]

    def column(self, name: Hashable) -> pd.Series:
        """A column in the order of `frame`, so that errors can name the caller's rows."""
        return find_column(self.frame, name)

    def numbers(self, name: Hashable) -> Floats:
        return self.filled[name] if name in self.filled else self.arrange(numbers(self.column(name)), np.nan)

    def cells(self, name: Hashable, rows: Ints) -> Any:
        """A column at these rows, in its own type. A clock has its empty cells worked out."""
        return self.filled[name][rows] if name in self.filled else self.column(name).array[self.frame_rows[rows]]

    def codes(self, name: Hashable, labels: Sequence[Any], remedy: str) -> Floats:
        """Each row's place among `labels`, with NaN where it is missing. `labels.decode` is the inverse."""
        codes = encode(self.column(name), labels, remedy)
        return self.arrange(np.where(codes < 0, np.nan, codes), np.nan)

    def describe(self, row: int) -> str:
        """A row as the caller knows it."""
        if self.order is not None and self.order[row] < 0:
            return f"the step skipped after {self.describe(int(np.flatnonzero(self.order[:row] >= 0)[-1]))}"
        source = row if self.order is None else self.order[row]
        within = f" (sequence {self.sequences[self.sequence_of_row[row]]})" if len(self.lengths) > 1 else ""
        return f"row {self.frame.index[source]}{within}"


@contextmanager
def naming_rows(records: Records) -> Iterator[None]:
    """Report impossible data by the caller's own row."""
    try:
        yield
    except ImpossibleRow as error:
        raise DataError(
            f"The data are impossible under the model at {records.describe(error.row)}: no state can be reached "
            "there that could give this row. Check it against allowed, known, initial and any fixed values."
        ) from None


def require_lengths(n: Any) -> Ints:
    """The lengths of the sequences to simulate, from one number or a list."""
    lengths = np.atleast_1d(n)
    if lengths.dtype.kind not in "iu" or lengths.ndim > 1 or lengths.min() < 1 or lengths.sum() > MAX_ROWS:
        raise ValueError(f"n must be a number of rows from 1 to {MAX_ROWS:,}, or a list of them, not {n!r}.")
    return lengths


def as_read(table: pd.DataFrame) -> pd.DataFrame:
    """The table, marked as one whose rows and times have been accepted before."""
    return table.assign(**{AS_READ: True})


def without_blank_rows(frame: pd.DataFrame, observed: Sequence[Hashable], placed: bool) -> pd.DataFrame:
    """Drop rows with nothing in them, unless they can only be missing observations."""
    modelled = {*map(folded, observed), HIDDEN_STATE}
    labelled = any(folded(name) not in modelled for name in frame.columns)
    if not placed and not (labelled and isinstance(frame.index, pd.RangeIndex)):
        return frame
    if frame.shape[1] == 0 or frame.iloc[:, 0].notna().all():
        return frame
    filled = frame.notna().any(axis=1).to_numpy()
    inside = ~filled & np.logical_or.accumulate(filled) & np.logical_or.accumulate(filled[::-1])[::-1]
    if inside.any() and not placed:
        raise DataError(
            f"Row {frame.index[np.argmax(inside)]} is empty in every column. If it is a blank line, drop it with "
            ".dropna(how='all'). If it is a missing observation, name the time column with time=, or pass only "
            "the modelled columns."
        )
    return to_frame(frame[filled], observed)


def time_column(frame: pd.DataFrame, time: Hashable, codes: Ints) -> pd.Series:
    """The times of rows in the sequences `codes`. Numbers are refused if they do not measure time."""
    times = read_times(find_column(frame, time), codes)
    if times.dtype.kind not in "mM" and AS_READ not in frame:
        require_digits(times)
        require_counts(times)
        require_no_restart(times, codes)
    return times


def require_few_skipped(times: pd.Series, steps: Array) -> None:
    """Refuse sorted times that lie so many `steps` after one another that filling them in would be a mistake."""
    too_long = np.cumsum(steps) > min(MAX_ROWS, 1_000_000 + 100 * len(steps))
    problem = f"would take the series, with its skipped steps, to {steps.sum():,.0f} rows"
    refuse(
        times,
        too_long & (steps.sum() > len(steps)),
        problem,
        "Check the time, or start a new sequence at long gaps.",
    )


def read_records(
    data: Any,
    observed: Sequence[Hashable],
    sequence: Hashable | Sequence[Hashable] | None = None,
    time: Hashable | None = None,
    *,
    regular: bool = True,
    grid: Grid | None = None,
) -> Records:
    """Split rows by `sequence` and sort them by `time`. If `regular`, times must lie on a grid."""
    frame, ids = to_frame(data, observed), id_columns(sequence)
    placed = any(name is not None and name not in frame.index.names for name in (*ids, time))
    frame = without_blank_rows(frame, observed, placed)
    if not ids and time is None:
        return Records(frame, None, np.array([len(frame)]), pd.RangeIndex(1), grid=grid)
    codes, sequences, parts = read_ids(frame, ids)
    if time is None:
        return Records(frame, np.argsort(codes, kind="stable"), np.bincount(codes), sequences, grid=grid, parts=parts)

    times = time_column(frame, time, codes)
    ranks = times.astype("int64").to_numpy() if times.dtype.kind in "mM" else times.to_numpy()
    order = np.lexsort((ranks, codes))
    times, codes = times.iloc[order], codes[order]
    opens = np.diff(codes, prepend=-1) != 0
    remedy = "Drop or merge the repeated row" + ("." if ids else ", or name the sequences with sequence=.")
    remedy += "" if regular else " If it dates an event, move the earlier of the two back a little instead."
    refuse(times, ~opens & np.append(False, np.diff(ranks[order]) == 0), "occurs twice in one sequence", remedy)
    if not regular:
        return Records(frame, order, np.bincount(codes), sequences, times, parts=parts)

    steps, grid = count_steps(times, opens, grid)
    require_few_skipped(times, steps)
    if grid is not None and steps.max() > 1:
        spans = np.append(steps[1:], 1)
        later = np.arange(spans.sum()) - np.repeat(np.cumsum(spans) - spans, spans)
        order = np.where(later == 0, np.repeat(order, spans), -1)
        times = grid.advance(times.repeat(spans), later).rename(time)
    return Records(frame, order, np.bincount(codes, steps).astype(np.int64), sequences, times, grid, parts=parts)
