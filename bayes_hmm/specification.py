"""The options of a model: checking them, and binding them to data."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayes_hmm._backend.linking import MAX_STATES
from bayes_hmm.arguments import (
    COLUMN,
    COLUMNS,
    FLAG,
    PARAMETER,
    Rule,
    dict_of,
    is_count,
    is_label,
    is_list,
    is_number,
    list_of,
    one_of,
)
from bayes_hmm.arrays import STATE, Bools
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.parts import BoundParts, Description
from bayes_hmm.data.clock_rates import learn_clocks
from bayes_hmm.data.clocks import Clocks
from bayes_hmm.data.expressions import uses_pi
from bayes_hmm.data.formulas import Formula, is_new_fit, read_formula
from bayes_hmm.data.frames import column_names
from bayes_hmm.data.ids import id_columns
from bayes_hmm.data.reader import Reader
from bayes_hmm.data.records import Records
from bayes_hmm.dynamics.base import Dynamics, Transitions, moves_named, transition_effects
from bayes_hmm.emissions.base import Emission
from bayes_hmm.emissions.known import Known
from bayes_hmm.emissions.stream import Stream
from bayes_hmm.errors import DataError
from bayes_hmm.inference.labelled_draws import check_order_by
from bayes_hmm.parameters.declared import FORMULA
from bayes_hmm.parameters.labelled import aligned, as_dict, has_labels, nested, owned, places
from bayes_hmm.parameters.options import read_priors
from bayes_hmm.parameters.predictors import BindingContext
from bayes_hmm.parameters.simplex import Simplex


def _is_pair(value: Any) -> bool:
    return is_list(value) and len(value) == 2 and all(map(is_label, value))


def _is_moves(key: Any) -> bool:
    several = isinstance(key, tuple) and len(key) > 0 and isinstance(key[0], tuple)
    return all(map(_is_pair, key)) if several else _is_pair(key)


def _is_states(value: Any) -> bool:
    if is_list(value):
        return 1 <= len(value) <= MAX_STATES and all(map(is_label, value)) and len(set(value)) == len(value)
    return is_count(value) and value <= MAX_STATES


_STATES = Rule(f"a number from 1 to {MAX_STATES}, or a list of distinct names in order", _is_states)
_INITIAL = Rule(
    "'estimate', 'stationary', probabilities or a formula",
    lambda value: FORMULA.holds(value) or one_of("estimate", "stationary").holds(value),
)
_OPTIONS = {
    "sequence": COLUMNS,
    **dict.fromkeys(("time", "known", "weights"), COLUMN),
    "codes": dict_of("a dict from values of the known column to lists of states", is_label, is_list),
    "allowed": list_of("a list of pairs of states, such as [('well', 'ill')]", _is_pair, least=0),
    "transitions": Rule("a formula such as '~ x'", FORMULA.holds)
    | dict_of("a dict of formulas by pair of states, or by tuple of pairs", _is_moves, FORMULA.holds),
    "order_by": PARAMETER,
    "ordered": FLAG,
    "exogenous": list_of("a list of covariates", is_label, least=0),
    "clocks": list_of("a list of covariates", is_label, least=0)
    | dict_of("a dict of their rates", is_label, lambda rate: is_number(rate) and np.isfinite(rate)),
}
_NOT_IN_GRAPHS = ("priors", "order_by", "ordered", "exogenous")


@dataclass(frozen=True, repr=False, eq=False)
class Specification(ABC):
    """The options that `HMM`, `HSMM` and `CTHMM` document. Each kind of model supplies its `_dynamics`."""

    states: int | Sequence[Any]
    emissions: Mapping[Any, Emission] | None = None
    _: KW_ONLY
    sequence: Hashable | Sequence[Hashable] | None = None
    time: Hashable | None = None
    known: Hashable | None = None
    codes: Mapping[Any, Sequence[Any]] | None = None
    allowed: Sequence[Sequence[Any]] | None = None
    transitions: Transitions = None
    initial: Any = "estimate"
    priors: Mapping[str, Any] | None = None
    order_by: str | None = None
    ordered: bool = False
    exogenous: Sequence[Hashable] | None = None
    clocks: Sequence[str] | Mapping[str, float] | None = None
    weights: Hashable | None = None

    bound_class: ClassVar[type[BoundParts]] = BoundParts
    _rules: ClassVar[dict[str, Rule]] = _OPTIONS

    def __post_init__(self) -> None:
        self._take_options()
        if not isinstance(self.emissions, dict) or not all(isinstance(e, Emission) for e in self.emissions.values()):
            raise TypeError("emissions must map each column to a family, as in {'count': bh.Poisson()}.")
        if not self.emissions and self.known is None:
            raise ValueError("A model needs emissions, or a known column that holds the states.")
        if self.known in self.emissions or (self.codes and self.known is None):
            raise ValueError("known must be a column of its own, and codes needs one.")
        covariates = list(self._reader().covariates)
        if not {*(self.exogenous or ())} <= {*covariates}:
            raise ValueError(f"exogenous must be a list from the covariates {covariates}, not {self.exogenous!r}.")
        in_formulas = list(dict.fromkeys(name for formula in self._read_formulas() for name in formula.columns))
        if unused := [name for name in self.clocks or () if name not in in_formulas]:
            raise ValueError(f"clocks names {unused[0]!r}, but the covariates in the formulas are {in_formulas}.")
        if self.weights is not None and self.weights in (*self._ids, self.time, self.known, *self.emissions):
            raise ValueError(f"weights must be a column of its own, and not {self.weights!r}.")
        for members in (self.codes or {}).values():
            places("codes", members, self._state_names)
        transition_effects(self.transitions, self._state_names, self._allowed())
        object.__setattr__(self, "initial", self._read_initial(self.initial))

    def _take_options(self) -> None:
        """Swap each option for a checked copy of the model's own."""
        if isinstance(self.states, set | frozenset):
            raise ValueError(f"states must be {_STATES.forms}, not a set, which has no order.")
        if isinstance(self.sequence, set | frozenset):
            raise ValueError("sequence must be a column or a list of them, not a set, which has no order.")
        for name in (field.name for field in fields(self) if field.name not in ("initial", "priors")):
            value = getattr(self, name)
            value = owned(
                as_dict(name, value) if name in ("emissions", "codes", "transitions", "dwell", "clocks") else value
            )
            if name == "states" or (name in self._rules and value is not None):
                self._rules.get(name, _STATES).check(name, value)
            object.__setattr__(self, name, {} if name == "emissions" and value is None else value)
        object.__setattr__(self, "priors", read_priors(self.priors, self._state_names))

    def _read_initial(self, given: Any) -> Any:
        """A word or a formula as it is, and probabilities as a list in the order of the states."""
        if given is None or isinstance(given, str):
            _INITIAL.check("initial", given)
            return given
        return self._first_law(given)

    def _first_law(self, given: Any) -> Any:
        law, plain = Simplex.over("initial", (STATE,), self._emitting()), nested("initial", given)
        values = aligned("initial", plain, {STATE: self._state_names})
        law.check(values := law.completed(values) if has_labels(plain) else values)
        return (
            own if isinstance(own := owned(given), list | tuple) and list(own) == values.tolist() else values.tolist()
        )

    @property
    def _ids(self) -> tuple[Hashable, ...]:
        return id_columns(self.sequence)

    @property
    def _state_names(self) -> pd.Index:
        return pd.RangeIndex(self.states) if isinstance(self.states, int | np.integer) else pd.Index(list(self.states))

    def _allowed(self) -> Bools:
        states = self._state_names
        if self.allowed is None:
            return np.ones((len(states),) * 2, dtype=bool)
        return moves_named("allowed", self.allowed, states)

    def _emitting(self) -> Bools:
        return np.ones(len(self._state_names), dtype=bool)

    def _formulas_of_dynamics(self) -> list[Any]:
        return list(self.transitions.values()) if isinstance(self.transitions, Mapping) else [self.transitions]

    def _formulas(self) -> list[Any]:
        """Every option that may hold a formula."""
        emitted = [text for family in (self.emissions or {}).values() for text in family.formulas.values()]
        return [
            *self._formulas_of_dynamics(),
            *emitted,
            *([self.initial] if isinstance(self.initial, str) and "~" in self.initial else []),
        ]

    def _read_formulas(self) -> list[Formula]:
        return [read_formula(text) for text in self._formulas() if text is not None]

    def _reader(self) -> Reader:
        families = self.emissions or {}
        covariates: list[Hashable] = [name for formula in self._read_formulas() for name in formula.columns]
        covariates += [name for family in families.values() for name in family.extra_columns]
        emitted = tuple(name for column, family in families.items() for name in family.columns(column))
        if both := [name for name in covariates if name in emitted]:
            raise ValueError(f"{both[0]!r} is both observed and a covariate. Use ar=, or a shifted copy of the column.")
        return Reader(
            emitted, tuple(dict.fromkeys(covariates)), self.sequence, self.time, self.known, weights=self.weights
        )

    def _learn_clocks(self, reader: Reader, records: Records | None) -> Clocks:
        declared = self.clocks if isinstance(self.clocks, Mapping) else dict.fromkeys(self.clocks or ())
        moving = {name for text in self._formulas_of_dynamics() if text for name in read_formula(text).columns}
        step = reader.grid.size if reader.grid is not None and reader.grid.scale == "number" else 1.0
        return learn_clocks(reader.clocks, declared, self._read_formulas(), moving, records, step)

    @abstractmethod
    def _dynamics(self, context: BindingContext) -> Dynamics: ...

    def arguments(self) -> dict[str, Any]:
        """Give the arguments that would make this model again.

        Returns
        -------
        dict
            The arguments that differ from their defaults, by name.
        """
        values = {f.name: (getattr(self, f.name), f.default) for f in fields(self)}
        return {name: value for name, (value, default) in values.items() if value != default and value != {}}

    def _bind(
        self, data: Any, given: Mapping[str, Any] | None = None, wild_in_centres: bool = False
    ) -> tuple[BoundParts, Observed | None]:
        """The model's parts with what they learn from `data`, and the data as they read them."""
        reader, states, emitting = self._reader(), self._state_names, self._emitting()
        records, partial = None, False
        if data is not None:
            self._require_no_pi(data := reader.frame(data))
            records, partial = (reader.read(data), False) if given is None else reader.read_design(data)
            reader = replace(reader, grid=records.grid)
            if self.weights is not None and given is None:
                records.column(self.weights)  # other data can do without it, but not those that are fitted
        reader = replace(reader, clocks=self._learn_clocks(reader, records))
        records = records and reader.clocks.filled(records)
        known = None if self.known is None else Known(self.known, self.codes or {}, states, emitting)
        context = BindingContext(states, records, emitting, given, wild_in_centres, reader.clocks)
        families = (self.emissions or {}).items()
        streams = [Stream(column, family.in_order(column, context), context) for column, family in families]
        graph_options = {k: v for k, v in self.arguments().items() if k not in _NOT_IN_GRAPHS}
        description = Description((type(self), repr(graph_options)), self)
        dynamics = self._dynamics(context)
        bound = self.bound_class(
            description,
            context,
            reader,
            dynamics,
            streams,
            known,
            self.priors or {},
            self.exogenous or (),
        )
        check_order_by(bound, self.order_by)
        return bound, None if records is None or partial else bound.observe(records)

    def _require_no_pi(self, frame: pd.DataFrame) -> None:
        for factor in (f for formula in self._read_formulas() for f in formula.factors if uses_pi(f.value)):
            if "pi" in column_names(frame) and is_new_fit():
                raise DataError(
                    f"In {factor.name}, pi may be the column or the number. Write `pi`, or 3.141592653589793."
                )

    def _notes(self) -> list[str]:
        """What else the printed model should say."""
        return []
