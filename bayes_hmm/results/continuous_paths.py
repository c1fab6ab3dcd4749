"""What the data say about a path in continuous time: between the rows as well as at them."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arrays import CHAIN, DRAW, SEQUENCE, STATE, Floats, Seed
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.cthmm import BoundCTHMM
from bayes_hmm.binding.gaps import AHEAD_TOLERANCE
from bayes_hmm.chains.continuous import NO_EXACT, ContinuousChain
from bayes_hmm.chains.stepped import SteppedChain
from bayes_hmm.chains.subdivided import SubdividedChain
from bayes_hmm.data.times import read_times
from bayes_hmm.results.draws import Draw, Draws, check_size
from bayes_hmm.results.states import by_draw, named, with_sequence_columns, with_sequence_parts

TIME = "time"


def continuous_process(draws: Draws) -> BoundCTHMM:
    assert isinstance(draws.bound, BoundCTHMM)
    return draws.bound


def _chain(draw: Draw) -> SteppedChain:
    assert isinstance(draw.hidden, SteppedChain)
    return draw.hidden


class EmptyRows:
    """Rows with no observation at `ages` (sequences, times), each with the covariates of the row before it.

    Draws must be applied to `observed`, whose mesh has an edge at each of them.
    """

    def __init__(self, draws: Draws, observed: Any, ages: Floats) -> None:
        bound, records, own = continuous_process(draws), observed.records, observed.inputs["ages"]
        check_size(24 * ages.size * len(bound.states) ** 2, "Probabilities at so many times")
        added = np.repeat(np.arange(len(ages)), ages.shape[1])
        if bound.dynamics.course.clocks:
            before = np.searchsorted(records.sequence_of_row + 1j * own, added + 1j * ages.ravel(), "right") - 1
            mesh = bound.dynamics.course.mesh(records, observed.mesh.cut(before, ages.ravel() - own[before]))
            observed = bound.resolved(draws.tried(), bound.on_mesh(observed, mesh), AHEAD_TOLERANCE * len(ages))
        else:
            needed = ~records.is_last
            needed[records.is_last] = ages.max(axis=1) > own[records.is_last]
            bound.dynamics.predictors["generator"].inputs(records, needed)  # refuses a last row that lacks covariates
        self.observed, inputs = observed, observed.inputs
        lengths, times = inputs.get("piece_lengths", records.lengths), np.append(inputs.get("piece_times", own), ages)
        order = np.lexsort((times, np.append(np.repeat(np.arange(len(ages)), lengths), added)))
        self._real, self._times, self._lengths = order < lengths.sum(), times[order], lengths + ages.shape[1]
        self._before, self._rows = np.cumsum(self._real) - 1, np.argsort(order)[lengths.sum() :].reshape(ages.shape)

    def _longer(self, chain: ContinuousChain) -> ContinuousChain:
        index = chain.index[self._before] if len(chain.index) else chain.index
        exact = chain.exact[self._before] & self._real if len(chain.exact) else chain.exact
        return replace(chain, lengths=self._lengths, times=self._times, index=index, exact=exact)

    def smoothed(self, draw: Draw) -> Floats:
        """The state at each of the rows, given the data."""
        chain, table = cast(ContinuousChain, draw.hidden), draw.log_emission
        chain.filter(table)  # refuses impossible data by the caller's own row
        if isinstance(draw.hidden, SubdividedChain):
            chain, table = draw.hidden.fine, draw.hidden.spread(table)
        return self._longer(chain).smooth(np.where(self._real[:, None], table[self._before], 0.0))[self._rows]

    def expected(self, draw: Draw) -> Floats:
        """The same from the dynamics alone, with nothing known of any move."""
        chain = draw.hidden.free if isinstance(draw.hidden, SubdividedChain) else cast(ContinuousChain, draw.hidden)
        nothing = np.zeros((len(self._times), draw.log_emission.shape[1]))
        return self._longer(replace(chain, exact=NO_EXACT)).filter(nothing)[self._rows]


def smoothed_at(draws: Draws, observed: Observed, ages: Floats) -> Floats:
    """(sequences, times, states), at `ages` (sequences, times) that are not negative."""
    ends = np.where(continuous_process(draws).is_dead(observed), observed.inputs["ages"], np.inf)
    ages, last = (
        np.minimum(ages, ends[observed.records.is_last, None]),
        observed.inputs["ages"][observed.records.is_last],
    )
    if (ages > last[:, None]).any():
        continuous_process(draws).dynamics.require_no_frozen_clock("a time after the last row")
        continuous_process(draws).dynamics.require_no_restart("a time after the last row")
    empty = EmptyRows(draws, observed, ages)
    return draws.mean(empty.smoothed, empty.observed, "Smoothing")


def smooth_at(draws: Draws, observed: Observed, times: Any) -> xr.DataArray:
    bound, records = continuous_process(draws), observed.records
    times = np.asarray(times)[()] if isinstance(times, np.ndarray | xr.DataArray) else times
    times = read_times(pd.Series(times if np.ndim(times) else [times], name="times"))
    check_size(8 * len(records.lengths) * len(times) * len(bound.states), "Probabilities at so many times")
    sequences, columns = np.indices(shape := (len(records.lengths), len(times))).reshape(2, -1)
    ages = bound.timeline(observed).read(times.iloc[columns], sequences).reshape(shape)
    values = np.where(ages[..., None] < 0, np.nan, smoothed_at(draws, observed, np.maximum(ages, 0)))
    coords = {SEQUENCE: records.sequences, TIME: pd.Index(times.array), STATE: bound.states}
    return with_sequence_parts(xr.DataArray(values, coords, tuple(coords), "smoothed"), records)


def sample_jumps(draws: Draws, observed: Observed, seed: Seed) -> pd.DataFrame:
    bound, paths = continuous_process(draws), []
    observed = bound.for_paths(draws[len(draws) // 2], observed)
    for path in draws.map(lambda d: _chain(d).sample_jumps(d.log_emission, d.rng), observed, "Sampling jumps", seed):
        check_size(64 * len(path.time) * len(draws), "The sampled jumps")
        paths.append(path)
    sequences, ages, states = map(np.concatenate, zip(*paths, strict=True))
    chain, draw = np.divmod(np.repeat(np.arange(len(draws)), [len(path.time) for path in paths]), draws.shape[1])
    table = pd.DataFrame(
        {
            CHAIN: draws.coords[CHAIN][chain],
            DRAW: draws.coords[DRAW][draw],
            SEQUENCE: observed.records.sequences[sequences],
            TIME: bound.timeline(observed).write(ages, sequences),
            STATE: named(states, bound.states),
        }
    )
    return with_sequence_columns(table, observed.records, sequences)


def _expected(draws: Draws, observed: Observed, which: int, description: str) -> Floats:
    def total(draw: Draw) -> Floats:
        return draw.hidden.expected_statistics(draw.log_emission, observed.weights)[which].sum(axis=0)  # type: ignore[no-any-return]

    return draws.stack(total, observed, description)


def occupancy(draws: Draws, observed: Observed) -> xr.DataArray:
    return by_draw(_expected(draws, observed, 0, "Occupancy"), draws, "occupancy", state=draws.bound.states)


def moves(draws: Draws, observed: Observed) -> xr.DataArray:
    states = draws.bound.states
    return by_draw(_expected(draws, observed, 1, "Expected jumps"), draws, "moves", from_state=states, to_state=states)
