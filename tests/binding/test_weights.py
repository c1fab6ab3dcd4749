"""A whole weight gives what so many copies of the sequence give."""

from functools import cache

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bayes_hmm as bh
from tests.support.panels import DYNAMICS, EMITTED, KINDS, as_posterior, fixed, model, panel, spelled_out

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")
QUICK = {"draws": 40, "chains": 1, "tune": 60, "starts": 2}


@cache
def pair(kind):
    return fixed(kind, panel(), weights="w"), fixed(kind, spelled_out(panel()))


@cache
def posteriors(kind="HMM"):
    return [as_posterior(fit) for fit in pair(kind)]


@pytest.mark.parametrize("kind", KINDS)
@given(weights=st.lists(st.integers(1, 4), min_size=6, max_size=6))
def test_sums_over_sequences_count_the_weights(kind, weights):
    data = panel().assign(w=lambda d: np.array(weights)[d["id"]])
    weighted, copied = pair(kind)
    terms = copied.log_likelihood(spelled_out(data)).squeeze().to_series()
    assert_allclose(weighted.log_likelihood(data).squeeze(), terms.groupby(terms.index // 100).sum(), rtol=1e-6)
    for name in ("occupancy", "moves", "switches"):
        assert_allclose(getattr(weighted, name)(data), getattr(copied, name)(spelled_out(data)), rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_what_belongs_to_one_sequence_ignores_its_weight(kind):
    weighted, plain = pair(kind)[0], fixed(kind, panel())
    assert_allclose(weighted.smooth(), plain.smooth())
    assert_allclose(weighted.log_likelihood(panel().drop(columns="w")), plain.log_likelihood())
    ahead = [fit.forecast(future={"t": [30, 31]}, random_seed=1) for fit in (weighted, plain)]
    assert ahead[0].equals(ahead[1])
    for row in ({"id": 2, "t": 20, "y": 2.0}, {"id": 77, "t": 0, "y": 2.0}):
        assert_allclose(weighted.online().update(row), plain.online().update(row))


@pytest.mark.parametrize("kind", KINDS)
def test_whatever_simulates_gives_the_numbers_of_the_copies(kind):
    weighted, copied = pair(kind)
    for name in ("check_durations", "check_observations"):
        ours, theirs = (getattr(fit, name)(draws=20, random_seed=1).table for fit in (weighted, copied))
        pd.testing.assert_frame_equal(ours, theirs)
    pd.testing.assert_frame_equal(*(fit.residuals(random_seed=1).values for fit in (weighted, copied)))
    ours, theirs = (fit.episodes(random_seed=1) for fit in (weighted, copied))
    ours["sequence"] = 100 * ours["sequence"] + ours.pop("copy") - 1
    pd.testing.assert_frame_equal(ours, theirs)
    ours, theirs = (fit.simulate(random_seed=1) for fit in (weighted, copied))
    assert_allclose(ours[["t", "y"]], theirs[["t", "y"]])
    assert (ours["w"] == 1).all() and set(ours["id"][ours["id"].str.startswith("2")]) == {"2#1", "2#2", "2#3"}
    assert_allclose(weighted.log_likelihood(ours), copied.log_likelihood(theirs))


def test_copies_have_their_own_dated_events_under_a_clock():
    rates = {
        "generator": [[-0.25, 0.2, 0.05], [0, -0.3, 0.3], [0, 0, 0]],
        "generator_coef": 0.2 * np.triu(np.ones((3, 3)), 1),
    }
    options = {
        "known": "s",
        "sequence": "id",
        "time": "t",
        "exact": [1, 2],
        "transitions": "~ age",
        "clocks": {"age": 1},
    }
    options["allowed"] = [(0, 1), (0, 2), (1, 2)]
    data = pd.DataFrame({"id": [0, 0, 0, 1, 1, 2, 2], "t": [0, 1.5, 4, 0, 6, 0, 2], "s": [0, 1, 2, 0, 0, 0, 2]})
    data = data.assign(age=(data["id"] - 1.0).where(data["t"] == 0), w=np.array([3, 4, 2])[data["id"]])
    weighted = bh.CTHMM(3, weights="w", **options).fix(data, **rates)
    copied = bh.CTHMM(3, **options).fix(spelled_out(data), **rates)
    ours, theirs = (fit.simulate(random_seed=1)[["t", "s", "age"]] for fit in (weighted, copied))
    assert_allclose(ours, theirs, rtol=1e-3)
    assert_allclose(weighted.time_budget([])["time"], copied.occupancy(), rtol=1e-6)
    assert_allclose(weighted.time_budget([], sampled=True)["time"], copied.occupancy(), rtol=1e-6)


def test_effects_average_over_the_copies():
    data, values = panel().assign(x=lambda d: d["id"] / 3, z=lambda d: d["id"] % 2), EMITTED | DYNAMICS["HMM"]
    ours, theirs = (
        model("HMM", transitions="~ x + z", weights=weights)
        .fix(frame, **values, transition_coef=0.7)
        .effects("z", [0, 1])
        for weights, frame in (("w", data), (None, spelled_out(data)))
    )
    assert_allclose(ours.draws["stationary"], theirs.draws["stationary"])


def test_a_design_is_simulated_with_its_copies_and_can_be_fitted():
    weighted, design = pair("HMM")[0], panel().drop(columns="y").rename(columns={"w": "W"}).set_index("id")
    drawn = weighted.simulate(like=design, random_seed=1)
    assert len(drawn) == design["W"].sum() and drawn["y"].notna().all() and drawn["id"].nunique() == 13
    assert "y" not in design and (weighted.simulate([5, 3])["w"] == 1).all()


@pytest.mark.parametrize("kind", ["HMM", "CTHMM"])
def test_em_climbs_as_with_copies(kind):
    ours, theirs = (fit.em(steps=4) for fit in pair(kind))
    assert_allclose(ours.trace, theirs.trace)
    assert_allclose(ours.summary(), theirs.summary())
    assert_allclose(ours.information_criteria(), theirs.information_criteria())


def test_em_without_a_closed_form_climbs_as_with_copies():
    values = {name: value for name, value in (EMITTED | DYNAMICS["HMM"]).items() if name != "initial"}
    ours = model("HMM", initial="stationary", weights="w").fix(panel(), **values).em(steps=3)
    theirs = model("HMM", initial="stationary").fix(spelled_out(panel()), **values).em(steps=3)
    assert_allclose(ours.trace, theirs.trace, atol=1e-3)


def test_the_maximum_and_its_bootstrap_are_those_of_the_copies():
    """State 1 is never left, so the estimate is on the boundary."""
    data = pd.DataFrame({"id": np.repeat([0, 1, 2], 4), "s": [0, 0, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1]})
    data["w"] = np.array([5, 20, 2])[data["id"]]
    ours, theirs = (
        bh.HMM(2, known="s", sequence="id", initial=[1, 0], weights=weights).fit_mle(frame, random_seed=1)
        for weights, frame in (("w", data), (None, spelled_out(data)))
    )
    assert ours.posterior["transition"][0, 0, 0, 1] == pytest.approx(7 / 72, rel=1e-4)
    assert_allclose(ours.posterior["transition"], theirs.posterior["transition"], atol=1e-4)
    assert_allclose(ours.modes["log_likelihood"][0], ours.log_likelihood().sum())
    assert ours.diagnose().kinds == theirs.diagnose().kinds == ["boundary"]
    spreads = [fit.bootstrap(6, random_seed=1, progressbar=False).posterior["transition"] for fit in (ours, theirs)]
    assert_allclose(*spreads, atol=2e-3)


@pytest.mark.parametrize("by", ["row", "sequence"])
def test_loo_leaves_out_one_copy(by):
    ours, theirs = (fit.loo(by) for fit in posteriors())
    for name in ("elpd", "se", "p", "n_data_points", "elpd_i"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-5)
    assert arviz_stats.compare({"ours": ours, "again": ours})["dse"].max() == 0


def test_copies_are_independent_in_the_error_of_a_score_by_row():
    """They stand next to each other and are all alike, which must not pass for autocorrelation."""
    once, often = (as_posterior(fixed("HMM", panel().assign(w=w), weights="w"), spread=1e-4) for w in (20, 2000))
    assert often.loo().se == pytest.approx(10 * once.loo().se, rel=0.05)


def test_arviz_sees_the_copies():
    ours, theirs = (arviz_stats.loo(fit.idata) for fit in posteriors())
    assert_allclose([ours.elpd, ours.se, ours.p], [theirs.elpd, theirs.se, theirs.p])
    ours, theirs = (fit.to_arviz(random_seed=1) for fit in posteriors())
    for group in ("log_likelihood", "posterior_predictive", "observed_data"):
        assert_allclose(ours[group]["y"], theirs[group]["y"])
    assert_allclose(ours["log_likelihood"]["remainder"], theirs["log_likelihood"]["remainder"])
    assert_allclose(*(fit.prior_sensitivity()["likelihood"] for fit in posteriors()), atol=1e-3)


def test_scores_count_weights_that_are_not_whole():
    """With hardly any doubt about the parameters, a term is the sequence's own log-likelihood."""
    data = panel().assign(w=lambda d: d["w"] * 0.7)
    fit, weights = as_posterior(fixed("HMM", data, weights="w"), spread=1e-6), data.groupby("id")["w"].first()
    terms, score = fixed("HMM", data).log_likelihood().values.ravel(), fit.loo("sequence")
    assert score.elpd == pytest.approx(weights @ terms, rel=1e-5)
    assert score.se == pytest.approx((weights @ (terms - np.average(terms, weights=weights)) ** 2) ** 0.5, rel=1e-4)
    assert "log_likelihood" not in fit.idata


def test_compare_counts_the_copies_and_refuses_other_weights():
    tables = [
        bh.studies.compare({"near": fit, "far": as_posterior(fit, spread=0.3)}, random_seed=1, progressbar=False)
        for fit in posteriors()
    ]
    scores = (table.filter(regex="loo|high_k|durations_p") for table in tables)  # made-up draws have no evidence
    pd.testing.assert_frame_equal(*scores, rtol=1e-4)
    with pytest.raises(bh.DataError, match="other weights"):
        bh.studies.compare({"a": posteriors()[0], "b": as_posterior(fixed("HMM", panel()))}, progressbar=False)


def test_refits_are_made_to_the_copies():
    score = pair("HMM")[0].leave_future_out(0.85, random_seed=1, **QUICK)
    assert (
        score.pointwise.index.value_counts()
        .sort_index()
        .equals(panel()["w"][np.unique(score.pointwise.index)].rename("count"))
    )
    found = bh.studies.calibrate(model("HMM", weights="w"), panel(), 2, fit_options=QUICK, progressbar=False)
    assert len(found.ranks) == 2 and not found.errors
    study = bh.studies.label_switching(
        pair("HMM")[0], [panel(), 30], 1, methods=["stephens"], fit_options=QUICK, progressbar=False
    )
    assert not study.errors


def test_the_diagnosis_counts_the_weights():
    """A state that holds one far row is an outlier's, unless that row stands for many."""
    data = pd.DataFrame({"id": [0] * 60 + [1], "t": range(61), "y": [*np.linspace(-2, 2, 60), 30.0]})
    values = EMITTED | DYNAMICS["HMM"] | {"y_mu": [0, 30]}
    for weight, kinds in ((1, ["outlier_state"]), (9, ["tied_values"])):
        weighted = data.assign(w=np.where(data["id"], weight, 1))
        ours = model("HMM", weights="w").fix(weighted, **values).diagnose()
        theirs = model("HMM").fix(spelled_out(weighted), **values).diagnose()
        assert ours.kinds == theirs.kinds == kinds
    assert str(ours) == str(theirs)


@pytest.mark.parametrize(("weight", "reason"), [(0.5, "0.5, which is not whole"), (1e9, "the limit is 5,000,000")])
def test_weights_that_cannot_be_copies_are_refused_by_name(weight, reason):
    fit = as_posterior(fixed("HMM", panel().assign(w=weight), weights="w"))
    for name in ("simulate", "check_durations", "check_observations", "residuals", "episodes", "to_arviz"):
        with pytest.raises(bh.DataError, match=f"^{name} .*{reason}.*without the column 'w'"):
            getattr(fit, name)()
    assert_allclose(fit.occupancy(), weight * fit.occupancy(panel().drop(columns="w")))


def test_copies_share_the_effect_of_their_id():
    effects = {"y_mu_id_sd": 2.0, "y_mu_id_z": np.tile(np.linspace(-2, 2, 6), (2, 1))}
    grouped = model("HMM", emissions={"y": bh.Normal(mu="~ (1 | id)")}, weights="w")
    fit = grouped.fix(panel(), **EMITTED, **DYNAMICS["HMM"], **effects)
    ours, once = (fit.residuals(data).values["y"] for data in (None, panel().drop(columns="w")))
    assert_allclose(ours, once[ours.index])
    with pytest.raises(bh.DataError, match="ids of their own"):
        fit.simulate()


def test_a_saved_fit_keeps_its_weights(tmp_path):
    (fit := posteriors()[0]).save(tmp_path / "fit.nc")
    loaded = bh.load(tmp_path / "fit.nc")
    assert loaded.log_likelihood().equals(fit.log_likelihood())
    assert loaded.idata["log_likelihood"].sizes["sequence"] == 13
    assert loaded.residuals(random_seed=1).values.equals(fit.residuals(random_seed=1).values)
