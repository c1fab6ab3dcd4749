"""The observed values one column at a time, each with the bins that suit its kind."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.binding.base import BoundModel, Observed

VALUE = "value"
_MOST_BINS = 50
_MOST_CATEGORIES = 20


@dataclass(frozen=True)
class Column:
    """Entry `part` of the values under `key`. It has evenly spaced `edges`, or `categories` by code if nominal.

    `smooth` says that it has a density, and `ranked` that a higher value or code means more. Codes that `categories`
    lacks share a last bin, "other".
    """

    name: Hashable
    key: Hashable
    part: int
    scale: str
    smooth: bool
    edges: Floats
    categories: Mapping[int, Any]
    ranked: bool = False

    def of(self, values: Mapping[Hashable, Floats]) -> Floats:
        y = values[self.key].reshape(len(values[self.key]), -1)[:, self.part]
        return (y - self.edges[0]) % (2 * np.pi) + self.edges[0] if self.scale == "circular" else y

    @property
    def n_bins(self) -> int:
        return len(self.edges) - 1

    @property
    def labels(self) -> list[str]:
        return [*map(str, self.categories.values()), "other"]

    def bins(self, y: Floats, split: int = 1) -> Ints:
        """Each value's bin, where every bin is `split` in so many. A value beyond them all gets the next number."""
        if self.scale == "nominal":
            lookup = np.full(max(self.categories) + 2, len(self.categories))
            lookup[list(self.categories)] = range(len(self.categories))
            return lookup[np.minimum(y, len(lookup) - 1).astype(int)]
        n = self.n_bins * split
        places = (y - self.edges[0]) / (self.edges[-1] - self.edges[0]) * n
        return np.where((places >= 0) & (y <= self.edges[-1]), np.minimum(places, n - 1), n).astype(np.int64)

    def shares(self, y: Floats, weights: Floats | None = None) -> Floats:
        """The share of the values, none of them missing, in each bin."""
        counts = np.bincount(self.bins(y), weights, self.n_bins + 1)
        return counts[:-1] / counts.sum()  # type: ignore[no-any-return]


def columns_of(bound: BoundModel, observed: Observed) -> list[Column]:
    """The emitted columns that have any value."""
    found = []
    for key in bound.emitted:
        table, scale = observed.values[key].reshape(observed.records.n_rows, -1), bound.scale(key)
        ranked, scale = scale in ("linear", "ordinal"), "nominal" if scale == "ordinal" else scale
        names = [key] if table.shape[1] == 1 else key if isinstance(key, tuple) else None
        for part, y in enumerate(table.T):
            if np.isnan(y).all():
                continue
            categories = _categories(bound, observed, key) if scale == "nominal" else {}
            edges = (
                np.arange(len(categories) + 2.0)
                if categories
                else _edges(y[~np.isnan(y)], scale, key in bound.discrete)
            )
            smooth = key in bound.continuous or (table.shape[1] > 1 and key not in bound.discrete)
            found.append(
                Column(names[part] if names else f"{key}[{part}]", key, part, scale, smooth, edges, categories, ranked)
            )
    return found


def _categories(bound: BoundModel, observed: Observed, key: Hashable) -> dict[int, Any]:
    """The commonest codes with their labels."""
    rows = np.flatnonzero(~np.isnan(observed.values[key]))
    codes, first, counts = np.unique(observed.values[key][rows], return_index=True, return_counts=True)
    kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES])
    labels = bound.columns({name: y[rows[first[kept]]] for name, y in observed.values.items()})[key]
    return dict(zip(codes[kept].astype(int).tolist(), labels.tolist(), strict=True))


def _edges(y: Floats, scale: str, discrete: bool) -> Floats:
    """Bins that cover all but far outliers, with a margin that does not cross zero."""
    n = int(np.clip(1.5 * np.sqrt(len(y)), 10, _MOST_BINS))
    if scale == "circular":
        return np.linspace(-np.pi, np.pi, n + 1) + (np.pi if y.min() >= 0 and y.max() > np.pi else 0)
    least, low, high, most = np.quantile(y, [0, 0.005, 0.995, 1])
    reach = (high - low) / 2 or np.inf
    low, high = max(least, low - reach), min(most, high + reach)
    margin = (high - low) / 12 or abs(high) / 2 or 1.0
    low, high = max(low - margin, 0 if least >= 0 else -np.inf), high + margin
    if not discrete:
        return np.linspace(low, high, n + 1)
    width = np.ceil((high - low + 1) / _MOST_BINS)
    return np.floor(low) - 0.5 + width * np.arange((np.floor(high) - np.floor(low)) // width + 2)  # type: ignore[no-any-return]
