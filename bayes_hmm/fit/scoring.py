"""The methods of a `Fit` that measure how well it predicts."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import SHARE, checked, one_of
from bayes_hmm.arrays import Seed
from bayes_hmm.binding.base import Observed
from bayes_hmm.checks.endogenous import require_exogenous
from bayes_hmm.fit.base import FitBase
from bayes_hmm.inference.nuts import SamplerOptions
from bayes_hmm.results import scores, states
from bayes_hmm.results.draws import Draws


class Scoring(FitBase):
    def log_likelihood(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """(chain, draw, sequence); -inf for a sequence that is impossible."""
        return states.log_likelihood(self._draws(draws), self._data(data))

    @checked(by=one_of("row", "sequence"))
    def loo(self, by: str = "row", *, draws: int | None = None) -> Any:
        """ArviZ's leave-one-out result, ready for `az.compare`: by "row", given all other rows, or by "sequence".

        Neighbouring rows give a state away, so `leave_future_out` is the fairer test of dynamics. By row, `se`
        allows for their dependence. So does the error of a difference in `studies.compare`, but not ArviZ's `dse`.
        """
        self._require("posterior", "loo")
        if by == "row":
            require_exogenous(self._bound, self._data(), "leaving a row out")
        return scores.loo(self._draws(draws), self._data(), by, thinned=draws is not None)

    @checked(start=SHARE)
    def leave_future_out(
        self,
        start: float = 0.5,
        *,
        draws: int = SamplerOptions.draws,
        chains: int = SamplerOptions.chains,
        tune: int = SamplerOptions.tune,
        target_accept: float = SamplerOptions.target_accept,
        starts: int | None = None,
        random_seed: Seed = None,
        progressbar: bool = False,
    ) -> scores.FutureScore:
        """One-step forecast scores after the share `start` of each sequence, from posteriors that saw only the past.

        The model is fitted again as often as needed, with the options that `fit` takes.
        """
        settings = {"draws": draws, "chains": chains, "tune": tune, "target_accept": target_accept}
        observed, rng = self._data(), np.random.default_rng(random_seed)
        table = self._bound_parts.reader.columns(observed.records)

        def refit(rows: Any) -> tuple[Draws, Observed]:
            earlier = self.model._refit(table[rows], rng, starts, shown=progressbar, **settings)
            return earlier._draws(), earlier._data(table)

        return scores.leave_future_out(refit, observed, scores.scored_rows(self._all_draws, observed), start)

    def information_criteria(self) -> pd.Series:
        """At a maximum: the log-likelihood, the number of free parameters, AIC, and BIC over the observed rows."""
        self._require("mle", "information_criteria")
        size = sum(p.size - p.redundant for p in self._bound_parts.free)
        loglik, rows = float(self.log_likelihood().sum()), scores.scored_rows(self._all_draws, self._data()).sum()
        criteria = {"aic": 2 * size - 2 * loglik, "bic": np.log(rows) * size - 2 * loglik}
        return pd.Series({"log_likelihood": loglik, "parameters": size} | criteria)
