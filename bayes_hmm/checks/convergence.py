"""Findings about the sampling: whether the chains converged, and what the search and the relabelling met."""

from collections.abc import Iterator, Mapping

import numpy as np
import xarray as xr
from scipy import special

from bayes_hmm.arrays import CHAIN, DRAW, MODE, Ints
from bayes_hmm.checks.diagnosis import Finding
from bayes_hmm.results.summary import convergence

R_HAT_AIM, R_HAT_FAILED = 1.01, 1.05
ESS_PER_CHAIN = 100
TOLERATED_DIVERGENCES = 0.001
_TOLERATED_SATURATION, _LOWEST_BFMI = 0.05, 0.3
_MISPLACED, _MISSCALED = 1 / 3, 1.5
_FALSE_ALARMS = 0.01
"""How often each limit is passed by chance, in a run whose every parameter only just has `ESS_PER_CHAIN`."""
_FIRM_UP = "look for a state or an effect that the data hardly inform, and firm up its prior or remove it."


def limits(chains: int, entries: int) -> tuple[float, float]:
    """The highest R-hat and the lowest ESS that chance explains, among so many numbers of a run that is good enough.

    R-hat compares m half-chains. If they agree, R-hat^2 - 1 is about m / ESS times chi-square(m - 1) / (m - 1). The
    logarithm of an estimated ESS has a standard deviation of about 3 / sqrt(ESS). Each is the worse of two figures.
    """
    aim, halves, level = ESS_PER_CHAIN * chains, 2 * chains, _FALSE_ALARMS / (2 * entries)
    r_hat = np.sqrt(1 + halves / aim * special.chdtri(halves - 1, level) / (halves - 1))
    ess = aim * np.exp(3 * special.ndtri(level) / aim**0.5)
    return min(float(r_hat), R_HAT_FAILED - 0.005), max(float(ess), ESS_PER_CHAIN)


def sampling_findings(groups: Mapping[str, xr.Dataset]) -> Iterator[Finding]:
    """Convergence after relabelling, of each mode on its own, and what relabelling and the search found."""
    if groups["sample_stats"].attrs.get("interrupted"):
        yield Finding(
            "interrupted",
            f"Sampling was interrupted, and {groups['posterior'].sizes[DRAW]} draws a chain were kept.",
            "Fit again before reporting: other modes may be missing too.",
        )
    if "mode_posterior" not in groups:
        yield from run_findings(groups["posterior"], groups["sample_stats"])
        yield from _switching(groups["relabelling"]["permutation"].values)
        return
    masses = groups["modes"]["mass"].values
    yield Finding(
        "modes",
        f"The posterior has {len(masses)} distinct modes, which are not relabellings of each other, holding "
        f"{', '.join(f'{mass:.0%}' for mass in masses)} of the mass. Each was sampled, and all results weight them so.",
        "An average over modes may describe none of them: see fit.mode(i), and consider another number of states.",
        problem=False,
    )
    for mode in range(len(masses)):
        posterior, statistics = (groups[name].isel({MODE: mode}) for name in ("mode_posterior", "mode_sample_stats"))
        yield from run_findings(posterior, statistics, f" in mode {mode}")


def run_findings(posterior: xr.Dataset, statistics: xr.Dataset, where: str = "") -> Iterator[Finding]:
    """What is wrong with one run of the sampler, or with one normal approximation."""
    if "misplaced" in statistics:
        yield from _approximation(float(statistics["misplaced"].max()), float(statistics["misscaled"].max()), where)
        return
    yield from _mixing(posterior, statistics, where)
    yield from _steps(statistics, where)


def _approximation(misplaced: float, misscaled: float, where: str) -> Iterator[Finding]:
    faults = [f"an estimate may be off by {misplaced:.1f} standard deviations"] * (misplaced > _MISPLACED)
    faults += [f"an interval's width may be off by a factor of {misscaled:.1f}"] * (misscaled > _MISSCALED)
    if faults:
        yield Finding(
            "approximation",
            f"The normal approximation is poor{where}: {', and '.join(faults)}.",
            "It may still serve to choose a model. Fit with the default method before reporting.",
        )


def _mixing(posterior: xr.Dataset, statistics: xr.Dataset, where: str) -> Iterator[Finding]:
    table, chains = convergence(posterior), posterior.sizes[CHAIN]
    if table.empty:
        return
    highest, lowest = limits(chains, len(table))
    ess = table[["ess_bulk", "ess_tail"]].min(axis=1)
    r_hat = table["r_hat"][table["r_hat"] > np.where(ess < lowest, R_HAT_AIM, highest)]
    if len(r_hat):
        message = f"The chains disagree{where}: after relabelling, R-hat is {r_hat.max():.3f} for {r_hat.idxmax()}"
        if _in_distinct_modes(statistics, r_hat.max()):
            yield Finding(
                "distinct_modes",
                f"{message}, and they differ in log density. This is not label switching: they are in distinct "
                "modes, which count here by their number of chains and not by their mass.",
                "Do not pool them. Fit again with more starts and a longer tune, or start all chains in the best mode.",
            )
        else:
            yield Finding(
                "r_hat",
                f"{message}, and it should be close to 1.",
                f"Fit again with more draws and a longer tune. If it stays high, {_FIRM_UP}",
            )
    if not ess.min() >= lowest:
        found = f"is only {ess.min():.0f} for {ess.idxmin()}" if ess.notna().any() else "cannot be estimated"
        yield Finding(
            "ess",
            f"The effective sample size{where} {found}. Reliable intervals need about {ESS_PER_CHAIN * chains}.",
            "Fit again with more draws.",
        )


def _steps(statistics: xr.Dataset, where: str) -> Iterator[Finding]:
    total = statistics.sizes.get(CHAIN, 0) * statistics.sizes.get(DRAW, 0)
    if count := int(np.sum(statistics.get("diverging", 0))):
        yield Finding(
            "divergences",
            f"The sampler diverged in {count} of {total} draws{where}, so part of the posterior may be missed.",
            f"Raise target_accept. If that does not help, {_FIRM_UP}",
            problem=count > TOLERATED_DIVERGENCES * total,
        )
    if count := int(np.sum(statistics.get("reached_max_treedepth", 0))):
        yield Finding(
            "tree_depth",
            f"The sampler reached its maximum tree depth in {count} of {total} draws{where}, so it explores slowly.",
            f"Fit again with a longer tune. If that does not help, {_FIRM_UP}",
            problem=count > _TOLERATED_SATURATION * total,
        )
    if "energy" in statistics and statistics.sizes[DRAW] >= 20:
        energy = statistics["energy"]
        if (bfmi := float(((energy.diff(DRAW) ** 2).mean(DRAW) / energy.var(DRAW, ddof=1)).min())) < _LOWEST_BFMI:
            yield Finding(
                "bfmi",
                f"A chain{where} has a BFMI of {bfmi:.2f}, and it should be over {_LOWEST_BFMI}: the sampler's energy "
                "changes so slowly that it may miss the tails of the posterior.",
                _FIRM_UP.capitalize(),
            )


def _in_distinct_modes(statistics: xr.Dataset, r_hat: float) -> bool:
    """Relabelled copies have the same density, so chains whose densities differ are somewhere else."""
    if "lp" not in statistics or statistics.sizes[CHAIN] < 2 or r_hat < 1.1:
        return False
    heights = statistics["lp"].values
    return bool(np.ptp(heights.mean(axis=1)) > heights.std(axis=1).mean())


def _switching(permutations: Ints) -> Iterator[Finding]:
    within = int((np.diff(permutations, axis=1) != 0).any(axis=-1).sum())
    usual = {
        tuple(labels[np.argmax(counts)])
        for labels, counts in (np.unique(chain, axis=0, return_counts=True) for chain in permutations)
    }
    if within or len(usual) > 1:
        yield Finding(
            "label_switching",
            f"Labels switched {within} times within chains, and the chains mostly used {len(usual)} "
            f"labelling{'s' if len(usual) > 1 else ''}. Relabelling has undone this.",
            "Use the relabelled draws; fit.raw_posterior has the others.",
            problem=False,
        )
