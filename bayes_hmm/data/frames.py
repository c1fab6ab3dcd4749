"""Whatever table a user brings, as a pandas frame, and its columns as numbers."""

import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arrays import Floats
from bayes_hmm.errors import DataError


def to_frame(data: Any, columns: Sequence[Hashable]) -> pd.DataFrame:
    """A frame from pandas, polars, xarray, a dict of arrays, or a bare array that holds `columns`."""
    if isinstance(data, pd.DataFrame):
        frame = data
    elif isinstance(data, xr.Dataset) or (isinstance(data, xr.DataArray) and data.name in columns):
        frame = data.to_dataframe()
    elif isinstance(data, Mapping):
        sizes = {name: len(values) for name, values in data.items() if np.ndim(values)}
        if len(set(sizes.values())) != 1:
            raise DataError(f"The columns must be arrays of one length, but their lengths are {sizes}.")
        frame = pd.DataFrame(dict(data))
    elif nw.dependencies.is_into_dataframe(data):
        frame = nw.from_native(data, eager_only=True).to_pandas()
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


def folded(label: Any) -> str:
    """A label without the differences that typing makes: letter case, spaces, a full stop, 1.0 for 1."""
    text = " ".join(unicodedata.normalize("NFKC", str(label)).split()).casefold().removesuffix(".")
    return text.removesuffix(".0") if text.removesuffix(".0").lstrip("-").isdecimal() else text


def find_column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """A column or index level by its name, or by the only name that differs in case or spaces alone."""
    names = [*frame.columns, *(level for level in frame.index.names if level not in (None, *frame.columns))]
    found = [n for n in names if n == name] or [n for n in names if folded(n) == folded(name)]
    if len(found) > 1:
        raise DataError(f"Several columns are named {name!r}. Rename or drop all but one.")
    if not found:
        raise DataError(f"There is no column {name!r}. The data have {names[:30]}; use one of these names.")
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
