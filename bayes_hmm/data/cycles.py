"""Whole turns of the periodic clocks, step by step, and the place in them at which each sequence starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.data.clocks import Clock, exact_readings
from bayes_hmm.data.records import Records
from bayes_hmm.errors import DataError

MAX_STEPS, MAX_ROWS = 100_000, 2_000_000
_SLIP = 1e-6
"""The share of a turn by which a clock may miss its start at the end of a cycle."""


class LongCycle(DataError):
    """The clocks take too long to read the same again."""

    @classmethod
    def of(cls, clocks: Mapping[str, Clock], problem: str, unit: str = "steps") -> Self:
        turns = " and ".join(f"{name!r}, which turns in {clock.cycle:,.8g} {unit}" for name, clock in clocks.items())
        slowest = max(clocks, key=lambda name: clocks[name].cycle or 0)
        return cls(
            f"Cannot follow the cycle of {turns}: {problem}. To hold a slow clock at its first value, give the model "
            f"clocks={{{slowest!r}: 0}}."
        )


def cycle_steps(clocks: Mapping[str, Clock]) -> int:
    """The fewest steps after which all the clocks read the same again, such as 1,461 for a year of 365.25 days."""
    for most in (2000, MAX_STEPS):
        turns = np.arange(1, most + 1)[:, None] / np.array([clock.cycle for clock in clocks.values()])
        if (whole := ((np.abs(turns - np.rint(turns)) < _SLIP) & (turns > 0.5)).all(axis=1)).any():
            return int(whole.argmax()) + 1
    raise LongCycle.of(clocks, f"it does not repeat within {MAX_STEPS:,} steps. Check its period and its rate")


def through_cycle(clock: Clock, regular: bool, parts: int) -> Floats:
    """Readings from the start of a turn to its end, in about so many equal parts: whole steps, if `regular`."""
    assert clock.cycle is not None
    if clock.whole and (clock.period or 0) <= parts:
        return clock.low + np.arange((clock.period or 0) + 1)
    times = np.linspace(0, clock.cycle, parts + 1)
    times = np.unique(np.floor(times + _SLIP)) if regular and clock.cycle > 3 else times
    readings = rounded(clock, clock.low + times * abs(clock.rate))
    return np.floor(readings) if clock.whole else readings  # type: ignore[no-any-return]


def rounded(clock: Clock, readings: Any) -> Any:
    """Without the last digits, which could put 6:00 on the wrong side of I(hour >= 6)."""
    return np.round(readings, _digits(clock))


def _digits(clock: Clock) -> int:
    return 8 - int(np.floor(np.log10(abs(clock.rate))))


@dataclass(frozen=True)
class Cycles:
    """Rows that differ only by whole steps of the `clocks` lie on one cycle, and share its work.

    Each cycle has so many `steps`, the other covariates of its `source` row, and clocks that begin at its `origin`
    (cycles, clocks). With the cycles laid end to end, each row has its `place`.
    """

    clocks: Mapping[str, Clock]
    steps: int
    source: Ints
    origin: Floats
    place: Ints

    @classmethod
    def of(cls, table: pd.DataFrame, clocks: Mapping[str, Clock]) -> Self:
        if not clocks:
            return cls(clocks, 1, np.arange(len(table)), np.zeros((len(table), 0)), np.arange(len(table)))
        steps, periods = cycle_steps(clocks), np.array([clock.period for clock in clocks.values()])
        starts, start_of_row = np.unique(table[list(clocks)].to_numpy(dtype=float), axis=0, return_inverse=True)
        rates, scale = np.array([clock.rate for clock in clocks.values()]), 10**7

        def keys(values: Floats) -> list[tuple[int, ...]]:
            return list(map(tuple, (np.rint(np.nan_to_num(values / periods) * scale) % scale).tolist()))

        def require_room(n_cycles: int) -> None:
            if n_cycles * steps > MAX_ROWS:
                raise LongCycle.of(
                    clocks,
                    f"it has {steps:,} steps and is needed {n_cycles:,} times or more, and the limit is {MAX_ROWS:,} "
                    "steps in all. Round the covariates so that fewer starts differ",
                )

        met: dict[tuple[int, ...], tuple[int, int]] = {}
        for number, key in enumerate(wanted := keys(starts)):
            if key not in met:
                require_room(len(met) // steps + 1)
                turn = keys(starts[number] + rates * np.arange(steps)[:, None])
                for phase, later in enumerate(turn):
                    met.setdefault(later, (number, phase))
        origin, phase = np.array([met[key] for key in wanted])[start_of_row].T
        others = [pd.factorize(table[name])[0] for name in table if name not in clocks]
        _, source, cycle = np.unique(np.column_stack([*others, origin]), True, True, axis=0)
        require_room(len(source))
        return cls(clocks, steps, source, starts[origin[source]], cycle * steps + phase)

    @classmethod
    def of_first_rows(cls, records: Records, covariates: Sequence[str], clocks: Mapping[str, Clock]) -> Self:
        """The cycles on which the sequences start."""
        table = {name: records.cells(name, records.starts) for name in covariates}
        table |= {name: exact_readings(records, name, clock)[records.starts] for name, clock in clocks.items()}
        return cls.of(pd.DataFrame(table), clocks)

    @property
    def lengths(self) -> Ints:
        return np.full(len(self.source), self.steps)

    def columns(self) -> dict[str, Floats]:
        """Each clock at every step of the cycles."""
        return {
            name: rounded(clock, clock.after(origin[:, None], np.arange(self.steps))).ravel()
            for (name, clock), origin in zip(self.clocks.items(), self.origin.T, strict=True)
        }

    def after(self, records: Records) -> Records:
        """The records whose first rows gave these cycles, followed by each cycle as one more sequence."""
        rows = np.append(np.arange(records.n_rows), np.repeat(records.starts[self.source], self.steps))
        filled = {name: values[rows] for name, values in records.filled.items()}
        for name, values in self.columns().items():
            filled[name] = np.append(own := records.numbers(name), _as_in(own, values, self.clocks[name]))
        sequences = records.sequences.append(records.sequences[self.source])
        lengths = np.append(records.lengths, self.lengths)
        return replace(records, order=records.frame_rows[rows], lengths=lengths, sequences=sequences, filled=filled)


def _as_in(data: Floats, values: Floats, clock: Clock) -> Floats:
    """The values, with the data's own last digits where they occur there, so that both share a row of the design."""
    seen, near = np.unique(data), 10.0 ** -_digits(clock)
    nearest = seen[np.minimum(np.searchsorted(seen, values - near), len(seen) - 1)]
    return np.where(np.abs(nearest - values) <= near, nearest, values)
