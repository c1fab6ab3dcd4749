"""The emission of labels, which also serves as a misclassification matrix."""

import copy
import re
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pandas.api.types import is_list_like

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import STATE, Array, Floats
from bayes_hmm.data.frames import label_order
from bayes_hmm.data.labels import decode, levels, pair_mask
from bayes_hmm.data.records import Records
from bayes_hmm.emissions.base import COUNTS, Emission
from bayes_hmm.errors import DataError
from bayes_hmm.likelihood.graphs import safe_log
from bayes_hmm.parameters.base import Parameter
from bayes_hmm.parameters.declared import Given, Names
from bayes_hmm.parameters.predictors import BindingContext
from bayes_hmm.parameters.roles import PROBABILITY, Sample
from bayes_hmm.parameters.simplex import Simplex

MAX_CATEGORIES = 1000
_MOST_AMOUNTS = 12
_AMOUNT = re.compile(r"([$€£]?)\s*([-+]?\d+(?:\.\d+)?)\s*([^\d]*)")


def _require_labels(column: pd.Series, labels: pd.Index) -> None:
    """A few amounts such as "5 mg" are fair labels. Many are measurements, and so are two ways to type one."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return
    found = {label: parts for label in labels if isinstance(label, str) and (parts := _AMOUNT.fullmatch(label))}
    amounts = {label: (float(parts[2]), parts[1] + parts[3]) for label, parts in found.items() if parts[1] + parts[3]}
    units = {unit for _, unit in amounts.values()}
    if len(set(amounts.values())) < len(amounts) or (len(units) == 1 and len(amounts) > _MOST_AMOUNTS):
        raise DataError(
            f"Column {column.name!r} holds numbers with a unit, such as {list(amounts)[:5]}. Remove the unit and use a "
            "numeric emission. If they are labels, spell each in one way and list them with categories=."
        )


class Labels(Emission):
    """A family whose values are the places of labels among its `levels`."""

    support, takes_zeros = COUNTS, False

    def __init__(self, categories: Sequence[Any] | None, **settings: Any) -> None:
        super().__init__(**settings)
        if categories is not None and not is_list_like(categories):
            raise ValueError(f"categories must be a list of labels, such as ['no', 'yes'], not {categories!r}.")
        if isinstance(categories, set | frozenset):
            categories = sorted(categories, key=label_order)
        self.categories = None if categories is None else pd.Index(list(categories)).tolist()
        self.levels = pd.Index(self.categories or [])
        if not self.levels.is_unique:
            raise ValueError(f"categories must differ from each other, and not be {self.categories}.")

    def arguments(self) -> dict[str, Any]:
        return ({} if self.categories is None else {"categories": self.categories}) | super().arguments()

    def read(self, records: Records, column: Any) -> Floats:
        return records.codes(column, self.levels.tolist(), f"List every label with {type(self).__name__}(categories=).")

    def write(self, column: Any, y: Floats) -> dict[Hashable, Array]:
        return {column: decode(y, self.levels.to_numpy())}


class Categorical(Labels):
    """A column of labels, with a probability for each in each state. It also describes states that are misread.

    Parameters
    ----------
    categories : list of labels, optional
        In the order of the columns of `p`. By default those of a pandas categorical, or else those in the data, sorted.
        More than 12 amounts such as "5 mg" must be listed, since they are likely to be measurements.
    allowed : list of pairs (state, category), optional
        The only readings that each state can give. The other entries of `p` are 0.
    p : matrix (state, category) or formula, optional
        The probabilities, which are estimated unless you fix them. A formula makes them depend on covariates.
    shared : list of str, optional
        With `["p"]`, all states have the same probabilities. It cannot go with `allowed`.
    """

    scale = "nominal"
    roles = dict(p=PROBABILITY)

    def __init__(
        self,
        categories: Sequence[Any] | None = None,
        *,
        allowed: Sequence[Sequence[Any]] | None = None,
        p: Given = None,
        shared: Names = (),
    ) -> None:
        super().__init__(categories, p=p, shared=shared)
        if allowed is not None:
            allowed = list(allowed) if is_list_like(allowed) else [allowed]
            if not all(map(is_list_like, allowed)):
                raise ValueError(f"allowed must be a list of pairs (state, category), not {allowed!r}.")
        self.allowed = None if allowed is None else [tuple(pair) for pair in allowed]
        if self.allowed is not None and self.shared:
            raise ValueError("allowed cannot go with a shared p.")

    def arguments(self) -> dict[str, Any]:
        own = {"categories": self.categories, "allowed": self.allowed}
        return {name: value for name, value in own.items() if value is not None} | super().arguments()

    def learn(self, column: Hashable, prefix: str, context: BindingContext) -> Self:
        learned = copy.copy(self)
        p = self.fixed.get("p", (context.given or {}).get(f"{prefix}_p"))
        if self.categories is None and context.records is not None:
            learned.levels = levels(values := context.records.column(column))
            _require_labels(values, learned.levels)
        if self.categories is None and p is not None and set(learned.levels) <= set(range(np.shape(p)[-1])):
            learned.levels = pd.RangeIndex(np.shape(p)[-1])
        if not 1 <= len(learned.levels) <= MAX_CATEGORIES:
            raise DataError(
                f"Column {column!r} has {len(learned.levels):,} categories, and Categorical takes from 1 to "
                f"{MAX_CATEGORIES:,}. List them with categories=, or use a numeric emission."
            )
        return learned

    def coords(self, prefix: str) -> dict[str, Any]:
        return {f"{prefix}_category": self.levels}

    def features(self, y: Floats) -> Floats:
        common = np.argsort(-np.bincount(y[~np.isnan(y)].astype(int), minlength=len(self.levels)), kind="stable")[:12]
        return np.column_stack([y, np.where(np.isnan(y)[:, None], np.nan, y[:, None] == common)])

    def parameters(self, prefix: str, sample: Sample, context: BindingContext) -> dict[str, Parameter]:
        allowed = np.ones((len(context.states), len(self.levels)), dtype=bool)
        if self.allowed is not None:
            allowed = pair_mask(self.allowed, context.states, self.levels)
            if silent := context.states[context.emitting & ~allowed.any(axis=1)].tolist():
                raise ValueError(f"allowed leaves state {silent[0]!r} no category to emit.")
        allowed &= context.emitting[:, None]
        dims: tuple[str, ...] = (STATE, f"{prefix}_category")
        if self.shared:
            dims, allowed = dims[1:], allowed.any(axis=0)
        p: Parameter = Simplex.over(f"{prefix}_p", dims, allowed)
        return {"p": p.held_at(self.fixed["p"]) if "p" in self.fixed else p}

    def guess(self, sample: Sample) -> dict[str, Any]:
        codes = sample.y.astype(int)
        counts = np.array([np.bincount(codes, w, len(self.levels)) for w in sample.weights.T])
        counts += 0.1 * counts.mean(axis=1, keepdims=True) + 0.5
        return {"p": counts / counts.sum(axis=1, keepdims=True)}

    def location(self, parameters: dict[str, Floats]) -> tuple[str, Floats]:
        return "p", parameters["p"] @ np.arange(len(self.levels))

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        return safe_log(pt.where(pt.eq(y[..., None], np.arange(len(self.levels))), parameters["p"], 0).sum(axis=-1))

    def cdf(self, y: Tensor, **parameters: Tensor) -> Tensor:
        return (parameters["p"] * (np.arange(len(self.levels)) <= y[..., None])).sum(axis=-1)

    def draw(self, **parameters: Tensor) -> Tensor:
        cumulative = parameters["p"].cumsum(axis=-1)
        threshold = pm.Uniform.dist(0, cumulative[:, -1:])
        return (cumulative[:, :-1] <= threshold).sum(axis=-1)
