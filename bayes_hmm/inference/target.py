"""A model's posterior on one data set, as a function of one flat vector of unconstrained numbers."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import graph_replace

from bayes_hmm._backend.compiled import on_many
from bayes_hmm._backend.density import Density, DensityOnData
from bayes_hmm._backend.lowering import in_double
from bayes_hmm.arrays import STATE_DIMS, Array, Bools, Floats, Ints
from bayes_hmm.binding.base import Observed, Values
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.binding.weights import row_weights
from bayes_hmm.data.records import naming_rows
from bayes_hmm.parameters.base import UNIT, Parameter
from bayes_hmm.parameters.layers import Layer
from bayes_hmm.parameters.rates import Rates
from bayes_hmm.relabel import Symmetry, find_symmetry, permute_array
from bayes_hmm.relabel.permutations import permute_entries
from bayes_hmm.running import say


class Target:
    constant_se = 0.0

    def __init__(self, bound: BoundParts, observed: Observed) -> None:
        if not bound.free:
            raise ValueError("Every parameter of this model is fixed, so there is nothing to fit. Use fix().")
        self.bound, self.observed = bound, observed
        self._data = bound.inputs(observed)
        self._stops = np.cumsum([p.size for p in bound.free])
        self.size = int(self._stops[-1])

    def compiled(self, shown: bool | None = False) -> Density:
        def make() -> Density:
            say("Compiling the model. That can take a minute the first time, and the result is kept.", bool(shown))
            shapes = [p.compiled_shape for p in self.bound.free]
            return Density(self.bound.build(self.observed, correlated=False), self._data, shapes)

        return self.bound.compiled(("density", *self._data), make)

    @cached_property
    def _density(self) -> Density:
        return self.compiled()

    @cached_property
    def _prepared(self) -> list[Array]:
        return self._density.prepare(self._data)

    def density(self, prior_weight: float = 1.0, affine: tuple[Floats, Floats] | None = None) -> DensityOnData:
        """The log posterior, or with `prior_weight` 0 the log-likelihood, of z where x = shift + z @ matrix.

        Correlated effects count as independent here. Only the multilevel sampler, which adds the rest, draws them.
        """
        return self._density.bind(self._prepared, prior_weight, affine)

    def prior(self, x: Floats) -> tuple[float, Floats]:
        """The log prior and its gradient."""
        (whole, slope), (likelihood, its_slope) = self.density()(x), self.density(0.0)(x)
        return whole - likelihood if np.isfinite(whole) else whole, slope - its_slope

    def log_priors(self, x: Floats) -> Floats:
        """At many points (n, size), but for a part that every relabelling leaves alone."""

        @in_double
        def make() -> Any:
            model = self.bound.build(self.observed, correlated=False)
            numbers = {model[name]: model[name].type() for p in self.bound.free for name in p.numbers}
            inputs = [*model.value_vars, *numbers.values()]
            return on_many(inputs, graph_replace([model.logp(model.free_RVs)], numbers, strict=False), len(numbers))

        pieces = [x[:, self.places[p.name]].reshape(len(x), *p.sampled_shape) for p in self.bound.free]
        [total] = self.bound.compiled("log_priors", make)(
            *pieces, *(v for p in self.bound.free for v in p.numbers.values())
        )
        for p in (p for p in self.bound.free if p.entries):
            total = total - np.apply_along_axis(p.ordered_part, 1, x[:, self.places[p.name]])
        return total  # type: ignore[no-any-return]

    @property
    def log_constant(self) -> float:
        """What `density` lacks of the log of the likelihood times the prior."""
        return sum(p.log_constant for p in self.bound.free)

    @cached_property
    def _effects(self) -> set[str]:
        """The names of the standardised effects."""
        return {block.z.name for layer in self.bound.layers for block in layer.blocks}

    @property
    def with_priors(self) -> dict[str, Ints]:
        """The coordinates of each parameter but the standardised effects, by its name in `priors=`."""
        return {p.label: self.places[p.name] for p in self.bound.free if p.name not in self._effects}

    @cached_property
    def by_sequence(self) -> Callable[[Floats], tuple[float, Floats, Floats]]:
        """The log posterior, its gradient, and in a model with groups each sequence's log-likelihood."""
        return self._density.bind(self._prepared, 1.0, None, len(self.observed.records.lengths)).with_terms

    @cached_property
    def places(self) -> dict[str, Ints]:
        """The coordinates of each parameter."""
        return {p.name: np.arange(stop - p.size, stop) for p, stop in zip(self.bound.free, self._stops, strict=True)}

    @cached_property
    def memberships(self) -> dict[Layer, tuple[Ints, Ints]]:
        """For each grouping, the pairs of a sequence and a level that some row has."""
        records, pairs = self.observed.records, dict[Any, list[Ints]]()
        for design in (design for design in self.bound.designs.values() if design.group_levels):
            for grouping, level in design.groups_of_rows(records)[0].items():
                codes = records.sequence_of_row * len(design.group_levels[grouping]) + level
                pairs.setdefault(grouping, []).append(pd.unique(codes[~np.isnan(codes)]).astype(np.int64))
        grouped = (layer for layer in self.bound.layers if layer.grouping)
        return {layer: np.divmod(np.unique(np.concatenate(pairs[layer.grouping])), layer.n_levels) for layer in grouped}

    @cached_property
    def held(self) -> Bools:
        """The coordinates that a climb leaves alone."""
        return np.zeros(self.size, dtype=bool)

    @cached_property
    def per_row(self) -> Floats:
        """Roughly, the change in each coordinate that one row would notice."""
        return np.concatenate([p.steps for p in self.bound.free])

    @cached_property
    def steps(self) -> Floats:
        """Rough posterior standard deviations, known before anything is fitted."""
        rows_per_state = (
            max(self.observed.records.n_rows / len(self.bound.states), 1) * row_weights(self.observed).mean()
        )
        return self.per_row / np.sqrt(rows_per_state)  # type: ignore[no-any-return]

    @cached_property
    def periodic(self) -> Bools:
        """Which coordinates are angles, at which the density repeats with every turn."""
        return np.concatenate([np.full(p.size, p.prior.family == "VonMises") for p in self.bound.free])

    @property
    def is_heavy(self) -> bool:
        """Whether a gradient takes long enough for threads to pay."""
        return self.bound.cost(self.observed) > 12_000

    def constrain(self, x: Floats) -> dict[str, Floats]:
        """The parameters at points (..., size)."""
        pieces = np.split(x, self._stops[:-1], axis=-1)
        with np.errstate(all="ignore"):
            return {p.name: np.array(p.constrain(u), order="C") for p, u in zip(self.bound.free, pieces, strict=True)}

    def unconstrain(self, values: Values) -> Floats:
        return np.concatenate([p.unconstrain(values[p.name]) for p in self.bound.free], axis=-1)

    def start(self, guess: dict[str, Any]) -> Floats:
        return np.concatenate([p.start(guess.get(p.name)) for p in self.bound.free])

    def smooth(self, x: Floats) -> Floats:
        chain, log_emission = self.bound.evaluate(self.constrain(x), self.observed)
        with naming_rows(self.observed.records):
            return chain.smooth(log_emission)

    def permuted(self, values: Values, permutations: Ints) -> dict[str, Floats]:
        permuted = {}
        for p in self.bound.free:
            axes = [axis - len(p.dims) for axis, dim in enumerate(p.dims) if dim in STATE_DIMS]
            permuted[p.name] = permute_array(values[p.name], permutations, axes) if axes else values[p.name]
            if p.entries:
                permuted[p.name] = permute_entries(values[p.name], permutations, p.entries, range(-len(p.dims), 0))
        return permuted

    def permute(self, x: Floats, permutations: Ints) -> Floats:
        """Points (..., size) relabelled by symmetries (..., states)."""
        return self.unconstrain(self.permuted(self.constrain(x), permutations))

    def symmetry(self, x: Floats, prior_weight: float = 1.0) -> Symmetry:
        """The permutations that leave the log posterior unchanged, tried at two points in general position near x.

        With `prior_weight` 0 the priors may differ between the states, but not their ranges.
        """

        def density(point: Floats) -> float:
            ordered = sum(p.ordered_part(point[self.places[p.name]]) for p in self.bound.free)
            return self.density(prior_weight)(point)[0] - prior_weight * ordered

        # An estimate on the boundary has probabilities that round to 0 or 1, which nothing could be told from.
        x = np.where(np.concatenate([np.full(p.size, p.support == UNIT) for p in self.bound.free]), x.clip(-8, 8), x)
        points = x + np.random.default_rng(0).normal(size=(2, self.size)) * self.steps
        heights = [density(point) for point in points]

        def holds(permutation: Any) -> bool:
            if not prior_weight and not self._keeps_ranges(np.asarray(permutation)):
                return False
            for point, height in zip(points, heights, strict=True):
                try:
                    permuted = self.permuted(self.constrain(point), np.asarray(permutation))
                except ValueError:  # a tag joins the effects of only one of two states
                    return False
                image = self.unconstrain(permuted)
                kept = self.constrain(image)  # a tie, a fixed entry or a structural zero that moved is lost here
                if not all(
                    np.allclose(kept[name], v, rtol=1e-7, atol=0, equal_nan=True) for name, v in permuted.items()
                ):
                    return False
                if not same_density(density(image), height):
                    return False
            return True

        return find_symmetry(holds, self.bound.dynamics.pattern)

    def _keeps_ranges(self, permutation: Ints) -> bool:
        ends = (np.concatenate(own) for own in zip(*(p.range for p in self.bound.free), strict=True))
        at = {p.name: np.where(p.slots < 0, -1, self.places[p.name][np.maximum(p.slots, 0)]) for p in self.bound.free}
        plain = [p.name for p in self.bound.free if type(p) in (Parameter, Rates)]
        try:
            moved = self.permuted(at, permutation)
        except ValueError:
            return False
        return all(np.array_equal(end[at[name]], end[moved[name].astype(int)]) for end in ends for name in plain)


class HeldSpreads(Target):
    """For the search: every sd of effects is held, so that peaks can be compared.

    That of groups is moderate. That of a common curve is large, since a curve that is too smooth leads to other peaks.
    """

    @cached_property
    def held(self) -> Bools:
        return np.concatenate([np.full(p.size, p.penalised and p.name not in self._effects) for p in self.bound.free])

    def start(self, guess: dict[str, Any]) -> Floats:
        blocks = [block for layer in self.bound.layers for block in layer.blocks]
        moderate = {block.sd.name: block.unit * (0.5 if block.grouping else 2.5) for block in blocks}
        for block in (block for block in blocks if block.z.name in guess):
            moderate[block.z.name] = block.weights(
                guess | {block.sd.name: guess[block.sd.name] / moderate[block.sd.name]}
            )
        return super().start(guess | moderate)


def same_density(a: float, b: float) -> bool:
    """Whether two log densities are finite and differ by rounding alone."""
    return bool(np.isfinite(a) and abs(a - b) <= 1e-7 + 1e-11 * abs(a))
