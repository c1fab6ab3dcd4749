"""The regular times at which a tag was due to take its fixes, and the fix that stands for each."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayes_hmm.arguments import naming
from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.data.frames import refuse
from bayes_hmm.data.records import require_few_skipped
from bayes_hmm.data.times import duration, is_plain_number, usual_gap
from bayes_hmm.data.weights import repeated
from bayes_hmm.errors import DataError

_TOLERANCE = 0.1
"""How far from its due time a fix may be by default, as a share of the interval."""
_ROUNDING = 1e-5
_SECOND = pd.Timedelta(seconds=1)


class Slots(NamedTuple):
    """For each regular time: its track, and the row that stands there or -1."""

    tracks: Ints
    rows: Ints
    times: pd.Series | None


@dataclass(frozen=True)
class _Clock:
    """Times as numbers since a round `origin`. Dates count in seconds that have passed, whatever the clocks did."""

    times: pd.Series
    origin: Any

    @classmethod
    def of(cls, times: pd.Series) -> Self:
        if times.dtype.kind != "M":
            return cls(times, pd.Timedelta(0) if times.dtype.kind == "m" else 0)
        first = times.min().tz_localize(None)
        return cls(times, times.min() - (first - first.normalize()))

    @property
    def dated(self) -> bool:
        return self.times.dtype.kind in "mM"

    @property
    def values(self) -> Floats:
        return ((self.times - self.origin) / _SECOND if self.dated else self.times).to_numpy(dtype=float)

    def length(self, name: str, given: Any) -> float:
        if is_plain_number(given) == self.dated:
            held, wanted = ("times", "a length of time such as '2h'") if self.dated else ("numbers", "a number")
            raise ValueError(f"Column {self.times.name!r} holds {held}, so {name} must be {wanted}, not {given!r}.")
        with naming(name):
            return duration(given) / _SECOND if self.dated else float(given)

    def text(self, length: float) -> str:
        return str(pd.Timedelta(seconds=length).to_pytimedelta()) if self.dated else f"{length:g}"

    def write(self, values: Floats) -> pd.Series:
        if self.dated:
            return self.origin + pd.Series(np.rint(1e6 * values).astype("m8[us]"))  # type: ignore[no-any-return]
        return pd.Series(values.astype(np.int64) if self.times.dtype.kind == "i" and not (values % 1).any() else values)


def _own_interval(clock: _Clock, fixes: pd.DataFrame) -> float:
    """The usual gap, if every gap is a multiple of it. An average of uneven gaps would drift off the tag's schedule."""
    gaps = fixes.sort_values("at").groupby("track")["at"].diff()
    if (gaps := gaps[gaps > 0]).empty:
        raise DataError("No track has two different times, so there are no steps. Check time= and sequence=.")
    usual = float(f"{gaps[(gaps / usual_gap(gaps.to_numpy())).between(0.5, 1.5)].median():.12g}")
    uneven = gaps.index[np.abs(gaps / usual - np.rint(gaps / usual)) > _ROUNDING]
    problem = f"is not a whole number of the usual gaps (about {clock.text(usual)}) after the fix before"
    refuse(clock.times, fixes.index.isin(uneven), problem, "Give the interval at which fixes were due with every=.")
    return usual


def _offset(times: Floats, every: float, tolerance: float) -> float:
    """Where a track's schedule lies after the round times: where it serves the most fixes, and at them if possible."""
    phases = np.sort(times % every)
    twice, reach = np.append(phases, phases + every), tolerance + _ROUNDING * every
    counts = np.searchsorted(twice, phases + 2 * tolerance + _ROUNDING * every, "right") - np.arange(len(phases))
    if np.sum(np.minimum(phases, every - phases) <= reach) >= counts.max(initial=0):
        return 0.0
    served = twice[(first := counts.argmax()) : first + counts[first]]
    return float(np.clip(served[len(served) // 2], served[-1] - tolerance, served[0] + tolerance))


def _without_repeats(times: pd.Series, fixes: pd.DataFrame) -> pd.DataFrame:
    """Each fix once. Two places at one moment are refused, since nothing says which is right."""
    fixes = fixes.drop_duplicates(["track", "at", "east", "north"])
    located = fixes[~fixes["failed"]]
    clashing = located.index[located.duplicated(["track", "at"])]
    remedy = (
        "Name the animals with sequence=, or drop the wrong row. If the clocks were put back, give the times in UTC."
    )
    refuse(times, np.isin(np.arange(len(times)), clashing), "occurs twice in one track, at different places", remedy)
    return fixes


def place(times: pd.Series, tracks: Ints, points: Floats, every: Any, tolerance: Any, drop: bool) -> Slots:
    """Every due time from each track's first row to its last. With `drop`, fixes that serve none are left out."""
    clock = _Clock.of(times)
    fixes = pd.DataFrame({"track": tracks, "at": clock.values, "east": points[:, 0], "north": points[:, 1]})
    fixes["failed"] = fixes["east"].isna()
    every = _own_interval(clock, fixes) if every is None else clock.length("every", every)
    tolerance = _TOLERANCE * every if tolerance is None else clock.length("tolerance", tolerance)
    if not every > 0:
        raise ValueError(f"every must be above 0, not {clock.text(every)}.")
    if not 0 <= tolerance < every / 2:
        raise ValueError(f"tolerance must be from 0 to under half of the interval, which is {clock.text(every)}.")

    fixes = _without_repeats(times, fixes)
    offsets = np.zeros(tracks.max() + 1)
    for track, own in fixes.groupby("track"):
        located = own["at"] if own["failed"].all() else own["at"][~own["failed"]]
        offsets[track] = _offset(located.to_numpy(), every, tolerance)  # type: ignore[index]
    fixes["slot"] = np.rint((fixes["at"] - offsets[fixes["track"]]) / every)
    fixes["off"] = np.abs(fixes["at"] - offsets[fixes["track"]] - every * fixes["slot"])
    near = fixes["off"] <= tolerance + _ROUNDING * every
    kept = fixes[near].sort_values(["track", "slot", "failed", "off", "at"]).drop_duplicates(["track", "slot"])
    if not drop:
        unused, rows = ~fixes["failed"] & ~fixes.index.isin(kept.index), np.arange(len(times))
        schedule, remedy = f"schedule of one fix every {clock.text(every)}", "off_grid='drop' leaves such fixes out."
        problem = f"is more than {clock.text(tolerance)} off its track's {schedule}"
        refuse(times, np.isin(rows, fixes.index[unused & ~near]), problem, f"Change every= or tolerance=; or {remedy}")
        problem = f"is a second fix for one time on the {schedule}"
        refuse(times, np.isin(rows, fixes.index[unused]), problem, f"Change every=; or {remedy}")

    spans = kept.groupby("track")["slot"].diff().fillna(1).to_numpy()
    require_few_skipped(times.iloc[kept.index], spans)
    source, later = repeated(np.append(spans[1:], 1).astype(np.int64))
    owners, slots = kept["track"].to_numpy()[source], kept["slot"].to_numpy()[source] + later
    return Slots(owners, np.where(later, -1, kept.index[source]), clock.write(offsets[owners] + every * slots))
