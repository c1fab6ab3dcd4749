"""A model's parts, bound to data and joined into graphs."""

from collections.abc import Callable, Collection, Hashable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from typing import Any, Self
from zlib import crc32

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.sparse.csgraph import shortest_path

from bayes_hmm._backend.compiled import interpreted, jitted, sampler
from bayes_hmm._backend.lowering import Tensor, in_double
from bayes_hmm._backend.pymc_internals import register_data
from bayes_hmm.arrays import STATE_DIMS, Array, Bools, Floats, Ints
from bayes_hmm.binding.base import BoundModel, Observed, Values
from bayes_hmm.chains.base import NO_INDEX, HiddenChain
from bayes_hmm.chains.constant import ConstantDynamics
from bayes_hmm.chains.markov import MarkovChain
from bayes_hmm.data.clock_rates import require_pace
from bayes_hmm.data.design import Design
from bayes_hmm.data.reader import Reader
from bayes_hmm.data.records import Records, naming_rows
from bayes_hmm.data.weights import read_weights
from bayes_hmm.dynamics.base import Dynamics
from bayes_hmm.emissions.known import Known
from bayes_hmm.emissions.stream import Stream
from bayes_hmm.errors import DataError
from bayes_hmm.likelihood.statistics import summed
from bayes_hmm.parameters.blocks import is_standard
from bayes_hmm.parameters.layers import layers_of
from bayes_hmm.parameters.predictors import BindingContext, Predictor


@dataclass(frozen=True)
class Description:
    """A model as text. That shows a user's function by its address, so it holds the model, lest that be reused."""

    text: Hashable
    model: Any = field(compare=False)


@lru_cache(maxsize=64)
def _compiled(key: Hashable) -> dict[Hashable, Any]:
    """The functions of every bound model that has this structure, whatever its data."""
    return {}


class BoundParts(BoundModel):
    """`description` must determine every constant of the graphs that the parameters' structures do not."""

    def __init__(
        self, description: Hashable, context: BindingContext, reader: Reader, dynamics: Dynamics,
        streams: list[Stream], known: Known | None, priors: Mapping[str, Any], exogenous: Collection[Hashable],
    ) -> None:  # fmt: skip
        self.context, self.states, self.reader = context, context.states, reader
        self.dynamics, self.streams, self.known, self.exogenous = dynamics, streams, known, exogenous
        self.parts: list[Any] = [*streams, dynamics]
        self.emitted = [stream.column for stream in streams]
        self.discrete = [stream.column for stream in streams if stream.family.support.discrete]
        self.continuous = [stream.column for stream in streams if stream.family.has_density]
        self._description = description
        self._gather(priors)

    def _gather(self, priors: Mapping[str, Any]) -> None:
        """The parts' parameters, with the user's priors."""
        self.coords = dict.fromkeys(STATE_DIMS, self.states) | {
            k: v for part in self.parts for k, v in part.coords.items()
        }
        self.layers, across, coords = layers_of(self.predictors, self.coords)
        self.coords |= coords
        defaults = [*(parameter for part in self.parts for parameter in part.parameters), *across]
        names = [p.name for p in defaults]
        if repeated := [name for name in names if names.count(name) > 1 or name == "dwell_mean"]:
            raise ValueError(f"Two parameters would be named {repeated[0]}. Rename the column behind one of them.")
        labels = [p.label for p in defaults if p.size]
        if unknown := [name for name in priors if name not in labels]:
            raise ValueError(f"priors names {unknown[0]!r}, but the estimated parameters are {labels}.")
        self.parameters = [p.with_prior(priors[p.label]) if p.label in priors else p for p in defaults]
        self.free = [p for p in self.parameters if p.size]
        self.variables = [p.name for p in self.free]
        self.priors = {p.label: p.prior for p in self.free}

    @property
    def predictors(self) -> list[Predictor]:
        return [predictor for part in self.parts for predictor in part.predictors.values()]

    @property
    def has_groups(self) -> bool:
        return any(layer.grouping for layer in self.layers)

    @property
    def with_own_prior(self) -> list[str]:
        """The standardised effects whose prior is not the standard normal one."""
        return [b.z.name for layer in self.layers for b in layer.blocks if not is_standard(self.priors[b.z.name])]

    def require_standard(self, what: str) -> None:
        if odd := self.with_own_prior:
            raise ValueError(f"{what} needs the default prior of {odd[0]}, which is standard normal.")

    def including(self, records: Records) -> Self:
        """This model with room for the effects of the groups that are new in these records, after those it has."""
        wider = copy(self)
        wider.parts = [_including(part, records) for part in self.parts]
        *wider.streams, wider.dynamics = wider.parts
        wider._functions = self._functions
        # Fixed values need not lie in the range of the default priors, which play no part in them.
        uncut = {name: replace(prior, lower=-np.inf, upper=np.inf) for name, prior in self.priors.items()}
        wider._gather(self.priors if self.context.given is None else uncut)
        return wider

    def compiled[T](self, name: Hashable, make: Callable[[], T]) -> T:
        """A function that is made once for each structure of model."""
        if name not in self._functions:
            self._functions[name] = make()
        return self._functions[name]  # type: ignore[no-any-return]

    @cached_property
    def _functions(self) -> dict[Hashable, Any]:
        return _compiled((self._description, self.dynamics.structure, *(p.structure for p in self.parameters)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_functions"}

    @cached_property
    def constants(self) -> dict[str, Floats]:
        """The parameters that have no free entry."""
        return {p.name: p.constrain(np.zeros(0)) for p in self.parameters if not p.size}

    @property
    def designs(self) -> dict[str, Design]:
        """The design of each parameter that has a formula, those of the dynamics first."""
        parts: list[Any] = [self.dynamics, *self.streams]
        return {p.name: p.design for part in parts for p in part.predictors.values() if p.design is not None}

    def complete(self, values: Values) -> dict[str, Floats]:
        """Many draws with the constants added, along the same leading axes."""
        lead = next((np.shape(values[p.name])[: np.ndim(values[p.name]) - len(p.shape)] for p in self.free), (1, 1))
        return {name: np.broadcast_to(v, lead + v.shape) for name, v in self.constants.items()} | dict(values)

    def read(self, data: Any) -> Observed:
        records = self.reader.read(data)
        require_pace(self.reader.clocks, records)
        return self.observe(records)

    def observe(self, records: Records, new: Bools | None = None) -> Observed:
        """`new` marks rows that have no values yet and are about to get them."""
        values = {}
        if self.known is not None:
            values[self.known.column] = self.known.read(records)
        values |= {stream.column: stream.family.read(records, stream.column) for stream in self.streams}
        inputs = self.dynamics.inputs(records)
        for stream in self.streams:
            inputs |= stream.design_inputs(records, values[stream.column], new)
        inputs, unseen = without_new_groups(inputs)
        weights = read_weights(records, self.reader.weights) if self.reader.has(self.reader.weights, records) else None
        observed = self.with_values(Observed(records, {}, contiguous(inputs), unseen, weights), values)
        if self.known is not None and new is not None:
            observed.inputs["known_log"][new] = 0.0
        return observed

    def check_reachable(self, observed: Observed) -> None:
        """Refuse known states that no allowed path connects. Between irregular times, several moves may happen."""
        if self.known is None:
            return
        reach = self.dynamics.pattern | np.eye(len(self.states), dtype=bool)
        if not self.reader.regular:
            reach = np.isfinite(shortest_path(reach))
        chain = MarkovChain(np.ones((1, len(reach))), reach[None] / len(reach), observed.records.lengths, NO_INDEX)
        with naming_rows(observed.records):
            chain.filter(observed.inputs["known_log"])

    def with_values(self, observed: Observed, values: dict[Hashable, Floats]) -> Observed:
        inputs: dict[str, Any] = {}
        for stream in self.streams:
            inputs |= stream.value_inputs(observed.records, values[stream.column], observed.inputs)
        if self.known is not None:
            inputs["known_log"] = np.where(self.known.possible(values[self.known.column]), 0.0, -np.inf)
        return replace(observed, values=values, inputs=observed.inputs | contiguous(inputs))

    def _graph(self, values: Mapping[str, Tensor], data: Mapping[str, Tensor]) -> list[Tensor]:
        """The log-emissions, then the chain's arrays."""
        terms = [stream.log_density(values, data) for stream in self.streams]
        log_emission = summed(terms + ([data["known_log"]] if self.known else []), values.values(), len(self.states))
        return [log_emission, *self.dynamics.arrays(values, data)]

    def inputs(self, observed: Observed) -> dict[str, Array]:
        """All that the PyMC model holds as data: the observations, the design and the priors' numbers."""
        weights = {} if observed.weights is None else {"sequence_weights": observed.weights}
        return observed.inputs | contiguous(weights | {name: v for p in self.free for name, v in p.numbers.items()})

    def _log_likelihood(self, values: Mapping[str, Tensor], data: Mapping[str, Tensor]) -> Tensor:
        by_sequence = self.dynamics.chain_kind.loglik(*self._graph(values, data))
        weighted = by_sequence * data["sequence_weights"] if "sequence_weights" in data else by_sequence
        return weighted if self.has_groups else weighted.sum()

    @in_double
    def build(self, observed: Observed, *, correlated: bool = True) -> pm.Model:
        """With groups, the potential has a term for each sequence. A second one makes their effects `correlated`."""
        with pm.Model(coords=self.coords, model=None) as model:
            data = {name: register_data(model, name, value) for name, value in self.inputs(observed).items()}
            values = self._constant_tensors | {p.name: p.declare(data) for p in self.free}
            pm.Potential("log_likelihood", self._log_likelihood(values, data))
            if terms := [layer.log_dependence(values) for layer in self.layers if layer.sets and correlated]:
                pm.Potential("correlated_effects", reduce(pt.add, terms))
        return model

    @property
    def _constant_tensors(self) -> dict[str, Tensor]:
        return {name: pt.as_tensor(value) for name, value in self.constants.items()}

    def function(self, name: Hashable, make: Any, graph: Any, observed: Observed, *types: Any) -> Any:
        """`graph(values, data, *more)` as a function of `arguments` and then `more`, which have these `types`."""

        @in_double
        def build() -> Any:
            shapes = {
                p.name: (*p.shape[:-1], None) if p.name.endswith("_z") and p.penalised else p.shape for p in self.free
            }
            values = {name: pt.tensor(shape=shape) for name, shape in shapes.items()}
            data = {k: pt.tensor(dtype=v.dtype.name, shape=(None,) * v.ndim) for k, v in observed.inputs.items()}
            more = [kind() for kind in types]
            return make([*values.values(), *data.values(), *more], graph(self._constant_tensors | values, data, *more))

        return self.compiled(name, build)

    def arguments(self, draw: Values, observed: Observed) -> list[Array]:
        """A group that is new gets effects from the population, the same at every call."""
        for layer in self.layers if observed.new_groups else ():
            if labels := observed.new_groups.get(layer.blocks[0].z.name):
                seed = crc32(draw[layer.blocks[0].z.name].tobytes())
                rngs = [np.random.default_rng([crc32(str(label).encode()), seed]) for label in labels]
                draw = layer.extended(draw, layer.root(draw) @ np.transpose([r.normal(size=layer.size) for r in rngs]))
        return [*(draw[p.name] for p in self.free), *observed.inputs.values()]

    def evaluate(self, draw: Values, observed: Observed) -> tuple[HiddenChain, Floats]:
        if (function := self._functions.get("evaluate")) is None:
            function = self.function("evaluate", jitted, self._graph, observed)
        log_emission, *arrays = function(*self.arguments(draw, observed))
        return self.dynamics.chain_kind.chain(*arrays), log_emission

    def cost(self, observed: Observed) -> float:
        """The work for a gradient, where each state of a plain hidden Markov model at each row counts 1."""
        return observed.records.n_rows * self.dynamics.cost(observed.inputs)

    def with_enough_ages(self, run: Callable[..., Floats], observed: Observed, limit: int) -> tuple[Floats, int]:
        """The log filters (draws, sequences, states, ages) that `run` gives, and the age limit that they needed.

        `run` takes a function that evaluates a draw. `limit` is what the same sequence needed before, or 0.
        """
        return run(lambda draw: self.evaluate(draw, observed)), 0

    def emit(
        self, draw: Values, observed: Observed, path: Ints, new: Bools | None, rng: np.random.Generator
    ) -> dict[Hashable, Floats]:
        def graph(values: Any, data: Any, rows: Tensor, states: Tensor) -> list[Tensor]:
            return [stream.draw(values, data, rows, states) for stream in self.streams]

        records, values = observed.records, dict(observed.values)
        if self.streams:
            function = self.function("emit", sampler, graph, observed, pt.lvector, pt.lvector)
            # An autoregression runs on through rows that are not new, so only a forecast may skip its history.
            skip = new is not None and not new[records.starts].any()
            at = np.flatnonzero(new) if new is not None and skip else np.arange(len(path))
            results = function(rng, *self.arguments(draw, observed), at, path[at] if skip else path)
            for stream, result in zip(self.streams, results, strict=True):
                y, drawn = values[stream.column], result
                if skip:
                    drawn = np.zeros_like(y)
                    drawn[at] = result
                rows = stream.scored(records, y) if new is None else new
                values[stream.column] = stream.merge({**self.constants, **draw}, records, y, drawn, rows, path)
        if self.known is not None:
            known = self.known.replicate(values[self.known.column], path)
            values[self.known.column] = known if self.streams or new is None else np.where(new, path, known)
        return values

    def cdf(self, draw: Values, observed: Observed, column: Hashable, y: Floats) -> Floats:
        stream = self.streams[self.emitted.index(column)]
        function = self.function(("cdf", column), interpreted, lambda *args: [stream.cdf(*args)], observed, pt.dvector)
        return function(*self.arguments(draw, observed), y)[0]  # type: ignore[no-any-return]

    def columns(self, values: Mapping[Hashable, Floats]) -> dict[Hashable, Array]:
        columns: dict[Hashable, Array] = {}
        for stream in self.streams:
            columns |= stream.family.write(stream.column, values[stream.column])
        if self.known is not None and self.known.column in values:
            columns |= self.known.write(values[self.known.column])
        return columns

    def table(self, observed: Observed) -> pd.DataFrame:
        records = observed.records
        columns = self.columns({name: y[records.positions] for name, y in observed.values.items()})
        return pd.DataFrame(self.reader.design(records) | columns, index=self.reader.index(records))

    def extend(self, observed: Observed, steps: int | None, future: Any) -> tuple[Observed, Ints]:
        records, rows = self.reader.extend(self.table(observed), observed.records, steps, future)
        new = np.isin(np.arange(records.n_rows), rows)
        if any(stream.family.ar for stream in self.streams):  # the series goes on through steps that `future` skips
            new = records.after(observed.records)
        extended = self.observe(records, new)
        for stream in self.streams:
            stream.check_history(records, extended.values[stream.column], records.starts + observed.records.lengths)
        return extended, rows

    def template(self, n: Any, like: Any) -> tuple[Observed, Bools | None]:
        frame = self.reader.blank(n) if like is None else self.reader.frame(like)
        if like is not None and n is not None and np.sum(n) != len(frame):
            raise DataError(f"like has {len(frame)} rows, and n asks for {n}. Give one of them, or make them agree.")
        records, absent = self.reader.read_design(frame)
        if not absent:
            return self.observe(records), None
        new = np.ones(records.n_rows, dtype=bool) if records.order is None else records.order >= 0
        return self.observe(records, new), new

    def held_constant(self, values: Values, at: pd.DataFrame | None) -> ConstantDynamics:
        return self.dynamics.held_constant(self.complete(values), at)

    def scale(self, column: Hashable) -> str:
        return self.streams[self.emitted.index(column)].family.scale

    def unit_length(self, unit: Any) -> float:
        return self.reader.grid.length(unit) if self.reader.grid else super().unit_length(unit)

    def derived(self, values: Values) -> dict[str, tuple[tuple[str, ...], Array]]:
        """What is reported beside the sampled parameters, with its dimensions."""
        return {name: entry for part in self.parts for name, entry in part.derived(self.complete(values)).items()}


def _including(part: Any, records: Records) -> Any:
    wider = copy(part)
    wider.predictors = {key: predictor.including(records) for key, predictor in part.predictors.items()}
    if isinstance(wider, Stream):
        own = {p.name: p for predictor in wider.predictors.values() for p in predictor.parameters}
        wider.parameters = [own.get(p.name, p) for p in part.parameters]
        wider.coords = part.coords | {k: v for p in wider.predictors.values() for k, v in p.coords.items()}
    return wider


def without_new_groups(inputs: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """The inputs of the graphs, and the `new_groups` that predictors list among them."""
    unseen = {name.removesuffix("_new"): labels for name, labels in inputs.items() if name.endswith("_z_new")}
    return {name: value for name, value in inputs.items() if not name.endswith("_z_new")}, unseen


def contiguous(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """One memory layout for all, since numba would compile again for another."""
    return {k: np.require(v, requirements=["C", "W"]) for k, v in inputs.items()}
