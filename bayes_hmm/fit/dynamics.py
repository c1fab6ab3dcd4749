"""The methods of a `Fit` that describe the hidden chain, and what covariates do."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from bayes_hmm.arguments import (
    COLUMN,
    LENGTH_OF_TIME,
    POSITIVE_NUMBER,
    TABLE,
    TIMES,
    Rule,
    checked,
    instance,
    is_label,
    list_of,
    numbers,
)
from bayes_hmm.fit.base import FitBase
from bayes_hmm.parameters.options import check_unit
from bayes_hmm.results import dwell_times as dwell
from bayes_hmm.results.effects import Effects, dwell_survival, effects, ratios

_LEVELS = numbers("a number or a list of numbers, strictly between 0 and 1", lambda levels: (levels > 0) & (levels < 1))
_VALUES = Rule("a value of the covariate", is_label) | list_of("a list of values", is_label)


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
        return dwell.matrix(self._draws(draws), at)

    def stationary(self, *, at: Any = None, draws: int | None = None) -> xr.DataArray:
        """Give the share of time spent in each state in the long run.

        Parameters
        ----------
        at : dict, Series or data frame, optional
            Values at which to hold the covariates of the dynamics, if there are any. Several add a dimension `at`.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (chain, draw, state).
        """
        return dwell.stationary(self._draws(draws), at)

    @checked(unit=LENGTH_OF_TIME, step=POSITIVE_NUMBER, durations=TIMES, quantiles=_LEVELS)
    def dwell_times(
        self,
        *,
        at: Any = None,
        unit: Any = None,
        step: float | None = None,
        durations: Any = None,
        quantiles: Any = (0.05, 0.25, 0.5, 0.75, 0.95),
        draws: int | None = None,
    ) -> xr.Dataset:
        """Give the distribution of the time D that an episode in each state lasts, for each draw.

        Parameters
        ----------
        at : dict, Series or data frame, optional
            Values at which to hold the covariates of the dynamics, if there are any. Several add a dimension `at`. A
            frame, or a row of one, may have other columns too if it has all of those covariates.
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
        if step is not None and unit is not None:
            raise ValueError("Give a step or a unit, not both.")
        if unit not in (None, "time"):
            check_unit(unit)
        length = (step or 1.0) if unit is None else self._bound.unit_length(unit)
        return dwell.dwell_times(self._draws(draws), at, durations, quantiles, length)

    @checked(path=TABLE)
    def dwell_survival(self, path: Any, *, draws: int | None = None) -> xr.DataArray:
        """Give the chance that an episode lasts to each row of a table of covariates that change over time.

        Parameters
        ----------
        path : data frame
            The covariates, with a row for each step. The episode begins at the first row. For a `CTHMM` it has the time
            column too, and a row's rates hold until the next.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (chain, draw, state, duration).
        """
        return dwell_survival(self._draws(draws), path)

    @checked(covariate=COLUMN, values=_VALUES, at=instance("a dict of values by covariate", Mapping, pd.Series))
    def effects(
        self,
        covariate: str,
        values: Any = None,
        at: Mapping[str, Any] | None = None,
        *,
        ci_prob: float = 0.89,
        draws: int | None = 1000,
    ) -> Effects:
        """Show what a covariate does, on the scale of probabilities, dwell times and means.

        This gives all that depends on the covariate: the matrix of moves, the mean dwell times and the long-run shares
        if its value held for ever, and the parameters whose formulas name it.

        Parameters
        ----------
        covariate : str
            A column in one of the model's formulas.
        values : value or list of values, optional
            The values of the covariate. By default they span the fitted data.
        at : dict or Series, optional
            One value for any of the other covariates. The rest are held at their mean or most common category, in an
            average group.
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
        return effects(self._draws(draws), self._fitted, covariate, values, at, ci_prob)

    def odds_ratios(self, *, ci_prob: float = 0.89) -> pd.DataFrame:
        """Give the factor by which one unit of each term multiplies the odds of each move against staying, in an `HMM`.

        Parameters
        ----------
        ci_prob : float, default 0.89
            The probability within the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            A row for each (term, from_state, to_state), with the `median` and the interval's ends, or with the
            `estimate` of a fit that has one draw.
        """
        return ratios(self._draws(), "transition", ci_prob)
