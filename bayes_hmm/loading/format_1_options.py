"""The options of format 1, which took some spellings that are now refused, and ignored some values."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.data.formulas import read_formula
from bayes_hmm.data.labels import locate, pair_mask
from bayes_hmm.parameters.options import names_of_numbers
from bayes_hmm.parameters.priors import Prior

type Options = dict[str, Any]


def _plain(value: Any) -> Any:
    """True was 1, and text among numbers was read as a number."""
    return float(value) if isinstance(value, bool | str) else list(map(_plain, value)) if type(value) is list else value


def _model(options: Options) -> Options:
    given = options["states"]
    states = pd.RangeIndex(int(given)) if isinstance(given, int) else pd.Index(list(given))
    options["states"] = int(given) if isinstance(given, int) else given if isinstance(given, tuple) else list(given)

    def named(labels: Any) -> list[Any]:
        return labels if _are_states(labels, states) else states[locate(list(labels), states)].tolist()  # type: ignore[no-any-return]

    if isinstance(options.get("allowed"), Mapping):
        options["allowed"] = list(options["allowed"])
    if isinstance(moves := options.get("transitions"), Mapping):  # a tuple of pairs with "~ 1" tied nothing
        options["transitions"] = {k: f for k, f in moves.items() if read_formula(f).columns or type(k[0]) is not tuple}
    if "exact" in options:
        options["exact"] = named(options["exact"])
    if "codes" in options:
        options["codes"] = {code: named(members) for code, members in options["codes"].items()}
    if isinstance(options.get("initial"), list):
        options["initial"] = _plain(options["initial"])
    for name in {"unit", "step"} & set(options):
        if isinstance(length := options[name], bool) or (isinstance(length, str) and length.isdecimal()):
            options[name] = 1 if length is True else pd.Timedelta(length)
    if isinstance(options.get("dwell"), Mapping | list | tuple):
        options["dwell"] = _used_laws(options["dwell"], options.get("allowed"), states)
    return options


def _are_states(labels: Any, states: pd.Index) -> bool:
    return isinstance(labels, list | tuple) and not (states.dtype != bool and bool in map(type, labels))


def _used_laws(dwell: Any, allowed: Any, states: pd.Index) -> Any:
    """A state with no way out had its distribution ignored, and of two distributions for one state the later held."""
    moves = ~np.eye(len(states), dtype=bool) & (True if allowed is None else pair_mask(allowed, states, states))
    left = moves.any(axis=1)
    if not isinstance(dwell, Mapping):
        return type(dwell)(law if leaves else None for law, leaves in zip(dwell, left, strict=True))
    last = dict(zip(locate(list(dwell), states).tolist(), dwell, strict=True))
    return {label: law for label, law in dwell.items() if label in [last[k] for k in last if left[k]]}


def _binomial(options: Options) -> Options:
    return options | {"n": 1} if options["n"] is True else options


def _prior(options: Options) -> Options:
    names = names_of_numbers(options["family"])
    return options | {"numbers": {name: _plain(v) for name, v in options["numbers"].items() if name in names}}


_TIDIED: dict[str, Callable[[Options], Options]] = {
    **dict.fromkeys(("HMM", "HSMM", "CTHMM"), _model),
    "Binomial": _binomial,
    "Prior": _prior,
}


def _made(kind: Any, tidied: Callable[[Options], Options], /, **options: Any) -> Any:
    return kind(**tidied(options))


def upgrading(classes: Mapping[str, Any]) -> dict[str, Any]:
    """For each class by its stored name, what makes it from the options that format 1 stored."""
    classes = {"Prior": Prior, **classes}
    return classes | {name: partial(_made, classes[name], _TIDIED[name]) for name in _TIDIED if name in classes}
