"""Tables of medians and intervals from any result by draw, and comparisons between its groups."""

from dataclasses import dataclass
from functools import cached_property
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import Rule, checked
from bayes_hmm.arrays import CHAIN, DRAW, STATE
from bayes_hmm.display import HELD, Preformatted, labels_along, note
from bayes_hmm.parameters.labelled import places
from bayes_hmm.results.scenarios import AT, BY, PATH
from bayes_hmm.results.summary import flatten, summarise

GROUPINGS = (AT, PATH, BY)


def _is_by_draw(result: Any) -> bool:
    arrays = list(result.values()) if isinstance(result, xr.Dataset) else [result]
    return bool(arrays) and all(isinstance(a, xr.DataArray) and {CHAIN, DRAW} <= set(a.dims) for a in arrays)


def _labels(array: xr.DataArray) -> pd.DataFrame:
    """A row for each entry of a draw. Numbered scenarios show their covariates."""
    dims = array.dims[2:]
    columns = []
    for dim, place in zip(dims, np.indices(array.shape[2:]).reshape(len(dims), array[0, 0].size), strict=True):
        columns += [pd.Series(values[place], name=name) for name, values in labels_along(array, dim).items()]
    return pd.concat(columns, axis=1) if columns else pd.DataFrame(index=[0])


def _indexed(table: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    if not len(labels.columns):
        return table.reset_index(drop=True)
    index = pd.MultiIndex.from_frame(labels)
    return table.set_axis(index if index.nlevels > 1 else index.get_level_values(0))


def _intervals(array: xr.DataArray, ci_prob: float) -> pd.DataFrame:
    entries = xr.Dataset({"entry": ((CHAIN, DRAW, "number"), array.values.reshape(*array.shape[:2], -1))})
    table = summarise(entries, ci_prob, sampled=False).drop(columns=["mean", "sd"], errors="ignore")
    table = table.reindex(flatten(entries)[0]).reset_index(drop=True)
    table.loc[~entries["entry"].values.any(axis=(0, 1))] = 0.0
    return table


def _stating(table: pd.DataFrame, attrs: dict[Any, Any], unit: str | None = None) -> pd.DataFrame:
    for name, text in (("unit", unit), (HELD, attrs.get(HELD))):
        if text is not None:
            table[name if table.columns.nlevels == 1 else (name, "")] = text
    table.attrs = dict(attrs)
    return table


@checked(result=Rule("a DataArray or Dataset with the dimensions chain and draw", _is_by_draw))
def tabulate(result: xr.DataArray | xr.Dataset, *, ci_prob: float = 0.89) -> pd.DataFrame:
    """Turn the draws of a result, such as `fit.life_expectancy()`, into a table of medians and intervals.

    Parameters
    ----------
    result : xarray.DataArray or xarray.Dataset
        Anything with the dimensions `chain` and `draw`.
    ci_prob : float, default 0.89
        The probability within the equal-tailed interval.

    Returns
    -------
    pandas.DataFrame
        A row for each combination of the other dimensions, and of a Dataset's variables as `quantity`. It has the
        `median` and the interval's ends, or the `estimate` of a fit with one draw. The column `unit` is there if a
        quantity has one, and `held` if covariates were held fixed. Its `attrs` are those of the result.
    """
    arrays = list(result.values()) if isinstance(result, xr.Dataset) else [result]
    arrays = [array.transpose(CHAIN, DRAW, ...) for array in arrays]
    labels = [_labels(array) for array in arrays]
    if isinstance(result, xr.Dataset):
        names = list(dict.fromkeys(name for part in labels for name in part))
        labels = [part.astype(object).reindex(columns=names, fill_value="") for part in labels]
        labels = [
            pd.concat([pd.Series(a.name, part.index, name="quantity"), part], axis=1)
            for a, part in zip(arrays, labels, strict=True)
        ]
    parts = [_intervals(array, ci_prob) for array in arrays]
    if any("units" in array.attrs for array in arrays):
        parts = [part.assign(unit=array.attrs.get("units", "")) for part, array in zip(parts, arrays, strict=True)]
    return _stating(_indexed(pd.concat(parts), pd.concat(labels)), result.attrs)


@dataclass(frozen=True, repr=False, eq=False)
class Contrast(Preformatted):
    """The result of `Fit.contrast`: a quantity in several groups, each compared with a reference group.

    Attributes
    ----------
    title : str
        The quantity, in words.
    draws : xarray.Dataset
        The groups' `value`, and its `difference` from and `ratio` to the reference, each as (chain, draw, ...). The
        last two are NaN for the reference itself. Its `attrs` say what is held fixed.
    between : "at", "path" or "by"
        The dimension whose groups are compared.
    reference : label
        The reference group.
    ci_prob : float
        The probability within the intervals.
    """

    title: str
    draws: xr.Dataset
    between: str
    reference: Any
    ci_prob: float

    @cached_property
    def table(self) -> pd.DataFrame:
        """A data frame with the median and interval under each of `value`, `difference` and `ratio`.

        It leaves out what is 0 in all groups. The columns `unit` and `held` are as in `bh.tabulate`.
        """
        draws = self.draws.transpose(CHAIN, DRAW, ..., self.between)
        value = draws["value"]
        table = pd.concat({name: _intervals(array, self.ci_prob) for name, array in draws.items()}, axis=1)
        occurs = np.broadcast_to(value.values.any(axis=(0, 1, -1))[..., None], value.shape[2:]).ravel()
        return _stating(_indexed(table, _labels(value))[occurs | ~occurs.any()], draws.attrs, value.attrs.get("units"))

    def __repr__(self) -> str:
        value = self.draws["value"]
        unit = f" ({value.attrs['units']})" if "units" in value.attrs else ""
        times = ""
        if (time := value.coords.get("time")) is not None:
            times = f"{'Times are in' if time.ndim else f'After {time.item():g}'} {time.attrs['units']}. "
        groups = _labels(value.isel({dim: 0 for dim in value.dims[2:] if dim != self.between}))
        place = value.indexes[self.between].tolist().index(self.reference)
        against = ", ".join(f"{name} = {column.iloc[place]}" for name, column in groups.items())
        table = self.table[list(self.draws)].to_string(float_format="{:.4g}".format, na_rep="", max_rows=60)
        lines = [
            f"{self.title}{unit}, against {against}",
            fill(times + note(self.draws.attrs), 100),
            *table.split("\n"),
        ]
        return "\n".join(line.rstrip() for line in lines if line)


def with_total(by_state: xr.DataArray) -> xr.DataArray:
    """With the sum over the states as one more."""
    states = by_state[STATE].values.tolist()
    if len(states) == 1:
        return by_state
    total = by_state.sum(STATE, skipna=False).expand_dims(STATE, axis=-1)
    labels = np.array([*states, "all states" if "total" in states else "total"], dtype=object)
    return xr.concat([by_state.drop_vars(STATE), total], STATE).assign_coords({STATE: labels})


def contrast(value: xr.DataArray, title: str, between: str | None, reference: Any, ci_prob: float) -> Contrast:
    kinds = [dim for dim in GROUPINGS if value.sizes.get(dim, 0) > 1]
    if not kinds:
        raise ValueError(
            "A contrast needs two groups or more. Give several values in at=, such as at={'treated': [0, 1]}, a dict "
            "of paths in path=, or over= with by=."
        )
    if (between := between or kinds[0]) not in kinds:
        raise ValueError(f"between is {between!r}, but the groups here come from {' and '.join(kinds)}.")
    groups = value.indexes[between]
    place = 0 if reference is None else int(places("reference", [reference], groups)[0])
    base, others = value.isel({between: place}, drop=True), xr.DataArray(np.arange(len(groups)) != place, dims=between)
    attrs = {key: text for key, text in value.attrs.items() if key != "units"}
    with np.errstate(all="ignore"):
        difference, ratio = ((part.where(others)) for part in (value - base, value / base))
    parts = {
        "value": value,
        "difference": difference.assign_attrs(value.attrs),
        "ratio": ratio.drop_attrs(deep=False).assign_attrs(attrs),
    }
    return Contrast(title, xr.Dataset(parts, attrs=attrs), between, groups.tolist()[place], ci_prob)
