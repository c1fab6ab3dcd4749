"""The methods of a `Fit` that describe each group, and the differences between groups."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayes_hmm.arguments import LENGTH_OF_TIME, POSITIVE_NUMBER, Rule, checked, numbers
from bayes_hmm.fit.base import FitBase
from bayes_hmm.fit.dynamics import ONE_EACH
from bayes_hmm.inference.multilevel.new_groups import AVERAGED_DRAWS
from bayes_hmm.results.groups import GroupResults, by_group
from bayes_hmm.results.scenarios import RULES
from bayes_hmm.results.units import Unit
from bayes_hmm.results.variation import dwell_variation

_WITHIN = numbers("two or more different numbers from 1 to 99", lambda p: (p >= 1) & (p <= 99))
_PERCENTILES = Rule(_WITHIN.forms, lambda p: _WITHIN.holds(p) and 2 <= len(np.unique(p)) == np.size(p))
_RULES = {"by": RULES["by"], "at": ONE_EACH, "unit": LENGTH_OF_TIME, "step": POSITIVE_NUMBER}


class Grouping(FitBase):
    @checked(**_RULES)
    def by_group(
        self, by: Any = None, data: Any = None, *, at: Mapping[str, Any] | None = None, unit: Any = None,
        step: float | None = None, ci_prob: float = 0.89, draws: int | None = 1000,
    ) -> GroupResults:  # fmt: skip
        """Give each person's, animal's or site's own moves, mean dwell times, long-run shares and parameters.

        Each group has its own effects and its own covariates, such as its treatment. A covariate that changes within
        a group is averaged over the group's rows. Dwell times and shares follow clocks, and hold every other covariate.

        Parameters
        ----------
        by : str or list of str, optional
            A group of the model's formulas, or a column of its sequences. By default, the grouping with the most
            groups. A group that contains others, such as a site, gets the average of its members.
        data : data frame, optional
            The rows of the groups to describe. By default, the fitted data. A group that the fit has not seen learns
            its effects from these rows. One that it has seen keeps its fitted effects.
        at : dict or Series, optional
            One value for any of the covariates, which replaces each group's own.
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
        GroupResults
            A `table` of medians and intervals, the `draws` behind it, and `plot()`. A quantity that has no formula is
            the same in all groups, and is left out.

        See Also
        --------
        dwell_variation : How much the dwell times differ in the population of groups.
        effects : The same quantities, with everyone given each value of a covariate in turn.
        """
        fitted = self._fitted
        in_unit = Unit.of(self._bound_parts, unit, step)
        if data is None:
            chosen, observed = self._draws(draws), fitted or self._data()
        else:  # one set of values still leaves a new group's effects uncertain
            few = len(self._all_draws) < AVERAGED_DRAWS[0] <= (draws or np.inf)
            chosen, observed = self._given(data, None if few else draws, averaged=few)
        return by_group(chosen.thin(draws), observed, fitted or observed, by, at, in_unit, ci_prob)

    @checked(percentiles=_PERCENTILES, **_RULES)
    def dwell_variation(
        self, by: Any = None, *, at: Mapping[str, Any] | None = None, percentiles: Sequence[float] = (10, 50, 90),
        unit: Any = None, step: float | None = None, draws: int | None = 1000,
    ) -> xr.Dataset:  # fmt: skip
        """Show how much the mean dwell times differ between groups, in the population that the groups come from.

        All groups are given the same covariates, so the differences are those that the covariates do not explain.
        Each draw gives its own percentiles. Pass the result to `bh.tabulate` for medians and intervals.

        Parameters
        ----------
        by : str or list of str, optional
            The groups whose effects vary. The effects of any others are 0. By default all vary, as for new animals
            that each come from a new site.
        at : dict or Series, optional
            One value for any of the covariates. Each group's mean is averaged over the fitted values of the others.
        percentiles : list of float, default (10, 50, 90)
            Which groups to describe, when they are ranked by their mean dwell time in a state. From 1 to 99.
        unit : length of time, optional
            The unit of the dwell times, such as "hours", or "time" for the unit of a numeric time column. By default
            they are in steps, or for a `CTHMM` in the model's unit.
        step : float, optional
            The length of one step in your own unit, for data without a time column. Give this or `unit`.
        draws : int or None, default 1000
            Use at most this many draws, over all chains. None uses all.

        Returns
        -------
        xarray.Dataset
            `dwell_mean` (chain, draw, state, percentile), and `dwell_ratio` (chain, draw, state), which is the mean at
            the highest percentile divided by that at the lowest.

        See Also
        --------
        by_group : The results of the groups that were observed.
        """
        in_unit = Unit.of(self._bound_parts, unit, step)
        return dwell_variation(self._draws(draws), self._fitted, by, at, percentiles, in_unit)
