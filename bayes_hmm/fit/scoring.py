"""The methods of a `Fit` that measure how well it predicts."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import COLUMN, PACKAGE, SHARE, Rule, checked, is_count
from bayes_hmm.arrays import MODE, Bools, Floats, Seed
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.dating import PATH
from bayes_hmm.binding.gaps import ObservedGaps
from bayes_hmm.binding.weights import as_copies, row_weights
from bayes_hmm.checks.convergence import sampling_findings
from bayes_hmm.checks.endogenous import require_exogenous
from bayes_hmm.errors import DataError, FitWarning
from bayes_hmm.fit import group_scores
from bayes_hmm.fit.base import FitBase
from bayes_hmm.inference.evidence.estimate import Evidence, evidence
from bayes_hmm.inference.evidence.integrands import Integrand, integrand_of
from bayes_hmm.inference.multilevel.new_groups import NewGroups
from bayes_hmm.inference.sampling import SamplerOptions
from bayes_hmm.inference.target import Target
from bayes_hmm.relabel import Symmetry
from bayes_hmm.results import scores, states
from bayes_hmm.results.draws import Draws
from bayes_hmm.running import one_blas_thread


class Scoring(FitBase):
    def log_likelihood(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """Give the log-likelihood of each sequence, with the states summed out.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        xarray.DataArray
            (chain, draw, sequence). It is -inf for a sequence that is impossible. With `weights`, each is multiplied by
            its sequence's weight, so their sum is the log-likelihood that is fitted.

        Notes
        -----
        The effects of a group that the fit has not seen are integrated out, by importance sampling. If it has several
        sequences, only their sum has that meaning.
        """
        if not self._has_new_groups(observed := self._data(data)):
            return states.log_likelihood(self._draws(draws), observed)
        integrals = NewGroups(self._draws(draws), observed).unlearned
        return states.by_sequence(integrals.log_likelihoods()[0], integrals.draws, observed)

    @checked(by=COLUMN)
    def loo(self, by: Hashable = "row", *, draws: int | None = None) -> Any:
        """Score the result of `fit` by leave-one-out cross-validation. A higher `elpd` means better predictions.

        Neighbouring rows give a state away, so `leave_future_out` is the fairer test of the dynamics.

        Parameters
        ----------
        by : "row", "sequence" or a column name, default "row"
            What is left out, and predicted from all the rest. A column, such as the person, leaves out each of its
            groups. Effects that belong to one sequence or group alone are integrated out, so it counts as a new one.
        draws : int, optional
            Use at most this many draws. By default all, or fewer for long data, or 1,000 to integrate effects out.

        Returns
        -------
        arviz.ELPDData
            ArviZ's result, ready for `az.compare`. It has `elpd`, its standard error `se`, the effective number of
            parameters `p`, and `elpd_i` and `pareto_k` for each row or sequence.

        Notes
        -----
        By row, `se` allows for the dependence between rows. So does the error of a difference in `bh.studies.compare`,
        but not the `dse` of `az.compare`.

        With `weights`, one copy of a row or of a sequence is left out, and `elpd_i` has an entry for each copy.

        Examples
        --------
        >>> import bayes_hmm as bh
        >>> data = bh.datasets.earthquakes()
        >>> model = bh.HMM(2, {"count": bh.Poisson()})
        >>> fit = model.fit(data, random_seed=1, progressbar=False)
        >>> score = fit.loo()
        >>> score.elpd_i.shape  # a score for each year
        (107,)
        """
        self._require("posterior", "loo")
        if by == "row":
            require_exogenous(self._bound, self._data(), "leaving a row out")
        elif by != "sequence" or (getattr(self._bound, "has_groups", False) and self._data().weights is None):
            groups = group_scores.groups_of_sequences(self._bound_parts, self._data(), by)
            return group_scores.loo(self._draws(draws or group_scores.SCORED_DRAWS), self._data(), *groups)
        return scores.loo(self._draws(draws), self._data(), str(by), thinned=draws is not None)

    @checked(by=COLUMN, k=Rule("a whole number from 2", lambda k: is_count(k, 2)))
    def kfold(
        self,
        by: Hashable = "sequence",
        *,
        k: int | None = None,
        draws: int = 250,
        chains: int = SamplerOptions.chains,
        starts: int | None = None,
        random_seed: Seed = None,
        progressbar: bool = False,
    ) -> Any:
        """Score how well the model predicts new sequences or groups, by fitting it again without some of them.

        Use it where `loo` warns of high Pareto k, as it does with few groups. The fits use this fit's own method.

        Parameters
        ----------
        by : "sequence" or a column name, default "sequence"
            What is left out whole, such as the person. The effects of a group that is left out are integrated out.
        k : int, optional
            The number of folds, among which the groups are shared at random. By default 10, or one for each group if
            there are fewer.
        draws : int, default 250
            The number of draws to keep from each chain of each fit.
        chains : int, default 4
            The number of MCMC chains.
        starts : int, optional
            The number of starting points of the search. By default it adds starts until several agree.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable. Give models that you compare the same number, so that they have the same folds.
        progressbar : bool, default False
            Whether to show the progress of each fit.

        Returns
        -------
        arviz.ELPDData
            Ready for `az.compare`. It has `elpd`, its standard error `se`, and `elpd_i` for each group.

        Warns
        -----
        FitWarning
            If the chains of a fold's fit plainly disagree, or its approximation is poor.
        """
        if self.method != "laplace":
            self._require("posterior", "kfold")
        bound, observed, rng = self._bound_parts, self._data(), np.random.default_rng(random_seed)
        group, labels = group_scores.groups_of_sequences(bound, observed, by)
        if any(by in factor.columns for design in bound.designs.values() for factor in design.formula.factors):
            raise ValueError(f"by={by!r} is a term of a formula, so a fit without a level could not predict it.")
        if not 2 <= (k := k or min(10, len(labels))) <= len(labels):
            raise ValueError(f"k must be from 2 to the number of groups, and {by!r} has {len(labels)}.")
        folds, table = rng.permutation(len(labels)) % k, bound.reader.columns(observed.records)
        settings = {"draws": draws, "chains": chains, "shown": progressbar, "approximate": self.method == "laplace"}

        def held_out(rows: Bools) -> xr.DataArray:
            fit = self.model._refit(table[~rows], rng, starts, **settings)
            for finding in sampling_findings(fit._groups):
                if finding.kind in ("r_hat", "distinct_modes", "approximation"):
                    warnings.warn(f"In one fold: {finding}", FitWarning, skip_file_prefixes=PACKAGE)
            return fit.log_likelihood(table[rows], draws=group_scores.SCORED_DRAWS)  # type: ignore[no-any-return]

        return group_scores.kfold(self._draws(group_scores.SCORED_DRAWS), observed, group, labels, folds, held_out)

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
        """Score forecasts one step ahead, each from a posterior that has seen only the past.

        The model is fitted again as often as needed, with the options that `fit` takes.

        Parameters
        ----------
        start : float, default 0.5
            The share of each sequence that comes before the first row to be predicted.
        draws : int, default 1000
            The number of draws to keep from each chain.
        chains : int, default 4
            The number of MCMC chains.
        tune : int, default 300
            The number of steps in which each chain tunes the sampler. They are not kept.
        target_accept : float, default 0.8
            The acceptance rate that the sampler aims for. A higher one takes smaller steps.
        starts : int, optional
            The number of starting points of the search. By default it adds starts until several agree.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.
        progressbar : bool, default False
            Whether to show the progress of each fit.

        Returns
        -------
        FutureScore
            The total `elpd`, its standard error `se`, and each row's score.
        """
        settings = {"draws": draws, "chains": chains, "tune": tune, "target_accept": target_accept}
        observed = as_copies(self._bound, self._data(), "leave_future_out", new_ids=True)
        if isinstance(observed, ObservedGaps) and (observed.dating.recorded.any() or (observed.timing >= PATH).any()):
            raise DataError(
                "leave_future_out splits each sequence by its rows, but these rows are dated events, so the split "
                "would depend on the outcome. Use loo('sequence')."
            )
        rng = np.random.default_rng(random_seed)
        table = self._bound_parts.reader.columns(observed.records)

        def refit(rows: Any) -> tuple[Draws, Observed]:
            earlier = self.model._refit(table[rows], rng, starts, shown=progressbar, **settings)
            return earlier._draws(), earlier._data(table)

        return scores.leave_future_out(refit, observed, scores.scored_rows(self._all_draws, observed), start)

    def marginal_likelihood(self, *, random_seed: Seed = None) -> Evidence:
        """Estimate how probable the data are under the model, averaged over its priors. Higher is better.

        It is also called the evidence. Unlike `loo`, it charges a model for every parameter that the data do not need,
        and so it depends on how wide the priors are. The result says by how much.

        Parameters
        ----------
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.

        Returns
        -------
        Evidence
            The logarithm `log`, its Monte Carlo error `se`, and the `prior_sensitivity`.

        Raises
        ------
        ValueError
            If the draws are too few to give it, or a PyMC model has a flat prior or a potential.

        Notes
        -----
        It counts every mode that was sampled, and every relabelled copy of it, also if the priors differ between the
        states. For the result of `mode`, it is the part that this mode and its copies hold.

        `bh.studies.compare` turns it into Bayes factors, and `bh.studies.number_of_states` into the probability of each
        number of states.

        Examples
        --------
        >>> import bayes_hmm as bh
        >>> data = bh.datasets.earthquakes()
        >>> fit = bh.HMM(2, {"count": bh.Poisson()}).fit(data, random_seed=1, progressbar=False)
        >>> round(fit.marginal_likelihood(random_seed=1).log)
        -352
        """
        self._require("posterior", "marginal_likelihood")
        rng, statistics = np.random.default_rng(random_seed), self._groups["sample_stats"]
        modes = statistics[MODE].values if MODE in statistics.data_vars else np.zeros(self._all_draws.shape, dtype=int)
        work = np.sum(statistics.get("n_steps", 0)) / 2 + len(self._all_draws)
        with one_blas_thread:
            integrand, x, symmetry = self._integrand(rng)
            return evidence(integrand, x, symmetry, symmetry.size == self.symmetry.size, modes, float(work), rng)

    def _integrand(self, rng: np.random.Generator) -> tuple[Integrand, Floats, Symmetry]:
        """With the draws in its coordinates, and the relabellings that leave the likelihood unchanged."""
        target = Target(self._bound_parts, self._data())
        x, own = target.unconstrain(self._all_draws.values), self.symmetry
        wider = own if len(own.classes) == 1 or not np.isfinite(x).all() else target.symmetry(x[0, 0], prior_weight=0)
        return integrand_of(target, x, rng), x, wider if wider.size > own.size else own

    def information_criteria(self) -> pd.Series:
        """Give AIC, BIC and ICL, to compare results of `fit_mle`. Lower is better.

        Returns
        -------
        pandas.Series
            `log_likelihood`, the number of free `parameters`, `aic`, `bic` and `icl`. BIC counts the observed rows,
            each as many times as its sequence's weight says. ICL, the integrated completed likelihood, is BIC minus
            twice the log probability of the Viterbi path given the data. So it also punishes states that overlap.
        """
        self._require("mle", "information_criteria")
        size = sum(p.size - p.redundant for p in self._bound_parts.free)
        rows = row_weights(self._data()) @ scores.scored_rows(self._all_draws, self._data())
        loglik = float(self.log_likelihood().sum())
        criteria = {"aic": 2 * size - 2 * loglik, "bic": np.log(rows) * size - 2 * loglik}
        criteria["icl"] = criteria["bic"] - 2 * scores.log_certainty(self._all_draws, self._data())
        return pd.Series({"log_likelihood": loglik, "parameters": size} | criteria)
