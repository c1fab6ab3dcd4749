"""One Hamiltonian trajectory for each of many independent units at once, each with its own step and acceptance."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayes_hmm.arrays import Bools, Floats

_DIVERGENT = 1000.0
_JITTER, _SMALL_STEPS, _FINER = (0.7, 1.2), 0.1, 4
"""Steps vary by this factor. This share of them is far smaller, to get through narrow places."""


class Trajectory(NamedTuple):
    """Where each unit ended, whether that is accepted, the chance that it had, and whether it diverged."""

    end: Floats
    accepted: Bools
    chance: Floats
    diverged: Bools


def trajectory(
    density: Callable[[Floats], tuple[Floats, Floats]], start: Floats, found: tuple[Floats, Floats], step: Floats,
    n_steps: int, rng: np.random.Generator, *, confirm: bool = False,
) -> Trajectory:  # fmt: skip
    """`density` gives heights (units) and slopes (rows, units), and has `found` those at the start.

    To `confirm` a divergence is to count it only if the small steps, which some trajectories take, diverge there too.
    """
    step = step * rng.uniform(*_JITTER, len(step)) * np.where(rng.random(len(step)) < _SMALL_STEPS, 1 / _FINER, 1.0)
    momentum = rng.standard_normal(start.shape)
    end, chance, diverged = _leapfrog(density, start, found, momentum, step, n_steps)
    if confirm and diverged.any():
        diverged &= _leapfrog(density, start, found, momentum, step / _FINER, n_steps * _FINER)[2]
    return Trajectory(end, rng.random(len(step)) < chance, chance, diverged)


def _leapfrog(
    density: Callable[[Floats], tuple[Floats, Floats]], start: Floats, found: tuple[Floats, Floats], momentum: Floats,
    step: Floats, n_steps: int,
) -> tuple[Floats, Floats, Bools]:  # fmt: skip
    """A unit that diverges waits at its start, so that it spoils no other."""
    (first, slope), x, alive = found, start, np.ones(len(step), dtype=bool)
    before = first - (momentum**2).sum(axis=0) / 2
    for _ in range(n_steps):
        momentum = momentum + step / 2 * slope
        height, slope = density(x := np.where(alive, x + step * momentum, start))
        momentum += step / 2 * slope
        gain = height - (momentum**2).sum(axis=0) / 2 - before
        if not (alive := alive & (np.abs(gain) < _DIVERGENT)).any():
            break
    return x, np.where(alive, np.exp(np.minimum(gain, 0.0)), 0.0), ~alive
