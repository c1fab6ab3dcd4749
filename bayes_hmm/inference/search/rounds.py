"""The search from many starts for the peaks of a posterior."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayes_hmm.arrays import Floats
from bayes_hmm.inference.optimise import Peak, climb
from bayes_hmm.inference.search.moves import Moves
from bayes_hmm.inference.search.starts import Starts
from bayes_hmm.inference.search.summits import Summit
from bayes_hmm.inference.target import Target
from bayes_hmm.running import each

_TRIAL_ITERATIONS = 25
CONTENDING = 20.0
"""A peak this far below the highest, in log density, cannot hold a share of the mass that matters."""
_MOST_ROUNDS, _AGREEING = 5, 4
_SAME_TOP = 0.3
_SCOUTS = 2
"""The climbs that are finished first, so that the others have a peak to look out for."""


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
    hunt = _Search(target, race, climber, rng)
    target.compiled(shown)
    target.density()  # prepared once, before there are threads
    count = starts or (default_starts(len(target.bound.states)) if hunt.starts.has_hidden_states else _AGREEING)
    for done in range(0, count * (_MOST_ROUNDS if starts is None else 1), count):
        hunt.start(range(done, done + count), None if done and shown else shown)
        hunt.rearrange()
        if sum(peak.starts for peak in hunt.peaks if peak.height > hunt.highest - _SAME_TOP) >= _AGREEING:
            break
    if not hunt.peaks:
        raise ValueError("No start has a finite density. Check that the priors and fixed values allow these data.")
    return hunt.peaks


class _Search:
    def __init__(self, target: Target, race: bool, climber: Callable[..., Peak], rng: np.random.Generator) -> None:
        self._target, self._race, self._climber, self._rng = target, race, climber, rng
        self.starts, self.peaks, self._rearranged = Starts(target), list[Peak](), -np.inf
        self._summit: Summit | None = None
        self._first = self.starts.start(0, rng)
        target.smooth(self._first)  # data that no path can explain are refused here, by their row

    @property
    def highest(self) -> float:
        return self.peaks[0].height if self.peaks else -np.inf

    def start(self, numbers: range, shown: bool | None) -> None:
        generators = dict(zip(numbers, self._rng.spawn(len(numbers)), strict=True))

        def point(number: int) -> Floats:
            return self.starts.start(number, generators[number]) if number else self._first

        self.peaks = _ranked([*self.peaks, *self._climbed(numbers, point, "Searching for modes", shown, self._race)])

    def rearrange(self) -> None:
        """Try the moves from the highest peak, for as long as that is a new one."""
        for _ in range(2 + len(self._target.bound.states)):
            if not self.highest > self._rearranged + 1:
                return
            self._rearranged, points = self.highest, [peak.x for peak in self.peaks]
            moves = list(Moves(self.starts, points, self._summit_of(self.peaks[0]).symmetry, self._rng))
            found = self._climbed(moves, lambda x: x, "Moving states", None, race=True)
            self.peaks = _ranked([*self.peaks, *(replace(peak, starts=0) for peak in found)])

    def _climbed[T](
        self, items: Sequence[T], point: Callable[[T], Floats], description: str, shown: bool | None, race: bool
    ) -> list[Peak]:
        """The peaks that the items' points lead to, but for those that lose the race."""
        if not race:
            return _ranked(self._finished(items, point, description, shown))
        found = _ranked(self._tops(items, point, description, shown, self.peaks, iterations=_TRIAL_ITERATIONS))
        if not found:
            return found
        needed = max(self.highest, found[0].height) - 2 * CONTENDING
        ahead = [peak for rank, peak in enumerate(found) if peak.height > needed or rank < (1 if self.peaks else 3)]
        arrived = [peak for peak in ahead if self._summit and peak is self._summit.peak]
        on_the_way = [peak for peak in ahead if not (arrived and peak is arrived[0])]
        return arrived + self._finished(on_the_way, lambda peak: peak.x, "Climbing", None)

    def _finished[T](
        self, items: Sequence[T], point: Callable[[T], Floats], description: str, shown: bool | None
    ) -> list[Peak]:
        """Climbs learn only from earlier batches, so the order in which threads finish makes no difference."""
        n_scouts = 0 if self.peaks or len(items) <= _SCOUTS + 1 else _SCOUTS
        scouts = self._tops(items[:n_scouts], point, description, None if shown else shown, [])
        return scouts + self._tops(items[n_scouts:], point, description, shown, self.peaks or _ranked(scouts))

    def _tops[T](
        self,
        items: Sequence[T],
        point: Callable[[T], Floats],
        description: str,
        shown: bool | None,
        known: list[Peak],
        **options: Any,
    ) -> list[Peak]:
        """Where each climb ends. One that is plainly about to reach the first of the `known` peaks is not finished."""
        target, climber = self._target, self._climber
        if items and known and climber is climb and (summit := self._summit_of(known[0])).is_sharp:
            options["shortcut"] = summit.reached

        def top(item: T) -> Peak:
            return climber(target, point(item), **options)

        return list(each(top, items, description, threads=target.is_heavy, shown=shown))

    def _summit_of(self, peak: Peak) -> Summit:
        if self._summit is None or self._summit.peak.x is not peak.x:
            self._summit = Summit(self._target, peak)
        return self._summit


def _ranked(peaks: list[Peak]) -> list[Peak]:
    return sorted((peak for peak in peaks if np.isfinite(peak.height)), key=lambda peak: -peak.height)
