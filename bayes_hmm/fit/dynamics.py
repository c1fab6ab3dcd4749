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
        """The transition matrix, generator or jump matrix, with covariates held `at` the given values."""
        return dwell.matrix(self._draws(draws), at)

    def stationary(self, *, at: Any = None, draws: int | None = None) -> xr.DataArray:
        """The long-run share of time in each state, as (chain, draw, state)."""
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
        """Each draw's law of the time spent in each state.

        Parameters
        ----------
        at : dict, Series or data frame
            The covariates of the dynamics, held constant. Several values add a dimension `at`. A frame, or a row of
            one, may have other columns too if it has all of those.
        unit : a length of time such as "hours", or "time" for the units of a numeric time column
            By default results are in steps, or for a `CTHMM` in the model's unit.
        step : float
            The length of one step in your own unit, for data without a time column.
        durations, quantiles : arrays
            Where to give the curves, and which quantiles to give.

        Returns
        -------
        Dataset
            `dwell_mean`, `dwell_variance`, `dwell_quantile`, `dwell_pmf` (or `dwell_density`), `dwell_survival`
            (P(D >= d)) and `dwell_hazard`; and `length_biased_mean` and `length_biased_pmf`, for the episode
            that covers a random instant. An absorbing state's dwell is infinite.
        """
        if step is not None and unit is not None:
            raise ValueError("Give a step or a unit, not both.")
        if unit not in (None, "time"):
            check_unit(unit)
        length = (step or 1.0) if unit is None else self._bound.unit_length(unit)
        return dwell.dwell_times(self._draws(draws), at, durations, quantiles, length)

    @checked(path=TABLE)
    def dwell_survival(self, path: Any, *, draws: int | None = None) -> xr.DataArray:
        """The chance that an episode begun at `path`'s first row lasts to each row: (chain, draw, state, duration).

        `path` is a frame of covariates with a row for each step. For a `CTHMM` it has the time column too, and a
        row's rates hold until the next.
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
        """Whatever depends on a covariate, against its `values`. The result has `table`, `draws` and `plot()`.

        That is the matrix of moves, the mean dwell and the long-run shares if the value held for ever, and the
        emission parameters whose formulas name it. By default `values` span the fitted data. Other covariates
        are held `at` the given values, or else at their mean or most common category, in an average group.
        """
        return effects(self._draws(draws), self._fitted, covariate, values, at, ci_prob)

    def odds_ratios(self, *, ci_prob: float = 0.89) -> pd.DataFrame:
        """For an `HMM`, the factor by which one unit of each term multiplies the odds of each move against staying."""
        return ratios(self._draws(), "transition", ci_prob)
