"""nutpie's NUTS on our own compiled density, with a start for each chain. nutpie is imported only to sample."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from bayes_hmm._backend.density import DensityOnData
from bayes_hmm._backend.dispatching import c_function
from bayes_hmm.arrays import Array, Floats

ARVIZ_NAMES = {"logp": "lp", "depth": "tree_depth", "maxdepth_reached": "reached_max_treedepth"}
"""The statistics that nutpie names otherwise than ArviZ does."""
_STATISTICS = ("diverging", "energy", "n_steps", "step_size", *ARVIZ_NAMES)
FEWEST_DRAWS = 4
"""An interrupted run with fewer in a chain is not kept."""


def _copy(dim: int, _: int, point: Any, out: Any, user: Any) -> int:
    for i in range(dim):
        out[i] = point[i]
    return 0


@cache
def _identity() -> Any:
    doubles = types.CPointer(types.double)
    return c_function(_copy, types.int64(types.uint64, types.uint64, doubles, doubles, types.voidptr))


def sample(
    density: DensityOnData, size: int, start: Callable[[int], Floats], report: Any, **options: Any
) -> tuple[Floats, dict[str, Array], bool]:
    """Points (chain, draw, size), statistics (chain, draw), and whether Ctrl-C cut them short.

    `start` makes a first point from a seed. `report`, unless None, hears how many draws are done. The `options` are
    those of `nutpie.sample`.
    """
    import nutpie
    from nutpie.compile_pymc import CompiledPyMCModel

    compiled = CompiledPyMCModel(
        dims={}, compiled_logp_func=density.function, compiled_expand_func=_identity(), initial_point_func=start,
        shared_data={}, shared_var_keys={}, user_data=density.table, n_expanded=size,
        shape_info=(["z"], [slice(0, size)], [(size,)]), logp_func=density, expand_func=None,
        _n_dim=size, _shapes={"z": (size,)}, _coords={},
    )  # fmt: skip
    options["progress_callback"] = report and (lambda chains: report(sum(chain.finished_draws for chain in chains)))
    sampler = nutpie.sample(compiled, progress_bar=False, return_raw_trace=True, blocking=False, **options)
    try:
        trace, interrupted = sampler.wait(), False
    except KeyboardInterrupt:
        trace, interrupted = sampler.abort(), True
    return *_after_tuning(trace, size, min(options["draws"], FEWEST_DRAWS)), interrupted


def _after_tuning(trace: Any, size: int, fewest: int) -> tuple[Floats, dict[str, Array]]:
    """The largest block of chains and draws that is complete."""
    import pyarrow

    chains = []
    for draws, statistics in zip(*trace.get_arrow_trace(), strict=True):
        kept = ~np.asarray(statistics.column("tuning").to_numpy(), dtype=bool)
        columns = {name: statistics.column(name).to_numpy()[kept] for name in _STATISTICS}
        chains.append((np.reshape(np.asarray(pyarrow.array(draws.column("z")).flatten()), (-1, size))[kept], columns))
    lengths = np.array([len(z) for z, _ in chains])
    length = max(lengths, key=lambda n: n * np.sum(lengths >= n), default=0)
    if length < fewest:
        raise KeyboardInterrupt("interrupted during tuning, before there were draws to keep")
    chains = [chain for chain in chains if len(chain[0]) >= length]
    stacked = {ARVIZ_NAMES.get(k, k): np.stack([columns[k][:length] for _, columns in chains]) for k in _STATISTICS}
    return np.stack([z[:length] for z, _ in chains]), stacked
