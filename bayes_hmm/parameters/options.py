"""Options that several parts share and that take more than a rule to check: priors, and units of time."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayes_hmm.arguments import LENGTH_OF_TIME, PARAMETER, brief, dict_of, is_number, naming, one_of
from bayes_hmm.arrays import FROM_STATE, STATE, TO_STATE
from bayes_hmm.data.times import duration
from bayes_hmm.parameters.labelled import aligned, as_dict, has_labels, nested, outline
from bayes_hmm.parameters.priors import FAMILIES, Prior

_PRIORS = dict_of("a dict from parameter names to priors", PARAMETER.holds, lambda _: True)
_NUMBERS = {"Sparse": ["concentration"], "Sticky": ["leave", "stay", "to"], "Dirichlet": ["a"], "LKJ": ["eta"]}


def check_unit(unit: Any) -> None:
    if not is_number(unit):  # `duration` says why a bare number will not do
        LENGTH_OF_TIME.check("unit", unit)
    with naming("unit"):
        if not str(unit).strip() or not duration(unit) > pd.Timedelta(0):
            raise ValueError(f"{unit!r} is not a positive length of time.")


def parameters_of(function: Any) -> dict[str, bool]:
    """A function's named parameters, and whether each is required."""
    taken = inspect.signature(function).parameters.values()
    return {p.name: p.default is p.empty for p in taken if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def read_priors(priors: Any, states: pd.Index | None) -> dict[str, Prior]:
    """Numbers that are labelled are put in the order of the `states`. With no states, they must have no labels."""
    _PRIORS.check("priors", priors := {} if priors is None else as_dict("priors", priors))
    return {name: _read(f"priors[{name!r}]", prior, states) for name, prior in priors.items()}


def names_of_numbers(family: str) -> list[str]:
    one_of(*sorted(FAMILIES)).check("family", family)
    return _NUMBERS.get(family) or list(parameters_of(getattr(pm, family).dist))


def _check_family(prior: Prior) -> None:
    """PyMC would take a number under an unknown name, and ignore it."""
    if prior.custom is not None:
        if not prior.custom.dtype.startswith("float"):
            raise ValueError(f"A prior must be a continuous distribution, and {prior.family} is not.")
        return
    names, given = names_of_numbers(prior.family), set(prior.numbers)
    if not given <= set(names) or (prior.family in _NUMBERS and given != set(names)):
        raise ValueError(f"The numbers of a {prior.family} must be a dict by {names}, not {brief(prior.numbers)}.")


def _read(name: str, given: Any, states: pd.Index | None) -> Prior:
    with naming(name):
        _check_family(prior := Prior.of(given))

    def own(numbers: Any) -> Any:
        if not has_labels(plain := nested(name, numbers)):
            return numbers.copy() if isinstance(numbers, np.ndarray) else plain if np.ndim(numbers) else numbers
        dims = () if states is None else (STATE,) if len(outline(plain)) == 1 else (FROM_STATE, TO_STATE)
        if np.isnan(array := aligned(name, plain, dict.fromkeys(dims, states))).any():
            raise ValueError(f"{name} must have a number for every state.")
        return array

    numbers = {key: own(value) for key, value in prior.numbers.items()}
    return replace(prior, numbers=numbers, lower=own(prior.lower), upper=own(prior.upper))
