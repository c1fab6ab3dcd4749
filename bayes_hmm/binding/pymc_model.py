"""A hidden-chain distribution in a user's own PyMC model, as a bound model."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from bayes_hmm._backend.compiled import interpreted, jitted, sampler
from bayes_hmm._backend.lowering import Tensor, in_double
from bayes_hmm.arrays import SEQUENCE, Array, Bools, Floats, Ints
from bayes_hmm.binding.base import BoundModel, Observed, Values
from bayes_hmm.binding.lags import Lag
from bayes_hmm.binding.pymc_graph import VALUE, ChainGraph
from bayes_hmm.chains.base import HiddenChain
from bayes_hmm.chains.constant import ConstantDynamics
from bayes_hmm.data.frames import aligned, as_dataset, detached, to_frame
from bayes_hmm.data.records import read_records, require_lengths
from bayes_hmm.errors import DataError
from bayes_hmm.likelihood.distributions import emitted, log_emissions

_MOST_PASSES = 2000
_PASS_IT = "Hold it in a pm.Data, and pass its new value in a dict beside the observations."


def _has_exact(observed: Observed) -> bool:
    return any(np.any(observed.inputs.get(name, False)) for name in ("exact", "recorded"))


class BoundPymcModel(BoundModel):
    """New data are observed values, as an array or a frame; a frame may have a `sequence` column.

    A dict may also hold `lengths`, any of the distribution's `times`, `index`, `exact` and `recorded`, and the model's
    `pm.Data` by name. What it leaves out keeps its fitted value.

    `endogenous` names the data that were found to be made from the observations. Those that are lags follow any others.
    """

    options: dict[str, Any]

    def __init__(
        self, graph: ChainGraph, rv: Tensor, states: pd.Index, lags: list[Lag], obstacles: dict[str, str]
    ) -> None:
        self._graph = graph
        self.states, self.priors, self.variables = states, {}, [free.name for free in graph.free]
        self._fitted, self._by_row = graph.fitted | {VALUE: graph.fitted[VALUE].copy()}, graph.by_row
        self._lags, self._obstacles = lags, obstacles
        self.endogenous = [*(lag.name for lag in self._lags), *self._obstacles]
        value, components = graph.fitted[VALUE], graph.components
        self.emitted = [rv.name] if value.ndim == 1 else [f"{rv.name}_{i}" for i in range(value.shape[1])]
        univariate = all(component.ndim == 2 for component in components)
        self.discrete = [n for n, c in zip(self.emitted, components, strict=False) if univariate and "int" in c.dtype]
        self.continuous = [name for name in self.emitted if univariate and name not in self.discrete]
        self._name = rv.name

    @property
    def fitted(self) -> Observed:
        return self.read({self._name: self._fitted[VALUE]})

    def read(self, data: Any) -> Observed:
        given: dict[str, Any] = {}
        data = as_dataset(data, self.emitted)
        self._require_one_table(data)
        if isinstance(data, Mapping):
            by_row = (self._name, *self.emitted, SEQUENCE, *self._by_row)
            data = dict(data) | aligned({name: data[name] for name in by_row if name in data})
            given = {name: data[name] for name in (*self._fitted, SEQUENCE) if name in data}
            data = data[self._name] if self._name in data else {k: v for k, v in data.items() if k not in given}
        frame = detached(to_frame(data, self.emitted), [*self.emitted, SEQUENCE])
        if SEQUENCE in given:
            ids = to_frame({self._name: frame.index.to_numpy(), SEQUENCE: given.pop(SEQUENCE)}, ())[SEQUENCE]
            frame[SEQUENCE] = ids.array
        lengths = given.get(
            "lengths", self._fitted["lengths"] if len(frame) == len(self._fitted[VALUE]) else [len(frame)]
        )
        if SEQUENCE not in frame:
            if np.sum(lengths) != len(frame) or np.min(lengths) < 1:
                raise DataError(f"lengths must be positive and sum to the {len(frame)} rows.")
            frame = frame.assign(**{SEQUENCE: np.repeat(np.arange(len(lengths)), lengths)})
        records = read_records(frame, self.emitted, SEQUENCE)
        given = {name: frame[name].to_numpy() for name in self._by_row if name in frame} | given
        values = {name: records.numbers(name) for name in self.emitted}
        inputs = self._fitted | given | {VALUE: self._joined(values), "lengths": records.lengths}
        is_fitted = np.array_equal(inputs[VALUE], self._fitted[VALUE], equal_nan=True)
        for name in self.endogenous:
            # An array of nothing but the observations themselves is filled in by `with_values`.
            if sum(lag.name == name and lag.steps == 0 for lag in self._lags) == self._fitted[name][0].size:
                if len(inputs[name]) != records.n_rows:
                    inputs[name] = self._filler(name, records.n_rows)
            elif name not in given and not is_fitted:
                raise DataError(f"{name!r} is made from the observations, so new ones need it too. {_PASS_IT}")
        for name in self._by_row:
            if len(inputs[name]) != records.n_rows:
                raise DataError(
                    f"The model has {name!r} for {len(inputs[name])} rows, but these data have {records.n_rows}. "
                    + _PASS_IT
                )
            inputs[name] = np.asarray(inputs[name])[records.order]
        inputs = {k: np.array(v, dtype=self._fitted[k].dtype, order="C") for k, v in inputs.items()}
        return self.with_values(Observed(records, {}, inputs), values)

    def _require_one_table(self, data: Any) -> None:
        if isinstance(data, xr.Dataset):
            for name in {self._name, *self.emitted} & set(data):
                if data[name].squeeze().ndim > (self._fitted[VALUE].ndim if name == self._name else 1):
                    raise DataError(
                        f"{name!r} has the dimensions {data[name].dims}, so it is several series. Join them end to "
                        "end, and pass their lengths beside them."
                    )
        elif isinstance(data, Mapping):
            names = [self._name, *(name for name in self._fitted if name != VALUE)]
            if unknown := [name for name in data if name not in (*names, *self.emitted, SEQUENCE)]:
                raise DataError(f"The data have {unknown[0]!r}, but the model's arrays are {names}.")

    def _filler(self, name: str, n_rows: int) -> Array:
        return np.repeat(self._fitted[name][:1], n_rows, axis=0)

    def _joined(self, values: dict[Hashable, Floats]) -> Floats:
        return np.column_stack(list(values.values())) if self._fitted[VALUE].ndim == 2 else np.array(values[self._name])

    def with_values(self, observed: Observed, values: dict[Hashable, Floats]) -> Observed:
        inputs = observed.inputs | {VALUE: self._joined(values)}
        for lag in self._lags:
            inputs[lag.name] = lag.refreshed(inputs[lag.name], inputs[VALUE], observed.records.age)
        return replace(observed, values=values, inputs=inputs)

    @cached_property
    @in_double
    def _evaluate(self) -> Any:
        log_emission = log_emissions(self._graph.components, self._graph.data[VALUE])
        return jitted(self._graph.inputs, [log_emission, *self._graph.arrays], checks=True)

    def evaluate(self, draw: Values, observed: Observed) -> tuple[HiddenChain, Floats]:
        log_emission, *arrays = self._evaluate(*self._graph.arguments(draw, observed))
        return self._graph.chain_kind.chain(*arrays), log_emission

    @cached_property
    @in_double
    def _emit(self) -> Any:
        path = pt.lvector()
        return sampler([*self._graph.inputs, path], [emitted(self._graph.components, path, True).astype("float64")])

    def emit(
        self, draw: Values, observed: Observed, path: Ints, new: Bools | None, rng: np.random.Generator
    ) -> dict[Hashable, Floats]:
        """With lags, all rows are drawn again from the same random numbers until they agree with their own lags.

        A row depends only on earlier ones, so that is the record which drawing row by row would give.
        """
        self._require_simulable()
        seed, current = rng.integers(2**63), observed
        for _ in range(_MOST_PASSES):
            [drawn] = self._emit(np.random.default_rng(seed), *self._graph.arguments(draw, current), path)
            pairs = zip(observed.values.items(), drawn.T, strict=True)
            values = {name: np.where(~np.isnan(y) if new is None else new, column, y) for (name, y), column in pairs}
            if not self._lags:
                return values
            before, current = current.inputs[VALUE], self.with_values(observed, values)
            if np.allclose(current.inputs[VALUE], before, rtol=1e-12, atol=1e-9 * drawn.std(axis=0), equal_nan=True):
                return values
        raise DataError(
            f"{self._lags[0].name!r} is a lag of the observations, and simulated values did not settle in "
            f"{_MOST_PASSES:,} passes. Simulate fewer rows at a time."
        )

    def _require_simulable(self) -> None:
        for name, obstacle in self._obstacles.items():
            raise DataError(
                f"{name!r} is made from the observations, {obstacle}, so checks, simulations and forecasts would be "
                "wrong. Hold the observations or their plain lags in a pm.Data, transform them inside the model, and "
                f"use them only in the emission. If it is not made from them, give from_pymc exogenous=[{name!r}]."
            )

    def replicate(
        self,
        draw: Values,
        observed: Observed,
        rng: np.random.Generator,
        *,
        chain: HiddenChain | None = None,
        new: Bools | None = None,
    ) -> tuple[Observed, Ints]:
        """Exact times are outcomes, so a replicate that keeps them is drawn given who died, and when."""
        if not _has_exact(observed):
            return super().replicate(draw, observed, rng, chain=chain, new=new)
        (chain, log_emission), exact = self.evaluate(draw, observed), observed.inputs["exact"]
        possible = log_emission > -np.inf
        final = possible[exact].any(axis=0)
        if "recorded" in observed.inputs:
            allowed = np.where(exact[:, None], possible, possible[~exact].any(axis=0))
        elif possible[~exact][:, final].any():
            raise DataError(
                "Replicates under exact= need states that are possible at the exact rows and at no others, such as "
                "death. Add a stream that says so at every row: pm.Bernoulli.dist([0, 0, 1]), say."
            )
        else:
            allowed = exact[:, None] == final
        path = chain.sample(np.where(allowed, 0.0, -np.inf), rng)
        return self.with_values(observed, self.emit(draw, observed, path, new, rng)), path

    @cached_property
    @in_double
    def _cdfs(self) -> list[Any]:
        y = pt.dvector()
        return [
            interpreted([*self._graph.inputs, y], [pt.exp(pm.logcdf(c, y[:, None]))]) for c in self._graph.components
        ]

    def cdf(self, draw: Values, observed: Observed, column: Hashable, y: Floats) -> Floats:
        return self._cdfs[self.emitted.index(column)](*self._graph.arguments(draw, observed), y)[0]  # type: ignore[no-any-return]

    def extend(self, observed: Observed, steps: int | None, future: Any) -> tuple[Observed, Ints]:
        """`future` is a dict of coming rows, for each array with a row each: for all sequences, or each in turn."""
        self._require_simulable()
        if self._graph.complete_end:
            raise DataError("With end='complete' the last episode ends with the data, so there is nothing to continue.")
        records = observed.records
        if future is not None and not hasattr(future, "keys"):
            raise ValueError(f"future must be a dict or a frame with the coming rows of {self._by_row}.")
        given = {name: np.asarray(v) for name, v in aligned(dict({} if future is None else future)).items()}
        if single := [name for name, v in given.items() if not v.ndim]:
            raise DataError(f"future needs a list of the coming values of {single[0]!r}, one for each step.")
        if unknown := [name for name in given if name not in self._by_row]:
            raise DataError(f"future has {unknown}, but the model's arrays with a row each are {self._by_row}.")
        steps = min(map(len, given.values()), default=None) if steps is None else steps
        if not isinstance(steps, int | np.integer) or steps < 1:
            raise ValueError(f"steps must be a whole number from 1, not {steps!r}.")
        to_go = records.lengths[records.sequence_of_row] - records.age
        for lag in self._lags:
            needed = observed.values[self.emitted[lag.source]][to_go <= lag.steps]
            if np.isnan(needed).any() or records.lengths.min() < lag.steps:
                raise DataError(
                    f"{lag.name!r} is a lag, so the last {lag.steps} rows of each sequence must be observed."
                )
        undated = {"exact": np.zeros(steps, dtype=bool), "recorded": np.zeros((steps, len(self.states)), dtype=bool)}
        coming = undated | self._blank(steps) | given
        at = np.repeat(np.cumsum(records.lengths), steps)
        data = observed.inputs | {"lengths": records.lengths + steps}
        for name in (*self._by_row, VALUE):
            if len(coming.get(name, ())) not in (steps, len(at)):
                raise DataError(
                    f"A forecast needs {steps} coming rows of {name!r}: hold it in a pm.Data, and pass them in future=."
                )
            data[name] = np.insert(data[name], at, np.resize(coming[name], (len(at), *data[name].shape[1:])), axis=0)
        return self.read({self._name: data.pop(VALUE)} | data), (at + np.arange(len(at))).reshape(-1, steps)

    def _blank(self, n_rows: int) -> dict[str, Array]:
        """Missing observations, and a start for the arrays that hold nothing but their lags."""
        names = [lag.name for lag in self._lags]
        lagged = {name: self._filler(name, n_rows) for name in names if names.count(name) == self._fitted[name][0].size}
        return lagged | {VALUE: np.full((n_rows, *self._fitted[VALUE].shape[1:]), np.nan)}

    def template(self, n: Any, like: Any) -> tuple[Observed, Bools | None]:
        self._require_simulable()
        if like is None:
            require_lengths(n)
            blank = self._blank(int(np.sum(n)))
            observed = self.read({self._name: blank.pop(VALUE), "lengths": np.atleast_1d(n)} | blank)
        else:
            observed = self.read(like)
            if n is not None and np.sum(n) != observed.records.n_rows:
                raise DataError(f"like has {observed.records.n_rows} rows, and n asks for {n}. Give only one of them.")
        if _has_exact(observed):
            raise DataError(
                "The times of exact rows are outcomes, so they cannot be the design of a simulation. Pass the planned "
                "visits as like=, with exact and recorded false throughout."
            )
        return observed, np.ones(observed.records.n_rows, dtype=bool) if like is None else None

    def columns(self, values: Mapping[Hashable, Floats]) -> dict[Hashable, Array]:
        whole = [name for name in self.discrete if name in values and not np.isnan(values[name]).any()]
        return {name: y.astype(np.int64 if name in whole else float) for name, y in values.items()}

    def table(self, observed: Observed) -> pd.DataFrame:
        records = observed.records
        design = {name: v for name in self._by_row if (v := observed.inputs[name]).ndim == 1}
        columns = {SEQUENCE: records.sequences[records.sequence_of_row]} | design | self.columns(observed.values)
        return pd.DataFrame({name: v[records.positions] for name, v in columns.items()}, records.frame.index)

    @cached_property
    def _dynamics(self) -> Any:
        return jitted(self._graph.inputs, self._graph.arrays)

    def held_constant(self, values: Values, at: pd.DataFrame | None) -> ConstantDynamics:
        """Where the dynamics are a stack, `at` picks entries of it by a column `index`."""
        fitted, lead = self.fitted, next((v.shape[:2] for v in values.values()), (1, 1))
        kind, held = self._graph.chain_kind, []
        for i in np.ndindex(lead):
            draw = {name: v[(*i, ...)] for name, v in values.items()}
            stacks = kind.stacks(kind.arrays(*self._dynamics(*self._graph.arguments(draw, fitted))))
            if max(map(len, stacks)) > 1 and (at is None or "index" not in at):
                raise ValueError("The dynamics are a stack, so say which entry to hold: at={'index': 0}, say.")
            held.append([stack[0 if at is None else at["index"].to_numpy() * (len(stack) > 1)] for stack in stacks])
        return kind.constant(*(np.reshape(part, (*lead, *part[0].shape)) for part in zip(*held, strict=True)))
