"""Writing a fit to one netCDF file. `docs/saving.md` describes the format, and `loading` reads it."""

import json
import os
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from bayes_hmm.encoding import encode, pack_table
from bayes_hmm.replicates import replacing

FORMAT_VERSION = 1
VERSION_KEY, DESCRIPTION_KEY, TABLES = "bayes_hmm_format", "bayes_hmm_fit", "bayes_hmm_tables"


def _storable(dataset: xr.Dataset) -> tuple[xr.Dataset, dict[str, Any]]:
    """The dataset with labels that netCDF can hold, and the labels that had to be written as text, as JSON."""
    odd = {dim: index for dim, index in dataset.indexes.items() if index.dtype.kind not in "iuf"}
    attrs = {name: value for name, value in dataset.attrs.items() if isinstance(value, str | int | float)}
    stored = dataset.assign_coords({dim: list(map(str, index)) for dim, index in odd.items()}).drop_encoding()
    stored.attrs = attrs
    return stored, {str(dim): encode(index) for dim, index in odd.items()}


def save(
    path: str | os.PathLike[str],
    groups: Mapping[str, xr.Dataset],
    own: list[str],
    description: dict[str, Any],
    tables: Mapping[str, pd.DataFrame],
) -> None:
    """`own` names the groups that the fit is rebuilt from; the others are there for ArviZ."""
    stored = {name: _storable(dataset) for name, dataset in groups.items()}
    packed = {name: pack_table(table) for name, table in tables.items()}
    record = {name: encode(value) for name, value in description.items()}
    record |= {
        "labels": {name: stored[name][1] for name in own},
        "tables": {k: rest for k, (_, rest) in packed.items()},
    }
    arrays = {name: (f"{name}_byte", data) for name, (data, _) in packed.items()}
    tree = xr.DataTree.from_dict(
        {name: dataset for name, (dataset, _) in stored.items()} | {TABLES: xr.Dataset(arrays)}
    )
    tree.attrs = {
        VERSION_KEY: FORMAT_VERSION,
        "bayes_hmm_version": version("bayes_hmm"),
        DESCRIPTION_KEY: json.dumps(record),
    }
    content = tree.to_netcdf(engine="h5netcdf")  # HDF5 does not survive a failed write, so it writes to memory
    with replacing(Path(path).expanduser()) as file:
        file.write_bytes(content)
