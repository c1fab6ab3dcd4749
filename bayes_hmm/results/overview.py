"""The numbers behind the overview figure of a fit."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter1d

from bayes_hmm.arguments import LABELS, brief, one_of
from bayes_hmm.arrays import SEQUENCE, STATE, Floats, Seed
from bayes_hmm.binding.base import BoundModel, Observed
from bayes_hmm.data.records import Records
from bayes_hmm.parameters.labelled import places
from bayes_hmm.plots.laws import plot_dwell, plot_emissions, plot_matrix
from bayes_hmm.plots.overview import Panel, arrange
from bayes_hmm.plots.timelines import plot_probabilities, plot_series
from bayes_hmm.results import dwell_times as dwell
from bayes_hmm.results.columns import VALUE, Column, columns_of
from bayes_hmm.results.draws import Draw, Draws
from bayes_hmm.results.episodes import row_places

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANELS = ("data", "probabilities", "emissions", "dwell", "matrix")
_USED_BY = {"columns": ("data", "emissions"), "sequences": ("data", "probabilities"), "at": ("dwell", "matrix")}
_MOST_COLUMNS, _MOST_SEQUENCES, _MOST_DRAWS = 4, 20, 400
_SMOOTHED_ROWS, _SIMULATED_ROWS = 20_000_000, 1_000_000
_SPLIT = 5
_UNITS = ("years", "months", "days", "hours", "minutes", "seconds")
_MATRICES = {"transition": "Transition probabilities", "generator": "Transition rates", "jump": "Next state"}


def overview(
    draws: Draws, observed: Observed, panels: Any, columns: Any, sequences: Any, at: Any, seed: Seed
) -> Figure:
    wanted = PANELS if panels is None else _listed(panels)
    if not wanted or not all(map(one_of(*PANELS).holds, wanted)):
        raise ValueError(f"panels must be among {PANELS}, not {brief(panels)}.")
    for name, value in {"columns": columns, "sequences": sequences, "at": at}.items():
        if value is not None and not set(_USED_BY[name]) & set(wanted):
            raise ValueError(f"{name} acts only on the panels {_USED_BY[name]}. Add one to panels, or leave it out.")
        if value is not None and name != "at":
            LABELS.check(name, value)
    found, notes = [], []
    emitted = columns_of(draws.bound, observed)
    if columns is not None:
        emitted = [emitted[i] for i in places("columns", columns, pd.Index([c.name for c in emitted]))]
    elif len(emitted) > _MOST_COLUMNS and {"data", "emissions"} & set(wanted):
        notes.append(f"The first {_MOST_COLUMNS} of {len(emitted)} columns: choose others with columns=.")
        emitted = emitted[:_MOST_COLUMNS]

    if "data" in wanted or "probabilities" in wanted:
        labels = observed.records.sequences
        chosen = (
            np.arange(len(labels))[:_MOST_SEQUENCES] if sequences is None else places("sequences", sequences, labels)
        )
        if sequences is None and len(chosen) < len(labels):
            notes.append(f"The first {len(chosen)} of {len(labels):,} sequences: choose others with sequences=.")
        rows = np.flatnonzero(np.isin(observed.records.sequence_of_row, chosen))
        probabilities = _probabilities(draws, observed, rows)
        for i, column in enumerate(emitted if "data" in wanted else ()):
            values = _series(column, column.of(observed.values)[rows])
            series = partial(
                plot_series, values.set_axis(probabilities.get_index(probabilities.dims[0])), probabilities
            )
            found.append(Panel(series, "" if i else "Data, by likeliest state", 2.5 if len(emitted) == 1 else 1.7))
        if "probabilities" in wanted:
            found.append(Panel(partial(plot_probabilities, probabilities), "State probabilities", 1.2))
    if "emissions" in wanted and emitted:
        found += [
            Panel(partial(plot_emissions, *pair), "Emissions") for pair in emissions(draws, observed, emitted, seed)
        ]
    if "dwell" in wanted or "matrix" in wanted:
        few = draws.thin(_MOST_DRAWS)
        try:
            matrix = dwell.matrix(few, at)
        except ValueError as unstated_covariates:
            if panels is not None or at is not None:
                raise
            notes.append(f"Dwell times and transitions are left out. {unstated_covariates}")
        else:
            found += _dynamics(few, matrix, observed.records, at, wanted)
    if not found:
        raise ValueError("The model emits no values to draw. Ask for other panels.")
    if at is not None:
        notes.append(f"Dynamics at {', '.join(f'{name} = {value}' for name, value in dict(at).items())}.")
    return arrange(found, draws.bound.states.tolist(), "\n".join(notes))


def _listed(value: Any) -> list[Any]:
    return list(value) if pd.api.types.is_list_like(value) else [value]


def _probabilities(draws: Draws, observed: Observed, rows: Any) -> xr.DataArray:
    """Smoothed probabilities of some rows, along their times, or their labels where those can be an axis."""
    records = observed.records
    draws = draws.thin(int(np.clip(_SMOOTHED_ROWS // records.n_rows, 4, _MOST_DRAWS)))
    smoothed = draws.mean(lambda d: d.hidden.smooth(d.log_emission)[rows], observed, "Smoothing")
    axis = row_places(records)
    numbered = axis.dtype.kind in "fiu" and (records.times is not None or len(records.lengths) == 1)
    ordered = numbered or axis.dtype.kind in "mM" or isinstance(axis, pd.PeriodIndex)
    if not (ordered and ((axis[1:] > axis[:-1]) | records.is_last[:-1]).all()):
        axis = pd.Index(records.age)
    name: Hashable = ("time" if axis.dtype.kind in "mM" else "row") if axis.name is None else axis.name
    name = f"{name} " if name in (STATE, SEQUENCE) else name
    coords = {name: axis[rows].rename(name), STATE: draws.bound.states}
    sequence = (name,), records.sequences.to_numpy()[records.sequence_of_row[rows]]
    return xr.DataArray(smoothed, coords | {SEQUENCE: sequence}, (name, STATE))


def _series(column: Column, y: Floats) -> pd.Series:
    if column.scale != "nominal":
        return pd.Series(y, name=column.name)
    labels = np.array(column.labels, dtype=object)[column.bins(np.nan_to_num(y))]
    return pd.Series(pd.Categorical(labels, list(dict.fromkeys(column.labels))), name=column.name).mask(np.isnan(y))


def emissions(
    draws: Draws, observed: Observed, columns: Sequence[Column], seed: Seed
) -> list[tuple[xr.DataArray, xr.DataArray]]:
    """Each column's histogram, and each state's part of its density.

    Values are drawn afresh along sampled paths, which averages over the rows' covariates and lags.
    """
    bound, n_states = draws.bound, len(draws.bound.states)
    records_needed = int(np.clip(_SIMULATED_ROWS // observed.records.n_rows, 1, 4000))
    draws = draws.thin(min(records_needed, _MOST_DRAWS))
    splits = [_SPLIT if column.smooth else 1 for column in columns]

    def count(draw: Draw) -> list[Floats]:
        counts = [
            np.zeros((column.n_bins * split + 1) * n_states) for column, split in zip(columns, splits, strict=True)
        ]
        for _ in range(records_needed // len(draws)):
            path = draw.hidden.sample(draw.log_emission, draw.rng)
            values = bound.emit(draw.values, observed, path, None, draw.rng)
            for total, column, split in zip(counts, columns, splits, strict=True):
                seen = ~np.isnan(y := column.of(values))
                total += np.bincount(column.bins(y[seen], split) * n_states + path[seen], minlength=len(total))
        return counts

    pairs = []
    by_column = zip(*draws.map(count, observed, "Simulating emissions", seed), strict=True)
    for column, split, counts in zip(columns, splits, by_column, strict=True):
        parts, y = np.sum(counts, axis=0).reshape(-1, n_states), column.of(observed.values)
        parts, shares = parts[:-1] / parts.sum(), column.shares(y[~np.isnan(y)])
        edges, width = column.edges, column.edges[1] - column.edges[0]
        centres: Any = edges[:-1] + width / 2
        fine: Any = edges[0] + (np.arange(len(parts)) + 0.5) * width / split
        if column.scale == "nominal":
            kept = column.n_bins - (not parts[-1].any())
            parts, shares, centres = parts[:kept], shares[:kept], (fine := column.labels[:kept])
        if column.smooth:
            parts, shares = gaussian_filter1d(parts, 1, axis=0) * split / width, shares / width
        units = {"units": "density" if column.smooth else "share of rows"}
        histogram = xr.DataArray(shares, {VALUE: centres}, VALUE, column.name, units)
        pairs.append((histogram, xr.DataArray(parts, {VALUE: fine, STATE: bound.states}, (VALUE, STATE))))
    return pairs


def _unit(bound: BoundModel, records: Records) -> tuple[float, str]:
    """The model's step, or unit of time, as so many of a unit that reads well."""
    if records.times is None:
        return 1.0, "steps"
    if records.times.dtype.kind not in "mM":
        return records.grid.size if records.grid else 1.0, str(records.times.name)
    unit = next((unit for unit in _UNITS if bound.unit_length(unit) > 0.999), _UNITS[-1])
    return bound.unit_length(unit), unit


def _dynamics(draws: Draws, matrix: xr.DataArray, records: Records, at: Any, wanted: Sequence[str]) -> list[Panel]:
    if dwell.AT in matrix.dims:
        raise ValueError("at must be a dict with one value for each covariate.")
    panels = []
    if "dwell" in wanted:
        step, unit = _unit(draws.bound, records)
        laws = dwell.dwell_times(draws, at, step, 0.98, step)
        ends = np.median(laws["dwell_quantile"], axis=(0, 1)).ravel() / step
        ends = np.minimum(ends[np.isfinite(ends)], 2.0**50)
        grid = np.multiply.outer(ends if len(ends) else 10.0, np.geomspace(0.005, 1.1, 80))
        grid = np.unique(np.append(np.ceil(grid), 1) if "dwell_pmf" in laws else grid)
        curve = dwell.dwell_times(draws, at, grid[:: 1 + len(grid) // 400] * step, 0.5, step)["dwell_survival"]
        curve = curve.assign_coords({dwell.DURATION: curve[dwell.DURATION].assign_attrs(units=unit)})
        panels.append(Panel(partial(plot_dwell, curve), "Dwell times" + (", with 89% bands" if len(draws) > 1 else "")))
    if "matrix" in wanted:
        panels.append(Panel(partial(plot_matrix, matrix), _MATRICES[str(matrix.name)]))
    return panels
