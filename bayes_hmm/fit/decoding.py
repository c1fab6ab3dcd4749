"""The methods of a `Fit` that say what the hidden states were."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import COLUMN, FLAG, checked, list_of
from bayes_hmm.arrays import FROM_STATE, TO_STATE, Seed
from bayes_hmm.fit.base import FitBase
from bayes_hmm.inference.multilevel.new_groups import FILTER_DRAWS, NewGroups, repeated
from bayes_hmm.inference.multilevel.online import ArrivingGroups
from bayes_hmm.results import states
from bayes_hmm.results.budgets import time_budget
from bayes_hmm.results.episodes import episodes
from bayes_hmm.results.online import OnlineFilter


class Decoding(FitBase):
    def filter(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """Give the probability of each state at each row, given only the rows up to it.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (obs, state), averaged over draws.

        Notes
        -----
        The draws are not reweighted, so they reflect all the fitted rows. To judge how the model would do in real time,
        fit it to earlier rows.
        """
        if not self._has_new_groups(observed := self._data(data)):
            return states.filtered(self._draws(draws), observed)
        values = NewGroups(repeated(self._draws(draws or FILTER_DRAWS), FILTER_DRAWS), observed).filtered()
        found = states.filtered(self._draws(draws if np.isnan(values).any() else 1), observed)
        return found.copy(data=np.where(np.isnan(values), found.values, values))

    def smooth(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """Give the probability of each state at each row, given all the rows.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (obs, state), averaged over draws.

        Examples
        --------
        >>> import bayes_hmm as bh
        >>> data = bh.datasets.earthquakes()
        >>> model = bh.HMM(2, {"count": bh.Poisson()})
        >>> fit = model.fix(data, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]], count_mu=[15, 26])
        >>> fit.smooth().sel(state=1).values[3:7].round(2)  # the state with more earthquakes, 1903 to 1906
        array([0.  , 0.09, 0.96, 1.  ])
        """
        return states.smoothed(*self._given(data, draws, averaged=True))

    def pairwise(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """Give the probability of each pair of states at a row and at the next step, given all the rows.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (obs, from_state, to_state), averaged over draws. It is 0 at the end of a sequence.
        """
        return states.pairwise(*self._given(data, draws, averaged=True))

    def viterbi(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """Find the most probable path of states.

        Each draw has its own best path. Of those, this gives the one that is most probable on average over draws.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        draws : int, optional
            Use at most this many draws. The work grows as their square, so by default up to about 450 are used, and
            fewer for long data.

        Returns
        -------
        xarray.DataArray
            (obs), with the name of each row's state.

        Examples
        --------
        >>> import bayes_hmm as bh
        >>> data = bh.datasets.earthquakes()
        >>> model = bh.HMM(2, {"count": bh.Poisson()})
        >>> fit = model.fix(data, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]], count_mu=[15, 26])
        >>> fit.viterbi().values[:10]
        array([0, 0, 0, 0, 0, 1, 1, 1, 1, 1])
        """
        return states.viterbi(*self._given(data, draws, averaged=True), thinned=draws is not None)

    def sample_paths(self, data: Any = None, *, draws: int | None = None, random_seed: Seed = None) -> xr.DataArray:
        """Sample one path of states for each draw, given the data. Together they show the uncertainty of the path.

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
        xarray.DataArray
            (chain, draw, obs), with the names of the states.
        """
        return states.sample_paths(*self._given(data, draws), random_seed)

    @checked(log=FLAG)
    def path_probability(
        self, path: Any, data: Any = None, *, draws: int | None = None, log: bool = False
    ) -> xr.DataArray:
        """Give the posterior probability of a path of states, or of a part of one.

        Parameters
        ----------
        path : list, Series, DataArray or dict
            A state for each row, or None where any will do. One with labels is matched to the rows by them.
        data : data frame, optional
            By default, the data that were fitted.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.
        log : bool, default False
            Give the logarithm, which is safer for a long path.

        Returns
        -------
        xarray.DataArray
            (sequence), averaged over draws.
        """
        return states.path_probability(*self._given(data, draws, averaged=True), path, log)

    def decide(self, cost: Any, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """Choose the decision with the least expected cost at each row, for when some errors are worse than others.

        Parameters
        ----------
        cost : matrix, data frame, DataArray or dict of dicts
            `cost[i][j]` is the cost of deciding j in state i. One with labels is read by them: states first, and then
            the decisions, which need not be states.
        data : data frame, optional
            By default, the data that were fitted.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (obs), with the label of each row's decision.
        """
        return states.decide(self.smooth(data, draws=draws), cost)

    def occupancy(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """Give the expected number of steps spent in each state, given the data.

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
        return states.occupancy(*self._given(data, draws))

    @checked(by=COLUMN | list_of("a list of columns", COLUMN.holds, least=0), sampled=FLAG)
    def time_budget(
        self,
        by: Any = None,
        data: Any = None,
        *,
        sampled: bool | None = None,
        draws: int | None = None,
        random_seed: Seed = None,
    ) -> xr.Dataset:
        """Give the time that was spent in each state, and its share, for each sequence or each group of rows.

        Parameters
        ----------
        by : column name or list of them, optional
            Any columns of the data, such as a treatment or the hour of the day. By default, the sequence. An empty list
            gives one budget for all the data.
        data : data frame, optional
            By default, the data that were fitted.
        sampled : bool, optional
            True measures one sampled path for each draw, so that the spread over draws includes the uncertainty of the
            hidden states. False gives each draw's expected time. By default True, unless the fit has one draw.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.

        Returns
        -------
        xarray.Dataset
            `share` and `time`, as (chain, draw, sequence, state), or with a dimension for each column of `by` in place
            of `sequence`. `time` is in steps, or in a `CTHMM`'s unit. `share` is NaN where no time was spent.

        Notes
        -----
        In a `CTHMM`, all the time from a row to the next counts for that row's group. A skipped step of an `HMM` or an
        `HSMM` has no row, so it counts only if each column of `by` is a clock, the time, or constant in its sequence.

        Examples
        --------
        >>> import bayes_hmm as bh
        >>> data = bh.datasets.earthquakes()
        >>> model = bh.HMM(2, {"count": bh.Poisson()})
        >>> fit = model.fix(data, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]], count_mu=[15, 26])
        >>> budget = fit.time_budget("late", data.assign(late=data["year"] > 1952))
        >>> budget["share"].sel(state=1).values.round(2).ravel()
        array([0.6 , 0.18])
        """
        sampled = len(self._all_draws) > 1 if sampled is None else sampled
        return time_budget(*self._given(data, draws), by, sampled, random_seed)

    def moves(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """Give the expected number of steps from each state to each state, given the data.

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
        return states.moves(*self._given(data, draws))

    def switches(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """Give the expected number of changes of state, given the data. These are the `moves` to another state.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (chain, draw), summed over sequences.
        """
        moves = self.moves(data, draws=draws)
        return (moves * (1 - np.eye(len(self.states)))).sum((FROM_STATE, TO_STATE)).rename("switches")

    def episodes(self, data: Any = None, *, draws: int | None = None, random_seed: Seed = None) -> pd.DataFrame:
        """List the episodes, or unbroken stays in a state, of one sampled path for each draw.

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
            A row for each episode, with its `chain`, `draw`, `sequence`, `state`, `start` and `length`. `start` is a
            time, or the row's label if there is no time column. `length` is in steps, or in visits for a `CTHMM`.
            `censored_left` and `censored_right` mark episodes that touch an edge of their sequence. With `weights`,
            each `copy` of a sequence has its own path.
        """
        return episodes(*self._given(data, draws), random_seed)

    def online(self, data: Any = None, *, draws: int | None = None) -> OnlineFilter:
        """Start a filter that takes new rows one at a time, as they arrive.

        Parameters
        ----------
        data : data frame, optional
            The history that the filter goes on from. By default, the fitted data if there are any.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        OnlineFilter
            Its `update(row)` gives the probability of each state at a new row.
        """
        return OnlineFilter(
            self._draws(draws), None if data is None and self._fitted is None else self._data(data), ArrivingGroups
        )
