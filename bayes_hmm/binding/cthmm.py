"""Sequences that end in a death: the visits that they would have had, and replicates that end in their own."""

from collections.abc import Hashable
from copy import copy
from dataclasses import replace
from datetime import date
from re import match
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arguments import is_number
from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.binding.base import BoundModel, Observed, Values
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.chains.base import HiddenChain
from bayes_hmm.chains.continuous import ContinuousChain
from bayes_hmm.data.frames import folded
from bayes_hmm.data.records import MAX_ROWS, Records
from bayes_hmm.data.timeline import Timeline
from bayes_hmm.data.times import duration
from bayes_hmm.dynamics.continuous import ContinuousDynamics
from bayes_hmm.errors import DataError

_ROUNDING = 1e-9


def read_follow_up(given: Any) -> Any:
    """A finite number, a column's name, a date in ISO form, or None."""
    if isinstance(given, date | np.datetime64):
        return pd.Timestamp(given).isoformat()
    if is_number(given) and np.isfinite(given):
        return float(given)
    if given is None or isinstance(given, str):
        return given
    raise ValueError(f"follow_up must be a finite number, a date or the name of a column, not {given!r}.")


def _is_column(follow_up: Any) -> bool:
    return isinstance(follow_up, str) and not match(r"\d{4}-\d\d-\d\d", follow_up)


class BoundCTHMM(BoundParts):
    """A death is the entry into an exact state, or into an absorbing one at which the data always stop."""

    dynamics: ContinuousDynamics
    follow_up: Any = None

    def timeline(self, observed: Observed) -> Timeline:
        return Timeline(observed.records, self.dynamics.unit)

    def unit_length(self, unit: Any) -> float:
        if unit != "time" and self.dynamics.unit is None:
            raise ValueError(f"To get {unit}, tell the model what its time column counts: unit='days', say.")
        return 1.0 if unit == "time" else duration(self.dynamics.unit) / duration(unit)

    def with_values(self, observed: Observed, values: dict[Hashable, Floats]) -> Observed:
        observed = super().with_values(observed, values)
        if self.dynamics.conditional and self.known is not None:
            possible = self.known.possible(values[self.known.column][observed.records.starts])
            observed.inputs["first_law"] = self.dynamics.first_law(possible & self.known.emitting)
        return observed

    def _final_states(self, observed: Observed) -> Bools:
        if self.known is None:
            return np.zeros(len(self.states), dtype=bool)
        known, numbers = observed.values[self.known.column], np.arange(len(self.states))
        stops = np.isin(numbers, known) & ~np.isin(numbers, known[~observed.records.is_last])
        return ~self.known.emitting | (stops & self.dynamics.absorbing)

    def deaths(self, observed: Observed) -> Ints:
        """The rows that record a death."""
        if self.known is None:
            return np.zeros(0, dtype=np.int64)
        final = np.isin(observed.values[self.known.column], np.flatnonzero(self._final_states(observed)))
        return np.flatnonzero(final & observed.records.is_last & (observed.records.age > 0))

    def require_follow_up(self, observed: Observed, name: str) -> None:
        """Refuse a result that would be biased by not knowing how long the dead would have been followed."""
        if self.follow_up is None and len(deaths := self.deaths(observed)):
            raise DataError(
                f"{name} depends on survival, and {len(deaths)} sequences end in a death, so their later visits are "
                "unknown. Give the planned end of follow-up as follow_up=: a number, a date or a column."
            )

    def planned_ends(self, observed: Observed) -> Floats:
        """The age up to which each sequence was to be seen: `follow_up` for the dead, and else its last row."""
        records, ages, deaths = observed.records, observed.inputs["ages"], self.deaths(observed)
        ends: Floats = ages[records.is_last]
        if self.follow_up is None or not len(deaths):
            return ends
        dead = records.sequence_of_row[deaths]
        given = pd.Series([self.follow_up] * len(dead), name="follow_up")
        if _is_column(self.follow_up):
            by_sequence = records.column(self.follow_up).groupby(records.sequence_of_row[records.positions])
            given = by_sequence.last().iloc[dead].set_axis(records.frame.index[records.frame_rows[deaths]])
        planned = self.timeline(observed).read(given, dead)
        for row in deaths[planned < ages[deaths] * (1 - _ROUNDING)][:1]:
            raise DataError(f"follow_up ends before the death at {records.describe(row)}. Give a later end.")
        ends[dead] = np.maximum(planned, ends[dead])
        return ends

    def _lost_visits(self, observed: Observed, rng: np.random.Generator) -> tuple[Ints, Floats, Ints]:
        """For each visit that a death prevented: the death's row, the age, and a real visit that it is like.

        Gaps follow the Kaplan-Meier law of those between real visits, the first given that it reaches past the
        death. A sequence's last row only shows that no visit came sooner, so a design with no interim visits gets
        none. The planned end is the last visit, and is like a survivor's last.
        """
        records, ages, deaths = observed.records, observed.inputs["ages"], self.deaths(observed)
        ends = self.planned_ends(observed)[records.sequence_of_row[deaths]]
        waits, later = np.diff(ages, prepend=0), records.age > 0
        closing = np.setdiff1d(np.flatnonzero(later & records.is_last), deaths)
        visits = np.flatnonzero(later & ~records.is_last)
        alike = closing if len(closing) else visits
        found = [(deaths, ends, rng.choice(alike, len(deaths)) if len(alike) else deaths - 1)]
        visits, cut = visits[np.argsort(waits[visits])], np.sort(waits[later & records.is_last])
        longer = len(cut) - np.searchsorted(cut, waits[visits] * (1 + _ROUNDING), side="right")
        shares = np.append(0, 1 - np.cumprod(1 - 1 / (np.arange(len(visits), 0, -1) + longer)))
        gaps = np.append(waits[visits], np.inf)
        if len(visits) and (ends - ages[deaths]).sum() > MAX_ROWS * waits[visits].mean() / 10:
            raise DataError(f"follow_up would add over {MAX_ROWS // 10:,} visits. Check its unit.")
        # A death that is not exact was found at a visit, which the first gap then ends with.
        shortest = np.searchsorted(gaps, waits[deaths] * (1 - _ROUNDING))
        chosen = np.searchsorted(shares[1:], rng.uniform(shares[shortest], 1))
        now = np.where(observed.inputs["known_exact"][deaths], ages[deaths - 1] + gaps[chosen], ages[deaths])
        like = np.append(visits, alike[:1] if len(alike) else 0)
        while (going := now < ends * (1 - _ROUNDING)).any():
            deaths, now, ends = deaths[going], now[going], ends[going]
            found.append((deaths, now, like[chosen[going]] if len(alike) else deaths - 1))
            chosen = np.searchsorted(shares[1:], rng.random(len(deaths)))
            now = now + gaps[chosen]
        rows, times, like = map(np.concatenate, zip(*found, strict=True))
        return rows, times, like

    def _rows(self, observed: Observed, rows: Ints, like: Ints, ages: Floats) -> Records:
        """Records with the design of `rows` and the readings of `like`, moved to `ages` where those are not NaN."""
        records, table, timeline = observed.records, self.table(observed), self.timeline(observed)
        others = [name for name in records.frame.columns if folded(name) not in map(folded, table.columns)]
        table = pd.concat([records.frame[others].set_axis(table.index), table], axis=1).iloc[records.frame_rows]
        frame, sequences = table.iloc[rows].reset_index(drop=True), records.sequence_of_row[rows]
        extras = [name for stream in self.streams for name in stream.family.extra_columns]
        for name in (*self.reader.emitted, *extras, self.reader.known):
            frame[name] = table[name].array[like]
        moved = timeline.write(np.nan_to_num(ages), sequences)
        frame[self.reader.time] = times = moved.mask(np.isnan(ages), frame[self.reader.time])
        return Records(frame, None, np.bincount(sequences), records.sequences, times)

    def _planned(self, observed: Observed, rng: np.random.Generator) -> Records:
        """The visits as if nobody had died. Covariates stay as they were at the last visit alive."""
        deaths, ages, like = self._lost_visits(observed, rng)
        kept = np.setdiff1d(np.arange(observed.records.n_rows), deaths)
        rows, ages = np.append(kept, deaths - 1), np.append(np.full(len(kept), np.nan), ages)
        order = np.lexsort((np.nan_to_num(ages), rows))
        return self._rows(observed, rows[order], np.append(kept, like)[order], ages[order])

    def replicate(
        self,
        draw: Values,
        observed: Observed,
        rng: np.random.Generator,
        *,
        chain: HiddenChain | None = None,
        new: Bools | None = None,
    ) -> tuple[Observed, Ints]:
        """New data on the planned visits, up to a simulated death. Their records are new if there can be deaths."""
        self.require_follow_up(observed, "A simulation")
        final = self._final_states(observed)
        if self.known is None or not final.any():
            return super().replicate(draw, observed, rng, chain=chain, new=new)
        if len(self.deaths(observed)):
            records = self._planned(observed, rng)
            new = None if new is None else np.ones(records.n_rows, dtype=bool)
            observed, chain = self.observe(records, new), None
        chain, records = chain or self.evaluate(draw, observed)[0], observed.records
        assert isinstance(chain, ContinuousChain)
        jumps = chain.simulate_jumps(rng)
        latest = np.searchsorted(jumps.sequence + 1j * jumps.time, records.sequence_of_row + 1j * chain.times, "right")
        path, entered = jumps.state[latest - 1], jumps.time[latest - 1]
        values = self.emit(draw, observed, path, new, rng)
        values[self.known.column] = np.where(final[path], path, values[self.known.column])
        rows = np.flatnonzero(~np.roll(final[path], 1) | (records.age == 0))
        ages = np.where(self.known.emitting[path], np.nan, entered)[rows]
        return self.observe(self._rows(replace(observed, values=values), rows, rows, ages)), path[rows]


def following[P: BoundModel](bound: P, follow_up: Any) -> P:
    """The bound model with another planned end of follow-up, if one is given."""
    if follow_up is None:
        return bound
    if not isinstance(bound, BoundCTHMM):
        raise ValueError("follow_up is for a CTHMM, whose sequences can end in a death. Leave it out.")
    followed = copy(bound)
    followed.follow_up = read_follow_up(follow_up)
    return followed
