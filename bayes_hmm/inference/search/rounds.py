"""The search from many starts for the peaks of a posterior."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bayes_hmm.arrays import Floats
from bayes_hmm.inference.optimise import Peak, climb
from bayes_hmm.inference.search.moves import Moves
from bayes_hmm.inference.search.starts import Starts
from bayes_hmm.inference.target import Target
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
    count = default_starts(len(target.bound.states)) if starts is None else starts
    hunt = _Search(target, race, climber, rng)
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
        self._starts, self.peaks, self._rearranged = Starts(target), list[Peak](), -np.inf
        self._first = self._starts.start(0, rng)
        target.smooth(self._first)  # data that no path can explain are refused here, by their row
        target.density()  # compiled once, before there are threads

    @property
    def highest(self) -> float:
        return self.peaks[0].height if self.peaks else -np.inf

    def start(self, numbers: range, shown: bool | None) -> None:
        generators = dict(zip(numbers, self._rng.spawn(len(numbers)), strict=True))

        def point(number: int) -> Floats:
            return self._starts.start(number, generators[number]) if number else self._first

        self.peaks = _ranked([*self.peaks, *self._climbed(numbers, point, "Searching for modes", shown, self._race)])

    def rearrange(self) -> None:
        """Try the moves from the highest peak, for as long as that is a new one."""
        for _ in range(2 + len(self._target.bound.states)):
            if not self.highest > self._rearranged + 1:
                return
            self._rearranged, points = self.highest, [peak.x for peak in self.peaks]
            moves = list(Moves(self._starts, points, self._target.symmetry(points[0]), self._rng))
            found = self._climbed(moves, lambda x: x, "Moving states", None, race=True)
            self.peaks = _ranked([*self.peaks, *(replace(peak, starts=0) for peak in found)])

    def _climbed[T](
        self, items: Sequence[T], point: Callable[[T], Floats], description: str, shown: bool | None, race: bool
    ) -> list[Peak]:
        """The peaks that the items' points lead to, but for those that lose the race."""
        target, climber, heavy = self._target, self._climber, self._target.is_heavy
        options = {"iterations": _TRIAL_ITERATIONS} if race else {}
        tops = each(
            lambda item: climber(target, point(item), **options), items, description, threads=heavy, shown=shown
        )
        found = _ranked(list(tops))
        if not race or not found:
            return found
        needed = max(self.highest, found[0].height) - 2 * CONTENDING
        ahead = [peak for rank, peak in enumerate(found) if peak.height > needed or rank < (1 if self.peaks else 3)]
        return list(each(lambda peak: climber(target, peak.x), ahead, "Climbing", threads=heavy))


def _ranked(peaks: list[Peak]) -> list[Peak]:
    return sorted((peak for peak in peaks if np.isfinite(peak.height)), key=lambda peak: -peak.height)
