"""What the data say about the hidden states, carrying the uncertainty of the parameters."""

from collections.abc import Collection, Hashable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from bayes_hmm.arguments import brief
from bayes_hmm.arrays import (
    CHAIN,
    DRAW,
    FROM_STATE,
    OBS,
    SEQUENCE,
    STATE,
    TO_STATE,
    Array,
    Floats,
    Ints,
    Seed,
)
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.weights import row_weights, sequence_weights
from bayes_hmm.data.labels import encode
from bayes_hmm.data.records import Records
from bayes_hmm.parameters.labelled import aligned, by_rows, nested, outline
from bayes_hmm.parameters.predictors import identifier
from bayes_hmm.results.draws import Draw, Draws, check_size

_VITERBI_WORK = 1e9


def by_row(values: Array, records: Records, name: str, states: pd.Index, dims: tuple[str, ...] = ()) -> xr.DataArray:
    """Values (rows, ...) in the caller's row order, under the caller's row labels."""
    coords = {OBS: row_labels(records)} | dict.fromkeys(dims, states)
    return xr.DataArray(values[records.positions], coords, (OBS, *dims), name)


def row_labels(records: Records) -> pd.Index:
    index = records.frame.index
    return pd.RangeIndex(len(index)) if isinstance(index, pd.MultiIndex) else index.rename(None)


def by_draw(values: Array, draws: Draws, name: str, **coords: Any) -> xr.DataArray:
    """Values (chain, draw, ...) whose further dimensions are `coords`, in order."""
    return xr.DataArray(values, {**draws.coords, **coords}, (CHAIN, DRAW, *coords), name)


def _sequence_parts(records: Records, sequences: Any, taken: Collection[Hashable]) -> dict[str, Any]:
    """The values of each id column in these sequences, if there are several, under names that are not `taken`."""
    if records.parts is None:
        return {}
    parts = records.parts.loc[records.sequences].iloc[sequences]
    return {f"{name}_value" if name in taken else identifier(name): part.array for name, part in parts.items()}


def with_sequence_parts[T: (xr.DataArray, xr.Dataset)](result: T, records: Records) -> T:
    """A result by sequence, with a coordinate for each id column if there are several."""
    taken = [*result.dims, *result.coords, *(result.data_vars if isinstance(result, xr.Dataset) else [result.name])]
    parts = _sequence_parts(records, slice(None), taken)
    return result.assign_coords({name: (SEQUENCE, np.asarray(values)) for name, values in parts.items()})


def with_sequence_columns(table: pd.DataFrame, records: Records, sequences: Ints) -> pd.DataFrame:
    """A table whose rows are of these sequences, with each id column after their label if there are several."""
    parts, after = _sequence_parts(records, sequences, list(table)), list(table).index(SEQUENCE) + 1
    return table.assign(**parts)[[*table.columns[:after], *parts, *table.columns[after:]]]


def named(path: Array, states: pd.Index) -> Array:
    return path if isinstance(states, pd.RangeIndex) else states.to_numpy()[path]


def log_likelihood(draws: Draws, observed: Observed) -> xr.DataArray:
    weights = sequence_weights(observed)
    values = draws.stack(lambda d: weights * d.hidden.loglik(d.log_emission), observed, "Log-likelihoods")
    return by_sequence(values, draws, observed)


def by_sequence(values: Floats, draws: Draws, observed: Observed) -> xr.DataArray:
    """Log-likelihoods (chain, draw, sequence) with their labels."""
    result = by_draw(values, draws, "log_likelihood", sequence=observed.records.sequences)
    return with_sequence_parts(result, observed.records)


def filtered(draws: Draws, observed: Observed) -> xr.DataArray:
    values = draws.mean(lambda d: d.hidden.filter(d.log_emission), observed, "Filtering")
    return by_row(values, observed.records, "filtered", draws.bound.states, (STATE,))


def smoothed(draws: Draws, observed: Observed) -> xr.DataArray:
    values = draws.mean(lambda d: d.hidden.smooth(d.log_emission), observed, "Smoothing")
    return by_row(values, observed.records, "smoothed", draws.bound.states, (STATE,))


def pairwise(draws: Draws, observed: Observed) -> xr.DataArray:
    check_size(8 * observed.records.n_rows * len(draws.bound.states) ** 2, "Pairwise probabilities")
    values = draws.mean(lambda d: d.hidden.pairwise(d.log_emission), observed, "Pairwise probabilities")
    return by_row(values, observed.records, "pairwise", draws.bound.states, (FROM_STATE, TO_STATE))


def occupancy(draws: Draws, observed: Observed) -> xr.DataArray:
    weights = row_weights(observed)
    values = draws.stack(lambda d: weights @ d.hidden.smooth(d.log_emission), observed, "Occupancy")
    return by_draw(values, draws, "occupancy", state=draws.bound.states)


def moves(draws: Draws, observed: Observed) -> xr.DataArray:
    weights = row_weights(observed)

    def count(draw: Draw) -> Floats:
        if observed.weights is None:
            return draw.hidden.expected_moves(draw.log_emission)
        return np.tensordot(weights, draw.hidden.pairwise(draw.log_emission), 1)

    values = draws.stack(count, observed, "Expected moves")
    return by_draw(values, draws, "moves", from_state=draws.bound.states, to_state=draws.bound.states)


def _small(n_states: int) -> type:
    return np.int8 if n_states < 128 else np.int16


def sample_paths(draws: Draws, observed: Observed, seed: Seed) -> xr.DataArray:
    records, states = observed.records, draws.bound.states
    check_size(len(draws) * records.n_rows * (1 if isinstance(states, pd.RangeIndex) else 9), "Sampled paths")
    small = _small(len(states))
    paths = draws.stack(
        lambda d: d.hidden.sample(d.log_emission, d.rng)[records.positions].astype(small),
        observed,
        "Sampling paths",
        seed,
    )
    return by_draw(named(paths, states), draws, "path", obs=row_labels(records))


def _likeliest(paths: Array, draws: Draws, observed: Observed) -> Ints:
    """For each sequence, which of `paths` has the most posterior probability, summed over draws.

    The paths agree on most rows, whose emissions are added up once, and in many sequences, which need no weighing.
    """
    records, n_states = observed.records, len(draws.bound.states)
    rows = np.flatnonzero((paths != paths[0]).any(axis=0))
    contested, firsts = np.unique(records.sequence_of_row[rows], return_index=True)
    disputed_cells, cells = rows * n_states + paths[:, rows], np.arange(records.n_rows) * n_states + paths[0]
    wide = paths.astype(np.int64)

    def weigh(draw: Draw) -> Floats:
        agreed = draw.log_emission.take(cells)
        agreed[rows] = 0.0
        shared = np.add.reduceat(agreed, records.starts) - draw.hidden.loglik(draw.log_emission)
        own = np.add.reduceat(draw.log_emission.take(disputed_cells), firsts, axis=1)
        return own + shared[contested] + [draw.hidden.log_prior(path)[contested] for path in wide]  # type: ignore[no-any-return]

    winner = np.zeros_like(records.lengths)
    winner[contested] = reduce(np.logaddexp, draws.map(weigh, observed, "Weighing paths")).argmax(axis=0)
    return winner


def viterbi(draws: Draws, observed: Observed, thinned: bool) -> xr.DataArray:
    """For each sequence: of the draws' own best paths, the one that is most probable on average over draws."""
    records, states = observed.records, draws.bound.states
    if not thinned:  # every path is weighed under every draw, so the work grows as the square of the draws
        draws = draws.thin(max(int(np.sqrt(_VITERBI_WORK / (records.n_rows + 5000))), 8))
    paths = draws.map(lambda d: d.hidden.viterbi(d.log_emission), observed, "Viterbi")
    if len(draws) == 1:
        return by_row(named(next(paths), states), records, "viterbi", states)
    small = _small(len(states))
    candidates = np.array(
        [np.frombuffer(path, small) for path in dict.fromkeys(p.astype(small).tobytes() for p in paths)]
    )
    winner = _likeliest(candidates, draws, observed) if len(candidates) > 1 else np.zeros_like(records.lengths)
    best = candidates[winner[records.sequence_of_row], np.arange(records.n_rows)]
    return by_row(named(best.astype(np.int64), states), records, "viterbi", states)


def log_path_probability(draw: Draw, codes: Ints) -> Floats:
    """Each sequence's log probability of these states given the data. A row whose code is -1 is summed out."""
    hidden, log_emission = draw.hidden, draw.log_emission
    hidden.filter(log_emission)  # refuses impossible data
    ruled_out = (codes[:, None] >= 0) & (codes[:, None] != np.arange(log_emission.shape[1]))
    return hidden.loglik(np.where(ruled_out, -np.inf, log_emission)) - hidden.loglik(log_emission)


def path_probability(draws: Draws, observed: Observed, path: Any, log: bool) -> xr.DataArray:
    """The states at steps that the data skip are summed out."""
    records, states = observed.records, draws.bound.states
    path = list(path) if isinstance(path, str) else path
    labels = by_rows("path", path, records.frame.index, row_labels(records)).rename("path")
    codes = records.arrange(encode(labels, states.tolist(), "Use the model's own names for the states."), -1)
    weighed = draws.stack(lambda draw: log_path_probability(draw, codes), observed, "Weighing the path")
    values = logsumexp(weighed, axis=(0, 1)) - np.log(len(draws))
    result = xr.DataArray(values if log else np.exp(values), {SEQUENCE: records.sequences}, SEQUENCE)
    return with_sequence_parts(result.rename("path_probability"), records)


def decide(probabilities: xr.DataArray, cost: Any) -> xr.DataArray:
    """The decision of least expected cost at each row."""
    states = probabilities.indexes[STATE]
    plain = nested("cost", cost)
    rows = list(plain.values()) if isinstance(plain, dict) else plain if isinstance(plain, list) else []
    decisions = pd.Index(list(dict.fromkeys(label for row in rows if isinstance(row, dict) for label in row)))
    if decisions.empty and len(outline(plain)) == 2:
        decisions = states if outline(plain)[1] == len(states) else pd.RangeIndex(outline(plain)[1])
    table = aligned("cost", plain, {STATE: states, "decision": decisions}) if len(decisions) else np.zeros(0)
    if table.shape != (len(states), len(decisions)) or not np.isfinite(table).all():
        raise ValueError(
            f"cost needs finite numbers, a row for each of the {len(states)} states and a column for each decision, "
            f"not {brief(cost)}."
        )
    best = (probabilities.values @ table).argmin(axis=1)
    return xr.DataArray(decisions.to_numpy()[best], {OBS: probabilities[OBS]}, OBS, "decision")
