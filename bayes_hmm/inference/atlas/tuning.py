"""Learning a plan from what walkers have seen: the charts, the length of a trajectory, the jumps and the thinning."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from bayes_hmm.arrays import Array, Floats, Ints
from bayes_hmm.inference.atlas.charts import Atlas, charts_for
from bayes_hmm.inference.atlas.walker import Plan, Walk, Walker
from bayes_hmm.inference.sampling import SamplerOptions, side_by_side
from bayes_hmm.results.summary import worst_mixing

QUARTER_TURN, _DURATION, _FINAL_DURATION = 1.6, 2.0, 2.3
"""A quarter turn leaves a normal distribution's squares uncorrelated, which suits tuning. More puts successive draws on
opposite sides of the mean."""
_LARGEST_STEP, _MARGIN = 0.82, 0.9
"""A rejection costs more than a step, above all in the tails. So the tuned step is made this much smaller."""
_RIDGE = 8.0
"""Trajectories grow longer with an elongation beyond this."""
_STAGES = (0.1, 0.22, 0.37, 0.57, 0.85, 1.0)
"""Where the stages of tuning end. The charts are fitted after each but the last."""
_BLOCKS, _FEWEST_TO_LEARN, _MOST_POINTS = 8, 10, 3000
_JOINING = 0.25
"""Two charts are in one region if so many points are shared between them, or lead from one to the other."""
_JUMPS, _GOOD_RATE = (0.1, 0.6), 0.12
"""The fewest and the most jumps for each step of a trajectory, and the share accepted at which it would be 1."""
_DRAWS_FOR_ONE, _MOST_GRADIENTS, _MOST_TUNING_SWEEPS = 2.8, 150, 27
"""Sweeps are thinned until about so many draws are worth an independent one. The limits are on
the gradients of a draw, and on the sweeps of all walkers in a step of tuning."""
_SMOOTH_STEPS, _SMOOTH_TIME = 4, 6.0
"""One chart will do while a trajectory has fewer steps, and an independent draw takes fewer sweeps."""


@dataclass(frozen=True)
class Seen:
    """Some walkers' points (walker, sweep, size), their gradients, and the statistics (walker, sweep)."""

    x: Floats
    slopes: Floats
    statistics: dict[str, Array]

    @classmethod
    def of(cls, walks: Sequence[Sequence[Walk]]) -> Self:
        """From each walker's walks, one after the other."""
        x, slopes = (np.array([np.concatenate([walk[i] for walk in own]) for own in walks]) for i in (0, 1))
        names = walks[0][0][2]
        return cls(x, slopes, {k: np.array([np.concatenate([w[2][k] for w in own]) for own in walks]) for k in names})

    @cached_property
    def points(self) -> Floats:
        return np.concatenate(self.x)

    def regions(self, atlas: Atlas) -> tuple[Ints, Ints]:
        """That of each chart, and of each point (walker, sweep). A walk without a jump stays in one region."""
        chances = atlas.chances(self.points).reshape(*self.x.shape[:2], -1)
        before, after = np.concatenate(chances[:, :-1]), np.concatenate(chances[:, 1:])
        links = before.T @ (before + after * (self.statistics["jump_rate"][:, 1:].reshape(-1, 1) == 0))
        regions = connected_components(links > _JOINING, directed=False)[1]
        return regions, regions[chances.argmax(axis=-1)]

    def correlation_time(self, guide: Atlas) -> float:
        """The sweeps for each independent draw of the slowest coordinate, about the centres of the regions."""
        chosen = guide.chances(self.points).argmax(axis=1)
        x = guide.carried(chosen, self.points, self.points)[0] - guide.centres[chosen]
        return len(x) / worst_mixing(x.reshape(self.x.shape))[0]


def tune(
    plan: Plan, walkers: list[Walker], options: SamplerOptions, rng: np.random.Generator
) -> tuple[Plan, list[Seen]]:
    """Gives the final plan, and what each stage saw. The walkers adapt their own steps."""
    lengths, history = np.diff(np.rint(max(options.tune, 1) * np.array([0, *_STAGES])).astype(int)), list[Seen]()
    with side_by_side("Tuning", len(walkers), int(lengths.sum()), options.shown) as repeat:
        for stage, length in ((stage, length) for stage, length in enumerate(lengths) if length):
            window = _Window(plan, walkers, length, options.target_accept)
            repeat(window.walk, window.n_blocks)
            history.append(Seen.of(window.walks))
            if length >= _FEWEST_TO_LEARN:
                step = float(np.median([walker.step for walker in walkers]))
                with np.errstate(all="ignore"):
                    plan = _learned(plan, history, step, rng, last=stage == len(_STAGES) - 1)
    for walker in walkers:
        walker.step = min(walker.step * _MARGIN, _LARGEST_STEP)
    return plan, history


class _Window:
    """One stage of tuning, in blocks after each of which a walker adapts its step."""

    def __init__(self, plan: Plan, walkers: list[Walker], length: int, target_accept: float) -> None:
        self._plan, self._walkers, self._target_accept = plan, walkers, target_accept
        self.n_blocks, self.walks = min(length, _BLOCKS), [list[Walk]() for _ in walkers]
        self._lengths = np.diff(np.rint(np.linspace(0, length, self.n_blocks + 1)).astype(int))

    def walk(self, number: int) -> int:
        walker, walks = self._walkers[number], self.walks[number]
        length = int(self._lengths[len(walks)])
        walks.append(walker.walk(self._plan, length * self._plan.sweeps, 1))
        miss = walks[-1][2]["acceptance_rate"].mean() - self._target_accept
        gain = (
            2 * max(1.0, 0.2 / (1.001 - self._target_accept)) ** 0.5
        )  # near 1, acceptance changes little with the step
        walker.step = min(walker.step * np.exp(gain * miss / len(walks) ** 0.5), _LARGEST_STEP / _MARGIN)
        return length


def _learned(plan: Plan, history: list[Seen], step: float, rng: np.random.Generator, *, last: bool) -> Plan:
    """The plan for the next stage, or for the run. The earliest points, which may lie far out, are soon forgotten."""
    time = history[-1].correlation_time(plan.guide)
    rate = float(history[-1].statistics["jump_rate"].mean()) if plan.jumps else 1.0
    if last:
        time = min(time, history[-2].correlation_time(plan.guide))  # a run that proves too short goes on
        plan = replace(plan, duration=_FINAL_DURATION) if plan.smooth else plan
    else:
        quick = len(history) == 1 or (len(plan.atlas) == len(plan.guide) and time < _SMOOTH_TIME)
        plan = refitted(plan, history[len(history) // 3 :], rng, smooth=quick and plan.n_steps(step) < _SMOOTH_STEPS)
    plan = replace(plan, jumps=jumps_at(rate) if len(plan.atlas) > 1 or not plan.smooth else 0.0)
    most = min(np.inf if last else _MOST_TUNING_SWEEPS / len(history[-1].x), _MOST_GRADIENTS / plan.gradients(step))
    return replace(plan, sweeps=max(round(np.fmin(time / _DRAWS_FOR_ONE, most)), 1))


def jumps_at(rate: float) -> float:
    return float(np.clip(rate / _GOOD_RATE, *_JUMPS))


def refitted(plan: Plan, history: Sequence[Seen], rng: np.random.Generator, *, smooth: bool) -> Plan:
    """With charts that fit these points. Unless it is `smooth`, new ones start where the latest are worst covered."""
    x, slopes = (np.concatenate([np.concatenate(getattr(seen, name)) for seen in history]) for name in ("x", "slopes"))
    (x, slopes), latest, atlas = (both[:: -(-len(x) // _MOST_POINTS)] for both in (x, slopes)), history[-1], plan.atlas
    if not smooth and len(atlas) > len(plan.guide):
        atlas = atlas.extended(latest.x, latest.statistics["lp"])
    atlas = atlas.fitted(x, slopes, 1 if smooth else charts_for(x), rng)
    guide = atlas.merged(latest.regions(atlas)[0], x, slopes, rng)
    duration = QUARTER_TURN if smooth else _DURATION * max(guide.elongation / _RIDGE, 1) ** 0.5
    return replace(plan, atlas=atlas, guide=guide, duration=duration, smooth=smooth)
