"""`Fit`: draws of a model's parameters, and everything that follows from them.

Each module here adds the methods for one job. This one joins them, and presents the whole.
"""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from bayes_hmm.arrays import CHAIN, DRAW, OBS, Seed
from bayes_hmm.display import Preformatted
from bayes_hmm.fit.checking import Checking
from bayes_hmm.fit.decoding import Decoding
from bayes_hmm.fit.dynamics import Describing
from bayes_hmm.fit.labels import Labels
from bayes_hmm.fit.predicting import Predicting
from bayes_hmm.fit.refitting import Refitting
from bayes_hmm.fit.scoring import Scoring
from bayes_hmm.parameters.predictors import identifier
from bayes_hmm.results.overview import overview
from bayes_hmm.results.summary import select, summarise
from bayes_hmm.saving.writing import ROOT, save

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_MOST_STORED_TERMS = 50_000_000


class Fit(Decoding, Describing, Predicting, Checking, Scoring, Labels, Refitting, Preformatted):
    """A posterior, a maximum-likelihood estimate, a bootstrap or fixed values. Models and `from_pymc` make these.

    In every method, `data` defaults to the fitted data, `draws` uses at most that many draws in all, and
    `random_seed` makes the result repeatable. Results by row come in the caller's row order.

    Attributes
    ----------
    model : the model, or the `pm.Model` given to `from_pymc`
    method : "posterior", "mle", "bootstrap", "prior" or "fixed"
    """

    def summary(self, var_names: Sequence[str] | None = None, *, ci_prob: float = 0.89) -> pd.DataFrame:
        """A row for each parameter and mean dwell time: median, equal-tailed interval, and convergence.

        A dwell time has no `mean` or `sd` here, because its posterior may have neither. With several modes,
        `r_hat` and the effective sample sizes are those of the worst mode's run.
        """
        names = [name for name in self.posterior if not str(name).endswith("_z")] if var_names is None else var_names
        return summarise(
            select(self.posterior, names), ci_prob, sampled=self.method == "posterior", groups=self._groups
        )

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

    @cached_property
    def idata(self) -> xr.DataTree:
        """The ArviZ `DataTree`. Its `log_likelihood` is by sequence, and absent for one sequence or a huge table.

        `to_arviz` adds what ArviZ's predictive checks and prior sensitivity need.
        """
        groups = dict(self._groups)
        if self._fitted is not None:
            records = self._fitted.records
            single = {identifier(name): y for name, y in self._fitted.values.items() if y.ndim == 1}
            columns = {name: (OBS, y[records.positions].copy()) for name, y in single.items()}
            groups["observed_data"] = xr.Dataset({f"{k}_value" if k == OBS else k: v for k, v in columns.items()})
            if len(records.lengths) > 1 and len(records.lengths) * len(self._all_draws) <= _MOST_STORED_TERMS:
                groups["log_likelihood"] = self.log_likelihood().to_dataset()
        return xr.DataTree.from_dict(groups)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, which `bh.load` and ArviZ open. An earlier file stays whole until this one is."""
        groups = {node.path.lstrip("/") or ROOT: node.to_dataset(inherit=False) for node in self.idata.subtree}
        save(path, self.model, self.method, self._bound, self._fitted, self._groups, groups)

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
