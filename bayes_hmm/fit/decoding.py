"""The methods of a `Fit` that say what the hidden states were."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import FLAG, checked
from bayes_hmm.arrays import FROM_STATE, TO_STATE, Seed
from bayes_hmm.fit.base import FitBase
from bayes_hmm.results import states
from bayes_hmm.results.episodes import episodes
from bayes_hmm.results.online import OnlineFilter


class Decoding(FitBase):
    def filter(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """P(state | rows so far) as (obs, state), averaged over draws.

        Draws are not reweighted, so a real-time evaluation needs a fit on earlier rows.
        """
        return states.filtered(self._draws(draws), self._data(data))

    def smooth(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """P(state | all rows) as (obs, state), averaged over draws."""
        return states.smoothed(self._draws(draws), self._data(data))

    def pairwise(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """P(state now, state at the next step | all rows) as (obs, from_state, to_state); 0 at a sequence's end."""
        return states.pairwise(self._draws(draws), self._data(data))

    def viterbi(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """States (obs): of the draws' own best paths, the one most probable on average over draws.

        The work grows as the square of the draws, so by default up to about 450 are used, fewer for long data.
        """
        return states.viterbi(self._draws(draws), self._data(data), thinned=draws is not None)

    def sample_paths(self, data: Any = None, *, draws: int | None = None, random_seed: Seed = None) -> xr.DataArray:
        """One path for each draw, as (chain, draw, obs)."""
        return states.sample_paths(self._draws(draws), self._data(data), random_seed)

    @checked(log=FLAG)
    def path_probability(
        self, path: Any, data: Any = None, *, draws: int | None = None, log: bool = False
    ) -> xr.DataArray:
        """Each sequence's posterior probability of `path`, which has a state for each row, or None for any.

        A Series, a DataArray or a dict is matched to the rows by its labels.
        """
        return states.path_probability(self._draws(draws), self._data(data), path, log)

    def decide(self, cost: Any, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """The decision of least expected cost at each row, where `cost[i][j]` is that of deciding j in state i.

        A data frame, a DataArray or a dict of dicts is read by its labels: states first, and then the decisions, which
        need not be states.
        """
        return states.decide(self.smooth(data, draws=draws), cost)

    def occupancy(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """The expected number of steps in each state, given the data, as (chain, draw, state)."""
        return states.occupancy(self._draws(draws), self._data(data))

    def moves(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """The expected number of steps from each state to each, as (chain, draw, from_state, to_state)."""
        return states.moves(self._draws(draws), self._data(data))

    def switches(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """The expected number of changes of state, which are the `moves` to another state, as (chain, draw)."""
        moves = self.moves(data, draws=draws)
        return (moves * (1 - np.eye(len(self.states)))).sum((FROM_STATE, TO_STATE)).rename("switches")

    def episodes(self, data: Any = None, *, draws: int | None = None, random_seed: Seed = None) -> pd.DataFrame:
        """A row for each episode of one sampled path a draw: `chain`, `draw`, `sequence`, `state`, `start`, `length`.

        `start` is a time, or the row's label without a time column. `length` is in steps, or visits for a `CTHMM`.
        `censored_left` and `censored_right` mark episodes that touch an edge of their sequence.
        """
        return episodes(self._draws(draws), self._data(data), random_seed)

    def online(self, data: Any = None, *, draws: int | None = None) -> OnlineFilter:
        """A filter that goes on from `data`, by default the fitted data if there are any: see its `update(row)`."""
        return OnlineFilter(self._draws(draws), self._fitted if data is None else self._data(data))
