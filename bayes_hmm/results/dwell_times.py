"""How long states last, and the long-run share of each, computed draw by draw."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import LABELS, TABLE, Rule, brief, is_label, is_list
from bayes_hmm.arrays import Floats
from bayes_hmm.binding.base import BoundModel
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.chains.constant import ConstantDynamics
from bayes_hmm.chains.dwell_distributions import Dwell
from bayes_hmm.data.frames import to_frame
from bayes_hmm.parameters.labelled import as_dict, owned
from bayes_hmm.results.draws import Draws, check_size
from bayes_hmm.results.states import by_draw

AT, DURATION, LEVEL = "at", "duration", "level"
_GRID_POINTS = 100
_VALUES = Rule(LABELS.forms, lambda values: LABELS.holds(values) and not isinstance(values, Set))
_AT = Rule(
    "a dict of covariates, each with a value or a list of values, or a data frame",
    lambda at: all(map(_VALUES.holds, at.values())) if isinstance(at, dict) else TABLE.holds(at) and not is_list(at),
)


def _is_single(at: Any) -> bool:
    return isinstance(at, pd.Series) or (isinstance(at, Mapping) and not any(map(is_list, at.values())))


def _stated(bound: BoundModel, at: Any) -> pd.DataFrame:
    """The covariates in `at`. A frame or its row may hold more, unless one of those could be a misspelt covariate."""
    wanted = bound.dynamics.covariates if isinstance(bound, BoundParts) else ["index"]
    values = as_dict("at", at)
    if isinstance(values, Mapping) and not isinstance(values, xr.Dataset):
        values = {k: owned(v) if isinstance(v, np.ndarray | xr.DataArray) else v for k, v in values.items()}
        values = values if isinstance(at, Mapping) else {k: v for k, v in values.items() if k in wanted or is_label(v)}
    _AT.check("at", values)
    table = pd.DataFrame([values]) if _is_single(at) else to_frame(values, ())
    complete = not isinstance(at, Mapping) and wanted and set(wanted) <= set(table)
    if (unknown := [name for name in table if name not in wanted]) and not complete:
        have = f"depend only on {wanted}" if wanted else "have no covariates. Leave at out"
        raise ValueError(f"at names {brief(unknown[0])}, but the moves and dwell times {have}.")
    return table


def held_at(draws: Draws, at: Any) -> tuple[ConstantDynamics, dict[str, Any]]:
    """The dynamics with covariates held at stated values, and the dimension that lists those, if there are several."""
    table = None if at is None else _stated(draws.bound, at)
    held_constant = draws.bound.held_constant(draws.values, table)
    if table is None:
        return held_constant, {}
    varying = [name for name in table if table[name].astype(str).nunique() > 1]
    return held_constant, {AT: table[varying[0]].to_numpy() if len(varying) == 1 else np.arange(len(table))}


def _single(result: Any, at: Any) -> Any:
    """Without the dimension `at`, if the covariates were given as scalars."""
    return result.isel({AT: 0}, drop=True) if _is_single(at) else result


def _default_durations(law: Dwell) -> Floats:
    """A grid that reaches the 99th percentile of the longest-lived state in a typical draw."""
    typical = np.median(law.quantile(np.array([0.99])), axis=(0, 1))
    longest = typical[np.isfinite(typical)].max(initial=0) or 10.0
    if not law.is_discrete:
        return np.linspace(0, longest, _GRID_POINTS + 1)
    longest = min(max(longest, 20), 2.0**50)
    return np.unique(np.round(np.concatenate([np.arange(1, 21), np.linspace(1, longest, _GRID_POINTS)])))


def dwell_times(draws: Draws, at: Any, durations: Any, levels: Any, step: float) -> xr.Dataset:
    """`step` is the length of the model's own unit of time in the unit that results should have."""
    held_constant, coords = held_at(draws, at)
    law, coords = held_constant.dwell, coords | {"state": draws.bound.states}
    discrete = law.is_discrete
    grid = _default_durations(law) if durations is None else np.atleast_1d(durations) / step
    if discrete and np.allclose(grid, np.round(grid), rtol=1e-9):
        grid = np.round(grid)
    levels = np.atleast_1d(np.asarray(levels, dtype=float))
    mean, variance = law.mean, law.variance
    check_size(3 * mean.nbytes * len(grid), "The dwell distributions")
    survival, hazard = law.survival(grid), law.hazard(grid) / (1 if discrete else step)
    along = coords | {DURATION: grid.astype(np.int64) if discrete and step == 1 else grid * step}
    with np.errstate(invalid="ignore"):
        covering = np.where(np.isinf(mean), np.inf, mean + variance / mean)
    mass = "pmf" if discrete else "density"
    variables = [
        by_draw(mean * step, draws, "dwell_mean", **coords),
        by_draw(variance * step**2, draws, "dwell_variance", **coords),
        by_draw(law.quantile(levels) * step, draws, "dwell_quantile", **coords, **{LEVEL: levels}),
        by_draw(survival * hazard, draws, f"dwell_{mass}", **along),
        by_draw(survival, draws, "dwell_survival", **along),
        by_draw(hazard, draws, "dwell_hazard", **along),
        by_draw(covering * step, draws, "length_biased_mean", **coords),
        by_draw(survival * hazard * grid / mean[..., None], draws, f"length_biased_{mass}", **along),
    ]
    return _single(xr.Dataset({variable.name: variable for variable in variables}), at)  # type: ignore[no-any-return]


def stationary(draws: Draws, at: Any) -> xr.DataArray:
    held_constant, coords = held_at(draws, at)
    return _single(by_draw(held_constant.stationary(), draws, "stationary", **coords, state=draws.bound.states), at)  # type: ignore[no-any-return]


def matrix(draws: Draws, at: Any) -> xr.DataArray:
    held_constant, coords = held_at(draws, at)
    states = draws.bound.states
    return _single(
        by_draw(held_constant.matrix, draws, held_constant.name, **coords, from_state=states, to_state=states), at
    )  # type: ignore[no-any-return]
