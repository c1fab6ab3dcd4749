"""The PyMC distributions in a user's own model, and `from_pymc`."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pymc.logprob.utils import ParameterValueError
from scipy import stats

import bayes_hmm as bh
from bayes_hmm.likelihood.functions import evaluate, sampler
from tests.oracles import finite_differences

SENSOR = ([0.6, 0.4], np.array([[0.9, 0.1], [0.2, 0.8]]))
HIGH = np.array([0.2, 0.8])


def likelihood(observed, emission, **options):
    with pm.Model() as model:
        bh.HiddenMarkov("y", *SENSOR, emission, observed=observed, **options)
    assert not model.free_RVs
    return np.exp(evaluate(model.logp(sum=False)[0]))


def test_one_term_for_each_sequence_and_nan_is_summed_out():
    observed = [1, 0, 0, 1, 1, 1, np.nan, 1]
    terms = likelihood(observed, pm.Bernoulli.dist(HIGH), lengths=[4, 1, 3])
    np.testing.assert_allclose(terms, [0.03569152, 0.44, 0.22696])


def test_several_streams_multiply_and_go_missing_separately():
    streams = [pm.Bernoulli.dist(HIGH), pm.Normal.dist([0, 3], 1)]
    expected = SENSOR[0] * HIGH * stats.norm.pdf(0.5, [0, 3]) @ SENSOR[1] @ stats.norm.pdf(2, [0, 3])
    for observed in (np.array([[1, 0.5], [np.nan, 2]]), [np.array([1, np.nan]), np.array([0.5, 2])]):
        np.testing.assert_allclose(likelihood(observed, streams), expected)


def test_categorical_multivariate_and_row_wise_emissions():
    categorical = pm.Categorical.dist(np.column_stack([1 - HIGH, HIGH]))
    np.testing.assert_allclose(likelihood([1, 0, 0, 1], categorical), 0.03569152)
    np.testing.assert_allclose(likelihood([1, 0, 0, 1], pm.Bernoulli.dist(np.tile(HIGH, (4, 1)))), 0.03569152)
    means = np.array([[0.0, 0], [1, 2]])
    expected = SENSOR[0] @ np.array([stats.multivariate_normal.pdf([1, 1], m) for m in means])
    np.testing.assert_allclose(
        likelihood(np.array([[1, 1], [np.nan] * 2]), pm.MvNormal.dist(means, np.eye(2))), expected
    )


def test_a_count_that_is_not_whole_is_impossible():
    assert likelihood([1.5, 2], pm.Poisson.dist([1, 2])) == 0


def test_rows_that_do_not_sum_to_one_are_refused():
    dist = bh.HiddenMarkov.dist([0.5, 0.5], SENSOR[1].T, pm.Bernoulli.dist(HIGH))
    with pytest.raises(ParameterValueError):
        evaluate(pm.logp(dist, np.array([1, 0])))


def test_the_other_two_chains_agree_with_the_equivalent_markov_chain():
    y, emission = np.array([1, 0, 0, 1]), pm.Bernoulli.dist(HIGH)
    hazard = np.log([[0.1 / 0.9], [0.2 / 0.8]])
    generator = (SENSOR[1] - np.eye(2)) * -np.log(0.7) / 0.3
    for dist in (
        bh.HiddenSemiMarkov.dist(SENSOR[0], 1 - np.eye(2), hazard, emission, shape=4),
        bh.ContinuousHiddenMarkov.dist(SENSOR[0], generator, np.arange(4.0), emission),
        bh.HiddenMarkov.dist(*SENSOR, emission, shape=4),
    ):
        np.testing.assert_allclose(np.exp(evaluate(pm.logp(dist, y))), 0.03569152)
        draw, rng = sampler([], [dist]), np.random.default_rng(0)
        share = np.mean([(draw(rng)[0] == y).all() for _ in range(3000)])
        assert share == pytest.approx(0.0357, abs=0.011)


LENGTHS = [150, 100, 50]
MEANS = np.array([-4.0, 0, 4])


@pytest.fixture(scope="module")
def record():
    rng = np.random.default_rng(0)
    states = np.repeat(rng.integers(3, size=30), 10)
    y = rng.normal(MEANS[states])
    y[7] = np.nan
    return y, states


def gaussian_model(y, dims=True, **mu_options):
    with pm.Model(
        coords={"state": list("abc"), "to_state": list("abc"), "time": range(len(y))} if dims else None
    ) as model:
        shape = {"dims": "state"} if dims else {"shape": 3}
        mu = pm.Normal("mu", **({"mu": 0, "sigma": 5} | mu_options), **shape)
        square = {"dims": ("state", "to_state")} if dims else {"shape": (3, 3)}
        transition = pm.Dirichlet("transition", 1 + 3 * np.eye(3), **square)
        pm.Deterministic("stay", transition.diagonal())
        emission = pm.Normal.dist(mu, 1)
        bh.HiddenMarkov(
            "y", np.ones(3) / 3, transition, emission, lengths=LENGTHS, observed=y, dims="time" if dims else None
        )
    return model


def switched_draws(model, order):
    """Draws near the truth, with each chain's labels in its own order."""
    rng = np.random.default_rng(1)
    mu = MEANS + rng.normal(0, 0.1, (len(order), 50, 3))
    transition = np.apply_along_axis(rng.dirichlet, -1, np.tile(3 + np.diag([40, 80, 160]), (len(order), 50, 1, 1)))
    for chain, p in enumerate(order):
        mu[chain], transition[chain] = mu[chain][:, p], transition[chain][:, p][:, :, p]
    dims = {
        name: model.named_vars_to_dims.get(name, [f"{name}_0", f"{name}_1"]) for name in ("mu", "transition", "stay")
    }
    arrays = {"mu": mu, "transition": transition, "stay": np.diagonal(transition, axis1=2, axis2=3)}
    variables = {name: (("chain", "draw", *dims[name][: v.ndim - 2]), v) for name, v in arrays.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables, {"chain": range(len(order)), "draw": range(50)})})


@pytest.mark.parametrize("dims", [True, False])
def test_from_pymc_undoes_a_three_cycle(record, dims):
    model = gaussian_model(record[0], dims)
    fit = bh.from_pymc(model, idata := switched_draws(model, [[1, 2, 0], [0, 1, 2], [2, 1, 0]]))
    np.testing.assert_allclose(fit.posterior["mu"].mean("draw"), [MEANS] * 3, atol=0.06)
    np.testing.assert_allclose(fit.posterior["stay"].mean("draw"), [[43 / 49, 83 / 89, 163 / 169]] * 3, atol=0.02)
    np.testing.assert_allclose(fit.posterior["dwell_mean"].values, 1 / (1 - fit.posterior["stay"].values))
    xr.testing.assert_equal(fit.raw_posterior, idata["posterior"].to_dataset())
    assert np.mean(fit.viterbi().values == fit.states[record[1]]) > 0.97
    assert "label_switching" in fit.diagnose().kinds


@pytest.mark.parametrize("options", [{"mu": MEANS}, {"transform": pm.distributions.transforms.ordered}])
def test_from_pymc_leaves_labels_that_the_prior_tells_apart(record, options):
    model = gaussian_model(record[0], **options)
    fit = bh.from_pymc(model, switched_draws(model, [[0, 1, 2]] * 2), order_by="stay")
    assert '"classes": [[0], [1], [2]]' in fit.idata["relabelling"].attrs["symmetry"]


def test_sampling_predictives_and_the_toolkit(record):
    with gaussian_model(record[0]) as model:
        options = {"initvals": {"mu": MEANS}, "progressbar": False, "random_seed": 1}
        idata = pm.sample(200, tune=200, chains=2, **options)
        pm.compute_log_likelihood(idata, progressbar=False)
        predictive = pm.sample_posterior_predictive(idata, random_seed=1, progressbar=False)["posterior_predictive"][
            "y"
        ]
        assert pm.sample_prior_predictive(5, random_seed=1)["prior_predictive"]["y"].shape == (1, 5, 300)
    assert predictive.dims == ("chain", "draw", "time")
    assert float(predictive.std()) == pytest.approx(np.nanstd(record[0]), rel=0.1)
    fit = bh.from_pymc(model, idata)
    np.testing.assert_allclose(fit.log_likelihood(), idata["log_likelihood"]["y"])
    np.testing.assert_allclose(fit.posterior["mu"].median(("chain", "draw")), MEANS, atol=0.3)

    np.testing.assert_allclose(fit.smooth(record[0][:150]), fit.smooth()[:150])
    np.testing.assert_allclose(fit.smooth({"y": record[0][150:], "lengths": [100, 50]}), fit.smooth()[150:])
    ahead = fit.forecast(2, random_seed=1)
    assert ahead["y"].shape == (2, 200, 3, 2)
    last = fit.filter(draws=1).values[149]
    np.testing.assert_allclose(
        fit.forecast(1, draws=1)["probability"][0, 0, 0, 0], last @ fit.dynamics(draws=1).values[0, 0]
    )
    simulated = fit.simulate([400, 100], random_seed=1)
    assert np.mean(fit.viterbi(simulated, draws=5).values == simulated["hidden_state"]) > 0.95


def test_data_with_a_row_each_can_be_replaced():
    with pm.Model() as model:
        x, slope = pm.Data("x", np.arange(5.0)), pm.Normal("slope", shape=2)
        bh.HiddenMarkov("y", *SENSOR, pm.Normal.dist(x[:, None] * slope, 1e-3), observed=np.arange(5.0))
    posterior = xr.Dataset({"slope": (("chain", "draw", "k"), [[[1.0, 1.0]]])}, {"chain": [0], "draw": [0]})
    fit = bh.from_pymc(model, xr.DataTree.from_dict({"posterior": posterior}))
    np.testing.assert_allclose(fit.forecast(future={"x": [7, 9]})["y"].squeeze(), [7, 9], atol=0.01)
    frame = pd.DataFrame({"y": [3.0, 8.0], "x": [3.0, 8.0]})
    assert fit.log_likelihood(frame).item() == pytest.approx(2 * stats.norm.logpdf(0, scale=1e-3))
    with pytest.raises(bh.DataError, match="'x' for 5 rows"):
        fit.smooth([1.0, 2.0])


def test_the_gradient_of_a_symbolic_emission_covers_every_row():
    # PyMC sizes the log-density of such a distribution by its parameters, unless it is first broadcast to the rows.
    y = np.array([0.5, 2, 1, 3])
    with pm.Model() as model:
        bh.HiddenMarkov("y", *SENSOR, pm.Weibull.dist(2, pm.Flat("beta", shape=2)), observed=y)
    logp, slope, beta = model.compile_logp(), model.compile_dlogp(), np.array([1.0, 2.5])
    np.testing.assert_allclose(slope({"beta": beta}), finite_differences(lambda b: logp({"beta": b}), beta), atol=1e-6)
