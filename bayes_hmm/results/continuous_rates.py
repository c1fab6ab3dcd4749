"""What follows from a generator alone, draw by draw: P(t), time in states, jumps and first passage."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from scipy.sparse.csgraph import shortest_path

from bayes_hmm.arrays import FROM_STATE, STATE, TO_STATE, Bools, Floats
from bayes_hmm.chains import continuous
from bayes_hmm.parameters.labelled import places
from bayes_hmm.results.continuous_paths import TIME
from bayes_hmm.results.draws import check_size

START = "start_state"


def _over_time(function: Callable[[Any, Any], Floats], generator: xr.DataArray, times: Any, name: str) -> xr.DataArray:
    """A matrix for each generator and time. One time gives no dimension."""
    grid = np.asarray(times)
    check_size(generator.nbytes * grid.size, f"{name} at so many times")
    dims = (*generator.dims[:-2], *[TIME] * grid.ndim, FROM_STATE, TO_STATE)
    coords = {**generator.coords, TIME: grid}
    return xr.DataArray(function(generator.values, grid), coords, dims, name)


def transition_probabilities(generator: xr.DataArray, times: Any) -> xr.DataArray:
    return _over_time(continuous.transition_probabilities, generator, times, "transition_probabilities")


def time_in_states(generator: xr.DataArray, times: Any) -> xr.DataArray:
    spent = _over_time(continuous.time_in_states, generator, times, "time_in_states")
    return spent.rename({FROM_STATE: START, TO_STATE: STATE})


def jump_counts(generator: xr.DataArray, times: Any) -> xr.DataArray:
    spent = time_in_states(generator, times).rename({STATE: FROM_STATE})
    check_size(spent.nbytes * generator.sizes[TO_STATE], "Jump counts at so many times")
    return (spent * generator.clip(min=0)).rename("jump_counts")


def _mean_passage(stopped: Floats, inside: Bools) -> Floats:
    """The mean time to the states `inside`; infinite where a state that never leads there can come first."""
    moves = (stopped > 0).reshape(-1, *stopped.shape[-2:]).any(axis=0)
    reaches = np.isfinite(shortest_path(moves, unweighted=True))
    lost = reaches[:, ~reaches[:, inside].any(axis=1)].any(axis=1)
    sure = np.flatnonzero(~lost & ~inside)
    mean = np.broadcast_to(np.where(lost, np.inf, 0.0), stopped.shape[:-1]).copy()
    mean[..., sure] = np.linalg.solve(-stopped[..., sure[:, None], sure], np.ones(len(sure)))
    return mean


def first_passage(generator: xr.DataArray, target: Any, times: Any) -> xr.Dataset:
    states = generator.indexes[TO_STATE]
    inside = np.isin(np.arange(len(states)), places("target", target, states))
    stopped = generator.copy(data=generator.values * ~inside[:, None])
    result = {"passage_mean": stopped.isel({TO_STATE: 0}, drop=True).copy(data=_mean_passage(stopped.values, inside))}
    if times is not None:
        reached = transition_probabilities(stopped, times).isel({TO_STATE: inside})
        result["passage_probability"] = reached.sum(TO_STATE, skipna=False)
    return xr.Dataset(result).rename({FROM_STATE: START})
