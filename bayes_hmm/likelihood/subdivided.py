"""The likelihood in continuous time when gaps are made of pieces: that of a finer chain, whose added rows are empty."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.chains.subdivided import SubdividedChain, unrecorded
from bayes_hmm.likelihood.ctmc import CONTINUOUS, PLANNED, ContinuousLoglik
from bayes_hmm.likelihood.graphs import sequence_rows, stack_entries
from bayes_hmm.likelihood.kinds import ChainKind


def _loglik(log_emission: Tensor, *inputs: Tensor) -> Tensor:
    a = SUBDIVIDED.arrays(*inputs)
    spread = pt.zeros((a.times.shape[0], log_emission.shape[1]))[a.rows].set(log_emission)
    generator = unrecorded(a.moves, a.recorded, pt)
    return ContinuousLoglik.apply(spread, a.initial, generator, a.fine_lengths, a.index, a.times, a.exact)


def _draw_path(rng: Tensor, *inputs: Tensor) -> Any:
    a = SUBDIVIDED.arrays(*inputs)
    rng, path = CONTINUOUS.draw_path(rng, a.initial, a.moves, a.fine_lengths, a.index, a.times, a.exact)
    return rng, PLANNED(path[a.rows], ~a.recorded.any())


SUBDIVIDED = ChainKind(SubdividedChain, _loglik, _draw_path, CONTINUOUS.valid, CONTINUOUS.constant)


def _in_pieces(a: Any, entries: Any, opens: Any, xp: Any) -> list[Any]:
    """Each row gets an empty one at its own time before it. The gap ends at that one, and any jump follows."""
    row = xp.arange(a.times.shape[0])

    def paired(first: Any, second: Any) -> Any:
        return xp.stack([first, second], axis=1).ravel()

    generator = xp.concatenate([a.moves, a.moves[entries]])
    following = a.recorded[xp.minimum(row + 1, row.shape[0] - 1)]
    recorded = xp.concatenate([xp.zeros_like(a.moves[:, 0], dtype="bool"), following])
    index = paired(entries[xp.maximum(row - 1, 0)], a.moves.shape[0] + row)
    fine = 2 * a.lengths, index, paired(a.times, a.times), paired(xp.zeros_like(a.exact), a.exact & ~opens)
    return [a.initial, generator, a.lengths, 2 * row + 1, *fine, recorded]


def _recorded_chain(
    initial: Floats, generator: Floats, lengths: Ints, index: Ints, times: Floats, exact: Bools, recorded: Bools
) -> SubdividedChain:
    a, rows = RECORDED.arrays(initial, generator, lengths, index, times, exact, recorded), np.arange(len(times))
    entries = index if len(index) else np.minimum(rows, len(generator) - 1)
    return SubdividedChain(*_in_pieces(a, entries, np.isin(rows, np.cumsum(lengths) - lengths), np))


def _as_subdivided(*inputs: Tensor) -> list[Tensor]:
    a = RECORDED.arrays(*inputs)
    return _in_pieces(a, stack_entries(a.times, a.moves, a.index), sequence_rows(a.times, a.lengths)[0], pt)


def _recorded_loglik(log_emission: Tensor, *inputs: Tensor) -> Tensor:
    return _loglik(log_emission, *_as_subdivided(*inputs))


def _recorded_path(rng: Tensor, *inputs: Tensor) -> Any:
    return _draw_path(rng, *_as_subdivided(*inputs))


RECORDED = ChainKind(_recorded_chain, _recorded_loglik, _recorded_path, CONTINUOUS.valid, CONTINUOUS.constant)
"""The arrays of `CONTINUOUS` with a full `exact`, and `recorded` (rows, states) for the gap that ends at each row."""
