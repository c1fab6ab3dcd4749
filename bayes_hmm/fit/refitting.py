"""The methods of a `Fit` that estimate again, starting from it."""

import warnings
from typing import Any, Self

import pandas as pd

from bayes_hmm.analysis.diagnosis import boundary_findings
from bayes_hmm.errors import FitWarning
from bayes_hmm.fit.base import FitBase
from bayes_hmm.inference.bootstrap import bootstrap
from bayes_hmm.inference.em import improve
from bayes_hmm.replicates import Schedule


class Refitting(FitBase):
    def em(self, data: Any = None, *, steps: int = 1000, tolerance: float = 1e-6) -> Self:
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
