"""NUTS through nutpie, started from the normal approximation at a mode.

Where that approximation is good, sampling coordinates in which it is standard doubles the effective draws a
gradient. In a funnel or on a ridge its axes mislead, so there only its scales are used, with low-rank adaptation.
"""

import numpy as np

from bayes_hmm._backend import nutpie_adapter
from bayes_hmm.arrays import Floats
from bayes_hmm.inference.optimise import Laplace
from bayes_hmm.inference.sampling import Run, SamplerOptions
from bayes_hmm.inference.target import Target
from bayes_hmm.running import cores, one_blas_thread, progress

_DISPERSION = 1.5
_NORMAL_ENOUGH = 2.5
"""How many times faster than its normal approximation a density may fall, for that to be of use."""


def run_nuts(
    target: Target, mode: Laplace, options: SamplerOptions, rng: np.random.Generator, *, whiten: bool = True
) -> Run:
    """Chains start dispersed around `mode`. After Ctrl-C the draws so far are returned, if there are any."""
    size, near = target.size, target.density(1.0, (mode.peak.x, mode.axes))
    falls = [mode.peak.height - near(z)[0] for z in np.random.default_rng(0).normal(size=(9, size))]
    normal = whiten and float(np.median(falls)) < _NORMAL_ENOUGH * (size + 4) / 2
    normal = normal and not any(p.penalised for p in target.bound.free)
    axes = mode.axes if normal else np.diag(np.linalg.norm(mode.axes, axis=0))
    density, to_sampled = target.density(1.0, (mode.peak.x, axes)), mode.axes @ np.linalg.inv(axes)

    def initial_point(seed: int) -> Floats:
        z = _DISPERSION * np.random.default_rng(seed).normal(size=size)
        while near(z)[0] < mode.peak.height - _DISPERSION**2 * size - 5:  # far worse than a normal would be
            z *= 0.7
        return z @ to_sampled

    total = options.chains * (options.tune + options.draws)
    with one_blas_thread, progress("Sampling", total, options.shown) as report:
        z, statistics, interrupted = nutpie_adapter.sample(
            density,
            size,
            initial_point,
            report if options.shown else None,
            draws=options.draws,
            tune=options.tune,
            chains=options.chains,
            cores=min(options.chains, max(4, cores())),  # chains that advance together all have draws to keep
            seed=int(rng.integers(2**62)),
            target_accept=options.target_accept,
            adaptation="diag" if normal else "low_rank",
        )
        if not interrupted:
            report(total)
    return Run(mode.peak.x + z @ axes, statistics, interrupted)
