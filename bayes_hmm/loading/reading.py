"""Reading a saved fit."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bayes_hmm.arguments import checked, instance
from bayes_hmm.arrays import CHAIN, DRAW
from bayes_hmm.binding.pymc_graph import contents
from bayes_hmm.data.formulas import relearning
from bayes_hmm.fit import Fit
from bayes_hmm.fit.pooling import joined
from bayes_hmm.loading import format_1, format_1_options
from bayes_hmm.loading.format_1_tables import upgraded_table
from bayes_hmm.model import Model
from bayes_hmm.own_models import from_pymc
from bayes_hmm.parameters.declared import ParametricFamily
from bayes_hmm.saving import netcdf, signatures
from bayes_hmm.saving.encoding import HoldsOwnCode, decode, encode, public_name, unpack_table
from bayes_hmm.saving.writing import (
    DESCRIPTION_KEY,
    FORMAT_VERSION,
    IMPUTATIONS,
    RELEASE_KEY,
    ROOT,
    TABLES,
    VERSION_KEY,
    as_path,
)

_METHODS = ("posterior", "laplace", "mle", "bootstrap", "prior", "fixed")


class _OtherModel(Exception):
    """The model that was handed back differs in what the argument says."""


def _classes(*bases: Any) -> dict[str, type]:
    """Our own models and components, by public name."""
    found = [kind for base in bases for kind in base.__subclasses__() if kind.__module__.startswith("bayes_hmm.")]
    return {public_name(kind): kind for kind in found} | (_classes(*found) if found else {})


def _open(path: Path) -> tuple[xr.DataTree, int]:
    """A file's groups and its format."""
    content = path.read_bytes()
    try:
        tree, vouched = netcdf.from_bytes(content)
    except Exception as error:  # HDF5 and xarray raise most kinds on bytes that they do not expect
        raise ValueError(
            f"{path} is not a whole netCDF file: it is truncated, damaged or of another kind ({error}). "
            "Use another copy."
        ) from error
    if not isinstance(number := tree.attrs.get(VERSION_KEY), int | np.integer) or number < 1:
        raise ValueError(f"{path} was not written by Fit.save. For draws of your own model, use from_pymc.")
    if number > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {number}, from bayes_hmm {tree.attrs.get(RELEASE_KEY)}, and this "
            f"release reads up to format {FORMAT_VERSION}. Upgrade bayes_hmm."
        )
    if number > 1 and not vouched:
        raise ValueError(
            f"{path} has lost its checksum: it is damaged, or another program has changed it. Use another copy. "
            "To add to a saved fit, load it, add to its idata and save it again."
        )
    return tree, int(number)


@checked(model=instance("an HMM, an HSMM, a CTHMM or a pm.Model", Model, pm.Model))
def load(path: str | os.PathLike[str], model: Model | pm.Model | None = None) -> Fit:
    """Read a fit that `Fit.save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path
        The file.
    model : HMM, HSMM, CTHMM or pymc.Model, optional
        Needed if the model holds your own code: a PyMC model, your own distribution or an unusual prior. Such a model
        is not in the file. It is refused unless it gives the log densities that the saved one gave.

    Returns
    -------
    Fit
        The fit, with all that its `idata` held.

    Raises
    ------
    ValueError
        If the file is damaged, of another kind or from a later release, or `model` is another model.

    Examples
    --------
    >>> import tempfile
    >>> import bayes_hmm as bh
    >>> data = bh.datasets.earthquakes()
    >>> model = bh.HMM(2, {"count": bh.Poisson()})
    >>> fit = model.fix(data, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]], count_mu=[15, 26])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/earthquakes.nc")
    ...     loaded = bh.load(f"{folder}/earthquakes.nc")
    >>> loaded.smooth().equals(fit.smooth())
    True
    """
    tree, number = _open(path := as_path(path))
    try:
        record = json.loads(tree.attrs[DESCRIPTION_KEY])
        widest = [size for dim, size in tree["posterior"].sizes.items() if str(dim).endswith("_term")]
        with relearning(max(widest, default=0)):
            if IMPUTATIONS in record:
                return _rebuild_pooled(tree, record, model)
            fit, shown = _rebuild(tree, record, model, number)
            return _showing(fit, shown)
    except HoldsOwnCode as error:
        raise ValueError(
            f"The saved model holds your own code ({error}), so hand it back: load(path, model=...)."
        ) from None
    except _OtherModel as error:
        raise ValueError(f"model is not the model that this fit was saved with: they differ in {error}.") from error
    except Warning:
        raise
    except Exception as error:  # whatever the constructors make of values that no fit has
        reason = f"it lacks {error}." if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged, or was edited: {reason}") from error


def _restored(stored: xr.Dataset, rest: dict[str, Any]) -> xr.Dataset:
    """A group with what netCDF could not hold of it."""
    labels = {dim: decode(values, {}) for dim, values in rest["labels"].items()}
    labels |= {dim: pd.to_datetime(labels[dim], utc=True).tz_convert(ZoneInfo(z)) for dim, z in rest["zones"].items()}
    dataset = stored.assign_coords(labels)
    owners: list[Any] = [(dataset.variables[name], attrs) for name, attrs in rest["variable_attrs"].items()]
    for owner, attrs in [(dataset, rest["attrs"]), *owners]:
        owner.attrs = owner.attrs | {name: decode(value, {}) for name, value in attrs.items()}
    return dataset.set_index(rest["stacked"]) if rest["stacked"] else dataset


def _showing(fit: Fit, shown: dict[str, xr.Dataset]) -> Fit:
    fit.idata = xr.DataTree.from_dict({"/" if name == ROOT else name: group for name, group in shown.items()})
    return fit


def _groups(tree: xr.DataTree, record: dict[str, Any]) -> tuple[dict[str, xr.Dataset], dict[str, xr.Dataset]]:
    """All groups as they are stored, and those of `idata` as they were."""
    stored = {node.relative_to(tree): node.to_dataset(inherit=False) for node in tree.descendants}
    return stored, {name: _restored(stored[name], rest) for name, rest in record["groups"].items()}


def _rebuild_pooled(tree: xr.DataTree, record: dict[str, Any], given: Any) -> Fit:
    parts: Any = tree[IMPUTATIONS]
    fits = [_rebuild(parts[str(i)], own, given, FORMAT_VERSION)[0] for i, own in enumerate(record[IMPUTATIONS])]
    return _showing(joined(fits), _groups(tree, record)[1])


def _rebuild(tree: xr.DataTree, record: dict[str, Any], given: Any, number: int) -> tuple[Fit, dict[str, xr.Dataset]]:
    """The fit, and the groups of its `idata`."""
    if number == 1:
        tree, record = format_1.upgraded(tree, record)
    stored, shown = _groups(tree, record)
    groups = {name: shown[name].drop_vars(set(shown[name].variables) - {*own}) for name, own in record["own"].items()}
    signature = decode(record["signature"], {})
    if "options" in record:
        fit = _of_pymc_model(given, record, groups, signature)
    else:
        classes = _classes(ParametricFamily, Model)
        classes = format_1_options.upgrading(classes) if number == 1 else classes
        model = _model(given, record, classes)
        model = format_1.with_held_cycles(model) if number == 1 else model
        tables = {name: unpack_table(stored[TABLES][name].values, rest) for name, rest in record["tables"].items()}
        for name in sorted(tables, key=lambda name: name == "fitted") if number == 1 else ():
            tables[name] = upgraded_table(tables[name], model, tables.get("learned_from") if name == "fitted" else None)
        fit = _of_model(model, record, classes, groups, tables)
        if signature is not None:
            found = signatures.of_own_parts(fit.model, fit._bound, fit._fitted, fit.posterior)
            _require_none(signatures.difference(signature, found))
    if number == 1:
        _require_none(format_1.difference(fit, shown))
        shown = format_1.with_sequence_labels(fit, shown)
    return fit, shown


def _require_none(difference: str | None) -> None:
    if difference is not None:
        raise _OtherModel(difference)


def _model(given: Any, record: dict[str, Any], classes: dict[str, Any]) -> Any:
    """The stored model, or the one that was handed back if it has the same arguments."""
    try:
        stored = decode(record["model"], classes)
    except HoldsOwnCode:
        if given is None:
            raise
        arguments = record["model"]
    else:
        if given is None:
            return stored
        arguments = encode(stored)
    if not isinstance(given, Model):
        raise _OtherModel("their kind")
    unused_priors = [replace(given, priors=None)] if record["method"] in ("mle", "bootstrap") else []
    for model in (given, *unused_priors):
        if json.dumps(encode(model)) == json.dumps(arguments):
            return model
    ours, theirs = (dict(next(iter(encoded.values()))["dict"]) for encoded in (encode(given), arguments))
    differing = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
    raise _OtherModel(f"their arguments, as {differing[0]}= is written" if differing else "their kind")


def _of_model(
    model: Any,
    record: dict[str, Any],
    classes: dict[str, Any],
    groups: dict[str, xr.Dataset],
    tables: dict[str, pd.DataFrame],
) -> Fit:
    given = decode(record["given"], {})
    priors = decode(record["priors"], classes) | model.priors if given is None else None
    bound, _ = replace(model, priors=priors)._bind(tables.get("learned_from"), given, record["wild_in_centres"])
    observed = bound.read(tables.get("fitted", tables.get("learned_from"))) if record["has_data"] else None
    if record["method"] not in _METHODS:
        raise ValueError(f"no fit is made by {record['method']!r}.")
    for p in bound.free:  # the compiled code trusts shapes
        draws = groups["posterior"][p.name]
        if draws.dims[:2] != (CHAIN, DRAW) or draws.shape[2:] != p.shape or draws.dtype.kind != "f" or not draws.size:
            raise ValueError(f"the draws of {p.name} do not suit the model.")
    return model.fit_class(model, bound, observed, groups, record["method"])  # type: ignore[no-any-return]


def _of_pymc_model(model: Any, record: dict[str, Any], groups: dict[str, xr.Dataset], signature: Any) -> Fit:
    if model is None:
        raise HoldsOwnCode("a PyMC model")
    if not isinstance(model, pm.Model):
        raise _OtherModel("their kind")
    raw, options = groups["raw_posterior"], decode(record["options"], {})
    if lacking := [rv.name for rv in model.free_RVs if rv.name not in raw]:
        raise _OtherModel(f"the variable {lacking[0]!r}")
    try:
        if signature is not None:
            _require_none(signatures.difference(signature, signatures.of_pymc_model(model, contents(model), raw)))
        fit = from_pymc(
            model, xr.DataTree.from_dict({"posterior": raw, "sample_stats": groups["sample_stats"]}), **options
        )
    except (TypeError, ValueError, IndexError, AssertionError) as error:
        raise _OtherModel(f"the shapes or ranges of their variables ({str(error).splitlines()[0]})") from error
    return fit._with_groups(groups)
