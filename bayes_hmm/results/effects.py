"""What covariates do, on the scales that people read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from bayes_hmm.arguments import checked, is_label
from bayes_hmm.arrays import CHAIN, DRAW, FROM_STATE, STATE, TO_STATE, Floats
from bayes_hmm.binding.base import Observed, Values
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.chains.constant import has_one_stationary_law
from bayes_hmm.data.clocks import Clock
from bayes_hmm.data.cycles import LongCycle, through_cycle
from bayes_hmm.data.design import Design
from bayes_hmm.data.periods import periods_of
from bayes_hmm.data.populations import read_population
from bayes_hmm.display import Preformatted, note
from bayes_hmm.parameters.labelled import as_dict, owned
from bayes_hmm.parameters.predictors import Predictor
from bayes_hmm.plots.effects import plot_effects
from bayes_hmm.results import long_run
from bayes_hmm.results.averaging import fitted_rows, round_the_clock, thinned
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.dwell_times import first_dynamics
from bayes_hmm.results.scenarios import AT, Scenarios, read_scenarios
from bayes_hmm.results.summary import interval_levels, interval_names, select, summarise
from bayes_hmm.results.units import Unit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_GRID_POINTS, _PARTS_OF_CYCLE = 41, 48
_MOST_WORK, _ROWS_AVERAGED = 6000, (20, 1000)
"""How many matrices a draw may take, which sets the number of rows to average over, within these bounds."""


@dataclass(frozen=True, repr=False, eq=False)
class Effects(Preformatted):
    """The result of `Fit.effects`: the quantities that depend on one covariate, at several of its values.

    Attributes
    ----------
    covariate : str
        The name of the covariate.
    draws : xarray.Dataset
        Each quantity as (chain, draw, at, ...), where `at` holds the values of the covariate. Its attributes say
        what it holds fixed and what it is averaged over.
    held : dict
        The values that were stated for other covariates.
    ci_prob : float
        The probability within the intervals.
    categorical : bool
        Whether the values of the covariate are categories.
    left_out : tuple of str
        Why any quantity that depends on the covariate is not given.
    """

    covariate: str
    draws: xr.Dataset
    held: dict[str, Any]
    ci_prob: float
    categorical: bool
    left_out: tuple[str, ...] = ()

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
        """The median, and the ends of the equal-tailed interval, along a first dimension `quantile`."""
        levels = interval_levels(self.ci_prob)
        return self.draws.quantile(levels, (CHAIN, DRAW), method="inverted_cdf", skipna=False, keep_attrs=True)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A data frame with the median and interval of each quantity, such as `transition[0, 1]`, at each value.

        Its `attrs["note"]` says what is held fixed, and the unit of the dwell times.
        """
        parts = [
            summarise(self.draws.isel({AT: i}, drop=True), self.ci_prob, sampled=False)
            for i in range(self.draws.sizes[AT])
        ]
        table = pd.concat(parts, keys=self.draws[AT].values, names=[self.covariate, "quantity"]).swaplevel()
        order = np.argsort(pd.factorize(table.index.get_level_values(0))[0], kind="stable")
        table = table.iloc[order].drop(columns=["mean", "sd"], errors="ignore")
        table.attrs["note"] = "\n".join(self._heading)
        return table

    @checked()
    def plot(self, var_names: Sequence[str] | str | None = None, axes: Sequence[Axes] | None = None) -> Figure:
        """Draw each quantity against the covariate, with its median and interval.

        Parameters
        ----------
        var_names : str or list of str, optional
            Which variables of `draws` to show. By default, all.
        axes : list of matplotlib Axes, optional
            One for each panel. By default, those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        bands = self._bands if var_names is None else select(self._bands, var_names)
        return plot_effects(bands, self.covariate, self.categorical, axes, self._notes(list(bands)))

    def __repr__(self) -> str:
        held = ", ".join(f"{k} = {v:.4g}" if isinstance(v, float) else f"{k} = {v}" for k, v in self.held.items())
        table = self.table.to_string(float_format="{:.4g}".format, max_rows=40)
        heading = f"Effects of {self.covariate}{f', with {held}' if held else ''}"
        return "\n".join([heading, *(fill(line, 110, subsequent_indent="  ") for line in self._heading), table])


def _bound_parts(draws: Draws) -> BoundParts:
    if not isinstance(draws.bound, BoundParts):
        raise TypeError("Effects need the formulas of an HMM, HSMM or CTHMM, and a model written in PyMC has none.")
    return draws.bound


def _default_values(bound: BoundParts, covariate: str, designs: list[Design], fitted: Observed | None) -> Any:
    """Every level, a whole cycle, or the range of the fitted data."""
    if covariate in designs[0].levels:
        return designs[0].levels[covariate]
    if (clock := bound.reader.clocks.running.get(covariate)) is not None and clock.period:
        closes = None not in periods_of(covariate, [d.formula for d in designs])
        return through_cycle(clock, bound.reader.regular, _PARTS_OF_CYCLE)[: None if closes else -1]
    if periods := [s.period for d in designs for s in d.formula.splines if s.column == covariate and s.period]:
        return np.linspace(0, periods[0], _GRID_POINTS)
    if fitted is None:
        raise ValueError(f"These parameters were not fitted to data, so give the values of {covariate!r}.")
    seen = np.unique(pd.Series(fitted.records.numbers(covariate)).dropna())
    return seen if len(seen) <= 2 else np.linspace(seen[0], seen[-1], _GRID_POINTS)


@dataclass(frozen=True)
class _Question:
    """The covariate takes each value of the `grid`, some others are `stated`, and the rest are averaged over."""

    draws: Draws
    fitted: Observed | None
    grid: pd.Index
    stated: Mapping[str, Any]
    over: Any
    by: Any

    def scenarios(self, columns: Sequence[str], *, first_rows: bool = False, spans_time: bool = False) -> Scenarios:
        """For a quantity that depends on these columns. If it spans time, it goes round a cycle that is left open."""
        bound = _bound_parts(self.draws)
        clocks = bound.dynamics.clocks if spans_time else {}
        rising = [name for name, clock in clocks.items() if not clock.period]
        at = {name: [value] * len(self.grid) for name, value in self.stated.items() if name in columns}
        at[str(self.grid.name)] = list(self.grid)
        rest = [name for name in columns if name not in at and (name not in clocks or rising)]
        if self.over is None and self.fitted is not None and (rest or self.by is not None):
            population = fitted_rows(bound.reader, self.fitted, rest, self.by, rest if first_rows else rising)
        else:
            running = {} if first_rows else bound.reader.clocks.running
            turning = {name: clock for name, clock in running.items() if name in rest and clock.period}
            population = read_population(bound.reader, self.over, self.by, [n for n in rest if n not in turning], ())
            population = round_the_clock(population, turning, bound.reader.regular)
        population = thinned(population, int(np.clip(_MOST_WORK / self._work(clocks), *_ROWS_AVERAGED)))
        any_phase = spans_time and not rising
        found = read_scenarios(
            self.draws, at, over=population, columns=columns, spans_time=spans_time, any_phase=any_phase
        )
        groups = {name for design in bound.designs.values() for name in design.formula.groups}
        frozen = [name for name in columns if spans_time and name not in groups]  # they could have changed meanwhile
        held = {k: how for k, how in found.held.items() if k in self.stated or k in frozen or k not in found.rows}
        return replace(found, held=held)

    def _work(self, clocks: Mapping[str, Clock]) -> float:
        """About how many matrices one row needs, for one draw. The values of a periodic clock share their cycle."""
        regular = _bound_parts(self.draws).reader.regular
        steps = max((clock.cycle if regular and clock.cycle else 100 for clock in clocks.values()), default=1)
        return steps if all(c.period for c in clocks.values()) and self.grid.name in clocks else steps * len(self.grid)

    def labelled(self, scenarios: Scenarios, values: Floats, name: str, dims: Sequence[str]) -> xr.DataArray:
        coords = {dim: list(_bound_parts(self.draws).coords[dim]) for dim in dims}
        scenarios = replace(scenarios, dims={**scenarios.dims, AT: self.grid.rename(None)}, stated={})
        return scenarios.label(values, self.draws, name, **coords)

    def parameter(self, predictor: Predictor, at: Callable[[Values, pd.DataFrame], Floats]) -> xr.DataArray:
        """Directions are averaged round the circle."""
        assert predictor.design is not None
        bound = _bound_parts(self.draws)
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

    def dynamics(self, unit: Unit) -> tuple[list[xr.DataArray], list[str]]:
        """The matrix, the mean dwell times and the long-run shares; and why any of them is left out."""
        dynamics = _bound_parts(self.draws).dynamics
        now = self.scenarios(dynamics.covariates)
        matrix = long_run.held(self.draws, now, lambda held: held.matrix)
        found = [self.labelled(now, matrix, first_dynamics(self.draws, now).name, (FROM_STATE, TO_STATE))]
        both = "Mean dwell times and long-run shares are left out."
        for name in dynamics.rising:
            return found, [
                f"{both} They would freeze {name!r}, which advances with time in the data. Give the model "
                f"clocks=[{name!r}] to let it advance, or clocks={{{name!r}: 0}} to hold it on purpose."
            ]
        for name in dynamics.periodic if len(dynamics.periodic) < len(dynamics.clocks) else ():
            if name not in (*self.stated, self.grid.name):
                return found, [f"{both} With a clock that only rises, they need {name!r} to be stated in at=."]
        onward = self.scenarios(dynamics.covariates, spans_time=True)
        try:
            means = unit.length * long_run.mean_dwell(self.draws, onward)
            found.append(self.labelled(onward, means, "dwell_mean", (STATE,)).assign_attrs(units=unit.name))
            if not has_one_stationary_law(dynamics.pattern):
                return found, []
            for name in long_run.ever_rising(onward):
                return found, [f"Long-run shares are left out, because the clock {name!r} never comes round."]
            return [*found, self.labelled(onward, long_run.shares(self.draws, onward), "stationary", (STATE,))], []
        except LongCycle as error:
            return found, [f"{both if len(found) == 1 else 'Long-run shares are left out.'} {error}"]


def effects(
    draws: Draws, fitted: Observed | None, covariate: str, values: Any, at: Mapping[str, Any] | None, over: Any,
    by: Any, unit: Unit, ci_prob: float,
) -> Effects:  # fmt: skip
    bound, at = _bound_parts(draws), dict({} if at is None else as_dict("at", at))
    designs = bound.designs
    columns = list(dict.fromkeys(name for design in designs.values() for name in design.formula.columns))
    if unknown := [name for name in (covariate, *at) if name not in columns]:
        name = "covariate" if unknown[0] == covariate else "at"
        raise ValueError(f"{name}: {unknown[0]!r} is in none of the model's formulas, whose covariates are {columns}.")
    if covariate in at or not all(map(is_label, at.values())):
        raise ValueError("at holds one value for each of the other covariates.")
    if unit != Unit.of(bound) and covariate not in bound.dynamics.covariates:
        raise ValueError(f"unit and step are for dwell times, which do not depend on {covariate!r}. Leave them out.")
    moved = {name: design for name, design in designs.items() if covariate in design.formula.columns}
    if values is None:
        values = _default_values(bound, covariate, list(moved.values()), fitted)
    question = _Question(draws, fitted, pd.Index(np.ravel(owned(values)), name=covariate), at, over, by)

    arrays, left_out = question.dynamics(unit) if covariate in bound.dynamics.covariates else ([], [])
    if "initial" in moved:
        first = bound.dynamics.predictors["initial"]
        arrays.append(question.parameter(first, first.at))
    for stream in bound.streams:
        for key, predictor in stream.predictors.items():
            if predictor.name in moved:
                arrays.append(question.parameter(predictor, partial(stream.at, key)))
    categorical = covariate in next(iter(moved.values())).levels
    return Effects(covariate, xr.Dataset({a.name: a for a in arrays}), at, ci_prob, categorical, tuple(left_out))


def ratios(draws: Draws, name: str, ci_prob: float, errors: Callable[[str], Floats] | None) -> pd.DataFrame:
    """exp(coefficient) of the matrix `name`, for each term and each move that it acts on.

    `errors` gives the standard errors of a variable, if the one draw has them.
    """
    bound, label = _bound_parts(draws), f"{name}_coef"
    slopes = next((p for p in bound.free if p.name == label), None)
    if slopes is None:
        raise ValueError(f"The model has no {label}, so there are no such ratios. Use transitions='~ x'.")
    term, origin, target = np.nonzero(np.moveaxis(slopes.slots, -1, 0) >= 0)
    with np.errstate(over="ignore"):
        values = xr.Dataset(
            {"ratio": ((CHAIN, DRAW, "entry"), np.exp(draws.values[label][:, :, origin, target, term]))}
        )
    labels = [pd.Index(bound.coords[slopes.dims[-1]])[term], bound.states[origin], bound.states[target]]
    table = summarise(values, ci_prob, sampled=False).drop(columns=["mean", "sd"], errors="ignore")
    if errors is not None:
        reach = np.outer(errors(label)[origin, target, term], ndtri(interval_levels(ci_prob)[1:]))
        with np.errstate(over="ignore"):
            table[interval_names(ci_prob)] = np.exp(draws.values[label][0, 0, origin, target, term][:, None] + reach)
    return table.set_axis(pd.MultiIndex.from_arrays(labels, names=["term", FROM_STATE, TO_STATE]))
