"""The numbers behind the overview figure of a fit."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter1d

from bayes_hmm.arguments import LABELS, brief, one_of
from bayes_hmm.arrays import SEQUENCE, STATE, Floats, Seed
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.weights import row_weights
from bayes_hmm.data.ids import as_label
from bayes_hmm.data.records import Records
from bayes_hmm.display import note
from bayes_hmm.parameters.labelled import places
from bayes_hmm.plots.laws import plot_dwell, plot_emissions, plot_matrix
from bayes_hmm.plots.overview import Panel, arrange
from bayes_hmm.plots.timelines import plot_probabilities, plot_series
from bayes_hmm.results import dwell_times as dwell
from bayes_hmm.results.columns import VALUE, Column, columns_of
from bayes_hmm.results.draws import Draw, Draws
from bayes_hmm.results.episodes import row_places
from bayes_hmm.results.scenarios import Scenarios, read_scenarios
from bayes_hmm.results.units import Unit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANELS = ("data", "probabilities", "emissions", "dwell", "matrix")
_USED_BY = {"columns": ("data", "emissions"), "sequences": ("data", "probabilities")}
_USED_BY |= dict.fromkeys(("at", "path", "over"), ("dwell", "matrix"))
_MOST_COLUMNS, _MOST_SEQUENCES, _MOST_DRAWS = 4, 20, 400
_SMOOTHED_ROWS, _SIMULATED_ROWS = 20_000_000, 1_000_000
_SPLIT = 5
_MATRICES = {"transition": "Transition probabilities", "generator": "Transition rates", "jump": "Next state"}


def overview(
    draws: Draws, observed: Observed, panels: Any, columns: Any, sequences: Any, at: Any, seed: Seed,
    path: Any = None, over: Any = None,
) -> Figure:  # fmt: skip
    stated = {"at": at, "path": path, "over": over}
    wanted = PANELS if panels is None else _listed(panels)
    if not wanted or not all(map(one_of(*PANELS).holds, wanted)):
        raise ValueError(f"panels must be among {PANELS}, not {brief(panels)}.")
    for name, value in {"columns": columns, "sequences": sequences, **stated}.items():
        if value is not None and not set(_USED_BY[name]) & set(wanted):
            raise ValueError(f"{name} acts only on the panels {_USED_BY[name]}. Add one to panels, or leave it out.")
        if value is not None and name not in stated:
            LABELS.check(name, value)
    found, notes = [], []
    emitted = columns_of(draws.bound, observed)
    if columns is not None:
        emitted = [emitted[i] for i in places("columns", columns, pd.Index([c.name for c in emitted]))]
    elif len(emitted) > _MOST_COLUMNS and {"data", "emissions"} & set(wanted):
        notes.append(f"The first {_MOST_COLUMNS} of {len(emitted)} columns: choose others with columns=.")
        emitted = emitted[:_MOST_COLUMNS]

    if "data" in wanted or "probabilities" in wanted:
        labels, sequences = observed.records.sequences, _as_labels(sequences, observed.records)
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
    of_dynamics, left_out = _dynamics(draws.thin(_MOST_DRAWS), stated, wanted, panels is not None)
    found += of_dynamics
    if not found:
        raise ValueError("The model emits no values to draw. Ask for other panels.")
    return arrange(found, draws.bound.states.tolist(), [*notes, *left_out])


def _as_labels(sequences: Any, records: Records) -> Any:
    """With several id columns, a tuple of their values names a sequence too."""
    if sequences is None or records.parts is None:
        return sequences
    n_columns = records.parts.shape[1]
    if isinstance(sequences, tuple) and as_label(sequences, n_columns) in records.sequences:
        sequences = [sequences]
    return [as_label(sequence, n_columns) for sequence in _listed(sequences)]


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
    splits, weights = [_SPLIT if column.smooth else 1 for column in columns], row_weights(observed)

    def count(draw: Draw) -> list[Floats]:
        counts = [
            np.zeros((column.n_bins * split + 1) * n_states) for column, split in zip(columns, splits, strict=True)
        ]
        for _ in range(records_needed // len(draws)):
            path = draw.hidden.sample(draw.log_emission, draw.rng)
            values = bound.emit(draw.values, observed, path, None, draw.rng)
            for total, column, split in zip(counts, columns, splits, strict=True):
                seen = ~np.isnan(y := column.of(values))
                total += np.bincount(column.bins(y[seen], split) * n_states + path[seen], weights[seen], len(total))
        return counts

    pairs = []
    by_column = zip(*draws.map(count, observed, "Simulating emissions", seed), strict=True)
    for column, split, counts in zip(columns, splits, by_column, strict=True):
        parts, y = np.sum(counts, axis=0).reshape(-1, n_states), column.of(observed.values)
        parts, shares = parts[:-1] / parts.sum(), column.shares(y[~np.isnan(y)], weights[~np.isnan(y)])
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


def _one(draws: Draws, stated: Mapping[str, Any], **options: bool) -> Scenarios:
    scenarios = read_scenarios(draws, **stated, **options)  # type: ignore[arg-type]
    if scenarios.dims:
        raise ValueError("at must be a dict with one value for each covariate, and path a single frame.")
    return scenarios


def _dwell_panel(draws: Draws, stated: Mapping[str, Any]) -> Panel:
    scenarios = _one(draws, stated, any_phase=True)
    ends = dwell.typical_quantile(draws, scenarios, 0.98)
    grid = np.multiply.outer(ends if len(ends) else 10.0, np.geomspace(0.005, 1.1, 80))
    grid = np.unique(np.append(np.ceil(grid), 1) if dwell.first_dynamics(draws, scenarios).dwell.is_discrete else grid)
    curve = dwell.dwell_times(draws, scenarios, grid[:: 1 + len(grid) // 400], 0.5, Unit.of(draws.bound))
    title = "Dwell times" + (", with 89% bands" if len(draws) > 1 else "")
    return Panel(partial(plot_dwell, _noted(curve["dwell_survival"])), title, note=note(scenarios.attrs))


def _matrix_panel(draws: Draws, stated: Mapping[str, Any]) -> Panel:
    matrix = dwell.matrix(draws, scenarios := _one(draws, stated, spans_time=False))
    return Panel(partial(plot_matrix, _noted(matrix)), _MATRICES[str(matrix.name)], note=note(scenarios.attrs))


def _noted(array: xr.DataArray) -> xr.DataArray:
    """Without the attributes that the figure's own notes give."""
    return array.drop_attrs(deep=False)


def _dynamics(
    draws: Draws, stated: Mapping[str, Any], wanted: Sequence[str], chosen: bool
) -> tuple[list[Panel], list[str]]:
    """The panels that the covariates allow, and why any other is left out. What was asked for by name is refused."""
    makers = {"dwell": ("Dwell times", _dwell_panel), "matrix": ("Transitions", _matrix_panel)}
    panels, refusals = [], {}
    for title, make in (maker for name, maker in makers.items() if name in wanted):
        try:
            panels.append(make(draws, stated))
        except ValueError as refusal:
            refusals[title] = refusal
    if refusals and (chosen or (not panels and any(value is not None for value in stated.values()))):
        raise next(iter(refusals.values()))
    left_out = " and ".join(refusals).capitalize()
    return panels, [f"{left_out} are left out. {next(iter(refusals.values()))}"] if refusals else []
