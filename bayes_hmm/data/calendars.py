"""Numbers that spell a calendar or a clock, such as 20240131 or 2250. Their differences are not lengths of time.

They are refused, never converted: the digits cannot prove what they mean. A short number such as 130 is as often a
count, so there the evidence is that the column skips just those numbers which the clock lacks.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Array, Bools, Ints
from bayes_hmm.data.frames import refuse

type _Places = Callable[[Ints], tuple[Ints, Bools]]
"""Each number's place on the calendar, counted in its last field, and whether the calendar has that number."""


def _whole(v: Ints) -> tuple[Ints, Bools]:
    return v, v >= 0


def _then(before: _Places, base: int, first: int, last: int) -> _Places:
    """`before`, followed by a field of log10(base) digits that runs from `first` to `last`."""

    def places(v: Ints) -> tuple[Ints, Bools]:
        (place, valid), field = before(v // base), v % base
        return place * (last - first + 1) + field - first, valid & (first <= field) & (field <= last)

    return places


_month = _then(_whole, 100, 1, 12)
_minute = _then(_whole, 100, 0, 59)


def _day(v: Ints) -> tuple[Ints, Bools]:
    (month, valid), day = _month(v // 100), v % 100
    start = (month - 12 * 1970).astype("M8[M]").astype("M8[D]").astype(np.int64)
    return start + day, valid & (day >= 1) & (day <= 31)


_hour = _then(_day, 100, 0, 24)


def _year_last(base: int) -> _Places:
    """A day and a month in either order, and then a year."""

    def places(v: Ints) -> tuple[Ints, Bools]:
        (a, b), year = np.divmod(v // base, 100), v % base
        valid = (np.minimum(a, b) >= 1) & (np.minimum(a, b) <= 12) & (np.maximum(a, b) <= 31)
        return year, valid & ((base == 100) | ((year >= 1900) & (year < 2100)))

    return places


@dataclass(frozen=True)
class _Spelling:
    """Numbers that, times `scale`, are whole, lie from `low` to `high`, and have `places`.

    They are refused if counts would all look so with less than this `chance`. With None, one such number is enough.
    """

    name: str
    places: _Places
    low: float
    high: float
    chance: float | None
    scale: float = 1

    def digits(self, values: Array) -> Ints | None:
        """Sorted, distinct values as whole numbers, if all of them have this spelling."""
        if not self.low <= float(values[0]) * self.scale <= float(values[-1]) * self.scale <= self.high:
            return None
        digits = np.rint(scaled := values.astype(float) * self.scale).astype(np.int64)
        slack = 2 * np.finfo(values.dtype).eps * scaled[-1] if values.dtype.kind == "f" else 1e-9
        return digits if np.abs(scaled - digits).max() <= slack and self.places(digits)[1].all() else None

    def spells(self, values: Array) -> bool:
        if (digits := self.digits(values)) is None or self.chance is None:
            return digits is not None
        gaps, true_gaps = np.diff(digits), np.diff(self.places(digits)[0])
        if not (carries := gaps != true_gaps).any():  # so both readings give the same gaps
            return False
        stride = max(int(np.gcd.reduce(gaps)), 1) if len(gaps) > 1 else 1
        counts = digits[0] + stride * np.random.default_rng(0).integers(np.ptp(digits) // stride + 1, size=1000)
        share = self.places(counts)[1].mean()  # of the counts with this stride, those that the calendar has
        # Counts that begin with a dense run are common, so the longest run without a carry is no evidence.
        run = np.cumsum(np.append(0, carries))
        outside, usual = run != np.bincount(run).argmax(), np.zeros(1) if carries.all() else gaps[~carries]
        step, after = np.median(usual), outside[1:] | carries
        even = (true_gaps == step) | (carries & (step == 1) & (true_gaps == 2))  # a year may lack week 53 or day 366
        steady = share < 1 and even[carries].mean() > 0.5 and even[after].mean() > 0.75
        if steady and (step == 1 or after.sum() >= 3 or even.sum() >= 7):
            return True
        if self.chance > _DOUBTFUL:
            return bool(share ** len(digits) < self.chance)
        telling = outside & (digits % 50 != 0)  # people choose round numbers
        unbroken = np.median(true_gaps[carries]) <= 4 * usual.mean()  # unlike bursts that start at 100, 200, ...
        return bool(share ** (telling.sum() if unbroken else len(set(run[telling]))) < self.chance)


_DOUBTFUL = 0.001
"""The `chance` of a spelling that ordinary counts often have."""
_quarter, _week, _yearday = _then(_whole, 10, 1, 4), _then(_whole, 100, 1, 53), _then(_whole, 1000, 1, 366)
_FULL_DATES = (
    _Spelling("YYYYMMDD", _day, 1700e4, 2200e4, None),
    _Spelling("YYYYMMDDHH", _hour, 1900e6, 2100e6, 0.2),
    _Spelling("YYYYMMDDHHMM", _then(_hour, 100, 0, 59), 1700e8, 2200e8, None),
    _Spelling("YYYYMMDDHHMMSS", _then(_then(_hour, 100, 0, 59), 100, 0, 60), 1700e10, 2200e10, None),
    _Spelling("YYYYMMDD.HH", _hour, 1700e6, 2200e6, None, 100),
    _Spelling("YYYYMMDD.HHMM", _then(_hour, 100, 0, 59), 1700e8, 2200e8, None, 1e4),
    _Spelling("YYYYMM", _month, 1700e2, 2200e2, 0.5),
    _Spelling("YYYYDDD", _yearday, 1900e3, 2100e3, 0.2),
    _Spelling("YYYYDDDHH", _then(_yearday, 100, 0, 23), 1900e5, 2100e5, 0.2),
    _Spelling("YYYYDDDHHMM", _then(_then(_yearday, 100, 0, 23), 100, 0, 59), 1900e7, 2100e7, 0.2),
)
_OTHER_DATES = (
    _Spelling("YYYYWW", _week, 1900e2, 2100e2, 0.05),
    _Spelling("YYYYWW", _then(_whole, 100, 0, 53), 1900e2, 2100e2, _DOUBTFUL),  # with a week 0
    _Spelling("YYYYQ", _quarter, 1800e1, 2100e1, 0.005),
    _Spelling("YYYY.MM", _month, 1700e2, 2200e2, 0.1, 100),
    _Spelling("YYYY.WW", _week, 1900e2, 2100e2, _DOUBTFUL, 100),
    _Spelling("YYYY.Q", _quarter, 1800e1, 2100e1, 0.005, 10),
    _Spelling("DDMMYYYY or MMDDYYYY", _year_last(10_000), 1e6, 32e6, 0.1),
    _Spelling("YYMMDD", _day, 1e4, 1e6, 0.002),
    _Spelling("YYMMDDHH", _hour, 1e6, 1e8, _DOUBTFUL),
    _Spelling("YYMMDDHHMM", _then(_hour, 100, 0, 59), 1e8, 1e10, _DOUBTFUL),
    _Spelling("YYMMDDHHMMSS", _then(_then(_hour, 100, 0, 59), 100, 0, 60), 1e10, 1e12, 0.002),
    _Spelling("CYYMMDD", _day, 1e6, 2e6, _DOUBTFUL),
    _Spelling("YYYY.DDD", _yearday, 1900e3, 2100e3, _DOUBTFUL, 1000),
    _Spelling("DDMMYY or MMDDYY", _year_last(100), 1e4, 32e4, _DOUBTFUL),
)
_CLOCKS = (
    _Spelling("HHMM", _minute, 0, 2400, _DOUBTFUL),
    _Spelling("HH.MM", _minute, 0, 2400, _DOUBTFUL, 100),
    _Spelling("HHMM00", _minute, 0, 2400, _DOUBTFUL, 0.01),
    _Spelling("HHMMSS", _then(_minute, 100, 0, 59), 0, 24e4, _DOUBTFUL),
)
_DAY_OF_YEAR = _Spelling("MMDD", _day, 101, 1232, _DOUBTFUL)
_SHORT_DATES = (
    _DAY_OF_YEAR,
    _Spelling("YYMM", _month, 101, 9912, _DOUBTFUL),
    _Spelling("YYDDD", _yearday, 1001, 99366, _DOUBTFUL),
    _Spelling("DDDHH", _then(_whole, 100, 0, 23), 100, 36623, _DOUBTFUL),
    _Spelling("YYQ", _quarter, 101, 994, _DOUBTFUL),
)
_CYCLES = (12, 24, 52, 53, 365, 366, 1440, 86400)
_CODES = {"YYYY": "%Y", "YY": "%y", "HHMM": "%H%M", "MM": "%m", "DDD": "%j", "DD": "%d", "HH": "%H", "SS": "%S"}


def _remedy(spelling: _Spelling) -> str:
    counts = "If they are plain numbers, say what they count, as with pd.to_timedelta(column, unit='s')."
    if spelling in _CLOCKS:
        return f"Join each to its date, as in '2024-03-01 22:30'. {counts}"
    codes = re.sub("|".join(_CODES), lambda found: _CODES[found[0]], spelling.name)
    how = f"pd.to_datetime(column.astype(int).astype(str), format='{codes}')"
    how = how if re.fullmatch("%Y(%.)+", codes) else "pd.to_datetime or pd.PeriodIndex.from_fields"
    counts = counts if spelling.scale == 1 else "If they are plain numbers, subtract the smallest."
    return f"Make dates of them with {how}. {counts}"


def require_counts(times: pd.Series, earlier: Array | None = None) -> None:
    """Refuse numeric times that spell a calendar or a clock, together with any `earlier` ones on the same axis."""
    if times.dtype.kind in "mM":
        return
    values = np.sort(pd.unique(times.to_numpy() if earlier is None else np.append(earlier, times)))
    if values.dtype.kind == "i" and 17e15 < values[0] < 22e15:  # with milliseconds, too long for a float
        values = np.unique(values // 1000)
    ends = np.append(values[:100], values[100:][-1:])  # these rule out nearly every column of counts
    for spelling in (*_FULL_DATES, *_OTHER_DATES, *_CLOCKS, *_SHORT_DATES):
        if spelling.digits(ends) is not None and spelling.spells(values):
            problem = f"looks like {spelling.name}, as do the other times, and such numbers do not measure time"
            refuse(times, np.arange(len(times)) == len(times) - 1, problem, _remedy(spelling))


def require_near(times: pd.Series, reach: float) -> None:
    """Refuse numbers that spell a date and lie far beyond the `reach` of the data, whose scale they should be on."""
    if len(times) and times.min() > 10 * reach:
        values = np.unique(times)
        for spelling in _FULL_DATES:
            if spelling.digits(values) is not None:
                problem = f"looks like {spelling.name}, but the data's times are not written so"
                refuse(times, times == values[0], problem, "Give a date, or a number on the scale of the data.")


def require_no_restart(times: pd.Series, sequences: Ints) -> None:
    """Refuse numbers that run on through a midnight or a new year, as 22, 23, 0, 1: sorting would tear them apart."""
    order = np.argsort(sequences, kind="stable")
    values, within = times.to_numpy()[order], np.diff(sequences[order]) == 0
    falls = within & (values[1:] < values[:-1])
    if not falls.any() or 4 * falls.sum() > within.sum() or np.bincount(sequences[order][1:][falls]).max() > 1:
        return
    readings = [(values, cycle) for cycle in _CYCLES if values.min() >= 0 and values.max() <= cycle]
    for clock in (*_CLOCKS, _DAY_OF_YEAR):
        if clock.digits(np.unique(values)) is not None:
            places = clock.places(np.rint(values * clock.scale).astype(np.int64))[0]
            readings.append((places, int(np.ptp(clock.places(np.array([clock.low, clock.high], dtype=int))[0]))))
    opens, closes = (np.flatnonzero(edge) for edge in (np.append(True, ~within), np.append(~within, True)))
    owner = np.searchsorted(opens, at := np.flatnonzero(falls), side="right") - 1
    for places, cycle in readings:
        across, torn = places[at + 1] + cycle - places[at], places[opens[owner]] - places[closes[owner]]
        restarts = (across > 0) & (across <= 2 * np.diff(places)[within & ~falls].max()) & (torn > across)
        refuse(
            times,
            np.isin(np.arange(len(times)), order[at + 1][restarts]) & (restarts.mean() > 0.5),
            "follows a later time, as when a clock passes midnight or a calendar the new year",
            "Use whole dates and times. If these are plain numbers, sort the rows by them.",
        )
