"""A chain in continuous time whose gaps are made of pieces: for rates that change, and for moves that are recorded."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.chains.continuous import NO_EXACT, ContinuousChain
from bayes_hmm.chains.markov import MarkovChain
from bayes_hmm.chains.stepped import Jumps, SteppedChain
from bayes_hmm.kernels.continuous.log_steps import may_be_thin
from bayes_hmm.kernels.continuous.products import log_products, products


def unrecorded(generator: Any, recorded: Any, xp: Any) -> Any:
    """Generators (M, K, K) without the moves into the `recorded` states (M, K).

    The diagonal keeps those rates, so exp(Q t) holds only the paths that make no such move.
    """
    return xp.where(recorded[:, None, :] & ~xp.eye(generator.shape[-1], dtype="bool"), 0.0, generator)


@dataclass(frozen=True)
class SubdividedChain(SteppedChain):
    """A `ContinuousChain` on more rows than the data have, whose own rows are those at `rows`.

    `fine_lengths`, `index`, `times` and `exact` describe the finer chain. While the generator m holds, no state in
    `recorded[m]` is entered unless the chain is simulated.
    """

    initial: Floats
    generator: Floats
    lengths: Ints
    rows: Ints
    fine_lengths: Ints
    index: Ints
    times: Floats
    exact: Bools
    recorded: Bools

    @cached_property
    def free(self) -> ContinuousChain:
        """The finer chain, with nothing known of its moves."""
        return ContinuousChain(self.initial, self.generator, self.fine_lengths, self.index, self.times, NO_EXACT)

    @cached_property
    def fine(self) -> ContinuousChain:
        return replace(self.free, generator=unrecorded(self.generator, self.recorded, np), exact=self.exact)

    def spread(self, log_emission: Floats) -> Floats:
        """The log-emissions of the finer chain."""
        spread = np.zeros((len(self.times), log_emission.shape[1]))
        spread[self.rows] = log_emission
        return spread

    @cached_property
    def steps(self) -> MarkovChain:
        matrices = products(self.fine.steps.transition, self.fine.steps.index, self.rows)
        return MarkovChain(self.initial, matrices, self.lengths, np.arange(len(self.rows)))

    @cached_property
    def may_be_thin(self) -> bool:
        return self.fine.may_be_thin or may_be_thin(self.fine.generator, np.diff(self.times[self.rows]).clip(0))

    def _thin_logs(self) -> Floats:
        return log_products(self.fine.log_steps.log_transition, self.fine.steps.index, self.rows)

    def _on_fine(self, method: Any, log_emission: Floats, *arguments: Any) -> Any:
        self.filter(log_emission)  # refuses impossible data by the data's own row
        return method(self.spread(log_emission), *arguments)

    def simulate(self, rng: np.random.Generator) -> Ints:
        return self.free.simulate(rng)[self.rows]

    def simulate_jumps(self, rng: np.random.Generator) -> Jumps:
        return self.free.simulate_jumps(rng)

    def sample_jumps(self, log_emission: Floats, rng: np.random.Generator) -> Jumps:
        return self._on_fine(self.fine.sample_jumps, log_emission, rng)  # type: ignore[no-any-return]

    def expected_statistics(self, log_emission: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        return self._on_fine(self.fine.expected_statistics, log_emission, weights)  # type: ignore[no-any-return]

    def expected_log_moves(self, holding: Floats, moves: Floats) -> float:
        return self.fine.expected_log_moves(holding, moves)

    def time_by_row(self, log_emission: Floats) -> Floats:
        return np.add.reduceat(self._on_fine(self.fine.time_by_row, log_emission), self.rows)  # type: ignore[no-any-return]
