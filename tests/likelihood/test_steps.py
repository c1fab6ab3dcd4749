"""Steps that each have a generator of their own, against exact arithmetic, SciPy and steps that share one."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import expm, expm_frechet

from bayes_hmm._backend.lowering import without_kernels
from bayes_hmm.kernels.continuous.steps import generator_gradient, step_matrices
from bayes_hmm.likelihood.small_matrices import generators
from bayes_hmm.running import one_blas_thread
from tests.likelihood.test_ctmc import CYCLE, ILLNESS, PROGRESSIVE, STIFF, decimal_expm, generator_of
from tests.support import oracles


def mixed_steps(rng, k, n=61):
    """Whole, leaking and diagonal generators; gaps from 0 to very long; some exact steps, and some that share."""
    generator = generator_of(rng.exponential(size=(n, k, k)) * (rng.random((n, k, k)) < 0.7))
    kept = rng.random((n, k, k)) < rng.choice([0, 0.5, 1], (n, 1, 1))
    gaps = rng.exponential(size=n + 20) * rng.choice([0, 1e-6, 1, 1, 5, 100], n + 20)
    entries = rng.permutation(np.concatenate([np.arange(n), rng.integers(3, size=20)]))
    return generator * (kept | np.eye(k, dtype=bool)), gaps, entries, rng.random(n + 20) < rng.choice([0, 0.3])


@given(st.integers(0, 2**32), st.sampled_from([2, 3, 4]), st.booleans())
@one_blas_thread
def test_matrices_and_their_gradient_agree_with_scipy(seed, k, outer):
    rng = np.random.default_rng(seed)
    steps = generator, gaps, entries, exact = mixed_steps(rng, k)
    a, b = rng.normal(size=(len(gaps), k, 1)), rng.random((len(gaps), 1, k)) * (rng.random((len(gaps), 1, k)) < 0.8)
    slopes = a * b if outer else rng.normal(size=(len(gaps), k, k))
    matrices, gradient, moves = [], np.zeros_like(generator), 1 - np.eye(k)
    for gap, m, jump, slope in zip(gaps, entries, exact, slopes, strict=True):
        step, closing = expm(generator[m] * gap), generator[m] * moves if jump else np.eye(k)
        matrices.append(step @ closing)
        gradient[m] += gap * expm_frechet(generator[m].T * gap, slope @ closing.T)[1] + jump * moves * (step.T @ slope)
    assert_allclose(step_matrices(*steps), matrices, rtol=1e-9, atol=1e-12)
    assert_allclose(generator_gradient(*steps, slopes), gradient, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("generator", [PROGRESSIVE, CYCLE, STIFF, ILLNESS, np.diag([-1, -1 - 1e-9, -20])])
def test_every_entry_and_slope_has_a_small_relative_error(generator):
    gaps = np.array([0, 1e-30, 1e-9, 1e-3, 0.03, 0.3, 0.9, 3.9, 7.9, 31, 1e-12])
    n, k = len(gaps), len(generator)
    own = np.tile(generator, (n, 1, 1)), gaps, np.arange(n), np.zeros(n, dtype=bool)
    with_sink = np.pad(generator, (0, 1))
    with_sink[:k, k] = -np.diag(generator) * (generator <= 0).all(axis=1)
    assert_allclose(step_matrices(*own), np.array([decimal_expm(with_sink, t) for t in gaps])[:, :k, :k], rtol=1e-12)
    corner = np.outer(np.eye(k)[0], np.eye(k)[-1])
    alone = [generator_gradient(generator[None], [t], [0], [False], corner[None])[0] for t in gaps]
    assert_allclose(generator_gradient(*own, np.tile(corner, (n, 1, 1))), alone, rtol=1e-11, atol=0)


@pytest.mark.parametrize("wrong", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("generator", [ILLNESS, np.diag(np.diag(ILLNESS))])
def test_a_rate_out_of_range_spoils_only_its_own_step(generator, wrong):
    stack = np.tile(generator, (20, 1, 1))
    stack[5, 1, 1] = -wrong
    steps = stack, np.ones(20), np.arange(20), np.zeros(20, dtype=bool)
    for result in step_matrices(*steps), generator_gradient(*steps, np.ones(stack.shape)):
        assert np.isnan(result[5]).all()
        assert np.isfinite(np.delete(result, 5, axis=0)).all()


@pytest.mark.parametrize("mode", ["NUMBA", without_kernels()])
def test_generators_from_log_rates(mode):
    rng, moves, log_rates = np.random.default_rng(0), ILLNESS > 0, pt.dtensor3()
    x, weights = rng.normal(0, 2, (2, 3, 3, 70))
    stack = generators(log_rates, moves)
    value, slope = pytensor.function([log_rates], [stack, pt.grad((stack * weights).sum(), log_rates)], mode=mode)(x)

    def expected(x):
        return generator_of(np.exp(x.transpose(2, 0, 1)) * moves).transpose(1, 2, 0)

    assert_allclose(value, expected(x), rtol=1e-14)
    assert_allclose(slope, oracles.finite_differences(lambda x: (expected(x) * weights).sum(), x), atol=1e-5)
