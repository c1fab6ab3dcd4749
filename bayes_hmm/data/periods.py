"""The periods that formulas give to their columns."""

import ast
from collections.abc import Iterable, Iterator

import numpy as np

from bayes_hmm.data.expressions import columns_of, compute, operands
from bayes_hmm.data.formulas import Formula


def _turn(angle: ast.expr, column: str) -> float | None:
    """By how much the column must rise to add 2 pi to an angle that is linear in it alone."""
    if set(columns_of(angle)) != {column}:
        return None
    with np.errstate(all="ignore"):
        slopes = np.diff(compute(angle, {column: np.array([1.0, 2.0, 3.0])}) * 1.0)
    return (
        float(f"{2 * np.pi / abs(slopes[0]):.12g}") if slopes[0] and np.isclose(slopes[0], slopes[1], atol=0) else None
    )


def _uses(node: ast.expr, column: str) -> Iterator[float | None]:
    """The period of each place where an expression reads the column, or None if it has none."""
    wave = isinstance(node, ast.Call) and ast.unparse(node.func) in ("sin", "cos")
    if wave and (turn := _turn(operands(node)[0], column)):
        yield turn
    elif isinstance(node, ast.Name):
        yield from [None] * (column in columns_of(node))
    else:
        for operand in operands(node):
            yield from _uses(operand, column)


def periods_of(column: str, formulas: Iterable[Formula]) -> list[float | None]:
    """For each use of a column, the period of its cyclic spline, sine or cosine, and None for any other use."""
    found: list[float | None] = []
    for formula in formulas:
        found += [spline.period for spline in formula.splines if spline.column == column]
        found += [use for f in formula.factors for use in _uses(f.value, column)]
    return found


def common_period(periods: Iterable[float | None]) -> float | None:
    """The shortest multiple of the longest period, up to 12 times it, after which all of them repeat."""
    if not len(lengths := np.array([period for period in periods if period])):
        return None
    turns = (multiples := lengths.max() * np.arange(1, 13))[:, None] / lengths
    whole = np.isclose(turns, np.rint(turns), rtol=1e-6, atol=0).all(axis=1)
    return float(multiples[whole.argmax()]) if whole.any() else None
