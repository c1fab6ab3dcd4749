"""The hidden Markov model in continuous time, and the results that only it has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.analysis import continuous, continuous_rates
from bayes_hmm.analysis.durations import DurationCheck
from bayes_hmm.analysis.effects import ratios
from bayes_hmm.analysis.observations import ObservationCheck
from bayes_hmm.analysis.prevalence import prevalence
from bayes_hmm.arrays import Bools, Seed
from bayes_hmm.components.assembly import Assembly
from bayes_hmm.components.continuous import ContinuousDynamics
from bayes_hmm.components.follow_up import ContinuousAssembly, read_follow_up
from bayes_hmm.components.predictors import Setting
from bayes_hmm.components.process import Observed
from bayes_hmm.data.labels import locate
from bayes_hmm.data.reader import Reader
from bayes_hmm.data.times import duration
from bayes_hmm.fit import Fit
from bayes_hmm.model import Model
from bayes_hmm.plots.prevalence import plot_prevalence

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ContinuousFit(Fit):
    """A `Fit` of a `CTHMM`. Lengths of time are in the model's unit, and `at` is as in `dwell_times`.

    `dwell_times`, `occupancy`, `moves`, `switches` and `sample_jumps` describe the path itself, with the jumps that
    fall between rows. Results by `obs` describe the states at the rows: a run of equal labels there is not a sojourn.
    """

    def _following(self, follow_up: Any) -> Self:
        """This fit with another planned end of follow-up, if one is given."""
        if follow_up is None:
            return self
        process = copy(continuous.continuous_process(self._draws()))
        process.follow_up = read_follow_up(follow_up)
        return type(self)(self.model, process, self._fitted, self._groups, self.method)

    def _unbiased(self, name: str, data: Any, follow_up: Any) -> Self:
        fit = self._following(follow_up)
        continuous.continuous_process(fit._draws()).require_follow_up(self._data(data), name)
        return fit

    def check_durations(self, data: Any = None, *, follow_up: Any = None, **options: Any) -> DurationCheck:
        """As `Fit.check_durations`, on runs of equal labels at the visits. Data with deaths need `follow_up`."""
        return Fit.check_durations(self._unbiased("check_durations", data, follow_up), data, **options)

    def check_observations(self, data: Any = None, *, follow_up: Any = None, **options: Any) -> ObservationCheck:
        """As `Fit.check_observations`. Data with deaths need `follow_up`, since only the living are measured."""
        return Fit.check_observations(self._unbiased("check_observations", data, follow_up), data, **options)

    def smooth_at(self, times: Any, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """P(state | all rows) at any `times`, as (sequence, time, state); NaN before a sequence's first row.

        `times` are like the time column's. If that holds dates, numbers count from each sequence's first row.
        """
        return continuous.smooth_at(self._draws(draws), self._data(data), times)

    def sample_jumps(self, data: Any = None, *, draws: int | None = None, random_seed: Seed = None) -> pd.DataFrame:
        """One whole path for each draw, given the data, in columns chain, draw, sequence, time and state.

        A sequence opens with its state at its first row. Each further row is a jump, up to its last row's time.
        """
        return continuous.sample_jumps(self._draws(draws), self._data(data), random_seed)

    def occupancy(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """The expected time in each state between first and last rows, given the data, as (chain, draw, state)."""
        return continuous.occupancy(self._draws(draws), self._data(data))

    def moves(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """The expected number of jumps, seen or not, given the data, as (chain, draw, from_state, to_state)."""
        return continuous.moves(self._draws(draws), self._data(data))

    def switches(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """The expected number of all jumps, seen or not, given the data, as (chain, draw)."""
        return super().switches(data, draws=draws)

    def transition_probabilities(self, times: Any, *, at: Any = None, draws: int | None = None) -> xr.DataArray:
        """P(t) = exp(Q t), as (chain, draw, time, from_state, to_state). One time gives no dimension."""
        return continuous_rates.transition_probabilities(self.dynamics(at=at, draws=draws), times)

    def time_in_states(self, times: Any, *, at: Any = None, draws: int | None = None) -> xr.DataArray:
        """The expected time spent in each state up to `times`, as (chain, draw, time, start_state, state)."""
        return continuous_rates.time_in_states(self.dynamics(at=at, draws=draws), times)

    def jump_counts(self, times: Any, *, at: Any = None, draws: int | None = None) -> xr.DataArray:
        """The expected number of jumps up to `times`, as (chain, draw, time, start_state, from_state, to_state)."""
        return continuous_rates.jump_counts(self.dynamics(at=at, draws=draws), times)

    def first_passage(self, target: Any, times: Any = None, *, at: Any = None, draws: int | None = None) -> xr.Dataset:
        """The time until `target`, a state or a list of states, is first occupied, from each `start_state`.

        `passage_mean` is infinite where the target may never be reached. With `times`, `passage_probability` is
        the chance of having reached it by then.
        """
        return continuous_rates.first_passage(self.dynamics(at=at, draws=draws), target, times)

    def hazard_ratios(self, *, ci_prob: float = 0.89) -> pd.DataFrame:
        """The factor by which one unit of each term multiplies each rate: median and equal-tailed interval."""
        return ratios(self._draws(), "generator", ci_prob)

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


@dataclass(frozen=True, repr=False, eq=False)
class CTHMM(Model):
    """A hidden Markov model in continuous time: a `generator` Q moves the state by exp(Q dt) between rows.

    It takes the options of `Model`, of which it needs `time`. `transitions` acts on the logarithms of the rates.

    Parameters
    ----------
    unit : a length of time, such as "days"
        What rates are per. Dates need it; for a numeric time column it says what the numbers count.
    exact : states
        Absorbing states, such as death, whose rows in the `known` column give the very moment of entry.
    follow_up : a number, a date or a column
        When the visits of those who died would have ended, on the time column's scale. If that holds dates, a
        number counts from each sequence's first row. Replicates and checks use it; the likelihood does not.
    initial : as for `Model`, or probabilities for each sequence in a dict or a frame (sequence, state)
        By default it is estimated. Without emissions, the default is to condition on each first state.

    Examples
    --------
    >>> bh.CTHMM(["well", "ill", "dead"], {"marker": bh.Normal()}, time="years", sequence="patient",
    ...          allowed=[("well", "ill"), ("well", "dead"), ("ill", "dead")], exact=["dead"], known="status")
    """

    _: KW_ONLY
    initial: Any = None
    unit: Any = None
    exact: Sequence[Any] | None = None
    follow_up: Any = None

    fit_class: ClassVar[type[Fit]] = ContinuousFit
    process_class: ClassVar[type[Assembly]] = ContinuousAssembly

    def __post_init__(self) -> None:
        if self.time is None:
            raise ValueError("A CTHMM needs time=, the column that says when each row was observed.")
        if self.unit is not None and not duration(self.unit) > pd.Timedelta(0):
            raise ValueError(f"unit must be a positive length of time, not {self.unit!r}.")
        if self.exact is not None:
            object.__setattr__(self, "exact", [self.exact] if np.isscalar(self.exact) else list(self.exact))
        if isinstance(self.initial, pd.DataFrame):
            table = self.initial.set_axis(locate(self.initial.columns.tolist(), self.state_names), axis=1)
            rows = table.reindex(columns=range(len(self.state_names)), fill_value=0.0).to_numpy().tolist()
            object.__setattr__(self, "initial", dict(zip(table.index.tolist(), rows, strict=True)))
        object.__setattr__(self, "follow_up", read_follow_up(self.follow_up))
        super().__post_init__()
        if self.exact and (self.known is None or self.initial == "stationary" or not self._emitting().any()):
            raise ValueError("exact needs a known column that records it, another state, and no stationary start.")
        if leaving := self.state_names[self._allowed().any(axis=1) & ~self._emitting()].tolist():
            raise ValueError(f"An exact state must be absorbing, but allowed has a move out of {leaving[0]!r}.")

    def _emitting(self) -> Bools:
        return ~np.isin(np.arange(len(self.state_names)), locate(self.exact or [], self.state_names))

    def _allowed(self) -> Bools:
        moves = super()._allowed() & ~np.eye(len(self.state_names), dtype=bool)
        return moves & self._emitting()[:, None] if self.allowed is None else moves

    def _reader(self) -> Reader:
        others = (self.follow_up,) if isinstance(self.follow_up, str) else ()
        return replace(
            super()._reader(), regular=False, exact=tuple(self.state_names[~self._emitting()]), others=others
        )

    def _dynamics(self, setting: Setting) -> ContinuousDynamics:
        initial = "estimate" if self.initial is None and self.emissions else self.initial
        return ContinuousDynamics(setting, self._allowed(), initial, self.transitions, self.unit)

    def _bind(self, data: Any, given: Mapping[str, Any] | None = None) -> tuple[Assembly, Observed | None]:
        process, observed = super()._bind(data, given)
        assert isinstance(process, ContinuousAssembly)
        process.follow_up = self.follow_up
        if observed is not None:
            process.planned_ends(observed)  # refuses a follow_up that does not fit the data
        return process, observed

    def notes(self) -> list[str]:
        conditional = self.initial is None and not self.emissions
        rates = f"Rates are per unit of {self.time!r}." if self.unit is None else f"Rates are per unit={self.unit!r}."
        return [rates, *["The likelihood is conditional on each sequence's first state."] * conditional]
