"""`ctmc_loglik` and `ContinuousChain` against enumeration, finite differences, closed forms and msm."""

from dataclasses import replace
from decimal import MIN_EMIN, Decimal, localcontext
from functools import cache
from itertools import pairwise

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.linalg import expm, expm_frechet
from scipy.special import logsumexp

from bayes_hmm._backend.lowering import Kernel
from bayes_hmm.chains.base import NO_INDEX
from bayes_hmm.chains.continuous import NO_EXACT, ContinuousChain, time_in_states, transition_probabilities
from bayes_hmm.chains.markov import MarkovChain
from bayes_hmm.errors import ImpossibleRow
from bayes_hmm.kernels.continuous import likelihood
from bayes_hmm.likelihood import ctmc_loglik
from bayes_hmm.likelihood.ctmc import CONTINUOUS, continuous_arrays
from tests.support import oracles

BACKENDS = ["NUMBA", "JAX"]


def generator_of(rates):
    eye = np.eye(np.shape(rates)[-1])
    rates = np.array(rates, float) * (1 - eye)
    return rates - eye * rates.sum(axis=-1, keepdims=True)


PIXEL = generator_of(np.log(2) * np.array([[0, 0.4], [0.6, 0]]))
ILLNESS = generator_of([[0, 0.2, 0.1], [0, 0, 0.5], [0, 0, 0]])
PROGRESSIVE = generator_of(np.eye(4, k=1))
CYCLE = generator_of(np.roll(np.eye(3), 1, axis=1))
STIFF = generator_of([[0, 1e-6, 0, 0], [0, 0, 1e3, 0], [0, 500, 0, 1e-6], [0, 0, 0, 0]])


@cache
def compiled(backend):
    arrays = [pt.dmatrix(), pt.dtensor3(), pt.dvector(), pt.dmatrix()]
    lengths, index, exact, weights = pt.lvector(), pt.lvector(), pt.vector(dtype="bool"), pt.dvector()
    loglik = ctmc_loglik(*arrays, lengths=lengths, index=index, exact=exact)
    gradients = pytensor.grad(None, arrays, known_grads={loglik: weights})
    return pytensor.function([*arrays, lengths, index, exact, weights], [loglik, *gradients], mode=backend)


def one_step(backend, generator, gap, origin, target, exact=False):
    """The log of one entry of a step matrix, and its slope in the generator."""
    states = np.eye(len(generator))
    log_emission = oracles.log([np.ones(len(states)), states[target]])
    value, _, slope, *_ = compiled(backend)(
        states[[origin]], generator[None], [0.0, gap], log_emission, [2], [0, 0], [False, exact], [1.0]
    )
    return float(value[0]), np.asarray(slope[0])


def repeated(generator, initial, times, n_sequences, exact=NO_EXACT):
    lengths, times = np.full(n_sequences, len(times)), np.tile(np.array(times, float), n_sequences)
    initial = np.array([initial], float)
    return ContinuousChain(initial, generator[None], lengths, NO_INDEX, times, np.tile(exact, n_sequences))


def random_case(seed, spread=1, scale=1):
    rng = np.random.default_rng(seed)
    n_states, lengths = rng.integers(2, 4), rng.integers(1, 5, size=rng.integers(2, 4))
    lengths[0] = 3
    n_rows, shape = lengths.sum(), (3, n_states, n_states)
    ring = 0.3 * np.roll(np.eye(n_states), 1, axis=1)
    generator = scale * generator_of(rng.exponential(size=shape) * (rng.random(shape) < 0.5) + ring)
    times = np.concatenate([np.cumsum(rng.choice([0.25, 0.5, 3], size=length)) for length in lengths])
    initial, index = rng.dirichlet(np.ones(n_states), len(lengths)), rng.integers(3, size=n_rows)
    exact = (rng.random(n_rows) < 0.2) | (np.arange(n_rows) == 1)
    chain = ContinuousChain(initial, generator, lengths, index, times, exact)
    return chain, spread * rng.normal(size=(n_rows, n_states))


def arguments(chain, log_emission):
    weights = np.linspace(-1, 2, len(chain.lengths))
    rest = chain.lengths, chain.index, chain.exact, weights
    return [chain.initial, chain.generator, chain.times, log_emission, *rest]


def scipy_priors(chain):
    rates = chain.generator[chain.index[:-1]]
    steps = expm(rates * np.maximum(np.diff(chain.times), 0)[:, None, None])
    steps = np.where(chain.exact[1:, None, None], steps @ np.maximum(rates, 0), steps)
    return [oracles.markov_prior(p, steps[at:]) for p, at in zip(chain.initial, chain.starts, strict=True)]


def decimal_expm(generator, time, convert=float):
    """exp(Q t) by a plain Taylor series and squaring, in 80 digits."""
    with localcontext(prec=80, Emin=MIN_EMIN):
        rates = np.vectorize(Decimal)(np.maximum(generator, 0)) * Decimal(time) / 2**60
        rates -= np.diag(rates.sum(axis=1))
        result = term = np.eye(len(rates), dtype=object)
        for n in range(1, 12):
            term = term @ rates / n
            result = result + term
        for _ in range(60):
            result = result @ result
        return np.vectorize(convert)(result)


@given(st.integers(0, 10**6), st.sampled_from([1, 400]), st.sampled_from([0.01, 1, 30]))
def test_every_algorithm_agrees_with_enumeration(seed, spread, scale):
    chain, log_emission = random_case(seed, spread, scale)
    oracles.check_chain(chain, scipy_priors(chain), log_emission)
    np.testing.assert_allclose(compiled("NUMBA")(*arguments(chain, log_emission))[0], chain.loglik(log_emission))
    visits = replace(chain, exact=np.zeros_like(chain.exact))
    oracles.check_filter(visits, scipy_priors(visits), log_emission)


def test_paths_are_sampled_from_the_posterior():
    chain, log_emission = random_case(0)
    oracles.check_chain(chain, scipy_priors(chain), log_emission, n_samples=4000)


@pytest.mark.parametrize(("seed", "scale"), [(0, 1), (1, 0.1), (2, 10), (3, 1), (4, 1)])
def test_gradient_agrees_with_finite_differences_in_every_entry(seed, scale):
    args = arguments(*random_case(seed, scale=scale))
    for i, gradient in enumerate(compiled("NUMBA")(*args)[1:]):

        def value(x, i=i):
            return compiled("NUMBA")(*args[:i], x, *args[i + 1 :])[0] @ args[-1]

        np.testing.assert_allclose(gradient, oracles.finite_differences(value, args[i]), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("spread", "scale"), [(1, 1), (1, 1e-4), (400, 300)])
def test_the_kernel_computes_what_the_graph_defines(spread, scale):
    args = arguments(*random_case(0, spread, scale))
    for kernel, graph in zip(compiled("NUMBA")(*args), compiled("JAX")(*args), strict=True):
        np.testing.assert_allclose(kernel, graph, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("generator", [PROGRESSIVE, CYCLE, STIFF, ILLNESS, np.zeros((2, 2))])
@pytest.mark.parametrize("n_copies", [1, 20])
def test_every_entry_has_a_small_relative_error(generator, n_copies):
    times = [0, 1e-30, 1e-9, 1e-3, 0.9, 7.9, 60, 1e3, 1e6]
    result = transition_probabilities(generator, np.tile(times, (n_copies, 1)))[0]
    np.testing.assert_allclose(result, [decimal_expm(generator, t) for t in times], rtol=1e-12, atol=0)
    np.testing.assert_allclose(result.sum(axis=-1), 1, rtol=1e-14)


@pytest.mark.parametrize("backend", BACKENDS)
class TestHardCases:
    def test_repeated_eigenvalues(self, backend):
        value, slope = one_step(backend, generator_of(np.eye(3, k=1)), 1, 0, 1)
        slopes = np.exp(value) * (np.diag(slope, 1) - np.diag(slope)[:2])
        assert (np.exp(value), *slopes) == pytest.approx((0.367879, 0.183940, -0.183940), abs=1e-6)

    def test_long_and_zero_gaps(self, backend):
        flip = generator_of([[0, 1, 0], [2, 0, 0], [0, 0, 0]])
        value, slope = one_step(backend, flip, 1e6, 1, 0)
        assert value == pytest.approx(np.log(2 / 3), rel=1e-13)
        assert slope[0, 1] - slope[0, 0] == pytest.approx(-1 / 3, abs=1e-7)
        assert one_step(backend, flip, 0, 1, 1)[0] == 0
        for gap, target in [(0, 0), (1e6, 2)]:
            value, slope = one_step(backend, flip, gap, 1, target)
            assert value == -np.inf
            assert not slope.any()

    def test_exact_death(self, backend):
        values = [one_step(backend, ILLNESS, 2, 0, 2, exact)[0] for exact in (True, False)]
        np.testing.assert_allclose(np.exp(values), [0.145347, 0.270256], atol=1e-6)

    def test_a_rare_state_beside_fast_rates(self, backend):
        generator = generator_of([[0, 1e-6, 0], [0, 0, 1e3], [0, 1e3, 0]])
        value, slope = one_step(backend, generator, 1e6, 0, 0)
        assert (value, slope[0, 0]) == pytest.approx((-1, 1e6), rel=1e-12)

    def test_a_small_survival_probability(self, backend):
        value, slope = one_step(backend, ILLNESS, 1100, 1, 1)
        assert (value, slope[1, 1]) == pytest.approx((-550, 1100), rel=1e-12)

    def test_no_rates_at_all(self, backend):
        value, slope = one_step(backend, np.zeros((3, 3)), 1e6, 0, 0)
        assert value == 0
        np.testing.assert_allclose(slope, np.diag([1e6, 0, 0]))

    @pytest.mark.parametrize("rate", [np.nan, np.inf, 1e300, 1e19])
    def test_wild_rates_give_nan(self, backend, rate):
        assert np.isnan(one_step(backend, np.array([[-rate, rate, 0], [1, -1, 0], [0, 0, 0]]), 1, 0, 1)[0])

    def test_the_pixel_vectorizes_over_draws_with_gradients(self, backend):
        generators, log_emission = pt.tensor(shape=(2, 2, 2)), np.log([[0.9, 0.2], [0.1, 0.8]])
        batched = pt.vectorize(lambda q: ctmc_loglik([0.6, 0.4], q, [0, 1], log_emission), "(k,k)->(s)")
        loglik = batched(generators)
        function = pytensor.function([generators], [loglik, pt.grad(loglik.sum(), generators)], mode=backend)
        values, slopes = function(np.stack([PIXEL, 0 * PIXEL]))
        np.testing.assert_allclose(np.exp(values), [[0.1768], [0.118]])
        np.testing.assert_allclose(np.trace(slopes, axis1=1, axis2=2), 1)  # the time spent in any state


def decimal_priors(chain):
    """As `scipy_priors`, with no underflow."""
    steps = []
    for m, gap, exact in zip(chain.index[:-1], np.maximum(np.diff(chain.times), 0), chain.exact[1:], strict=True):
        step = decimal_expm(chain.generator[m], gap, lambda p: float(p.ln()))
        jumps = oracles.log(np.maximum(chain.generator[m], 0))
        steps.append(logsumexp(step[:, :, None] + jumps, axis=1) if exact else step)

    def prior(initial, at):
        return lambda path: np.log(initial[path[0]]) + sum(steps[at + t][ij] for t, ij in enumerate(pairwise(path)))

    return [prior(*both) for both in zip(chain.initial, chain.starts, strict=True)]


def thin_case(seed):
    """Two states that are left for good at a rate near 1,000, and readings that may outweigh that."""
    rng = np.random.default_rng(seed)
    rates = rng.uniform(0.5, 2, (2, 3, 3)) * [[0, 1, 500], [seed % 2, 0, 500], [0, 0, 0]]
    rates[:, 1, 2] = rates[:, 0, 2] + rng.choice([1, -200, 900], 2)
    times, exact = np.array([0, 2, 2.001, 5, 0, 2, 4, 0, 1e-3]), np.arange(9) == 6
    initial, index = rng.dirichlet(np.ones(3), 3), np.array([0, 1, 1, 0, 0, 1, 0, 0, 0])
    log_emission = rng.normal(size=(9, 3))
    log_emission[[1, 3, 5], 2] = rng.choice([-np.inf, -1e4, -1500], 3)
    return ContinuousChain(initial, generator_of(rates), np.array([4, 3, 2]), index, times, exact), log_emission


class TestStepsThatUnderflow:
    @pytest.mark.parametrize(("rate", "gap"), [(1e3, 2), (1, 620), (1, 730), (1, 1e6), (1e3, 1e6)])
    @pytest.mark.parametrize("backend", BACKENDS)
    def test_survival_agrees_with_closed_forms(self, backend, rate, gap):
        generator, close = rate * generator_of([[0, 0.75, 0.25], [0, 0, 2], [0, 0, 0]]), 1e-12 + 1e-14 * rate * gap
        value, slope = one_step(backend, generator, gap, 0, 0)
        assert value == pytest.approx(-rate * gap, rel=1e-14)
        np.testing.assert_allclose(np.diag(slope), [gap, 0, 0], rtol=close)
        value, slope = one_step(backend, generator, gap, 0, 1)  # the illness began 1 / rate before the end
        assert value == pytest.approx(np.log(0.75) - rate * gap, rel=1e-14)
        np.testing.assert_allclose(
            [*np.diag(slope), slope[0, 1]], np.array([rate * gap - 1, 1, 0, 4 / 3]) / rate, close
        )
        value, slope = one_step(backend, generator, gap, 1, 2, exact=True)
        assert value == pytest.approx(np.log(2 * rate) - 2 * rate * gap, rel=1e-14)
        np.testing.assert_allclose(slope[1, 1:], [gap, 0.5 / rate], rtol=close)
        value, slope = one_step(backend, generator, gap, 1, 0)
        assert value == -np.inf
        assert not slope.any()

    @pytest.mark.parametrize("seed", range(4))
    def test_the_kernel_computes_what_the_graph_defines(self, seed):
        args = arguments(*thin_case(seed))
        for kernel, graph in zip(compiled("NUMBA")(*args), compiled("JAX")(*args), strict=True):
            held = abs(graph) < 1e250  # the slope in a rate of 0 may be beyond any float
            assert held.all() or not args[1][~held].any()
            np.testing.assert_allclose(kernel[held], graph[held], rtol=1e-9, atol=1e-9)

    @given(st.integers(0, 10**6), st.sampled_from([-6, -120]), st.sampled_from([-3, -150]))
    def test_no_reachable_move_is_lost(self, seed, slowest, shortest):
        rng = np.random.default_rng(seed)
        generator = generator_of(10 ** rng.uniform(slowest, 3, (4, 4)) * (rng.random((4, 4)) < 0.45))
        gap = 10 ** rng.uniform(shortest, 8)
        logs = repeated(generator, np.eye(4)[0], [0, gap], 1).log_steps.log_transition[1]
        np.testing.assert_allclose(logs, decimal_expm(generator, gap, lambda p: float(p.ln())), rtol=1e-13, atol=1e-13)

    def test_many_jumps_in_a_tiny_gap(self):
        value, slope = one_step("NUMBA", PROGRESSIVE, 1e-200, 0, 2)
        assert (value, slope[0, 1]) == pytest.approx((2 * np.log(1e-200) - np.log(2), 1), rel=1e-11)

    @pytest.mark.parametrize("gap", [1e10, 1e12])
    def test_a_slow_leak_from_fast_states(self, gap):
        expected = decimal_expm(STIFF, gap, lambda p: float(p.ln()))
        values = [[one_step("NUMBA", STIFF, gap, i, j)[0] for j in range(4)] for i in range(4)]
        np.testing.assert_allclose(values, expected, rtol=1e-13, atol=1e-13)

    @given(st.integers(0, 10**6))
    def test_every_algorithm_agrees_with_enumeration(self, seed):
        chain, log_emission = thin_case(seed)
        oracles.check_chain(chain, decimal_priors(chain), log_emission)
        loglik = chain.loglik(log_emission)
        np.testing.assert_allclose(compiled("NUMBA")(*arguments(chain, log_emission))[0], loglik, rtol=1e-13)
        arrays = chain.initial, chain.generator, chain.lengths, chain.index, chain.times, chain.exact
        np.testing.assert_allclose(likelihood.value(log_emission, *arrays), loglik, rtol=1e-13)
        visits = replace(chain, exact=np.zeros_like(chain.exact))
        oracles.check_filter(visits, decimal_priors(visits), log_emission)

    def test_paths_are_sampled_from_the_posterior(self):
        chain, log_emission = thin_case(1)
        oracles.check_chain(chain, decimal_priors(chain), log_emission, n_samples=1000)

    @pytest.mark.parametrize("seed", range(4))
    def test_gradient_agrees_with_finite_differences(self, seed):
        args = arguments(*thin_case(seed))
        for i, gradient in enumerate(compiled("NUMBA")(*args)[1:]):
            free = args[i] != 0 if i == 1 else np.isfinite(args[i])  # a rate cannot go below 0

            def value(x, i=i, free=free):
                changed = args[i].copy()
                changed[free] = x
                return compiled("NUMBA")(*args[:i], changed, *args[i + 1 :])[0] @ args[-1]

            expected = oracles.finite_differences(value, args[i][free])
            np.testing.assert_allclose(gradient[free], expected, rtol=1e-5, atol=1e-5)

    def test_impossible_data_name_their_row(self):
        chain, log_emission = repeated(ILLNESS, [1, 0, 0], [0, 1e4, 2e4, 3e4], 1), oracles.log(np.eye(3)[[0, 1, 0, 0]])
        for method in (chain.filter, chain.smooth, chain.viterbi, chain.expected_statistics):
            with pytest.raises(ImpossibleRow, match="Row 2"):
                method(log_emission)


def test_the_pixel_is_smoothed():
    smoothed = repeated(PIXEL, [0.6, 0.4], [0, 1], 1).smooth(np.log([[0.9, 0.2], [0.1, 0.8]]))
    assert smoothed[0, 0] == pytest.approx(0.733032, abs=1e-6)


def test_equal_gaps_reproduce_the_hmm_and_share_one_matrix():
    chain = repeated(PIXEL, [0.6, 0.4], np.arange(50), 20)
    discrete = MarkovChain(chain.initial, np.array([[[0.8, 0.2], [0.3, 0.7]]]), chain.lengths, NO_INDEX)
    log_emission = np.random.default_rng(0).normal(size=(1000, 2))
    for method in ("loglik", "predict", "smooth", "viterbi", "expected_moves"):
        np.testing.assert_allclose(*(getattr(c, method)(log_emission) for c in (chain, discrete)), rtol=1e-11)
    assert list(likelihood.plan(chain.generator, chain.lengths, NO_INDEX, chain.times, NO_EXACT)[0]) == [0, 1]


def test_forty_states_at_tiny_and_long_gaps():
    ladder, times = generator_of(np.eye(40, k=1)), np.geomspace(1e-5, 100, 400)
    expected = stats.poisson.pmf(np.arange(39), times[:, None])
    np.testing.assert_allclose(transition_probabilities(ladder, times)[:, 0, :39], expected, rtol=1e-11)
    rng = np.random.default_rng(0)
    generator, direction = generator_of(rng.exponential(0.1, (40, 40))), rng.normal(size=(40, 40))
    value, slope = one_step("NUMBA", generator, 1.5, 3, 7)
    moves, change = expm_frechet(1.5 * generator, 1.5 * direction)
    assert (value, np.vdot(slope, direction)) == pytest.approx((np.log(moves[3, 7]), (change / moves)[3, 7]))


def test_a_generator_for_each_row_governs_the_move_out_of_it():
    stack, log_emission = np.stack([0 * PIXEL, PIXEL, 9 * PIXEL]), oracles.log(np.eye(2)[[0, 0, 1]])
    for backend in BACKENDS:
        assert ctmc_loglik([1, 0], stack, [0, 5, 6], log_emission).eval(mode=backend) == pytest.approx(np.log(0.2))


def test_time_in_states():
    generators, times = np.stack([CYCLE, ILLNESS]), [0, 1e-4, 0.7, 30]
    expected = [[integrate.quad_vec(lambda u, q=q: expm(q * u), 0, t)[0] for t in times] for q in generators]
    np.testing.assert_allclose(time_in_states(generators, times), expected, rtol=1e-9)
    long_run = time_in_states(STIFF, 1e12)
    np.testing.assert_allclose(long_run[0, :3], [1e6, (500 + 1e-6) * 1e3, 1e6], rtol=1e-12)
    assert long_run.sum(axis=1) == pytest.approx(1e12, rel=1e-13)


def path_statistics(jumps, ends, n_states):
    """Each sequence's time in each state and its jumps from i to j, side by side."""
    goes_on = np.diff(jumps.sequence, append=-1) == 0
    stays = np.where(goes_on, np.roll(jumps.time, -1), ends[jumps.sequence]) - jumps.time
    assert (stays >= 0).all()
    result = np.zeros((len(ends), 1 + n_states, n_states))
    np.add.at(result, (jumps.sequence, 0, jumps.state), stays)
    np.add.at(result, (jumps.sequence, 1 + jumps.state, np.roll(jumps.state, -1)), goes_on)
    return result


def assert_mean(samples, expected):
    error = samples.std(axis=0) / np.sqrt(len(samples))
    np.testing.assert_array_less(abs(samples.mean(axis=0) - expected), 4.5 * error + 1e-5)


@pytest.mark.parametrize(
    ("generator", "times", "seen", "exact"),
    [
        (CYCLE, [0, 0.3, 0.3, 5], [[1, 0, 0], [1, 2, 3], [1, 1, 1], [0, 1, 0]], [0, 0, 0, 1]),
        (ILLNESS, [1, 2, 6], [[1, 0, 0], [1, 1, 0], [0, 0, 1]], [0, 0, 1]),
        (ILLNESS, [0, 1e4, 2e4, 3e4], [[1, 0, 0], [1, 0, 0], [1, 1, 0], [0, 0, 1]], [0, 0, 0, 1]),
        (generator_of([[0, 1, 1e3], [2, 0, 1001], [0, 0, 0]]), [0, 2], [[1, 0, 0], [1, 1, 0]], [0, 0]),
        (PROGRESSIVE, [0, 1e-9], [[1, 0, 0, 0], [0, 0, 0, 1]], [0, 0]),
        (generator_of([[0, 1e-6, 0], [1e3, 0, 1e3], [0, 0, 0]]), [0, 1e6], [[1, 0, 0], [1, 1, 1]], [0, 0]),
    ],
)
def test_sampled_paths_have_the_expected_statistics(generator, times, seen, exact):
    n, n_states = 4000, len(generator)
    chain = repeated(generator, np.eye(n_states)[0], times, n, np.array(exact, bool))
    log_emission = np.tile(oracles.log(np.array(seen, float)), (n, 1))
    holding, counts = chain.expected_statistics(log_emission)
    jumps = chain.sample_jumps(log_emission, np.random.default_rng(0))
    span = times[-1] - times[0]
    assert holding.sum() == pytest.approx(n * span)
    assert (jumps.time == times[-1]).sum() == n * exact[-1]
    scale = np.array([span, *np.ones(n_states)])[:, None]
    samples = path_statistics(jumps, np.full(n, times[-1]), n_states)
    assert_mean(samples / scale, np.vstack([holding, counts[0]]) / n / scale)


def test_simulated_paths_follow_each_rows_generator_until_the_end():
    n, rng = 4000, np.random.default_rng(0)
    chain = repeated(CYCLE, [1, 0, 0], [1, 2], n, np.array([False, True]))
    chain = replace(chain, generator=np.stack([CYCLE, ILLNESS]), index=np.tile([0, 1], n))
    early, late = time_in_states(CYCLE, 1)[0], expm(CYCLE)[0] @ time_in_states(ILLNESS, 3)
    counts = early[:, None] * np.maximum(CYCLE, 0) + late[:, None] * np.maximum(ILLNESS, 0)
    assert_mean(path_statistics(chain.simulate_jumps(rng, 5), np.full(n, 5), 3), [early + late, *counts])
    assert_mean(path_statistics(chain.simulate_jumps(rng), np.full(n, 2), 3)[:, 0], early)
    assert_mean(np.eye(3)[chain.simulate(rng)[1::2]], expm(CYCLE)[0])
    arrays = continuous_arrays(2 * n, chain.initial, chain.generator, chain.times, chain.lengths, chain.index, None)
    _, path = CONTINUOUS.draw_path(pytensor.shared(rng), *arrays)
    assert_mean(np.eye(3)[path.eval()[1::2]], expm(CYCLE)[0])
    with pytest.raises(ValueError, match="until"):
        chain.simulate_jumps(rng, 0.5)


def test_paths_with_too_many_jumps_are_refused():
    chain, rng = repeated(1e3 * CYCLE, [1, 0, 0], [0, 1e6], 1), np.random.default_rng(0)
    with pytest.raises(ValueError, match="jumps"):
        chain.sample_jumps(np.zeros((2, 3)), rng)
    with pytest.raises(ValueError, match="jumps"):
        chain.simulate_jumps(rng)


def test_impossible_data_name_their_row():
    with pytest.raises(ImpossibleRow, match="Row 2"):
        repeated(ILLNESS, [1, 0, 0], [0, 1, 2], 1).expected_statistics(oracles.log(np.eye(3)[[0, 1, 0]]))


@pytest.mark.parametrize("model", ["observed", "sex", "misclassification"])
def test_cav_agrees_with_msm(reference, model):
    frame, spec = reference("cav")
    fixed = spec["models"][model]["fixed"]
    params, state, first = fixed["params"], frame.state.to_numpy() - 1, frame.firstobs.to_numpy() == 1
    effect = np.array(params.get("beta", {"sex": 0})["sex"])
    generator = generator_of([params["Q"], np.multiply(params["Q"], np.exp(effect))])
    log_emission = oracles.log(np.array(params.get("E", np.eye(4))).T[state])
    log_emission[first] = 0
    lengths = frame.groupby("subject", sort=False).size().to_numpy()
    chain = ContinuousChain(
        np.eye(4)[state[first]], generator, lengths, frame.sex.to_numpy(), frame.years.to_numpy(), state == 3
    )
    loglik = compiled("NUMBA")(*arguments(chain, log_emission))[0]
    assert loglik.sum() == pytest.approx(fixed["loglik"], abs=1e-7)
    if model == "misclassification":
        assert "".join(map(str, chain.viterbi(log_emission) + 1)) == fixed["viterbi_path"]
        np.testing.assert_allclose(chain.smooth(log_emission).sum(axis=0), fixed["smoothed_sums"])


@pytest.mark.parametrize(
    "wrong",
    [
        {"times": [0.0, 2, 1, 3]},
        {"times": [0, 1, np.nan, 3]},
        {"times": [0, 1, 2, np.inf]},
        {"times": [0, 1, 2, np.nan], "lengths": [3, 1]},
        {"times": [0.0, 1, 2]},
        {"exact": [True]},
        {"lengths": [3]},
        {"index": [0, 1, 0, 0]},
        {"initial": np.ones((1, 3))},
        {"generator": np.ones((1, 3, 2))},
        {"generator": ILLNESS[None]},
    ],
)
def test_wrong_arguments_raise(wrong):
    args = {"initial": np.ones((1, 2)), "generator": PIXEL[None], "times": np.arange(4.0)}
    args |= {"log_emission": np.ones((4, 2)), "lengths": [4], "index": [0] * 4, "exact": [False] * 4} | wrong
    with pytest.raises(ValueError, match=next(iter(wrong))):
        ctmc_loglik(**args).eval(mode="FAST_COMPILE")
    with pytest.raises(ValueError, match=next(iter(wrong))):
        compiled("NUMBA")(*args.values(), np.ones(len(args["lengths"])))


def test_value_and_gradient_come_from_one_kernel_call():
    generator = pt.dmatrix()
    total = ctmc_loglik([0.5, 0.5], generator, [0, 1, 3], np.zeros((3, 2))).sum()
    graph = pytensor.function([generator], [total, pt.grad(total, generator)]).maker.fgraph
    kernels = [node.op.routine for node in graph.apply_nodes if isinstance(node.op, Kernel)]
    assert kernels == [likelihood.value_and_gradient]
