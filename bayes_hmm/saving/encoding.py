"""Models and tables as JSON and bytes, and back. Reading them runs no code that they hold."""

import datetime
import hashlib
import io
from collections.abc import Callable, Mapping, Set
from dataclasses import fields
from decimal import Decimal
from types import FunctionType
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
from pytensor.graph import Constant, Variable, ancestors

from bayes_hmm.arrays import Array
from bayes_hmm.dwell.laws import DwellLaw
from bayes_hmm.parameters.declared import ParametricFamily, named_distribution
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.results.draws import check_size

OWN_CODE = "own code"


class HoldsOwnCode(Exception):
    """Raised on decoding something that stood for a user's own object."""


def public_name(kind: type) -> str:
    return f"dwell.{kind.__name__}" if issubclass(kind, DwellLaw) else kind.__name__


def _name(own: Any) -> str:
    return getattr(own, "__name__", getattr(own, "family", type(own).__name__))


def _content(own: Any) -> str:
    """A user's distribution as its graph, and a function as its instructions and the values that it holds."""
    own = own.custom if isinstance(own, Prior) else own
    if isinstance(own, Variable):
        steps = [str(v.owner.op) for v in ancestors([own]) if v.owner]
        return str([steps, [np.asarray(v.data).tolist() for v in ancestors([own]) if isinstance(v, Constant)]])
    if isinstance(own, ParametricFamily):  # a user's subclass
        body = {
            name: part
            for name, part in vars(type(own)).items()
            if isinstance(part, FunctionType) or name == "distribution"
        }
        return str([_name(own), encode([own.arguments(), body], _content)])
    if code := getattr(own, "__code__", None):
        captured = [cell.cell_contents for cell in own.__closure__ or ()]
        values = [*code.co_consts, *(own.__defaults__ or ()), *(own.__kwdefaults__ or {}).values(), *captured]
        return str([code.co_code, code.co_names, encode(values)])
    return _name(own)


def encode(value: Any, own: Callable[[Any], str] = _name) -> Any:
    """JSON in which everything but lists and scalars is an object with one key, its kind. `own` tells of own code."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | range | pd.Index):
        return [encode(item, own) for item in value]
    if isinstance(value, Set):
        return encode(sorted(value, key=str))
    if isinstance(value, tuple):
        return {"tuple": encode(list(value), own)}
    if isinstance(value, Mapping):
        return {"dict": [encode([key, item], own) for key, item in value.items()]}
    if isinstance(value, np.ndarray | pd.Series):
        return {"array": encode(value.tolist())}
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return {"duration": pd.Timedelta(value).isoformat()}
    if isinstance(value, datetime.datetime | np.datetime64):
        return {"time": pd.Timestamp(value).isoformat()}
    if isinstance(value, datetime.date):
        return {"date": value.isoformat()}
    if isinstance(value, datetime.time):
        return {"time of day": value.isoformat()}
    if isinstance(value, Decimal | UUID):
        return {"decimal" if isinstance(value, Decimal) else "uuid": str(value)}
    if isinstance(value, pd.Interval):
        return {"interval": encode([value.left, value.right, value.closed])}
    if isinstance(value, pd.Period):
        return {"period": [value.ordinal, value.freqstr]}
    if value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, Prior) and value.custom is None:
        return {"Prior": encode({field.name: getattr(value, field.name) for field in fields(value)})}
    if type(value).__module__.startswith("bayes_hmm.") and hasattr(value, "arguments"):
        return {public_name(type(value)): encode(value.arguments(), own)}
    return {OWN_CODE: own(value)}


_PLAIN: dict[str, Callable[[Any], Any]] = {
    "Prior": lambda options: Prior(**options),
    "tuple": tuple,
    "dict": dict,
    "array": np.array,
    "duration": pd.Timedelta,
    "time": pd.Timestamp,
    "date": datetime.date.fromisoformat,
    "time of day": datetime.time.fromisoformat,
    "decimal": Decimal,
    "uuid": UUID,
    "interval": lambda parts: pd.Interval(*parts),
    "period": lambda parts: pd.Period(ordinal=parts[0], freq=parts[1]),
}


def decode(value: Any, classes: Mapping[str, Any]) -> Any:
    """The inverse of `encode`, which makes nothing but plain values, priors and the `classes`."""
    if isinstance(value, list):
        return [decode(item, classes) for item in value]
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    content = decode(content, classes)
    if kind == OWN_CODE:
        raise HoldsOwnCode(content)
    if kind in _PLAIN and kind not in classes:
        return _PLAIN[kind](content)
    if "distribution" in content and named_distribution(content["distribution"]) is None:
        raise ValueError(f"{content['distribution']!r} is not one of PyMC's distributions.")
    return classes[kind](**content)


def holds_own_code(value: Any) -> bool:
    found: list[Any] = []
    encode(value, lambda own: found.append(own) or "")  # type: ignore[func-returns-value]
    return bool(found)


def encode_labels(labels: Any) -> Any:
    """As `encode`, for what cannot be handed back at loading as a model can."""
    encoded = encode(labels)
    try:
        decode(encoded, {})
    except HoldsOwnCode as error:
        raise TypeError(f"A label or value of type {error} cannot be saved. Use text or numbers for it.") from None
    return encoded


def pack_table(table: pd.DataFrame) -> tuple[Array, Any]:
    """Parquet bytes, which keep dtypes, time zones and categories, and as JSON what Parquet cannot hold."""
    parts = [table.index.to_frame(index=False), table.reset_index(drop=True)]
    flat = pd.concat(parts, axis=1, ignore_index=True).rename(columns=str)
    mixed = {name: encode_labels(flat[name].tolist()) for name in flat if flat[name].dtype == object}
    categories = {name: encode_labels(flat[name].cat.categories) for name in flat if flat[name].dtype == "category"}
    plain = flat.assign(**dict.fromkeys(mixed, 0), **{name: flat[name].cat.codes for name in categories})
    rest = {"index": encode_labels(list(table.index.names)), "columns": encode_labels(table.columns), "mixed": mixed}
    rest |= {"categories": categories, "range": isinstance(table.index, pd.RangeIndex)}
    rest["ordered"] = [name for name in categories if flat[name].cat.ordered]
    return np.frombuffer(plain.to_parquet(index=False), dtype=np.uint8), rest


def _read_parquet(content: bytes) -> pd.DataFrame:
    """A table such as `pack_table` writes. A few bytes of Parquet can describe more than memory holds."""
    from pyarrow import parquet  # slow to import

    file = parquet.ParquetFile(pa.BufferReader(content))
    groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
    chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
    check_size(sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks), "The stored table")
    if len(file.schema_arrow.pandas_metadata["column_indexes"]) > 1:  # pyarrow would read the names as Python literals
        raise ValueError("The stored table has several levels of column names.")
    return pd.read_parquet(io.BytesIO(content))


def unpack_table(packed: Array, rest: Any) -> pd.DataFrame:
    flat = _read_parquet(packed.tobytes())
    for name, values in rest["mixed"].items():
        flat[name] = pd.Series(decode(values, {}), dtype=object)
    for name, labels in rest["categories"].items():
        flat[name] = pd.Categorical.from_codes(flat[name], decode(labels, {}), name in rest.get("ordered", ()))
    table = flat.set_index(list(flat.columns[: len(rest["index"])]))
    if rest["range"]:
        step = int(table.index[1] - table.index[0]) if len(table) > 1 else 1
        table.index = pd.RangeIndex(table.index[0], table.index[-1] + step, step)
    return table.rename_axis(decode(rest["index"], {})).set_axis(decode(rest["columns"], {}), axis=1)


def fingerprint(*values: Any) -> list[Any]:
    """JSON that differs when any of these models, options, frames or arrays does."""

    def one(value: Any) -> Any:
        if isinstance(value, pd.DataFrame):
            return hashlib.sha256(value.to_csv().encode()).hexdigest()
        return encode(value, _content)

    return [one(value) for value in values]
