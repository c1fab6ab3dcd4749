"""The rows of covariates that effects are averaged over: those that were fitted, or some that stand for them."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arguments import is_list
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.weights import sequence_weights
from bayes_hmm.data.clocks import Clock
from bayes_hmm.data.cycles import through_cycle
from bayes_hmm.data.populations import Population, read_population
from bayes_hmm.data.reader import Reader
from bayes_hmm.display import listed

_WEIGHT, _PHASES, _GOLDEN = "the weight of this row", 24, (5**0.5 - 1) / 2


def fitted_rows(
    reader: Reader, fitted: Observed, columns: Sequence[Hashable], by: Any, at_first: Collection[Hashable]
) -> Population:
    """Each sequence counts by its weight, which its rows share. The columns `at_first` keep their first value."""
    records, table = fitted.records, {}
    grouping = [] if by is None else list(by) if is_list(by) and not isinstance(by, tuple) else [by]
    for name in (name for name in grouping if not reader.has(name, records)):
        raise ValueError(f"by names {name!r}, which the fitted data do not have. Give a frame that has it as over=.")
    real = np.flatnonzero(records.frame_rows >= 0)
    for name in [*columns, *grouping]:
        rows = records.starts[records.sequence_of_row[real]] if name in at_first else real
        table[name] = records.cells(name, rows)
    frame = pd.DataFrame(table, records.sequence_of_row[real]).dropna()
    if frame.empty:
        raise ValueError(f"No fitted row has all of {list(table)}. State them with at=, or give a frame as over=.")
    owner = frame.index.to_numpy()
    frame[_WEIGHT] = sequence_weights(fitted)[owner] / np.bincount(owner)[owner]
    by_row = replace(reader, sequence=None, weights=_WEIGHT)
    population = read_population(by_row, frame.reset_index(drop=True), by, columns, ())
    described = f"the fitted values of {listed(columns)}" if columns else "the fitted data"
    return replace(population, description=described + (f", by {listed(grouping)}" if grouping else ""))


def round_the_clock(population: Population, clocks: Mapping[str, Clock], regular: bool) -> Population:
    """Each member at evenly spaced readings of these periodic clocks."""
    for name, clock in clocks.items():
        readings = through_cycle(clock, regular, _PHASES)[:-1]
        member = np.repeat(np.arange(len(population.rows)), len(readings))
        rows = population.rows.iloc[member].assign(**{name: np.resize(readings, len(member))})
        described = " and ".join(filter(None, [population.description, f"the cycle of {name}"]))
        weights = population.weights[member] / len(readings)
        population = replace(
            population, rows=rows, group=population.group[member], weights=weights, description=described
        )
    return population


def thinned(population: Population, most: int) -> Population:
    """At most so many rows of each group. They lie evenly by weight among the sorted rows, so nothing is random."""
    counts = np.bincount(population.group)
    if counts.max() <= most:
        return population
    ranks = [pd.factorize(column, sort=True)[0] for _, column in population.rows.items()]
    order = np.lexsort([*sorted(ranks, key=lambda rank: -rank.max()), population.group])
    within = (0.5 + _GOLDEN * np.arange(most)) % 1  # one offset for all could pick the same animal at every hour
    marks = np.add.outer(np.flatnonzero(counts > most), (np.arange(most) + within) / most).ravel()
    hits = np.bincount(order[np.searchsorted(population.weights[order].cumsum(), marks)], minlength=len(order))
    weights = np.where(counts[population.group] > most, hits / most, population.weights)
    kept = np.flatnonzero(weights)
    described = f"{population.description} ({len(kept):,} evenly spread rows stand for {len(order):,} distinct ones)"
    rows, group = population.rows.iloc[kept], population.group[kept]
    return replace(population, rows=rows, group=group, weights=weights[kept], description=described)
