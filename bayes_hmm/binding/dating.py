"""What the known and timing columns say about the gaps between rows."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.data.records import Records
from bayes_hmm.dynamics.subdivision import Dating
from bayes_hmm.emissions.known import Known
from bayes_hmm.errors import DataError

TIMINGS = ("visit", "path", "entry")
UNSTATED, VISIT, PATH, ENTRY = range(-1, 3)


def read_timing(records: Records, column: Hashable) -> Ints:
    """Each row's place in `TIMINGS`. No gap ends at a first row, so its cell is not read."""
    later = records.column(column).mask((records.age == 0)[records.positions])
    remedy = "Write 'visit', 'path' or 'entry', or msm's 1, 2 or 3."
    codes = replace(records, frame=later.to_frame()).codes(column, [*TIMINGS, 1, 2, 3], remedy)
    return np.where(np.isnan(codes), UNSTATED, np.nan_to_num(codes) % len(TIMINGS)).astype(np.int64)


def _latest(marked: Bools) -> Ints:
    """For each row, the last marked row before it, or 0."""
    rows = np.arange(len(marked)).reshape(-1, *[1] * (marked.ndim - 1))
    return np.roll(np.maximum.accumulate(np.where(marked, rows, 0), axis=0), 1, axis=0)


def exact_entries(known: Known, values: Floats, exact: Bools, first: Bools) -> Bools:
    """The rows that name an exact state, unless they repeat it: no row since it was last named has ruled it out."""
    allowed = known.possible(values)
    possible = allowed[:, exact]
    named = possible & ((allowed.sum(axis=1) == 1) | known.is_final(values))[:, None]
    if not named.any():
        return np.zeros(len(values), dtype=bool)
    going_on = np.take_along_axis(named, _latest(named | ~possible | first[:, None]), axis=0)
    return named.any(axis=1) & ~(named & going_on).any(axis=1) & ~first  # type: ignore[no-any-return]


def read_dating(
    records: Records, known: Known | None, values: Floats, exact: Bools, timing: Ints, moves: Bools
) -> Dating:
    """An entry into a final state needs no record: that state is ruled out at the next row anyway."""
    first = records.age == 0
    jumps, recorded = timing == ENTRY, np.zeros((records.n_rows, len(exact)), dtype=bool)

    def refuse(bad: Bools, problem: str) -> None:
        for row in np.flatnonzero(bad)[:1]:
            raise DataError(f"At {records.describe(row)}, {problem}")

    if known is None:
        refuse(timing == PATH, "the timing is 'path', which needs the states in a known= column.")
        return Dating(jumps, recorded)
    entries, recorded[~first] = exact_entries(known, values, exact, first), exact & known.emitting
    refuse(
        entries & (timing == VISIT),
        "an exact state is entered, but the timing is 'visit'. Write 'entry', or if some entries are found only at "
        "visits, take the state out of exact=.",
    )
    if (timing <= VISIT).all():
        return Dating(entries, recorded)
    possible, empty, path = known.possible(values), np.isnan(values), timing == PATH
    inside = ((possible @ moves) & possible).any(axis=1) & ~empty
    refuse(jumps & inside, "the timing is 'entry', but the code stands for states with moves between them. Name one.")
    opening = _latest(~(path & empty))
    refuse(path & empty[opening], "the timing is 'path', but the row before does not say which state the path is in.")
    held = possible[opening]
    shared = (held & possible).any(axis=1)
    unclear = (held & ~possible).any(axis=1) & (possible & ~held).any(axis=1) & shared & ~empty
    refuse(path & unclear, "the timing is 'path', but the codes overlap, so they do not show if the state has changed.")
    recorded |= path[:, None] & (~held | (held.sum(axis=1) == 1)[:, None])
    return Dating(np.where(path, ~shared, jumps | entries), recorded)


def unseen_moves(possible: Bools, dating: Dating, moves: Bools, first: Bools) -> Bools:
    """The moves (from, to) that may have happened inside some gap, given the states that are `possible` at the rows."""
    gaps = np.hstack([np.roll(possible, 1, axis=0), possible, dating.recorded, dating.jumps[:, None]])[~first]
    distinct = np.unique(np.packbits(gaps, axis=1), axis=0, return_index=True)[1]
    origin, target, recorded, jumps = np.split(gaps[distinct], len(moves) * np.arange(1, 4), axis=1)
    target = np.where(jumps, target @ moves.T, target)
    for _ in moves:
        origin, target = origin | ((origin @ moves) & ~recorded), target | ((target & ~recorded) @ moves.T)
    return moves & (origin.T @ (target & ~recorded))  # type: ignore[no-any-return]
