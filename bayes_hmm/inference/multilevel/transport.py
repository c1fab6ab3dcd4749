"""Coordinates in which a multilevel posterior is close to standard normal, however many rows a group has.

The log-likelihood is approximated by a quadratic in the top coordinates and the units' effects. For any spreads, that
and the prior give a normal distribution, whose precision is an arrow: a block for each unit, and a border. Coordinates
that standardise it are centred for a unit with many rows, and non-centred for one with few. The quadratic shapes the
coordinates alone, so a poor one costs speed and not accuracy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from bayes_hmm.arrays import Floats
from bayes_hmm.inference.multilevel.algebra import clipped, inverse_root, product, times
from bayes_hmm.inference.multilevel.layout import Evaluation, Layout
from bayes_hmm.kernels.multilevel.priors import add_precision_slope
from bayes_hmm.kernels.multilevel.stacks import roots_with, summed_sandwiches, through_root

PROBE = 1e-6
"""The step of a difference of gradients, as a share of a change that one row would notice."""
_DOUBT, _LEAST_SCALE, _LEAST_CURVATURE = 0.25, 0.3, 1e-7


class Curvature(NamedTuple):
    """Minus the Hessian: the units' blocks (rows, rows, units), the border (top, rows, units), and the top's block."""

    units: Floats
    border: Floats
    top: Floats

    @classmethod
    def at(cls, layout: Layout, point: Floats) -> Self:
        """It takes one pass for each top coordinate and for each row of a unit, however many units there are."""
        slope, top = layout.evaluate(point).slope, layout.top.index[:, 0]
        border, block = np.empty((len(top), *layout.units.index.shape)), np.empty((len(top), len(top)))
        for number, at in enumerate(top):
            moved, step = point.copy(), PROBE * layout.usual[at]
            moved[at] += step
            change = (slope - layout.evaluate(moved).slope) / step
            border[number], block[number] = change[layout.units.index], change[top]
        return cls(unit_curvature(layout, point, slope), border, (block + block.T) / 2)

    @classmethod
    def mean(cls, several: Sequence[Self]) -> Self:
        return cls(*(np.mean(np.nan_to_num(part, posinf=0, neginf=0), axis=0) for part in zip(*several, strict=True)))


def unit_curvature(layout: Layout, point: Floats, slope: Floats) -> Floats:
    index = layout.units.index
    blocks = np.empty((len(index), *index.shape))
    for row, at in enumerate(index):
        moved, step = point.copy(), PROBE * layout.usual[at]
        moved[at] += step
        blocks[row] = (slope - layout.evaluate(moved).slope)[index] / step
    return (blocks + blocks.transpose(1, 0, 2)) / 2  # type: ignore[no-any-return]


def effect_scale(layout: Layout, point: Floats) -> Floats:
    """For each row of a unit, its sd, or more if that is small just now."""
    usual = layout.usual[layout.units.index.min(axis=1, initial=layout.size)]
    return np.maximum(layout.unit_precision(point).sd, _LEAST_SCALE * usual)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Quadratic:
    """With t the top coordinates less `origin`, the log-likelihood's gradient in the effects b is
    (t, 1) @ `pull` - `units` @ b, and at b = 0 that in t is `top_pull` - `top` @ t.
    """

    layout: Layout
    origin: Floats
    units: Floats
    pull: Floats
    top: Floats
    top_pull: Floats

    @classmethod
    def through(cls, layout: Layout, curvature: Curvature, point: Floats, slope: Floats) -> Self:
        """One with this slope at this point, and the nearest curvature under which any spreads give a distribution.

        It is written as a square in b + T t for each unit, and one in t. Only the part of T that all units share, as
        when an intercept trades off against their effects, is trusted where a unit has little curvature.
        """
        blocks, border, top = Curvature.mean([curvature])
        index, at, scale = layout.units.index, layout.top.index[:, 0], effect_scale(layout, point)
        total, sizes = border.sum(axis=2), np.outer(scale, scale)
        shared = total @ (np.linalg.pinv(blocks.sum(axis=2) * sizes, 1e-7, hermitian=True) * sizes)
        units, rest = clipped(blocks, scale), border - np.tensordot(shared, blocks, 1)
        root = roots_with(units, np.diag(_DOUBT / scale**2))[0]
        own = product(product(rest, root, False, True), root)
        trade = own + shared[..., None]
        border = product(trade, units)
        left = top - shared @ total.T - np.tensordot(product(own, units), own, ([1, 2], [1, 2]))
        size = 1 / np.sqrt(np.maximum(np.abs(left.diagonal()), 1e-3 / layout.usual[at] ** 2))
        values, vectors = np.linalg.eigh((left + left.T) / 2 * np.outer(size, size))
        top = vectors * np.maximum(np.abs(values), _LEAST_CURVATURE) @ vectors.T / np.outer(size, size)
        top += np.tensordot(border, trade, ([1, 2], [1, 2]))
        origin = point[at] * (layout.top.owner < 0)
        t, b = point[at] - origin, point[index] * (index < layout.size)
        pull = slope[index] + times(units, b) + np.tensordot(t, border, 1)
        top_pull = slope[at] + top @ t + np.tensordot(border, b, 2)
        return cls(layout, origin, units, np.concatenate([-border, pull[None]]), top, top_pull)


class Place(NamedTuple):
    """A centred point, its units' effects with their padding, and its standard coordinates."""

    point: Floats
    effects: Floats
    top: Floats
    units: Floats


class Frame:
    """The standard coordinates at one value of the spreads."""

    def __init__(self, quadratic: Quadratic, spreads: Floats) -> None:
        self.quadratic, self.spreads, self.layout = quadratic, spreads, (layout := quadratic.layout)
        self._sd, self._gain = layout.sds(spreads)
        self.prior, self._top_prior = (layout.precision(tier, spreads, self._sd) for tier in (layout.units, layout.top))
        self.root, self._log_volumes = roots_with(quadratic.units, self.prior.matrix)
        self._pull = product(quadratic.pull, self.root, False, True)
        self._flat = flat = self._pull.reshape(len(self._pull), -1)
        explained = flat[:-1] @ flat.T
        self._top_root = inverse_root(quadratic.top + self._top_prior.matrix - explained[:, :-1])
        self._top_mean = self._top_root @ (quadratic.top_pull + explained[:, -1])

    def _means(self, t: Floats) -> Floats:
        return (t @ self._flat[:-1] + self._flat[-1]).reshape(self._pull.shape[1:])  # type: ignore[no-any-return]

    def place(self, top: Floats, units: Floats) -> Place:
        layout, t = self.layout, (self._top_mean + top) @ self._top_root
        point, effects = np.empty(layout.size + 1), times(self.root, self._means(t) + units, True)
        point[layout.spreads], point[layout.top.index[:, 0]] = self.spreads, t + self.quadratic.origin
        point[-1], point[layout.units.index] = 0.0, effects
        return Place(point, effects, top, units)

    def locate(self, point: Floats, effects: Floats) -> Place:
        """The inverse of `place`."""
        t = point[self.layout.top.index[:, 0]] - self.quadratic.origin
        whole = times(self.quadratic.units, effects) + self.prior.matrix @ effects
        top = lapack.dtrtrs(self._top_root, t, lower=True, trans=1)[0] - self._top_mean
        return Place(point, effects, top, times(self.root, whole) - self._means(t))

    @property
    def top_covariance(self) -> Floats:
        return self._top_root.T @ self._top_root

    def density(self, place: Place, found: Evaluation) -> tuple[float, Floats]:
        """The log posterior of the standard coordinates, and its gradient in the spreads and then in the top ones."""
        layout, at, b = self.layout, self.layout.top.index[:, 0], place.effects
        t, top_root, squares = place.point[at] - self.quadratic.origin, self._top_root, b @ b.T
        top_pulled, w = (
            self._top_prior.matrix @ t,
            times(self.root, found.slope[layout.units.index] - self.prior.matrix @ b),
        )
        top_w, inner = (
            top_root @ (found.slope[at] - top_pulled + self._flat[:-1] @ w.ravel()),
            np.zeros((len(t), len(t), 1)),
        )
        through_root(place.top[:, None], top_w[:, None], self._top_mean[:, None], inner)
        top_bar = top_root.T @ inner[..., 0] @ top_root
        # The border passes what the top's precision and pull are owed down to each unit's precision.
        passed = np.concatenate([top_bar, (top_w @ top_root)[:, None]], axis=1) @ self._flat
        inner = product(self._pull[:-1], passed.reshape(self._pull[:-1].shape), True)
        through_root(place.units, w, self._means(t), inner)
        slope = np.concatenate([found.slope[layout.spreads], top_w])
        for tier, prior, bar in (
            (layout.units, self.prior, -summed_sandwiches(self.root, inner) - squares / 2),
            (layout.top, self._top_prior, (top_bar + top_bar.T + t[:, None] * t) / -2),
        ):
            spreads = self.spreads, self._sd, self._gain
            add_precision_slope(*spreads, tier.owner, tier.sets, prior.matrix, bar, tier.index.shape[1], slope)
        log_dets = self._top_prior.log_det + layout.width * self.prior.log_det
        log_prior = (log_dets - t @ top_pulled - np.vdot(squares, self.prior.matrix)) / 2
        return found.height + log_prior + self._log_volumes.sum() + np.log(top_root.diagonal()).sum(), slope
