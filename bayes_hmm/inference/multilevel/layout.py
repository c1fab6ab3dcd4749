"""A posterior's coordinates in three parts: the spreads of the effects, the rest of the population, and the units.

A unit is a set of sequences together with all the levels that they share, such as one person, or one site with its
animals. Given the population, units are independent. Points here are *centred*: where the model has a standardised
effect z they have the effect itself, sd times z, so that the likelihood does not depend on the spreads.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.inference.multilevel.algebra import inverse_root
from bayes_hmm.inference.target import Target
from bayes_hmm.parameters.layers import Layer

_MOST_GROUPINGS_COMBINED = 6


class Evaluation(NamedTuple):
    """The log posterior but for the prior of the effects, its gradient, and each unit's log-likelihood."""

    height: float
    slope: Floats
    units: Floats


class Precision(NamedTuple):
    """Of one unit's effects under the prior. It is 0 for coordinates that are no effects."""

    matrix: Floats
    log_det: float
    sd: Floats


@dataclass(frozen=True)
class Tier:
    """`index` (rows, units) has the coordinates of each unit. Those that pad a small unit point past the last one.

    `owner` is the place of each row's sd among the spreads, or -1. Each span has a layer, and the rows (levels, size)
    of its levels.
    """

    index: Ints
    owner: Ints
    spans: Sequence[tuple[Layer, Ints]]


class Layout:
    """`local` marks, for some layers, the levels that go into units. All other coordinates but the spreads are `top`.

    A `partial` layout serves to move the units alone, and its top leaves out the levels that no row has.
    A centred point has one spare coordinate at its end, for padding.
    """

    def __init__(self, target: Target, local: Mapping[Layer, Bools], *, partial: bool = False) -> None:
        self.target, self.size, self._partial = target, target.size, partial
        self._places = places = target.places
        blocks = [block for layer in target.bound.layers for block in layer.blocks]
        named = {p.name: p for p in target.bound.free}
        sds = [named[block.sd.name] for block in blocks]
        self._correlations = [named[corr.name] for layer in target.bound.layers for corr, _, _ in layer.sets]
        self.spreads = np.concatenate([places[p.name] for p in (*sds, *self._correlations)])
        stops = np.cumsum([p.size for p in (*sds, *self._correlations)])
        self._among = {
            p.name: np.arange(e - p.size, e) for p, e in zip((*sds, *self._correlations), stops, strict=True)
        }
        self._lower, self._upper = (np.concatenate(ends) for ends in zip(*(p.range for p in sds), strict=True))
        self.owner, self.usual = np.full(self.size + 1, -1), np.append(target.per_row, 1.0)
        for block, sd in zip(blocks, sds, strict=True):
            each = block.z.size // sd.size
            self.owner[places[block.z.name]] = np.repeat(self._among[sd.name], each)
            self.usual[places[block.z.name]] = np.repeat(sd.per_slot(block.unit), each)
        self.n_units, self.unit_of_sequence, self._unit_of_level = units_of(target, local)

    def coordinates(self, layer: Layer) -> Ints:
        """(size, levels)."""
        return np.concatenate([self._places[block.z.name] for block in layer.blocks]).reshape(layer.size, -1)

    @cached_property
    def units(self) -> Tier:
        index, owner, spans = [np.zeros((0, self.n_units), dtype=np.int64)], [np.zeros(0, dtype=np.int64)], []
        for layer, unit in self._unit_of_level.items():
            levels = np.flatnonzero(unit >= 0)
            levels = levels[np.argsort(unit[levels], kind="stable")]
            rank = np.arange(len(levels)) - np.searchsorted(unit[levels], unit[levels])
            own, coordinates = (
                np.full((rank.max(initial=-1) + 1, layer.size, self.n_units), self.size),
                self.coordinates(layer),
            )
            own[rank, :, unit[levels]] = coordinates[:, levels].T
            spans.append((layer, sum(map(len, index)) + np.arange(len(own) * layer.size).reshape(own.shape[:2])))
            index.append(own.reshape(len(own) * layer.size, self.n_units))
            owner.append(np.tile(self.owner[coordinates[:, 0]], len(own)))
        return Tier(np.concatenate(index), np.concatenate(owner), spans)

    @cached_property
    def top(self) -> Tier:
        index, spans = [np.setdiff1d(np.flatnonzero(self.owner[:-1] < 0), self.spreads)], []
        for layer in self.target.bound.layers:
            own = self.coordinates(layer).T
            if layer.grouping:
                used = np.isin(np.arange(len(own)), self.target.memberships[layer][1])
                own = own[(used | (not self._partial)) & (self._unit_of_level.get(layer, np.array(-1)) < 0)]
            spans.append((layer, sum(map(len, index)) + np.arange(own.size).reshape(own.shape)))
            index.append(own.ravel())
        return Tier(np.concatenate(index)[:, None], self.owner[np.concatenate(index)], spans)

    def sds(self, spreads: Floats) -> tuple[Floats, Floats]:
        """The standard deviations, followed by a 1 for whatever has none, and the slopes of their logarithms."""
        u, sd, gain = spreads[: len(self._lower)], np.ones(len(spreads) + 1), np.zeros(len(spreads))
        above = rate = np.exp(u)
        if (capped := np.isfinite(self._upper)).any():
            above = np.where(capped, (self._upper - self._lower) * expit(u), above)
            rate = above * np.where(capped, expit(-u), 1.0)
        sd[: len(u)] = self._lower + above
        gain[: len(u)] = rate / sd[: len(u)]
        return sd, gain

    def correlations(self, spreads: Floats) -> dict[str, Floats]:
        return {p.name: p.constrain(spreads[self._among[p.name]]) for p in self._correlations}

    def precision(self, tier: Tier, sd: Floats, correlations: Mapping[str, Floats]) -> Precision:
        sd, matrix = sd[tier.owner], np.diag(1.0 * (tier.owner >= 0))
        log_det = -2 * np.log(sd).sum()
        for layer, rows in tier.spans:
            if layer.sets and len(rows):
                root = inverse_root(layer.correlation(correlations)[..., None])[..., 0]
                matrix[rows[:, :, None], rows[:, None]] = root.T @ root
                log_det += 2 * len(rows) * np.log(root.diagonal()).sum()
        return Precision(matrix / sd / sd[:, None], log_det, sd)

    def unit_precision(self, point: Floats) -> Precision:
        return self.precision(self.units, self.sds(spreads := point[self.spreads])[0], self.correlations(spreads))

    def spread_slope(self, tier: Tier, precision: Precision, bar: Floats, spreads: Floats, gain: Floats) -> Floats:
        """The gradient in the spreads of sum(bar * precision) + units * log_det / 2, for a symmetric `bar`."""
        n_units, matrix = tier.index.shape[1], precision.matrix
        by_row = -2 * (bar * matrix).sum(axis=1) - n_units
        slope = np.bincount(tier.owner + 1, by_row, len(spreads) + 1)[1:] * gain
        for layer, rows in tier.spans:
            if layer.sets and len(rows):
                sd, own = precision.sd[rows[0]], matrix[np.ix_(rows[0], rows[0])]
                total = bar[rows[:, :, None], rows[:, None]].sum(axis=0)
                by_entry = -(own @ total @ own + n_units * len(rows) * own / 2) * sd * sd[:, None]
                for corr, numbers, joined in layer.sets:
                    at = self._among[corr.name]
                    weights = np.zeros(corr.shape).reshape(-1, *corr.shape[-2:])
                    weights[numbers] = by_entry[joined[:, :, None], joined[:, None]]
                    slope[at] += corr.slope(spreads[at], weights.reshape(corr.shape))
        return slope  # type: ignore[no-any-return]

    def centred(self, x: Floats) -> Floats:
        return np.append(x, 0.0) * self.sds(x[self.spreads])[0][self.owner]  # type: ignore[no-any-return]

    def log_prior(self, x: Floats) -> float:
        """Of the standardised effects at a point in the model's own coordinates, less a power of 2 pi."""
        total, correlations = 0.0, self.correlations(x[self.spreads])
        for layer in self.target.bound.layers:
            z = x[self.coordinates(layer)]
            if layer.sets:
                root = inverse_root(layer.correlation(correlations)[..., None])[..., 0]
                z, total = root @ z, total + layer.n_levels * np.log(root.diagonal()).sum()
            total -= np.vdot(z, z) / 2
        return total

    def standardised(self, point: Floats) -> Floats:
        return (point / self.sds(point[self.spreads])[0][self.owner])[:-1]  # type: ignore[no-any-return]

    def evaluate(self, point: Floats) -> Evaluation:
        """Where one unit's likelihood is not finite, the others' still count."""
        sd, gain = self.sds(point[self.spreads])
        scale, slope, effect = sd[self.owner], np.zeros(len(point)), self._is_effect
        x = point / scale
        height, slope[:-1], sequences = self.target.by_sequence(x[:-1])
        z = x * effect
        slope += z
        slope[self.spreads] -= np.bincount(self.owner + 1, slope * z, len(sd))[1:] * gain
        by_unit = np.bincount(self.unit_of_sequence + 1, sequences, self.n_units + 1)[1:]
        return Evaluation(height + z @ z / 2, slope / scale, by_unit)

    @cached_property
    def _is_effect(self) -> Floats:
        return (self.owner >= 0).astype(float)

    def padded(self, point: Floats, prior: Precision, rng: np.random.Generator) -> Floats:
        """The units' effects at a point, with padding drawn from the prior."""
        index = self.units.index
        drawn = inverse_root(prior.matrix[..., None])[..., 0].T @ rng.standard_normal(index.shape)
        return np.where(index < self.size, point[index], drawn)

    def with_effects(self, point: Floats, effects: Floats) -> Floats:
        moved = point.copy()
        moved[self.units.index] = effects
        return moved

    @property
    def sizes(self) -> tuple[int, int]:
        """How many rows the units have, and the top."""
        counts = [layer.size * np.bincount(unit + 1, minlength=2)[1:] for layer, unit in self._unit_of_level.items()]
        return int(sum(own.max() for own in counts)), self.size - len(self.spreads) - int(sum(map(sum, counts)))

    @property
    def work(self) -> int:
        """Roughly, the multiplications that it takes to factorise the posterior's curvature."""
        rows, top = self.sizes
        return self.n_units * rows * (rows + top) ** 2 + top**3


def units_of(target: Target, local: Mapping[Layer, Bools]) -> tuple[int, Ints, dict[Layer, Ints]]:
    """How many units there are, and the unit of each sequence and of each level. It is -1 for those in none."""
    records, firsts = target.observed.records, np.cumsum([0, *(layer.n_levels for layer in local)])
    n_sequences, edges = len(records.lengths), [np.zeros((2, 0), dtype=np.int64)]
    for first, (layer, chosen) in zip(firsts, local.items(), strict=False):
        sequence, level = target.memberships[layer]
        edges.append(np.array([sequence, n_sequences + first + level])[:, chosen[level]])
    ends, n_nodes = np.concatenate(edges, axis=1), n_sequences + firsts[-1]
    graph = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), (n_nodes, n_nodes))
    parts = connected_components(graph, directed=False)[1]
    kept = np.unique(parts[n_sequences:][np.concatenate([np.zeros(0, dtype=bool), *local.values()])])
    number = np.full(n_nodes, -1)
    number[kept] = np.arange(len(kept))
    sequences, *levels = np.split(number[parts], n_sequences + firsts[:-1])
    return len(kept), sequences, dict(zip(local, levels, strict=True))


def cheapest_layout(target: Target) -> Layout:
    """Of all ways to share the groupings between the units and the top, the one whose algebra costs least."""
    grouped = sorted((layer for layer in target.bound.layers if layer.grouping), key=lambda layer: -layer.n_levels)
    grouped = grouped[:_MOST_GROUPINGS_COMBINED]
    choices = (chosen for count in range(len(grouped) + 1) for chosen in combinations(grouped, count))
    layouts = (Layout(target, {layer: np.ones(layer.n_levels, dtype=bool) for layer in own}) for own in choices)
    return min((layout for layout in layouts if layout.n_units != 1), key=lambda layout: layout.work)
