"""The emission of labels, which also serves as a misclassification matrix."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayes_hmm.arrays import STATE, Array, Floats
from bayes_hmm.components.emission import Emission
from bayes_hmm.components.families import COUNTS
from bayes_hmm.components.parameters import UNIT, Parameter
from bayes_hmm.components.predictors import Setting
from bayes_hmm.components.priors import Prior
from bayes_hmm.components.roles import PROBABILITY, Sample
from bayes_hmm.components.simplex import Simplex
from bayes_hmm.data.labels import decode, levels, pair_mask
from bayes_hmm.data.records import Records
from bayes_hmm.errors import DataError
from bayes_hmm.likelihood.graphs import safe_log
from bayes_hmm.likelihood.lowering import Tensor

MAX_CATEGORIES = 1000


class Categorical(Emission):
    """Labels, with probabilities `p` (state, category).

    Parameters
    ----------
    categories : labels, optional
        In the order of `p`'s columns. By default, a pandas categorical's, or else those in the data, sorted.
    allowed : pairs (state, category), optional
        The only readings that each state can give; the other entries of `p` are 0.
    """

    support, takes_zeros, scale = COUNTS, False, "nominal"
    roles = dict(p=PROBABILITY)

    def __init__(
        self,
        categories: Sequence[Any] | None = None,
        *,
        allowed: Sequence[Sequence[Any]] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.categories = None if categories is None else pd.Index(categories).tolist()
        self.allowed = None if allowed is None else [tuple(pair) for pair in allowed]
        self._levels = pd.Index(self.categories or [])
        if not self._levels.is_unique or (self.allowed is not None and self.shared):
            raise ValueError("categories must differ from each other, and allowed cannot go with a shared p.")

    def arguments(self) -> dict[str, Any]:
        own = {"categories": self.categories, "allowed": self.allowed}
        return {name: value for name, value in own.items() if value is not None} | super().arguments()

    def learn(self, column: Hashable, prefix: str, setting: Setting) -> Self:
        learned = copy.copy(self)
        p = self.fixed.get("p", (setting.given or {}).get(f"{prefix}_p"))
        if self.categories is None and setting.records is not None:
            learned._levels = levels(setting.records.column(column))
        if self.categories is None and p is not None and set(learned._levels) <= set(range(np.shape(p)[-1])):
            learned._levels = pd.RangeIndex(np.shape(p)[-1])
        if not 1 <= len(learned._levels) <= MAX_CATEGORIES:
            raise DataError(
                f"Column {column!r} has {len(learned._levels):,} categories, and Categorical takes from 1 to "
                f"{MAX_CATEGORIES:,}. List them with categories=, or use a numeric emission."
            )
        return learned

    def coords(self, prefix: str) -> dict[str, Any]:
        return {f"{prefix}_category": self._levels}

    def read(self, records: Records, column: Any) -> Floats:
        return records.codes(column, self._levels.tolist(), "List every label with Categorical(categories=).")

    def write(self, column: Any, y: Floats) -> dict[Hashable, Array]:
        return {column: decode(y, self._levels.to_numpy())}

    def features(self, y: Floats) -> Floats:
        common = np.argsort(-np.bincount(y[~np.isnan(y)].astype(int), minlength=len(self._levels)), kind="stable")[:12]
        return np.column_stack([y, np.where(np.isnan(y)[:, None], np.nan, y[:, None] == common)])

    def parameters(self, prefix: str, sample: Sample, setting: Setting) -> dict[str, Parameter]:
        allowed = np.ones((len(setting.states), len(self._levels)), dtype=bool)
        if self.allowed is not None:
            allowed = pair_mask(self.allowed, setting.states, self._levels)
            if silent := setting.states[setting.emitting & ~allowed.any(axis=1)].tolist():
                raise ValueError(f"allowed leaves state {silent[0]!r} no category to emit.")
        allowed &= setting.emitting[:, None]
        dims: tuple[str, ...] = (STATE, f"{prefix}_category")
        if self.shared:
            dims, allowed = dims[1:], allowed.any(axis=0)
        p: Parameter = Simplex.over(f"{prefix}_p", dims, allowed)
        if "p" in self.fixed:
            p = Parameter(p.name, dims, np.full(p.shape, -1), Prior("Fixed"), UNIT, p.check(self.fixed["p"]))
        return {"p": p}

    def guess(self, sample: Sample) -> dict[str, Any]:
        codes = sample.y.astype(int)
        counts = np.array([np.bincount(codes, w, len(self._levels)) for w in sample.weights.T])
        counts += 0.1 * counts.mean(axis=1, keepdims=True) + 0.5
        return {"p": counts / counts.sum(axis=1, keepdims=True)}

    def location(self, parameters: dict[str, Floats]) -> tuple[str, Floats]:
        return "p", parameters["p"] @ np.arange(len(self._levels))

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        return safe_log(pt.where(pt.eq(y[..., None], np.arange(len(self._levels))), parameters["p"], 0).sum(axis=-1))

    def cdf(self, y: Tensor, **parameters: Tensor) -> Tensor:
        return (parameters["p"] * (np.arange(len(self._levels)) <= y[..., None])).sum(axis=-1)

    def draw(self, **parameters: Tensor) -> Tensor:
        cumulative = parameters["p"].cumsum(axis=-1)
        threshold = pm.Uniform.dist(0, cumulative[:, -1:])
        return (cumulative[:, :-1] <= threshold).sum(axis=-1)
