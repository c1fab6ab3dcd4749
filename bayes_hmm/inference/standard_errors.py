"""Standard errors and intervals for every number that an estimate reports, by the delta method on its link scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit, ndtri

from bayes_hmm.arrays import Floats
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.dynamics.semi_markov import SemiMarkovDynamics
from bayes_hmm.inference.boundary import Boundary
from bayes_hmm.inference.information import observed_information
from bayes_hmm.inference.labelled_draws import posterior_dataset
from bayes_hmm.inference.target import Target
from bayes_hmm.parameters.base import REAL
from bayes_hmm.parameters.cutpoints import Cutpoints
from bayes_hmm.parameters.rates import Rates
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.summary import flatten, interval_names
from bayes_hmm.running import one_blas_thread

_STEP = 1e-3
_LEAK = 0.01
"""A number has no standard error if an axis that has none moves it by this share of what all axes do."""
_DIGITS = 1e-9
"""Nearer than this to an end of its range, such as 1, a number has too few digits left to show how it moves."""


def _range(bound: BoundParts, name: str, shape: tuple[int, ...]) -> Floats:
    """The least and the greatest value of each entry of a variable, as (2, entries)."""
    own = next((p for p in bound.parameters if name in (p.name, p.label, f"{p.name}_typical")), None)
    lower, upper = (np.full(shape, end) for end in (REAL if own is None or isinstance(own, Cutpoints) else own.support))
    if name == "dwell_mean":
        waits = bound.dynamics.table.waits if isinstance(bound.dynamics, SemiMarkovDynamics) else 0
        lower[...] = bound.reader.regular + waits
    if isinstance(own, Rates):
        np.fill_diagonal(lower, -np.inf)
        np.fill_diagonal(upper, 0.0)
    return np.array([lower.ravel(), upper.ravel()])


@dataclass(frozen=True)
class _Link:
    """The identity, the logarithm or the logit, as each entry has no end to its range, one or two."""

    lower: Floats
    upper: Floats

    def __call__(self, values: Floats) -> Floats:
        above, below = values - self.lower, self.upper - values
        logs = np.where(np.isfinite(self.lower), np.log(above), 0) - np.where(np.isfinite(self.upper), np.log(below), 0)
        at_end = (above < _DIGITS * np.abs(self.lower)) | (below < _DIGITS * np.abs(self.upper))
        return np.where(at_end, np.nan, np.where(np.isinf(self.lower) & np.isinf(self.upper), values, logs))

    def _by_range(self, both: Floats, lower: Floats, upper: Floats, neither: Floats | float) -> Floats:
        has_lower, has_upper = np.isfinite(self.lower), np.isfinite(self.upper)
        return np.select([has_lower & has_upper, has_lower, has_upper], [both, lower, upper], neither)

    def inverse(self, linear: Floats) -> Floats:
        between = self.lower + (self.upper - self.lower) * expit(linear)
        return self._by_range(between, self.lower + np.exp(linear), self.upper - np.exp(-linear), linear)

    def stretch(self, values: Floats) -> Floats:
        """The slope of the inverse."""
        above, below = values - self.lower, self.upper - values
        return self._by_range(above * below / (self.upper - self.lower), above, below, 1.0)


@dataclass(frozen=True)
class StandardErrors:
    """For the entries of an `estimate`, in the order of `flatten`: their `link`, and their errors on that scale."""

    estimate: xr.Dataset
    link: _Link
    on_link: Floats
    at_maximum: bool = True

    @classmethod
    @one_blas_thread
    def of(cls, target: Target, estimate: xr.Dataset) -> Self:
        bound = target.bound
        link = _Link(*np.hstack([_range(bound, str(name), array.shape[2:]) for name, array in estimate.items()]))
        information = observed_information(target, Boundary.at(target, Draws.of(bound, estimate)[0]).x)
        if information is None:
            return cls(estimate, link, np.full(len(link.lower), np.nan), at_maximum=False)
        points = information.x + _STEP * np.array([information.axes, -information.axes])
        moved, known = posterior_dataset(bound, target.constrain(points))[list(estimate)], np.isfinite(information.sd)
        with np.errstate(all="ignore"):
            slopes = np.subtract(*link(flatten(moved)[1])) / (2 * _STEP)
            errors = np.linalg.norm(information.sd[known, None] * slopes[known], axis=0)
            leak = np.linalg.norm(slopes[~known], axis=0)
            identified = (leak < _LEAK * np.linalg.norm(slopes, axis=0)) & (10 * leak < errors)
        return cls(estimate, link, np.where(identified & np.isfinite(errors), errors, np.nan))

    def by_variable(self, name: str) -> Floats:
        """One variable's errors on the link scale, in its own shape."""
        ends = np.cumsum([array.size for array in self.estimate.values()])
        parts = dict(zip(self.estimate, np.split(self.on_link, ends[:-1]), strict=True))
        return parts[name].reshape(self.estimate[name].shape[2:])

    def table(self, ci_prob: float) -> pd.DataFrame:
        """The standard error on each entry's own scale, and the ends of its interval."""
        labels, [[values]] = flatten(self.estimate)
        with np.errstate(all="ignore"):
            reach = ndtri((1 + ci_prob) / 2) * self.on_link
            ends = [self.link.inverse(self.link(values) + side * reach) for side in (-1, 1)]
            columns = [self.on_link * self.link.stretch(values), *ends]
        return pd.DataFrame(np.transpose(columns), labels, ["se", *interval_names(ci_prob)])

    @property
    def note(self) -> str:
        if not self.at_maximum:
            return "There are no standard errors, because this is not a maximum of the likelihood."
        blank = np.isnan(self.on_link) & ~np.isnan(flatten(self.estimate)[1][0, 0])
        without = "\nA number has none if it is fixed, is on the boundary, or is not identified by the data."
        return "Standard errors and intervals come from a normal approximation." + without * bool(blank.any())
