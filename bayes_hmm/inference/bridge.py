"""Bridge sampling: the mass of a posterior, from its draws and from those of a proposal that is much like it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from scipy import optimize, special

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.inference.atlas.charts import Atlas, charts_for
from bayes_hmm.inference.atlas.labels import Labels
from bayes_hmm.inference.metric import balanced_axes
from bayes_hmm.results import mixing
from bayes_hmm.running import each

type Density = Callable[[Floats], tuple[float, Floats]]

_AIM = 0.01
"""Proposals are doubled until the error is this small, or is mostly that of the posterior's own draws."""
_AT_ONCE = 250


class Proposal(Protocol):
    def draw(self, n: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """Points, and where each comes from."""

    def log_density(self, x: Floats, sources: Ints | None = None) -> Floats:
        """It is NaN for points that do not count."""


class Mass(NamedTuple):
    """Its logarithm, the error of that, and the effective number of points in the overlap, on the poorer side."""

    log: float
    se: float
    overlap: float


def evaluated(density: Density, x: Floats, *, threads: bool) -> tuple[Floats, Floats]:
    """The heights and the gradients at points (n, size)."""

    def some(first: int) -> list[tuple[float, Floats]]:
        with np.errstate(all="ignore"):
            return list(map(density, x[first : first + _AT_ONCE]))

    found = [pair for part in each(some, range(0, len(x), _AT_ONCE), "Weighing", threads=threads) for pair in part]
    return np.array([height for height, _ in found]), np.array([slope for _, slope in found])


def covering(
    labels: Labels, modes: Sequence[tuple[Floats, Floats | None]], others: Floats, rng: np.random.Generator
) -> Atlas:
    """An atlas of each mode's points, with their gradients if those are known.

    It has a chart for each mode, or many, whichever fits the `others` best.
    """
    axes = [_root(x) if slopes is None else balanced_axes(x, slopes, x.std(axis=0), 0.01) for x, slopes in modes]
    points, counts = np.concatenate([x for x, _ in modes]), np.array([len(x) for x, _ in modes])
    first = replace(Atlas.of(labels, [x.mean(axis=0) for x, _ in modes], axes), shares=counts / counts.sum())
    atlases = [first, few := first.fitted(points, None, 1, rng)]
    if (most := charts_for(points)) > len(few):
        atlases.append(replace(few, axes=few.axes / 2).fitted(points, None, most, rng))
    return max(atlases, key=lambda atlas: atlas.log_density(others).mean())


def _root(x: Floats) -> Floats:
    """Of the points' covariance, which leans a little towards independence where they are few."""
    size = x.shape[1]
    correlation = np.atleast_2d(np.corrcoef(x.T)) + (size / len(x)) ** 2 * np.eye(size)
    return np.linalg.cholesky(correlation).T * x.std(axis=0)  # type: ignore[no-any-return]


def bridged(
    heights_at: Callable[[Floats], Floats], proposal: Proposal, x: Floats, heights: Floats, most: float,
    rng: np.random.Generator,
) -> Mass:  # fmt: skip
    """From draws (chain, draw, size) that did not shape the proposal, their heights, and at `most` so many offers."""
    at_draws, at_offers = heights - proposal.log_density(np.concatenate(x)).reshape(heights.shape), np.zeros(0)
    while True:
        points, sources = proposal.draw(max(len(at_offers), heights.size), rng)
        weights = -proposal.log_density(points, sources)
        counted = ~np.isnan(weights)
        weights[counted] += heights_at(points[counted])
        at_offers = np.append(at_offers, np.where(np.isnan(weights), -np.inf, weights))
        mass, share = _estimate(at_draws, at_offers)
        if mass.se < _AIM or share < 0.2 or 2 * len(at_offers) > most:
            return mass


def _estimate(at_draws: Floats, at_offers: Floats) -> tuple[Mass, float]:
    """From the log ratios of the posterior to the proposal. Also gives the offers' share of the variance.

    The bridge is that of Meng and Wong (1996), with the draws counted by their effective number. Each side's mean has
    an error of its own, and the draws' allows for their autocorrelation.
    """
    if not (np.isfinite(at_draws).all() and np.isfinite(at_offers).any()):
        return Mass(np.nan, np.inf, 0.0), 0.0
    odds = np.log(min(mixing.effective_size(at_draws), at_draws.size) / len(at_offers))

    def sides(log_mass: float) -> tuple[Floats, Floats]:
        return special.log_expit(log_mass - odds - at_draws), special.log_expit(at_offers + odds - log_mass)

    def gap(log_mass: float) -> float:
        draws, offers = map(special.logsumexp, sides(log_mass))
        return float(draws - offers + odds + np.log(len(at_offers) / at_draws.size))

    ends = min(at_draws.min(), at_offers.max()) - 50, max(at_draws.max(), at_offers.max()) + 50
    draws, offers = map(partial(special.softmax, axis=None), sides(log_mass := optimize.brentq(gap, *ends)))
    size = min(mixing.effective_size(draws), draws.size)
    variances = draws.var() * draws.size**2 / size, offers.var() * offers.size
    overlap = min(size / draws.size / (draws**2).sum(), 1 / (offers**2).sum())
    return Mass(log_mass, sum(variances) ** 0.5, overlap), variances[1] / sum(variances)
