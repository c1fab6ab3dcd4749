"""What the data say about a path in continuous time: between the rows as well as at them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arrays import CHAIN, DRAW, SEQUENCE, STATE, Floats, Seed
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.cthmm import BoundCTHMM
from bayes_hmm.chains.continuous import ContinuousChain
from bayes_hmm.data.times import read_times
from bayes_hmm.results.draws import Draw, Draws, check_size
from bayes_hmm.results.states import by_draw, named

TIME = "time"


def continuous_process(draws: Draws) -> BoundCTHMM:
    assert isinstance(draws.bound, BoundCTHMM)
    return draws.bound


def _chain(draw: Draw) -> ContinuousChain:
    assert isinstance(draw.hidden, ContinuousChain)
    return draw.hidden


def with_empty_rows(
    bound: BoundCTHMM, observed: Observed, ages: Floats
) -> Callable[[Draw], tuple[ContinuousChain, Floats, Any]]:
    """A function that gives a draw's chain and log-emissions with rows added at `ages`, and those rows.

    `ages` is (sequences, times), and not negative. An added row has the covariates of the row before it.
    """
    records, own = observed.records, observed.inputs["ages"]
    check_size(24 * ages.size * len(bound.states) ** 2, "Probabilities at so many times")
    needed = ~records.is_last
    needed[records.is_last] = ages.max(axis=1) > own[records.is_last]
    needed[bound.deaths(observed)] = False
    bound.dynamics.predictors["generator"].inputs(records, needed)  # refuses a last row that lacks covariates
    sequences = np.append(records.sequence_of_row, np.repeat(np.arange(len(ages)), ages.shape[1]))
    order = np.lexsort((times := np.append(own, ages), sequences))
    real = order < records.n_rows
    before, added, times = np.cumsum(real) - 1, np.argsort(order)[records.n_rows :].reshape(ages.shape), times[order]

    def refine(draw: Draw) -> tuple[ContinuousChain, Floats, Any]:
        chain = _chain(draw)
        refined = replace(
            chain,
            lengths=records.lengths + ages.shape[1],
            times=times,
            index=chain.index[before] if len(chain.index) else chain.index,
            exact=chain.exact[before] & real if len(chain.exact) else chain.exact,
        )
        return refined, np.where(real[:, None], draw.log_emission[before], 0.0), added

    return refine


def smooth_at(draws: Draws, observed: Observed, times: Any) -> xr.DataArray:
    bound, records = continuous_process(draws), observed.records
    times = np.asarray(times)[()] if isinstance(times, np.ndarray | xr.DataArray) else times
    times = read_times(pd.Series(times if np.ndim(times) else [times], name="times"))
    check_size(8 * len(records.lengths) * len(times) * len(bound.states), "Probabilities at so many times")
    sequences, columns = np.indices(shape := (len(records.lengths), len(times))).reshape(2, -1)
    ages = bound.timeline(observed).read(times.iloc[columns], sequences).reshape(shape)
    refine = with_empty_rows(bound, observed, np.maximum(ages, 0))

    def smooth(draw: Draw) -> Floats:
        draw.hidden.filter(draw.log_emission)  # refuses impossible data by the caller's own row
        chain, log_emission, added = refine(draw)
        return chain.smooth(log_emission)[added]  # type: ignore[no-any-return]

    values = np.where(ages[..., None] < 0, np.nan, draws.mean(smooth, observed, "Smoothing"))
    coords = {SEQUENCE: records.sequences, TIME: pd.Index(times.array), STATE: bound.states}
    return xr.DataArray(values, coords, tuple(coords), "smoothed")


def sample_jumps(draws: Draws, observed: Observed, seed: Seed) -> pd.DataFrame:
    bound, paths = continuous_process(draws), []
    for path in draws.map(lambda d: _chain(d).sample_jumps(d.log_emission, d.rng), observed, "Sampling jumps", seed):
        check_size(64 * len(path.time) * len(draws), "The sampled jumps")
        paths.append(path)
    sequences, ages, states = map(np.concatenate, zip(*paths, strict=True))
    chain, draw = np.divmod(np.repeat(np.arange(len(draws)), [len(path.time) for path in paths]), draws.shape[1])
    return pd.DataFrame(
        {
            CHAIN: draws.coords[CHAIN][chain],
            DRAW: draws.coords[DRAW][draw],
            SEQUENCE: observed.records.sequences[sequences],
            TIME: bound.timeline(observed).write(ages, sequences),
            STATE: named(states, bound.states),
        }
    )


def _expected(draws: Draws, observed: Observed, which: int, description: str) -> Floats:
    return draws.stack(lambda d: _chain(d).expected_statistics(d.log_emission)[which].sum(0), observed, description)


def occupancy(draws: Draws, observed: Observed) -> xr.DataArray:
    return by_draw(_expected(draws, observed, 0, "Occupancy"), draws, "occupancy", state=draws.bound.states)


def moves(draws: Draws, observed: Observed) -> xr.DataArray:
    states = draws.bound.states
    return by_draw(_expected(draws, observed, 1, "Expected jumps"), draws, "moves", from_state=states, to_state=states)
