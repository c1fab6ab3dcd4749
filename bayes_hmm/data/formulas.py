"""Reading a formula. Formula libraries evaluate Python, so only columns and the terms listed here get through."""

import ast
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

FUNCTIONS: dict[str, Any] = {name: getattr(np, name) for name in ("log", "log1p", "exp", "sqrt", "abs", "sin", "cos")}
CONSTANTS = {"pi": np.pi}
_LIBRARY_FUNCTIONS = ("C", "I", "poly")
_SYNTAX = (
    ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Name, ast.Constant, ast.keyword,
    ast.Load, ast.operator, ast.unaryop, ast.cmpop,
)  # fmt: skip
_GROUP = re.compile(r"\(\s*1\s*\|\s*(?:`([^`]+)`|([\w.]+))\s*\)")
_HELP = (
    "A formula may hold columns, +, :, *, C(x), I(x**2), poly(x, 2), s(x), s(x, period=24), (1 | group), pi and "
    f"{', '.join(FUNCTIONS)}. Put an odd column name in `backticks`, and compute anything else as a column."
)


@dataclass(frozen=True)
class Spline:
    """A penalised cubic spline of `column` with `df` basis functions, cyclic if it has a `period`."""

    column: str
    df: int = 8
    period: float | None = None


@dataclass(frozen=True)
class Formula:
    """A formula's plain terms, splines and grouping columns. There is always an intercept."""

    terms: tuple[str, ...]
    splines: tuple[Spline, ...]
    groups: tuple[str, ...]
    columns: tuple[str, ...]
    categorical: frozenset[str]

    def __or__(self, other: "Formula") -> "Formula":
        terms, splines, groups, columns = (
            tuple(dict.fromkeys(getattr(self, name) + getattr(other, name)))
            for name in ("terms", "splines", "groups", "columns")
        )
        return Formula(terms, splines, groups, columns, self.categorical | other.categorical)


def _expression(text: str) -> tuple[Any, dict[str, str]]:
    """A factor's checked syntax tree, and the column that each name in it stands for."""
    quoted: dict[str, str] = {}

    def stand_in(found: re.Match[str]) -> str:
        quoted[name := f"quoted_column_{len(quoted)}"] = found[1]
        return name

    tree = ast.parse(re.sub(r"`([^`]+)`", stand_in, text), mode="eval")
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    listed = (*FUNCTIONS, *_LIBRARY_FUNCTIONS, "s")
    if any(getattr(f, "id", None) not in listed for f in called) or not all(
        isinstance(node, _SYNTAX) for node in ast.walk(tree)
    ):
        raise ValueError(f"{text!r} is not a term that formulas know")
    names = [n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n not in called and n.id not in CONSTANTS]
    return tree.body, {name: quoted.get(name, name) for name in names}


def _spline(call: Any, names: dict[str, str]) -> Spline:
    options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    if len(call.args) != 1 or not isinstance(call.args[0], ast.Name) or set(options) - {"df", "period"}:
        raise ValueError("s() takes one column, df= and period=")
    spline = Spline(names[call.args[0].id], **options)  # type: ignore[arg-type]
    if spline.df not in range(4, 101) or (spline.period is not None and not spline.period > 0):
        raise ValueError("s() needs df from 4 to 100 and a positive period")
    return spline


def _read(text: str) -> Formula:
    import formulaic  # slow to import, and most models have no formula

    if not text.lstrip().startswith("~"):
        raise ValueError("it must start with ~")
    groups = tuple(quoted or plain for quoted, plain in _GROUP.findall(text))
    plain = re.sub(r"\bnp\.", "", _GROUP.sub("1", text))
    if "|" in re.sub(r"`[^`]*`", "", plain):
        raise ValueError("the only group effect is (1 | group)")
    parsed = list(formulaic.Formula(plain))
    if "1" not in parsed:
        raise ValueError("the intercept cannot be removed")
    terms, splines, columns, categorical = [], [], list(groups), set()
    for term in (term for term in parsed if term != "1"):
        factors = []
        for factor in term.factors:
            lookup = factor.eval_method.value == "lookup"
            written = f"`{factor.expr}`" if lookup else factor.expr
            node, names = _expression(written)
            columns += names.values()
            function = ast.unparse(node.func) if isinstance(node, ast.Call) else None
            if function == "s" and len(term.factors) > 1:
                raise ValueError("s() cannot be part of an interaction")
            if function == "s":
                splines.append(spline := _spline(node, names))
                written = f"`{spline.column}`" if spline.period is None else ""  # the penalty leaves lines free
            elif function == "C":
                categorical |= set(names.values())
            factors.append(written)
        terms += [":".join(factors)] if all(factors) else []
    return Formula(
        tuple(dict.fromkeys(terms)),
        tuple(splines),
        groups,
        tuple(dict.fromkeys(columns)),
        frozenset(categorical),
    )


@cache
def read_formula(text: str) -> Formula:
    from formulaic.errors import FormulaicError

    try:
        return _read(text)
    except (ValueError, SyntaxError, FormulaicError) as error:
        raise ValueError(f"Cannot use the formula {text!r}: {str(error).splitlines()[0]}. {_HELP}") from None
