"""What the dynamics of every kind of model provide, and the distribution of the first state, which they share."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import STATE, Array, Bools, Floats
from bayes_hmm.chains.constant import ConstantDynamics, has_one_stationary_law
from bayes_hmm.data.clocks import Clock
from bayes_hmm.data.cycles import Cycles
from bayes_hmm.data.formulas import read_formula
from bayes_hmm.data.records import Records
from bayes_hmm.errors import DataError
from bayes_hmm.likelihood.kinds import ChainKind
from bayes_hmm.parameters.base import Parameter
from bayes_hmm.parameters.labelled import places
from bayes_hmm.parameters.predictors import BindingContext, Predictor, Terms
from bayes_hmm.parameters.simplex import Simplex

type Transitions = str | Mapping[Any, str] | None
CYCLE_LENGTHS, CYCLE_PLACES, CYCLE_START = "cycle_lengths", "cycle_places", "cycle_start_of_sequence"


def moves_named(name: str, pairs: Sequence[Sequence[Any]], states: pd.Index) -> Bools:
    """A matrix that is true at each (from, to) that an argument lists."""
    mask = np.zeros((len(states), len(states)), dtype=bool)
    for pair in pairs:
        mask[*places(name, pair, states)] = True
    return mask


def transition_effects(transitions: Transitions, states: pd.Index, possible: Bools) -> list[Terms]:
    """One formula for all moves, or one for each pair of states; a tuple of pairs shares its coefficients."""
    if not isinstance(transitions, Mapping):
        return [] if transitions is None else [Terms(read_formula(transitions))]
    effects, taken = [], np.eye(len(states), dtype=bool) | ~possible
    for key, formula in transitions.items():
        where = moves_named("transitions", key if isinstance(key[0], tuple) else [key], states)
        if (where & taken).any():
            raise ValueError(
                f"transitions names {key!r}, which is not an allowed move to another state, or names it twice."
            )
        if where.sum() > 1 and not read_formula(formula).columns:
            raise ValueError(
                f"transitions gives the moves {key!r} the formula {formula!r}, which has no coefficient to share. "
                "Each move keeps its own intercept, and equal rates or probabilities are not supported."
            )
        taken |= where
        effects.append(Terms(read_formula(formula), where, tied=True))
    return effects


def count_moves(records: Records, weights: Floats) -> Floats:
    """How often neighbouring rows are in states i and j, by the rows' weights."""
    return (weights[:-1] * ~records.is_last[:-1, None]).T @ weights[1:]  # type: ignore[no-any-return]


class Dynamics(ABC):
    """The hidden chain's parameters, and the arrays that its `chain_kind` takes.

    `pattern` marks the possible moves. `predictors` holds everything that may have a formula.
    """

    chain_kind: ClassVar[ChainKind]
    pattern: Bools

    def __init__(self, context: BindingContext, pattern: Bools, initial: Any) -> None:
        self.pattern, self.predictors = pattern, dict[str, Predictor]()
        self._clocks = context.clocks
        self.stationary = isinstance(initial, str) and initial == "stationary"
        self.given_initial = None
        law = Simplex.over("initial", (STATE,), context.emitting)
        if self.stationary and not has_one_stationary_law(pattern):
            raise ValueError("initial='stationary' needs moves with a single long-run distribution; use 'estimate'.")
        if not isinstance(initial, str):
            self.given_initial = law.check(initial)[None]
        elif not self.stationary:
            effects = [] if initial == "estimate" else [Terms(read_formula(initial))]
            length = 1 if context.records is None else context.records.lengths.mean()
            self._add(replace(law, scale=2 * length**0.5), effects, context)

    def _add(self, parameter: Parameter, effects: Sequence[Terms], context: BindingContext) -> Predictor:
        needed = None if context.records is None else self.needed(parameter.name, context.records)
        self.predictors[parameter.name] = predictor = Predictor(parameter, effects, context, needed)
        return predictor

    def needed(self, name: str, records: Records) -> Bools:
        """The rows whose covariates a parameter uses: row t's govern the move from t to t + 1."""
        if name == "initial":
            return records.age == 0
        return ~records.is_last | (self.stationary & (records.age == 0))  # type: ignore[no-any-return]

    @property
    def parameters(self) -> list[Parameter]:
        return [p for predictor in self.predictors.values() for p in predictor.parameters]

    @property
    def coords(self) -> dict[str, Any]:
        return {name: labels for p in self.predictors.values() for name, labels in p.coords.items()}

    @property
    def covariates(self) -> list[str]:
        """The columns that the moves and the dwell times depend on."""
        designs = [p.design for name, p in self.predictors.items() if name != "initial" and p.design is not None]
        return list(dict.fromkeys(column for design in designs for column in design.formula.columns))

    @property
    def clocks(self) -> dict[str, Clock]:
        """Those of the `covariates` that advance with time."""
        return {name: clock for name, clock in self._clocks.running.items() if name in self.covariates}

    @property
    def periodic(self) -> dict[str, Clock]:
        """Those of the `clocks` that go round."""
        return {name: clock for name, clock in self.clocks.items() if clock.period}

    @property
    def starts_in_cycle(self) -> bool:
        """Whether the first row's distribution depends on a whole cycle of steps, which `inputs` then adds."""
        return False

    @property
    def rising(self) -> tuple[str, ...]:
        """Those of the `covariates` that advance with time in the data, although they are not clocks."""
        return self._clocks.rising

    def require_no_frozen_clock(self, what: str) -> None:
        """Refuse `what`, which goes on past a sequence's last row, if that would stop a covariate that rises."""
        for name in self.rising:
            raise DataError(
                f"{name!r} advances with time in the data but is not a clock, so {what} would freeze it. Give the "
                f"model clocks=[{name!r}] to let it advance, or clocks={{{name!r}: 0}} to hold it on purpose."
            )

    def require_no_restart(self, what: str) -> None:
        """Refuse `what`, which lets the clocks run on from a last row, if one of them is set back now and then."""
        for name in (name for name, clock in self.clocks.items() if clock.restarts):
            raise DataError(
                f"The clock {name!r} is set back in the data, and {what} cannot tell when that would happen."
            )

    @property
    def varies(self) -> bool:
        """Whether the moves depend on covariates."""
        return any(p.design is not None for name, p in self.predictors.items() if name != "initial")

    def inputs(self, records: Records) -> dict[str, Any]:
        """The steps of any cycles share the designs' distinct rows. `<name>_cycle` is their `<name>_row`."""
        inputs: dict[str, Any] = {"lengths": records.lengths, "starts": records.starts}
        extended, n_rows = records, records.n_rows
        if self.starts_in_cycle:
            cycles = self._cycles(records)
            extended, inputs[CYCLE_LENGTHS] = cycles.after(records), cycles.lengths
            inputs[CYCLE_PLACES], inputs[CYCLE_START] = np.unique(cycles.place, return_inverse=True)
        for name, predictor in self.predictors.items():
            if predictor.design is not None:
                rows = records if name == "initial" else extended
                inputs |= predictor.inputs(rows, np.append(self.needed(name, records), rows.age[n_rows:] >= 0))
                if rows is not records:
                    inputs[f"{name}_row"], inputs[f"{name}_cycle"] = np.split(inputs[f"{name}_row"], [n_rows])
        return inputs

    def _cycles(self, records: Records) -> Cycles:
        return Cycles.of_first_rows(records, self.covariates, self.periodic)

    def durations(self, records: Records) -> Array:
        """How long an episode that began at the first row has lasted at each row."""
        return records.age + 1

    def cost(self, inputs: Mapping[str, Any]) -> float:
        """The work for one row, where each state of a plain hidden Markov model counts 1."""
        return len(self.pattern)

    def _stack(
        self, name: str, values: Mapping[str, Tensor], data: Mapping[str, Tensor]
    ) -> tuple[Tensor, Tensor | None]:
        """A parameter with its distinct rows first, and each row's entry if there are several."""
        return pt.moveaxis(self.predictors[name].value(values, data, pt), -1, 0), data.get(f"{name}_row")

    def _initial(self, values: Mapping[str, Tensor], data: Mapping[str, Tensor]) -> Tensor:
        """(1 or sequences, K), unless it is stationary."""
        if self.given_initial is not None:
            return pt.as_tensor(self.given_initial)
        return self._first_rows(*self._stack("initial", values, data), data)

    @staticmethod
    def _first_rows(stack: Tensor, index: Tensor | None, data: Mapping[str, Tensor]) -> Tensor:
        return stack if index is None else stack[index[data["starts"]]]

    def guess(self, records: Records, weights: Floats, rng: np.random.Generator) -> dict[str, Any]:
        """Starting values, given each row's weight in each state."""
        if "initial" not in self.predictors:
            return {}
        counts = weights[records.starts].sum(axis=0) + 1
        return self.predictors["initial"].guess(counts / counts.sum())

    def best_moves(self, current: Floats, holding: Floats, moves: Floats) -> Floats:
        """EM's new matrix: the expected moves over the time in each state. An unvisited state keeps its row."""
        return np.divide(moves, holding[:, None], out=np.array(current), where=holding[:, None] > 1e-200)

    def derived(self, values: Mapping[str, Floats]) -> dict[str, tuple[tuple[str, ...], Array]]:
        derived = {k: v for p in self.predictors.values() for k, v in p.derived(values).items()}
        return derived | (
            {} if self.varies else {"dwell_mean": ((STATE,), self.held_constant(values, None).dwell.mean)}
        )

    def at(self, name: str, values: Mapping[str, Floats], at: pd.DataFrame | None) -> Floats:
        """A parameter for many draws, with an axis for the rows of `at` before its own, if there is an `at`."""
        predictor = self.predictors[name]
        value = predictor.at(values, at)
        return value[..., 0] if at is None else np.moveaxis(value, -1, -1 - len(predictor.base.shape))

    @property
    def structure(self) -> Hashable:
        """Whatever else the graph fixes that was learned from data."""
        return ()

    @abstractmethod
    def arrays(self, values: Mapping[str, Tensor], data: Mapping[str, Tensor]) -> list[Tensor]:
        """The arrays that `chain_kind` takes."""

    @abstractmethod
    def held_constant(self, values: Mapping[str, Floats], at: pd.DataFrame | None) -> ConstantDynamics:
        """The dynamics of many draws, with covariates held at each row of `at`."""
