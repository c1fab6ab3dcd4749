"""The whole Bayesian fit: search, sample each mode, relabel, weigh, and order the states."""

from typing import Any

import numpy as np
import xarray as xr

from bayes_hmm.arrays import CHAIN, DRAW, MODE, Array, Ints
from bayes_hmm.checks.convergence import run_findings
from bayes_hmm.inference.labelled_draws import canonical_order, posterior_dataset, relabelling_group
from bayes_hmm.inference.modes import distinct_modes, sample_modes
from bayes_hmm.inference.optimise import Peak
from bayes_hmm.inference.runs import Mode
from bayes_hmm.inference.sampling import SamplerOptions
from bayes_hmm.inference.target import Target
from bayes_hmm.relabel import Symmetry, compose, permute

_DRAWS_THAT_AGREE, _ROWS_THAT_DIFFER = 12, 0.02


def sample_peaks(
    target: Target, peaks: list[Peak], options: SamplerOptions, order_by: str | None, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """The groups of the fit's `DataTree`.

    With several modes, each chain of `posterior` mixes their runs in proportion to their mass, and the
    whole runs stand in `mode_posterior`, `mode_relabelling` and `mode_sample_stats`.
    """
    symmetry = target.symmetry(peaks[0].x)
    candidates = distinct_modes(target, peaks, symmetry)
    modes = sample_modes(target, candidates, symmetry, options, rng)
    chains, draws = np.min([mode.x.shape[:2] for mode in modes], axis=0)
    whole, coords = np.s_[:chains, :draws], {CHAIN: np.arange(chains), DRAW: np.arange(draws)}

    def dataset(x: Array, permutations: Ints) -> xr.Dataset:
        return posterior_dataset(target.bound, target.permuted(target.constrain(x), permutations))

    def statistics(columns: dict[str, Array]) -> xr.Dataset:
        return xr.Dataset({name: ((CHAIN, DRAW), v[whole]) for name, v in columns.items()}, coords)

    runs = [dataset(mode.run.x[whole], mode.permutations[whole]) for mode in modes]
    orders, rules = zip(*_orders(target, modes, runs, symmetry, order_by), strict=True)
    runs = [permute(run, order) for run, order in zip(runs, orders, strict=True)]
    labels = [compose(mode.permutations[whole], order) for mode, order in zip(modes, orders, strict=True)]
    stats = [statistics(mode.run.statistics) for mode in modes]
    relabellings = [relabelling_group(p, runs[0], symmetry, rules[0]) for p in labels]
    groups = {"posterior": runs[0], "sample_stats": stats[0], "relabelling": relabellings[0], "modes": _listing(modes)}
    if len(modes) > 1:
        source = _shares([mode.mass for mode in modes], chains, draws)
        # Shuffling makes the mixture of good runs a good chain. It would make that of a failed run look like one.
        findings = (finding for run in zip(runs, stats, strict=True) for finding in run_findings(*run))
        if options.approximate or not any(finding.problem for finding in findings):
            source = rng.permuted(source, axis=1)

        def mixed(arrays: list[Array]) -> Array:
            return np.stack([array[whole] for array in arrays])[source, np.arange(chains)[:, None], np.arange(draws)]

        columns = {name: mixed([mode.run.statistics[name] for mode in modes]) for name in modes[0].run.statistics}
        groups |= {
            "posterior": dataset(mixed([mode.run.x for mode in modes]), mixed(labels)),
            "sample_stats": statistics(columns | {MODE: source}),
            "relabelling": relabelling_group(mixed(labels), runs[0], symmetry, rules[0]),
            "mode_posterior": xr.concat(runs, MODE),
            "mode_relabelling": xr.concat(relabellings, MODE),
            "mode_sample_stats": xr.concat(stats, MODE),
        }
    groups["modes"].attrs["highest"] = max(mode.peak.height for mode in candidates)  # it may hold too little mass
    groups["sample_stats"].attrs["interrupted"] = int(modes[0].run.interrupted)
    return groups


def _orders(
    target: Target, modes: list[Mode], runs: list[xr.Dataset], symmetry: Symmetry, order_by: str | None
) -> list[tuple[Ints, str]]:
    """Each run's canonical order, so that a name such as "low" is true in every mode.

    A run's states keep the names of those like them in the first run, if its draws do not agree on an order, or if
    both runs put the rows in the same states.
    """

    def order(draws: xr.Dataset) -> tuple[Ints, str]:
        return canonical_order(target.bound, draws, symmetry, order_by)

    def is_clear(run: xr.Dataset) -> bool:
        some = np.linspace(0, run.sizes[DRAW] - 1, _DRAWS_THAT_AGREE).astype(int)
        return len({tuple(order(run.isel({CHAIN: [0], DRAW: [i]}))[0]) for i in some}) == 1

    def is_apart(mode: Mode) -> bool:
        one, other = (target.smooth(each.laplace.peak.x) for each in (modes[0], mode))
        return bool(np.abs(one - other).sum(axis=1).mean() / 2 > _ROWS_THAT_DIFFER)

    first = order(runs[0])
    others = zip(modes[1:], runs[1:], strict=True)
    return [first, *(order(run) if is_apart(mode) and is_clear(run) else first for mode, run in others)]


def _shares(masses: list[float], chains: int, draws: int) -> Ints:
    """The mode that each draw of each chain comes from: in the right numbers, one mode after the other."""
    levels = (np.arange(draws) + (np.arange(chains)[:, None] + 0.5) / chains) / draws
    return np.searchsorted(np.cumsum(masses)[:-1], levels)


def _listing(modes: list[Mode]) -> xr.Dataset:
    columns: dict[str, list[Any]] = {
        "mass": [mode.mass for mode in modes],
        "log_posterior": [mode.laplace.peak.height for mode in modes],
        "starts": [mode.laplace.peak.starts for mode in modes],
    }
    return xr.Dataset({name: (MODE, values) for name, values in columns.items()}, {MODE: np.arange(len(modes))})
