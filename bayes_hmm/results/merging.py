"""Which states the data cannot tell apart, and how many are left.

Two states are merged by giving both one emission distribution, while the chain keeps its moves. Nothing is refitted,
so the best model with one distribution fewer fits at least as well as the merged draw. A merger that costs little
log-likelihood therefore proves that the state is not needed, whatever the family or the kind of chain.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtri

from bayes_hmm.arrays import Floats, Ints, Seed
from bayes_hmm.binding.base import BoundModel, Observed, Values
from bayes_hmm.binding.weights import row_weights, sequence_weights
from bayes_hmm.results.draws import Draw, Draws

_LEVEL = 0.005
_PAIRS_TRIED, _PATHS = 3, 1000
_LOWEST = -30.0
"""In choosing which pairs to try, a row's log density in a state counts as at most this far below its best."""


@dataclass(frozen=True)
class Merger:
    """`state`, which held `rows`, has joined the larger state `into`, at this `loss` of log-likelihood."""

    state: int
    into: int
    rows: float
    loss: float


@dataclass(frozen=True)
class _Merged:
    """A draw after some mergers. Each state is named in `leaders` by the one that stands for it."""

    values: Values
    log_emission: Floats
    height: float
    leaders: Ints


@dataclass(frozen=True)
class Merging:
    """The mergers of a fit's draws. `posterior` only says which axes are states, and `at_maximum` is for an estimate."""

    bound: BoundModel
    observed: Observed
    posterior: xr.Dataset
    at_maximum: bool = False

    @cached_property
    def chance(self) -> float:
        """The most log-likelihood that a state with nothing to do gains by chance.

        With d parameters, it raises the maximum by about half of a chi-square with d degrees of freedom. Draws lie
        lower than the maximum by a half for each parameter. The effects of groups and splines are shrunk, and not free.
        """
        sizes = (self.posterior[name][0, 0].size for name in self.bound.variables if not name.endswith("_z"))
        d = max(sum(sizes) / len(self.bound.states), 2)
        return float(chdtri(d, _LEVEL) - (0 if self.at_maximum else d)) / 2

    @cached_property
    def _axes(self) -> dict[str, int]:
        """The axis of the states in each parameter that has just one."""
        axes = {
            name: [axis for axis, dim in enumerate(self.posterior[name].dims[2:]) if dim in self.bound.state_dims]
            for name in self.bound.variables
        }
        return {name: own[0] for name, own in axes.items() if len(own) == 1 and self.posterior[name].dtype.kind == "f"}

    def mergers(self, draw: Draw, smoothed: Floats) -> Iterator[Merger]:
        """The cheapest merger, then the cheapest after that one, and so on until one state is left."""
        held = row_weights(self.observed)[:, None] * smoothed
        now = _Merged(draw.values, draw.log_emission, self._height(draw, draw.log_emission), np.arange(held.shape[1]))
        for _ in range(held.shape[1] - 1):
            rows = held.sum(axis=0)
            tried = ((after, *pair) for pair in _pairs(now, held) for after in self._joined(draw, now, *pair, rows))
            best, state, into = max(tried, key=lambda option: option[0].height)
            yield Merger(state, into, float(rows[state]), now.height - best.height)
            if not np.isfinite(best.height):
                return
            now = best
            held[:, into] += held[:, state]

    def _height(self, draw: Draw, log_emission: Floats) -> float:
        weights = sequence_weights(self.observed)
        height = float(weights[weights > 0] @ draw.hidden.loglik(log_emission)[weights > 0])
        return height if height < np.inf else -np.inf

    def _joined(self, draw: Draw, now: _Merged, state: int, into: int, rows: Floats) -> Iterator[_Merged]:
        """Both states with the emissions of the larger, and with the average of their parameters."""
        leaders = np.where(now.leaders == state, into, now.leaders)
        share = rows[state] / (rows[state] + rows[into] + 1e-300)
        averaged = dict(now.values)
        for name, axis in self._axes.items():
            averaged[name] = now.values[name].copy()
            own = np.moveaxis(averaged[name], axis, 0)
            own[into] += share * np.nan_to_num(own[state] - own[into], posinf=0, neginf=0)
        options = [(now.values, now.log_emission)]
        with suppress(ValueError):  # a user's own model may check what an average breaks, such as a sum to 1
            options.append((averaged, self.bound.evaluate(averaged, self.observed)[1]))
        for values, table in options:
            log_emission = now.log_emission.copy()
            log_emission[:, leaders == into] = table[:, [into]]
            yield _Merged(values, log_emission, self._height(draw, log_emission), leaders)


def _pairs(now: _Merged, held: Floats) -> list[tuple[int, int]]:
    """The few pairs of a state and a larger one in which the first one's rows would lose least by the second's density."""
    left = np.unique(now.leaders)
    left = left[np.argsort(held.sum(axis=0)[left], kind="stable")]
    table = now.log_emission[:, left]
    scores = held[:, left].T @ np.maximum(table - table.max(axis=1, keepdims=True), _LOWEST)
    smaller, larger = np.triu_indices(len(left), 1)
    chosen = np.argsort(scores[smaller, smaller] - scores[smaller, larger], kind="stable")[:_PAIRS_TRIED]
    return list(zip(left[smaller[chosen]].tolist(), left[larger[chosen]].tolist(), strict=True))


def occupied_states(draws: Draws, merging: Merging, distinct: bool, min_rows: float, seed: Seed) -> pd.Series:
    """A fit with few draws samples several paths from each."""
    observed, n_states = merging.observed, len(draws.bound.states)
    weights, paths = row_weights(observed), -(-_PATHS // len(draws))

    def count(draw: Draw) -> Floats:
        leaders = np.arange(n_states)
        if distinct:
            mergers = merging.mergers(draw, draw.hidden.smooth(draw.log_emission))
            for merger in takewhile(lambda merger: merger.loss < merging.chance, mergers):
                leaders[leaders == merger.state] = merger.into
        sampled = (leaders[draw.hidden.sample(draw.log_emission, draw.rng)] for _ in range(paths))
        counts = [max((np.bincount(path, weights) >= min_rows).sum(), 1) for path in sampled]
        return np.bincount(counts, minlength=n_states + 1)[1:] / paths

    shares = draws.stack(count, observed, "Counting states", seed).mean(axis=(0, 1))
    return pd.Series(shares, pd.RangeIndex(1, n_states + 1, name="occupied_states"), name="probability")
