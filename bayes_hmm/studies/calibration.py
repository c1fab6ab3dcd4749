"""Simulation-based calibration: if the computation is right, the truth's rank among posterior draws is uniform."""

import os
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from bayes_hmm.arguments import check_fit_options, checked
from bayes_hmm.arrays import STATE, Floats, Seed
from bayes_hmm.binding.base import Observed, Values
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.binding.weights import as_copies
from bayes_hmm.inference.labelled_draws import posterior_dataset
from bayes_hmm.inference.prior_draws import draw_prior
from bayes_hmm.inference.sampling import SamplerOptions
from bayes_hmm.inference.target import Target
from bayes_hmm.model import Model
from bayes_hmm.plots.calibration import plot_calibration
from bayes_hmm.replicates import Outcome, Schedule, run_replicates
from bayes_hmm.results.draws import Draws
from bayes_hmm.saving.encoding import fingerprint
from bayes_hmm.studies.judging import MODEL

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RANKED_DRAWS = 100
_SIMULATIONS, _SIZE = 4000, 0.05


@dataclass(frozen=True)
class Calibration:
    """The result of `calibrate`. If the computation is right, the ranks of the true values are uniform.

    Attributes
    ----------
    ranks : xarray.DataArray
        (replicate, quantity): how many of the thinned draws lie below the true value.
    n_draws : int
        The number of thinned draws in each replicate.
    errors : dict
        The message of each replicate that failed, by its number.
    """

    ranks: xr.DataArray
    n_draws: int
    errors: dict[int, str]

    @property
    def _levels(self) -> Floats:
        """The chance of a rank under 1, 2, ..., `n_draws`."""
        return np.arange(1, self.n_draws + 1) / (self.n_draws + 1)

    def _extremity(self, counts: Any) -> Any:
        """The smallest two-sided binomial tail along cumulative counts (..., level)."""
        law = stats.binom(len(self.ranks), self._levels)
        return 2 * np.minimum(law.cdf(counts), law.sf(counts - 1)).min(axis=-1)

    @cached_property
    def _counts(self) -> Any:
        return (self.ranks.values[..., None] < np.arange(1, self.n_draws + 1)).sum(axis=0)

    @cached_property
    def _null(self) -> Floats:
        """The extremities of simulated uniform ranks, sorted."""
        even = np.full(self.n_draws + 1, 1 / (self.n_draws + 1))
        simulated = np.random.default_rng(0).multinomial(len(self.ranks), even, _SIMULATIONS)
        return np.sort(self._extremity(simulated.cumsum(axis=1)[:, :-1]))

    @property
    def table(self) -> pd.DataFrame:
        """A data frame with each quantity's `p_value` for uniform ranks, and whether it stays `inside` the band."""
        p = (np.searchsorted(self._null, self._extremity(self._counts), side="right") + 1) / (_SIMULATIONS + 1)
        return pd.DataFrame({"p_value": p, "inside": p > _SIZE / len(p)}, self.ranks.indexes["quantity"])

    @property
    def ok(self) -> bool:
        """Whether the cumulative distribution of every quantity's ranks stays inside the band.

        When the computation is right, all of them together leave the band 5% of the time.
        """
        return bool(self.table["inside"].all())

    def plot(self, axes: Any = None) -> "Figure":  # noqa: UP037
        """Draw the cumulative distribution of each quantity's ranks, minus the uniform one, within the band.

        Parameters
        ----------
        axes : list of matplotlib Axes, optional
            One for each quantity. By default, those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        n, tail = len(self.ranks), np.quantile(self._null, _SIZE / self.ranks.sizes["quantity"]) / 2
        lower, upper = stats.binom.ppf([[tail], [1 - tail]], n, self._levels) / n
        variables = {
            "ecdf": (("quantity", "level"), self._counts / n),
            "lower": ("level", lower),
            "upper": ("level", upper),
        }
        curves = xr.Dataset(variables, {"quantity": self.ranks["quantity"], "level": self._levels})
        return plot_calibration(curves, axes)

    def __repr__(self) -> str:
        verdict = "Calibrated" if self.ok else "Not calibrated"
        return f"{verdict}, over {len(self.ranks)} replicates; {len(self.errors)} more failed\n{self.table.round(4)}"


def _quantities(model: Model, bound: BoundParts, observed: Observed, values: Values) -> dict[str, Floats]:
    """What no relabelling changes: the log-likelihood, the first parameter sorted, and in its order the dwell times
    and the spreads of effects.
    """
    posterior = posterior_dataset(bound, values)
    fit = model.fit_class(model, bound, observed, {"posterior": posterior}, "prior")
    quantities = {"log_likelihood": fit.log_likelihood().values.sum(axis=-1).ravel()}
    by_state = {name: np.concatenate(v.values) for name, v in posterior.items() if v.dims[2:] == (STATE,)}
    for name, key in list(by_state.items())[:1]:
        order = np.argsort(key, axis=1, kind="stable")[:, : np.sum(~np.isnan(key[0]))]  # an exact state has no mean
        for shown in (n for n in by_state if n in (name, "dwell_mean") or str(n).endswith("_sd")):
            columns = np.take_along_axis(by_state[shown], order, axis=1).T
            quantities |= {f"{shown}[{k}]": column for k, column in enumerate(columns)}
    return quantities


@dataclass(frozen=True)
class _Replicate:
    """The prior is bound to the lent data once, so it is the same for every replicate, and in its fit."""

    source: BoundParts
    design: Observed
    truths: Values
    model: Model
    bound: BoundParts
    settings: SamplerOptions
    starts: int | None

    def __call__(self, number: int, rng: np.random.Generator) -> Outcome:
        truth = {name: v[:, [number]] for name, v in self.truths.items()}
        replicate, _path = self.source.replicate({name: v[0, 0, ...] for name, v in truth.items()}, self.design, rng)
        observed = self.bound.read(self.source.table(replicate))
        groups = self.model._sample(Target(self.bound, observed), self.settings, self.starts, None, rng)
        if groups["sample_stats"].attrs["interrupted"]:
            raise KeyboardInterrupt
        draws = Draws.of(self.bound, groups["posterior"]).thin(RANKED_DRAWS)
        actual, drawn = (_quantities(self.model, self.bound, observed, v) for v in (truth, draws.values))
        ranks = [np.sum(drawn[k] < v) + rng.integers(1 + np.sum(drawn[k] == v)) for k, v in actual.items()]
        return {"ranks": np.array(ranks), "names": np.array(list(actual)), "n_draws": np.array(len(draws))}


@checked(model=MODEL, simulate_from=MODEL)
def calibrate(
    model: Model,
    like: Any,
    replicates: int = 200,
    *,
    simulate_from: Model | None = None,
    fit_options: Mapping[str, Any] | None = None,
    random_seed: Seed = None,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progressbar: bool = True,
) -> Calibration:
    """Test that fitting a model gives the right posterior, by simulation-based calibration.

    Each replicate draws parameters from the prior, simulates data, fits them, and ranks the true values among 100
    evenly spaced draws. Only quantities that relabelling cannot change are ranked, and the draws are never aligned to
    the truth.

    Parameters
    ----------
    model : HMM, HSMM or CTHMM
        The model to test.
    like : data frame
        Simulated data get its sequences, times, covariates and missing cells. It also sets any default priors, once.
    replicates : int, default 200
        The number of data sets to simulate and fit.
    simulate_from : HMM, HSMM or CTHMM, optional
        Another model with the same parameters, to see whether a wrong likelihood or prior would be noticed.
    fit_options : dict, optional
        Any of `draws`, `chains`, `tune`, `target_accept` and `starts`, for each fit.
    random_seed : int or numpy.random.Generator, optional
        Makes the result repeatable.
    executor : concurrent.futures.Executor, optional
        Runs the fits in parallel, such as a Dask client's `get_executor()`. It does not change the numbers.
    checkpoint : str or path, optional
        A folder that keeps each finished fit, so that the same call goes on where an interrupted one stopped.
    progressbar : bool, default True
        Whether to show progress.

    Returns
    -------
    Calibration
        The verdict `ok`, the `ranks`, a `table` of p-values, and `plot()`.
    """
    options = check_fit_options("fit_options", {} if fit_options is None else fit_options)
    source, fitted = (simulate_from or model)._prior_target(like, replicates), model._target(like).bound
    shapes, wanted = ({p.name: p.shape for p in bound.free} for bound in (source.bound, fitted))
    if shapes != wanted:
        raise ValueError(f"simulate_from must have the model's parameters and shapes, {wanted}, not {shapes}.")
    identity = fingerprint("calibration", model, simulate_from, source.bound.table(source.observed), options)
    starts = options.pop("starts", None)
    plan = Schedule(random_seed, executor, checkpoint, progressbar)
    truths = draw_prior(source, replicates, np.random.default_rng(plan.random_seed).spawn(1)[0])  # compiles once
    design = as_copies(source.bound, source.observed, "Calibration", new_ids=True)
    job = _Replicate(source.bound, design, truths, model, fitted, SamplerOptions(**options), starts)
    outcomes, errors = run_replicates(job, replicates, "Calibrating", identity, plan)
    first = next(iter(outcomes.values()))
    coords = {"replicate": list(outcomes), "quantity": first["names"]}
    ranks = xr.DataArray([outcome["ranks"] for outcome in outcomes.values()], coords, list(coords))
    return Calibration(ranks, int(first["n_draws"]), errors)
