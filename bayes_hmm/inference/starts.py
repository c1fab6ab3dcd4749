"""Rough guesses at which rows belong to which state, and the starting values that follow from them."""

from functools import cached_property
from itertools import combinations, permutations

import numpy as np
from scipy.ndimage import uniform_filter1d

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.inference.guesses import StreamGuesser
from bayes_hmm.inference.target import Target
from bayes_hmm.relabel import Symmetry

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
    """Makes varied starting points, each from weights (rows, states) that say which state a row might be in."""

    def __init__(self, target: Target) -> None:
        self._target, process, self._records = target, target.process, target.observed.records
        known, n_rows = process.known, self._records.n_rows
        self._states = np.flatnonzero(known.emitting) if known else np.arange(len(process.states))
        self._possible = known.possible(target.observed.values[known.column]) if known else None
        self._position = self._records.age / self._records.lengths[self._records.sequence_of_row]
        self._guessers = [StreamGuesser(stream, target.observed) for stream in process.streams]
        self._wild = np.any([np.zeros(n_rows, dtype=bool), *(guesser.wild for guesser in self._guessers)], axis=0)
        self._features = self._standard([guesser.features for guesser in self._guessers] or [np.zeros(n_rows)])

    def _standard(self, columns: list[Floats]) -> Floats:
        """Columns with mean 0 and standard deviation 1 but for the wild rows, and 0 where they are missing."""
        features = np.column_stack(columns)
        seen = np.isfinite(features)
        tame = seen & ~self._wild[:, None]
        count = np.maximum(tame.sum(axis=0), 1)
        features = np.where(seen, features - np.where(tame, features, 0).sum(axis=0) / count, 0)
        spread = np.sqrt((np.where(tame, features, 0) ** 2).sum(axis=0) / count)
        return np.clip(features / np.where(spread > 0, spread, 1), -_FARTHEST, _FARTHEST)  # type: ignore[no-any-return]

    @cached_property
    def _volatility(self) -> Floats:
        return self._standard([np.sqrt(np.abs(self._features - np.median(self._features, axis=0)))])

    @cached_property
    def _with_slopes(self) -> Floats:
        return self._standard([self._features, *(guesser.slopes for guesser in self._guessers)])

    def _smoothed(self, features: Floats, window: int) -> Floats:
        if window == 1 or window > 2 * self._records.lengths.mean():
            return features
        share = uniform_filter1d(1.0 * features.any(axis=1), window)[:, None]
        return uniform_filter1d(features, window, axis=0) / np.maximum(share, 1 / window)  # type: ignore[no-any-return]

    def _clusters(self, number: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Each row's cluster, and the feature by which clusters are ordered.

        They go by level, slope or volatility, row by row or over windows, or by the place in the sequence.
        """
        k = len(self._states)
        features = self._smoothed(self._with_slopes if number % 2 else self._features, _WINDOWS[number % len(_WINDOWS)])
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
        k = len(self._states)
        # Where the states are not interchangeable, it matters which cluster each of them gets.
        key = [level, level, -level, self._position, rng.random(k)[clusters]][min(number % 6, 4)]
        rank = np.argsort(np.argsort(np.bincount(clusters, key, k) / np.maximum(np.bincount(clusters, minlength=k), 1)))
        return np.eye(len(self._target.process.states))[self._states[rank[clusters]]]  # type: ignore[no-any-return]

    def _from_stretches(self, rng: np.random.Generator) -> Floats:
        """Each state is fitted to a short stretch of rows, and then takes the rows that it explains best.

        This needs no features, so it finds whatever tells the model's states apart, such as a correlation.
        """
        rows, length = np.flatnonzero(self._features.any(axis=1) | ~self._features.any()), rng.integers(8, 30)
        weights = np.zeros((self._records.n_rows, len(self._target.process.states)))
        for state in self._states:
            weights[rows[rng.integers(max(len(rows) - length, 1)) :][:length], state] = 1
        return self._target.smooth(self.point(self._target.smooth(self.point(weights, rng)), rng))

    def _from_neighbours(self, rng: np.random.Generator) -> Floats:
        """Soft labels at random from a row's values and its neighbours', for states that need not persist."""
        weights = np.zeros((self._records.n_rows, len(self._target.process.states)))
        shape = self._features.shape[1], len(self._states)
        score = sum(np.roll(self._features @ rng.normal(size=shape), lag, axis=0) for lag in (-1, 0, 0, 1))
        weights[:, self._states] = np.exp((score - score.max(axis=1, keepdims=True)) / shape[0] ** 0.5)  # type: ignore[attr-defined]
        return weights / weights.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def start(self, number: int, rng: np.random.Generator) -> Floats:
        """The start with this number. Half come from clusters, and the first few are the likeliest to do."""
        if number % 2 == 0 or number == 1:
            return self.point(self._clustered(number // 2 + (number > 0), rng), rng, tame=number % 4 != 2)
        return self.point((self._from_stretches if number % 4 == 3 else self._from_neighbours)(rng), rng)

    def point(self, weights: Floats, rng: np.random.Generator, *, tame: bool = True) -> Floats:
        """A point at which the states look as the weights say. If `tame`, wild rows play no part in the emissions."""
        if self._possible is not None:
            weights = (
                weights + 1e-3 * (weights.any(axis=1) | ~self._possible[:, self._states].all(axis=1))[:, None]
            ) * self._possible
            weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        guess = self._target.process.dynamics.guess(self._records, weights, rng)
        for guesser in self._guessers:
            guess |= guesser.guess(weights * ~self._wild[:, None] if tame and self._wild.any() else weights)
        return self._target.start(guess)

    def rearranged(self, x: Floats, symmetry: Symmetry, rng: np.random.Generator) -> list[Floats]:
        """Starts near a peak: with a weak state put to another use, or with states that are not alike exchanged."""
        smoothed = self._target.smooth(x)
        labellings = self._moved(x, smoothed, rng) if len(self._states) > 1 and self._guessers else []
        starts = [self.point(weights, rng, tame=tame) for weights, tame in labellings]
        return starts + [self.point(smoothed[:, order], rng) for order in self._orders(symmetry, rng)]

    def _orders(self, symmetry: Symmetry, rng: np.random.Generator) -> list[Ints]:
        k, identity, orders = len(self._states), np.arange(symmetry.n_states), []
        swaps = ([j if i == n else i if j == n else n for n in range(k)] for i, j in combinations(range(k), 2))
        for order in permutations(range(k)) if k <= 3 else [*swaps, list(range(k))[::-1]]:
            whole = identity.copy()
            whole[self._states] = self._states[list(order)]
            orders += [] if symmetry.contains(whole) else [whole]
        return [orders[i] for i in rng.permutation(len(orders))[:8]] if self._guessers else []

    def _moved(self, x: Floats, smoothed: Floats, rng: np.random.Generator) -> list[tuple[Floats, bool]]:
        """Weights in which a weak state is folded into its nearest neighbour, and takes half of another state or the
        rows that no state explains well. Beside each stands whether wild rows are left out.
        """
        states, occupancy = self._states, smoothed.sum(axis=0)[self._states] + 1e-9
        features = np.column_stack([self._with_slopes, self._volatility])
        means = smoothed[:, states].T @ features / occupancy[:, None]
        apart = np.linalg.norm(means[:, None] - means, axis=-1) + np.diag(np.full(len(states), np.inf))
        squares = smoothed[:, states].T @ (self._features**2).sum(axis=1)
        squares -= occupancy * (means[:, : self._features.shape[1]] ** 2).sum(axis=1)
        closest = min(np.unravel_index(np.argmin(apart), apart.shape), key=lambda k: occupancy[k])
        log_emission = self._target.process.evaluate(self._target.constrain(x), self._target.observed)[1]
        explained = np.where(self._features.any(axis=1), log_emission[:, states].max(axis=1), np.inf)
        labellings = []
        for freed in {int(closest), int(np.argmin(occupancy))}:
            folded = smoothed.copy()
            folded[:, states[np.argmin(apart[freed])]] += folded[:, states[freed]]
            folded[:, states[freed]] = 0
            for split in [k for k in np.argsort(-squares / occupancy**0.5) if k != freed][:3] * (len(states) > 2):
                weights = folded.copy()
                side = (self._features - means[split, : self._features.shape[1]]) @ rng.normal(
                    size=self._features.shape[1]
                ) > 0
                weights[:, states[freed]] = weights[:, states[split]] * side
                weights[:, states[split]] *= ~side
                labellings.append((weights, True))
            worst = self._wild if self._wild.any() else explained <= np.quantile(explained, 0.003, method="lower")
            folded[worst] = np.eye(smoothed.shape[1])[states[freed]]
            labellings.append((folded, False))
        return labellings
