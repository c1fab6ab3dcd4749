"""The PyMC distributions in a user's own model, and `from_pymc`."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pymc.logprob.utils import ParameterValueError
from scipy import linalg, stats

import bayes_hmm as bh
from bayes_hmm._backend.compiled import evaluate, sampler
from tests.support.oracles import finite_differences
from tests.support.own_models import MEANS, gaussian_model, switched_draws

pytestmark = pytest.mark.filterwarnings("ignore::bayes_hmm.FitWarning")  # most posteriors here are made up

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


@pytest.fixture(scope="module")
def record():
    rng = np.random.default_rng(0)
    states = np.repeat(rng.integers(3, size=30), 10)
    y = rng.normal(MEANS[states])
    y[7] = np.nan
    return y, states


@pytest.mark.parametrize("dims", [True, False])
def test_from_pymc_undoes_a_three_cycle(record, dims):
    model = gaussian_model(record[0], dims)
    fit = bh.from_pymc(model, idata := switched_draws(model, [[1, 2, 0], [0, 1, 2], [2, 1, 0]]))
    np.testing.assert_allclose(fit.posterior["mu"].mean("draw"), [MEANS] * 3, atol=0.06)
    np.testing.assert_allclose(fit.posterior["stay"].mean("draw"), [[43 / 49, 83 / 89, 163 / 169]] * 3, atol=0.02)
    np.testing.assert_allclose(fit.posterior["dwell_mean"].values, 1 / (1 - fit.posterior["stay"].values))
    xr.testing.assert_equal(fit.raw_posterior, idata["posterior"].to_dataset())
    assert np.mean(fit.viterbi().values == fit.states[record[1]]) > 0.97
    assert {"label_switching", "labels_as_sampled"} & set(fit.diagnose().kinds) == {"label_switching"}


@pytest.mark.parametrize("options", [{"mu": MEANS}, {"transform": pm.distributions.transforms.ordered}])
def test_from_pymc_leaves_labels_that_the_prior_tells_apart(record, options):
    model = gaussian_model(record[0], **options)
    fit = bh.from_pymc(model, switched_draws(model, [[0, 1, 2]] * 2), order_by="stay")
    assert fit.symmetry.is_trivial
    assert "labels were left as sampled" in next(f.message for f in fit.diagnose() if f.kind == "labels_as_sampled")


def test_chains_in_different_modes_are_refused(record):
    model = gaussian_model(record[0], mu=MEANS)
    with pytest.raises(ValueError, match="different modes: with labels left as sampled"):
        bh.from_pymc(model, switched_draws(model, [[0, 1, 2], [1, 0, 2]]))
    model = gaussian_model(record[0])
    idata = switched_draws(model, [[0, 1, 2], [1, 0, 2], [0, 1, 2]])
    idata["posterior"]["mu"].values[2, :, 1] = 3.5
    with pytest.raises(ValueError, match="different modes: after relabelling"):
        bh.from_pymc(model, idata)
    with pytest.warns(bh.FitWarning, match="effective sample size"):
        fit = bh.from_pymc(model, idata.sel(chain=[0, 1]), order_by="-mu")
    np.testing.assert_allclose(fit.posterior["mu"].mean(("chain", "draw")), MEANS[::-1], atol=0.06)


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


def fit_at(model, options=None, **values):
    """A fit whose one draw is these values."""
    arrays = {k: (("chain", "draw", f"{k}_0")[: 2 + np.ndim(v)], np.array([[v]], float)) for k, v in values.items()}
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset(arrays, {"chain": [0], "draw": [0]})})
    return bh.from_pymc(model, idata, **options or {})


def test_observed_data_can_be_set_to_another_length():
    with pm.Model() as model:
        y, p = pm.Data("y_data", np.array([1, 0, 0, 1])), pm.Uniform("p", shape=2)
        bh.HiddenMarkov("y", *SENSOR, pm.Bernoulli.dist(p), observed=y)
    fit = fit_at(model, p=HIGH)
    idata = xr.DataTree.from_dict(
        {"posterior": fit.raw_posterior, "observed_data": fit.idata["observed_data"].to_dataset()}
    )
    pm.set_data({"y_data": np.array([1])}, model=model)
    point = {model.rvs_to_values[p]: np.log(HIGH / (1 - HIGH))}
    assert np.exp(model.observedlogp.eval(point, mode="FAST_COMPILE")) == pytest.approx(0.44)
    assert sampler([], [model["y"]])(np.random.default_rng(0))[0].shape == (1,)
    assert np.exp(fit.log_likelihood().item()) == pytest.approx(0.03569152)
    assert np.exp(fit.log_likelihood([1]).item()) == pytest.approx(0.44)
    with pytest.raises(ValueError, match="'y' is not the one that it was sampled with"):
        bh.from_pymc(model, idata)


SERIES = np.random.default_rng(2).normal(size=2001)
WEEKLY = pd.Series(SERIES[:-1]).rolling(5, min_periods=1).mean().to_numpy()


def autoregression(y, previous, **options):
    """Both states have the same law, so that it has a closed form."""
    with pm.Model() as model:
        phi = pm.Normal("phi", shape=2)
        bh.HiddenMarkov("y", *SENSOR, pm.Normal.dist(phi * previous()[:, None], 1), observed=y)
    return fit_at(model, options, phi=[0.8, 0.8])


@pytest.mark.parametrize(
    "previous",
    [
        lambda: pm.Data("previous", SERIES[:-1]),
        lambda: pm.Data("previous", 3 - 2 * SERIES[:-1]) / -2 + 1.5,
        lambda: SERIES[:-1],
        lambda: pm.math.concatenate([[0.0], pm.Data("y_data", SERIES[1:])[:-1]]),
    ],
    ids=["plain", "rescaled", "constant", "shifted in the model"],
)
def test_simulations_and_forecasts_feed_on_their_own_lags(previous):
    fit = autoregression(SERIES[1:], previous)
    for y in (fit.simulate(random_seed=1)["y"], fit.simulate(2500, random_seed=1)["y"]):
        noise = (y - 0.8 * y.shift()).dropna()
        assert stats.kstest(noise, "norm").pvalue > 0.01
        assert y.autocorr() == pytest.approx(0.8, abs=0.04)
    ahead = np.array([fit.forecast(3, random_seed=seed)["y"].values.ravel() for seed in range(150)])
    noise = ahead - 0.8 * np.insert(ahead[:, :-1], 0, SERIES[-1], axis=1)
    np.testing.assert_allclose([noise.mean(axis=0), noise.std(axis=0) - 1], 0, atol=0.2)
    with pytest.raises(ValueError, match="a row that is left out would still inform"):
        fit.loo()


def test_a_lag_that_was_squared_beforehand_is_followed():
    with pm.Model() as model:
        variance = 1 + pm.HalfNormal("alpha", shape=2) * pm.Data("x", SERIES[:-1] ** 2)[:, None]
        bh.HiddenMarkov("y", *SENSOR, pm.Normal.dist(0, variance**0.5), observed=SERIES[1:])
    y = fit_at(model, alpha=[0.8, 0.8]).simulate(random_seed=1)["y"]
    assert stats.kstest((y / np.sqrt(1 + 0.8 * y.shift() ** 2)).dropna(), "norm").pvalue > 0.01
    assert y.abs().autocorr() > 0.3


def test_an_average_is_followed_inside_the_model_and_held_if_declared_exogenous():
    def average():
        return pm.math.concatenate([np.zeros(2), ((y := pm.Data("y_data", SERIES))[1:-1] + y[:-2]) / 2])

    y = autoregression(SERIES, average).simulate(random_seed=1)["y"]
    assert stats.kstest((y - 0.8 * y.rolling(2).mean().shift()).dropna(), "norm").pvalue > 0.01
    with pytest.raises(ValueError, match="a row that is left out would still inform"):
        autoregression(SERIES[1:], lambda: pm.Data("x", WEEKLY)).loo()
    y = autoregression(SERIES[1:], lambda: pm.Data("x", WEEKLY), exogenous=["x"]).simulate(random_seed=1)["y"]
    assert stats.kstest(y - 0.8 * WEEKLY, "norm").pvalue > 0.01


def test_new_observations_do_not_meet_old_lags():
    fit = autoregression(SERIES[1:], lambda: pm.Data("previous", SERIES[:-1]))
    with pytest.raises(bh.DataError, match="'previous' is made from the observations"):
        fit.smooth(SERIES[1:] + 1)
    new = {"y": [1.0, 2.0], "previous": [0.0, 1.0]}
    assert fit.log_likelihood(new).item() == pytest.approx(stats.norm.logpdf([1, 1.2]).sum())
    with pytest.raises(bh.DataError, match="must be observed"):
        fit.forecast(1, new | {"y": [1.0, np.nan]})


def test_lags_that_cannot_be_followed_are_refused():
    with pm.Model() as model:
        leave = pm.math.sigmoid(pm.Normal("slope") * pm.Data("x", SERIES[1:]))[:, None, None]
        transition = (1 - leave) * np.eye(2) + leave * (1 - np.eye(2))
        bh.HiddenMarkov("y", SENSOR[0], transition, pm.Normal.dist([0, 1], 1), observed=SERIES[1:])
    for fit, cause in (
        (fit_at(model, slope=1.0), "moves the hidden chain"),
        (autoregression(SERIES[1:], lambda: pm.Data("x", np.tanh(SERIES[:-1]))), "not a plain or rescaled lag"),
        (autoregression(SERIES[1:], lambda: pm.Data("x", SERIES)[:-1]), "not a plain or rescaled lag"),
        (autoregression(SERIES[1:], lambda: pm.Data("x", WEEKLY)), "not a plain or rescaled lag"),
    ):
        for use in (fit.simulate, fit.check_durations, lambda fit=fit: fit.forecast(1)):
            with pytest.raises(bh.DataError, match=f"'x' is made from the observations.*{cause}"):
                use()


def test_replicates_are_given_the_exact_deaths():
    # Everyone is well at time 0, has a visit at time 1, and dies at time 2.
    n, moves = 3000, np.array([[-0.6, 0.5, 0.1], [0, -1.0, 1.0], [0, 0, 0]])
    died = np.tile([False, False, True], n)
    with pm.Model() as model:
        streams = [pm.Normal.dist([0, 10, 0], 1), pm.Bernoulli.dist([0.0, 0.0, 1.0])]
        observed, times = [np.where(died, np.nan, 0.0), died], np.tile([0.0, 1.0, 2.0], n)
        generator = pm.Exponential("speed", 1) * moves
        bh.ContinuousHiddenMarkov(
            "y", [1, 0, 0], generator, times, streams, lengths=[3] * n, exact=died, observed=observed
        )
    fit, seen = fit_at(model, speed=1.0), []
    fit.check_durations(decoder=lambda frame: seen.append(frame) or frame["y_1"] > 0, draws=50, random_seed=1)
    step = linalg.expm(moves)
    weights = step[0, :2] * (step[:2, :2] @ moves[:2, 2])
    assert all((frame["y_1"] == died).all() for frame in seen)
    assert np.mean([frame["y_0"][1::3] > 5 for frame in seen[1:]]) == pytest.approx(
        weights[1] / weights.sum(), abs=0.01
    )
    with pytest.raises(bh.DataError, match="times of exact rows are outcomes"):
        fit.simulate()
    with pytest.raises(ValueError, match="times of exact rows are outcomes"):
        pm.sample_prior_predictive(1, model=model)
    planned = {"y": np.zeros((3 * n, 2)), "exact": np.zeros(3 * n, dtype=bool)}
    assert fit.simulate(like=planned, random_seed=1)["y_1"][1::3].mean() == pytest.approx(step[0, 2], abs=0.025)


def test_a_mixture_of_chains_is_right_for_one_sequence_and_refused_for_several():
    def chains(**size):
        means = (np.array([0.0, 2]), np.array([50.0, 52]))
        return [bh.HiddenMarkov.dist([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], pm.Normal.dist(mu), **size) for mu in means]

    with pytest.raises(NotImplementedError, match="several sequences"):
        pm.Mixture.dist([0.3, 0.7], chains(lengths=[3, 3]))
    for size in ({"lengths": [6]}, {"shape": 6}):
        mixture, y = pm.Mixture.dist([0.3, 0.7], chains(**size)), np.arange(6.0)
        expected = np.log(0.3) + pm.logp(chains(**size)[0], y).eval(mode="FAST_COMPILE")
        np.testing.assert_allclose(pm.logp(mixture, y).eval(mode="FAST_COMPILE"), expected)
    upper = pm.draw(mixture, 300, random_seed=1) > 25
    assert (upper.all(axis=1) == upper.any(axis=1)).all()
    assert upper.mean() == pytest.approx(0.7, abs=0.08)
