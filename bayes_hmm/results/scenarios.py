"""Whom a result describes, and how their covariates go on through time: `at=`, `path=`, `over=` and `by=`."""

from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bayes_hmm.arguments import COLUMN, LABELS, TABLE, Rule, brief, is_label, is_list, is_number, list_of
from bayes_hmm.arrays import Array, Floats, Ints
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.data.clocks import Clock
from bayes_hmm.data.design import Design
from bayes_hmm.data.frames import column_names, find_column, numbers, refuse, to_frame
from bayes_hmm.data.labels import encode
from bayes_hmm.data.populations import Paths, Population, distinct, read_paths, read_population
from bayes_hmm.data.reader import Reader
from bayes_hmm.display import ADVANCING, AVERAGED, HELD, listed
from bayes_hmm.parameters.labelled import as_dict, owned
from bayes_hmm.results.draws import Draws, check_size
from bayes_hmm.results.states import by_draw

AT, PATH, BY = "at", "path", "by"
_OWN = "each one's own value"
_FRAME = Rule("a data frame", lambda table: TABLE.holds(table) and not is_list(table))
RULES = {
    "path": Rule("a data frame, or a dict of them", _FRAME.holds),
    "over": _FRAME,
    "by": COLUMN | list_of("a list of such names", COLUMN.holds),
}
_VALUES = Rule(LABELS.forms, lambda values: LABELS.holds(values) and not isinstance(values, Set))
_AT = Rule(
    "a dict of covariates, each with a value or a list of values, or a data frame",
    lambda at: all(map(_VALUES.holds, at.values())) if isinstance(at, dict) else _FRAME.holds(at),
)


@dataclass(frozen=True)
class Scenarios:
    """Distinct `rows` of covariates at time 0, and their `weights` (groups, rows), which sum to 1 in each group.

    The groups are all combinations of the labels in `dims`. Each row follows its path among `paths`, and `clocks` run.
    `unstated` are the periodic clocks that may start anywhere. `held` and `advancing` describe the covariates in words.
    """

    rows: pd.DataFrame
    weights: sparse.csc_array
    dims: Mapping[str, Array]
    paths: Paths
    path_of_row: Ints
    clocks: Mapping[str, Clock]
    unstated: tuple[str, ...] = ()
    held: Mapping[str, str] = field(default_factory=dict)
    advancing: Mapping[str, str] = field(default_factory=dict)
    members: str = ""
    stated: Mapping[str, Array] = field(default_factory=dict)
    """The columns of `at` that tell its rows apart, where there are several."""
    titles: Mapping[str, str] = field(default_factory=dict)
    """The column whose values label a dimension."""

    @classmethod
    def of_rows(cls, rows: pd.DataFrame, clocks: Mapping[str, Clock]) -> Scenarios:
        """Each row as a group of its own, with no path."""
        weights, on_path = sparse.eye_array(len(rows), format="csc"), np.zeros(len(rows), dtype=np.int64)
        return cls(rows.reset_index(drop=True), weights, {}, Paths.none(), on_path, clocks)

    @property
    def changes(self) -> Floats:
        """The times at which a row of a path begins."""
        return self.paths.times

    @property
    def constant(self) -> bool:
        return not self.clocks and len(self.changes) == 1

    @property
    def quickest_turn(self) -> float:
        """The time that the shortest cycle takes, if there is one."""
        return min((clock.cycle for clock in self.clocks.values() if clock.cycle), default=np.inf)

    def covariates(self, rows: Ints, elapsed: Floats) -> pd.DataFrame:
        """The covariates of each of the rows, so long after the start."""
        table, since = self.paths.at(self.path_of_row[rows], elapsed)
        others = self.rows.drop(columns=table.columns).iloc[rows].reset_index(drop=True)
        table = pd.concat([others, table], axis=1)
        for name, clock in self.clocks.items():
            table[name] = clock.after(numbers(table[name]), elapsed if name in others else since)
        return table

    @property
    def under_way(self) -> pd.DataFrame:
        """The rows, with any clock that reads 0 and only rises moved on a little, since log(t) has no value there."""
        rising = {name: numbers(self.rows[name]) for name, clock in self.clocks.items() if not clock.period}
        return self.rows.assign(**{name: np.where(at == 0, self.clocks[name].rate, at) for name, at in rising.items()})

    def mean(self, values: Floats, rows: slice = slice(None)) -> Floats:
        """From (chain, draw, row, ...) to (chain, draw, group, ...). Some of the rows give their part of the sum."""
        by_row = np.moveaxis(values, 2, 0)
        means = self.weights[:, rows] @ by_row.reshape(len(by_row), -1)
        return np.moveaxis(means.reshape(-1, *by_row.shape[1:]), 0, 2)

    @property
    def attrs(self) -> dict[str, str]:
        texts = {HELD: _listed(self.held), ADVANCING: _listed(self.advancing), AVERAGED: self.members}
        return {key: text for key, text in texts.items() if text}

    def label(self, values: Floats, draws: Draws, name: str, **coords: Any) -> xr.DataArray:
        """Values (chain, draw, group, ...) whose further dimensions are `coords`, with what they hold fixed."""
        shaped = values.reshape(*values.shape[:2], *map(len, self.dims.values()), *values.shape[3:])
        result = by_draw(shaped, draws, name, **self.dims, **coords).assign_attrs(self.attrs)
        for dim, title in self.titles.items():
            result[dim].attrs["long_name"] = title
        return result.assign_coords({f"{AT}_{column}": (AT, labels) for column, labels in self.stated.items()})


def _listed(manners: Mapping[str, str]) -> str:
    """Each covariate and how it is treated. Those that each member has of its own are named together."""
    parts: dict[str, list[str]] = {}
    for name, how in manners.items():
        parts.setdefault(how if how.endswith(_OWN) else f"{name} {how}", []).extend([name] * how.endswith(_OWN))
    return ", ".join(f"{listed(names)} {how}".lstrip() for how, names in parts.items())


def _is_single(at: Any) -> bool:
    return isinstance(at, pd.Series) or (isinstance(at, Mapping) and not any(map(is_list, at.values())))


def _read_at(at: Any, wanted: Sequence[Hashable], needed: Sequence[Hashable]) -> pd.DataFrame:
    """A frame or its row may hold more than is `wanted`, unless one of those could be a misspelt `needed` column."""
    values = as_dict("at", at)
    if isinstance(values, Mapping) and not isinstance(values, xr.Dataset):
        values = {k: owned(v) if isinstance(v, np.ndarray | xr.DataArray) else v for k, v in values.items()}
        values = values if isinstance(at, Mapping) else {k: v for k, v in values.items() if k in wanted or is_label(v)}
    _AT.check("at", values)
    table = pd.DataFrame([values]) if _is_single(at) else to_frame(values, ())
    complete = not isinstance(at, Mapping) and wanted and set(needed) <= set(table)
    if (unknown := [name for name in table if name not in wanted]) and not complete:
        have = f"depend only on {list(wanted)}" if wanted else "have no covariates. Leave at out"
        raise ValueError(f"at names {brief(unknown[0])}, but the moves and dwell times {have}.")
    for name in (name for name in wanted if name in table):
        refuse(table[name], table[name].isna(), "is missing in at", "Give it a value, or drop the row.")
    return table


def _require_stated(lacking: Sequence[str], designs: Sequence[Design], over: Any) -> None:
    if lacking:
        average = {name: np.asarray(value).tolist() for design in designs for name, value in design.average.items()}
        other = "average over a frame with over=" if over is None else "add them to over"
        example = {n: float(f"{average[n]:.4g}") if isinstance(average[n], float) else average[n] for n in lacking}
        raise ValueError(f"This depends on covariates, so state their values: at={example}, say. Or {other}.")


def _require_readable(tables: Sequence[pd.DataFrame], designs: Sequence[Design]) -> None:
    """Refuse what the formulas cannot read, while the rows still have the caller's labels."""
    for table, design in product(tables, designs):
        for name in set(design.formula.columns).intersection(table).difference(design.formula.groups):
            if name in design.levels:
                encode(table[name], design.levels[name].tolist(), "The fit has no effect for it: recode or drop it.")
            else:
                numbers(table[name])


def _require_no_frozen_clock(rising: Sequence[str]) -> None:
    for name in rising:
        raise ValueError(
            f"{name!r} advances with time in the data but is not a clock, so this result would freeze it. Give the "
            f"model clocks=[{name!r}] to let it advance, or give its coming values with path=. To hold it fixed on "
            f"purpose, give the model clocks={{{name!r}: 0}}."
        )


def _require_whole_cycles(reader: Reader, over: Any, by: Any, unstated: Sequence[str]) -> None:
    """Each group goes round the whole cycle, so a group must not be a part of it, such as the night."""
    frame = pd.DataFrame() if over is None or not unstated else to_frame(over, ())
    present = [name for name in (by if is_list(by) else [by]) if reader.among(name, column_names(frame))]
    for name, column in product([name for name in unstated if reader.among(name, column_names(frame))], present):
        groups = find_column(frame, column)
        kinds = groups.groupby(find_column(frame, name).to_numpy()).nunique()
        if reader.among(name, [column]) or (kinds.max() == 1 < groups.nunique() and len(frame) >= 2 * len(kinds)):
            raise ValueError(
                f"by names {column!r}, which follows from the clock {name!r}, but each group would go round the whole "
                f"cycle. State the values that you want: at={{{name!r}: [...]}}."
            )


def _shown(value: Any) -> str:
    return f"{value:.6g}" if is_number(value) else str(value)


def _values_in(column: pd.Series) -> str:
    values = [_shown(value) for value in column.unique()]
    return " or ".join(values) if len(values) <= 4 else f"each of {len(values):,} values"


def _of_own_model(draws: Draws, at: Any, **others: Any) -> Scenarios:
    """A PyMC model has no covariates that we know of, but `at` may choose from a stack of its dynamics."""
    for name in (name for name, value in others.items() if value is not None):
        raise TypeError(f"{name} needs the formulas of an HMM, HSMM or CTHMM, and a model written in PyMC has none.")
    if at is None:
        draws.bound.held_constant(draws.thin(1).values, None)  # refuses a stack
    table = pd.DataFrame({"index": [0]}) if at is None else _read_at(at, ["index"], ["index"])
    dims = {} if at is None or _is_single(at) else _at_labels(table)[0]
    held = {} if at is None else {"index": f"at {_values_in(table['index'])}"}
    return replace(Scenarios.of_rows(table[["index"]], {}), dims=dims, held=held)


def _at_labels(table: pd.DataFrame) -> tuple[dict[str, Array], dict[Any, Array]]:
    """The values of the one column that varies. If several do, the rows' numbers. Then those columns."""
    varying = {name: table[name].to_numpy(copy=True) for name in table if table[name].astype(str).nunique() > 1}
    return {AT: next(iter(varying.values())) if len(varying) == 1 else np.arange(len(table))}, varying


def _combined(
    stated: pd.DataFrame, paths: Paths, population: Population
) -> tuple[pd.DataFrame, Ints, sparse.csc_array]:
    """Every member at each stated row and on each path: the distinct rows, their paths, and their weights."""
    shape = len(stated), paths.count, len(population.rows)
    check_size(8.0 * np.prod(shape) * (8 + stated.shape[1] + population.rows.shape[1]), "So many scenarios")
    row, path, member = np.indices(shape).reshape(3, -1)
    parts = stated.iloc[row], paths.at(path, np.zeros(len(path)))[0], population.rows.iloc[member]
    table = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    first, place = distinct(table, path)
    group = (row * paths.count + path) * population.count + population.group[member]
    weights = sparse.csc_array((population.weights[member], (group, place)))
    return table.iloc[first].reset_index(drop=True), path[first], weights


def read_scenarios(
    draws: Draws, at: Any = None, path: Any = None, over: Any = None, by: Any = None, *,
    columns: Sequence[str] | None = None, carried: Sequence[Hashable] = (), spans_time: bool = True,
    any_phase: bool = False,
) -> Scenarios:  # fmt: skip
    """The scenarios for a result that depends on `columns`: by default, the covariates of the moves and dwell times.

    `carried` are further columns to take from `over`, if it has them. With `any_phase`, a periodic clock is taken only
    from `at` or `path`, and may be left out.
    """
    if not isinstance(bound := draws.bound, BoundParts):
        return _of_own_model(draws, at, path=path, over=over, by=by)
    wanted, designs = list(bound.dynamics.covariates if columns is None else columns), list(bound.designs.values())
    groups = {name for design in designs for name in design.formula.groups}
    clocks = {name: clock for name, clock in bound.reader.clocks.running.items() if name in wanted}

    paths = read_paths(bound.reader, path, wanted)
    rest = [name for name in wanted if name not in paths.table]
    table = pd.DataFrame(index=[0]) if at is None else _read_at(at, wanted, rest)
    for name in (name for name in paths.table if name in table):
        raise ValueError(f"at and path both give {name!r}. Leave it out of one of them.")
    stated = table[[name for name in rest if name in table]]
    rest = [name for name in rest if name not in stated]
    unstated = tuple(name for name in rest if any_phase and name in clocks and clocks[name].period)
    rest = [name for name in rest if name not in unstated]
    if by is not None and not isinstance(over, Population):
        _require_whole_cycles(bound.reader, over, by, unstated)
    population = over if isinstance(over, Population) else read_population(bound.reader, over, by, rest, carried)
    _require_no_frozen_clock([n for n in bound.dynamics.rising if spans_time and n in wanted and n not in paths.table])
    _require_stated([name for name in rest if name not in population.rows and name not in groups], designs, over)
    _require_readable([stated, paths.table, population.rows], designs)

    rows, path_of_row, weights = _combined(stated, paths, population)
    dims, told_apart = ({}, {}) if at is None or _is_single(at) else _at_labels(table)
    dims |= {dim: labels for dim, labels in ((PATH, paths.labels), (BY, population.labels)) if labels is not None}
    titles = {AT: str(next(iter(told_apart)))} if len(told_apart) == 1 else {}
    titles |= {BY: population.title} if population.title else {}
    told_apart = {name: values for name, values in told_apart.items() if name in wanted and AT not in titles}
    held: dict[str, str] = {}
    advancing: dict[str, str] = {}
    for name in wanted:
        value = _values_in(stated[name]) if name in stated else _OWN
        if name in paths.table or name in unstated:
            advancing[name] = "round its cycle" if name in unstated else "along the path"
        elif name in clocks and spans_time:
            advancing[name] = f"from {value}"
        else:
            held[name] = f"at {value}" if name in rows else "at an average group"
    return Scenarios(
        rows.assign(**{name: clocks[name].low for name in unstated}), weights, dims, paths, path_of_row, clocks,
        unstated, held, advancing, population.description, told_apart, titles,
    )  # fmt: skip
