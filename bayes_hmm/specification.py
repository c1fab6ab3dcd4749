"""The options of a model: checking them, and binding them to data as a process."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set, ValuesView
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arrays import Bools
from bayes_hmm.components.assembly import Assembly, Description
from bayes_hmm.components.dynamics import Dynamics, Transitions
from bayes_hmm.components.emission import Emission
from bayes_hmm.components.known import Known
from bayes_hmm.components.predictors import Setting
from bayes_hmm.components.priors import Prior
from bayes_hmm.components.process import Observed
from bayes_hmm.components.stream import Stream
from bayes_hmm.data.formulas import read_formula
from bayes_hmm.data.labels import pair_mask
from bayes_hmm.data.reader import Reader
from bayes_hmm.inference.results import check_order_by
from bayes_hmm.kernels.compiling import MAX_STATES

_MATRICES = ("transition", "generator", "jump")


@dataclass(frozen=True, repr=False, eq=False)
class Specification(ABC):
    """The options that `Model` documents. Each kind of model supplies its `_dynamics`."""

    states: int | Sequence[Any]
    emissions: Mapping[Any, Emission] | None = None
    _: KW_ONLY
    sequence: Hashable | None = None
    time: Hashable | None = None
    known: Hashable | None = None
    codes: Mapping[Any, Sequence[Any]] | None = None
    allowed: Sequence[Sequence[Any]] | None = None
    transitions: Transitions = None
    initial: Any = "estimate"
    priors: Mapping[str, Any] | None = None
    order_by: str | None = None
    exogenous: Sequence[Hashable] | None = None

    process_class: ClassVar[type[Assembly]] = Assembly

    def __post_init__(self) -> None:
        initial = self.initial
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name == "priors":
                value = {name: Prior.of(prior) for name, prior in (value or {}).items()}
            elif field.name == "emissions":
                value = dict(value) if isinstance(value, Mapping) else value or {}
            elif isinstance(value, np.ndarray | pd.Index | pd.Series):
                value = value.tolist()
            elif isinstance(value, xr.DataArray):
                value = value.values.tolist()
            elif isinstance(value, Iterator | Set | ValuesView):
                value = list(value)
            elif isinstance(value, list | dict):
                value = deepcopy(value)
            object.__setattr__(self, field.name, value)
        if not isinstance(self.emissions, dict) or not all(isinstance(e, Emission) for e in self.emissions.values()):
            raise TypeError("emissions must map each column to a family, as in {'count': bh.Poisson()}.")
        if not self.emissions and self.known is None:
            raise ValueError("A model needs emissions, or a known column that holds the states.")
        if self.known in self.emissions or (self.codes and self.known is None):
            raise ValueError("known must be a column of its own, and codes needs one.")
        if isinstance(self.initial, str) and self.initial not in ("estimate", "stationary") and "~" not in self.initial:
            raise ValueError(
                f"initial must be 'estimate', 'stationary', probabilities or a formula, not {self.initial!r}."
            )
        covariates = list(self._reader().covariates)
        if isinstance(self.exogenous, str) or not {*(self.exogenous or ())} <= {*covariates}:
            raise ValueError(f"exogenous must be a list from the covariates {covariates}, not {self.exogenous!r}.")
        self._allowed()
        self._require_state_order("initial", initial)

    def _require_state_order(self, name: str, value: Any) -> None:
        """Values are read by position, so labels that list the states in another order would mislead."""
        states = self._state_names
        axes = value.axes if isinstance(value, pd.Series | pd.DataFrame) else []
        if isinstance(value, xr.DataArray):
            axes = list(value.indexes.values())
        if any(
            set(labels) == set(states) and list(labels) != list(states)
            for labels in axes[: 2 if name in _MATRICES else 1]
        ):
            raise ValueError(f"{name} lists the states in another order than the model's, {list(states)}. Reorder it.")

    @property
    def _state_names(self) -> pd.Index:
        if isinstance(self.states, int | np.integer):
            names: pd.Index = pd.RangeIndex(max(self.states, 0))
        else:
            names = pd.Index([] if isinstance(self.states, str | float) else list(self.states))
        if not 1 <= len(names) <= MAX_STATES or not names.is_unique:
            raise ValueError(
                f"states must be a number from 1 to {MAX_STATES}, or a list of distinct names, not {self.states!r}."
            )
        return names

    def _allowed(self) -> Bools:
        states = self._state_names
        return (
            np.ones((len(states),) * 2, dtype=bool) if self.allowed is None else pair_mask(self.allowed, states, states)
        )

    def _emitting(self) -> Bools:
        return np.ones(len(self._state_names), dtype=bool)

    def _formulas(self) -> list[Any]:
        """Every option that may hold a formula."""
        moves = self.transitions.values() if isinstance(self.transitions, Mapping) else [self.transitions]
        emitted = [text for family in (self.emissions or {}).values() for text in family.formulas.values()]
        return [
            *moves,
            *emitted,
            *([self.initial] if isinstance(self.initial, str) and "~" in self.initial else []),
        ]

    def _reader(self) -> Reader:
        families = self.emissions or {}
        covariates: list[Hashable] = [
            name for text in self._formulas() if text is not None for name in read_formula(text).columns
        ]
        covariates += [name for family in families.values() for name in family.extra_columns]
        emitted = tuple(name for column, family in families.items() for name in family.columns(column))
        if both := [name for name in covariates if name in emitted]:
            raise ValueError(f"{both[0]!r} is both observed and a covariate. Use ar=, or a shifted copy of the column.")
        return Reader(emitted, tuple(dict.fromkeys(covariates)), self.sequence, self.time, self.known)

    @abstractmethod
    def _dynamics(self, setting: Setting) -> Dynamics: ...

    def arguments(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        values = {f.name: (getattr(self, f.name), f.default) for f in fields(self)}
        return {name: value for name, (value, default) in values.items() if value != default and value != {}}

    def _bind(self, data: Any, given: Mapping[str, Any] | None = None) -> tuple[Assembly, Observed | None]:
        """The model's parts with what they learn from `data`, and the data as they read them."""
        reader, states, emitting = self._reader(), self._state_names, self._emitting()
        records, partial = None, False
        if data is not None:
            records, partial = (reader.read(data), False) if given is None else reader.read_design(reader.frame(data))
            reader = replace(reader, grid=records.grid)
        known = None if self.known is None else Known(self.known, self.codes or {}, states, emitting)
        setting = Setting(states, records, emitting, given)
        streams = [Stream(column, family, setting) for column, family in (self.emissions or {}).items()]
        graph_options = {k: v for k, v in self.arguments().items() if k not in ("priors", "order_by", "exogenous")}
        description = Description((type(self), repr(graph_options)), self)
        dynamics = self._dynamics(setting)
        process = self.process_class(
            description,
            setting,
            reader,
            dynamics,
            streams,
            known,
            self.priors or {},
            self.exogenous or (),
        )
        check_order_by(process, self.order_by)
        return process, None if records is None or partial else process.observe(records)

    def _notes(self) -> list[str]:
        """What else the printed model should say."""
        return []
