"""Maximum likelihood from many starts, on the optimiser of the start search."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from bayes_hmm.arrays import MODE, Floats
from bayes_hmm.inference.boundary import Boundary
from bayes_hmm.inference.em import climb_by_em
from bayes_hmm.inference.labelled_draws import canonical_order, posterior_dataset, relabelling_group
from bayes_hmm.inference.optimise import Laplace, Peak, climb
from bayes_hmm.inference.search.rounds import CONTENDING, search
from bayes_hmm.inference.target import Target
from bayes_hmm.relabel import permute
from bayes_hmm.running import each

_SAME_HEIGHT = 0.02


def release(target: Target, peak: Peak, axes: Floats | None = None) -> Peak:
    """From a posterior mode to the nearest maximum of the likelihood.

    Climbing the posterior first keeps probabilities off the boundary, where a wrong corner has no slope.
    """
    axes = Laplace.at(target, peak).axes if axes is None else axes
    top = climb(target, peak.x, axes=axes, prior_weight=0.0, tolerance=1e-7, iterations=2000)
    return replace(climb(target, top.x, axes=3 * axes, prior_weight=0.0, tolerance=1e-8), starts=peak.starts)


def distinct(peaks: list[Peak]) -> list[Peak]:
    """Highest first, with one peak for each height."""
    kept: list[Peak] = []
    for peak in sorted(peaks, key=lambda peak: -peak.height):
        if kept and kept[-1].height - peak.height < _SAME_HEIGHT:
            kept[-1] = replace(kept[-1], starts=kept[-1].starts + peak.starts)
        else:
            kept.append(peak)
    return kept


def _collapsed(target: Target, x: Floats) -> bool:
    """Whether a spread has run down to its floor, where the likelihood has a spike and not a maximum."""
    values = target.constrain(x)
    return any(p.at_floor(values[p.name]).any() for p in target.bound.free)


def check_unpenalised(target: Target) -> None:
    if penalised := [p.name for p in target.bound.free if p.penalised]:
        raise ValueError(
            f"Splines and group effects ({penalised[0]}) have no maximum-likelihood estimate here. Use fit()."
        )


def maximise_by_em(
    target: Target, starts: int | None, order_by: str | None, rng: np.random.Generator, shown: bool | None
) -> dict[str, xr.Dataset]:
    check_unpenalised(target)
    rough = search(target, starts, rng, race=False, shown=shown, climber=partial(climb_by_em, tolerance=1e-3))
    return _estimate(target, [replace(climb_by_em(target, p.x), starts=p.starts) for p in distinct(rough)], order_by)


def maximise_peaks(target: Target, peaks: list[Peak], order_by: str | None) -> dict[str, xr.Dataset]:
    """The groups of the fit's `DataTree`, with one draw."""
    modes = distinct(peaks)

    def finish(mode: Peak) -> Peak:
        if mode.height > modes[0].height - CONTENDING:
            return release(target, mode)
        return replace(climb(target, mode.x, prior_weight=0.0), starts=mode.starts)

    return _estimate(target, list(each(finish, modes, "Maximising", threads=target.is_heavy)), order_by)


def _estimate(target: Target, peaks: list[Peak], order_by: str | None) -> dict[str, xr.Dataset]:
    peaks = distinct(peaks)
    peaks = [peak for peak in peaks if not _collapsed(target, peak.x)] or peaks
    symmetry = target.symmetry(peaks[0].x)
    posterior = posterior_dataset(target.bound, target.constrain(peaks[0].x[None, None]))
    order, rule = canonical_order(target.bound, posterior, symmetry, order_by)
    listing = {
        "log_likelihood": (MODE, [p.height for p in peaks]),
        "starts": (MODE, [p.starts for p in peaks]),
    }
    return {
        "posterior": permute(posterior, order).assign_attrs(boundary=Boundary(target, peaks[0].x).names),
        "relabelling": relabelling_group(order[None, None], posterior, symmetry, rule),
        "modes": xr.Dataset(listing, {MODE: np.arange(len(peaks))}),
    }
