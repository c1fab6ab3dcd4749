"""Starts that are made from the highest peak so far, by undoing the ways in which a climb gets stuck."""

from collections.abc import Iterator
from itertools import combinations, permutations

import numpy as np

from bayes_hmm.arrays import STATE, Floats, Ints
from bayes_hmm.binding.base import Values
from bayes_hmm.inference.optimise import scales
from bayes_hmm.inference.search.starts import Starts
from bayes_hmm.parameters.base import REAL
from bayes_hmm.parameters.predictors import Predictor
from bayes_hmm.relabel import Symmetry
from bayes_hmm.results.draws import Draw
from bayes_hmm.results.scores import forecast_terms

_MOST_ORDERS, _MOST_SPLITS, _MOST_DONORS = 8, 3, 12


class Moves:
    """`points` are those of the peaks, highest first. Only relabellings outside `symmetry` can change a density."""

    def __init__(self, starts: Starts, points: list[Floats], symmetry: Symmetry, rng: np.random.Generator) -> None:
        self._starts, self._points, self._symmetry, self._rng = starts, points, symmetry, rng
        self._target, self._x = starts.target, points[0]
        self._smoothed = self._target.smooth(self._x)

    def __iter__(self) -> Iterator[Floats]:
        if len(self._starts.states) > 1 and self._target.bound.streams:
            yield from self._reused()
            yield from self._regrouped()
            yield from self._evened() if self._starts.wild.any() else ()
            for order in [order for order in self._orders() if not self._symmetry.contains(order)][:_MOST_ORDERS]:
                yield self._starts.point(self._smoothed[:, order], self._rng)

    def _orders(self) -> list[Ints]:
        """Relabellings of the emitting states, shuffled: all of up to three, and else the swaps and the reversal."""
        states, k = self._starts.states, len(self._starts.states)
        swaps = ([j if i == n else i if j == n else n for n in range(k)] for i, j in combinations(range(k), 2))
        orders = np.array(list(permutations(range(k)))[1:] if k <= 3 else [*swaps, list(range(k))[::-1]])
        whole = np.tile(np.arange(self._symmetry.n_states), (len(orders), 1))
        whole[:, states] = states[orders]
        return list(self._rng.permutation(whole))

    def _reused(self) -> Iterator[Floats]:
        """A weak state is folded into its nearest neighbour. Then it takes half of a wide state's rows, or a nudged
        copy of that state's parameters, or the rows that no state explains well.
        """
        starts, rng, states = self._starts, self._rng, self._starts.states
        features, weights = starts.features, self._smoothed[:, states]
        occupancy = weights.sum(axis=0) + 1e-9
        means = weights.T @ features / occupancy[:, None]
        apart = np.linalg.norm(means[:, None] - means, axis=-1) + np.diag(np.full(len(states), np.inf))
        squares = weights.T @ (features**2).sum(axis=1) - occupancy * (means**2).sum(axis=1)
        closest = min(np.unravel_index(np.argmin(apart), apart.shape), key=lambda k: occupancy[k])
        for freed in sorted({int(closest), int(np.argmin(occupancy))}):
            folded = self._smoothed.copy()
            folded[:, states[np.argmin(apart[freed])]] += folded[:, states[freed]]
            folded[:, states[freed]] = 0
            for split in [k for k in np.argsort(-squares / occupancy**0.5) if k != freed][:_MOST_SPLITS]:
                halved, side = folded.copy(), (features - means[split]) @ rng.normal(size=features.shape[1]) > 0
                halved[:, states[freed]] = halved[:, states[split]] * side
                halved[:, states[split]] *= ~side
                yield starts.point(halved, rng)
                yield self._copied(states[split], states[freed], occupancy[split], halved)
            folded[self._unexplained()] = np.eye(folded.shape[1])[states[freed]]
            yield (far := starts.point(folded, rng, tame=False))
            if starts.wild.any():  # a state can also reach wild rows by its spread alone, from a usual location
                located = np.concatenate([np.full(p.size, p.support == REAL) for p in self._target.bound.free])
                yield np.where(located, starts.point(folded, rng), far)

    def _evened(self) -> Iterator[Floats]:
        """The first state to grow heavy tails keeps all outliers. Here all states start with the same tails."""
        values = self._target.constrain(self._x)
        for stream in self._target.bound.streams:
            name = [*stream.predictors.values()][-1].base.name
            if len(stream.predictors) > 1 and name in values and values[name].shape == self._smoothed.shape[1:]:
                yield self._target.start(values | {name: np.full_like(values[name], np.nanmin(values[name]))})

    def _unexplained(self) -> Ints:
        if self._starts.wild.any():
            return np.flatnonzero(self._starts.wild)
        log_emission = self._draw(self._target.constrain(self._x)).log_emission[:, self._starts.states]
        return np.argsort(log_emission.max(axis=1))[: 1 + len(log_emission) // 300]

    def _copied(self, source: int, copy: int, rows: float, weights: Floats) -> Floats:
        """Both states get the source's covariate effects, and typical values that a single row could tell apart."""
        target, free = self._target, self._target.bound.free
        typical = {p.base.name for stream in target.bound.streams for p in stream.predictors.values()}
        emitted = {p.name for stream in target.bound.streams for p in stream.parameters}
        moves = target.bound.dynamics.guess(target.observed.records, weights, self._rng)
        x, nudges = self._x.copy(), self._rng.normal(0, 0.4, target.size) * scales(target, self._x) * rows**0.5
        for p, first in zip(free, np.cumsum([0, *(p.size for p in free)]), strict=False):
            if p.name not in emitted:
                x[first : first + p.size] = p.start(moves.get(p.name))
            elif p.dims[:1] == (STATE,):
                both = (p.slots[source] >= 0) & (p.slots[copy] >= 0)
                own, other = first + p.slots[source][both], first + p.slots[copy][both]
                nudge = np.clip(nudges[own], -target.per_row[own], target.per_row[own]) * (p.name in typical)
                x[own], x[other] = x[own] + nudge, x[own] - nudge
        return x

    def _draw(self, values: Values) -> Draw:
        values = {name: np.ascontiguousarray(value).reshape(value.shape) for name, value in values.items()}
        return Draw(values, *self._target.bound.evaluate(values, self._target.observed), (0, 0))

    def _regrouped(self) -> Iterator[Floats]:
        """A group can be stuck by itself, with its states exchanged or shifted. Given the population, groups are
        independent, so each takes the best of the effects that it has in any peak and in any order of the states.
        """
        blocks: dict[tuple[str, ...], list[tuple[Predictor, str]]] = {}
        for predictor in (p for stream in self._target.bound.streams for p in stream.predictors.values()):
            if predictor.design is not None and predictor.base.dims[:1] == (STATE,):
                for block in (block for block in predictor.blocks if block.is_intercept):
                    blocks.setdefault(block.grouping, []).append((predictor, block.name))
        best, inputs = self._target.constrain(self._x), self._target.observed.inputs
        orders = [np.arange(self._symmetry.n_states), *self._orders()[:_MOST_ORDERS]]
        donors = [self._target.constrain(x) for x in self._points[:_MOST_DONORS]] if blocks else []
        for own in blocks.values():
            level = inputs[f"{own[0][1]}_x"][inputs[f"{own[0][0].name}_row"]]
            offers = [{f"{n}_z": _weights(p, n, d, order, best) for p, n in own} for d in donors for order in orders]
            chosen = np.nanargmax([self._scores(best, offer, level) for offer in offers], axis=0)
            if chosen.any():
                stacks = {name: np.array([offer[name] for offer in offers]) for name in offers[0]}
                picked = {k: np.moveaxis(z[chosen, ..., np.arange(len(chosen))], 0, -1) for k, z in stacks.items()}
                yield self._target.start(best | picked)

    def _scores(self, best: Values, offer: Values, level: Ints) -> Floats:
        """Each group's log-likelihood and log prior, if all had these weights."""
        prior = -sum((z**2).reshape(-1, z.shape[-1]).sum(axis=0) for z in offer.values()) / 2
        draw = self._draw({**best, **offer})
        if not np.isfinite(draw.hidden.loglik(draw.log_emission)).all():
            return np.full(np.shape(prior), -np.inf)
        return prior + np.bincount(level, forecast_terms(draw), np.size(prior))  # type: ignore[no-any-return]


def _weights(predictor: Predictor, block: str, donor: Values, order: Ints, best: Values) -> Floats:
    """The weights under which each group has, in the best peak's population, the levels that the donor gives it."""
    name = predictor.base.name
    with np.errstate(all="ignore"):
        levels = predictor.base.link(donor[name], np)[..., None] + donor[f"{block}_sd"][..., None] * donor[f"{block}_z"]
        weights = (levels[order] - predictor.base.link(best[name], np)[..., None]) / best[f"{block}_sd"][..., None]
    return np.where(np.isfinite(weights), weights, 0.0)
