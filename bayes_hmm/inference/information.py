"""The observed information at a maximum of the likelihood, as the directions that the data pin down and the others."""

from dataclasses import dataclass

import numpy as np

from bayes_hmm.arrays import Bools, Floats
from bayes_hmm.inference.target import Target
from bayes_hmm.running import each

_SHORT_OF_TOP = 0.05
"""The most log-likelihood that may be left to gain at a maximum."""
_WEAK = 0.01
"""A curvature under this, for a change that one row would notice, counts only if it holds for a long way."""
_SHORTEST_STEP = 1e-5
_UNSETTLED = 0.3
"""A Newton step this long is on its way to the boundary, where each such step is about 1 however many came before."""


@dataclass(frozen=True)
class Information:
    """The estimate's normal approximation is x + z @ (`sd` * `axes`), for standard normal z.

    An axis is no longer than a change that one row would notice. Its `sd` is infinite if it leads to the boundary or
    along a ridge.
    """

    x: Floats
    axes: Floats
    sd: Floats


@dataclass(frozen=True)
class _Quadratic:
    """The log-likelihood near `x`, along `axes` that are its principal ones."""

    target: Target
    x: Floats
    axes: Floats
    slopes: Floats
    curvatures: Floats

    @classmethod
    def at(cls, target: Target, x: Floats, axes: Floats, steps: Floats) -> _Quadratic:
        density = target.density(0.0, (x, axes))

        def bend(move: Floats) -> Floats:
            return (density(-move)[1] - density(move)[1]) / (2 * move.max())

        hessian = np.array(list(each(bend, list(np.diag(steps)), "Standard errors", threads=False)))
        curvatures, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        return cls(target, x, vectors.T @ axes, density(np.zeros(len(x)))[1] @ vectors, curvatures)

    @property
    def is_at_top(self) -> bool:
        gain = np.sum(self.slopes**2 / np.maximum(np.abs(self.curvatures), _WEAK)) / 2
        return bool(gain < _SHORT_OF_TOP and self.curvatures.min() > -2 * _SHORT_OF_TOP)

    @property
    def settled(self) -> Bools:
        return np.abs(self.slopes) < _UNSETTLED * self.curvatures

    def holds(self, axis: int) -> bool:
        """Whether the curvature is the same further out, as it is between nearly collinear covariates."""
        reach = min(5.0, 0.3 / np.sqrt(self.curvatures[axis]))
        density, direction = self.target.density(0.0), self.axes[axis]
        changes = np.array([density(self.x + far * direction)[1] @ direction for far in (-reach, reach)])
        return np.allclose((changes - self.slopes[axis]) / [reach, -reach], self.curvatures[axis], rtol=0.2, atol=0)


def observed_information(target: Target, x: Floats) -> Information | None:
    """None unless x is at a maximum.

    A first pass finds the scales, and a Newton step the exact top: a bent ridge has a false curvature anywhere else.
    """
    rough = _Quadratic.at(target, x, np.diag(target.per_row), np.full(len(x), _SHORTEST_STEP))
    if not rough.is_at_top:
        return None
    firm = rough.settled & (rough.curvatures > _WEAK)
    top = x + (rough.slopes[firm] / rough.curvatures[firm]) @ rough.axes[firm]
    shrink = np.sqrt(np.maximum(rough.curvatures, 1.0))
    step = max(0.01 / shrink.max(), _SHORTEST_STEP)  # a longer one along a bent ridge would feel its steep sides
    fine = _Quadratic.at(target, top, rough.axes / shrink[:, None], np.minimum(step * shrink, 1e-3))
    known = fine.settled & (fine.curvatures > 1e-9)
    for axis in np.flatnonzero(known & (fine.curvatures < _WEAK)):
        known[axis] = fine.holds(int(axis))
    return Information(top, fine.axes, np.where(known, np.where(known, fine.curvatures, 1.0) ** -0.5, np.inf))
