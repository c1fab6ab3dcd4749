"""How many sequences each one stands for."""

from collections.abc import Hashable

import numpy as np

from bayes_hmm.arrays import Floats
from bayes_hmm.data.frames import numbers, refuse
from bayes_hmm.data.records import Records
from bayes_hmm.errors import DataError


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
