"""An atlas: a mixture of t distributions, its charts, fitted to draws whatever their labels.

A chart's density at a point is that at the one relabelled copy which matches the chart best. So the atlas is a density
on points without labels, and it needs no separate charts for the copies, even where those overlap.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.inference.atlas.labels import Labels
from bayes_hmm.inference.metric import balanced_axes
from bayes_hmm.kernels.atlas import charts
from bayes_hmm.kernels.multilevel.mixtures import DEGREES, log_constant

_ROUNDS, _ROUNDS_AFTER_SPLIT = 4, 2
_WIDTH = 0.9
"""A chart's squared scale, against the variance of its points. A t distribution has a larger variance than scale."""
_MEMORY = 1.0
"""What a chart was before counts for so many points in each dimension."""
_MOST_CHARTS, _POINTS_A_DIMENSION = 12, 8
_MOST_NEW, _MOST_IN_ALL = 3, 32
"""Charts that are added at once where points are badly covered, and the limit with those."""


def charts_for(points: Floats) -> int:
    """How many charts these points can support."""
    return min(len(points) // (_POINTS_A_DIMENSION * points.shape[1]), 2 * points.shape[1], _MOST_CHARTS)


@dataclass(frozen=True)
class Atlas:
    """Each chart has a centre, a squared scale, a share, and `axes` (rows) along which trajectories move.

    A point is at home if its nearest chart is. Only those points, and those charts, count.
    """

    labels: Labels
    centres: Floats
    scales: Floats
    shares: Floats
    axes: Floats
    home: Bools

    @classmethod
    def of(cls, labels: Labels, centres: Sequence[Floats], axes: Sequence[Floats]) -> Self:
        """With equal shares, from normal distributions: each is its centre plus standard noise times its axes."""
        roots, n = np.array(axes), len(centres)
        return cls(labels, np.array(centres), roots.mT @ roots, np.full(n, 1 / n), roots, np.ones(n, dtype=bool))

    def __len__(self) -> int:
        return len(self.shares)

    @cached_property
    def _roots(self) -> Floats:
        sd = np.sqrt(np.einsum("cii->ci", self.scales))[..., None]
        return sd * np.linalg.cholesky(self.scales / sd / sd.mT + 1e-10 * np.eye(sd.shape[1]))

    @cached_property
    def arrays(self) -> tuple[charts.Labels, charts.Charts]:
        features, (n, size) = self.labels.features, self.centres.shape
        levels = np.log(self.shares / self.shares[self.home].sum()) + log_constant(size) - size / 2 * np.log(2 * np.pi)
        levels -= np.log(np.einsum("cii->ci", self._roots)).sum(axis=1)
        variances = np.array([((features @ root) ** 2).sum(axis=1) for root in self._roots])
        by_state = self.centres @ features.T, 1 / np.where(variances > 0, variances, np.inf)
        means, precisions = (array.reshape(n, len(self.labels.classes), -1) for array in by_state)
        turns = np.argsort(-np.log(precisions + (precisions == 0)).sum(axis=-1)).ravel()
        parts = self.centres, np.linalg.inv(self._roots), levels, means, precisions, self.home, turns
        return self.labels.arrays, tuple(map(np.ascontiguousarray, parts))  # type: ignore[return-value]

    @cached_property
    def frames(self) -> tuple[Floats, Floats]:
        """Roots (rows) of the scales, turned to be as like the heaviest chart's as they can, and their inverses."""
        left, _, right = np.linalg.svd(self._roots.mT @ np.linalg.inv(self._roots[self.shares.argmax()].T))
        roots = (left @ right).mT @ self._roots.mT
        return np.ascontiguousarray(roots), np.linalg.inv(roots)

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """Points, and the charts that they come from."""
        ends = np.cumsum(self.shares * self.home)
        sources = np.searchsorted(ends, ends[-1] * rng.random(n), side="right")
        points = rng.standard_normal((n, self.centres.shape[1])) / np.sqrt(rng.chisquare(DEGREES, (n, 1)) / DEGREES)
        for chart in np.unique(sources):
            own = sources == chart
            points[own] = self.centres[chart] + points[own] @ self._roots[chart].T
        return points, sources

    def log_density(self, x: Floats, sources: Ints | None = None) -> Floats:
        """It is NaN for a point that is not at home, or is not labelled like the chart that it comes from."""
        return charts.locate_all(*self.arrays, x, np.full(len(x), -1) if sources is None else sources)[0]

    def chances(self, x: Floats) -> Floats:
        """Each chart's share of the density at each point."""
        return charts.locate_all(*self.arrays, x, np.full(len(x), -1))[1]

    def carried(self, chosen: Ints, x: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        """The points and their gradients, labelled like their chosen charts."""
        x, slopes = np.array(x, order="C"), np.array(slopes, order="C")
        charts.carry_all(*self.arrays, chosen, x, slopes)
        return x, slopes

    def fitted(self, x: Floats, slopes: Floats | None, most: int, rng: np.random.Generator) -> Atlas:
        """By stochastic EM. Charts are split until there are `most`. The gradients, if any, improve the axes."""
        atlas, gradients = replace(self, home=np.ones(len(self), dtype=bool)), x if slopes is None else slopes

        def rounds(atlas: Atlas, count: int) -> Atlas:
            for _ in range(count):
                atlas = atlas._refitted(*atlas._sorted(x, gradients, rng))
            return atlas

        atlas = rounds(atlas, _ROUNDS_AFTER_SPLIT)
        for _ in range(most.bit_length()):
            if len(atlas) < most:
                atlas = rounds(atlas._split(min(most - len(atlas), len(atlas)), rng), _ROUNDS_AFTER_SPLIT)
        atlas = rounds(atlas, _ROUNDS if len(atlas) > 1 else 0)
        return atlas if slopes is None else atlas._balanced(*atlas._sorted(x, slopes, rng))

    def _sorted(self, x: Floats, slopes: Floats, rng: np.random.Generator) -> tuple[Ints, Floats, Floats]:
        """A chart drawn for each point, and the points and gradients `carried` there."""
        ends = self.chances(x).cumsum(axis=1)[:, :-1]
        chosen = (rng.random((len(x), 1)) > ends).sum(axis=1)
        return chosen, *self.carried(chosen, x, slopes)

    def _refitted(self, chosen: Ints, x: Floats, _: Floats) -> Atlas:
        """A chart that has no points is dropped. One with few keeps near its axes."""
        kept, counts = np.unique(chosen, return_counts=True)
        centres, scales, memory = [], [], _MEMORY * x.shape[1]
        for chart in kept:
            own = x[chosen == chart]
            centres.append((own.sum(axis=0) + self.centres[chart]) / (len(own) + 1))
            away, axes = own - centres[-1], self.axes[chart]
            scales.append((_WIDTH * away.T @ away + memory * axes.T @ axes) / (len(own) + memory))
        shares = (counts + memory / 4) / (counts + memory / 4).sum()
        return Atlas(self.labels, np.array(centres), np.array(scales), shares, self.axes[kept], self.home[kept])

    def _balanced(self, chosen: Ints, x: Floats, slopes: Floats) -> Atlas:
        axes = self.axes.copy()
        for chart in np.flatnonzero(np.bincount(chosen) > 3):
            points, forces = x[chosen == chart] @ np.linalg.inv(axes[chart]), slopes[chosen == chart] @ axes[chart].T
            size = np.linalg.norm(forces, axis=1, keepdims=True)
            forces *= np.minimum(3 * np.median(size) / size, 1)  # a few points in a funnel would set the steps of all
            axes[chart] = balanced_axes(points, forces, np.ones(x.shape[1])) @ axes[chart]
        return replace(self, axes=axes)

    def _split(self, count: int, rng: np.random.Generator) -> Atlas:
        """The heaviest charts become two, along a random direction."""
        chosen, shares = np.argsort(-self.shares)[:count], self.shares.copy()
        ways = rng.standard_normal((count, self.centres.shape[1], 1))
        apart = (self._roots[chosen] @ (ways / np.linalg.norm(ways, axis=1, keepdims=True)))[..., 0] * 0.8
        every, shares[chosen] = np.append(np.arange(len(self)), chosen), shares[chosen] / 2
        centres = self.centres[every]
        centres[chosen] += apart
        centres[len(self) :] -= apart
        return Atlas(self.labels, centres, self.scales[every], shares[every], self.axes[every], self.home[every])

    def extended(self, x: Floats, heights: Floats) -> Atlas:
        """With new charts at a few walkers' worst covered points, among these (walker, sweep, size).

        A walker sticks where the posterior is far above the atlas, and EM is slow to move a chart there.
        """
        gaps = heights - self.log_density(np.concatenate(x)).reshape(heights.shape)
        worst = np.argsort(-gaps.max(axis=1))[: min(_MOST_NEW, _MOST_IN_ALL - len(self))]
        points = x[worst, gaps[worst].argmax(axis=1)]
        nearest = self.chances(points).argmax(axis=1)
        axes = np.concatenate([self.axes, self.axes[nearest]])
        centres = np.concatenate([self.centres, self.carried(nearest, points, points)[0]])
        scales, shares = (axes.mT @ axes)[len(self) :], np.append(self.shares, np.full(len(points), 0.02))
        return Atlas(self.labels, centres, np.concatenate([self.scales, scales]), shares, axes, shares > 0)

    def merged(self, regions: Ints, x: Floats, slopes: Floats, rng: np.random.Generator) -> Atlas:
        """An atlas with one chart for each region, fitted to these points."""
        if regions.max() + 1 == len(self):
            return self
        heaviest, chosen = [], self._sorted(x, slopes, rng)[0]
        for region in range(regions.max() + 1):
            some, chart = regions[chosen] == region, np.argmax(self.shares * (regions == region))
            one = Atlas.of(self.labels, [self.centres[chart]], [self.axes[chart]])
            heaviest += [(one.fitted(x[some], slopes[some], 1, rng), some.mean())] if some.any() else []
        parts = ([getattr(one, name)[0] for one, _ in heaviest] for name in ("centres", "scales", "axes"))
        centres, scales, axes = map(np.array, parts)
        return Atlas(self.labels, centres, scales, np.array([s for _, s in heaviest]), axes, np.ones(len(axes), bool))

    @property
    def elongation(self) -> float:
        """The largest variance in the heaviest chart, in units of its axes. It is 1 if the posterior is normal."""
        inverse = np.linalg.inv(self.axes[chart := self.shares.argmax()])
        return float(np.linalg.eigvalsh(inverse.T @ self.scales[chart] @ inverse)[-1]) / _WIDTH
