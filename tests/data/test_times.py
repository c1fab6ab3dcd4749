"""Times that have one meaning are read, and the others are refused with a remedy."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bayes_hmm as bh
from bayes_hmm.data.records import read_records
from tests.support.counts import COUNTS, PARAMETERS, clean, fixed

RATES = {"initial": [0.6, 0.4], "generator": [[-0.1, 0.1], [0.2, -0.2]], "count_mu": [1, 4]}


def read(times, regular=False):
    return read_records({"t": times}, (), None, "t", regular=regular)


def spelled(start, step, spelling, n=40):
    return pd.Series(pd.date_range(start, periods=n, freq=step).strftime(spelling))


def continuous(times, **options):
    return bh.CTHMM(2, {"count": bh.Poisson()}, time="t", **options).fix({"count": COUNTS, "t": times}, **RATES)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(
    st.datetimes(pd.Timestamp("1850"), pd.Timestamp("2150")),
    st.sampled_from(["%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%A, %B %d, %Y", "%d%b%Y", "%G-W%V-%u", "%Y-%j"]),
    st.sampled_from([" %H:%M", "T%H:%M:%S", ", %I:%M %p", " at %I:%M:%S%p"]),
)
def test_text_with_one_meaning_is_read(start, date, clock):
    times = pd.date_range(pd.Timestamp(start).floor("min"), periods=20, freq="29h")
    assert_array_equal(read(times.strftime(date + clock)).times, times)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("March 1st, 2024", "2024-03-01"),
        ("Sept 2024", "2024-09-01"),
        ("03/2024", "2024-03-01"),
        ("2024Q3", "2024-07-01"),
        ("Q2 2024", "2024-04-01"),
        ("20240120 1030", "2024-01-20 10:30"),
        ("2024/01/20 10", "2024-01-20 10:00"),
        ("Fri Mar  1 10:00:00 2024", "2024-03-01 10:00"),
        ("20240301T103000Z", "2024-03-01 10:30+00:00"),
        ("Fri, 01 Mar 2024 10:00:00 -0500", "2024-03-01 15:00+00:00"),
    ],
)
def test_other_spellings(text, meant):
    assert read([text]).times[0] == pd.Timestamp(meant)


def test_time_since_the_start():
    assert read(["0:00:30", "0:01:00", "25:00:00"]).times.dt.total_seconds().tolist() == [30, 60, 90_000]
    assert read(["1 days 01:00:00", "0 days 00:00:30"]).times.dt.total_seconds().tolist() == [30, 90_000]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (spelled("2019-06", "MS", "%b %y"), "no four-digit year"),
        (spelled("1968-12-20", "D", "%m/%d/%y"), "no four-digit year"),
        (spelled("2021-12-20", "D", "%B %d"), "no four-digit year"),
        (spelled("2021-12-20 23:00", "10min", "%I:%M %p"), "has no date"),
        (spelled("2021-12-20 23:00", "10min", "%H:%M:%S"), "no date to tell its day"),
        (pd.date_range("2021-12-20 23:00", periods=9, freq="10min").time, "no date to tell its day"),
        (["January", "February"], "is not a time"),
        (["13/01/2024", "01/14/2024"], "month first, and other rows their day"),
        (["2024-01-01 10:00Z", "2024-01-01 11:00"], "no time zone"),
        (["2023-3", "2023-4", "2024-1"], "a month or a quarter"),
        (["20240101", "20240102"], "YYYYMMDD"),
        (["2001-02", "2002-03", "2003-04"], "a month or a season"),
        ([2230, 2240, 2250, 2300, 2310, 2320], "HHMM"),
        ([801, 802, 803, 804, 811, 812, 813, 814, 821], "YYQ"),
        ([20233, 20234, 20241, 20242], "YYYYQ"),
        (np.float32([2015.11, 2015.12, 2016.01]), "YYYY.MM"),
        ([21, 22, 23, 0, 1, 2], "passes midnight"),
        ([2200, 2300, 0, 100, 200, 300], "passes midnight"),
        ([363, 364, 365, 1, 2, 3], "new year"),
        (np.float32(1.7e9 + 1000 * np.arange(5)), "lost digits"),
    ],
)
def test_times_that_could_mean_several_things(times, message):
    with pytest.raises(bh.DataError, match=message):
        read(times)


@pytest.mark.parametrize("regular", [True, False])
@pytest.mark.parametrize(
    ("start", "step", "spelling"),
    [
        ("2021-01-20", "D", "%Y%m%d"),
        ("2021-01-20", "D", "%y%m%d"),
        ("2021-01-20", "D", "%d%m%Y"),
        ("2021-01-20", "D", "%m%d"),
        ("2021-12-20", "D", "%Y%j"),
        ("2021-12-31", "h", "%Y%j%H"),
        ("2021-12-31", "h", "%Y%j%H%M"),
        ("2021-06-20", "h", "%j%H"),
        ("2021-12-20", "D", "%Y.%j"),
        ("2021-01-20", "h", "%y%m%d%H%M%S"),
        ("2021-01-20", "D", "1%y%m%d"),
        ("2021-06", "MS", "%Y%m"),
        ("2021-06", "MS", "%Y.%m"),
        ("2021-10", "W", "%G%V"),
        ("2021-01-20", "h", "%Y%m%d%H"),
        ("2021-01-20", "5min", "%Y%m%d%H%M"),
        ("2021-01-20", "10s", "%Y%m%d%H%M%S"),
        ("2021-01-20 08:00", "10min", "%H%M"),
        ("2021-01-20 08:00", "15min", "%H.%M"),
        ("2021-01-20 08:00", "20s", "%H%M%S"),
    ],
)
def test_numbers_that_spell_a_time_are_refused_and_the_remedies_work(start, step, spelling, regular):
    times = pd.to_numeric(spelled(start, step, spelling))
    with pytest.raises(bh.DataError, match="do not measure time") as error:
        read(times.drop([3, 17]), regular)
    if advised := re.search("format='(.+?)'", str(error.value)):
        assert_array_equal(pd.to_datetime(times.astype(str), format=advised[1]), pd.date_range(start, None, 40, step))
    if "to_timedelta" in str(error.value) and times.max() < 1e9:
        assert_allclose(read(pd.to_timedelta(times, unit="s")).times.dt.total_seconds(), np.sort(times))


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from([0, 1, 100, 1890, 2001, 19_001, 200_001, 1_700_000_000, 2_001_010_100, 1_700_000_000_000]),
    st.sampled_from([1, 5, 10, 30, 60, 100, 3600]),
    st.integers(4, 300),
)
def test_even_counts_are_never_refused(first, stride, n):
    assert read(first + stride * np.arange(n), regular=True).n_rows == n


@pytest.mark.parametrize(
    "times",
    [
        np.r_[0:50, 100:150],
        np.r_[0:31, 120, 240],
        np.r_[1900:1940, 2000:2020],
        np.r_[10:20, 0:10],
        [0, 30, 100],
        [0, 30, 120, 210, 300, 330],
        [0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 24],
        np.round(2000 + np.arange(40) / 12, 2),
    ],
)
def test_counts_with_gaps_are_counts(times):
    assert_array_equal(read(times).times, np.sort(times))


@pytest.mark.parametrize("dtype", ["int8", "Int8", "int8[pyarrow]", "float16", "float32", "Float32", object])
def test_narrow_numbers_do_not_overflow(dtype):
    times = np.arange(14) * 18 - 110
    narrow = pd.Series(times).astype(dtype)
    fit = bh.HMM(["low", "high"], {"count": bh.Poisson()}, time="t").fix({"count": COUNTS, "t": narrow}, **PARAMETERS)
    assert_allclose(fit.smooth(), clean())
    assert fit.forecast(3).sizes["step"] == 3
    assert_allclose(continuous(narrow).smooth_at([0, 300]), continuous(times).smooth_at([0, 300]))


def test_a_time_before_unsigned_ones():
    assert continuous(np.arange(5, 19, dtype=np.uint64)).smooth_at(np.uint8([2])).isnull().all()


@pytest.mark.parametrize("dtype", ["date32[pyarrow]", "timestamp[s][pyarrow]", "timestamp[ms, tz=UTC][pyarrow]"])
def test_arrow_dates(dtype):
    days = pd.Series(pd.date_range("2024-02-20", periods=14))
    frame = pd.DataFrame({"count": COUNTS, "t": days.astype(dtype)}).drop(3)
    ahead = fixed(time="t").forecast(1, frame)["probability"].squeeze()
    assert_allclose(ahead, clean(np.append(np.where(np.arange(14) == 3, np.nan, COUNTS), np.nan))[-1])
    assert_allclose(continuous(days.astype(dtype), unit="days").smooth(), continuous(np.arange(14)).smooth())


def test_later_times_are_read_like_the_data():
    days = pd.date_range("2024-02-01", periods=14, tz="Europe/Madrid")
    fit, plain = continuous(days, unit="days"), continuous(np.arange(14))
    ahead = fit.forecast(future=pd.DataFrame(index=pd.Index(["20 Feb 2024"], name="t"), data={"note": 0}))
    assert_allclose(ahead["probability"].squeeze(), plain.smooth_at(19).squeeze())
    assert_allclose(fit.online().update({"t": "20 Feb 2024", "count": None}), plain.smooth_at(19).squeeze())
    for call, message in [
        (lambda: fit.smooth_at(20240220), "YYYYMMDD"),
        (lambda: fit.smooth_at("02/20/24"), "four-digit"),
        (lambda: fit.forecast(future={"t": [20]}), "Give dates"),
        (lambda: fixed(time="t").forecast(data={"count": [1, 2], "t": [1, 2]}, future={"day": [9]}), "no column 't'"),
        (lambda: plain.forecast(future={"t": ["2024-02-20"]}), "Give numbers"),
        (lambda: plain.forecast(future={"t": [20240220]}), "YYYYMMDD"),
    ]:
        with pytest.raises(bh.DataError, match=message):
            call()


def test_a_calendar_shows_when_the_year_turns():
    fit = bh.HMM(["low", "high"], {"count": bh.Poisson()}, time="t").fix(
        {"count": COUNTS[:12], "t": 202401 + np.arange(12)}, **PARAMETERS
    )
    with pytest.raises(bh.DataError, match="YYYYMM"):
        fit.forecast(future={"t": [202501]})
    with pytest.raises(bh.DataError, match="YYYYMM"):
        fit.online().update({"t": 202501, "count": 1})


def test_follow_up_that_spells_a_date():
    model = bh.CTHMM(2, time="t", unit="days", known="s", exact=[1], follow_up=20241231)
    with pytest.raises(bh.DataError, match=r"'follow_up'.*YYYYMMDD"):
        model.describe({"t": ["2024-01-01", "2024-05-01"], "s": [0, 1]})
