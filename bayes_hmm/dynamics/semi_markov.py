"""The dynamics of a hidden semi-Markov model."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import FROM_STATE, STATE, TO_STATE, Bools, Floats, Ints
from bayes_hmm.chains.constant import ConstantDynamics, recurrent_states
from bayes_hmm.data.cycles import Cycles, LongCycle
from bayes_hmm.data.records import Records
from bayes_hmm.dwell.drawn import DrawnDwell
from bayes_hmm.dwell.hazard_table import DwellTable
from bayes_hmm.dwell.laws import MAX_AGES, DwellLaw
from bayes_hmm.dynamics.base import (
    CYCLE_LENGTHS,
    CYCLE_PLACES,
    CYCLE_START,
    Dynamics,
    Transitions,
    count_moves,
    transition_effects,
)
from bayes_hmm.errors import DataError
from bayes_hmm.likelihood import hazards
from bayes_hmm.likelihood.cycles import periodic_ages
from bayes_hmm.likelihood.hsmm import SEMI_MARKOV, semi_markov_arrays
from bayes_hmm.likelihood.small_matrices import stationary
from bayes_hmm.parameters.predictors import BindingContext
from bayes_hmm.parameters.roles import Sample
from bayes_hmm.parameters.simplex import Simplex

NAMED_STARTS = ("equilibrium", "entry")
LIMITS, FIRST_AGES, ENTRY_OF_ROW = "dwell_limits", "dwell_first_ages", "dwell_entry_of_row"
ENTRY_OF_STEP = "dwell_entry_of_cycle_step"
FIRST_LIMIT = 24
_MOST_EXITS = 100_000_000
"""A cycle needs a table of when episodes end, by state and by the phases of their first and last steps."""


class SemiMarkovDynamics(Dynamics):
    """An episode lasts as its state's distribution says, and then `jump` picks another state.

    The formulas of `jump` and of the distributions share one list of distinct rows, the entries of the stacks.
    """

    chain_kind = SEMI_MARKOV

    def __init__(
        self, context: BindingContext, allowed: Bools, initial: Any, transitions: Transitions,
        laws: Sequence[DwellLaw | None], start: Hashable, end: str,
    ) -> None:  # fmt: skip
        super().__init__(context, allowed & ~np.eye(len(allowed), dtype=bool), initial)
        self.start, self._end = start, end
        jump = Simplex.over("jump", (FROM_STATE, TO_STATE), self.pattern, empty=0.0)
        effects = transition_effects(transitions, context.states, allowed)
        if not all((jump.affected & effect.where).any() for effect in effects):
            raise ValueError(
                "transitions acts on the choice of the next state, and names a move where there is no choice. For "
                "covariates on when a state is left, give the dwell a formula: bh.dwell.NegativeBinomial(mu='~ x')."
            )
        self._add(replace(jump, scale=2.0 * len(allowed)), effects, context)
        self.table = DwellTable(laws, context.states)
        for name, parameter in self.table.parameters.items():
            self._add(parameter, self.table.effects[name], context)
        self._varying = [name for name, p in self.predictors.items() if p.design is not None and name != "initial"]
        self.varying_hazards = [name for name in self._varying if name != "jump"]

    @property
    def coords(self) -> dict[str, Any]:
        return super().coords | self.table.coords

    @property
    def structure(self) -> Hashable:
        """It keeps a custom distribution's function alive, so that no other can take its address, which names it."""
        return self.table

    def needed(self, name: str, records: Records) -> Bools:
        """A last row's hazard says how long its episode will go on."""
        return np.ones(records.n_rows, dtype=bool) if name.startswith("dwell_") else super().needed(name, records)

    @cached_property
    def recurrent(self) -> Bools:
        """The states whose episodes keep coming in the long run."""
        return recurrent_states(self.pattern) & self.pattern.any(axis=1)  # type: ignore[no-any-return]

    @property
    def starts_in_cycle(self) -> bool:
        return bool(self.periodic and (self.recurrent.any() if self.stationary else self.start == "equilibrium"))

    def require_cycle(self, cycles: Cycles) -> Cycles:
        if cycles.steps > (most := int((_MOST_EXITS / len(self.pattern)) ** 0.5)):
            raise LongCycle.of(cycles.clocks, f"it has {cycles.steps:,} steps, and this HSMM's limit is {most:,}")
        return cycles

    def _cycles(self, records: Records) -> Cycles:
        """Given its age, the first episode began so many steps before the first row."""
        cycles = self.require_cycle(super()._cycles(records))
        if self.start in NAMED_STARTS:
            return cycles
        phase = cycles.place % cycles.steps
        return replace(cycles, place=cycles.place - phase + (phase - self._first_ages(records) + 1) % cycles.steps)

    def inputs(self, records: Records) -> dict[str, Any]:
        inputs = super().inputs(records)
        if self._varying:
            parts = ("row", "cycle") if self.starts_in_cycle else ("row",)
            rows = np.stack(
                [np.concatenate([inputs.pop(f"{name}_{part}") for part in parts]) for name in self._varying]
            )
            entries, index = np.unique(rows, axis=1, return_inverse=True)
            inputs[ENTRY_OF_ROW] = index[: records.n_rows]
            inputs |= {ENTRY_OF_STEP: index[records.n_rows :]} if self.starts_in_cycle else {}
            inputs |= {f"{name}_entries": own for name, own in zip(self._varying, entries, strict=True)}
        oldest = 0
        if self.start not in NAMED_STARTS:
            inputs[FIRST_AGES] = self._first_ages(records)
            oldest = inputs[FIRST_AGES].max() - 1
        return inputs | {LIMITS: np.full(max(self.table.limited.sum(), 1), FIRST_LIMIT + oldest)}

    def _first_ages(self, records: Records) -> Ints:
        ages = records.numbers(self.start)[records.starts]
        longest = max(np.inf if law is None else law.maximum or np.inf for law in self.table.laws)
        oldest = min(longest, MAX_AGES // 4)
        for wrong in np.flatnonzero(~((ages >= 1) & (ages <= oldest) & (ages % 1 == 0)))[:1]:
            raise DataError(
                f"Column {self.start!r} has {ages[wrong]:g} at {records.describe(records.starts[wrong])}. A sequence's "
                f"first row needs its episode's age there: a whole number of steps from 1, its first, to {oldest:,}."
            )
        return ages.astype(np.int64)

    def cost(self, inputs: Mapping[str, Any]) -> float:
        """The kernels take eight ages at once."""
        extents = sum(law.extent or 0 for law in self.table.laws if law is not None)
        return 2 * len(self.pattern) + float(inputs[LIMITS].sum() + self.table.waits.sum() + extents) / 8

    def _entries(self, name: str, values: Mapping[str, Tensor], data: Mapping[str, Tensor]) -> Tensor:
        stack = self._stack(name, values, data)[0]
        return stack[data[f"{name}_entries"]] if name in self._varying else stack

    def arrays(self, values: Mapping[str, Tensor], data: Mapping[str, Tensor]) -> list[Tensor]:
        jump, index = self._entries("jump", values, data), data.get(ENTRY_OF_ROW)
        parameters = {name: self._entries(name, values, data) for name in self.table.parameters}
        n_entries = data[f"{self.varying_hazards[0]}_entries"].shape[0] if self.varying_hazards else 1
        logits, ages, mean = self.table.graph(parameters, n_entries, data[LIMITS])

        def first(stack: Tensor, varies: Any) -> Tensor:
            return self._first_rows(stack, index if varies else None, data)

        start: Any = self.start
        if self.starts_in_cycle:
            initial, start = self._in_cycle(logits, jump, ages, data)
            initial = initial if self.stationary else self._initial(values, data)
        elif self.stationary:
            flows = first(jump, "jump" in self._varying)
            lasting = first(mean, self.varying_hazards)[..., None]
            initial = stationary(flows / lasting if self.start == "equilibrium" else flows)
        else:
            initial = self._initial(values, data)
        if self.start not in NAMED_STARTS and not self.starts_in_cycle:
            initial, start = self._given_ages(initial, first(logits, self.varying_hazards), ages, data[FIRST_AGES])
        return semi_markov_arrays(None, initial, jump, logits, data["lengths"], index, start, self._end, ages)

    def _in_cycle(self, logits: Tensor, jump: Tensor, ages: Tensor, data: Mapping[str, Tensor]) -> tuple[Tensor, Any]:
        """The periodically stationary distributions of the first state and of its age."""
        entries, lengths, places = data[ENTRY_OF_STEP], data[CYCLE_LENGTHS], data[CYCLE_PLACES]
        weights = periodic_ages(logits, jump, ages, self.recurrent, entries, lengths, places)[data[CYCLE_START]]
        by_state = (weights.sum(axis=-1) if self.start == "equilibrium" else weights[..., 0]) + 1e-300
        initial = by_state * self.recurrent / (by_state * self.recurrent).sum(axis=-1, keepdims=True)
        if self.start in NAMED_STARTS:
            return initial, weights / by_state[..., None] if self.start == "equilibrium" else self.start
        first, since, steps = places[data[CYCLE_START]][:, None, None], pt.arange(logits.shape[-1]), lengths[0]
        entry = pt.minimum(entries[first - first % steps + (first + since) % steps], logits.shape[0] - 1)
        along = logits[entry, np.arange(len(self.pattern))[:, None], pt.minimum(since, ages[:, None] - 1)]
        return self._given_ages(initial, along, pt.zeros_like(ages) + logits.shape[-1], data[FIRST_AGES])

    def _given_ages(self, initial: Tensor, logits: Tensor, ages: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """The distributions of the first state and age, given the age.

        A stationary law is weighted by each state's chance to reach that age. Any other loses the states that cannot.
        """
        column, last, steps = pt.arange(logits.shape[-1]), ages[:, None] - 1, first[:, None, None] - 1
        at_age = pt.eq(column, pt.minimum(steps, last))
        in_tail = pt.switch(steps > last, (steps - last) * pt.minimum(pt.softplus(logits), 1e300), 0.0)
        log_reach = pt.switch(at_age, hazards.log_reach(logits) - in_tail, 0.0).sum(axis=-1)
        log_weight = log_reach if self.stationary else pt.switch(log_reach > -1e299, 0.0, -np.inf)
        weights = initial * pt.exp(log_weight - log_weight.max(axis=-1, keepdims=True))
        start = pt.eq(column, pt.minimum(steps, column[-1])) * np.ones((len(self.pattern), 1))
        return weights / (weights.sum(axis=-1, keepdims=True) + 1e-300), start

    def guess(self, records: Records, weights: Floats, rng: np.random.Generator) -> dict[str, Any]:
        counts = (count_moves(records, weights) + 1) * self.pattern
        guess = self.predictors["jump"].guess(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
        labels = weights.argmax(axis=1)
        opens = np.flatnonzero((np.diff(labels, prepend=-1) != 0) | (records.age == 0))
        stickier = 1 / rng.uniform(0.2, 1)  # labels guessed row by row switch more often than states do
        lengths = np.diff(opens, append=len(labels)) * stickier
        for group in self.table.groups:
            sample = Sample(np.maximum(lengths - group.law.minimum, 0), np.eye(len(counts))[labels[opens]])
            for key, name in group.names.items():
                predictor, value = self.predictors[name], np.asarray(group.law.roles[key].guess(sample))
                if STATE not in predictor.base.dims:
                    value = value.mean(axis=0) if value.ndim else value
                elif predictor.base.name in guess:
                    value = np.where(group.applies, value, guess[predictor.base.name])
                guess |= predictor.guess(value)
        return super().guess(records, weights, rng) | guess

    def held_constant(self, values: Mapping[str, Floats], at: pd.DataFrame | None) -> ConstantDynamics:
        jump = self.at("jump", values, at)
        parameters = {name: self.at(name, values, at) for name in self.table.parameters}
        return ConstantDynamics("jump", jump, DrawnDwell(self.table, parameters, jump.shape[:-2]))
