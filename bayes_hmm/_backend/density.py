"""A PyMC model's log density and gradient as one C function, which serves the optimiser and the sampler.

Data reach it through a table of addresses and shapes, so one compiled function serves any data set.
"""

import ctypes
import math
from collections.abc import Mapping, Sequence
from hashlib import sha256
from itertools import accumulate
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numba import types
from pytensor.graph import Constant, graph_replace, rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.link.numba.cache import compile_numba_function_src

from bayes_hmm._backend.compiled import interpreted, translated
from bayes_hmm._backend.dispatching import c_function
from bayes_hmm._backend.linking import interrupted_routines
from bayes_hmm._backend.lowering import Tensor, in_double
from bayes_hmm._backend.scratch import pointer
from bayes_hmm.arrays import Array, Floats

_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)
_DOUBLES = types.CPointer(types.double)
_SIGNATURE = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr)

# The sampled point is z, and the model's is x = shift + z @ matrix; an empty matrix stands for the identity.
# The result is nutpie's: 0 for success, and a positive number for a point that it should reject.
_SOURCE = """
def density(dim, point, gradient, value, user):
    n = np.int64(dim)
    table, z, out = carray(user, {size}, np.int64), carray(point, n), carray(gradient, n)
    {views}
    x = np.empty(n)
    for j in range(n):
        x[j] = shift[j] if len(matrix) else z[j]
    for i in range(len(matrix)):
        for j in range(n):
            x[j] += z[i] * matrix[i, j]
    arguments = (x, {arguments})
    try:
        logp, slope{terms} = graph(*arguments)
    except Exception:
        return 1
    {keep}
    value[0] = check = logp.item()
    for i in range(n):
        total = 0.0 if len(matrix) else slope[i]
        for j in range(len(matrix)):
            total += matrix[i, j] * slope[j]
        out[i] = total
        check += total
    return 0 if np.isfinite(check) else 3
"""
# The table's last entry says how many terms the caller has room for, after the value.
_KEEP = """for i in range(min(table[{at}], len(terms))):
        value[1 + i] = terms[i]"""


class Density:
    """log likelihood + `prior_weight` * (log prior + log Jacobian), in the model's unconstrained variables.

    A length in `shapes` may be the name of a number among the data. If the last potential is a vector, its terms can
    be had too.
    """

    @in_double
    def __init__(self, model: pm.Model, data: Mapping[str, Array], shapes: Sequence[tuple[int | str, ...]]) -> None:
        whole = model.logp(sum=False)
        terms, listed = [term.sum() for term in whole], [term for term in whole[len(shapes) :][-1:] if term.ndim]
        inputs = {model[name]: model[name].type() for name in data}
        lengths: list[Any] = [[inputs[model[n]] if isinstance(n, str) else n for n in shape] for shape in shapes]
        stops = list(accumulate(map(math.prod, lengths)))
        x, weight = pt.tensor(shape=(stops[-1] if isinstance(stops[-1], int) else None,)), pt.dscalar()
        pieces = [pt.tensor(shape=[None if isinstance(n, str) else n for n in shape]) for shape in shapes]
        logp = pt.add(*terms[len(shapes) :]) + weight * pt.add(*terms[: len(shapes)])
        found = graph_replace([logp, *listed], inputs | dict(zip(model.value_vars, pieces, strict=True)), strict=False)
        rewrites = ["canonicalize", "stabilize", "local_remove_check_parameter"]
        logp, *listed = rewrite_graph(found, include=rewrites, clone=False)
        slope = pt.concatenate([g.ravel() for g in pt.grad(logp, pieces, disconnected_inputs="ignore")])
        split = {p: x[a:b].reshape(own) for p, own, a, b in zip(pieces, lengths, [0, *stops], stops, strict=False)}
        outputs = graph_replace([logp, slope, *listed], split, strict=False)
        fixed = {term: term.type() for term in _unchanging(outputs, [x, weight])}
        self._names, self._prepare = list(data), interpreted(list(inputs.values()), list(fixed))
        graph, key = translated([x, weight, *fixed.values()], graph_replace(outputs, fixed))

        views, at = [], 0
        for array in _with_settings(self.prepare(data), 1.0, None):
            shape = "".join(f"table[{at + 1 + axis}], " for axis in range(array.ndim))
            views.append(f"carray(pointer(table[{at}]), ({shape}), np.{array.dtype.name.replace('bool', 'bool_')})")
            at += 1 + array.ndim
        names = ["shift", "matrix", *(f"data_{i}" for i in range(len(views) - 2))]
        lines = "\n    ".join(f"{name} = {view}" for name, view in zip(names, views, strict=True))
        listing = {"terms": ", terms", "keep": _KEEP.format(at=at)} if listed else {"terms": "", "keep": ""}
        source = _SOURCE.format(size=at + 1, views=lines, arguments=", ".join(names[2:]), **listing)
        scope = {"__name__": __name__, "np": np, "carray": numba.carray, "pointer": pointer, "graph": graph}
        key = key and sha256((__name__ + key + source + str(_SIGNATURE)).encode()).hexdigest()
        function = compile_numba_function_src(source, "density", scope, cache_key=key)
        self.function = c_function(function, _SIGNATURE, cache=key is not None)

    def prepare(self, data: Mapping[str, Array]) -> list[Array]:
        """Everything that depends on the data alone, computed once and not at every gradient."""
        return [np.require(array, requirements="C") for array in self._prepare(*(data[name] for name in self._names))]

    def bind(
        self, prepared: list[Array], prior_weight: float, affine: tuple[Floats, Floats] | None, n_terms: int = 0
    ) -> DensityOnData:
        return DensityOnData(self.function, _with_settings(prepared, prior_weight, affine), n_terms)


def _with_settings(prepared: list[Array], prior_weight: float, affine: tuple[Floats, Floats] | None) -> list[Array]:
    shift, matrix = map(np.ascontiguousarray, affine or (np.zeros(0), np.zeros((0, 0))))
    return [shift, matrix, np.array(prior_weight), *prepared]


def _unchanging(outputs: list[Tensor], changing: list[Tensor]) -> list[Tensor]:
    """The largest parts of a graph that depend on its other inputs and not on `changing`."""
    moving, from_data, found = set(changing), set(), dict[Tensor, None]()
    for node in toposort(outputs):
        data = [v for v in node.inputs if v in from_data or not (v.owner or v in moving or isinstance(v, Constant))]
        if moving.intersection(node.inputs) or not all(isinstance(v, pt.TensorVariable) for v in node.outputs):
            moving.update(node.outputs)
            found |= dict.fromkeys(data)
        elif data:
            from_data.update(node.outputs)
    return list(found)


class DensityOnData:
    """A density with its data. Calls release the GIL, and may come from several threads."""

    def __init__(self, function: Any, arrays: list[Array], n_terms: int = 0) -> None:
        self.function, self._arrays, self._n_terms = function, arrays, n_terms
        self.table = np.array([*(n for a in arrays for n in (a.ctypes.data, *a.shape)), n_terms], dtype=np.int64)
        self._address, self._call = self.table.ctypes.data, _PROTOTYPE(function.address)

    @property
    def addresses(self) -> tuple[int, int]:
        """For `call_density`. They hold for as long as this object lives."""
        return self.function.address, self._address

    def _run(self, z: Floats) -> tuple[int, Floats]:
        """The C function's result, and the gradient followed by the value and the terms."""
        n = len(z)
        memory = np.empty(2 * n + 1 + self._n_terms)
        memory[:n] = z
        start, interrupted = memory.ctypes.data, len(interrupted_routines)
        failure = self._call(n, start, start + 8 * n, start + 16 * n, self._address)
        if failure and len(interrupted_routines) > interrupted:
            raise KeyboardInterrupt
        return failure, memory[n:]

    def __call__(self, z: Floats) -> tuple[float, Floats]:
        """The log density and its gradient; -inf and zeros where either is not finite."""
        failure, found = self._run(z)
        return (-np.inf, np.zeros(len(z))) if failure else (found[len(z)], found[: len(z)])

    def with_terms(self, z: Floats) -> tuple[float, Floats, Floats]:
        """The log density, its gradient and the terms, whether or not they are finite."""
        failure, found = self._run(z)
        if failure == 1:
            found[:] = np.nan
        return found[len(z)], found[: len(z)], found[len(z) + 1 :]
