"""Time budgets, against the smoother, a fine grid of times, and copies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_hmm as bh
from tests.support.panels import DYNAMICS, EMITTED, KINDS, as_posterior, fixed, model, panel, spelled_out

SAMPLES = ("chain", "draw")


def grouped():
    data = panel()
    return data.assign(sex=np.where(data["id"] % 2, "f", "m"), late=data["t"] > 4)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_steps_are_the_smoothers_sums(kind):
    """Skipped steps count where the column is constant in a sequence, and else only the rows do."""
    fit, data = fixed(kind, grouped()), grouped()
    by_rows = fit.smooth().to_pandas().groupby([data["late"], data["sex"]]).sum()
    assert_allclose(fit.time_budget(["late", "sex"])["time"].values.reshape(4, 2), by_rows)
    spans = data.groupby("id")["t"].agg(lambda t: np.ptp(t) + 1)
    assert_allclose(fit.time_budget()["time"].sum("state").squeeze(), spans)
    for by in ("sex", "t", "id", []):
        time = fit.time_budget(by)["time"]
        assert_allclose(time.sum(time.dims[2:-1]), fit.occupancy())


def test_continuous_time_is_the_integral_of_the_state_probabilities():
    data = pd.DataFrame({"id": 0, "t": [0, 0.5, 4, 5, 11], "y": [0, 3, 2, 0, 1], "dose": list("abbaz")})
    fit, times = fixed("CTHMM", data), np.arange(0.0025, 11, 0.005)
    pieces = fit.smooth_at(times)[0].to_pandas() * 0.005
    expected = pieces.groupby(data["dose"].to_numpy()[np.searchsorted(data["t"], times) - 1]).sum()
    budget = fit.time_budget("dose").squeeze()
    assert_allclose(budget["time"][:2], expected, rtol=1e-4)
    assert_allclose(budget["share"][:2], expected.to_numpy() / [[6.5], [4.5]], rtol=1e-4)
    assert budget["share"].sel(dose="z").isnull().all()
    assert_allclose(fit.time_budget("dose", data.replace("z", None))["time"].squeeze(), budget["time"][:2])


@pytest.mark.parametrize("kind", KINDS)
def test_sampled_paths_scatter_round_the_expectation_as_those_of_copies_do(kind):
    weighted, copied = fixed(kind, grouped(), weights="w"), fixed(kind, spelled_out(grouped()))
    expected = weighted.time_budget("late")["time"].squeeze()
    assert_allclose(expected, copied.time_budget("late")["time"].squeeze(), rtol=1e-6)
    ours, theirs = (
        as_posterior(fit, draws=400, spread=0).time_budget("late", random_seed=1)["time"] for fit in (weighted, copied)
    )
    for sampled in (ours, theirs):
        assert (abs(sampled.mean(SAMPLES) - expected) < 4 * sampled.std(SAMPLES) / 800**0.5).all()
        assert_allclose(sampled.sum("state") - expected.sum("state"), 0, atol=1e-8)
    assert_allclose(ours.std(SAMPLES), theirs.std(SAMPLES), rtol=0.15)


def test_a_clock_runs_on_through_skipped_steps():
    data = panel().assign(hour=lambda d: d["t"] % 4)
    effect = {"transition_hour_sd": 0.1 * (1 - np.eye(2)), "transition_hour_z": np.zeros((2, 2, 3))}
    fit = model("HMM", transitions="~ s(hour, period=4, df=4)").fix(data, **EMITTED, **DYNAMICS["HMM"], **effect)
    steps = np.concatenate([np.arange(t.min(), t.max() + 1) for _, t in data.groupby("id")["t"]])
    assert_allclose(fit.time_budget("hour")["time"].sum("state").squeeze(), np.bincount(steps % 4))


def test_columns_that_cannot_group_are_refused():
    fit = fixed("HMM", grouped().assign(state=1, hole=np.nan))
    assert fit.time_budget("state")["time"].dims == (*SAMPLES, "state_value", "state")
    with pytest.raises(bh.DataError, match=r"^by: .*'hole'.*names no group"):
        fit.time_budget("hole")
    with pytest.raises(bh.DataError, match=r"^by: There is no column 'age'"):
        fit.time_budget("age")
