"""The check of run lengths: real and replicated records pass through one decoder, with one draw."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm._backend.linking import MAX_STATES
from bayes_hmm.arguments import brief
from bayes_hmm.arrays import STATE, Array, Floats, Ints, Seed
from bayes_hmm.binding.base import BoundModel, Observed
from bayes_hmm.binding.weights import as_copies
from bayes_hmm.chains.base import HiddenChain
from bayes_hmm.checks.discrepancy import PART, PARTS, STATISTIC, Check, bands, compare, replicates, widening
from bayes_hmm.checks.sojourns import DURATION_END, Sojourns
from bayes_hmm.data.frames import folded
from bayes_hmm.data.labels import factorize, match, match_rows
from bayes_hmm.data.records import HIDDEN_STATE
from bayes_hmm.errors import DataError, ImpossibleRow
from bayes_hmm.parameters.labelled import by_rows
from bayes_hmm.plots.checks import plot_duration_check
from bayes_hmm.results.draws import Draw, Draws
from bayes_hmm.results.dwell_times import DURATION
from bayes_hmm.results.episodes import Runs, find_runs
from bayes_hmm.results.states import named

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Statistics = Mapping[str, Callable[[Ints], float]]

_LEVELS = {"q10": 0.1, "median": 0.5, "q90": 0.9}
_FEWEST_AT_RISK = 3
_ROWS_AT_ONCE = 80_000
_NAMES = ("episodes", "mean", "cv", *_LEVELS, "single_steps", "longest")
_DECODERS: dict[str, tuple[str, Callable[[HiddenChain, Floats, np.random.Generator], Ints]]] = {
    "viterbi": ("the Viterbi path", lambda chain, log_emission, _: chain.viterbi(log_emission)),
    "marginal": ("each row's likeliest state", lambda chain, log_emission, _: chain.smooth(log_emission).argmax(1)),
    "sample": ("a sampled path", lambda chain, log_emission, rng: chain.sample(log_emission, rng)),
}


@dataclass(frozen=True, eq=False, repr=False)
class DurationCheck(Check):
    """The result of `Fit.check_durations`. Print it for the verdict and advice.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each (state, statistic) of the run lengths. `observed` is the data's value, as the median over draws.
        `replicated` is the median of the replicates, and `lower` and `upper` are the ends of their central 95%.
        `p_value` is two-sided.
    p_value : float
        For all statistics together: the share of replicates that are at least as unusual as the data.
    n_replicates : int
        The number of replicated records.
    curves : xarray.Dataset
        The `survival`, `pmf` and `hazard` of the runs, as (state, duration, part), where the parts are the first four
        columns of `table`. Each `duration` opens a bin that ends before `duration_end`, and the pmf and the hazard are
        averages over its steps. A record has no hazard at lengths that fewer than three of its runs reach.
    """

    curves: xr.Dataset

    def plot(self, axes: Any = None) -> Figure:
        """Draw the survival, pmf and hazard of the runs, within the bands of the replicates.

        Parameters
        ----------
        axes : array of matplotlib Axes, optional
            A row of three for each state. By default, those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        return plot_duration_check(self.curves, axes)


class _Rule:
    """A user's decoder. Its `labels` are the model's states if it uses those, and else its own."""

    def __init__(self, function: Callable[[pd.DataFrame], Any], bound: BoundModel, observed: Observed) -> None:
        self._function, self._bound, self._lock = function, bound, threading.Lock()
        answer = self._answer(observed, None)
        self.labels = pd.Index([False, True]) if pd.api.types.is_bool_dtype(answer) else factorize(answer)[1]
        if not 1 <= len(self.labels) <= MAX_STATES:
            raise ValueError(f"decoder must return states, but gave {len(self.labels):,} distinct values.")
        if (match(self.labels.tolist(), bound.states.tolist()) >= 0).all():
            self.labels = bound.states
        self.real = self._codes(answer, observed)

    def __call__(self, replicate: Observed, path: Ints) -> Ints:
        with self._lock:  # the user's code need not be safe in threads
            return self._codes(self._answer(replicate, path), replicate)

    def _answer(self, observed: Observed, path: Ints | None) -> pd.Series:
        records, frame = observed.records, observed.records.frame.copy()
        columns = self._bound.columns({name: y[records.positions] for name, y in observed.values.items()})
        if path is not None and HIDDEN_STATE in frame:
            columns = {HIDDEN_STATE: named(path[records.positions], self._bound.states)} | columns
        spelling = {folded(name): name for name in frame.columns}
        for name, values in columns.items():
            frame[name if name in frame else spelling.get(folded(name), name)] = values
        answer, index = self._function(frame), records.frame.index
        if np.shape(answer) != (len(index),):
            raise ValueError(f"decoder must return a state for each of {len(index):,} rows, not {np.shape(answer)}.")
        unlabelled = isinstance(answer, pd.Series) and answer.index.identical(pd.RangeIndex(len(index)))
        return by_rows("decoder", answer, answer.index if unlabelled else index).rename("decoder")

    def _codes(self, answer: pd.Series, observed: Observed) -> Ints:
        return observed.records.arrange(match_rows(answer, self.labels.tolist()), -1)


def _measure(records: Sequence[Runs], n_labels: int, edges: Ints, statistics: Statistics) -> list[Array]:
    """By record and state: the statistics, how many runs reach each edge, and the steps that runs spend before it."""
    state = np.concatenate([number * n_labels + runs.state for number, runs in enumerate(records)])
    length, n_states = np.concatenate([runs.length for runs in records]), len(records) * n_labels
    span = max(edges[-1], length.max(initial=0) + 1)
    keys = np.sort(state * span + length)  # by record and state, and within a state by length
    lengths = np.append(keys % span, 0).astype(float)
    bounds = np.searchsorted(keys, np.arange(n_states + 1) * span)
    first, end, count = bounds[:-1], bounds[1:], np.diff(bounds)
    sums, squares = (np.append(0, np.cumsum(x)) for x in (lengths, lengths**2))
    shorter = np.searchsorted(keys, np.arange(n_states)[:, None] * span + edges)
    reaching = end[:, None] - shorter
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = (sums[end] - sums[first]) / count
        cv = np.sqrt(np.maximum((squares[end] - squares[first]) / count / mean**2 - 1, 0))
        quantiles = lengths[first + np.ceil(np.multiply.outer(list(_LEVELS.values()), count) - 1e-9).astype(int) - 1]
        rows = [count, mean, cv, *quantiles, (count - reaching[:, 1]) / count, lengths[end - 1]]
    for name, statistic in statistics.items():
        chosen = (runs.length[runs.state == k] for runs in records for k in range(n_labels))
        rows.append(results := [statistic(own) if len(own) else np.nan for own in chosen])
        if wrong := [r for r in results if np.ndim(r) or np.asarray(r).dtype.kind not in "biuf"]:
            raise ValueError(f"statistics[{name!r}] must return one number, not {brief(wrong[0])}.")
    table = np.array(rows, dtype=float).T
    table[count == 0, 1:] = np.nan
    exposure = sums[shorter] - sums[first, None] + reaching * (edges - 1)
    return [part.reshape(len(records), n_labels, -1) for part in (table, reaching, exposure)]


def _curves(reaching: Floats, exposure: Floats, edges: Ints) -> dict[str, Floats]:
    ending = -np.diff(reaching)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "survival": reaching[..., :-1] / reaching[..., :1],
            "pmf": ending / np.diff(edges) / reaching[..., :1],
            "hazard": np.where(reaching[..., :-1] >= _FEWEST_AT_RISK, ending / np.diff(exposure), np.nan),
        }


def check_durations(
    draws: Draws, observed: Observed, decoder: Any, statistics: Statistics | None, n: int, seed: Seed
) -> DurationCheck:
    bound, statistics = draws.bound, {} if statistics is None else statistics
    if not callable(decoder) and not (isinstance(decoder, str) and decoder in _DECODERS):
        raise ValueError(f"decoder must be one of {list(_DECODERS)}, or a function from a data frame to states.")
    if not isinstance(statistics, Mapping) or not all(map(callable, statistics.values())) or {*statistics} & {*_NAMES}:
        raise ValueError(f"statistics must map names other than {_NAMES} to functions of an array of run lengths.")
    observed = as_copies(bound, observed, "check_durations")
    rule = _Rule(decoder, bound, observed) if callable(decoder) else None
    labels = bound.states if rule is None else rule.labels
    timed = Sojourns.of(bound, observed) if labels is bound.states else None
    edges = widening(timed.longest if timed else int(observed.records.lengths.max()))
    if timed:
        statistics = {name: lambda ticks, f=f: f(ticks * timed.tick) for name, f in statistics.items()}  # type: ignore[misc]

    def runs_of(path: Ints, record: Observed) -> Runs:
        runs = find_runs(path, record.records.starts)
        return timed.in_ticks(runs, record) if timed else runs

    def decode(draw: Draw, replicate: Observed, path: Ints) -> list[Runs]:
        if rule is not None:
            paths = rule.real, rule(replicate, path)
        else:
            states = _DECODERS[decoder][1]
            real = states(draw.hidden, draw.log_emission, draw.rng)
            try:
                paths = real, states(*bound.evaluate(draw.values, replicate), draw.rng)
            except ImpossibleRow:
                raise DataError(
                    "A replicated record cannot be decoded, since a value was rounded to the edge of its support or an "
                    "episode was cut where the model has it end. Pass your own rule as decoder=."
                ) from None
        return list(map(runs_of, paths, (observed, replicate), strict=True))

    pairs = replicates(draws, observed, n, decode, "Checking durations", seed)
    measured = [
        _measure([runs for pair in some for runs in pair], len(labels), edges, statistics)
        for some in batched(pairs, 1 + _ROWS_AT_ONCE // observed.records.n_rows, strict=False)
    ]
    parts = [np.concatenate(part) for part in zip(*measured, strict=True)]
    (real, *real_counts), (replicated, *replicated_counts) = ([part[side::2] for part in parts] for side in (0, 1))
    index = pd.MultiIndex.from_product([labels, [*_NAMES, *statistics]], names=[STATE, STATISTIC])
    kept = timed.meaningful(index, labels) if timed else np.ones(len(index), dtype=bool)
    table, p_value = compare(real.reshape(n, -1)[:, kept], replicated.reshape(n, -1)[:, kept], index[kept])

    ours, theirs = (_curves(reaching, exposure, edges) for reaching, exposure in (real_counts, replicated_counts))
    hidden = bound.evaluate(draws[0], observed)[0]
    unit = {"units": hidden.run_unit}
    curves = xr.Dataset(
        {name: ((STATE, DURATION, PART), bands(ours[name], theirs[name])) for name in ours},
        {STATE: labels, DURATION: (DURATION, edges[:-1], unit), DURATION_END: (DURATION, edges[1:]), PART: PARTS},
    )
    if timed:
        table, curves = timed.table_in_time(table), timed.curves_in_time(curves)
    method = (
        f"Real and replicated records were decoded alike, by {'your rule' if rule else _DECODERS[decoder][0]}. In "
        f"both, a run that is cut by a sequence's edge counts at the length that was seen. "
        f"{timed.note if timed else hidden.run_note}"
    )
    return DurationCheck(table, p_value, n, "episode lengths", method, _advice(hidden, table), curves)


def _advice(hidden: HiddenChain, table: pd.DataFrame) -> str:
    cv = table.xs("cv", level=STATISTIC)
    regular, varied = ((cv["observed"] - cv[end]) * sign > 0 for end, sign in (("lower", -1), ("upper", 1)))
    shapes = [
        f"Runs of state {', '.join(map(str, cv.index[odd]))} vary {word} in length than the model expects."
        for odd, word in ((regular, "less"), (varied, "more"))
        if odd.any()
    ]
    remedy = hidden.remedy(varied.any() and not regular.any())
    return " ".join([*shapes, remedy, "Wrong emissions also break up runs, so see check_observations() too."])
