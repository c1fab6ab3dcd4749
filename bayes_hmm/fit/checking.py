"""The methods of a `Fit` that look for faults in the sampling or in the model."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import pandas as pd
import xarray as xr

from bayes_hmm.arrays import SEQUENCE, Seed
from bayes_hmm.checks.convergence import sampling_findings
from bayes_hmm.checks.diagnosis import Diagnosis
from bayes_hmm.checks.durations import DurationCheck, Statistics, check_durations
from bayes_hmm.checks.endogenous import require_exogenous
from bayes_hmm.checks.observations import ObservationCheck, check_observations
from bayes_hmm.checks.redundancy import state_findings
from bayes_hmm.checks.residuals import Residuals, residuals
from bayes_hmm.fit.base import FitBase
from bayes_hmm.inference.boundary import boundary_findings
from bayes_hmm.inference.prior_draws import log_prior
from bayes_hmm.inference.target import Target
from bayes_hmm.results import states
from bayes_hmm.results.left_out import predictive_groups
from bayes_hmm.results.scores import MOST_TERMS
from bayes_hmm.results.summary import sensitivity


class Checking(FitBase):
    def diagnose(self) -> Diagnosis:
        """Findings on convergence, modes, label switching and redundant states, each with what to do next."""
        return self._diagnosis

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        findings = [*sampling_findings(self._groups)] if self.method == "posterior" else []
        findings += boundary_findings(self.posterior)
        findings += (
            state_findings(self._all_draws, self._fitted) if self._fitted is not None and self.method != "prior" else ()
        )
        return Diagnosis(tuple(findings))

    def check_durations(
        self,
        data: Any = None,
        *,
        decoder: str | Callable[[pd.DataFrame], Any] = "viterbi",
        statistics: Statistics | None = None,
        draws: int = 500,
        random_seed: Seed = None,
    ) -> DurationCheck:
        """Whether the model reproduces the lengths of runs in each state. The result has `table`, `ok` and `plot()`.

        For each draw, the data and a replicate with the same sequences, times, covariates and missing cells are
        decoded with that draw. In both, a run cut by a sequence's edge counts at the length seen.

        Parameters
        ----------
        decoder : "viterbi", "marginal", "sample" or a function
            A function takes a frame like the data and returns a label for each row: a state, or a label of its own.
            A missing label ends a run. Columns that the model does not emit are the same in every replicate.
        statistics : dict, optional
            Further statistics by name, each a function from one state's run lengths, in order, to a number.
        draws : int
            How many replicates. A fit with fewer draws uses each several times.
        """
        return check_durations(self._all_draws, self._data(data), decoder, statistics, draws, random_seed)

    def check_observations(self, data: Any = None, *, draws: int = 500, random_seed: Seed = None) -> ObservationCheck:
        """Whether replicates have each column's distribution and autocorrelation, and the columns' correlations.

        The result has `table`, `ok` and `plot()`. `draws` is the number of replicates, as in `check_durations`.
        """
        return check_observations(self._all_draws, self._data(data), draws, random_seed)

    def residuals(self, data: Any = None, *, draws: int | None = 200, random_seed: Seed = None) -> Residuals:
        """Forecast pseudo-residuals, randomised for discrete data. The result has `values` and `plot()`."""
        return residuals(self._draws(draws), self._data(data), random_seed)

    def prior_sensitivity(self, var_names: Sequence[str] | None = None) -> pd.DataFrame:
        """ArviZ's power-scaling table: how far the posterior moves when the prior, or the likelihood, is tempered."""
        self._require("posterior", "prior_sensitivity")
        prior = log_prior(Target(self._bound_parts, self._data()), self._all_draws)
        total = states.log_likelihood(self._all_draws, self._data()).sum(SEQUENCE)
        return sensitivity(self.posterior, prior, total, var_names)

    def to_arviz(self, *, draws: int | None = None, random_seed: Seed = None) -> xr.DataTree:
        """A `DataTree` for `az.plot_ppc_dist`, `az.plot_loo_pit` and `az.psense_summary`.

        Parameters
        ----------
        draws : int
            At most this many are used. By default all, or fewer for long data.

        Returns
        -------
        DataTree
            `observed_data`, `posterior_predictive` and `log_likelihood` have a variable for each emitted column, over
            the rows where it was observed. Each value is predicted, and scored, given all the other values. Those
            scores do not add up to the log-likelihood, so the variable `remainder` makes up the difference.
            `posterior`, `sample_stats` and `log_prior` are there too.
        """
        self._require("posterior", "to_arviz")
        bound, observed = self._bound_parts, self._data()
        require_exogenous(bound, observed, "leaving a value out")
        kept = self._draws(max(MOST_TERMS // 4 // observed.records.n_rows, 400) if draws is None else draws)
        groups = predictive_groups(kept, observed, random_seed)
        groups |= {name: self._groups[name].sel(kept.coords) for name in ("posterior", "sample_stats")}
        return xr.DataTree.from_dict(groups | {"log_prior": log_prior(Target(bound, observed), kept)})
