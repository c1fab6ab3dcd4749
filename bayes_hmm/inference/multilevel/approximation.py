"""The mode of the population with the effects integrated out by Laplace's method, and the posterior's mass there.

A joint mode of the effects and their spreads is no good: it lies at a spread of 0, or in standardised effects at far
too large a one.
"""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from bayes_hmm.arrays import Floats
from bayes_hmm.inference.multilevel.algebra import clipped
from bayes_hmm.inference.multilevel.layout import Layout
from bayes_hmm.inference.multilevel.transport import Curvature, Frame, Quadratic, effect_scale
from bayes_hmm.inference.multilevel.unit_modes import UnitModes, climb_units
from bayes_hmm.inference.optimise import Peak

_ROUNDS, _ITERATIONS, _SETTLED = 12, 12, 0.5
_FARTHEST = 1.0
"""The most by which a round may change the logarithm of a spread, since the quadratic holds only nearby."""


@dataclass(frozen=True)
class Integrated(Peak):
    """Its `height` is its log mass, but for the uncertainty of the spreads, which is much the same at any peak."""

    _: KW_ONLY
    quadratic: Quadratic
    modes: UnitModes | None

    @property
    def layout(self) -> Layout:
        return self.quadratic.layout

    @cached_property
    def frame(self) -> Frame:
        return Frame(self.quadratic, self.point[self.layout.spreads])

    @cached_property
    def point(self) -> Floats:
        return self.layout.centred(self.x)

    @property
    def peak(self) -> Peak:
        return self

    @property
    def log_mass(self) -> float:
        return self.height

    def scatter(self, n: int, width: float, rng: np.random.Generator) -> Floats:
        """Points (n, size) at this peak's spreads, `width` times as wide as the approximation."""
        shapes = len(self.layout.top.index), self.layout.units.index.shape
        places = (self.frame.place(*(width * rng.standard_normal(shape) for shape in shapes)) for _ in range(n))
        return np.array([self.layout.standardised(place.point) for place in places])

    def distance(self, x: Floats) -> Floats:
        """The squared distance of the population at points (..., size), in standard deviations."""
        plain = self.layout.top.owner < 0
        at = self.layout.top.index[plain, 0]
        away = x[..., at] - self.point[at]
        away = np.where(self.layout.target.periodic[at], (away + np.pi) % (2 * np.pi) - np.pi, away)
        return (away @ np.linalg.inv(self.frame.top_covariance[np.ix_(plain, plain)]) * away).sum(axis=-1)  # type: ignore[no-any-return]


def spread_scale(layout: Layout) -> Floats:
    """The least posterior sd that each unconstrained spread can have: that if the effects were known."""
    counts = np.bincount(layout.owner[:-1] + 1, minlength=len(layout.spreads) + 1)[1:]
    return np.where(counts, 1 / np.sqrt(2 * counts + 1), 2 / np.sqrt(layout.n_units + 4))


def _climbed(quadratic: Quadratic, point: Floats) -> tuple[Floats, float, float]:
    """The population moves, and the units follow in their standard coordinates. Also gives the height and its gain."""
    layout, scale = quadratic.layout, spread_scale(quadratic.layout)
    spreads, n = point[layout.spreads], len(scale)
    start = Frame(quadratic, spreads).locate(point, effects_of(layout, point))
    seen: list[tuple[float, Floats]] = []

    def loss(move: Floats) -> tuple[float, Floats]:
        frame = Frame(quadratic, spreads + scale * move[:n])
        place = frame.place(start.top + move[n:], start.units)
        height, slope = frame.density(place, layout.evaluate(place.point))
        if not np.isfinite(height + slope.sum()):
            return 1e6, 0 * move
        seen.append((height, place.point))
        return min(seen[0][0] - height, 1e6), -slope * np.append(scale, np.ones(len(start.top)))

    bounds = [*((-_FARTHEST / s, _FARTHEST / s) for s in scale), *[(None, None)] * len(start.top)]
    options = {"maxiter": _ITERATIONS, "gtol": 0.02, "maxcor": 12}
    minimize(loss, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    height, best = max(seen, key=lambda pair: pair[0], default=(-np.inf, point))
    return best, height, height - seen[0][0] if seen else 0.0


def effects_of(layout: Layout, point: Floats) -> Floats:
    return point[layout.units.index] * (layout.units.index < layout.size)


def integrate(layout: Layout, peak: Peak, rng: np.random.Generator) -> Integrated:
    """From a joint peak: the units, the quadratic and the population are improved in turn.

    Once that has settled, each unit moves to its heaviest mode, and it goes on.
    """
    point, modes = layout.centred(peak.x), None
    with np.errstate(all="ignore"):
        for number in range(_ROUNDS):
            curvature = Curvature.at(layout, point)
            quadratic = Quadratic.through(layout, curvature, point, layout.evaluate(point).slope)
            point, height, gain = _climbed(quadratic, point)
            if gain < _SETTLED and (modes or not layout.n_units):
                break
            if layout.n_units and not modes and (gain < 10 * _SETTLED or number >= _ROUNDS // 3):
                modes = UnitModes.find(layout, point, [effects_of(layout, point)], rng)
                point = layout.with_effects(point, modes.effects[0])
            elif layout.n_units:
                blocks = clipped(curvature.units, effect_scale(layout, point))
                point = layout.with_effects(point, climb_units(layout, point, effects_of(layout, point), blocks)[0])
        others = -np.log1p(-modes.second_shares).sum() if modes else 0.0
    return Integrated(layout.standardised(point), height + others, peak.starts, quadratic=quadratic, modes=modes)
