"""The layout of a `SubdividedChain`: which pieces lie between the rows, and which rates each one has."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.data.mesh import INSIDE, Mesh
from bayes_hmm.data.records import Records
from bayes_hmm.dynamics.pieces import Pieces, mixed
from bayes_hmm.likelihood.subdivided import SUBDIVIDED


class Dating(NamedTuple):
    """For the gap that ends at each row: whether it `jumps` at its very end, and which states (rows, states) are
    `recorded`, so that they were not entered before that.
    """

    jumps: Bools
    recorded: Bools


def with_moments(mesh: Mesh, gaps: Floats, closing: Bools, opening: Bools) -> Mesh:
    """The mesh with a step of no length just before the end of each `closing` row's gap, and at each `opening` row."""
    closers, openers = np.flatnonzero(closing), np.flatnonzero(opening)
    start, end = np.zeros(len(openers)), gaps[closers] * (1 - INSIDE)
    whole = Mesh(np.r_[openers, mesh.row, closers], np.r_[start, mesh.begin, end], np.r_[start, mesh.end, end])
    return whole.take(np.argsort(whole.row, kind="stable"))


def layout(pieces: Pieces, records: Records, ages: Floats, dating: Dating, of_rows: Ints) -> dict[str, Any]:
    """The inputs of the graph. Each piece opens a finer row, and one more row closes each sequence.

    That row has its sequence's last entry of `of_rows` as its row of the design.
    """
    spans, lasts = pieces.spans, np.flatnonzero(records.is_last)
    reach = np.zeros(records.n_rows)
    reach[spans.row] = spans.end
    following = np.where(records.is_last, np.inf, np.roll(ages, -1))[spans.row]
    closes = (spans.length == 0) & (spans.begin > 0)
    order = np.argsort(row := np.append(spans.row, lasts), kind="stable")
    times = np.where(closes, following, np.minimum(ages[spans.row] + spans.begin, following))

    # Pattern 0 records nothing. It serves the jumps themselves, and whatever lies beyond a last row.
    by_gap = np.vstack([np.zeros_like(dating.recorded[:1]), np.roll(dating.recorded, -1, axis=0)])
    _, first, pattern = np.unique(np.packbits(by_gap, axis=1), axis=0, return_index=True, return_inverse=True)
    pattern = np.append(np.where(spans.length > 0, pattern[1:][spans.row], 0), np.zeros_like(lasts))
    near, far = (np.append(points, of_rows[lasts]) for points in (pieces.near, pieces.far))
    index = pd.factorize(pd.factorize(near * (far.max() + 1) + far)[0] * len(first) + pattern)[0]
    distinct = np.unique(index, return_index=True)[1]
    return pieces.data | {
        "piece_rows": np.searchsorted(row[order], np.arange(records.n_rows)),
        "piece_lengths": np.bincount(records.sequence_of_row[row]),
        "piece_index": index[order],
        "piece_times": np.append(times, (ages + reach)[lasts])[order],
        "piece_exact": np.roll(np.append(closes, np.zeros(len(lasts), dtype=bool))[order], 1),
        "piece_moving": np.append(spans.length > 0, np.zeros(len(lasts), dtype=bool))[order],
        "piece_near": near[distinct],
        "piece_far": far[distinct],
        "piece_recorded": by_gap[first[pattern[distinct]]],
    }


def piece_generators(stack: Tensor, data: Mapping[str, Tensor], glides: bool) -> Tensor:
    """The distinct pieces' generators, from those at the distinct rows of the design."""
    near = stack[data["piece_near"]]
    return mixed(near, stack[data["piece_far"]], pt) if glides else near


def subdivided_arrays(initial: Tensor, generator: Tensor, data: Mapping[str, Tensor]) -> Any:
    parts = ("rows", "lengths", "index", "times", "exact", "recorded")
    return SUBDIVIDED.arrays(initial, generator, data["lengths"], *(data[f"piece_{part}"] for part in parts))
