"""`Fit`: draws of a model's parameters, and everything that follows from them.

Each module here adds the methods for one job. This one joins them, and presents the whole.
"""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import checked
from bayes_hmm.arrays import CHAIN, DRAW, OBS, Seed
from bayes_hmm.binding.weights import sequence_weights
from bayes_hmm.display import Preformatted
from bayes_hmm.fit.checking import Checking
from bayes_hmm.fit.contrasting import Contrasting
from bayes_hmm.fit.decoding import Decoding
from bayes_hmm.fit.grouping import Grouping
from bayes_hmm.fit.predicting import Predicting
from bayes_hmm.fit.refitting import Refitting
from bayes_hmm.fit.scoring import Scoring
from bayes_hmm.parameters.predictors import identifier
from bayes_hmm.results.overview import overview
from bayes_hmm.results.scenarios import RULES
from bayes_hmm.results.scores import pointwise
from bayes_hmm.results.summary import select, summarise
from bayes_hmm.results.units import own_unit
from bayes_hmm.saving.writing import Contents, save

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_MOST_STORED_TERMS = 50_000_000


class Fit(Decoding, Contrasting, Grouping, Predicting, Checking, Scoring, Refitting, Preformatted):
    """Values of a model's parameters, with the states, dwell times, forecasts and checks that follow from them.

    A model's `fit`, `fit_mle`, `fix` and `sample_prior` return one, and so do `from_pymc` and `load`. It holds draws of
    the parameters, or a single draw for an estimate or fixed values. Each method works draw by draw, so its result
    carries the uncertainty of the parameters.

    Results by row have the dimension `obs`. They come in the order of your rows, under your row labels.

    Attributes
    ----------
    model : HMM, HSMM, CTHMM or pymc.Model
        The model that the parameters belong to.
    method : "posterior", "laplace", "mle", "bootstrap", "prior" or "fixed"
        How the draws were made.
    """

    def summary(self, var_names: Sequence[str] | None = None, *, ci_prob: float = 0.89) -> pd.DataFrame:
        """Tabulate the parameters and mean dwell times, with intervals and measures of convergence.

        Parameters
        ----------
        var_names : str or list of str, optional
            Which variables of `posterior` to show. By default all but the standardised effects, whose names end in
            "_z".
        ci_prob : float, default 0.89
            The probability within the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            A row for each number, such as `transition[0, 1]`. The columns are `median`, the interval's ends (`eti89_lb`
            and `eti89_ub` by default), `mean` and `sd`. A posterior also has `ess_bulk`, `ess_tail`, `r_hat` and
            `mcse_median`. The result of `fit_mle` or `em` has the `estimate`, its standard error `se` and the
            interval's ends. Any other fit with one draw has the single column `estimate`.

        Notes
        -----
        A dwell time has no `mean` or `sd` here, because its posterior may have neither. It is in steps, or in the
        unit of a `CTHMM`, and the table's `attrs["dwell_unit"]` names that. With several modes, `r_hat` and the
        effective sample sizes are those of the worst mode's run.

        An estimate's interval is symmetric on the link scale, such as the logarithm of a rate. It and `se` are NaN for
        a number that is fixed, is on the boundary, or is not identified by the data.
        """
        names = [name for name in self.posterior if not str(name).endswith("_z")] if var_names is None else var_names
        table = summarise(
            select(self.posterior, names), ci_prob, sampled=self.method == "posterior", groups=self._groups
        )
        table = table.join(self._errors.table(ci_prob)) if self._errors else table
        table.attrs["dwell_unit"] = own_unit(self._bound)
        return table

    @checked(path=RULES["path"], over=RULES["over"])
    def plot(
        self,
        data: Any = None,
        *,
        panels: str | Sequence[str] | None = None,
        columns: Any = None,
        sequences: Any = None,
        at: Any = None,
        path: Any = None,
        over: Any = None,
        draws: int | None = None,
        random_seed: Seed = 0,
    ) -> "Figure":  # noqa: UP037
        """Draw an overview of the fit in one figure. `bh.plots` draws the same panels on your own axes.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        panels : str or list of str, optional
            Any of "data", "probabilities", "emissions", "dwell" and "matrix". By default all that the covariates
            allow: "matrix" needs all of them stated, and "dwell" all but the clock of a cycle.
        columns : list of column names, optional
            Which observed columns to show. By default, the first 4.
        sequences : list of labels, optional
            Which sequences to show along the time axis. By default, the first 20. With several sequence columns, a
            tuple of their values will do for a label.
        at : dict, optional
            One value for each covariate of the dynamics.
        path : data frame, optional
            Covariates that change during an episode, as for `dwell_times`. The matrix is that of its first row.
        over : data frame, optional
            People or animals to average the dwell times and the matrix over, as for `dwell_times`.
        draws : int, optional
            Use at most this many draws. No more than 400 are used, and fewer for long data.
        random_seed : int or numpy.random.Generator, default 0
            The densities of the emissions are simulated from the draws, with this seed.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        return overview(
            *self._given(data, draws, averaged=True), panels, columns, sequences, at, random_seed, path, over
        )

    @cached_property
    def idata(self) -> xr.DataTree:
        """The fit as an `xarray.DataTree`, for ArviZ.

        It has `posterior`, the sampler's statistics and `observed_data`. Its `log_likelihood` is by sequence, and is
        absent if there is one sequence or the table would be huge. `to_arviz` gives what ArviZ's predictive checks and
        prior sensitivity need.

        With `weights`, `log_likelihood` has an entry for each copy of a sequence, so that `az.loo` leaves out one copy.
        It is absent if a weight is not whole.
        """
        groups = dict(self._groups)
        if self._fitted is not None:
            records = self._fitted.records
            single = {identifier(name): y for name, y in self._fitted.values.items() if y.ndim == 1}
            columns = {name: (OBS, y[records.positions].copy()) for name, y in single.items()}
            groups["observed_data"] = xr.Dataset({f"{k}_value" if k == OBS else k: v for k, v in columns.items()})
            counts = sequence_weights(self._fitted)
            if not (counts % 1).any() and 1 < counts.sum() <= _MOST_STORED_TERMS / len(self._all_draws):
                copies = np.repeat(np.arange(len(counts)), counts.astype(np.int64))
                groups["log_likelihood"] = pointwise(self._all_draws, self._fitted, "sequence")[
                    ..., copies
                ].to_dataset()
        return xr.DataTree.from_dict(groups)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, with the data columns that it uses, to one netCDF file that `bh.load` and ArviZ can open.

        Parameters
        ----------
        path : str or path
            Where to write. An earlier file there stays whole until the new one is complete.
        """
        save(path, self._contents, self.idata)

    @property
    def _contents(self) -> Contents:
        return Contents(self.model, self.method, self._bound, self._fitted, self._groups)

    def __repr__(self) -> str:
        sizes, failures = self.posterior.sizes, self.posterior.attrs.get("failures")
        heading = {
            "posterior": f"Posterior: {sizes[CHAIN]} chains of {sizes[DRAW]} draws",
            "laplace": f"Normal approximation to the posterior: {sizes[CHAIN] * sizes[DRAW]} draws",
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
        text += f"\ndwell_mean is in {own_unit(self._bound)}." if "dwell_mean" in self.posterior else ""
        text += f"\n{self._errors.note}" if self._errors else ""
        return "\n".join([heading, text, *([] if self.method in ("fixed", "prior") else ["", repr(self.diagnose())])])
