"""Exact values of small models, and other packages' values, through the model layer."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayes_hmm as bh
from tests.support.sensor import READINGS, SENSOR, sensor


def likelihood(fit, data):
    return np.exp(fit.log_likelihood(data).item())


def with_draws(fits):
    """One fit whose draws are those of several fixed ones."""
    posterior = xr.concat([fit.posterior for fit in fits], "draw").assign_coords(draw=range(len(fits)))
    return bh.Fit(fits[0].model, fits[0]._bound, None, {"posterior": posterior}, "fixed")


def test_likelihoods():
    swapped = {name: np.flip(value, axis=0 if name == "reading_p" else None) for name, value in SENSOR.items()}
    assert likelihood(sensor(), READINGS) == pytest.approx(0.03569152)
    assert likelihood(sensor(swapped), READINGS) == pytest.approx(0.03569152)
    for readings, expected in [(["high"], 0.44), (["high", "low"], 0.1912), (["high", None, "high"], 0.22696)]:
        assert likelihood(sensor(), {"reading": readings}) == pytest.approx(expected)


def test_states():
    fit = sensor()
    assert_allclose(fit.filter(READINGS).sel(state="B"), [0.727273, 0.280335, 0.095212, 0.444413], atol=1e-6)
    assert_allclose(fit.smooth(READINGS).sel(state="B"), [0.503801, 0.225864, 0.215823, 0.444413], atol=1e-6)
    assert "".join(fit.viterbi(READINGS).values) == "AAAA"
    assert "".join(fit.decide(1 - np.eye(2), READINGS).values) == "BAAA"
    assert fit.path_probability("AAAA", READINGS).item() == pytest.approx(0.313728, abs=1e-6)
    assert fit.path_probability("BAAA", READINGS).item() == pytest.approx(0.185913, abs=1e-6)
    assert fit.occupancy(READINGS).sel(state="B").item() == pytest.approx(1.389901, abs=1e-6)
    assert fit.switches(READINGS).item() == pytest.approx(0.667049, abs=1e-6)
    assert_allclose(fit.pairwise(READINGS).sum("obs").sel(from_state="A"), [1.750681, 0.303830], atol=1e-6)


def test_the_path_of_several_draws_is_their_likeliest_on_average():
    rng = np.random.default_rng(0)
    laws = [
        {
            name: np.array(value) * 0.6 + 0.4 * rng.dirichlet([1, 1], np.shape(value)[:-1])
            for name, value in SENSOR.items()
        }
        for _ in range(7)
    ]
    fits = [sensor(law, sequence="id") for law in laws]
    data = pd.DataFrame({"reading": rng.choice(["low", "high"], 60), "id": np.arange(60) // 4})
    candidates = np.array([fit.viterbi(data).values for fit in fits])
    chances = np.array([sum(fit.path_probability(path, data).values for fit in fits) for path in candidates])
    expected = candidates[chances.argmax(axis=0)[data["id"]], np.arange(60)]
    assert not any((expected == path).all() for path in candidates)
    assert (with_draws(fits).viterbi(data).values == expected).all()


def test_a_costly_miss_lowers_the_threshold():
    cost = pd.DataFrame({"alarm": [0, 1], "wait": [3.5, 0]}, index=["B", "A"])
    assert sensor().decide(cost, READINGS).values.tolist() == ["alarm", "alarm", "wait", "alarm"]


def test_forecast_and_long_run():
    ahead = with_draws([sensor()] * 4000).forecast(60, READINGS, random_seed=1).squeeze()
    assert_allclose(ahead["probability"].sel(state="B", step=[1, 60]).mean("draw"), [0.411089, 1 / 3], atol=1e-6)
    assert_allclose((ahead["reading"].sel(step=[1, 60]) == "high").mean("draw"), [0.446653, 0.4], atol=0.025)
    assert_allclose(sensor().stationary().squeeze(), [2 / 3, 1 / 3])


@pytest.mark.parametrize("kind", ["HMM", "HSMM"])
def test_a_forecast_goes_on_through_the_steps_that_future_skips(kind):
    """The states take turns, and y_t = y_(t-1) + 1 in one and y_(t-1) + 10 in the other."""
    known = {"y_mu": [1, 10], "y_ar": [1, 1], "y_sigma": 1e-3, "initial": [1, 0]}
    known |= {"transition": [[0, 1], [1, 0]]} if kind == "HMM" else {"dwell_mu": 1e-12}
    options = {} if kind == "HMM" else {"dwell": bh.dwell.Poisson()}
    fit = getattr(bh, kind)(2, {"y": bh.Normal(ar=1)}, time="t", **options).fix(**known)
    ahead = fit.forecast(data={"t": [0, 1, 2], "y": [0, 10, 11]}, future={"t": [4, 6, 7]}).squeeze()
    assert ahead["hidden_state"].values.tolist() == [0, 0, 1]
    assert_allclose(ahead["probability"].sel(state=1), [0, 0, 1], atol=1e-9)
    assert_allclose(ahead["y"], [22, 33, 43], atol=0.02)


def test_coming_times_do_not_change_the_step_of_the_history():
    history = {"t": [0, 2, 4], "reading": ["low", "low", "high"]}
    with pytest.raises(bh.DataError, match="step"):
        sensor(time="t").forecast(data=history, future={"t": [5, 6]})


def test_a_forecasts_median_is_that_of_the_mixture():
    fit = bh.HMM(2, {"y": bh.Normal()}).fix(initial=[0.7, 0.3], transition=np.eye(2), y_mu=[0, 10], y_sigma=1e-9)
    ahead = with_draws([fit] * 200).forecast(1, {"y": [np.nan]}, random_seed=1)
    assert float(ahead["y"].median()) == pytest.approx(0, abs=1e-6)


def test_a_known_state_keeps_its_emission():
    fit, data = sensor(known="state"), READINGS.assign(state=[None, "B", None, None])
    assert likelihood(fit, data) == pytest.approx(0.00806144)
    assert_allclose(fit.smooth(data).sel(state="B"), [0.955224, 1, 0.723404, 0.765957], atol=1e-6)


def test_dwell_times():
    dwell = sensor().dwell_times(durations=[4, 20], quantiles=[0.1, 0.5]).sel(state="A").squeeze()
    assert_allclose([dwell["dwell_mean"], dwell["dwell_variance"], dwell["length_biased_mean"]], [10, 90, 19])
    assert_allclose(dwell["dwell_survival"], [0.729, 0.1351], atol=5e-5)
    assert_allclose([dwell["dwell_pmf"][0], *dwell["dwell_hazard"]], [0.0729, 0.1, 0.1])
    assert dwell["dwell_quantile"].values.tolist() == [1, 7]
    assert sensor().dwell_times(step=0.5)["dwell_variance"].sel(state="A").item() == pytest.approx(22.5)


def test_dwell_keeps_its_precision_near_one_and_is_infinite_when_absorbing():
    dwell = sensor(SENSOR | {"transition": [[1 - 1e-20, 1e-20], [0, 1]]}).dwell_times().squeeze()
    assert_allclose(dwell["dwell_mean"], [1e20, np.inf])
    assert_allclose(dwell["dwell_quantile"].sel(level=0.5), [np.log(2) * 1e20, np.inf])
    assert (dwell["dwell_survival"].sel(state="B") == 1).all()
    assert not any(dwell[name].isnull().any() for name in dwell)


def test_open_episodes_are_censored():
    # Complete episodes of 2, 4 and 3 steps, and open ones of 5 and 6.
    records = ["AAB", "AAAAB", "AAAB", "AAAAA", "AAAAAA"]
    data = pd.DataFrame([(i, state) for i, record in enumerate(records) for state in record], columns=["id", "state"])
    model = bh.HMM(["A", "B"], sequence="id", known="state", allowed=[("A", "B")], initial=[1, 0])
    assert model.fit_mle(data, random_seed=1).posterior["dwell_mean"].values.ravel() == pytest.approx([6, np.inf], 1e-4)


def test_viterbi_picks_the_path_that_is_most_probable_on_average():
    timid = sensor(
        SENSOR | {"initial": [0.5, 0.5], "transition": np.full((2, 2), 0.5), "reading_p": [[0.51, 0.49], [0.49, 0.51]]}
    )
    assert "".join(timid.viterbi(READINGS).values) == "BAAB"
    assert "".join(with_draws([timid, timid, sensor()]).viterbi(READINGS).values) == "AAAA"


def test_impossible_data_are_named_by_their_row():
    fit = sensor(SENSOR | {"transition": np.eye(2), "reading_p": np.eye(2)})
    data = READINGS.set_axis([10, 11, 12, 13])
    assert fit.log_likelihood(data).item() == -np.inf
    with pytest.raises(bh.DataError, match="impossible under the model at row 11"):
        fit.smooth(data)


def reference_model(case, name):
    family = {"count": bh.Poisson()} if case == "earthquakes" else {"waiting": bh.Normal()}
    return bh.HMM(int(name[1]), family, initial="stationary" if "stationary" in name else "estimate")


@pytest.mark.parametrize("name", ["k2_free", "k2_stationary", "k3_free", "k3_stationary"])
@pytest.mark.parametrize("case", ["earthquakes", "geyser"])
class TestOtherPackages:
    def test_at_fixed_parameters(self, reference, case, name):
        data, spec = reference(case)
        fixed = spec["models"][name]["fixed"]
        names = {"rate": "count_mu", "mean": "waiting_mu", "sd": "waiting_sigma"}
        given = {names.get(k, k): v for k, v in fixed["params"].items() if k != "initial" or "free" in name}
        fit = reference_model(case, name).fix(**given)
        assert fit.log_likelihood(data).item() == pytest.approx(fixed["loglik"], abs=1e-7)
        assert "".join(map(str, fit.viterbi(data).values + 1)) == fixed["viterbi_path"]
        assert_allclose(fit.smooth(data).sum("obs"), fixed["smoothed_sums"], atol=1e-6)

    def test_the_maximum_is_reached_with_no_starting_values(self, reference, case, name):
        data, spec = reference(case)
        best = spec["models"][name]["mle"]
        fit = reference_model(case, name).fit_mle(data, random_seed=1)
        assert fit.log_likelihood().item() == pytest.approx(best["loglik"], abs=1e-3)
        assert_allclose(fit.posterior["transition"].squeeze(), best["params"]["transition"], atol=2e-3)
