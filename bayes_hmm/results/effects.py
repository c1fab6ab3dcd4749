"""What covariates do, on the scales that people read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from bayes_hmm.arguments import checked
from bayes_hmm.arrays import CHAIN, DRAW, FROM_STATE, TO_STATE, Floats
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.data.cycles import through_cycle
from bayes_hmm.data.design import Design
from bayes_hmm.data.periods import periods_of
from bayes_hmm.parameters.labelled import owned
from bayes_hmm.plots.effects import plot_effects
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.quantities import Quantities, Question, bound_parts, read_stated, require_covariates
from bayes_hmm.results.scenarios import AT
from bayes_hmm.results.summary import interval_levels, interval_names, select, summarise
from bayes_hmm.results.units import Unit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_GRID_POINTS, _PARTS_OF_CYCLE = 41, 48


@dataclass(frozen=True, repr=False, eq=False)
class Effects(Quantities):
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
        return self._printed(f"Effects of {self.covariate}{f', with {held}' if held else ''}", self.table)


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


def effects(
    draws: Draws, fitted: Observed | None, covariate: str, values: Any, at: Mapping[str, Any] | None, over: Any,
    by: Any, unit: Unit, ci_prob: float,
) -> Effects:  # fmt: skip
    bound = bound_parts(draws)
    designs = bound.designs
    require_covariates(bound, "covariate", [covariate])
    if covariate in (at := read_stated(bound, at)):
        raise ValueError("at holds one value for each of the other covariates.")
    for nest in (layer.grouping for layer in bound.layers if covariate in layer.grouping):
        if not {*nest} <= {covariate, *at}:
            raise ValueError(
                f"The groups of {':'.join(nest)} are nested, so not everyone can be given each {covariate}. For each "
                f"group's own results, use by_group({covariate!r})."
            )
    if unit != Unit.of(bound) and covariate not in bound.dynamics.covariates:
        raise ValueError(f"unit and step are for dwell times, which do not depend on {covariate!r}. Leave them out.")
    moved = {name: design for name, design in designs.items() if covariate in design.formula.columns}
    if values is None:
        values = _default_values(bound, covariate, list(moved.values()), fitted)
    grid = pd.Index(np.ravel(owned(values)), name=covariate).to_frame()
    question = Question(draws, fitted, grid, at, over, by)
    found, left_out = question.answers(moved, unit, covariate in bound.dynamics.covariates)
    categorical = covariate in next(iter(moved.values())).levels
    return Effects(covariate, found, at, ci_prob, categorical, left_out)


def ratios(draws: Draws, name: str, ci_prob: float, errors: Callable[[str], Floats] | None) -> pd.DataFrame:
    """exp(coefficient) of the matrix `name`, for each term and each move that it acts on.

    `errors` gives the standard errors of a variable, if the one draw has them.
    """
    bound, label = bound_parts(draws), f"{name}_coef"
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
