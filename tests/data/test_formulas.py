"""Formulas as a user meets them, and their effects as people read them."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayes_hmm as bh
from tests.support.conformance import CASES

ELK = bh.HMM(2, {"step_km": bh.Hurdle(bh.Gamma()), "angle": bh.VonMises()}, sequence="id", transitions="~ water")


def elk_parameters(peer):
    leave, slope = special.expit(peer["switch_intercept"]), peer["switch_slope"]
    return {
        "initial": peer["initial"],
        "step_km_mu": peer["step_mean"],
        "step_km_sigma": peer["step_sd"],
        "step_km_psi": 1 - np.array(peer["zero_mass"]),
        "angle_mu": peer["angle_mean"],
        "angle_kappa": peer["angle_kappa"],
        "transition": [[1 - leave[0], leave[0]], [leave[1], 1 - leave[1]]],
        "transition_coef": [[0, slope[0]], [slope[1], 0]],
    }


@pytest.fixture(scope="module")
def elk(reference):
    frame, spec = reference("elk")
    return frame.assign(water=frame.groupby("id").dist_water_z.shift(-1)), spec["models"]["two_state"]


@pytest.mark.parametrize("point", ["fixed", "mle"])
def test_elk_likelihood_and_path_are_the_peers(elk, point):
    frame, peer = elk[0], elk[1][point]
    fit = ELK.fix(**elk_parameters(peer["params"]))
    assert fit.log_likelihood(frame).sum() == pytest.approx(peer["loglik"], abs=1e-8)
    assert "".join(map(str, fit.viterbi(frame).values + 1)) == peer["viterbi_path"]


def test_elk_maximum_is_the_peers(elk):
    frame, peer = elk[0], elk[1]["mle"]
    fit = ELK.fit_mle(frame, random_seed=0)
    assert fit.log_likelihood().sum() == pytest.approx(peer["loglik"], abs=1e-3)
    for name, value in elk_parameters(peer["params"]).items():
        np.testing.assert_allclose(fit.posterior[name].squeeze(), value, atol=1e-3, err_msg=name)


@pytest.fixture(scope="module")
def walk():
    """A fit of the elk model to simulated steps."""
    peer = dict(initial=[0.5, 0.5], step_mean=[0.4, 3], step_sd=[0.3, 2], zero_mass=[0.1, 0.05], angle_mean=[np.pi, 0])
    peer |= dict(angle_kappa=[1, 2], switch_intercept=[-2, -1], switch_slope=[-0.5, 1])
    design = pd.DataFrame({"id": np.arange(600) // 100, "water": np.random.default_rng(0).normal(size=600)})
    frame = ELK.fix(**elk_parameters(peer)).simulate(like=design, random_seed=0)
    return ELK.fit(frame, draws=500, tune=200, random_seed=0, progressbar=False), frame


def test_a_direction_at_pi_has_one_mode_and_a_short_interval(walk):
    fit, _ = walk
    row = fit.summary().loc["angle_mu[0]"]
    assert len(fit.modes) == 1
    assert abs(row["median"]) == pytest.approx(np.pi, abs=0.25)
    assert row["eti89_ub"] - row["eti89_lb"] < 0.4 and row["r_hat"] < 1.02


def test_a_covariates_units_and_zero_change_nothing_else(walk):
    frame = walk[1]
    moved = frame.assign(water=1e9 + 1e6 * frame.water)
    plain, other = (ELK.fit_mle(data, random_seed=0) for data in (frame, moved))
    np.testing.assert_allclose(1e6 * other.posterior.transition_coef, plain.posterior.transition_coef, atol=1e-3)
    np.testing.assert_allclose(other.smooth(), plain.smooth(), atol=1e-3)
    first, second = (ELK._target(data) for data in (frame, moved))
    points = first.unconstrain(plain._draws()[0]) + np.random.default_rng(0).normal(size=(3, first.size))
    units = np.concatenate([np.full(p.size, 1e-6 if p.name == "transition_coef" else 1) for p in first.bound.free])
    heights = [first.density()(x)[0] for x in points], [second.density()(x * units)[0] for x in points]
    np.testing.assert_allclose(np.diff(heights[0]), np.diff(heights[1]), atol=1e-6, equal_nan=False)


def test_effects_follow_from_the_coefficients(walk):
    fit, frame = walk
    effects = fit.effects("water", draws=None)
    water = effects.draws["at"].values
    assert (water[0], water[-1]) == (frame.water.min(), frame.water.max())
    intercept, slope = fit.posterior.transition.values, fit.posterior.transition_coef.values[..., 0]
    leave = [
        special.expit(special.logit(intercept[..., i, 1 - i, None]) + slope[..., i, 1 - i, None] * water)
        for i in (0, 1)
    ]
    np.testing.assert_allclose(effects.draws.transition[..., 0, 1], leave[0])
    np.testing.assert_allclose(effects.draws.dwell_mean[..., 1], 1 / leave[1])
    np.testing.assert_allclose(effects.draws.stationary[..., 0], leave[1] / (leave[0] + leave[1]))
    row = effects.table.loc[("transition[0, 1]", water[3])]
    np.testing.assert_allclose(row, np.quantile(leave[0][..., 3], [0.5, 0.055, 0.945]), rtol=0.01)
    ratio = fit.odds_ratios().loc[("water", 1, 0), "median"]
    assert ratio == pytest.approx(np.exp(np.median(slope[..., 1, 0])), rel=0.01)
    figure = effects.plot()
    assert [ax.get_title("left") for ax in figure.axes][2:] == ["mean dwell", "long-run share"]
    np.testing.assert_allclose(figure.axes[0].lines[1].get_ydata(), np.median(leave[0], axis=(0, 1)), rtol=0.01)
    plt.close(figure)


def test_effects_on_an_intercept_are_those_at_lags_of_zero():
    case = CASES["amounts"]
    target = case.model._target(case.simulate())
    [series] = [stream for stream in target.bound.streams if stream.column == "series"]
    values = target.constrain(np.random.default_rng(0).normal(size=(1, 2, target.size)))
    at_zero = series.at("mu", values, pd.DataFrame({"x": [0.0]}))[..., 0]
    np.testing.assert_allclose(at_zero, series.derived(values)["series_mu"][1])


def test_effects_hold_the_other_covariates_where_they_are_told():
    fit = CASES["illness"].fixed()
    effects = fit.effects("kind", at={"x": 2.0})
    assert set(effects.draws) == {"generator", "dwell_mean", "stationary", "initial", "sign_p"}
    table = effects.table["estimate"]
    assert table["sign_p[well]", "b"] == pytest.approx(special.expit(special.logit(0.3) + 2 * 1 + 0.5 - 2 * 1))
    assert table["generator[well, ill]", "b"] == pytest.approx(0.2 * np.exp(0.7))
    assert set(fit.effects("x", [0, 1], {"kind": "a"}).draws) == {"sign_p"}
    plt.close(effects.plot())
    for arguments, message in [
        (("kind",), "state their values"),
        (("age",), "none of"),
        (("x", None, {"kind": "a"}), "give"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.effects(*arguments)


def test_dwell_survival_is_the_product_along_the_path(walk):
    water = np.array([0.0, 2.0, -1.0, 0.5])
    stay = walk[0].dynamics(at={"water": water}, draws=8).values[..., 1, 1]
    survival = walk[0].dwell_survival({"water": water}, draws=8).sel(state=1)
    assert (survival.sel(duration=1) == 1).all()
    np.testing.assert_allclose(survival[..., 1:], stay.cumprod(axis=-1)[..., :-1])

    kinds = np.array(list("abbab"))
    laws = stats.nbinom(2, 2 / (2 + 3 * np.exp(0.7 * (kinds == "b"))))
    survival = CASES["bouts"].fixed().dwell_survival({"kind": kinds}).squeeze().sel(state=0)
    np.testing.assert_allclose(survival[1:], (laws.sf(np.arange(5)) / laws.sf(np.arange(5) - 1)).cumprod()[:-1])

    survival = CASES["illness"].fixed().dwell_survival({"t": [4.5, 2, 3], "kind": list("aab")}).squeeze()
    later = 0.2 * np.exp(0.7) + 0.02 * np.exp(0.3)
    assert survival.duration.values.tolist() == [0, 1, 2.5]
    np.testing.assert_allclose(survival.sel(state="well"), np.exp(-np.cumsum([0, 0.22, 1.5 * later])))


@pytest.mark.parametrize("name", ["curves", "movement", "illness"])
def test_new_data_get_the_same_basis_and_levels(name):
    fit, frame = CASES[name].fixed(), CASES[name].simulate()
    alone = fit.log_likelihood(frame[frame.id == 1]).item()
    assert alone == pytest.approx(fit.log_likelihood(frame).sel(sequence=1).item(), rel=1e-12)


def test_a_cyclic_spline_wraps():
    leave = CASES["amounts"].fixed().dynamics(at={"hour": [0, 24, 23.999, -3, 21, 45, 12]}).values[0, 0, :, 0, 1]
    np.testing.assert_allclose(leave[[1, 3, 5]], leave[[0, 4, 4]])
    assert leave[2] == pytest.approx(leave[0], rel=1e-3) and leave[6] != pytest.approx(leave[0], rel=0.05)


def test_a_new_group_is_drawn_from_the_population():
    fit = CASES["movement"].fixed()
    frame = CASES["movement"].simulate().head(500)
    observed = fit._data(frame.assign(x=0.0, herd=100 + np.arange(500)))
    chain = fit._bound.evaluate(fit._draws()[0], observed)[0]
    effects = np.log(chain.transition[:, 0, 1] / chain.transition[:, 0, 0]) - np.log(0.1 / 0.8)
    assert stats.kstest(effects, stats.norm(0, 0.5).cdf).pvalue > 0.001


def test_an_unseen_category_is_an_error():
    frame = CASES["illness"].simulate()
    with pytest.raises(bh.DataError, match=r"'kind'.*'c' is not one of"):
        CASES["illness"].fixed().log_likelihood(frame.assign(kind="c"))


def test_effects_can_be_limited_to_some_moves_and_tied_between_them():
    model = bh.HMM(3, {"y": bh.Normal()}, transitions={((0, 1), (2, 1)): "~ x", (1, 0): "~ z"})
    rng = np.random.default_rng(0)
    target = model._target(pd.DataFrame(rng.normal(size=(50, 3)), columns=list("xyz")))
    coef = target.constrain(rng.normal(size=target.size))["transition_coef"]
    assert np.argwhere(coef).tolist() == [[0, 1, 0], [1, 0, 1], [2, 1, 0]]
    assert coef[0, 1, 0] == coef[2, 1, 0]


@pytest.mark.parametrize(
    "formula",
    [
        "~ print(1)",
        "~ I(x.real)",
        "~ {__import__('math')}",
        "~ I([v for v in x])",
        "~ I(lambda: 1)",
        "y ~ x",
        "~ 0 + x",
    ],
)
def test_code_in_a_formula_is_refused(formula):
    with pytest.raises(ValueError, match="Cannot use the formula"):
        bh.HMM(2, {"y": bh.Normal()}, transitions=formula)


def test_a_shifted_copy_of_an_observed_column_is_not_held_fixed_in_checks():
    y, other = np.random.default_rng(0).normal(size=(2, 201))
    data = pd.DataFrame({"y": y[1:], "x": y[:-1]})
    known = {"y_mu": [0, 1], "y_mu_coef": [0.5, 0.5], "y_sigma": 1, "initial": [1, 0], "transition": [[0.5] * 2] * 2}
    fit = bh.HMM(2, {"y": bh.Normal(mu="~ x")}).fix(data, **known)
    for check in (fit.check_durations, fit.check_observations):
        with pytest.raises(bh.DataError, match="'x' is made from the observations"):
            check(draws=20)
        assert check(data.assign(x=other[1:]), draws=20).n_replicates == 20


def test_a_move_that_its_own_rows_value_drives_is_not_checked_unless_declared_exogenous():
    y = np.random.default_rng(0).normal(size=300)
    data = pd.DataFrame({"y": y, "x": np.abs(y)})

    def check(**options):
        model = bh.HMM(2, {"y": bh.Normal()}, transitions="~ x", **options)
        return model.sample_prior(data, draws=2, random_seed=0).check_observations(draws=20)

    with pytest.raises(bh.DataError, match=r"exogenous=\['x'\]"):
        check()
    assert check(exogenous=["x"]).n_replicates == 20
    with pytest.raises(ValueError, match="exogenous must be a list from the covariates"):
        check(exogenous=["z"])


def test_a_missing_covariate_is_told_from_one_that_is_given_on_some_rows():
    data = pd.DataFrame({"id": np.repeat(range(9), 3), "x": np.repeat(np.arange(9.0), 3), "y": range(27)})
    model = bh.HMM(2, {"y": bh.Normal()}, sequence="id", transitions="~ x")
    with pytest.raises(bh.DataError, match=r"'x' is missing for 2 of the 9 sequences \(1, 4\).*bh\.pool"):
        model.describe(data.assign(x=data["x"].mask(data["id"].isin([1, 4]))))
    with pytest.raises(bh.DataError, match=r"'x' is missing at row 1 \(sequence 0\).*only some rows"):
        model.describe(data.assign(x=data["x"].where(data.index % 3 == 0)))
