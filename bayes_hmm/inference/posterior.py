"""The whole Bayesian fit: search, sample each mode, relabel, weigh, and order the states."""

from typing import Any

import numpy as np
import xarray as xr

from bayes_hmm.arrays import CHAIN, DRAW, MODE, Array, Ints
from bayes_hmm.inference.modes import Mode, distinct_modes, sample_modes
from bayes_hmm.inference.nuts import Settings
from bayes_hmm.inference.optimise import Peak
from bayes_hmm.inference.results import canonical_order, posterior_dataset, relabelling_group
from bayes_hmm.inference.search import search
from bayes_hmm.inference.target import Target
from bayes_hmm.relabel import compose, permute


def sample_posterior(
    target: Target, settings: Settings, starts: int | None, order_by: str | None, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    peaks = search(target, starts, rng, race=True, shown=settings.shown)
    return sample_peaks(target, peaks, settings, order_by, rng)


def sample_peaks(
    target: Target, peaks: list[Peak], settings: Settings, order_by: str | None, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """The groups of the fit's `DataTree`.

    With several modes, each chain of `posterior` mixes their runs in proportion to their mass, and the
    whole runs stand in `mode_posterior`, `mode_relabelling` and `mode_sample_stats`.
    """
    symmetry = target.symmetry(peaks[0].x)
    modes = sample_modes(target, distinct_modes(target, peaks, symmetry), symmetry, settings, rng)
    chains, draws = np.min([mode.x.shape[:2] for mode in modes], axis=0)
    source = _interleave([mode.mass for mode in modes], chains, draws, rng)

    def mixed(arrays: list[Array]) -> Array:
        return np.stack([array[:chains, :draws] for array in arrays])[
            source, np.arange(chains)[:, None], np.arange(draws)
        ]

    def dataset(x: Array, permutations: Ints) -> xr.Dataset:
        return posterior_dataset(target.process, target.permuted(target.constrain(x), permutations))

    def statistics(columns: dict[str, Array]) -> xr.Dataset:
        coords = {CHAIN: np.arange(chains), DRAW: np.arange(draws)}
        return xr.Dataset({name: ((CHAIN, DRAW), v[:chains, :draws]) for name, v in columns.items()}, coords)

    permutations = mixed([mode.permutations for mode in modes])
    posterior = dataset(mixed([mode.run.x for mode in modes]), permutations)
    order, rule = canonical_order(target.process, posterior, symmetry, order_by)
    stats = statistics({name: mixed([mode.run.statistics[name] for mode in modes]) for name in modes[0].run.statistics})
    groups = {
        "posterior": permute(posterior, order),
        "sample_stats": stats.assign_attrs(interrupted=int(any(mode.run.interrupted for mode in modes))),
        "relabelling": relabelling_group(compose(permutations, order), posterior, symmetry, rule),
        "modes": _listing(modes),
    }
    if len(modes) > 1:
        runs = [permute(dataset(m.run.x[:chains, :draws], m.permutations[:chains, :draws]), order) for m in modes]
        groups["sample_stats"][MODE] = ((CHAIN, DRAW), source)
        groups["mode_posterior"] = xr.concat(runs, MODE)
        labels = [compose(mode.permutations[:chains, :draws], order) for mode in modes]
        groups["mode_relabelling"] = xr.concat([relabelling_group(p, posterior, symmetry, rule) for p in labels], MODE)
        groups["mode_sample_stats"] = xr.concat([statistics(mode.run.statistics) for mode in modes], MODE)
    return groups


def _interleave(masses: list[float], chains: int, draws: int, rng: np.random.Generator) -> Ints:
    """The mode that each draw of each chain comes from: in the right numbers, at random places."""
    levels = (np.arange(draws) + (np.arange(chains)[:, None] + 0.5) / chains) / draws
    return rng.permuted(np.searchsorted(np.cumsum(masses)[:-1], levels), axis=1)


def _listing(modes: list[Mode]) -> xr.Dataset:
    columns: dict[str, list[Any]] = {
        "mass": [mode.mass for mode in modes],
        "log_posterior": [mode.laplace.peak.height for mode in modes],
        "starts": [mode.laplace.peak.starts for mode in modes],
    }
    return xr.Dataset({name: (MODE, values) for name, values in columns.items()}, {MODE: np.arange(len(modes))})
