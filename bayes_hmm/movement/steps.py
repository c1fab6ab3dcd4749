"""A table of fixes as a table of step lengths and turning angles."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arguments import COLUMN, COLUMNS, LENGTH_OF_TIME, Rule, checked, is_number, one_of
from bayes_hmm.arrays import Ints
from bayes_hmm.data.frames import detached, find_column, folded, to_frame
from bayes_hmm.data.ids import id_columns, read_ids
from bayes_hmm.data.records import time_column, without_blank_rows
from bayes_hmm.errors import DataError
from bayes_hmm.movement.positions import ANGLE, RULES, STEP, Coordinates
from bayes_hmm.movement.schedule import Slots, place

FIX_TIME = "fix_time"
_INTERVAL = LENGTH_OF_TIME | Rule("a number from 0", lambda value: is_number(value) and 0 <= value < np.inf)


@checked(
    **RULES, time=COLUMN, sequence=COLUMNS, every=_INTERVAL, tolerance=_INTERVAL, off_grid=one_of("refuse", "drop")
)
def steps_and_angles(
    data: Any,
    *,
    x: Hashable | None = None,
    y: Hashable | None = None,
    longitude: Hashable | None = None,
    latitude: Hashable | None = None,
    time: Hashable | None = None,
    sequence: Hashable | Sequence[Hashable] | None = None,
    every: Any = None,
    tolerance: Any = None,
    off_grid: str = "refuse",
) -> pd.DataFrame:
    """Turn tracks of positions into step lengths and turning angles at regular times, ready for a model.

    Nothing is interpolated. Where a fix is missing, so are the two steps and the three angles that need it.

    Parameters
    ----------
    data : data frame
        A row for each fix, in a pandas, polars or Arrow table, an xarray Dataset or a dict of arrays.
    x, y : column name, optional
        Projected positions, such as UTM eastings and northings. Steps are in their unit.
    longitude, latitude : column name, optional
        Positions in degrees, in place of `x` and `y`. Steps are then in kilometres, along great circles.
    time : column name, optional
        When each fix was taken, as dates or numbers. Without it, rows are taken in the order given, one step apart.
    sequence : column name or list of them, optional
        Says which track a row belongs to, such as an animal. By default there is one.
    every : length of time or number, optional
        The interval at which fixes were due, such as "2h". You may leave it out if the times are exactly regular,
        apart from missing fixes.
    tolerance : length of time or number, optional
        How early or late a fix may be, such as "5min". By default, a tenth of the interval.
    off_grid : "refuse" or "drop", default "refuse"
        What to do with a fix that is outside the tolerance, or further from its due time than another fix. "drop" also
        thins a track to a longer interval.

    Returns
    -------
    pandas.DataFrame
        A row for each due time of each track, in order and numbered from 0. `step` is the distance from this row to
        the next. `angle` is the turn made at this row, in radians from -π to π and positive to the left. It is missing
        beside a step of length 0. The time column holds the due time, and `fix_time` the recorded one. Your other
        columns are kept. They are empty at a missing fix, unless they never change within a track.

    Raises
    ------
    DataError
        If a track is at two places at once, or a fix is off the schedule.

    Examples
    --------
    >>> import bayes_hmm as bh
    >>> fixes = {"hour": [0, 1, 2, 4, 5], "east": [0, 3, 3, 9, 9], "north": [0, 0, 4, 6, 8]}
    >>> bh.steps_and_angles(fixes, x="east", y="north", time="hour")[["hour", "step", "angle"]].round(2)
       hour  step  angle
    0     0   3.0    NaN
    1     1   4.0   1.57
    2     2   NaN    NaN
    3     3   NaN    NaN
    4     4   2.0    NaN
    5     5   NaN    NaN
    """
    coordinates, ids = Coordinates.named(x, y, longitude, latitude), id_columns(sequence)
    named = [*coordinates.names, *ids, *([] if time is None else [time])]
    if len(set(map(folded, named))) < len(named):
        raise ValueError(f"The coordinates, sequence and time must be different columns, not {named}.")
    if time is None and (every is not None or tolerance is not None or off_grid != "refuse"):
        raise ValueError("every, tolerance and off_grid are about the times of the fixes, so they need time=.")
    frame = to_frame(data, coordinates.names)
    frame = without_blank_rows(detached(frame, frame.columns), coordinates.names, placed=time is not None or bool(ids))
    points, tracks = coordinates.read(frame), read_ids(frame, ids)
    if np.isnan(points).all():
        raise DataError(f"No row has both {coordinates.names[0]!r} and {coordinates.names[1]!r}.")

    table = frame.reset_index([level for level in frame.index.names if level is not None and level not in frame])
    spelling = {folded(name): name for name in table.columns} | {name: name for name in table.columns}
    if taken := [name for name in (STEP, ANGLE, *[FIX_TIME] * (time is not None)) if name in spelling]:
        raise DataError(f"The data already have a column {spelling[taken[0]]!r}. Drop it or rename it.")
    if time is None:
        order = np.argsort(tracks.codes, kind="stable")
        slots = Slots(tracks.codes[order], order, None)
    else:
        times = time_column(frame, time, tracks.codes)
        slots = place(times, tracks.codes, points, every, tolerance, off_grid == "drop")

    result = _arranged(table, slots, tracks.codes)
    first = np.unique(tracks.codes, return_index=True)[1][slots.tracks]
    for name in ids:
        result[spelling.get(name, spelling[folded(name)])] = find_column(frame, name).array[first]
    for name in coordinates.names:
        own = spelling.get(name, spelling[folded(name)])
        result[own] = result[own].mask(slots.rows < 0)
    if time is not None:
        result[spelling.get(time, spelling[folded(time)])] = slots.times
        result[FIX_TIME] = _at_slots(times, slots.rows)
    is_last = np.diff(slots.tracks, append=-1) != 0
    result[STEP], result[ANGLE] = coordinates.path(np.vstack([points, [np.nan] * 2])[slots.rows], is_last)
    return result


def _at_slots(column: pd.Series, rows: Ints) -> pd.Series:
    """The column at these rows, and empty at -1. Whole numbers keep all their digits."""
    if rows.min() < 0 and isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu":
        column = column.convert_dtypes()
    return column.reset_index(drop=True).reindex(rows).reset_index(drop=True)


def _arranged(table: pd.DataFrame, slots: Slots, tracks: Ints) -> pd.DataFrame:
    """The table's rows at their slots. A column that never changes within a track has its value at every slot."""
    first, columns = np.unique(tracks, return_index=True)[1], []
    for _, column in table.items():
        values = column.reset_index(drop=True)
        constant = slots.rows.min() < 0 and values.equals(_at_slots(values, first[tracks]))
        columns.append(_at_slots(values, first[slots.tracks] if constant else slots.rows))
    return pd.concat(columns, axis=1).set_axis(table.columns, axis=1)
