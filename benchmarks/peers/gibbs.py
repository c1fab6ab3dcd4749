"""A Gibbs sampler for a normal HMM under bayes_hmm's default priors, in plain numba.

A sweep filters forward, draws a path backward, and then draws each parameter given that path.
"""

from collections.abc import Mapping
from typing import Any

import numba
import numpy as np

jit = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@jit
def _filter(y: Any, mu: Any, sigma: Any, initial: Any, transition: Any, alpha: Any) -> None:
    k, precision, ahead = len(mu), 1 / sigma, initial.copy()
    for t in range(len(y)):
        total = 0.0
        for j in range(k):
            z = (y[t] - mu[j]) * precision[j]
            alpha[t, j] = ahead[j] * (precision[j] * np.exp(-0.5 * z * z) + 1e-300)
            total += alpha[t, j]
        scale = 1 / total
        for j in range(k):
            value = 0.0
            for i in range(k):
                value += alpha[t, i] * transition[i, j]
            ahead[j] = value * scale


@jit
def _path(y: Any, mu: Any, alpha: Any, transition: Any, rng: Any, moves: Any, sums: Any) -> int:
    """Counts a path's moves, and each state's rows with their first two moments about mu. Gives the first state."""
    k, later = len(mu), -1
    edges = np.empty(k)
    for t in range(len(y) - 1, -1, -1):
        total = 0.0
        for j in range(k):
            total += alpha[t, j] * (transition[j, later] if later >= 0 else 1.0)
            edges[j] = total
        threshold, state = rng.random() * total, 0
        for j in range(k - 1):
            state += edges[j] <= threshold
        if later >= 0:
            moves[state, later] += 1
        away, later = y[t] - mu[state], state
        sums[state, 0] += 1
        sums[state, 1] += away
        sums[state, 2] += away * away
    return later


@jit
def _spread(now: float, n: float, squares: float, scale: float, floor: float, rng: Any) -> float:
    """A half-normal prior is not conjugate, so the likelihood proposes, or with few rows the prior does."""
    if n >= 3:
        new = np.sqrt(squares / 2 / rng.standard_gamma((n - 1) / 2))
        gain = (now**2 - new**2) / (2 * scale**2)
    else:
        new = abs(rng.normal(0, scale))
        gain = n * np.log(now / new) + squares / 2 * (now**-2 - new**-2)
    return new if new > floor and np.log(rng.random()) < gain else now


@jit
def _run(y: Any, start: Any, prior: Any, sweeps: int, thin: int, rng: Any) -> Any:
    mu, sigma, initial, transition = start[0].copy(), start[1].copy(), start[2].copy(), start[3].copy()
    (centre, reach, scale, floor, leave, stay, to), k, n = prior, len(mu), sweeps // thin
    kept = np.empty((n, k)), np.empty((n, k)), np.empty((n, k)), np.empty((n, k, k))
    alpha = np.empty((len(y), k))
    for sweep in range(n * thin):
        moves, sums = np.zeros((k, k)), np.zeros((k, 3))
        _filter(y, mu, sigma, initial, transition, alpha)
        first = _path(y, mu, alpha, transition, rng, moves, sums)
        for i in range(k):
            rows, total, squares = sums[i]
            precision = rows / sigma[i] ** 2 + reach**-2
            shift = (total / sigma[i] ** 2 + (centre - mu[i]) / reach**2) / precision + rng.normal() / precision**0.5
            mu[i] += shift
            sigma[i] = _spread(sigma[i], rows, squares - 2 * shift * total + rows * shift**2, scale, floor, rng)
            initial[i] = rng.standard_gamma(1.0 + (i == first))
            for j in range(k):
                transition[i, j] = rng.standard_gamma(to + moves[i, j]) if j != i else 0.0
            chance = rng.beta(leave + moves[i].sum() - moves[i, i], stay + moves[i, i])
            transition[i] *= chance / transition[i].sum()
            transition[i, i] = 1 - chance
        initial /= initial.sum()
        at = sweep // thin
        kept[0][at], kept[1][at], kept[2][at], kept[3][at] = mu, sigma, initial, transition
    return kept


def sample(
    y: np.ndarray, states: int, priors: Mapping[str, Any], sweeps: int, *, thin: int = 1, chains: int = 4, seed: int = 0
) -> dict[str, np.ndarray]:
    """Draws (chain, draw, ...) under the `priors` of a fit to a column called y, less the first twentieth.

    Chains start with the means at evenly spaced quantiles.
    """
    mu, sigma, moves = (priors[name] for name in ("y_mu", "y_sigma", "transition"))
    numbers = [mu.numbers["mu"], mu.numbers["sigma"], sigma.numbers["sigma"], sigma.lower]
    prior = tuple(map(float, [*numbers, *(moves.numbers[name] for name in ("leave", "stay", "to"))]))
    even = np.full(states, 1 / states)
    start = np.quantile(y, even.cumsum() - even / 2), y.std() * even, even, 0.8 * np.eye(states) + 0.2 * even
    runs = [_run(np.array(y), start, prior, sweeps, thin, rng) for rng in np.random.default_rng(seed).spawn(chains)]
    names = "y_mu", "y_sigma", "initial", "transition"
    return {name: np.array([run[i][len(run[i]) // 20 :] for run in runs]) for i, name in enumerate(names)}
