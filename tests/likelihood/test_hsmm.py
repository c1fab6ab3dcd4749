"""`hsmm_loglik` and `SemiMarkovChain` against enumeration, the expanded chain and exact values."""

import itertools
from dataclasses import astuple, replace
from functools import cache

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logit, logsumexp

from bayes_hmm.chains.base import NO_INDEX
from bayes_hmm.chains.markov import MarkovChain
from bayes_hmm.chains.semi_markov import SemiMarkovChain
from bayes_hmm.errors import ImpossibleRow
from bayes_hmm.kernels.markov.logs import LEAVE_OUT, SMOOTH
from bayes_hmm.kernels.semi_markov import likelihood
from bayes_hmm.kernels.semi_markov.ages import ENTRY, EQUILIBRIUM, GIVEN
from bayes_hmm.kernels.semi_markov.filters import FILTERED, LEFT_OUT, PREDICTED
from bayes_hmm.likelihood import hsmm_loglik
from bayes_hmm.likelihood.hsmm import SEMI_MARKOV, semi_markov_arrays
from tests.support import oracles

BACKENDS = ["NUMBA", "JAX"]
SWAP = np.array([[0.0, 1], [1, 0]])
TWO_TO_FOUR = logit([0, 1 / 4, 2 / 3, 1])
FLOATS = ["initial", "jump", "logit_hazard", "start_ages"]


def plain(initial, jump, logits, n_rows, start=ENTRY, complete=False):
    initial, jump, logits = (np.array([x], float) for x in (initial, jump, logits))
    ages, edges = np.full(len(jump[0]), logits.shape[2]), np.array([start, complete])
    index = np.zeros(n_rows, int)
    return SemiMarkovChain(initial, jump, logits, np.zeros(logits.shape), np.array([n_rows]), index, ages, edges)


@cache
def compiled(backend):
    kinds = [pt.dmatrix, *[pt.dtensor3] * 3, *[pt.lvector] * 4]
    log_emission, weights, arrays = pt.dmatrix(), pt.dvector(), [kind() for kind in kinds]
    loglik = SEMI_MARKOV.loglik(log_emission, *arrays)
    floats = [log_emission, *(x for x in arrays if x.dtype == "float64")]
    gradients = pytensor.grad(None, floats, known_grads={loglik: weights})
    return pytensor.function([log_emission, *arrays, weights], [loglik, *gradients], mode=backend)


def evaluate(chain, log_emission, backend="NUMBA"):
    """The log-likelihoods, then a weighted sum's gradients in log_emission and FLOATS."""
    results = compiled(backend)(log_emission, *astuple(chain), weights(chain))
    assert not any(np.isnan(result).any() for result in results)
    return [np.asarray(result) for result in results]


def weights(chain):
    return np.array([1.0, -2, 0.5])[: len(chain.lengths)]


def in_logs(chain, log_emission):
    return likelihood.forward_backward(log_emission, *chain._arrays, SMOOTH)[1]


def normal(y, means, sd=1):
    return stats.norm.logpdf(np.array(y, float)[:, None], means, sd)


def logits_of(law, n_ages):
    x = np.arange(n_ages)
    return law.logpmf(x) - np.logaddexp.accumulate(law.logpmf(np.arange(n_ages + 3000, 0, -1)))[::-1][x]


def row_dynamics(chain, t):
    jump, logits = (x[chain.index[t] % len(x)] for x in (chain.jump, chain.logit_hazard))
    columns = np.minimum(np.arange(logits.shape[1]), chain.ages[:, None] - 1)
    return jump, np.take_along_axis(logits, columns, axis=1)


def first_ages(chain, s):
    hazard = expit(row_dynamics(chain, chain.starts[s])[1])
    if chain.edges[0] != EQUILIBRIUM:
        return chain.start_ages[s] if chain.edges[0] == GIVEN else np.eye(1, hazard.shape[1]) + 0 * hazard
    law = np.cumprod(np.c_[np.ones(len(hazard)), 1 - hazard[:, :-1]], axis=1)
    law[:, -1] /= np.maximum(hazard[:, -1], 1e-300)
    law /= law.sum(axis=1, keepdims=True)
    return law * (law > 1e-250)


def prior(chain, s):
    """A path's log probability, as a sum over first ages of a product over rows."""
    law = first_ages(chain, s)
    rows = [row_dynamics(chain, chain.starts[s] + t) for t in range(chain.lengths[s])]

    @cache
    def log_prior(path):
        p, age = chain.initial[s, path[0]] * law[path[0]], np.arange(law.shape[1])
        for (jump, logits), k, following in zip(rows, path, [*path[1:], None], strict=True):
            hazard = expit(logits[k, np.minimum(age, law.shape[1] - 1)])
            if following is None:
                return oracles.log((p * hazard).sum() if chain.edges[1] else p.sum())
            p, age = (p * (1 - hazard), age + 1) if following == k else (p * hazard * jump[k, following], 0)

    return lambda path: log_prior(tuple(path))


def random_case(seed, spread, start, complete, longest=4, most_ages=4, zeros=0.3):
    """Three states or two, with constant or stacked dynamics, zeros and infinities. The data are possible."""
    rng = np.random.default_rng(seed)
    n_states, n_ages = rng.integers(2, 4), rng.integers(1, most_ages + 1)
    lengths = rng.integers(max(1, longest // 3), longest + 1, size=2)

    def laws(*shape, allowed=1):
        p = rng.random(shape) * allowed
        p *= (rng.random(shape) > zeros) | (p == p.max(axis=-1, keepdims=True))
        return p / p.sum(axis=-1, keepdims=True)

    jump = laws(rng.choice([1, 3]), n_states, n_states, allowed=1 - np.eye(n_states))
    logits = rng.normal(-np.log(n_ages), 1, size=(rng.choice([1, 3]), n_states, n_ages))
    logits += rng.choice([0, np.inf, -np.inf], p=[1 - zeros, zeros / 2, zeros / 2], size=logits.shape[1:])
    index = rng.integers(max(len(jump), len(logits)), size=lengths.sum())
    ages, edges = rng.integers(1, n_ages + 1, n_states), np.array([start, complete])
    chain = SemiMarkovChain(laws(2, n_states), jump, logits, laws(2, n_states, n_ages), lengths, index, ages, edges)
    log_emission = spread * rng.normal(size=(lengths.sum(), n_states))
    if np.isinf(chain.loglik(0 * log_emission)).any():
        return random_case(seed + 10**6, spread, start, complete, longest, most_ages, zeros)
    return chain, log_emission


def expanded(chain):
    """The same model as a Markov chain on (state, age)."""
    n_states, n_ages = chain.logit_hazard.shape[1:]
    matrices = np.zeros((chain.index.max() + 1, n_states, n_ages, n_states, n_ages))
    for m, t in zip(*np.unique(chain.index, return_index=True), strict=True):
        jump, logits = row_dynamics(chain, t)
        for k, d in np.ndindex(logits.shape):
            matrices[m, k, d, :, 0] = expit(logits[k, d]) * jump[k]
            matrices[m, k, d, k, min(d + 1, n_ages - 1)] += expit(-logits[k, d])
    initial = [(p[:, None] * first_ages(chain, s)).ravel() for s, p in enumerate(chain.initial)]
    size = n_states * n_ages
    return MarkovChain(np.array(initial), matrices.reshape(-1, size, size), chain.lengths, chain.index)


EDGES = list(itertools.product([ENTRY, EQUILIBRIUM, GIVEN], [0, 1]))


@pytest.mark.parametrize(("start", "complete"), EDGES)
@given(seed=st.integers(0, 10**6), spread=st.sampled_from([1, 60, 400, 2000]))
@settings(max_examples=20)
def test_every_algorithm_agrees_with_enumeration(start, complete, seed, spread):
    chain, log_emission = random_case(seed, spread, start, complete)
    oracles.check_chain(chain, [prior(chain, s) for s in range(2)], log_emission)
    censored = replace(chain, edges=np.array([start, 0]))
    oracles.check_filter(chain, [prior(censored, s) for s in range(2)], log_emission)


@pytest.mark.parametrize(("start", "complete"), [(EQUILIBRIUM, 0), (GIVEN, 1)])
def test_paths_are_drawn_from_the_posterior_and_the_prior(start, complete):
    chain, log_emission = random_case(3, 1, start, complete, longest=5, zeros=0)
    oracles.check_chain(chain, [prior(chain, s) for s in range(2)], log_emission, n_samples=3000)
    rng = np.random.default_rng(0)
    drawn = np.array([chain.simulate(rng)[chain.starts[1] :] for _ in range(4000)])
    paths, log_prior = oracles.enumerate_paths(prior(chain, 1), 0 * log_emission[chain.starts[1] :])
    np.testing.assert_allclose(
        (drawn[:, None] == paths).all(axis=2).mean(axis=0), np.exp(log_prior - logsumexp(log_prior)), atol=0.025
    )


@pytest.mark.parametrize("start", [ENTRY, EQUILIBRIUM, GIVEN])
@pytest.mark.parametrize("spread", [0.3, 8, 900])
def test_long_sequences_agree_with_the_expanded_chain(start, spread):
    chain, _ = random_case(5, 1, start, 0, longest=400, zeros=0)
    rng = np.random.default_rng(start)
    logits = rng.normal(-3.5, 1, size=(len(chain.jump), 2, 20)) + np.where(np.arange(20) < 3, -np.inf, 0)
    chain = replace(
        chain, initial=np.full((2, 2), 0.5), jump=SWAP[None], logit_hazard=logits, ages=np.array([20, 9]),
        index=chain.index % len(logits), start_ages=rng.dirichlet(np.ones(20), (2, 2)),
    )  # fmt: skip
    n_rows, markov = len(chain.index), expanded(chain)
    log_emission = spread * (np.eye(2)[chain.simulate(rng)] + rng.normal(0, 0.6, (n_rows, 2)))
    wide = np.repeat(log_emission, 20, axis=1)
    np.testing.assert_allclose(chain.loglik(log_emission), markov.loglik(wide), rtol=1e-11)
    for name in ("filter", "predict", "smooth", "leave_out"):
        expected = getattr(markov, name)(wide).reshape(n_rows, 2, 20).sum(axis=2)
        np.testing.assert_allclose(getattr(chain, name)(log_emission), expected, atol=1e-9)
    by_age = markov.filter(wide).reshape(n_rows, 2, 20)[[90, 3, -1]]
    np.testing.assert_allclose(chain.age_filter(log_emission, [90, 3, -1])[:, 0], by_age[:, 0], atol=1e-9)
    if start == ENTRY:
        np.testing.assert_array_equal(chain.viterbi(log_emission), markov.viterbi(wide) // 20)


@pytest.mark.parametrize(("start", "complete"), EDGES)
@pytest.mark.parametrize("seed", range(4))
def test_gradient_agrees_with_finite_differences_even_at_zeros(seed, start, complete):
    chain, log_emission = random_case(seed, 1, start, complete, longest=8, most_ages=12)
    arrays = [log_emission, *(getattr(chain, name) for name in FLOATS)]
    for i, gradient in enumerate(evaluate(chain, log_emission)[1:]):

        def value(x, i=i):
            return likelihood.value(*arrays[:i], x, *arrays[i + 1 :], *chain._arrays[4:]) @ weights(chain)

        expected, step = np.zeros_like(gradient), 1e-7
        for at in np.ndindex(gradient.shape):  # one-sided, as a probability of 0 cannot go down
            bump = np.zeros_like(gradient)
            bump[at] = step
            expected[at] = np.dot([-1.5, 2, -0.5], [value(arrays[i] + n * bump) for n in range(3)]) / step
        np.testing.assert_allclose(gradient, expected, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_kernel_computes_what_the_graph_defines(seed):
    for (start, complete), spread in itertools.product(EDGES, [1, 12, 2000]):
        chain, log_emission = random_case(seed, spread, start, 0, longest=150, most_ages=60, zeros=0.05)
        chain = replace(chain, edges=np.array([start, complete]))
        results = evaluate(chain, log_emission), evaluate(chain, log_emission, "JAX")
        for kernel, graph in zip(*results, strict=True):
            np.testing.assert_allclose(kernel, graph, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("backend", BACKENDS)
class TestHardCases:
    def test_outlier_with_geometric_dwells(self, backend):
        chain = plain([0.6, 0.4], SWAP, logit([[0.1], [0.2]]), 3, EQUILIBRIUM)
        assert evaluate(chain, normal([0, 60, 0], [0, 3]), backend)[0] == pytest.approx(-1631.578628, abs=1e-6)

    def test_a_state_underflows_from_both_ends_and_wins_in_the_middle(self, backend):
        log_emission = np.repeat([[0.0, -5], [-5, 0], [0, -5]], [200, 500, 200], axis=0)
        chain = plain([0.5, 0.5], SWAP, np.full((2, 3), -np.inf), 900, EQUILIBRIUM)
        value, smoothed, *_ = evaluate(chain, log_emission, backend)
        assert value == pytest.approx(logsumexp(log_emission.sum(axis=0)) + np.log(0.5), abs=1e-9)
        np.testing.assert_allclose(smoothed[:, 1], 1)

    def test_zeros_in_the_sum_and_impossible_data(self, backend):
        chain = plain([0, 1], SWAP, [[0, np.inf]] * 2, 3)
        assert np.exp(evaluate(chain, oracles.log(np.eye(2)[[1, 0, 0]]), backend)[0]) == pytest.approx(0.25)
        value, *gradients = evaluate(chain, oracles.log(np.eye(2)[[1, 1, 1]]), backend)
        assert value == -np.inf
        assert not any(np.any(gradient) for gradient in gradients)

    def test_a_hazard_that_underflows_is_needed(self, backend):
        chain = plain([1, 0], SWAP, [[-2000, 0], [0, 0]], 3)
        value, _, _, _, d_logits, _ = evaluate(chain, oracles.log(np.eye(2)[[0, 1, 1]]), backend)
        assert value == pytest.approx(-2000 + np.log(0.5))
        np.testing.assert_allclose(d_logits[0], [[1, 0], [-0.5, 0]], atol=1e-12)

    def test_vectorizes_over_draws_with_gradients(self, backend):
        logits = pt.tensor(shape=(2, 2, 1))
        log_emission = np.log([[0.2, 0.8], [0.8, 0.2], [0.8, 0.2], [0.2, 0.8]])
        batched = pt.vectorize(lambda x: hsmm_loglik([0.6, 0.4], SWAP, x, log_emission), "(k,d)->(s)")(logits)
        function = pytensor.function([logits], [batched, pt.grad(batched.sum(), logits)], mode=backend)
        values, slopes = function(logit([[[0.1], [0.2]], [[0], [0]]]))
        np.testing.assert_allclose(np.exp(values), [[0.03569152], [0.0256]])
        assert slopes[0, 0, 0] == pytest.approx(0.303830 * 0.9 - 1.750681 * 0.1, abs=1e-6)


def test_jax_differentiates_the_graph_without_nan():
    jax = pytest.importorskip("jax")
    from pymc.sampling.jax import get_jaxified_graph

    logits, log_emission = pt.dmatrix(), oracles.log([[1, 0], [1, 0], [0.5, 0.2], [0, 1], [0, 1]])
    total = hsmm_loglik([1, 0], SWAP, logits, log_emission, ages=[4, 2]).sum()
    function, x = get_jaxified_graph([logits], [total]), np.array([TWO_TO_FOUR, [1, -np.inf, 0, 0]])
    chain = replace(plain([1, 0], SWAP, x, 5, EQUILIBRIUM), ages=np.array([4, 2]))
    np.testing.assert_allclose(jax.grad(lambda x: function(x)[0])(x), evaluate(chain, log_emission)[4][0])


def test_the_worked_dwell_law():
    in_a = oracles.log(np.eye(2)[[0, 0, 0]])
    chain = plain([1, 0], SWAP, [TWO_TO_FOUR] * 2, 3)
    assert np.exp(chain.loglik(in_a)) == pytest.approx(0.75)
    assert np.exp(replace(chain, edges=np.array([ENTRY, 1])).loglik(in_a)) == pytest.approx(0.5)
    np.testing.assert_allclose(chain.remaining(chain.age_filter(in_a, [2]), [2], 2), [[[2 / 3, 1 / 3, 0], [0, 0, 0]]])
    equilibrium = replace(chain, edges=np.array([EQUILIBRIUM, 0]))
    by_age = equilibrium.age_filter(in_a, [0])
    for law in (by_age, equilibrium.remaining(by_age, [0], 3)):
        np.testing.assert_allclose(law[0, 0], [1 / 3, 1 / 3, 1 / 4, 1 / 12])


def test_equilibrium_gives_the_last_age_its_whole_tail_and_an_absorbing_state_nothing_else():
    logits = [logit([0.1] * 3), [0, 0, -np.inf], [0, np.inf, -np.inf]]
    chain = plain([1 / 3] * 3, (1 - np.eye(3)) / 2, logits, 1, EQUILIBRIUM)
    expected = [[0.1, 0.09, 0.81], [0, 0, 1], [2 / 3, 1 / 3, 0]]
    np.testing.assert_allclose(3 * chain.age_filter(np.zeros((1, 3)), [0])[0], expected)
    np.testing.assert_allclose(
        3 * chain.remaining(chain.age_filter(np.zeros((1, 3)), [0]), [0], 5)[0, 0], 0.1 * 0.9 ** np.arange(6)
    )


def test_a_geometric_dwell_is_the_hmm_over_a_million_rows():
    rng, leaving = np.random.default_rng(0), np.array([[0.1], [0.2]])
    chain = plain([0.6, 0.4], SWAP, np.tile(logit(leaving), 12), 10**6, EQUILIBRIUM)
    markov = MarkovChain(chain.initial, (SWAP * leaving + np.eye(2) * (1 - leaving))[None], chain.lengths, NO_INDEX)
    log_emission = normal(rng.normal(2 * chain.simulate(rng)), [0, 2])
    value, smoothed, *_ = evaluate(chain, log_emission)
    np.testing.assert_allclose(value, markov.loglik(log_emission), rtol=1e-12)
    assert np.abs(smoothed - markov.smooth(log_emission)).max() < 1e-10
    assert (chain.viterbi(log_emission) == markov.viterbi(log_emission)).all()


@pytest.mark.parametrize("gap", [1, 6, 60])
@pytest.mark.parametrize("error", [1, 1.5])
def test_ordinary_data_need_no_logarithms(gap, error):
    rng, means = np.random.default_rng(0), np.array([2, 40, 600])
    truth, chain = (
        plain(
            [1 / 3] * 3,
            (1 - np.eye(3)) / 2,
            [logits_of(stats.poisson(mu), 1500) for mu in mus],
            10000,
            EQUILIBRIUM,
        )
        for mus in (means, error * means)
    )
    log_emission = normal(rng.normal(gap * truth.simulate(rng)), gap * np.arange(3))
    assert not in_logs(chain, log_emission).any()
    np.testing.assert_allclose(chain.smooth(log_emission)[-1], chain.filter(log_emission)[-1], atol=1e-10)


@pytest.mark.parametrize("complete", [False, True])
def test_ordinary_filters_need_no_logarithms(complete):
    rng, logits = np.random.default_rng(0), [logits_of(stats.poisson(mu), 200) for mu in (2, 40, 100)]
    chain = plain([0.5, 0.5, 0], (1 - np.eye(3)) / 2, logits, 2000, EQUILIBRIUM, complete)
    log_emission = normal(rng.normal(4 * chain.simulate(rng)), 4 * np.arange(3))
    predicted, filtered, _ = chain._filter(log_emission)
    left_out = chain._backward(log_emission, LEAVE_OUT)[0]
    for which, expected in ((PREDICTED, predicted), (FILTERED, filtered), (LEFT_OUT, left_out)):
        law, _ = chain._scaled(log_emission, which)
        np.testing.assert_allclose(law, expected, rtol=1e-8, atol=1e-150)
        assert law[0, 2] == 0


@pytest.mark.parametrize("start", [ENTRY, EQUILIBRIUM, GIVEN])
@given(seed=st.integers(0, 10**6), spread=st.sampled_from([1, 2000]), done=st.integers(1, 9))
def test_a_filter_goes_on_where_it_stopped(start, seed, spread, done):
    whole, log_emission = random_case(seed, spread, start, 0, longest=30, most_ages=20)
    first = replace(whole, initial=whole.initial[:1], start_ages=whole.start_ages[:1])
    for chain, emission in (
        (first, log_emission),
        (expanded(whole), log_emission.repeat(first.start_ages.shape[2], 1)),
    ):
        early, full = (
            replace(chain, initial=chain.initial[:1], lengths=np.array([n]), index=chain.index[:n]) for n in (done, 10)
        )
        [before] = early.last_log_filter(emission[:done])
        resumed = full.last_log_filter(emission[:10], before, done)
        np.testing.assert_allclose(resumed, full.last_log_filter(emission[:10]), atol=1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_paths_ahead_are_drawn_from_the_posterior(seed):
    chain, log_emission = random_case(seed, 1, [ENTRY, EQUILIBRIUM, GIVEN][seed % 3], False, longest=6)
    steps, rng = np.array([1, chain.lengths[1] - 1]), np.random.default_rng(0)
    oracles.check_ahead(chain, [prior(chain, s) for s in range(2)], log_emission, steps, rng)


@pytest.mark.parametrize("name", ["k2_poisson", "k2_negative_binomial", "k2_table", "k3_poisson"])
def test_old_faithful(reference, name):
    frame, spec = reference("geyser_hsmm")
    fixed = spec["models"][name]["fixed"]
    p, dwell = fixed["params"], fixed["params"]["dwell"]
    if "pmf" in dwell:
        pmf = np.array(dwell["pmf"])
        survival = np.cumsum(pmf[:, ::-1], axis=1)[:, ::-1]
        logits = logit(np.divide(pmf, survival, out=np.ones_like(pmf), where=survival > 0))
    elif "rate" in dwell:
        logits = [logits_of(stats.poisson(rate), 299) for rate in dwell["rate"]]
    else:
        pairs = zip(dwell["size"], dwell["mu"], strict=True)
        logits = [logits_of(stats.nbinom(size, size / (size + mu)), 299) for size, mu in pairs]
    log_emission = normal(frame["waiting"], p["mean"], p["sd"])
    for (left, start), (right, complete) in itertools.product(
        [("fresh", ENTRY), ("equilibrium", EQUILIBRIUM)], [("censored", 0), ("complete", 1)]
    ):
        value = evaluate(plain(p["initial"], p["transition"], logits, 299, start, complete), log_emission)[0]
        assert value == pytest.approx(fixed["other_edges_no_peer"][f"left_{left}_right_{right}"], abs=1e-8)
    chain = plain(p["initial"], p["transition"], logits, 299)
    path = chain.viterbi(log_emission)
    assert "".join(map(str, path + 1)) == fixed["viterbi_path"]
    joint = chain.log_prior(path) + log_emission[np.arange(299), path].sum()
    assert joint == pytest.approx(fixed["viterbi_logprob"], abs=1e-8)
    np.testing.assert_allclose(chain.smooth(log_emission).sum(axis=0), fixed["smoothed_sums"], atol=1e-8)


def test_a_rows_hazard_governs_the_move_out_of_it():
    stack = np.array([-np.inf, np.inf, -np.inf])[:, None, None] * np.ones((2, 1))
    arrays = semi_markov_arrays(3, [1, 0], SWAP, stack, None, None, "entry", "censored", None)
    rng = pytensor.shared(np.random.default_rng(0))
    loglik = SEMI_MARKOV.loglik(pt.as_tensor(oracles.log(np.eye(2)[[0, 0, 1]])), *arrays)
    value, drawn, *values = pytensor.function([], [loglik, SEMI_MARKOV.draw_path(rng, *arrays)[1], *arrays])()
    chain, blank = SEMI_MARKOV.chain(*values), np.zeros((3, 2))
    assert value == 0
    np.testing.assert_allclose([drawn, chain.viterbi(blank), chain.smooth(blank)[:, 1]], [[0, 0, 1]] * 3)


def test_impossible_data_name_their_row():
    chain, rng = plain([1, 0], SWAP, [[0, np.inf]] * 2, 4), np.random.default_rng(0)
    for algorithm in (chain.filter, chain.smooth, chain.viterbi, lambda x: chain.sample(x, rng)):
        with pytest.raises(ImpossibleRow, match="Row 2"):
            algorithm(oracles.log(np.eye(2)[[0, 0, 0, 1]]))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"lengths": [3]}, "lengths"),
        ({"index": [0, 1, 0, 0]}, "index"),
        ({"initial": np.ones((1, 3))}, "initial"),
        ({"jump": np.zeros((1, 2, 3))}, "jump"),
        ({"jump": np.zeros((0, 2, 2))}, "stacks"),
        ({"jump": np.zeros((2, 2, 2)), "logit_hazard": np.zeros((3, 2, 3))}, "stacks"),
        ({"logit_hazard": np.zeros((1, 3, 3))}, "logit_hazard"),
        ({"logit_hazard": np.zeros((1, 2, 0))}, "logit_hazard"),
        ({"start_ages": np.ones((1, 2, 4))}, "start"),
        ({"start_ages": np.ones((2, 2, 3))}, "start"),
        ({"ages": [3]}, "ages"),
        ({"ages": [0, 3]}, "ages"),
        ({"ages": [4, 3]}, "ages"),
        ({"jump": np.ones((1, 2, 2))}, "diagonal"),
    ],
)
def test_wrong_shapes_raise(wrong, message):
    with pytest.raises(ValueError, match=message):
        evaluate(replace(plain([1, 0], SWAP, np.zeros((2, 3)), 4, GIVEN), **wrong), np.zeros((4, 2)))


@pytest.mark.parametrize("edge", ["start", "end"])
def test_unknown_edges_raise(edge):
    with pytest.raises(ValueError, match=f"{edge} must be"):
        hsmm_loglik([1, 0], SWAP, np.zeros((2, 1)), np.zeros((3, 2)), **{edge: "fresh"})
