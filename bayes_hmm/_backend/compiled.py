"""Two ways to run a graph: compiled, for what runs often, and by NumPy, for what is not worth compiling."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import collect_default_updates
from pytensor.compile.aliasing import add_supervisor_to_fgraph
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph import FunctionGraph, clone_replace, vectorize_graph
from pytensor.graph.rewriting.basic import dfs_rewriter
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key
from pytensor.tensor.extra_ops import broadcast_shape
from pytensor.tensor.random.type import random_generator_type

from bayes_hmm._backend.dispatching import dispatcher
from bayes_hmm._backend.linking import compiler_key
from bayes_hmm._backend.lowering import Tensor, flags_set
from bayes_hmm._backend.whole_arrays import on_whole_arrays
from bayes_hmm.arrays import Array

_INTERPRET = (
    Mode(linker="py", optimizer="minimum_compile")
    .including("random_make_inplace")
    .register((dfs_rewriter(on_whole_arrays), 100))
)
_FLAGS = {
    # With fastmath, fresh code and the same code from the cache round differently, and a seed would not repeat.
    "numba__fastmath": False,
    # Never run, but with none named PyTensor warns and leaves loops of over 32 operands unfused, even for numba.
    "cxx": pytensor.config.cxx or "clang++",
    # With none named, each process leaves its generated source in the temporary folder.
    "generated_src_dir": pytensor.config.generated_src_dir or str(pytensor.config.base_compiledir / "sources"),
}


def translated(inputs: Sequence[Tensor], outputs: Sequence[Tensor], *, checks: bool = False) -> tuple[Any, str | None]:
    """The graph as a function for other numba code to call, and its cache key if it has one.

    An output may be a view of an input. Invalid distribution parameters give -inf with `checks`, and are not
    looked for without. `pytensor.function` would add a wrapper, and each wrapper has LLVM optimise it all again.
    """
    graph = FunctionGraph(list(inputs), list(outputs), clone=True)
    add_supervisor_to_fgraph(graph, [pytensor.In(x) for x in graph.inputs])
    invalid = "local_check_parameter_to_ninf_switch" if checks else "local_remove_check_parameter"
    with flags_set(**_FLAGS):
        get_mode("NUMBA").including(invalid).optimizer.rewrite(graph)
        function, key = numba_funcify_and_cache_key(graph)
    return function, key and key + compiler_key()


def jitted(inputs: Sequence[Tensor], outputs: Sequence[Tensor], *, checks: bool = False) -> Any:
    """The `translated` graph as a function for Python to call. It releases the GIL and is safe in threads."""
    function, key = translated(inputs, outputs, checks=checks)
    scope = {"__name__": __name__, "function": function}
    entry = compile_numba_function_src("def graph(*args): return function(*args)", "graph", scope, cache_key=key)
    return dispatcher(entry, cache=key is not None)


def interpreted(
    inputs: Sequence[Any], outputs: Sequence[Tensor], *, trusted: bool = False
) -> Callable[..., list[Array]]:
    """The graph as a function that NumPy runs op by op, one thread at a time. `trusted` arguments are not checked."""
    with flags_set(cxx=""):  # or nested graphs, such as logsumexp's, are compiled as C
        function = pytensor.function(inputs, list(outputs), _INTERPRET, on_unused_input="ignore", trust_input=trusted)
    lock = threading.Lock()

    def run(*args: Any) -> list[Array]:
        with lock, np.errstate(all="ignore"):
            return function(*args)  # type: ignore[no-any-return]

    return run


def on_many(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], n_common: int = 0, *, n_leading: int = 1
) -> Callable[..., list[Array]]:
    """The graph `interpreted` for arguments with more leading axes, but for so many common ones at the end."""
    many = {x: x.type.clone(shape=(None,) * n_leading + x.type.shape)() for x in inputs[: len(inputs) - n_common]}
    return interpreted([many.get(x, x) for x in inputs], vectorize_graph(list(outputs), many))


def evaluate(tensor: Tensor) -> Array:
    """The value of a graph that has no inputs."""
    return interpreted([], [tensor])()[0]


def sampler(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Callable[..., list[Array]]:
    """A random graph as an interpreted function of a NumPy generator and arrays."""
    shared = list(collect_default_updates(list(outputs), inputs=inputs))
    generators = [random_generator_type() for _ in shared]
    outputs = clone_replace(list(outputs), dict(zip(shared, generators, strict=True)), rebuild_strict=False)
    function = interpreted([*(pytensor.In(x, mutable=True) for x in generators), *inputs], outputs, trusted=True)
    return lambda rng, *args: function(*map(np.random.default_rng, rng.integers(2**63, size=len(shared))), *args)


def sized_for(dist: Tensor, values: Tensor) -> Tensor:
    """A univariate distribution at the size that it broadcasts to against `values`.

    PyMC forces the density of a composed distribution, such as the Weibull, into that distribution's own shape.
    With more values than that, the compiled gradient is silently wrong.
    """
    return change_dist_size(dist, broadcast_shape(dist, values))
