"""Long-run shares and dwell times for any scenarios: covariates that are held, go round, rise or follow a path."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.binding.base import Values
from bayes_hmm.chains.constant import ConstantDynamics
from bayes_hmm.data.cycles import LongCycle
from bayes_hmm.dwell.laws import MAX_AGES
from bayes_hmm.dynamics.semi_markov import SemiMarkovDynamics
from bayes_hmm.kernels import dwell_curves
from bayes_hmm.kernels.dwell_curves import MEAN, MEAN_IN_LOOP, N_MOMENTS, SQUARE, SQUARE_IN_LOOP
from bayes_hmm.results.courses import chunks
from bayes_hmm.results.draws import Draws, check_size
from bayes_hmm.results.scenarios import Scenarios
from bayes_hmm.results.tracks import Follower, StepsOnward, TimeOnward
from bayes_hmm.results.turns import EpisodeTurns, StepTurns, TimeTurns, Turns
from bayes_hmm.running import each

_FIRST_AGES, _MANY_AGES, _SCOUTS = 32, 1000, 3
_CLOSE, _CLOSE_ENOUGH, _CLOSE_IN_SQUARE = 1e-6, 1e-4, 1e-2
"""The share of E[D] that may come from beyond a table: for one draw and few ages, and otherwise; and of E[D^2]."""
NONE = np.zeros(0)


@dataclass(frozen=True)
class DwellSummary:
    """Each is (chain, draw, group, K), and the last three have an axis of durations or levels after that."""

    mean: Floats
    variance: Floats
    survival: Floats
    hazard: Floats
    quantile: Floats


def _some(draws: Draws, numbers: Ints | slice) -> Values:
    return {name: values.reshape(1, len(draws), *values.shape[2:])[:, numbers] for name, values in draws.values.items()}


def _each[R](draws: Draws, function: Callable[[Values], R], parts: Sequence[Ints | slice]) -> Iterator[R]:
    """Whatever needs compiling or laying out is done for the first part, before there are threads."""
    yield function(_some(draws, parts[0]))
    if len(parts) > 1:
        yield from each(lambda some: function(_some(draws, some)), parts[1:], "Following the covariates", threads=True)


def averaged(draws: Draws, scenarios: Scenarios, cells: float, function: Callable[[Values], Floats]) -> Floats:
    """The groups' means (chain, draw, group, ...) of a function's (1, draws, rows, ...), with `cells` a row."""
    check_size(8.0 * cells * max(len(draws) * scenarios.weights.shape[0], len(scenarios.rows)), "This result")
    parts = list(chunks(len(draws), len(scenarios.rows) * cells / 2))
    means = np.concatenate(list(_each(draws, lambda values: scenarios.mean(function(values))[0], parts)))
    return means.reshape(*draws.shape, *means.shape[1:])


def held(draws: Draws, scenarios: Scenarios, question: Callable[[ConstantDynamics], Floats]) -> Floats:
    """The groups' means of a question about the dynamics, with the covariates as they are at time 0."""
    cells = len(draws.bound.states) ** 2
    return averaged(draws, scenarios, cells, lambda values: question(draws.bound.held_constant(values, scenarios.rows)))


def _settled(
    draws: Draws, follower: Any, question: Callable[[Any, Values], tuple[Floats, Floats]], persist: bool = True
) -> tuple[Floats, Floats]:
    """Each draw's answer from the first follower that goes far enough for it, and the size of that one.

    `question` also gives the share of its answers that it had to cut short. A few draws show at which size to begin.
    """
    sizes, answers = np.zeros(len(draws)), NONE
    for waiting in np.split(np.arange(len(draws)), [_SCOUTS] if len(draws) > _SCOUTS else []):
        current = replace(follower, size=sizes[:_SCOUTS].min()) if waiting[0] else follower
        while current is not None:
            check_size(32.0 * current.cells, "Following so many rows of covariates")
            close = _CLOSE if len(draws) == 1 and current.size < _MANY_AGES else _CLOSE_ENOUGH
            parts, short = [waiting[some] for some in chunks(len(waiting), current.cells / 2)], []
            asked = partial(question, current)
            for some, (found, beyond) in zip(parts, _each(draws, asked, parts), strict=True):
                if answers is NONE:
                    check_size(8.0 * len(draws) * found[0].size, "This result")
                    answers = np.empty((len(draws), *found.shape[1:]))
                answers[some], sizes[some] = found, current.size
                short.append(some[(beyond > close).reshape(len(found), -1).any(axis=1)])
            waiting = np.concatenate(short)
            current = current.larger(_some(draws, waiting)) if persist and len(waiting) else None
    return answers.reshape(*draws.shape, *answers.shape[1:]), sizes.reshape(draws.shape)


def _turns(draws: Draws, scenarios: Scenarios, longest: float) -> Turns:
    bound: Any = draws.bound
    values = _some(draws, slice(None))
    if not isinstance(bound.dynamics, SemiMarkovDynamics):
        return (StepTurns if bound.reader.regular else TimeTurns)(bound, scenarios, values)
    if (longest := longest * bound.dynamics.table.limited.any()) >= MAX_AGES:
        raise ValueError(f"Dwell times are tabulated up to {MAX_AGES:,} steps. Ask for shorter durations.")
    return EpisodeTurns(bound, scenarios, values, max(_FIRST_AGES, longest + 2))


def ever_rising(scenarios: Scenarios) -> list[str]:
    return [name for name, clock in scenarios.clocks.items() if not clock.period]


def shares(draws: Draws, scenarios: Scenarios) -> Floats:
    """The long-run share of each state, as (chain, draw, group, K)."""
    for name in ever_rising(scenarios):
        raise ValueError(
            f"stationary needs a long run that repeats itself, and the clock {name!r} never comes round. Follow the "
            "shares through time with transition_probabilities or time_in_states."
        )
    if scenarios.constant:
        return held(draws, scenarios, ConstantDynamics.stationary)

    def question(turns: Turns, values: Values) -> tuple[Floats, Floats]:
        found, beyond = turns.shares(values)
        return np.where((beyond > _CLOSE_ENOUGH).any(axis=1)[:, None, None], np.nan, found), beyond

    return _settled(draws, _turns(draws, scenarios, 0), question)[0]


def _follower(draws: Draws, scenarios: Scenarios, longest: float) -> Follower:
    bound: Any = draws.bound
    moving = [*ever_rising(scenarios), *(scenarios.paths.table if len(scenarios.changes) > 1 else ())]
    if moving and scenarios.unstated:
        name = scenarios.unstated[0]
        raise ValueError(
            f"As {moving[0]!r} moves on, no long run says at which {name!r} episodes begin. State it in at=, or give "
            "it in the path."
        )
    if not moving and (scenarios.clocks or bound.reader.regular):
        try:
            turns = _turns(draws, scenarios, longest)
            if turns.cells:
                return turns
        except LongCycle:
            if scenarios.unstated:
                raise
    onward = StepsOnward if bound.reader.regular else TimeOnward
    return onward.to(bound, scenarios, _some(draws, slice(None)), longest)


def dwell(
    draws: Draws, scenarios: Scenarios, durations: Floats = NONE, levels: Floats = NONE, *, curves_only: bool = False
) -> DwellSummary:
    """The dwell times of each group's mixture. What would need a longer table than there can be is NaN."""
    bound: Any = draws.bound
    times, n_states = durations - bound.reader.regular, len(bound.states)

    def question(follower: Follower, values: Values) -> tuple[Floats, Floats]:
        t = follower.tracks(values)
        hazard, weights = (part.reshape(-1, part.shape[-1]) for part in (t.hazard, t.weights))
        mixtures = t.members.indptr, t.members.indices, t.members.data
        found = dwell_curves.describe(
            hazard, t.spans, t.lengths, t.loops, t.starts, weights, *mixtures, times, levels, bound.reader.regular
        )
        found = found.reshape(-1, n_states, *found.shape[1:]).swapaxes(1, 2)
        found[..., [MEAN_IN_LOOP, SQUARE_IN_LOOP]] *= t.cut_short[:, None]
        return found, found[..., MEAN_IN_LOOP]

    follower = _follower(draws, scenarios, times.max(initial=0))
    found, sizes = _settled(draws, follower, question, persist=not curves_only or bool(scenarios.unstated))
    survival, hazard, quantile = np.split(found[..., N_MOMENTS:], [len(times), 2 * len(times)], axis=-1)
    unsure, mean = found[..., MEAN_IN_LOOP] > _CLOSE_ENOUGH, found[..., MEAN]
    with np.errstate(invalid="ignore"):
        variance = np.where(np.isinf(mean), np.inf, np.maximum(found[..., SQUARE] - mean**2, 0))
    return DwellSummary(
        np.where(unsure, np.nan, mean),
        np.where(unsure | (found[..., SQUARE_IN_LOOP] > _CLOSE_IN_SQUARE), np.nan, variance),
        survival,
        hazard,
        np.where(unsure[..., None] & (quantile > sizes[..., None, None, None]), np.nan, quantile),
    )


def mean_dwell(draws: Draws, scenarios: Scenarios) -> Floats:
    """(chain, draw, group, K)."""
    return held(draws, scenarios, lambda now: now.dwell.mean) if scenarios.constant else dwell(draws, scenarios).mean
