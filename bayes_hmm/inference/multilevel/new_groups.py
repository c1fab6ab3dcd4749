"""Groups that a fit has not seen. Their rows inform their own effects, and the population is not fitted again."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import cast

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayes_hmm.arrays import CHAIN, DRAW, Bools, Floats, Ints
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.binding.weights import observed_like, row_weights
from bayes_hmm.data.records import as_read
from bayes_hmm.inference.multilevel.integrals import UnitIntegrals
from bayes_hmm.results.draws import Draw, Draws
from bayes_hmm.results.scores import forecast_terms

AVERAGED_DRAWS, FILTER_DRAWS = (400, 1000), 400
"""A result that averages over draws repeats them up to the first number, and by default thins them to the second."""
_LEAST_GROWTH = 0.2


def repeated(draws: Draws, least: int) -> Draws:
    """Each draw several times if there are few, so that there is room for many values of a new group's effects."""
    if (times := -(-least // len(draws))) == 1:
        return draws
    values = {name: np.repeat(own, times, axis=1) for name, own in draws.values.items()}
    return Draws(draws.bound, values, {CHAIN: draws.coords[CHAIN], DRAW: np.arange(draws.shape[1] * times)})


def _reread(bound: BoundParts, table: pd.DataFrame, rows: Bools, like: Observed) -> Observed:
    """Some rows of a table that stands for the frame of `like`, each with all earlier ones of its sequence."""
    records = bound.reader.read(as_read(table[rows]))
    first = np.arange(like.records.n_rows)[like.records.positions][rows][records.frame_rows[records.starts]]
    return observed_like(bound, records, like, np.repeat(first, records.lengths) + records.age)


@dataclass(frozen=True)
class NewGroups:
    """Draws, and data that have new groups."""

    given: Draws
    data: Observed

    @cached_property
    def unlearned(self) -> UnitIntegrals:
        """With a model that has room for the new groups, and their effects drawn from the population."""
        bound, records, rng = self.given.bound, self.data.records, np.random.default_rng(0)
        assert isinstance(bound, BoundParts)
        wider, values, local = bound.including(records), dict(self.given.values), {}
        for old, layer in zip(bound.layers, wider.layers, strict=True):
            if (n_new := layer.n_levels - old.n_levels) > 0:
                z = rng.standard_normal((len(self.given), layer.size, n_new))
                if layer.sets:
                    z = np.array([layer.root(self.given[number]) for number in range(len(z))]) @ z
                values = layer.extended(values, z.reshape(*self.given.shape, layer.size, n_new))
                local[layer] = np.arange(layer.n_levels) >= old.n_levels
        observed = observed_like(wider, records, self.data, np.arange(records.n_rows))
        return UnitIntegrals(Draws(wider, values, self.given.coords), observed, local)

    def learned(self) -> tuple[Draws, Observed]:
        return self.unlearned.drawn(), self.unlearned.observed

    def learned_from(self, rows: Bools) -> Draws:
        """From some rows of the frame alone, each with all earlier ones of its sequence."""
        whole, bound = self.unlearned, self.unlearned.draws.bound
        assert isinstance(bound, BoundParts)
        if not rows.any():
            return whole.draws
        table = bound.reader.columns(self.data.records)
        return replace(whole, observed=_reread(bound, table, rows, whole.observed)).drawn()

    @property
    def unit_of_row(self) -> Ints:
        return self.unlearned.layout.unit_of_sequence[self.data.records.sequence_of_row]

    def checkpoints(self, n_rows: int) -> list[int]:
        """The numbers of rows, below so many, after which a unit's effects are drawn afresh.

        In between, the draws are weighed by how well they predict. The more effects, the sooner few draws would count.
        """
        growth, counts = max(2 / (1 + self.unlearned.layout.sizes[0]) ** 0.8, _LEAST_GROWTH), [0]
        while (count := int(counts[-1] * (1 + growth)) + 1) < n_rows:
            counts.append(count)
        return counts

    def _unordered(self) -> Bools:
        """The rows of units whose sequences have no sure order.

        Times that overlap may be one clock, as for a herd, or may start again each day. Only dates say which.
        """
        records, unit = self.data.records, self.unlearned.layout.unit_of_sequence
        times = pd.Series(np.zeros(records.n_rows)) if records.times is None else records.times
        spans = pd.DataFrame({"unit": unit, "first": times.array[records.starts], "last": times.array[records.is_last]})
        spans = spans.sort_values(["unit", "first"])
        overlapping = spans["unit"][spans["first"] <= spans.groupby("unit")["last"].shift()]
        unordered = np.isin(unit, overlapping) & (unit >= 0) & (times.dtype.kind != "M")
        return unordered[records.sequence_of_row]  # type: ignore[no-any-return]

    def _apart(self, rows: Bools) -> NewGroups:
        """With the new groups at these rows renamed, so that no two sequences share one."""
        bound, wider, records = cast(BoundParts, self.given.bound), self.unlearned.draws.bound, self.data.records
        table, new = bound.reader.columns(records), dict[str, Bools]()
        for old, design in zip(bound.designs.values(), cast(BoundParts, wider).designs.values(), strict=True):
            for grouping, level in design.groups_of_rows(records)[0].items():
                is_new = ~(level < len(old.group_levels[grouping]))
                new |= {name: new.get(name, rows) & is_new for name in grouping}
        for name in {*new} & {name for design in bound.designs.values() for name in design.formula.groups}:
            own = table[name].astype(str) + " in " + records.sequence_of_row[records.positions].astype(str)
            table[name] = table[name].astype(object).mask(new[name][records.positions] & table[name].notna(), own)
        return NewGroups(self.given, _reread(bound, table, np.ones(len(table), dtype=bool), self.data))

    def filtered(self) -> Floats:
        """(the frame's rows, states), each given earlier rows. It is NaN in sequences that have no new group.

        Those are the rows of its unit, or where their order is not sure, of its own sequence.
        """
        groups = self._apart(unordered) if (unordered := self._unordered()).any() else self
        return groups._in_order_of_time()[groups.data.records.positions]

    def _in_order_of_time(self) -> Floats:
        records, unit, observed = self.data.records, self.unit_of_row, self.unlearned.observed
        order = np.lexsort((0 * unit if records.times is None else records.times.rank(method="min").ffill(), unit))
        order = order[unit[order] >= 0]
        rank = np.full(records.n_rows, -1)
        rank[order] = pd.Series(unit[order]).groupby(unit[order]).cumcount()
        result, weights = np.full((records.n_rows, len(self.given.bound.states)), np.nan), row_weights(observed)
        for low, high in pairwise([*self.checkpoints(rank.max() + 1), records.n_rows]):
            rows = order[(rank[order] >= low) & (rank[order] < high)]

            def since(draw: Draw, rows: Ints = rows) -> Floats:
                terms = (forecast_terms(draw) * weights)[rows]
                return np.column_stack([terms, draw.hidden.filter(draw.log_emission)[rows]])

            draws = self.learned_from(((rank >= 0) & (rank < low))[records.positions])
            found = draws.stack(since, observed, "Filtering").reshape(len(draws), len(rows), -1)
            scores = pd.DataFrame(found[..., 0].T).groupby(unit[rows]).cumsum().to_numpy()
            result[rows] = np.einsum("td,dtk->tk", softmax(scores, axis=1), found[..., 1:])
        return result
