"""Exploring a posterior from all its peaks at once, and then sampling each region that this finds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from scipy.sparse.csgraph import connected_components

from bayes_hmm.arrays import Array, Floats, Ints
from bayes_hmm.inference.atlas.charts import Atlas, charts_for
from bayes_hmm.inference.atlas.labels import Labels
from bayes_hmm.inference.atlas.walker import Plan, Walker
from bayes_hmm.inference.bridge import evaluated
from bayes_hmm.inference.optimise import Laplace
from bayes_hmm.inference.sampling import Chains, SamplerOptions, side_by_side
from bayes_hmm.inference.target import Target
from bayes_hmm.relabel import Symmetry
from bayes_hmm.results.summary import worst_mixing

_STAGES = (0.1, 0.22, 0.37, 0.57, 0.85, 1.0)
"""Where the stages of tuning end. The charts are fitted after each but the last."""
_BLOCKS, _FEWEST_TO_LEARN, _FEWEST_WALKERS = 8, 10, 4
_FIRST_STEP, _DURATION = 0.5, 2.1
"""A little over a quarter turn leaves successive draws of a normal distribution on opposite sides of its mean."""
_MOST_POINTS, _JOINING = 4000, 0.25
_JUMPS, _GOOD_RATE = (0.1, 0.5), 0.16
"""The fewest and the most jumps for each step of a trajectory, and the share accepted at which it would be 1."""
_DRAWS_FOR_ONE, _MOST_GRADIENTS, _MOST_TUNING_SWEEPS = 3.5, 150, 4
"""Sweeps are thinned until about so many draws are worth an independent one. Gradients a draw are limited."""
_SMOOTH_STEPS, _SMOOTH_TIME = 5, 2.5
_LIGHT, _TRIAL_POINTS = 0.02, 400
_WORK_AT_ONCE = 4e6


@dataclass(frozen=True)
class _Seen:
    """The points (walker, sweep, size) of a stage of tuning, their gradients, and the statistics (walker, sweep)."""

    x: Floats
    slopes: Floats
    statistics: dict[str, Array]

    @property
    def points(self) -> Floats:
        return self.x.reshape(-1, self.x.shape[-1])

    def regions(self, atlas: Atlas) -> tuple[Ints, Ints]:
        """That of each chart, and of each point (walker, sweep). A walk without a jump stays in one region."""
        chances = atlas.chances(self.points).reshape(*self.x.shape[:2], -1)
        before, after = np.concatenate(chances[:, :-1]), np.concatenate(chances[:, 1:])
        links = before.T @ (before + after * (self.statistics["jump_rate"][:, 1:].reshape(-1, 1) == 0))
        regions = connected_components(links > _JOINING, directed=False)[1]
        return regions, regions[chances.argmax(axis=-1)]


@dataclass
class Sampler(Chains):
    """The chains of one region, in which `peak` is the heaviest, and which holds roughly this `share` of the mass."""

    peak: Laplace
    share: float
    plan: Plan
    _target: Target
    _walkers: list[Walker]
    _options: SamplerOptions

    def _block(self, thin: int) -> int:
        gradients = thin * self.plan.sweeps * self.plan.gradients(self._walkers[0].step)
        return int(np.clip(_WORK_AT_ONCE / gradients / (self._target.bound.cost(self._target.observed) + 500), 1, 250))

    def _advance(self, number: int, draws: int, thin: int) -> tuple[Floats, dict[str, Array]]:
        x, _, statistics = self._walkers[number].walk(self.plan, draws, thin * self.plan.sweeps)
        return x, statistics


def explore(
    target: Target, peaks: Sequence[Laplace], symmetry: Symmetry, options: SamplerOptions, rng: np.random.Generator
) -> list[Sampler]:
    """A tuned sampler for each region that holds a share of the posterior. Both they and `peaks` go by mass."""
    labels, density = Labels.of(target.permute, symmetry, target.periodic), target.density()
    atlas = Atlas.of(labels, [peak.peak.x for peak in peaks], [_first_axes(target, peak) for peak in peaks])
    plan, n = Plan(atlas, atlas, _DURATION), max(options.chains, _FEWEST_WALKERS, len(peaks) + 1)
    starts = [_dispersed(target, atlas, number % len(peaks), rng) for number in range(n)]
    walkers = [Walker(density, x, _FIRST_STEP, own) for x, own in zip(starts, rng.spawn(n), strict=True)]
    lengths = np.diff(np.rint(max(options.tune, 1) * np.array([0, *_STAGES])).astype(int))
    history = list[_Seen]()
    with side_by_side("Tuning", n, int(lengths.sum()), options.shown) as repeat:
        for stage, length in ((stage, length) for stage, length in enumerate(lengths) if length):
            window = _Window(plan, walkers, length, options.target_accept)
            repeat(window.walk, window.n_blocks)
            history.append(window.seen())
            if length >= _FEWEST_TO_LEARN:
                step = float(np.median([walker.step for walker in walkers]))
                with np.errstate(all="ignore"):
                    plan = _learned(plan, history, step, rng, refit=stage < len(_STAGES) - 1)
    return _samplers(target, peaks, plan, history[-1], walkers, options, rng)


def _first_axes(target: Target, peak: Laplace) -> Floats:
    """Those of the normal approximation, but on a plateau not far wider than a single row would leave them."""
    _, lengths, directions = np.linalg.svd(peak.axes / target.per_row)
    return (lengths / np.hypot(1, lengths / 2))[:, None] * directions * target.per_row  # type: ignore[no-any-return]


def _dispersed(target: Target, atlas: Atlas, chart: int, rng: np.random.Generator) -> Floats:
    """Wider than the chart, unless the posterior is far lower there than a normal one would be."""
    density, centre = target.density(), atlas.centres[chart]
    away, lowest = (
        1.5 * rng.standard_normal(target.size) @ atlas.axes[chart],
        density(centre)[0] - 2.25 * target.size - 5,
    )
    while density(centre + away)[0] < lowest:
        away *= 0.7
    return centre + away  # type: ignore[no-any-return]


class _Window:
    """One stage of tuning, in blocks after each of which a walker adapts its step."""

    def __init__(self, plan: Plan, walkers: list[Walker], length: int, target_accept: float) -> None:
        self._plan, self._walkers, self._target_accept = plan, walkers, target_accept
        self.n_blocks = min(length, _BLOCKS)
        self._lengths = np.diff(np.rint(np.linspace(0, length, self.n_blocks + 1)).astype(int))
        self._parts = [list[tuple[Floats, Floats, dict[str, Array]]]() for _ in walkers]

    def walk(self, number: int) -> int:
        walker, parts = self._walkers[number], self._parts[number]
        length = int(self._lengths[len(parts)])
        parts.append(walker.walk(self._plan, length * self._plan.sweeps, 1))
        miss = parts[-1][2]["acceptance_rate"].mean() - self._target_accept
        walker.step = min(walker.step * np.exp(2 * miss / len(parts) ** 0.5), _DURATION)
        return length

    def seen(self) -> _Seen:
        x, slopes = (np.array([np.concatenate([part[i] for part in own]) for own in self._parts]) for i in (0, 1))
        columns = self._parts[0][0][2]
        return _Seen(
            x, slopes, {k: np.array([np.concatenate([p[2][k] for p in own]) for own in self._parts]) for k in columns}
        )


def _learned(plan: Plan, history: list[_Seen], step: float, rng: np.random.Generator, *, refit: bool) -> Plan:
    """The plan for the next stage. The earliest points, which may lie far out, are soon forgotten."""
    latest, remembered = history[-1], history[len(history) // 3 :]
    time = _correlation_time(plan, latest)
    smooth = len(plan.atlas) == len(plan.guide) and plan.n_steps(step) < _SMOOTH_STEPS and time < _SMOOTH_TIME
    rate = float(latest.statistics["jump_rate"].mean()) if plan.jumps else 1.0
    if refit:
        x, slopes = (np.concatenate([np.concatenate(getattr(s, k)) for s in remembered]) for k in ("x", "slopes"))
        x, slopes = (array[:: -(-len(x) // _MOST_POINTS)] for array in (x, slopes))
        smooth = smooth or (len(history) == 1 and plan.n_steps(step) < _SMOOTH_STEPS)
        atlas = plan.atlas.fitted(x, slopes, 1 if smooth else charts_for(x), rng)
        guide = atlas.merged(latest.regions(atlas)[0], x, slopes, rng)
        plan = replace(
            plan, atlas=atlas, guide=guide, duration=_DURATION * (1 if smooth else guide.elongation**0.1), smooth=smooth
        )
    jumps = float(np.clip(rate / _GOOD_RATE, *_JUMPS)) if len(plan.atlas) > 1 or not smooth else 0.0
    plan = replace(plan, jumps=jumps)
    most = min(_MOST_TUNING_SWEEPS if refit else np.inf, _MOST_GRADIENTS / plan.gradients(step))
    time = time if refit else min(time, _correlation_time(plan, history[-2]))  # a run that is too short goes on
    return replace(plan, sweeps=max(round(min(time / _DRAWS_FOR_ONE, most)), 1))


def _correlation_time(plan: Plan, seen: _Seen) -> float:
    """The sweeps for each independent draw of the slowest coordinate, about the centres of the regions."""
    chosen = plan.guide.chances(seen.points).argmax(axis=1)
    x = plan.guide.carried(chosen, seen.points, seen.points)[0] - plan.guide.centres[chosen]
    return len(x) / worst_mixing(x.reshape(seen.x.shape))[0]


def _samplers(
    target: Target, peaks: Sequence[Laplace], plan: Plan, seen: _Seen, walkers: list[Walker], options: SamplerOptions,
    rng: np.random.Generator,
) -> list[Sampler]:  # fmt: skip
    """A region that is light, or has no peak or no point, joins the heaviest."""
    atlas, density = plan.atlas, target.density()
    regions, visited = seen.regions(atlas)
    of_peaks = regions[atlas.chances(np.array([peak.peak.x for peak in peaks])).argmax(axis=1)]
    kept = [region for region in dict.fromkeys(of_peaks) if region in visited] or [visited[0, -1]]
    shares = np.ones(1)
    if len(kept) > 1:
        shares = special.softmax([_rough_mass(target, replace(atlas, home=regions == region), rng) for region in kept])
        kept, shares = [kept[i] for i in np.argsort(-shares) if shares[i] > _LIGHT], -np.sort(-shares)
    samplers = []
    for region, share in zip(kept, shares, strict=False):
        home = (regions == region) | (~np.isin(regions, kept) & (region == kept[0]))
        own = replace(plan, atlas=replace(atlas, home=home))
        if plan.smooth and home.sum() == 1:
            own = replace(own, jumps=0.0)
        there = visited == region
        # Each chain starts at the latest point in the region of a walker of its own, as far as there are any.
        walker, sweep = np.nonzero(there)
        chosen = np.argsort(there[:, ::-1].cumsum(axis=1)[:, ::-1][there], kind="stable")
        chosen = np.resize(chosen, options.chains)
        step = float(np.exp(np.average(np.log([w.step for w in walkers]), weights=there.sum(axis=1))))
        starts = zip(seen.x[walker[chosen], sweep[chosen]], rng.spawn(options.chains), strict=True)
        peak = peaks[int(np.argmax(of_peaks == region))]
        samplers.append(Sampler(peak, share, own, target, [Walker(density, x, step, r) for x, r in starts], options))
    return samplers


def _rough_mass(target: Target, atlas: Atlas, rng: np.random.Generator) -> float:
    """The logarithm of that at home, but for a constant, by importance sampling."""
    x, sources = atlas.draw(_TRIAL_POINTS, rng)
    weights = evaluated(target.density(), x, threads=target.is_heavy)[0] - atlas.log_density(x, sources)
    return float(special.logsumexp(np.where(np.isnan(weights), -np.inf, weights)))
