"""What every relabelling method arrives at, and the step that the iterative ones share."""

from typing import NamedTuple

import numpy as np

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.relabel.symmetry import Symmetry, total_cost


class Solution(NamedTuple):
    """A method's permutations (draw, state), its total loss by iteration, and its final costs.

    ``cost[d, k, j]`` is the loss in draw ``d`` of giving label ``k`` to the original ``j``.
    """

    permutations: Ints
    losses: Floats
    cost: Floats

    @classmethod
    def in_one_step(cls, permutations: Ints, cost: Floats) -> Solution:
        return cls(permutations, total_cost(cost, permutations).sum(keepdims=True), cost)

    def ambiguity(self, symmetry: Symmetry) -> Floats:
        """Each draw's loss over that of its best other permutation: 0 is clear-cut, 1 a toss-up."""
        draws = np.arange(len(self.cost))
        runner_up = np.full(len(draws), np.inf)
        # Any other permutation drops one of the chosen pairs, so price out each pair in turn.
        penalty = 2 * np.abs(self.cost).sum(axis=(1, 2)) + 1
        for label, originals in enumerate(self.permutations.T):
            barred = self.cost.copy()
            barred[draws, label, originals] += penalty
            other = symmetry.best(barred)
            price = np.where(other[:, label] == originals, np.inf, total_cost(self.cost, other))
            runner_up = np.minimum(runner_up, price)
        chosen = total_cost(self.cost, self.permutations).clip(min=0)
        clear = runner_up > chosen + 1e-12 * penalty
        return np.divide(chosen, runner_up, out=np.ones(len(draws)), where=clear)


def improve(cost: Floats, permutations: Ints, symmetry: Symmetry) -> Ints:
    """Each draw's cheapest permutation. Gains within rounding are passed over, so that iteration ends."""
    best = symmetry.best(cost)
    present = total_cost(cost, permutations)
    gains = present - total_cost(cost, best) > 1e-12 * np.abs(present)
    return np.where(gains[:, None], best, permutations)
