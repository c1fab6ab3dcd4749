"""The gaps between rows, cut into steps within which rates change little and do not jump."""

import ast
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.data.expressions import columns_of, operands
from bayes_hmm.data.formulas import Formula
from bayes_hmm.data.weights import repeated
from bayes_hmm.errors import DataError

MAX_STEPS = 5_000_000
INSIDE = 1e-10
"""The share of a step by which a point is moved off its edge, to see the value on that side of a jump."""
_HALVINGS = 46


@dataclass(frozen=True)
class Mesh:
    """Step i lies in the gap after `row[i]`, from `begin[i]` to `end[i]` after that row's time. Steps are in order."""

    row: Ints
    begin: Floats
    end: Floats

    @classmethod
    def of(cls, rows: Ints, gaps: Floats) -> Self:
        """One step for each gap."""
        return cls(rows, np.zeros(len(rows)), gaps)

    def __len__(self) -> int:
        return len(self.row)

    @property
    def length(self) -> Floats:
        return self.end - self.begin

    def at(self, share: Any) -> Floats:
        """The point that lies this share of the way through each step."""
        return np.where(share == 1, self.end, self.begin + share * self.length)

    def take(self, steps: Any) -> Self:
        return type(self)(self.row[steps], self.begin[steps], self.end[steps])

    def split(self, counts: Any) -> Self:
        """Each step in so many equal parts."""
        counts = np.broadcast_to(np.maximum(np.ceil(counts), 1), len(self))
        if not counts.sum() <= MAX_STEPS:
            raise DataError(
                f"To follow the clocks, the gaps between rows would be cut into more than {MAX_STEPS:,} steps. Check "
                "the clocks' rates, or hold a quick one still with a rate of 0, as in clocks={'hour': 0}."
            )
        counts = counts.astype(np.int64)
        step, number = repeated(counts)
        parts, whole = self.take(step), counts[step]
        return type(self)(parts.row, parts.at(number / whole), parts.at((number + 1) / whole))

    def cut(self, rows: Ints, offsets: Floats) -> Self:
        """With further edges. One beyond the end of a row's steps lengthens them.

        Of two edges that differ only by rounding, the later stays.
        """
        edges = np.unique(np.append(self.row, rows) + 1j * np.append(self.end, offsets))
        apart = np.diff(edges, append=-1)
        edges = edges[(edges.imag > 0) & ~((apart.real == 0) & (apart.imag <= INSIDE * edges.imag))]
        row, end = edges.real.astype(np.int64), edges.imag.copy()
        return type(self)(row, np.where(np.diff(row, prepend=-1) == 0, np.roll(end, 1), 0.0), end)

    def cut_at_changes(self, level: Callable[[Ints, Floats], Floats]) -> Self:
        """With an edge wherever `level(rows, offsets)` changes. It must not come back to a value within one step."""
        rows, offsets, left = [], [], type(self)(self.row, self.at(INSIDE), self.at(1 - INSIDE))
        while len(left := left.take(level(left.row, left.begin) != level(left.row, left.end))):
            first, low, high = level(left.row, left.begin), left.begin, left.end
            for _ in range(_HALVINGS):
                same = level(left.row, middle := (low + high) / 2) == first
                low, high = np.where(same, middle, low), np.where(same, high, middle)
            rows.append(left.row)
            offsets.append(high)
            left = type(self)(left.row, high + INSIDE * (left.end - high), left.end)
        return self.cut(np.concatenate(rows), np.concatenate(offsets)) if rows else self


def _reads(node: ast.expr, clocks: Collection[str]) -> bool:
    return any(isinstance(part, ast.Name) and part.id.strip("`") in clocks for part in ast.walk(node))


def _levels(node: ast.expr, clocks: Collection[str]) -> Iterator[ast.expr]:
    if not _reads(node, clocks):
        return
    for operand in (parts := operands(node)):
        yield from _levels(operand, clocks)
    if isinstance(node, ast.Compare):
        yield node
    elif isinstance(getattr(node, "op", None), ast.FloorDiv | ast.Mod):
        yield ast.BinOp(parts[0], ast.FloorDiv(), parts[1])
    elif isinstance(node, ast.Call) and ast.unparse(node.func) == "abs":
        yield ast.Compare(parts[0], [ast.Gt()], [ast.Constant(0)])


def levels(formula: Formula, clocks: Collection[str]) -> list[ast.expr]:
    """Expressions that change their value just where a term jumps or bends as the clocks run, the innermost first."""
    found = (level for f in formula.factors for level in _levels(f.value, clocks))
    return list({ast.unparse(level): level for level in found}.values())


def _glides(node: ast.expr, clocks: Collection[str]) -> bool:
    if isinstance(node, ast.Compare) or isinstance(getattr(node, "op", None), ast.FloorDiv):
        return False
    if isinstance(node, ast.Name):
        return any(name in clocks for name in columns_of(node))
    return any(_glides(operand, clocks) for operand in operands(node))


def glides(formula: Formula, clocks: Collection[str]) -> bool:
    """Whether any term changes gradually as the clocks run, and not by jumps alone."""
    return any(s.column in clocks for s in formula.splines) or any(_glides(f.value, clocks) for f in formula.factors)
