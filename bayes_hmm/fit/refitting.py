"""The methods of a `Fit` that estimate again, starting from it."""

import os
import warnings
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Self

import pandas as pd

from bayes_hmm.arguments import COUNT, PACKAGE, Rule, checked, is_number
from bayes_hmm.arrays import Seed
from bayes_hmm.binding.cthmm import following
from bayes_hmm.errors import FitWarning
from bayes_hmm.fit.base import FitBase
from bayes_hmm.inference.bootstrap import bootstrap
from bayes_hmm.inference.boundary import Boundary, boundary_findings, is_coefficient
from bayes_hmm.inference.constraint import constrained, is_ordered, require_interchangeable
from bayes_hmm.inference.em import improve
from bayes_hmm.inference.target import Target
from bayes_hmm.replicates import Schedule
from bayes_hmm.results.draws import Draws


class Refitting(FitBase):
    @checked(steps=COUNT, tolerance=Rule("a number from 0", lambda value: is_number(value) and value >= 0))
    def em(self, data: Any = None, *, steps: int = 1000, tolerance: float = 1e-6) -> Self:
        """Climb the likelihood by expectation-maximisation (EM), starting from this fit's one draw.

        It works for an `HMM`, where it is the Baum-Welch algorithm, and for a `CTHMM`.

        Parameters
        ----------
        data : data frame, optional
            By default, the data that were fitted.
        steps : int, default 1000
            The greatest number of steps.
        tolerance : float, default 1e-6
            Stop when a step raises the log-likelihood by less than this.

        Returns
        -------
        Fit
            The estimate. The states keep their labels, unless the model is `ordered`, and `trace` shows the climb.
        """
        observed = self._data(data)
        if is_ordered(self.model):
            require_interchangeable(self.model, Target(self._bound_parts, observed))
        groups = constrained(self.model, self._bound, improve(self._all_draws, observed, steps, tolerance))
        if len(groups["trace"]["log_likelihood"]) <= steps and any(map(is_coefficient, self._bound.variables)):
            estimate = Draws.of(self._bound, groups["posterior"])[0]
            groups["posterior"].attrs["boundary"] = Boundary.at(Target(self._bound_parts, observed), estimate).names
        return type(self)(self.model, self._bound, observed, groups, "mle")

    @property
    def trace(self) -> pd.Series:
        """The log-likelihood at the start of `em` and after each step, as a Series. Only the result of `em` has it."""
        if "trace" not in self._groups:
            raise ValueError("Only the result of em() has a trace.")
        return self._groups["trace"]["log_likelihood"].to_series()

    @checked(n=COUNT)
    def bootstrap(
        self,
        n: int = 200,
        *,
        starts: int | None = 4,
        follow_up: Any = None,
        random_seed: Seed = None,
        executor: Executor | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progressbar: bool = True,
    ) -> Self:
        """Measure the uncertainty of the result of `fit_mle`, by simulating data from it and estimating again.

        Parameters
        ----------
        n : int, default 200
            The number of replicates.
        starts : int or None, default 4
            The number of starting points of the search in each replicate. None adds starts until several agree.
        follow_up : number, date or column name, optional
            For a `CTHMM`, the planned end of follow-up. By default it is the model's, or else it is estimated.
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
        Fit
            Its draws are the estimates of this parametric bootstrap, with their states labelled alike.

        Notes
        -----
        An estimate on the boundary, such as a probability of 0 or an infinite coefficient, would come back the same
        from every replicate. Its draws therefore follow the profile likelihood, and `summary` leaves the interval of an
        infinite coefficient open.
        """
        self._require("mle", "bootstrap")
        draws = replace(self._all_draws, bound=following(self._bound, follow_up))
        schedule = Schedule(random_seed, executor, checkpoint, progressbar)
        groups = bootstrap(self.model, draws, self._data(), self.symmetry, n, starts, schedule)
        for finding in boundary_findings(groups["posterior"]):
            if finding.problem:
                warnings.warn(str(finding), FitWarning, skip_file_prefixes=PACKAGE)
        return self._with_groups(constrained(self.model, self._bound, groups), "bootstrap")
