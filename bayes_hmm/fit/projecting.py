"""The methods of a `Fit` that follow the hidden chain forward from a given state."""

from typing import Any

import xarray as xr

from bayes_hmm.arguments import LABELS, TIMES, checked
from bayes_hmm.fit.dynamics import Describing
from bayes_hmm.results import continuous_rates


class Projecting(Describing):
    @checked(times=TIMES)
    def transition_probabilities(self, times: Any, *, at: Any = None, draws: int | None = None) -> xr.DataArray:
        """Give the probability of being in each state after a time t, from each state: P(t) = exp(Q t).

        Parameters
        ----------
        times : number or list of numbers
            Lengths of time from the start, in the model's unit. One number gives no dimension `time`.
        at : dict, Series or data frame, optional
            Values at which to hold the covariates of the dynamics, if there are any. Several add a dimension `at`.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (chain, draw, time, from_state, to_state).
        """
        return continuous_rates.transition_probabilities(self.dynamics(at=at, draws=draws), times)

    @checked(times=TIMES)
    def time_in_states(self, times: Any, *, at: Any = None, draws: int | None = None) -> xr.DataArray:
        """Give the expected time spent in each state up to a time, from each starting state.

        Parameters
        ----------
        times : number or list of numbers
            Lengths of time from the start, in the model's unit. One number gives no dimension `time`.
        at : dict, Series or data frame, optional
            Values at which to hold the covariates of the dynamics, if there are any. Several add a dimension `at`.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (chain, draw, time, start_state, state).
        """
        return continuous_rates.time_in_states(self.dynamics(at=at, draws=draws), times)

    @checked(times=TIMES)
    def jump_counts(self, times: Any, *, at: Any = None, draws: int | None = None) -> xr.DataArray:
        """Give the expected number of jumps of each kind up to a time, from each starting state.

        Parameters
        ----------
        times : number or list of numbers
            Lengths of time from the start, in the model's unit. One number gives no dimension `time`.
        at : dict, Series or data frame, optional
            Values at which to hold the covariates of the dynamics, if there are any. Several add a dimension `at`.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (chain, draw, time, start_state, from_state, to_state).
        """
        return continuous_rates.jump_counts(self.dynamics(at=at, draws=draws), times)

    @checked(target=LABELS, times=TIMES)
    def first_passage(self, target: Any, times: Any = None, *, at: Any = None, draws: int | None = None) -> xr.Dataset:
        """Describe the time until a state is first reached, such as the time to death.

        Parameters
        ----------
        target : state or list of states
            The time runs until any of these is occupied.
        times : number or list of numbers, optional
            Also give the chance of having reached the target by these times.
        at : dict, Series or data frame, optional
            Values at which to hold the covariates of the dynamics, if there are any. Several add a dimension `at`.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.Dataset
            `passage_mean` (chain, draw, start_state), which is infinite where the target may never be reached. With
            `times`, also `passage_probability` (chain, draw, time, start_state).
        """
        return continuous_rates.first_passage(self.dynamics(at=at, draws=draws), target, times)
