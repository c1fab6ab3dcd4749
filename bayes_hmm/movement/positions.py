"""Positions on a plane or on the globe, and the lengths and turns of the path through them."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayes_hmm.arguments import COLUMN
from bayes_hmm.arrays import Bools, Floats
from bayes_hmm.data.frames import find_column, folded, numbers, refuse

STEP, ANGLE = "step", "angle"
RULES = dict.fromkeys(("x", "y", "longitude", "latitude"), COLUMN)
EARTH_RADIUS = 6371.0088
"""The mean radius, in kilometres."""
_ROUNDING = 1e-14
"""An arc, in radians, under which two points are one: as 180 degrees east and west are."""


@dataclass(frozen=True)
class Coordinates:
    """The columns that hold the positions, the eastward one first."""

    names: tuple[Hashable, Hashable]
    degrees: bool

    @classmethod
    def named(cls, x: Hashable, y: Hashable, longitude: Hashable, latitude: Hashable) -> Self:
        given = [name is not None for name in (x, y, longitude, latitude)]
        if given not in ([True, True, False, False], [False, False, True, True]):
            raise ValueError(
                "Name two columns: x= and y= for projected positions such as UTM, or longitude= and latitude= for "
                "degrees."
            )
        names = (x, y) if given[0] else (longitude, latitude)
        if folded(names[0]) == folded(names[1]):
            raise ValueError(f"The two coordinates must be different columns, but both are {names[0]!r}.")
        return cls(names, degrees=given[2])

    def read(self, frame: pd.DataFrame) -> Floats:
        """(rows, 2), with NaN in both where either is missing."""
        columns = [find_column(frame, name) for name in self.names]
        east, north = map(numbers, columns)
        if self.degrees:
            remedy = "Check that the columns are not swapped. For projected positions, use x= and y=."
            refuse(columns[1], np.abs(north) > 90, "is not a latitude from -90 to 90", remedy)
            refuse(columns[0], (east < -180) | (east > 360), "is not a longitude from -180 to 360", remedy)
        return np.where(np.isnan(east + north)[:, None], np.nan, np.column_stack([east, north]))

    def path(self, points: Floats, is_last: Bools) -> tuple[Floats, Floats]:
        """At each point, the length of the step that leaves it, and the turn to the left that it makes there."""
        following = np.where(is_last[:, None], np.nan, np.roll(points, -1, axis=0))
        lengths, sine, cosine = (_on_globe if self.degrees else _on_plane)(points, following)
        angles = np.where((sine == 0) & (cosine == 0), np.nan, np.arctan2(sine, cosine))
        return lengths, np.where(angles == -np.pi, np.pi, angles) + 0.0


def _on_plane(points: Floats, following: Floats) -> tuple[Floats, Floats, Floats]:
    """The steps' lengths, and multiples of the sine and cosine of each turn. Both are 0 beside a step of length 0."""
    dx, dy = (following - points).T
    before_x, before_y = np.roll(dx, 1), np.roll(dy, 1)
    return np.hypot(dx, dy), before_x * dy - before_y * dx, before_x * dx + before_y * dy


def _on_globe(points: Floats, following: Floats) -> tuple[Floats, Floats, Floats]:
    """As `_on_plane`. A turn is the angle between the poles of two great circles, so no place on Earth is special."""
    here, there = _unit_vectors(points), _unit_vectors(following)
    pole = np.cross(here, there)
    pole[np.linalg.norm(pole, axis=1) < _ROUNDING] = 0.0
    arcs, before = np.arctan2(np.linalg.norm(pole, axis=1), np.vecdot(here, there)), np.roll(pole, 1, axis=0)
    return EARTH_RADIUS * arcs, np.vecdot(np.cross(before, pole), here), np.vecdot(before, pole)


def _unit_vectors(points: Floats) -> Floats:
    east, north = np.radians(points).T
    return np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
