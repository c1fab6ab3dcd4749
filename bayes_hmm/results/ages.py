"""The age limits that draws need on some data, and the filtered age of the current episode."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import xarray as xr

from bayes_hmm.arrays import OBS, STATE, Floats, Ints
from bayes_hmm.binding.base import Observed, Values
from bayes_hmm.binding.hsmm import BoundHSMM, with_limits
from bayes_hmm.chains.semi_markov import SemiMarkovChain
from bayes_hmm.dynamics.semi_markov import LIMITS
from bayes_hmm.results.draws import Draw, Draws, check_size
from bayes_hmm.results.states import row_labels

AGE, REMAINING = "age", "remaining"
_SPREAD_DRAWS, _EXTREME_DRAWS = 16, 24
_LARGER, _GROWTH = 4, 1.3


def tried_draws(draws: Draws) -> list[Values]:
    """Some evenly spaced draws, and those in which a dwell parameter is at its least or its greatest."""
    numbers = list(np.linspace(0, len(draws) - 1, _SPREAD_DRAWS).astype(int))
    for name, values in draws.values.items():
        if name.startswith("dwell_"):
            flat = np.nan_to_num(values.reshape(len(draws), -1))
            numbers += [*flat.argmin(axis=0), *flat.argmax(axis=0)]
    return [draws[number] for number in list(dict.fromkeys(numbers))[: _SPREAD_DRAWS + _EXTREME_DRAWS]]


@dataclass(frozen=True)
class _Trial:
    """One draw on some data, at any limits."""

    bound: BoundHSMM
    draw: Values
    observed: Observed

    def loglik(self, limits: Ints) -> Floats:
        chain, log_emission = self.bound.at_limits(self.draw, self.observed, limits)
        return np.maximum(chain.loglik(log_emission), -1e300)

    def error(self, limits: Ints, exact: Floats) -> float:
        """The sum over sequences, less what rounding may cause."""
        return float((np.abs(self.loglik(limits) - exact) - 1e-13 * np.abs(exact)).sum())

    def far_beyond(self, limits: Ints) -> Ints:
        """Limits several times as large as these, and as the mean dwells."""
        chain = self.bound.at_limits(self.draw, self.observed, limits)[0]
        means = self.bound.mean_dwells(chain)[self.bound.ranked(chain)]
        larger = _LARGER * np.fmax(limits, means)
        return np.minimum(larger, self.bound.largest_limit(self.observed)).astype(np.int64)  # type: ignore[no-any-return]

    def enlarged(self, limits: Ints, tolerance: float) -> Ints:
        """Each limit is grown in turn, with the others far out, until all together are within the tolerance."""
        largest = self.bound.largest_limit(self.observed)
        capped = largest < self.bound.exact_limit(self.observed)
        while capped or limits.min() < largest:
            if capped and 2 * limits.max() > largest:
                raise self.bound.too_long(self.observed)
            far = self.far_beyond(limits)
            if not self.error(limits, exact := self.loglik(far)) > tolerance:
                break
            grown = limits.copy()
            for rank in range(len(limits)):
                own = np.arange(len(limits)) == rank
                while grown[rank] < far[rank] and self.error(np.where(own, grown, far), exact) > tolerance / len(own):
                    grown[rank] = min(_GROWTH * grown[rank] + 1, far[rank])
            limits = grown if (grown > limits).any() else np.minimum(2 * limits, far)
        return limits


def with_enough_ages(bound: Any, draws: list[Values], observed: Observed, tolerance: float) -> Observed:
    """The data with limits at which each draw's log-likelihood is within `tolerance` of that at far larger ones.

    It is the same object if its own limits will do.
    """
    limits = observed.inputs[LIMITS]
    for draw in draws if bound.dynamics.table.limited.any() else ():
        limits = _Trial(bound, draw, observed).enlarged(limits, tolerance)
    return observed if np.array_equal(limits, observed.inputs[LIMITS]) else with_limits(observed, limits)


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
