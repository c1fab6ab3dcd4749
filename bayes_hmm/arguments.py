"""What each public argument accepts. Anything else is refused by name, with the accepted forms, before work starts."""

import datetime
import inspect
import os
import reprlib
from annotationlib import Format
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np

PACKAGE = (os.path.dirname(__file__) + os.sep,)
"""For a warning's `skip_file_prefixes`, so that it points at the caller's line."""
_brief = reprlib.Repr(maxstring=60, maxother=60, maxlist=8, maxtuple=8)


def brief(value: Any) -> str:
    """A value as a message shows it: short, and on one line."""
    if isinstance(getattr(value, "shape", None), tuple) and value.shape:
        return f"{type(value).__name__} of shape {value.shape}"
    return " ".join(_brief.repr(value).split())


@dataclass(frozen=True)
class Rule:
    """The `forms` that an argument takes, in words, and the test for them. `a | b` takes either."""

    forms: str
    holds: Callable[[Any], Any]

    def __or__(self, other: Rule) -> Rule:
        return Rule(f"{self.forms}, or {other.forms}", lambda value: self.holds(value) or other.holds(value))

    def check(self, name: str, value: Any) -> None:
        if not self.holds(value):
            raise ValueError(f"{name} must be {self.forms}, not {brief(value)}.")


def is_number(value: Any) -> bool:
    """True is not a number here, and nor is a `timedelta64`, although Python and NumPy count them."""
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool | np.timedelta64)


def is_count(value: Any, least: int = 1) -> bool:
    return is_number(value) and isinstance(value, int | np.integer) and bool(value >= least)


def is_list(value: Any) -> bool:
    """Whether a value is a collection of items, as text, a dict and a data frame are not."""
    whole = isinstance(value, str | bytes | Mapping) or hasattr(type(value), "columns")
    return isinstance(value, Iterable) and isinstance(value, Sized) and not whole and getattr(value, "ndim", 1) > 0


def is_label(value: Any) -> bool:
    """Whether a value can name a column, a state or a sequence."""
    if isinstance(value, tuple):
        return all(map(is_label, value))
    if getattr(value, "shape", None) == () and hasattr(value, "__array__"):
        value = np.asarray(value)[()]
    named = isinstance(value, Hashable) and not callable(value) and type(value) is not object
    return named and value is not None and value == value


def instance(forms: str, *kinds: type) -> Rule:
    return Rule(forms, lambda value: isinstance(value, kinds))


def one_of(*choices: str) -> Rule:
    forms = f"one of {', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
    return Rule(forms, lambda value: isinstance(value, str) and value in choices)


def whole(least: int, most: int) -> Rule:
    """A whole number in a range, which may be typed as 12.0."""
    forms = f"a whole number from {least:,} to {most:,}"
    return Rule(forms, lambda value: is_number(value) and least <= value <= most and value % 1 == 0)


def list_of(forms: str, item: Callable[[Any], Any], least: int = 1) -> Rule:
    return Rule(forms, lambda value: is_list(value) and len(value) >= least and all(map(item, value)))


def dict_of(forms: str, key: Callable[[Any], Any], item: Callable[[Any], Any]) -> Rule:
    return Rule(forms, lambda value: isinstance(value, Mapping) and all(key(k) and item(v) for k, v in value.items()))


def numbers(forms: str, within: Callable[[Any], Any], kinds: str = "iuf") -> Rule:
    """One finite number or a list of them, all `within` a range."""

    def holds(value: Any) -> bool:
        if isinstance(value, list | tuple) and not all(np.isscalar(item) or np.ndim(item) == 0 for item in value):
            return False
        array = np.asarray(value)
        numeric = array.dtype.kind in kinds and array.ndim <= 1 and array.size > 0
        return numeric and bool(np.all(np.isfinite(array) & within(array)))

    return Rule(forms, holds)


def array_of(forms: str, kinds: str = "iuf") -> Rule:
    """An array, or lists that make one, with at least one axis."""

    def holds(value: Any) -> bool:
        try:
            array = np.asarray(value)
        except ValueError:  # rows of different lengths
            return False
        return array.ndim > 0 and array.dtype.kind in kinds

    return Rule(forms, holds)


def _is_seed(value: Any) -> bool:
    sources = np.random.Generator, np.random.SeedSequence, np.random.BitGenerator
    whole_numbers = list(value) if is_list(value) else [value]
    return value is None or isinstance(value, sources) or all(is_count(n, 0) for n in whole_numbers or [None])


def _is_table(value: Any) -> bool:
    return is_list(value) or isinstance(value, Mapping) or hasattr(type(value), "columns")


def _is_axes(value: Any) -> bool:
    return all(map(_is_axes, value)) if is_list(value) else hasattr(value, "get_figure") and hasattr(value, "plot")


COUNT = Rule("a whole number from 1", is_count)
POSITIVE_NUMBER = Rule("a number above 0", lambda value: is_number(value) and 0 < value < np.inf)
SHARE = Rule("a number between 0 and 1", lambda value: is_number(value) and 0 < value < 1)
FLAG = instance("True or False", bool, np.bool_)
PARAMETER = instance("the name of a parameter", str)
NAMES = PARAMETER | list_of("a list of such names", PARAMETER.holds)
COLUMN = Rule("the name of one column", lambda value: is_label(value) and not FLAG.holds(value))
COLUMNS = COLUMN | Rule(
    "a list of distinct columns",
    lambda value: isinstance(value, list) and all(map(COLUMN.holds, value)) and 0 < len(value) == len(set(value)),
)
LABELS = Rule("a label", is_label) | list_of("a list of labels", is_label)
LENGTH_OF_TIME = instance("a length of time such as 'days' or '30s'", str, datetime.timedelta, np.timedelta64)
TABLE = Rule("a data frame, a dict of columns or an array", _is_table)
TIMES = numbers("a number from 0 or a list of such numbers", lambda times: times >= 0)
FIT_OPTIONS = ("draws", "chains", "tune", "target_accept", "starts")

SHARED: dict[str, Rule] = {
    **dict.fromkeys(("draws", "chains", "tune", "starts", "replicates"), COUNT),
    **dict.fromkeys(("ci_prob", "target_accept"), SHARE),
    **dict.fromkeys(("data", "like", "future"), TABLE),
    "random_seed": Rule("a whole number from 0 or a NumPy Generator", _is_seed),
    "progressbar": Rule(FLAG.forms, lambda value: value is None or FLAG.holds(value)),
    "var_names": NAMES,
    "ax": Rule("a Matplotlib Axes", lambda value: _is_axes(value) and not is_list(value)),
    "axes": Rule("Matplotlib Axes, one for each panel", _is_axes),
    "executor": Rule("a concurrent.futures.Executor", lambda e: hasattr(e, "submit") and not isinstance(e, type)),
    "checkpoint": Rule(
        "the path of a folder", lambda path: isinstance(path, str | os.PathLike) and path and not os.path.isfile(path)
    ),
}
"""The rules of the arguments that mean the same wherever they appear."""


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put an argument's name before the refusal of a reader that sees only its value."""
    try:
        yield
    except (ValueError, TypeError) as error:
        error.args = (f"{name}: {error}",)
        raise


def check_fit_options(name: str, options: Any) -> dict[str, Any]:
    """A copy of the options that a longer job hands to each of its fits."""
    instance(f"a dict with any of {list(FIT_OPTIONS)}", Mapping).check(name, options)
    for key, value in options.items():
        if key not in FIT_OPTIONS:
            raise ValueError(f"{name} can hold {list(FIT_OPTIONS)}, but not {key!r}.")
        if value is not None or key != "starts":
            SHARED[key].check(f"{key} in {name}", value)
    return dict(options)


def checked[F: Callable[..., Any]](**own: Rule) -> Callable[[F], F]:
    """Hold a function's arguments to its `own` rules, or else to those `SHARED` under their names.

    None passes where it is the default, or where the annotation allows it.
    """

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        parameters = [p for p in signature.parameters.values() if p.name != "self"]
        rules = {p.name: rule for p in parameters if (rule := own.get(p.name, SHARED.get(p.name)))}
        optional = {p.name for p in parameters if p.default is None or str(p.annotation).endswith("| None")}
        usage = signature.replace(
            parameters=[p.replace(annotation=p.empty) for p in parameters], return_annotation=signature.empty
        )

        @wraps(function)
        def call(*args: Any, **keywords: Any) -> Any:
            try:
                given = signature.bind(*args, **keywords).arguments
            except TypeError as error:
                name = type(args[0]).__name__ if function.__name__ == "__init__" else function.__name__
                raise TypeError(f"{name}: {error}. Call it as {name}{usage}.") from None
            for name, value in given.items():
                if name in rules and not (value is None and name in optional):
                    rules[name].check(name, value)
            return function(*args, **keywords)

        call.rules = rules  # type: ignore[attr-defined]
        return call

    return decorate


def checked_init[C: type](kind: C) -> C:
    """`checked` for the `__init__` that a dataclass is given."""
    kind.__init__ = checked()(kind.__init__)  # type: ignore[misc]
    return kind
