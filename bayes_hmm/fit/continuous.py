"""The fit of a `CTHMM`, with the results that only continuous time has."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import xarray as xr

from bayes_hmm.arguments import FLAG, TIMES, Rule, checked, is_label, list_of
from bayes_hmm.arrays import Seed
from bayes_hmm.binding.cthmm import following
from bayes_hmm.checks.durations import DurationCheck, Statistics
from bayes_hmm.checks.observations import ObservationCheck
from bayes_hmm.fit import Fit
from bayes_hmm.plots.prevalence import plot_prevalence
from bayes_hmm.results import continuous_paths
from bayes_hmm.results.prevalence import prevalence

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _is_time(value: Any) -> bool:
    return is_label(value) and not FLAG.holds(value)


_MOMENTS = Rule("a time", _is_time) | list_of("a list of times", _is_time)


class ContinuousFit(Fit):
    """The `Fit` of a `CTHMM`, with the results that only continuous time has. Times are in the model's unit.

    `dwell_times`, `occupancy`, `moves`, `switches` and `sample_jumps` describe the path itself, with the jumps that
    fall between rows. Results by `obs` describe the states at the rows. A run of equal labels there is not a sojourn,
    because the state can leave and return between two visits.
    """

    def _following(self, follow_up: Any) -> Self:
        """This fit with another planned end of follow-up, if one is given."""
        if follow_up is None:
            return self
        return type(self)(self.model, following(self._bound, follow_up), self._fitted, self._groups, self.method)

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
        """Test whether the model reproduces how long the states last, as `Fit.check_durations` does.

        If every move is dated, it compares the sojourns, in the model's unit of time. Otherwise it compares the runs of
        equal labels at the visits, counted in visits.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        follow_up : number, date or column name, optional
            The planned end of follow-up, as in `CTHMM`. By default it is the model's, or else it is estimated.
        decoder : "viterbi", "marginal", "sample" or function, default "viterbi"
            How to get states from a record: the best path, each row's likeliest state, or a sampled path. A function
            takes a frame like the data and returns a label for each row, which is a state or a label of its own. A
            missing label ends a run. Columns that the model does not emit are the same in every replicate.
        statistics : dict, optional
            Further statistics by name. Each is a function from one state's run lengths, in order, to a number.
        draws : int, default 500
            The number of replicates, at least 20. A fit with fewer draws uses each several times.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.

        Returns
        -------
        DurationCheck
            The verdict `ok`, a `table` by state and statistic, and `plot()`.
        """
        fit = self._following(follow_up)
        return Fit.check_durations(
            fit, data, decoder=decoder, statistics=statistics, draws=draws, random_seed=random_seed
        )

    def check_observations(
        self, data: Any = None, *, follow_up: Any = None, draws: int = 500, random_seed: Seed = None
    ) -> ObservationCheck:
        """Test whether the model reproduces the observed values, as `Fit.check_observations` does.

        Only the living are measured, so the replicates must know how long those who died would have been followed.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        follow_up : number, date or column name, optional
            The planned end of follow-up, as in `CTHMM`. By default it is the model's, or else it is estimated.
        draws : int, default 500
            The number of replicates, at least 20. A fit with fewer draws uses each several times.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.

        Returns
        -------
        ObservationCheck
            The verdict `ok`, a `table` by column and statistic, and `plot()`.
        """
        fit = self._following(follow_up)
        return Fit.check_observations(fit, data, draws=draws, random_seed=random_seed)

    @checked(times=_MOMENTS)
    def smooth_at(self, times: Any, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """Give the probability of each state at any times, between the visits or after them, given all the rows.

        Parameters
        ----------
        times : time or list of times
            Like those of the time column. If that holds dates, numbers count from each sequence's first row.
        data : data frame, optional
            By default, the data that were fitted.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (sequence, time, state), averaged over draws. It is NaN before a sequence's first row.
        """
        return continuous_paths.smooth_at(*self._given(data, draws, averaged=True), times)

    def sample_jumps(self, data: Any = None, *, draws: int | None = None, random_seed: Seed = None) -> pd.DataFrame:
        """Sample one whole path for each draw, given the data, with the time of every jump.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.

        Returns
        -------
        pandas.DataFrame
            The columns are `chain`, `draw`, `sequence`, `time` and `state`. A sequence opens with its state at its
            first row. Each further row is a jump, up to the time of the sequence's last row.
        """
        return continuous_paths.sample_jumps(*self._given(data, draws), random_seed)

    def occupancy(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """Give the expected time spent in each state between the first and last rows, given the data.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (chain, draw, state), summed over sequences.
        """
        return continuous_paths.occupancy(*self._given(data, draws))

    def moves(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """Give the expected number of jumps from each state to each other, seen or not, given the data.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (chain, draw, from_state, to_state), summed over sequences.
        """
        return continuous_paths.moves(*self._given(data, draws))

    def hazard_ratios(self, *, ci_prob: float = 0.89) -> pd.DataFrame:
        """Give the factor by which one unit of each term of `transitions` multiplies each rate.

        Parameters
        ----------
        ci_prob : float, default 0.89
            The probability within the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            A row for each (term, from_state, to_state), with the `median` and the interval's ends. After `fit_mle` the
            `estimate` takes the place of the median. Fixed values have only that column.
        """
        return self._ratios("generator", ci_prob)

    @checked(times=TIMES)
    def prevalence(
        self,
        times: Any = None,
        data: Any = None,
        *,
        follow_up: Any = None,
        ci_prob: float = 0.89,
        draws: int | None = 200,
    ) -> xr.Dataset:
        """Compare the share of sequences in each state over time with the share that the rates predict.

        Where events are dated, the observed share is the Aalen-Johansen or Kaplan-Meier estimate. Among states with
        moves that are not dated, it is divided as the decoded states of those at risk are.

        Parameters
        ----------
        times : number or list of numbers, optional
            Times since each sequence's first row. By default, 21 evenly spaced ones that cover most of the follow-up.
        data : data frame, optional
            By default, the data that were fitted.
        follow_up : number, date or column name, optional
            The planned end of follow-up, as in `CTHMM`. By default it is the model's, or else it is estimated.
        ci_prob : float, default 0.89
            The probability within the intervals.
        draws : int or None, default 200
            Use at most this many draws, over all chains. None uses all.

        Returns
        -------
        xarray.Dataset
            `observed` (time, state) is the share in the data. For a state whose entries and exits are all dated, its
            confidence interval runs from `observed_lower` to `observed_upper`. `expected` (chain, draw, time, state) is
            what the initial distribution and the rates predict. `at_risk` (time, state) counts those who are in a state
            that can be left and are still observed. `followed` (time) also counts the dead who would still have been.
        """
        return prevalence(*self._following(follow_up)._given(data, draws), times, ci_prob)

    def plot_prevalence(
        self,
        times: Any = None,
        data: Any = None,
        *,
        follow_up: Any = None,
        ci_prob: float = 0.89,
        draws: int | None = 200,
    ) -> Figure:
        """Draw `prevalence`, with a panel for each state and the numbers at risk.

        Parameters
        ----------
        times : number or list of numbers, optional
            Times since each sequence's first row. By default, 21 evenly spaced ones that cover most of the follow-up.
        data : data frame, optional
            By default, the data that were fitted.
        follow_up : number, date or column name, optional
            The planned end of follow-up, as in `CTHMM`. By default it is the model's, or else it is estimated.
        ci_prob : float, default 0.89
            The probability within the intervals.
        draws : int or None, default 200
            Use at most this many draws, over all chains. None uses all.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        return plot_prevalence(self.prevalence(times, data, follow_up=follow_up, ci_prob=ci_prob, draws=draws))
