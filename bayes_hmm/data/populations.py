"""Frames of covariates that results follow through time, or average over."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arguments import is_list, naming
from bayes_hmm.arrays import Array, Floats, Ints
from bayes_hmm.data.frames import column_names, find_column, numbers, refuse, to_frame
from bayes_hmm.data.labels import factorize
from bayes_hmm.data.reader import Reader
from bayes_hmm.data.records import Records, read_records
from bayes_hmm.data.weights import read_weights
from bayes_hmm.errors import DataError


def distinct(table: pd.DataFrame, kind: Ints) -> tuple[Ints, Ints]:
    """The first of each set of rows that agree in all columns and in `kind`, and each row's set."""
    place = pd.factorize(kind)[0]
    for _, column in table.items():
        codes, labels = pd.factorize(column, use_na_sentinel=False)
        place = pd.factorize(place * len(labels) + codes)[0]
    return np.unique(place, return_index=True)[1], place


def _read(reader: Reader, frame: pd.DataFrame, sequence: Any, wanted: Sequence[Hashable]) -> Records:
    """The rows in the order of time, if they have times, with the empty cells of clocks worked out."""
    timed = reader.time is not None and reader.among(reader.time, column_names(frame))
    records = read_records(
        frame, (), sequence, reader.time if timed else None, regular=reader.regular, grid=reader.grid
    )
    running = {name: clock for name, clock in reader.clocks.running.items() if name in wanted}
    return replace(reader.clocks, running=running).filled(records) if timed or reader.regular else records


def _columns(records: Records, names: Sequence[Hashable], rows: Ints) -> pd.DataFrame:
    """Some rows of the records, under the caller's labels."""
    columns = {name: records.cells(name, rows) for name in names}
    return pd.DataFrame(columns, records.frame.index[records.frame_rows[rows]])


@dataclass(frozen=True)
class Paths:
    """Covariates through time. `table` has the rows of all paths, which begin at the times `begins`.

    `row` (paths, times) says which of them is in force from each of the `times` at which any path changes.
    """

    table: pd.DataFrame
    begins: Floats
    times: Floats
    row: Ints
    labels: Array | None = None

    @classmethod
    def none(cls) -> Paths:
        return cls(pd.DataFrame(index=[0]), np.zeros(1), np.zeros(1), np.zeros((1, 1), dtype=np.int64))

    @property
    def count(self) -> int:
        return len(self.row)

    def at(self, paths: Ints, elapsed: Floats) -> tuple[pd.DataFrame, Floats]:
        """The row in force on each path after each time, and for how long it has been so."""
        rows = self.row[paths, np.searchsorted(self.times, elapsed, side="right") - 1]
        return self.table.iloc[rows].reset_index(drop=True), elapsed - self.begins[rows]


def _read_path(reader: Reader, path: Any, wanted: Sequence[Hashable]) -> tuple[pd.DataFrame, Floats]:
    frame = to_frame(path, ())
    names = column_names(frame)
    if not (given := [name for name in wanted if reader.among(name, names)]):
        raise DataError(f"It has none of the covariates that this result depends on, which are {list(wanted)}.")
    if not reader.regular and not reader.among(reader.time, names):
        raise DataError(f"It needs the time column {reader.time!r}, to say when each row's covariates begin.")
    if several := [name for name in reader.ids_in(frame) if find_column(frame, name).nunique() > 1]:
        raise DataError(
            f"It has several values of {several[0]!r}. Give one sequence, or a dict with a frame for each path."
        )
    records = _read(reader, frame, None, given)
    if records.n_rows > len(frame):
        raise DataError("It skips a step, and needs the covariates of every step.")
    table = _columns(records, given, np.arange(records.n_rows))
    for _, column in table.items():
        refuse(column, column.isna(), "is missing", "Give it a value: .ffill() carries the last one on.")
    return table, reader.clocks.elapsed(records)


def read_paths(reader: Reader, path: Any, wanted: Sequence[Hashable]) -> Paths:
    """One frame, or a dict of frames by label."""
    if path is None:
        return Paths.none()
    several = isinstance(path, dict) and path and all(isinstance(p, Mapping) or _is_frame(p) for p in path.values())
    with naming("path"):
        tables, begins = zip(
            *(_read_path(reader, p, wanted) for p in (path.values() if several else [path])), strict=True
        )
        if len(kinds := {tuple(table.columns) for table in tables}) > 1:
            raise DataError(f"All paths must give the same covariates, but they give {sorted(map(list, kinds))}.")
    times, firsts = np.unique(np.concatenate(begins)), np.cumsum([0, *map(len, begins)])
    row = np.array(
        [first + np.searchsorted(own, times, "right") - 1 for first, own in zip(firsts, begins, strict=False)]
    )
    labels = pd.Index(list(path), tupleize_cols=False).to_numpy() if several else None
    return Paths(pd.concat(tables, ignore_index=True), np.concatenate(begins), times, row, labels)


def _is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns")


@dataclass(frozen=True)
class Population:
    """Distinct members as `rows`, each with its `group` and its share of that group's weight."""

    rows: pd.DataFrame
    group: Ints
    weights: Floats
    labels: Array | None = None
    description: str = ""
    title: str = ""

    @property
    def count(self) -> int:
        return 1 if self.labels is None else len(self.labels)


def _groups(table: pd.DataFrame) -> tuple[Ints, Array]:
    """Each row's group, and the groups' labels in order. Those of several columns are joined by commas."""
    codes, levels = zip(*(factorize(column) for _, column in table.items()), strict=True)
    for own, (_, column) in zip(codes, table.items(), strict=True):
        refuse(column, own < 0, "names no group", "Fill it in, or drop the row.")
    found, group = np.unique(codes, axis=1, return_inverse=True)
    labels = [own[places] for own, places in zip(levels, found, strict=True)]
    joined = [", ".join(map(str, parts)) for parts in zip(*labels, strict=True)]
    return group, np.asarray(labels[0] if len(labels) == 1 else joined)


def read_population(
    reader: Reader, over: Any, by: Any, wanted: Sequence[Hashable], carried: Sequence[Hashable]
) -> Population:
    """Each sequence by its first row or, without all of its ids, each row. `carried` columns may have gaps."""
    if over is None:
        if by is not None:
            raise ValueError("by names columns of the frame to average over, so give over= too.")
        return Population(pd.DataFrame(index=[0]), np.zeros(1, dtype=np.int64), np.ones(1))
    by = [] if by is None else list(dict.fromkeys(by)) if is_list(by) and not isinstance(by, tuple) else [by]
    with naming("over"):
        frame = to_frame(over, ())
        given = [name for name in dict.fromkeys([*wanted, *carried]) if reader.among(name, column_names(frame))]
        if sequences := 0 < len(reader.ids) == len(reader.ids_in(frame)):
            records = _read(reader, frame, reader.sequence, given)
        else:
            records = Records(frame, None, np.ones(len(frame), dtype=np.int64), frame.index)
        members = "sequence" if sequences else "row"
        table, weights = _columns(records, given, records.starts), np.ones(len(records.lengths))
        for name in (name for name in wanted if name in table):
            remedy = f"Each {members} needs it{' on its first row' * sequences}: fill it in, or leave those out."
            refuse(table[name], table[name].isna(), "is missing", remedy)
            if name in reader.clocks.running:
                table[name] = numbers(table[name])
        if weighted := reader.has(reader.weights, records):
            weights = read_weights(records, reader.weights)
    with naming("by"):
        group, labels = _groups(_columns(records, by, records.starts)) if by else (np.zeros(len(table), int), None)
    first, place = distinct(table, group)
    shares = np.bincount(place, weights / np.bincount(group, weights)[group])
    description = f"{len(table):,} {members}{'s' * (len(table) > 1)}{f', weighted by {reader.weights}' * weighted}"
    description += f", by {' and '.join(map(str, by))}" if by else ""
    return Population(table.iloc[first], group[first], shares, labels, description, ", ".join(map(str, by)))
