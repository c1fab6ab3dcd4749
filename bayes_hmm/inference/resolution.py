"""Fitting at a resolution that grows until it no longer changes the likelihood.

That is the age limits of a semi-Markov model, or the mesh that follows clocks in continuous time. The search for peaks
runs once, at a coarse resolution. After every refinement the fit goes on from those peaks.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from bayes_hmm.binding.base import Values
from bayes_hmm.errors import EndlessEpisodes
from bayes_hmm.inference.maximum_likelihood import check_unpenalised, distinct, maximise_peaks
from bayes_hmm.inference.multilevel.approximation import Integrated
from bayes_hmm.inference.multilevel.layout import cheapest_layout
from bayes_hmm.inference.multilevel.peaks import integrated_peaks, multilevel_layout
from bayes_hmm.inference.optimise import Laplace, Peak, climb
from bayes_hmm.inference.posterior import sample_peaks
from bayes_hmm.inference.sampling import SamplerOptions
from bayes_hmm.inference.search.rounds import CONTENDING, default_starts, search
from bayes_hmm.inference.target import HeldSpreads, Target
from bayes_hmm.results.draws import Draws
from bayes_hmm.running import each, say

POSTERIOR_TOLERANCE, MAXIMUM_TOLERANCE = 1e-2, 1e-5
"""The most by which the resolution may change a log-likelihood: of a posterior draw, and at a maximum."""
_MARGIN = 30
"""A resolution is set to a tolerance this much finer than it is judged by, so that a fit is seldom run twice."""
_NEARBY_POINTS, _MOST_PEAKS = 12, 4
_TOO_COARSE = (
    "The age limits of an HSMM, or the mesh of a CTHMM's clocks, proved too coarse for {}: {} with finer ones."
)


def _grown(target: Target, draws: list[Values], tolerance: float) -> Target:
    observed = target.bound.resolved(draws, target.observed, tolerance)
    return target if observed is target.observed else Target(target.bound, observed)


def _climbed(target: Target, peaks: list[Peak]) -> list[Peak]:
    """The peaks that may contend, found again at this target's resolution."""
    if isinstance(peaks[0], Integrated):
        return integrated_peaks(cheapest_layout(target), peaks, np.random.default_rng(0), None)

    def again(peak: Peak) -> Peak:
        top = climb(target, peak.x, axes=Laplace.at(target, peak).axes)
        return Peak(top.x, top.height, peak.starts)

    ahead = [p for rank, p in enumerate(distinct(peaks)) if rank < 3 or p.height > peaks[0].height - 2 * CONTENDING]
    return distinct(list(each(again, ahead, "Refining", threads=target.is_heavy)))


def settled_peaks(target: Target, peaks: list[Peak], rng: np.random.Generator) -> tuple[Target, list[Peak]]:
    """A resolution that serves the highest peaks and points scattered round the first, and the peaks at it."""
    if not target.bound.is_approximate:
        return target, peaks
    tolerance = POSTERIOR_TOLERANCE / _MARGIN
    while True:
        points = [peak.x for peak in peaks[:_MOST_PEAKS] if peak.height > peaks[0].height - CONTENDING]
        if (grown := _grown(target, [target.constrain(x) for x in points], tolerance)) is target:
            break
        target, peaks = grown, _climbed(grown, peaks)
    before, density = target, target.density()
    around = peaks[0] if isinstance(peaks[0], Integrated) else Laplace.at(target, peaks[0])
    lowest = density(peaks[0].x)[0] - 2 * target.size - CONTENDING
    plausible = [x for x in around.scatter(_NEARBY_POINTS, 1.5, rng) if density(x)[0] > lowest]
    for x in plausible:
        with suppress(ValueError):  # only a peak or a real draw may refuse a fit for needing too much
            target = _grown(target, [target.constrain(x)], tolerance)
    return target, _climbed(target, peaks) if around is peaks[0] and target is not before else peaks


def settled(target: Target) -> Target:
    """The target, ready for a method that cannot refine it as it goes."""
    if not target.bound.is_approximate:
        return target
    rng = np.random.default_rng(0)
    return settled_peaks(target, _peaks(target, None, rng, race=True, shown=None), rng)[0]


def _peaks(
    target: Target, starts: int | None, rng: np.random.Generator, *, race: bool, shown: bool | None,
    approximate: bool = False,
) -> list[Peak]:  # fmt: skip
    if (layout := multilevel_layout(target, approximate)) is None:
        return search(target, starts, rng, race=race, shown=shown)
    starts = starts or (default_starts(len(target.bound.states)) if approximate else None)
    joint = search(HeldSpreads(target.bound, target.observed), starts, rng, race=race, shown=shown)
    return integrated_peaks(layout, joint, rng, shown)


def _searched(
    target: Target, starts: int | None, rng: np.random.Generator, **options: Any
) -> tuple[Target, list[Peak]]:
    """The peaks, at a resolution that serves the target's density."""
    peaks = _peaks(target, starts, rng, **options)
    return (target, peaks) if target.bound.is_fitted_exactly(target.observed) else settled_peaks(target, peaks, rng)


def _served(target: Target, groups: dict[str, xr.Dataset], tolerance: float) -> Target:
    """The same target if its resolution serves the fitted draws, or else one whose resolution does."""
    if target.bound.is_fitted_exactly(target.observed):
        return target
    draws = Draws.of(target.bound, groups["posterior"]).tried()
    return target if _grown(target, draws, tolerance) is target else _grown(target, draws, tolerance / _MARGIN)


def sample_posterior(
    target: Target, options: SamplerOptions, starts: int | None, order_by: str | None, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """The groups of the fit's `DataTree`."""
    target, peaks = _searched(target, starts, rng, race=True, shown=options.shown, approximate=options.approximate)
    while True:
        groups = sample_peaks(target, peaks, options, order_by, rng)
        if groups["sample_stats"].attrs["interrupted"] or options.approximate:
            return groups
        if (grown := _served(target, groups, POSTERIOR_TOLERANCE)) is target:
            return groups
        say(_TOO_COARSE.format("these draws", "sampling again"), options.shown)
        target, peaks = grown, _climbed(grown, peaks)


def maximise(
    target: Target, starts: int | None, order_by: str | None, rng: np.random.Generator, shown: bool | None
) -> dict[str, xr.Dataset]:
    """The groups of the fit's `DataTree`, with one draw."""
    check_unpenalised(target)
    target, peaks = _searched(target, starts, rng, race=False, shown=shown)
    while True:
        groups = maximise_peaks(target, peaks, order_by)
        try:
            grown = _served(target, groups, MAXIMUM_TOLERANCE)
        except EndlessEpisodes:
            raise ValueError(
                "The likelihood keeps rising as some episodes become endless, so it has no maximum. That happens when "
                "episodes seldom or never begin at some values of a covariate. Use fit(), whose priors keep dwell "
                "times finite, or simplify the dwell formula, or give the distribution a maximum."
            ) from None
        if grown is target:
            return groups
        say(_TOO_COARSE.format("this estimate", "maximising again"), bool(shown))
        target, peaks = grown, _climbed(grown, peaks)
