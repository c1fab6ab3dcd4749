"""Rough guesses at which rows belong to which state. Components turn a guess into starting values."""

from functools import cached_property

import numpy as np
from scipy.ndimage import uniform_filter1d

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.inference.target import Target

_WINDOWS = (1, 3, 1, 9, 1, 31)
_CLUSTERED_ROWS = 2000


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


class Labeller:
    """Makes varied labellings: by level or by volatility, row by row or over windows, in several state orders."""

    def __init__(self, target: Target) -> None:
        self._process, self._observed = target.process, target.observed
        self._records = target.observed.records
        known, n_rows = self._process.known, self._records.n_rows
        self._states = np.flatnonzero(known.emitting) if known else np.arange(len(self._process.states))
        self._possible = known.possible(self._observed.values[known.column]) if known else None
        self._position = self._records.age / self._records.lengths[self._records.sequence_of_row]
        columns = [s.features(self._records, self._observed.values[s.column]) for s in self._process.streams]
        features = np.column_stack(columns or [np.zeros(n_rows)])
        self._seen = np.isfinite(features)
        features = np.where(self._seen, features, 0.0)
        features = (features - features.sum(axis=0) / np.maximum(self._seen.sum(axis=0), 1)) * self._seen
        spread = features.std(axis=0)
        self._features = features / np.where(spread > 0, spread, 1)

    @cached_property
    def _volatility(self) -> Floats:
        return np.sqrt(np.abs(self._features - np.median(self._features, axis=0))) * self._seen  # type: ignore[no-any-return]

    def _smoothed(self, features: Floats, window: int) -> Floats:
        if window == 1 or window > 2 * self._records.lengths.mean():
            return features
        share = uniform_filter1d(1.0 * self._seen, window, axis=0)
        return uniform_filter1d(features, window, axis=0) / np.maximum(share, 1 / window)  # type: ignore[no-any-return]

    def _clusters(self, number: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Each row's cluster, and the feature by which clusters are ordered."""
        k = len(self._states)
        features = self._smoothed(self._features, _WINDOWS[number % len(_WINDOWS)])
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

    def weights(self, number: int, rng: np.random.Generator) -> Floats:
        """The labelling with this number, as weights (rows, states)."""
        clusters, level = self._clusters(number, rng)
        k = len(self._states)
        # Where the states are not interchangeable, it matters which cluster each of them gets.
        key = [level, level, -level, self._position, rng.random(k)[clusters]][min(number % 6, 4)]
        rank = np.argsort(np.argsort(np.bincount(clusters, key, k) / np.maximum(np.bincount(clusters, minlength=k), 1)))
        weights = np.eye(len(self._process.states))[self._states[rank[clusters]]]
        if self._possible is None:
            return weights
        weights = (weights + 1e-3) * self._possible
        return weights / weights.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def rearranged(self, smoothed: Floats, rng: np.random.Generator) -> list[Floats]:
        """Labellings that fold a weak state into its nearest neighbour, and use it to split another in two."""
        states, occupancy = self._states, smoothed.sum(axis=0)[self._states] + 1e-9
        means = smoothed[:, states].T @ self._features / occupancy[:, None]
        apart = np.linalg.norm(means[:, None] - means, axis=-1) + np.diag(np.full(len(states), np.inf))
        squares = smoothed[:, states].T @ (self._features**2).sum(axis=1) - occupancy * (means**2).sum(axis=1)
        closest = min(np.unravel_index(np.argmin(apart), apart.shape), key=lambda k: occupancy[k])
        labellings = []
        for freed in {int(closest), int(np.argmin(occupancy))}:
            for split in [k for k in np.argsort(-squares / occupancy**0.5) if k != freed][:3]:
                weights = smoothed.copy()
                weights[:, states[np.argmin(apart[freed])]] += weights[:, states[freed]]
                side = (self._features - means[split]) @ rng.normal(size=means.shape[1]) > 0
                weights[:, states[freed]] = weights[:, states[split]] * side
                weights[:, states[split]] *= ~side
                labellings.append(weights)
        return labellings
