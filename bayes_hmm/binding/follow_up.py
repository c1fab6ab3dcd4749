"""How long those who died would have been followed, and when they would have been seen."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from re import match
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_hmm.arguments import is_number
from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.data.records import MAX_ROWS
from bayes_hmm.errors import DataError

ROUNDING = 1e-9


def read_follow_up(given: Any) -> Any:
    """A finite number, a column's name, a date in ISO form, or None."""
    if isinstance(given, date | np.datetime64):
        return pd.Timestamp(given).isoformat()
    if is_number(given) and np.isfinite(given):
        return float(given)
    if given is None or isinstance(given, str):
        return given
    raise ValueError(f"follow_up must be a finite number, a date or the name of a column, not {given!r}.")


def is_column(follow_up: Any) -> bool:
    return isinstance(follow_up, str) and not match(r"\d{4}-\d\d-\d\d", follow_up)


@dataclass(frozen=True)
class Censoring:
    """Each sequence's follow-up ends at its entry of `ends`, or at an unknown time from then on if it is `open`.

    The unknown ends follow the Kaplan-Meier estimate with the roles of death and censoring reversed. None lies beyond
    the longest follow-up.
    """

    ends: Floats
    open: Bools
    weights: Floats

    @cached_property
    def _law(self) -> tuple[Floats, Floats]:
        """The distinct ends, and the chance of being followed up to each. A death comes before an equal end."""
        times, place = np.unique(self.ends, return_inverse=True)
        leaving, closed = np.bincount(place, self.weights), np.bincount(place, self.weights * ~self.open)
        later = np.cumsum(leaving[::-1])[::-1][1:]
        return times, np.append(1, np.cumprod(later / (later + closed[:-1])))

    def _reach(self, times: Floats) -> Floats:
        ends, chances = self._law
        return np.append(chances, 0)[np.searchsorted(ends, times)]  # type: ignore[no-any-return]

    def chances(self, times: Floats) -> Floats:
        """(sequences, times): the probability that follow-up would have lasted so long."""
        beyond = self.open[:, None] * self._reach(times) / self._reach(self.ends)[:, None]
        return np.where(times <= self.ends[:, None], 1.0, beyond)

    def draw(self, rng: np.random.Generator) -> Floats:
        if not self.open.any():
            return self.ends
        (ends, chances), levels = self._law, self._reach(self.ends) * (1 - rng.random(len(self.ends)))
        return np.where(self.open, ends[np.searchsorted(-chances, -levels, side="right") - 1], self.ends)


class Visits(NamedTuple):
    """Rows in order. Each has the covariates of the real row in `rows`, and the missing cells of that in `like`.

    It is `moved` if its age is not that of the former.
    """

    rows: Ints
    like: Ints
    ages: Floats
    moved: Bools


def planned_visits(
    real: Visits, first: Bools, died: Bools, dated: Bools, ends: Floats, rng: np.random.Generator
) -> Visits:
    """The visits as if nobody had died. `died` marks last rows, and `dated` those of them that are not visits.

    The gaps after a death follow the Kaplan-Meier law of those between real visits, the first given that it reaches
    past the death. A sequence's last row only shows that no visit came sooner, so a design with no interim visits gets
    none. The planned end, of which `ends` has one for each death, is the last visit, and is like a survivor's last.
    """
    ages, deaths, last = real.ages, np.flatnonzero(died), np.roll(first, -1)
    waits, closing, visits = (
        np.diff(ages, prepend=0),
        np.flatnonzero(~first & last & ~died),
        np.flatnonzero(~first & ~last),
    )
    alike = closing if len(closing) else visits
    found = [(deaths, ends, rng.choice(alike, len(deaths)) if len(alike) else deaths - 1)]
    visits, cut = visits[np.argsort(waits[visits])], np.sort(waits[~first & last])
    longer = len(cut) - np.searchsorted(cut, waits[visits] * (1 + ROUNDING), side="right")
    shares = np.append(0, 1 - np.cumprod(1 - 1 / (np.arange(len(visits), 0, -1) + longer)))
    gaps = np.append(waits[visits], np.inf)
    if len(visits) and (ends - ages[deaths]).sum() > MAX_ROWS * waits[visits].mean() / 10:
        raise DataError(f"follow_up would add over {MAX_ROWS // 10:,} visits. Check its unit.")
    # A death that is not dated was found at a visit, which the first gap then ends with.
    shortest = np.searchsorted(gaps, waits[deaths] * (1 - ROUNDING))
    chosen = np.searchsorted(shares[1:], rng.uniform(shares[shortest], 1))
    now = np.where(dated[deaths], ages[deaths - 1] + gaps[chosen], ages[deaths])
    like = np.append(visits, alike[:1] if len(alike) else 0)
    while (going := now < ends * (1 - ROUNDING)).any():
        deaths, now, ends = deaths[going], now[going], ends[going]
        found.append((deaths, now, like[chosen[going]] if len(alike) else deaths - 1))
        chosen = np.searchsorted(shares[1:], rng.random(len(deaths)))
        now = now + gaps[chosen]
    deaths, times, like = map(np.concatenate, zip(*found, strict=True))
    kept = np.flatnonzero(~died)
    rows, like, times = np.append(kept, deaths - 1), np.append(kept, like), np.append(ages[kept], times)
    order = np.lexsort((times, rows))
    return Visits(real.rows[rows[order]], real.like[like[order]], times[order], order >= len(kept))
