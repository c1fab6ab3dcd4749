"""Exploring a posterior from all its peaks at once, and then sampling each region that this finds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayes_hmm.arrays import Array, Floats
from bayes_hmm.inference.atlas.charts import Atlas
from bayes_hmm.inference.atlas.labels import Labels
from bayes_hmm.inference.atlas.tuning import QUARTER_TURN, Seen, jumps_at, refitted, tune
from bayes_hmm.inference.atlas.walker import Plan, Walker
from bayes_hmm.inference.bridge import evaluated
from bayes_hmm.inference.optimise import Laplace
from bayes_hmm.inference.sampling import Chains, Run, SamplerOptions
from bayes_hmm.inference.target import Target
from bayes_hmm.relabel import Symmetry

_FEWEST_WALKERS, _FIRST_STEP = 4, 0.5
_LIGHT, _TRIAL_POINTS = 0.02, 400
_WORK_AT_ONCE, _DRAWS_LEARNED_FROM, _STUCK = 4e6, 750, 0.15


@dataclass
class Sampler(Chains):
    """The chains of one region, in which `peak` is the heaviest, and which holds roughly this `share` of the mass."""

    peak: Laplace
    share: float
    plan: Plan
    _target: Target
    _walkers: list[Walker]
    _options: SamplerOptions
    _history: list[Seen]

    def _block(self, thin: int) -> int:
        gradients = thin * self.plan.sweeps * self.plan.gradients(self._walkers[0].step)
        return int(np.clip(_WORK_AT_ONCE / gradients / (self._target.bound.cost(self._target.observed) + 500), 1, 250))

    def _advance(self, number: int, draws: int, thin: int) -> tuple[Floats, dict[str, Array]]:
        x, _, statistics = self._walkers[number].walk(self.plan, draws, thin * self.plan.sweeps)
        return x, statistics

    def learn(self, run: Run, ess: float) -> bool:
        """Take smaller steps if that run diverged, and chart whatever held it up. Says if either was so.

        The charts of one region among several stay as they are, since they also set its borders.
        """
        diverged, stuck = run.statistics["diverging"].any(), ess < _STUCK * run.x[..., 0].size
        for walker in self._walkers if diverged else ():
            walker.step /= 2
        if stuck and self.plan.atlas.home.all():
            some = np.s_[:, :: -(-run.x.shape[1] // _DRAWS_LEARNED_FROM)]
            slopes = evaluated(self._target.density(), np.concatenate(run.x[some]), threads=self._target.is_heavy)[1]
            statistics = {name: values[some] for name, values in run.statistics.items()}
            self._history.append(Seen(run.x[some], slopes.reshape(run.x[some].shape), statistics))
            with np.errstate(all="ignore"):
                plan = refitted(self.plan, self._history, self._walkers[0].rng, smooth=False)
            self.plan = replace(plan, jumps=plan.jumps or jumps_at(1.0))
        return bool(diverged or stuck)


def explore(
    target: Target, peaks: Sequence[Laplace], symmetry: Symmetry, options: SamplerOptions, rng: np.random.Generator
) -> list[Sampler]:
    """A tuned sampler for each region that holds a share of the posterior. Both they and `peaks` go by mass."""
    labels, density = Labels.of(target.permute, symmetry, target.periodic), target.density()
    atlas = Atlas.of(labels, [peak.peak.x for peak in peaks], [_first_axes(target, peak) for peak in peaks])
    n = max(options.chains, _FEWEST_WALKERS, len(peaks) + 1)
    starts = [_dispersed(target, atlas, number % len(peaks), rng) for number in range(n)]
    walkers = [Walker(density, x, _FIRST_STEP, own) for x, own in zip(starts, rng.spawn(n), strict=True)]
    return _samplers(
        target, peaks, *tune(Plan(atlas, atlas, QUARTER_TURN), walkers, options, rng), walkers, options, rng
    )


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


def _samplers(
    target: Target, peaks: Sequence[Laplace], plan: Plan, history: list[Seen], walkers: list[Walker],
    options: SamplerOptions, rng: np.random.Generator,
) -> list[Sampler]:  # fmt: skip
    """A region that is light, or has no peak or no point, joins the heaviest."""
    atlas, density, seen = plan.atlas, target.density(), history[-1]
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
        samplers.append(
            Sampler(peak, share, own, target, [Walker(density, x, step, r) for x, r in starts], options, history[-2:])
        )
    return samplers


def _rough_mass(target: Target, atlas: Atlas, rng: np.random.Generator) -> float:
    """The logarithm of that at home, but for a constant, by importance sampling."""
    x, sources = atlas.draw(_TRIAL_POINTS, rng)
    weights = evaluated(target.density(), x, threads=target.is_heavy)[0] - atlas.log_density(x, sources)
    return float(special.logsumexp(np.where(np.isnan(weights), -np.inf, weights)))
