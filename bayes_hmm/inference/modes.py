"""Sampling every mode that holds a share of the posterior, and weighing them against each other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from bayes_hmm.arrays import Floats
from bayes_hmm.inference.atlas.charts import Atlas
from bayes_hmm.inference.atlas.labels import Labels
from bayes_hmm.inference.atlas.sampler import explore
from bayes_hmm.inference.bridge import bridged, covering, evaluated
from bayes_hmm.inference.multilevel.approximation import Integrated
from bayes_hmm.inference.optimise import Laplace, Peak, climb
from bayes_hmm.inference.runs import Approximation, Mode, prolonged, sample_mode
from bayes_hmm.inference.sampling import SamplerOptions
from bayes_hmm.inference.search.rounds import CONTENDING
from bayes_hmm.inference.target import Target
from bayes_hmm.relabel import Symmetry, align
from bayes_hmm.results.labelling import informative_rows
from bayes_hmm.running import say

_MOST_MODES = 8
_WORTH_SAMPLING = 0.01
"""The share of the mass by the normal approximation, which is rough, so this is well below what matters."""
_WORTH_KEEPING, _WORTH_APPROXIMATING = 0.02, 0.2
_WORTH_EXPLORING, _MOST_ON_AN_ATLAS = 1e-5, 150
"""With more coordinates than that, tuning has too few points to fit a chart's matrix, and NUTS does better."""
_ANOTHER = "Another mode may hold about {:.0%} of the posterior, so it gets its own run."


def distinct_modes(target: Target, peaks: list[Peak], symmetry: Symmetry) -> Sequence[Approximation]:
    """The contending peaks, one for each set of relabelled copies, all labelled like the highest; heaviest first."""
    if integrated := [peak for peak in peaks if isinstance(peak, Integrated)]:
        return integrated
    reference = target.smooth(peaks[0].x)
    rows = informative_rows(reference)
    modes: list[Laplace] = []
    seen: list[Floats] = []

    def labelled_like(x: Floats, probabilities: Floats, like: Floats) -> Floats:
        return target.permute(x, align(probabilities.astype(np.float32), like, symmetry))

    def merged(peak: Peak) -> bool:
        probabilities = target.smooth(peak.x)[rows]
        for i, mode in enumerate(modes):
            if mode.distance(labelled_like(peak.x, probabilities, seen[i])) < 2:
                modes[i] = replace(mode, peak=replace(mode.peak, starts=mode.peak.starts + peak.starts))
                return True
        return False

    for peak in peaks:
        if peak.height < peaks[0].height - CONTENDING or merged(peak) or len(modes) == _MOST_MODES:
            continue
        x = labelled_like(peak.x, target.smooth(peak.x)[rows], reference[rows])
        rough = Laplace.at(target, replace(peak, x=x))
        polished = replace(climb(target, x, axes=rough.axes, tolerance=1e-6), starts=peak.starts)
        if not merged(polished):
            moved = rough.distance(polished.x) > 0.25
            modes.append(Laplace.at(target, polished) if moved else replace(rough, peak=polished))
            seen.append(target.smooth(polished.x)[rows])
    return sorted(modes, key=lambda mode: -mode.log_mass)


def sample_modes(
    target: Target,
    candidates: Sequence[Approximation],
    symmetry: Symmetry,
    options: SamplerOptions,
    rng: np.random.Generator,
) -> list[Mode]:
    """Runs at the modes that chains cannot cross between, heaviest first, each with its share of the mass."""
    peaks = [candidate for candidate in candidates if isinstance(candidate, Laplace)]
    if peaks and not options.approximate and not target.bound.layers and target.size <= _MOST_ON_AN_ATLAS:
        return _sample_regions(target, peaks, symmetry, options, rng)
    modes: list[Mode] = []
    interrupted = False
    for candidate, share in zip(candidates, softmax([c.log_mass for c in candidates]), strict=True):
        if interrupted or (modes and share < (_WORTH_APPROXIMATING if options.approximate else _WORTH_SAMPLING)):
            break
        try:
            if any(_visits(mode, candidate, target, symmetry) for mode in modes):
                continue
            if modes:
                say(_ANOTHER.format(share), options.shown)
            new = sample_mode(target, candidate, symmetry, options, rng)
            interrupted = new.run.interrupted
            if not any(_visits(new, mode.laplace, target, symmetry) for mode in modes):
                modes.append(new)
        except KeyboardInterrupt:
            if not modes:
                raise
            interrupted = True
    # The run that Ctrl-C stopped may be among those dropped, so all carry the mark.
    return [replace(mode, run=replace(mode.run, interrupted=interrupted)) for mode in _weighed(target, modes, rng)]


def _sample_regions(
    target: Target, peaks: list[Laplace], symmetry: Symmetry, options: SamplerOptions, rng: np.random.Generator
) -> list[Mode]:
    """The regions of an atlas share the whole space out between them, so nothing is counted twice, or left out."""
    worthy = [peak for peak in peaks if peak.log_mass > peaks[0].log_mass + np.log(_WORTH_EXPLORING)]
    samplers, modes = explore(target, worthy, symmetry, options, rng), list[Mode]()
    try:
        for sampler in samplers:
            if modes:
                say(_ANOTHER.format(sampler.share), options.shown)
            modes.append(prolonged(target, sampler.peak, symmetry, sampler, options))
            if modes[-1].run.interrupted:
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        if not modes:
            raise
        modes = [replace(mode, run=replace(mode.run, interrupted=True)) for mode in modes]
    if len(modes) == 1:
        return modes
    enough = all(_can_be_bridged(target, mode) for mode in modes)
    pairs = zip(modes, samplers, strict=False)
    return _with_masses(
        modes, [_log_mass(target, m, s.plan.atlas, rng) if enough else np.log(s.share) for m, s in pairs], 0
    )


def _visits(mode: Mode, other: Approximation, target: Target, symmetry: Symmetry) -> bool:
    """Whether most of a mode's chains spend time where the other peak's normal approximation is the higher."""
    own = mode.laplace
    towards = align(target.smooth(own.peak.x).astype(np.float32), target.smooth(other.peak.x), symmetry)
    x = target.permute(mode.x, towards)
    there = other.peak.height - other.distance(x) / 2 > own.peak.height - own.distance(mode.x) / 2
    return bool(np.mean(there.mean(axis=1) > 0.005) >= 0.5)


def _weighed(target: Target, modes: list[Mode], rng: np.random.Generator) -> list[Mode]:
    if len(modes) == 1:
        return modes
    enough = all(_can_be_bridged(target, mode) for mode in modes) and not any(
        layer.sets for layer in target.bound.layers
    )
    masses = [_log_mass(target, mode, None, rng) if enough else mode.laplace.log_mass for mode in modes]
    return _with_masses(modes, masses, _WORTH_KEEPING)


def _can_be_bridged(target: Target, mode: Mode) -> bool:
    return mode.x[..., 0].size >= 10 * target.size and "lp" in mode.run.statistics and mode.x.shape[1] >= 8


def _with_masses(modes: list[Mode], log_masses: Sequence[float], least: float) -> list[Mode]:
    mass = np.where((mass := softmax(log_masses)) < least, 0, mass)
    weighed = [replace(mode, mass=share / mass.sum()) for mode, share in zip(modes, mass, strict=True) if share]
    return sorted(weighed, key=lambda mode: -mode.mass)


def _log_mass(target: Target, mode: Mode, atlas: Atlas | None, rng: np.random.Generator) -> float:
    """Without an atlas, one is fitted to the first half of each chain."""
    x, heights, density = mode.run.x, mode.run.statistics["lp"], target.density()
    if atlas is None:
        first, x, heights = np.concatenate(mode.x[:, : (half := x.shape[1] // 2)]), mode.x[:, half:], heights[:, half:]
        atlas = covering(Labels.none(target.periodic), [(first, None)], np.concatenate(x), rng)
    return bridged(
        lambda x: evaluated(density, x, threads=target.is_heavy)[0], atlas, x, heights, 2 * heights.size, rng
    ).log
