"""Forward algorithms written by hand in JAX, and the timing of any JAX likelihood."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from benchmarks.timing import Evaluation, checked_seconds
from benchmarks.workloads import Workload

jax.config.update("jax_enable_x64", True)


def gradient_seconds(
    workload: Workload, expected: Evaluation, loglik: Callable[..., Array], *data: np.ndarray
) -> float:
    """`loglik(initial, *dynamics, *data, log_emission)` is the log-likelihood of one sequence."""

    def total(parameters: tuple[Array, ...], y: Array, data: tuple[Array, ...]) -> Array:
        mu, sigma, *chain = parameters

        def one(sequence: Array) -> Array:
            return loglik(*chain, *data, jax.scipy.stats.norm.logpdf(sequence[:, None], mu, sigma))

        return one(y[0]) if len(y) == 1 else jax.vmap(one)(y).sum()

    compiled = jax.jit(jax.value_and_grad(total))
    arguments = jax.device_put((workload.parameters, workload.y, data))

    def evaluate() -> Evaluation:
        value, gradients = jax.block_until_ready(compiled(*arguments))
        return (value, *gradients)

    return checked_seconds(evaluate, expected)


def semi_markov_seconds(workload: Workload, expected: Evaluation) -> float:
    """A scan over (state, age), which starts at age 1 and ends censored."""

    def loglik(initial: Array, jump: Array, logit_hazard: Array, log_emission: Array) -> Array:
        hazard = jax.nn.sigmoid(logit_hazard)

        def advance(filtered: Array, _: None) -> Array:
            leaving = filtered * hazard
            staying = filtered - leaving
            entering = leaving.sum(1) @ jump
            older = [entering[:, None], staying[:, :-2], staying[:, -2:].sum(1, keepdims=True)]
            return jnp.concatenate(older, axis=1)

        return _forward(jnp.zeros_like(hazard).at[:, 0].set(initial), advance, None, log_emission[..., None])

    return gradient_seconds(workload, expected, loglik)


def uniformised_seconds(workload: Workload, times: np.ndarray, expected: Evaluation) -> float:
    """All gaps share the powers of one matrix, as many as keep the longest gap's error under 1e-12."""
    fastest = -workload.dynamics[0].diagonal().min()
    terms = np.arange(int(stats.poisson.isf(1e-12, fastest * np.diff(times).max())) + 1)

    def matrices(generator: Array, gaps: Array) -> Array:
        rate = jax.lax.stop_gradient(-generator.diagonal().min())
        identity = jnp.eye(len(generator))
        step = identity + generator / rate
        _, powers = jax.lax.scan(lambda power, _: (power @ step, power), identity, terms)
        return jnp.tensordot(jax.scipy.stats.poisson.pmf(terms, rate * gaps[:, None]), powers, 1)

    return _continuous_seconds(workload, times, expected, matrices)


def expm_seconds(workload: Workload, times: np.ndarray, expected: Evaluation) -> float:
    def matrices(generator: Array, gaps: Array) -> Array:
        return jax.vmap(jax.scipy.linalg.expm)(generator * gaps[:, None, None])

    return _continuous_seconds(workload, times, expected, matrices)


def _continuous_seconds(
    workload: Workload, times: np.ndarray, expected: Evaluation, matrices: Callable[[Array, Array], Array]
) -> float:
    def loglik(initial: Array, generator: Array, gaps: Array, log_emission: Array) -> Array:
        return _forward(initial, jnp.dot, matrices(generator, gaps), log_emission)

    return gradient_seconds(workload, expected, loglik, np.diff(times, append=times[-1]))


def _forward(start: Array, advance: Callable[..., Array], moves: Array | None, log_emission: Array) -> Array:
    """The scaled recursion; `advance(filtered, moves[t])` predicts row t + 1."""
    peak = jax.lax.stop_gradient(log_emission.max(1, keepdims=True))

    def step(predicted: Array, row: tuple[Array, Array | None]) -> tuple[Array, Array]:
        emission, move = row
        joint = predicted * emission
        total = joint.sum()
        return advance(joint / total, move), total

    _, totals = jax.lax.scan(step, start, (jnp.exp(log_emission - peak), moves))
    return jnp.log(totals).sum() + peak.sum()
