"""The diagnosis is quiet about good runs, speaks of bad ones, and gives advice that fits the cause."""

from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

import bayes_hmm as bh
from bayes_hmm.checks.convergence import run_findings
from bayes_hmm.inference.nuts import run_nuts
from bayes_hmm.inference.sampling import Chains
from tests.support.normal import QUIET, SAMPLES, THREE, TWO, quietly, simulate


def chains(rng, ess, entries, draws=400, n=4):
    """AR(1) chains of unit variance, each with this effective sample size."""
    rho = (draws - ess) / (draws + ess)
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(n, draws + 200, entries)), axis=1)[:, 200:]


def problems(x, **statistics):
    posterior = xr.Dataset({"x": ((*SAMPLES, "entry"), x)})
    found = run_findings(posterior, xr.Dataset({name: (SAMPLES, v) for name, v in statistics.items()}))
    return {finding.kind: finding for finding in found if finding.problem}


@pytest.mark.parametrize(("entries", "n", "runs"), [(8, 4, 40), (8, 2, 40), (300, 4, 4)])
def test_good_chains_are_seldom_flagged(entries, n, runs):
    rng = np.random.default_rng(0)
    assert sum(bool(problems(chains(rng, 140, entries, n=n))) for _ in range(runs)) <= runs / 20


@pytest.mark.parametrize("entries", [1, 300])
def test_one_bad_number_among_good_ones_is_caught(entries):
    rng = np.random.default_rng(1)
    good = chains(rng, 300, entries)
    slow, shifted, narrow, stuck = (good.copy() for _ in range(4))
    slow[..., :1] = chains(rng, 25, 1)
    shifted[0, :, 0] += 0.7
    narrow[0, :, 0] *= 0.3
    stuck[0, :, 0] = 0.1
    assert problems(slow)["ess"].message.endswith("Reliable intervals need about 400.")
    assert all("x[0]" in problems(x)["r_hat"].message for x in (shifted, narrow, stuck))


def test_saturated_trees_and_slow_energy_are_problems():
    rng = np.random.default_rng(2)
    x, lively, slow = chains(rng, 300, 2), chains(rng, 150, 1)[..., 0], chains(rng, 10, 1)[..., 0]
    assert not problems(x, energy=lively, reached_max_treedepth=rng.random((4, 400)) < 0.01)
    found = problems(x, energy=slow, reached_max_treedepth=rng.random((4, 400)) < 0.3)
    assert list(found) == ["tree_depth", "bfmi"]
    assert f"{az.bfmi(slow).min():.2f}" in found["bfmi"].message


@pytest.fixture
def runs(monkeypatch):
    """Spoils the runs of NUTS in turn with the given functions, and lists the settings that each was asked for."""

    def install(*spoilers):
        asked = []

        def spoiled(target, laplace, settings, rng, **options):
            asked.append(settings)
            run = run_nuts(target, laplace, settings, rng, **options)
            return spoilers[len(asked) - 1](run) if len(asked) <= len(spoilers) else run

        monkeypatch.setattr("bayes_hmm.inference.runs.run_nuts", spoiled)
        monkeypatch.setattr("bayes_hmm.inference.modes._MOST_ON_AN_ATLAS", 0)
        return asked

    return install


@pytest.fixture
def atlas_runs(monkeypatch):
    """The same for the sampler on an atlas. It lists each run's step and thinning."""

    def install(*spoilers):
        asked = []

        def spoiled(sampler, draws, thin=1):
            asked.append((sampler._walkers[0].step, thin))
            run = Chains.run(sampler, draws, thin)
            return spoilers[len(asked) - 1](run) if len(asked) <= len(spoilers) else run

        monkeypatch.setattr("bayes_hmm.inference.atlas.sampler.Sampler.run", spoiled)
        return asked

    return install


def diverging(run):
    return replace(run, statistics=run.statistics | {"diverging": np.indices(run.x.shape[:2])[1] % 20 == 0})


def drifting(run):
    """Moves one chain so far that R-hat is about 1.025."""
    return replace(run, x=run.x + np.eye(len(run.x))[0, :, None, None] * 0.5 * run.x.std(axis=(0, 1)))


def stopped(run):
    return replace(run, interrupted=True)


def ctrl_c(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(("bad", "tried"), [(1, [0.8, 0.95]), (2, [0.8, 0.95, 0.99]), (3, [0.8, 0.95, 0.99])])
def test_a_run_with_divergences_is_repeated_with_smaller_steps(runs, bad, tried):
    asked = runs(*[diverging] * bad)
    fit = quietly(TWO, simulate([0, 3], 300), draws=300)
    assert [settings.target_accept for settings in asked] == tried
    assert ("divergences" in fit.diagnose().kinds) == (bad == 3)


def test_real_divergences_from_long_steps_are_mended(runs):
    asked = runs()
    fit = quietly(TWO, simulate([0, 3], 60), draws=300, target_accept=0.05)
    assert [settings.target_accept for settings in asked][:2] == [0.05, 0.95]
    assert fit.idata["sample_stats"]["diverging"].sum() <= 1


def test_a_run_that_nearly_converged_is_prolonged_and_thinned(runs):
    asked = runs(drifting)
    fit = quietly(TWO, simulate([0, 3], 300), draws=500)
    assert ([settings.draws for settings in asked], fit.posterior.sizes["draw"]) == ([500, 1000], 500)
    assert fit.diagnose().ok


@pytest.mark.parametrize("spoiler", [diverging, drifting])
def test_a_spoiled_run_on_an_atlas_is_replaced(atlas_runs, spoiler):
    asked = atlas_runs(spoiler)
    fit = quietly(TWO, simulate([0, 3], 300), draws=500)
    assert asked[1:] == [(asked[0][0] / (2 if spoiler is diverging else 1), 2)]
    assert (fit.diagnose().kinds, fit.posterior.sizes["draw"]) == ([], 500)


@pytest.mark.parametrize("sampler", ["runs", "atlas_runs"])
@pytest.mark.parametrize("first", [diverging, drifting])
@pytest.mark.parametrize("second", [stopped, ctrl_c])
def test_ctrl_c_in_a_second_run_marks_a_fit_and_stops_a_study(request, sampler, first, second):
    data = simulate([0, 3], 300)
    request.getfixturevalue(sampler)(first, second, first, second)
    fit = quietly(TWO, data, draws=500)
    assert (fit.posterior.sizes["draw"], fit.diagnose().kinds[0]) == (500, "interrupted")
    with pytest.raises(KeyboardInterrupt):
        bh.studies.compare({"a": TWO, "b": TWO}, data, fit_options={"draws": 500}, **QUIET)


def three_clusters():
    """Two states cannot hold three clusters, so the middle one joins either side, or the sides join."""
    half = np.repeat([-6.0, 0, 6] * 2, 25) + np.random.default_rng(3).normal(0, 0.8, 150)
    return pd.DataFrame({"y": [*half, *-half]})


@pytest.mark.parametrize("sampler", ["runs", "atlas_runs"])
def test_a_failed_run_shows_through_the_mixture_of_modes(request, sampler):
    def stuck(run):
        return replace(run, x=run.x + np.eye(len(run.x))[0, :, None, None] * 3 * run.x.std(axis=(0, 1)))

    request.getfixturevalue(sampler)(stuck)
    fit = quietly(TWO, three_clusters(), draws=400)
    worst = max(az.rhat(fit.mode(i).idata)["y_mu"].max().item() for i in fit.modes.index)
    assert len(fit.modes) > 1
    assert fit.summary("y_mu")["r_hat"].max() == pytest.approx(worst)
    assert min(worst, az.rhat(fit.idata)["y_mu"].max()) > 1.2
    assert max(fit.summary("y_mu")["ess_bulk"].min(), az.ess(fit.idata)["y_mu"].min()) < 50


@pytest.mark.parametrize(
    ("sampler", "statistics"), [("runs", {"tree_depth", "reached_max_treedepth"}), ("atlas_runs", {"acceptance_rate"})]
)
def test_good_runs_make_a_good_mixture_whose_names_hold_in_every_mode(request, sampler, statistics):
    request.getfixturevalue(sampler)()
    fit = quietly(bh.HMM(["low", "high"], {"y": bh.Normal()}), three_clusters(), draws=400)
    assert fit.diagnose().ok
    assert az.rhat(fit.idata)["y_mu"].max() < 1.01
    gaps = [np.diff(fit.mode(i).posterior["y_mu"].mean(SAMPLES)).item() for i in fit.modes.index]
    assert sum(gap > 5 for gap in gaps) == 2
    assert {"lp", "energy", *statistics} <= set(fit.idata["sample_stats"])


def advice(data, **values):
    chain = {"initial": np.ones(3) / 3, "transition": 0.85 * np.eye(3) + 0.05}
    return {finding.kind: str(finding) for finding in THREE.fix(data, **chain | values).diagnose()}


def test_a_state_fewer_is_advised_only_if_the_other_states_explain_the_data():
    enough = advice(simulate([0, 4], 600), y_mu=[0, 0.01, 4], y_sigma=1)
    missed = advice(simulate([0, 4, 8], 600), y_mu=[0, 0.01, 6], y_sigma=[1, 1, 2.2])
    assert "one state fewer" in enough["duplicated_state"]
    assert "more starts" in missed["duplicated_state"]
    assert "fewer" not in "".join(missed.values())


def test_a_state_that_an_outlier_holds_is_not_called_unused():
    data = simulate([0, 4], 400)
    data.loc[123, "y"] = 500
    found = advice(data, y_mu=[0, 4, 500], y_sigma=1)
    assert list(found) == ["outlier_state"]
    assert "row 123" in found["outlier_state"]
