"""The columns of a formula's plain terms: categories against their first level, polynomials, and their products."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Floats
from bayes_hmm.data.expressions import compute
from bayes_hmm.data.formulas import Factor, Term, is_new_fit, most_terms
from bayes_hmm.errors import DataError

type Table = Mapping[str, Any]


class _Coding:
    """One factor's columns. Its levels, or the recurrence of its orthogonal polynomials, come from the first table."""

    def __init__(self, factor: Factor, table: Table) -> None:
        self.factor = factor
        values = self._values(table)
        self.levels: pd.Index | None = None
        if factor.degree is None and (factor.categorical or isinstance(values, pd.Categorical)):
            self.levels = pd.Categorical(values).categories
        if is_new_fit() and self.levels is not None and len(self.levels) < 2:
            raise DataError(
                f"{factor.name} has the one level {self.levels[0]!r} in these data, so it can have no effect. "
                "Remove it from the formula, or check how the column was read and filtered."
            )
        if is_new_fit() and factor.degree and not factor.raw and len(np.unique(values)) <= factor.degree:
            raise DataError(f"{factor.name} needs more than {factor.degree} distinct values. Lower its degree.")
        self.width = (factor.degree or 1) if self.levels is None else len(self.levels)
        self._shifts: list[float] = []
        self._norms: list[float] = []

    def _values(self, table: Table) -> Any:
        try:
            values = compute(self.factor.value, table)
            if self.factor.degree is None and isinstance(values, pd.Categorical):
                return values
            return np.asarray(values, bool if self.factor.categorical and np.asarray(values).dtype == bool else float)
        except TypeError, ValueError, OverflowError:
            raise DataError(
                f"{self.factor.name} cannot be computed. A column of text, a categorical and a column inside C() can "
                "only be compared by == or !=, and numbers only with numbers. Compute it as a column of its own."
            ) from None

    def names(self, reduced: bool) -> list[str]:
        name, degree = self.factor.name, self.factor.degree
        if self.levels is not None:
            return (
                [f"{name}[T.{level}]" for level in self.levels[1:]]
                if reduced
                else [f"{name}[{x}]" for x in self.levels]
            )
        return [name] if degree is None else [f"{name}[{k + (not self.factor.raw)}]" for k in range(degree)]

    def __call__(self, table: Table, n_rows: int) -> Floats:
        """(columns, rows). A row whose level is unknown is NaN."""
        values, degree = self._values(table), self.factor.degree
        if self.levels is not None:
            categories = isinstance(values, pd.Categorical)
            codes = values.codes if categories else self.levels.get_indexer(np.broadcast_to(values, n_rows))
            return np.where(codes < 0, np.nan, codes == np.arange(self.width)[:, None])
        x = np.broadcast_to(values, n_rows)
        if degree is None:
            return x[None]
        return np.array([x**k for k in range(1, degree + 1)]) if self.factor.raw else self._orthonormal(x, degree)

    def _orthonormal(self, x: Floats, degree: int) -> Floats:
        """As R's poly, by the three-term recurrence."""
        basis, learning = np.ones((degree + 1, len(x))), not self._norms
        for k in range(degree + 1):
            if k > 0:
                basis[k] = (x - self._shifts[k - 1]) * basis[k - 1]
            if k > 1:
                basis[k] -= self._norms[k - 1] / self._norms[k - 2] * basis[k - 2]
            if learning:
                self._norms.append(np.sum(basis[k] ** 2))
                self._shifts.append(np.sum(x * basis[k] ** 2) / self._norms[k])
        return basis[1:] / np.sqrt(self._norms[1:])[:, None]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _Block:
    """A product of factors, each with whether it is reduced: without its first level."""

    parts: tuple[tuple[_Coding, bool], ...]
    scale: float

    @property
    def key(self) -> frozenset[tuple[_Coding, bool]]:
        return frozenset(self.parts)

    @property
    def names(self) -> list[str]:
        """The first factor varies fastest."""
        choices = itertools.product(*(coding.names(reduced) for coding, reduced in reversed(self.parts)))
        return [":".join(reversed(choice)) for choice in choices]


def _merged(blocks: Iterable[_Block]) -> list[_Block]:
    """Fewer blocks with the same span: one without a factor and one with it reduced make one with all its levels."""
    kept: dict[Any, _Block] = {}
    for block in sorted(blocks, key=lambda block: len(block.parts)):
        lacking = {key: part for part in block.parts if part[1] and (key := block.key - {part}) in kept}
        if not lacking:
            kept.setdefault(block.key, block)
            continue
        first = next(key for key in kept if key in lacking)
        parts = tuple((part[0], part[1] and part != lacking[first]) for part in block.parts)
        whole = replace(block, parts=parts, scale=block.scale * kept.pop(first).scale)
        kept = {block.key: block for block in _merged([*kept.values(), whole])}
    return list(kept.values())


class Columns:
    """Each term gets the columns that it spans and that no earlier term does, so none is redundant by construction.

    `names` labels the columns, and `sources` has the key of each one's term.
    """

    def __init__(self, terms: Iterable[Term], table: Table) -> None:
        self._codings: dict[Factor, _Coding] = {}
        spanned: set[Any] = {frozenset()}
        spans, count = {}, 0
        for term in sorted(terms, key=lambda term: len(term.factors)):
            self._codings |= {f: _Coding(f, table) for f in term.factors if f not in self._codings}
            codings = [self._codings[factor] for factor in term.factors]
            _check_count(math.prod(c.width if c.levels is None else max(c.width, 2) for c in codings) - 1, term)
            choices = itertools.product(*([(c, False)] if c.levels is None else [(c, True), None] for c in codings))
            blocks = (_Block(tuple(part for part in choice if part), term.scale) for choice in choices)
            spans[term.key] = [block for block in blocks if block.key not in spanned]
            spanned |= {block.key for block in spans[term.key]}
            count += sum(math.prod(c.width - reduced for c, reduced in block.parts) for block in spans[term.key])
            _check_count(count, term)
        sourced = [(key, block) for key, blocks in spans.items() for block in _merged(blocks)]
        self._blocks = [block for _, block in sourced]
        self.names = [name for block in self._blocks for name in block.names]
        self.sources = [key for key, block in sourced for _ in block.names]

    @property
    def has_categories(self) -> bool:
        return any(coding.levels is not None for coding in self._codings.values())

    def __call__(self, table: Table, n_rows: int) -> Floats:
        """(rows, columns)."""
        coded = {coding: coding(table, n_rows) for coding in self._codings.values()}
        products = [np.empty((0, n_rows))]
        for block in self._blocks:
            product = np.full((1, n_rows), block.scale)
            for coding, reduced in block.parts:
                product = (coded[coding][int(reduced) :, None] * product).reshape(-1, n_rows)
            products.append(product)
        return np.concatenate(products).T


def _check_count(count: int, term: Term) -> None:
    if count > most_terms():
        raise DataError(
            f"With {':'.join(factor.name for factor in term.factors)} the formula has at least {count:,} terms, and "
            f"the limit is {most_terms():,}. Use fewer categories or interactions, or a group effect, (1 | group)."
        )
