"""The modes of each unit's own effects, and proposals that jump between them.

A person may be always in one state or always in another, or have the states exchanged. One pass gives every unit's
likelihood, so all units are climbed at once, and all jump at once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from bayes_hmm.arrays import STATE, STATE_DIMS, Bools, Floats, Ints
from bayes_hmm.chains.base import log
from bayes_hmm.inference.multilevel.algebra import clipped, times
from bayes_hmm.inference.multilevel.layout import Layout, Precision
from bayes_hmm.inference.multilevel.transport import Curvature, effect_scale, unit_curvature
from bayes_hmm.kernels.multilevel import mixtures
from bayes_hmm.kernels.multilevel.stacks import roots_with
from bayes_hmm.relabel import permute_array

_ITERATIONS, _CONVERGED, _LONGEST_STEP = 30, 0.005, 2.0
_MOST_MODES, _SAME, _NEGLIGIBLE = 5, 3.0, 18.0
"""Two climbs within this squared distance found one mode. One whose log mass is so far below the best is dropped.

That is far, since the mass changes with the population, and a chain is slow to leave a mode that is not listed.
"""
_MOST_SWAPS, _RANDOM_STARTS, _FAR = 6, 8, 8.0
_FROM_PRIOR = 0.05


def unit_density(layout: Layout, point: Floats, prior: Precision, effects: Floats) -> tuple[Floats, Floats]:
    """Each unit's log density and its gradient, if the population is at `point`."""
    found, pulled = layout.evaluate(layout.with_effects(point, effects)), prior.matrix @ effects
    heights = found.units - (effects * pulled).sum(axis=0) / 2
    return np.where(np.isfinite(heights), heights, -np.inf), found.slope[layout.units.index] - pulled


def climb_units(
    layout: Layout, point: Floats, effects: Floats, curvature: Floats, moving: Bools | None = None
) -> tuple[Floats, Floats]:
    """The tops that each unit reaches by BFGS from these effects, and their heights. Only `moving` rows may move."""
    prior = layout.unit_precision(point)
    root = roots_with(curvature, prior.matrix)[0] * (1 if moving is None else moving[:, None])
    inverse, share = np.einsum("kiu,kju->iju", root, root), np.ones(layout.width)
    height, slope = unit_density(layout, point, prior, effects)
    for _ in range(_ITERATIONS):
        way = np.nan_to_num(times(inverse, slope), posinf=0, neginf=0)
        if not (share * (way * slope).sum(axis=0) > _CONVERGED).any():
            break
        step = way * share / np.maximum(np.abs(way / prior.sd[:, None]).max(axis=0) / _LONGEST_STEP, 1)
        new_height, new_slope = unit_density(layout, point, prior, effects + step)
        better = (new_height > height) & np.isfinite(new_slope).all(axis=0)
        change = np.where(better, slope - new_slope, 0.0)
        bend, moved = (step * change).sum(axis=0), times(inverse, change)
        weight = np.where(bend > 1e-12, 1 / bend, 0.0)
        half = step * (weight + weight**2 * (change * moved).sum(axis=0)) / 2 - weight * moved
        inverse = (inverse + step[:, None] * half + half[:, None] * step) * np.where(better & (weight == 0), 3, 1)
        effects, height, slope = (
            np.where(better, new, old)
            for new, old in ((effects + step, effects), (new_height, height), (new_slope, slope))
        )
        share = np.where(better, np.minimum(3 * share, 1), share / 4)
    return effects, height


def _exchanged(layout: Layout, point: Floats, rng: np.random.Generator) -> Iterator[Floats]:
    """The effects under which each unit has two states exchanged, as far as effects can do that."""
    target, k = layout.target, len(layout.target.bound.states)
    values = target.bound.constants | target.constrain(point[:-1])
    pairs = list(combinations(range(k), 2))
    for pair in rng.permutation(len(pairs))[:_MOST_SWAPS]:
        order, moved = np.arange(k), point.copy()
        order[list(pairs[pair])] = pairs[pair][::-1]
        for predictor in target.bound.predictors:
            axes = [axis for axis, dim in enumerate(predictor.base.dims) if dim in STATE_DIMS]
            level = predictor.base.link(values[predictor.base.name], np)
            for block in (block for block in predictor.blocks if block.grouping and block.z.size):
                z = permute_array(values[block.z.name], order, axes)
                z = z + (permute_array(level, order, axes) - level)[..., None] if block.is_intercept else z
                moved[target.places[block.z.name]] = np.nan_to_num(block.z.unconstrain(z), posinf=0, neginf=0)
        yield moved[layout.units.index] * (layout.units.index < layout.size)


def _emitting_states(layout: Layout) -> Floats:
    """The state whose emissions each row of a unit acts on, or -1."""
    state = np.full(layout.size + 1, -1)
    for predictor in (predictor for stream in layout.target.bound.streams for predictor in stream.predictors.values()):
        for block in (block for block in predictor.blocks if block.z.size and block.z.dims[0] == STATE):
            state[layout.target.places[block.z.name]] = block.z.per_slot(np.indices(block.z.shape, sparse=True)[0])
    return state[layout.units.index.min(axis=1)]


class _Bowl(NamedTuple):
    """A quadratic for each unit's log-likelihood. Its gradient is `pull` - `curvature` @ effects - t @ `border`, where
    t is how far the top has moved. `effects` is its mode under the prior.
    """

    effects: Floats
    pull: Floats
    curvature: Floats
    border: Floats
    log_mass: Floats

    @classmethod
    def at(cls, layout: Layout, point: Floats, effects: Floats, flat: Any = False) -> Self:
        """With its mode at `effects`, but for `flat` rows, on which the likelihood is taken not to depend."""
        prior, moved = layout.unit_precision(point), layout.with_effects(point, effects)
        found, (blocks, border, _) = layout.evaluate(moved), Curvature.mean([Curvature.at(layout, moved)])
        kept = ~np.broadcast_to(flat, len(effects))[:, None]
        curvature = clipped(blocks * kept * kept[:, None], effect_scale(layout, point))
        effects, whole = effects * kept, curvature + prior.matrix[..., None]
        mass = (
            found.units - (effects * (prior.matrix @ effects)).sum(axis=0) / 2 + roots_with(curvature, prior.matrix)[1]
        )
        return cls(effects, times(whole, effects), curvature, border * kept, np.where(np.isfinite(mass), mass, -np.inf))


@dataclass(frozen=True)
class UnitModes:
    """Each array of `bowls` has a first axis of ranks, heaviest first, for a population at `point`.

    A unit with fewer modes than there are ranks has a `log_mass` of -inf at the others.
    """

    layout: Layout
    point: Floats
    bowls: _Bowl

    @classmethod
    def find(cls, layout: Layout, point: Floats, visited: Sequence[Floats], rng: np.random.Generator) -> Self:
        """Climbs start from the `visited` effects, from the prior, and from the best with its states exchanged.

        A unit that stays in one state has a plateau and no peak, along the effects of the others. So it gets a bowl for
        each state, found with those effects far away.
        """
        prior, index = layout.unit_precision(point), layout.units.index

        def highest(heights: Floats) -> Floats:
            return np.take_along_axis(np.array([end for end, _ in tops]), heights.argmax(axis=0)[None, None], 0)[0]

        slope = layout.evaluate(first := layout.with_effects(point, visited[0])).slope
        curvature = clipped(unit_curvature(layout, first, slope), effect_scale(layout, point))
        starts = [1.3 * prior.spread @ rng.standard_normal(index.shape) for _ in range(_RANDOM_STARTS // 2)]
        starts = [*visited, 0 * visited[0], *starts, *(-start for start in starts)]
        tops = [climb_units(layout, point, start, curvature) for start in starts]
        best, bowls = highest(np.array([height for _, height in tops])), []
        further = list(_exchanged(layout, layout.with_effects(point, best), rng))
        states = _emitting_states(layout)
        emitting = np.unique(states[states >= 0])[:_MOST_SWAPS]
        for state in emitting if len(emitting) > 1 else ():
            flat = (states >= 0) & (states != state)
            far = np.where(flat[:, None], _FAR * prior.sd[:, None] * rng.choice([-1, 1], index.shape), best)
            bowls.append(_Bowl.at(layout, point, climb_units(layout, point, far, curvature, ~flat)[0], flat))
            further.append(bowls[-1].effects)
        tops += [climb_units(layout, point, start, curvature) for start in further]
        heights = np.array([height for _, height in tops])
        heights[heights < heights.max(axis=0) - _NEGLIGIBLE - len(index)] = -np.inf
        for _ in range(_MOST_MODES):
            bowl = _Bowl.at(layout, point, effects := highest(heights))
            bowls.append(bowl._replace(log_mass=np.where(np.isfinite(heights).any(axis=0), bowl.log_mass, -np.inf)))
            whole = bowl.curvature + prior.matrix[..., None]
            away = [end - effects for end, _ in tops]
            heights[np.array([(way * times(whole, way)).sum(axis=0) for way in away]) < _SAME] = -np.inf
            if not np.isfinite(heights).any():
                break
        every = _Bowl(*map(np.array, zip(*bowls, strict=True)))
        every.log_mass[~(every.log_mass > every.log_mass.max(axis=0) - _NEGLIGIBLE)] = -np.inf
        n_ranks = max(np.isfinite(every.log_mass).sum(axis=0).max(), 1)
        order = np.argsort(-every.log_mass, axis=0, kind="stable")[:n_ranks]
        return cls(layout, point, _Bowl(*(np.take_along_axis(x, order[:, *[None] * (x.ndim - 2)], 0) for x in every)))

    @property
    def effects(self) -> Floats:
        return self.bowls.effects

    @property
    def second_shares(self) -> Floats:
        """The share of each unit's mass that its heaviest mode does not hold."""
        return np.nan_to_num(1 - special.softmax(self.bowls.log_mass, axis=0)[0])

    @cached_property
    def _side_by_side(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The pulls, curvatures and borders with the ranks, and one more for the prior, among the units; the shares."""
        joined = [np.concatenate([*x, 0 * x[0]], axis=-1) for x in self.bowls[1:4]]
        # Light modes are proposed more often than their mass says, since that is only roughly known.
        shares = (1 - _FROM_PRIOR) * np.nan_to_num(special.softmax(self.bowls.log_mass / 3, axis=0))
        return joined[0], joined[1], joined[2], np.vstack([shares, 1 - shares.sum(axis=0)])

    def proposal(self, point: Floats, prior: Precision) -> Proposal:
        """For a population at `point`, which each mode follows to first order."""
        (pull, curvature, border, shares), top = self._side_by_side, self.layout.top.index[:, 0]
        (root, logs), pull = (
            roots_with(curvature, prior.matrix),
            pull - np.tensordot((point - self.point)[top], border, 1),
        )
        levels = log(shares) - logs.reshape(shares.shape) + mixtures.log_constant(len(pull))
        means = times(root, times(root, pull), True)
        return Proposal(means, root, curvature + prior.matrix[..., None], levels, np.cumsum(shares, axis=0)[:-1])


class Offer(NamedTuple):
    """For each unit, a mode and standard noise. They give effects under any population."""

    rank: Ints
    noise: Floats


class Proposal(NamedTuple):
    """For each unit, a mixture of t distributions: one at each of its modes, and one like the prior.

    The arrays are as in `kernels.multilevel.mixtures`. `ends` has the running sums of the shares, but for the last.
    """

    means: Floats
    roots: Floats
    precisions: Floats
    levels: Floats
    ends: Floats

    def offer(self, rng: np.random.Generator) -> Offer:
        width, degrees = self.ends.shape[1], mixtures.DEGREES
        noise = rng.standard_normal((len(self.means), width)) / np.sqrt(rng.chisquare(degrees, width) / degrees)
        return Offer((rng.random(width) > self.ends).sum(axis=0), noise)

    def at(self, offer: Offer) -> Floats:
        """The effects that are offered."""
        return mixtures.placed(self.means, self.roots, *offer)

    def log_density(self, effects: Floats) -> Floats:
        """Without the power of 2 pi that the prior's density lacks too."""
        return mixtures.log_density(effects, self.means, self.precisions, self.levels)
