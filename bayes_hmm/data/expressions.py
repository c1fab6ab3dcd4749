"""The arithmetic inside a formula's functions: read into a tree, which is then walked.

Python's node classes hold the tree and print it. Python's own parser never sees the text, and nothing is compiled.
"""

import ast
import operator
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

FUNCTIONS: dict[str, Any] = {name: getattr(np, name) for name in ("log", "log1p", "exp", "sqrt", "abs", "sin", "cos")}
FUNCTIONS["I"] = lambda x: x
QUOTED = r"`[^`]+`"
_MOST_DEPTH, _MOST_PARTS = 30, 150
_WORDS = {"True": True, "False": False, "None": None}
_NUMBER = r"(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NAME = r"[^\W\d][\w.]*"
_SIGNS: dict[str, Any] = {
    "+": (ast.UAdd, lambda x: x * 1),
    "-": (ast.USub, lambda x: ~x if np.asarray(x).dtype == bool else -x),  # as in pandas; see `adds_conditions`
    "~": (ast.Invert, np.logical_not),
}
_OPERATORS: dict[str, Any] = {
    "==": (ast.Eq, operator.eq), "!=": (ast.NotEq, operator.ne), "<": (ast.Lt, operator.lt),
    "<=": (ast.LtE, operator.le), ">": (ast.Gt, operator.gt), ">=": (ast.GtE, operator.ge),
    "|": (ast.BitOr, operator.or_), "^": (ast.BitXor, operator.xor), "&": (ast.BitAnd, operator.and_),
    "+": (ast.Add, operator.add), "-": (ast.Sub, operator.sub), "*": (ast.Mult, operator.mul),
    "/": (ast.Div, operator.truediv), "//": (ast.FloorDiv, operator.floordiv), "%": (ast.Mod, operator.mod),
    "**": (ast.Pow, operator.pow),
}  # fmt: skip
_ACTIONS: dict[Any, Callable[..., Any]] = dict([*_SIGNS.values(), *_OPERATORS.values()])
_LOOSEST_FIRST = (r"\|", r"\^", "&", "[-+]", r"//|[*/%]")
_LOGICAL = (ast.BitOr, ast.BitXor, ast.BitAnd, ast.Invert)


class Scanner:
    """Text that is taken from the left, a pattern at a time."""

    def __init__(self, text: str) -> None:
        self._text, self._at, self._depth = text.strip(), 0, 0

    def take(self, pattern: str) -> str:
        """What comes next if it matches, and otherwise nothing."""
        found = re.compile(rf"({pattern})\s*").match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found[1] if found else ""

    def need(self, pattern: str, what: str) -> str:
        if found := self.take(pattern):
            return found
        raise self.expected(what)

    def expected(self, what: str) -> ValueError:
        place = repr(self._text[self._at : self._at + 20]) if not self.finished else "the end"
        return ValueError(f"expected {what} at {place}")

    @property
    def finished(self) -> bool:
        return self._at == len(self._text)

    @property
    def closes_with_bar(self) -> bool:
        """Whether a | comes before the bracket that has just been opened is closed, outside any inner ones."""
        depth = 0
        for token in re.compile(rf"{QUOTED}|'[^']*'|\"[^\"]*\"|[()|]").finditer(self._text, self._at):
            depth += (token[0] == "(") - (token[0] == ")")
            if depth < 0 or (token[0] == "|" and not depth):
                return not depth
        return False

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > _MOST_DEPTH:
            raise ValueError(f"it is nested more than {_MOST_DEPTH} deep")
        yield
        self._depth -= 1


def read_call(scanner: Scanner, function: str) -> ast.Call:
    """A call whose opening bracket has been taken. Its arguments are checked, and its name is left to the caller."""
    return _Reader(scanner).call(function)


class _Reader:
    """Operators bind as in Python."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner, self._parts = scanner, 0

    def call(self, function: str) -> ast.Call:
        call, scanner = ast.Call(ast.Name(function), [], []), self._scanner
        while not scanner.take(r"\)"):
            if name := scanner.take(r"\w+\s*=(?!=)"):
                call.keywords.append(ast.keyword(name[:-1].strip(), self._comparison()))
            elif call.keywords:
                raise scanner.expected("a named argument")
            else:
                call.args.append(self._comparison())
            if scanner.need("[,)]", "a comma or )") == ")":
                break
        return call

    def _comparison(self) -> ast.expr:
        with self._scanner.nested():
            left = self._operation(0)
            if symbol := self._scanner.take("[=!]=|[<>]=?"):
                return ast.Compare(left, [_OPERATORS[symbol][0]()], [self._operation(0)])
            return left

    def _operation(self, level: int) -> ast.expr:
        if level == len(_LOOSEST_FIRST):
            return self._signed()
        left = self._operation(level + 1)
        while symbol := self._scanner.take(_LOOSEST_FIRST[level]):
            left = ast.BinOp(left, _OPERATORS[symbol][0](), self._operation(level + 1))
        return left

    def _signed(self) -> ast.expr:
        self._parts += 1
        if self._parts > _MOST_PARTS:
            raise ValueError(f"one function holds more than {_MOST_PARTS} numbers and columns")
        if symbol := self._scanner.take("[-+~]"):
            with self._scanner.nested():
                return ast.UnaryOp(_SIGNS[symbol][0](), self._signed())
        base = self._atom()
        if self._scanner.take(r"\*\*"):
            with self._scanner.nested():
                return ast.BinOp(base, ast.Pow(), self._signed())
        return base

    def _atom(self) -> ast.expr:
        scanner = self._scanner
        if scanner.take(r"\("):
            inner = self._comparison()
            scanner.need(r"\)", ")")
            return inner
        if number := scanner.take(_NUMBER):
            if np.isinf(float(number)):
                raise ValueError(f"the number {number[:20]} is too large")
            return ast.Constant(int(number) if number.replace("_", "").isdecimal() else float(number))
        if label := scanner.take(r"'[^'\\]*'" + r'|"[^"\\]*"'):
            return ast.Constant(label[1:-1])
        if quoted := scanner.take(QUOTED):
            return ast.Name(quoted)
        name = unicodedata.normalize("NFKC", scanner.need(_NAME, "a column or a number")).removeprefix("np.")
        if scanner.take(r"\("):
            return plain_function(self.call(name))
        if "." in name or not name:
            raise ValueError(f"inside a function, the name {name!r} needs backticks")
        return ast.Constant(_WORDS[name]) if name in _WORDS else ast.Name(name)


def plain_function(call: ast.Call) -> ast.Call:
    """The call, if it is of a function from one column to another."""
    name = ast.unparse(call.func)
    if name in ("C", "poly", "s", "offset"):
        raise ValueError(f"{name}() cannot stand inside another function")
    if name not in FUNCTIONS:
        raise ValueError(f"{name}() is not a function that formulas know")
    if len(call.args) != 1 or call.keywords:
        raise ValueError(f"{name}() takes one value and no options")
    return call


def _is_condition(node: ast.expr) -> bool:
    return isinstance(node, ast.Compare) or isinstance(getattr(node, "op", None), _LOGICAL)


def operands(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.Call):
        return node.args
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def columns_of(node: ast.expr) -> list[str]:
    """The columns that an expression reads, the least nested first. One that cannot be computed is refused."""
    columns, queue = [], [(node, False)]
    for part, compared in queue:
        parts = operands(part)
        if isinstance(part, ast.Name) and part.id != "pi":
            columns.append(part.id.strip("`"))
        if isinstance(part, ast.Constant) and not compared and not isinstance(part.value, int | float):
            raise ValueError(f"{part.value!r} can only be compared with a column, as in I(sex == 'f')")
        if isinstance(getattr(part, "op", None), _LOGICAL) and not all(map(_is_condition, parts)):
            raise ValueError("&, |, ^ and ~ join conditions in brackets, as in I((x > 0) & (x < 5)). A power is x**2")
        queue += [(operand, isinstance(part, ast.Compare)) for operand in parts]
    return columns


def adds_conditions(node: ast.expr) -> bool:
    """Whether true and false meet in a sum or under a minus, which NumPy and pandas read as "or" and "not"."""
    signed = (part for part in ast.walk(node) if isinstance(getattr(part, "op", None), ast.Add | ast.Sub | ast.USub))
    return any(all(map(_is_true_or_false, operands(part))) for part in signed)  # type: ignore[arg-type]


def _is_true_or_false(node: ast.expr) -> bool:
    called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    keeps = called in ("I", "abs") or isinstance(getattr(node, "op", None), ast.Mult)
    return _is_condition(node) or (keeps and all(map(_is_true_or_false, operands(node))))


def labels_compared(node: ast.expr) -> Iterator[tuple[str, Any]]:
    """Each column that is compared with a constant, and that constant."""
    for sides in (operands(part) for part in ast.walk(node) if isinstance(part, ast.Compare)):
        for column, label in (sides, sides[::-1]):
            if isinstance(column, ast.Name) and column.id != "pi" and isinstance(label, ast.Constant):
                yield column.id.strip("`"), label.value


def uses_pi(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Name) and part.id == "pi" for part in ast.walk(node))


def compute(node: ast.expr, table: Mapping[str, Any]) -> Any:
    """An expression's value. Numbers are floats, so that no power of whole numbers can take long."""
    if isinstance(node, ast.Name):
        return np.float64(np.pi) if node.id == "pi" else table[node.id.strip("`")]
    if isinstance(node, ast.Constant):
        return np.float64(node.value)  # type: ignore[arg-type]
    if isinstance(node, ast.Compare):
        sides = (side.value if isinstance(side, ast.Constant) else compute(side, table) for side in operands(node))
        return _ACTIONS[type(node.ops[0])](*sides)
    action = FUNCTIONS[ast.unparse(node.func)] if isinstance(node, ast.Call) else _ACTIONS[type(node.op)]  # type: ignore[attr-defined]
    return action(*(compute(operand, table) for operand in operands(node)))
