"""Filtering as the data arrive, one row at a time."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from bayes_hmm.arrays import STATE, Bools, Floats
from bayes_hmm.binding.base import Observed, Values
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.chains.base import HiddenChain
from bayes_hmm.data.calendars import require_counts
from bayes_hmm.data.frames import find_column, has_lost_digits
from bayes_hmm.data.ids import as_label, read_ids
from bayes_hmm.data.labels import match_rows
from bayes_hmm.data.records import AS_READ, as_read, naming_rows
from bayes_hmm.data.times import on_clock, read_times, require_digits
from bayes_hmm.errors import DataError
from bayes_hmm.results.draws import Draws, check_size

_RECENT = 200
"""How many of the latest times are kept, to tell counts from numbers that spell a calendar or a clock."""


def _recent(times: pd.Series) -> pd.Series:
    return times.drop_duplicates().sort_values().iloc[-_RECENT:]


@dataclass(frozen=True)
class _Track:
    """One sequence: the latest rows, which the next row's lags and move need, and log weights (draws, states, ages).

    `limit` is the number of ages that are kept for a dwell distribution with no maximum.
    """

    rows: list[dict[Hashable, Any]]
    weights: Floats
    limit: int


class OnlineFilter:
    """Keeps the probability of each state up to date as rows arrive, for every sequence. `Fit.online` makes one.

    An update gives what `Fit.filter` gives for that row, and takes the same time however many rows came before. In an
    `HSMM` the time follows the greatest length that the current episode may have reached. A group that the fit has
    not seen is the exception: all its rows so far inform its effects, so they are kept, and the time grows with them.
    """

    def __init__(self, draws: Draws, history: Observed | None, new_groups: Callable[..., Any]) -> None:
        """`new_groups` makes, from the draws and the reader, what follows the sequences of groups that are new."""
        if not isinstance(bound := draws.bound, BoundParts):
            raise TypeError("Online filtering needs an HMM, HSMM or CTHMM, and not a model written in PyMC.")
        self._bound, self._draws = bound, [draws[number] for number in range(len(draws))]
        reader = bound.reader
        self._reader = reader if history is None else replace(reader, grid=history.records.grid)
        if reader.time is not None and reader.regular and self._reader.grid is None:
            raise DataError("The time between rows is not known yet. Give the model step=, or pass some history.")
        self._timing = getattr(bound.dynamics, "timing", None)
        named = (*reader.ids, reader.time, *reader.emitted, *reader.covariates, reader.known, self._timing)
        self._columns = list(dict.fromkeys(name for name in named if name is not None))
        designs = [design for name, design in bound.designs.items() if name != "initial"]
        ongoing = {*reader.ids, reader.time, *(name for design in designs for name in design.formula.columns)}
        ongoing |= {name for stream in bound.streams for name in stream.family.extra_columns}
        self._opening = [name for name in reader.covariates if name not in ongoing]  # read at a first row only
        self._kept = max([1, *(stream.family.ar for stream in bound.streams)])
        self._tracks: dict[Any, _Track] = {}
        self._count = 0
        self._times: pd.Series | None = None
        self._accepted = history is not None and AS_READ in history.records.frame
        self._new_groups = new_groups(draws, self._reader)
        if history is not None:
            self._take(history)

    def _take(self, history: Observed) -> None:
        records = history.records
        weights, limit = self._weights(history, None, 0)
        places = np.arange(records.n_rows)[records.positions]
        owners = records.sequence_of_row[np.sort(places)]
        table = self._bound.table(history)[self._columns].iloc[np.argsort(places)].reset_index(drop=True)
        table[self._opening] = table[self._opening].groupby(owners).transform("first")
        kept = self._needed(history)[np.sort(places)] | (table.groupby(owners).cumcount(ascending=False) < self._kept)
        rows, ends = table[kept].to_dict("records"), np.cumsum(np.bincount(owners[kept]))
        for number, (label, start, end) in enumerate(zip(records.sequences.tolist(), [0, *ends], ends, strict=False)):
            self._tracks[label] = _Track(rows[start:end], weights[:, number], limit)
        self._count = len(table)
        if history.new_groups:
            self._new_groups.take(history, table, np.sort(places))
        if records.times is not None:
            self._times = _recent(table[self._reader.time])

    def _needed(self, observed: Observed) -> Bools:
        """The earlier rows that say how a later one is dated: those that tell of the state, since one last named it."""
        if (known := self._bound.known) is None or not getattr(self._bound.dynamics, "subdivided", False):
            return np.zeros(observed.records.n_rows, dtype=bool)
        records, values = observed.records, observed.values[known.column]
        named = np.maximum.reduceat(np.where(values < len(self._bound.states), records.age, 0), records.starts)
        return ~np.isnan(values) & (records.age >= named[records.sequence_of_row])  # type: ignore[no-any-return]

    def _weights(self, observed: Observed, track: _Track | None, done: int) -> tuple[Floats, int]:
        """Log weights (draws, sequences, states, ages) at the last rows, and the age limit that they needed."""

        def run(evaluate: Callable[[Values], tuple[HiddenChain, Floats]]) -> Floats:
            weights: list[Floats] = []
            with naming_rows(observed.records):
                for number, draw in enumerate(self._draws):
                    chain, log_emission = evaluate(draw)
                    weights.append(chain.last_log_filter(log_emission, track.weights[number] if track else None, done))
                    check_size(2 * weights[0].nbytes * len(self._draws), "The online filter")
            return np.array(weights)

        return self._bound.with_enough_ages(run, observed, track.limit if track else 0)

    def update(self, row: Mapping[Any, Any]) -> xr.DataArray:
        """Take the next row of a sequence, and give the probability of each state there.

        Parameters
        ----------
        row : dict or Series
            One value for each of the model's columns, with None or NaN for a missing one. The `known` column may be
            left out, and so may a clock after a sequence's first row. A new sequence label starts a sequence, and
            letter case counts.

        Returns
        -------
        xarray.DataArray
            (state), given the sequence's rows so far and averaged over draws.

        Raises
        ------
        DataError
            If the row cannot be used. The filter is then as it was before.
        """
        if not hasattr(row, "keys"):
            raise ValueError(f"row must map the columns {self._columns} to one value each, and not be {row!r}.")
        given, time = dict(row), self._reader.time
        ids = {name: self._cell(given, name) for name in self._reader.ids}
        if len(ids) > 1:
            label = read_ids(pd.DataFrame([ids], [self._count]), list(ids)).labels[0]
        else:
            label = self._label(*ids.values()) if ids else 0
        track = self._tracks.get(label)
        entry = {name: track.rows[-1][name] for name in (*self._opening, *ids)} if track else ids
        clocks = self._reader.clocks.running
        for name in (name for name, clock in clocks.items() if clock.whole and pd.isna(self._cell(given, name))):
            raise DataError(f"The clock {name!r} moves in whole numbers, so each row must give its value.")
        optional = self._reader.known, *(clocks if track else ())
        entry |= {name: None for name in optional if name not in (None, time) and not self._reader.among(name, given)}
        entry |= {name: self._cell(given, name) for name in self._columns if name not in entry}
        if time is not None:
            entry[time] = (now := self._time(entry[time])).iloc[0]
        rows = [*(track.rows if track else []), entry]
        records = self._reader.read(as_read(pd.DataFrame(rows, index=np.arange(1 - len(rows), 1) + self._count)))
        places = np.arange(records.n_rows)[records.positions]
        if len(places) < len(rows) or places[-1] != records.n_rows - 1:
            raise DataError(f"A row needs a {self._reader.time!r} that is later than the last one's, unlike {given}.")
        observed = self._bound.observe(records)
        weights, limit = self._weights(observed, track, int(places[-2]) + 1 if track else 0)
        entry |= {name: values[-1] for name, values in records.filled.items()}
        kept = self._needed(observed)[places] | (np.arange(len(rows), 0, -1) <= self._kept)
        probabilities = softmax(weights[:, 0], axis=(1, 2)).sum(axis=2).mean(axis=0)
        probabilities = self._new_groups.filtered(label, entry) if observed.new_groups else probabilities
        self._tracks[label] = _Track(list(compress(rows, kept)), weights[:, 0], limit)
        self._count += 1
        if time is not None:
            self._times = _recent(pd.concat([self._times, now]))
        return xr.DataArray(probabilities, {STATE: self._bound.states}, STATE, "filtered")

    def forget(self, sequence: Any = 0) -> None:
        """Drop a sequence, so that its next row starts it afresh.

        Parameters
        ----------
        sequence : label, default 0
            Which sequence. The default is the only one of a model without a sequence column. With several sequence
            columns, give a tuple of their values.
        """
        if self._tracks.pop(label := self._label(as_label(sequence, len(self._reader.ids))), None) is None:
            raise DataError(f"The filter is not following a sequence {sequence!r}, but {list(self._tracks)[:20]}.")
        self._new_groups.forget(label)

    def _label(self, given: Any) -> Any:
        """A sequence's id as the filter has it, or else as it is given."""
        if not has_lost_digits(given) and given in self._tracks:
            return given
        name = self._reader.ids[0] if self._reader.ids else None
        place = match_rows(pd.Series([given], name=name), labels := list(self._tracks), ids=True)[0]
        return labels[place] if place >= 0 else given

    def _time(self, given: Any) -> pd.Series:
        """A row's time, on the clock of the rows before it."""
        now = read_times(pd.Series([given], [self._count], name=self._reader.time))
        now = now if self._times is None else on_clock(now, self._times)
        if now.dtype.kind not in "mM" and not self._accepted:
            require_digits(now)
            require_counts(now, None if self._times is None else self._times.to_numpy())
        return now

    def _cell(self, row: dict[Any, Any], name: Hashable) -> Any:
        if not self._reader.among(name, row):
            raise DataError(f"There is no column {name!r}. The row has {list(row)}.")
        value = row[name] if name in row else find_column(pd.DataFrame([row]), name).iloc[0]
        if np.ndim(value):
            raise DataError(f"A row has one value of {name!r}, not {value!r}. Call update once for each row.")
        return np.asarray(value)[()] if isinstance(value, np.ndarray | xr.DataArray) else value
