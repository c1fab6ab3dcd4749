"""What follows from the dynamics alone, draw by draw: state probabilities, time in states, jumps and first passage."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy.sparse.csgraph import shortest_path

from bayes_hmm.arguments import PACKAGE
from bayes_hmm.arrays import FROM_STATE, STATE, TO_STATE, Bools, Floats, Ints
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.display import STARTING
from bayes_hmm.errors import FitWarning
from bayes_hmm.kernels.small_matrices import solve
from bayes_hmm.parameters.labelled import places
from bayes_hmm.results.continuous_paths import TIME
from bayes_hmm.results.continuous_rates import ChangingWalk
from bayes_hmm.results.courses import CELLS, MAX_STEPS, ConstantWalk, SteppedWalk, Walk
from bayes_hmm.results.draws import check_size
from bayes_hmm.results.first_states import FirstStates
from bayes_hmm.results.units import own_unit
from bayes_hmm.running import each

START = "start_state"
_MOST_ROWS, _MOST_ROWS_IN_CYCLES = 256, 32
"""So many rows walk together. Each turn of a cycle takes its own steps, so there can be far more of those."""
_SETTLED = 1e-8
"""A walk ends when the share still on its way, times the time so far, is this small beside the expected time."""


@dataclass(frozen=True)
class Projection:
    """The chain of each draw, followed from `first` states along their scenarios."""

    first: FirstStates

    def __post_init__(self) -> None:
        scenarios = self.first.scenarios
        for name, clock in scenarios.clocks.items():
            if clock.restarts and name not in scenarios.paths.table and not self._constant:
                raise ValueError(
                    f"The clock {name!r} is set back in the data, as the time since an event is, and this result "
                    "cannot tell when that would happen. Give its coming values with path=."
                )

    @cached_property
    def _matrices(self) -> tuple[str, Floats]:
        """The name of the matrix of moves, which tells the kind of chain, and its draws without any covariates."""
        draws, bound = self.first.draws, self.first.draws.bound
        if not isinstance(bound, BoundParts):
            held = bound.held_constant(draws.thin(100).values, self.first.scenarios.rows)
            return held.name, held.matrix
        predictor = next(p for p in bound.dynamics.predictors.values() if p.base.dims == (FROM_STATE, TO_STATE))
        return predictor.name, bound.complete(draws.values)[predictor.base.name]

    @property
    def _in_steps(self) -> bool:
        return self._matrices[0] != "generator"

    @property
    def _in_episodes(self) -> bool:
        return self._matrices[0] == "jump"

    @property
    def _constant(self) -> bool:
        """A clock or a path may be there for the initial distribution alone."""
        bound = self.first.draws.bound
        return self.first.scenarios.constant or not (isinstance(bound, BoundParts) and bound.dynamics.varies)

    @cached_property
    def moves(self) -> Bools:
        k = len(self.first.draws.bound.states)
        return (self._matrices[1] > 0).reshape(-1, k, k).any(axis=0) & ~np.eye(k, dtype=bool)  # type: ignore[no-any-return]

    @property
    def unit(self) -> str:
        return own_unit(self.first.draws.bound)

    def _walk(self, rows: Ints, start: Floats, stopped: Bools, counting: bool = False) -> Walk:
        draws, scenarios, moves = self.first.draws, self.first.scenarios, self.moves & ~stopped[:, None]
        arguments = draws.bound, self.first.values, scenarios, rows, start, moves, counting
        if self._in_episodes:
            return SteppedWalk(*arguments, episodes=True)
        if self._constant or not moves.any():
            return ConstantWalk(*arguments)
        return SteppedWalk(*arguments) if self._in_steps else ChangingWalk(*arguments)

    def _averaged(self, of_rows: Callable[[Ints], Floats], cells: int, name: str) -> Floats:
        """From results (draws, rows, ...), a few rows at a time, to (chain, draw, group, ...)."""
        draws, scenarios = self.first.draws, self.first.scenarios
        check_size(16.0 * len(draws) * scenarios.weights.shape[0] * cells, name)
        most = _MOST_ROWS_IN_CYCLES if any(clock.period for clock in scenarios.clocks.values()) else _MOST_ROWS
        size, rows = int(np.clip(8 * CELLS // (len(draws) * cells), 1, most)), np.arange(len(scenarios.rows))

        def part(some: slice) -> Floats:
            return scenarios.mean(of_rows(rows[some])[None], some)

        parts: Iterator[Floats] = each(part, [slice(i, i + size) for i in rows[::size]], name, threads=True)
        total = sum(parts, next(parts))
        return total.reshape(*draws.shape, *total.shape[2:])

    def over_time(self, times: Any, stopped: Bools | None = None, *, counting: bool = False) -> list[Floats]:
        """The state probabilities, time in states and jumps of each kind, as (chain, draw, group, time, start, ...)."""
        k, (grid, place) = len(self.moves), np.unique(np.asarray(times, dtype=float), return_inverse=True)
        if self._in_steps:
            grid = self._whole_steps(grid)

        def of_rows(rows: Ints) -> Floats:
            start = self.first.of(rows)
            walk = self._walk(rows, start, np.zeros(k, dtype=bool) if stopped is None else stopped, counting)
            later = [walk.advance(grid[grid > 0])] if grid.any() else []
            at_once = np.pad(start[:, :, None], [(0, 0)] * 4 + [(0, k + counting * walk.moves.sum())])
            return np.concatenate([at_once, *later], axis=2) if grid[0] == 0 else later[0]

        cells = place.size * (k if self.first.each else 1) * k * (2 + counting * k)
        legs = self._averaged(of_rows, cells, "Results at so many times")
        legs[..., k:] = legs[..., k:].cumsum(axis=3)
        return np.split(legs[:, :, :, place.ravel()], [k, 2 * k], axis=-1)

    def _whole_steps(self, times: Floats) -> Floats:
        if (times % 1).any():
            raise ValueError(
                f"times count steps in this model, so they are whole numbers, not {times[times % 1 > 0][0]:g}."
            )
        if times[-1] > MAX_STEPS and (self._in_episodes or not self._constant):
            raise ValueError(f"times can be at most {MAX_STEPS:,} steps, since this model is followed step by step.")
        return times

    def time_before(self, stopped: Bools, infinite: Bools, name: str) -> Floats:
        """The expected time in each state before a `stopped` one, as (chain, draw, group, start, K).

        All the others must lead to one. `infinite` (K, K) marks the times, by first state, that are known to be so.
        """
        k, n_starts, unsettled = len(stopped), len(stopped) if self.first.each else 1, []

        def of_rows(rows: Ints) -> Floats:
            start, spent = self.first.of(rows), np.zeros((len(self.first.draws), len(rows), n_starts, k))
            if (going := start[..., ~stopped].any(axis=(0, 1, 3))).any():
                spent[:, :, going] = self._to_the_end(self._walk(rows, start[:, :, going], stopped), ~stopped)
            unsettled.append(~np.isfinite(spent).all(axis=(1, 2, 3)))
            return np.where(start @ infinite > 0, np.inf, spent)

        spent = self._averaged(of_rows, 4 * n_starts * k, name)
        if count := np.any(unsettled, axis=0).sum():
            warnings.warn(
                f"{name} does not converge in {count:,} of {len(self.first.draws):,} draws, as when a rate falls "
                "towards 0 along a clock. It is infinite where some never arrive, and NaN where they were still "
                "arriving when the calculation stopped. time_in_states gives the time up to a limit of your own.",
                FitWarning,
                skip_file_prefixes=PACKAGE,
            )
        return spent

    def _to_the_end(self, walk: Walk, passing: Bools) -> Floats:
        scenarios, k = self.first.scenarios, len(passing)
        if self._constant or not (scenarios.clocks or self._in_episodes):
            end = 0.0 if self._constant else scenarios.changes[-1]
            spent = walk.advance(np.array([end]))[:, :, 0, :, k:] * passing if end else np.zeros(walk.now.shape)
            spent[..., passing] += _time_left(walk.held(end).flows[0], walk.now, passing)
            return spent
        spent = np.zeros(walk.now.shape)
        draws, rows, lost = np.arange(len(spent)), np.arange(spent.shape[1]), np.zeros(spent.shape[:3])
        while (stop := walk.next_stop()) is not None:
            before, active = walk.now @ passing, np.ix_(draws, rows)
            spent[active] += walk.advance(np.array([stop]))[:, :, 0, :, k:] * passing
            left, so_far = walk.now @ passing, spent[active].sum(axis=-1)
            going = left * stop > _SETTLED * so_far
            slower, lost = before - left < lost, before - left
            stuck = going & slower & (lost < 1e-9 * left) & (stop > 2 * scenarios.changes[-1])
            if stuck.any():
                spent[active] += _where_any(walk.now * passing * stuck[..., None], np.inf)
            if not (going := going & ~stuck & np.isfinite(so_far)).any():
                return spent
            walk.keep(kept := going.any(axis=(1, 2)), kept_rows := going.any(axis=(0, 2)))
            draws, rows = draws[kept], rows[kept_rows]
            lost, going = lost[kept][:, kept_rows], going[kept][:, kept_rows]
        spent[np.ix_(draws, rows)] += _where_any(walk.now * passing * going[..., None], np.nan)
        return spent

    def label(self, values: Floats, name: str, times: Any = None, start: str = START, **coords: Any) -> xr.DataArray:
        """Values (chain, draw, group, time if there are `times`, start, ...)."""
        first, along = self.first, {} if times is None else {TIME: np.array(times, ndmin=1)}
        starts = {start: first.draws.bound.states if first.each else [0]}
        result = first.scenarios.label(values, first.draws, name, **along, **starts, **coords)
        if times is not None:
            result = result.assign_coords({TIME: result[TIME].assign_attrs(units=self.unit)})
            result = result if np.ndim(times) else result.isel({TIME: 0})
        return result if first.each else result.isel({start: 0}, drop=True).assign_attrs({STARTING: first.description})


def _where_any(shares: Floats, value: float) -> Floats:
    return np.where(shares > _SETTLED * shares.sum(axis=-1, keepdims=True), value, 0.0)


def _time_left(flows: Floats, now: Floats, passing: Bools) -> Floats:
    """The expected time in each of the `passing` states from `now` on, if the `flows` stay as they are."""
    identity = np.eye(len(passing))
    leaving = identity * (flows * (1 - identity)).sum(axis=-1, keepdims=True) - flows * (1 - identity)
    n, shares = int(passing.sum()), now[..., passing]
    equations = np.broadcast_to(leaving[..., None, passing, :][..., passing].swapaxes(-1, -2), (*shares.shape, n))
    return solve(equations.reshape(-1, n, n), shares.reshape(-1, n)).reshape(shares.shape)


def _reaches(moves: Bools) -> Bools:
    return np.isfinite(shortest_path(moves, unweighted=True))  # type: ignore[no-any-return]


def transition_probabilities(first: FirstStates, times: Any) -> xr.DataArray:
    projection, states = Projection(first), first.draws.bound.states
    shares = projection.over_time(times)[0]
    return projection.label(shares, "transition_probabilities", times, FROM_STATE, **{TO_STATE: states})


def time_in_states(first: FirstStates, times: Any) -> xr.DataArray:
    projection, states = Projection(first), first.draws.bound.states
    spent = projection.label(projection.over_time(times)[1], "time_in_states", times, **{STATE: states})
    return spent.assign_attrs(units=projection.unit)


def jump_counts(first: FirstStates, times: Any) -> xr.DataArray:
    projection, states = Projection(first), first.draws.bound.states
    by_move = projection.over_time(times, counting=True)[2]
    counts = np.zeros((*by_move.shape[:-1], len(states), len(states)))
    counts[..., projection.moves] = by_move
    return projection.label(counts, "jump_counts", times, **{FROM_STATE: states, TO_STATE: states})


def targets(first: FirstStates, target: Any) -> Bools:
    states = first.draws.bound.states
    return np.isin(np.arange(len(states)), places("target", target, states))


def passage_probability(first: FirstStates, target: Any, times: Any) -> xr.DataArray:
    projection, inside = Projection(first), targets(first, target)
    reached = projection.over_time(times, inside)[0][..., inside].sum(axis=-1)
    return projection.label(reached, "passage_probability", times)


def passage_mean(first: FirstStates, target: Any) -> xr.DataArray:
    """It is infinite where a state that never leads to the target can come first."""
    projection, inside = Projection(first), targets(first, target)
    reaches = _reaches(projection.moves & ~inside[:, None])
    lost = reaches[:, ~reaches[:, inside].any(axis=1)].any(axis=1)
    spent = projection.time_before(inside | lost, np.diag(lost), "The mean time to the target")
    return projection.label(spent.sum(axis=-1), "passage_mean").assign_attrs(units=projection.unit)


def life_expectancy(first: FirstStates) -> xr.Dataset:
    """It is infinite in the living states that lead to no absorbing one and can be returned to."""
    projection, states = Projection(first), first.draws.bound.states
    living, reaches = projection.moves.any(axis=1), _reaches(projection.moves)
    if living.all():
        raise ValueError(
            "life_expectancy needs an absorbing state, such as death, and every state here can be left. "
            "first_passage gives the time until any other state is reached."
        )
    closed = (reaches <= reaches.T).all(axis=1)
    spent = projection.time_before(closed, reaches & closed & living, "The life expectancy")[..., living]
    total = projection.label(spent.sum(axis=-1), "life_expectancy")
    parts = projection.label(spent, "state_expectancy", **{STATE: states[living]})
    result = joined(*(array.assign_attrs(units=projection.unit) for array in (total, parts)))
    return result.isel({START: living}) if first.each else result


def joined(*arrays: xr.DataArray) -> xr.Dataset:
    """Results of one call, with what the first of them says of its scenarios."""
    attrs = {key: text for key, text in arrays[0].attrs.items() if key != "units"}
    return xr.Dataset({array.name: array for array in arrays}, attrs=attrs)
