"""Times typed as text. Each is read by its parts, and nothing that it leaves out, such as a century, is supplied."""

import re
from datetime import date, timedelta
from functools import lru_cache

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Ints
from bayes_hmm.data.frames import refuse

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_ISO_DAY, _ISO_CLOCK = r"\d{4}-\d\d-\d\d", r"[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
_ELAPSED = r"\d+:[0-5]\d:[0-5]\d(?:\.\d+)?"
_CLOCK = re.compile(
    r"(?:(?<=\d)t|(?<=[a-z]\d{4}):|(?<=^\d{4}[-/]\d\d[-/]\d\d) |(?<=^\d{8}) |"
    r"(?<![\d:])(?=\d\d?(?::\d\d|\s*[ap]\.?m)))"  # its start
    r"(\d\d?)(?::?(\d\d))?(?::?(\d\d(?:[.,]\d+)?))?"
    r"\s*(?:([ap])\.?m\.?)?\s*(z|utc|gmt)?\s*([-+]\d\d(?::?\d\d)?(?!\d))?"
)
_CONVERT = "convert the column with pd.to_datetime(..., format=...)."
_ADD_DATE = (
    "If it is the time of day, join it to its date, as in '2024-03-01 22:30'. If it is the time since the start, "
    "write it as hours:minutes:seconds and convert the column with pd.to_timedelta."
)


def _named(word: str, names: str) -> int:
    """The number of the name that a word spells or abbreviates, or else 0."""
    return next((i for i, name in enumerate(names.split(), 1) if len(word) > 2 and name.startswith(word)), 0)


@lru_cache(maxsize=4096)
def _day(text: str, day_first: bool) -> str:
    """A date with a four-digit year in ISO form, or else nothing. A month, quarter or week is its first day."""
    words = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b|\b(of|at)\b", " ", text))
    words = [word for word in words if not _named(word, _WEEKDAYS)]
    kinds = "".join(
        {1: "n", 2: "n", 3: "j", 4: "Y", 8: "D"}.get(len(word), "?") if word.isdecimal()
        else "M" if _named(word, _MONTHS) else {"q": "Q", "w": "W"}.get(word, "?")
        for word in words
    )  # fmt: skip
    parts = [int(word) if word.isdecimal() else _named(word, _MONTHS) for word in words]
    try:
        match kinds, parts:
            case "D", _:
                return date.fromisoformat(words[0]).isoformat()
            case ("Ynn" | "YMn", [y, m, d]) | ("nMY", [d, m, y]) | ("MnY", [m, d, y]):
                return date(y, m, d).isoformat()
            case "nnY", [a, b, y]:
                return (date(y, b, a) if day_first else date(y, a, b)).isoformat()
            case ("Yn" | "YM", [y, m]) | ("nY" | "MY", [m, y]):
                return date(y, m, 1).isoformat()
            case ("YQn", [y, _, q]) | ("QnY", [_, q, y]) | ("nQY", [q, _, y]):
                return date(y, 3 * q - 2, 1).isoformat()
            case "YWn" | "YWnn", [y, _, week, *weekday]:
                return date.fromisocalendar(y, week, *(weekday or [1])).isoformat()
            case "Yj", [y, d] if (day := date(y, 1, 1) + timedelta(d - 1)).year == y:
                return day.isoformat()
    except ValueError, OverflowError:
        pass
    return ""


def _split(text: str) -> tuple[str, str, str]:
    """The date as typed, and the time of day and the offset from UTC in ISO form."""
    if not (found := _CLOCK.search(text)):
        return text, "", ""
    hour, minute, second, half, utc, offset = found.groups("")
    if half and int(hour) <= 12:
        hour = str(int(hour) % 12 + 12 * (half == "p"))
    clock = f"T{hour:0>2}:{minute or '00'}:{second.replace(',', '.') or '00'}"
    return f"{text[: found.start()]} {text[found.end() :]}", clock, offset or (utc and "Z")


def read_text(column: pd.Series, sequences: Ints | None) -> pd.Series:
    """Text as datetimes or timedeltas. A clock with no date must not run backwards in any of the `sequences`."""
    text = column.astype(str).str.strip()
    if text.str.fullmatch(rf"-?\d+ days?(?:,? \+?{_ELAPSED})?").all():
        return pd.to_timedelta(text)
    if text.str.fullmatch(_ELAPSED).all():
        elapsed = pd.to_timedelta(text)
        if sequences is not None:
            earlier = elapsed.groupby(sequences).diff() < pd.Timedelta(0)
            refuse(column, earlier, "is earlier than the row before, and has no date to tell its day", _ADD_DATE)
        return elapsed
    zoned = bool(text.str.fullmatch(rf"{_ISO_DAY}{_ISO_CLOCK}(?:Z|[-+]\d\d:\d\d)").all())
    if not zoned and not text.str.fullmatch(f"{_ISO_DAY}(?:{_ISO_CLOCK})?").all():
        return _read_dates(column, text)
    times = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=zoned)
    refuse(column, times.isna(), "is not a time", "Correct it.")
    return times


def _read_dates(column: pd.Series, text: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(text.str.normalize("NFKC").str.lower())
    days, clocks, offsets = zip(*map(_split, distinct), strict=True)
    day_first, month_first = (np.array([_day(day, order) for day in days]) for order in (True, False))
    if (unread := (day_first == "") & (month_first == "")).any():
        typed, bad = days[(first := int(unread.argmax()))], unread[codes]
        refuse(column, bad & (clocks[first] != "" and not typed.strip()), "has no date", _ADD_DATE)
        short = bool(re.search(r"\d", typed)) and not re.search(r"\d{4}", typed)
        refuse(column, bad & short, "has no four-digit year", f"Write the year in full, or {_CONVERT}")
        refuse(column, bad, "is not a time", f"Correct it, or {_CONVERT}")
    if not (fitting := [reading for reading in (day_first, month_first) if (reading != "").all()]):
        refuse(column, (day_first == "")[codes], "has its month first, and other rows their day", "Type them alike.")
    refuse(
        column, (fitting[0] != fitting[-1])[codes], "could have its day or its month first", f"To say which, {_CONVERT}"
    )
    years = distinct.str.extract(r"^\d\d(\d\d)\W(\d\d)$").astype(float)
    seasons = len(years) > 1 and bool(((years[0] + 1) % 100 == years[1]).all())
    refuse(column, (codes >= 0) & seasons, "could be a month or a season of two years", "Give a year, or a whole date.")
    if text.str.fullmatch(r"\d{4}\W[1-4]|[1-4]\W\d{4}").all():
        refuse(column, codes >= 0, "could be a month or a quarter", "Write it as 2024-01 or as 2024Q1.")
    zoned = np.array(offsets) != ""
    refuse(column, ~zoned[codes] & zoned.any(), "has no time zone, and other rows have one", "Type them alike.")
    iso = [day + clock + offset for day, clock, offset in zip(fitting[0].tolist(), clocks, offsets, strict=True)]
    times = pd.to_datetime(iso, format="ISO8601", errors="coerce", utc=bool(zoned.any()))[codes]
    refuse(column, times.isna(), "is not a time", f"Correct it, or {_CONVERT}")
    return pd.Series(times, column.index, name=column.name)
