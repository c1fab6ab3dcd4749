"""The dynamics of a hidden Markov model in discrete time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import FROM_STATE, TO_STATE, Bools, Floats
from bayes_hmm.chains.constant import ConstantDynamics
from bayes_hmm.data.records import Records
from bayes_hmm.dynamics.base import (
    CYCLE_LENGTHS,
    CYCLE_PLACES,
    CYCLE_START,
    Dynamics,
    Transitions,
    count_moves,
    transition_effects,
)
from bayes_hmm.likelihood.cycles import periodic_law
from bayes_hmm.likelihood.hmm import MARKOV, markov_arrays
from bayes_hmm.likelihood.small_matrices import stationary
from bayes_hmm.parameters.predictors import BindingContext
from bayes_hmm.parameters.simplex import Simplex


class MarkovDynamics(Dynamics):
    """Staying is always allowed. Covariates act on the log odds of each move against staying."""

    chain_kind = MARKOV

    def __init__(self, context: BindingContext, allowed: Bools, initial: Any, transitions: Transitions) -> None:
        super().__init__(context, allowed | np.eye(len(allowed), dtype=bool), initial)
        matrix = Simplex.over("transition", (FROM_STATE, TO_STATE), self.pattern, sticky=True)
        matrix = replace(matrix, scale=2.0 * len(allowed))
        self._add(matrix, transition_effects(transitions, context.states, allowed), context)

    @property
    def starts_in_cycle(self) -> bool:
        return self.stationary and bool(self.periodic)

    def arrays(self, values: Mapping[str, Tensor], data: Mapping[str, Tensor]) -> list[Tensor]:
        stack, index = self._stack("transition", values, data)
        if self.starts_in_cycle:
            laws = periodic_law(stack, data["transition_cycle"], data[CYCLE_LENGTHS], data[CYCLE_PLACES])
            initial = laws[data[CYCLE_START]]
        elif self.stationary:
            initial = stationary(self._first_rows(stack, index, data))
        else:
            initial = self._initial(values, data)
        return markov_arrays(None, initial, stack, data["lengths"], index)

    def guess(self, records: Records, weights: Floats, rng: np.random.Generator) -> dict[str, Any]:
        counts = count_moves(records, weights) + 1
        stickier = max(rng.uniform(-0.4, 0.8), 0)  # labels guessed row by row may switch more often than states do
        matrix = (1 - stickier) * counts / counts.sum(axis=1, keepdims=True) + stickier * np.eye(len(counts))
        return super().guess(records, weights, rng) | self.predictors["transition"].guess(matrix)

    def held_constant(self, values: Mapping[str, Floats], at: pd.DataFrame | None) -> ConstantDynamics:
        return ConstantDynamics.of_transition(self.at("transition", values, at))
