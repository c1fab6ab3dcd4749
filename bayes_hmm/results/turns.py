"""The long run of a chain whose clocks go round: where it is at each phase, and when its episodes begin."""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.binding.base import Values
from bayes_hmm.chains.constant import ConstantDynamics, recurrent_states
from bayes_hmm.data.clocks import exact_readings
from bayes_hmm.data.cycles import Cycles, LongCycle
from bayes_hmm.data.periods import common_period
from bayes_hmm.data.populations import Paths, distinct
from bayes_hmm.dwell.laws import MAX_AGES
from bayes_hmm.kernels.continuous.steps import step_integrals, step_matrices
from bayes_hmm.kernels.markov.cycles import running_products
from bayes_hmm.kernels.semi_markov.cycles import shares_and_flows
from bayes_hmm.results.tracks import CERTAIN, Follower, RatePieces, Tracks, exit_rates


class Turns(Follower):
    """Rows that differ only in their clocks share a cycle. Its steps at which episodes may begin are the `starts`.

    A row has a set of starts: one if its clocks are stated, and otherwise all that agree with those that are.
    """

    @property
    @abstractmethod
    def _sets(self) -> tuple[Ints, Ints]:
        """The number of the set of each row, and of that of each step of the cycles."""

    @abstractmethod
    def _shares(self, values: Values) -> tuple[Floats, Floats]:
        """Each step's part (draws, steps, K) of its set's shares, and the share (draws, K) that was cut short."""

    @cached_property
    def starts(self) -> Ints:
        return np.flatnonzero(np.isin(*self._sets[::-1]))

    @cached_property
    def _in_set(self) -> sparse.csr_array:
        """(sets, starts)."""
        sets = self._sets[1][self.starts]
        return sparse.csr_array((np.ones(len(sets)), (sets, np.arange(len(sets)))))

    @cached_property
    def _members(self) -> sparse.csr_array:
        return sparse.csr_array(self.scenarios.weights @ self._in_set[self._sets[0]])

    def shares(self, values: Values) -> tuple[Floats, Floats]:
        """The long-run shares (draws, groups, K), and the part of them (draws, K) that lies beyond the age limit."""
        shares, beyond = self._shares(values)
        return _times(self._members, shares[:, self.starts]), beyond

    def _weights(self, flows: Floats) -> Floats:
        """From entries (draws, steps, K) to weights (draws, K, starts). A state that has none is entered evenly."""
        recurrent = recurrent_states(self.bound.dynamics.pattern)
        flows = flows[:, self.starts] * recurrent + 1e-200
        return (flows / _times(self._in_set, flows)[:, self._sets[1][self.starts]]).mT

    @property
    def _as_in_data(self) -> Collection[str]:
        """The clocks that go through the values that they take in the data, in step with one another."""
        return self.scenarios.unstated

    @cached_property
    def _rows(self) -> pd.DataFrame:
        records = self.bound.context.records
        clocks = {} if records is None else {name: self.scenarios.clocks[name] for name in self._as_in_data}
        firsts = {name: exact_readings(records, name, clock)[0] for name, clock in clocks.items() if records}
        return self.scenarios.rows.assign(**{name: value for name, value in firsts.items() if np.isfinite(value)})

    @property
    def _needs_flows(self) -> bool:
        return bool(self._as_in_data and recurrent_states(self.bound.dynamics.pattern).any())


def _times(matrix: sparse.csr_array, values: Floats) -> Floats:
    """The matrix times the second axis of (draws, n, K)."""
    product = matrix @ values.swapaxes(0, 1).reshape(values.shape[1], -1)
    return product.reshape(len(product), len(values), -1).swapaxes(0, 1)  # type: ignore[no-any-return]


def _laws(matrices: Floats, lengths: Ints) -> Floats:
    """The distribution (draws, steps, K) before each of the step matrices (draws, steps, K, K) of cycles."""
    stack, firsts = matrices.reshape(-1, *matrices.shape[-2:]), np.cumsum(lengths) - lengths
    products = running_products(stack, np.arange(len(stack)), np.tile(lengths, len(matrices))).reshape(matrices.shape)
    first = ConstantDynamics.of_transition(products[:, firsts + lengths - 1]).stationary()
    laws = np.roll(np.einsum("nsi,nsij->nsj", first.repeat(lengths, axis=1), products), 1, axis=1)
    laws[:, firsts] = first
    return laws


def _before(lengths: Ints) -> Ints:
    """The step before each, round its cycle."""
    before, firsts = np.arange(lengths.sum()) - 1, np.cumsum(lengths) - lengths
    before[firsts] += lengths
    return before


def _entering(time: Floats, moves: Floats) -> Floats:
    return np.einsum("nsi,nsij->nsj", time, moves * (1 - np.eye(moves.shape[-1])))  # type: ignore[no-any-return]


class StepTurns(Turns):
    """A Markov chain in discrete time."""

    @cached_property
    def cycles(self) -> Cycles:
        return Cycles.of(self._rows, self.scenarios.clocks)

    @property
    def _as_in_data(self) -> Collection[str]:
        """All, unless the stated values single out one step: a weekday leaves the hour open."""
        clocks = self.scenarios.clocks
        return clocks if self.scenarios.unstated or any(clock.whole for clock in clocks.values()) else ()

    @cached_property
    def _sets(self) -> tuple[Ints, Ints]:
        every, steps = np.arange(len(self._table)), self.cycles.steps
        if not self._as_in_data:
            return self.cycles.place, every
        stated = {name: clock for name, clock in self.cycles.clocks.items() if name not in self.scenarios.unstated}
        both = pd.concat([self._table[list(stated)], self.scenarios.rows[list(stated)]]).astype(float)
        shown = [np.round(clock.after(both[name] + 1e-9, 0) / clock.rate, 3) for name, clock in stated.items()]
        keys = np.column_stack([np.append(every, self.cycles.place) // steps, *shown])
        of_steps, of_rows = np.split(np.unique(keys, axis=0, return_inverse=True)[1], [len(every)])
        for row in np.flatnonzero(~np.isin(of_rows, of_steps))[:1]:
            wanted = both.iloc[len(every) + row].to_dict()
            raise LongCycle.of(self.cycles.clocks, f"the clocks never read {wanted} at a step of the data's cycle")
        return of_rows, of_steps

    @cached_property
    def _table(self) -> pd.DataFrame:
        rows = self._rows.iloc[np.repeat(self.cycles.source, self.cycles.steps)]
        return rows.reset_index(drop=True).assign(**self.cycles.columns())

    @property
    def cells(self) -> float:
        return len(self._table) * len(self._leaves) ** 2

    def _evenly(self, shares: Floats) -> Floats:
        return shares / np.bincount(self._sets[1])[self._sets[1], None]

    def _shares(self, values: Values) -> tuple[Floats, Floats]:
        laws = _laws(self.bound.held_constant(values, self._table).matrix[0], self.cycles.lengths)
        return self._evenly(laws), 0 * laws[:, 0]

    def tracks(self, values: Values) -> Tracks:
        held, lengths = self.bound.held_constant(values, self._table), self.cycles.lengths
        hazard = np.minimum(held.dwell.wear(np.ones(len(self._table)))[0], CERTAIN)
        flows = np.ones(hazard.shape)
        if self._needs_flows:
            flows = _entering(_laws(held.matrix[0], lengths), held.matrix[0])[:, _before(lengths)]
        spans, exact = np.ones(lengths.sum()), np.zeros(len(self._leaves), dtype=bool)
        return Tracks(hazard.mT, spans, lengths, 0 * lengths, self.starts, self._weights(flows), self._members, exact)


class EpisodeTurns(StepTurns):
    """A semi-Markov chain, whose age limit is the `size`. Each start has its own track, which ends with one turn."""

    @cached_property
    def cycles(self) -> Cycles:
        return self.bound.dynamics.require_cycle(Cycles.of(self._rows, self.scenarios.clocks))  # type: ignore[no-any-return]

    @property
    def furthest(self) -> float:
        return MAX_AGES

    @property
    def cells(self) -> float:
        table = self.bound.dynamics.table
        ages = self.size * table.limited.any() + table.fixed_ages.max()
        return len(self._leaves) * (4 * len(self._table) * ages + len(self.starts) * (ages + self.cycles.steps))  # type: ignore[no-any-return]

    def _long_run(self, values: Values) -> tuple[Floats, Ints, list[Floats]]:
        """The logit hazards (draws, steps, K, D), each state's ages, and `shares_and_flows` as (draws, steps, K)."""
        held, recurrent = self.bound.held_constant(values, self._table), self.bound.dynamics.recurrent
        logits, ages = held.dwell.tabulated(int(self.size))
        jump = (held.matrix * np.outer(recurrent, recurrent)).reshape(-1, *held.matrix.shape[-2:])
        found = shares_and_flows(logits, jump, ages, recurrent, np.arange(len(jump)), self.cycles.steps)
        shape = -1, len(self._table), len(ages)
        return logits.reshape(*shape, logits.shape[-1]), ages, [part.reshape(shape) for part in found]

    def _shares(self, values: Values) -> tuple[Floats, Floats]:
        dynamics = self.bound.dynamics
        if not dynamics.recurrent.any():  # the chain ends in one state, or is refused
            laws = self.bound.held_constant(values, self._table).stationary()[0]
            return self._evenly(laws), 0 * laws[:, 0]
        shares, _, oldest = (part * dynamics.recurrent for part in self._long_run(values)[2])
        return self._evenly(shares), oldest.max(axis=1) * dynamics.table.limited

    def tracks(self, values: Values) -> Tracks:
        logits, ages, (_, flows, _) = self._long_run(values)
        steps, starts = self.cycles.steps, self.starts[:, None]
        since, states = np.arange(ages.max() - 1 + steps), np.arange(len(ages))[:, None, None]
        later = starts - starts % steps + (starts + since) % steps
        along = logits[:, later, states, np.minimum(since, ages[states] - 1)]
        hazard = np.minimum(np.logaddexp(0, along), CERTAIN).reshape(len(logits), len(ages), -1)
        lengths, limited = np.full(len(starts), len(since)), self.bound.dynamics.table.limited
        layout = np.ones(lengths.sum()), lengths, lengths - steps, np.cumsum(lengths) - lengths
        return Tracks(hazard, *layout, self._weights(flows), self._members, limited)


class TimeTurns(Turns):
    """A chain in continuous time. An episode that begins within a step counts at the nearer end of it."""

    @cached_property
    def _turn(self) -> float:
        clocks = self.scenarios.clocks
        if (turn := common_period(clock.cycle for clock in clocks.values())) is None:
            raise LongCycle.of(clocks, "they do not come round together within 12 turns", "units of time")
        if 0 < len(self.scenarios.unstated) < len(clocks):
            raise LongCycle.of(clocks, "in continuous time, at must give all of them, or none", "units of time")
        return turn

    @cached_property
    def _layout(self) -> tuple[RatePieces, Ints]:
        """The cycles, and the step at which each row lies. With several clocks, rows share a cycle only if equal."""
        rows, offsets = self._rows, np.zeros(len(self._rows))
        if len(self.scenarios.clocks) == 1:
            [(name, clock)] = self.scenarios.clocks.items()
            offsets = (rows[name].to_numpy(dtype=float) - clock.low) / clock.rate % self._turn
            rows = rows.assign(**{name: clock.low})
        first, cycle = distinct(rows, np.zeros(len(rows), dtype=np.int64))
        origins = replace(self.scenarios, rows=rows.iloc[first], paths=Paths.none(), path_of_row=0 * first)
        pieces = RatePieces.until(self.bound, origins, self._turn, self.values, None)
        steps = pieces.steps.cut(cycle, offsets)
        steps = steps.take(steps.length > 1e-12 * self._turn)
        just_after = (offsets + 2e-12 * self._turn) % self._turn
        return replace(pieces, steps=steps), np.searchsorted(steps.row + 1j * steps.end, cycle + 1j * just_after)

    @cached_property
    def _sets(self) -> tuple[Ints, Ints]:
        pieces, places = self._layout
        sets = pieces.steps.row if self.scenarios.unstated else np.arange(len(pieces.steps))
        return sets[places], sets

    @property
    def cells(self) -> float:
        return 2 * len(self._layout[0].spans) * len(self._leaves) ** 2

    def _occupied(self, generators: Floats) -> tuple[Floats, Floats]:
        """The distribution at the start of each piece, and the time in each state during it."""
        spans, stack = self._layout[0].spans, generators.reshape(-1, *generators.shape[-2:])
        pieces = stack, np.tile(spans.length, len(generators)), np.arange(len(stack))
        matrices = step_matrices(*pieces, np.zeros(len(stack), dtype=bool)).reshape(generators.shape)
        laws = _laws(matrices, np.bincount(spans.row))
        if not self.scenarios.unstated:
            return laws, laws
        return laws, np.einsum("nsi,nsij->nsj", laws, step_integrals(*pieces).reshape(generators.shape))

    def _shares(self, values: Values) -> tuple[Floats, Floats]:
        laws, time = self._occupied(self._layout[0].generators(values))
        shares = (time[:, ::2] + time[:, 1::2]) / self._turn if self.scenarios.unstated else laws[:, ::2]
        return shares, 0 * laws[:, 0]

    def tracks(self, values: Values) -> Tracks:
        pieces = self._layout[0]
        generators, lengths = pieces.generators(values), np.bincount(pieces.steps.row)
        flows = np.ones((len(generators), len(pieces.steps), len(self._leaves)))
        if self._needs_flows:
            by_piece = _entering(self._occupied(generators)[1], generators)
            flows = by_piece[:, ::2] + by_piece[:, 1::2][:, _before(lengths)]
        hazard, exact = exit_rates(generators) * pieces.spans.length, np.zeros(len(self._leaves), dtype=bool)
        layout = pieces.spans.length, 2 * lengths, 0 * lengths, 2 * self.starts
        return Tracks(hazard, *layout, self._weights(flows), self._members, exact)
