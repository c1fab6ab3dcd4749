"""The dynamics of a hidden Markov model in continuous time."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import STATE, Bools, Floats
from bayes_hmm.chains.constant import ConstantDynamics
from bayes_hmm.data.formulas import read_formula
from bayes_hmm.data.labels import match
from bayes_hmm.data.mesh import Mesh
from bayes_hmm.data.records import Records
from bayes_hmm.data.timeline import Timeline
from bayes_hmm.dynamics.base import Dynamics, Transitions, count_moves, transition_effects
from bayes_hmm.dynamics.cycle_start import cycle_inputs, cycle_start
from bayes_hmm.dynamics.pieces import Course, Pieces
from bayes_hmm.dynamics.subdivision import Dating, layout, piece_generators, subdivided_arrays, with_moments
from bayes_hmm.errors import DataError
from bayes_hmm.likelihood.ctmc import CONTINUOUS, continuous_arrays
from bayes_hmm.likelihood.small_matrices import stationary
from bayes_hmm.likelihood.subdivided import SUBDIVIDED
from bayes_hmm.parameters.predictors import BindingContext, Predictor
from bayes_hmm.parameters.rates import Rates
from bayes_hmm.parameters.simplex import Simplex


class ContinuousDynamics(Dynamics):
    """Covariates act on the logarithm of each rate.

    Besides what `Dynamics` takes, `initial` may map each sequence to its probabilities, or be None to condition
    on the first row's known state. The law is then an input, `first_law`.

    Every entry into an `exact` state is dated, and the column `timing` may date other moves. Gaps are `subdivided` if
    clocks run in them, or if they can exclude a move into a state that could be left again.
    """

    def __init__(
        self, context: BindingContext, moves: Bools, initial: Any, transitions: Transitions, unit: Any, exact: Bools,
        timing: Hashable | None,
    ) -> None:  # fmt: skip
        self.unit, self.conditional, self.absorbing = unit, initial is None, ~moves.any(axis=1)
        self.first_laws: dict[Any, Floats] | None = None
        if isinstance(initial, Mapping):
            law = Simplex.over("initial", (STATE,), context.emitting)
            checked = {row: law.check(row) for row in set(map(tuple, initial.values()))}
            self.first_laws = {sequence: checked[tuple(row)] for sequence, row in initial.items()}
        as_input = self.conditional or self.first_laws is not None
        super().__init__(context, moves, context.emitting / context.emitting.sum() if as_input else initial)
        gaps = np.zeros(0) if context.records is None else Timeline(context.records, unit).gaps
        self._records, self._gaps, gap, span = context.records, gaps, 1.0, 1.0
        if context.records is not None and gaps.any():
            gap, span = float(np.median(gaps[gaps > 0])), gaps.sum() / (context.records.lengths > 1).sum()
        elif context.records is not None and context.given is None and moves.any():
            raise DataError("No sequence has a second row, so the data say nothing about the rates. Check sequence=.")
        rates = Rates.over("generator", moves, gap, span)
        effects = transition_effects(transitions, context.states, moves)
        formula = reduce(or_, (effect.formula for effect in effects), read_formula("~ 1"))
        self.course = Course(formula, {k: c for k, c in context.clocks.running.items() if k in formula.columns})
        if self.course.clocks and context.records is not None:
            through = replace(context, records=self.course.sampled(context.records, gaps))
            self.predictors["generator"] = Predictor(rates, effects, through, None)
        else:
            self._add(rates, effects, context)
        self.exact, self.timing = exact, timing
        self.subdivided = bool(self.course.clocks) or timing is not None or bool((exact & context.emitting).any())
        self.chain_kind = SUBDIVIDED if self.subdivided else CONTINUOUS  # type: ignore[misc]

    @property
    def structure(self) -> Hashable:
        return tuple(self.course.clocks), tuple(self.periodic)

    def mesh(self, records: Records, ages: Floats | None = None) -> Mesh:
        """A first mesh of the gaps between rows."""
        rows, ages = np.flatnonzero(~records.is_last), Timeline(records, self.unit).ages if ages is None else ages
        return self.course.mesh(records, Mesh.of(rows, ages[rows + 1] - ages[rows]))

    def piece_inputs(self, records: Records, ages: Floats, mesh: Mesh, dating: Dating) -> dict[str, Any]:
        """The inputs that depend on the mesh, if gaps are subdivided."""
        predictor, of_rows = self.predictors["generator"], np.zeros(records.n_rows, dtype=np.int64)
        opening = self.stationary & (records.age == 0)
        steps = with_moments(mesh, np.diff(ages, append=0), np.roll(dating.jumps, -1), opening)
        if self.course.clocks:
            return layout(self.course.pieces(predictor, records, steps), records, ages, dating, of_rows)
        data = predictor.inputs(records, self.needed("generator", records))
        of_rows = data.pop("generator_row", of_rows)
        return layout(Pieces(steps, of_rows[steps.row], of_rows[steps.row], data), records, ages, dating, of_rows)

    def inputs(self, records: Records) -> dict[str, Any]:
        inputs = {"lengths": records.lengths, "starts": records.starts, "ages": Timeline(records, self.unit).ages}
        for name, predictor in self.predictors.items():
            if name != "generator" or not self.subdivided:
                inputs |= predictor.inputs(records, self.needed(name, records))
        if self.stationary and self.periodic:
            inputs |= cycle_inputs(self.course, self.predictors["generator"], records)
        if self.first_laws is not None:
            places = match(records.sequences.tolist(), list(self.first_laws))
            if (places < 0).any():
                raise DataError(f"initial has no probabilities for sequence {records.sequences[places.argmin()]}.")
            inputs["first_law"] = np.array(list(self.first_laws.values()))[places]
        return inputs

    def first_law(self, possible: Bools) -> Floats:
        """Even odds on the states that each first row allows, with absorbing ones only if there is no other."""
        moving = possible & ~self.absorbing
        chosen = np.where(moving.any(axis=1, keepdims=True), moving, possible)
        return chosen / np.maximum(chosen.sum(axis=1, keepdims=True), 1)  # type: ignore[no-any-return]

    def durations(self, records: Records) -> Floats:
        return Timeline(records, self.unit).ages

    def cost(self, inputs: Mapping[str, Any]) -> float:
        return 3 * len(self.pattern)

    def arrays(self, values: Mapping[str, Tensor], data: Mapping[str, Tensor]) -> list[Tensor]:
        stack, index = self._stack("generator", values, data)
        if self.subdivided:
            stack, index = piece_generators(stack, data, self.course.glides), data["piece_index"][data["piece_rows"]]
        if self.stationary and self.periodic:
            initial = cycle_start(self.predictors["generator"], values, data)
        elif self.stationary:
            initial = stationary(self._first_rows(stack, index, data))
        else:
            initial = data["first_law"] if "first_law" in data else self._initial(values, data)
        if self.subdivided:
            return subdivided_arrays(initial, stack, data)  # type: ignore[no-any-return]
        return continuous_arrays(None, initial, stack, data["ages"], data["lengths"], index, data["known_exact"])  # type: ignore[no-any-return]

    def guess(self, records: Records, weights: Floats, rng: np.random.Generator) -> dict[str, Any]:
        gaps = self._gaps if records is self._records else Timeline(records, self.unit).gaps
        slower = rng.uniform(0.2, 1)  # labels guessed row by row switch more often than states do
        rates = slower * (count_moves(records, weights) + 1) / (gaps @ weights + 4 * gaps.mean())[:, None]
        return super().guess(records, weights, rng) | self.predictors["generator"].guess(rates)

    def best_moves(self, current: Floats, holding: Floats, moves: Floats) -> Floats:
        rates = np.where(np.eye(len(moves), dtype=bool), 0.0, super().best_moves(current, holding, moves))
        return rates - np.diag(rates.sum(axis=1))

    def held_constant(self, values: Mapping[str, Floats], at: pd.DataFrame | None) -> ConstantDynamics:
        return ConstantDynamics.of_generator(self.at("generator", values, at))
