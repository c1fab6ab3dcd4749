"""Runs measured in time and not in rows, for data in continuous time whose moves are all dated."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arrays import STATE, Bools
from bayes_hmm.binding.base import BoundModel, Observed
from bayes_hmm.binding.gaps import BoundGaps
from bayes_hmm.results.episodes import Runs

_TICKS = 200
_LENGTHS = ("mean", "q10", "median", "q90", "longest")
DURATION_END = "duration_end"


@dataclass(frozen=True)
class Sojourns:
    """Lengths are counted in whole multiples of `tick`, up to about `longest`. An `absorbing` state has none."""

    tick: float
    longest: int
    unit: str
    absorbing: Bools

    @classmethod
    def of(cls, bound: BoundModel, observed: Observed) -> Self | None:
        """None unless runs of equal states at the rows are the sojourns themselves."""
        if not isinstance(bound, BoundGaps) or bound.unseen_moves(observed).any():
            return None
        if not (span := observed.inputs["ages"].max()) or not observed.inputs["known_exact"].any():
            return None
        tick = float(f"{span / _TICKS:.1g}")
        return cls(tick, int(span / tick) + 1, str(bound.dynamics.unit or bound.reader.time), bound.dynamics.absorbing)

    @property
    def note(self) -> str:
        return f"Every move is dated, so these are the sojourns, in {self.unit} to the nearest {self.tick:g}."

    def in_ticks(self, runs: Runs, record: Observed) -> Runs:
        """A run lasts until the row that shows the next one."""
        last, ages = runs.start + runs.length - 1, record.inputs["ages"]
        lasted = ages[last + ~record.records.is_last[last]] - ages[runs.start]
        return runs._replace(length=np.maximum(np.rint(lasted / self.tick), 1).astype(np.int64))

    def meaningful(self, index: pd.MultiIndex, states: pd.Index) -> Bools:
        """Which (state, statistic) to keep."""
        state, statistic = (index.get_level_values(level) for level in range(2))
        return (statistic == "episodes") | (~state.isin(states[self.absorbing]) & (statistic != "single_steps"))  # type: ignore[no-any-return]

    def table_in_time(self, table: pd.DataFrame) -> pd.DataFrame:
        scale = np.where(table.index.get_level_values(1).isin(_LENGTHS), self.tick, 1.0)
        return table.mul(scale, axis=0).assign(p_value=table["p_value"])

    def curves_in_time(self, curves: xr.Dataset) -> xr.Dataset:
        curves = curves.isel({STATE: ~self.absorbing})
        [dim] = curves[DURATION_END].dims
        edges = {name: (dim, curves[name].values * self.tick) for name in (dim, DURATION_END)}
        curves = curves.assign({name: curves[name] / self.tick for name in ("pmf", "hazard")}).assign_coords(edges)
        curves[dim].attrs["units"] = self.unit
        return curves
