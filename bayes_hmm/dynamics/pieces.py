"""Rates that change inside a gap, as pieces of time in each of which they are constant.

Where rates glide, a step of the mesh has two equal pieces. Each mixes the rates at the step's two Gauss points, with a
weight above 1 on the nearer. This is the commutator-free Magnus method: halving all steps divides the error by 16, and
every piece still has a generator, so whatever works for constant rates works here.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.data.clocks import Clock
from bayes_hmm.data.expressions import columns_of, compute
from bayes_hmm.data.formulas import Formula
from bayes_hmm.data.frames import is_number
from bayes_hmm.data.mesh import Mesh, glides, levels
from bayes_hmm.data.periods import periods_of
from bayes_hmm.data.records import Records
from bayes_hmm.parameters.predictors import Predictor

_GAUSS = 0.5 + np.array([-1, 1]) * 3**0.5 / 6
_BEYOND = 3**-0.5 - 0.5
_FIRST_STEPS, _STEPS_IN_A_TURN = 4, 8
_LEARNED_AT = np.array([0.02, 0.5, 0.98])


@dataclass(frozen=True)
class Pieces:
    """`spans` are the pieces. The rates of each follow from two rows of the design `data`: `near` and `far`."""

    spans: Mesh
    near: Ints
    far: Ints
    data: dict[str, Any]


def blended(near: Any, far: Any, xp: Any) -> Any:
    """Pieces' rates, from those at their near and far points. No rate falls below half the nearer."""
    return xp.maximum(near + _BEYOND * (near - far), near / 2)


def mixed(near: Any, far: Any, xp: Any) -> Any:
    """Pieces' generators (..., K, K), from those at their near and far points."""
    identity = xp.eye(near.shape[-1])
    rates = blended(near, far, xp) * (1 - identity)
    return rates - identity * rates.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class Course:
    """How the terms of the rates' `formula` go on from a row, as its `clocks` run."""

    formula: Formula
    clocks: Mapping[str, Clock]

    @property
    def glides(self) -> bool:
        """Whether pieces only approximate the rates, so that a mesh can be too coarse."""
        return glides(self.formula, self.clocks)

    def mesh(self, records: Records, whole: Mesh) -> Mesh:
        """A first mesh within the steps of `whole`, with an edge at every jump of a term."""
        if not self.clocks or not len(whole):
            return whole
        starts = {name: records.numbers(name) for name in self.clocks}
        longest = np.inf
        for name, clock in self.clocks.items():
            reached = starts[name][whole.row] + clock.rate * np.array([whole.begin, whole.end])
            if clock.cycle is not None:
                longest = min(longest, clock.cycle / _STEPS_IN_A_TURN)
            elif self.glides and clock.rate and not np.isnan(reached).any():
                longest = min(longest, np.ptp(reached) / abs(clock.rate) / _FIRST_STEPS)
        mesh = whole.split(whole.length / longest - 1e-9)
        if any(None in periods_of(name, [self.formula]) and clock.period for name, clock in self.clocks.items()):
            mesh = mesh.cut_at_changes(partial(self._turns, starts))
        for level in levels(self.formula, self.clocks):
            table = {name: self._values(records, name) for name in columns_of(level)}
            mesh = mesh.cut_at_changes(partial(self._level, level, table))
        return mesh

    def _turns(self, starts: Mapping[str, Floats], rows: Ints, offsets: Floats) -> Floats:
        """How often the clocks have wrapped."""
        wrapping = ((starts[name][rows] - c.low, c.rate, c.period) for name, c in self.clocks.items() if c.period)
        turns = [np.sign(rate) * ((x + rate * offsets) // period) for x, rate, period in wrapping]
        return np.nansum(turns, axis=0)  # type: ignore[no-any-return]

    @staticmethod
    def _values(records: Records, name: str) -> Any:
        column = records.column(name)
        return records.numbers(name) if is_number(column) else column.to_numpy()[records.frame_rows]

    def _level(self, level: Any, table: Mapping[str, Any], rows: Ints, offsets: Floats) -> Floats:
        now = {k: self.clocks[k].after(v[rows], offsets) if k in self.clocks else v[rows] for k, v in table.items()}
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.asarray(compute(level, now), dtype=float))

    def points(self, records: Records, rows: Ints, offsets: Floats) -> Records:
        """The covariates so long after these rows, as records whose errors name the caller's own rows."""
        source = records.frame_rows[rows]
        columns = {name: records.column(name).array[source] for name in self.formula.columns}
        columns |= {name: clock.after(records.numbers(name)[rows], offsets) for name, clock in self.clocks.items()}
        owners = records.sequence_of_row[rows]
        opens = np.flatnonzero(np.diff(owners, prepend=-1))
        frame = pd.DataFrame(columns, records.frame.index[source])
        return Records(frame, None, np.diff(opens, append=len(rows)), records.sequences[owners[opens]])

    def sampled(self, records: Records, gaps: Floats) -> Records:
        """Points through every gap, from which a design learns its bases and averages."""
        rows = np.flatnonzero(~records.is_last | (not gaps.any()))
        return self.points(records, np.repeat(rows, len(_LEARNED_AT)), np.outer(gaps[rows], _LEARNED_AT).ravel())

    def pieces(self, predictor: Predictor, records: Records, mesh: Mesh) -> Pieces:
        """The pieces of a mesh. A step of no length stays one piece, with the rates at its moment."""
        halved = self.glides & (mesh.length > 0)
        steps, spans = mesh.take(np.repeat(np.arange(len(mesh)), 1 + halved)), mesh.split(1 + halved)
        side = np.zeros(len(spans), dtype=np.int64)  # where a piece's other half lies
        seconds = np.cumsum(1 + halved)[halved] - 1
        side[seconds - 1], side[seconds] = 1, -1
        offsets = steps.at(np.where(side == 0, 0.5, np.where(side > 0, *_GAUSS)))
        rows, offsets = (steps.row, offsets) if len(steps) else (records.starts[:1], np.ones(1))  # a design needs a row
        data = predictor.inputs(self.points(records, rows, offsets), np.full(len(rows), len(steps) > 0))
        near = data.pop(f"{predictor.name}_row")[: len(steps)]
        pieces = Pieces(spans, near, near[np.arange(len(near)) + side], data)
        return pieces if self.glides or not self.clocks else _merged(pieces)


def _merged(pieces: Pieces) -> Pieces:
    """Points whose clocks differ but whose terms do not, as between two jumps, share a row of the design."""
    designs = {name: x for name, x in pieces.data.items() if name.endswith("_x")}
    _, first, place = np.unique(np.vstack(list(designs.values())), axis=1, return_index=True, return_inverse=True)
    data = pieces.data | {name: x[..., first] for name, x in designs.items()}
    return replace(pieces, near=place[pieces.near], far=place[pieces.far], data=data)


def generators(predictor: Predictor, values: Mapping[str, Floats], pieces: Pieces) -> Floats:
    """Each piece's generator for many draws, as (..., pieces, K, K)."""
    with np.errstate(all="ignore"):
        stack = np.moveaxis(predictor.value(values, pieces.data, np), -1, -3)
        return mixed(stack[..., pieces.near, :, :], stack[..., pieces.far, :, :], np)  # type: ignore[no-any-return]
