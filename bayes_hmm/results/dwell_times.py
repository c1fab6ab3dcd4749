"""How long states last, and the long-run share of each, computed draw by draw."""

from typing import Any

import numpy as np
import xarray as xr

from bayes_hmm.arrays import FROM_STATE, STATE, TO_STATE, Floats
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.chains.constant import ConstantDynamics
from bayes_hmm.chains.dwell_distributions import require_steps
from bayes_hmm.data.frames import to_frame
from bayes_hmm.data.reader import Reader
from bayes_hmm.data.records import read_records
from bayes_hmm.results import long_run
from bayes_hmm.results.draws import Draws, check_size
from bayes_hmm.results.long_run import NONE, DwellSummary
from bayes_hmm.results.scenarios import Scenarios, read_scenarios
from bayes_hmm.results.units import Unit

DURATION, LEVEL = "duration", "level"
_GRID_POINTS, _TYPICAL_DRAWS = 100, 40


def first_dynamics(draws: Draws, scenarios: Scenarios) -> ConstantDynamics:
    """Those of one draw and one row, which show the kind of chain."""
    return draws.bound.held_constant(draws.thin(1).values, scenarios.under_way.iloc[:1])


def _is_plain(scenarios: Scenarios) -> bool:
    """Whether each group is one row that never changes, whose distribution is then the model's own."""
    return scenarios.constant and scenarios.weights.nnz == scenarios.weights.shape[0]


def _summary(draws: Draws, scenarios: Scenarios, durations: Floats, levels: Floats) -> DwellSummary:
    if not _is_plain(scenarios):
        return long_run.dwell(draws, scenarios, durations, levels)
    law = draws.bound.held_constant(draws.values, scenarios.rows.iloc[scenarios.weights.tocsr().indices]).dwell
    return DwellSummary(law.mean, law.variance, law.survival(durations), law.hazard(durations), law.quantile(levels))


def typical_quantile(draws: Draws, scenarios: Scenarios, level: float) -> Floats:
    """The median over draws, for each group and state where it is finite."""
    if _is_plain(scenarios):
        found = draws.bound.held_constant(draws.values, scenarios.rows).dwell.quantile(np.array([level]))
    else:
        found = long_run.dwell(draws.thin(_TYPICAL_DRAWS), scenarios, NONE, np.array([level])).quantile
    typical = np.median(found, axis=(0, 1))
    return np.minimum(typical[np.isfinite(typical)], 2.0**50)  # type: ignore[no-any-return]


def _default_durations(longest: float, discrete: bool) -> Floats:
    if not discrete:
        return np.linspace(0, longest, _GRID_POINTS + 1)
    return np.unique(np.round(np.concatenate([np.arange(1, 21), np.linspace(1, max(longest, 20), _GRID_POINTS)])))


def dwell_times(draws: Draws, scenarios: Scenarios, durations: Any, levels: Any, unit: Unit) -> xr.Dataset:
    discrete, step = first_dynamics(draws, scenarios).dwell.is_discrete, unit.length
    if durations is None:
        grid = _default_durations(typical_quantile(draws, scenarios, 0.99).max(initial=0) or 10.0, discrete)
    else:
        grid = np.atleast_1d(durations) / step
    if discrete:
        require_steps(grid := np.round(grid) if np.allclose(grid, np.round(grid), rtol=1e-9) else grid)
    levels, coords = np.atleast_1d(np.asarray(levels, dtype=float)), {STATE: draws.bound.states}
    n_curves = len(draws) * scenarios.weights.shape[0] * len(draws.bound.states)
    check_size(24 * n_curves * len(grid), "The dwell distributions")
    law = _summary(draws, scenarios, grid, levels)
    mean, survival, hazard = law.mean, law.survival, law.hazard / (1 if discrete else step)
    along = {DURATION: grid.astype(np.int64) if discrete and step == 1 else grid * step}
    with np.errstate(invalid="ignore"):
        covering = np.where(np.isinf(mean), np.inf, mean + law.variance / mean)

    def labelled(name: str, values: Floats, units: str | None, more: Any = ()) -> xr.DataArray:
        array = scenarios.label(values, draws, name, **coords, **dict(more))
        return array if units is None else array.assign_attrs(units=units)

    mass = "pmf" if discrete else "density"
    variables = [
        labelled("dwell_mean", mean * step, unit.name),
        labelled("dwell_variance", law.variance * step**2, f"{unit.name}, squared"),
        labelled("dwell_quantile", law.quantile * step, unit.name, {LEVEL: levels}),
        labelled(f"dwell_{mass}", survival * hazard, None, along),
        labelled("dwell_survival", survival, None, along),
        labelled("dwell_hazard", hazard, None, along),
        labelled("length_biased_mean", covering * step, unit.name),
        labelled(f"length_biased_{mass}", survival * hazard * grid / mean[..., None], None, along),
    ]
    result = xr.Dataset({variable.name: variable for variable in variables})
    result[DURATION].attrs["units"] = unit.name
    return result.assign_attrs(scenarios.attrs, units=unit.name)


def _times_of(reader: Reader, path: Any) -> Floats:
    """Without covariates, a path only says where to give the curve."""
    frame = to_frame(path, ())
    time = reader.time if not reader.regular or reader.among(reader.time, frame.columns) else None
    return reader.clocks.elapsed(read_records(frame, (), None, time, regular=reader.regular, grid=reader.grid))


def dwell_survival(draws: Draws, path: Any, at: Any, over: Any, by: Any) -> xr.DataArray:
    """P(D >= d) at each row of a path of covariates, for an episode that begins at its first row."""
    if not isinstance(bound := draws.bound, BoundParts):
        raise TypeError("A path needs the formulas of an HMM, HSMM or CTHMM, and a model written in PyMC has none.")
    scenarios = read_scenarios(draws, at, path if bound.dynamics.varies else None, over, by)
    times = scenarios.changes if bound.dynamics.varies else _times_of(bound.reader, path)
    durations = times.astype(np.int64) + 1 if bound.reader.regular else times
    survival = long_run.dwell(draws, scenarios, durations.astype(float), curves_only=True).survival
    result = scenarios.label(survival, draws, "dwell_survival", **{STATE: bound.states, DURATION: durations})
    result[DURATION].attrs["units"] = Unit.of(bound).name
    return result


def stationary(draws: Draws, scenarios: Scenarios) -> xr.DataArray:
    return scenarios.label(long_run.shares(draws, scenarios), draws, "stationary", **{STATE: draws.bound.states})


def matrix(draws: Draws, scenarios: Scenarios) -> xr.DataArray:
    """At time 0."""
    values, states = long_run.held(draws, scenarios, lambda now: now.matrix), draws.bound.states
    name = first_dynamics(draws, scenarios).name
    return scenarios.label(values, draws, name, **{FROM_STATE: states, TO_STATE: states})
