"""Two ways to run a graph: compiled, for what runs often, and by NumPy, for what is not worth compiling."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import collect_default_updates
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph import clone_replace
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.tensor.extra_ops import broadcast_shape
from pytensor.tensor.random.type import random_generator_type

from bayes_hmm.arrays import Array
from bayes_hmm.likelihood.lowering import Tensor

_INTERPRET = Mode(linker="py", optimizer="minimum_compile")


def jitted(inputs: Sequence[Tensor], outputs: Sequence[Tensor], *, checks: bool = False) -> tuple[Any, str | None]:
    """The graph as a numba function that releases the GIL and is safe in threads, and its cache key.

    An output may be a view of an input. Invalid distribution parameters give -inf with `checks`, and are not
    looked for without.
    """
    invalid = "local_check_parameter_to_ninf_switch" if checks else "local_remove_check_parameter"
    mode = get_mode("NUMBA").including(invalid)
    ins, outs = [pytensor.In(x, borrow=True) for x in inputs], [pytensor.Out(y, borrow=True) for y in outputs]
    source = pytensor.function(ins, outs, mode=mode, on_unused_input="ignore").vm.jit_fn.py_func
    key = CACHED_SRC_FUNCTIONS.get(source)
    return numba_njit(source, final_function=True, cache=key is not None, nogil=True), key


def interpreted(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Callable[..., list[Array]]:
    """The graph as a function that NumPy runs op by op, one thread at a time."""
    function = pytensor.function(inputs, list(outputs), mode=_INTERPRET, on_unused_input="ignore")
    lock = threading.Lock()

    def run(*args: Any) -> list[Array]:
        with lock, np.errstate(all="ignore"):
            return function(*args)  # type: ignore[no-any-return]

    return run


def evaluate(tensor: Tensor) -> Array:
    """The value of a graph that has no inputs."""
    return interpreted([], [tensor])()[0]


def sampler(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Callable[..., list[Array]]:
    """A random graph as an interpreted function of a NumPy generator and the inputs."""
    shared = list(collect_default_updates(list(outputs), inputs=inputs))
    generators = [random_generator_type() for _ in shared]
    outputs = clone_replace(list(outputs), dict(zip(shared, generators, strict=True)), rebuild_strict=False)
    function = interpreted([*generators, *inputs], outputs)
    return lambda rng, *args: function(*map(np.random.default_rng, rng.integers(2**63, size=len(shared))), *args)


def sized_for(dist: Tensor, values: Tensor) -> Tensor:
    """A univariate distribution at the size that it broadcasts to against `values`.

    PyMC forces the density of a composed distribution, such as the Weibull, into that distribution's own shape.
    With more values than that, the compiled gradient is silently wrong.
    """
    return change_dist_size(dist, broadcast_shape(dist, values))
