"""The fit of a `CTHMM`, with the results that only continuous time has."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import xarray as xr

from bayes_hmm.arguments import FLAG, LABELS, TIMES, Rule, checked, is_label, list_of
from bayes_hmm.arrays import Seed
from bayes_hmm.binding.cthmm import read_follow_up
from bayes_hmm.checks.durations import DurationCheck, Statistics
from bayes_hmm.checks.observations import ObservationCheck
from bayes_hmm.fit import Fit
from bayes_hmm.plots.prevalence import plot_prevalence
from bayes_hmm.results import continuous_paths, continuous_rates
from bayes_hmm.results.effects import ratios
from bayes_hmm.results.prevalence import prevalence

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _is_time(value: Any) -> bool:
    return is_label(value) and not FLAG.holds(value)


_MOMENTS = Rule("a time", _is_time) | list_of("a list of times", _is_time)


class ContinuousFit(Fit):
    """A `Fit` of a `CTHMM`. Lengths of time are in the model's unit, and `at` is as in `dwell_times`.

    `dwell_times`, `occupancy`, `moves`, `switches` and `sample_jumps` describe the path itself, with the jumps that
    fall between rows. Results by `obs` describe the states at the rows: a run of equal labels there is not a sojourn.
    """

    def _following(self, follow_up: Any) -> Self:
        """This fit with another planned end of follow-up, if one is given."""
        if follow_up is None:
            return self
        bound = copy(continuous_paths.continuous_process(self._draws()))
        bound.follow_up = read_follow_up(follow_up)
        return type(self)(self.model, bound, self._fitted, self._groups, self.method)

    def _unbiased(self, name: str, data: Any, follow_up: Any) -> Self:
        fit = self._following(follow_up)
        continuous_paths.continuous_process(fit._draws()).require_follow_up(self._data(data), name)
        return fit

    def check_durations(
        self,
        data: Any = None,
        *,
        follow_up: Any = None,
        decoder: str | Callable[[pd.DataFrame], Any] = "viterbi",
        statistics: Statistics | None = None,
        draws: int = 500,
        random_seed: Seed = None,
    ) -> DurationCheck:
        """As `Fit.check_durations`, on runs of equal labels at the visits. Data with deaths need `follow_up`."""
        fit = self._unbiased("check_durations", data, follow_up)
        return Fit.check_durations(
            fit, data, decoder=decoder, statistics=statistics, draws=draws, random_seed=random_seed
        )

    def check_observations(
        self, data: Any = None, *, follow_up: Any = None, draws: int = 500, random_seed: Seed = None
    ) -> ObservationCheck:
        """As `Fit.check_observations`. Data with deaths need `follow_up`, since only the living are measured."""
        fit = self._unbiased("check_observations", data, follow_up)
        return Fit.check_observations(fit, data, draws=draws, random_seed=random_seed)

    @checked(times=_MOMENTS)
    def smooth_at(self, times: Any, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """P(state | all rows) at any `times`, as (sequence, time, state); NaN before a sequence's first row.

        `times` are like the time column's. If that holds dates, numbers count from each sequence's first row.
        """
        return continuous_paths.smooth_at(self._draws(draws), self._data(data), times)

    def sample_jumps(self, data: Any = None, *, draws: int | None = None, random_seed: Seed = None) -> pd.DataFrame:
        """One whole path for each draw, given the data, in columns chain, draw, sequence, time and state.

        A sequence opens with its state at its first row. Each further row is a jump, up to its last row's time.
        """
        return continuous_paths.sample_jumps(self._draws(draws), self._data(data), random_seed)

    def occupancy(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """The expected time in each state between first and last rows, given the data, as (chain, draw, state)."""
        return continuous_paths.occupancy(self._draws(draws), self._data(data))

    def moves(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """The expected number of jumps, seen or not, given the data, as (chain, draw, from_state, to_state)."""
        return continuous_paths.moves(self._draws(draws), self._data(data))

    @checked(times=TIMES)
    def transition_probabilities(self, times: Any, *, at: Any = None, draws: int | None = None) -> xr.DataArray:
        """P(t) = exp(Q t), as (chain, draw, time, from_state, to_state). One time gives no dimension."""
        return continuous_rates.transition_probabilities(self.dynamics(at=at, draws=draws), times)

    @checked(times=TIMES)
    def time_in_states(self, times: Any, *, at: Any = None, draws: int | None = None) -> xr.DataArray:
        """The expected time spent in each state up to `times`, as (chain, draw, time, start_state, state)."""
        return continuous_rates.time_in_states(self.dynamics(at=at, draws=draws), times)

    @checked(times=TIMES)
    def jump_counts(self, times: Any, *, at: Any = None, draws: int | None = None) -> xr.DataArray:
        """The expected number of jumps up to `times`, as (chain, draw, time, start_state, from_state, to_state)."""
        return continuous_rates.jump_counts(self.dynamics(at=at, draws=draws), times)

    @checked(target=LABELS, times=TIMES)
    def first_passage(self, target: Any, times: Any = None, *, at: Any = None, draws: int | None = None) -> xr.Dataset:
        """The time until `target`, a state or a list of states, is first occupied, from each `start_state`.

        `passage_mean` is infinite where the target may never be reached. With `times`, `passage_probability` is
        the chance of having reached it by then.
        """
        return continuous_rates.first_passage(self.dynamics(at=at, draws=draws), target, times)

    def hazard_ratios(self, *, ci_prob: float = 0.89) -> pd.DataFrame:
        """The factor by which one unit of each term multiplies each rate: median and equal-tailed interval."""
        return ratios(self._draws(), "generator", ci_prob)

    @checked(times=TIMES)
    def prevalence(
        self, times: Any = None, data: Any = None, *, follow_up: Any = None, draws: int | None = 200
    ) -> xr.Dataset:
        """The share of sequences in each state, at `times` since their first rows. Deaths need `follow_up`.

        `observed` (time, state) is the share given all the data, `expected` (chain, draw, time, state) is what the
        initial law and the rates predict, and `followed` (time) counts the sequences in both.
        """
        return prevalence(self._following(follow_up)._draws(draws), self._data(data), times)

    def plot_prevalence(
        self, times: Any = None, data: Any = None, *, follow_up: Any = None, draws: int | None = 200
    ) -> Figure:
        """`prevalence` as a figure, with a panel for each state."""
        return plot_prevalence(self.prevalence(times, data, follow_up=follow_up, draws=draws))
