"""Labelled input is read by its labels, an argument acts or is refused, and what the caller passed stays theirs."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

import bayes_hmm as bh
from bayes_hmm.parameters.labelled import aligned, nested
from tests.support.files import SAVED
from tests.support.small_fits import DATA, EMISSIONS, MATRIX, STATES, VALUES, fixed, own_model, plain

WHOLE = VALUES | {"transition": MATRIX}
FORMS = [dict, pd.Series, lambda values: xr.DataArray(pd.Series(values).rename_axis("state"))]


def without(name):
    return {key: value for key, value in WHOLE.items() if key != name}


def value(fit, name):
    return fit.posterior[name].values[0, 0]


@given(st.permutations("abc"), st.permutations("wxyz"), st.booleans(), st.sampled_from(["frame", "dict", "array"]))
def test_a_table_in_any_order_is_put_in_the_models(rows, columns, transposed, form):
    table = pd.DataFrame(np.arange(12.0).reshape(3, 4), list("abc"), list("wxyz"))
    given = table.loc[list(rows), list(columns)]
    given = given.T if transposed else given
    given = {"frame": given, "dict": given.to_dict("index"), "array": xr.DataArray(given)}[form]
    np.testing.assert_array_equal(aligned("p", nested("p", given), {"state": "abc", "column": "wxyz"}), table)


@pytest.mark.parametrize("form", FORMS)
def test_fixed_values_of_a_family_follow_their_labels(form, tmp_path):
    fit = bh.HMM(STATES, {"y": bh.Normal(mu=form({"high": 3, "low": 0}))}).fix(DATA, **without("y_mu"))
    fit.save(tmp_path / "fit.nc")
    for each in (fit, bh.load(tmp_path / "fit.nc", fit.model), bh.load(tmp_path / "fit.nc")):
        np.testing.assert_allclose(each.log_likelihood(), fixed().log_likelihood())


def test_a_state_that_is_left_out_is_estimated():
    model = bh.HMM(STATES, {"y": bh.Hurdle(bh.Gamma(mu={"high": 3}), psi={"high": 0.9, "low": 0.2})})
    fit = model.fix(**without("y_mu"), y_mu={"low": 1})
    assert value(fit, "y_mu").tolist() == [1, 3]
    assert fit._bound.constants["y_psi"].tolist() == [0.2, 0.9]
    with pytest.raises(ValueError, match="y_mu must be finite"):
        model.fix(**without("y_mu"), y_mu={"high": 3})


def test_categories_columns_terms_and_lengths_follow_their_labels():
    chain = {"initial": {"low": 1}, "transition": MATRIX}
    p = pd.DataFrame({"yes": [0.7, 0.1], "no": [0.3, 0.9]}, STATES[::-1])
    answers = {"y": ["no", "yes"]}
    assert value(bh.HMM(STATES, {"y": bh.Categorical()}).fix(answers, **chain, y_p=p), "y_p")[0].tolist() == [0.9, 0.1]
    held = bh.HMM(STATES, {"y": bh.Categorical(p=p)}).fix(answers, **chain)
    assert held._bound.constants["y_p"].tolist() == [[0.9, 0.1], [0.3, 0.7]]
    pair = bh.HMM(STATES, {("a", "b"): bh.MvNormal(mu={"b": 5, "a": 1}, sigma=1, corr=np.eye(2))}).fix(**chain)
    assert pair._bound.constants["a_b_mu"].tolist() == [[1, 5], [1, 5]]
    slopes = pd.DataFrame({"high": {"t": 4, "x": 3}, "low": {"t": 2, "x": 1}})
    fit = bh.HMM(STATES, {"y": bh.Normal(mu="~ x + t")}).fix(**WHOLE, y_mu_coef=slopes)
    assert value(fit, "y_mu_coef").tolist() == [[1, 2], [3, 4]]
    laws = {
        "high": bh.dwell.FreePmf(minimum=2, maximum=3, p={3: 0.25, 2: 0.75}),
        "low": bh.dwell.Poisson(mu={"low": 4}),
    }
    fit = bh.HSMM(STATES, EMISSIONS, dwell=pd.Series(laws)).fix(**VALUES)
    np.testing.assert_allclose(value(fit, "dwell_mean"), [5, 2.25])


@pytest.mark.parametrize(
    "means",
    [{"lo": 0, "high": 3}, pd.Series([0, 3], ["low", "low"]), {"low": "~ x", "high": 3}, {"low": [0, 1], "high": [1]}],
)
def test_labels_that_do_not_fit_are_refused(means):
    with pytest.raises(ValueError, match="mu"):
        bh.HMM(STATES, {"y": bh.Normal(mu=means)}).describe(DATA)
    with pytest.raises(ValueError, match="y_mu"):
        plain().fix(**WHOLE | {"y_mu": means})


def test_a_default_index_gives_positions_unless_it_names_the_states():
    assert value(plain().fix(**WHOLE | {"y_mu": pd.Series([5, 6])}), "y_mu").tolist() == [5, 6]
    assert value(bh.HMM([1, 0], EMISSIONS).fix(**WHOLE | {"y_mu": pd.Series([5, 6])}), "y_mu").tolist() == [6, 5]
    with pytest.raises(ValueError, match=r"y_mu must be labelled by state \[1, 2\]"):
        bh.HMM([1, 2], EMISSIONS).fix(**WHOLE | {"y_mu": {0: 5, 1: 6}})


def test_a_fit_takes_back_its_own_values():
    own = fixed("covariates")
    again = own.model.fix(DATA, **{name: own.posterior[name] for name in [*WHOLE, "transition_coef"]})
    xr.testing.assert_allclose(again.posterior, own.posterior)


def test_first_states_by_state_and_by_sequence():
    model = lambda initial: bh.CTHMM(STATES, EMISSIONS, time="t", initial=initial).initial  # noqa: E731
    table = pd.DataFrame({"high": [0.25, 1], "low": [0.75, 0]}, ["ann", "bo"])
    assert model({"high": 1}) == [0, 1]
    for labelled in (table, table.to_dict("index"), xr.DataArray(table.T, dims=("state", "sequence"))):
        assert model(labelled) == {"ann": [0.75, 0.25], "bo": [0, 1]}


def test_the_numbers_of_a_prior_follow_their_labels():
    prior = bh.Prior("Normal", {"mu": pd.Series({"high": 3, "low": 0}), "sigma": 1})
    assert "Normal(mu=[0, 3], sigma=1)" in plain(priors={"y_mu": prior}).describe(DATA)
    with pytest.raises(ValueError, match=r"priors\['y_mu'\] must have a number for every state"):
        plain(priors={"y_mu": bh.Prior("Normal", {"mu": {"high": 3}, "sigma": 1})})


@pytest.mark.parametrize("index", [range(6), list("fedcba"), pd.MultiIndex.from_product([[1, 2], [3, 4, 5]])])
def test_a_path_follows_the_labels_of_the_rows(index):
    fit, data = fixed(), DATA.set_axis(index)
    best = fit.viterbi(data)
    expected, path = fit.path_probability(best.values, data), pd.Series(best.values, data.index)
    for labelled in (path[::-1], path.to_dict(), best, best[[2, 0, 1, 5, 4, 3]], pd.Series(best.values)):
        xr.testing.assert_allclose(fit.path_probability(labelled, data), expected)
    with pytest.raises(ValueError, match="labels of path do not match"):
        fit.path_probability(path.set_axis(range(1, 7)), data)


def test_a_decoder_and_a_plotted_series_follow_the_labels_of_the_rows():
    def table(rule):
        return fixed().check_durations(decoder=rule, draws=20, random_seed=1).table

    pd.testing.assert_frame_equal(table(lambda frame: frame.y[::-1] > 1), table(lambda frame: frame.y > 1))
    points = bh.plots.plot_series(DATA.y[::-1], fixed().smooth()).collections[0].get_offsets()
    np.testing.assert_array_equal(points[:, 1], DATA.y)


def test_costs_follow_their_labels():
    cost = pd.DataFrame({"treat": [0, 1], "wait": [1, 0]}, STATES[::-1])
    expected = np.where(DATA.y > 1.5, "treat", "wait")
    for labelled in (cost, cost.to_dict("index"), xr.DataArray(cost.T, dims=("action", "state"))):
        np.testing.assert_array_equal(fixed().decide(labelled), expected)


def test_at_takes_a_row_of_the_data_but_no_covariate_that_does_nothing():
    fit = fixed("covariates")
    for at in (DATA.iloc[1], DATA.iloc[[1]], {"x": np.array(2.0)}):
        np.testing.assert_allclose(fit.dynamics(at=at).squeeze(), fit.dynamics(at={"x": 2}).squeeze())
    with pytest.raises(ValueError, match=r"at names 'z'.*only on \['x'\]"):
        fit.stationary(at={"x": 1, "z": 2})
    for other in (fixed(), fixed("HSMM"), fixed("CTHMM")):
        with pytest.raises(ValueError, match=r"at names .* have no covariates"):
            other.dwell_times(at=DATA)


ONWARDS, BOTH = [("low", "high")], (("low", "high"), ("high", "low"))
IDLE = {
    "at acts only on": lambda: fixed("covariates").plot(panels="data", at={"x": 1}),
    "columns acts only on": lambda: fixed().plot(panels="matrix", columns="y"),
    "a step or a unit": lambda: fixed().dwell_times(step=2, unit="time"),
    "no coefficient to share": lambda: plain(transitions={BOTH: "~ 1"}),
    "ties within groups": lambda: bh.Normal(shared={"mu": [STATES]}),
    "A formula acts in every state": lambda: bh.Normal(mu=["~ x", None]),
    "dwell has an entry for state 'high'": lambda: bh.HSMM(
        STATES, EMISSIONS, allowed=ONWARDS, dwell=[bh.dwell.Poisson()] * 2
    ),
    "y_sigma differs from what the model fixes": lambda: bh.HMM(STATES, {"y": bh.Normal(sigma=2)}).fix(**WHOLE),
    "must be the same for the moves": lambda: plain(transitions={BOTH: "~ x"}).fix(
        **WHOLE, transition_coef=[[0, 1], [2, 0]]
    ),
    "by says what the method 'order'": lambda: bh.studies.label_switching(fixed(), [9], methods=["ecr"], by="y_mu"),
    "states is for a model written in PyMC": lambda: bh.from_pymc(*built(), states=["a", "b"]),
    "mu has a value for state 'high'": lambda: bh.HSMM(
        STATES, EMISSIONS, dwell=[bh.dwell.Poisson(mu={"high": 3}), bh.dwell.Geometric()]
    ).describe(),
    "The numbers of a Normal": lambda: plain(priors={"y_mu": bh.Prior("Normal", {"mean": 3})}),
    "no parameter 'rate'": lambda: bh.dwell.Custom(pm.Poisson, mu=2, rate=3),
    "path: It has none of the covariates": lambda: fixed("covariates").dwell_survival({"z": [1, 2]}),
    "which has no order": lambda: bh.HMM({"a", "b"}, EMISSIONS),
    "transition has its labels in another order": lambda: bh.likelihood.hmm_loglik(
        pd.Series([1.0, 0], STATES[::-1]), pd.DataFrame(MATRIX, STATES, STATES), np.zeros((3, 2))
    ),
}


def built():
    model = plain().build(DATA)
    return model, own_model()[1].assign(posterior=xr.DataTree(fixed().posterior))


@pytest.mark.parametrize("message", IDLE)
def test_an_argument_that_could_not_act_is_refused(message):
    with pytest.raises(ValueError, match=message):
        IDLE[message]()


def test_an_unknown_keyword_gets_the_public_call():
    with pytest.raises(TypeError, match=r"^smooth: .*'draw'. Call it as smooth\(data=None, \*, draws=None\)"):
        fixed().smooth(draw=3)
    with pytest.raises(TypeError, match=r"^calibrate: .*'seed'.*random_seed=None"):
        bh.studies.calibrate(plain(), DATA, seed=1)


def test_a_model_and_a_fit_keep_nothing_of_the_callers():
    states, means, pair, members, centre = list(STATES), np.array([0.0, 3]), ["low", "high"], ["low"], np.zeros(2)
    numbers, by_state, matrix = {"mu": centre, "sigma": 1}, {"high": 2, "low": 1}, np.array([[0.5, 0.5], [0, 1]])
    model = bh.HMM(
        states,
        {"y": bh.Normal(mu=means), "z": bh.Normal(sigma=by_state)},
        allowed=(pair,),
        known="s",
        codes={"code": members},
        priors={"z_mu": bh.Prior("Normal", numbers)},
    )
    fit = model.fix(initial=[1, 0], transition=matrix, y_sigma=1, z_mu=0)
    before = repr(model), repr(fit), repr(fit._bound.context.given)
    for held in (states, pair, members, numbers, by_state):
        held.clear()
    for held in (means, centre, matrix):
        held += 1
    assert (repr(model), repr(fit), repr(fit._bound.context.given)) == before


def test_typical_values_of_a_fixed_fit_are_at_the_means_of_the_data():
    model = bh.HMM(STATES, {"y": bh.Normal(mu="~ x", sigma="~ x")}, transitions="~ x")
    slopes = {"y_mu_coef": [1, -1], "y_sigma_coef": 0.1, "transition_coef": [[0, 0.3], [-0.2, 0]]}
    fit, mean = model.fix(DATA, **WHOLE, **slopes), DATA.x.mean()
    np.testing.assert_allclose(value(fit, "y_mu_typical"), [mean, 3 - mean])
    np.testing.assert_allclose(value(fit, "y_sigma_typical"), np.exp(0.1 * mean))
    assert value(fit, "transition_typical")[0, 1] == pytest.approx(expit(logit(0.1) + 0.3 * mean))
    assert value(fit, "transition").tolist() == MATRIX
    assert "transition_typical" not in model.fix(**WHOLE, **slopes).posterior


FORMAT_1 = {"slopes": -52.20249915363143, "em": -46.81823727813232}


@pytest.mark.parametrize("name", FORMAT_1)
def test_a_fixed_fit_of_format_1_has_the_likelihood_that_it_was_saved_with(name):
    fit = bh.load(SAVED / f"format-1-fixed-{name}.nc")
    assert float(fit.log_likelihood().sum()) == pytest.approx(FORMAT_1[name], abs=1e-10)


def test_too_many_draws_from_the_prior_are_refused_before_any_is_made(monkeypatch):
    monkeypatch.setattr("bayes_hmm.model.draw_prior", lambda *_: pytest.fail("The work was started."))
    with pytest.raises(MemoryError, match="draws"):
        plain().sample_prior(DATA, draws=10**8)


def test_a_permutation_follows_its_labels():
    swapped = fixed().permute(pd.Series({"high": 0, "low": 1}))
    assert swapped.posterior["y_mu"].values.ravel().tolist() == [3, 0]
