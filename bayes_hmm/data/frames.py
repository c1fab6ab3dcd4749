"""Whatever table a user brings, as a pandas frame, and its columns as numbers."""

import re
import unicodedata
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arrays import Bools, Floats
from bayes_hmm.errors import DataError

_SMALL = 2**21
"""The number of cells up to which a frame is copied whole."""


def to_frame(data: Any, columns: Sequence[Hashable]) -> pd.DataFrame:
    """A frame from pandas, polars, Arrow, xarray, a dict of arrays, or a bare array that holds `columns`."""
    data = as_dataset(data, columns)
    if isinstance(data, pd.DataFrame):
        frame = data
    elif isinstance(data, xr.Dataset):
        frame = data.to_dataframe() if data.dims else pd.DataFrame()
    elif isinstance(data, Mapping):
        sizes = {name: np.shape(values) for name, values in data.items() if np.ndim(values)}
        if len(set(sizes.values())) != 1 or max(map(len, sizes.values())) > 1:
            raise DataError(f"The columns must be flat arrays of one length, but their shapes are {sizes}.")
        frame = pd.DataFrame(aligned(data))
    elif nw.dependencies.is_into_dataframe(data):
        table = nw.from_native(data, eager_only=True)
        frame = table.to_pandas()
        for name in table.columns:
            if table.schema[name] == nw.Categorical and not frame[name].cat.ordered:
                frame[name] = _sorted_categories(frame[name])
    elif isinstance(data, np.ndarray) and data.dtype.names:
        frame = pd.DataFrame(data)
    else:
        array = data if isinstance(data, pd.Series | np.ndarray) else np.asarray(data)
        frame = pd.DataFrame(array) if array.ndim in (1, 2) else pd.DataFrame()
        if frame.shape[1] != len(columns) or not columns:
            raise DataError(
                f"Pass a data frame, a dict of arrays, or an array that holds just {list(columns)}; "
                f"this is a {type(data).__name__} of shape {array.shape}."
            )
        frame = frame.set_axis(list(columns), axis=1)
    if len(frame) == 0:
        raise DataError("The data have no rows. Check the filter or the file that they came from.")
    return frame


def as_dataset(data: Any, columns: Sequence[Hashable]) -> Any:
    """A `DataArray` as a `Dataset`, where its name or its labels say what it holds. Anything else as it is."""
    if not isinstance(data, xr.DataArray):
        return data
    if data.name is not None and data.name in columns:
        return data.to_dataset(name=data.name) if data.name not in data.coords else data.coords.to_dataset()
    for dim, labels in data.indexes.items():
        if data.ndim > 1 and dim in data.dims and columns and set(columns) <= set(labels):
            return data.to_dataset(dim)
    return data.to_dataset(name=columns[0]) if len(columns) == 1 and data.squeeze().ndim > 1 else data


def aligned(columns: Mapping[Any, Any]) -> dict[Any, Any]:
    """The columns, of which those that have row labels follow the first such."""
    columns = {k: v.to_series() if isinstance(v, xr.DataArray) and v.ndim == 1 and v.indexes else v
               for k, v in columns.items()}  # fmt: skip
    labelled = {name: v for name, v in columns.items() if isinstance(v, pd.Series | pd.DataFrame)}
    for name, values in labelled.items():
        first = next(iter(labelled))
        if not values.index.equals(index := labelled[first].index):
            if len(values) != len(index) or not index.is_unique or not index.isin(values.index).all():
                raise DataError(
                    f"{name!r} and {first!r} have different row labels. Give them the same, or pass plain arrays."
                )
            columns[name] = values.reindex(index)
    return columns


def _sorted_categories(column: pd.Series) -> pd.Series:
    """Polars and Arrow list categories as they met them, here or in other data, so neither list nor order counts."""
    return column.cat.set_categories(sorted(column.dropna().unique(), key=label_order))


def detached(frame: pd.DataFrame, names: Collection[Hashable]) -> pd.DataFrame:
    """A copy that later edits of the original do not reach.

    Of a large frame only the columns `names` are copied at once. pandas copies the others when either is edited.
    """
    copy, rows, wanted = frame.copy(deep=False), np.arange(len(frame)), set(map(folded, names))
    for place, (name, dtype) in enumerate(frame.dtypes.items()):
        if frame.size <= _SMALL or folded(name) in wanted:
            column = frame.iloc[:, place]
            if isinstance(dtype, pd.ArrowDtype):  # Arrow's own copy shares its buffers, which may be NumPy's
                column = pd.Series(column.array.take(rows), frame.index)
                if hasattr(dtype.pyarrow_dtype, "ordered"):
                    column = column.array.__arrow_array__().to_pandas().set_axis(frame.index)
                    column = column if column.cat.ordered else _sorted_categories(column)
            copy.isetitem(place, column.copy())
    return copy.set_axis(frame.index.copy(deep=True))


def typed(label: Any) -> str:
    """A label without the differences that typing makes, other than case: spaces, a full stop, 1.0 for 1."""
    text = " ".join(unicodedata.normalize("NFKC", str(label)).split()).removesuffix(".")
    return text.removesuffix(".0") if text.removesuffix(".0").lstrip("-").isdecimal() else text


def folded(label: Any) -> str:
    """A label as `typed`, in one letter case."""
    return typed(label).casefold()


def label_order(label: Any) -> tuple[Any, ...]:
    """Sorts numbers by size, and then text by the alphabet."""
    return (True, folded(label), label) if isinstance(label, str) else (False, label)


def column_names(frame: pd.DataFrame) -> list[Hashable]:
    """The names of the columns and of the levels of the index."""
    return [*frame.columns, *(level for level in frame.index.names if level not in (None, *frame.columns))]


def no_column(name: Hashable, names: Sequence[Hashable], otherwise: str = "") -> DataError:
    """The error for a column that is not among `names`."""
    unsplit = len(names) == 1 and folded(name) in map(folded, re.split(r"[;,|\t]", str(names[0])))
    remedy = "Tell your reader what separates the columns (sep=)" if unsplit else "Use one of these names"
    return DataError(f"There is no column {name!r}. The data have {names[:30]}. {remedy}{otherwise}.")


def find_column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """A column or index level by its name, or by the only name that differs in case or spaces alone."""
    names = column_names(frame)
    found = [n for n in names if n == name] or [n for n in names if folded(n) == folded(name)]
    if len(found) > 1:
        raise DataError(f"Several columns are named {name!r}. Rename or drop all but one.")
    if not found:
        raise no_column(name, names)
    if found[0] in frame.columns:
        return frame[found[0]].rename(name)
    return pd.Series(frame.index.get_level_values(found[0]), index=frame.index, name=name)


def refuse(column: pd.Series, bad: Any, problem: str, remedy: str) -> None:
    """Raise a `DataError` for the first of the column's rows that is `bad`, if any is."""
    if np.any(bad):
        at, count = int(np.argmax(bad)), int(np.sum(bad))
        [row], [value] = column.index[at : at + 1].tolist(), column.iloc[at : at + 1].tolist()
        others = f" (and {count - 1} more)" if count > 1 else ""
        raise DataError(f"Column {column.name!r}, row {row}{others}: {value!r} {problem}. {remedy}")


def is_number(column: pd.Series) -> bool:
    """Whether a column holds numbers or booleans, whatever its dtype."""
    kind = pd.api.types.infer_dtype(column, skipna=True)
    return kind in ("floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty")


def has_lost_digits(value: Any) -> bool:
    """Whether a value is a float so large that neighbouring whole numbers have become one."""
    return isinstance(value, float | np.floating) and abs(float(np.spacing(value))) > 1


def lost_digits(column: pd.Series) -> Bools:
    """`has_lost_digits` for a whole column."""
    dtype = column.cat.categories.dtype if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype
    if dtype == "object":
        return np.array([has_lost_digits(value) for value in column], dtype=np.bool_)
    if dtype.kind != "f":
        return np.zeros(len(column), dtype=bool)
    return np.spacing(np.abs(column.to_numpy(getattr(dtype, "numpy_dtype", dtype), na_value=np.nan))) > 1  # type: ignore[no-any-return]


def numbers(column: pd.Series) -> Floats:
    """A column as floats, with NaN where it is missing."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if not is_number(column) and column.notna().any():
        unreadable = column.notna() & pd.to_numeric(column.astype(str), errors="coerce").isna()
        remedy = "Tell your reader about it (decimal=, thousands=, na_values=), or correct it."
        refuse(column, unreadable, "is not a number", remedy)
        refuse(column, column.notna(), "is a number stored as text", "Convert the column with pd.to_numeric.")
    values = column.to_numpy() if column.dtype == float else column.to_numpy(dtype=float, na_value=np.nan)
    refuse(column, np.isinf(values), "is infinite", "Correct it, or mark it as missing with NaN.")
    return values
