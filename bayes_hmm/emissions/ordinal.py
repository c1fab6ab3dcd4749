"""The emission of ordered labels, such as the answers to a Likert item."""

import copy
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.special import logit

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arguments import is_number
from bayes_hmm.arrays import Floats
from bayes_hmm.data.labels import levels
from bayes_hmm.emissions.categorical import Labels
from bayes_hmm.errors import DataError
from bayes_hmm.likelihood.cumulative_logit import log_probability
from bayes_hmm.parameters.base import REAL, Parameter
from bayes_hmm.parameters.cutpoints import Cutpoints
from bayes_hmm.parameters.declared import UNITLESS_ROLES, Given, Names
from bayes_hmm.parameters.predictors import BindingContext
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.parameters.roles import Role, Sample

MAX_CATEGORIES = 101
_LATENT = Role(REAL, lambda _: Prior("Normal", {"mu": 0.0, "sigma": 4.0}), lambda s: s.mean, lambda _: 2.0)


def _in_their_order(column: pd.Series) -> pd.Index:
    """The labels of an ordered categorical, or else numbers from low to high."""
    labels = levels(column)
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        return labels
    if not all(is_number(label) or isinstance(label, bool) for label in labels.tolist()):
        raise DataError(
            f"Column {column.name!r} holds labels that have no order, such as {labels[:7].tolist()}. List them from "
            "lowest to highest with Ordinal(categories=), or make the column an ordered pandas Categorical."
        )
    return labels.sort_values()


class Ordinal(Labels):
    """A column of ordered categories, such as the answers to a Likert item: the cumulative logit model.

    Each state has a location `mu` on a hidden scale, which the `cutpoints` divide into the categories. The log odds of
    an answer above a cutpoint are mu minus that cutpoint. All states have the same cutpoints, and their median is 0, so
    a `mu` of 0 is the middle of the scale.

    Parameters
    ----------
    categories : list of labels, optional
        From lowest to highest, including any that nobody chose. By default those of an ordered pandas categorical, or
        else the numbers that occur. Text has no order by default.
    mu : formula, number, list or dict, optional
        The location. It is estimated unless it is given, as for any family. A slope is a log odds ratio.
    cutpoints : list of numbers, optional
        One fewer than the categories, and rising. They are estimated unless you fix them, with any median.
    shared : list of str, optional
        With `["mu"]`, all states have the same location.

    Examples
    --------
    >>> import bayes_hmm as bh
    >>> model = bh.HMM(2, {"mood": bh.Ordinal(["low", "fair", "good"])})
    >>> fit = model.fix(initial=[1, 0], transition=[[0.9, 0.1], [0.2, 0.8]], mood_mu=[-1, 2], mood_cutpoints=[-1, 1])
    >>> print(fit.log_likelihood({"mood": ["low"]}).sum().values.round(3))  # log(1 / 2)
    -0.693
    """

    scale = "ordinal"
    roles = dict(mu=_LATENT, cutpoints=UNITLESS_ROLES["real"])

    def __init__(
        self, categories: Sequence[Any] | None = None, *, mu: Given = None, cutpoints: Given = None, shared: Names = ()
    ) -> None:
        if isinstance(categories, set | frozenset):
            raise ValueError("categories must be a list from lowest to highest, not a set, which has no order.")
        super().__init__(categories, mu=mu, cutpoints=cutpoints, shared=shared)
        if self.categories is not None and not 2 <= len(self.categories) <= MAX_CATEGORIES:
            raise ValueError(f"categories must list from 2 to {MAX_CATEGORIES} labels, not {len(self.categories)}.")
        if "cutpoints" in self.formulas:
            raise ValueError("cutpoints cannot have a formula; mu can.")

    @property
    def leads_with_mean(self) -> bool:
        return True

    def learn(self, column: Hashable, prefix: str, context: BindingContext) -> Self:
        if self.categories is not None:
            return self
        learned = copy.copy(self)
        if context.records is not None:
            learned.levels = _in_their_order(context.records.column(column))
        cutpoints = self.fixed.get("cutpoints", (context.given or {}).get(f"{prefix}_cutpoints"))
        if cutpoints is not None and learned.levels.empty:
            learned.levels = pd.RangeIndex(np.size(cutpoints) + 1)
        if not 2 <= len(learned.levels) <= MAX_CATEGORIES:
            raise DataError(
                f"Column {column!r} has {len(learned.levels):,} categories, and Ordinal takes from 2 to "
                f"{MAX_CATEGORIES}. List them with categories=, or use a numeric emission."
            )
        return learned

    def coords(self, prefix: str) -> dict[str, Any]:
        return {f"{prefix}_cutpoint": [f"{low}|{high}" for low, high in pairwise(self.levels)]}

    def write(self, column: Any, y: Floats) -> dict[Hashable, Any]:
        """Labels keep their order, so that what is simulated can be fitted."""
        if self.levels.dtype.kind in "biuf" and self.levels.is_monotonic_increasing:
            return super().write(column, y)
        return {column: pd.Categorical.from_codes(np.nan_to_num(y, nan=-1).astype(int), self.levels, ordered=True)}

    def _marginal(self, codes: Floats) -> tuple[Floats, Floats]:
        """The cutpoints if all rows were in one state, and the place of each category's middle row among them."""
        counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(self.levels)) + 0.5
        shares = counts / counts.sum()
        cutpoints, places = logit(shares.cumsum()[:-1]), logit(shares.cumsum() - shares / 2)
        shift = np.median(self.fixed.get("cutpoints", 0.0)) - np.median(cutpoints)
        return cutpoints + shift, places + shift

    def placeholder(self, column: Any) -> Floats:
        return self.summarised(np.arange(2.0), {})

    def summarised(self, y: Floats, extras: dict[str, Floats]) -> Floats:
        """Two columns: each value's rough place on the hidden scale, and its code."""
        places = self._marginal(y)[1][np.nan_to_num(y).astype(int)]
        return np.column_stack([np.where(np.isnan(y), np.nan, places), y])

    def features(self, y: Floats) -> Floats:
        return y[:, :1]

    def parameters(self, prefix: str, sample: Sample, context: BindingContext) -> dict[str, Parameter]:
        cutpoints = Cutpoints.over(f"{prefix}_cutpoints", f"{prefix}_cutpoint", len(self.levels) - 1)
        return {
            "mu": self.by_state("mu", prefix, _LATENT, sample, context.emitting),
            "cutpoints": cutpoints.held_at(self.fixed["cutpoints"]) if "cutpoints" in self.fixed else cutpoints,
        }

    def guess(self, sample: Sample) -> dict[str, Any]:
        places, codes = sample.y.T
        return {"mu": Sample(places, sample.weights).mean, "cutpoints": self._marginal(codes)[0]}

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        return log_probability(y, parameters["mu"], parameters["cutpoints"].ravel())

    def cdf(self, y: Tensor, **parameters: Tensor) -> Tensor:
        edges = pt.concatenate([[-np.inf], parameters["cutpoints"].ravel(), [np.inf]])
        return pt.sigmoid(edges[pt.clip(pt.floor(y) + 1, 0, len(self.levels)).astype("int64")] - parameters["mu"])

    def draw(self, **parameters: Tensor) -> Tensor:
        return (parameters["cutpoints"] < pm.Logistic.dist(parameters["mu"], 1.0)[:, None]).sum(axis=-1)
