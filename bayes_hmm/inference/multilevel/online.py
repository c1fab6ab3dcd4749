"""For the online filter: the rows so far of groups that are new, and what they say of those groups' effects."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.data.reader import Reader
from bayes_hmm.data.records import as_read
from bayes_hmm.inference.multilevel.new_groups import FILTER_DRAWS, NewGroups, repeated
from bayes_hmm.results.draws import Draw, Draws
from bayes_hmm.results.scores import forecast_terms

type _Row = dict[Hashable, Any]


class ArrivingGroups:
    """Keeps each such row with its sequence's label, in the order of arrival."""

    def __init__(self, draws: Draws, reader: Reader) -> None:
        assert isinstance(draws.bound, BoundParts)
        self._given, self._bound, self._reader = draws, draws.bound, reader
        self._rows: list[tuple[Any, _Row]] = []
        self._learned: dict[Any, tuple[Any, Draws]] = {}

    @cached_property
    def _draws(self) -> Draws:
        return repeated(self._given.thin(FILTER_DRAWS), FILTER_DRAWS)

    def take(self, history: Observed, table: pd.DataFrame, places: Ints) -> None:
        """`table` has the rows of the history that are at these `places`."""
        kept, records = NewGroups(self._given.thin(1), history).unit_of_row[places] >= 0, history.records
        labels = records.sequences[records.sequence_of_row[places[kept]]].tolist()
        self._rows = list(zip(labels, table[kept].to_dict("records"), strict=True))

    def forget(self, label: Any) -> None:
        self._rows, self._learned = [(own, row) for own, row in self._rows if own != label], {}

    def _read(self, rows: list[_Row]) -> Observed:
        return self._bound.observe(self._reader.read(as_read(pd.DataFrame(rows))))

    def filtered(self, label: Any, entry: _Row) -> Floats:
        """The probability of each state at a new row, given all rows so far of the unit that it belongs to."""
        rows = [*(row for _, row in self._rows), entry]
        observed = self._read(rows)
        unit = NewGroups(self._given.thin(1), observed).unit_of_row[observed.records.positions]
        rows = [row for row, own in zip(rows, unit, strict=True) if own == unit[-1]]
        groups = NewGroups(self._draws, self._bound.resolved(self._draws.tried(), self._read(rows), 1e-3))
        observed, count = groups.unlearned.observed, groups.checkpoints(len(rows))[-1]
        if self._learned.get(label, [None])[0] != (key := (count, groups.data.new_groups)):
            self._learned[label] = key, groups.learned_from(np.arange(len(rows)) < count)
        since = np.arange(observed.records.n_rows)[observed.records.positions][count:]

        def weighed(draw: Draw) -> Floats:
            return np.append(forecast_terms(draw)[since].sum(), draw.hidden.filter(draw.log_emission)[since[-1]])

        found = self._learned[label][1].stack(weighed, observed, "Filtering").reshape(len(self._draws), -1)
        self._rows.append((label, entry))
        return softmax(found[:, 0]) @ found[:, 1:]  # type: ignore[no-any-return]
