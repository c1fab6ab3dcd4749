"""Climbing to a local maximum, and the curvature there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from scipy.optimize import minimize

from bayes_hmm.arrays import Floats
from bayes_hmm.inference.target import Target
from bayes_hmm.parameters.rates import Rates
from bayes_hmm.running import each, one_blas_thread

_MOST_RESTARTS = 6
_MEMORY = 12
"""From 16 past steps on, SciPy's L-BFGS-B rounds differently in threads, and a seed would not repeat."""
_LEAP = 5.0
"""The most by which a trial point may raise the logarithm of a rate."""

type _Density = Callable[[Floats], tuple[float, Floats]]


@dataclass(frozen=True)
class Peak:
    x: Floats
    height: float
    starts: int = 1


type Shortcut = Callable[[Floats, float, Floats], Peak | None]
"""From a point, its height and its slope to the peak at which a climb from there is sure to end, if one is known."""


class _Arrived(Exception):
    """Ends a climb at the peak that a `Shortcut` gave."""


@one_blas_thread
def climb(
    target: Target,
    x: Floats,
    *,
    axes: Floats | None = None,
    prior_weight: float = 1.0,
    tolerance: float = 1e-3,
    iterations: int = 500,
    shortcut: Shortcut | None = None,
) -> Peak:
    """L-BFGS until a step gains less than `tolerance`. The rows of `axes` should be about one sd long.

    Without them the scales are measured, and measured again wherever the climb stops, for as long as that gains.
    Only such a climb takes a `shortcut`.
    """
    if axes is not None:
        return _along(target.density(prior_weight, (x, axes)), x, axes, tolerance, iterations)[0]
    peak, density = Peak(x, -np.inf), _remembering(_guarded(target, prior_weight), shortcut)
    posterior = density if prior_weight == 1 else target.density()
    try:
        for _ in range(_MOST_RESTARTS):
            sd, before = scales(target, peak.x, posterior(peak.x)[1]) * ~target.held, peak.height
            peak, used = _along(partial(_scaled, density, peak.x, sd), peak.x, sd, tolerance, iterations)
            if not peak.height > before + 100 * tolerance or (iterations := iterations - used) <= 0:
                break
    except _Arrived as arrival:
        return arrival.args[0]  # type: ignore[no-any-return]
    return peak


def _guarded(target: Target, prior_weight: float) -> _Density:
    """A line search now and then tries absurd rates, and one gradient there can cost as much as a whole search."""
    density, best = target.density(prior_weight), Peak(np.full(target.size, np.inf), -np.inf)
    rates = np.concatenate([np.full(p.size, isinstance(p, Rates)) for p in target.bound.free])

    def at(x: Floats) -> tuple[float, Floats]:
        nonlocal best
        height, slope = (-np.inf, np.zeros(len(x))) if (x > best.x + _LEAP)[rates].any() else density(x)
        best = Peak(x, height) if height > best.height else best
        return height, slope

    return at if rates.any() else density


def _remembering(density: _Density, shortcut: Shortcut | None) -> _Density:
    """A climb asks several times for its first and last points."""

    @lru_cache(maxsize=1)
    def at(point: bytes) -> tuple[float, Floats]:
        height, slope = density(x := np.frombuffer(point))
        if shortcut and (peak := shortcut(x, height, slope)):
            raise _Arrived(peak)
        return height, slope

    return lambda x: at(x.tobytes())


def _scaled(density: _Density, x: Floats, sd: Floats, z: Floats) -> tuple[float, Floats]:
    height, slope = density(x + z * sd)
    return height, slope * sd


def scales(target: Target, x: Floats, slope: Floats | None = None) -> Floats:
    """Rough posterior standard deviations near x, from the `slope` there and one gradient for each parameter.

    A parameter's entries mostly belong to different states or groups, so they can all be moved at once.
    """
    density, sizes = target.density(), [p.size for p in target.bound.free]
    probe = 1e-4 * target.steps * np.where(np.arange(target.size) * 0.618 % 1 < 0.5, 1, -1)
    slope, curvature = density(x)[1] if slope is None else slope, np.zeros(target.size)
    for own in np.repeat(np.eye(len(sizes), dtype=bool), sizes, axis=1):
        curvature[own] = np.abs((density(x + probe * own)[1] - slope) / probe)[own]
    return np.minimum(1 / np.sqrt(curvature + 1e-300), 5 * target.steps)  # type: ignore[no-any-return]


def _along(density: _Density, x: Floats, axes: Floats, tolerance: float, iterations: int) -> tuple[Peak, int]:
    """The peak of a density of z, where the point is x + z @ axes, and the iterations that it took.

    `axes` may be only the diagonal.
    """
    first = density(origin := np.zeros(len(x)))[0]
    if not np.isfinite(first):
        return Peak(x, -np.inf), 0
    # SciPy's tolerance is relative, so the loss is offset to a known size; a line search cannot back off from inf.
    offset = 1e7

    def loss(z: Floats) -> tuple[float, Floats]:
        height, slope = density(z)
        return offset + min(first - height, 1e6), -slope

    options = {
        "ftol": tolerance / offset,
        "gtol": tolerance,
        "maxiter": iterations,
        "maxcor": _MEMORY,
        "maxls": 40,
    }
    result = minimize(loss, origin, jac=True, method="L-BFGS-B", options=options)
    return Peak(x + (result.x @ axes if axes.ndim > 1 else result.x * axes), density(result.x)[0]), result.nit


@dataclass(frozen=True)
class Laplace:
    """The normal approximation at a peak: x = peak.x + z @ axes, for standard normal z."""

    peak: Peak
    axes: Floats
    periodic: Any = False

    @classmethod
    @one_blas_thread
    def at(cls, target: Target, peak: Peak) -> Laplace:
        """From differences of the gradient, taken in two passes so that the second has steps of the right size."""
        steps, identity = target.steps, np.eye(target.size)
        for attempt in range(2):
            density = target.density(1.0, (peak.x, np.diag(steps)))
            units = each(identity.__getitem__, range(target.size), "Measuring curvature", threads=False)
            hessian = np.array([density(-1e-3 * e)[1] - density(1e-3 * e)[1] for e in units]) / 2e-3
            sd = 1 / np.sqrt(np.maximum(np.abs(np.diag(hessian)), 1e-3 / target.observed.records.n_rows))
            steps, hessian = steps * sd, (hessian + hessian.T) / 2 * np.outer(sd, sd)
            if attempt or sd.min() > 0.01:
                break
        values, vectors = np.linalg.eigh(hessian)
        root = vectors / np.sqrt(np.maximum(np.abs(values), 1e-5)) @ vectors.T  # symmetric, so z stays close to x
        return cls(peak, root * steps, target.periodic)

    @cached_property
    def log_mass(self) -> float:
        return self.peak.height + float(np.linalg.slogdet(self.axes)[1]) + len(self.axes) * np.log(2 * np.pi) / 2

    def scatter(self, n: int, width: float, rng: np.random.Generator) -> Floats:
        """Points (n, size), `width` times as wide as the approximation."""
        return self.peak.x + width * rng.normal(size=(n, len(self.axes))) @ self.axes

    def distance(self, x: Floats) -> Floats:
        """The squared length of z at points (..., size)."""
        away = x - self.peak.x
        away = np.where(self.periodic, (away + np.pi) % (2 * np.pi) - np.pi, away)
        return ((away @ np.linalg.inv(self.axes)) ** 2).sum(axis=-1)  # type: ignore[no-any-return]
