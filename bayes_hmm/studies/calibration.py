"""Simulation-based calibration: if the computation is right, the truth's rank among posterior draws is uniform."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from bayes_hmm.analysis.draws import Draws
from bayes_hmm.arrays import STATE, Floats
from bayes_hmm.components.assembly import Assembly
from bayes_hmm.components.process import Observed, Values
from bayes_hmm.encoding import fingerprint
from bayes_hmm.inference.nuts import Settings
from bayes_hmm.inference.prior_draws import draw_prior
from bayes_hmm.inference.results import posterior_dataset
from bayes_hmm.inference.target import Target
from bayes_hmm.model import Model
from bayes_hmm.plots.calibration import plot_calibration
from bayes_hmm.replicates import Outcome, Schedule, run_replicates

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RANKED_DRAWS = 100
_SIMULATIONS, _SIZE = 4000, 0.05


@dataclass(frozen=True)
class Calibration:
    """`ranks` (replicate, quantity) counts the thinned draws below the truth, out of `n_draws`.

    `ok` says that every quantity's ECDF stays inside a band that all of them together leave 5% of the time when
    the computation is right. `errors` has each failed replicate's message.
    """

    ranks: xr.DataArray
    n_draws: int
    errors: dict[int, str]

    @property
    def _levels(self) -> Floats:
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
        even = np.full(self.n_draws + 1, 1 / (self.n_draws + 1))
        simulated = np.random.default_rng(0).multinomial(len(self.ranks), even, _SIMULATIONS)
        return np.sort(self._extremity(simulated.cumsum(axis=1)[:, :-1]))

    @property
    def table(self) -> pd.DataFrame:
        """Each quantity's p-value for uniform ranks, and whether it stays inside the band."""
        p = (np.searchsorted(self._null, self._extremity(self._counts), side="right") + 1) / (_SIMULATIONS + 1)
        return pd.DataFrame({"p_value": p, "inside": p > _SIZE / len(p)}, self.ranks.indexes["quantity"])

    @property
    def ok(self) -> bool:
        return bool(self.table["inside"].all())

    def plot(self, axes: Any = None) -> "Figure":
        n, tail = len(self.ranks), np.quantile(self._null, _SIZE / self.ranks.sizes["quantity"]) / 2
        lower, upper = stats.binom.ppf([[tail], [1 - tail]], n, self._levels) / n
        variables = {
            "ecdf": (("quantity", "level"), self._counts / n),
            "lower": ("level", lower),
            "upper": ("level", upper),
        }
        return plot_calibration(
            xr.Dataset(variables, {"quantity": self.ranks["quantity"], "level": self._levels}), axes
        )

    def __repr__(self) -> str:
        verdict = "Calibrated" if self.ok else "Not calibrated"
        return f"{verdict}, over {len(self.ranks)} replicates; {len(self.errors)} more failed\n{self.table.round(4)}"


def _quantities(model: Model, process: Assembly, observed: Observed, values: Values) -> dict[str, Floats]:
    """What no relabelling changes: the log-likelihood, and the states' numbers in order of the first of them."""
    posterior = posterior_dataset(process, values)
    fit = model.fit_class(model, process, observed, {"posterior": posterior}, "prior")
    quantities = {"log_likelihood": fit.log_likelihood().values.sum(axis=-1).ravel()}
    names = [str(name) for name, array in posterior.items() if array.dims[2:] == (STATE,)]
    columns = {name: posterior[name].values.reshape(-1, len(process.states)) for name in names}
    for name in dict.fromkeys([*names[:1], *(name for name in names if name == "dwell_mean")]):
        ordered = np.take_along_axis(columns[name], np.argsort(columns[names[0]], axis=1, kind="stable"), axis=1)
        quantities |= {f"{name}[{k}]": column for k, column in enumerate(ordered.T) if np.isfinite(column).all()}
    return quantities


@dataclass(frozen=True)
class _Replicate:
    """The prior is bound to the lent data once, so it is the same for every replicate, and in its fit."""

    source: Assembly
    design: Observed
    model: Model
    process: Assembly
    settings: dict[str, Any]

    def __call__(self, _: int, rng: np.random.Generator) -> Outcome:
        truth = draw_prior(Target(self.source, self.design), 1, rng)
        replicate, _path = self.source.replicate({name: v[0, 0, ...] for name, v in truth.items()}, self.design, rng)
        observed = self.process.read(self.source.table(replicate))
        settings = Settings(**{name: value for name, value in self.settings.items() if name != "starts"})
        groups = self.model._sample(Target(self.process, observed), settings, self.settings.get("starts"), None, rng)
        if groups["sample_stats"].attrs["interrupted"]:
            raise KeyboardInterrupt
        draws = Draws.of(self.process, groups["posterior"]).thin(RANKED_DRAWS)
        actual, drawn = (_quantities(self.model, self.process, observed, v) for v in (truth, draws.values))
        ranks = [np.sum(drawn[k] < v) + rng.integers(1 + np.sum(drawn[k] == v)) for k, v in actual.items()]
        return {"ranks": np.array(ranks), "names": np.array(list(actual)), "n_draws": np.array(len(draws))}


def calibrate(
    model: Model,
    like: Any,
    replicates: int = 200,
    *,
    simulate_from: Model | None = None,
    fit_options: Mapping[str, Any] | None = None,
    **schedule: Any,
) -> Calibration:
    """Draw parameters from the prior, simulate data, fit, and rank the truth, `replicates` times.

    Only quantities that relabelling cannot change are ranked, and draws are never aligned to the truth.

    Parameters
    ----------
    like : data
        Lends its sequences, times, covariates and missing cells. It also fixes any default priors, once.
    simulate_from : model
        Another model with the same parameters, to see whether a wrong likelihood or prior would be noticed.
    fit_options : dict
        `draws`, `chains`, `tune`, `target_accept` and `starts` for each fit.
    """
    source, fitted = (simulate_from or model)._target(like), model._target(like).process
    if source.process.variables != fitted.variables:
        raise ValueError(f"simulate_from must have the parameters {fitted.variables}.")
    job = _Replicate(source.process, source.observed, model, fitted, dict(fit_options or {}))
    identity = fingerprint("calibration", model, simulate_from, source.process.table(source.observed), job.settings)
    outcomes, errors = run_replicates(job, replicates, "Calibrating", identity, Schedule(**schedule))
    first = next(iter(outcomes.values()))
    coords = {"replicate": list(outcomes), "quantity": first["names"]}
    return Calibration(
        xr.DataArray([o["ranks"] for o in outcomes.values()], coords, list(coords)), int(first["n_draws"]), errors
    )
