"""Climbing to a local maximum, and the curvature there."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize

from bayes_hmm.arrays import Floats
from bayes_hmm.inference.target import Target
from bayes_hmm.running import one_blas_thread

_MOST_RESTARTS = 6
_MEMORY = 12
"""From 16 past steps on, SciPy's L-BFGS-B rounds differently in threads, and a seed would not repeat."""


@dataclass(frozen=True)
class Peak:
    x: Floats
    height: float
    starts: int = 1


@one_blas_thread
def climb(
    target: Target,
    x: Floats,
    *,
    axes: Floats | None = None,
    prior_weight: float = 1.0,
    tolerance: float = 1e-3,
    iterations: int = 500,
) -> Peak:
    """L-BFGS until a step gains less than `tolerance`. The rows of `axes` should be about one sd long.

    Without them the scales are measured, and measured again wherever the climb stops, for as long as that gains.
    """
    if axes is not None:
        return _along(target, x, axes, prior_weight, tolerance, iterations)[0]
    peak = Peak(x, -np.inf)
    for _ in range(_MOST_RESTARTS):
        axes, before = np.diag(scales(target, peak.x)), peak.height
        peak, used = _along(target, peak.x, axes, prior_weight, tolerance, iterations)
        if not peak.height > before + 100 * tolerance or (iterations := iterations - used) <= 0:
            break
    return peak


def scales(target: Target, x: Floats) -> Floats:
    """Rough posterior standard deviations near x, from one gradient for each parameter.

    A parameter's entries mostly belong to different states or groups, so they can all be moved at once.
    """
    density, sizes = target.density(), [p.size for p in target.bound.free]
    probe = 1e-4 * target.steps * np.where(np.arange(target.size) * 0.618 % 1 < 0.5, 1, -1)
    slope, curvature = density(x)[1], np.zeros(target.size)
    for own in np.repeat(np.eye(len(sizes), dtype=bool), sizes, axis=1):
        curvature[own] = np.abs((density(x + probe * own)[1] - slope) / probe)[own]
    return np.minimum(1 / np.sqrt(curvature + 1e-300), 5 * target.steps)  # type: ignore[no-any-return]


def _along(
    target: Target, x: Floats, axes: Floats, prior_weight: float, tolerance: float, iterations: int
) -> tuple[Peak, int]:
    """The peak, and the iterations that it took."""
    density = target.density(prior_weight, (x, axes))
    first = density(origin := np.zeros(target.size))[0]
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
    return Peak(x + result.x @ axes, density(result.x)[0]), result.nit


@dataclass(frozen=True)
class Laplace:
    """The normal approximation at a peak: x = peak.x + z @ axes, for standard normal z."""

    peak: Peak
    axes: Floats
    periodic: Any = False

    @classmethod
    @one_blas_thread
    def at(cls, target: Target, peak: Peak) -> "Laplace":
        """From differences of the gradient, taken in two passes so that the second has steps of the right size."""
        steps, identity = target.steps, np.eye(target.size)
        for attempt in range(2):
            density = target.density(1.0, (peak.x, np.diag(steps)))
            hessian = np.array([density(-1e-3 * e)[1] - density(1e-3 * e)[1] for e in identity]) / 2e-3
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

    def distance(self, x: Floats) -> Floats:
        """The squared length of z at points (..., size)."""
        away = x - self.peak.x
        away = np.where(self.periodic, (away + np.pi) % (2 * np.pi) - np.pi, away)
        return ((away @ np.linalg.inv(self.axes)) ** 2).sum(axis=-1)  # type: ignore[no-any-return]
