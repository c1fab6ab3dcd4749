"""Covariates that advance with time, such as age or the hour of the day."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayes_hmm.arrays import Floats
from bayes_hmm.data.records import Records
from bayes_hmm.data.timeline import Timeline


@dataclass(frozen=True)
class Clock:
    """Rises by `rate` in one step or, in continuous time, in one unit of time.

    With a `period`, it goes back to `low` whenever it reaches `low + period`. One that `restarts` is set back at
    some rows of the data, as the time since an event is.
    """

    rate: float
    period: float | None = None
    low: float = 0.0
    restarts: bool = False

    def after(self, value: Any, elapsed: Any) -> Any:
        """What it reads so long after it read `value`."""
        later = value + self.rate * elapsed
        if self.period is None:
            return later
        return later - self.period * np.floor((later - self.low) / self.period + 1e-12)

    @property
    def cycle(self) -> float | None:
        """The time that one turn takes."""
        return self.period and self.period / abs(self.rate)


@dataclass(frozen=True)
class Clocks:
    """A model's `running` clocks by column. `rising` are covariates of its dynamics that behave as clocks, but are not.

    `unit` is that of continuous time.
    """

    running: Mapping[str, Clock] = field(default_factory=dict)
    rising: tuple[str, ...] = ()
    regular: bool = True
    unit: Any = None

    def elapsed(self, records: Records) -> Floats:
        """The steps, or the time, from each sequence's first row to each row."""
        return records.age.astype(float) if self.regular else Timeline(records, self.unit).ages

    def filled(self, records: Records) -> Records:
        """Where a clock's cell is empty, it has run on from the last value before, or else back from the first."""
        columns, rows = {}, np.arange(records.n_rows)
        for name, clock in self.running.items():
            if np.isnan(values := records.numbers(name)).any():
                seen, elapsed, sequence = ~np.isnan(values), self.elapsed(records), records.sequence_of_row
                before = np.maximum.accumulate(np.where(seen, rows, 0))
                after = np.minimum.accumulate(np.where(seen, rows, rows[-1])[::-1])[::-1]
                source = np.where(seen[before] & (sequence[before] == sequence), before, after)
                run = clock.after(values[source], elapsed - elapsed[source])
                columns[name] = np.where(seen | (sequence[source] != sequence), values, run)
        return replace(records, filled=columns) if columns else records
