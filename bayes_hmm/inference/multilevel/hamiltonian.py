"""One Hamiltonian trajectory for each of many independent units at once, each with its own step and acceptance."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayes_hmm.arrays import Bools, Floats

_DIVERGENT = 1000.0
_JITTER, _SMALL_STEPS = (0.7, 1.2), 0.1
"""Steps vary by this factor. This share of them is far smaller, to get through narrow places."""


class Trajectory(NamedTuple):
    """Where each unit ended, whether that is accepted, the chance that it had, and whether it diverged."""

    end: Floats
    accepted: Bools
    chance: Floats
    diverged: Bools


def trajectory(
    density: Callable[[Floats], tuple[Floats, Floats]], start: Floats, found: tuple[Floats, Floats], step: Floats,
    n_steps: int, rng: np.random.Generator,
) -> Trajectory:  # fmt: skip
    """`density` gives heights (units) and slopes (rows, units), and has `found` those at the start."""
    step = step * rng.uniform(*_JITTER, len(step)) * np.where(rng.random(len(step)) < _SMALL_STEPS, 0.3, 1.0)
    (first, slope), momentum, x = found, rng.standard_normal(start.shape), start
    before, alive = first - (momentum**2).sum(axis=0) / 2, np.ones(len(step), dtype=bool)
    for _ in range(n_steps):
        momentum += step / 2 * slope
        height, slope = density(x := np.where(alive, x + step * momentum, start))
        momentum += step / 2 * slope
        gain = height - (momentum**2).sum(axis=0) / 2 - before
        if not (alive := alive & (np.abs(gain) < _DIVERGENT)).any():
            break
    chance = np.where(alive, np.exp(np.minimum(gain, 0.0)), 0.0)
    return Trajectory(x, rng.random(len(step)) < chance, chance, ~alive)
