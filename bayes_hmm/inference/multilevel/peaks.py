"""Which models the multilevel sampler takes, and their peaks with the effects integrated out."""

from dataclasses import replace

import numpy as np

from bayes_hmm.arrays import Floats
from bayes_hmm.inference.multilevel.approximation import Integrated, integrate
from bayes_hmm.inference.multilevel.layout import Layout, cheapest_layout
from bayes_hmm.inference.optimise import Peak
from bayes_hmm.inference.target import Target
from bayes_hmm.relabel import Symmetry, align
from bayes_hmm.running import each

_MOST_PEAKS, _NEAR = 3, 20.0
_ROWS_THAT_DIFFER, _ROWS_THAT_DIFFER_WITH_GROUPS = 0.02, 0.1
"""Peaks differ in the population, and not in a few people's own modes, if such a share of the rows changes state."""
_LIGHT_WORK, _FEW_PARAMETERS = 3e7, 1000


def multilevel_layout(target: Target, approximate: bool) -> Layout | None:
    """None where NUTS on all coordinates at once serves: nothing is penalised, or the algebra would cost too much."""
    bound = target.bound
    if needed := approximate or any(layer.sets for layer in bound.layers):
        bound.require_standard("method='laplace'" if approximate else "Correlating effects")
    if bound.with_own_prior or not bound.layers:
        return None
    layout = cheapest_layout(target)
    many = layout.n_units and target.size > _FEW_PARAMETERS
    return layout if needed or many or layout.work < _LIGHT_WORK else None


def tangled_size(target: Target) -> int:
    """The most coordinates that share one dense matrix: those of the population, with those of one unit."""
    layout = multilevel_layout(target, approximate=False)
    return target.size if layout is None else len(layout.spreads) + sum(layout.sizes)


def integrated_peaks(layout: Layout, peaks: list[Peak], rng: np.random.Generator, shown: bool | None) -> list[Peak]:
    """From joint peaks, highest first: those that differ in the population, labelled like the first, heaviest first."""
    target = layout.target
    symmetry, first = target.symmetry(peaks[0].x), target.smooth(peaks[0].x)
    margin = _NEAR + layout.n_units / 10
    starts = _distinct(target, [p for p in peaks if p.height > peaks[0].height - margin], symmetry)[:_MOST_PEAKS]

    def integrated(job: tuple[Peak, np.random.Generator]) -> Integrated:
        peak, own = job
        x = target.permute(peak.x, align(target.smooth(peak.x).astype(np.float32), first, symmetry))
        return integrate(layout, Peak(x, peak.height, peak.starts), own)

    jobs = list(zip(starts, rng.spawn(len(starts)), strict=True))
    found: list[Peak] = list(each(integrated, jobs, "Integrating out effects", threads=True, shown=shown))
    if not (found := [peak for peak in found if np.isfinite(peak.height)]):
        raise ValueError("The effects could not be integrated out at any peak. Check the priors and fixed values.")
    return _distinct(target, sorted(found, key=lambda peak: -peak.height), symmetry)


def _distinct(target: Target, peaks: list[Peak], symmetry: Symmetry) -> list[Peak]:
    kept, seen = list[Peak](), list[Floats]()
    least = _ROWS_THAT_DIFFER_WITH_GROUPS if target.bound.has_groups else _ROWS_THAT_DIFFER
    for peak in peaks:
        own = target.smooth(peak.x)
        for number, other in enumerate(seen):
            alike = own[:, align(own.astype(np.float32), other, symmetry)]
            if np.abs(alike - other).sum(axis=1).mean() / 2 < least:
                kept[number] = replace(kept[number], starts=kept[number].starts + peak.starts)
                break
        else:
            kept.append(peak)
            seen.append(own)
    return kept
