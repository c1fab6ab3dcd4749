"""The filtered age of the current episode, and how long it will go on."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import xarray as xr

from bayes_hmm.arrays import OBS, STATE, Floats
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.hsmm import BoundHSMM, with_limits
from bayes_hmm.chains.semi_markov import SemiMarkovChain
from bayes_hmm.dynamics.semi_markov import LIMITS
from bayes_hmm.results.draws import Draw, Draws, check_size
from bayes_hmm.results.states import row_labels

AGE, REMAINING = "age", "remaining"


def current_episode(draws: Draws, observed: Observed, rows: Any, horizon: int) -> xr.Dataset:
    """`rows` are positions in the caller's frame, or None for the last row of each sequence."""
    records, states = observed.records, draws.bound.states
    places = np.arange(records.n_rows)[records.positions]
    if rows is None:
        chosen = np.flatnonzero(records.is_last[places])
    elif not np.all(abs((chosen := np.atleast_1d(rows)) + 0.5) < len(places)):
        raise ValueError(f"rows must be positions in the data, from 0 to {len(places) - 1}, not {rows!r}.")
    check_size(32 * len(chosen) * len(states) * (horizon + observed.inputs[LIMITS].max()), "The episodes' ages")

    def laws(draw: Draw) -> Floats:
        chain = cast(SemiMarkovChain, draw.hidden)
        chain = replace(chain, ages=np.maximum(chain.ages, horizon + 1))  # spells out a geometric tail
        by_age = chain.age_filter(draw.log_emission, places[chosen])
        older = by_age[..., horizon:].sum(axis=-1, keepdims=True)
        return np.concatenate([by_age[..., :horizon], older, chain.remaining(by_age, places[chosen], horizon)], axis=-1)

    longer = replace(with_limits(observed, observed.inputs[LIMITS] + horizon), horizon=horizon)
    if horizon >= (bound := cast(BoundHSMM, draws.bound)).largest_limit(longer):
        raise bound.too_long(longer)
    age, remaining = np.split(draws.mean(laws, longer, "Filtering ages"), [horizon + 1], axis=-1)
    coords = {OBS: row_labels(records)[chosen], STATE: states}
    return xr.Dataset(
        {
            "age_pmf": ((OBS, STATE, AGE), age[..., :-1]),
            "older": ((OBS, STATE), age[..., -1]),
            "remaining_pmf": ((OBS, STATE, REMAINING), remaining),
            "longer": ((OBS, STATE), np.maximum(age.sum(axis=-1) - remaining.sum(axis=-1), 0)),
        },
        coords | {AGE: np.arange(1, horizon + 1), REMAINING: np.arange(horizon + 1)},
    )
