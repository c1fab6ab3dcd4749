"""The dwell distributions of all states, joined into named parameters and into one table of hazards.

A law without an end is tabulated up to an age limit. Limits go to states by the rank of their mean dwell and not
by their labels, so a relabelled draw has the very same likelihood, and a chain may switch labels.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayes_hmm._backend.compiled import interpreted
from bayes_hmm._backend.lowering import Tensor, in_double
from bayes_hmm.arrays import STATE, Array, Bools, Ints
from bayes_hmm.data.formulas import read_formula
from bayes_hmm.dwell.laws import DwellLaw
from bayes_hmm.likelihood import hazards
from bayes_hmm.parameters.base import Parameter, number_free
from bayes_hmm.parameters.predictors import Terms, identifier


@dataclass(frozen=True)
class Group:
    """The states that have one distribution, and the model's name for each of its parameters."""

    law: DwellLaw
    applies: Bools
    names: dict[str, str] = field(default_factory=dict)

    @property
    def states(self) -> Ints:
        return np.flatnonzero(self.applies)


class DwellTable:
    """`laws` has None for a state that is never left. Tables with the same distributions are equal."""

    def __init__(self, laws: Sequence[DwellLaw | None], states: pd.Index) -> None:
        self.laws, self._key = laws, (repr(laws), tuple(states))
        distinct = {repr(law): law for law in laws if law is not None}
        self.groups = [Group(law, np.array([repr(other) == key for other in laws])) for key, law in distinct.items()]
        self.limited = np.array([law is not None and law.extent is None for law in laws])
        self.parameters: dict[str, Parameter] = {}
        self.effects: dict[str, list[Terms]] = {}
        self.coords: dict[str, Any] = {}
        for group in self.groups:
            for key in group.law.names:
                self._add(group, key, identifier(states[group.states[0]]))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DwellTable) and self._key == other._key

    def _add(self, group: Group, key: str, first_state: str) -> None:
        """Parameters of one kind, with one number for each state, share a name. Otherwise a state's name is added."""
        parameter = group.law.parameter(key, group.applies)
        name, where = parameter.name, group.applies.reshape(-1, *[1] * (len(parameter.dims) - 1))
        if name in self.parameters and _kind(self.parameters[name]) == _kind(parameter) and parameter.dims == (STATE,):
            parameter = _joined(self.parameters[name], parameter, group.applies)
        elif name in self.parameters or name == "dwell_mean":
            name = f"{name}_{first_state}"
        dims = tuple(dim if dim == STATE else f"{name}_length" for dim in parameter.dims)
        if f"{name}_length" in dims:
            self.coords[dims[-1]] = range(group.law.minimum, group.law.minimum + parameter.shape[-1])
        self.parameters[name], group.names[key] = replace(parameter, name=name, dims=dims), name
        effects = self.effects.setdefault(name, [])
        if key in group.law.formulas:
            effects.append(Terms(read_formula(group.law.formulas[key]), where if STATE in dims else True))

    def own(self, group: Group, values: Mapping[str, Any]) -> dict[str, Any]:
        """A group's arguments as (entries, its states or 1, ...), from parameters as (entries, ...)."""
        everywhere = group.applies.all()
        return {
            key: values[name][:, None]
            if STATE not in self.parameters[name].dims
            else values[name]
            if everywhere
            else values[name][:, group.states]
            for key, name in group.names.items()
        }

    @cached_property
    def waits(self) -> Ints:
        """The number of ages in each state at which no episode ends."""
        return np.array([0 if law is None else law.minimum - 1 for law in self.laws])

    @cached_property
    def fixed_ages(self) -> Ints:
        """The ages that each state uses, besides any limit."""
        return self.waits + np.array([1 if law is None else law.extent or 0 for law in self.laws], dtype=np.int64)

    def graph(self, values: Mapping[str, Tensor], n_entries: Any, limits: Tensor) -> list[Tensor]:
        """The logit hazards (entries, K, D), the ages that each state uses, and the mean dwells (entries, K).

        `limits` has an entry for each limited state, that for the shortest mean first. A state that is never
        left is given a mean of 1.
        """
        width = pt.maximum(self.fixed_ages.max(), limits.max() + (self.waits * self.limited).max())
        blocks = [self._block(group, self.own(group, values), width, n_entries) for group in self.groups]
        mean = self._by_state([mean for _, mean in blocks], pt.ones((n_entries, len(self.laws))))
        ages = pt.as_tensor(self.fixed_ages)
        if self.limited.any():
            level = mean.sum(axis=0)
            rank = ((level <= level[:, None]) & self.limited).sum(axis=1) - 1
            ages = ages + self.limited * limits[pt.maximum(rank, 0)]
        tables = [
            hazards.keeping_mean(logits, ages[group.states], mean) if self.keeps_mean(group.law) else logits
            for group, (logits, mean) in zip(self.groups, blocks, strict=True)
        ]
        return [self._by_state(tables, pt.full((n_entries, len(self.laws), width), -np.inf, "float64")), ages, mean]

    @staticmethod
    def keeps_mean(law: DwellLaw) -> bool:
        return law.extent is None and law.mean is not None

    def _block(self, group: Group, own: dict[str, Tensor], width: Any, n_entries: Any) -> tuple[Tensor, Tensor]:
        law, shape = group.law, (n_entries, len(group.states))
        x = pt.arange(width) - (law.minimum - 1)
        if law.extent is None:
            logits = law.logits(x, **own)
            mean = hazards.table_mean(logits) if law.mean is None else law.minimum + law.mean(**own)
        else:
            whole = law.whole(**own)
            logits = pt.switch(x < 0, -np.inf, whole[..., pt.clip(x, 0, law.extent - 1)])
            mean = law.minimum - 1 + hazards.table_mean(whole)
        return pt.broadcast_to(logits, (*shape, width)), pt.broadcast_to(mean, shape)

    def _by_state(self, blocks: list[Tensor], others: Tensor) -> Tensor:
        for group, block in zip(self.groups, blocks, strict=True):
            others = block if group.applies.all() else others[:, group.states].set(block)
        return others

    def own_ages(self, values: Mapping[str, Tensor], ages: Tensor) -> Tensor:
        """The logit hazards (entries, K), each entry's at its own age. They need no limit."""
        blocks = []
        for group in self.groups:
            law, own, x = group.law, self.own(group, values), (ages - group.law.minimum)[:, None, None]
            if law.extent is None:
                logits = law.logits(x, **own)
            else:
                at_age = pt.eq(np.arange(law.extent), pt.clip(x, 0, law.extent - 1))
                logits = pt.switch(x < 0, -np.inf, pt.switch(at_age, law.whole(**own), 0.0).sum(-1, keepdims=True))
            blocks.append(pt.broadcast_to(logits[..., 0], (ages.shape[0], len(group.states))))
        return self._by_state(blocks, pt.full((ages.shape[0], len(self.laws)), -np.inf, "float64"))

    def _run(self, outputs: str, values: Mapping[str, Array], n_entries: int, numbers: Array) -> list[Array]:
        parameters = (np.ascontiguousarray(values[name]) for name in self.parameters)
        return _function(self, outputs)(*parameters, n_entries, numbers.astype(np.int64))

    def evaluate(self, values: Mapping[str, Array], n_entries: int, limit: int) -> list[Array]:
        """The values of `graph`, with one limit for all states."""
        return self._run("table", values, n_entries, np.full(len(self.laws), limit))

    def means(self, values: Mapping[str, Array], n_entries: int) -> Array:
        """The last value of `graph` alone, where every distribution has an end or a formula for its mean."""
        return self._run("means", values, n_entries, np.ones(len(self.laws)))[0]

    def at_ages(self, values: Mapping[str, Array], ages: Array) -> Array:
        """The value of `own_ages`."""
        return self._run("ages", values, len(ages), ages)[0]


@lru_cache(maxsize=128)
@in_double
def _function(table: DwellTable, outputs: str) -> Callable[..., list[Array]]:
    values = {name: pt.tensor(shape=(None, *p.shape)) for name, p in table.parameters.items()}
    n_entries, numbers = pt.lscalar(), pt.lvector()
    graph = [table.own_ages(values, numbers)] if outputs == "ages" else table.graph(values, n_entries, numbers)
    return interpreted([*values.values(), n_entries, numbers], graph[-1:] if outputs == "means" else graph)


def _kind(parameter: Parameter) -> tuple[Any, ...]:
    return parameter.dims, parameter.support, parameter.prior.family, parameter.prior.custom


def _joined(first: Parameter, second: Parameter, in_second: Bools) -> Parameter:
    def mixed(a: Any, b: Any) -> Any:
        return a if np.array_equal(a, b) else np.where(in_second, b, a)

    numbers = {name: mixed(value, second.prior.numbers[name]) for name, value in first.prior.numbers.items()}
    return replace(
        first,
        slots=number_free(mixed(first.slots, second.slots) >= 0),
        fill=mixed(first.fill, second.fill),
        prior=replace(first.prior, numbers=numbers),
    )
