"""Data as people save or type it gives the result of clean data, or an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bayes_hmm as bh
from tests.support.counts import COUNTS, PARAMETERS, clean, fixed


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


def test_ids_that_differ_in_case_are_never_one():
    fit, frame = fixed(sequence="id"), pd.DataFrame({"count": COUNTS[:4], "id": ["elk1", "elk1", "ELK1", "ELK1"]})
    with pytest.raises(bh.DataError, match="astype"):
        fit.smooth(frame)
    apart = np.vstack([clean(COUNTS[:2]), clean(COUNTS[2:4])])
    assert_allclose(fit.smooth(frame.astype({"id": "category"})), apart)
    assert_allclose(fit.online(frame[:2]).update(frame.iloc[2]), fixed().filter(COUNTS[2:3])[0])
    with pytest.raises(bh.DataError, match="no history"):
        fit.forecast(data=frame[:2], future={"id": ["ELK1"]})


@pytest.mark.parametrize(
    "ids",
    [[2.0**53, 1], np.float32([2**24, 1]), pd.array([1e17, 1], "Float64"), [1e17, "a"], pd.Categorical([1e17, 1])],
)
def test_float_ids_that_have_lost_digits(ids):
    with pytest.raises(bh.DataError, match=r"row 0.*too large to keep all its digits"):
        fixed(sequence="id").smooth({"count": [1, 2], "id": ids})
    assert fixed(sequence="id").log_likelihood({"count": [1, 2], "id": [2.0**53 - 1, 2.0**53 - 2]}).size == 2


def test_the_printed_model_lists_each_merge():
    model = bh.HMM(["low", "high"], {"act": bh.Categorical()}, transitions="~ site", known="s")
    data = {
        "act": ["rest", "Rest", "rest", "feed"],
        "site": ["wood", "bog ", "bog", "wood"],
        "s": ["low", "LOW", "", ""],
    }
    lines = [line for line in model.describe(data).splitlines() if "read as" in line]
    assert sorted(lines) == [
        "In column 'act', 'rest', 'Rest' are all read as 'rest'.",
        "In column 's', 'low', 'LOW' are all read as 'low'.",
        "In column 'site', 'bog ', 'bog' are all read as 'bog'.",
    ]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["Rest", "rest", "REST"], "would be one level"),
        ([f"{kg} kg" for kg in range(50, 70)], "numbers with a unit"),
        (["5 mg", "5mg", "10 mg"], "numbers with a unit"),
    ],
)
def test_columns_that_are_not_categories(labels, message):
    with pytest.raises(bh.DataError, match=message):
        bh.HMM(2, {"c": bh.Categorical()}).describe({"c": labels})
    assert f"c_category: {len(labels)}" in bh.HMM(2, {"c": bh.Categorical()}).describe({"c": pd.Categorical(labels)})


SIZES = ["small", "large", "small"]


@pytest.mark.parametrize(
    ("data", "order"),
    [
        (pl.DataFrame({"c": pl.Series([*SIZES, "huge"], dtype=pl.Categorical)}).head(3), ["large", "small"]),
        (pl.DataFrame({"c": pl.Series(SIZES, dtype=pl.Enum(["small", "large"]))}), ["small", "large"]),
        (pa.table({"c": pa.array(SIZES).dictionary_encode()}), ["large", "small"]),
        (pd.DataFrame({"c": pd.arrays.ArrowExtensionArray(pa.array(SIZES).dictionary_encode())}), ["large", "small"]),
    ],
)
def test_only_a_stated_order_of_categories_counts(data, order):
    fit = bh.HMM(1, {"c": bh.Categorical()}).fix(data, c_p=[[0.3, 0.7]])
    assert fit.posterior["c_category"].values.tolist() == order


def test_a_panel_in_xarray():
    panel = xr.Dataset({"count": (("day", "elk"), COUNTS.reshape(2, 7).T), "depth": ("layer", [1, 2, 3])})
    apart = [fixed().log_likelihood(half).item() for half in COUNTS.reshape(2, 7)]
    for data in (panel, panel["count"], panel["count"].rename(None)):
        assert_allclose(fixed(sequence="elk").log_likelihood(data).squeeze(), apart)
        with pytest.raises(bh.DataError, match=r"several series.*sequence="):
            fixed().smooth(data)
    with pytest.raises(bh.DataError, match="several series"):
        fixed(sequence="sex").smooth(panel.assign(sex=("elk", ["f", "f"])))
    assert_allclose(fixed().smooth(panel.isel(elk=0)), clean(COUNTS[:7]))


def test_labelled_columns_are_aligned():
    counts, times = pd.Series(COUNTS), pd.Series(range(14))
    assert_allclose(fixed(time="t").smooth({"count": counts[::-1], "t": times}), clean()[::-1])
    assert_allclose(fixed(time="t").smooth(np.rec.fromarrays([times, counts], names="t,count")), clean())
    with pytest.raises(bh.DataError, match="different row labels"):
        fixed(time="t").smooth({"count": counts[1:], "t": times[:-1]})


@pytest.mark.parametrize(
    ("columns", "absent"),
    [({"count": 1, "state": 0}, "status"), ({"counts": 1, "t": 0}, "count"), ({"n": 1}, "count")],
)
def test_no_column_is_invented(columns, absent):
    model, frame = bh.HMM(2, {"count": bh.Poisson()}, known="status", time="t"), pd.DataFrame(columns, range(3))
    frame = frame.assign(t=range(3)) if len(columns) > 1 else frame
    with pytest.raises(bh.DataError, match=f"no column '{absent}'"):
        model.fix(frame, **PARAMETERS)
    with pytest.raises(bh.DataError, match=f"no column '{absent}'"):
        model.fix(**PARAMETERS).simulate(like=frame)
    design = pd.DataFrame({"t": range(3), "site": "bog"})
    assert model.fix(design, **PARAMETERS).simulate(like=design)["count"].notna().all()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda y: y,
        lambda y: pd.DataFrame(y[:, None], columns=["count"], copy=False),
        lambda y: {"count": y},
        lambda y: xr.Dataset({"count": ("t", y)}),
        lambda y: pl.DataFrame({"count": y}),
        lambda y: pa.table({"count": y}),
        lambda y: pa.table({"count": y}).to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_a_fit_has_its_own_copy_of_the_data(wrap, tmp_path):
    counts = COUNTS.astype(float)
    fit = bh.HMM(["low", "high"], {"count": bh.Poisson()}).fix(wrap(counts), **PARAMETERS)
    counts[:] = 9
    fit.save(tmp_path / "fit.nc")
    assert_allclose(fit.smooth(), clean())
    assert_allclose(bh.load(tmp_path / "fit.nc").smooth(), clean())


def test_only_the_columns_that_are_read_of_a_large_frame_are_copied():
    block = np.ones((5000, 500))
    frame = pd.DataFrame(block, copy=False).rename(columns={7: "count"})
    kept = bh.HMM(["low", "high"], {"count": bh.Poisson()}).fix(frame, **PARAMETERS)._fitted.records.frame
    assert not np.shares_memory(kept["count"], block) and np.shares_memory(kept[8], block)
    frame.iloc[0, 8] = 5
    assert kept.iloc[0, 8] == 1


def test_a_saved_row_with_nothing_in_the_models_columns_stays(tmp_path):
    frame = pd.DataFrame({"count": [1, np.nan, 3], "x": [0, np.nan, 1], "note": "seen"})
    fit = bh.HMM(1, {"count": bh.Poisson()}, initial="~ x").fix(frame, count_mu=2)
    fit.save(tmp_path / "fit.nc")
    assert bh.load(tmp_path / "fit.nc").smooth().sizes["obs"] == 3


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
    monkeypatch.setattr("bayes_hmm.binding.parts.BoundParts.compiled", None)
    with pytest.raises(bh.DataError, match=message):
        bh.HMM(2, {"count": bh.Poisson()}, **options).fit(columns)
