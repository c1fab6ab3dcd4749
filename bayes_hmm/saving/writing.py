"""Writing a fit to one netCDF file. `docs/saving.md` describes the format, and `loading` reads it."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.binding.base import BoundModel, Observed
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.binding.pymc_model import BoundPymcModel
from bayes_hmm.replicates import replacing
from bayes_hmm.saving import netcdf, signatures
from bayes_hmm.saving.encoding import encode, encode_labels, holds_own_code, pack_table

FORMAT_VERSION = 2
VERSION_KEY, RELEASE_KEY, DESCRIPTION_KEY = "bayes_hmm_format", "bayes_hmm_version", "bayes_hmm_fit"
TABLES, ROOT, IMPUTATIONS = "bayes_hmm_tables", "bayes_hmm_root", "bayes_hmm_imputations"


class Contents(NamedTuple):
    """What a fit is rebuilt from."""

    model: Any
    method: str
    bound: BoundModel
    fitted: Observed | None
    groups: Mapping[str, xr.Dataset]


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be the name of a file, such as 'fit.nc', not {path!r}.")
    return Path(path).expanduser()


def _split(attrs: Mapping[Any, Any]) -> tuple[dict[Any, Any], dict[str, Any]]:
    """The attributes that netCDF holds as they are, and as JSON those of the others that are plain values."""
    plain = {k: v for k, v in attrs.items() if isinstance(v, str | int | float | np.number) and not isinstance(v, bool)}
    others = {}
    for name in (name for name in attrs if name not in plain):
        with suppress(TypeError):
            others[str(name)] = encode_labels(attrs[name])
    return plain, others


def _storable(dataset: xr.Dataset) -> tuple[xr.Dataset, dict[str, Any]]:
    """The dataset as netCDF can hold it, and as JSON the labels, stacked dimensions and attributes that it cannot."""
    indexes = dataset.indexes.items()
    stacked = {dim: list(i.names) for dim, i in indexes if dim in dataset.dims and isinstance(i, pd.MultiIndex)}
    stored = dataset.reset_index(list(stacked)).drop_encoding()
    odd = {dim: index for dim, index in stored.indexes.items() if index.dtype.kind not in "iuf"}
    stored = stored.assign_coords({dim: list(map(str, index)) for dim, index in odd.items()})
    for name, variable in stored.variables.items():
        if not isinstance(name, str) or not isinstance(variable.dtype, np.dtype):
            raise ValueError(
                f"idata's variable {name!r}, of type {variable.dtype}, cannot be saved in netCDF. It needs text for a "
                "name, and numbers, text or times without a zone for values."
            )
    stored.attrs, attrs = _split(stored.attrs)
    variables = {}
    for name, variable in stored.variables.items():
        variable.attrs, variables[str(name)] = _split(variable.attrs)
    labels = {str(dim): encode_labels(index) for dim, index in odd.items()}
    zones = {str(dim): index.tz.key for dim, index in odd.items() if isinstance(getattr(index, "tz", None), ZoneInfo)}
    notes = {name: others for name, others in variables.items() if others}
    return stored, {"labels": labels, "zones": zones, "stacked": stacked, "attrs": attrs, "variable_attrs": notes}


def _with_additions(name: str, own: xr.Dataset, shown: xr.Dataset) -> xr.Dataset:
    """One of the fit's own groups, with the variables that its user has added in `idata`."""
    added = [variable for variable in shown.data_vars if variable not in own.variables]
    try:
        return own.merge(shown[added], join="exact", compat="override", combine_attrs="override") if added else own
    except ValueError:
        raise ValueError(
            f"idata[{name!r}] has other draws or labels than the fit, so {added} cannot be saved in it. "
            "Put them in a group of their own."
        ) from None


def _sources(
    model: Any, bound: BoundModel, fitted: Observed | None, groups: Mapping[str, xr.Dataset]
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """What the bound model is rebuilt from, besides the model: its options, and tables of data."""
    if isinstance(bound, BoundPymcModel):
        signature = signatures.of_pymc_model(model, bound._graph.contents, groups["raw_posterior"])
        return {"options": bound.options, "signature": signature}, {}
    assert isinstance(bound, BoundParts)
    sources = {"learned_from": bound.context.records}
    if fitted is not None and fitted.records is not bound.context.records:
        sources["fitted"] = fitted.records
    priors = {name: prior for name, prior in bound.priors.items() if prior.custom is None}
    tables = {name: bound.reader.columns(records) for name, records in sources.items() if records is not None}
    options = {"priors": priors, "given": bound.context.given, "has_data": fitted is not None, "signature": None}
    options["wild_in_centres"] = bound.context.wild_in_centres
    if holds_own_code(model):
        options["signature"] = signatures.of_own_parts(model, bound, fitted, groups["posterior"])
    return options, tables


def _nodes(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    return {node.path.lstrip("/") or ROOT: node.to_dataset(inherit=False) for node in tree.subtree}


def _packed(contents: Contents, for_arviz: Mapping[str, xr.Dataset]) -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
    """A fit's groups by path, and the record that describes them."""
    model, method, bound, fitted, groups = contents
    options, tables = _sources(model, bound, fitted, groups)
    whole = {name: _with_additions(name, own, for_arviz.get(name, own)) for name, own in groups.items()}
    stored = {name: _storable(dataset) for name, dataset in {**for_arviz, **whole}.items()}
    packed = {name: pack_table(table) for name, table in tables.items()}
    record = {name: encode(value) for name, value in ({"model": model, "method": method} | options).items()}
    record["groups"] = {name: rest for name, (_, rest) in stored.items()}
    record["own"] = {name: list(dataset.variables) for name, dataset in groups.items()}
    record["tables"] = {name: rest for name, (_, rest) in packed.items()}
    arrays = xr.Dataset({name: (f"{name}_byte", data) for name, (data, _) in packed.items()})
    return {name: dataset for name, (dataset, _) in stored.items()} | {TABLES: arrays}, record


def save(path: str | os.PathLike[str], contents: Contents, idata: xr.DataTree) -> None:
    """`idata` may have more than the fit's own groups: what follows from them, and what a user added."""
    _write(_writable(path), *_packed(contents, _nodes(idata)))


def save_pooled(path: str | os.PathLike[str], imputations: Sequence[Contents], idata: xr.DataTree) -> None:
    """A pooled fit is rebuilt from the fits to its imputations, each of which is a group of the file."""
    path, stored = _writable(path), {name: _storable(dataset) for name, dataset in _nodes(idata).items()}
    groups = {name: dataset for name, (dataset, _) in stored.items()}
    record: dict[str, Any] = {"groups": {name: rest for name, (_, rest) in stored.items()}, IMPUTATIONS: []}
    for number, contents in enumerate(imputations):
        own, description = _packed(contents, {})
        groups |= {f"{IMPUTATIONS}/{number}/{name}": dataset for name, dataset in own.items()}
        record[IMPUTATIONS].append(description)
    _write(path, groups, record)


def _writable(path: Any) -> Path:
    if not (found := as_path(path)).parent.is_dir():
        raise FileNotFoundError(f"Cannot write {found}: its folder does not exist.")
    return found


def _write(path: Path, groups: dict[str, xr.Dataset], record: dict[str, Any]) -> None:
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {VERSION_KEY: FORMAT_VERSION, RELEASE_KEY: version("bayes_hmm"), DESCRIPTION_KEY: json.dumps(record)}
    content = netcdf.to_bytes(tree)  # HDF5 does not survive a failed write, so it writes to memory
    with replacing(path) as file:
        file.write_bytes(content)
