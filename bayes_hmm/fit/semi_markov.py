"""The fit of an `HSMM`, which keeps track of the ages of episodes."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import checked, numbers, whole
from bayes_hmm.arrays import STATE
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.hsmm import BoundHSMM
from bayes_hmm.dwell.laws import MAX_AGES
from bayes_hmm.dynamics.semi_markov import LIMITS
from bayes_hmm.fit import Fit
from bayes_hmm.results import ages


class SemiMarkovFit(Fit):
    """The `Fit` of an `HSMM`. It sets its age limits from its own draws, afresh for all data that it is given."""

    _bound: BoundHSMM

    def __init__(
        self, model: Any, bound: Any, observed: Observed | None, groups: dict[str, xr.Dataset], method: str
    ) -> None:
        super().__init__(model, bound, observed, groups, method)
        self._fitted = observed and self._with_limits(observed)

    def _with_limits(self, observed: Observed) -> Observed:
        tolerance = 1e-7 if len(self._all_draws) == 1 else 1e-3
        return ages.with_enough_ages(self._bound, ages.tried_draws(self._all_draws), observed, tolerance)

    def _data(self, data: Any = None) -> Observed:
        return super()._data() if data is None else self._with_limits(super()._data(data))

    def age_limits(self, data: Any = None) -> pd.Series:
        """The number of ages that each state is given on these data."""
        observed = self._data(data)
        draws = ages.tried_draws(self._all_draws)
        used = [self._bound.at_limits(draw, observed, observed.inputs[LIMITS])[0].ages for draw in draws]
        return pd.Series(np.max(used, axis=0), self.states.rename(STATE), name="age_limit")

    @checked(rows=numbers("positions in the data", np.isfinite, "iu"), horizon=whole(1, MAX_AGES // 4))
    def current_episode(
        self, data: Any = None, *, rows: Any = None, horizon: int = 100, draws: int | None = None
    ) -> xr.Dataset:
        """How long the episode at a row has lasted, and how long it will go on, given the rows so far.

        Parameters
        ----------
        rows : positions in the data
            By default, the last row of each sequence.
        horizon : int
            The greatest age, and number of further steps, that is listed.

        Returns
        -------
        Dataset
            Joint probabilities with the state, averaged over draws: `age_pmf` (obs, state, age) and `remaining_pmf`
            (obs, state, remaining), where 0 means that the episode ends with this row. `older` and `longer` hold
            what lies beyond the horizon. Covariates are taken to stay as they are at the row.
        """
        return ages.current_episode(self._draws(draws), self._data(data), rows, int(horizon))
