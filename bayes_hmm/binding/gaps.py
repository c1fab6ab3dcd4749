"""A model in continuous time bound to data: what is known of each gap, and a mesh fine enough for its clocks."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import Array, Bools, Floats, Ints
from bayes_hmm.binding.base import Observed, Values
from bayes_hmm.binding.dating import UNSTATED, read_dating, read_timing, unseen_moves
from bayes_hmm.binding.known_paths import EXPOSURE, GAIN, path_inputs, path_loglik
from bayes_hmm.binding.parts import BoundParts, contiguous, without_new_groups
from bayes_hmm.binding.weights import row_weights
from bayes_hmm.chains.subdivided import SubdividedChain
from bayes_hmm.data.mesh import Mesh
from bayes_hmm.data.records import Records
from bayes_hmm.data.timeline import Timeline
from bayes_hmm.dynamics.continuous import ContinuousDynamics
from bayes_hmm.dynamics.subdivision import Dating
from bayes_hmm.kernels.continuous.products import products

AHEAD_TOLERANCE = 1e-6
"""The error that is allowed in each sequence's state probabilities, where no likelihood is at stake."""
_PATH_TOLERANCE = 5e-4
"""The error that is allowed in the chance of having moved by a moment inside a step, when paths are drawn."""
_MOST_ROUNDS, _MOST_PARTS = 60, 6


@dataclass(frozen=True, kw_only=True)
class ObservedGaps(Observed):
    """`timing` is as the data state it. If gaps are subdivided, the pieces follow `mesh`.

    `for_paths` is a design on which all replicates of these data can draw their paths.
    """

    timing: Ints
    dating: Dating
    mesh: Mesh
    for_paths: Observed | None = None


class BoundGaps(BoundParts):
    """The input `known_exact` marks the rows whose time, or whose silence about a gap, is itself an observation."""

    dynamics: ContinuousDynamics

    def timeline(self, observed: Observed) -> Timeline:
        return Timeline(observed.records, self.dynamics.unit)

    def known_values(self, observed: Observed) -> Floats:
        return np.full(observed.records.n_rows, np.nan) if self.known is None else observed.values[self.known.column]

    def observe(self, records: Records, new: Bools | None = None) -> ObservedGaps:
        """Nothing is known of a gap that ends at a `new` row."""
        observed, dynamics = super().observe(records, new), self.dynamics
        values, timing = self.known_values(observed), np.full(records.n_rows, UNSTATED)
        if dynamics.timing is not None and (new is None or self.reader.has(dynamics.timing, records)):
            timing = read_timing(records, dynamics.timing)
        past = np.ones(records.n_rows, dtype=bool) if new is None else ~new
        stated = np.where(past, values, np.nan), dynamics.exact, np.where(past, timing, UNSTATED)
        dating = read_dating(records, self.known, *stated, dynamics.pattern)
        dating.recorded[~past] = False
        observed.inputs["known_exact"] = dating.jumps | dating.recorded.any(axis=1)
        mesh = dynamics.mesh(records, observed.inputs["ages"])
        gaps = ObservedGaps(**vars(observed), timing=timing, dating=dating, mesh=mesh)
        return self.on_mesh(gaps, mesh) if dynamics.subdivided else gaps

    def on_mesh(self, observed: Any, mesh: Mesh) -> ObservedGaps:
        inputs = self.dynamics.piece_inputs(observed.records, observed.inputs["ages"], mesh, observed.dating)
        inputs, unseen = without_new_groups(inputs)
        new_groups = {**observed.new_groups, **unseen}
        return replace(observed, inputs=observed.inputs | contiguous(inputs), new_groups=new_groups, mesh=mesh)  # type: ignore[no-any-return]

    def with_values(self, observed: Observed, values: dict[Hashable, Floats]) -> Observed:
        """A sequence starts in an exact state only if its first row leaves no other."""
        observed, starts = super().with_values(observed, values), observed.records.starts
        if self.known is None:
            return observed
        possible = self.known.possible(values[self.known.column][starts])
        possible &= ~self.dynamics.exact | ~(possible & ~self.dynamics.exact).any(axis=1, keepdims=True)
        observed.inputs["known_log"][starts] = np.where(possible, 0.0, -np.inf)
        if self.dynamics.conditional:
            observed.inputs["first_law"] = self.dynamics.first_law(possible & self.known.emitting)
        return observed

    def unseen_moves(self, observed: Any) -> Bools:
        """The moves (from, to) that may have happened in these data without being dated."""
        possible = np.isfinite(observed.inputs.get("known_log", np.zeros(observed.dating.recorded.shape)))
        return unseen_moves(possible, observed.dating, self.dynamics.pattern, observed.records.age == 0)

    def inputs(self, observed: Any) -> dict[str, Array]:
        """Paths that are wholly known, and possible, get the inputs of their simpler likelihood too."""
        inputs, moves = super().inputs(observed), self.dynamics.pattern
        if self.known is None or ((possible := np.isfinite(inputs["known_log"])).sum(axis=1) != 1).any():
            return inputs
        path, later, jumps = possible.argmax(axis=1), observed.records.age > 0, observed.dating.jumps
        as_dated = np.where(jumps, moves[np.roll(path, 1), path], np.roll(path, 1) == path)[later].all()
        if not as_dated or not moves.any() or self.unseen_moves(observed).any():
            return inputs
        known = path, row_weights(observed), self.has_groups
        return inputs | contiguous(path_inputs(inputs, self.dynamics, observed.records, *known))

    def is_fitted_exactly(self, observed: Observed) -> bool:
        return not self.is_approximate or GAIN in self.inputs(observed)

    def _log_likelihood(self, values: Mapping[str, Tensor], data: Mapping[str, Tensor]) -> Tensor:
        if EXPOSURE not in data:
            return super()._log_likelihood(values, data)
        log_emission, initial, *_ = self._graph(values, data)
        return path_loglik(self.dynamics.predictors["generator"], values, data, initial, log_emission)

    def cost(self, observed: Observed) -> float:
        return self.dynamics.cost(observed.inputs) * len(observed.inputs.get("piece_times", observed.inputs["ages"]))

    @property
    def is_approximate(self) -> bool:
        return self.dynamics.course.glides

    def _step_matrices(self, draw: Values, observed: ObservedGaps, pieces: int) -> tuple[Floats, Floats]:
        """The products of so many pieces at a time, and the sequences' log-likelihoods."""
        chain, log_emission = self.evaluate(draw, observed)
        steps = cast(SubdividedChain, chain).fine.steps
        order = steps.index[observed.inputs["piece_moving"]]
        matrices = products(steps.transition, order, np.arange(0, len(order), pieces))
        return matrices, np.maximum(chain.loglik(log_emission), -1e300)

    def _errors(self, draw: Values, observed: ObservedGaps, halved: ObservedGaps) -> Floats:
        """What halving changes in each step's matrix, scaled up to what it changes in its sequence's log-likelihood."""
        (coarse, loglik), (fine, better) = self._step_matrices(draw, observed, 2), self._step_matrices(draw, halved, 4)
        local = np.nan_to_num(np.abs(coarse - fine).sum(axis=2).max(axis=1)) + 1e-300
        owners = observed.records.sequence_of_row[observed.mesh.row]
        change = np.nan_to_num(np.abs(loglik - better) - 1e-13 * np.abs(better), nan=0).clip(max=1e3)
        errors = np.maximum(local - 1e-14, change[owners] * (local / np.bincount(owners, local)[owners])).clip(0)
        return errors if observed.weights is None else errors * observed.weights[owners]  # type: ignore[no-any-return]

    def resolved(self, draws: Sequence[Values], observed: Any, tolerance: float) -> Observed:
        """Steps are split where they are worst, until halving them all would change little in any draw."""
        if not self.is_approximate or not len(observed.mesh):
            return observed  # type: ignore[no-any-return]
        for _ in range(_MOST_ROUNDS):
            halved = self.on_mesh(observed, observed.mesh.split(2))
            errors = max((self._errors(draw, observed, halved) for draw in draws), key=np.sum)
            if errors.sum() <= tolerance:
                return observed  # type: ignore[no-any-return]
            observed = self.on_mesh(observed, observed.mesh.split(_parts(errors, 0.6 * tolerance)))
        raise ValueError(
            "The rates change too abruptly to follow them between the rows. Look for a term that is infinite at some "
            "value of a clock, such as 1 / x."
        )

    def for_paths(self, draw: Values, observed: Any) -> Observed:
        """With steps so short that the times of jumps inside them are right, and not just the states at their ends."""
        for _ in range(4 if self.is_approximate and len(observed.mesh) else 0):
            chain = cast(SubdividedChain, self.evaluate(draw, observed)[0])
            leaving = np.abs(np.diagonal(chain.generator, axis1=1, axis2=2))
            first, second = chain.index[observed.inputs["piece_moving"]].reshape(-1, 2).T
            with np.errstate(all="ignore"):
                felt = np.minimum(observed.mesh.length[:, None], 2 / np.minimum(leaving[first], leaving[second]))
                change = np.abs(chain.generator[first] - chain.generator[second]).max(axis=2)
                parts = np.nan_to_num(np.sqrt((change * felt).max(axis=1) / 16 / _PATH_TOLERANCE)).clip(max=32)
            if parts.max() <= 1.5:
                break
            observed = self.on_mesh(observed, observed.mesh.split(parts))
        return observed  # type: ignore[no-any-return]

    def with_enough_ages(self, run: Callable[..., Floats], observed: Observed, limit: int) -> tuple[Floats, int]:
        """The first draw that is evaluated sizes the mesh."""
        sized: list[Observed] = []

        def evaluate(draw: Values) -> Any:
            sized.extend(
                () if sized else [self.resolved([draw], observed, AHEAD_TOLERANCE * len(observed.records.lengths))]
            )
            return self.evaluate(draw, sized[0])

        return run(evaluate), 0


def _parts(errors: Floats, allowed: float) -> Floats:
    """Into how many parts to split each step, so that all have a like error. It falls with the fourth power."""
    level = errors.max()
    while True:
        parts = np.ceil((errors / level) ** 0.2).clip(1, _MOST_PARTS)
        if (errors / parts**4).sum() <= allowed or level < errors.max() / _MOST_PARTS**5:
            return parts  # type: ignore[no-any-return]
        level /= 1.5
