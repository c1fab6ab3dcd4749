"""Moves, dwell times, shares and parameters on the scales that people read, averaged over rows of covariates."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import is_label
from bayes_hmm.arrays import CHAIN, DRAW, FROM_STATE, STATE, TO_STATE, Floats
from bayes_hmm.binding.base import Observed, Values
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.chains.constant import has_one_stationary_law
from bayes_hmm.data.clocks import Clock
from bayes_hmm.data.cycles import LongCycle
from bayes_hmm.data.populations import read_population
from bayes_hmm.display import Preformatted, note
from bayes_hmm.parameters.labelled import as_dict
from bayes_hmm.parameters.predictors import Predictor
from bayes_hmm.results import long_run
from bayes_hmm.results.averaging import fitted_rows, round_the_clock, thinned
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.dwell_times import first_dynamics
from bayes_hmm.results.scenarios import AT, Scenarios, read_scenarios
from bayes_hmm.results.summary import interval_levels
from bayes_hmm.results.units import Unit

_MOST_WORK, _ROWS_AVERAGED = 6000, (20, 1000)
"""How many matrices a draw may take, which sets the number of rows to average over, within these bounds."""


class Quantities(Preformatted):
    """What the results that hold the answers to a `Question` share."""

    draws: xr.Dataset
    ci_prob: float
    left_out: tuple[str, ...]

    def _notes(self, names: Sequence[Any]) -> list[str]:
        """What these quantities hold fixed and are averaged over. Those that agree share a line."""
        alike: dict[str, list[str]] = {}
        for name in names:
            alike.setdefault(note(self.draws[name].attrs), []).append(str(name))
        return [f"{', '.join(own)}. {text}" if len(alike) > 1 else text for text, own in alike.items() if text]

    @property
    def _heading(self) -> list[str]:
        unit = [f"dwell_mean is in {self.draws['dwell_mean'].units}."] if "dwell_mean" in self.draws else []
        return [*self._notes(list(self.draws)), *unit, *self.left_out]

    @cached_property
    def _bands(self) -> xr.Dataset:
        return self._bands_of(self.draws)

    def _bands_of(self, draws: xr.Dataset) -> xr.Dataset:
        """The median, and the ends of the equal-tailed interval, along a first dimension `quantile`."""
        levels = interval_levels(self.ci_prob)
        return draws.quantile(levels, (CHAIN, DRAW), method="inverted_cdf", skipna=False, keep_attrs=True)

    def _printed(self, title: str, table: pd.DataFrame) -> str:
        shown = table.to_string(float_format="{:.4g}".format, max_rows=40)
        return "\n".join([title, *(fill(line, 110, subsequent_indent="  ") for line in self._heading), shown])


def bound_parts(draws: Draws) -> BoundParts:
    if not isinstance(draws.bound, BoundParts):
        raise TypeError("Effects need the formulas of an HMM, HSMM or CTHMM, and a model written in PyMC has none.")
    return draws.bound


def require_covariates(bound: BoundParts, argument: str, names: Iterable[Any]) -> None:
    columns = list(dict.fromkeys(name for design in bound.designs.values() for name in design.formula.columns))
    for name in (name for name in names if name not in columns):
        raise ValueError(f"{argument}: {name!r} is in none of the model's formulas, whose covariates are {columns}.")


def read_stated(bound: BoundParts, at: Mapping[str, Any] | None) -> dict[str, Any]:
    stated = dict({} if at is None else as_dict("at", at))
    require_covariates(bound, "at", stated)
    if not all(map(is_label, stated.values())):
        raise ValueError("at holds one value for each of the other covariates.")
    return stated


@dataclass(frozen=True)
class Question:
    """Some covariates take each row of the `grid`, if there is one. Some are `stated`, and the rest are averaged over.

    The groups that the columns `average` name are average ones. The rows are shared among so many `members`.
    """

    draws: Draws
    fitted: Observed | None
    grid: pd.DataFrame | None
    stated: Mapping[str, Any]
    over: Any
    by: Any
    average: Collection[str] = ()
    members: int = 1
    rows_in_words: str | None = None

    def scenarios(self, columns: Sequence[str], *, first_rows: bool = False, spans_time: bool = False) -> Scenarios:
        """For a quantity that depends on these columns. If it spans time, it goes round a cycle that is left open."""
        bound = bound_parts(self.draws)
        clocks = bound.dynamics.clocks if spans_time else {}
        rising = [name for name, clock in clocks.items() if not clock.period]
        at = {name: value for name, value in self.stated.items() if name in columns}
        if self.grid is not None:
            at = {name: [value] * len(self.grid) for name, value in at.items()}
            at |= {str(name): list(values) for name, values in self.grid.items()}
        rest = [name for name in columns if name not in (*at, *self.average) and (name not in clocks or rising)]
        if self.over is None and self.fitted is not None and (rest or self.by is not None):
            population = fitted_rows(bound.reader, self.fitted, rest, self.by, rest if first_rows else rising)
        else:
            running = {} if first_rows else bound.reader.clocks.running
            turning = {name: clock for name, clock in running.items() if name in rest and clock.period}
            population = read_population(bound.reader, self.over, self.by, [n for n in rest if n not in turning], ())
            population = round_the_clock(population, turning, bound.reader.regular)
        population = replace(population, description=self.rows_in_words or population.description)
        population = thinned(population, int(np.clip(_MOST_WORK / self._work(clocks) / self.members, *_ROWS_AVERAGED)))
        any_phase = spans_time and not rising
        found = read_scenarios(
            self.draws, at or None, over=population, columns=columns, spans_time=spans_time, any_phase=any_phase
        )
        groups = {name for design in bound.designs.values() for name in design.formula.groups}
        frozen = [name for name in columns if spans_time and name not in groups]  # they could have changed meanwhile
        held = {k: how for k, how in found.held.items() if k in self.stated or k in frozen or k not in found.rows}
        return replace(found, held=held)

    def _work(self, clocks: Mapping[str, Clock]) -> float:
        """About how many matrices one row needs, for one draw. The values of a periodic clock share their cycle."""
        regular = bound_parts(self.draws).reader.regular
        steps = max((clock.cycle if regular and clock.cycle else 100 for clock in clocks.values()), default=1)
        if self.grid is None or (all(c.period for c in clocks.values()) and set(self.grid) <= set(clocks)):
            return steps
        return steps * len(self.grid)

    def labelled(self, scenarios: Scenarios, values: Floats, name: str, dims: Sequence[str]) -> xr.DataArray:
        coords = {dim: list(bound_parts(self.draws).coords[dim]) for dim in dims}
        if self.grid is not None:
            scenarios = replace(scenarios, dims={**scenarios.dims, AT: self.grid.index.rename(None)}, stated={})
        return scenarios.label(values, self.draws, name, **coords)

    def parameter(self, predictor: Predictor, at: Callable[[Values, pd.DataFrame], Floats]) -> xr.DataArray:
        """Directions are averaged round the circle."""
        assert predictor.design is not None
        bound = bound_parts(self.draws)
        scenarios = self.scenarios(predictor.design.formula.columns, first_rows=predictor.name == "initial")

        def mean(of: Callable[[Floats], Floats]) -> Floats:
            return long_run.averaged(
                self.draws,
                scenarios,
                predictor.base.slots.size,
                lambda values: of(np.moveaxis(at(bound.complete(values), scenarios.rows), -1, 2)),
            )

        values = mean(np.asarray)
        if predictor.base.prior.family == "VonMises":
            values += np.angle((mean(np.cos) + 1j * mean(np.sin)) * np.exp(-1j * values))
        return self.labelled(scenarios, values, predictor.name, predictor.base.dims)

    @property
    def obstacle(self) -> str | None:
        """Why there are no results that span time, if so."""
        dynamics = bound_parts(self.draws).dynamics
        for name in dynamics.rising:
            return (
                f"They would freeze {name!r}, which advances with time in the data. Give the model "
                f"clocks=[{name!r}] to let it advance, or clocks={{{name!r}: 0}} to hold it on purpose."
            )
        for name in dynamics.periodic if len(dynamics.periodic) < len(dynamics.clocks) else ():
            if name not in (*self.stated, *(() if self.grid is None else self.grid)):
                return f"With a clock that only rises, they need {name!r} to be stated in at=."
        return None

    def dwell_means(self, onward: Scenarios, unit: Unit) -> xr.DataArray:
        means = unit.length * long_run.mean_dwell(self.draws, onward)
        return self.labelled(onward, means, "dwell_mean", (STATE,)).assign_attrs(units=unit.name)

    def dynamics(self, unit: Unit) -> tuple[list[xr.DataArray], list[str]]:
        """The matrix, the mean dwell times and the long-run shares; and why any of them is left out."""
        dynamics = bound_parts(self.draws).dynamics
        now = self.scenarios(dynamics.covariates)
        matrix = long_run.held(self.draws, now, lambda held: held.matrix)
        found = [self.labelled(now, matrix, first_dynamics(self.draws, now).name, (FROM_STATE, TO_STATE))]
        both = "Mean dwell times and long-run shares are left out."
        if obstacle := self.obstacle:
            return found, [f"{both} {obstacle}"]
        onward = self.scenarios(dynamics.covariates, spans_time=True)
        try:
            found.append(self.dwell_means(onward, unit))
            if not has_one_stationary_law(dynamics.pattern):
                return found, []
            for name in long_run.ever_rising(onward):
                return found, [f"Long-run shares are left out, because the clock {name!r} never comes round."]
            return [*found, self.labelled(onward, long_run.shares(self.draws, onward), "stationary", (STATE,))], []
        except LongCycle as error:
            return found, [f"{both if len(found) == 1 else 'Long-run shares are left out.'} {error}"]

    def answers(self, names: Collection[str], unit: Unit, of_dynamics: bool) -> tuple[xr.Dataset, tuple[str, ...]]:
        """The dynamics if they are wanted, and the first state and the emissions' parameters among these `names`."""
        bound = bound_parts(self.draws)
        arrays, left_out = self.dynamics(unit) if of_dynamics else ([], [])
        if "initial" in names:
            first = bound.dynamics.predictors["initial"]
            arrays.append(self.parameter(first, first.at))
        for stream in bound.streams:
            for key, predictor in stream.predictors.items():
                if predictor.name in names:
                    arrays.append(self.parameter(predictor, partial(stream.at, key)))
        return xr.Dataset({a.name: a for a in xr.align(*arrays, join="outer", copy=False)}), tuple(left_out)
