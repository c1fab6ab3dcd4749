"""Random slopes, nested and correlated groups, splines by group and offsets."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayes_hmm as bh
from bayes_hmm._backend.compiled import interpreted
from bayes_hmm.data.formulas import read_formula
from bayes_hmm.fit.group_scores import groups_of_sequences
from bayes_hmm.inference.multilevel.approximation import effects_of
from bayes_hmm.inference.multilevel.layout import Layout, cheapest_layout
from bayes_hmm.inference.multilevel.transport import Curvature, Frame, Quadratic
from bayes_hmm.relabel import permute

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"site": np.repeat(list("abcdefghi"), 20), "id": np.tile(np.repeat([1, 2], 10), 9)})[:-10]
DATA = DATA.assign(
    x=RNG.normal(2, 1, 170), hour=RNG.uniform(0, 24, 170), y=RNG.normal(size=170), effort=RNG.gamma(3, size=170)
)
TANGLED = bh.HMM(
    2, {"y": bh.Normal(mu="~ (1 + x | site) + (1 | p | site:id) + s(hour, df=4, period=24)")},
    transitions="~ (1 | p | site:id)", sequence=["site", "id"],
)  # fmt: skip


def one_state(formula, data=DATA, **values):
    """The log-likelihood of a regression with unit variance."""
    fit = bh.HMM(1, {"y": bh.Normal(mu=formula, sigma=1)}).fix(data, **values)
    return fit, float(fit.log_likelihood().sum())


def test_slopes_nested_groups_curves_and_offsets_add_up():
    site, pair = pd.factorize(DATA["site"])[0], DATA.groupby(["site", "id"]).ngroup()
    a, b, c, wiggle = RNG.normal(size=9), RNG.normal(size=9), RNG.normal(size=17), RNG.normal(size=(3, 9))
    fit, found = one_state(
        "~ x + offset(log(effort)) + (1 | site/id) + (0 + x | site) + s(hour, df=4, period=24, by=site)",
        y_mu=1, y_mu_coef=[0.5, 1], y_mu_site_sd=2, y_mu_site_z=a, y_mu_site_x_sd=0.3, y_mu_site_x_z=b,
        y_mu_site_id_sd=0.7, y_mu_site_id_z=c, y_mu_hour_sd=1, y_mu_hour_z=[1, 0, -1], y_mu_hour_site_sd=0.4,
        y_mu_hour_site_z=wiggle,
    )  # fmt: skip
    basis = fit._bound.designs["y_mu"].bases[0](DATA["hour"].to_numpy())
    mean = 1 + (0.5 + 0.3 * b[site]) * DATA["x"] + np.log(DATA["effort"]) + 2 * a[site] + 0.7 * c[pair]
    mean += (basis * ([1, 0, -1] + 0.4 * wiggle.T[site])).sum(axis=1)
    assert_allclose(found, stats.norm.logpdf(DATA["y"], mean).sum())
    assert fit.posterior["y_mu_site_id_level"].values[:3].tolist() == ["a:1", "a:2", "b:1"]


def test_a_draw_that_is_passed_to_fix_is_the_same_model():
    data = DATA.assign(y=DATA["y"].mask(DATA["x"] > 3))
    model = bh.HMM(1, {"y": bh.Normal(mu="~ x + (1 + x | site)", sigma=1)})
    prior = model.sample_prior(data, draws=1, random_seed=0)
    fixed = model.fix(data, **{name: prior.posterior[name].values[0, 0] for name in prior.priors})
    assert_allclose(fixed.log_likelihood(), prior.log_likelihood())


def test_an_offset_gives_the_rate_of_a_poisson_regression():
    data = DATA.assign(n=RNG.poisson(3 * DATA["effort"]))
    fit = bh.HMM(1, {"n": bh.Poisson(mu="~ offset(log(effort))")}).fit_mle(data, random_seed=0)
    assert_allclose(fit.posterior["n_mu"].item(), data["n"].sum() / data["effort"].sum(), rtol=1e-5)
    assert fit.information_criteria()["parameters"] == 1


def test_the_spellings_of_lme4_mean_what_they_do_there():
    def effects(text):
        return [(g.grouping, g.intercept, len(g.slopes), g.correlated) for g in read_formula(text).effects]

    assert effects("~ (x | g)") == effects("~ (1 + x | g)") == [(("g",), True, 1, True)]
    assert effects("~ (0 + x | g)") == effects("~ (x - 1 | g)") == [(("g",), False, 1, True)]
    assert effects("~ (x * z || g)") == [(("g",), True, 3, False)]
    assert effects("~ (1 | a/b/c)") == effects("~ (1 | a) + (1 | a:b) + (1 | a:b:c)")
    assert effects("~ (I((x > 0) | (z > 0)) + w):v") == []


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ (1 | site) + (1 + x | site)", "two group effects"),
        ("~ (0 + C(id) | site)", "Without an intercept"),
        ("~ (s(x) | site)", "Splines take by="),
        ("~ x:offset(effort)", "interaction"),
        ("~ (1 + offset(x) | site)", "cannot hold offset"),
        ("~ s(x, by=2)", "names one column"),
        ("~ (1 | site/site)", "one column twice"),
        ("~ (0 | site)", "must be 1 or plain terms"),
    ],
)
def test_what_has_no_meaning_is_refused(formula, message):
    with pytest.raises(ValueError, match=message):
        bh.HMM(2, {"y": bh.Normal(mu=formula)}).describe(DATA)


def test_an_offset_on_all_log_odds_and_a_nested_group_without_its_site_are_refused():
    with pytest.raises(ValueError, match="do nothing"):
        bh.HMM(2, {"y": bh.Normal()}, initial="~ offset(x)", sequence="site").describe(DATA)
    prior = TANGLED.sample_prior(DATA, draws=2, random_seed=0)
    with pytest.raises(bh.DataError, match="named by all of"):
        prior.dynamics(at={"id": 1})
    with pytest.raises(bh.DataError, match="has not seen"):
        prior.dynamics(at={"site": "i", "id": 2})


def test_nested_groups_with_the_same_id_stay_apart_in_scores_and_are_refused_by_effects():
    prior = TANGLED.sample_prior(DATA, draws=2, random_seed=0)
    group, labels = groups_of_sequences(prior._bound, prior._data(), "id")
    assert (group.tolist(), labels[:3].tolist()) == (list(range(17)), ["a:1", "a:2", "b:1"])
    assert len(groups_of_sequences(prior._bound, prior._data(), "site")[1]) == 9
    for name in ("site", "id"):
        with pytest.raises(ValueError, match=f"use by_group.'{name}'"):
            prior.effects(name)


def test_prior_draws_are_correlated_as_their_matrix_says_and_stay_so_when_relabelled():
    draws = TANGLED.sample_prior(DATA, draws=300, random_seed=0).posterior
    for own in (draws, permute(draws, np.random.default_rng(0).permuted(np.tile([0, 1], (1, 300, 1)), axis=-1))):
        products = (own["y_mu_site_id_z"].values[0, :, 0] * own["transition_site_id_z"].values[0, :, 1, 0]).mean(
            axis=-1
        )
        named = own["site_id_p_corr"].sel(site_id_p_of="y_mu_site_id[0]", site_id_p_with="transition_site_id[1, 0]")
        assert_allclose(np.polyfit(named[0], products, 1)[0], 1, atol=0.12)
        products = (own["y_mu_site_z"].values[0, :, 1] * own["y_mu_site_x_z"].values[0, :, 1]).mean(axis=-1)
        assert_allclose(np.polyfit(own["y_mu_site_corr"][0, :, 1, 0, 1], products, 1)[0], 1, atol=0.15)


@pytest.mark.parametrize("units", ["cheapest", "inner", "none"])
def test_the_sampler_has_the_density_of_the_pymc_model_and_its_gradient(units):
    target, rng = TANGLED._target(DATA), np.random.default_rng(1)
    assert target.symmetry(0.3 * rng.normal(size=target.size)).size == 2
    inner = {layer: np.ones(17, dtype=bool) for layer in target.bound.layers if len(layer.grouping) == 2}
    layout = cheapest_layout(target) if units == "cheapest" else Layout(target, inner if units == "inner" else {})
    model, points = TANGLED.build(DATA), 0.4 * rng.normal(size=(2, target.size))
    logp, free = interpreted(model.value_vars, [model.logp()]), target.bound.free
    theirs = [logp(*(x[target.places[p.name]].reshape(p.sampled_shape) for p in free))[0] for x in points]
    ours = [layout.evaluate(layout.centred(x)).height + layout.log_prior(x) for x in points]
    assert_allclose(ours, theirs, rtol=1e-9)

    point, n = layout.centred(points[0]), len(layout.spreads)
    quadratic = Quadratic.through(layout, Curvature.at(layout, point), point, layout.evaluate(point).slope)
    here = Frame(quadratic, point[layout.spreads]).locate(point, effects_of(layout, point))

    def density(move):
        frame = Frame(quadratic, point[layout.spreads] + move[:n])
        place = frame.place(here.top + move[n:], here.units)
        return *frame.density(place, layout.evaluate(place.point)), place.point

    way = rng.normal(size=n + len(here.top))
    assert_allclose(density(0 * way)[2][:-1], point[:-1], atol=1e-8)
    assert_allclose(density(0 * way)[1] @ way, (density(1e-6 * way)[0] - density(-1e-6 * way)[0]) / 2e-6, rtol=1e-5)
