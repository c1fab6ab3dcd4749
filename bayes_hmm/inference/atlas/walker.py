"""One Markov chain on an atlas."""

from dataclasses import dataclass

import numpy as np

from bayes_hmm._backend.density import DensityOnData
from bayes_hmm.arrays import Array, Floats
from bayes_hmm.inference.atlas.charts import Atlas
from bayes_hmm.kernels.atlas import moves

_MOST_STEPS = 48
_JITTER, _ON_FINE_CHARTS = (0.8, 1.2), 0.05
"""Durations vary by this factor, and this share of the trajectories takes a fine chart."""
_KEEPING_PLACE = 0.75
"""This share of the jumps goes to the same place on another chart. The others go to a point that is drawn afresh."""

type Walk = tuple[Floats, Floats, dict[str, Array]]


@dataclass(frozen=True)
class Plan:
    """What all chains share. Jumps are drawn from the `atlas`. Trajectories follow the `guide`, which has one chart for
    each region, but now and then a chart of the atlas, which suits a narrow place better.

    A trajectory turns a standard normal distribution through the angle `duration`. For each of its steps a sweep has
    `jumps` jumps, and a draw is `sweeps` sweeps. A `smooth` posterior has one chart for each region.
    """

    atlas: Atlas
    guide: Atlas
    duration: float
    jumps: float = 0.0
    sweeps: int = 1
    smooth: bool = False

    def n_steps(self, step: float) -> float:
        return min(self.duration / step, _MOST_STEPS)

    def gradients(self, step: float) -> float:
        """About how many a sweep takes."""
        return (self.n_steps(step) + 0.5) * (1 + self.jumps)


class Walker:
    def __init__(self, density: DensityOnData, x: Floats, step: float, rng: np.random.Generator) -> None:
        self._density, self.x, self.step, self.rng = density, x, step, rng
        self._height, self._slope = density(x)

    def walk(self, plan: Plan, draws: int, sweeps: int) -> Walk:
        """The point, the gradient and the statistics after every so many sweeps."""
        rng, n = self.rng, draws * sweeps
        durations = plan.duration * rng.uniform(*_JITTER, n)
        counts = np.minimum(np.ceil(durations / self.step), _MOST_STEPS).astype(np.int64)
        steps = np.minimum(durations / counts, self.step * durations / plan.duration / _JITTER[0])
        finely = rng.random(n) < _ON_FINE_CHARTS * (len(plan.atlas) > len(plan.guide))
        paths = (
            rng.standard_normal((n, len(self.x))),
            steps,
            counts,
            finely,
            rng.random((n, 2 + len(plan.atlas.labels.classes))),
        )
        n_jumps = n * int(np.ceil(plan.jumps * plan.n_steps(self.step)))
        offers = *plan.atlas.draw(n_jumps, rng), rng.random(n_jumps) < _KEEPING_PLACE, rng.random((n_jumps, 2))
        maps = *plan.atlas.arrays, plan.atlas.axes, plan.atlas.frames, plan.guide.arrays[1], plan.guide.axes
        x, slopes, rows = moves.sweeps(
            self._density.addresses, *maps, self.x, self._slope, self._height, paths, offers, sweeps
        )
        statistics: dict[str, Array] = dict(zip(moves.STATISTICS, rows.T, strict=True))
        self.x, self._slope, self._height = x[-1], slopes[-1], statistics["lp"][-1]
        statistics |= {"n_steps": counts.reshape(draws, -1).sum(axis=1), "step_size": steps[sweeps - 1 :: sweeps]}
        return x, slopes, statistics | {"diverging": statistics["diverging"] > 0}
