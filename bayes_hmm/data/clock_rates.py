"""Learning from the data how each covariate moves with time, and holding a model's clocks to that."""

import ast
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.data.clocks import Clock, Clocks
from bayes_hmm.data.expressions import operands
from bayes_hmm.data.formulas import Formula, is_new_fit
from bayes_hmm.data.frames import is_number, numbers
from bayes_hmm.data.periods import common_period, periods_of
from bayes_hmm.data.records import Records
from bayes_hmm.data.times import duration
from bayes_hmm.errors import DataError

_CALENDAR_CYCLES = ("days", "weeks", "years")
_DISAGREEMENT = 0.25
"""The share by which a clock's rise may differ from what its rate says, besides rounding."""


@dataclass(frozen=True)
class _Readings:
    """A covariate's values on the rows that have one, with their times and sequences."""

    values: Floats
    elapsed: Floats
    sequence: Ints

    @classmethod
    def of(cls, name: str, records: Records, clocks: Clocks) -> _Readings:
        seen = ~np.isnan(values := records.arrange(numbers(records.column(name)), np.nan))
        return cls(values[seen], clocks.elapsed(records)[seen], records.sequence_of_row[seen])

    @cached_property
    def _pairs(self) -> Ints:
        """The readings that have another after them in their sequence."""
        return np.flatnonzero(np.diff(self.sequence) == 0)

    @cached_property
    def rises(self) -> Floats:
        return np.diff(self.values)[self._pairs]

    @cached_property
    def gaps(self) -> Floats:
        return np.diff(self.elapsed)[self._pairs]

    @cached_property
    def rounding(self) -> float:
        return next((size for size in (1, 0.1, 0.01) if np.allclose((self.values / size + 0.5) % 1, 0.5)), 0.0)

    def turns(self, period: float) -> Floats:
        """The rises, each the short way round."""
        return (self.rises + period / 2) % period - period / 2

    def scatter(self, rate: float, period: float) -> float:
        """The circular variance of the values round those of a clock that is set afresh for each sequence."""
        angles = 2 * np.pi * (self.values - rate * self.elapsed) / period
        resultants = np.hypot(*(np.bincount(self.sequence, part(angles)) for part in (np.cos, np.sin)))
        return float((len(angles) - resultants.sum()) / len(self.gaps))

    def measured(self, period: float) -> float:
        """The average rate over the gaps that are too short to hide a turn, as judged by the shorter half."""
        if not len(self.gaps):
            return 0.0
        turns, short = self.turns(period), self.gaps <= np.median(self.gaps)
        short |= abs(turns[short].sum()) * self.gaps < self.gaps[short].sum() * period / 4
        return float(turns[short].sum() / self.gaps[short].sum())

    def pace(self, period: float, likely: Sequence[float]) -> float | None:
        """The rate at which the values go round, if they do so steadily. A `likely` rate that fits is preferred."""
        if not self.rises.any():
            return None
        turns, still, measured = self.turns(period), self.scatter(0, period), self.measured(period)
        allowed = 0.05 + self.stepwise * (np.pi / period) ** 2 / 6

        def fits(rate: float) -> bool:
            backward = (turns * rate < 0) & (abs(rate) * self.gaps < period / 2)
            near = abs(rate) * np.median(self.gaps) > period / 4 or abs(measured - rate) < _DISAGREEMENT * abs(rate)
            return bool(near and backward.mean() <= 0.02 and self.scatter(rate, period) < min(allowed, still / 5))

        rates = [rate for rate in (*likely, measured) if rate and fits(rate)]
        unseen = len(np.unique(self.sequence)) / max(abs(turns.sum()), 1) if self.stepwise else 0  # parts of a tick
        close = [rate for rate in rates if abs(rate / rates[-1] - 1) < 0.02 + unseen]
        return float(close[0]) if close else None

    @property
    def stepwise(self) -> bool:
        """Whether the values are whole numbers that mostly stand still, and go up by one at a time."""
        return self.rounding == 1 and bool((self.rises == 1).any() and (self.rises == 0).mean() > 0.3)

    def wrap(self, rate: float) -> float | None:
        """The period, if the values go against the `rate` only by whole turns of one that spans them."""
        rises = self.rises * np.sign(rate)
        if (falls := rises < 0).sum() < 2 or falls.all():
            return None
        pace = rises[~falls].sum() / self.gaps[~falls].sum()
        drops = (np.maximum(np.rint(pace * self.gaps), 1) if self.stepwise else pace * self.gaps)[falls] - rises[falls]
        period = float(np.median(drops[drops < 1.5 * drops.min()]))
        period = float(f"{round(period / self.rounding) * self.rounding if self.rounding else period:.4g}")
        whole = np.abs(drops - period * np.rint(drops / period)) <= self.rounding + 1e-3 * period
        return period if whole.mean() >= 0.9 and period >= np.ptp(self.values) else None

    def restarts(self, rate: float) -> Bools:
        """The gaps at whose end the value has fallen by more than rounding, or is back at 0."""
        rises, zero = self.rises * np.sign(rate), self.values[self._pairs + 1] == 0
        return (rises < -self.rounding) | (zero & (abs(rate) * self.gaps - rises > self.rounding))  # type: ignore[no-any-return]

    def contradicts(self, clock: Clock) -> float | None:
        """The rate that the values show, if it is not the clock's. A restart does not count."""
        rises, running = self.rises, ~self.restarts(clock.rate)
        if clock.period is not None:
            rises, running = self.turns(clock.period), abs(clock.rate) * self.gaps < clock.period / 2
        rise, time = rises[running].sum(), self.gaps[running].sum()
        slack = 1.5 * self.rounding * len(np.unique(self.sequence[self._pairs[running]])) ** 0.5
        allowed = _DISAGREEMENT * abs(clock.rate) * time + slack
        return float(rise / time) if abs(rise - clock.rate * time) > allowed else None

    def rise_with_time(self) -> bool:
        """Whether the values mostly rise at one pace, or go round, or else never fall and rise in every sequence."""
        if not self.rises.any() or len(np.unique(self.values)) <= 2:
            return False
        paces = self.rises / self.gaps
        if (usual := np.median(paces)) > 0 and len(paces) >= 10 and (np.abs(paces / usual - 1) < 0.1).mean() >= 0.8:
            return True
        if self.rises.min() < 0:
            return (period := self.wrap(1)) is not None and self.pace(period, []) is not None
        owners = np.unique(self.sequence[self._pairs], return_inverse=True)[1]
        rises, spans = np.bincount(owners, self.rises), np.bincount(owners, self.gaps)
        steady = spans * rises.sum() / spans.sum()
        return bool(rises.all() or (np.abs(rises - steady) <= self.rounding + 0.05 * steady).mean() > 0.95)


def _tick(records: Records | None, clocks: Clocks) -> float:
    """A step, in the unit in which users state rates."""
    grid = None if records is None else records.grid
    return grid.size if clocks.regular and grid is not None and grid.scale == "number" else 1.0


def _likely_rates(period: float, records: Records, clocks: Clocks, readings: _Readings) -> list[float]:
    """One for one with time; a turn in a day, a week or a year; and a turn in a whole number of steps."""
    rates, grid = [_tick(records, clocks)], records.grid
    if clocks.regular and grid is not None and grid.scale != "number":
        rates += [period * grid.length(unit) for unit in _CALENDAR_CYCLES]
    elif clocks.unit is not None:
        rates += [period * (duration(clocks.unit) / duration(unit)) for unit in _CALENDAR_CYCLES]
    if clocks.regular and (measured := readings.measured(period)):
        rates += [period / (np.rint(period / measured) or np.inf)]
    return rates


def _learned(
    rate: float | None, uses: list[float | None], cyclic: bool, readings: _Readings, records: Records, clocks: Clocks
) -> Clock:
    """`rate` is the stated one. The data's own pace round a cycle takes its place if they differ only by rounding.

    A column that has a trend or a step besides its cycle wraps only if its values stay within one period.
    """
    period, low, way = common_period(uses), readings.values.min(initial=np.inf), rate or 1.0
    within = period and readings.values.max(initial=-np.inf) - low <= period
    pace = period and readings.pace(period, _likely_rates(period, records, clocks, readings))
    if period is None or (None in uses and not (within and (cyclic or (readings.rises * way < 0).any()))):
        period = readings.wrap(way)
        pace = pace or (period and readings.pace(period, _likely_rates(period, records, clocks, readings)))
    tick = _tick(records, clocks)
    spellings = [tick * float(f"{pace / tick:.{digits}g}") for digits in range(3, 9)] if pace else []
    rate = pace if pace and (rate is None or np.isclose(rate, spellings, 1e-12, 0).any()) else rate or tick
    from_zero = period is None or (low >= 0 and readings.values.max(initial=0) < period)
    restarts = period is None and bool(readings.restarts(rate).any())
    whole = clocks.regular and 0 < rate < 1 and readings.stepwise
    return Clock(rate, period, 0.0 if from_zero else float(low), restarts, whole)


def _tested_for_equality(formulas: Sequence[Formula]) -> set[str]:
    nodes = (node for formula in formulas for f in formula.factors for node in ast.walk(f.value))
    tests = (node for node in nodes if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq))
    return {side.id.strip("`") for test in tests for side in operands(test) if isinstance(side, ast.Name)}


def _require_like_units(name: str, starts: Floats, longest: float) -> None:
    """No sequence has two values to show the rate, and an age in years would run far too fast on a scale of days."""
    if len(np.unique(starts)) > 1 and longest > 2 * np.abs(starts).max():
        raise DataError(
            f"The clock {name!r} starts at up to {starts.max():.4g}, and would rise by as much as {longest:,.0f}. "
            f"State its rate: clocks={{{name!r}: 1 / 365.25}} for years against days, say, or 1 if the units are equal."
        )


def learn_clocks(
    clocks: Clocks, declared: Mapping[str, float | None], formulas: Sequence[Formula], of_dynamics: Collection[str],
    records: Records | None, step: float,
) -> Clocks:  # fmt: skip
    """The clocks that are `declared`, and those columns of cyclic splines that go round steadily in the data.

    A declared rate of None is one for one with time, and 0 says that the column is no clock. `step` is the length of a
    step on a numeric time column, if there are no records to say so.
    """
    running, rising, tick = {}, [], step if records is None else _tick(records, clocks)
    groups = {name for formula in formulas for grouping in formula.groupings for name in grouping}
    factors = {name for formula in formulas for name in formula.categorical}
    cyclic = {spline.column for formula in formulas for spline in formula.splines if spline.period}
    for name in dict.fromkeys(name for formula in formulas for name in formula.columns):
        rate = declared.get(name)
        if name in declared and rate != 0 and (name in groups or (name in factors and not clocks.regular)):
            raise ValueError(
                f"clocks names {name!r}, but a group cannot be a clock, nor can a column in C() in continuous time. "
                f"Use s({name}), or steps such as I({name} >= 6)."
            )
        if rate == 0 or name in groups or not (name in declared or name in cyclic or name in of_dynamics):
            continue
        uses = periods_of(name, formulas)
        if (name in declared or name in cyclic) and not clocks.regular and name in _tested_for_equality(formulas):
            raise ValueError(f"The clock {name!r} is never equal to a value for any length of time. Use < or >=.")
        if records is None:
            if name in declared:
                running[name] = Clock((rate or 1.0) * tick, None if None in uses else common_period(uses))
            continue
        if (
            name in declared
            and records.times is not None
            and records.times.name == name
            and records.times.dtype.kind in "mM"
        ):
            raise DataError(
                f"A clock must be a number, and {name!r} holds dates. For the time since entry, add a column that is 0 "
                "on each sequence's first row and empty on the others, and use that in the formula and in clocks=."
            )
        if name not in declared and not is_number(records.column(name)):
            continue
        readings, period = _Readings.of(name, records, clocks), common_period(uses)
        turning = period and readings.pace(period, _likely_rates(period, records, clocks, readings))
        if name in declared or (name in cyclic and turning):
            running[name] = _learned(rate and rate * tick, uses, name in cyclic, readings, records, clocks)
            if rate is None and not len(readings.gaps) and running[name].period is None and is_new_fit():
                _require_like_units(name, readings.values, tick * clocks.elapsed(records).max())
        elif name in of_dynamics and (turning or readings.rise_with_time()):
            rising.append(name)
    learned = replace(clocks, running=running, rising=tuple(rising))
    if records is not None and is_new_fit():
        require_pace(learned, records)
    return learned


def require_pace(clocks: Clocks, records: Records) -> None:
    """Refuse data in which a clock stands still, or runs at another rate than the model's."""
    for name, clock in clocks.running.items():
        if (shown := _Readings.of(name, records, clocks).contradicts(clock)) is None:
            continue
        tick = _tick(records, clocks)
        per = (
            "a step"
            if clocks.regular and (records.grid is None or records.grid.scale != "number")
            else "a unit of time"
        )
        found = f"{name!r} is a clock that rises by {clock.rate / tick:.4g} in {per}, but in these data it"
        if shown == 0:
            raise DataError(
                f"{found} stands still. Give its value at each row's own time, or leave it empty after each sequence's "
                "first row."
            )
        if clocks.regular and records.times is None and shown * clock.rate < 0:
            raise DataError(f"{found} runs backwards. Sort the rows by time, or name their times with time=.")
        raise DataError(
            f"{found} rises by {shown / tick:.4g}. Correct the column, or state its rate: "
            f"clocks={{{name!r}: {shown / tick:.4g}}}."
        )
