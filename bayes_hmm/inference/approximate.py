"""Draws from a normal approximation, and measures of how poor it is.

Such a run has two statistics, which are the same in all draws. `misplaced` is the largest error that may
remain in a coordinate's centre, in standard deviations, and `misscaled` the largest factor by which a width is off.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from bayes_hmm.arrays import Floats
from bayes_hmm.inference.multilevel.approximation import Integrated
from bayes_hmm.inference.multilevel.sampler import Sampler
from bayes_hmm.inference.multilevel.transport import Frame
from bayes_hmm.inference.optimise import Laplace
from bayes_hmm.inference.sampling import Run, SamplerOptions
from bayes_hmm.inference.target import Target

_PAIRS, _END = 100, 1.6
_CHAINS, _WARM_UP, _SWEEPS = 2, 50, 210


def _run(x: Floats, options: SamplerOptions, misplaced: Floats, misscaled: Floats) -> Run:
    shape = options.chains, options.draws
    worst = {"misplaced": np.abs(misplaced).max(), "misscaled": np.maximum(misscaled, 1 / misscaled).max()}
    return Run(
        x.reshape(*shape, -1), {k: np.full(shape, np.nan_to_num(v, nan=np.inf)) for k, v in worst.items()}, False
    )


def around_peak(target: Target, mode: Laplace, options: SamplerOptions, rng: np.random.Generator) -> Run:
    """The mean gradient over the approximation moves its centre from the mode towards the mean.

    Under the posterior itself that gradient averages 0, and its product with each coordinate averages -1. A skewed
    posterior falls too fast on one side and too slowly on the other, so widths are off by about that whole ratio.
    """
    z = rng.standard_normal((_PAIRS, target.size))
    z = np.concatenate([z, -z]) / np.sqrt((z**2).mean(axis=0))
    density = target.density(1.0, (mode.peak.x, mode.axes))
    heights, slopes = map(np.array, zip(*map(density, z), strict=True))
    bend = np.where(np.isfinite(heights).all(), -(z * slopes).mean(axis=0).clip(max=-1e-9), np.inf)
    shift = slopes.mean(axis=0) / bend
    drawn = shift.clip(-1, 1) + rng.standard_normal((options.chains * options.draws, target.size))
    return _run(mode.peak.x + drawn @ mode.axes, options, shift / 2, bend)


def with_effects_integrated(start: Integrated, options: SamplerOptions, rng: np.random.Generator) -> Run:
    """Given the spreads, the population is normal. A short run of the sampler sets its centre and widths, which
    Laplace's method gets wrong where there are many groups with few rows, and supplies the spreads and the units.
    """
    sampler = Sampler(start, replace(options, chains=_CHAINS, tune=_WARM_UP), rng)
    sampler.tune(refit=False)
    seen, n = sampler.traced(_SWEEPS), len(start.frame.spreads)
    points, forces = (seen[name].reshape(_CHAINS * _SWEEPS, -1) for name in ("population", "force"))
    # The force averages 0, so what it explains of the run's own error can be taken out.
    gain = ((points - points.mean(axis=0)) * forces).mean(axis=0) / forces.var(axis=0)
    cleared = (points - gain * forces).reshape(_CHAINS, _SWEEPS, -1)
    points = points + cleared.mean(axis=(0, 1)) - points.mean(axis=0)
    low, centre, high = np.quantile(points, special.ndtr([-_END, 0, _END]), axis=0)
    spreads, sd = sampler.tuning.fold.backward(points[:, :n]), (high - low) / (2 * _END)
    units, x = seen["units"].reshape(len(points), *start.layout.units.index.shape), []
    turns = np.sort(
        rng.permutation(np.arange(max(total := options.chains * options.draws, len(points))))[:total] % len(points)
    )
    for number, count in zip(*np.unique(turns, return_counts=True), strict=True):
        frame = Frame(start.quadratic, spreads[number])
        tops = centre[n:] + sd[n:] * rng.standard_normal((count, len(sd) - n))
        x += [start.layout.standardised(frame.place(top, units[number]).point) for top in tops]
    apart, sides = np.ptp(cleared.mean(axis=1), axis=0) / sd / 3, np.array([centre - low, high - centre]) / (_END * sd)
    return _run(rng.permutation(np.array(x)), options, apart, sides[:, n:])
