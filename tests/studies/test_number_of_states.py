"""Choosing the number of states, and comparing models by evidence and by information criteria."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import bayes_hmm as bh
from bayes_hmm.studies import counting_findings, judging
from bayes_hmm.studies.memory import memory_gain
from bayes_hmm.studies.sizes import models_by_number
from tests.studies.test_studies import CHAIN, SHORT
from tests.support.normal import QUIET, TWO, simulate

ENOUGH = {"fit_options": SHORT | {"draws": 400}} | QUIET
COUNTS = bh.HMM(2, {"count": bh.Poisson()})
EPISODES = bh.HSMM(2, {"y": bh.Normal()})


def timed(n):
    truth = EPISODES.fix(initial=[0.5, 0.5], y_mu=[0, 4], y_sigma=1, dwell_mu=[9, 2], dwell_alpha=50)
    return truth.simulate(n, random_seed=1)


def test_real_states_are_found_and_not_explained_away(tmp_path):
    data = simulate([0, 3, 6], 300, stay=0.8)
    result = bh.studies.number_of_states(TWO, data, [3, 1, 2], checkpoint=tmp_path, **ENOUGH)
    table = result.table
    assert (result.best, table.index.tolist(), table["occupied"].tolist()) == (3, [1, 2, 3], [1, 2, 3])
    assert (result.choices == 3).all()
    assert result.findings.ok
    assert result.findings.kinds[0] == "highest_tried"
    assert table["probability"].sum() == pytest.approx(1)
    top = stats.norm.logpdf(data["y"], data["y"].mean(), data["y"].std(ddof=0)).sum()
    assert_allclose(table.loc[1, ["aic", "bic", "icl"]].tolist(), 2 * np.log([np.e**2, 300, 300]) - 2 * top)
    assert "Best: 3 states" in repr(result)
    assert len(result.plot().axes) == 6
    again = bh.studies.number_of_states(TWO, data, [1, 2, 3], checkpoint=tmp_path, **ENOUGH | {"random_seed": None})
    pd.testing.assert_frame_equal(again.table, table)


def test_a_state_that_bends_a_dwell_time_is_named():
    result = bh.studies.number_of_states(TWO, timed(700), [2, 3], fit_options=SHORT, **QUIET)
    assert result.choices["aic"] == 3
    assert [kind for kind in result.findings.kinds if kind.startswith("wrong")] == ["wrong_dwell"]
    assert "Try bh.HSMM with 2 states" in result.findings.findings[0].advice


def test_a_state_that_absorbs_overdispersion_is_named():
    truth = bh.HMM(2, {"count": bh.NegativeBinomial()}).fix(**CHAIN, count_mu=[25, 3], count_alpha=6)
    result = bh.studies.number_of_states(COUNTS, truth.simulate(300, random_seed=1), [2, 3], fit_options=SHORT, **QUIET)
    assert result.choices["bic"] == 3
    assert [kind for kind in result.findings.kinds if kind.startswith("wrong")] == ["wrong_emission"]
    assert "NegativeBinomial for 'count'" in result.findings.findings[0].advice


@pytest.mark.parametrize(("leaving", "is_mixture"), [(0.2, False), (20, True)])
def test_states_that_change_faster_than_visits_are_a_mixture_but_death_is_not(leaving, is_mixture):
    moves = [(0, 1), (1, 0), (0, 2), (1, 2)]
    model = bh.CTHMM(3, {"y": bh.Normal()}, time="t", sequence="id", known="s", exact=[2], allowed=moves)
    rates = [[0, leaving, 0.05], [leaving, 0, 0.05], [0, 0, 0]]
    truth = model.fix(initial=[0.5, 0.5, 0], generator=rates, y_mu=[0, 4], y_sigma=1)
    visits = pd.DataFrame({"id": np.arange(240) // 8, "t": np.arange(240) % 8 * 0.9, "s": np.nan})
    gain = memory_gain(truth._draws(), truth._data(truth.simulate(like=visits, random_seed=1)))
    assert gain < 4 if is_mixture else gain > 20


def test_an_unconverged_fit_is_never_first_and_nor_is_a_far_runner_up(monkeypatch):
    monkeypatch.setattr(judging, "has_converged", lambda fit: len(fit.states) == 1)
    result = bh.studies.number_of_states(TWO, simulate([0, 4], 100), [1, 2], fit_options=SHORT, **QUIET)
    assert result.best is None
    assert result.table["probability"].isna().all()
    assert result.choices.isna().tolist() == [True, True, False, False, False]
    assert result.table.loc[1, "loo_diff"] == 0 < result.table.loc[2, "loo_diff"]
    assert result.findings.kinds == ["unconverged"]
    assert result.plot().axes[0].get_xticklabels()[1].get_text() == "2*"


@pytest.mark.parametrize(
    ("evidence", "converged", "best"),
    [([-9, -1, 0], True, 2), ([-9, -1.2, 0], True, 3), ([-9, -1, 0], False, 2), ([-9, -5, 0], False, None)],
)
def test_the_best_is_the_fewest_states_with_a_third_of_the_highest_evidence(evidence, converged, best):
    table = pd.DataFrame({"log_evidence": evidence, "elpd_loo": 0.0, "converged": [True, True, converged]}, [1, 2, 3])
    assert counting_findings.best(table.assign(problems=""), "loo") == best


def test_without_evidence_the_score_decides(monkeypatch):
    def refuse(self, **_):
        if len(self.states) == 2:
            raise ValueError("too wide")
        return SimpleNamespace(log=-1.0, se=0.1)

    monkeypatch.setattr(bh.Fit, "marginal_likelihood", refuse)
    result = bh.studies.number_of_states(TWO, simulate([0, 4], 100), [1, 2], **ENOUGH)
    assert result.best == 2
    assert result.table["probability"].isna().all()
    assert "not_available" in result.findings.kinds
    assert result.table.loc[2, "problems"] == "no Bayes factor: too wide"


FRAME = pd.DataFrame({"y": np.arange(12.0), "t": range(12), "x": np.arange(12) % 5, "s": np.nan, "c": list("ab") * 6})


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (replace(TWO, allowed=[(0, 1)]), "allowed"),
        (replace(TWO, known="s"), "known"),
        (replace(TWO, initial=[1, 0]), "initial"),
        (replace(TWO, transitions={(0, 1): "~ x"}), "transitions"),
        (replace(TWO, priors={"y_mu": pm.Normal.dist([0, 5], 1)}), "y_mu"),
        (replace(EPISODES, dwell=[bh.dwell.Poisson(), bh.dwell.Geometric()]), "dwell"),
        (replace(EPISODES, dwell=bh.dwell.Poisson(mu=[2, 3])), "dwell_mu"),
        (bh.HMM(2, {"y": bh.Normal(sigma=[1, None])}), "y_sigma"),
        (bh.HMM(["a", "b"], {"y": bh.Normal(mu={"a": 0})}), "mu"),
        (bh.HMM(2, {"c": bh.Categorical(allowed=[(0, "a"), (1, "b")])}), "allowed"),
        (bh.CTHMM(3, {"y": bh.Normal()}, time="t", known="s", exact=[2]), "exact"),
    ],
)
def test_an_option_that_names_states_is_refused_by_name(model, name):
    with pytest.raises(ValueError, match=rf"\b{name}\b.*a function"):
        bh.studies.number_of_states(model, FRAME, [2, 3])


@pytest.mark.parametrize(("kind", "moves"), [(bh.HMM, "transition"), (bh.HSMM, "jump"), (bh.CTHMM, "generator")])
def test_other_options_hold_wherever_they_apply(kind, moves):
    priors = {f"{moves}_coef": pm.Normal.dist(0, 0.3), "y_mu": pm.Normal.dist(0, 7)}
    model = kind(list("abc"), {"y": bh.Normal(sigma=2)}, time="t", transitions="~ x", priors=priors, order_by="-y_mu")
    models = models_by_number(model, [1, 2, 4], FRAME)
    assert (list(models[1].priors), models[1].transitions) == (["y_mu"], None)
    assert repr(models[4]) == repr(replace(model, states=4))


def test_an_ordering_constraint_is_carried_over():
    assert models_by_number(replace(TWO, ordered=True), [1, 3], FRAME)[3].ordered


def test_a_function_must_give_the_number_of_states_asked_for():
    with pytest.raises(ValueError, match=r"model\(3\) must give .* not one with 2"):
        bh.studies.number_of_states(lambda k: TWO, FRAME, [2, 3])


def test_a_bayes_factor_matches_quadrature():
    data, means = bh.datasets.earthquakes()[:20], {"near": 3.0, "far": 2.0}
    models = {k: replace(COUNTS, states=1, priors={"count_mu": pm.LogNormal.dist(m, 0.3)}) for k, m in means.items()}
    grid = np.linspace(5, 40, 2001)
    likelihood = stats.poisson.pmf(data[["count"]], grid).prod(axis=0)
    near, far = (integrate.simpson(likelihood * stats.lognorm.pdf(grid, 0.3, 0, np.exp(m)), grid) for m in (3, 2))
    table = bh.studies.compare(models, data, **ENOUGH)
    assert_allclose(table.loc[["near", "far"], "log_bf"], [0, np.log(far / near)], atol=0.1)
    assert table.loc["near", "log_bf_se"] == 0 < table.loc["far", "log_bf_se"] < 0.1


def test_estimates_of_different_kinds_are_compared_by_their_criteria():
    data = timed(300)
    fits = {name: model.fit_mle(data, starts=4, random_seed=1) for name, model in (("HMM", TWO), ("HSMM", EPISODES))}
    table = bh.studies.compare(fits, **QUIET)
    assert table.index.tolist() == ["HSMM", "HMM"]
    assert "elpd_loo" not in table
    for name, fit in fits.items():
        assert_allclose(table.loc[name, fit.information_criteria().index].tolist(), fit.information_criteria())
    mixed = bh.studies.compare(fits | {"HMM": TWO}, data, fit_options=SHORT, **QUIET)
    assert_allclose(mixed["bic"], table["bic"], atol=1e-2)
    assert mixed["elpd_loo"].isna().tolist() == [True, False]
    for option in ({"future": 0.5}, {"by": "sequence"}, {"criteria": False}):
        with pytest.raises(ValueError, match=f"{next(iter(option))}.* is for posteriors"):
            bh.studies.compare(fits, **option)
    with pytest.raises(bh.DataError, match="other rows"):
        bh.studies.compare(fits | {"short": TWO.fit_mle(data[1:], starts=4, random_seed=1)}, **QUIET)


@pytest.mark.filterwarnings("ignore:In one fold")
def test_all_models_get_the_same_folds():
    """Groups far apart make a score that depends on the folds by much more than on the draws."""
    data = pd.DataFrame({"id": np.arange(60) // 10}).assign(y=lambda d: d["id"] ** 2 + np.arange(60) % 3)
    model, options = replace(TWO, states=1, sequence="id"), {"fit_options": SHORT, "progressbar": False}
    table = bh.studies.compare(dict.fromkeys("abc", model), data, by="id", folds=2, random_seed=1, **options)
    assert table["kfold_diff"].min() > 0.02 * table["elpd_kfold"].max()
    with pytest.raises(ValueError, match="folds leaves out whole"):
        bh.studies.compare({"a": model}, data, folds=2)
