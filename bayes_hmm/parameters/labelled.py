"""Values that carry labels (a dict, a Series, a data frame, a DataArray), put in the order of the model's own."""

from collections.abc import Iterator, Mapping, Sequence, Set
from decimal import Decimal
from fractions import Fraction
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import FLAG, brief, is_label, is_list, is_number
from bayes_hmm.arrays import CHAIN, DRAW, FROM_STATE, STATE, TO_STATE, Floats, Ints
from bayes_hmm.data.frames import to_frame
from bayes_hmm.data.labels import match

_FIRST_DIMS = (STATE, FROM_STATE, TO_STATE)


def owned(value: Any) -> Any:
    """A copy of an option that shares no list, dict or array with the caller. Arrays and iterators become lists."""
    if isinstance(value, Mapping):
        return {key: owned(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | pd.Index | pd.Series | xr.DataArray | pd.api.extensions.ExtensionArray):
        return owned(value.values.tolist() if isinstance(value, xr.DataArray) else value.tolist())
    if isinstance(value, set | frozenset):
        return owned(sorted(value, key=str))
    if isinstance(value, Iterator) or (is_list(value) and not isinstance(value, range)):
        return (tuple if isinstance(value, tuple) else list)(map(owned, value))
    return value


def as_dict(name: str, value: Any) -> Any:
    """A Series as a dict by its labels. Anything else is left as it is."""
    if not isinstance(value, pd.Series):
        return value
    if not value.index.is_unique:
        raise ValueError(f"{name} has the label {value.index[value.index.duplicated()][0]!r} twice. Give each once.")
    return value.to_dict()


def nested(name: str, value: Any) -> Any:
    """Numbers as a copy in plain form: a dict for each axis with labels, a list for each without, None for no value.

    Axes that are named for states come first, so the form needs no names of dimensions.
    """
    if isinstance(value, pd.Series) and value.index.nlevels > 1 and value.index.is_unique:
        value = value.to_xarray()
    if hasattr(type(value), "columns"):
        value = to_frame(value, ())
        value = value.T if value.columns.name in _FIRST_DIMS[:2] or value.index.name == TO_STATE else value
        value = pd.Series([row for _, row in value.iterrows()], value.index, dtype=object)
    elif isinstance(value, xr.DataArray) and value.ndim:
        single = [dim for dim in (CHAIN, DRAW) if value.sizes.get(dim) == 1]
        value = value.squeeze(single).transpose(*(dim for dim in _FIRST_DIMS if dim in value.dims), ...)
        if value.ndim:
            parts = [_part(name, part) for part in (value if value.ndim > 1 else value.values)]
            value = pd.Series(parts, value.indexes[value.dims[0]], object) if value.dims[0] in value.indexes else parts
    value = as_dict(name, value)
    if isinstance(value, Mapping) and value:
        return {label: _part(name, item) for label, item in value.items()}
    if isinstance(value, Iterator) or (is_list(value) and not isinstance(value, Set)):
        return [_part(name, item) for item in (np.asarray(value) if isinstance(value, np.ndarray) else value)]
    value = np.asarray(value).item() if isinstance(value, np.ndarray | xr.DataArray) else value
    if value is None or value is pd.NA or is_number(value) or isinstance(value, Decimal | Fraction):
        return None if value is None or value is pd.NA or value != value else float(value)
    later = " A formula acts in every state, so give one for the whole parameter." if "~" in str(value) else ""
    forms = "numbers: one, a list, or a dict, Series or data frame by label"
    raise ValueError(f"{name} must hold {forms}. It has {brief(value)}.{later}")


def _part(name: str, value: Any) -> Any:
    """Inside a table, True and False are 1 and 0."""
    return float(value) if FLAG.holds(value) else nested(name, value)


def has_labels(value: Any) -> bool:
    """Whether any axis of a `nested` value has labels."""
    return isinstance(value, dict) or (isinstance(value, list) and any(map(has_labels, value)))


def outline(value: Any) -> tuple[int, ...]:
    """The shape of a `nested` value, taken from its largest parts."""
    if not isinstance(value, dict | list):
        return ()
    parts = map(outline, value.values() if isinstance(value, dict) else value)
    return len(value), *max(parts, key=lambda shape: (len(shape), shape), default=())


def by_position(name: str, value: Any) -> Floats:
    """A `nested` value without labels as an array, with NaN for None."""
    try:
        return np.array(value, dtype=float)
    except ValueError:
        raise ValueError(f"{name} must have rows of one length, not {brief(value)}.") from None


def _placed(value: Any, axes: Sequence[list[Any]]) -> Floats | None:
    """The value along these axes, or None if it does not fit them. Labels 0, 1, ... that name nothing are positions."""
    shape = tuple(map(len, axes))
    if not isinstance(value, dict | list):
        return np.full(shape, np.nan if value is None else value)
    labels, items = (list(value), list(value.values())) if isinstance(value, dict) else (None, value)
    found = np.array([-1]) if labels is None else match(labels, axes[0])
    if (found < 0).all() and len(items) == shape[0] and labels in (None, list(range(shape[0]))):
        found = np.arange(shape[0])
    parts = [_placed(item, axes[1:]) for item in items]
    if (found < 0).any() or len(set(found)) < len(found) or any(part is None for part in parts):
        return None
    result = np.full(shape, np.nan)
    result[found] = parts
    return result


def aligned(name: str, value: Any, axes: Mapping[str, Any]) -> Floats:
    """A `nested` value as an array over `axes`, the labels of each dimension, with NaN where it gives nothing.

    Its labels say which dimension each of its axes is, and it is repeated along the others. A value without labels
    is read by position, and keeps its own shape.
    """
    if not has_labels(value):
        return by_position(name, value)
    labels = [list(axis) for axis in axes.values()]
    orders = permutations(range(len(labels)), len(outline(value)))
    fits = {order: array for order in orders if (array := _placed(value, [labels[i] for i in order])) is not None}
    chosen = [order for order in fits if list(order) == sorted(order)] or list(fits)
    if len(chosen) != 1:
        wanted = " and then by ".join(f"{dim} {brief(axis)}" for dim, axis in zip(axes, labels, strict=True))
        raise ValueError(f"{name} must be {f'labelled by {wanted}' if axes else 'one number'}, not {brief(value)}.")
    [order] = chosen
    others = tuple(i for i in range(len(labels)) if i not in order)
    array = np.expand_dims(fits[order].transpose(np.argsort(order)), others)
    return np.broadcast_to(array, tuple(map(len, labels))).copy()


def places(name: str, labels: Any, known: pd.Index) -> Ints:
    """Where the label, or each of the labels, that an argument names stands among `known`."""
    labels = labels.values[()] if isinstance(labels, xr.DataArray) else labels
    listed, names = list(labels) if is_list(labels) else [labels], known.tolist()
    for label in listed:
        mistaken = not is_label(label) or (FLAG.holds(label) and not any(map(FLAG.holds, names)))
        if mistaken or match([label], names)[0] < 0:
            raise ValueError(f"{name} names {brief(label)}, but {brief(label)} is not one of {brief(names)}.")
    return match(listed, names)


def by_rows(name: str, value: Any, *rows: pd.Index) -> pd.Series:
    """One value for each row. Labels are matched to the first of `rows` that has them; 0, 1, ... may be positions."""
    if isinstance(value, xr.DataArray) and value.ndim == 1 and value.dims[0] in value.indexes:
        value = value.to_series()
    value = pd.Series(value) if isinstance(value, Mapping) else value
    if isinstance(value, Set) or np.shape(np.asarray(value, dtype=object)) != (len(rows[0]),):
        raise ValueError(f"{name} must give a value for each of {len(rows[0]):,} rows, not {brief(value)}.")
    if isinstance(value, list) and not all(map(pd.api.types.is_hashable, value)):
        raise ValueError(f"{name} must give one label for each row, not {brief(value)}.")
    if not isinstance(value, pd.Series):
        return pd.Series(value if isinstance(value, list) else np.asarray(value))
    for index in rows:
        if value.index.equals(index):
            return value
        comparable = value.index.is_unique and index.is_unique and value.index.nlevels == index.nlevels
        if comparable and (found := value.index.get_indexer(index)).min() >= 0:
            return value.iloc[found]
    if not value.index.equals(pd.RangeIndex(len(value))):
        raise ValueError(
            f"The labels of {name} do not match the rows' one to one. Give it the data's index, or pass an array in "
            "the order of the rows."
        )
    return value
