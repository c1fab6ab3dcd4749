"""How much dwell times differ within the population of groups, including those that were not observed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri
from scipy.stats import qmc

from bayes_hmm.arguments import is_list
from bayes_hmm.arrays import CHAIN, DRAW, STATE, Floats
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.data.formulas import Grouping
from bayes_hmm.data.records import read_records
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.groups import group_columns
from bayes_hmm.results.quantities import Question, bound_parts, read_stated
from bayes_hmm.results.units import Unit

PERCENTILE = "percentile"
_GROUPS, _GROUPS_IN_ALL = (256, 4096), 2**15
"""The bounds on the number of groups that stand for the population in one draw, and the number to aim at over all."""


def _even_normals(n_draws: int, size: int, count: int) -> Floats:
    """(draws, size, count). Each row has the same evenly spread values, in the order of a shifted Sobol sequence.

    Each draw has its own shift, so that the small errors of the draws do not add up to a bias.
    """
    rng = np.random.default_rng(0)
    cells = (count * qmc.Sobol(size, rng=rng).random(count)).astype(np.int64).T
    return ndtri((np.arange(count) + 0.5) / count)[cells ^ rng.integers(count, size=(n_draws, size, 1))]  # type: ignore[no-any-return]


def _with_new_groups(draws: Draws, grid: pd.DataFrame, stated: Mapping[str, Any], varying: Sequence[Grouping]) -> Draws:
    """With a level for each row of the grid. Its effects are from the population if they are `varying`, or else 0."""
    bound = bound_parts(draws)
    designs, table = (
        bound.designs.values(),
        grid.assign(**{name: [value] * len(grid) for name, value in stated.items()}),
    )
    for design in designs:  # a new animal may be at any level of a covariate that it is nested in
        for name in (name for g in design.group_levels if set(g) & set(grid) for name in g if name not in table):
            table = table.merge(design.levels[name].to_frame(index=False, name=name), how="cross")
    for design in designs:
        table = table.assign(**{name: value for name, value in design.average.items() if name not in table})
    records = read_records(table, table.columns)
    wider, values = bound.including(records), dict(draws.values)
    sizes = [layer.size for layer in bound.layers if layer.grouping in varying]
    normals = iter(np.split(_even_normals(len(draws), sum(sizes), len(grid)), np.cumsum(sizes), axis=1))
    for old, layer in zip(bound.layers, wider.layers, strict=True):
        z = np.zeros((len(draws), layer.size, layer.n_levels - old.n_levels))
        if layer.grouping in varying:
            design = next(design for design in wider.designs.values() if layer.grouping in design.group_levels)
            level = design.groups_of_rows(records)[0][layer.grouping].astype(int) - old.n_levels
            roots = np.array([layer.root(draws[number]) for number in range(len(draws))])
            z[..., level] = np.repeat(roots @ next(normals), len(table) // len(grid), axis=-1)
        values = layer.extended(values, z.reshape(*draws.shape, *z.shape[1:]))
    return Draws(wider, values, draws.coords)


def _varying(bound: BoundParts, by: Any, stated: Mapping[str, Any]) -> tuple[list[str], list[Grouping]]:
    """The columns that get new labels, and the groupings whose effects on the dwell times vary."""
    columns = [name for name in group_columns(bound) if name in bound.dynamics.covariates and name not in stated]
    moving = [p for key, p in bound.dynamics.predictors.items() if key != "initial"]
    groupings = list(dict.fromkeys(b.grouping for p in moving for b in p.blocks if set(b.grouping) & set(columns)))
    for grouping in (grouping for grouping in groupings if grouping[-1] in stated):
        raise ValueError(f"at states {grouping[-1]!r}, so it must state all of {list(grouping)}.")
    names = [next(name for name in reversed(grouping) if name in columns) for grouping in groupings]
    if not names:
        raise ValueError(
            "The dwell times do not vary between groups: no formula of the moves or dwell times has a term such as "
            "(1 | id), other than for groups that at states."
        )
    chosen = names if by is None else list(by) if is_list(by) and not isinstance(by, tuple) else [by]
    for name in (name for name in chosen if name not in names):
        raise ValueError(f"by must name groups whose dwell times vary, {list(dict.fromkeys(names))}, not {name!r}.")
    return columns, [grouping for grouping, name in zip(groupings, names, strict=True) if name in chosen]


def dwell_variation(
    draws: Draws, fitted: Observed | None, by: Any, at: Mapping[str, Any] | None, percentiles: Any, unit: Unit
) -> xr.Dataset:
    bound, percentiles = bound_parts(draws), np.sort(np.array(percentiles))
    stated = read_stated(bound, at)
    for name in (name for name in stated if name not in bound.dynamics.covariates):
        raise ValueError(f"at states {name!r}, but the dwell times depend only on {list(bound.dynamics.covariates)}.")
    columns, varying = _varying(bound, by, stated)
    for design in bound.designs.values():
        for name in (n for n in stated if n in design.levels and stated[n] not in design.levels[n]):
            raise ValueError(f"at gives {name!r} the value {stated[name]!r}, which the fit has not seen.")
    count = int(np.clip(2 ** np.ceil(np.log2(_GROUPS_IN_ALL / len(draws))), *_GROUPS))
    grid = pd.DataFrame({name: [f"\N{EMPTY SET} {number}" for number in range(count)] for name in columns})
    question = Question(_with_new_groups(draws, grid, stated, varying), fitted, grid, stated, None, None)
    if question.obstacle:
        raise ValueError(f"There are no mean dwell times. {question.obstacle}")
    onward = question.scenarios(bound.dynamics.covariates, spans_time=True)
    means = question.dwell_means(onward, unit)
    with np.errstate(invalid="ignore"):  # nothing can be interpolated between infinite means
        found = np.quantile(means.values, percentiles / 100, axis=2, method="hazen")
        found = np.where(np.isnan(found), np.quantile(means.values, percentiles / 100, axis=2, method="higher"), found)
        ratio = found[-1] / found[0]
    dims, attrs = (CHAIN, DRAW, STATE), {key: text for key, text in means.attrs.items() if key != "units"}
    attrs["varying"] = ", ".join(":".join(grouping) for grouping in varying)
    return xr.Dataset(
        {
            "dwell_mean": ((*dims, PERCENTILE), np.moveaxis(found, 0, -1), means.attrs),
            "dwell_ratio": (dims, ratio),
        },
        {dim: means[dim] for dim in dims} | {PERCENTILE: percentiles},
        attrs,
    )
