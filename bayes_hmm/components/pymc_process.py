"""The process behind a hidden-chain distribution in a user's own PyMC model."""

from collections.abc import Hashable, Mapping
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, ancestors, clone_replace

from bayes_hmm.arrays import SEQUENCE, Array, Bools, Floats, Ints
from bayes_hmm.chains.base import Chain
from bayes_hmm.chains.kinetics import Kinetics
from bayes_hmm.components.process import Observed, Process, Values
from bayes_hmm.data.frames import to_frame
from bayes_hmm.data.records import Records, read_records
from bayes_hmm.errors import DataError
from bayes_hmm.likelihood.distributions import emitted, log_emissions
from bayes_hmm.likelihood.functions import evaluate, interpreted, jitted, sampler
from bayes_hmm.likelihood.lowering import Tensor

_VALUE = "observed value"


class PymcProcess(Process):
    """New data are observed values, as an array or a frame; a frame may have a `sequence` column.

    A dict may also hold `lengths`, any of the distribution's `times`, `index` and `exact`, and the model's
    `pm.Data` by name. What it leaves out keeps its fitted value.
    """

    options: dict[str, Any]

    def __init__(self, model: pm.Model, rv: Tensor, states: pd.Index) -> None:
        self.states, self.priors, self._form = states, {}, rv.owner.op.form
        arrays, components = rv.owner.op.split(rv.owner.inputs)
        value = np.asarray(evaluate(model.rvs_to_values[rv]), dtype=float)
        self._rank, self._fields = value.ndim, [field.name for field in fields(self._form.chain)]
        self._free = [free for free in model.free_RVs if free in set(ancestors([rv]))]
        self.variables = [free.name for free in self._free]

        self._data = {_VALUE: pt.tensor(shape=(None, *value.shape[1:]))}
        components = [change_dist_size(c, (self._data[_VALUE].shape[0], len(states))) for c in components]

        # Data become inputs: the distribution's own arrays under their names, and whatever else has a row each.
        named = {
            name: a
            for name, a in zip(self._fields, arrays, strict=True)
            if name in ("lengths", "times", "index", "exact")
        }
        named = {name: a for name, a in named.items() if not set(ancestors([a])) & set(self._free)}
        for i, leaf in enumerate(ancestors([*arrays, *components], blockers=[*self._free, *named.values()])):
            if isinstance(leaf, SharedVariable) and leaf in model.data_vars:
                named[leaf.name] = leaf
            elif isinstance(leaf, Constant) and np.shape(leaf.data)[:1] == (len(value),) and len(value) > len(states):
                named[f"unnamed array {i}"] = leaf
        self._fitted = {name: np.array(evaluate(tensor)) for name, tensor in named.items()} | {_VALUE: value}
        self._by_row = [name for name, v in self._fitted.items() if v.shape[:1] == (len(value),) and name != "lengths"]
        for name, tensor in named.items():
            resizable = name in self._by_row or name == "lengths"
            self._data[name] = tensor.type.clone(shape=(None, *tensor.type.shape[1:]))() if resizable else tensor.type()
        self._values = [free.type() for free in self._free]
        replacements = dict(zip(self._free, self._values, strict=True)) | {
            t: self._data[name] for name, t in named.items()
        }
        graph = clone_replace([*arrays, *components], replacements, rebuild_strict=False)
        self._arrays, self._components = graph[: len(arrays)], graph[len(arrays) :]

        self.emitted = [rv.name] if value.ndim == 1 else [f"{rv.name}_{i}" for i in range(value.shape[1])]
        univariate = all(component.ndim == 2 for component in components)
        self.discrete = [n for n, c in zip(self.emitted, components, strict=False) if univariate and "int" in c.dtype]
        self.continuous = [name for name in self.emitted if univariate and name not in self.discrete]
        self._name = rv.name

    @property
    def _inputs(self) -> list[Tensor]:
        return [*self._values, *self._data.values()]

    def _arguments(self, draw: Values, observed: Observed) -> list[Array]:
        values = [np.asarray(draw[free.name], dtype=free.dtype) for free in self._free]
        return [*values, *(observed.inputs[name] for name in self._data)]

    @property
    def fitted(self) -> Observed:
        return self.read({self._name: self._fitted[_VALUE]})

    def read(self, data: Any) -> Observed:
        given = {}
        if isinstance(data, Mapping):
            given = {name: data[name] for name in self._fitted if name in data}
            data = data[self._name] if self._name in data else {k: v for k, v in data.items() if k not in given}
        frame = to_frame(data, self.emitted)
        lengths = given.get(
            "lengths", self._fitted["lengths"] if len(frame) == len(self._fitted[_VALUE]) else [len(frame)]
        )
        if SEQUENCE not in frame:
            if np.sum(lengths) != len(frame) or np.min(lengths) < 1:
                raise DataError(f"lengths must be positive and sum to the {len(frame)} rows.")
            frame = frame.assign(**{SEQUENCE: np.repeat(np.arange(len(lengths)), lengths)})
        records = read_records(frame, self.emitted, SEQUENCE)
        inputs = self._fitted | {name: frame[name].to_numpy() for name in self._by_row if name in frame} | given
        for name in self._by_row[:-1]:
            if len(inputs[name]) != records.n_rows:
                raise DataError(
                    f"The model has {name!r} for {len(inputs[name])} rows, but these data have {records.n_rows}. "
                    "Hold it in a pm.Data, and pass its new value in a dict beside the observations."
                )
            inputs[name] = np.asarray(inputs[name])[records.order]
        inputs = {k: np.array(v, dtype=self._fitted[k].dtype, order="C") for k, v in inputs.items()}
        values = {name: records.numbers(name) for name in self.emitted}
        return self.with_values(Observed(records, {}, inputs | {"lengths": records.lengths}), values)

    def with_values(self, observed: Observed, values: dict[Hashable, Floats]) -> Observed:
        value = np.column_stack(list(values.values())) if self._rank == 2 else np.array(values[self._name])
        return Observed(observed.records, values, observed.inputs | {_VALUE: value})

    @cached_property
    def _evaluate(self) -> Any:
        log_emission = log_emissions(self._components, self._data[_VALUE])
        return jitted(self._inputs, [log_emission, *self._arrays], checks=True)[0]

    def evaluate(self, draw: Values, observed: Observed) -> tuple[Chain, Floats]:
        log_emission, *arrays = self._evaluate(*self._arguments(draw, observed))
        return self._form.chain(*arrays), log_emission

    @cached_property
    def _emit(self) -> Any:
        path = pt.lvector()
        return sampler([*self._inputs, path], [emitted(self._components, path, True).astype("float64")])

    def emit(
        self, draw: Values, observed: Observed, path: Ints, new: Bools | None, rng: np.random.Generator
    ) -> dict[Hashable, Floats]:
        [drawn] = self._emit(rng, *self._arguments(draw, observed), path)
        pairs = zip(observed.values.items(), drawn.T, strict=True)
        return {name: np.where(~np.isnan(y) if new is None else new, column, y) for (name, y), column in pairs}

    @cached_property
    def _cdfs(self) -> list[Any]:
        y = pt.dvector()
        return [interpreted([*self._inputs, y], [pt.exp(pm.logcdf(c, y[:, None]))]) for c in self._components]

    def cdf(self, draw: Values, observed: Observed, column: Hashable, y: Floats) -> Floats:
        return self._cdfs[self.emitted.index(column)](*self._arguments(draw, observed), y)[0]  # type: ignore[no-any-return]

    def extend(self, observed: Observed, steps: int | None, future: Any) -> tuple[Observed, Ints]:
        """`future` is a dict with the coming rows of each array that has a row each: for all sequences, or for each in turn."""
        records, coming = (
            observed.records,
            {name: np.asarray(v) for name, v in dict({} if future is None else future).items()},
        )
        steps = steps or min(map(len, coming.values()), default=0)
        if not isinstance(steps, int | np.integer) or steps < 1:
            raise ValueError(f"steps must be a whole number from 1, not {steps!r}.")
        n_sequences = len(records.lengths)
        at = np.repeat(np.cumsum(records.lengths), steps)
        coming = {
            "exact": np.zeros(steps, dtype=bool),
            _VALUE: np.full((steps, *observed.inputs[_VALUE].shape[1:]), np.nan),
        } | coming
        data = dict(observed.inputs) | {"lengths": records.lengths + steps}
        for name in self._by_row:
            if len(coming.get(name, ())) not in (steps, len(at)):
                raise DataError(
                    f"A forecast needs {steps} coming rows of {name!r}: hold it in a pm.Data, and pass them in future=."
                )
            data[name] = np.insert(data[name], at, np.resize(coming[name], (len(at), *data[name].shape[1:])), axis=0)
        extended = self.read({self._name: data.pop(_VALUE)} | data)
        if "edges" in self._fields and self._fitted_end_is_complete:
            raise DataError("With end='complete' the last episode ends with the data, so there is nothing to continue.")
        return extended, (at + np.arange(len(at))).reshape(n_sequences, steps)

    @property
    def _fitted_end_is_complete(self) -> bool:
        return bool(evaluate(self._arrays[self._fields.index("edges")])[1])

    def template(self, n: Any, like: Any) -> tuple[Observed, Bools | None]:
        if like is not None:
            return self.read(like), None
        lengths = np.atleast_1d(n)
        blank = np.full((lengths.sum(), *self._fitted[_VALUE].shape[1:]), np.nan)
        return self.read({self._name: blank, "lengths": lengths}), np.ones(len(blank), dtype=bool)

    def columns(self, values: Mapping[Hashable, Floats]) -> dict[Hashable, Array]:
        return {k: y.astype(np.int64) if k in self.discrete and not np.isnan(y).any() else y for k, y in values.items()}

    def table(self, observed: Observed) -> pd.DataFrame:
        records: Records = observed.records
        design = {name: v for name in self._by_row[:-1] if (v := observed.inputs[name]).ndim == 1}
        columns = {SEQUENCE: records.sequences[records.sequence_of_row]} | design | self.columns(observed.values)
        return pd.DataFrame({name: v[records.positions] for name, v in columns.items()}, records.frame.index)

    @cached_property
    def _dynamics(self) -> Any:
        return jitted(self._inputs, self._arrays)[0]

    def kinetics(self, values: Values, at: pd.DataFrame | None) -> Kinetics:
        """Where the dynamics are a stack, `at` picks entries of it by a column `index`."""
        fitted, lead = self.fitted, next((v.shape[:2] for v in values.values()), (1, 1))
        names = [name for name in ("transition", "generator", "jump", "logit_hazard") if name in self._fields]
        stacks: dict[str, list[Floats]] = {name: [] for name in names}
        for i in np.ndindex(lead):
            draw = {name: v[(*i, ...)] for name, v in values.items()}
            arrays = dict(zip(self._fields, self._dynamics(*self._arguments(draw, fitted)), strict=True))
            if len(arrays.get("ages", ())):  # a state's last column in use holds for all later ages
                used = np.minimum(np.arange(arrays["logit_hazard"].shape[-1]), arrays["ages"][:, None] - 1)
                arrays["logit_hazard"] = np.take_along_axis(arrays["logit_hazard"], used[None], axis=-1)
            for name in names:
                stack = arrays[name]
                if len(stack) > 1 and (at is None or "index" not in at):
                    raise ValueError(f"{name} is a stack, so say which of its entries to hold: at={{'index': 0}}, say.")
                stacks[name].append(stack[0] if at is None else stack[at["index"].to_numpy() * (len(stack) > 1)])
        make = {"transition": Kinetics.of_transition, "generator": Kinetics.of_generator, "jump": Kinetics.of_episodes}
        return make[names[0]](*(np.reshape(stack, lead + stack[0].shape) for stack in stacks.values()))  # type: ignore[operator]
