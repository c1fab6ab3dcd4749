"""The log-likelihood of paths that are wholly known, which needs no matrix exponential and no forward algorithm.

It is the sum of the log rates of the moves that were made, less each rate times the time at risk of it. Where the
log rates are straight lines in time, each gap is integrated exactly, and else by the points of the mesh.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import Array, Bools, Floats, Ints
from bayes_hmm.data.mesh import levels
from bayes_hmm.data.records import Records
from bayes_hmm.dynamics.continuous import ContinuousDynamics
from bayes_hmm.kernels.continuous.spells import LANES
from bayes_hmm.likelihood.spells import SpellsLoglik, spell_terms
from bayes_hmm.parameters.predictors import Predictor

EXPOSURE, GAIN, SEQUENCES = "path_exposure", "path_gain", "path_sequences"
_EARLY, _LATE = 0.1, 0.83
"""The shares of a gap at which the terms are compared with those half way. At an end, one may be infinite."""


def path_inputs(
    inputs: Mapping[str, Array], dynamics: ContinuousDynamics, records: Records, path: Ints, weights: Floats,
    by_sequence: bool,
) -> dict[str, Array]:  # fmt: skip
    """For each allowed move at each row of a design: the time at risk of it, and how often it was made.

    For a likelihood `by_sequence`, sequences share no row of the design, and `SEQUENCES` says whose each one is.
    """
    owners = records.sequence_of_row
    found = _by_gap(inputs["ages"], dynamics, records, path, weights)
    found = found or _by_point(inputs, dynamics.pattern, path, weights, owners if by_sequence else None)
    found |= {"path_states": path, "path_weights": weights, "path_sequence_of_row": owners}
    return {name: value for name, value in found.items() if by_sequence or not name.startswith("path_sequence")}


def _by_gap(
    ages: Floats, dynamics: ContinuousDynamics, records: Records, path: Ints, weights: Floats
) -> dict[str, Array] | None:
    """With the design half way through each gap and what its terms gain in half of it, if they all go straight."""
    course, rows = dynamics.course, np.flatnonzero(~records.is_last)
    wraps = any(clock.period for clock in course.clocks.values())
    if not course.glides or wraps or levels(course.formula, course.clocks) or not len(rows):
        return None
    padding = 0, -len(rows) % LANES
    counted, rows = np.pad(weights[rows], padding), np.pad(rows, padding, "edge")
    gaps = ages[rows + 1] - ages[rows]
    points = course.points(records, np.repeat(rows, 3), np.outer(gaps, [_EARLY, 0.5, _LATE]).ravel())
    design = dynamics.predictors["generator"].inputs(points, np.ones(points.n_rows, dtype=bool))
    places, found = design["generator_row"].reshape(-1, 3).T, dict[str, Array]()
    for name in (name for name in design if name.endswith("_x")):
        early, middle, late = (design[name][..., place] for place in places)
        slope = (late - early) / (_LATE - _EARLY) * (name == "generator_x")
        bend = np.maximum(abs(early + slope * (0.5 - _EARLY) - middle), abs(late - slope * (_LATE - 0.5) - middle))
        if not (bend <= 1e-10 * abs(middle).max(axis=-1, keepdims=True)).all():
            return None
        found |= {f"path_{name}": middle} | ({GAIN: slope / 2} if name == "generator_x" else {})
    origins, ends = np.nonzero(dynamics.pattern)
    at_risk = counted * (path[rows] == origins[:, None])
    counts = at_risk * (path[rows + 1] == ends[:, None])
    found[SEQUENCES] = records.sequence_of_row[rows]
    return found | {EXPOSURE: at_risk * gaps, "path_moves": counts} if GAIN in found else None


def _by_point(
    inputs: Mapping[str, Array], moves: Bools, path: Ints, weights: Floats, owners: Ints | None
) -> dict[str, Array]:
    """At the distinct rows of the chain's own design, or at their pairs with the `owners` of the data's rows."""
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
    design = {name: x for name, x in inputs.items() if name.startswith("generator_") and name.endswith("_x")}
    n_points, found = next((x.shape[-1] for x in design.values()), 1), dict[str, Array]()
    if owners is not None:
        pairs, point = np.unique(owners[row] * n_points + point, return_inverse=True)
        found = {f"path_{name}": x[..., pairs % n_points] for name, x in design.items()}
        found[SEQUENCES], n_points = pairs // n_points, len(pairs)
    exposure, counts = np.zeros((len(moves), n_points)), np.zeros((*moves.shape, n_points))
    np.add.at(exposure, (path[row], point), lengths * weights[row])
    left = np.setdiff1d(np.flatnonzero(np.diff(path)), last)
    np.add.at(counts, (path[left], path[left + 1], point[np.searchsorted(row, left, side="right") - 1]), weights[left])
    return found | {EXPOSURE: exposure[np.nonzero(moves)[0]], "path_moves": counts[moves]}


def path_loglik(
    predictor: Predictor,
    values: Mapping[str, Tensor],
    data: Mapping[str, Tensor],
    initial: Tensor,
    log_emission: Tensor,
) -> Any:
    """`initial` is (1 or sequences, states). The result is one sum, unless the inputs were made by sequence."""
    moves = np.flatnonzero(predictor.base.affected)  # PyTensor rewrites two indices along a diagonal wrongly
    own = {
        p.name: values[p.name].reshape((predictor.base.affected.size, *tuple(values[p.name].shape)[2:]))[moves]
        for p in predictor.parameters
    }
    design = {name: data.get(f"path_{name}", x) for name, x in data.items()}
    log_rates = predictor.add_terms(pt.log(own[predictor.base.name])[:, None], own, design, pt)
    states, weights, starts = data["path_states"], data["path_weights"], data["starts"]
    first = initial[pt.minimum(pt.arange(starts.shape[0]), initial.shape[0] - 1), states[starts]]
    seen, first = weights * log_emission[pt.arange(states.shape[0]), states], weights[starts] * pt.log(first)
    if GAIN in data:
        spells = log_rates, own["generator_coef"] @ data[GAIN], data[EXPOSURE], data["path_moves"]
        moved = spell_terms(*spells) if SEQUENCES in data else SpellsLoglik.apply(*spells)
    else:
        moved = data["path_moves"] * log_rates - data[EXPOSURE] * pt.exp(log_rates)
    if SEQUENCES not in data:
        return seen.sum() + first.sum() + moved.sum()
    return first[data["path_sequence_of_row"]].inc(seen)[data[SEQUENCES]].inc(moved.sum(axis=0))
