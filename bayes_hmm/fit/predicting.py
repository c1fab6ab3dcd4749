"""The methods of a `Fit` that draw new data."""

from dataclasses import replace
from typing import Any

import pandas as pd
import xarray as xr

from bayes_hmm.arguments import COUNT, checked
from bayes_hmm.arrays import Seed
from bayes_hmm.binding.cthmm import following
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.binding.weights import design_to_simulate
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
        """Predict the states and observations that follow the end of every sequence.

        Parameters
        ----------
        steps : int, optional
            How many steps to go ahead. It can be left out if `future` is given.
        data : data frame, optional
            The history to continue. By default, the data that were fitted.
        future : data frame, optional
            The coming covariates or times: the same rows for all sequences, or rows with a sequence column.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.

        Returns
        -------
        xarray.Dataset
            A simulated value of each observed column and of `hidden_state`, as (chain, draw, sequence, step), and the
            `probability` of each state, as (chain, draw, sequence, step, state).

        Examples
        --------
        >>> import bayes_hmm as bh
        >>> data = bh.datasets.earthquakes()
        >>> model = bh.HMM(2, {"count": bh.Poisson()})
        >>> fit = model.fix(data, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]], count_mu=[15, 26])
        >>> ahead = fit.forecast(3, random_seed=1)
        >>> ahead["count"].dims
        ('chain', 'draw', 'sequence', 'step')
        >>> ahead["probability"].sel(state=1).values.round(2).ravel()
        array([0.1 , 0.17, 0.22])
        """
        return forecasts.forecast(*self._given(data, draws), steps, future, random_seed)

    def simulate(
        self, n: Any = None, like: Any = None, *, follow_up: Any = None, random_seed: Seed = None
    ) -> pd.DataFrame:
        """Simulate new data from one draw of the parameters, picked at random.

        Parameters
        ----------
        n : int or list of int, optional
            The number of rows, or a number for each sequence.
        like : data frame, optional
            The new data get its sequences, times, covariates and missing cells. Without this or `n`, they get those of
            the fitted data.
        follow_up : number, date or column name, optional
            For a `CTHMM`, the planned end of follow-up. By default it is the model's, or else it is estimated.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.

        Returns
        -------
        pandas.DataFrame
            A frame that `fit` accepts, with the true states in the column `hidden_state`. With `weights`, a
            sequence is simulated as many times as its weight says, under ids such as "7#1" and with a weight of 1.

        Examples
        --------
        >>> import bayes_hmm as bh
        >>> data = bh.datasets.earthquakes()
        >>> model = bh.HMM(2, {"count": bh.Poisson()})
        >>> fit = model.fix(data, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]], count_mu=[15, 26])
        >>> simulated = fit.simulate(200, random_seed=1)
        >>> len(simulated), list(simulated.columns)
        (200, ['count', 'hidden_state'])
        """
        draws = replace(self._all_draws, bound=following(self._bound, follow_up))
        if n is None and like is None:
            like = draws.bound.table(self._data())
        if not isinstance(bound := draws.bound, BoundParts) or bound.reader.weights is None:
            return forecasts.simulate(draws, n, like, random_seed)
        frame = forecasts.simulate(draws, *design_to_simulate(bound, n, like), random_seed)
        if not bound.reader.among(bound.reader.weights, frame.columns):
            frame[bound.reader.weights] = 1.0
        return frame
