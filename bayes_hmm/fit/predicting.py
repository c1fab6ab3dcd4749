"""The methods of a `Fit` that draw new data."""

from dataclasses import replace
from typing import Any

import pandas as pd
import xarray as xr

from bayes_hmm.arguments import COUNT, checked
from bayes_hmm.arrays import Seed
from bayes_hmm.binding.cthmm import following
from bayes_hmm.fit.base import FitBase
from bayes_hmm.results import forecasts


class Predicting(FitBase):
    @checked(steps=COUNT)
    def forecast(
        self,
        steps: int | None = None,
        data: Any = None,
        future: Any = None,
        *,
        draws: int | None = None,
        random_seed: Seed = None,
    ) -> xr.Dataset:
        """Continue every sequence of `data`, as (chain, draw, sequence, step).

        `future` holds the coming covariates or times: the same rows for all sequences, or with a sequence column.
        The result has a draw of each observed column and of `hidden_state`, and each state's `probability`.
        """
        return forecasts.forecast(self._draws(draws), self._data(data), steps, future, random_seed)

    def simulate(
        self, n: Any = None, like: Any = None, *, follow_up: Any = None, random_seed: Seed = None
    ) -> pd.DataFrame:
        """A frame that `fit` accepts, from one draw, with a `hidden_state` column.

        `n` is a number of rows, or a list with one for each sequence. `like` lends its sequences, times,
        covariates and missing cells; with neither, the fitted data do. If those have deaths, a `CTHMM` needs
        `follow_up`, here or in the model.
        """
        draws = replace(self._all_draws, bound=following(self._bound, follow_up))
        if n is None and like is None:
            like = draws.bound.table(self._data())
        return forecasts.simulate(draws, n, like, random_seed)
