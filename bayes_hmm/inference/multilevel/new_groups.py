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
        records = bound.reader.read(as_read(bound.reader.columns(self.data.records)[rows]))
        places = np.arange(self.data.records.n_rows)[self.data.records.positions][rows]
        first = places[records.frame_rows[records.starts]]
        source = np.repeat(first, records.lengths) + records.age
        return replace(whole, observed=observed_like(bound, records, whole.observed, source)).drawn()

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

    def filtered(self) -> Floats:
        """(rows, states), each given the rows of its unit so far. It is NaN in sequences that have no new group.

        A unit's rows are in order of time. If there is no time column, or it has numbers beside several sequence
        columns and so counts within each day or trial, its sequences follow each other.
        """
        records, unit, observed = self.data.records, self.unit_of_row, self.unlearned.observed
        times, several = records.times, len(cast(BoundParts, self.given.bound).reader.ids) > 1
        timed = times is not None and (times.dtype.kind == "M" or not several)
        order = np.lexsort((times.rank(method="min").ffill() if times is not None and timed else 0 * unit, unit))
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
