"""One row for each number in a posterior, with its interval and how well it was sampled."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arrays import CHAIN, DRAW, MODE, Floats
from bayes_hmm.results import mixing

_FEWEST_DRAWS = 4


def select(posterior: xr.Dataset, names: Sequence[Any]) -> xr.Dataset:
    names = list(names) if np.iterable(names) and not isinstance(names, str) else [names]
    if unknown := [name for name in names if name not in posterior]:
        hint = " With covariates, use dwell_times(at=...)." if unknown[0] == "dwell_mean" else ""
        raise ValueError(f"The fit has no variable {unknown[0]!r}, only {list(posterior)}.{hint}")
    return posterior[list(dict.fromkeys(names))]


def flatten(posterior: xr.Dataset) -> tuple[list[str], Floats]:
    """Every entry's label, such as transition[0, 1], and the draws (chain, draw, entry)."""
    labels, columns = [], []
    for name, array in posterior.items():
        cells = itertools.product(*(array[dim].values.tolist() for dim in array.dims[2:]))
        labels += [f"{name}[{', '.join(map(str, cell))}]" if cell else str(name) for cell in cells]
        columns.append(array.values.reshape(*array.shape[:2], -1))
    return labels, np.concatenate(columns, axis=-1, dtype=float)


def convergence(posterior: xr.Dataset, *, mcse: bool = False) -> pd.DataFrame:
    """Bulk and tail ESS and rank-normalised R-hat, for the entries that vary between draws."""
    labels, values = flatten(posterior)
    with np.errstate(invalid="ignore"):
        varies = np.ptp(values, axis=(0, 1)) > 1e-14 * np.abs(values).max(axis=(0, 1))
    index = np.array(labels)[varies]
    columns = ["ess_bulk", "ess_tail", "r_hat", *["mcse_median"] * mcse]
    if values.shape[1] < _FEWEST_DRAWS or not varies.any():
        return pd.DataFrame(np.nan, index, columns)

    def measures(x: Floats) -> Floats:
        bulk, r_hat = mixing.bulk_and_r_hat(x).T
        return np.column_stack([bulk, mixing.tail(x), r_hat, *([mixing.median_error(x)] if mcse else [])])

    return pd.DataFrame(mixing.by_entry(measures, values if varies.all() else values[..., varies]), index, columns)


def worst_mixing(points: Floats) -> tuple[float, float, int]:
    """For points (chain, draw, size): the least bulk ESS, the largest R-hat, and the coordinate of that ESS."""
    bulk, r_hat = mixing.by_entry(mixing.bulk_and_r_hat, points).T
    return float(np.nanmin(bulk)), float(np.nanmax(r_hat)), int(np.nanargmin(bulk))


def interval_levels(ci_prob: float) -> list[float]:
    """The levels of the median, and of the ends of an equal-tailed interval."""
    return [0.5, (1 - ci_prob) / 2, (1 + ci_prob) / 2]


def interval_names(ci_prob: float) -> list[str]:
    return [f"eti{100 * ci_prob:g}_{end}" for end in ("lb", "ub")]


def _worst_convergence(mixture: xr.Dataset, runs: xr.Dataset | None) -> pd.DataFrame:
    """With several modes, the worst R-hat and ESS of their runs: the spread between modes would mask those."""
    table = convergence(mixture, mcse=True)
    if runs is None:
        return table
    by_mode = pd.concat([convergence(runs[list(mixture)].isel({MODE: i})) for i in range(runs.sizes[MODE])])
    worst = by_mode.groupby(level=0).agg({"ess_bulk": "min", "ess_tail": "min", "r_hat": "max"})
    return worst.join(table["mcse_median"])


def summarise(
    posterior: xr.Dataset, ci_prob: float, *, sampled: bool, groups: Mapping[str, xr.Dataset] | None = None
) -> pd.DataFrame:
    """Medians and equal-tailed intervals, which follow any monotone transform and exist where a mean does not.

    A fit's other `groups` may hold the runs at its modes, or the open ends of its intervals.
    """
    groups = groups or {}
    levels = interval_levels(ci_prob)
    labels, values = flatten(posterior)
    flat = values.reshape(-1, len(labels))
    applies = ~np.isnan(flat).all(axis=0) & flat.any(axis=0) if len(flat) > 1 else ~np.isnan(flat[0])
    if len(flat) == 1:
        return pd.DataFrame({"estimate": flat[0]}, labels)[applies]
    with np.errstate(invalid="ignore"):  # nothing can be interpolated between infinite draws
        ends = np.quantile(flat, levels, axis=0)
    ends = np.where(np.isnan(ends), np.quantile(flat, levels, axis=0, method="higher"), ends)
    lower, upper = interval_names(ci_prob)
    table = pd.DataFrame(ends.T, labels, ["median", lower, upper])
    has_mean = ~table.index.str.startswith("dwell_mean")
    with np.errstate(invalid="ignore", over="ignore"):
        table["mean"], table["sd"] = (np.where(has_mean, moment(flat, axis=0), np.nan) for moment in (np.mean, np.std))
    for name in set(posterior) & set(groups.get("open_ends", ())):
        entries = flatten(posterior[[name]])[0]
        below, above = groups["open_ends"][name].values.reshape(2, -1)
        table.loc[np.compress(below, entries), lower] = -np.inf
        table.loc[np.compress(above, entries), upper] = np.inf
        table.loc[np.compress(below | above, entries), ["median", "mean", "sd"]] = np.nan
    return (table.join(_worst_convergence(posterior, groups.get("mode_posterior"))) if sampled else table)[applies]


def sensitivity(
    posterior: xr.Dataset, log_prior: xr.Dataset, total: xr.DataArray, var_names: Sequence[str] | None
) -> pd.DataFrame:
    """Tempering needs the whole log-likelihood, `total`; leave-one-out terms do not sum to it."""
    import arviz_stats  # slow to import

    labels, values = flatten(posterior if var_names is None else select(posterior, var_names))
    varies = np.isfinite(values).all(axis=(0, 1)) & (values != values[:1, :1]).any(axis=(0, 1))
    entries = xr.Dataset(
        {"entry": ((CHAIN, DRAW, "number"), values[..., varies])}, {dim: total[dim] for dim in (CHAIN, DRAW)}
    )
    tree = xr.DataTree.from_dict({"posterior": entries, "log_prior": log_prior, "log_likelihood": total.to_dataset()})
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        table = arviz_stats.psense_summary(tree)  # it uses a deprecated part of xarray
    return table.set_axis(np.array(labels)[varies])  # type: ignore[no-any-return]
