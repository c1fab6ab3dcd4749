"""A column that names the state, or a set of states, on some rows."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Array, Bools, Floats, Ints
from bayes_hmm.data.labels import decode, locate
from bayes_hmm.data.records import Records


class Known:
    """Values number the states and then the `codes`, with NaN where nothing is known.

    A state that is not `emitting` is final: it is exact and absorbing, so it is ruled out wherever it is not recorded.
    A code that stands for final states alone, such as a death of unknown cause, records one of them.
    """

    def __init__(self, column: Hashable, codes: Mapping[Any, Sequence[Any]], states: pd.Index, emitting: Bools) -> None:
        self.column, self.emitting = column, emitting
        try:
            sets = [np.isin(np.arange(len(states)), locate(list(members), states)) for members in codes.values()]
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(
                f"codes must map each code to a list from the states {states.tolist()}, and not be {codes!r}."
            ) from error
        self.labels = [*states.tolist(), *codes]
        if len(set(self.labels)) < len(self.labels) or not all(members.any() for members in sets):
            raise ValueError("Each of codes must differ from the states, and name at least one of them.")
        sets = [members & emitting if (members & emitting).any() else members for members in sets]
        self._possible = np.array([*np.eye(len(states), dtype=bool), *sets, emitting])

    def read(self, records: Records) -> Floats:
        remedy = "Name the states as the column does, list a set of states under codes=, or leave the cell empty."
        return records.codes(self.column, self.labels, remedy)

    def write(self, values: Floats) -> dict[Hashable, Array]:
        return {self.column: decode(values, pd.Series(self.labels).to_numpy())}

    def possible(self, values: Floats) -> Bools:
        """(rows, states): where each state may be."""
        return self._possible[np.nan_to_num(values, nan=-1).astype(int)]

    def is_final(self, values: Floats) -> Bools:
        return (self.possible(values) & ~self.emitting).any(axis=1)  # type: ignore[return-value]

    def replicate(self, values: Floats, path: Ints) -> Floats:
        """What the column would say of `path`: a set where the state is in it, and else the state itself."""
        return np.where(self.possible(values)[np.arange(len(path)), path], values, path)
