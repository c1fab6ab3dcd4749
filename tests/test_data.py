"""Data as people save or type it gives the result of clean data, or an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bayes_hmm as bh

PARAMETERS = {"initial": [0.6, 0.4], "transition": [[0.9, 0.1], [0.2, 0.8]], "count_mu": [1, 4]}
COUNTS = np.array([0, 5, 3, 1, 0, 2, 6, 4, 1, 0, 0, 3, 7, 2])


def fixed(**options):
    return bh.HMM(["low", "high"], {"count": bh.Poisson()}, **options).fix(**PARAMETERS)


def clean(counts=COUNTS):
    return fixed().smooth(pd.DataFrame({"count": counts})).values


@pytest.mark.parametrize(
    "data",
    [
        COUNTS,
        COUNTS.tolist(),
        pd.Series(COUNTS, name="other"),
        {"count": COUNTS.astype(np.float32)},
        pl.DataFrame({"count": COUNTS}),
        xr.Dataset({"count": ("t", COUNTS)}),
        xr.DataArray(COUNTS),
        pd.DataFrame({" Count ": pd.array(COUNTS, dtype="Int64")}),
        pd.DataFrame({"count": pd.Categorical(COUNTS)}),
        pd.DataFrame({"count": COUNTS}, dtype="int64[pyarrow]"),
        pd.DataFrame({"count": COUNTS}, dtype=object),
    ],
)
def test_containers_and_dtypes(data):
    assert_allclose(fixed().smooth(data), clean())


def test_every_spelling_of_missing():
    expected = clean([0, np.nan, 3])
    for data in (
        pl.DataFrame({"count": [0, None, 3]}),
        pl.DataFrame({"count": [0, float("nan"), 3]}, strict=False),
        {"count": pd.array([0, pd.NA, 3])},
        [0, None, 3],
        np.ma.masked_equal([0, 99, 3], 99),
    ):
        assert_allclose(fixed().smooth(data), expected)


@given(st.permutations(range(14)), st.sampled_from([("b", "a"), (7, 3), (2.0, 1.0), ("x", 1)]))
def test_row_order_does_not_matter_and_comes_back(order, ids):
    frame = pd.DataFrame({"count": COUNTS, "id": [ids[0]] * 6 + [ids[1]] * 8, "t": [*range(6), *range(3, 11)]})
    shuffled = frame.iloc[order]
    before = shuffled.copy()
    result = fixed(sequence="id", time="t").smooth(shuffled)
    assert_allclose(result, np.vstack([clean(COUNTS[:6]), clean(COUNTS[6:])])[order])
    assert result["obs"].values.tolist() == list(order)
    pd.testing.assert_frame_equal(shuffled, before)


DAYS = pd.date_range("2021-03-20", periods=14)
TIMES = {
    "tenths": np.arange(14) / 10,
    "rounded months": np.round(2000 + np.arange(14) / 12, 3),
    "nanoseconds": 1_600_000_000_000_000_000 + np.arange(14),
    "days over a clock change": DAYS.tz_localize("Europe/Madrid"),
    "hours over a repeated hour": pd.date_range("2021-10-30 20:00", periods=14, freq="h", tz="Europe/Madrid"),
    "text with offsets": pd.date_range("2021-10-30 20:00", periods=14, freq="h", tz="Europe/Madrid").astype(str),
    "month ends": pd.date_range("2020-01-31", periods=14, freq="ME"),
    "years": pd.date_range("2001-01-01", periods=14, freq="YS"),
    "quarters": pd.period_range("2001Q1", periods=14, freq="Q"),
    "timedeltas": pd.to_timedelta(np.arange(14) * 30, unit="s"),
    "dates": DAYS.date,
    "iso": DAYS.strftime("%Y-%m-%d"),
    "day first": DAYS.strftime("%d/%m/%Y"),
    "month first": DAYS.strftime("%m/%d/%Y"),
    "month names": DAYS.strftime("%d %b %Y"),
}


@pytest.mark.parametrize("kind", TIMES)
def test_a_skipped_step_is_a_missing_observation(kind):
    kept = [13, 0, 1, 2, 3, 6, 7, 8, 10, 11, 12]
    frame = pd.DataFrame({"count": COUNTS, "t": TIMES[kind]}).iloc[kept]
    expected = clean(np.where(np.isin(np.arange(14), kept), COUNTS, np.nan))[kept]
    fit = fixed(time="t")
    assert_allclose(fit.smooth(frame), expected)
    assert_allclose(fit.smooth(frame.set_index("t")), expected)
    ahead = fit.forecast(2, frame)["probability"].squeeze()
    assert_allclose(ahead[1], expected[0] @ np.linalg.matrix_power(PARAMETERS["transition"], 2))


def test_new_data_keep_the_step_and_dwell_times_take_its_unit():
    frame = pd.DataFrame({"count": COUNTS, "t": TIMES["timedeltas"]})
    fit = bh.HMM(2, {"count": bh.Poisson()}, time="t").fix(frame, **PARAMETERS)
    assert_allclose(fit.smooth(frame[::2]), clean(np.where(np.arange(14) % 2, np.nan, COUNTS))[::2])
    assert_allclose(fit.dwell_times(unit="minutes")["dwell_mean"].squeeze(), [5, 2.5])


def test_blank_rows_are_dropped():
    frame = pd.DataFrame({"count": COUNTS, "t": range(14)})
    blank = frame.reindex([0, 1, -1, *range(2, 14), -2]).reset_index(drop=True)
    assert_allclose(fixed(time="t").smooth(blank), clean())
    assert_allclose(fixed().smooth(frame.reindex(range(16))), clean())
    with pytest.raises(bh.DataError, match="Row 2 is empty in every column"):
        fixed().smooth(blank)


def test_labels_that_differ_only_in_typing_are_one():
    typed = ["Café B", "Café  B", " Cafe\u0301\u00a0B", "Café B.", "other", "other "]
    terms = fixed(sequence="id").log_likelihood({"count": COUNTS[:6], "id": typed})
    assert_allclose(terms, fixed(sequence="id").log_likelihood({"count": COUNTS[:6], "id": [0, 0, 0, 0, 1, 1]}))


def test_known_states_are_matched_however_they_are_typed():
    fit = fixed(known="state", codes={"either": ["low", "high"]})
    tidy = fit.smooth({"count": COUNTS[:4], "state": ["high", None, None, "low"]})
    assert_allclose(fit.smooth({"count": COUNTS[:4], "state": [" HIGH", "", "Either", "Low "]}), tidy)
    assert_allclose(tidy.sel(obs=[0, 3], state="high"), [1, 0])


@pytest.mark.parametrize("name", ["state", "obs", "sequence", "step", "chain", "speed m/s", 0])
def test_a_column_may_have_any_name(name):
    model = bh.HMM(2, {name: bh.Poisson()})
    label = str(name).replace("/", "_")
    fit = model.fix({name: COUNTS}, initial=[0.6, 0.4], transition=PARAMETERS["transition"], **{f"{label}_mu": [1, 4]})
    assert_allclose(fit.smooth(), clean())
    assert len(fit.forecast(1).data_vars) == 3
    assert f"{label}_mu" in fit.idata["posterior"]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"count": [1, -2, 3]}, {}, r"'count', row 1: -2 is not a count"),
        ({"count": [1, 2.5, 3]}, {}, r"'count', row 1: 2.5 is not a count"),
        ({"count": [1, np.inf, 3]}, {}, r"'count', row 1: inf is infinite"),
        ({"count": ["1", "2"]}, {}, r"'count', row 0.*stored as text.*to_numeric"),
        ({"count": ["1", "2,5"]}, {}, r"'count', row 1: '2,5' is not a number.*decimal="),
        ({"cuont": [1, 2]}, {}, r"no column 'count'.*\['cuont'\]"),
        ({"count": []}, {}, "no rows"),
        ({"count": [1, 2], "t": [1, 2, 3]}, {}, "one length"),
        ({"count": [1, 2, 3], "t": [1, 2, 2]}, {"time": "t"}, r"'t', row 2: 2 occurs twice.*sequence="),
        ({"count": [1, 2, 3], "t": [1, 2, 3.5]}, {"time": "t"}, r"'t', row 2.*not a whole number of steps.*CTHMM"),
        ({"count": [1] * 21, "t": [*range(20), 7.5]}, {"time": "t"}, r"'t', row 20.*not a whole number of steps"),
        ({"count": [1, 2, 3], "t": [1, 2, 1e10]}, {"time": "t"}, r"'t', row 2.*10,000,000,000 rows"),
        ({"count": [1, 2], "t": [1, np.nan]}, {"time": "t"}, r"'t', row 1.*not a time"),
        ({"count": [1, 2], "t": ["01/02/2024", "02/02/2024"]}, {"time": "t"}, r"row 0.*day or its month first"),
        ({"count": [1, 2], "t": ["2024-01-01", "soon"]}, {"time": "t"}, r"row 1: 'soon' is not a time"),
        ({"count": [1, 2], "id": ["a", None]}, {"sequence": "id"}, r"'id', row 1.*names no sequence"),
        ({"count": [1, 2], "id": ["aa", "Aa"]}, {"sequence": "id"}, r"\['Aa', 'aa'\], which differ only"),
        ({"count": [1, 2], "s": [0, 2]}, {"known": "s"}, r"'s', row 1: 2 is not one of \[0, 1\]"),
        ({"count": [1, 2, 3], "x": [1, np.nan, 2]}, {"transitions": "~ x"}, r"'x' is missing at row 1"),
        ({"count": [1, 2, 3], "x": ["1", "2", "n/a"]}, {"transitions": "~ x"}, r"'x', row 2: 'n/a' is not a number"),
        ({"count": [1, 2, 3], "s": [0, 1, 0]}, {"known": "s", "allowed": [(0, 1)]}, r"impossible.*at row 2"),
        ({"count": [np.nan, np.nan]}, {}, r"'count' has no usable values"),
    ],
)
def test_bad_data_are_refused_before_any_compiling(monkeypatch, columns, options, message):
    monkeypatch.setattr("bayes_hmm.components.assembly.Assembly.compiled", None)
    with pytest.raises(bh.DataError, match=message):
        bh.HMM(2, {"count": bh.Poisson()}, **options).fit(columns)
