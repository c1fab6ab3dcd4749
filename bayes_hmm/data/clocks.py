"""Covariates that advance with time, such as age or the hour of the day."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Floats
from bayes_hmm.data.records import Records
from bayes_hmm.data.timeline import Timeline


@dataclass(frozen=True)
class Clock:
    """Rises by `rate` in one step or, in continuous time, in one unit of time.

    With a `period`, it goes back to `low` whenever it reaches `low + period`. One that `restarts` is set back at
    some rows of the data, as the time since an event is. A `whole` one shows only whole numbers, and so stands still
    for several steps, as the month does on daily rows.
    """

    rate: float
    period: float | None = None
    low: float = 0.0
    restarts: bool = False
    whole: bool = False

    def after(self, value: Any, elapsed: Any) -> Any:
        """What it reads so long after it read `value`."""
        later = value + self.rate * elapsed
        later = np.floor(later + 1e-9) if self.whole else later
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
                run = clock.after(exact_readings(records, name, clock)[source], elapsed - elapsed[source])
                columns[name] = np.where(seen | (sequence[source] != sequence), values, run)
        return replace(records, filled=columns) if columns else records


def exact_readings(records: Records, name: str, clock: Clock) -> Floats:
    """A clock in whole numbers has gone on since it last moved. Before its first move, the next one tells how far."""
    values, rate = records.numbers(name), clock.rate
    if not clock.whole:
        return values
    table = pd.DataFrame({"value": values, "time": records.age, "sequence": records.sequence_of_row}).dropna()
    since = table.groupby("sequence").diff().fillna(0)
    seen = table["time"].where(since["value"] != 0)
    sharp = seen.where(since["time"] == 1).groupby(table["sequence"])  # these date the moves in skipped steps
    known = sharp.ffill().fillna(sharp.bfill())
    due = (known + np.floor((seen - known) * rate + 1e-9) / rate).round().clip(seen - since["time"] + 1, seen)
    moved = due.fillna(seen).groupby(table["sequence"])
    gone = (rate * (table["time"] - moved.ffill())).fillna(1 - rate * (moved.bfill() - table["time"]))
    return values + gone.fillna(rate * table["time"]).clip(0, 1 - rate).reindex(range(len(values))).to_numpy()
