"""The hazards that an episode meets as its covariates move on, for a few draws at a time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.binding.base import Values
from bayes_hmm.chains.constant import ConstantDynamics
from bayes_hmm.data.cycles import rounded
from bayes_hmm.data.mesh import Mesh
from bayes_hmm.data.records import Records
from bayes_hmm.dynamics.pieces import mixed
from bayes_hmm.dynamics.semi_markov import SemiMarkovDynamics
from bayes_hmm.results.scenarios import Scenarios

MAX_CELLS = 20_000_000
"""The most hazards that one draw may need, beyond which no larger table is tried."""
CERTAIN = 800.0
"""An integrated hazard that no episode survives."""
_FIRST_STEPS, _MOST_STEPS, _MOST_TURNS, _LONGEST = 32, 2**17, 2**10, 1e15
_LEAST_STEPS, _ROUNDS, _MOST_PARTS, _PROBES = 32, 12, 8, 8
_GAUSS = (np.polynomial.legendre.leggauss(2)[0] + 1) / 2
_CHANGE = 0.08
"""By how much the logarithm of a rate may change within a step of a mesh."""


@dataclass(frozen=True)
class Tracks:
    """The arguments of `kernels.dwell_curves.describe`, with `hazard` and `weights` as (draws, K, ...).

    `members` is (groups, starts). In the states that are `cut_short`, the loop only stands in for what would follow.
    """

    hazard: Floats
    spans: Floats
    lengths: Ints
    loops: Ints
    starts: Ints
    weights: Floats
    members: sparse.csr_array
    cut_short: Bools


@dataclass(frozen=True)
class Follower(ABC):
    """Follows the `scenarios` as far as `size`, in time or in time since entry.

    `values` are the draws (1, draws, ...) that it will be asked about.
    """

    bound: Any
    scenarios: Scenarios
    values: Values
    size: float = 0.0

    @property
    @abstractmethod
    def cells(self) -> float:
        """The size of the largest array for one draw."""

    @abstractmethod
    def tracks(self, values: Values) -> Tracks: ...

    def larger(self, values: Values) -> Self | None:
        """One that goes further, for these draws, if there can be one."""
        if 2 * self.cells > MAX_CELLS or self.size >= self.furthest:
            return None
        return replace(self, values=values, size=min(2 * self.size, self.furthest))

    @property
    def furthest(self) -> float:
        return _MOST_STEPS

    @property
    def _leaves(self) -> Bools:
        pattern = self.bound.dynamics.pattern
        return (pattern & ~np.eye(len(pattern), dtype=bool)).any(axis=1)  # type: ignore[no-any-return]


class Onward(Follower):
    """Each row has one track, from time 0. It goes on beyond the last row of a path."""

    def _tracks(self, hazard: Floats, spans: Floats, lengths: Ints, late: Bools) -> Tracks:
        """`hazard` is (draws, K, pieces). If that of the `late` pieces has died away, it is taken never to return."""
        starts, looped = np.cumsum(lengths) - lengths, 1 if self.bound.reader.regular else 2
        moving = bool(self.scenarios.clocks) or isinstance(self.bound.dynamics, SemiMarkovDynamics)
        if moving:
            lately, in_all = (np.add.reduceat(part, starts, axis=-1) for part in (hazard * late, hazard))
            over = (lately < 1e-12 * np.minimum(in_all, 1)) | ~self._leaves[:, None]
            lasts = (starts + lengths)[:, None] - 1 - np.arange(looped)
            hazard[..., lasts] = np.where(over[..., None], 0, np.maximum(hazard[..., lasts], 1e-100))
        weights, members = np.ones((*hazard.shape[:2], len(starts))), self.scenarios.weights.tocsr()
        return Tracks(hazard, spans, lengths, lengths - looped, starts, weights, members, self._leaves & moving)


class StepsOnward(Onward):
    @classmethod
    def to(cls, bound: Any, scenarios: Scenarios, values: Values, time: float) -> Self:
        if time > _MOST_STEPS:
            raise ValueError(f"Episodes are followed for up to {_MOST_STEPS:,} steps. Ask for shorter durations.")
        return cls(bound, scenarios, values, max(_FIRST_STEPS, time + 2, 2 * scenarios.changes[-1] + 2))

    @property
    def cells(self) -> float:
        return len(self.scenarios.rows) * self.size * len(self._leaves) ** 2

    @cached_property
    def _table(self) -> tuple[Any, Ints]:
        rows, steps = np.indices((len(self.scenarios.rows), int(self.size))).reshape(2, -1)
        table = self.scenarios.covariates(rows, steps.astype(float))
        return table.assign(**{name: rounded(c, table[name]) for name, c in self.scenarios.clocks.items()}), steps

    def tracks(self, values: Values) -> Tracks:
        table, steps = self._table
        hazard = np.minimum(self.bound.held_constant(values, table).dwell.wear(steps + 1)[0], CERTAIN)
        lengths = np.full(len(self.scenarios.rows), int(self.size))
        return self._tracks(hazard.mT, np.ones(len(steps)), lengths, steps >= self.size / 2)


@dataclass(frozen=True)
class TimeOnward(Onward):
    """Curves are wanted up to the time `asked`."""

    asked: float = 0.0

    @classmethod
    def to(cls, bound: Any, scenarios: Scenarios, values: Values, time: float) -> Self:
        """At first, a few times the longest mean dwell at the rates of the start, but not many turns of a cycle."""
        means = bound.held_constant(_few(values), scenarios.under_way).dwell.mean
        longest = np.median(means, axis=(0, 1, 2))
        first = min(16 * longest[longest < _LONGEST].max(initial=0) or 1.0, 8 * scenarios.quickest_turn)
        return cls(bound, scenarios, values, max(first, 1.01 * time, 2 * scenarios.changes[-1]), time)

    @property
    def furthest(self) -> float:
        return min(_LONGEST, _MOST_TURNS * self.scenarios.quickest_turn)

    @cached_property
    def _pieces(self) -> RatePieces:
        return RatePieces.until(self.bound, self.scenarios, self.size, self.values, self.asked)

    @property
    def cells(self) -> float:
        return len(self._pieces.spans) * len(self._leaves) ** 2

    def tracks(self, values: Values) -> Tracks:
        spans = self._pieces.spans
        hazard = exit_rates(self._pieces.generators(values)) * spans.length
        return self._tracks(hazard, spans.length, np.bincount(spans.row), spans.end > self.size / 2)


def exit_rates(generators: Floats) -> Floats:
    """From (draws, pieces, K, K) to (draws, K, pieces)."""
    return np.abs(np.diagonal(generators, axis1=-2, axis2=-1)).mT


def _few(values: Values) -> Values:
    return {name: v[:, :: -(-v.shape[1] // _PROBES)] for name, v in values.items()}


@dataclass(frozen=True)
class RatePieces:
    """The time from 0 on, for each row of the scenarios, in `steps` that each have two pieces of constant rates."""

    bound: Any
    scenarios: Scenarios
    steps: Mesh

    @classmethod
    def until(cls, bound: Any, scenarios: Scenarios, end: float, values: Values, asked: float | None) -> Self:
        """Rates must change little in a step, so that a curve is right inside the step too.

        Steps stay long after the time `asked`, once all episodes have ended. In a cycle it is None.
        """
        in_cycle = asked is None
        changes, n_rows, course = scenarios.changes, len(scenarios.rows), bound.dynamics.course
        rows, begins = np.repeat(np.arange(n_rows), len(changes)), np.tile(changes, n_rows)
        table = scenarios.covariates(rows, begins)
        records = Records(table, None, np.array([len(table)]), table.index[:1])
        whole = Mesh.of(np.arange(len(rows)), np.tile(np.diff(changes, append=end), n_rows))
        mesh = course.mesh(records, whole)
        mesh = Mesh(rows[mesh.row], mesh.begin + begins[mesh.row], mesh.end + begins[mesh.row])
        mesh = mesh.take(mesh.length > 1e-13 * mesh.end)
        if in_cycle or course.glides:
            mesh = mesh.split(mesh.length * _LEAST_STEPS * (1 + in_cycle) / min(end, scenarios.quickest_turn) - 1e-9)
        pieces = cls(bound, scenarios, mesh)
        for _ in range(_ROUNDS * course.glides):
            if (parts := pieces._parts(_few(values), asked)).max() <= 1:
                break
            pieces = cls(bound, scenarios, pieces.steps.split(np.minimum(parts, _MOST_PARTS)))
        return pieces

    def _parts(self, values: Values, asked: float | None) -> Floats:
        """Into how many parts each step should go."""
        points, length = np.maximum(self._at_points(values), 0), self.steps.length
        first, second = np.moveaxis(np.log(points + 1e-300), 2, 0)
        change = np.abs(first - second) / np.ptp(_GAUSS)
        moves = points.max(axis=2) * length[:, None, None]
        matters = moves * change > 1e-7
        if asked is not None:
            hazard = np.minimum(points.min(axis=2).sum(axis=-1) * length[:, None], CERTAIN)
            before = np.cumsum(hazard, axis=1) - hazard
            alive = before - before[:, np.searchsorted(self.steps.row, self.steps.row)] < 40
            matters &= (alive | (self.steps.begin <= asked)[:, None])[..., None]
        return (change * matters).max(axis=(0, 2, 3)) / _CHANGE  # type: ignore[no-any-return]

    @cached_property
    def spans(self) -> Mesh:
        return self.steps.split(2)

    @cached_property
    def _table(self) -> Any:
        return self.scenarios.covariates(self.spans.row, np.column_stack([self.steps.at(x) for x in _GAUSS]).ravel())

    def _at_points(self, values: Values) -> Floats:
        """The generators (draws, steps, 2, K, K) at the Gauss points."""
        held: ConstantDynamics = self.bound.held_constant(values, self._table)
        return np.clip(held.matrix[0], -1e100, 1e100).reshape(-1, len(self.steps), 2, *held.matrix.shape[-2:])

    def generators(self, values: Values) -> Floats:
        """(draws, pieces, K, K)."""
        points = self._at_points(values)
        return mixed(points, points[:, :, ::-1], np).reshape(len(points), -1, *points.shape[-2:])  # type: ignore[no-any-return]
