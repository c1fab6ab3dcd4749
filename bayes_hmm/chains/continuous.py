"""A Markov chain in continuous time, seen at given times."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.chains.base import NO_INDEX, log
from bayes_hmm.chains.continuous_logs import shares
from bayes_hmm.chains.markov import MarkovChain
from bayes_hmm.chains.stepped import Jumps, SteppedChain
from bayes_hmm.kernels.continuous import likelihood, paths
from bayes_hmm.kernels.continuous.log_steps import log_step_matrices, may_be_thin
from bayes_hmm.kernels.continuous.steps import step_integrals, step_matrices

NO_EXACT: Bools = np.zeros(0, dtype=bool)


@dataclass(frozen=True)
class ContinuousChain(SteppedChain):
    """`initial` is (1 or sequences, K), `generator` (M, K, K); `index` and `exact` are (rows,) or empty.

    A row of a generator may sum to less than 0. The paths that make the missing moves are then left out.
    """

    initial: Floats
    generator: Floats
    lengths: Ints
    index: Ints
    times: Floats
    exact: Bools

    @property
    def _arrays(self) -> tuple[Floats, Ints, Ints, Floats, Bools]:
        return self.generator, self.lengths, self.index, self.times, self.exact

    @cached_property
    def _plan(self) -> tuple[Floats, Ints, Bools, Ints]:
        return likelihood.plan(*self._arrays)

    @cached_property
    def steps(self) -> MarkovChain:
        gaps, entries, jumps, step_of_row = self._plan
        steps = step_matrices(self.generator, gaps, entries, jumps)
        return MarkovChain(self.initial, steps, self.lengths, step_of_row)

    @cached_property
    def may_be_thin(self) -> bool:
        return may_be_thin(self.generator, self._plan[0])

    def _thin_logs(self) -> Floats:
        (gaps, entries, jumps, step_of_row), every = self._plan, np.ones(len(self.lengths), dtype=bool)
        steps = self.steps.transition
        return log_step_matrices(self.generator, gaps, entries, jumps, steps, self.lengths, step_of_row, every)[0]

    @cached_property
    def _without_exact(self) -> ContinuousChain:
        return replace(self, exact=NO_EXACT)

    @property
    def _visits(self) -> ContinuousChain:
        """This chain as if no row were exact."""
        return self._without_exact if self.exact.any() else self

    @cached_property
    def _entries(self) -> Ints:
        """Each row's entry in the stack of generators."""
        if len(self.index):
            return self.index
        return np.minimum(np.arange(len(self.times)), len(self.generator) - 1)

    @cached_property
    def _sequence(self) -> Ints:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def simulate(self, rng: np.random.Generator) -> Ints:
        return self._visits.steps.simulate(rng)

    def expected_log_moves(self, holding: Floats, moves: Floats) -> float:
        return float(xlogy(moves, np.abs(self.generator)).sum() + np.einsum("mi,mii", holding, self.generator))

    def expected_statistics(self, log_emission: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The moves are jumps between the visits too. The entry into an exact row counts as one."""
        weights = np.ones(len(self.lengths)) if weights is None else weights
        loglik, _, _, slope = likelihood.value_and_gradient(log_emission, self.initial, *self._arrays, weights)
        holding = np.diagonal(slope, axis1=1, axis2=2).copy()
        return self._possible(log_emission, loglik, (holding, _without_diagonal(self.generator) * slope))

    def time_by_row(self, log_emission: Floats) -> Floats:
        by_row = replace(self, generator=self.generator[self._entries], index=NO_INDEX)
        return by_row.expected_statistics(log_emission)[0]

    def sample_jumps(self, log_emission: Floats, rng: np.random.Generator) -> Jumps:
        if self.expected_statistics(log_emission)[1].sum() > paths.MAX_JUMPS:
            raise ValueError(paths.TOO_MANY_JUMPS)
        path, visits = self.sample(log_emission, rng), self._visits.log_steps
        rows = np.flatnonzero(np.diff(self._sequence) == 0)
        steps, entries, origins, targets = visits.index[rows], self._entries[rows], path[rows], path[rows + 1]
        begins, ends = self.times[rows], self.times[rows + 1]

        # The bridge into an exact row ends in the state that its last jump leaves.
        exact = np.flatnonzero(self.exact[rows + 1] if len(self.exact) else self.exact)
        arrivals = _without_diagonal(self.generator)[entries[exact], :, targets[exact]]
        targets[exact] = _draw(shares(visits.log_transition[steps[exact], origins[exact]] + log(arrivals)), rng)

        unmoved = np.where(origins == targets, self.generator[entries, origins, origins] * (ends - begins), -np.inf)
        moved = np.flatnonzero(log(rng.random(len(rows))) + visits.log_transition[steps, origins, targets] >= unmoved)
        moved = moved[np.argsort(steps[moved], kind="stable")]  # equal steps in a run share their work
        bridges, times, states = paths.bridge_jumps(
            self.generator, entries[moved], origins[moved], targets[moved], begins[moved], ends[moved], rng
        )
        return self._in_order(
            path[self.starts],
            (rows[moved][bridges], times, states),
            (rows[exact], ends[exact], path[rows[exact] + 1]),
        )

    def simulate_jumps(self, rng: np.random.Generator, until: ArrayLike | None = None) -> Jumps:
        """A whole path drawn from the dynamics alone, up to each sequence's time in `until` or its last row.

        After a sequence's last row, that row's generator holds.
        """
        likelihood.plan(*self._arrays)  # raises on a wrong layout, which the kernel below trusts
        if not (np.isfinite(self.generator).all() and (_without_diagonal(self.generator) >= 0).all()):
            raise ValueError("generator must be finite, with no negative rate off its diagonal.")
        last_rows = self.starts + self.lengths - 1
        stops = np.asarray(self.times[last_rows] if until is None else until, dtype=float)
        if stops.shape not in ((), self.lengths.shape) or not (stops >= self.times[self.starts]).all():
            raise ValueError("until needs one time for each sequence, no earlier than its first row.")
        ends = np.roll(self.times, -1).astype(float)
        ends[last_rows] = np.inf
        ends = np.minimum(ends, np.broadcast_to(stops, self.lengths.shape)[self._sequence])
        first = _draw(np.broadcast_to(self.initial, (len(self.lengths), self.generator.shape[-1])), rng)
        jumps = paths.free_jumps(self.generator, self._entries, first, self.lengths, self.times, ends, rng)
        return self._in_order(first, jumps)

    def _in_order(self, first_states: Ints, *jumps: tuple[Ints, Floats, Ints]) -> Jumps:
        """Merge the opening states with groups of jumps: their rows before, times and states."""
        opening = self.starts, self.times[self.starts], first_states
        rows, times, states = map(np.concatenate, zip(opening, *jumps, strict=True))
        order = np.argsort(rows, kind="stable")
        return Jumps(self._sequence[rows[order]], times[order], states[order])


def _without_diagonal(generator: Floats) -> Floats:
    return np.where(np.eye(generator.shape[-1], dtype=bool), 0.0, generator)


def _draw(weights: Floats, rng: np.random.Generator) -> Ints:
    """One column for each row, in proportion to its weight."""
    sums = np.cumsum(weights, axis=1)
    return (sums[:, :-1] <= rng.random((len(sums), 1)) * sums[:, -1:]).sum(axis=1)


def _every_pair(generator: ArrayLike, times: ArrayLike) -> tuple[Floats, Floats, Ints, tuple[int, ...]]:
    """The stack, gaps and entries of every generator at every time, and the shape of their matrices."""
    matrices, gaps = np.asarray(generator, dtype=float), np.asarray(times, dtype=float)
    if matrices.ndim < 2 or matrices.shape[-1] != matrices.shape[-2]:
        raise ValueError(f"generator must end in two axes of equal length, but has shape {matrices.shape}.")
    if not (np.isfinite(gaps) & (gaps >= 0)).all():
        raise ValueError("times must be finite and not negative.")
    batch, square = matrices.shape[:-2], matrices.shape[-2:]
    stack = matrices.reshape(-1, *square)
    entries = np.repeat(np.arange(len(stack)), gaps.size)
    return stack, np.tile(gaps.ravel(), len(stack)), entries, (*batch, *gaps.shape, *square)


def transition_probabilities(generator: ArrayLike, times: ArrayLike) -> Floats:
    """P(t) = exp(Q t) for generators (..., K, K) at every one of `times`, as (..., *times.shape, K, K)."""
    stack, gaps, entries, shape = _every_pair(generator, times)
    return step_matrices(stack, gaps, entries, np.zeros(len(gaps), dtype=bool)).reshape(shape)


def time_in_states(generator: ArrayLike, times: ArrayLike) -> Floats:
    """The expected time in state j up to t, from state i. Shapes are as in `transition_probabilities`."""
    stack, gaps, entries, shape = _every_pair(generator, times)
    return step_integrals(stack, gaps, entries).reshape(shape)
