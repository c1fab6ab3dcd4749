"""Observed against expected transitions: in all, by the time since the first row, and by covariates."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_hmm.arguments import naming
from bayes_hmm.arrays import Floats, Ints, Seed
from bayes_hmm.binding.base import BoundModel, Observed
from bayes_hmm.binding.gaps import BoundGaps, ObservedGaps
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.binding.weights import as_copies
from bayes_hmm.chains.base import HiddenChain
from bayes_hmm.checks.discrepancy import STATISTIC, Check, compare, misfit, replicates
from bayes_hmm.data.frames import is_number
from bayes_hmm.data.labels import factorize, match_rows
from bayes_hmm.errors import DataError
from bayes_hmm.plots.transitions import plot_transition_check
from bayes_hmm.results.draws import Draw, Draws, check_size

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOVE, TOTAL = "move", "count"
_TIME = "time since the first row"
_BANDS, _MOST_LEVELS, _MOST_COVARIATES = 4, 12, 6


@dataclass(frozen=True, eq=False, repr=False)
class TransitionCheck(Check):
    """The result of `Fit.check_transitions`. Print it for the verdict and advice.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each (move, statistic), which counts that move in all the data or in one band of them. `observed` is
        the data's count, as the median over draws. `replicated` is the expected count: the median of the replicates.
        `lower` and `upper` are the ends of their central 95%, and `p_value` is two-sided.
    p_value : float
        For all counts together: the share of replicates that are at least as unusual as the data.
    n_replicates : int
        The number of replicated records.
    """

    def plot(self, axes: Any = None) -> Figure:
        """Draw each band's count as a multiple of the expected count, with the range of the replicates.

        Parameters
        ----------
        axes : array of matplotlib Axes, optional
            One for each move. By default, those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        return plot_transition_check(self.table, axes)


@dataclass(frozen=True)
class _Bands:
    """`of` gives the band of the gap after each row, or -1."""

    labels: list[str]
    of: Callable[[Observed], Ints]


def _numeric(name: Any, values: Callable[[Observed], Floats], observed: Observed, moved: Floats) -> _Bands:
    """Bands that hold about equally many of the real moves."""
    x = values(observed)
    seen = ~np.isnan(x) & ~observed.records.is_last
    if len(levels := np.unique(x[seen])) <= _BANDS:
        edges, labels = (levels[1:] + levels[:-1]) / 2, [f"= {level:g}" for level in levels]
    else:
        cuts = np.quantile(x[seen], np.arange(1, _BANDS) / _BANDS, weights=moved[seen] + 1e-9, method="inverted_cdf")
        digits = 2 - int(np.floor(np.log10(np.ptp(cuts) or np.ptp(levels))))
        edges = np.unique(np.round(cuts, digits))
        inner = (f"from {low:.10g} to {high:.10g}" for low, high in pairwise(edges))
        labels = [f"up to {edges[0]:.10g}", *inner, f"above {edges[-1]:.10g}"]

    def of(record: Observed) -> Ints:
        return np.where(np.isnan(x := values(record)), -1, np.searchsorted(edges, x))

    return _Bands([f"{TOTAL} with {name} {label}" for label in labels], of)


def _of_column(bound: BoundModel, name: Hashable, observed: Observed, moved: Floats) -> _Bands:
    """In continuous time a replicate has other rows, so a clock is read at the move, and the rest at the first row."""
    running = isinstance(bound, BoundGaps) and name in bound.reader.clocks.running

    def rows(record: Observed) -> Any:
        records = record.records
        if running:
            return np.roll(np.arange(records.n_rows), -1)
        return records.starts[records.sequence_of_row] if isinstance(bound, BoundGaps) else slice(None)

    column = observed.records.column(name)
    if is_number(column) and not isinstance(column.dtype, pd.CategoricalDtype):
        return _numeric(name, lambda record: record.records.numbers(name)[rows(record)], observed, moved)
    if len(levels := factorize(column)[1].tolist()) > _MOST_LEVELS:
        raise DataError(f"{name!r} has {len(levels):,} categories. Merge them into {_MOST_LEVELS}.")
    return _Bands(
        [f"{TOTAL} with {name} = {level}" for level in levels],
        lambda record: record.records.arrange(match_rows(record.records.column(name), levels), -1)[rows(record)],
    )


def _covariates(bound: BoundModel, observed: Observed) -> Sequence[Hashable]:
    if not isinstance(bound, BoundParts):
        return []
    columns = {name: observed.records.column(name) for name in bound.dynamics.covariates if name != bound.reader.time}
    few = (name for name, column in columns.items() if is_number(column) or column.nunique() <= _MOST_LEVELS)
    return list(few)[:_MOST_COVARIATES]


def _elapsed(record: Observed) -> Floats:
    """At the end of the gap after each row."""
    times = record.inputs.get("ages", record.inputs.get("times", record.records.age))
    return np.roll(times - np.repeat(times[record.records.starts], record.records.lengths), -1) * 1.0


def _moves(chain: HiddenChain, log_emission: Floats, record: Observed) -> Floats:
    """(rows, from x to): the probability of each move in the gap after each row."""
    pairs, states = chain.pairwise(log_emission), np.arange(log_emission.shape[1])
    pairs[:, states, states] *= np.roll(record.dating.jumps, -1)[:, None] if isinstance(record, ObservedGaps) else 0
    return pairs.reshape(len(pairs), -1)


def check_transitions(
    draws: Draws, observed: Observed, by: Sequence[Hashable] | None, n: int, seed: Seed
) -> TransitionCheck:
    bound, states = draws.bound, draws.bound.states
    check_size(16 * observed.records.n_rows * len(states) ** 2, "Counting transitions")
    if outcomes := [name for name in by or () if name in observed.values]:
        raise ValueError(f"by names {outcomes[0]!r}, which the model simulates afresh. Name a covariate.")
    observed = as_copies(bound, observed, "check_transitions")
    moved = draws.thin(8).mean(lambda d: _moves(d.hidden, d.log_emission, observed).sum(axis=1), observed, "Counting")
    bands = [_Bands([TOTAL], lambda record: 0 * record.records.age), _numeric(_TIME, _elapsed, observed, moved)]
    with naming("by"):
        columns = _covariates(bound, observed) if by is None else by
        bands += [_of_column(bound, name, observed, moved) for name in columns]
    bands[1:] = [band for band in bands[1:] if len(band.labels) > 1]

    def members(record: Observed) -> Floats:
        return np.vstack([band.of(record) == np.arange(len(band.labels))[:, None] for band in bands]).T * 1.0

    own = members(observed)

    def count(draw: Draw, replicate: Observed, _: Ints) -> Floats:
        theirs = own if replicate.records is observed.records else members(replicate)
        real = _moves(draw.hidden, draw.log_emission, observed).T @ own
        return np.round([real, _moves(*bound.evaluate(draw.values, replicate), replicate).T @ theirs], 9)

    counts = np.array(list(replicates(draws, observed, n, count, "Checking transitions", seed)))
    if not (made := counts.any(axis=(0, 1, 3))).any():
        raise DataError("Neither the data nor their replicates have a move between two states, so none can be checked.")
    names = [f"{states[i]} to {states[j]}" for i, j in np.argwhere(made.reshape(len(states), -1))]
    labels = [label for band in bands for label in band.labels]
    index = pd.MultiIndex.from_product([names, labels], names=[MOVE, STATISTIC])
    real, replicated = counts[:, :, made].reshape(n, 2, -1).transpose(1, 0, 2)
    table, p_value = compare(real, replicated, index)
    method = (
        "A move is a change of state from one row to the next, or a dated return to the same state. Where states are "
        "hidden, each counts by its probability, in real and replicated records alike."
    )
    return TransitionCheck(table, p_value, n, "transitions", method, _advice(table))


def _advice(table: pd.DataFrame) -> str:
    worst = next(iter(misfit(table).index.get_level_values(STATISTIC)), TOTAL)
    if _TIME in worst:
        return "The moves change over time. Try a clock such as age or time in transitions=, or split a state in two."
    if worst != TOTAL:
        return "Try that covariate in transitions=, or give it a curve with s()."
    return "Check allowed=, the priors of the moves, and how the events were dated."
