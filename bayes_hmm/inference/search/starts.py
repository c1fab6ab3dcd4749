"""Rough guesses at which rows belong to which state, and the starting values that follow from them."""

from functools import cached_property

import numpy as np
from scipy.ndimage import uniform_filter1d

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.inference.search.guesses import StreamGuesser
from bayes_hmm.inference.target import Target

_WINDOWS = (1, 3, 1, 9, 1, 31)
_CLUSTERED_ROWS = 2000
_FARTHEST = 6.0
"""In standard deviations. A row that is further out must not have a cluster to itself for that reason alone."""


def _nearest(points: Floats, centres: Floats) -> Ints:
    return (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)  # type: ignore[no-any-return]


def _k_means(points: Floats, k: int, iterations: int, rng: np.random.Generator) -> Floats:
    """Centres seeded far apart. SciPy's version imports JAX where that is installed, which is slow and races."""
    centres, distance = np.empty((k, points.shape[1])), np.full(len(points), 1e30)
    for i in range(k):
        centres[i] = points[rng.choice(len(points), p=(distance + 1e-300) / (distance + 1e-300).sum())]
        distance = np.minimum(distance, ((points - centres[i]) ** 2).sum(axis=1))
    for _ in range(iterations):
        members = np.eye(k)[_nearest(points, centres)]
        centres = (members.T @ points + centres) / (members.sum(axis=0) + 1)[:, None]
    return centres


class Starts:
    """Makes varied starting points, each from weights (rows, states) that say which state a row might be in.

    `states` are those that emit. `features` and `wild` are those of all the emissions together.
    """

    def __init__(self, target: Target) -> None:
        self.target, bound, self._records = target, target.bound, target.observed.records
        known, n_rows = bound.known, self._records.n_rows
        self.states = np.flatnonzero(known.emitting) if known else np.arange(len(bound.states))
        self._possible = known.possible(target.observed.values[known.column]) if known else None
        self._position = self._records.age / self._records.lengths[self._records.sequence_of_row]
        self._guessers = [StreamGuesser(stream, target.observed) for stream in bound.streams]
        self.wild = np.any([np.zeros(n_rows, dtype=bool), *(guesser.wild for guesser in self._guessers)], axis=0)
        self.features = self._standard([guesser.features for guesser in self._guessers] or [np.zeros(n_rows)])

    @property
    def has_hidden_states(self) -> bool:
        """Without any, there are no rows to guess at, and the starts barely differ."""
        return self._possible is None or bool((self._possible.sum(axis=1) > 1).any())

    def _standard(self, columns: list[Floats]) -> Floats:
        """Columns with mean 0 and standard deviation 1 but for the wild rows, and 0 where they are missing."""
        features = np.column_stack(columns)
        seen = np.isfinite(features)
        tame = seen & ~self.wild[:, None]
        count = np.maximum(tame.sum(axis=0), 1)
        features = np.where(seen, features - np.where(tame, features, 0).sum(axis=0) / count, 0)
        spread = np.sqrt((np.where(tame, features, 0) ** 2).sum(axis=0) / count)
        return np.clip(features / np.where(spread > 0, spread, 1), -_FARTHEST, _FARTHEST)  # type: ignore[no-any-return]

    @cached_property
    def _volatility(self) -> Floats:
        return self._standard([np.sqrt(np.abs(self.features - np.median(self.features, axis=0)))])

    @cached_property
    def _with_slopes(self) -> Floats:
        return self._standard([self.features, *(guesser.slopes for guesser in self._guessers)])

    def _smoothed(self, features: Floats, window: int) -> Floats:
        if window == 1 or window > 2 * self._records.lengths.mean():
            return features
        share = uniform_filter1d(1.0 * features.any(axis=1), window)[:, None]
        return uniform_filter1d(features, window, axis=0) / np.maximum(share, 1 / window)  # type: ignore[no-any-return]

    def _clusters(self, number: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Each row's cluster, and the feature by which clusters are ordered.

        They go by level, slope or volatility, row by row or over windows, or by the place in the sequence.
        """
        k = len(self.states)
        features = self._smoothed(self._with_slopes if number % 2 else self.features, _WINDOWS[number % len(_WINDOWS)])
        if number % 7 == 4:
            features = self._smoothed(self._volatility, int(rng.choice([5, 21])))
        elif number % 7 == 6:
            features = self._position[:, None] + 0.1 * features[:, :1]
        elif number > 2 and features.shape[1] > 1:
            features = features * rng.exponential(size=features.shape[1])
        sample = features[rng.choice(len(features), min(len(features), _CLUSTERED_ROWS), replace=False)]
        if number % 5 == 0 or len(np.unique(sample, axis=0)) <= k:
            column = np.argmax(np.ptp(sample, axis=0)) if number else 0
            jittered = features[:, column] + 1e-6 * rng.random(len(features))
            levels = np.cumsum(rng.dirichlet(np.full(k, 3.0)) if number else np.full(k, 1 / k))[:-1]
            return np.searchsorted(
                np.quantile(jittered[:: 1 + len(jittered) // _CLUSTERED_ROWS], levels), jittered
            ), features[:, 0]
        return _nearest(features, _k_means(sample, k, int(rng.choice([1, 8])), rng)), features[:, 0]

    def _clustered(self, number: int, rng: np.random.Generator) -> Floats:
        clusters, level = self._clusters(number, rng)
        k = len(self.states)
        # Where the states are not interchangeable, it matters which cluster each of them gets.
        key = [level, level, -level, self._position, rng.random(k)[clusters]][min(number % 6, 4)]
        rank = np.argsort(np.argsort(np.bincount(clusters, key, k) / np.maximum(np.bincount(clusters, minlength=k), 1)))
        return np.eye(len(self.target.bound.states))[self.states[rank[clusters]]]  # type: ignore[no-any-return]

    def _from_stretches(self, rng: np.random.Generator) -> Floats:
        """Each state is fitted to a short stretch of rows, and then takes the rows that it explains best.

        This needs no features, so it finds whatever tells the model's states apart, such as a correlation.
        """
        rows, length = np.flatnonzero(self.features.any(axis=1) | ~self.features.any()), int(rng.integers(8, 30))
        weights = np.zeros((self._records.n_rows, len(self.target.bound.states)))
        for state in self.states:
            weights[rows[rng.integers(max(len(rows) - length, 1)) :][:length], state] = 1
        return self.target.smooth(self.point(self.target.smooth(self.point(weights, rng)), rng))

    def _from_neighbours(self, rng: np.random.Generator) -> Floats:
        """Soft labels at random from a row's values and its neighbours', for states that need not persist."""
        weights = np.zeros((self._records.n_rows, len(self.target.bound.states)))
        shape = self.features.shape[1], len(self.states)
        score = np.sum([np.roll(self.features @ rng.normal(size=shape), lag, axis=0) for lag in (-1, 0, 0, 1)], axis=0)
        weights[:, self.states] = np.exp((score - score.max(axis=1, keepdims=True)) / shape[0] ** 0.5)
        return weights / weights.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def start(self, number: int, rng: np.random.Generator) -> Floats:
        """The start with this number. Half come from clusters, and the first few are the likeliest to do."""
        if number % 2 == 0 or number == 1:
            return self.point(self._clustered(number // 2 + (number > 0), rng), rng, tame=number % 4 != 2)
        return self.point((self._from_stretches if number % 4 == 3 else self._from_neighbours)(rng), rng)

    def point(self, weights: Floats, rng: np.random.Generator, *, tame: bool = True) -> Floats:
        """A point at which the states look as the weights say. If `tame`, wild rows play no part in the emissions."""
        if self._possible is not None:
            informed = weights.any(axis=1) | ~self._possible[:, self.states].all(axis=1)
            weights = (weights + 1e-3 * informed[:, None]) * self._possible
            weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        guess = self.target.bound.dynamics.guess(self._records, weights, rng)
        for guesser in self._guessers:
            guess |= guesser.guess(weights * ~self.wild[:, None] if tame and self.wild.any() else weights)
        return self.target.start(guess)
