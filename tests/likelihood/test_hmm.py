"""`hmm_loglik` and `MarkovChain` against enumeration, finite differences and exact values."""

from functools import cache
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from bayes_hmm._backend.linking import source_key
from bayes_hmm._backend.lowering import Kernel
from bayes_hmm.chains.base import NO_INDEX
from bayes_hmm.chains.markov import MarkovChain
from bayes_hmm.errors import ImpossibleRow
from bayes_hmm.kernels.logarithms import take_logs
from bayes_hmm.likelihood import hmm_loglik
from bayes_hmm.likelihood.small_matrices import softmax
from tests.support import oracles

BACKENDS = ["NUMBA", "JAX"]
SENSOR = np.array([[0.9, 0.1], [0.2, 0.8]])


@cache
def compiled(backend):
    arrays = [pt.dmatrix(), pt.dtensor3(), pt.dmatrix()]
    lengths, index, weights = pt.lvector(), pt.lvector(), pt.dvector()
    loglik = hmm_loglik(*arrays, lengths=lengths, index=index)
    gradients = pytensor.grad(None, arrays, known_grads={loglik: weights})
    return pytensor.function([*arrays, lengths, index, weights], [loglik, *gradients], mode=backend)


def one_sequence(backend, initial, transition, log_emission):
    arrays = np.array([initial], float), np.array([transition], float), log_emission
    results = compiled(backend)(*arrays, [len(log_emission)], np.zeros(len(log_emission), int), [1.0])
    assert not any(np.isnan(result).any() for result in results)
    value, d_initial, d_transition, smoothed = map(np.asarray, results)
    return value[0], d_initial[0], d_transition[0], smoothed


def normal(y, means):
    return stats.norm.logpdf(np.array(y, float)[:, None], means)


def random_case(seed, spread):
    rng = np.random.default_rng(seed)
    n_states, lengths = rng.integers(1, 4), rng.integers(1, 5, size=rng.integers(1, 4))

    def laws(*shape):
        weights = rng.random((*shape, n_states)) * (rng.random((*shape, n_states)) < 0.6)
        weights += np.eye(n_states)[rng.integers(n_states, size=shape)]
        return weights / weights.sum(axis=-1, keepdims=True)

    chain = MarkovChain(laws(len(lengths)), laws(3, n_states), lengths, rng.integers(3, size=lengths.sum()))
    priors = [
        oracles.markov_prior(initial, chain.transition[chain.index[start:]])
        for initial, start in zip(chain.initial, chain.starts, strict=True)
    ]
    return chain, priors, spread * rng.normal(size=(lengths.sum(), n_states))


@given(st.integers(0, 10**6), st.sampled_from([1, 60, 400, 2000]))
def test_every_algorithm_agrees_with_enumeration(seed, spread):
    oracles.check_chain(*random_case(seed, spread))
    oracles.check_filter(*random_case(seed, spread))


def test_paths_are_sampled_from_the_posterior():
    oracles.check_chain(*random_case(4, 1), n_samples=4000)


@pytest.mark.parametrize("seed", range(3))
def test_paths_ahead_are_drawn_from_the_posterior(seed):
    chain, priors, log_emission = random_case(seed, 1)
    oracles.check_ahead(chain, priors, log_emission, (chain.lengths + 1) // 2, np.random.default_rng(0))


@pytest.mark.parametrize("seed", range(4))
def test_gradient_agrees_with_finite_differences_even_at_zeros(seed):
    chain, _, log_emission = random_case(seed, 1)
    arrays, weights = [chain.initial, chain.transition, log_emission], np.linspace(-1, 2, len(chain.lengths))
    rest = chain.lengths, chain.index, weights
    for i, gradient in enumerate(compiled("NUMBA")(*arrays, *rest)[1:]):

        def value(x, i=i):
            return compiled("NUMBA")(*arrays[:i], x, *arrays[i + 1 :], *rest)[0] @ weights

        np.testing.assert_allclose(gradient, oracles.finite_differences(value, arrays[i]), atol=1e-5)


@pytest.mark.parametrize(("seed", "spread"), [(0, 1), (1, 1), (5, 2000), (6, 2000)])
def test_the_kernel_computes_what_the_graph_defines(seed, spread):
    chain, _, log_emission = random_case(seed, spread)
    args = chain.initial, chain.transition, log_emission, chain.lengths, chain.index, 1.0 + chain.lengths
    for kernel, graph in zip(compiled("NUMBA")(*args), compiled("JAX")(*args), strict=True):
        np.testing.assert_allclose(kernel, graph, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("backend", BACKENDS)
class TestHardCases:
    def test_outlier(self, backend):
        value, *_ = one_sequence(backend, [0.6, 0.4], SENSOR, normal([0, 60, 0], [0, 3]))
        assert value == pytest.approx(-1631.578628, abs=1e-6)

    def test_best_emission_is_in_an_impossible_state(self, backend):
        value, d_initial, _, smoothed = one_sequence(backend, [1, 0], np.eye(2), normal([50], [0, 50]))
        assert value == pytest.approx(-1250.918939, abs=1e-6)
        np.testing.assert_allclose(d_initial * [1, 0], [1, 0])
        np.testing.assert_allclose(smoothed, [[1, 0]])

    def test_a_state_underflows_and_is_needed_later(self, backend):
        value, *_, smoothed = one_sequence(backend, [0.5, 0.5], np.eye(2), normal([0, 50], [0, 50]))
        assert value == pytest.approx(-1251.837877, abs=1e-6)
        np.testing.assert_allclose(smoothed, 0.5)

    def test_a_state_underflows_from_both_ends_and_wins_in_the_middle(self, backend):
        log_emission = np.repeat([[0.0, -5], [-5, 0], [0, -5]], [200, 500, 200], axis=0)
        value, *_, smoothed = one_sequence(backend, [0.5, 0.5], np.eye(2), log_emission)
        assert value == pytest.approx(logsumexp(log_emission.sum(axis=0)) + np.log(0.5), abs=1e-9)
        np.testing.assert_allclose(smoothed[:, 1], 1)

    def test_gradient_beside_zeros(self, backend):
        transition = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]
        value, _, slope, _ = one_sequence(backend, [1, 0, 0], transition, normal([0, 1, 2], [0, 1, 2]))
        assert (value, slope[0, 0] - slope[0, 1]) == pytest.approx((-3.422107, -1.402737), abs=1e-6)

    def test_impossible_data(self, backend):
        log_emission = oracles.log([[1, 0], [0, 1], [1, 1]])
        value, *gradients = one_sequence(backend, [1, 0], np.eye(2), log_emission)
        assert value == -np.inf
        assert not any(np.any(gradient) for gradient in gradients)

    def test_a_million_rows(self, backend):
        # With equal rows the states are independent, so the likelihood is that of a mixture.
        law, log_emission = [0.3, 0.7], normal(np.random.default_rng(0).normal(1, 2, 10**6), [0, 3])
        value, *_, smoothed = one_sequence(backend, law, [law, law], log_emission)
        joint = log_emission + np.log(law)
        assert value == pytest.approx(logsumexp(joint, axis=1).sum(), rel=1e-12)
        np.testing.assert_allclose(smoothed, np.exp(joint - logsumexp(joint, axis=1, keepdims=True)), atol=1e-9)

    def test_vectorizes_over_draws_with_gradients(self, backend):
        transitions = pt.tensor(shape=(2, 2, 2))
        log_emission = np.log([[0.2, 0.8], [0.8, 0.2], [0.8, 0.2], [0.2, 0.8]])
        batched = pt.vectorize(lambda p: hmm_loglik([0.6, 0.4], p, log_emission), "(k,k)->(s)")(transitions)
        function = pytensor.function([transitions], [batched, pt.grad(batched.sum(), transitions)], mode=backend)
        values, slopes = function(np.stack([SENSOR, np.eye(2)]))
        np.testing.assert_allclose(np.exp(values), [[0.03569152], [0.0256]])
        np.testing.assert_allclose((slopes[0] * SENSOR)[0], [1.750681, 0.303830], atol=1e-6)


def test_a_rows_matrix_governs_the_move_out_of_it():
    stack = np.stack([np.eye(2), np.eye(2)[::-1], np.eye(2)])
    chain, blank = MarkovChain(np.array([[1.0, 0]]), stack, np.array([3]), NO_INDEX), np.zeros((3, 2))
    rng = np.random.default_rng(0)
    probabilities = chain.filter(blank), chain.smooth(blank), chain.predict(blank), chain.leave_out(blank)
    paths = chain.viterbi(blank), chain.sample(blank, rng), chain.simulate(rng)
    np.testing.assert_array_equal([*paths, *(p[:, 1] for p in probabilities)], [[0, 0, 1]] * 7)
    for backend in BACKENDS:
        assert hmm_loglik([1, 0], stack, oracles.log(np.eye(2)[[0, 0, 1]])).eval(mode=backend) == 0


@pytest.mark.parametrize("n_states", [5, 9, 16, 17, 40, 75])
def test_wide_models_agree_with_a_plain_loop(n_states):
    rng = np.random.default_rng(n_states)
    initial, *transition = rng.dirichlet(np.ones(n_states), n_states + 1)
    log_emission = rng.normal(size=(30, n_states))
    alpha = initial * np.exp(log_emission[0])
    for row in log_emission[1:]:
        alpha = alpha @ np.array(transition) * np.exp(row)
    value, _, slope, smoothed = one_sequence("NUMBA", initial, transition, log_emission)
    assert value == pytest.approx(np.log(alpha.sum()))
    np.testing.assert_allclose((slope * transition).sum(axis=1), smoothed[:-1].sum(axis=0))


@pytest.mark.parametrize("stack", ["one", "indexed", "by row"])
@pytest.mark.parametrize("own_initial", [False, True])
def test_many_sequences_get_what_each_gets_alone(stack, own_initial):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 300, 200)
    n_rows, starts = lengths.sum(), np.cumsum(lengths) - lengths
    initial = rng.dirichlet(np.ones(3), len(lengths) if own_initial else 1)
    transition = rng.dirichlet(np.ones(3), ({"one": 1, "indexed": 7, "by row": n_rows}[stack], 3)) * np.tri(3)
    index = rng.integers(7, size=n_rows) if stack == "indexed" else np.arange(n_rows) % len(transition)
    log_emission = rng.normal(size=(n_rows, 3)) * np.repeat(rng.choice([1, 900], 200), lengths)[:, None]
    function, weights = compiled("NUMBA"), rng.normal(size=200)
    together = function(initial, transition, log_emission, lengths, index if stack == "indexed" else NO_INDEX, weights)
    alone = [np.zeros_like(result) for result in together]
    for s, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        rows, law = slice(start, start + length), s % len(initial)
        results = function(initial[[law]], transition, log_emission[rows], [length], index[rows], weights[[s]])
        for total, at, result in zip(alone, ([s], [law], ..., rows), results, strict=True):
            total[at] += result
    for found, expected in zip(together, alone, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("n_rows", [1, 32, 1001])
def test_rewritten_emission_graphs_keep_their_gradient(n_rows):
    rng = np.random.default_rng(n_rows)
    y, theta = rng.normal(size=n_rows), np.array([[-1.0, 1], [0.7, 1.5]])
    value, slope = student_gradient()(y, theta)

    def expected(theta):
        alpha = [0.5, 0.5]
        for row in stats.t.pdf(y[:, None], 4, *theta) * 4:
            alpha = (alpha * row) @ SENSOR
        return np.log(alpha.sum()) - n_rows * np.log(4 * 0.375)

    assert value == pytest.approx(expected(theta))
    np.testing.assert_allclose(slope, oracles.finite_differences(expected, theta), rtol=1e-5)


@cache
def student_gradient():
    y, theta = pt.dvector(), pt.tensor(shape=(2, 2))
    log_emission = -2.5 * pt.log1p(((y[:, None] - theta[0]) / theta[1]) ** 2 / 4) - pt.log(theta[1])
    total = hmm_loglik([0.5, 0.5], SENSOR, log_emission).sum()
    return pytensor.function([y, theta], [total, pt.grad(total, theta)])


@pytest.mark.parametrize("n_rows", [1, 16, 75])
def test_sums_along_a_stack_of_matrices_keep_their_gradient(n_rows):
    x, log_emission = np.random.default_rng(n_rows).normal(size=(2, n_rows, 2))
    function, routines = covariate_gradient()
    assert "row_sums" in routines
    expected = oracles.finite_differences(lambda base: function(base, x[:, 0], log_emission)[0], SENSOR)
    np.testing.assert_allclose(function(SENSOR, x[:, 0], log_emission)[1], expected, rtol=1e-6, atol=1e-9)


def kernels_in(function):
    return {node.op.routine.__name__ for node in function.maker.fgraph.apply_nodes if isinstance(node.op, Kernel)}


@cache
def covariate_gradient():
    base, x, log_emission = pt.tensor(shape=(2, 2)), pt.dvector(), pt.dmatrix()
    transition = softmax(base[..., None] + np.eye(2)[..., None] * x).transpose(2, 0, 1)
    total = hmm_loglik([0.5, 0.5], transition, log_emission).sum()
    function = pytensor.function([base, x, log_emission], [total, pt.grad(total, base)])
    return function, kernels_in(function)


def test_deep_arithmetic_is_not_expanded_into_a_tree():
    y, mu = pt.dvector(), pt.tensor(shape=(2,))
    x = y[:, None] * mu
    for _ in range(14):
        x = x + 0.1 * x * (1 - x)
    total = hmm_loglik([0.5, 0.5], SENSOR, x).sum()
    graph = pytensor.graph.FunctionGraph([y, mu], [pt.grad(total, mu)], clone=True)
    pytensor.compile.get_mode("NUMBA").excluding("fusion", "inplace").optimizer.rewrite(graph)
    assert len(graph.apply_nodes) < 500


def test_only_graphs_with_a_kernel_are_rewritten():
    table, scale = pt.dmatrix(), pt.dvector()
    assert "column_sums" in kernels_in(student_gradient())
    assert not kernels_in(pytensor.function([table, scale], (table / scale).sum(axis=0)))


def test_impossible_data_name_their_row():
    chain = MarkovChain(np.array([[1.0, 0]]), np.eye(2)[None], np.array([1, 3]), NO_INDEX)
    for algorithm in (chain.filter, chain.smooth, chain.viterbi):
        with pytest.raises(ImpossibleRow, match="Row 2"):
            algorithm(oracles.log(np.eye(2)[[0, 0, 1, 0]]))


@pytest.mark.parametrize(
    "wrong",
    [
        {"lengths": [3]},
        {"lengths": [5, -1]},
        {"lengths": [4, 0]},
        {"lengths": [2**62] * 4 + [4]},
        {"index": [0, 0, 0]},
        {"index": [0, 1, 0, 0]},
        {"index": [0, -1, 0, 0]},
        {"initial": np.ones((1, 3))},
        {"initial": np.ones((2, 2))},
        {"transition": np.ones((1, 2, 3))},
        {"transition": np.ones((2, 2, 2)), "index": NO_INDEX},
        {"log_emission": np.ones((4, 0))},
        {"log_emission": np.ones((4, 300))},
    ],
)
def test_wrong_shapes_raise(wrong):
    args = {"initial": np.ones((1, 2)), "transition": SENSOR[None], "log_emission": np.ones((4, 2))}
    args |= {"lengths": [4], "index": [0] * 4} | wrong
    with pytest.raises(ValueError, match=r"lengths|index|initial|transition|number of states"):
        compiled("NUMBA")(*args.values(), np.ones(len(args["lengths"])))


def test_value_and_gradient_come_from_one_kernel_call():
    transition = pt.dmatrix()
    total = hmm_loglik([0.5, 0.5], transition, np.zeros((3, 2))).sum()
    graph = pytensor.function([transition], [total, pt.grad(total, transition)]).maker.fgraph
    assert [node.op.routine.__name__ for node in graph.apply_nodes if isinstance(node.op, Kernel)] == [
        "value_and_gradient"
    ]


@given(st.lists(st.floats(0, allow_infinity=True) | st.floats(0.5, 2), max_size=40))
def test_logarithms_by_eights_agree_with_numpy(numbers):
    values = np.array(numbers * 3, dtype=float)
    expected = oracles.log(values)
    take_logs(values)
    np.testing.assert_allclose(values, expected, rtol=5e-16, atol=5e-16)


@pytest.mark.parametrize("line", ["from bayes_hmm.kernels.inner import step", "from bayes_hmm.kernels import inner"])
def test_the_cache_key_follows_imported_kernel_source(line, tmp_path: Path):
    keys = set()
    for version in "12":
        (folder := tmp_path / version / "bayes_hmm" / "kernels").mkdir(parents=True)
        (folder / "outer.py").write_text(line)
        (folder / "inner.py").write_text(f"step = {version}\n")
        keys.add(source_key(folder / "outer.py", tmp_path / version))
    assert len(keys) == 2
