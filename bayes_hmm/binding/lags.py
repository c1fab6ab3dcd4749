"""The lags among the data of a user's own model, which can be made again from other observations."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from bayes_hmm.arrays import Array, Floats, Ints

MOST_STEPS, FEWEST_ROWS = 60, 12
SHAPES: tuple[Callable[[Floats], Floats], ...] = (np.positive, np.square, np.abs)


def as_columns(array: Array) -> Array:
    return array.reshape(len(array), -1)


@dataclass(frozen=True)
class Lag:
    """A column of the array `name` is a line in a `shape` of the observed column `source`, so many `steps` before."""

    name: str
    column: int
    source: int
    steps: int
    shape: Callable[[Floats], Floats]
    slope: float
    intercept: float

    def refreshed(self, array: Array, value: Floats, age: Ints) -> Array:
        """The array to go with other observations. It is kept where they are missing, or precede the sequence."""
        earlier = self.shape(np.roll(as_columns(value)[:, self.source], self.steps)) * self.slope + self.intercept
        known, result = (age >= self.steps) & ~np.isnan(earlier), as_columns(array).copy()
        result[known, self.column] = (earlier if array.dtype.kind == "f" else earlier.round())[known]
        return result.reshape(array.shape)


def find_lag(name: str, column: int, x: Floats, value: Floats, age: Ints) -> Lag | None:
    """The simplest lag, of up to `MOST_STEPS` rows, whose values are x."""
    usable = np.flatnonzero(np.isfinite(x))
    some = usable[:: 1 + len(usable) // 200]  # nearly every lag is ruled out by a few rows, which is quicker
    for shape, steps, (source, y) in product(SHAPES, range(MOST_STEPS + 1), enumerate(as_columns(value).T)):
        for rows in (some, usable):
            rows = rows[age[rows] >= steps]
            rows = rows[~np.isnan(y[rows - steps])]
            if (line := _line(shape(y[rows - steps]), x[rows])) is None:
                break
        if line is not None and line[0] and len(rows) >= FEWEST_ROWS:
            return Lag(name, column, source, steps, shape, *line)
    return None


def _line(earlier: Floats, later: Floats) -> tuple[float, float] | None:
    """The slope and intercept that make `later` from `earlier`, if any do."""
    if len(later) == 0:
        return 0.0, 0.0
    low, high = earlier.argmin(), earlier.argmax()
    slope = (later[high] - later[low]) / (earlier[high] - earlier[low] or np.inf)
    intercept = later[low] - slope * earlier[low]
    return (slope, intercept) if np.abs(slope * earlier + intercept - later).max() <= 1e-6 * np.ptp(later) else None
