"""Saved fits: they come back whole, survive a failed write, run no code, and stay readable."""

import datetime
import json
import pickle
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayes_hmm as bh
from tests.support.files import SAVED, VALUES, edited, resealed
from tests.support.normal import QUIET, TWO, quietly, simulate
from tests.support.own_models import gaussian_model, switched_draws


def assert_same(loaded, fit, new):
    assert (type(loaded), loaded.method, repr(loaded)) == (type(fit), fit.method, repr(fit))
    assert repr(loaded.priors) == repr(fit.priors)
    xr.testing.assert_equal(loaded.posterior, fit.posterior)
    for call in (
        lambda f: f.smooth(draws=5),
        lambda f: f.viterbi(new, draws=5),
        lambda f: f.sample_paths(new, draws=5, random_seed=1),
    ):
        xr.testing.assert_equal(call(loaded), call(fit))
    pd.testing.assert_frame_equal(loaded.simulate(like=new, random_seed=1), fit.simulate(like=new, random_seed=1))


def round_trip(fit, folder, **options):
    fit.save(folder / "fit.nc")
    return bh.load(folder / "fit.nc", **options)


@pytest.fixture(scope="module")
def plain():
    return quietly(TWO, simulate([0, 3], 100), draws=50)


def test_every_way_to_a_fit(plain, tmp_path):
    data = simulate([0, 3], 100)
    estimate = TWO.fit_mle(data, random_seed=1)
    stepped = estimate.em(simulate([0, 3], 60, seed=2), steps=2)
    for fit in (plain, estimate, stepped, estimate.bootstrap(3, starts=1, **QUIET), TWO.sample_prior(data, draws=5)):
        assert_same(round_trip(fit, tmp_path), fit, simulate([0, 3], 30, seed=1))
    loaded = round_trip(plain, tmp_path)
    xr.testing.assert_equal(loaded.raw_posterior, plain.raw_posterior)
    pd.testing.assert_frame_equal(
        loaded.check_durations(random_seed=1).table, plain.check_durations(random_seed=1).table
    )
    assert az.summary(az.from_netcdf(tmp_path / "fit.nc")).shape[0] == 12
    assert_same(pickle.loads(pickle.dumps(plain)), plain, data)


def test_formulas_splines_and_odd_labels(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "when": np.tile(pd.date_range("2021-03-20", periods=30, tz="Europe/Madrid"), 2),
            "who": np.repeat(pd.to_datetime(["2020-01-01", "2020-06-01"]), 30),
            "pen": ["<b>é</b>", 7] * 30,
            "x": rng.normal(2000, 1, 60),
            "colour": pd.Categorical(rng.choice(["red", "blue"], 60), ["red", "never", "blue"]),
        },
        index=[f"r{i}" for i in range(60)],
    ).sample(frac=1, random_state=0)
    model = bh.HMM(
        ["a/1", "b 2"],
        {"colour": bh.Categorical()},
        sequence="who",
        time="when",
        transitions="~ s(x, df=5) + (1 | pen)",
    )
    fit = model.sample_prior(frame, draws=5, random_seed=1)
    loaded = round_trip(fit, tmp_path)
    assert_same(loaded, fit, frame.assign(x=frame["x"] + 1, pen="new"))
    ahead = {"future": {"x": [2000.0], "pen": [7]}, "random_seed": 1}
    xr.testing.assert_equal(loaded.forecast(**ahead), fit.forecast(**ahead))


def test_fixed_values_without_data(tmp_path):
    fit = bh.HMM(2, {"y": bh.Categorical()}).fix(
        initial=[1, 0], transition=np.full((2, 2), 0.5), y_p=[[0.2, 0.3, 0.5], [1, 0, 0]]
    )
    assert round_trip(fit, tmp_path).log_likelihood([2, 0]).item() == pytest.approx(np.log(0.5 * 0.6))


@pytest.mark.parametrize(
    "labels",
    [
        pd.cut([1, 1, 5, 5], [0, 2, 9]),
        pd.Categorical(pd.period_range("2020-01", periods=2, freq="M").repeat(2)),
        np.repeat([UUID(int=1), UUID(int=2)], 2),
        np.repeat([Decimal("1.5"), Decimal("2.5")], 2),
        np.repeat([datetime.time(8), datetime.time(9, 30)], 2),
    ],
)
def test_the_labels_that_pandas_and_databases_make(labels, tmp_path):
    fit = bh.HMM(2, {"y": bh.Normal()}, sequence="id").fix({"y": [0.0, 1, 3, 2], "id": labels}, **VALUES)
    xr.testing.assert_identical(round_trip(fit, tmp_path).log_likelihood(), fit.log_likelihood())


def test_labels_that_could_not_be_loaded_are_not_saved(tmp_path):
    fit = TWO.fix(pd.DataFrame({"y": [0.0, 1]}, [Fraction(1, 2), Fraction(1, 3)]), **VALUES)
    with pytest.raises(TypeError, match="Fraction cannot be saved"):
        fit.save(tmp_path / "fit.nc")
    assert list(tmp_path.iterdir()) == []


def test_sets_among_the_options(tmp_path):
    model = bh.HMM(2, {"y": bh.Normal()}, allowed={(0, 1), (1, 0)}, known="k", codes={"either": {0, 1}})
    loaded = round_trip(model.fix(**VALUES), tmp_path).model
    assert (sorted(loaded.allowed), loaded.codes) == ([(0, 1), (1, 0)], {"either": [0, 1]})


def test_a_loaded_fit_is_saved_whole(plain, tmp_path):
    statistics = plain._groups["sample_stats"].assign_attrs(interrupted=1)
    stopped = plain._with_groups(plain._groups | {"sample_stats": statistics})
    assert "interrupted" in round_trip(round_trip(stopped, tmp_path), tmp_path).diagnose().kinds


def test_own_code_is_handed_back(tmp_path):
    data = simulate([0, 3], 50)
    custom = bh.HMM(2, {"y": bh.Normal()}, priors={"y_mu": pm.Logistic.dist(0, 3)})
    own = gaussian_model(np.linspace(-5, 5, 300))
    fits = [custom.sample_prior(data, draws=3), bh.from_pymc(own, switched_draws(own, [[1, 2, 0], [0, 1, 2]]))]
    for fit in fits:
        with pytest.raises(ValueError, match=r"your own code.*model="):
            round_trip(fit, tmp_path)
        with pytest.raises(ValueError, match="not the model"):
            round_trip(fit, tmp_path, model=TWO)
        assert_same(round_trip(fit, tmp_path, model=fit.model), fit, data[["y"]])


def test_a_failed_write_leaves_the_earlier_file(plain, tmp_path, monkeypatch):
    plain.save(path := tmp_path / "fit.nc")
    before = path.read_bytes()

    def full_disk(self, content):
        with self.open("wb") as file:
            file.write(content[:100])
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        plain.permute([1, 0]).save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_files_that_cannot_be_read_say_why(plain, tmp_path):
    plain.save(path := tmp_path / "fit.nc")
    (tmp_path / "cut.nc").write_bytes(path.read_bytes()[:-2000])
    (tmp_path / "text.nc").write_text("year,count\n")
    plain.idata.to_netcdf(tmp_path / "foreign.nc")
    edited(path, bayes_hmm_format=lambda _: 99)
    for name, message in {
        "cut": "truncated",
        "text": "another kind",
        "foreign": "not written by",
        "fit": "Upgrade",
    }.items():
        with pytest.raises(ValueError, match=message):
            bh.load(tmp_path / f"{name}.nc")


def test_a_stored_formula_cannot_run_code(plain, tmp_path):
    def with_formula(text):
        record = json.loads(text)
        record["model"]["HMM"]["dict"].append(["transitions", f"~ I(open({str(tmp_path / 'ran')!r}, 'w'))"])
        return json.dumps(record)

    plain.save(path := tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="Cannot use the formula"):
        bh.load(resealed(edited(path, bayes_hmm_fit=with_formula)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.parametrize("kind", ["hmm", "hsmm", "cthmm"])
def test_files_of_each_format_stay_readable(kind, number):
    """These files are never regenerated. The values beside them were computed when they were written."""
    expected = json.loads((SAVED / "format-1.json").read_text())[kind]
    fit = bh.load(SAVED / f"format-{number}-{kind}.nc")
    assert (type(fit.model).__name__.lower(), list(fit.posterior)) == (kind, expected["variables"])
    np.testing.assert_allclose(fit.log_likelihood().mean(), expected["log_likelihood"], rtol=1e-6)
    np.testing.assert_allclose(fit.smooth().sum("obs"), expected["occupancy"], rtol=1e-5)
    np.testing.assert_array_equal(fit.permutations[0, 0], expected["first_permutation"])


MORE = json.loads((SAVED / "format-1-more.json").read_text())


def assert_as_written(fit, name):
    np.testing.assert_allclose(fit.log_likelihood().values.ravel()[:6], MORE[name]["log_likelihood"], rtol=1e-9)


@pytest.mark.parametrize("name", ["formulas", "wide"])
def test_format_1_keeps_covariates_that_a_new_fit_would_refuse(name, tmp_path):
    """Weights with a unit, one level, x**2, added conditions, braces, a group in an interaction, and 1,053 terms."""
    fit = bh.load(SAVED / f"format-1-{name}.nc")
    for loaded in (fit, round_trip(fit, tmp_path)):
        assert_as_written(loaded, name)
        terms = [term for dim, labels in loaded._bound.coords.items() if dim.endswith("_term") for term in labels]
        assert terms[:40] == MORE[name]["terms"]
    with pytest.raises(ValueError, match=r"I\(x\*\*2\)|the limit is 1,000"):
        fit.model.describe(fit._fitted.records.frame)


@pytest.mark.parametrize(
    ("name", "written"),
    [("wild", [-262.85275255834443, -262.2475472381754]), ("lax", [-16.31666487944542, -20.214773745572817])],
)
def test_format_1_keeps_its_centres_and_the_options_that_a_new_model_would_refuse(name, written, tmp_path):
    """One has wild values in a lag and a covariate. The other has a law for an absorbing state, among much else."""
    fit = bh.load(SAVED / f"format-1-{name}.nc")
    for loaded in (fit, round_trip(fit, tmp_path)):
        np.testing.assert_allclose(loaded.log_likelihood().values.ravel(), written, rtol=1e-7)


def test_a_prior_keeps_any_numbers_that_its_family_takes(tmp_path):
    model = bh.HMM(2, {"y": bh.Normal()}, priors={"y_mu": bh.Prior("Normal", {"mu": 0, "tau": 4})})
    loaded = round_trip(model.sample_prior(simulate([0, 3], 20), draws=2), tmp_path)
    assert loaded.priors["y_mu"].numbers == {"mu": 0, "tau": 4}


def test_format_1_gives_back_added_groups_and_arviz_names():
    assert bh.load(SAVED / "format-1-formulas.nc").idata["notes"]["score"].sel(rater="bo") == 2.5
    stored, fit = az.from_netcdf(SAVED / "format-1-modes.nc"), bh.load(SAVED / "format-1-modes.nc")
    for old, new in {"logp": "lp", "depth": "tree_depth", "maxdepth_reached": "reached_max_treedepth"}.items():
        np.testing.assert_array_equal(fit.idata["sample_stats"][new], stored["sample_stats"][old])
        np.testing.assert_array_equal(fit.mode(1).idata["sample_stats"][new], stored["mode_sample_stats"][old][1])
    xr.testing.assert_allclose(fit.idata["log_likelihood"]["log_likelihood"], fit.log_likelihood())


def with_laplace(scale=1.0, **options):
    def laplace(mu):
        return pm.Laplace.dist(mu, scale)

    return bh.HMM(2, {"y": bh.Custom(laplace, {"mu": "location"})}, **options)


def written_by_hand(gap=3.0, spread=1.0, shift=0.0, potential=False, shape=()):
    with pm.Model() as model:
        mu = pm.Normal("a", shape=shape) + np.array([0, gap])
        y = np.sin(np.arange(30)) * 2 + 1 + shift * (np.arange(30) == 7)
        emission = pm.Normal.dist(mu, pm.HalfNormal("s", spread))
        bh.HiddenMarkov("y", [0.5, 0.5], VALUES["transition"], emission, observed=y)
        if potential:
            pm.Potential("pull", -(mu**2).sum())
    return model


@pytest.mark.filterwarnings("ignore::bayes_hmm.FitWarning")
@pytest.mark.parametrize("number", [1, 2])
def test_only_the_saved_model_is_taken_back(number):
    own, custom = (SAVED / f"format-{number}-{name}.nc" for name in ("pymc", "custom"))
    assert_as_written(bh.load(own, model=written_by_hand()), "pymc")
    assert_as_written(bh.load(custom, model=with_laplace(sequence="id")), "custom")
    changes = [{"gap": 2.9}, {"spread": 2.0}, {"shift": 1e-3}, {"potential": True}, {"shape": 2}]
    wrong = [(own, written_by_hand(**change)) for change in changes]
    wrong += [(own, TWO), (custom, written_by_hand()), (custom, with_laplace(1.1, sequence="id"))]
    for path, model in wrong:
        with pytest.raises(ValueError, match="not the model"):
            bh.load(path, model=model)


def with_prior(scale):
    return bh.HMM(2, {"y": bh.Normal()}, priors={"y_mu": pm.Logistic.dist([0, 1], scale)})


def with_dwell(size):
    law = bh.dwell.Custom(lambda mu: pm.NegativeBinomial.dist(mu=mu, alpha=size), {"mu": pm.LogNormal.dist(1, 1)})
    return bh.HSMM(2, {"y": bh.Normal()}, dwell=law)


def with_counts(size):
    family = bh.Custom(lambda mu: pm.NegativeBinomial.dist(mu=mu, alpha=size), {"mu": "size"}, "count")
    return bh.HMM(2, {"y": bh.ZeroInflated(family)})


@pytest.mark.parametrize(
    ("make", "values"),
    [
        (with_prior, VALUES),
        (with_laplace, {name: v for name, v in VALUES.items() if name != "y_sigma"}),
        (with_dwell, {"initial": [0.5, 0.5], "y_mu": [0, 3], "y_sigma": 1, "dwell_mu": 3}),
        (with_counts, {"initial": [0.5, 0.5], "transition": VALUES["transition"], "y_mu": 2, "y_psi": 0.5}),
    ],
)
def test_own_code_is_told_apart_without_data(make, values, tmp_path):
    fit = make(2.0).fix(**values)
    xr.testing.assert_equal(round_trip(fit, tmp_path, model=make(2.0)).posterior, fit.posterior)
    with pytest.raises(ValueError, match="not the model"):
        round_trip(fit, tmp_path, model=make(2.01))


def test_an_estimate_takes_back_the_model_that_it_was_made_from(tmp_path):
    fit = with_prior(1).fit_mle(simulate([0, 3], 100), random_seed=1)
    xr.testing.assert_equal(round_trip(fit, tmp_path, model=with_prior(1)).posterior, fit.posterior)


@pytest.mark.filterwarnings("ignore::bayes_hmm.FitWarning")
def test_a_model_is_saved_as_it_was_fitted_whatever_its_owner_did_since(tmp_path):
    def model(x):
        with pm.Model() as made:
            mu = pm.Normal("a") * pm.Data("x", x)[:, None] + np.array([0, 3])
            bh.HiddenMarkov("y", [0.5, 0.5], VALUES["transition"], pm.Normal.dist(mu, 1), observed=np.arange(9.0))
        return made

    x, draws = np.cos(np.arange(9)), xr.Dataset({"a": (("chain", "draw"), np.zeros((1, 3)))})
    fit = bh.from_pymc(model(x), xr.DataTree.from_dict({"posterior": draws}))
    with fit.model:
        pm.set_data({"x": -x})
        pm.Normal("later")
    xr.testing.assert_equal(round_trip(fit, tmp_path, model=model(x)).log_likelihood(), fit.log_likelihood())
    with pytest.raises(ValueError, match="differ in the data 'x'"):
        round_trip(fit, tmp_path, model=model(-x))


def test_what_a_user_adds_to_idata_comes_back(plain, tmp_path):
    fit = plain._with_groups(plain._groups)
    days = pd.date_range("2024-03-30", periods=2, tz="Europe/Oslo")
    notes = xr.Dataset({"rain": ("day", [0.5, 2], {"sources": ["a", "b"]})}, {"day": days}, {"checked": True})
    fit.idata["notes"], fit.idata["version"], fit.idata.attrs["author"] = notes, xr.DataArray(3), "the lab"
    fit.idata["pooled"] = fit.posterior[["y_mu"]].stack(sample=("chain", "draw"))
    fit.idata["posterior"]["gap"] = fit.posterior["y_mu"].max("state") - fit.posterior["y_mu"].min("state")
    fit.idata["observed_data"]["twice"] = 2 * fit.idata["observed_data"]["y"]
    loaded = round_trip(round_trip(fit, tmp_path), tmp_path)
    xr.testing.assert_equal(loaded.idata, fit.idata)
    assert (loaded.idata["notes"].attrs, loaded.idata["notes"]["rain"].attrs) == (notes.attrs, notes["rain"].attrs)
    xr.testing.assert_equal(loaded.posterior, plain.posterior)
    assert loaded.idata.attrs == {"author": "the lab"}
    assert "gap" in az.from_netcdf(tmp_path / "fit.nc")["posterior"]

    loaded.idata["sites"] = pd.DataFrame({"site": pd.Categorical(["a"])}).to_xarray()
    with pytest.raises(ValueError, match=r"'site'.*cannot be saved"):
        loaded.save(tmp_path / "fit.nc")
    fit.idata["posterior"] = fit.idata["posterior"].to_dataset().isel(draw=slice(5))
    with pytest.raises(ValueError, match=r"\['gap'\] cannot be saved"):
        fit.save(tmp_path / "fit.nc")


def test_a_path_that_is_no_file_is_refused(plain, tmp_path):
    for call in (plain.save, bh.load):
        with pytest.raises(TypeError, match="path must be"):
            call(3)
        with pytest.raises(FileNotFoundError, match=r"absent.fit\.nc"):
            call(tmp_path / "absent" / "fit.nc")
