"""NUTS through nutpie, started from the normal approximation at a mode.

Where that approximation is good, sampling coordinates in which it is standard doubles the effective draws a
gradient. In a funnel or on a ridge its axes mislead, so there only its scales are used, with low-rank adaptation.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numba import types

from bayes_hmm._backend.dispatching import c_function
from bayes_hmm.arrays import Array, Floats
from bayes_hmm.inference.optimise import Laplace
from bayes_hmm.inference.target import Target
from bayes_hmm.running import cores, one_blas_thread, progress

ARVIZ_NAMES = {"logp": "lp", "depth": "tree_depth", "maxdepth_reached": "reached_max_treedepth"}
"""The statistics that nutpie names otherwise than ArviZ does."""
_STATISTICS = ("diverging", "energy", "n_steps", "step_size", *ARVIZ_NAMES)
_DISPERSION = 1.5
_FEWEST_DRAWS = 4
_NORMAL_ENOUGH = 2.5
"""How many times faster than its normal approximation a density may fall, for that to be of use."""


@dataclass(frozen=True)
class SamplerOptions:
    draws: int = 1000
    tune: int = 300
    chains: int = 4
    target_accept: float = 0.8
    shown: bool = False


@dataclass(frozen=True)
class Run:
    """Points (chain, draw, size), and the sampler's statistics (chain, draw)."""

    x: Floats
    statistics: dict[str, Array]
    interrupted: bool


def _copy(dim: int, _: int, point: Any, out: Any, user: Any) -> int:
    for i in range(dim):
        out[i] = point[i]
    return 0


@cache
def _identity() -> Any:
    doubles = types.CPointer(types.double)
    return c_function(_copy, types.int64(types.uint64, types.uint64, doubles, doubles, types.voidptr))


def run_nuts(
    target: Target, mode: Laplace, settings: SamplerOptions, rng: np.random.Generator, *, whiten: bool = True
) -> Run:
    """Chains start dispersed around `mode`. After Ctrl-C the draws so far are returned, if there are any."""
    import nutpie  # only sampling needs it
    from nutpie.compile_pymc import CompiledPyMCModel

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

    compiled = CompiledPyMCModel(
        dims={},
        compiled_logp_func=density.function,
        compiled_expand_func=_identity(),
        initial_point_func=initial_point,
        shared_data={},
        shared_var_keys={},
        user_data=density.table,
        n_expanded=size,
        shape_info=(["z"], [slice(0, size)], [(size,)]),
        logp_func=density,
        expand_func=None,
        _n_dim=size,
        _shapes={"z": (size,)},
        _coords={},
    )
    total, interrupted = settings.chains * (settings.tune + settings.draws), False
    with one_blas_thread, progress("Sampling", total, settings.shown) as report:
        sampler = nutpie.sample(
            compiled,
            draws=settings.draws,
            tune=settings.tune,
            chains=settings.chains,
            cores=min(settings.chains, max(4, cores())),  # chains that advance together all have draws to keep
            seed=int(rng.integers(2**62)),
            target_accept=settings.target_accept,
            adaptation="diag" if normal else "low_rank",
            progress_bar=False,
            progress_callback=(lambda chains: report(sum(c.finished_draws for c in chains)))
            if settings.shown
            else None,
            return_raw_trace=True,
            blocking=False,
        )
        try:
            trace = sampler.wait()
            report(total)
        except KeyboardInterrupt:
            trace, interrupted = sampler.abort(), True
    z, statistics = _after_tuning(trace, size, min(settings.draws, _FEWEST_DRAWS))
    return Run(mode.peak.x + z @ axes, statistics, interrupted)


def _after_tuning(trace: Any, size: int, fewest: int) -> tuple[Floats, dict[str, Array]]:
    """The largest block of chains and draws that is complete."""
    import pyarrow

    chains = []
    for draws, statistics in zip(*trace.get_arrow_trace(), strict=True):
        kept = ~np.asarray(statistics.column("tuning").to_numpy(), dtype=bool)
        columns = {name: statistics.column(name).to_numpy()[kept] for name in _STATISTICS}
        chains.append((np.reshape(np.asarray(pyarrow.array(draws.column("z")).flatten()), (-1, size))[kept], columns))
    lengths = np.array([len(z) for z, _ in chains])
    length = max(lengths, key=lambda n: n * np.sum(lengths >= n), default=0)
    if length < fewest:
        raise KeyboardInterrupt("interrupted during tuning, before there were draws to keep")
    chains = [chain for chain in chains if len(chain[0]) >= length]
    stacked = {ARVIZ_NAMES.get(k, k): np.stack([columns[k][:length] for _, columns in chains]) for k in _STATISTICS}
    return np.stack([z[:length] for z, _ in chains]), stacked
