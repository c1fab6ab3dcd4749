"""The dynamics of a hidden Markov model in discrete time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arrays import FROM_STATE, TO_STATE, Bools, Floats
from bayes_hmm.chains.kinetics import Kinetics
from bayes_hmm.components.dynamics import Dynamics, Transitions, count_moves, transition_effects
from bayes_hmm.components.predictors import Setting
from bayes_hmm.components.simplex import Simplex
from bayes_hmm.data.records import Records
from bayes_hmm.likelihood.lowering import Tensor
from bayes_hmm.likelihood.markov import MARKOV, markov_arrays
from bayes_hmm.likelihood.stacks import stationary


class MarkovDynamics(Dynamics):
    """Staying is always allowed. Covariates act on the log odds of each move against staying."""

    form = MARKOV

    def __init__(self, setting: Setting, allowed: Bools, initial: Any, transitions: Transitions) -> None:
        super().__init__(setting, allowed | np.eye(len(allowed), dtype=bool), initial)
        matrix = Simplex.over("transition", (FROM_STATE, TO_STATE), self.pattern, sticky=True)
        matrix = replace(matrix, scale=2.0 * len(allowed))
        self._add(matrix, transition_effects(transitions, setting.states, allowed), setting)

    def arrays(self, values: Mapping[str, Tensor], data: Mapping[str, Tensor]) -> list[Tensor]:
        stack, index = self._stack("transition", values, data)
        initial = stationary(self._first_rows(stack, index, data)) if self.stationary else self._initial(values, data)
        return markov_arrays(None, initial, stack, data["lengths"], index)

    def guess(self, records: Records, weights: Floats, rng: np.random.Generator) -> dict[str, Any]:
        counts = count_moves(records, weights) + 1
        stickier = max(rng.uniform(-0.4, 0.8), 0)  # labels guessed row by row may switch more often than states do
        matrix = (1 - stickier) * counts / counts.sum(axis=1, keepdims=True) + stickier * np.eye(len(counts))
        return super().guess(records, weights, rng) | self.predictors["transition"].guess(matrix)

    def kinetics(self, values: Mapping[str, Floats], at: pd.DataFrame | None) -> Kinetics:
        return Kinetics.of_transition(self._at("transition", values, at))
