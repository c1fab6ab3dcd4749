"""Time columns: reading them, and placing them on a regular grid or on a continuous clock."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.data.calendars import require_counts
from bayes_hmm.data.dates import read_text
from bayes_hmm.data.frames import is_number, lost_digits, numbers, refuse
from bayes_hmm.errors import DataError

_YEAR = pd.Timedelta(days=365.25)
_LONG_UNITS = {"year": _YEAR, "month": _YEAR / 12, "week": pd.Timedelta(weeks=1)}
_SECOND = pd.Timedelta(seconds=1)
_JITTER = 0.05
"""How far from a grid point, in steps, a time may be: enough for rounding and for a logger's drift."""


def is_plain_number(value: Any) -> bool:
    """NumPy counts a `timedelta64` among its numbers, and this does not."""
    return isinstance(value, int | float | np.number) and not isinstance(value, np.timedelta64)


def duration(unit: Any) -> pd.Timedelta:
    """A unit such as "days", "30s" or "years" (of 365.25 days) as a length of time."""
    try:
        if is_plain_number(unit) or str(unit).isdecimal():  # pandas would take it as nanoseconds
            raise ValueError(unit)
        if isinstance(unit, str) and not unit[:1].isdigit():
            return _LONG_UNITS.get(unit.lower().removesuffix("s")) or pd.Timedelta(f"1{unit}")
        return pd.Timedelta(unit)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{unit!r} is not a length of time such as 'days', 'years' or '30s'.") from error


def read_times(column: pd.Series, sequences: Ints | None = None) -> pd.Series:
    """The column as NumPy's numbers, datetimes or timedeltas. `sequences` says which rows should run in order."""
    refuse(column, column.isna(), "is not a time", "Give every row its time, or drop the row.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(column.cat.categories.dtype)
    if isinstance(column.dtype, pd.ArrowDtype):
        plain = column.array.__arrow_array__().to_pandas(date_as_object=False)
        return read_times(plain.set_axis(column.index).rename(column.name), sequences)
    column = column.infer_objects()
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype.kind in "mM":
        return column
    if not is_number(column):
        if (digits := column.astype(str).str.fullmatch(r"\s*[-+]?\d*[.,]?\d*\s*")).mean() <= 0.5:
            return read_text(column, sequences)
        if digits.all() and (values := pd.to_numeric(column, errors="coerce")).notna().all():
            require_counts(values)  # its remedy, unlike that for numbers stored as text, is the last one needed
    numbers(column)
    values = pd.to_numeric(column).to_numpy()
    whole = values.dtype.kind in "biu" and values.max(initial=0) < 2.0**63
    return pd.Series(values.astype(np.int64 if whole else np.result_type(values, "f4")), column.index, name=column.name)


def require_digits(times: pd.Series) -> None:
    """Refuse times in single precision that are too large for it, as seconds since 1970 are."""
    if times.dtype == np.float32:
        refuse(times, lost_digits(times), "has lost digits as a 32-bit float", "Read the column again as float64.")


def on_clock(times: pd.Series, clock: pd.Series) -> pd.Series:
    """Times that continue those of `clock`, in its time zone. They must be of its kind."""
    kinds = [{"M": "dates", "m": "lengths of time"}.get(t.dtype.kind, "numbers") for t in (times, clock)]
    if kinds[0] != kinds[1]:
        raise DataError(f"{times.name!r} has {kinds[0]} here, but the data's times are {kinds[1]}. Give {kinds[1]}.")
    if kinds[0] != "dates":
        return times
    if times.dt.tz is None:
        local = times.dt.tz_localize(clock.dt.tz, ambiguous="NaT", nonexistent="NaT")
        refuse(times, local.isna(), "is skipped or repeated when the clocks change", "Give its offset from UTC.")
        return local
    if clock.dt.tz is None:
        raise DataError(f"{times.name!r} has a time zone here, and the data have none. Drop it with tz_localize(None).")
    return times.dt.tz_convert(clock.dt.tz)


def _run_through_a_change(times: pd.Series, local: pd.Series) -> bool:
    """Whether the clocks change between two rows that are at most an hour apart, and so do not follow the clocks."""
    passed, read = (own.diff().to_numpy() / np.timedelta64(1, "h") for own in (times, local))
    return bool(np.any((passed > 0) & (passed <= 1 + _JITTER) & (passed != read)))


def _scales(times: pd.Series) -> Iterator[tuple[str, Floats]]:
    """The ways in which times may be evenly spaced, each with the times as numbers."""
    if times.dtype.kind not in "mM":
        yield "number", (times - times.min()).to_numpy(dtype=float)
        return
    if times.dtype.kind == "M":
        local = times.dt.tz_localize(None)
        day, from_end = local.dt.day, local.dt.days_in_month - local.dt.day
        if min(day.max() - day.min(), from_end.max()) <= 4:
            yield "months", (12 * local.dt.year + local.dt.month).to_numpy(dtype=float)
        few_a_day = times.dt.tz is not None and (local - local.dt.normalize()).nunique() <= 12
        if few_a_day and not _run_through_a_change(times, local):
            yield "wall seconds", ((local - local.min()) / _SECOND).to_numpy()
    yield "seconds", ((times - times.min()) / _SECOND).to_numpy()


@dataclass(frozen=True)
class Grid:
    """The time between the rows of a discrete-time model: `size` of a number, of seconds or of months."""

    scale: str
    size: float

    @classmethod
    def of(cls, step: Any) -> Grid:
        grid = cls("number", float(step)) if is_plain_number(step) else cls("seconds", duration(step) / _SECOND)
        if not 0 < grid.size < np.inf:
            raise ValueError(f"step must be positive, not {step!r}.")
        return grid

    def size_on(self, scale: str) -> float | None:
        """The step on a scale that can measure it. A whole number of average months is that many of the calendar's."""
        if scale.endswith(self.scale.split()[-1]):
            return self.size
        months = self.size / (_LONG_UNITS["month"] / _SECOND)
        return months if (self.scale, scale) == ("seconds", "months") and months.is_integer() else None

    def length(self, unit: Any) -> float:
        """One step in `unit`, which is "time" for the numbers of a numeric time column."""
        if (self.scale == "number") != (unit == "time"):
            expected = "'time'" if self.scale == "number" else "a length of time such as 'hours'"
            raise ValueError(f"For this time column, unit must be {expected}.")
        if self.scale == "number":
            return self.size
        return self.size * (_YEAR / 12 if self.scale == "months" else _SECOND) / duration(unit)

    def advance(self, times: pd.Series, steps: Ints) -> pd.Series:
        """Each time, so many steps later."""
        if self.scale == "number":
            return times + steps * (int(self.size) if self.size.is_integer() else self.size)
        zone = times.dt.tz if self.scale != "seconds" else None
        local = times.dt.tz_localize(None) if zone else times
        if self.scale == "months":
            offset = pd.offsets.MonthEnd if local.dt.is_month_end.all() else lambda n: pd.DateOffset(months=n)
            later = local.copy()
            for n in np.unique(steps[steps != 0]):
                later[steps == n] = (local[steps == n] + offset(int(n * self.size))).to_numpy()
        else:
            later = local + pd.to_timedelta(steps * self.size, unit="s")
        return later.dt.tz_localize(zone, ambiguous=True, nonexistent="shift_forward") if zone else later


def count_steps(times: pd.Series, opens: Bools, grid: Grid | None) -> tuple[Ints, Grid | None]:
    """The steps from each sorted time's predecessor (1 where a sequence opens), and the grid they are on."""
    steps = np.ones(len(times), dtype=np.int64)
    if opens.all():
        return steps, grid
    bad = None
    for scale, values in _scales(times):
        gaps = np.diff(values)[~opens[1:]]
        if (size := grid.size_on(scale) if grid else usual_gap(gaps)) is None:
            continue
        whole = np.rint(gaps / size) if size > 0 else np.zeros_like(gaps)
        bad = np.zeros(len(times), dtype=bool)
        bad[~opens] = (whole < 1) | (np.abs(gaps - whole * size) > _JITTER * size)
        if not bad.any():
            steps[~opens] = np.minimum(whole, 2.0**40)
            return steps, Grid(scale, size)
        tried = f"{size:g}" if scale == "number" else f"{size:g} {scale.split()[-1]}"
    if bad is None:
        held, step = ("dates or lengths of time", "a number") if times.dtype.kind in "mM" else ("numbers", "a duration")
        raise DataError(
            f"Column {times.name!r} holds {held}, which the model's step does not measure. The step, from step= or "
            f"from the fitted data, is {'a number of months' if grid and grid.scale == 'months' else step}."
        )
    remedy = "Round the times to a grid and give step=, or use CTHMM for irregular times."
    refuse(times, bad, f"is not a whole number of steps ({tried}) after the row before", remedy)
    raise AssertionError("a grid that does not fit has a bad row")


def usual_gap(gaps: Floats) -> float:
    """The shortest gap that is common. One stray time must not make every other row a skipped step."""
    short = float(np.sort(gaps)[max(min(4, len(gaps) // 4), len(gaps) // 10)])
    alike = gaps[np.abs(gaps - short) <= _JITTER * short]
    return float(f"{np.median(alike) if np.mean(alike == np.median(alike)) > 0.9 else alike.mean():.12g}")
