"""An emission family bound to its column: from parameters to log-densities, and from states to new values."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import STATE, Array, Bools, Floats, Ints
from bayes_hmm.data.formulas import read_formula
from bayes_hmm.data.records import Records
from bayes_hmm.emissions.base import Emission
from bayes_hmm.emissions.families import Normal, normal_parabola
from bayes_hmm.errors import DataError
from bayes_hmm.kernels.autoregression import recur
from bayes_hmm.likelihood.distinct_values import parabolas, take_rows
from bayes_hmm.parameters.base import Parameter, number_free
from bayes_hmm.parameters.predictors import BindingContext, Predictor, Terms, identifier
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.parameters.roles import Sample


class Stream:
    """Values `y` are in the order of the records, with NaN where they are missing.

    Under autoregression a row whose lags are not all observed is conditioned on: it serves as a lag of later
    rows, but has no density of its own.
    """

    def __init__(self, column: Hashable, family: Emission, context: BindingContext) -> None:
        self.column = column
        self.name = name = identifier("_".join(map(str, column)) if isinstance(column, tuple) else column)
        self.family = family = family.learn(column, name, context)
        self._emitting = context.emitting
        needed, sample, self.centre = None, Sample(family.placeholder(column)), 0.0
        if context.records is not None and context.given is None:
            y = family.read(context.records, column)
            needed = self.scored(context.records, y)
            if not needed.any():
                raise DataError(
                    f"Column {column!r} has no usable values, so its emission cannot be fitted. Leave it out."
                )
            sample = Sample(self.summarised(context.records, y)[needed])
            self.centre = float((sample.y if context.wild_in_centres else sample.tame).mean()) if family.ar else 0.0
        elif context.records is not None:
            needed = (
                np.ones(context.records.n_rows, dtype=bool)
                if context.records.order is None
                else context.records.order >= 0
            )
        parameters = family.parameters(name, sample, context)
        if family.ar:
            parameters["mu"] = self._intercept(parameters["mu"])
        self.predictors = {
            key: Predictor(
                parameter,
                [Terms(read_formula(family.formulas[key]))] if key in family.formulas else [],
                context,
                needed,
                centred=key == "mu" and family.ar > 0 and parameter.size > 0,
            )
            for key, parameter in parameters.items()
        }
        self.parameters = [p for predictor in self.predictors.values() for p in predictor.parameters]
        self.coords = family.coords(name) | {k: v for p in self.predictors.values() for k, v in p.coords.items()}
        if family.ar:
            self._add_lags()

    def _intercept(self, mu: Parameter) -> Parameter:
        """Lags are measured from the column's mean, unless a fixed or shared intercept must be the one at lags of 0."""
        if (mu.slots >= 0)[self._emitting if mu.dims else ...].all() and (mu.dims or "ar" in self.family.shared):
            return mu
        *_, scale = numbers = mu.prior.numbers
        wide, self.centre = numbers[scale] + abs(self.centre), 0.0
        return replace(mu, prior=replace(mu.prior, numbers={**numbers, scale: wide}))

    def _add_lags(self) -> None:
        applies = np.array(True) if "ar" in self.family.shared else self._emitting
        slots = number_free(np.repeat(applies[..., None], self.family.ar, axis=-1))
        dims = (*[STATE] * applies.ndim, f"{self.name}_lag")
        self.coords[dims[-1]] = range(1, self.family.ar + 1)
        self.parameters.append(Parameter(f"{self.name}_ar", dims, slots, Prior("Normal", {"mu": 0.0, "sigma": 0.7})))

    def summarised(self, records: Records, y: Floats) -> Floats:
        return self.family.summarised(y, self.family.extras(records, y))

    def lags(self, records: Records, y: Floats) -> Floats:
        lags = np.arange(1, self.family.ar + 1)
        return np.where(records.age[:, None] >= lags, y[np.maximum(np.arange(len(y))[:, None] - lags, 0)], np.nan)

    def scored(self, records: Records, y: Floats) -> Bools:
        """The rows that have a density."""
        seen = ~np.isnan(y) if y.ndim == 1 else ~np.isnan(y).all(axis=1)
        return seen & ~np.isnan(self.lags(records, y)).any(axis=1) if self.family.ar else seen  # type: ignore[no-any-return]

    def design_inputs(self, records: Records, y: Floats, new: Bools | None) -> dict[str, Any]:
        """The inputs that a replicate shares with its original. They must also serve the rows that are `new`."""
        if not (self.family.formulas or self.family.extra_names):
            return {}
        needed = self.scored(records, y) | (False if new is None else new)
        extras = self.family.extras(records, y) if new is None else self.family.extras_for_draws(records, y, new)
        inputs = {f"{self.name}_{key}_data": extra for key, extra in extras.items()}
        return inputs | {k: v for p in self.predictors.values() for k, v in p.inputs(records, needed).items()}

    def value_inputs(self, records: Records, y: Floats, design: Mapping[str, Array]) -> dict[str, Array]:
        """`design` holds the `design_inputs`."""
        scored, family = self.scored(records, y), self.family
        filled = y if y.ndim > 1 or scored.all() else np.where(scored, y, family.support.example)
        inputs = {}
        if self._tabulated:
            codes, firsts = _distinct_rows([np.where(scored, y, np.inf), *(design[name] for name in self._by_row)])
            inputs = {f"{self.name}_code": codes} | {f"{name}_of_code": design[name][firsts] for name in self._by_row}
            filled, scored = filled[firsts], scored[firsts]
        inputs |= {f"{self.name}_values": filled, f"{self.name}_scored": scored}
        inputs |= {f"{self.name}_{key}_data": extra for key, extra in family.value_extras(y).items()}
        if family.ar:
            inputs[f"{self.name}_lags"] = np.nan_to_num(self.lags(records, y) - self.centre).T
        return inputs

    @property
    def _tabulated(self) -> bool:
        """Whether the density is computed once for each distinct value and design."""
        return bool(self.family.support.discrete) and len(self.family.columns(self.column)) == 1

    @property
    def _by_row(self) -> list[str]:
        """The design inputs that have an entry for each row."""
        extras = [f"{self.name}_{key}_data" for key in self.family.extra_names]
        return extras + [f"{p.name}_row" for p in self.predictors.values() if p.design is not None]

    def _by_state(self, value: Tensor, dims: tuple[str, ...]) -> Tensor:
        if dims[:1] != (STATE,):
            return value[None]
        return value if self._emitting.all() else value[np.flatnonzero(self._emitting)]

    def _on_design(self, key: str, values: Mapping[str, Tensor], data: Mapping[str, Tensor]) -> Tensor:
        """A parameter as (1 or distinct rows of its design, 1 or emitting states, ...)."""
        predictor = self.predictors[key]
        return pt.moveaxis(self._by_state(predictor.value(values, data, pt), predictor.base.dims), -1, 0)

    def _arguments(
        self, values: Mapping[str, Tensor], data: Mapping[str, Tensor], lags: bool = True
    ) -> dict[str, Tensor]:
        """The distribution's arguments, each (1 or rows, 1 or emitting states, ...)."""
        arguments = {key: data[f"{self.name}_{key}_data"][:, None] for key in self.family.extra_names}
        for key, predictor in self.predictors.items():
            value = self._on_design(key, values, data)
            arguments[key] = value if predictor.design is None else take_rows(value, data[f"{predictor.name}_row"])
        if self.family.ar and lags:
            ar = self._by_state(values[f"{self.name}_ar"], self.parameters[-1].dims)
            for lag in range(self.family.ar):
                arguments["mu"] = arguments["mu"] + data[f"{self.name}_lags"][lag][:, None] * ar[:, lag]
        return arguments

    def _for_all_states(self, table: Tensor) -> Tensor:
        if self._emitting.all() and table.type.shape[1] != 1:
            return table
        full = pt.zeros((table.shape[0], len(self._emitting)))
        return full[:, np.flatnonzero(self._emitting)].set(table)

    def log_density(self, values: Mapping[str, Tensor], data: Mapping[str, Tensor]) -> Tensor:
        """(rows, states), with 0 for a row that is not scored and for a state that emits nothing."""
        if type(self.family) is Normal and len(self._by_row) == 1 and not self.family.ar:
            tables = normal_parabola(*(self._on_design(key, values, data) for key in ("mu", "sigma")))
            rows = (data[name] for name in (f"{self.name}_values", f"{self.name}_scored", *self._by_row))
            return self._for_all_states(parabolas(tables, *rows))
        if self._tabulated:
            data = {**data, **{name: data[f"{name}_of_code"] for name in self._by_row}}
        extras = {key: data[f"{self.name}_{key}_data"] for key in self.family.value_names}
        table = self.family.logp(data[f"{self.name}_values"][:, None], **self._arguments(values, data), **extras)
        table = self._for_all_states(pt.where(data[f"{self.name}_scored"][:, None], table, 0.0))
        return take_rows(table, data[f"{self.name}_code"]) if self._tabulated else table

    def cdf(self, values: Mapping[str, Tensor], data: Mapping[str, Tensor], y: Tensor) -> Tensor:
        """P(Y <= y) as (rows, states)."""
        return self._for_all_states(self.family.cdf(y[:, None], **self._arguments(values, data)))

    def draw(self, values: Mapping[str, Tensor], data: Mapping[str, Tensor], rows: Tensor, states: Tensor) -> Tensor:
        """A value for each of `rows` in its state, still without its lag terms."""
        if not self._emitting.all():
            states = pt.as_tensor(np.maximum(np.cumsum(self._emitting) - 1, 0))[states]
        chosen = {}
        for key, value in self._arguments(values, data, lags=False).items():
            columns = pt.zeros_like(states) if value.type.shape[1] == 1 else states
            chosen[key] = value[0][columns] if value.type.shape[0] == 1 else value[rows, columns]
        return self.family.draw(**chosen).astype("float64")

    def merge(
        self, draw: Mapping[str, Floats], records: Records, y: Floats, drawn: Floats, new: Bools, path: Ints
    ) -> Floats:
        """`y` with drawn values at the `new` rows. What is missing in part of a row stays missing."""
        merged = np.where(new if y.ndim == 1 else new[:, None], drawn, y)
        if y.ndim > 1:
            merged[np.isnan(y) & ~np.isnan(y).all(axis=1, keepdims=True)] = np.nan
        if self.family.ar:
            ar = np.broadcast_to(draw[f"{self.name}_ar"], (len(self._emitting), self.family.ar))
            unseen = np.isnan(merged)  # the series goes on through a gap, and later values follow from it
            merged = recur(
                np.where(unseen, drawn, merged), new | unseen, records.age, path, np.nan_to_num(ar), self.centre
            )
            merged[unseen] = np.nan
        if not self._emitting.all():
            merged[new & ~self._emitting[path]] = np.nan
        return merged

    def check_history(self, records: Records, y: Floats, first_new: Ints) -> None:
        """Refuse to forecast from lags that were not observed."""
        for row in first_new[np.isnan(self.lags(records, y)[first_new]).any(axis=1)][:1] if self.family.ar else ():
            raise DataError(
                f"A forecast of {self.column!r} needs its last {self.family.ar} values, up to "
                f"{records.describe(row - 1)}. End the history at observed values, and forecast more steps."
            )

    def at(self, key: str, values: Mapping[str, Floats], covariates: pd.DataFrame) -> Floats:
        """A parameter of many draws at each row of `covariates`, which is the last axis."""
        value = self.predictors[key].at(values, covariates)
        return value - self._lag_offset(values, value.ndim) if key == "mu" and self.centre else value

    def _lag_offset(self, values: Mapping[str, Floats], ndim: int) -> Floats:
        """How far the intercept at lags of 0 lies below the one that is sampled."""
        total = values[f"{self.name}_ar"].sum(axis=-1)
        return self.centre * total.reshape(*total.shape, *[1] * (ndim - total.ndim))  # type: ignore[no-any-return]

    def derived(self, values: Mapping[str, Floats]) -> dict[str, tuple[tuple[str, ...], Array]]:
        derived = {k: v for p in self.predictors.values() for k, v in p.derived(values).items()}
        if self.centre:
            dims, typical = derived[f"{self.name}_mu"]
            derived[f"{self.name}_mu"] = dims, typical - self._lag_offset(values, typical.ndim)
        return derived


def _distinct_rows(columns: list[Array]) -> tuple[Ints, Ints]:
    """Each row's number among the distinct rows of these columns, and one row of each kind."""
    codes, distinct = pd.factorize(columns[0])
    for column in columns[1:]:
        own, levels = pd.factorize(column, use_na_sentinel=False)
        codes, distinct = pd.factorize(codes * len(levels) + own)
    rows = np.empty(len(distinct), dtype=np.int64)
    rows[codes] = np.arange(len(codes))
    return codes, rows
