"""Ops that are defined by a PyTensor graph and, on the numba backend, replaced by a kernel."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from typing import Any, ClassVar

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import Mode, optdb
from pytensor.compile.builders import SymbolicOp
from pytensor.gradient import disconnected_type, grad
from pytensor.graph import Apply, Op, ancestors, node_rewriter
from pytensor.graph.rewriting.basic import dfs_rewriter
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.utils import _parse_gufunc_signature

type Tensor = Any
_SETTINGS_LOCK = threading.RLock()


@contextmanager
def flags_set(**flags: Any) -> Iterator[None]:
    """PyTensor's flags while we build or compile a graph. They are global, so our threads take turns.

    Our graphs are always in double precision. Under `floatX=float32`, PyTensor would round their constants.
    """
    with _SETTINGS_LOCK, pytensor.config.change_flags(floatX="float64", **flags):
        yield


in_double = flags_set()
"""Decorates a function that builds a graph."""


def _output_shapes(signature: str, shapes: Any) -> list[tuple[Any, ...]]:
    """Each output's shape, from the first input that says how long each of its axes is."""
    inputs, outputs = _parse_gufunc_signature(signature)
    sizes: dict[str, Any] = {}
    for names, shape in zip(inputs, shapes, strict=True):
        for name, size in zip(names, shape, strict=True):
            if sizes.get(name) is None:
                sizes[name] = size
    return [tuple(sizes[name] for name in names) for names in outputs]


class Kernel(Op):
    """A call of a kernel routine on arrays. Every axis of an output must be named by an input's."""

    __props__ = ("routine", "gufunc_signature", "dtype")

    def __init__(self, routine: Any, gufunc_signature: str, dtype: str = "float64") -> None:
        self.routine, self.gufunc_signature, self.dtype = routine, gufunc_signature, dtype

    def __str__(self) -> str:
        return f"Kernel{{{self.routine.__module__}.{self.routine.__name__}}}"

    def make_node(self, *inputs: Tensor) -> Apply:
        shapes = _output_shapes(self.gufunc_signature, [x.type.shape for x in inputs])
        return Apply(self, inputs, [pt.tensor(dtype=self.dtype, shape=shape) for shape in shapes])

    def infer_shape(self, node: Apply, shapes: Any) -> list[tuple[Any, ...]]:
        return _output_shapes(self.gufunc_signature, shapes)

    def perform(self, node: Apply, inputs: Any, storage: Any) -> None:
        results = self.routine(*inputs)
        for cell, result in zip(storage, results if len(storage) > 1 else [results], strict=True):
            cell[0] = result


@register_funcify_and_cache_key(Kernel)
def _call_from_numba(op: Kernel, node: Apply, **_: Any) -> tuple[Any, str]:
    names = [f"x{i}" for i in range(len(node.inputs))]
    contiguous = ", ".join(f"np.ascontiguousarray({name})" for name in names)
    source = f"def kernel({', '.join(names)}): return routine({contiguous})"
    function = compile_numba_function_src(source, "kernel", {"np": np, "routine": op.routine})
    return numba_njit(function), sha256((op.routine.key + source).encode()).hexdigest()


class Lowered(SymbolicOp):
    """A `SymbolicOp` with a kernel that computes the same. Subclasses give the graph and three attributes.

    The first `n_differentiable` inputs are differentiable, through `gradient`: another `Lowered` that takes
    the same inputs and the cotangent, and returns this Op's value and then those gradients. When a graph
    needs both, only `gradient` runs. Where the cotangent follows from the value, `slopes` takes the place of
    `gradient`, and returns the gradients alone.
    """

    routine: ClassVar[Any]
    gufunc_signature: ClassVar[str]
    gradient: ClassVar[type[Lowered] | None] = None
    slopes: ClassVar[type[Lowered] | None] = None
    n_differentiable: ClassVar[int] = 0

    @classmethod
    def apply(cls, *inputs: Tensor) -> Any:
        return _typed(cls, tuple(x.type for x in inputs))(*inputs)  # type: ignore[arg-type]

    @classmethod
    def kernel(cls) -> Kernel:
        return Kernel(cls.routine, cls.gufunc_signature)

    def infer_shape(self, node: Apply, shapes: Any) -> list[tuple[Any, ...]]:
        return _output_shapes(self.gufunc_signature, shapes)

    make_thunk = Op.make_thunk  # Python runs the kernel too, so there is no inner graph to compile

    def perform(self, node: Apply, inputs: Any, storage: Any) -> None:
        self.kernel().perform(node, inputs, storage)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        if self.gradient is None and self.slopes is None:
            return super().connection_pattern(node)  # type: ignore[no-any-return]
        return [[i < self.n_differentiable] for i in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        if (op := self.gradient or self.slopes) is None:
            return super().pullback(inputs, outputs, cotangents)  # type: ignore[no-any-return]
        results = op.apply(*inputs, cotangents[0].astype("float64"))
        gradients = results[-self.n_differentiable :] if isinstance(results, list) else [results]
        return [*gradients, *(disconnected_type() for _ in inputs[self.n_differentiable :])]

    @classmethod
    def differentiate(cls, *inputs_and_cotangent: Tensor) -> list[Tensor]:
        """The value and its gradients by automatic differentiation, as the inner graph of `gradient`."""
        *inputs, cotangent = inputs_and_cotangent
        [value] = cls().build_inner_graph(*inputs)
        return [value, *grad(None, inputs[: cls.n_differentiable], known_grads={value: cotangent})]


@cache
@in_double
def _typed(op: Any, input_types: tuple[Any, ...]) -> Lowered:
    """Building an inner graph is slow, so there is one Op for each combination of input types."""
    return op(input_types=list(input_types))


def _core(node: Apply) -> Op:
    return node.op.core_op if isinstance(node.op, Blockwise) else node.op


@node_rewriter([Lowered, Blockwise])
def _lower(fgraph: Any, node: Apply) -> list[Tensor] | None:
    op = _core(node)
    if not isinstance(op, Lowered):
        return None
    kernel = op.kernel()
    if op.gradient is not None:
        _GRADIENT_OF[kernel] = op.gradient.kernel()
    return (kernel if op is node.op else Blockwise(kernel))(*node.inputs, return_list=True)  # type: ignore[no-any-return]


@node_rewriter([Lowered, Blockwise])
def _inline(fgraph: Any, node: Apply) -> list[Tensor] | None:
    if not isinstance(op := _core(node), Lowered):
        return None
    if op is node.op:
        return op.build_inner_graph(*node.inputs)  # type: ignore[no-any-return]
    raise NotImplementedError("Without the kernels, a likelihood cannot be vectorised over draws.")


def without_kernels() -> Mode:
    """A PyTensor mode that runs the likelihoods' own graphs in NumPy, in place of their compiled kernels.

    It is thousands of times slower, so use it on a few rows, to check a result or to follow the algorithm.

    Returns
    -------
    pytensor.compile.Mode
        Give it as `mode=` to `pytensor.function`, a tensor's `eval` or a PyMC model's `compile_logp`.
    """
    return Mode(linker="py", optimizer="fast_compile").register((dfs_rewriter(_inline), 0))


_GRADIENT_OF: dict[Kernel, Kernel] = {}


@node_rewriter([Kernel, Blockwise])
def _value_from_gradient(fgraph: Any, node: Apply) -> list[Tensor] | None:
    gradient = _GRADIENT_OF.get(_core(node))
    for client, _ in fgraph.clients[node.inputs[0]] if gradient is not None else ():
        if _core(client) == gradient and client.inputs[:-1] == node.inputs:
            value = client.outputs[0]
            if node.outputs[0] not in ancestors([value]) and value.broadcastable == node.outputs[0].broadcastable:
                return [value]
    return None


optdb.register("lower_to_kernels", dfs_rewriter(_lower), "numba", position=0.05)
optdb.register("value_from_gradient", dfs_rewriter(_value_from_gradient), "numba", position=48.4)
