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

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.inference.multilevel.algebra import inverse_root
from bayes_hmm.inference.target import Target
from bayes_hmm.kernels.multilevel import priors
from bayes_hmm.kernels.multilevel.stacks import LANES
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

    @property
    def spread(self) -> Floats:
        """This times standard normal numbers gives effects from the prior."""
        return inverse_root(self.matrix).T


@dataclass(frozen=True)
class Tier:
    """`index` (rows, units) has the coordinates of each unit. Those that pad a small unit point past the last one.

    `owner` is the place of each row's sd among the spreads, or -1. `sets` lists the correlation matrices among the
    rows, as `kernels.multilevel.priors` takes them.
    """

    index: Ints
    owner: Ints
    sets: Ints


class Layout:
    """`local` marks, for some layers, the levels that go into units. All other coordinates but the spreads are `top`.

    A `partial` layout serves to move the units alone, and its top leaves out the levels that no row has.
    A centred point has one spare coordinate at its end, for padding. Arrays by unit have `width` columns, of
    which those past `n_units` are all padding.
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
        self.width = max(self.n_units, LANES)

    def coordinates(self, layer: Layer) -> Ints:
        """(size, levels)."""
        return np.concatenate([self._places[block.z.name] for block in layer.blocks]).reshape(layer.size, -1)

    @cached_property
    def units(self) -> Tier:
        index, owner, spans = [np.zeros((0, self.width), dtype=np.int64)], [np.zeros(0, dtype=np.int64)], []
        for layer, unit in self._unit_of_level.items():
            levels = np.flatnonzero(unit >= 0)
            levels = levels[np.argsort(unit[levels], kind="stable")]
            rank = np.arange(len(levels)) - np.searchsorted(unit[levels], unit[levels])
            coordinates = self.coordinates(layer)
            own = np.full((rank.max(initial=-1) + 1, layer.size, self.width), self.size)
            own[rank, :, unit[levels]] = coordinates[:, levels].T
            spans.append((layer, sum(map(len, index)) + np.arange(len(own) * layer.size).reshape(own.shape[:2])))
            index.append(own.reshape(len(own) * layer.size, self.width))
            owner.append(np.tile(self.owner[coordinates[:, 0]], len(own)))
        return Tier(np.concatenate(index), np.concatenate(owner), self._sets(spans))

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
        return Tier(np.concatenate(index)[:, None], self.owner[np.concatenate(index)], self._sets(spans))

    def _sets(self, spans: Sequence[tuple[Layer, Ints]]) -> Ints:
        """From each layer's rows (levels, size) in a tier."""
        sets = []
        for layer, rows in spans:
            for corr, numbers, joined in layer.sets:
                firsts = self._among[corr.name][corr.slots.reshape(-1, *corr.shape[-2:])[numbers, 1, 0]]
                sets += [
                    [len(own), first, *level[own]] for level in rows for first, own in zip(firsts, joined, strict=True)
                ]
        return np.array([number for listed in sets for number in listed], dtype=np.int64)

    def sds(self, spreads: Floats) -> tuple[Floats, Floats]:
        """The standard deviations, followed by a 1 for whatever has none, and the slopes of their logarithms."""
        return priors.standard_deviations(spreads, self._lower, self._upper)

    def precision(self, tier: Tier, spreads: Floats, sd: Floats) -> Precision:
        return Precision(*priors.precision(spreads, sd, tier.owner, tier.sets), sd[tier.owner])

    def unit_precision(self, point: Floats) -> Precision:
        return self.precision(self.units, spreads := point[self.spreads], self.sds(spreads)[0])

    def centred(self, x: Floats) -> Floats:
        return np.append(x, 0.0) * self.sds(x[self.spreads])[0][self.owner]  # type: ignore[no-any-return]

    def log_prior(self, x: Floats) -> float:
        """Of the standardised effects at a point in the model's own coordinates, less a power of 2 pi."""
        total, correlations = 0.0, {p.name: p.constrain(x[self._places[p.name]]) for p in self._correlations}
        for layer in self.target.bound.layers:
            z = x[self.coordinates(layer)]
            if layer.sets:
                root = inverse_root(layer.correlation(correlations))
                z, total = root @ z, total + layer.n_levels * np.log(root.diagonal()).sum()
            total -= np.vdot(z, z) / 2
        return total

    def standardised(self, point: Floats) -> Floats:
        return (point / self.sds(point[self.spreads])[0][self.owner])[:-1]  # type: ignore[no-any-return]

    def evaluate(self, point: Floats) -> Evaluation:
        """Where one unit's likelihood is not finite, the others' still count."""
        sd, gain = self.sds(point[self.spreads])
        height, slope, sequences = self.target.by_sequence(x := (point / sd.take(self.owner))[:-1])
        extra, slope = priors.centre_slope(x, sd, gain, self.owner, self.spreads, slope)
        return Evaluation(height + extra, slope, np.bincount(self.unit_of_sequence + 1, sequences, self.width + 1)[1:])

    def padded(self, point: Floats, prior: Precision, rng: np.random.Generator) -> Floats:
        """The units' effects at a point, with padding drawn from the prior."""
        index = self.units.index
        drawn = prior.spread @ rng.standard_normal(index.shape)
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
