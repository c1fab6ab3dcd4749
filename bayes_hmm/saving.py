"""Writing a fit to one netCDF file. `docs/saving.md` describes the format, and `loading` reads it."""

import json
import os
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.components.assembly import Assembly
from bayes_hmm.components.process import Observed, Process
from bayes_hmm.components.pymc_process import PymcProcess
from bayes_hmm.encoding import encode, encode_labels, pack_table
from bayes_hmm.replicates import replacing

FORMAT_VERSION = 1
VERSION_KEY, RELEASE_KEY, DESCRIPTION_KEY = "bayes_hmm_format", "bayes_hmm_version", "bayes_hmm_fit"
TABLES = "bayes_hmm_tables"


def _storable(dataset: xr.Dataset) -> tuple[xr.Dataset, dict[str, Any]]:
    """The dataset with labels that netCDF can hold, and the labels that had to be written as text, as JSON."""
    odd = {dim: index for dim, index in dataset.indexes.items() if index.dtype.kind not in "iuf"}
    attrs = {name: value for name, value in dataset.attrs.items() if isinstance(value, str | int | float | np.number)}
    stored = dataset.assign_coords({dim: list(map(str, index)) for dim, index in odd.items()}).drop_encoding()
    stored.attrs = attrs
    return stored, {str(dim): encode_labels(index) for dim, index in odd.items()}


def _sources(process: Process, fitted: Observed | None) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """What the process is rebuilt from, besides the model: its options, and tables of data."""
    if isinstance(process, PymcProcess):
        return {"options": process.options}, {}
    assert isinstance(process, Assembly)
    sources = {"learned_from": process.setting.records}
    if fitted is not None and fitted.records is not process.setting.records:
        sources["fitted"] = fitted.records
    priors = {name: prior for name, prior in process.priors.items() if prior.custom is None}
    tables = {name: process.reader.columns(records) for name, records in sources.items() if records is not None}
    return {"priors": priors, "given": process.setting.given, "has_data": fitted is not None}, tables


def save(
    path: str | os.PathLike[str], model: Any, method: str, process: Process, fitted: Observed | None,
    groups: Mapping[str, xr.Dataset], for_arviz: Mapping[str, xr.Dataset],
) -> None:  # fmt: skip
    """A fit is rebuilt from `groups`; those that are only in `for_arviz` follow from them."""
    options, tables = _sources(process, fitted)
    stored = {name: _storable(dataset) for name, dataset in {**for_arviz, **groups}.items()}
    packed = {name: pack_table(table) for name, table in tables.items()}
    record = {name: encode(value) for name, value in ({"model": model, "method": method} | options).items()}
    record["labels"] = {name: stored[name][1] for name in groups}
    record["tables"] = {name: rest for name, (_, rest) in packed.items()}
    arrays = xr.Dataset({name: (f"{name}_byte", data) for name, (data, _) in packed.items()})
    tree = xr.DataTree.from_dict({name: dataset for name, (dataset, _) in stored.items()} | {TABLES: arrays})
    tree.attrs = {VERSION_KEY: FORMAT_VERSION, RELEASE_KEY: version("bayes_hmm"), DESCRIPTION_KEY: json.dumps(record)}
    content = tree.to_netcdf(engine="h5netcdf")  # HDF5 does not survive a failed write, so it writes to memory
    with replacing(Path(path).expanduser()) as file:
        file.write_bytes(content)
