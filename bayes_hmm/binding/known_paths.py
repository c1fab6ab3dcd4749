"""The log-likelihood of paths that are wholly known, which needs no matrix exponential and no forward algorithm.

It is the sum of the log rates of the moves that were made, less each rate times the time at risk of it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import Array, Bools, Floats, Ints
from bayes_hmm.parameters.predictors import Predictor

EXPOSURE = "path_exposure"


def path_inputs(inputs: Mapping[str, Array], moves: Bools, path: Ints, weights: Floats) -> dict[str, Array]:
    """For each allowed move at each distinct row of the design: the time at risk of it, and how often it was made."""
    n_rows, last = len(path), np.cumsum(inputs["lengths"]) - 1
    if "piece_rows" in inputs:
        times, index, lasts = inputs["piece_times"], inputs["piece_index"], np.cumsum(inputs["piece_lengths"]) - 1
        row = np.searchsorted(inputs["piece_rows"], np.arange(len(times)), side="right") - 1
        point = inputs["piece_near"][index]  # a step's two pieces hold the rates of its two points between them
    else:
        times, lasts, row = inputs["ages"], last, np.arange(n_rows)
        point = inputs.get("generator_row", np.zeros(n_rows, dtype=np.int64))
    lengths = np.diff(times, append=0)
    lengths[lasts] = 0
    n_points = next(
        (x.shape[-1] for name, x in inputs.items() if name.startswith("generator_") and name.endswith("_x")), 1
    )
    exposure, counts = np.zeros((len(moves), n_points)), np.zeros((*moves.shape, n_points))
    np.add.at(exposure, (path[row], point), lengths * weights[row])
    left = np.setdiff1d(np.flatnonzero(np.diff(path)), last)
    np.add.at(counts, (path[left], path[left + 1], point[np.searchsorted(row, left, side="right") - 1]), weights[left])
    return {
        EXPOSURE: exposure[np.nonzero(moves)[0]],
        "path_moves": counts[moves],
        "path_states": path,
        "path_weights": weights,
    }


def path_loglik(
    predictor: Predictor,
    values: Mapping[str, Tensor],
    data: Mapping[str, Tensor],
    initial: Tensor,
    log_emission: Tensor,
) -> Any:
    """`initial` is (1 or sequences, states)."""
    own = {p.name: values[p.name][np.nonzero(predictor.base.affected)] for p in predictor.parameters}
    log_rates = predictor.add_terms(pt.log(own[predictor.base.name])[:, None], own, data, pt)
    states, weights, starts = data["path_states"], data["path_weights"], data["starts"]
    first = initial[pt.minimum(pt.arange(starts.shape[0]), initial.shape[0] - 1), states[starts]]
    seen = (weights * log_emission[pt.arange(states.shape[0]), states]).sum() + (weights[starts] * pt.log(first)).sum()
    return seen + (data["path_moves"] * log_rates - data[EXPOSURE] * pt.exp(log_rates)).sum()
