"""Results by group and the variation between groups, against closed forms, quadrature and simulation."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import exp1, expit, logit

import bayes_hmm as bh
from tests.support import quadrature as exact

LEAVE, SD, SLOPE = np.array([0.1, 0.25]), np.array([0.8, 0.4]), np.array([0.7, -0.5])
Z90 = stats.norm.ppf([0.1, 0.5, 0.9])
COMMON = {"initial": [0.5, 0.5], "y_mu": [1.0, 5.0]}


def moves(values):
    """From the values of the two moves (2, ...) to a matrix (2, 2, ...)."""
    values = np.asarray(values, dtype=float)
    return np.array([[0 * values[0], values[0]], [values[1], 0 * values[0]]])


MATRIX = moves(LEAVE) + np.diag(1 - LEAVE)


def people(n=6, rows=4):
    person, t = np.divmod(np.arange(n * rows), rows)
    return pd.DataFrame({"id": person, "t": t, "arm": person % 2, "site": np.where(person < n // 2, "n", "s"), "y": 1})


def effects(n):
    return np.random.default_rng(n).normal(size=(2, n))


def two_arms(kind="HMM", data=None):
    data = people() if data is None else data
    z, options = effects(data["id"].nunique()), {"sequence": "id", "time": "t"}
    if kind == "HSMM":
        model = bh.HSMM(2, {"y": bh.Poisson()}, dwell=bh.dwell.Poisson(mu="~ arm + (1 | id)"), **options)
        own = {"dwell_mu": 1 / LEAVE, "dwell_mu_coef": SLOPE[:, None], "dwell_mu_id_sd": SD, "dwell_mu_id_z": z}
        return model.fix(data, **COMMON, **own)
    name, matrix = ("transition", MATRIX) if kind == "HMM" else ("generator", moves(LEAVE))
    own = {"": matrix, "_coef": moves(SLOPE)[..., None], "_id_sd": moves(SD), "_id_z": moves(z)}
    model = getattr(bh, kind)(2, {"y": bh.Poisson()}, transitions="~ arm + (1 | id)", **options)
    return model.fix(data, **COMMON, **{name + key: value for key, value in own.items()})


MEAN = {
    "HMM": lambda shift: 1 / expit(logit(LEAVE) + shift),
    "CTHMM": lambda shift: 1 / (LEAVE * np.exp(shift)),
    "HSMM": lambda shift: 1 + np.exp(shift) / LEAVE,
}


@pytest.mark.parametrize("kind", MEAN)
def test_each_group_has_its_own_effects_and_covariates(kind):
    fit, arm = two_arms(kind), np.arange(6)[:, None] % 2
    found, expected = fit.by_group(), MEAN[kind](arm * SLOPE + effects(6).T * SD)
    assert_allclose(found.draws["dwell_mean"][0, 0], expected)
    assert_allclose(found.draws["stationary"][0, 0], expected / expected.sum(axis=1, keepdims=True))
    assert_allclose(found.typical["dwell_mean"][0, 0], (MEAN[kind](0) + MEAN[kind](SLOPE)) / 2)
    assert_allclose(found.table.loc["dwell_mean[1]", "estimate"].loc[range(6)], expected[:, 1])
    treated = fit.by_group("id", at={"arm": 1}, step=2.0)
    assert_allclose(treated.draws["dwell_mean"][0, 0], 2 * MEAN[kind](SLOPE + effects(6).T * SD))
    assert "arm at each one's own value" in repr(found)


@pytest.mark.parametrize("kind", MEAN)
def test_the_percentiles_of_two_states_have_a_closed_form(kind):
    fit, shifts = two_arms(kind), Z90[:, None] * SD
    expected = np.sort(MEAN[kind](SLOPE + shifts), axis=0).T
    found = fit.dwell_variation(at={"arm": 1})
    assert_allclose(found["dwell_mean"][0, 0], expected, rtol=1e-5)
    assert_allclose(found["dwell_ratio"][0, 0], expected[:, 2] / expected[:, 0], rtol=1e-5)
    both = np.sort(MEAN[kind](SLOPE + shifts) + MEAN[kind](shifts), axis=0).T / 2
    assert_allclose(fit.dwell_variation()["dwell_mean"][0, 0], both, rtol=1e-5)


def test_each_draw_has_its_own_percentiles():
    one = two_arms("CTHMM")
    posterior = one.posterior.isel(draw=[0] * 200).assign_coords(draw=np.arange(200))
    scale = 0.5 + posterior["draw"] / 200
    fit = one._with_groups({"posterior": posterior.assign(generator_id_sd=posterior["generator_id_sd"] * scale)})
    expected = np.exp(2 * Z90[2] * scale.values[:, None] * SD)
    assert_allclose(fit.dwell_variation()["dwell_ratio"][0], expected, rtol=1e-3)
    table = fit.by_group(ci_prob=0.5).table.loc["dwell_mean[0]"]
    means = np.exp(-(np.arange(6) % 2) * SLOPE[0] - scale.values[:, None] * SD[0] * effects(6)[0]) / LEAVE[0]
    assert_allclose(table[["median", "eti50_lb", "eti50_ub"]].T, np.quantile(means, [0.5, 0.25, 0.75], 0), rtol=0.01)


def nested(formula="~ (1 | site/id)", **more):
    data = people().assign(id=lambda d: d["id"] % 3)
    model = bh.CTHMM(2, {"y": bh.Poisson()}, sequence=["site", "id"], time="t", transitions=formula)
    own = more or {"generator_site_sd": moves([0.6, 0.3]), "generator_site_z": moves(effects(2))}
    own |= {"generator_site_id_sd": moves(SD), "generator_site_id_z": moves(effects(6))}
    return model.fix(data, **COMMON, generator=moves(LEAVE), **own)


def test_nested_groups_whose_ids_repeat():
    fit, site = nested(), effects(2).T * [0.6, 0.3]
    expected = MEAN["CTHMM"](np.repeat(site, 3, axis=0) + effects(6).T * SD)
    found = fit.by_group("id").draws["dwell_mean"][0, 0]
    assert list(found["by"].values[[0, 5]]) == ["n, 0", "s, 2"]
    assert_allclose(found, expected)
    assert_allclose(fit.by_group("site").draws["dwell_mean"][0, 0], expected.reshape(2, 3, 2).mean(axis=1))
    for by, sd in {"id": SD, "site": np.array([0.6, 0.3]), None: np.hypot(SD, [0.6, 0.3])}.items():
        assert_allclose(fit.dwell_variation(by)["dwell_ratio"][0, 0], np.exp(2 * Z90[2] * sd), rtol=0.02)
    south = fit.dwell_variation(at={"site": "s"})["dwell_mean"][0, 0]
    assert_allclose(south, MEAN["CTHMM"](site[1] - Z90[:, None] * SD).T, rtol=1e-5)


def test_groups_nested_in_a_covariate():
    fit = nested("~ site + (1 | site:id)", generator_coef=moves(SLOPE)[..., None])
    shifts = -Z90[:, None] * SD
    expected = (MEAN["CTHMM"](shifts) + MEAN["CTHMM"](shifts + SLOPE)).T / 2
    assert_allclose(fit.dwell_variation()["dwell_mean"][0, 0], expected, rtol=1e-5)


def test_correlated_slopes():
    data, slope_sd, r = people().assign(x=lambda d: d["id"] + d["t"] % 2), np.array([0.3, 0.5]), -0.6
    model = bh.CTHMM(2, {"y": bh.Poisson()}, sequence="id", time="t", transitions="~ (1 + x | id)")
    own = {"id_sd": moves(SD), "id_z": moves(effects(6)), "id_x_sd": moves(slope_sd), "id_x_z": moves(-effects(6) / 2)}
    own["id_corr"] = [[1, r], [r, 1]]
    fit = model.fix(data, **COMMON, generator=moves(LEAVE), **{f"generator_{k}": v for k, v in own.items()})
    x, z = (data["x"] - data["x"].mean()).to_numpy().reshape(6, 4, 1), effects(6).T[:, None]
    assert_allclose(fit.by_group().draws["dwell_mean"][0, 0], MEAN["CTHMM"](z * SD - x * z * slope_sd / 2).mean(1))
    sd = np.sqrt(SD**2 + (2 * slope_sd) ** 2 + 2 * r * SD * 2 * slope_sd)
    assert_allclose(
        fit.dwell_variation(at={"x": data["x"].mean() + 2})["dwell_ratio"][0, 0], np.exp(2 * Z90[2] * sd), rtol=0.02
    )


def test_a_cycle_against_a_product_of_matrices():
    data = people(rows=12).assign(hour=lambda d: d["t"] % 4)
    formula = "~ sin(2 * pi * hour / 4) + (1 | id)"
    model = bh.HMM(2, {"y": bh.Poisson()}, sequence="id", transitions=formula, clocks=["hour"])
    own = {"transition_coef": moves(SLOPE)[..., None], "transition_id_sd": moves(SD)}
    fit = model.fix(data, **COMMON, transition=MATRIX, transition_id_z=moves(effects(6)), **own)

    def means(z):
        """Time in each state, divided by the number of episodes that end there."""
        now, time, ends = np.full(z.shape, 0.5), 0, 0
        for step in range(400):
            out = now * expit(logit(LEAVE) + SLOPE * np.sin(np.pi * step / 2) + z * SD)
            time, ends = time + now * (step >= 396), ends + out * (step >= 396)
            now = now - out + out[:, ::-1]
        return time / ends

    assert_allclose(fit.by_group().draws["dwell_mean"][0, 0], means(effects(6).T), rtol=1e-6)
    expected = np.percentile(means(np.random.default_rng(0).normal(size=(40_000, 2))), [10, 50, 90], axis=0).T
    assert_allclose(fit.dwell_variation()["dwell_mean"][0, 0], expected, rtol=0.02)


def test_a_new_group_learns_from_its_rows():
    sd = np.array([1.0, 0.8])
    values = {"initial": exact.INITIAL, "transition": exact.TRANSITION, "y_mu": exact.CENTRES, "y_mu_id_sd": sd}
    known = pd.DataFrame({"id": "known", "y": [0.3, 2.0, 3.5]})
    fit = replace(exact.MODEL, priors=None).fix(known, **values, y_mu_id_z=[[0.5], [-1.0]])
    new = exact.people().query("id in ['p0', 'p3']")
    found = fit.by_group(data=pd.concat([new, known])).draws["y_mu"]
    assert_allclose(found.sel(by="known")[0, 0], exact.CENTRES + sd * [0.5, -1.0])
    for label, rows in new.groupby("id"):
        weights = exact.forward(rows["y"])[-1].sum(axis=-1) * np.outer(*exact.level_weights(exact.CENTRES, sd))
        margins = np.array([weights.sum(axis=1), weights.sum(axis=0)]) / weights.sum()
        mean = margins @ exact.LEVELS
        assert_allclose(found.sel(by=label).mean(("chain", "draw")), mean, atol=0.12)
        assert_allclose(found.sel(by=label).std(("chain", "draw")), (margins @ exact.LEVELS**2 - mean**2) ** 0.5, 0.2)


@pytest.mark.parametrize(("n", "labelled"), [(5, 5), (100, 100), (2000, 21)])
def test_the_forest_is_sorted_and_its_labels_do_not_overlap(n, labelled):
    found = two_arms(data=people(n, 2).assign(id=lambda d: d["id"].map("${:04}$".format))).by_group()
    figure = found.plot()
    figure.draw_without_rendering()
    for ax, state in zip(figure.axes, (0, 1), strict=True):
        means = found.table.loc[f"dwell_mean[{state}]", "estimate"].sort_values()
        assert_allclose(ax.lines[0].get_xdata(), means)
        assert_allclose(ax.lines[1].get_xdata(), found.typical["dwell_mean"].item(state))
        labels = ax.get_yticklabels()
        assert len(labels) == labelled
        assert labels[-1].get_text() == means.index[-1].replace("$", r"\$")
        gaps = np.diff([label.get_window_extent().y0 for label in labels]) * 72 / figure.dpi
        assert gaps.min() >= labels[0].get_fontsize()
    assert [ax.get_title("left") for ax in found.plot("transition").axes] == [
        "transition from 0 to 1",
        "transition from 1 to 0",
    ]
    plt.close("all")


def test_what_cannot_be_given_is_refused():
    fit = two_arms()
    plain = bh.HMM(2, {"y": bh.Poisson()}, sequence="id").fix(people(), **COMMON, transition=MATRIX)
    for call, message in [
        (lambda: fit.by_group("arm"), "use effects or contrast"),
        (lambda: fit.by_group(at={"id": 1}), "names the groups"),
        (plain.by_group, "no formula"),
        (plain.dwell_variation, "do not vary"),
        (lambda: fit.dwell_variation("arm"), "groups whose dwell times vary"),
        (lambda: nested().dwell_variation(at={"site": "w"}), "has not seen"),
        (lambda: nested().dwell_variation(at={"id": 1}), "must state all"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_rising_clock_starts_at_each_groups_own_age():
    """The Gompertz distribution's mean has a closed form."""
    data = people().assign(age=lambda d: 2.0 * d["id"] + d["t"])
    options = {"sequence": "id", "time": "t", "transitions": "~ age + (1 | id)"}
    own = {"generator_coef": moves([0.1, 0.1])[..., None], "generator_id_sd": moves(SD)}
    values = COMMON | own | {"generator": moves(LEAVE), "generator_id_z": moves(effects(6))}
    fit = bh.CTHMM(2, {"y": bh.Poisson()}, clocks=["age"], **options).fix(data, **values)

    def mean(shift):
        return np.exp(start := LEAVE * np.exp(shift) / 0.1) * exp1(start) / 0.1

    found = fit.by_group()
    assert_allclose(found.draws["dwell_mean"][0, 0], mean(0.2 * np.arange(6)[:, None] + effects(6).T * SD), rtol=1e-4)
    assert "stationary" not in found.draws
    expected = mean(0.5 - Z90[:, None] * SD).T
    assert_allclose(fit.dwell_variation(at={"age": 5})["dwell_mean"][0, 0], expected, rtol=1e-3)
    frozen = bh.CTHMM(2, {"y": bh.Poisson()}, **options).fix(data, **values)
    assert list(frozen.by_group().draws) == ["generator"]
    with pytest.raises(ValueError, match="would freeze 'age'"):
        frozen.dwell_variation()


def test_a_curve_for_each_group():
    """The groups are then many enough to stand for their population."""
    data = people(3000, 3).assign(x=np.random.default_rng(0).integers(7, size=9000))
    model = bh.CTHMM(2, {"y": bh.Poisson()}, sequence="id", time="t", transitions="~ s(x, df=5, by=id)")
    fit = model.sample_prior(data, draws=1, random_seed=1)
    each = fit.by_group(at={"x": 1}).draws["dwell_mean"][0, 0]
    expected = np.log(np.percentile(each, [10, 50, 90], axis=0).T)
    found = np.log(fit.dwell_variation(at={"x": 1})["dwell_mean"][0, 0])
    assert (abs(found - expected) < 0.05 * np.ptp(expected, axis=1, keepdims=True)).all()
