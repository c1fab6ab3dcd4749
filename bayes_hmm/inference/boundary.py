"""A maximum on the boundary: the directions in which the likelihood never falls, and what the data still say there."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr
from scipy.linalg import qr

from bayes_hmm.arrays import Floats
from bayes_hmm.binding.base import Values
from bayes_hmm.checks.diagnosis import Finding
from bayes_hmm.inference.optimise import climb
from bayes_hmm.inference.target import Target

_FLAT, _FAR, _NO_LOSS = 0.05, 5.0, 1e-3
"""A direction is tried if its curvature is under the first, by a move of the second, which may lose the third."""
_BEYOND = 10.0
"""How far past the middle of its range a number is followed, before the data are taken to say nothing of it."""
_LARGEST_DROP = 8.0
_INVOLVED = 0.01


def is_coefficient(name: str) -> bool:
    return name.endswith("_coef")


def boundary_findings(posterior: xr.Dataset) -> Iterator[Finding]:
    if not (names := posterior.attrs.get("boundary", "").splitlines()):
        return
    if infinite := any(map(is_coefficient, names)):
        reason = (
            "a coefficient has no finite estimate, so the number shown for it is arbitrary. This happens when a move "
            "or an outcome never occurs in some group, or beyond some value of a covariate."
        )
    else:
        reason = "the likelihood is highest with an entry at the end of its range, such as a probability of 0."
    yield Finding(
        "boundary",
        f"The maximum is on the boundary in {', '.join(names)}: {reason}",
        "bootstrap() shows how far from there the truth may lie, and the priors of fit() keep the estimate inside.",
        problem=infinite,
    )


def _unconstrained(target: Target, values: Values) -> Floats:
    """Finite numbers, also for values that have rounded to an end of their range."""
    x = target.unconstrain({name: np.where(v == 0, 1e-100, v) for name, v in values.items()})
    return np.nan_to_num(x, posinf=36.0, neginf=-36.0)


@dataclass(frozen=True)
class _Escape:
    """A `direction` that the likelihood lets the estimate follow for ever. Of all such, it alone moves `pivot`."""

    pivot: int
    direction: Floats


@dataclass(frozen=True)
class Boundary:
    """The boundary at `x`, a maximum of the likelihood. Lengths count in changes that one row would notice."""

    target: Target
    x: Floats

    @classmethod
    def at(cls, target: Target, estimate: Values) -> Self:
        return cls(target, _unconstrained(target, estimate))

    @cached_property
    def _out(self) -> Floats:
        """How far each number lies from the middle of its range."""
        return (self.x - self.target.start({})) / self.target.per_row

    @cached_property
    def _owners(self) -> list[int]:
        return [i for i, p in enumerate(self.target.bound.free) for _ in range(p.size)]

    @cached_property
    def _escapes(self) -> list[_Escape]:
        """The directions without curvature, combined so that each moves few numbers, if a long move loses nothing."""
        density, free = self.target.density(0.0, (self.x, np.diag(self.target.per_row))), self.target.bound.free
        moves = np.eye(self.target.size)[~self.target.periodic]
        hessian = np.array([density(-1e-4 * e)[1] - density(1e-4 * e)[1] for e in moves]).reshape(moves.shape) / 2e-4
        curvatures, vectors = np.linalg.eigh(moves @ hessian.T / 2 + hessian @ moves.T / 2)
        flat = vectors[:, np.abs(curvatures) < _FLAT].T @ moves
        if not len(flat):
            return []
        # A coefficient is the better pivot: the value at the covariates' average moves with every one of them.
        favour = np.array([4.0 if is_coefficient(free[i].name) else 1.0 for i in self._owners])
        pivots = qr(flat * favour, pivoting=True, mode="r")[1][: len(flat)]
        level, found = density(np.zeros(self.target.size))[0] - _NO_LOSS, []
        for pivot, direction in zip(pivots, np.linalg.solve(flat[:, pivots], flat), strict=True):
            outwards = np.copysign(1.0, self._out[pivot]) * direction
            back = -(abs(self._out[pivot]) + _BEYOND) * outwards
            if free[self._owners[pivot]].redundant and density(back)[0] > level:
                continue  # a shift that changes no probability
            found += [_Escape(int(pivot), d) for d in (outwards, -outwards) if density(_FAR * d)[0] > level][:1]
        return found

    @property
    def names(self) -> str:
        """The parameters that have an entry on the boundary, a line for each."""
        owners = sorted({self._owners[escape.pivot] for escape in self._escapes})
        return "\n".join(self.target.bound.free[i].label for i in owners)

    @cached_property
    def _profiles(self) -> list[tuple[_Escape, Floats, Floats]]:
        return [(escape, *self._profile(escape)) for escape in self._escapes]

    def _profile(self, escape: _Escape) -> tuple[Floats, Floats]:
        """The best points as the pivot is drawn back from the boundary, as moves from `x`, and what each loses."""
        axes = np.diag(self.target.steps)
        axes[escape.pivot] = 0.0
        top = self.target.density(0.0)(self.x)[0]
        moves, drops = [np.zeros(self.target.size)], [0.0]
        slope, step, left = -escape.direction, 1.0, abs(self._out[escape.pivot]) + _BEYOND
        while drops[-1] < _LARGEST_DROP and left > 0:
            start = self.x + (moves[-1] + step * slope) * self.target.per_row
            peak = climb(self.target, start, axes=axes, prior_weight=0.0, tolerance=1e-5)
            rise = top - peak.height - drops[-1]
            if rise > 0.1 + drops[-1] / 2 and step > 0.05:
                step /= 2
                continue
            if not np.isfinite(rise):
                break
            moves.append((peak.x - self.x) / self.target.per_row)
            drops.append(drops[-1] + max(rise, 0.0))
            slope, left = (moves[-1] - moves[-2]) / step, left - step
            step = min(2 * step if rise < 0.03 else step, max(left / 2, 1.0))
        return np.array(moves), np.array(drops)

    def spread(self, replicates: Values) -> Values:
        """Bootstrap estimates (1, n, ...), with their place along each escape drawn from the profile likelihood.

        Half stay on the boundary, and the others lose an exponential amount of log-likelihood. For an event that
        was never seen, their quantiles are the exact mid-p confidence limits.
        """
        if not self._escapes:
            return replicates
        away = (_unconstrained(self.target, replicates)[0] - self.x) / self.target.per_row
        for escape in self._escapes:
            away -= np.outer(away[:, escape.pivot] * escape.direction[escape.pivot], escape.direction)
        drawn = np.zeros_like(away)
        rng = np.random.default_rng(0)
        for escape, moves, drops in self._profiles:
            # The levels are evenly spread, so a few replicates already reach the tail.
            levels = (rng.permutation(len(away)) + 0.5) / len(away)
            lost = -np.log(np.minimum(2 * levels, 1))
            places = np.interp(lost, drops + 1e-12 * np.arange(len(drops)), range(len(drops)))
            move = np.column_stack([np.interp(places, range(len(drops)), column) for column in moves.T])
            wanted, done = move[:, escape.pivot], drawn[:, escape.pivot]  # an earlier escape may have gone part way
            rest = 1 - np.divide(done, wanted, out=np.ones(len(done)), where=wanted != 0)
            drawn += move * rest.clip(0, 1)[:, None]
        return self.target.constrain((self.x + (away + drawn) * self.target.per_row)[None])

    def open_ends(self, posterior: xr.Dataset) -> xr.Dataset:
        """For each coefficient that has one, whether its interval is open below and above, as (end, ...)."""
        ends = xr.Dataset()
        for escape, _, drops in self._profiles:
            here, there = (
                self.target.constrain(self.x + far * escape.direction * self.target.per_row) for far in (0, 1)
            )
            for p in (p for p in self.target.bound.free if is_coefficient(p.name)):
                change = (there[p.name] - here[p.name]) / np.abs(p.constrain(p.steps)).clip(min=1e-300)
                signs = np.array([change < -_INVOLVED, change > _INVOLVED])
                if signs.any():
                    signs |= signs[::-1] & (drops[-1] < 1)
                    ends[p.name] = ends.get(p.name, False) | xr.DataArray(signs, dims=("end", *p.dims))
        return ends.assign_coords({dim: posterior[dim] for dim in ends.dims if dim != "end"})
