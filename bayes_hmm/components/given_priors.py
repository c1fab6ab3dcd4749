"""The `priors=` of a model or of a dwell law, checked and copied."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arguments import PARAMETER, dict_of, naming
from bayes_hmm.arrays import FROM_STATE, STATE, TO_STATE
from bayes_hmm.components.labelled import aligned, as_dict, has_labels, nested, outline
from bayes_hmm.components.priors import Prior

_PRIORS = dict_of("a dict from parameter names to priors", PARAMETER.holds, lambda _: True)


def read_priors(priors: Any, states: pd.Index | None) -> dict[str, Prior]:
    """Numbers that are labelled are put in the order of the `states`. With no states, they must have no labels."""
    _PRIORS.check("priors", priors := {} if priors is None else as_dict("priors", priors))
    return {name: _read(f"priors[{name!r}]", prior, states) for name, prior in priors.items()}


def _read(name: str, given: Any, states: pd.Index | None) -> Prior:
    with naming(name):
        prior = Prior.of(given)

    def own(numbers: Any) -> Any:
        if not has_labels(plain := nested(name, numbers)):
            return numbers.copy() if isinstance(numbers, np.ndarray) else plain if np.ndim(numbers) else numbers
        dims = () if states is None else (STATE,) if len(outline(plain)) == 1 else (FROM_STATE, TO_STATE)
        if np.isnan(array := aligned(name, plain, dict.fromkeys(dims, states))).any():
            raise ValueError(f"{name} must have a number for every state.")
        return array

    numbers = {key: own(value) for key, value in prior.numbers.items()}
    return replace(prior, numbers=numbers, lower=own(prior.lower), upper=own(prior.upper))
