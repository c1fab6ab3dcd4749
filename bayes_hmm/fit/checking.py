"""The methods of a `Fit` that look for faults in the sampling or in the model."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import pandas as pd
import xarray as xr

from bayes_hmm.arguments import COLUMN, FLAG, POSITIVE_NUMBER, checked, is_list, list_of
from bayes_hmm.arrays import SEQUENCE, Seed
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.weights import as_copies
from bayes_hmm.checks.convergence import sampling_findings
from bayes_hmm.checks.diagnosis import Diagnosis, Finding
from bayes_hmm.checks.durations import DurationCheck, Statistics, check_durations
from bayes_hmm.checks.endogenous import require_exogenous
from bayes_hmm.checks.observations import ObservationCheck, check_observations
from bayes_hmm.checks.redundancy import SPARE, state_findings
from bayes_hmm.checks.residuals import Residuals, residuals
from bayes_hmm.checks.transitions import TransitionCheck, check_transitions
from bayes_hmm.fit.naming import Naming
from bayes_hmm.inference.boundary import boundary_findings
from bayes_hmm.inference.constraint import unconstrained
from bayes_hmm.inference.prior_draws import log_prior
from bayes_hmm.inference.target import Target
from bayes_hmm.results import states
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.left_out import predictive_groups
from bayes_hmm.results.merging import Merging, occupied_states
from bayes_hmm.results.scores import MOST_TERMS
from bayes_hmm.results.summary import sensitivity


class Checking(Naming):
    def diagnose(self) -> Diagnosis:
        """Look for problems with convergence, modes, label switching, redundant states and ambiguous names.

        Returns
        -------
        Diagnosis
            The findings, each with what to do next. Its `ok` is true if none is a problem.
        """
        return self._diagnosis

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        free, findings = unconstrained(self._groups), list[Finding]()
        if self.method in ("posterior", "laplace"):  # a draw that a constraint has sorted is no switch of the sampler's
            findings += sampling_findings(self._groups | free | {"posterior": self.posterior})
        findings += boundary_findings(self.posterior)
        if self._observed and self.method != "prior":
            findings += state_findings(Draws.of(self._bound, free["posterior"]), self._merging(self._observed))
        findings += self._name_findings(any(finding.kind in SPARE and finding.problem for finding in findings))
        return Diagnosis(tuple(findings))

    @checked(distinct=FLAG, min_rows=POSITIVE_NUMBER)
    def occupied_states(
        self, *, distinct: bool = True, min_rows: float = 1, draws: int | None = 200, random_seed: Seed = None
    ) -> pd.Series:
        """Give the posterior distribution of the number of states that the fitted data use.

        For each draw, paths of the hidden states are sampled given the data. A state is occupied if the path visits it.

        Parameters
        ----------
        distinct : bool, default True
            Count two states as one if the data cannot tell them apart: if giving both the same emissions lowers the
            draw's log-likelihood by no more than a useless state gains by chance. False counts every occupied state.
        min_rows : number, default 1
            A state must hold at least this many rows to count, with any weights counted. The count is never below 1.
        draws : int or None, default 200
            Use at most this many draws, over all chains. None uses all.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.

        Returns
        -------
        pandas.Series
            The probability of each number, from 1 to the number of states in the model.

        Notes
        -----
        This describes one model, and is not the probability that a model with so many states is the true one. It
        cannot show that there are too few states.

        Examples
        --------
        >>> import bayes_hmm as bh
        >>> fit = bh.HMM(2, {"count": bh.Poisson()}).fit(bh.datasets.earthquakes(), random_seed=1, progressbar=False)
        >>> fit.occupied_states(random_seed=1).round(1).to_dict()
        {1: 0.0, 2: 1.0}
        """
        return occupied_states(self._draws(draws), self._merging(self._data()), distinct, min_rows, random_seed)

    def _merging(self, observed: Observed) -> Merging:
        return Merging(self._bound, observed, self.posterior, at_maximum=self.method == "mle")

    def check_durations(
        self,
        data: Any = None,
        *,
        decoder: str | Callable[[pd.DataFrame], Any] = "viterbi",
        statistics: Statistics | None = None,
        draws: int = 500,
        random_seed: Seed = None,
    ) -> DurationCheck:
        """Test whether the model reproduces how long the states last.

        For each draw, a replicate of the data is simulated with the same sequences, times, covariates and missing
        cells. The data and the replicate are decoded with that draw, and the lengths of their runs in each state are
        compared. In both, a run that is cut by the edge of a sequence counts at the length seen.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        decoder : "viterbi", "marginal", "sample" or function, default "viterbi"
            How to get states from a record: the best path, each row's likeliest state, or a sampled path. A function
            takes a frame like the data and returns a label for each row, which is a state or a label of its own. A
            missing label ends a run. Columns that the model does not emit are the same in every replicate.
        statistics : dict, optional
            Further statistics by name. Each is a function from one state's run lengths, in order, to a number.
        draws : int, default 500
            The number of replicates, at least 20. A fit with fewer draws uses each several times.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.

        Returns
        -------
        DurationCheck
            The verdict `ok`, a `table` by state and statistic, and `plot()`.

        Examples
        --------
        >>> import bayes_hmm as bh
        >>> data = bh.datasets.earthquakes()
        >>> model = bh.HMM(2, {"count": bh.Poisson()})
        >>> fit = model.fix(data, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]], count_mu=[15, 26])
        >>> check = fit.check_durations(random_seed=1)
        >>> check.ok
        True
        >>> list(check.table.columns)
        ['observed', 'replicated', 'lower', 'upper', 'p_value']
        """
        return check_durations(*self._given(data, None, averaged=True), decoder, statistics, draws, random_seed)

    def check_observations(self, data: Any = None, *, draws: int = 500, random_seed: Seed = None) -> ObservationCheck:
        """Test whether the model reproduces the observed values.

        Replicates of the data are simulated, and compared with the data in each column's distribution and
        autocorrelation, and in the correlations between columns.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        draws : int, default 500
            The number of replicates, at least 20. A fit with fewer draws uses each several times.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.

        Returns
        -------
        ObservationCheck
            The verdict `ok`, a `table` by column and statistic, and `plot()`.
        """
        return check_observations(*self._given(data, None, averaged=True), draws, random_seed)

    @checked(by=COLUMN | list_of("a list of columns", COLUMN.holds, least=0))
    def check_transitions(
        self, data: Any = None, *, by: Any = None, draws: int = 500, random_seed: Seed = None
    ) -> TransitionCheck:
        """Compare the observed number of each move with the expected number: in all, over time and by covariates.

        The expected numbers come from replicates of the data, so they allow for deaths and for the end of follow-up.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        by : column name or list of them, optional
            Also count the moves in each category, or quarter of the values, of these columns. They need not be in the
            model. By default, the first 6 covariates of the dynamics. A `CTHMM` reads a clock at the time of the move,
            and any other column at the sequence's first row.
        draws : int, default 500
            The number of replicates, at least 20. A fit with fewer draws uses each several times.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.

        Returns
        -------
        TransitionCheck
            The verdict `ok`, a `table` by move and band, and `plot()`.
        """
        columns = by if by is None else list(by) if is_list(by) else [by]
        return check_transitions(*self._given(data, None, averaged=True), columns, draws, random_seed)

    def residuals(self, data: Any = None, *, draws: int | None = 200, random_seed: Seed = None) -> Residuals:
        """Compute forecast pseudo-residuals, which are independent and standard normal if the model is right.

        Each is the normal quantile of P(Y <= y | earlier rows). For discrete data they are randomised.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        draws : int or None, default 200
            Use at most this many draws, over all chains. None uses all.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.

        Returns
        -------
        Residuals
            The `values` by row and column, their `autocorrelation`, and `plot()`.
        """
        return residuals(*self._given(data, draws), random_seed)

    def prior_sensitivity(self, var_names: Sequence[str] | None = None) -> pd.DataFrame:
        """Measure how much the priors matter to the result of `fit`, by ArviZ's power-scaling method.

        Parameters
        ----------
        var_names : str or list of str, optional
            Which variables of `posterior` to show. By default, all.

        Returns
        -------
        pandas.DataFrame
            A row for each number. `prior` and `likelihood` say how far its posterior moves when each is raised to a
            power near 1, and `diagnosis` is ArviZ's reading of the two.
        """
        self._require("posterior", "prior_sensitivity")
        prior = log_prior(Target(self._bound_parts, self._data()), self._all_draws)
        total = states.log_likelihood(self._all_draws, self._data()).sum(SEQUENCE)
        return sensitivity(self.posterior, prior, total, var_names)

    def to_arviz(self, *, draws: int | None = None, random_seed: Seed = None) -> xr.DataTree:
        """Prepare the result of `fit` for `az.plot_ppc_dist`, `az.plot_loo_pit` and `az.psense_summary`.

        Parameters
        ----------
        draws : int, optional
            Use at most this many draws. By default all, or fewer for long data.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.

        Returns
        -------
        xarray.DataTree
            `observed_data`, `posterior_predictive` and `log_likelihood` have a variable for each emitted column, over
            the rows where it was observed. Each value is predicted, and scored, given all the other values. Those
            scores do not add up to the log-likelihood, so the variable `remainder` makes up the difference.
            `posterior`, `sample_stats` and `log_prior` are there too.
        """
        self._require("posterior", "to_arviz")
        bound = self._bound_parts
        observed = as_copies(bound, self._data(), "to_arviz")
        require_exogenous(bound, observed, "leaving a value out")
        kept = self._draws(max(MOST_TERMS // 4 // observed.records.n_rows, 400) if draws is None else draws)
        groups = predictive_groups(kept, observed, random_seed)
        groups |= {name: self._groups[name].sel(kept.coords) for name in ("posterior", "sample_stats")}
        return xr.DataTree.from_dict(groups | {"log_prior": log_prior(Target(bound, observed), kept)})
