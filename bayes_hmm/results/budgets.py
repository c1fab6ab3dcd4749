"""The time that was spent in each state, given the data, by sequence or by any columns."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array

from bayes_hmm.arguments import is_list, naming
from bayes_hmm.arrays import CHAIN, DRAW, SEQUENCE, STATE, Bools, Floats, Ints, Seed
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.gaps import BoundGaps
from bayes_hmm.binding.weights import row_weights
from bayes_hmm.chains.continuous import ContinuousChain
from bayes_hmm.chains.stepped import SteppedChain
from bayes_hmm.chains.subdivided import SubdividedChain
from bayes_hmm.data.frames import refuse
from bayes_hmm.data.labels import factorize
from bayes_hmm.data.records import Records
from bayes_hmm.parameters.predictors import identifier
from bayes_hmm.results.draws import Draw, Draws, check_size
from bayes_hmm.results.states import with_sequence_parts

SHARE, TIME = "share", "time"


def _column_codes(records: Records, name: Hashable, lasting: Bools, ids: bool) -> tuple[Ints, pd.Index]:
    """Each row's place among a column's values. It is -1 at a skipped step whose value cannot be told."""
    column = records.column(name)
    if name in records.filled:  # a clock, which has run on through empty cells
        return factorize(pd.Series(records.filled[name].round(9), name=name))
    if records.times is not None and name == records.times.name:
        return factorize(records.times)
    codes, labels = factorize(column, ids=ids)
    refuse(column, (codes < 0) & lasting[records.positions], "names no group", "Give each row one, or use fillna().")
    arranged = records.arrange(np.where(codes < 0, np.nan, codes), np.nan)
    low, high = (reduce.reduceat(arranged, records.starts)[records.sequence_of_row] for reduce in (np.fmin, np.fmax))
    return np.nan_to_num(np.where(low == high, low, arranged), nan=-1).astype(np.int64), labels


def _groups(records: Records, by: Any, lasting: Bools, ids: Sequence[Hashable]) -> dict[str, tuple[Ints, pd.Index]]:
    """For each dimension of the result, the rows' codes and their labels. Time passes after the `lasting` rows."""
    if by is None:
        return {SEQUENCE: (records.sequence_of_row, records.sequences)}
    names, found = list(by) if is_list(by) else [by], {}
    with naming("by"):
        for name in names:
            dim = f"{name}_value" if name in (CHAIN, DRAW, STATE, SHARE, TIME) else identifier(name)
            found[dim] = _column_codes(records, name, lasting, name in ids)
        if len(found) < len(names):
            raise ValueError("name each column once.")
    return found


def _sampled_time(draw: Draw, records: Records) -> Floats:
    """The time in each state from each row to the next, along one path that is drawn given the data."""
    chain, spent = draw.hidden, np.zeros(draw.log_emission.shape)
    if not isinstance(chain, SteppedChain):
        spent[np.arange(len(spent)), chain.sample(draw.log_emission, draw.rng)] = 1.0
        return spent
    jumps = chain.sample_jumps(draw.log_emission, draw.rng)
    ages = chain.times[chain.rows] if isinstance(chain, SubdividedChain) else cast(ContinuousChain, chain).times
    rows, entries = records.sequence_of_row + 1j * ages, jumps.sequence + 1j * jumps.time
    cuts = np.sort(np.append(rows, entries))  # complex numbers sort by sequence, and then by time
    row, stay = (np.searchsorted(moments, cuts[:-1], "right") - 1 for moments in (rows, entries))
    np.add.at(spent, (row, jumps.state[stay]), np.diff(cuts.imag) * (np.diff(cuts.real) == 0))
    return spent


def time_budget(draws: Draws, observed: Observed, by: Any, sampled: bool, seed: Seed) -> xr.Dataset:
    """A `sampled` path stands for w copies by straying from its expectation as far as the sum of w paths would."""
    records, states, reader = observed.records, draws.bound.states, getattr(draws.bound, "reader", None)
    in_steps = not isinstance(draws.bound.evaluate(draws[0], observed)[0], SteppedChain)
    groups = _groups(records, by, in_steps | ~records.is_last, reader.ids if reader else ())
    shape = [len(labels) for _, labels in groups.values()]
    check_size(24 * len(draws) * math.prod(shape) * len(states), "The time budget")
    codes = np.array([own for own, _ in groups.values()], dtype=np.int64).reshape(len(shape), records.n_rows)
    rows = np.flatnonzero((codes >= 0).all(axis=0))
    cells = np.ravel_multi_index(tuple(codes[:, rows]), shape) if shape else np.zeros_like(rows)
    weights = row_weights(observed)[rows]
    of_path = np.minimum(weights, np.sqrt(weights)) * sampled
    sum_path, sum_expected = (
        csr_array((share, (cells, rows)), (math.prod(shape), records.n_rows)) for share in (of_path, weights - of_path)
    )
    expects = (weights > of_path).any()

    if sampled and isinstance(draws.bound, BoundGaps):
        observed = draws.bound.for_paths(draws[len(draws) // 2], observed)

    def spent(draw: Draw) -> Floats:
        time = sum_expected @ draw.hidden.time_by_row(draw.log_emission) if expects else 0.0
        return time + (sum_path @ _sampled_time(draw, records) if sampled else 0.0)  # type: ignore[return-value]

    values = draws.stack(spent, observed, "Time budgets", seed).reshape(*draws.shape, *shape, len(states))
    coords = {**draws.coords, **{dim: labels.rename(dim) for dim, (_, labels) in groups.items()}, STATE: states}
    time = xr.DataArray(values, coords, tuple(coords))
    budget = xr.Dataset({SHARE: time / time.sum(STATE).where(lambda total: total > 0), TIME: time})
    return with_sequence_parts(budget, records) if by is None else budget
