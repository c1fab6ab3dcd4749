"""One Markov chain on a multilevel posterior. A sweep moves the population, then every unit, then lets them jump."""

from dataclasses import dataclass

import numpy as np

from bayes_hmm.arrays import Floats
from bayes_hmm.inference.multilevel.algebra import times
from bayes_hmm.inference.multilevel.hamiltonian import trajectory
from bayes_hmm.inference.multilevel.layout import Evaluation, Layout
from bayes_hmm.inference.multilevel.transport import Frame, Place, Quadratic
from bayes_hmm.inference.multilevel.unit_modes import UnitModes, unit_density

_DURATION, _MOST_STEPS, _MOST_UNIT_STEPS = 1.7, 24, 10
"""A trajectory of about a quarter turn leaves a normal distribution's draws, and their squares, uncorrelated."""


@dataclass(frozen=True)
class Fold:
    """Each sd is moved as v, where sd = `knee` |sinh v|. Correlations, whose knee is NaN, are moved as they are.

    On the log scale an sd that may be 0 has a long flat tail, and two sds that share a total lie on a sharp bend.
    Either sign of v means the same, so the axes must not join it to any other coordinate.
    """

    knees: Floats

    @classmethod
    def around(cls, layout: Layout, spreads: Floats) -> Fold:
        """For these draws (draws, spreads)."""
        is_sd = np.isin(np.arange(spreads.shape[1]), layout.owner)
        return cls(np.where(is_sd, 0.7 * np.exp(spreads).mean(axis=0), np.nan))

    def forward(self, spreads: Floats) -> Floats:
        return np.where(np.isnan(self.knees), spreads, np.arcsinh(np.exp(spreads) / self.knees))

    def backward(self, v: Floats) -> Floats:
        return np.where(np.isnan(self.knees), v, np.log(self.knees * np.abs(np.sinh(v))))

    def density(self, v: Floats, height: float, slope: Floats) -> tuple[float, Floats]:
        """From that of the spreads, whose slopes come first."""
        gain = np.where(np.isnan(self.knees), 1.0, 1 / np.tanh(v))
        return height + np.log(np.abs(gain)).sum(), np.append(slope[: len(v)] * gain + 1 / gain - gain, slope[len(v) :])


@dataclass(frozen=True)
class Tuning:
    """What all chains share. The population moves along the rows of `axes`, for up to `duration` quarter turns.

    A unit's rows move by `scales`. A sweep has `jumps` of them, or if that is below 1, one with that chance.
    """

    quadratic: Quadratic
    fold: Fold
    axes: Floats
    duration: float
    scales: Floats
    modes: UnitModes | None
    jumps: float


class Chain:
    """Its `step` and `unit_steps` adapt for as long as sweeps are given a `rate`."""

    def __init__(self, place: Place, rng: np.random.Generator) -> None:
        self.point, self.effects, self.rng = place.point, place.effects, rng
        self.step, self.unit_steps = np.full(1, 0.4), np.full(place.effects.shape[1], 0.6)
        self.statistics: dict[str, float] = {}
        self.trace: dict[str, Floats] = {}

    def use(self, tuning: Tuning) -> None:
        self._tuning, self._layout = tuning, tuning.quadratic.layout
        self._frame = Frame(tuning.quadratic, self.point[self._layout.spreads])
        self._found = self._layout.evaluate(self.point)

    def sweep(self, target_accept: float, rate: float = 0.0) -> None:
        layout, tuning = self._layout, self._tuning
        chance = self._move_population()
        self.step = np.minimum(self.step * np.exp(rate * (chance - target_accept)), _DURATION)
        if layout.n_units:
            chances, heights = self._move_units()
            self.unit_steps = np.minimum(self.unit_steps * np.exp(rate * (chances - target_accept)), _DURATION)
            if tuning.modes and (jumps := int(tuning.jumps + self.rng.random())):
                self._jump(tuning.modes, heights, jumps)
            self.point = layout.with_effects(self.point, self.effects)
            self._found = layout.evaluate(self.point)

    def draw(self) -> tuple[Floats, float]:
        """The point in the model's own coordinates, and the log posterior there."""
        x = self._layout.standardised(self.point)
        return x, self._found.height + self._layout.log_prior(x)

    def _move_population(self) -> float:
        """The units keep their standard coordinates, so they follow as the quadratic says that they should."""
        layout, axes, fold, frame = self._layout, self._tuning.axes, self._tuning.fold, self._frame
        here = frame.locate(self.point, self.effects)
        origin, n = np.concatenate([fold.forward(frame.spreads), here.top]), len(frame.spreads)
        last: tuple[Frame, Place, Evaluation] = frame, here, self._found

        def density(move: Floats) -> tuple[Floats, Floats]:
            nonlocal last
            moved = origin + move[:, 0] @ axes
            frame = Frame(self._tuning.quadratic, fold.backward(moved[:n]))
            if not np.isfinite((place := frame.place(moved[n:], here.units)).point).all():
                return np.full(1, -np.inf), move
            last = frame, place, layout.evaluate(place.point)
            height, slope = fold.density(moved[:n], *frame.density(*last[1:]))
            return np.full(1, height), (axes @ slope)[:, None]

        height, slope = fold.density(origin[:n], *frame.density(here, self._found))
        self.trace |= {"point": self.point, "slope": self._found.slope, "population": origin, "force": slope}
        duration = self.rng.uniform(1, self._tuning.duration) * _DURATION
        n_steps = min(int(np.ceil(duration / self.step[0])), _MOST_STEPS)
        first, step = (np.full(1, height), (axes @ slope)[:, None]), np.minimum(self.step, duration / n_steps)
        path = trajectory(density, np.zeros((len(origin), 1)), first, step, n_steps, self.rng, confirm=True)
        self._frame, place, self._found = last if path.accepted[0] else (frame, here, self._found)
        self.point, self.effects, self.trace["units"] = place.point, place.effects, here.units
        self.statistics = {
            "acceptance_rate": path.chance[0], "diverging": path.diverged[0], "n_steps": n_steps, "step_size": step[0],
        }  # fmt: skip
        return float(path.chance[0])

    def _move_units(self) -> tuple[Floats, Floats]:
        """Gives each unit's chance of acceptance, and its log density afterwards."""
        layout, frame, scales, start = self._layout, self._frame, self._tuning.scales, self.effects
        pulled = frame.prior.matrix @ start
        before = after = self._found.units - (start * pulled).sum(axis=0) / 2
        force, end = times(frame.root, self._found.slope[layout.units.index] - pulled), start

        def density(move: Floats) -> tuple[Floats, Floats]:
            nonlocal after, end
            end = start + times(frame.root, scales * move, True)
            after, slope = unit_density(layout, self.point, frame.prior, end)
            return after, scales * times(frame.root, slope)

        self.trace["unit_force"] = force
        small = np.partition(self.unit_steps[: layout.n_units], slow := layout.n_units // 10)[slow]
        n_steps = min(int(np.ceil(_DURATION / small)), _MOST_UNIT_STEPS)
        step = np.minimum(self.unit_steps, _DURATION / n_steps)
        path = trajectory(density, 0 * start, (before, scales * force), step, n_steps, self.rng)
        self.effects = np.where(path.accepted, end, start)
        self.statistics |= {"group_acceptance_rate": path.chance[: layout.n_units].mean(), "group_n_steps": n_steps}
        return path.chance, np.where(path.accepted, after, before)

    def _jump(self, modes: UnitModes, heights: Floats, jumps: int) -> None:
        """Metropolis and Hastings's rule for each unit, with proposals that do not depend on where it is."""
        proposal = modes.proposal(self.point, self._frame.prior)
        weights = heights - proposal.log_density(self.effects)
        for _ in range(jumps):
            offer = proposal.at(proposal.offer(self.rng))
            offered = unit_density(self._layout, self.point, self._frame.prior, offer)[0] - proposal.log_density(offer)
            taken = np.log(self.rng.random(len(weights))) < offered - weights
            self.effects, weights = np.where(taken, offer, self.effects), np.where(taken, offered, weights)
