"""Simulated data that every contender is given: normal emissions with means 2 apart and unit sd."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special, stats


@dataclass(frozen=True)
class Workload:
    """Observations `y`, `(sequences, rows)`, and the true parameters.

    `dynamics` holds the arrays that follow `initial` in the call to the model's log-likelihood.
    """

    y: np.ndarray
    mu: np.ndarray
    sigma: np.ndarray
    initial: np.ndarray
    dynamics: tuple[np.ndarray, ...]

    @property
    def states(self) -> int:
        return len(self.mu)

    @property
    def parameters(self) -> tuple[np.ndarray, ...]:
        """What a gradient is taken in."""
        return (self.mu, self.sigma, self.initial, *self.dynamics)

    @property
    def named(self) -> dict[str, np.ndarray]:
        """An HMM's parameters under their names in bayes_hmm, for a column called y."""
        return dict(zip(("y_mu", "y_sigma", "initial", "transition"), self.parameters, strict=True))


def hmm(
    states: int, rows: int, *, sequences: int = 1, varying: bool = False, banded: bool = False, seed: int = 0
) -> Workload:
    """Stay probabilities near 0.9; `varying` gives each row its own matrix, `banded` only neighbours."""
    rng = np.random.default_rng(seed)
    shape = (rows, states) if varying else (states,)
    stay = rng.uniform(0.87, 0.93, (*shape, 1))
    transition = stay * np.eye(states) + (1 - stay) * _jumps(rng, shape, banded)
    steps = np.broadcast_to(transition, (rows, states, states))
    return _observe(rng, _walk(rng, steps, sequences), transition)


def semi_markov(states: int, rows: int, ages: int) -> Workload:
    """Negative binomial dwells that average a quarter of `ages` or so, with a geometric tail past it."""
    rng = np.random.default_rng(0)
    jump = _jumps(rng, (states,))
    extra_steps = ages * np.linspace(0.15, 0.35, states)[:, None]
    dwell = stats.nbinom(5, 5 / (5 + extra_steps), loc=1)
    age = np.arange(1, ages + 1)
    hazard = dwell.pmf(age) / dwell.sf(age - 1)
    path, state, column = np.empty((1, rows), int), int(rng.integers(states)), 0
    for row in range(rows):
        path[0, row] = state
        if rng.random() < hazard[state, column]:
            state, column = rng.choice(states, p=jump[state]), 0
        else:
            column = min(column + 1, ages - 1)
    return _observe(rng, path, jump, special.logit(hazard))


def continuous(states: int, rows: int) -> tuple[Workload, np.ndarray]:
    """A chain that is left at rates near 0.1, and the times it is seen at: exponential gaps of mean 1."""
    rng = np.random.default_rng(0)
    generator = rng.uniform(0.07, 0.13, (states, 1)) * (_jumps(rng, (states,)) - np.eye(states))
    gaps = rng.exponential(size=rows)
    path = _walk(rng, linalg.expm(generator * gaps[:, None, None]), 1)
    return _observe(rng, path, generator), np.cumsum(gaps) - gaps


def _jumps(rng: np.random.Generator, shape: tuple[int, ...], banded: bool = False) -> np.ndarray:
    """Random rows of probabilities with a zero diagonal."""
    state = np.arange(shape[-1])
    distance = np.abs(state[:, None] - state)
    weight = rng.uniform(0.2, 1, (*shape, shape[-1])) * (distance == 1 if banded else distance > 0)
    return weight / weight.sum(-1, keepdims=True)


def _walk(rng: np.random.Generator, steps: np.ndarray, sequences: int) -> np.ndarray:
    """Paths from a uniform start, where `steps[t]` governs the move out of row t."""
    path = np.empty((sequences, len(steps)), int)
    state = rng.integers(steps.shape[-1], size=sequences)
    for row, transition in enumerate(steps):
        path[:, row] = state
        state = (rng.random((sequences, 1)) > transition[state, :-1].cumsum(-1)).sum(-1)
    return path


def _observe(rng: np.random.Generator, path: np.ndarray, *dynamics: np.ndarray) -> Workload:
    states = dynamics[0].shape[-1]
    mu = 2.0 * np.arange(states)
    return Workload(rng.normal(mu[path]), mu, np.ones(states), np.full(states, 1 / states), dynamics)
