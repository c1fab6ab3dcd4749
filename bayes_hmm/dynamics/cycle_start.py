"""A stationary start in continuous time when the rates go round a cycle: the long-run share at the first row's hour."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.data.mesh import Mesh
from bayes_hmm.data.periods import common_period
from bayes_hmm.data.populations import distinct
from bayes_hmm.data.records import Records
from bayes_hmm.dynamics.pieces import Course, mixed
from bayes_hmm.errors import DataError
from bayes_hmm.likelihood.cycles import periodic_law_of_rates
from bayes_hmm.parameters.predictors import Predictor

_PREFIX = "cycle_"
_PARTS = 16
"""Each step of a first mesh is split so, which gives 128 in the shortest turn."""


def cycle_inputs(course: Course, predictor: Predictor, records: Records) -> dict[str, Any]:
    """One turn for each kind of first row. A clock that does not go round is held at its first value."""
    turning = {name: clock for name, clock in course.clocks.items() if clock.period}
    course = replace(course, clocks={name: replace(clock, rate=0.0) for name, clock in course.clocks.items()} | turning)
    if (turn := common_period(clock.cycle for clock in turning.values())) is None:
        raise DataError(
            f"A stationary start needs the clocks {list(turning)} to repeat together within 12 turns of the "
            "slowest. Hold that one still with a rate of 0 in clocks=, or estimate the start."
        )
    starts, nothing = records.starts, np.zeros(len(records.starts))
    table, shifts = course.points(records, starts, nothing).frame, nothing
    (name, clock), *others = turning.items()
    firsts, kind = distinct(table if others else table.drop(columns=name), 0 * starts)
    if not others:  # first rows that differ only in the hour lie on one cycle
        hours = table[name].to_numpy()
        shifts = np.round((hours - hours[firsts][kind]) / clock.rate / turn, 9) % 1 * turn
    mesh = course.mesh(records, Mesh.of(starts[firsts], np.full(len(firsts), turn)))
    mesh = (mesh.split(_PARTS) if course.glides else mesh).cut(starts[firsts][kind], shifts)
    pieces = course.pieces(predictor, records, mesh)
    spans = pieces.spans
    places = np.searchsorted(spans.row + 1j * spans.begin, starts[firsts][kind] + 1j * (shifts - 1e-12 * turn))
    inputs = {name: x for name, x in pieces.data.items() if name.endswith("_x")}
    inputs |= {"near": pieces.near, "far": pieces.far, "spans": spans.length, "places": places}
    return {_PREFIX + name: x for name, x in (inputs | {"lengths": np.unique_counts(spans.row).counts}).items()}


def cycle_start(predictor: Predictor, values: Mapping[str, Tensor], data: Mapping[str, Tensor]) -> Tensor:
    """(sequences, states)."""
    own = {name.removeprefix(_PREFIX): x for name, x in data.items() if name.startswith(_PREFIX)}
    stack = pt.moveaxis(predictor.value(values, own, pt), -1, 0)
    generators, entries = mixed(stack[own["near"]], stack[own["far"]], pt), pt.arange(own["spans"].shape[0])
    return periodic_law_of_rates(generators, entries, own["spans"], own["lengths"], own["places"])
