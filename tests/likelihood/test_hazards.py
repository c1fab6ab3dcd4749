"""Hazards and means of dwell laws against plain sums, numerical integration and finite differences."""

from functools import cache

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import expit, log_expit, logit, logsumexp

from bayes_hmm._backend.compiled import evaluate, interpreted
from bayes_hmm.likelihood import hazards, without_kernels

FUNCTIONS = {
    "geometric": lambda x, mean, _: hazards.geometric(x, mean),
    "poisson": lambda x, mu, _: hazards.poisson(x, mu),
    "negative_binomial": hazards.negative_binomial,
    "gamma": hazards.gamma,
    "weibull": hazards.weibull,
    "log_normal": hazards.log_normal,
    "own_pmf": lambda x, mu, alpha: hazards.from_log_pmf(
        x, lambda x: pm.logp(pm.NegativeBinomial.dist(mu=mu[:, None], alpha=alpha[:, None]), x)
    ),
    "own_survival": lambda x, alpha, beta: hazards.from_log_survival(
        x, lambda x: -((x / beta[:, None]) ** alpha[:, None])
    ),
}
LAWS = {
    "geometric": lambda mean, _: stats.nbinom(1, 1 / (1 + mean)),
    "poisson": lambda mu, _: stats.poisson(mu),
    "negative_binomial": lambda mu, alpha: stats.nbinom(alpha, alpha / (alpha + mu)),
    "gamma": lambda mu, sigma: stats.gamma((mu / sigma) ** 2, scale=sigma**2 / mu),
    "weibull": lambda alpha, beta: stats.weibull_min(alpha, scale=beta),
    "log_normal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
}
LAWS |= {"own_pmf": LAWS["negative_binomial"], "own_survival": LAWS["weibull"]}
CASES = {
    "geometric": [(0.01, 1), (9, 1)],
    "poisson": [(1e-6, 1), (2, 1), (29, 1), (500, 1), (3000, 1)],
    "negative_binomial": [
        (0.1, 2),
        (15, 5),
        (300, 0.05),
        (500, 1e4),
        (2000, 40),
        (3, 0.002),
        (30, 1),
        (3000, 0.01),
    ],
    "gamma": [(0.4, 0.5), (15, 5), (500, 10), (300, 1300), (3, 0.3), (10, 10)],
    "weibull": [(0.4, 30), (1, 5), (2.5, 40), (40, 500)],
    "log_normal": [(0, 1), (2, 0.5), (6.2, 0.02), (4, 2.5), (1, 0.1)],
    "own_pmf": [(0.1, 2), (15, 5), (300, 0.05), (500, 1e3)],
    "own_survival": [(0.4, 30), (2.5, 40)],
}


@cache
def compiled(name):
    x, weights, parameters = pt.lvector(), pt.dmatrix(), [pt.dvector(), pt.dvector()]
    logits = FUNCTIONS[name](x, *parameters)
    slopes = pytensor.grad(None, parameters, known_grads={logits: weights}, disconnected_inputs="ignore")
    return pytensor.function([x, *parameters, weights], [logits, *slopes], on_unused_input="ignore")


def run(name, x, parameters, weights=1.0):
    weights = np.ones((len(parameters), len(x))) * weights
    return compiled(name)(x, *np.array(parameters, float).T, weights)


def reference(law, x):
    """The logit hazard, with every probability a sum of terms that are positive."""
    if hasattr(law.dist, "pmf"):
        far = law.sf(x) < 1e-100
        return law.logpmf(x) - (logsumexp(law.logpmf(np.arange(x + 1, x + 3000))) if far else law.logsf(x))

    def log_mass(low, high):
        """Gauss-Legendre on panels that shrink towards both ends, where the density may be steep."""
        steps = (high - low) / 2 * np.geomspace(1e-9, 1, 150)
        edges = np.r_[low, low + steps, high - steps[-2::-1], high]
        nodes, weights = np.polynomial.legendre.leggauss(20)
        half = np.diff(edges)[:, None] / 2
        return logsumexp(law.logpdf(edges[:-1, None] + half * (1 + nodes)), b=half * weights)

    log_pmf = law.logcdf(1) if x == 0 and law.cdf(1) > 1e-200 else log_mass(x, x + 1)
    return log_pmf - (law.logsf(x + 1) if law.sf(x + 1) > 1e-200 else log_mass(x + 1, x + 3000))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("n_ages", [1, 30, 2500])
def test_hazards_are_those_of_the_whole_law(name, n_ages):
    logits, *slopes = run(name, np.arange(-2, n_ages), CASES[name])
    assert np.isfinite(slopes).all()
    assert np.isfinite(logits[:, 2:]).all()
    assert (logits[:, :2] == -np.inf).all()
    for parameters, row in zip(CASES[name], logits[:, 2:], strict=True):
        law = LAWS[name](*parameters)
        for x in {x for x in (0, 1, 14, 480, 530, n_ages - 1) if x < n_ages}:
            steep = "weibull" in law.dist.name and law.logsf(x + 1) < -100
            expected = np.log(-np.expm1(rise := law.logsf(x + 1) - law.logsf(x))) - rise if steep else reference(law, x)
            assert row[x] == pytest.approx(expected, rel=1e-8, abs=1e-8), (parameters, x)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("n_ages", [25, 600])
def test_slopes_agree_with_finite_differences(name, n_ages):
    x, parameters = np.arange(n_ages), np.array(CASES[name], float)
    weights = np.random.default_rng(0).random(n_ages) / (1 + np.abs(run(name, x, parameters)[0]))
    for slope, axis in zip(run(name, x, parameters, weights)[1:], np.eye(2), strict=True):
        scale = np.where(parameters == 0, 1, parameters) @ axis
        up, down = (run(name, x, parameters + step * scale[:, None] * axis)[0] for step in (1e-5, -1e-5))
        np.testing.assert_allclose(slope * scale, ((up - down) * weights).sum(axis=1) / 2e-5, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "gamma", "weibull", "log_normal"])
def test_jax_agrees(name):
    x, parameters = np.arange(-1, 520), [pt.dvector(shape=(len(CASES[name]),)) for _ in range(2)]
    logits = FUNCTIONS[name](x, *parameters)
    slopes = pytensor.grad(logits.sum(), parameters, disconnected_inputs="ignore")
    function = pytensor.function(parameters, [logits, *slopes], mode="JAX", on_unused_input="ignore")
    for kernel, graph in zip(run(name, x, CASES[name]), function(*np.array(CASES[name], float).T), strict=True):
        np.testing.assert_allclose(kernel, graph, rtol=1e-7, atol=1e-8)


def test_the_far_tail_of_one_plus_poisson():
    [logits] = run("poisson", np.arange(1, 41) - 1, [(2, 1)])[0]
    assert log_expit(-logits[:-1]).sum() == pytest.approx(-81.547794, abs=1e-6)
    assert expit(logits[-1]) == pytest.approx(0.950064, abs=1e-6)


def test_a_law_with_gaps_and_an_end_and_a_minimum_for_each_state():
    p, x = pt.dscalar(), np.arange(1, 7) - np.array([[1], [2]])
    logits = hazards.from_log_pmf(x, lambda x: pt.switch((x > 3) | pt.eq(x, 1), -np.inf, pt.log(p)))
    values, slope = pytensor.function([p], [logits, pt.grad(pt.sigmoid(logits).sum(), p)], mode="JAX")(1 / 3)
    np.testing.assert_allclose(values, logit([[1 / 3, 0, 1 / 2, 1, 1, 1], [0, 1 / 3, 0, 1 / 2, 1, 1]]), atol=1e-12)
    assert slope == pytest.approx(0)


@pytest.mark.parametrize(
    ("name", "more"),
    [("gamma", [(900.3, 0.2), (515, 13)]), ("weibull", [(200, 900.5)]), ("log_normal", [(7, 3e-4)])],
)
def test_means_agree_with_the_sum_of_survival(name, more):
    inputs, cases = [pt.dvector(), pt.dvector()], np.array([c for c in CASES[name] + more if c != (4, 2.5)])
    mean = getattr(hazards, f"{name}_mean")(*inputs)
    function = pytensor.function(inputs, [mean, *pt.grad(mean.sum(), inputs)])
    means, *slopes = function(*cases.T)
    with np.errstate(over="ignore"):
        expected = [LAWS[name](*case).sf(np.arange(1, 300_000)).sum() for case in cases]
    np.testing.assert_allclose(means, expected, rtol=1e-8)
    for slope, axis in zip(slopes, np.eye(2), strict=True):
        step = 1e-6 * np.where(cases == 0, 1, cases) * axis
        difference = function(*(cases + step).T)[0] - function(*(cases - step).T)[0]
        np.testing.assert_allclose(2 * slope * (step @ axis), difference, rtol=1e-4, atol=1e-7)


def test_scalar_parameters_broadcast_against_a_grid_for_each_state():
    x, mu = pt.lmatrix(), pt.dscalar()
    logits = pytensor.function([x, mu], [hazards.negative_binomial(x, mu, 5), hazards.gamma(x, mu, 5)])
    grids = np.arange(1, 21) - np.array([[1], [4]])
    for name, rows in zip(("negative_binomial", "gamma"), logits(grids, 15.0), strict=True):
        np.testing.assert_allclose(rows, [run(name, grid, [(15, 5)])[0][0] for grid in grids], rtol=1e-10)


def test_numpy_runs_elementwise_ops_on_whole_arrays_with_the_same_values():
    x, values = pt.dvector(), np.array([-np.inf, -800, -30, -0.7, -0.6, -1e-20, 0])
    graphs = [pt.softplus(x), pt.softplus(-x), pt.log1mexp(x), pt.clip(x, -5, -0.65), pt.second(x, 2.0)]
    graphs += [pt.maximum(x, -9).astype("int64"), pt.softplus(pt.minimum(-x, 9).astype("uint8"))]
    with np.errstate(all="ignore"):
        by_element = pytensor.function([x], graphs, mode=pytensor.Mode("py", None))(values)
    for found, expected in zip(interpreted([x], graphs)(values), by_element, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-15, strict=True)


@pytest.mark.parametrize("first", [3, 700, 40_000])
def test_a_negative_binomial_grid_may_start_far_out(first):
    cases = [*CASES["negative_binomial"], (1e5, 3), (5e4, 2000), (1e6, 1e-3)]
    whole, far = (run("negative_binomial", np.arange(start, first + 2), cases)[0] for start in (0, first))
    np.testing.assert_allclose(far, whole[:, first:], rtol=1e-8, atol=1e-7)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("n_ages", [1, 7, 40])
def test_the_negative_binomial_kernel_gives_what_its_graph_does_at_any_parameters(n_ages):
    rng, parameters = np.random.default_rng(n_ages), [pt.dvector(), pt.dvector()]
    at, weights = np.exp(rng.uniform(-9, 9, size=(2, 300))), rng.normal(size=(300, n_ages))
    logits = hazards.negative_binomial(np.arange(n_ages), *parameters)
    slopes = pytensor.grad((weights * logits).sum(), parameters)
    graph = parameters, [logits, *(slope * p for slope, p in zip(slopes, parameters, strict=True))]
    defined = pytensor.function(*graph, mode=without_kernels())(*at)
    for ours, wanted in zip(interpreted(*graph)(*at), defined, strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-7, atol=1e-7)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_tail_that_keeps_the_mean_has_the_values_and_slopes_of_its_graph():
    rng, inputs, ages = np.random.default_rng(0), [pt.dtensor3(), pt.dmatrix()], np.array([1, 6, 11])
    logits, weights = rng.normal(size=(2, 4, 3, 11))
    means = np.array([[30.0], [12.0], [1.0], [20.0]]) + np.zeros(3)  # the third leaves nothing for a tail
    logits[3] += 150  # the chance to reach the last age is too small for a float
    table = hazards.keeping_mean(inputs[0], ages, inputs[1])
    graph = inputs, [table, *pytensor.grad((weights * table).sum(), inputs)]
    found, *slopes = results = (function := interpreted(*graph))(logits, means)
    for ours, defined in zip(results, pytensor.function(*graph, mode=without_kernels())(logits, means), strict=True):
        np.testing.assert_allclose(ours, defined, rtol=1e-10, atol=1e-12)
    assert (found != logits).sum(axis=(1, 2)).tolist() == [3, 3, 0, 3]
    for k, n in enumerate(ages):
        np.testing.assert_allclose(evaluate(hazards.table_mean(pt.as_tensor(found[:2, k, :n]))), means[:2, k])
    steps = 1e-6 * rng.normal(size=logits.shape), 1e-6 * rng.normal(size=means.shape) * (means > 1)
    up, down = (function(logits + sign * steps[0], means + sign * steps[1])[0] for sign in (1, -1))
    change = sum((slope * step).sum() for slope, step in zip(slopes, steps, strict=True))
    assert change == pytest.approx((weights * (up - down)).sum() / 2, rel=1e-6)


def test_jax_keeps_the_mean_too():
    mu, at = pt.dvector(shape=(2,)), np.array([2.0, 9.0])
    table = hazards.keeping_mean(hazards.negative_binomial(np.arange(12), mu, 3.0), np.array([5, 12]), 1 + mu)
    graph = [mu], [table, pt.grad(pt.sin(table).sum(), mu)]
    for ours, jax in zip(interpreted(*graph)(at), pytensor.function(*graph, mode="JAX")(at), strict=True):
        np.testing.assert_allclose(ours, jax, rtol=1e-8)
