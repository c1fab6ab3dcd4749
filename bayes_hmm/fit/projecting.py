"""The methods of a `Fit` that follow the hidden chain forward from a given state."""

from typing import Any

import xarray as xr

from bayes_hmm.arguments import LABELS, TIMES, checked
from bayes_hmm.fit.dynamics import Describing
from bayes_hmm.results import projections, scenarios
from bayes_hmm.results.first_states import START, read_first_states

RULES = scenarios.RULES | {"start": START}


class Projecting(Describing):
    """An `HSMM` starts at entry into its first state. A result's `attrs` say which covariates it holds fixed."""

    @checked(times=TIMES, **RULES)
    def transition_probabilities(
        self, times: Any, *, start: Any = None, at: Any = None, path: Any = None, over: Any = None, by: Any = None,
        draws: int | None = None,
    ) -> xr.DataArray:  # fmt: skip
        """Give the probability of being in each state after a time, from each state or for a population.

        An `HSMM` starts at entry into the state, here and in the other results that follow the chain forward.

        Parameters
        ----------
        times : number or list of numbers
            Lengths of time from the start: steps, or the model's unit in a `CTHMM`. One number gives no dimension.
        start : state, dict or "population", optional
            Start from this state, from these shares by state, or from each one's own first state. That is the known
            one in `over`, or else follows the model's initial distribution. By default, from each state in turn.
        at : dict, Series or data frame, optional
            Values of the covariates of the dynamics. A clock starts at its value, and any other covariate is held
            there. Several values add a dimension `at`.
        path : data frame or dict of data frames, optional
            Covariates through time: a row for each step, or with the time column in a `CTHMM`. The last row holds on,
            and clocks keep running. A dict of paths adds a dimension `path`.
        over : data frame, optional
            People or animals to average over, with the covariates that `at` and `path` do not give. With the model's
            sequence column, each sequence counts once, by its first row. The model's weights are used.
        by : column name or list of column names, optional
            Columns of `over` whose groups are averaged separately, along a dimension `by`.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (chain, draw, time, from_state, to_state), without `from_state` if `start` is given. Any of `at`, `path` and
            `by` come before `time`. Its `attrs` say which covariates advance and which are held fixed.
        """
        first = read_first_states(self._draws(draws), start, at, path, over, by)
        return projections.transition_probabilities(first, times)

    @checked(times=TIMES, **RULES)
    def time_in_states(
        self, times: Any, *, start: Any = None, at: Any = None, path: Any = None, over: Any = None, by: Any = None,
        draws: int | None = None,
    ) -> xr.DataArray:  # fmt: skip
        """Give the expected time spent in each state up to a time. In discrete time, the starting step counts.

        Parameters
        ----------
        times : number or list of numbers
            Lengths of time from the start: steps, or the model's unit in a `CTHMM`. One number gives no dimension.
        start : state, dict or "population", optional
            Start from this state, from these shares by state, or from each one's own first state. That is the known
            one in `over`, or else follows the model's initial distribution. By default, from each state in turn.
        at : dict, Series or data frame, optional
            Values of the covariates of the dynamics. A clock starts at its value, and any other covariate is held
            there. Several values add a dimension `at`.
        path : data frame or dict of data frames, optional
            Covariates through time: a row for each step, or with the time column in a `CTHMM`. The last row holds on,
            and clocks keep running. A dict of paths adds a dimension `path`.
        over : data frame, optional
            People or animals to average over, with the covariates that `at` and `path` do not give. With the model's
            sequence column, each sequence counts once, by its first row. The model's weights are used.
        by : column name or list of column names, optional
            Columns of `over` whose groups are averaged separately, along a dimension `by`.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (chain, draw, time, start_state, state), without `start_state` if `start` is given.
        """
        first = read_first_states(self._draws(draws), start, at, path, over, by)
        return projections.time_in_states(first, times)

    @checked(times=TIMES, **RULES)
    def jump_counts(
        self, times: Any, *, start: Any = None, at: Any = None, path: Any = None, over: Any = None, by: Any = None,
        draws: int | None = None,
    ) -> xr.DataArray:  # fmt: skip
        """Give the expected number of jumps from each state to each other, up to a time.

        Parameters
        ----------
        times : number or list of numbers
            Lengths of time from the start: steps, or the model's unit in a `CTHMM`. One number gives no dimension.
        start : state, dict or "population", optional
            Start from this state, from these shares by state, or from each one's own first state. That is the known
            one in `over`, or else follows the model's initial distribution. By default, from each state in turn.
        at : dict, Series or data frame, optional
            Values of the covariates of the dynamics. A clock starts at its value, and any other covariate is held
            there. Several values add a dimension `at`.
        path : data frame or dict of data frames, optional
            Covariates through time: a row for each step, or with the time column in a `CTHMM`. The last row holds on,
            and clocks keep running. A dict of paths adds a dimension `path`.
        over : data frame, optional
            People or animals to average over, with the covariates that `at` and `path` do not give. With the model's
            sequence column, each sequence counts once, by its first row. The model's weights are used.
        by : column name or list of column names, optional
            Columns of `over` whose groups are averaged separately, along a dimension `by`.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (chain, draw, time, start_state, from_state, to_state), without `start_state` if `start` is given.
        """
        first = read_first_states(self._draws(draws), start, at, path, over, by)
        return projections.jump_counts(first, times)

    @checked(target=LABELS, times=TIMES, **RULES)
    def first_passage(
        self, target: Any, times: Any = None, *, start: Any = None, at: Any = None, path: Any = None, over: Any = None,
        by: Any = None, draws: int | None = None,
    ) -> xr.Dataset:  # fmt: skip
        """Describe the time until a state is first reached, such as the time to relapse or to death.

        Parameters
        ----------
        target : state or list of states
            The time runs until any of these is occupied.
        times : number or list of numbers, optional
            Also give the chance of having reached the target by these times: steps, or the unit of a `CTHMM`.
        start : state, dict or "population", optional
            Start from this state, from these shares by state, or from each one's own first state. That is the known
            one in `over`, or else follows the model's initial distribution. By default, from each state in turn.
        at : dict, Series or data frame, optional
            Values of the covariates of the dynamics. A clock starts at its value, and any other covariate is held
            there. Several values add a dimension `at`.
        path : data frame or dict of data frames, optional
            Covariates through time: a row for each step, or with the time column in a `CTHMM`. The last row holds on,
            and clocks keep running. A dict of paths adds a dimension `path`.
        over : data frame, optional
            People or animals to average over, with the covariates that `at` and `path` do not give. With the model's
            sequence column, each sequence counts once, by its first row. The model's weights are used.
        by : column name or list of column names, optional
            Columns of `over` whose groups are averaged separately, along a dimension `by`.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.Dataset
            `passage_mean` (chain, draw, start_state), which is infinite where the target may never be reached. With
            `times`, also `passage_probability` (chain, draw, time, start_state).
        """
        first = read_first_states(self._draws(draws), start, at, path, over, by)
        reached = [] if times is None else [projections.passage_probability(first, target, times)]
        return projections.joined(projections.passage_mean(first, target), *reached)

    @checked(**RULES)
    def life_expectancy(
        self, *, start: Any = None, at: Any = None, path: Any = None, over: Any = None, by: Any = None,
        draws: int | None = None,
    ) -> xr.Dataset:  # fmt: skip
        """Give the expected time until an absorbing state, such as death, and how much of it is spent in each other.

        Clocks keep running until hardly anyone is left. If that never happens, as with a death rate that falls to 0,
        there is a warning and the result is infinite.

        Parameters
        ----------
        start : state, dict or "population", optional
            Start from this state, from these shares by state, or from each one's own first state. That is the known
            one in `over`, or else follows the model's initial distribution. By default, from each state in turn.
        at : dict, Series or data frame, optional
            Values of the covariates of the dynamics. A clock starts at its value, and any other covariate is held
            there. Several values add a dimension `at`.
        path : data frame or dict of data frames, optional
            Covariates through time: a row for each step, or with the time column in a `CTHMM`. The last row holds on,
            and clocks keep running. A dict of paths adds a dimension `path`.
        over : data frame, optional
            People or animals to average over, with the covariates that `at` and `path` do not give. With the model's
            sequence column, each sequence counts once, by its first row. The model's weights are used.
        by : column name or list of column names, optional
            Columns of `over` whose groups are averaged separately, along a dimension `by`.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.Dataset
            `life_expectancy` (chain, draw, start_state) and its parts, `state_expectancy` (chain, draw, start_state,
            state), for the living states. They are in steps, or in the unit of a `CTHMM`.

        Examples
        --------
        >>> import bayes_hmm as bh
        >>> model = bh.CTHMM(
        ...     ["alive", "dead"], known="state", time="years", allowed=[("alive", "dead")], transitions="~ age",
        ...     clocks=["age"],
        ... )
        >>> fit = model.fix(generator=5e-5, generator_coef=0.09)
        >>> fit.life_expectancy(start="alive", at={"age": [50, 70]})["life_expectancy"].values.round(1)
        array([[[28.8, 13.5]]])
        """
        first = read_first_states(self._draws(draws), start, at, path, over, by)
        return projections.life_expectancy(first)
