"""`Fit`: draws of a model's parameters, and everything that follows from them."""

import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.analysis import dwell, forecasts, scores, states
from bayes_hmm.analysis.diagnosis import Diagnosis, boundary_findings, sampling_findings
from bayes_hmm.analysis.draws import Draws
from bayes_hmm.analysis.durations import DurationCheck, Statistics, check_durations
from bayes_hmm.analysis.effects import Effects, dwell_survival, effects, ratios
from bayes_hmm.analysis.episodes import episodes
from bayes_hmm.analysis.labelling import relabel_again
from bayes_hmm.analysis.observations import ObservationCheck, check_observations
from bayes_hmm.analysis.online import OnlineFilter
from bayes_hmm.analysis.overview import overview
from bayes_hmm.analysis.redundancy import state_findings
from bayes_hmm.analysis.residuals import Residuals, residuals
from bayes_hmm.analysis.summary import select, sensitivity, summarise
from bayes_hmm.analysis.switching import Relabelling
from bayes_hmm.arrays import CHAIN, DRAW, FROM_STATE, MODE, OBS, SEQUENCE, TO_STATE, Seed
from bayes_hmm.components.assembly import Assembly
from bayes_hmm.components.predictors import identifier
from bayes_hmm.components.priors import Prior
from bayes_hmm.components.process import Observed, Process
from bayes_hmm.errors import DataError, FitWarning
from bayes_hmm.inference.bootstrap import bootstrap
from bayes_hmm.inference.em import improve
from bayes_hmm.inference.prior_draws import log_prior
from bayes_hmm.inference.results import permuted_groups
from bayes_hmm.inference.target import Target
from bayes_hmm.relabel import Symmetry, align, invert, permute
from bayes_hmm.replicates import Schedule
from bayes_hmm.saving import save

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_STORED_TERMS = 50_000_000


class Fit:
    """A posterior, a maximum-likelihood estimate, a bootstrap or fixed values. Models and `from_pymc` make these.

    In every method, `data` defaults to the fitted data, `draws` uses at most that many draws in all, and
    `random_seed` makes the result repeatable. Results by row come in the caller's row order.

    Attributes
    ----------
    model : the model, or the `pm.Model` given to `from_pymc`
    method : "posterior", "mle", "bootstrap", "prior" or "fixed"
    """

    def __init__(
        self,
        model: Any,
        process: Process,
        observed: Observed | None,
        groups: dict[str, xr.Dataset],
        method: str,
    ) -> None:
        self.model, self.method = model, method
        self._process, self._fitted, self._groups = process, observed, groups
        self._all_draws = Draws.of(process, groups["posterior"])

    def _draws(self, draws: int | None = None) -> Draws:
        return self._all_draws.thin(draws)

    def _data(self, data: Any = None) -> Observed:
        if data is not None:
            return self._process.read(data)
        if self._fitted is None:
            raise DataError("These parameters were not fitted to data, so pass data.")
        return self._fitted

    @property
    def states(self) -> pd.Index:
        """The states' names."""
        return self._process.states

    @property
    def posterior(self) -> xr.Dataset:
        """The relabelled draws, with `dwell_mean` among them."""
        return self._groups["posterior"]

    @cached_property
    def idata(self) -> xr.DataTree:
        """The ArviZ `DataTree`. Its `log_likelihood` is by sequence, and absent for one sequence or a huge table."""
        groups = dict(self._groups)
        if self._fitted is not None:
            records = self._fitted.records
            columns = {
                identifier(name): (OBS, y[records.positions]) for name, y in self._fitted.values.items() if y.ndim == 1
            }
            groups["observed_data"] = xr.Dataset({f"{k}_value" if k == OBS else k: v for k, v in columns.items()})
            if len(records.lengths) > 1 and len(records.lengths) * len(self._all_draws) <= _MOST_STORED_TERMS:
                groups["log_likelihood"] = self.log_likelihood().to_dataset()
        return xr.DataTree.from_dict(groups)

    @property
    def priors(self) -> dict[str, Prior]:
        """Every prior as numbers, defaults included. `priors=` accepts this."""
        return self._process.priors

    @property
    def modes(self) -> pd.DataFrame:
        """The modes that were sampled, with their mass; or the distinct optima. `starts` counts who reached each."""
        return self._groups.get("modes", xr.Dataset(coords={MODE: []})).to_dataframe()

    def mode(self, number: int) -> "Fit":
        """The whole run at one of the posterior's modes, as a fit of its own."""
        if self.method != "posterior" or number not in self.modes.index:
            raise ValueError(f"Only a posterior's modes {self.modes.index.tolist()} have draws of their own.")
        if "mode_posterior" not in self._groups:
            return self
        groups = {
            name: self._groups[f"mode_{name}"].isel({MODE: number})
            for name in ("posterior", "sample_stats", "relabelling")
        }
        return type(self)(self.model, self._process, self._fitted, groups, self.method)

    @property
    def permutations(self) -> xr.DataArray:
        """(chain, draw, state): the raw label that became each state."""
        if "relabelling" not in self._groups:
            raise ValueError("Fixed values are not relabelled.")
        return self._groups["relabelling"]["permutation"]

    @property
    def raw_posterior(self) -> xr.Dataset:
        """The draws with the labels that the sampler gave them."""
        if "raw_posterior" in self._groups:
            return self._groups["raw_posterior"]
        return permute(self.posterior, invert(self.permutations.values))

    def summary(self, var_names: Sequence[str] | None = None, *, ci_prob: float = 0.89) -> pd.DataFrame:
        """A row for each parameter and mean dwell time: median, equal-tailed interval, and convergence.

        A dwell time has no `mean` or `sd` here, because its posterior may have neither.
        """
        names = [name for name in self.posterior if not str(name).endswith("_z")] if var_names is None else var_names
        return summarise(select(self.posterior, names), ci_prob, sampled=self.method == "posterior")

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

    def log_likelihood(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """(chain, draw, sequence); -inf for a sequence that is impossible."""
        return states.log_likelihood(self._draws(draws), self._data(data))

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

    def path_probability(
        self, path: Any, data: Any = None, *, draws: int | None = None, log: bool = False
    ) -> xr.DataArray:
        """Each sequence's posterior probability of `path`, which has a state for each row, or None for any."""
        return states.path_probability(self._draws(draws), self._data(data), path, log)

    def decide(self, cost: Any, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """The decision of least expected cost at each row, where `cost[i][j]` is that of deciding j in state i.

        The columns of a `DataFrame` name the decisions, which need not be states.
        """
        return states.decide(self.smooth(data, draws=draws), cost)

    def occupancy(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """The expected number of steps in each state, given the data, as (chain, draw, state)."""
        return states.occupancy(self._draws(draws), self._data(data))

    def moves(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """The expected number of steps from each state to each, as (chain, draw, from_state, to_state)."""
        return states.moves(self._draws(draws), self._data(data))

    def switches(self, data: Any = None, *, draws: int | None = None) -> xr.DataArray:
        """The expected number of changes of state from one row to the next, as (chain, draw)."""
        moves = self.moves(data, draws=draws)
        return (moves * (1 - np.eye(len(self.states)))).sum((FROM_STATE, TO_STATE)).rename("switches")

    def dynamics(self, *, at: Any = None, draws: int | None = None) -> xr.DataArray:
        """The transition matrix, generator or jump matrix, with covariates held `at` the given values."""
        return dwell.matrix(self._draws(draws), at)

    def stationary(self, *, at: Any = None, draws: int | None = None) -> xr.DataArray:
        """The long-run share of time in each state, as (chain, draw, state)."""
        return dwell.stationary(self._draws(draws), at)

    def dwell_times(
        self,
        *,
        at: Any = None,
        unit: Any = None,
        step: float | None = None,
        durations: Any = None,
        quantiles: Any = (0.05, 0.25, 0.5, 0.75, 0.95),
        draws: int | None = None,
    ) -> xr.Dataset:
        """Each draw's law of the time spent in each state.

        Parameters
        ----------
        at : dict or data frame
            Covariates, held constant, where the dynamics have any. Several values add a dimension `at`.
        unit : a length of time such as "hours", or "time" for the units of a numeric time column
            By default results are in steps, or for a `CTHMM` in the model's unit.
        step : float
            The length of one step in your own unit, for data without a time column.
        durations, quantiles : arrays
            Where to give the curves, and which quantiles to give.

        Returns
        -------
        Dataset
            `dwell_mean`, `dwell_variance`, `dwell_quantile`, `dwell_pmf` (or `dwell_density`), `dwell_survival`
            (P(D >= d)) and `dwell_hazard`; and `length_biased_mean` and `length_biased_pmf`, for the episode
            that covers a random instant. An absorbing state's dwell is infinite.
        """
        if step is not None and (unit is not None or not step > 0):
            raise ValueError("Give a positive step or a unit, not both.")
        length = (step or 1.0) if unit is None else self._process.unit_length(unit)
        return dwell.dwell_times(self._draws(draws), at, durations, quantiles, length)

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

    def simulate(self, n: Any = None, like: Any = None, *, random_seed: Seed = None) -> pd.DataFrame:
        """A frame that `fit` accepts, from one draw, with a `hidden_state` column.

        `n` is a number of rows, or a list with one for each sequence. `like` lends its sequences, times,
        covariates and missing cells; with neither, the fitted data do.
        """
        if n is None and like is None:
            like = self._process.table(self._data())
        return forecasts.simulate(self._all_draws, n, like, random_seed)

    def episodes(self, data: Any = None, *, draws: int | None = None, random_seed: Seed = None) -> pd.DataFrame:
        """A row for each episode of one sampled path a draw: `chain`, `draw`, `sequence`, `state`, `start`, `length`.

        `start` is a time, or the row's label without a time column. `length` is in steps, or visits for a `CTHMM`.
        `censored_left` and `censored_right` mark episodes that touch an edge of their sequence.
        """
        return episodes(self._draws(draws), self._data(data), random_seed)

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

    def plot(
        self,
        data: Any = None,
        *,
        panels: str | Sequence[str] | None = None,
        columns: Any = None,
        sequences: Any = None,
        at: Any = None,
        draws: int | None = None,
        random_seed: Seed = 0,
    ) -> "Figure":
        """One figure of the fit. `bh.plots` draws the same panels on your own axes.

        Parameters
        ----------
        panels : any of "data", "probabilities", "emissions", "dwell" and "matrix"
            By default all; but the last two need `at` if the dynamics have covariates.
        columns, sequences : labels
            Which to show. By default the first 4 columns, and along the time axis the first 20 sequences.
        at : dict
            One value for each covariate of the dynamics.
        draws : int
            At most 400 are used, and fewer for long data. Emission densities are simulated from them.
        """
        return overview(self._draws(draws), self._data(data), panels, columns, sequences, at, random_seed)

    def em(self, data: Any = None, *, steps: int = 1000, tolerance: float = 1e-6) -> "Fit":
        """EM from this fit's one draw, for at most `steps`, or until a step gains less than `tolerance`.

        For an `HMM` (Baum-Welch) or a `CTHMM`. The states keep their labels, and `trace` shows the climb.
        """
        observed = self._data(data)
        return type(self)(
            self.model, self._process, observed, improve(self._all_draws, observed, steps, tolerance), "mle"
        )

    @property
    def trace(self) -> pd.Series:
        """The log-likelihood at the start of `em`, and after each step."""
        if "trace" not in self._groups:
            raise ValueError("Only the result of em() has a trace.")
        return self._groups["trace"]["log_likelihood"].to_series()

    def effects(
        self,
        covariate: str,
        values: Any = None,
        at: Mapping[str, Any] | None = None,
        *,
        ci_prob: float = 0.89,
        draws: int | None = 1000,
    ) -> Effects:
        """Whatever depends on a covariate, against its `values`. The result has `table`, `draws` and `plot()`.

        That is the matrix of moves, the mean dwell and the long-run shares if the value held for ever, and the
        emission parameters whose formulas name it. By default `values` span the fitted data. Other covariates
        are held `at` the given values, or else at their mean or most common category, in an average group.
        """
        return effects(self._draws(draws), self._fitted, covariate, values, at, ci_prob)

    def odds_ratios(self, *, ci_prob: float = 0.89) -> pd.DataFrame:
        """For an `HMM`, the factor by which one unit of each term multiplies the odds of each move against staying."""
        return ratios(self._draws(), "transition", ci_prob)

    def dwell_survival(self, path: Any, *, draws: int | None = None) -> xr.DataArray:
        """The chance that an episode begun at `path`'s first row lasts to each row: (chain, draw, state, duration).

        `path` is a frame of covariates with a row for each step. For a `CTHMM` it has the time column too, and a
        row's rates hold until the next.
        """
        return dwell_survival(self._draws(draws), path)

    def online(self, data: Any = None, *, draws: int | None = None) -> OnlineFilter:
        """A filter that goes on from `data`, by default the fitted data if there are any: see its `update(row)`."""
        return OnlineFilter(self._draws(draws), self._fitted if data is None else self._data(data))

    def _require(self, method: str, what: str) -> None:
        if self.method != method:
            raise ValueError(f"{what} needs the result of {'fit_mle' if method == 'mle' else 'fit'}().")

    @property
    def _assembly(self) -> Assembly:
        if not isinstance(self._process, Assembly):
            raise TypeError("This needs an HMM, HSMM or CTHMM, not a PyMC model of your own.")
        return self._process

    @property
    def symmetry(self) -> Symmetry:
        """The permutations of the states that leave the posterior unchanged."""
        if "relabelling" in self._groups:
            return Symmetry(**json.loads(self._groups["relabelling"].attrs["symmetry"]))
        target = Target(self._assembly, self._data())
        return target.symmetry(np.nan_to_num(target.unconstrain(self._all_draws[0]), posinf=30, neginf=-30))

    def _with_groups(self, groups: Mapping[str, xr.Dataset], method: str | None = None) -> Self:
        """The same model and data, with other draws."""
        return type(self)(self.model, self._process, self._fitted, dict(groups), method or self.method)

    def permute(self, permutations: Any) -> Self:
        """The fit relabelled by one symmetry, or by one for each draw, as (chain, draw, state)."""
        permutations, symmetry = np.asarray(permutations), self.symmetry
        if not all(map(symmetry.contains, np.unique(permutations.reshape(-1, permutations.shape[-1]), axis=0))):
            raise ValueError("That permutation would change the posterior: allowed, known or the priors forbid it.")
        return self._with_groups(permuted_groups(self._groups, permutations, self._process.state_dims))

    def align(self, other: "Fit", data: Any = None) -> Self:
        """The fit with its states labelled like those of another fit, or of the truth from `fix`, on the same data."""
        data = self._process.table(self._data()) if data is None else data
        own, theirs = (fit.smooth(data, draws=200).values for fit in (self, other))
        return self.permute(align(own, theirs, self.symmetry))

    def relabel(self, method: str = "stephens", *, by: Any = None, random_seed: Seed = None) -> Relabelling:
        """Relabel the raw draws by "stephens", "ecr", "ecr_iterative", "pivot" or "order" (`by` a parameter).

        The result reports the switches, losses, ambiguity and convergence, and has `draws` and `plot()`.
        """
        raw, heights = self.raw_posterior, self._groups.get("sample_stats", xr.Dataset()).get("logp")
        pivot, draws = None if heights is None else int(heights.values.argmax()), Draws.of(self._process, raw)
        return relabel_again(draws, raw, self._data(), self.symmetry, method, by, pivot, random_seed)

    def loo(self, by: str = "row", *, draws: int | None = None) -> Any:
        """ArviZ's leave-one-out result, ready for `az.compare`: by "row", given all other rows, or by "sequence".

        Neighbouring rows give a state away, so `leave_future_out` is the fairer test of dynamics.
        """
        self._require("posterior", "loo")
        return scores.loo(self._draws(draws), self._data(), by, thinned=draws is not None)

    def leave_future_out(self, start: float = 0.5, *, random_seed: Seed = None, **settings: Any) -> scores.FutureScore:
        """One-step forecast scores after the share `start` of each sequence, from posteriors that saw only the past.

        The model is fitted again as often as needed, with `settings` such as `draws`.
        """
        observed, rng = self._data(), np.random.default_rng(random_seed)
        table = self._assembly.reader.columns(observed.records)

        def refit(rows: Any) -> tuple[Draws, Observed]:
            earlier = self.model._refit(table[rows], rng, **settings)
            return earlier._draws(), earlier._data(table)

        return scores.leave_future_out(refit, observed, scores.scored_rows(self._all_draws, observed), start)

    def residuals(self, data: Any = None, *, draws: int | None = 200, random_seed: Seed = None) -> Residuals:
        """Forecast pseudo-residuals, randomised for discrete data. The result has `values` and `plot()`."""
        return residuals(self._draws(draws), self._data(data), random_seed)

    def prior_sensitivity(self, var_names: Sequence[str] | None = None) -> pd.DataFrame:
        """ArviZ's power-scaling table: how far the posterior moves when the prior, or the likelihood, is tempered."""
        self._require("posterior", "prior_sensitivity")
        prior = log_prior(Target(self._assembly, self._data()), self._all_draws)
        return sensitivity(self.posterior, prior, self.log_likelihood().sum(SEQUENCE), var_names)

    def information_criteria(self) -> pd.Series:
        """At a maximum: the log-likelihood, the number of free parameters, AIC, and BIC over the observed rows."""
        self._require("mle", "information_criteria")
        size = sum(p.size - p.redundant for p in self._assembly.free)
        loglik, rows = float(self.log_likelihood().sum()), scores.scored_rows(self._all_draws, self._data()).sum()
        criteria = {"aic": 2 * size - 2 * loglik, "bic": np.log(rows) * size - 2 * loglik}
        return pd.Series({"log_likelihood": loglik, "parameters": size} | criteria)

    def bootstrap(self, n: int = 200, *, starts: int | None = 4, **schedule: Any) -> Self:
        """A maximum-likelihood fit's `n` parametric-bootstrap estimates, labelled alike, as the draws of a fit.

        `schedule` takes `random_seed`, `executor`, `checkpoint` and `progressbar`: see `studies.Schedule`.
        """
        self._require("mle", "bootstrap")
        groups = bootstrap(self.model, self._all_draws, self._data(), self.symmetry, n, starts, Schedule(**schedule))
        groups["posterior"].attrs["boundary"] = self.posterior.attrs.get("boundary", "")
        if set(groups["posterior"].attrs["boundary"].split("\n")) - {"", "initial"}:
            warnings.warn(str(next(boundary_findings(self.posterior))), FitWarning, stacklevel=2)
        return self._with_groups(groups, "bootstrap")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, which `bh.load` and ArviZ open. An earlier file stays whole until this one is."""
        groups = {str(name): node.to_dataset() for name, node in self.idata.children.items()}
        save(path, self.model, self.method, self._process, self._fitted, self._groups, groups)

    def __repr__(self) -> str:
        sizes, failures = self.posterior.sizes, self.posterior.attrs.get("failures")
        heading = {
            "posterior": f"Posterior: {sizes[CHAIN]} chains of {sizes[DRAW]} draws",
            "mle": "Maximum-likelihood estimate",
            "bootstrap": f"Parametric bootstrap: {sizes[DRAW]} replicates, {failures} more failed",
            "fixed": "Fixed parameters",
            "prior": f"Prior: {sizes[DRAW]} draws",
        }[self.method]
        if "relabelling" in self._groups:
            heading += f"; states ordered {self._groups['relabelling'].attrs['order']}"
        table = self.summary().drop(columns=["mean", "sd", "mcse_median"], errors="ignore")
        formats: Any = {"ess_bulk": "{:.0f}".format, "ess_tail": "{:.0f}".format, "r_hat": "{:.3f}".format}
        text = table.to_string(float_format="{:.4g}".format, formatters=formats, na_rep="", max_rows=80)
        return "\n".join([heading, text, *([] if self.method in ("fixed", "prior") else ["", repr(self.diagnose())])])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
