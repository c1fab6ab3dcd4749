"""Replicates in continuous time: on the visits that were planned, with their own dated events and their own deaths."""

from collections.abc import Hashable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.stats import binom

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.binding.base import BoundModel, Observed, Values
from bayes_hmm.binding.dating import ENTRY, PATH, TIMINGS, VISIT
from bayes_hmm.binding.follow_up import ROUNDING, Censoring, Visits, is_column, planned_visits, read_follow_up
from bayes_hmm.binding.gaps import AHEAD_TOLERANCE, BoundGaps
from bayes_hmm.binding.recording import Recording
from bayes_hmm.binding.weights import sequence_weights
from bayes_hmm.chains.base import HiddenChain
from bayes_hmm.chains.stepped import Jumps, SteppedChain
from bayes_hmm.data.frames import folded
from bayes_hmm.data.labels import factorize
from bayes_hmm.data.records import Records
from bayes_hmm.data.times import duration
from bayes_hmm.errors import DataError

_BY_CHANCE = 1e-3


class BoundCTHMM(BoundGaps):
    """A death is the entry into an absorbing state that is exact, or at which the data always stop."""

    follow_up: Any = None

    def unit_length(self, unit: Any) -> float:
        if unit != "time" and self.dynamics.unit is None:
            raise ValueError(f"To get {unit}, tell the model what its time column counts: unit='days', say.")
        return 1.0 if unit == "time" else duration(self.dynamics.unit) / duration(unit)

    def final_states(self, observed: Observed) -> Bools:
        if self.known is None:
            return np.zeros(len(self.states), dtype=bool)
        known, numbers = observed.values[self.known.column], np.arange(len(self.states))
        stops = np.isin(numbers, known) & ~np.isin(numbers, known[~observed.records.is_last])
        return ~self.known.emitting | (stops & self.dynamics.absorbing)

    def is_dead(self, observed: Observed) -> Bools:
        """The rows from each death on."""
        if self.known is None:
            return np.zeros(observed.records.n_rows, dtype=bool)
        living = self.known.possible(self.known_values(observed))[:, ~self.final_states(observed)].any(axis=1)
        return ~living & (observed.records.age > 0)  # type: ignore[no-any-return]

    def deaths(self, observed: Observed) -> Ints:
        """The rows that record a death."""
        return np.flatnonzero((dead := self.is_dead(observed)) & ~np.roll(dead, 1))

    def censoring(self, observed: Observed) -> Censoring:
        """The age up to which each sequence was to be seen. For the dead it is `follow_up`, or else not known."""
        records, ages, deaths = observed.records, observed.inputs["ages"], self.deaths(observed)
        ends, dead = ages[records.is_last], records.sequence_of_row[deaths]
        ends[dead] = ages[deaths]
        if self.follow_up is not None and len(deaths):
            given = pd.Series([self.follow_up] * len(dead), name="follow_up")
            if is_column(self.follow_up):
                by_sequence = records.column(self.follow_up).groupby(records.sequence_of_row[records.positions])
                given = by_sequence.last().iloc[dead].set_axis(records.frame.index[records.frame_rows[deaths]])
            planned = self.timeline(observed).read(given, dead)
            for row in deaths[planned < ages[deaths] * (1 - ROUNDING)][:1]:
                raise DataError(f"follow_up ends before the death at {records.describe(row)}. Give a later end.")
            ends[dead] = np.maximum(planned, ends[dead])
        unknown = np.isin(np.arange(len(ends)), dead) & (self.follow_up is None)
        return Censoring(ends, unknown, sequence_weights(observed))

    def records_of(self, observed: Observed, visits: Visits, columns: Mapping[Hashable, Any]) -> Records:
        """Records for these visits, with `columns` in place of those that they would have. A `like` of -1 is empty."""
        records, table, reader = observed.records, self.table(observed), self.reader
        others = [name for name in records.frame.columns if folded(name) not in map(folded, table.columns)]
        table = pd.concat([records.frame[others].set_axis(table.index), table], axis=1).iloc[records.frame_rows]
        frame, sequences = table.iloc[visits.rows].reset_index(drop=True), records.sequence_of_row[visits.rows]
        extras = [name for stream in self.streams for name in stream.family.extra_columns]
        for name in (*reader.emitted, *extras):
            frame[name] = pd.api.extensions.take(table[name].values, visits.like, allow_fill=True)
        times = self.timeline(observed).write(visits.ages, sequences).where(visits.moved, frame[reader.time])
        running: dict[Hashable, Any] = {name: frame[name].mask(visits.moved) for name in reader.clocks.running}
        for name, values in {**running, **columns, reader.time: times}.items():
            frame[name] = values
        return reader.clocks.filled(
            Records(frame, None, np.bincount(sequences), records.sequences, times, parts=records.parts)
        )

    def unobserved(self, observed: Observed, visits: Visits) -> Observed:
        """The visits with nothing observed at them, but for each sequence's first state."""
        columns = self._timing(np.full(len(visits.rows), VISIT))
        if self.known is not None:
            first = (observed.records.age[visits.rows] == 0) & ~visits.moved
            columns |= self.known.write(np.where(first, self.known_values(observed)[visits.rows], np.nan))
        return self.observe(self.records_of(observed, visits._replace(like=np.full(len(visits.rows), -1)), columns))

    def _timing(self, timing: Ints) -> dict[Hashable, Any]:
        return {} if self.dynamics.timing is None else {self.dynamics.timing: np.array(TIMINGS)[timing]}

    def _scheduled(self, observed: Any, windows: Bools) -> Ints:
        """The real rows that are not outcomes."""
        edges = observed.records.is_last | (windows != np.roll(windows, -1))
        return np.flatnonzero(~self.is_dead(observed) & (~observed.dating.jumps | edges))

    def _plan(self, observed: Any, windows: Bools, rng: np.random.Generator) -> Visits:
        """Those rows, and the visits that the dead would have had."""
        records, jumps, deaths = observed.records, observed.dating.jumps, self.deaths(observed)
        self.require_known_course(observed)
        rows = np.union1d(self._scheduled(observed, windows), deaths)
        real = Visits(rows, rows, observed.inputs["ages"][rows], np.zeros(len(rows), dtype=bool))
        if not len(deaths):
            return real
        ends = self.censoring(observed).draw(rng)[records.sequence_of_row[deaths]]
        return planned_visits(real, records.age[rows] == 0, np.isin(rows, deaths), jumps[rows], ends, rng)

    def require_known_course(self, observed: Any) -> None:
        """Refuse covariates whose course under other events is not known: one that rises but is no clock, and one that
        changes or restarts far more often at dated events than at visits.
        """
        records, jumps = observed.records, observed.dating.jumps
        if len(self.deaths(observed)):
            self.dynamics.require_no_frozen_clock("following the dead as if they had lived")
        later = (records.age > 0) & ~self.is_dead(observed)
        columns = dict.fromkeys(name for design in self.designs.values() for name in design.formula.columns)
        for name in columns if jumps[later].any() else ():
            if (clock := self.reader.clocks.running.get(name)) is None:
                codes = records.arrange(factorize(records.column(name))[0], -1)
                changed, told = np.diff(codes, prepend=0) != 0, later & (codes >= 0)
            else:
                values, told = records.numbers(name), later
                changed = clock.restarts & ((np.diff(values, prepend=0) * clock.rate < 0) | (values == 0))
            events, usual = changed[told & jumps], (changed[told & ~jumps].sum() + 0.5) / ((told & ~jumps).sum() + 1)
            if events.any() and (clock or binom.sf(events.sum() - 1, len(events), usual) < _BY_CHANCE):
                raise DataError(
                    f"The covariate {name!r} is set by dated events, as at "
                    f"{records.describe(int(np.argmax(changed & told & jumps)))}. Other events would set it otherwise, "
                    "so the model cannot simulate, or say what it expects. Give each of its values a state of its own."
                )

    def _has_events(self, observed: Any) -> bool:
        dated = self.final_states(observed).any() or self.dynamics.exact.any() or (observed.timing > VISIT).any()
        return self.known is not None and bool(dated)

    def for_replicates(self, draw: Values, observed: Any) -> Observed:
        """One design serves the paths of all replicates, if it follows the dead for as long as any plan can."""
        if not self._has_events(observed) or (observed.timing == PATH).any():
            return observed  # type: ignore[no-any-return]
        records, censoring, deaths = observed.records, self.censoring(observed), self.deaths(observed)
        rows = self._scheduled(observed, np.zeros(records.n_rows, dtype=bool))
        ends = np.where(censoring.open, censoring.ends.max(), censoring.ends)[records.sequence_of_row[deaths]]
        after = np.searchsorted(rows, deaths)
        longer, ages = np.insert(rows, after, rows[after - 1]), np.insert(observed.inputs["ages"][rows], after, ends)
        visits = Visits(longer, longer, ages, np.diff(longer, prepend=-1) == 0)
        return replace(observed, for_paths=self.for_paths(draw, self.unobserved(observed, visits)))  # type: ignore[no-any-return]

    def _jumps(self, draw: Values, observed: Any, plan: Visits, rng: np.random.Generator) -> Jumps:
        """A path up to each sequence's last planned visit."""
        design = observed.for_paths or self.for_paths(draw, self.unobserved(observed, plan))
        jumps = cast(SteppedChain, self.evaluate(draw, design)[0]).simulate_jumps(rng)
        ends = plan.ages[np.diff(observed.records.sequence_of_row[plan.rows], append=-1) != 0]
        return Jumps(*(part[jumps.time <= ends[jumps.sequence]] for part in jumps))  # type: ignore[arg-type]

    def replicate(
        self,
        draw: Values,
        observed: Any,
        rng: np.random.Generator,
        *,
        chain: HiddenChain | None = None,
        new: Bools | None = None,
    ) -> tuple[Observed, Ints]:
        """New data on the planned visits, up to a simulated death. Their records are new if there can be events."""
        values, records = self.known_values(observed), observed.records
        if (np.isnan(values) & (observed.timing == ENTRY)).any():
            return self._at_the_same_moments(draw, observed, rng, new)
        if self.known is None or not self._has_events(observed):
            sized = observed if chain else self.resolved([draw], observed, AHEAD_TOLERANCE * len(records.lengths))
            return super().replicate(draw, sized, rng, chain=chain, new=new)
        recording = Recording.learn(records, self.known, values, self.dynamics.exact, observed.timing, rng)
        plan = self._plan(observed, recording.windows, rng)
        jumps, sequences = self._jumps(draw, observed, plan, rng), records.sequence_of_row[plan.rows]
        rows = recording.rows(jumps, sequences, plan.ages, recording.windows[plan.like], rng)
        rows = recording.labelled(rows, values[plan.like], self.final_states(observed))
        rows = rows if self.dynamics.timing is not None else recording.with_exits(rows, jumps)

        like = plan.like[rows.visit]
        if new is None:
            like = np.where(rows.event, _like_events(values, observed.dating.jumps, rows.label, rng), like)
        visits = Visits(plan.rows[rows.visit], like, rows.ages, plan.moved[rows.visit] | rows.event)
        records = self.records_of(observed, visits, self.known.write(rows.label) | self._timing(rows.timing))
        return self._emitted(draw, records, rows.state, None if new is None else np.ones(len(like), dtype=bool), rng)

    def _emitted(
        self, draw: Values, records: Records, path: Ints, new: Bools | None, rng: np.random.Generator
    ) -> tuple[Observed, Ints]:
        observed = self.observe(records, new)
        values = self.emit(draw, observed, path, new, rng) if self.streams or new is not None else observed.values
        if new is None:
            return self.with_values(observed, values), path
        every = np.arange(len(path))
        visits = Visits(every, every, observed.inputs["ages"], every < 0)
        columns = {} if self.known is None else self.known.write(values[self.known.column])
        return self.observe(self.records_of(replace(observed, values=values), visits, columns)), path

    def _at_the_same_moments(
        self, draw: Values, observed: Observed, rng: np.random.Generator, new: Bools | None
    ) -> tuple[Observed, Ints]:
        """Where a jump is dated but its state is not named, nothing says which other jumps would have been dated. So
        every row keeps its time and what it says of the state, and the path is drawn given those.
        """
        stated = observed if new is None else self.observe(observed.records)
        given = stated.inputs.get("known_log", np.zeros((observed.records.n_rows, len(self.states))))
        path = self.evaluate(draw, stated)[0].sample(given, rng)
        return self._emitted(draw, observed.records, path, new, rng)


def _like_events(values: Floats, jumps: Bools, labels: Floats, rng: np.random.Generator) -> Ints:
    """For each label, a real dated row with that label at random, or -1."""
    like = np.full(len(labels), -1)
    for label in np.unique(values[jumps]):
        like[labels == label] = rng.choice(np.flatnonzero(jumps & (values == label)), np.sum(labels == label))
    return like


def following[P: BoundModel](bound: P, follow_up: Any) -> P:
    """The bound model with another planned end of follow-up, if one is given."""
    if follow_up is None:
        return bound
    if not isinstance(bound, BoundCTHMM):
        raise ValueError("follow_up is for a CTHMM, whose sequences can end in a death. Leave it out.")
    followed = copy(bound)
    followed.follow_up = read_follow_up(follow_up)
    return followed
