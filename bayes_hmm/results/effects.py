"""What covariates do, on the scales that people read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import checked, is_label
from bayes_hmm.arrays import CHAIN, DRAW, FROM_STATE, STATE, TO_STATE, Floats
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.chains.constant import has_one_stationary_law
from bayes_hmm.data.design import Design
from bayes_hmm.data.frames import to_frame
from bayes_hmm.data.records import read_records
from bayes_hmm.display import Preformatted
from bayes_hmm.errors import DataError
from bayes_hmm.parameters.labelled import as_dict, owned
from bayes_hmm.plots.effects import plot_effects
from bayes_hmm.results.draws import Draws, check_size
from bayes_hmm.results.dwell_times import AT, DURATION
from bayes_hmm.results.states import by_draw
from bayes_hmm.results.summary import interval_levels, select, summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_GRID_POINTS = 41


@dataclass(frozen=True, repr=False, eq=False)
class Effects(Preformatted):
    """The result of `Fit.effects`: the quantities that depend on one covariate, at several of its values.

    Attributes
    ----------
    covariate : str
        The name of the covariate.
    draws : xarray.Dataset
        Each quantity as (chain, draw, at, ...), where `at` holds the values of the covariate.
    held : dict
        The values of the other covariates. A group that is not among them has no effect of its own.
    ci_prob : float
        The probability within the intervals.
    categorical : bool
        Whether the values of the covariate are categories.
    """

    covariate: str
    draws: xr.Dataset
    held: dict[str, Any]
    ci_prob: float
    categorical: bool

    @cached_property
    def _bands(self) -> xr.Dataset:
        """The median, and the ends of the equal-tailed interval, along a first dimension `quantile`."""
        return self.draws.quantile(interval_levels(self.ci_prob), (CHAIN, DRAW), method="inverted_cdf", skipna=False)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A data frame with the median and interval of each quantity, such as `transition[0, 1]`, at each value."""
        parts = [
            summarise(self.draws.isel({AT: i}, drop=True), self.ci_prob, sampled=False)
            for i in range(self.draws.sizes[AT])
        ]
        table = pd.concat(parts, keys=self.draws[AT].values, names=[self.covariate, "quantity"]).swaplevel()
        order = np.argsort(pd.factorize(table.index.get_level_values(0))[0], kind="stable")
        return table.iloc[order].drop(columns=["mean", "sd"], errors="ignore")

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
        return plot_effects(bands, self.covariate, self.categorical, axes)

    def __repr__(self) -> str:
        held = ", ".join(f"{k} = {v:.4g}" if isinstance(v, float) else f"{k} = {v}" for k, v in self.held.items())
        table = self.table.to_string(float_format="{:.4g}".format, max_rows=40)
        return f"Effects of {self.covariate}{f', with {held}' if held else ''}\n{table}"


def _bound_parts(draws: Draws) -> BoundParts:
    if not isinstance(draws.bound, BoundParts):
        raise TypeError("Effects need the formulas of an HMM, HSMM or CTHMM, and a model written in PyMC has none.")
    return draws.bound


def _designs(bound: BoundParts) -> dict[str, Design]:
    """The design of each parameter that has a formula."""
    parts: list[Any] = [bound.dynamics, *bound.streams]
    return {p.name: p.design for part in parts for p in part.predictors.values() if p.design is not None}


def _groups(bound: BoundParts) -> list[str]:
    return [group for design in _designs(bound).values() for group in design.formula.groups]


def _default_values(covariate: str, designs: list[Design], fitted: Observed | None) -> Any:
    """Every level, a whole cycle, or the range of the fitted data."""
    if covariate in designs[0].levels:
        return designs[0].levels[covariate]
    if periods := [s.period for d in designs for s in d.formula.splines if s.column == covariate and s.period]:
        return np.linspace(0, periods[0], _GRID_POINTS)
    if fitted is None:
        raise ValueError(f"These parameters were not fitted to data, so give the values of {covariate!r}.")
    seen = np.unique(pd.Series(fitted.records.numbers(covariate)).dropna())
    return seen if len(seen) <= 2 else np.linspace(seen[0], seen[-1], _GRID_POINTS)


def _held(covariate: str, at: Mapping[str, Any], designs: list[Design], fitted: Observed | None) -> dict[str, Any]:
    """The stated values, and for the rest a number's mean or the most common category."""
    average = {n: v for d in designs[::-1] for n, v in d.average.items() if n not in (covariate, *d.formula.groups)}
    if fitted is None and (lacking := [name for name in average if name not in at]):
        raise ValueError(f"These parameters were not fitted to data, so state the values of {lacking} with at=.")
    return average | dict(at)


def effects(
    draws: Draws, fitted: Observed | None, covariate: str, values: Any, at: Mapping[str, Any] | None, ci_prob: float
) -> Effects:
    bound, at = _bound_parts(draws), dict({} if at is None else as_dict("at", at))
    designs = _designs(bound)
    columns = list(dict.fromkeys(name for design in designs.values() for name in design.formula.columns))
    if unknown := [name for name in (covariate, *at) if name not in columns]:
        name = "covariate" if unknown[0] == covariate else "at"
        raise ValueError(f"{name}: {unknown[0]!r} is in none of the model's formulas, whose covariates are {columns}.")
    if covariate in at or not all(map(is_label, at.values())):
        raise ValueError("at holds one value for each of the other covariates.")
    moved = {name: design for name, design in designs.items() if covariate in design.formula.columns}
    moves = {name: designs[name] for name in bound.dynamics.predictors if name in designs and name != "initial"}
    moves = moves if moves.keys() & moved.keys() else {}
    held = _held(covariate, at, list((moves | moved).values()), fitted)
    grid = pd.Index(
        _default_values(covariate, list(moved.values()), fitted) if values is None else np.ravel(owned(values))
    )
    table = pd.DataFrame({covariate: grid, **held})
    parameters = bound.complete(draws.values)
    entries = sum(p.slots.size for p in bound.parameters if p.label in moved) + len(bound.states) ** 2
    check_size(8 * len(draws) * len(grid) * entries, "The effects")

    variables = _dynamics_along(draws, table) if moves else {}
    if "initial" in moved:
        variables["initial"] = (STATE,), bound.dynamics.predictors["initial"].at(parameters, table)
    for stream in bound.streams:
        for key, predictor in stream.predictors.items():
            if predictor.name in moved:
                variables[predictor.name] = predictor.base.dims, stream.at(key, parameters, table)
    arrays = {
        name: by_draw(np.moveaxis(array, -1, 2), draws, name, **{AT: grid}, **{d: list(bound.coords[d]) for d in dims})
        for name, (dims, array) in variables.items()
    }
    return Effects(covariate, xr.Dataset(arrays), held, ci_prob, covariate in next(iter(moved.values())).levels)


def _dynamics_along(draws: Draws, table: pd.DataFrame) -> dict[str, tuple[tuple[str, ...], Floats]]:
    """The dynamics if each row of `table` held for ever. One row at a time, since hazards by age are large."""
    bound, rows = _bound_parts(draws), []
    settles = has_one_stationary_law(bound.dynamics.pattern)
    for row in range(len(table)):
        held_constant = bound.held_constant(draws.values, table.iloc[[row]])
        rows.append(
            {held_constant.name: held_constant.matrix, "dwell_mean": held_constant.dwell.mean}
            | ({"stationary": held_constant.stationary()} if settles else {})
        )
    dims = {name: (FROM_STATE, TO_STATE) if name == held_constant.name else (STATE,) for name in rows[0]}
    return {name: (dims[name], np.stack([row[name][:, :, 0] for row in rows], axis=-1)) for name in dims}


def ratios(draws: Draws, name: str, ci_prob: float) -> pd.DataFrame:
    """exp(coefficient) of the matrix `name`, for each term and each move that it acts on."""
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
    return table.set_axis(pd.MultiIndex.from_arrays(labels, names=["term", FROM_STATE, TO_STATE]))


def dwell_survival(draws: Draws, path: Any) -> xr.DataArray:
    """P(D >= d) at each row of a path of covariates, for an episode that begins at its first row."""
    bound = _bound_parts(draws)
    reader, dynamics = bound.reader, bound.dynamics
    frame = to_frame(path, reader.covariates)
    if lacking := [name for name in dynamics.covariates if name not in (*frame.columns, *_groups(bound))]:
        raise DataError(f"path needs a column {lacking[0]!r}, on which the dynamics depend.")
    timed = not reader.regular or reader.among(reader.time, frame.columns)
    records = read_records(frame, (), None, reader.time if timed else None, regular=reader.regular, grid=reader.grid)
    if records.n_rows > len(frame):
        raise DataError("The path skips a step. It needs the covariates of every step.")
    frame = records.frame.iloc[records.frame_rows]
    check_size(8 * len(draws) * len(frame) * len(bound.states), "The survival curves")
    durations, stays = dynamics.durations(records), np.ones((*draws.shape, len(bound.states), len(frame)))
    for row in range(len(frame) - 1):
        held = bound.held_constant(draws.values, frame.iloc[[row]])
        stays[..., row + 1] = held.dwell.lasting(*durations[row : row + 2].astype(float))[:, :, 0]
    return by_draw(stays.cumprod(axis=-1), draws, "dwell_survival", state=bound.states, **{DURATION: durations})
