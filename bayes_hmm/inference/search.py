"""The search from many starts for the peaks of a posterior."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayes_hmm.arrays import Floats
from bayes_hmm.inference.optimise import Peak, climb
from bayes_hmm.inference.starts import Starts
from bayes_hmm.inference.target import Target
from bayes_hmm.relabel import Symmetry
from bayes_hmm.running import each

_TRIAL_ITERATIONS = 25
CONTENDING = 20.0
"""A peak this far below the highest, in log density, cannot hold a share of the mass that matters."""
_MOST_ROUNDS, _AGREEING = 5, 4
_SAME_TOP = 0.3


def default_starts(n_states: int) -> int:
    return min(4 + 4 * n_states, 32)


def search(
    target: Target,
    starts: int | None,
    rng: np.random.Generator,
    *,
    race: bool,
    shown: bool | None,
    climber: Callable[..., Peak] = climb,
) -> list[Peak]:
    """Roughly located peaks, highest first. In a `race`, starts that soon fall far behind are given up.

    Without a number of `starts`, further rounds of them follow while only a few have reached the highest peak.
    """
    count = default_starts(len(target.process.states)) if starts is None else starts
    if not isinstance(count, int | np.integer) or isinstance(count, bool) or count < 1:
        raise ValueError(f"starts must be a whole number from 1, not {starts!r}.")
    maker, peaks = Starts(target), list[Peak]()
    first = maker.start(0, rng)
    target.smooth(first)  # data that no path can explain are refused here, by their row
    if climber is climb:
        target.density()  # compiled once, before there are threads

    def climbed[T](items: list[T], point: Callable[[T], Floats], description: str) -> list[Peak]:
        """The peaks that the items' points lead to, but for those that lose the race to `peaks` or each other."""
        options = {"iterations": _TRIAL_ITERATIONS} if race else {}
        tops = each(lambda i: climber(target, point(i), **options), items, description, threads=heavy, shown=shown)
        found = _ranked(list(tops))
        if not race or not found:
            return found
        best = max(peak.height for peak in (*peaks[:1], found[0]))
        ahead = [p for rank, p in enumerate(found) if rank < 3 * (not peaks) or p.height > best - 2 * CONTENDING]
        return list(each(lambda peak: climber(target, peak.x), ahead, "Climbing", threads=heavy))

    heavy = target.is_heavy
    for done in range(0, count * (_MOST_ROUNDS if starts is None else 1), count):
        numbered = list(enumerate(rng.spawn(count), start=done))
        best = peaks[0].height if peaks else -np.inf
        found = climbed(numbered, lambda pair: maker.start(*pair) if pair[0] else first, "Searching for modes")
        if not (peaks := _ranked([*peaks, *found])):
            continue
        shown = None if shown else shown
        symmetry = target.symmetry(peaks[0].x) if climber is climb else Symmetry.full(len(target.process.states))
        for _ in range(len(target.process.states)):
            if peaks[0].height < best + 1:
                break
            best, moved = (
                peaks[0].height,
                climbed(maker.rearranged(peaks[0].x, symmetry, rng), lambda x: x, "Moving states"),
            )
            peaks = _ranked([*peaks, *(replace(peak, starts=0) for peak in moved)])
        if sum(peak.starts for peak in peaks if peak.height > peaks[0].height - _SAME_TOP) >= _AGREEING:
            break
    if not peaks:
        raise ValueError("No start has a finite density. Check that the priors and fixed values allow these data.")
    return peaks


def _ranked(peaks: list[Peak]) -> list[Peak]:
    return sorted((peak for peak in peaks if np.isfinite(peak.height)), key=lambda peak: -peak.height)
