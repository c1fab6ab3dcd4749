"""Reading a saved fit."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import pymc as pm
import xarray as xr

from bayes_hmm.components.emission import Declared
from bayes_hmm.encoding import HoldsOwnCode, decode, encode, public_name, unpack_table
from bayes_hmm.fit import Fit
from bayes_hmm.model import Model
from bayes_hmm.own_models import from_pymc
from bayes_hmm.saving import DESCRIPTION_KEY, FORMAT_VERSION, RELEASE_KEY, TABLES, VERSION_KEY


def _classes(*bases: Any) -> dict[str, type]:
    """Our own models and components, by public name."""
    found = [kind for base in bases for kind in base.__subclasses__() if kind.__module__.startswith("bayes_hmm.")]
    return {public_name(kind): kind for kind in found} | (_classes(*found) if found else {})


def _open(path: Path) -> xr.DataTree:
    with path.open("rb") as file:
        try:
            tree = xr.load_datatree(file, engine="h5netcdf")
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise ValueError(
                f"{path} is not a whole netCDF file: it is truncated, damaged or of another kind."
            ) from error
    if VERSION_KEY not in tree.attrs:
        raise ValueError(f"{path} was not written by Fit.save. For draws of your own model, use from_pymc.")
    if tree.attrs[VERSION_KEY] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {tree.attrs[VERSION_KEY]}, from bayes_hmm {tree.attrs.get(RELEASE_KEY)}, and this "
            f"release reads up to format {FORMAT_VERSION}. Upgrade bayes_hmm."
        )
    return tree


def load(path: str | os.PathLike[str], model: Model | pm.Model | None = None) -> Fit:
    """A fit that `Fit.save` wrote. No code in the file is run.

    So a model that holds your own code (a PyMC model, a custom distribution or an unusual prior) is not in the
    file, and must be handed back as `model`.
    """
    tree = _open(Path(path).expanduser())
    try:
        return _rebuild(tree, json.loads(tree.attrs[DESCRIPTION_KEY]), model)
    except HoldsOwnCode as error:
        raise ValueError(
            f"The saved model holds your own code ({error}), so hand it back: load(path, model=...)."
        ) from None
    except (KeyError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is damaged, or was edited: it lacks or misstates {error}.") from error


def _rebuild(tree: xr.DataTree, record: dict[str, Any], model: Any) -> Fit:
    classes = _classes(Declared, Model)
    groups = {
        name: tree[name].to_dataset().assign_coords({dim: decode(labels, {}) for dim, labels in odd.items()})
        for name, odd in record["labels"].items()
    }
    if model is None:
        model = decode(record["model"], classes)
    elif encode(model) != record["model"] and not (isinstance(model, pm.Model) and "raw_posterior" in groups):
        raise ValueError("model is not the model that this fit was saved with.")
    if isinstance(model, pm.Model):
        draws = {"posterior": groups["raw_posterior"], "sample_stats": groups["sample_stats"]}
        return from_pymc(model, xr.DataTree.from_dict(draws), **decode(record["options"], {}))._with_groups(groups)
    tables = {name: unpack_table(tree[TABLES].dataset[name].values, rest) for name, rest in record["tables"].items()}
    given = decode(record["given"], {})
    priors = decode(record["priors"], {}) | model.priors if given is None else None
    process, _ = replace(model, priors=priors)._bind(tables.get("learned_from"), given)
    observed = process.read(tables.get("fitted", tables.get("learned_from"))) if record["has_data"] else None
    return model.fit_class(model, process, observed, groups, record["method"])  # type: ignore[no-any-return]
