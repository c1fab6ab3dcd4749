"""Sampling every mode that holds a share of the posterior, and weighing them against each other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from bayes_hmm.arrays import Floats
from bayes_hmm.inference.multilevel.approximation import Integrated
from bayes_hmm.inference.nuts import SamplerOptions
from bayes_hmm.inference.optimise import Laplace, Peak, climb
from bayes_hmm.inference.runs import Approximation, Mode, sample_mode
from bayes_hmm.inference.search.rounds import CONTENDING
from bayes_hmm.inference.target import Target
from bayes_hmm.relabel import Symmetry, align
from bayes_hmm.results.labelling import informative_rows
from bayes_hmm.running import say

_MOST_MODES = 8
_WORTH_SAMPLING = 0.01
"""The share of the mass by the normal approximation, which is rough, so this is well below what matters."""
_WORTH_KEEPING, _WORTH_APPROXIMATING = 0.02, 0.2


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
    modes: list[Mode] = []
    interrupted = False
    for candidate, share in zip(candidates, softmax([c.log_mass for c in candidates]), strict=True):
        if interrupted or (modes and share < (_WORTH_APPROXIMATING if options.approximate else _WORTH_SAMPLING)):
            break
        try:
            if any(_visits(mode, candidate, target, symmetry) for mode in modes):
                continue
            if modes:
                say(f"Another mode may hold about {share:.0%} of the posterior, so it gets its own run.", options.shown)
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
    enough = all(mode.x[..., 0].size >= 10 * target.size and "lp" in mode.run.statistics for mode in modes)
    bridged = enough and not any(layer.sets for layer in target.bound.layers)
    mass = softmax([_log_mass(target, mode, rng) if bridged else mode.laplace.log_mass for mode in modes])
    mass = np.where(mass < _WORTH_KEEPING, 0, mass)
    weighed = [replace(mode, mass=share / mass.sum()) for mode, share in zip(modes, mass, strict=True) if share]
    return sorted(weighed, key=lambda mode: -mode.mass)


def _log_mass(target: Target, mode: Mode, rng: np.random.Generator) -> float:
    """Bridge sampling, between half of the draws and a normal fitted to the other half."""
    points, heights = mode.x.reshape(-1, target.size), mode.run.statistics["lp"].ravel()
    fitted, points, heights = points[::2], points[1::2], heights[1::2]
    axes = np.linalg.cholesky(np.atleast_2d(np.corrcoef(fitted.T)) + 1e-9 * np.eye(target.size)).T * fitted.std(axis=0)
    normal = Laplace(Peak(fitted.mean(axis=0), 0.0), axes)
    density, z = target.density(1.0, (normal.peak.x, axes)), rng.normal(size=points.shape)
    at_draws = heights + normal.distance(points) / 2 + normal.log_mass
    at_proposals = np.array([density(row)[0] for row in z]) + (z**2).sum(axis=1) / 2 + normal.log_mass
    estimate = float(np.median(at_draws))
    for _ in range(50):
        estimate = logsumexp(at_proposals - np.logaddexp(at_proposals, estimate)) - logsumexp(
            -np.logaddexp(at_draws, estimate)
        )
    return estimate
