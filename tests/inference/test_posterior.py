"""The whole fit: search, modes, relabelling, priors and diagnosis."""

import _thread
import itertools
import signal
import threading

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import bayes_hmm as bh
from bayes_hmm._backend import density
from bayes_hmm._backend.compiled import evaluate, sampler
from bayes_hmm.inference import modes
from bayes_hmm.inference.atlas.sampler import Sampler
from bayes_hmm.inference.search.rounds import search
from tests.support.normal import QUIET, SAMPLES, THREE, TWO, quietly, simulate


@pytest.fixture(scope="module")
def quakes():
    return bh.HMM(3, {"count": bh.Poisson()}).fit(bh.datasets.earthquakes(), **QUIET)


def test_the_earthquake_posterior(quakes):
    assert quakes.diagnose().ok
    assert dict(quakes.posterior["count_mu"].sizes) == {"chain": 4, "draw": 1000, "state": 3}
    assert_allclose(quakes.posterior["count_mu"].median(SAMPLES), [13.13, 19.71, 29.71], atol=0.4)  # the maximum
    stay = np.diagonal(quakes.posterior["transition"].values, axis1=2, axis2=3)
    assert_allclose(quakes.posterior["dwell_mean"], 1 / (1 - stay))
    assert "log_likelihood" not in quakes.idata.children
    row = quakes.summary().loc["dwell_mean[0]"]
    assert row["eti89_ub"] - row["median"] > 2 * (row["median"] - row["eti89_lb"])
    assert np.isnan(row["mean"])
    assert row["r_hat"] == pytest.approx(az.rhat(quakes.idata)["dwell_mean"].values[0])


def test_a_seed_repeats_and_another_gives_the_same_labels(quakes):
    again, other = (quietly(quakes.model, bh.datasets.earthquakes(), random_seed=seed) for seed in (1, 2))
    xr.testing.assert_identical(again.posterior, quakes.posterior)
    assert not other.posterior.equals(quakes.posterior)
    assert_allclose(other.smooth(), quakes.smooth(), atol=0.04)


def test_a_search_in_threads_repeats():
    target = THREE._target(simulate([0, 2, 4], 5000))
    first, second = (search(target, 40, np.random.default_rng(1), race=False, shown=False) for _ in range(2))
    assert target.is_heavy
    np.testing.assert_array_equal([peak.x for peak in first], [peak.x for peak in second])


def test_raw_draws_have_the_same_likelihood(quakes):
    raw = bh.Fit(quakes.model, quakes._bound, quakes._fitted, {"posterior": quakes.raw_posterior}, "fixed")
    assert_allclose(raw.log_likelihood(), quakes.log_likelihood())
    chosen = np.take_along_axis(quakes.raw_posterior["count_mu"].values, quakes.permutations.values, axis=-1)
    assert_allclose(chosen, quakes.posterior["count_mu"])


def test_known_states_give_the_conjugate_posterior():
    states = simulate([0, 1, 2], 60, stay=0.7)["hidden_state"].to_numpy()
    a = np.array([[3.0, 1, 1], [1, 2, 1], [2, 1, 4]])
    fit = quietly(bh.HMM(3, known="s", priors={"transition": pm.Dirichlet.dist(a)}), {"s": states})
    np.add.at(a, (states[:-1], states[1:]), 1)
    exact = stats.beta(a, a.sum(axis=1, keepdims=True) - a)
    assert_allclose(fit.posterior["transition"].mean(SAMPLES), exact.mean(), atol=0.008)
    assert_allclose(fit.posterior["transition"].std(SAMPLES), exact.std(), rtol=0.08)


def test_the_default_prior_does_not_fight_a_long_dwell():
    # One exit in 5,000 steps from each of four states: the chance to leave is Beta(1 + 0.5, stays + 1).
    fit = quietly(bh.HMM(4, known="s"), {"s": np.repeat([0, 1, 2, 3, 0], [2500, 5000, 5000, 5000, 2500])})
    assert_allclose(fit.posterior["dwell_mean"].median(SAMPLES), 1 / stats.beta(1.5, 5000).median(), rtol=0.1)


def test_the_built_model_has_the_same_density_and_prior_draws():
    data = simulate([0, 3], 50)
    model, target = TWO.build(data), TWO._target(data)
    x = np.random.default_rng(0).normal(size=target.size)
    pieces = np.split(x, np.cumsum([p.size for p in target.bound.free])[:-1])
    logp = model.compile_logp(mode="FAST_COMPILE")(dict(zip([v.name for v in model.value_vars], pieces, strict=True)))
    assert target.density()(x)[0] == pytest.approx(logp)
    draw, rng = sampler([], [model["transition"]]), np.random.default_rng(0)
    assert stats.kstest([draw(rng)[0][0, 1] for _ in range(500)], stats.beta(0.5, 1).cdf).pvalue > 0.01
    assert_allclose(evaluate(model["y_values"]), data["y"])


def test_draws_of_the_built_model_become_a_fit():
    data = simulate([0, 3], 200)
    fit = quietly(TWO, data, draws=100)
    swapped = xr.concat([fit.posterior, bh.relabel.permute(fit.posterior, [1, 0])], "chain").assign_coords(
        chain=range(8)
    )
    again = bh.from_pymc(TWO.build(data), xr.DataTree.from_dict({"posterior": swapped}))
    assert_allclose(again.posterior["transition"], np.tile(fit.posterior["transition"], (2, 1, 1, 1)))


def test_new_data_and_new_priors_compile_nothing(monkeypatch):
    first = quietly(TWO, simulate([0, 3], 100), draws=50)
    monkeypatch.setattr(density.Density, "__init__", None)
    data = simulate([100, 130], 333, sigma=5)
    assert_allclose(quietly(TWO, data, draws=200).posterior["y_mu"].median(SAMPLES), [100, 130], atol=1.5)
    again = quietly(bh.HMM(2, {"y": bh.Normal()}, priors=first.priors), simulate([0, 3], 100), draws=50)
    xr.testing.assert_identical(again.posterior, first.posterior)


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e12, 0), (1, 1e7)])
def test_units_change_nothing_else(scale, shift):
    data = simulate([0, 2], 300)
    plain, moved = quietly(TWO, data), quietly(TWO, data.assign(y=data["y"] * scale + shift))
    assert moved.diagnose().ok
    assert_allclose(
        (moved.posterior["y_mu"].mean(SAMPLES) - shift) / scale, plain.posterior["y_mu"].mean(SAMPLES), atol=0.01
    )
    assert_allclose(moved.smooth(), plain.smooth(), atol=0.01)


def test_very_different_spreads_are_not_pulled_together():
    fit = quietly(TWO, simulate([0, 1000], 400, sigma=[1e-3, 10]), draws=300)
    assert_allclose(fit.posterior["y_sigma"].median(SAMPLES), [1e-3, 10], rtol=0.15)


def symmetry_of(data, **options):
    target = bh.HMM(3, {"y": bh.Normal()}, **options)._target(data)
    return target.symmetry(target.start({}))


def test_only_symmetries_of_the_posterior_are_used():
    data = simulate([0, 3, 6], 40).assign(state=[1] + [None] * 39)
    assert symmetry_of(data).size == 6
    cyclic = symmetry_of(data, allowed=[(0, 1), (1, 2), (2, 0)])
    assert (cyclic.size, cyclic.contains([1, 2, 0])) == (3, True)
    assert symmetry_of(data, known="state").classes == ((0, 2), (1,))
    assert symmetry_of(data, initial=[0.2, 0.2, 0.6]).classes == ((0, 1), (2,))
    assert symmetry_of(data, priors={"y_mu": pm.Normal.dist([0, 5, 5], 3)}).classes == ((0,), (1, 2))


def test_a_cycle_is_found_in_either_direction():
    model = bh.HMM(3, {"y": bh.Normal()}, allowed=[(0, 1), (1, 2), (2, 0)])
    transition = 0.9 * np.eye(3) + 0.1 * np.roll(np.eye(3), 1, axis=1)
    for means in ([0, 3, 6], [0, 6, 3]):
        data = model.fix(initial=[1, 0, 0], transition=transition, y_mu=means, y_sigma=1).simulate(600, random_seed=1)
        fit = quietly(model, data, draws=200)
        assert_allclose(fit.posterior["y_mu"].median(SAMPLES), means, atol=0.3)
        assert (fit.posterior["transition"].values[..., transition == 0] == 0).all()


def test_order_by_puts_names_on_the_right_states():
    model = bh.HMM(["wild", "calm"], {"y": bh.Normal()}, order_by="-y_sigma")
    fit = model.fit_mle(simulate([0, 3], 400, sigma=[0.5, 2]), random_seed=1)
    assert fit.posterior["y_sigma"].sel(state="wild").item() == pytest.approx(2, rel=0.15)
    assert "falling y_sigma" in repr(fit)


@pytest.mark.parametrize("by_nuts", [False, True])
def test_distinct_modes_are_weighted_by_mass_and_not_by_chains(monkeypatch, by_nuts):
    if by_nuts:
        monkeypatch.setattr(modes, "_MOST_ON_AN_ATLAS", 0)
    # Two states for three tight, mirrored clusters: the middle one joins either side, or the sides join.
    # The first two modes are mirror images, so only the lopsided prior sets their odds.
    half = np.repeat([-5.0, 0, 5, 0], 30) + np.random.default_rng(0).normal(0, 0.5, 120)
    data = pd.DataFrame({"y": [*half, *-half], "id": np.repeat([0, 1], 120)})
    model = bh.HMM(2, {"y": bh.Normal()}, sequence="id", priors={"y_mu": pm.Normal.dist(2, 4)})
    with pytest.warns(bh.FitWarning, match="3 distinct modes"):
        fit = model.fit(data, **QUIET)
    means = {i: fit.mode(i).posterior["y_mu"].mean(SAMPLES).values for i in fit.modes.index}
    mirrored = [i for i in means if np.ptp(means[i]) > 3]
    means, masses = [means[i] for i in mirrored], fit.modes["mass"][mirrored].to_numpy()
    assert_allclose(np.sort(means[0]), np.sort(-means[1]), atol=0.1)
    odds = np.exp(np.subtract(*(stats.norm.logpdf(m, 2, 4).sum() for m in means)))
    assert masses[0] / masses[1] == pytest.approx(odds, rel=0.06)
    in_first = np.abs(fit.posterior["y_mu"].values - means[0]).max(axis=-1) < 1.2
    assert in_first.mean(axis=1) == pytest.approx([masses[0]] * 4, abs=0.005)
    assert fit.diagnose().ok
    whole, first = (one.marginal_likelihood(random_seed=1).log for one in (fit, fit.mode(mirrored[0])))
    assert np.exp(first - whole) == pytest.approx(masses[0], rel=0.06)


def test_chains_in_distinct_modes_are_not_called_label_switching(quakes):
    groups = {
        name: quakes.idata[name].to_dataset().copy(deep=True) for name in ("posterior", "sample_stats", "relabelling")
    }
    groups["posterior"]["count_mu"][0, :, 1] += 5
    groups["sample_stats"]["lp"][0] -= 30
    diagnosis = bh.Fit(quakes.model, quakes._bound, None, groups, "posterior").diagnose()
    assert "distinct_modes" in diagnosis.kinds
    assert not diagnosis.ok


def test_tied_values_give_a_finite_fit_and_are_named():
    data = {"y": np.concatenate([np.zeros(50), np.random.default_rng(0).normal(5, 1, 50)])}
    for fit in (TWO.fit, TWO.fit_mle):
        with pytest.warns(bh.FitWarning, match=r"50\s+tied\s+values\s+of\s+'y'\s+that\s+equal\s+0"):
            result = fit(data, **QUIET)
        assert np.isfinite(result.log_likelihood()).all()
        assert_allclose(result.posterior["y_mu"].median(SAMPLES), [0, 5.1], atol=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_a_state_too_many_is_reported(seed):
    fit = quietly(THREE, simulate([0, 4], 400, seed), draws=500)
    assert_allclose(fit.posterior["transition"].sum("to_state"), 1)
    assert "unused" in repr(fit.diagnose())
    assert not fit.diagnose().ok


def test_short_chains_are_flagged():
    with pytest.warns(bh.FitWarning, match="effective sample size"):
        TWO.fit(simulate([0, 3], 100), draws=20, **QUIET)


@pytest.mark.parametrize("by_nuts", [False, True])
def test_ctrl_c_keeps_the_draws_so_far(monkeypatch, by_nuts):
    sample, advance, once, calls = nutpie.sample, Sampler._advance, threading.Event(), itertools.count()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored

    def interrupt_if(far_enough):
        if far_enough and not once.is_set():
            once.set()
            _thread.interrupt_main()

    def watch(chains):
        interrupt_if(min(chain.finished_draws for chain in chains) > 500)

    watched = {"progress_callback": watch, "progress_rate": 10}
    monkeypatch.setattr(nutpie, "sample", lambda *args, **options: sample(*args, **options | watched))
    monkeypatch.setattr(Sampler, "_advance", lambda *args: interrupt_if(next(calls) > 20) or advance(*args))
    if by_nuts:
        monkeypatch.setattr(modes, "_MOST_ON_AN_ATLAS", 0)
    fit = quietly(TWO, simulate([0, 3], 3000), draws=200_000)
    assert 100 <= fit.posterior.sizes["draw"] < 200_000
    assert "interrupted" in fit.diagnose().kinds
    assert_allclose(fit.posterior["y_mu"].mean(SAMPLES), [0, 3], atol=0.15)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bh.HMM(0, {"y": bh.Normal()}), "states must be"),
        (lambda: bh.HMM(1000, {"y": bh.Normal()}), "from 1 to 256"),
        (lambda: bh.HMM(2, {"y": bh.Normal}), "emissions must map"),
        (lambda: bh.HMM(2, {"y": bh.Normal()}, allowed=[(0, 2)]), "2 is not one of"),
        (lambda: bh.HMM(2, {"y": bh.Normal()}, initial="uniform"), "initial must be"),
        (lambda: bh.HMM(2, {"y": bh.Normal()}, priors={"y_mu": 3}), "must be a PyMC .dist"),
        (lambda: bh.HMM(2, {"y": bh.Normal()}, priors={"mu": pm.Normal.dist()}).fit([1, 2]), "priors names 'mu'"),
        (lambda: bh.HMM(2, {"y": bh.Normal()}, priors={"y_mu": pm.Normal.dist([1, 2, 3])}).fit([1, 2]), "has shape"),
        (lambda: bh.HMM(2, {"y": bh.Normal()}, order_by="mu").fit([1, 2]), "order_by must be"),
        (lambda: bh.HMM(2, {"y": bh.Normal()}, initial="stationary", allowed=[]).fit([1, 2]), "single long-run"),
        (lambda: bh.HMM(100, {"y": bh.Normal()}).fit([1, 2]), "10,199 parameters"),
        (lambda: TWO.fix(y_mu=[0, 1]), "fix needs a value"),
        (lambda: TWO.fix(y_mu=0, y_sigma=-1, initial=[1, 0], transition=np.eye(2)), "y_sigma must be"),
        (lambda: TWO.fix(y_mu=0, y_sigma=1, initial=[1, 0], transition=[[0.9, 0.2], [0.1, 0.8]]), "sum to 1"),
    ],
)
def test_bad_options_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
