"""The penalised terms of a formula: splines and group effects, and the correlations between effects."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pymc as pm

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import Bools, Ints
from bayes_hmm.data.design import Matrices
from bayes_hmm.data.formulas import Group, Grouping
from bayes_hmm.parameters.base import POSITIVE, Parameter
from bayes_hmm.parameters.correlation import Correlation
from bayes_hmm.parameters.priors import Prior


@dataclass(frozen=True, eq=False)
class Effects(Parameter):
    """Standardised effects, whose last axis is a grouping's levels. One graph serves any number of those."""

    @property
    def _levels(self) -> str:
        return f"{self.name}_levels"

    @property
    def _rows(self) -> Ints:
        return np.where(self.slots[..., 0] < 0, -1, self.slots[..., 0] // self.shape[-1])

    def with_prior(self, given: Any) -> Any:
        if is_standard(prior := Prior.of(given)):
            return self
        return Parameter(**{field.name: getattr(self, field.name) for field in fields(self)}).with_prior(prior)

    @property
    def sampled_shape(self) -> tuple[int, ...]:
        return self.shape if self._plain else (self.size // self.shape[-1], self.shape[-1])

    @property
    def compiled_shape(self) -> tuple[int | str, ...]:
        return *self.sampled_shape[:-1], self._levels

    @property
    def structure(self) -> Hashable:
        return self.name, self.shape[:-1], self._rows.tobytes()

    @cached_property
    def numbers(self) -> dict[str, Any]:
        return {self._levels: np.array(self.shape[-1])}

    def declare(self, data: Mapping[str, Tensor]) -> Tensor:
        shape = *self.sampled_shape[:-1], data[self._levels]
        if self._plain:
            return pm.Normal(self.name, shape=shape, dims=self.dims)
        rows = pm.Normal(f"{self.name}_free", shape=shape)[np.maximum(self._rows, 0)]
        return pm.Deterministic(self.name, rows * (self._rows >= 0)[..., None], dims=self.dims)


def is_standard(prior: Prior) -> bool:
    uncut = np.isinf(prior.lower).all() and np.isinf(prior.upper).all()
    return bool(
        prior.family == "Normal" and uncut and np.all(prior.numbers["mu"] == 0) and np.all(prior.numbers["sigma"] == 1)
    )


class Slope(NamedTuple):
    """A column of a group's slopes, the value about which it turns, and its root mean square from there."""

    group: Group
    column: int
    centre: float
    size: float


@dataclass(frozen=True, eq=False)
class Block:
    """Weights that are `z` times `sd`, where each z is standard normal. `unit` is the size of a large sd.

    After the axes of the parameter that it acts on, `z` has one for a `spline`'s basis, and then one for the levels of
    a `grouping`. It may have either or both.
    """

    name: str
    sd: Parameter
    z: Parameter
    unit: Any
    grouping: Grouping
    spline: int | None
    slope: Slope | None = None

    @classmethod
    def over(
        cls, name: str, dims: tuple[str, ...], slots: Ints, unit: Any, axes: Mapping[str, int], grouping: Grouping,
        spline: int | None,
    ) -> Self:  # fmt: skip
        """The sd of a common curve has a wide prior, since a daily cycle with two peaks needs one of 5 or more."""
        prior = Prior("HalfNormal", {"sigma": unit})
        if not grouping:
            prior = Prior("HalfStudentT", {"nu": 3.0, "sigma": 2.5 * unit})
        sd = Parameter(f"{name}_sd", dims, slots, prior, POSITIVE, 0.0, penalised=True)
        shape, standard = tuple(axes.values()), Prior("Normal", {"mu": 0.0, "sigma": 1.0})
        z = (Effects if grouping else Parameter)(
            f"{name}_z", (*dims, *axes), _repeated(slots, shape), standard, fill=0.0, scale=shape[-1] ** 0.5,
            penalised=True,
        )  # fmt: skip
        return cls(name, sd, z, unit, grouping, spline)

    def with_levels(self, n_levels: int) -> Self:
        shape = (*self.z.shape[len(self.sd.shape) : -1], n_levels)
        return replace(self, z=replace(self.z, slots=_repeated(self.sd.slots, shape)))

    @property
    def is_intercept(self) -> bool:
        return self.spline is None and self.slope is None

    def inputs(self, matrices: Matrices) -> dict[str, Any]:
        """`<name>_x` is each distinct row's level, or else the basis. With a level, `<name>_by_x` multiplies."""
        terms = None if self.spline is None else matrices.splines[self.spline].T
        if self.slope is not None:
            terms = matrices.slopes[self.slope.group][:, self.slope.column] - self.slope.centre
        if not self.grouping:
            return {f"{self.name}_x": terms}
        inputs: dict[str, Any] = {f"{self.name}_x": matrices.groups[self.grouping]}
        inputs |= {} if terms is None else {f"{self.name}_by_x": terms}
        return inputs | ({f"{self.z.name}_new": new} if (new := matrices.new_groups[self.grouping]) else {})

    def weights(self, values: Mapping[str, Any]) -> Any:
        return values[self.sd.name][..., *[None] * (len(self.z.dims) - len(self.sd.dims))] * values[self.z.name]

    def value(self, values: Mapping[str, Any], data: Mapping[str, Any], xp: Any) -> Any:
        """What the block adds on the link scale at each distinct row."""
        weights, x = self.weights(values), data[f"{self.name}_x"]
        if not self.grouping:
            return xp.tensordot(weights, x, 1)
        if self.is_intercept:
            return weights[..., x]
        terms = weights[..., x] * data[f"{self.name}_by_x"]
        return terms if self.spline is None else terms.sum(axis=-2)


def _repeated(slots: Ints, shape: tuple[int, ...]) -> Ints:
    """Slots for an array of this shape at each entry. Those of one entry are consecutive."""
    within, outer = np.arange(np.prod(shape)).reshape(shape), slots[..., *[None] * len(shape)]
    return np.where(outer < 0, -1, outer * within.size + within)


class Link(NamedTuple):
    """Blocks whose effects at the entries `where` are correlated.

    Either each entry has a matrix in the parameter named `corr`, or all effects that have the `tag` share one.
    """

    grouping: Grouping
    blocks: Sequence[Block]
    where: Bools
    corr: str | None = None
    tag: str | None = None


def correlation_by_entry(name: str, dims: tuple[str, ...], slots: Ints, n: int) -> Correlation:
    """A matrix of n by n at each entry that has a slot. Entries that share a slot share the matrix."""
    one = Correlation.over(f"{name}_corr", (*dims, f"{name}_term", f"{name}_other_term"), np.array(True), n)
    outer = slots[..., None, None]
    return replace(one, slots=np.where((outer < 0) | (one.slots < 0), -1, outer * one.size + one.slots), penalised=True)
