"""Autocorrelations reach past the cycles that a model has, and past the day that it may have missed."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayes_hmm.checks.serial import at_every_lag
from bayes_hmm.data.records import read_records
from tests.support.panels import DYNAMICS, EMITTED, fixed, model


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(0, 99))
def test_all_lags_at_once_are_the_averages_over_pairs(lengths, seed):
    rng, ids = np.random.default_rng(seed), np.repeat(range(len(lengths) + 1), [*lengths, 5])
    y = pd.Series(rng.normal(size=len(ids))).mask((rng.random(len(ids)) < 0.2) & (ids < len(lengths)))
    products = [(y - y.mean()) * (y - y.mean()).groupby(ids).shift(lag) for lag in range(1, 31)]
    found, pairs = at_every_lag(y.to_numpy(), read_records({"y": y, "id": ids}, ["y"], "id"), 30)
    np.testing.assert_allclose(found, [p.mean() / y.var(ddof=0) for p in products], atol=1e-10)
    assert pairs.tolist() == [p.count() for p in products]


def test_a_missed_daily_cycle_shows_in_a_record_by_the_minute():
    minutes = pd.date_range("2024-03-01", periods=6 * 1440, freq="min")
    data = fixed("HMM", None).simulate(len(minutes), random_seed=1).assign(t=minutes)
    daily = data.assign(y=data["y"] + np.sin(2 * np.pi * np.arange(len(data)) / 1440))
    found = fixed("HMM", daily).residuals()
    assert found.autocorrelation.index[-1] == 1800
    assert found.autocorrelation.loc[720, "y"] < -0.1 < 0.1 < found.autocorrelation.loc[1440, "y"]
    assert len(found.plot().axes[1].lines) == 1
    wrong, right = (fixed("HMM", frame).check_observations(draws=60, random_seed=1) for frame in (daily, data))
    assert (wrong.table.loc["y"].loc[["acf 720", "acf 1440"], "p_value"] < 0.05).all() and right.ok
    assert wrong.curves["y"]["lag"].max() == 1800


@pytest.mark.parametrize(("kind", "gap", "rows"), [("HMM", 2, 100), ("CTHMM", 0.5, 400)])
def test_a_models_period_is_counted_in_rows(kind, gap, rows):
    times = gap * np.arange(900)
    data = pd.DataFrame({"id": 0, "t": times, "phase": times % 200, "y": np.random.default_rng(0).normal(size=900)})
    [name] = DYNAMICS[kind]
    effect = {f"{name}_phase_sd": 0.1 * (1 - np.eye(2)), f"{name}_phase_z": np.zeros((2, 2, 4))}
    fit = model(kind, transitions="~ s(phase, period=200, df=5)").fix(data, **EMITTED, **DYNAMICS[kind], **effect)
    assert fit.residuals().autocorrelation.index[-1] == 1.25 * rows
    assert ("y", f"acf {rows}") in fit.check_observations(draws=20).table.index
    assert fit.residuals(data[:50]).autocorrelation.index[-1] == 20
