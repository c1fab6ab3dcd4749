"""Finding the data of a user's own model that are made from its observations, as an autoregression's are."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from bayes_hmm.arrays import Array, Floats, Ints

MOST_STEPS = 60
_FEWEST_ROWS, _MOST_ROWS = 12, 100


@dataclass(frozen=True)
class Lag:
    """A column of the array `name` follows the observed column `source`, so many `steps` later.

    `line` is the slope and intercept that make it from the source, or None if it is made in another way.
    """

    name: str
    column: int
    source: int
    steps: int
    line: tuple[float, float] | None

    def refreshed(self, array: Array, value: Floats, age: Ints) -> Array:
        """The array to go with other observations. It is kept where they are missing, or precede the sequence."""
        assert self.line is not None
        earlier = np.roll(_columns(value)[:, self.source], self.steps) * self.line[0] + self.line[1]
        known, result = (age >= self.steps) & ~np.isnan(earlier), _columns(array).copy()
        result[known, self.column] = (earlier if array.dtype.kind == "f" else earlier.round())[known]
        return result.reshape(array.shape)


def _columns(array: Array) -> Array:
    return array.reshape(len(array), -1)


def find_lags(arrays: Mapping[str, Array], value: Floats, age: Ints) -> Iterator[Lag]:
    """Columns that rise or fall strictly with an observed column, at the same row or up to `MOST_STEPS` before it.

    An array with a few rows more or fewer than `value` is lined up at its end, and has no `line`.
    """
    for name, array in arrays.items():
        extra = len(array) - len(value)
        for column, x in enumerate(_columns(array).T):
            x = np.concatenate([np.full(max(-extra, 0), np.nan), x[max(extra, 0) :]])
            if found := _follows(x, _columns(value), age):
                yield Lag(name, column, *found[:2], None if extra else found[2])


def _follows(x: Floats, sources: Floats, age: Ints) -> tuple[int, int, tuple[float, float] | None] | None:
    usable = np.flatnonzero(np.isfinite(x))
    for steps in range(MOST_STEPS + 1):
        rows = usable[age[usable] >= steps]
        for source, y in enumerate(sources.T):
            # Nearly every column is ruled out by a few rows, which is quicker than by all.
            if all(_in_step(x[some], y[some - steps]) for some in (rows[:: 1 + len(rows) // _MOST_ROWS], rows)):
                rows_seen = rows[~np.isnan(y[rows - steps])]
                later, earlier = x[rows_seen], y[rows_seen - steps]
                if len(later) < _FEWEST_ROWS or np.ptp(later) == 0:
                    continue
                low, high = earlier.argmin(), earlier.argmax()
                slope = (later[high] - later[low]) / (earlier[high] - earlier[low])
                intercept = later[low] - slope * earlier[low]
                if np.abs(slope * earlier + intercept - later).max() <= 1e-6 * np.ptp(later):
                    return source, steps, (slope, intercept)
                if not _in_step(later, rows_seen):  # two trends are in step without one being made from the other
                    return source, steps, None
    return None


def _in_step(x: Floats, y: Array) -> bool:
    """Whether x is a strictly monotone function of y, where y is not NaN."""
    order = np.argsort(y)[: np.count_nonzero(~np.isnan(y))]
    ours, theirs = np.sign(np.diff(x[order])), np.sign(np.diff(y[order]))
    return np.array_equal(ours, theirs) or np.array_equal(ours, -theirs)
