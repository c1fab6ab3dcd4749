"""Reading a formula into its terms. The text is only ever matched against this grammar, never run."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from bayes_hmm.data.expressions import (
    FUNCTIONS,
    QUOTED,
    Scanner,
    adds_conditions,
    columns_of,
    compute,
    plain_function,
    read_call,
)

MAX_TERMS = 1000
_MOST_CHARACTERS, _MOST_STEPS = 100_000, 200_000
_WORD = r"[\w.]+"
_HELP = (
    "A formula may hold columns, +, :, *, C(x), I(x**2), poly(x, 2), s(x), s(x, period=24), s(x, by=group), "
    "offset(x), (1 | group), (1 + x | group), (1 | site/group), pi and "
    f"{', '.join(name for name in FUNCTIONS if name != 'I')}. Put an odd column name in `backticks`, and compute "
    "anything else as a column."
)
_SAVED_TERMS: ContextVar[int | None] = ContextVar("saved_terms", default=None)


@contextmanager
def relearning(n_terms: int) -> Iterator[None]:
    """Rebuild the designs of a saved fit whose widest has so many terms. What only guards a new fit is not asked."""
    token = _SAVED_TERMS.set(n_terms)
    try:
        yield
    finally:
        _SAVED_TERMS.reset(token)


def is_new_fit() -> bool:
    return _SAVED_TERMS.get() is None


def most_terms() -> int:
    return max(MAX_TERMS, _SAVED_TERMS.get() or 0)


@dataclass(frozen=True)
class Spline:
    """A penalised cubic spline of `column` with `df` basis functions, cyclic if it has a `period`.

    With `by`, it is how each level of that column departs from the common curve.
    """

    column: str
    df: int = 8
    period: float | None = None
    by: str | None = None


@dataclass(frozen=True)
class Factor:
    """A column, or a function of columns: `value` as it is, as categories, or as a polynomial of some `degree`."""

    written: str
    value: ast.expr = field(compare=False)
    columns: tuple[str, ...] = field(compare=False)
    categorical: bool = False
    degree: int | None = None
    raw: bool = False
    offset: bool = False

    @classmethod
    def of_column(cls, name: str) -> Factor:
        return cls(f"`{name}`", ast.Name(f"`{name}`"), (name,))

    @property
    def name(self) -> str:
        return self.written.strip("`")


@dataclass(frozen=True)
class Term:
    """A product of factors, times a number."""

    factors: tuple[Factor, ...]
    scale: float = 1.0

    @property
    def key(self) -> str:
        """The same for x:z and z:x."""
        return ":".join(sorted(factor.written for factor in self.factors))


type Grouping = tuple[str, ...]
"""Columns whose combined levels are the groups."""


@dataclass(frozen=True)
class Group:
    """Effects for each level of a grouping: an intercept, slopes, or both.

    Those of one state or move may be `correlated`. With a `tag`, so are all that share it, in any formula. Slopes
    turn about the mean of their term if there is an intercept, or if they are `about_mean`, and otherwise about 0.
    """

    grouping: Grouping
    intercept: bool = True
    slopes: tuple[Term, ...] = ()
    correlated: bool = True
    tag: str | None = None
    about_mean: bool = False


@dataclass(frozen=True)
class Formula:
    """A formula's plain terms by their keys, its splines and its group effects. There is always an intercept.

    `objections` are to spellings that have a meaning, though not the one that their writer is likely to intend.
    """

    terms: Mapping[str, Term] = field(hash=False)
    splines: tuple[Spline, ...]
    effects: tuple[Group, ...]
    columns: tuple[str, ...]
    categorical: frozenset[str]
    objections: tuple[str, ...] = ()

    @cached_property
    def factors(self) -> list[Factor]:
        """Those of the plain terms and of the groups' slopes."""
        terms = *self.terms.values(), *(slope for group in self.effects for slope in group.slopes)
        return [factor for term in terms for factor in term.factors]

    @cached_property
    def groupings(self) -> list[Grouping]:
        curves = [(spline.by,) for spline in self.splines if spline.by]
        return list(dict.fromkeys([*(group.grouping for group in self.effects), *curves]))

    @cached_property
    def groups(self) -> tuple[str, ...]:
        """The columns that say which group a row is in, and that no term reads. New data may bring new levels."""
        read = {name for factor in self.factors for name in factor.columns}
        return tuple(dict.fromkeys(name for grouping in self.groupings for name in grouping if name not in read))

    def __or__(self, other: Formula) -> Formula:
        splines, effects, columns = (
            tuple(dict.fromkeys(getattr(self, name) + getattr(other, name)))
            for name in ("splines", "effects", "columns")
        )
        terms = {**self.terms, **other.terms, **self.terms}
        return Formula(
            terms, splines, effects, columns, self.categorical | other.categorical, self.objections + other.objections
        )


type _Product = tuple[Factor | Spline | Group | float, ...]
type _Sum = dict[frozenset[Any], _Product]


class _Reader:
    """Wilkinson's operators, from the loosest to the tightest. The product of nothing is the intercept."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner, self._steps = scanner, 0
        self.objections: list[str] = []

    def _distinct(self, products: Iterable[_Product], before: _Sum | None = None) -> _Sum:
        """Every expansion goes through here, and stops as soon as it is too long."""
        kept = {} if before is None else before
        for product in products:
            kept.setdefault(frozenset(product), tuple(dict.fromkeys(product)))
            self._steps += 1 + len(product) // 4
            if len(kept) - (frozenset() in kept) > most_terms():
                raise ValueError(f"it expands to more than {most_terms():,} terms")
            if self._steps > _MOST_STEPS:
                raise ValueError("it repeats its terms too often")
        return kept

    def _crossed(self, left: _Sum, right: _Sum) -> _Sum:
        return self._distinct(a + b for a in left.values() for b in right.values())

    def sum(self, total: _Sum) -> _Sum:
        signs = self._scanner.take(r"[-+][-+\s]*") or "+"
        while signs:
            zero = bool(self._scanner.take(r"0(?![\w.])"))  # adding 0 is taking 1 away
            terms = self._distinct([()]) if zero else self._product()
            if (signs.count("-") + zero) % 2:
                for key in terms:
                    total.pop(key, None)
            else:
                self._distinct(terms.values(), total)
            signs = self._scanner.take(r"[-+][-+\s]*")
        return total

    def _product(self) -> _Sum:
        left = self._interaction()
        while symbol := self._scanner.take("[*/]|%in%"):
            right = self._interaction()
            if symbol == "*":
                left = self._distinct([*left.values(), *right.values(), *self._crossed(left, right).values()])
            else:
                outer, inner = (left, right) if symbol == "/" else (right, left)
                whole = self._distinct([tuple(part for product in outer.values() for part in product)])
                left = self._distinct(self._crossed(whole, inner).values(), outer)
        return left

    def _interaction(self) -> _Sum:
        left = self._power()
        while self._scanner.take(":"):
            left = self._crossed(left, self._power())
        return left

    def _power(self) -> _Sum:
        result = base = self._atom()
        if self._scanner.take(r"\*\*|\^"):
            order = int(self._scanner.need(r"[1-9]\d{0,5}(?![\w.])", "a whole number from 1"))
            if len(base) == 1:
                self.objections.append("** and ^ cross terms, as in (x + z)**2. For a power of x, write I(x**2).")
            for _ in range(order - 1):
                before, result = result, self._crossed(result, base)
                if list(result.values()) == list(before.values()):
                    break
        return result

    def _atom(self) -> _Sum:
        scanner = self._scanner
        if scanner.take(r"\("):
            with scanner.nested():
                inner = self.sum({frozenset(): ()} if scanner.closes_with_bar else {})
            if bars := scanner.take(r"\|\|?"):
                return self._group(inner, bars == "|")
            scanner.need(r"\)", ")")
            return inner
        if number := scanner.take(r"(?:\d+\.?\d*|\.\d+)(?![\w.])"):
            return self._distinct([() if number == "1" else (float(number),)])
        word = scanner.need(rf"{QUOTED}|(?=\.*\w){_WORD}", "a term")
        if word[0] != "`" and scanner.take(r"\("):
            call = read_call(scanner, word.removeprefix("np."))
            if adds_conditions(call):
                self.objections.append("Conditions cannot be added. Make them numbers first, as in 1 * (x > 0).")
            return self._distinct([(_function(call),)])
        return self._distinct([(Factor.of_column(word.strip("`")),)])

    def _group(self, effects: _Sum, correlated: bool) -> _Sum:
        """What follows the bar: columns joined by : or nested by /, perhaps after a tag and a second bar."""
        scanner, name = self._scanner, f"{QUOTED}|{_WORD}"
        tag = scanner.take(r"\w+\s*\|")[:-1].strip() or None
        groupings: list[Grouping] = [(scanner.need(name, "a column of groups").strip("`"),)]
        while symbol := scanner.take("[:/]"):
            outer = groupings.pop() if symbol == ":" else groupings[-1]
            groupings.append((*outer, scanner.need(name, "a column of groups").strip("`")))
        scanner.need(r"\)", ") after the columns of a group effect")
        products = [product for product in effects.values() if product]
        if not effects or any(not isinstance(part, Factor | float) for product in products for part in product):
            raise ValueError("before the bar of a group effect there must be 1 or plain terms. Splines take by=")
        slopes = tuple(map(_term, products))
        if any(factor.offset for slope in slopes for factor in slope.factors) or (tag and not correlated):
            raise ValueError("a group effect cannot hold offset(), or have both || and a tag")
        if any(len(set(grouping)) < len(grouping) for grouping in groupings):
            raise ValueError("a group effect names one column twice")
        intercept = frozenset() in effects
        correlated |= intercept and not slopes
        return self._distinct([(Group(grouping, intercept, slopes, correlated, tag),) for grouping in groupings])


def _options(call: ast.Call, names: tuple[str, ...], by_position: int, usage: str) -> dict[str, Any]:
    """What follows a call's first argument: numbers, which may be worked out, or True, False and None."""
    given = [*zip(names[:by_position], call.args[1:], strict=False), *((k.arg, k.value) for k in call.keywords)]
    options: dict[Any, Any] = dict(given)
    if not 1 <= len(call.args) <= 1 + by_position or len(options) < len(given) or not set(options) <= set(names):
        raise ValueError(usage)
    for name, node in options.items():
        if isinstance(node, ast.Constant) and not isinstance(node.value, str):
            options[name] = node.value
        elif any(isinstance(part, ast.Constant) and isinstance(part.value, str) for part in ast.walk(node)):
            raise ValueError(f"{name} must be a number, not text")
        elif columns_of(node):
            raise ValueError(f"{name} must be a number, not {ast.unparse(node)}")
        else:
            try:
                with np.errstate(all="ignore"):
                    options[name] = float(compute(node, {}))
            except TypeError:
                raise ValueError(f"{name} must be a number, not {ast.unparse(node)}") from None
    return options


def _function(call: ast.Call) -> Factor | Spline:
    name, written = ast.unparse(call.func), ast.unparse(call)
    if name == "offset":
        _options(call, (), 0, "offset() takes one value")
        if not (columns := columns_of(call.args[0])):
            raise ValueError("offset() needs a column")
        return Factor(written, ast.Call(ast.Name("I"), call.args, []), tuple(columns), offset=True)
    if name == "s":
        usage = "s() takes one column, df=, period= and by=, which names one column"
        plain = ast.Call(call.func, call.args, [keyword for keyword in call.keywords if keyword.arg != "by"])
        by = [keyword.value for keyword in call.keywords if keyword.arg == "by"]
        if len(by) > 1 or not all(isinstance(node, ast.Name) and columns_of(node) for node in by):
            raise ValueError(usage)
        options = _options(plain, ("df", "period"), 0, usage)
        if not isinstance(call.args[0], ast.Name) or not (columns := columns_of(call.args[0])):
            raise ValueError(usage)
        df, period = options.get("df", Spline.df), options.get("period")
        if df not in range(4, 101) or not (period is None or 0 < period < np.inf):
            raise ValueError("s() needs df from 4 to 100 and a positive period")
        return Spline(columns[0], int(df), period and float(period), columns_of(by[0])[0] if by else None)
    if name == "poly":
        options = _options(call, ("degree", "raw"), 2, "poly() takes one column, a degree and raw=")
        degree, raw = options.get("degree", 1), options.get("raw", False)
        if degree not in range(1, MAX_TERMS + 1) or raw not in (True, False):
            raise ValueError(f"poly() needs a whole degree from 1 to {MAX_TERMS:,}, and raw is True or False")
        return Factor(written, call.args[0], tuple(columns_of(call.args[0])), degree=int(degree), raw=bool(raw))
    if name == "C":
        _options(call, (), 0, "C() takes one column. To choose its first level, make it a pandas Categorical")
        return Factor(written, call.args[0], tuple(columns_of(call.args[0])), categorical=True)
    return Factor(written, call, tuple(columns_of(plain_function(call))))


def _read(text: str) -> Formula:
    if len(text) > _MOST_CHARACTERS:
        raise ValueError(f"it is longer than {_MOST_CHARACTERS:,} characters")
    scanner = Scanner(text)
    if not scanner.take("~"):
        raise ValueError("it must start with ~")
    intercept: _Sum = {frozenset(): ()}
    reader = _Reader(scanner)
    total = intercept if scanner.finished else reader.sum(intercept)
    if scanner.take(r"\|"):
        raise ValueError("a group effect stands in brackets, as in (1 | group)")
    if not scanner.finished:
        raise scanner.expected("+, : or *")
    if total.pop(frozenset(), None) is None:
        raise ValueError("the intercept cannot be removed")
    formula = _sorted_out(sorted(total.values(), key=lambda parts: sum(not isinstance(p, float) for p in parts)))
    if formula.terms and not formula.columns:
        raise ValueError("it names no column")
    return replace(formula, objections=tuple(reader.objections))


def _term(product: _Product) -> Term:
    if any(isinstance(part, Spline | Group) for part in product):
        raise ValueError("s() and group effects cannot be part of an interaction. Write s(x, by=g) or (1 + x | g)")
    factors = tuple(part for part in product if isinstance(part, Factor))
    if not factors or any(not f.columns and (f.categorical or f.degree) for f in factors):
        raise ValueError("a number stands where a column should. If that is a column's name, put it in backticks")
    if len(factors) > 1 and any(factor.offset for factor in factors):
        raise ValueError("offset() cannot be part of an interaction")
    return Term(factors, float(np.prod([part for part in product if isinstance(part, float)])))


def _sorted_out(products: list[_Product]) -> Formula:
    terms: dict[str, Term] = {}
    splines, effects, columns = [], [], []
    for product in products:
        match product:
            case [Group() as group]:
                effects.append(group)
                continue
            case [Spline(column, period=period, by=by) as spline]:
                splines += [replace(spline, by=None), spline]
                columns += [column, by] if by else [column]
                if period is not None:
                    continue
                product = (Factor.of_column(column),)  # the penalty leaves lines free
                effects += [Group((by,), False, (Term((Factor.of_column(column),)),), about_mean=True)] if by else []
        if terms.setdefault((term := _term(product)).key, term).scale != term.scale:
            raise ValueError(f"{term.key} is there twice, with different multipliers")
        columns += [name for factor in term.factors for name in factor.columns]
    formula = Formula(terms, tuple(dict.fromkeys(splines)), tuple(dict.fromkeys(effects)), (), frozenset())
    grouping = [name for group in effects for name in group.grouping]
    columns = [*grouping, *columns, *(name for factor in formula.factors for name in factor.columns)]
    categorical = frozenset(name for factor in formula.factors if factor.categorical for name in factor.columns)
    return replace(formula, columns=tuple(dict.fromkeys(columns)), categorical=categorical)


@cache
def _read_once(text: str) -> Formula:
    try:
        return _read(text)
    except ValueError as error:
        shown = text if len(text) <= 300 else f"{text[:300]}..."
        raise ValueError(f"Cannot use the formula {shown!r}: {error}. {_HELP}") from None


def read_formula(text: str) -> Formula:
    if not isinstance(text, str):
        raise TypeError(f"A formula is text that starts with ~, such as '~ x', not {text!r}.")
    return _read_once(text)
