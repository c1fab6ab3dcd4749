"""Draws of a bound model's parameters, and loops over them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from bayes_hmm.arrays import CHAIN, DRAW, Array, Floats, Seed
from bayes_hmm.binding.base import BoundModel, Observed, Values
from bayes_hmm.chains.base import HiddenChain
from bayes_hmm.data.records import naming_rows
from bayes_hmm.running import each

MAX_RESULT_BYTES = 4 * 2**30
_BATCH_CELLS = 400_000
_SPREAD_DRAWS, _EXTREME_DRAWS = 16, 24


def check_size(n_bytes: float, what: str) -> None:
    if n_bytes > MAX_RESULT_BYTES:
        raise MemoryError(
            f"{what} would take {n_bytes / 2**30:,.1f} GB, and the limit is {MAX_RESULT_BYTES // 2**30} GB. "
            "Ask for fewer with draws=, or pass fewer rows."
        )


@dataclass(frozen=True)
class Draw:
    """One draw applied to data."""

    values: Values
    hidden: HiddenChain
    log_emission: Floats
    seed: tuple[int, int]

    @cached_property
    def rng(self) -> np.random.Generator:
        """This draw's own generator, so that results do not depend on how draws are shared among threads."""
        return np.random.default_rng(self.seed)


@dataclass(frozen=True)
class Draws:
    """`values` are arrays (chain, draw, ...), and `coords` labels those two axes."""

    bound: BoundModel
    values: Mapping[str, Floats]
    coords: Mapping[str, Array]

    @classmethod
    def of(cls, bound: BoundModel, posterior: xr.Dataset) -> Draws:
        values = {name: np.require(posterior[name].values, requirements=["C", "W"]) for name in bound.variables}
        return cls(bound, values, {dim: posterior[dim].values for dim in (CHAIN, DRAW)})

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.coords[CHAIN]), len(self.coords[DRAW])

    def __len__(self) -> int:
        return self.shape[0] * self.shape[1]

    def thin(self, draws: int | None) -> Draws:
        """At most that many draws in all, evenly spaced within each chain."""
        if draws is None or draws >= len(self):
            return self
        chains = min(self.shape[0], draws)
        kept = ((np.arange(draws // chains) + 0.5) * self.shape[1] / (draws // chains)).astype(int)
        values = {name: np.ascontiguousarray(v[:chains, kept]) for name, v in self.values.items()}
        return Draws(self.bound, values, {CHAIN: self.coords[CHAIN][:chains], DRAW: self.coords[DRAW][kept]})

    def __getitem__(self, number: int) -> Values:
        chain, draw = divmod(number, self.shape[1])
        return {name: values[chain, draw, ...] for name, values in self.values.items()}

    def tried(self) -> list[Values]:
        """For sizing an approximation: some evenly spaced draws, and the extremes of each dwell parameter and rate."""
        numbers = list(np.linspace(0, len(self) - 1, _SPREAD_DRAWS).astype(int))
        for name, values in self.values.items():
            if name.startswith(("dwell_", "generator")):
                flat = np.nan_to_num(values.reshape(len(self), -1))
                numbers += [*flat.argmin(axis=0), *flat.argmax(axis=0)]
        return [self[number] for number in list(dict.fromkeys(numbers))[: _SPREAD_DRAWS + _EXTREME_DRAWS]]

    def _batches[R](
        self, work: Callable[[Iterator[Draw]], R], observed: Observed, seed: Seed, description: str
    ) -> Iterator[R]:
        entropy = int(np.random.default_rng(seed).integers(2**63))
        cells = observed.records.n_rows * len(self.bound.states)
        size = int(np.clip(_BATCH_CELLS // cells, 1, 200))

        def applied(number: int) -> Draw:
            values = self[number]
            return Draw(values, *self.bound.evaluate(values, observed), (entropy, number))

        def run(first: int) -> R:
            numbers = range(first, min(first + size, len(self)))
            return work(map(applied, numbers))

        with naming_rows(observed.records):
            yield run(0)  # whatever needs compiling is compiled once, before there are threads
            if len(self) > size:
                yield from each(run, range(size, len(self), size), description, threads=cells > 4000)

    def map[R](
        self, function: Callable[[Draw], R], observed: Observed, description: str, seed: Seed = None
    ) -> Iterator[R]:
        """The function's result for each draw in turn, chain by chain."""
        for batch in self._batches(lambda draws: [function(draw) for draw in draws], observed, seed, description):
            yield from batch

    def stack(
        self, function: Callable[[Draw], Array], observed: Observed, description: str, seed: Seed = None
    ) -> Array:
        """The results as one array (chain, draw, ...)."""
        results = self.map(function, observed, description, seed)
        first = np.asarray(next(results))
        check_size(first.nbytes * len(self), description)
        stacked = np.empty((len(self), *first.shape), dtype=first.dtype)
        stacked[0] = first
        for number, result in enumerate(results, start=1):
            stacked[number] = result
        return stacked.reshape(*self.shape, *first.shape)

    def mean(self, function: Callable[[Draw], Floats], observed: Observed, description: str) -> Floats:
        """The average of results, which must be arrays of the function's own making. Only a few are held at once."""

        def total(results: Iterator[Any]) -> Any:
            accumulated = next(results)
            for result in results:
                accumulated += result
            return accumulated

        summed = total(self._batches(lambda draws: total(map(function, draws)), observed, None, description))
        return summed if len(self) == 1 else summed / len(self)  # type: ignore[no-any-return]
