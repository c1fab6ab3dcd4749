"""The methods of a `Fit` that describe the hidden chain, and what covariates do."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from bayes_hmm.arguments import (
    COLUMN,
    LENGTH_OF_TIME,
    POSITIVE_NUMBER,
    TIMES,
    Rule,
    checked,
    instance,
    is_label,
    list_of,
    numbers,
)
from bayes_hmm.fit.base import FitBase
from bayes_hmm.results import dwell_times as dwell
from bayes_hmm.results.effects import Effects, effects
from bayes_hmm.results.scenarios import RULES, read_scenarios
from bayes_hmm.results.units import Unit

_LEVELS = numbers("a number or a list of numbers, strictly between 0 and 1", lambda levels: (levels > 0) & (levels < 1))
_VALUES = Rule("a value of the covariate", is_label) | list_of("a list of values", is_label)
ONE_EACH = instance("a dict of values by covariate", Mapping, pd.Series)


class Describing(FitBase):
    def dynamics(self, *, at: Any = None, draws: int | None = None) -> xr.DataArray:
        """Give the matrix of moves: the transition matrix, the jump matrix of an `HSMM` or the generator of a `CTHMM`.

        Parameters
        ----------
        at : dict, Series or data frame, optional
            Values at which to hold the covariates of the dynamics, if there are any. Several add a dimension `at`.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (chain, draw, from_state, to_state).
        """
        return dwell.matrix(self._draws(draws), read_scenarios(self._draws(), at, spans_time=False))

    @checked(**RULES)
    def stationary(self, *, at: Any = None, over: Any = None, by: Any = None, draws: int | None = None) -> xr.DataArray:
        """Give the share of time spent in each state in the long run.

        With a cycle, such as the hour of the day, this is the share at the hour in `at`, or over the whole cycle if the
        hour is left out. A clock that only rises, such as age, has no long run, and is refused.

        Parameters
        ----------
        at : dict, Series or data frame, optional
            Values of the covariates of the dynamics, if there are any. Several add a dimension `at`.
        over : data frame, optional
            People or animals to average over: each sequence by its first row or, without the sequence column, each
            row. It gives the covariates that are not stated.
        by : str or list of str, optional
            Columns of `over`. Each of their groups gets its own average, along a dimension `by`.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (chain, draw, state). Its attributes say what is held fixed.
        """
        return dwell.stationary(self._draws(draws), read_scenarios(self._draws(), at, None, over, by, any_phase=True))

    @checked(unit=LENGTH_OF_TIME, step=POSITIVE_NUMBER, durations=TIMES, quantiles=_LEVELS, **RULES)
    def dwell_times(
        self,
        *,
        at: Any = None,
        path: Any = None,
        over: Any = None,
        by: Any = None,
        unit: Any = None,
        step: float | None = None,
        durations: Any = None,
        quantiles: Any = (0.05, 0.25, 0.5, 0.75, 0.95),
        draws: int | None = None,
    ) -> xr.Dataset:
        """Give the distribution of the time D that an episode in each state lasts, for each draw.

        Clocks advance during the episode, from their values in `at`. With a cycle whose clock is left out, the result
        is for all episodes of the long run, whenever they begin. Over a frame it is the mixture of the members' own.

        Parameters
        ----------
        at : dict, Series or data frame, optional
            The covariates of the dynamics when the episode begins, if there are any. Several add a dimension `at`. A
            frame, or a row of one, may have other columns too if it has all of those covariates.
        path : data frame or dict of them, optional
            Covariates that change during the episode, with a row for each step. For a `CTHMM` it has the time column
            too. The last row goes on for ever. A dict of paths adds a dimension `path`.
        over : data frame, optional
            People or animals to average over: each sequence by its first row or, without the sequence column, each
            row. It gives the covariates that are not stated.
        by : str or list of str, optional
            Columns of `over`. Each of their groups gets its own average, along a dimension `by`.
        unit : length of time, optional
            The unit of the results, such as "hours", or "time" for the unit of a numeric time column. By default they
            are in steps, or for a `CTHMM` in the model's unit.
        step : float, optional
            The length of one step in your own unit, for data without a time column. Give this or `unit`.
        durations : number or list of numbers, optional
            Where to give the curves. By default, a grid up to about the 99th percentile of the longest-lived state.
        quantiles : number or list of numbers, default (0.05, 0.25, 0.5, 0.75, 0.95)
            Which quantiles to give.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.Dataset
            Every variable starts with (chain, draw, state). They are `dwell_mean` and `dwell_variance`;
            `dwell_quantile` along `level`; and along `duration`, `dwell_pmf`, `dwell_survival`, which is P(D >= d), and
            `dwell_hazard`. `length_biased_mean` and `length_biased_pmf` describe the episode that covers a random
            moment. A `CTHMM` has "density" in place of "pmf". The dwell time of an absorbing state is infinite.
            The attributes give the unit, and say what is held fixed.

        Examples
        --------
        >>> import bayes_hmm as bh
        >>> data = bh.datasets.earthquakes()
        >>> model = bh.HMM(2, {"count": bh.Poisson()})
        >>> fit = model.fix(data, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]], count_mu=[15, 26])
        >>> dwell = fit.dwell_times()
        >>> dwell["dwell_mean"].values.round(1)
        array([[[10.,  5.]]])
        >>> dwell["dwell_survival"].dims
        ('chain', 'draw', 'state', 'duration')
        """
        scenarios = read_scenarios(self._draws(), at, path, over, by, any_phase=True)
        return dwell.dwell_times(self._draws(draws), scenarios, durations, quantiles, Unit.of(self._bound, unit, step))

    @checked(**RULES)
    def dwell_survival(
        self, path: Any, *, at: Any = None, over: Any = None, by: Any = None, draws: int | None = None
    ) -> xr.DataArray:
        """Give the chance that an episode lasts to each row of a table of covariates that change over time.

        Parameters
        ----------
        path : data frame or dict of them
            The covariates, with a row for each step. The episode begins at the first row. For a `CTHMM` it has the time
            column too, and a row's covariates hold until the next, except for clocks.
        at : dict, Series or data frame, optional
            The covariates that the path does not give, at its first row. Several add a dimension `at`.
        over : data frame, optional
            People or animals to average over: each sequence by its first row or, without the sequence column, each
            row. It gives the covariates that are not stated.
        by : str or list of str, optional
            Columns of `over`. Each of their groups gets its own average, along a dimension `by`.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (chain, draw, state, duration).
        """
        return dwell.dwell_survival(self._draws(draws), path, at, over, by)

    @checked(covariate=COLUMN, values=_VALUES, at=ONE_EACH, unit=LENGTH_OF_TIME, step=POSITIVE_NUMBER, **RULES)
    def effects(
        self,
        covariate: str,
        values: Any = None,
        at: Mapping[str, Any] | None = None,
        *,
        over: Any = None,
        by: Any = None,
        unit: Any = None,
        step: float | None = None,
        ci_prob: float = 0.89,
        draws: int | None = 1000,
    ) -> Effects:
        """Show what a covariate does, on the scale of probabilities, dwell times and means.

        This gives all that depends on the covariate: the matrix of moves, the mean dwell times, the long-run shares,
        and the parameters whose formulas name it. Each is averaged over the other covariates and the groups as they
        were observed, unless they are stated. Dwell times and shares follow clocks, and hold every other covariate.

        Parameters
        ----------
        covariate : str
            A column in one of the model's formulas.
        values : value or list of values, optional
            The values of the covariate. By default they span the fitted data.
        at : dict or Series, optional
            One value for any of the other covariates.
        over : data frame, optional
            People or animals to average over: each sequence by its first row or, without the sequence column, each
            row. It gives the covariates that are not stated. By default, the fitted data.
        by : str or list of str, optional
            Columns of `over`. Each of their groups gets its own average, along a dimension `by`.
        unit : length of time, optional
            The unit of the dwell times, such as "hours", or "time" for the unit of a numeric time column. By default
            they are in steps, or for a `CTHMM` in the model's unit.
        step : float, optional
            The length of one step in your own unit, for data without a time column. Give this or `unit`.
        ci_prob : float, default 0.89
            The probability within the equal-tailed interval.
        draws : int or None, default 1000
            Use at most this many draws, over all chains. None uses all.

        Returns
        -------
        Effects
            A `table` of medians and intervals, the `draws` behind it, and `plot()`.

        Examples
        --------
        >>> import bayes_hmm as bh
        >>> model = bh.HMM(2, {"count": bh.Poisson(mu="~ depth")})
        >>> fit = model.fix(
        ...     initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]], count_mu=[15, 26], count_mu_coef=-0.1
        ... )
        >>> fit.effects("depth", [0, 10]).table.round(1)
                           estimate
        quantity    depth
        count_mu[0] 0          15.0
                    10          5.5
        count_mu[1] 0          26.0
                    10          9.6
        """
        in_unit = Unit.of(self._bound, unit, step)
        return effects(self._draws(draws), self._fitted, covariate, values, at, over, by, in_unit, ci_prob)

    def odds_ratios(self, *, ci_prob: float = 0.89) -> pd.DataFrame:
        """Give the factor by which one unit of each term multiplies the odds of each move against staying, in an `HMM`.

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
        return self._ratios("transition", ci_prob)
