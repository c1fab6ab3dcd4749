"""Many states with rates that differ on every row, against SciPy's exponentials and the kernel that uses matrices."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import expm

from bayes_hmm.kernels.continuous.likelihood import value_and_gradient
from bayes_hmm.kernels.continuous.vectors import through_vectors
from tests.likelihood.test_ctmc import generator_of

K, LENGTHS = 5, np.array([1, 9, 14])
N = LENGTHS.sum()


def problem(rng):
    """Dense, sparse or progressive chains, some of which leak, with gaps from 0 up and some exact rows."""
    rates = rng.exponential(0.3, (N, K, K)) * [1, rng.random((K, K)) < 0.5, np.eye(K, k=1)][rng.integers(3)]
    generator = generator_of(rates) - rng.choice([0, 0.2]) * np.eye(K)
    times = np.cumsum(rng.exponential(size=N) * rng.choice([0, 1e-5, 1, 1], N))
    exact = (rng.random(N) < 0.1) & (rates > 0).all()
    initial = rng.dirichlet(np.ones(K), 3) if rng.random() < 0.5 else np.eye(K)[:1]
    return rng.normal(0, rng.choice([1, 20]), (N, K)), initial, generator, LENGTHS, np.arange(N), times, exact


def by_matrices(log_emission, initial, generator, lengths, index, times, exact, weights):
    """With one generator to many rows, the kernel uses matrices. Rows of weight 0 bring that about."""
    n = 3 * N
    loglik, rows, d_initial, d_generator = value_and_gradient(
        np.vstack([log_emission, np.zeros((n, K))]), np.vstack([initial, initial[:1]])[: 1 + 3 * (len(initial) > 1)],
        generator, [*lengths, n], [*index, *[0] * n], [*times, *[0] * n], [*exact, *[False] * n], [*weights, 0],
    )  # fmt: skip
    return loglik[:-1], rows[:N], d_initial[: len(initial)], d_generator


@given(st.integers(0, 2**32))
def test_it_agrees_with_scipy_and_with_the_matrices(seed):
    rng = np.random.default_rng(seed)
    log_emission, initial, generator, lengths, _, times, exact = arguments = problem(rng)
    found = np.empty(3), np.empty((N, K)), np.zeros(initial.shape), np.zeros(generator.shape)
    weights = rng.normal(size=3)
    assert through_vectors(*arguments, weights, *found)
    for ours, theirs in zip(found, by_matrices(*arguments, weights), strict=True):
        assert_allclose(ours, theirs, rtol=1e-8, atol=1e-11 * np.abs(theirs).max())
    if (generator != 0).all():
        alpha = initial[-1] * np.exp(log_emission[N - lengths[-1]])
        for t in range(N - lengths[-1] + 1, N):
            step = expm(generator[t - 1] * (times[t] - times[t - 1]))
            alpha = alpha @ step @ (generator[t - 1] * (1 - np.eye(K)) if exact[t] else np.eye(K))
            alpha *= np.exp(log_emission[t])
        assert_allclose(found[0][-1], np.log(alpha.sum()), rtol=1e-8)


def test_a_long_gap_or_underflow_that_matters_is_left_to_the_matrices():
    generator, log_emission = np.tile(generator_of(np.eye(K, k=1)), (3, 1, 1)), np.zeros((3, K))
    log_emission[1, 0], log_emission[2, 1:] = -900, -np.inf  # the only possible path stays in the first state
    chain = np.eye(K)[:1], generator, [3], [0, 1, 2]
    assert_allclose(value_and_gradient(log_emission, *chain, [0, 1, 2], [], [1])[0], -902)
    log_emission[1, 0] = 0
    assert_allclose(value_and_gradient(log_emission, *chain, [0, 1, 200], [], [1])[0], -200)
