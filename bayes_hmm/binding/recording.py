"""Which moves of a simulated path get a row of their own, so that a replicate is recorded as the real data were."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.binding.dating import ENTRY, PATH, VISIT, exact_entries
from bayes_hmm.chains.stepped import Jumps
from bayes_hmm.data.records import Records
from bayes_hmm.emissions.known import Known

_JUST_BEFORE = 1e-7


class Recorded(NamedTuple):
    """Rows in order. Each is the planned visit `visit`, or else an `event` that comes after that visit.

    `label` is what the known column says.
    """

    sequence: Ints
    visit: Ints
    event: Bools
    ages: Floats
    state: Ints
    timing: Ints
    label: Floats

    @property
    def first(self) -> Bools:
        return np.diff(self.sequence, prepend=-1) != 0  # type: ignore[no-any-return]

    def take(self, rows: Ints | Bools) -> Recorded:
        return Recorded(*(part[rows] for part in self))  # type: ignore[arg-type]


def _labels(known: Known, values: Floats) -> Ints:
    """How the data name each state: by itself if they ever do, or else by its commonest code."""
    counts = np.bincount(values[~np.isnan(values)].astype(int), minlength=len(known.labels))
    itself = np.eye(len(counts), len(known.emitting), dtype=bool)
    uses = known.possible(np.arange(len(counts), dtype=float)) * counts[:, None]
    return np.where(itself, np.where(uses > 0, np.inf, 0.5), uses).argmax(axis=0)


def _completed(watched: Floats, rng: np.random.Generator) -> Bools:
    """A NaN of (sequences, states) is copied from a sequence that has that state, and is alike in the others."""
    patterns, place, counts = np.unique(np.nan_to_num(watched, nan=-1), axis=0, return_inverse=True, return_counts=True)
    result = watched == 1
    for number, pattern in enumerate(patterns):
        clashes, own = ((patterns != pattern) & (patterns >= 0) & (pattern >= 0)).sum(axis=1), place == number
        for state in np.flatnonzero((pattern < 0) & (patterns >= 0).any(axis=0)):
            donors = patterns[:, state] >= 0
            donors &= clashes == clashes[donors].min()
            result[own, state] = rng.random(own.sum()) < np.average(patterns[donors, state], weights=counts[donors])
    return result  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Recording:
    """A sequence's path is known while it is in a state that is `watched` (sequences, states), and in the gaps that
    end at the real rows in `windows`. Otherwise an entry into each state is dated with the chance in `dated`.
    """

    known: Known
    exact: Bools
    labels: Ints
    watched: Bools
    windows: Bools
    dated: Floats

    @classmethod
    def learn(
        cls, records: Records, known: Known, values: Floats, exact: Bools, timing: Ints, rng: np.random.Generator
    ) -> Self:
        """A state is watched in a sequence if every gap that starts from it there is a known path."""
        named, path = known.possible(values) & ~np.isnan(values)[:, None], timing == PATH
        before = np.roll(named, 1, axis=0) & (records.age > 0)[:, None]
        gaps, paths = (
            np.add.reduceat(before & kind[:, None], records.starts, dtype=int) for kind in (path | True, path)
        )
        watched = np.zeros(gaps.shape, dtype=bool)
        if paths.any():
            watched = _completed(np.where(gaps > 0, paths == gaps, np.nan), rng)
        windows = path & ~(before & watched[records.sequence_of_row]).any(axis=1)
        windows[path & ~before.any(axis=1) & watched.any(axis=1)[records.sequence_of_row]] = False
        arrivals = named & ((records.age > 0) & ~path)[:, None] & (~before | (timing == ENTRY)[:, None])
        dated = arrivals[timing == ENTRY].sum(axis=0) / np.maximum(arrivals.sum(axis=0), 1)
        return cls(known, exact, _labels(known, values), watched, windows, np.where(exact, 1.0, dated))

    def rows(self, jumps: Jumps, sequences: Ints, ages: Floats, windows: Bools, rng: np.random.Generator) -> Recorded:
        """The rows for a path, given the planned visits and which of them close a window."""
        opens = np.diff(jumps.sequence, prepend=-1) != 0
        visits, moments = sequences + 1j * ages, jumps.sequence + 1j * jumps.time
        stay_of_visit = np.searchsorted(moments, visits, "right") - 1
        visit_before = np.searchsorted(visits, moments, "right") - 1
        # A stay lasts as long as its label does. It is watched only once a row has shown it.
        changes = ~opens & (np.diff(self.labels[jumps.state], prepend=-1) != 0)
        stay = np.cumsum(changes | opens) - 1
        visited = np.bincount(stay[stay_of_visit], minlength=stay[-1] + 1) > 0
        watched = self.watched[jumps.sequence, jumps.state]
        on_path = changes & np.append(windows, False)[visit_before + 1]
        dated = changes & (rng.random(len(stay)) < self.dated[jumps.state])
        while True:
            shown = visited | (np.bincount(stay, on_path | dated) > 0)
            if not (more := changes & ~on_path & np.roll(watched & shown[stay], 1)).any():
                break
            on_path |= more
        events = np.flatnonzero(on_path | dated)
        order = np.lexsort((times := np.append(ages, jumps.time[events]), np.append(sequences, jumps.sequence[events])))
        latest, event = np.append(stay_of_visit, events)[order], order >= len(ages)
        visit = np.append(np.arange(len(ages)), visit_before[events])[order]
        stayed = np.roll(watched[latest], 1) & (np.roll(stay[latest], 1) == stay[latest])
        path = np.where(event, on_path[latest], windows[visit] | stayed)
        timing = np.where(path, PATH, np.where(event, ENTRY, VISIT))
        state = jumps.state[latest]
        return Recorded(sequences[visit], visit, event, times[order], state, timing, self.labels[state].astype(float))

    def labelled(self, rows: Recorded, planned: Floats, final: Bools) -> Recorded:
        """The rows up to a `final` state. A visit keeps its `planned` code or empty cell, unless more must be said."""
        rows = rows.take(rows.first | ~np.roll(final[rows.state], 1))
        values, state, path = planned[rows.visit], rows.state, rows.timing == PATH
        needed = rows.event | final[state] | path | np.roll(path, -1) | (rows.first & self.exact[state])
        kept = self.known.possible(values)[np.arange(len(state)), state] & ~needed
        return rows._replace(label=np.where(kept, values, rows.label))

    def with_exits(self, rows: Recorded, jumps: Jumps) -> Recorded:
        """Without a timing column, a second entry into an exact state would read as a visit within the first stay. A
        row just before it then shows the state that is left.
        """
        misread = np.flatnonzero(rows.event & ~exact_entries(self.known, rows.label, self.exact, rows.first))
        added, waited = rows.take(misread), rows.ages[misread] - rows.ages[misread - 1]
        left = jumps.state[np.searchsorted(jumps.sequence + 1j * jumps.time, added.sequence + 1j * added.ages) - 1]
        added = added._replace(ages=added.ages - _JUST_BEFORE * waited, state=left, label=left.astype(float))
        return Recorded(*(np.insert(a, misread, b) for a, b in zip(rows, added, strict=True)))
