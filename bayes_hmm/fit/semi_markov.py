"""The fit of an `HSMM`, which keeps track of the ages of episodes."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import checked, numbers, whole
from bayes_hmm.arrays import STATE
from bayes_hmm.binding.hsmm import BoundHSMM
from bayes_hmm.dwell.laws import MAX_AGES
from bayes_hmm.dynamics.semi_markov import LIMITS
from bayes_hmm.fit import Fit
from bayes_hmm.results import ages


class SemiMarkovFit(Fit):
    """The `Fit` of an `HSMM`, which can also say how long the current episode has lasted and will last.

    It sets its age limits from its own draws, afresh for all data that it is given: see `age_limits`.
    """

    _bound: BoundHSMM

    def age_limits(self, data: Any = None) -> pd.Series:
        """Show up to how many steps the time since entry is followed in each state.

        Beyond its limit a dwell distribution continues as a geometric tail. The limits grow by themselves until they no
        longer change the likelihood, and the time that a computation takes follows their sum.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.

        Returns
        -------
        pandas.Series
            The number of steps, by state.
        """
        observed = self._data(data)
        draws = self._all_draws.tried()
        used = [self._bound.at_limits(draw, observed, observed.inputs[LIMITS])[0].ages for draw in draws]
        return pd.Series(np.max(used, axis=0), self.states.rename(STATE), name="age_limit")

    @checked(rows=numbers("positions in the data", np.isfinite, "iu"), horizon=whole(1, MAX_AGES // 4))
    def current_episode(
        self, data: Any = None, *, rows: Any = None, horizon: int = 100, draws: int | None = None
    ) -> xr.Dataset:
        """Say how long the episode at a row has lasted, and how long it will go on, given the rows up to it.

        Covariates are taken to stay as they are at the row.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        rows : int or list of int, optional
            Positions in the data. By default, the last row of each sequence.
        horizon : int, default 100
            The longest time since entry, and the greatest number of further steps, that is listed.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.Dataset
            Joint probabilities with the state, averaged over draws. `age_pmf` (obs, state, age) is for the time since
            entry, from 1. `remaining_pmf` (obs, state, remaining) is for the further steps, where 0 means that the
            episode ends with this row. `older` and `longer` (obs, state) hold what lies beyond the horizon.
        """
        return ages.current_episode(*self._given(data, draws, averaged=True), rows, int(horizon))
