"""The search from many starts for the peaks of a posterior."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayes_hmm.inference.optimise import Peak, climb
from bayes_hmm.inference.starts import Labeller
from bayes_hmm.inference.target import Target
from bayes_hmm.running import each

_TRIAL_ITERATIONS = 25
CONTENDING = 20.0
"""A peak this far below the highest, in log density, cannot hold a share of the mass that matters."""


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
    """Roughly located peaks, highest first. In a `race`, starts that soon fall far behind are given up."""
    starts = default_starts(len(target.process.states)) if starts is None else starts
    if not isinstance(starts, int | np.integer) or starts < 1:
        raise ValueError(f"starts must be a whole number from 1, not {starts!r}.")
    labeller, generators = Labeller(target), rng.spawn(starts)
    first = target.guess(labeller.weights(0, generators[0]), generators[0])
    target.smooth(first)  # data that no path can explain are refused here, by their row

    def trial(number: int) -> Peak:
        x = target.guess(labeller.weights(number, generators[number]), generators[number]) if number else first
        return climber(target, x, iterations=_TRIAL_ITERATIONS) if race else climber(target, x)

    def finish(peaks: list[Peak], description: str) -> list[Peak]:
        return list(each(lambda peak: climber(target, peak.x), peaks, description, threads=target.is_heavy))

    if climber is climb:
        target.density()  # compiled once, before there are threads
    peaks = _ranked(list(each(trial, range(starts), "Searching for modes", threads=target.is_heavy, shown=shown)))
    if not peaks:
        raise ValueError("No start has a finite density. Check that the priors and fixed values allow these data.")
    if race:
        ahead = [peak for rank, peak in enumerate(peaks) if rank < 3 or peak.height > peaks[0].height - 2 * CONTENDING]
        peaks = _ranked(finish(ahead, "Climbing"))
    for _ in range(len(target.process.states) - 2 if target.process.streams else 0):
        labellings = labeller.rearranged(target.smooth(peaks[0].x), rng)
        moved = [Peak(target.guess(weights, rng), 0.0) for weights in labellings]
        best = peaks[0]
        peaks = _ranked([*peaks, *(replace(peak, starts=0) for peak in finish(moved, "Moving states"))])
        if peaks[0].height < best.height + 1:
            break
    return peaks


def _ranked(peaks: list[Peak]) -> list[Peak]:
    return sorted((peak for peak in peaks if np.isfinite(peak.height)), key=lambda peak: -peak.height)
