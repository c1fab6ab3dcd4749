"""Telling when extra states only stand in for a wrong dwell distribution or a wrong emission.

Such a state does improve the fit, so no score gives it away. What it is like does. One that bends a dwell time emits
like another state. One that bends an emission comes and goes with no memory, like a component of a mixture.
"""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from bayes_hmm.arrays import CHAIN, DRAW, Floats
from bayes_hmm.checks.diagnosis import Finding
from bayes_hmm.checks.discrepancy import LEVEL
from bayes_hmm.cthmm import CTHMM
from bayes_hmm.fit import Fit
from bayes_hmm.hsmm import HSMM
from bayes_hmm.model import Model
from bayes_hmm.replicates import Outcome
from bayes_hmm.studies.tables import difference_error

_DRAWS = 100
_NO_MEMORY = 0.27
"""The correlation with the state of a neighbouring row below which a state has no memory. Three states that are each
kept with probability 0.6 have about 0.4."""
_FEWEST_MOVES = 30
_CLEAR_LOG_BF, _CLEAR_SCORE = 2.0, 4.0


def _correlation(table: Floats) -> float:
    """Cramer's V, which for two columns is the multiple correlation of the choice between them with the rows."""
    table = table[table.sum(axis=1) > 0]
    if table.sum() < _FEWEST_MOVES or table.sum(axis=0).min() < 1:
        return np.inf
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return float(np.sqrt(((table - expected) ** 2 / expected).sum() / table.sum()))


def without_memory(fit: Fit) -> str:
    """In words, the state or the pair whose comings and goings depend least on the rows around, if they hardly do."""
    heaviest = fit.mode(fit.modes["mass"].idxmax()) if len(fit.modes) > 1 else fit
    moves = heaviest.moves(draws=_DRAWS).mean((CHAIN, DRAW)).values
    states, own = fit.states, np.eye(len(moves))
    hidden = np.flatnonzero(fit.model._emitting())
    choices = {
        f"which of states {states[i]} and {states[j]} a row is in": own[:, [i, j]] for i, j in combinations(hidden, 2)
    }
    if len(hidden) > 2:
        rest = own[:, hidden].sum(axis=1)
        choices |= {f"whether a row is in state {states[k]}": np.column_stack([own[k], rest - own[k]]) for k in hidden}
    memory = {text: max(_correlation(moves @ c), _correlation(moves.T @ c)) for text, c in choices.items()}
    least = min(memory, key=memory.__getitem__, default="")
    if not least or memory[least] >= _NO_MEMORY:
        return ""
    return f"{least} hardly depends on the rows before and after it (correlation {memory[least]:.2f})"


def _gains(own: Outcome, smaller: list[Outcome], score: str) -> bool:
    """Whether a model is clearly better than all with fewer states, in evidence, in BIC or in its score."""

    def margins(other: Outcome) -> list[bool]:
        ahead = [own.get("log_evidence", np.nan) - other.get("log_evidence", np.nan) > _CLEAR_LOG_BF]
        ahead.append(own.get("bic", np.nan) < other.get("bic", np.nan))
        gain = own[score].sum() - other[score].sum()
        return [*ahead, gain > max(_CLEAR_SCORE, 2 * difference_error(own, other, score))]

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
        if own["duplicated"] and outcomes[fewer].get("durations_p", np.nan) < LEVEL:
            message = (
                f"{opening} a wrong dwell distribution. Two of the {number} states emit alike, so they can differ only "
                f"in their timing, and with {fewer} the duration check fails."
            )
            found.setdefault("dwell", Finding("wrong_dwell", message, _dwell_advice(models[fewer], fewer)))
        elif where := own["without_memory"].item():
            message = f"{opening} a wrong emission: {where}. So it acts as a part of a mixture, and not as a state."
            found.setdefault("emission", Finding("wrong_emission", message, _emission_advice(models[fewer])))
    yield from found.values()


def _dwell_advice(model: Model, number: int) -> str:
    if isinstance(model, CTHMM):
        remedy = "Read the two as stages of one state, or try covariates or a clock in transitions="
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
