"""Telling when extra states only stand in for a wrong dwell distribution or a wrong emission.

Such a state does improve the fit, so no score gives it away. What it is like does. One that bends a dwell time emits
like another state. One that bends an emission comes and goes with no memory, like a component of a mixture.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.special import chdtri

from bayes_hmm.checks.diagnosis import Finding
from bayes_hmm.checks.discrepancy import LEVEL
from bayes_hmm.cthmm import CTHMM
from bayes_hmm.hsmm import HSMM
from bayes_hmm.model import Model
from bayes_hmm.replicates import Outcome
from bayes_hmm.studies.tables import difference_error

_CLEAR_LOG_BF, _CLEAR_SCORE = 2.0, 4.0
_CHANCE = 0.05


def _acts_as_a_mixture(own: Outcome, fewer: Outcome, number: int, score: str) -> bool:
    """Whether mixtures give most of the gain, and the rest is what the further moves would gain by chance."""
    chance = chdtri(2 * (number - 1), _CHANCE) / 2
    return bool(own["memory_gain"] < min(chance, (own[score].sum() - fewer[score].sum()) / 2))


def _gains(own: Outcome, smaller: list[Outcome], score: str) -> bool:
    """Whether a model is clearly better than all with fewer states, in evidence, in BIC or in its score."""

    def margins(other: Outcome) -> list[Any]:
        evidence, bic = (own.get(name, np.nan) - other.get(name, np.nan) for name in ("log_evidence", "bic"))
        gain = own[score].sum() - other[score].sum()
        return [evidence > _CLEAR_LOG_BF, bic < 0, gain > max(_CLEAR_SCORE, 2 * difference_error(own, other, score))]

    return bool(smaller) and bool(np.all([margins(other) for other in smaller], axis=0).any())


def stand_ins(outcomes: Mapping[int, Outcome], models: Mapping[int, Model], score: str) -> Iterator[Finding]:
    """Each kind once, for the fewest states at which it shows."""
    found: dict[str, Finding] = {}
    numbers = sorted(outcomes)
    for place, number in enumerate(numbers):
        own, fewer = outcomes[number], numbers[place - 1]
        if not _gains(own, [outcomes[k] for k in numbers[:place]], score):
            continue
        opening = f"{number} states fit better than {fewer}, but an extra state only makes up for"
        # Where numbers were skipped, the gain may come from a real state, beside another that is merely spare.
        is_needed = number == fewer + 1 or own["occupied"] == number
        if own["occupied"] <= fewer and outcomes[fewer].get("durations_p", np.nan) < LEVEL:
            message = (
                f"{opening} a wrong dwell distribution. Some of the {number} states emit alike, so they differ only "
                f"in their timing, and with {fewer} the duration check fails."
            )
            found.setdefault("dwell", Finding("wrong_dwell", message, _dwell_advice(models[fewer], fewer)))
        elif is_needed and _acts_as_a_mixture(own, outcomes[fewer], number, score):
            message = (
                f"{opening} a wrong emission. It comes and goes with no memory of its own, so mixtures within the "
                "other states fit as well."
            )
            found.setdefault("emission", Finding("wrong_emission", message, _emission_advice(models[fewer])))
    yield from found.values()


def _dwell_advice(model: Model, number: int) -> str:
    if isinstance(model, CTHMM):
        remedy = "Read those as stages of one state, or try covariates or a clock in transitions="
    elif isinstance(model, HSMM):
        remedy = "Try another dwell distribution, such as bh.dwell.NegativeBinomial() or bh.dwell.FreeHazard()"
    else:
        remedy = f"Try bh.HSMM with {number} states"
    return f"{remedy}, and count again. If it is the sequences that differ in their timing, try group effects."


def _emission_advice(model: Model) -> str:
    wider: dict[Any, str] = {"Poisson": "NegativeBinomial", "Binomial": "BetaBinomial", "Normal": "StudentT"}
    names = {column: type(family).__name__ for column, family in (model.emissions or {}).items()}
    swaps = [f"{wider[name]} for {column!r}" for column, name in names.items() if name in wider]
    examples = f", such as {' or '.join(swaps[:3])}" if swaps else ""
    return f"Try a family with more spread, heavier tails or another skew{examples}, and count again."
