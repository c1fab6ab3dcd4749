"""Which states the data cannot tell apart, and how many are left.

Two states are merged by giving both one emission distribution, while the chain keeps its moves. Nothing is refitted,
and the best model with one distribution fewer fits at least as well as the merged draw. So a merger that costs little
log-likelihood shows that the state is not needed, whatever the family or the kind of chain.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, takewhile
from operator import attrgetter

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtri

from bayes_hmm.arrays import Floats, Ints, Seed
from bayes_hmm.binding.base import BoundModel, Observed, Values
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.binding.weights import row_weights, sequence_weights
from bayes_hmm.results.draws import Draw, Draws

_LEVEL = 0.005
_ROWS_LIKE_THE_PRIOR = 100
"""With this many rows, the prior holds a useless state to about half of the gain that it has in long data."""
_PAIRS_TRIED, _PATHS = 3, 1000
_MERGERS_LENT, _ROWS_LENT = 2, 50_000
_LOWEST = -30.0
"""In choosing which pairs to try, a row's log density in a state counts as at most this far below its best."""


@dataclass(frozen=True)
class _Merged:
    """A draw after some mergers. `leaders` gives each state the one that stands for it, and `last` grew last."""

    values: Values
    log_emission: Floats
    log_likelihood: float
    leaders: Ints
    last: int = 0


@dataclass(frozen=True)
class Merging:
    """The mergers of a fit's draws. `posterior` says which axes are states, and `at_maximum` is for an estimate.

    `borrowed` holds the log densities (any, rows) of further distributions that two states may share.
    """

    bound: BoundModel
    observed: Observed
    posterior: xr.Dataset
    at_maximum: bool = False
    borrowed: Floats | None = None

    @cached_property
    def weights(self) -> Floats:
        return row_weights(self.observed)

    @cached_property
    def chance(self) -> float:
        """The most log-likelihood that a useless state gains by chance.

        With d parameters, it raises the maximum by about half of a chi-square with d degrees of freedom. Draws lie
        lower than the maximum by a half for each parameter. The effects of groups and splines are shrunk, and not free.
        """
        numbers = (self.posterior[name].shape[2:] for name in self.bound.variables if not name.endswith("_z"))
        d, rows = max(sum(map(np.prod, numbers)) / len(self.bound.states), 2), self.weights.sum()
        if self.at_maximum:
            return float(chdtri(d, _LEVEL) / 2)
        return float((chdtri(d, _LEVEL) - d) / 2 * rows / (rows + _ROWS_LIKE_THE_PRIOR))

    def least_loss(self, draw: Draw) -> float:
        """The log-likelihood that the cheapest merger costs."""
        return next(self._mergers(draw))[0]

    def leaders(self, draw: Draw) -> Ints:
        """For each state the one that stands for it, after all the mergers that cost no more than chance."""
        cheap = takewhile(lambda merger: merger[0] < self.chance, self._mergers(draw))
        return [np.arange(len(self.bound.states)), *(merged.leaders for _, merged in cheap)][-1]

    def borrowing(self, draws: Draws) -> Merging:
        """The same, but a merger may also use the common distribution of a merger in some of these draws.

        Two narrow halves of one state have an average that is too narrow. Other draws then have a better one.
        """

        def found(draw: Draw) -> list[Floats]:
            first = islice(self._mergers(draw), _MERGERS_LENT)
            return [merged.log_emission[:, merged.last].copy() for _, merged in first]

        lenders = draws.thin(int(np.clip(_ROWS_LENT // self.observed.records.n_rows, 8, 16)))
        densities = [own for several in lenders.map(found, self.observed, "Merging states") for own in several]
        return replace(self, borrowed=np.array(densities)) if densities else self

    @cached_property
    def _finite_borrowed(self) -> Floats:
        return np.nan_to_num(self.borrowed, nan=-1e6, neginf=-1e6, posinf=-1e6)  # type: ignore[arg-type]

    @cached_property
    def _axes(self) -> dict[str, int]:
        """The axis of the states in each parameter that has just one."""
        axes = {
            name: [axis for axis, dim in enumerate(self.posterior[name].dims[2:]) if dim in self.bound.state_dims]
            for name in self.bound.variables
        }
        return {name: own[0] for name, own in axes.items() if len(own) == 1 and self.posterior[name].dtype.kind == "f"}

    @cached_property
    def _angles(self) -> set[str]:
        parameters = self.bound.free if isinstance(self.bound, BoundParts) else []
        return {p.name for p in parameters if p.prior.family == "VonMises"}

    def _mergers(self, draw: Draw) -> Iterator[tuple[float, _Merged]]:
        """The cheapest merger with its cost, then the cheapest after that one, and so on while any is possible."""
        held = self.weights[:, None] * draw.hidden.smooth(draw.log_emission)
        states = np.arange(held.shape[1])
        now = _Merged(draw.values, draw.log_emission, self._log_likelihood(draw, draw.log_emission), states)
        for _ in states[1:]:
            by_pair = (self._joined(draw, now, *pair, held) for pair in _pairs(now, held))
            tried = [max(options, key=attrgetter("log_likelihood")) for options in by_pair]
            # Of the mergers that cost nothing, that of the most similar states says most.
            best = tried[np.minimum([after.log_likelihood for after in tried], now.log_likelihood - 1e-6).argmax()]
            yield now.log_likelihood - best.log_likelihood, best
            if not np.isfinite(best.log_likelihood):
                return
            now, held = best, held @ (best.leaders[:, None] == states)

    def _log_likelihood(self, draw: Draw, log_emission: Floats) -> float:
        weights = sequence_weights(self.observed)
        total = float(weights[weights > 0] @ draw.hidden.loglik(log_emission)[weights > 0])
        return total if total < np.inf else -np.inf

    def _joined(self, draw: Draw, now: _Merged, state: int, into: int, held: Floats) -> Iterator[_Merged]:
        """Both states with the emissions of the larger, with their average parameters, and with the best borrowed."""
        leaders, both = np.where(now.leaders == state, into, now.leaders), held[:, state] + held[:, into]
        share, averaged = held[:, state].sum() / (both.sum() + 1e-300), dict(now.values)
        for name, axis in self._axes.items():
            averaged[name] = now.values[name].copy()
            own = np.swapaxes(averaged[name], axis, 0)
            with np.errstate(invalid="ignore"):
                step = own[state] - own[into]
                step = (step + np.pi) % (2 * np.pi) - np.pi if name in self._angles else step
            own[into] += share * np.where(np.isfinite(step), step, 0)
        options = [(now.values, now.log_emission[:, into])]
        with suppress(ValueError):  # a user's own model may check what an average breaks, such as a sum to 1
            options.append((averaged, self.bound.evaluate(averaged, self.observed)[1][:, into]))
        if self.borrowed is not None:
            options.append((averaged, self.borrowed[np.argmax(self._finite_borrowed @ both)]))
        for values, log_density in options:
            log_emission = now.log_emission.copy()
            for member in np.flatnonzero(leaders == into):
                log_emission[:, member] = log_density
            yield _Merged(values, log_emission, self._log_likelihood(draw, log_emission), leaders, into)


def _pairs(now: _Merged, held: Floats) -> list[tuple[int, int]]:
    """The few pairs of a state and a larger one in which the rows of the first lose least by the second's density."""
    left = np.unique(now.leaders)
    left = left[np.argsort(held.sum(axis=0)[left], kind="stable")]
    smaller, larger = (left[places] for places in np.triu_indices(len(left), 1))
    scores = held.T @ np.maximum(now.log_emission - now.log_emission.max(axis=1, keepdims=True), _LOWEST)
    chosen = np.argsort(scores[smaller, smaller] - scores[smaller, larger], kind="stable")[:_PAIRS_TRIED]
    return list(zip(smaller[chosen].tolist(), larger[chosen].tolist(), strict=True))


def occupied_states(draws: Draws, merging: Merging, distinct: bool, min_rows: float, seed: Seed) -> pd.Series:
    """A fit with few draws samples several paths from each."""
    n_states, paths = len(draws.bound.states), -(-_PATHS // len(draws))
    merging = merging.borrowing(draws) if distinct else merging

    def count(draw: Draw) -> Floats:
        leaders = merging.leaders(draw) if distinct else np.arange(n_states)
        sampled = (leaders[draw.hidden.sample(draw.log_emission, draw.rng)] for _ in range(paths))
        counts = [max(int((np.bincount(path, merging.weights) >= min_rows).sum()), 1) for path in sampled]
        return np.bincount(counts, minlength=n_states + 1)[1:] / paths

    shares = draws.stack(count, merging.observed, "Counting states", seed).mean(axis=(0, 1))
    return pd.Series(shares, pd.RangeIndex(1, n_states + 1, name="occupied_states"), name="probability")
