"""How many sequences each one stands for."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.data.frames import numbers, refuse
from bayes_hmm.data.records import Records
from bayes_hmm.errors import DataError

MAX_COPIED_ROWS = 5_000_000


def read_weights(records: Records, name: Hashable) -> Floats:
    """One number for each sequence, which any of its rows may give."""
    column = records.column(name)
    refuse(column, numbers(column) <= 0, "is not a weight above 0", "Correct it, or drop the sequence.")
    low, high = (reduce.reduceat(records.numbers(name), records.starts) for reduce in (np.fmin, np.fmax))
    for number in np.flatnonzero(low != high)[:1]:
        found = "no weight" if np.isnan(low[number]) else f"the weights {low[number]:g} and {high[number]:g}"
        raise DataError(
            f"Column {name!r} has {found} for sequence {records.sequences[number]}. Give each sequence one."
        )
    return low  # type: ignore[no-any-return]


def repeated(counts: Ints) -> tuple[Ints, Ints]:
    """For things that each occur so many times in a row: which thing each occurrence is, and its number from 0."""
    things = np.repeat(np.arange(len(counts)), counts)
    return things, np.arange(len(things)) - (np.cumsum(counts) - counts)[things]


def copied(records: Records, counts: Ints) -> tuple[Records, Ints]:
    """Records with so many copies of each sequence, and the row of the original that each of their rows is.

    The frame keeps its order and its labels, with the copies of a row next to each other.
    """
    sources, copy = repeated(counts)
    sequence, age = repeated(lengths := records.lengths[sources])
    rows = records.starts[sources][sequence] + age
    per_row, old = counts[records.sequence_of_row[records.positions]], records.frame_rows[rows]
    return replace(
        records,
        frame=records.frame.take(repeated(per_row)[0]),
        order=np.where(old >= 0, (np.cumsum(per_row) - per_row)[old] + copy[sequence], -1),
        lengths=lengths,
        sequences=records.sequences[sources],
        times=None if records.times is None else records.times.iloc[rows],
        filled={name: values[rows] for name, values in records.filled.items()},
    ), rows
