"""Clocks, and the checks that contenders compute the same thing. Both environments import this."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

REPEATS = 5

# A log-likelihood, then its gradient in the emission means, then any other gradients.
type Evaluation = Sequence[Any]


def timed[T](call: Callable[[], T]) -> tuple[T, float]:
    """The result of one call, and the seconds it took."""
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def best_seconds(call: Callable[[], object], repeats: int = REPEATS, at_least: float = 0.5) -> float:
    """The shortest of at least `repeats` calls; a quick one is repeated for `at_least` seconds."""
    times: list[float] = []
    while len(times) < repeats or sum(times) < at_least:
        times.append(timed(call)[1])
    return min(times)


def check_evaluation(found: Evaluation, expected: Evaluation) -> None:
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-8, err_msg="The log-likelihoods differ.")
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-6, atol=1e-6, err_msg="The gradients differ.")


def checked_seconds(evaluate: Callable[[], Evaluation], expected: Evaluation) -> float:
    """The best time of a value and gradient, once they are seen to be right."""
    check_evaluation(evaluate(), expected)
    return best_seconds(evaluate)


def check_posterior(means: Any, our_draws: np.ndarray) -> None:
    """A peer's means lie within one sd of our draws, `(chain, draw, ...)`; the priors differ a little."""
    distance = np.abs(means - our_draws.mean((0, 1))) / our_draws.std((0, 1))
    np.testing.assert_array_less(distance, 1, err_msg="The posteriors differ.")
