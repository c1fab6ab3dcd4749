"""Numbers that tell a user's own code from other code, although the code itself cannot be stored.

They are log densities and the like at stated points, so they are the same however a model is spelled or compiled.
The points are part of the file format.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import graph_replace

from bayes_hmm._backend.compiled import interpreted
from bayes_hmm._backend.pymc_internals import ParameterValueError
from bayes_hmm.arrays import CHAIN, DRAW, Array
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.pymc_graph import on_natural_values
from bayes_hmm.dwell.hazard_table import DwellTable
from bayes_hmm.dwell.laws import DwellLaw
from bayes_hmm.emissions.base import Emission
from bayes_hmm.parameters.declared import ParametricFamily
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.saving.encoding import encode, holds_own_code

type Signature = dict[str, list[float]]

_SIZES = np.array([0.03, 0.2, 0.45, 0.7, 0.95, 1.0, 2.0, 3.0, 7.0, 20.0, 60.0, 400.0])
_POINTS = np.concatenate([-_SIZES, [0.0], _SIZES])
_AGES = 100


def _digest(values: Any) -> list[float]:
    """Two sums that change with any of the values or their order, and hardly at all with rounding."""
    x = np.ravel(values).astype(float)
    weights, finite = 1.5 + np.cos(np.arange(x.size)), np.isfinite(x)
    return [float(weights[finite] @ np.arcsinh(x[finite])), float(weights[~finite].sum())]


def _at(function: Callable[..., list[Array]], points: Iterable[Any]) -> list[float]:
    numbers = []
    for point in points:
        try:
            numbers += _digest(function(*point)[0])
        except ParameterValueError:
            numbers += _digest(np.nan)
    return numbers


def few_draws(posterior: xr.Dataset, names: Iterable[str]) -> list[dict[str, Array]]:
    """The first and the last."""
    return [{name: np.array(posterior[name].isel({CHAIN: at, DRAW: at})) for name in names} for at in (0, -1)]


def log_densities(model: pm.Model, contents: Mapping[str, Any], *, jacobian: bool = False) -> tuple[list[Any], Any]:
    """A model's variables and potentials among `contents`, and their log densities as a function of the free ones."""
    terms = [term for term in (*model.basic_RVs, *model.potentials) if term.name in contents]
    free = [rv for rv in model.free_RVs if rv.name in contents]
    inputs, outputs = on_natural_values(model, free, model.logp(terms, jacobian=jacobian, sum=False))
    held = {v: v.type.make_constant(contents[v.name]) for v in model.data_vars if v.name in contents}
    return terms, interpreted(inputs, graph_replace(outputs, held, strict=False))


def of_pymc_model(model: pm.Model, contents: Mapping[str, Any], posterior: xr.Dataset) -> Signature:
    """Each term's log density at two draws, and the data."""
    terms, function = log_densities(model, contents)
    free = [rv.name for rv in model.free_RVs if rv.name in contents]
    heights = [function(*draw.values()) for draw in few_draws(posterior, free)]
    signature = {
        f"the log density of {term.name!r}": [x for at in heights for x in _digest(at[i])]
        for i, term in enumerate(terms)
    }
    numeric = {name: v for name, v in contents.items() if v is not None and v.dtype.kind in "biuf"}
    return signature | {f"the data {name!r}": _digest(values) for name, values in numeric.items()}


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if hasattr(value, "arguments"):
        value = value.arguments()
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _parts(item)


def _of_family(family: Emission) -> list[float]:
    parameters = {name: pt.dscalar() for name in family.roles}
    values = _POINTS[np.broadcast_to(family.support.holds(_POINTS), _POINTS.shape)]
    columns = {name: pt.as_tensor(np.full(len(values), _SIZES[-1])) for name in family.extra_names}
    output = family.logp(pt.as_tensor(values), **parameters, **columns)
    # Neighbouring sizes, and then the first parameter alone at each size, beside others that suit any role.
    points = [np.roll(_SIZES, -i)[np.arange(len(parameters)) % len(_SIZES)] for i in range(len(_SIZES))]
    points += [np.append(size, np.full(len(parameters) - 1, 0.6)) for size in _SIZES]
    return _at(interpreted(list(parameters.values()), [output]), points)


def _of_dwell(table: DwellTable) -> list[float]:
    points = [{k: p.constrain(np.full(p.size, u))[None] for k, p in table.parameters.items()} for u in (-1, 0.3, 2.5)]
    return _at(table.evaluate, [(values, 1, _AGES) for values in points])


def _of_prior(custom: Any) -> list[float]:
    y = pt.dscalar()
    return _at(interpreted([y], [pm.logp(custom, pt.full(custom.shape, y))]), _POINTS[:, None])


def of_own_parts(model: Any, bound: Any, fitted: Observed | None, posterior: xr.Dataset) -> Signature:
    """Custom families and priors at fixed points, and the emissions' log densities of the data at two draws."""
    signature: Signature = {}
    for part in _parts(model):
        if isinstance(part, Prior) and part.custom is not None:
            bounds = [*_digest(part.lower), *_digest(part.upper)]
            signature.setdefault("a prior", []).extend(_of_prior(part.custom) + bounds)
        elif isinstance(part, ParametricFamily) and holds_own_code(part):
            numbers = signature.setdefault(f"a custom distribution with {json.dumps(encode(part.arguments()))}", [0])
            if isinstance(part, DwellLaw):
                numbers += _of_dwell(bound.dynamics.table)
            elif isinstance(part, Emission) and Emission in type(part).__bases__:
                numbers += _of_family(part)
    if fitted is not None:
        draws = few_draws(posterior, bound.variables)
        signature["the density of the data"] = [x for d in draws for x in _digest(bound.evaluate(d, fitted)[1])]
    return signature


def difference(stored: Signature, found: Signature) -> str | None:
    """The first thing in which two signatures differ."""
    for name in stored | found:
        ours, theirs = stored.get(name, []), found.get(name, [])
        if len(ours) != len(theirs) or not np.allclose(ours, theirs, rtol=1e-9, atol=1e-7):
            return name
    return None
