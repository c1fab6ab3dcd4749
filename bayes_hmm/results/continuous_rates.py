"""Walking a continuous-time chain forward while its rates change, on a mesh that refines itself."""

import warnings
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayes_hmm.arguments import PACKAGE
from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.binding.cthmm import BoundCTHMM
from bayes_hmm.chains.base import log
from bayes_hmm.data.mesh import Mesh
from bayes_hmm.data.records import Records
from bayes_hmm.dynamics.pieces import Pieces, blended
from bayes_hmm.errors import FitWarning
from bayes_hmm.kernels.projections import LANES, through_pieces
from bayes_hmm.parameters.blocks import Block
from bayes_hmm.parameters.predictors import Predictor
from bayes_hmm.results.courses import Walk, chunks
from bayes_hmm.results.draws import check_size

_TIGHTEST, _LOOSEST, _FEW = 1e-9, 2e-5, 500
"""The relative error allowed in one step. It grows with the draws and rows beyond a few, whose own spread is larger."""
_ROUNDS, _MOST_PARTS, _MOST_STEPS = 60, 8, 2**13
_HIGHEST_LOG_RATE, _LONGEST = 500.0, 1e15


class ChangingWalk(Walk):
    """A `CTHMM` with clocks or a path."""

    bound: BoundCTHMM

    @property
    def _predictor(self) -> Predictor:
        return self.bound.dynamics.predictors["generator"]

    @cached_property
    def _average(self) -> list[Block]:
        """The effects of the groups that no scenario names."""
        return self._predictor.averaged(self.scenarios.rows.columns)

    def _coefficients(self) -> dict[str, Floats]:
        """The rates' parameters as (draws, moves, ...)."""
        values = self.bound.complete(self.values)
        own = {p.name: values[p.name][0][:, self.moves] for p in self._predictor.parameters}
        return own | {block.sd.name: 0 * own[block.sd.name] for block in self._average}

    def _records(self, begins: Floats) -> Records:
        """The covariates of each row at each of these times."""
        table = self.scenarios.covariates(np.repeat(self.rows, len(begins)), np.tile(begins, len(self.rows)))
        table = self._predictor.with_average_groups(table)[0]
        return Records(table, None, np.array([len(table)]), table.index[:1])

    def _pieces(self, records: Records, mesh: Mesh) -> Pieces:
        pieces = self.bound.dynamics.course.pieces(self._predictor, records, mesh)
        self._predictor.require_seen(pieces.data, self._average)
        return pieces

    def _run(
        self, draws: Ints, pieces: Pieces, ends: Ints, row_of_leg: Ints, start: Floats, out: Floats | None = None
    ) -> Floats:
        """The legs that end before these pieces, as (draws, legs, starts, vector), from `start` like `now`."""
        k, (origin, target), coefficients = len(self.moves), np.nonzero(self.moves), self._coefficients()
        out = np.empty((len(draws), len(ends), start.shape[2], 2 * k)) if out is None else out
        lengths, glides = pieces.spans.length, (pieces.near != pieces.far).any()
        cells = 4 * len(origin) * len(lengths)
        check_size(8.0 * cells * min(len(draws), LANES), "Following the clocks so far")
        for some in chunks(len(draws), cells, LANES):
            own = {name: values[draws[some]] for name, values in coefficients.items()}
            rates = self._predictor.add_terms(log(own[self._predictor.base.name])[..., None], own, pieces.data, np)
            near = np.exp(np.minimum(rates, _HIGHEST_LOG_RATE, out=rates), out=rates).take(pieces.near, axis=-1)
            rates = blended(near, rates.take(pieces.far, axis=-1), np) if glides else near
            begin = start[some].reshape(len(rates), start.shape[1], -1)
            results = out[some].reshape(len(rates), len(ends), -1)
            through_pieces(rates, origin, target, lengths, ends, row_of_leg, begin, k, results)
        return out

    def _outlying(self) -> Ints:
        """The draws that lie furthest from the others, which are taken to need the finest mesh."""
        flat = np.hstack([values.reshape(len(values), -1) for values in self._coefficients().values()])
        spread = flat.std(axis=0)
        distance = (((flat - flat.mean(axis=0)) / np.where(spread > 0, spread, 1)) ** 2).sum(axis=1)
        return np.argsort(-distance)[:LANES]

    def _row_of_step(self, records: Records, mesh: Mesh) -> Ints:
        return mesh.row // (records.n_rows // len(self.rows))

    def _errors(self, records: Records, mesh: Mesh, draws: Ints) -> Floats:
        """How far each step is from its two halves, as a share of the most that each result reaches on the mesh.

        A walk that has gone on for a while adds its results to larger ones, so it measures errors against those.
        """
        k, row, steps = len(self.moves), self._row_of_step(records, mesh), np.arange(len(mesh))
        present, opens, place = np.unique(row, return_index=True, return_inverse=True)
        fine = self._run(draws, self._pieces(records, mesh.split(2)), 4 * (steps + 1), row, self.now[draws])
        start = self.now[draws][:, present]
        before = np.roll(fine[..., :k], 1, axis=1)
        before[:, opens] = start
        pieces = self._pieces(records, mesh)
        errors = self._run(draws, pieces, 2 * (steps + 1), steps, before) - fine
        # Quick moves soon forget an error in the distribution, so it counts by what is left after the next step.
        inner = np.flatnonzero(np.diff(mesh.row) == 0)
        passed_on = self._run(draws, pieces, 2 * (steps + 1), steps, np.roll(errors[..., :k], 1, axis=1))
        errors[:, inner, :, :k] = passed_on[:, inner + 1, :, :k]
        peak = np.maximum(np.maximum.reduceat(fine[..., :k], opens, axis=1), start) + (1e-3 if self.time else 1e-100)
        spent = np.add.reduceat(fine[..., k:], opens, axis=1) + max(0.1 * self.time, 1e-100)
        shares: Floats = np.abs(errors) / np.concatenate([peak, spent], axis=-1)[:, place]
        return np.nan_to_num(np.fmax.reduce(shares).max(axis=(1, 2)))

    def _refined(self, records: Records, mesh: Mesh) -> Mesh:
        """Split the steps that err too much, and look again at the rows that had any."""
        work = max(len(self.now), LANES) * len(self.scenarios.rows) / _FEW
        tolerance = np.clip(_TIGHTEST * work**1.5, _TIGHTEST, _LOOSEST)
        draws, most = self._outlying(), 4 * len(mesh) + _MOST_STEPS * len(self.rows)
        unsure = np.ones(len(mesh), dtype=bool)
        for _ in range(_ROUNDS):
            excess, row = np.zeros(len(mesh)), self._row_of_step(records, mesh)
            excess[unsure] = self._errors(records, mesh.take(unsure), draws) / tolerance
            if excess.max() <= 1:
                return mesh
            mesh = mesh.split(np.minimum(np.where(excess > 1, 1.2 * excess**0.2, 1), _MOST_PARTS))
            unsure = np.isin(self._row_of_step(records, mesh), row[excess > 1])
            if len(mesh) > most:
                break
        warnings.warn(
            "The rates change too abruptly along the clocks to be followed closely, so this result is approximate. "
            "Look for a term that grows without bound, such as 1 / age near 0.",
            FitWarning,
            skip_file_prefixes=PACKAGE,
        )
        return mesh

    def _fill(self, times: Floats, out: Floats) -> None:
        course, changes = self.bound.dynamics.course, self.scenarios.changes
        edges = np.unique([self.time, *times, *changes[(changes > self.time) & (changes < times[-1])]])
        records = self._records(edges[:-1])
        mesh = course.mesh(records, Mesh.of(np.arange(records.n_rows), np.tile(np.diff(edges), len(self.rows))))
        pieces = self._pieces(records, self._refined(records, mesh) if course.glides else mesh)
        last = np.add.outer(np.arange(len(self.rows)) * (len(edges) - 1), np.searchsorted(edges, times) - 1)
        ends = np.searchsorted(pieces.spans.row, last.ravel(), side="right")
        legs = out.reshape(len(out), len(ends), *out.shape[3:])
        self._run(np.arange(len(out)), pieces, ends, np.repeat(np.arange(len(self.rows)), len(times)), self.now, legs)

    def next_stop(self) -> float | None:
        """Twice as far each time, from about the shortest mean dwell time."""
        cycle = self.scenarios.quickest_turn
        if self.time:
            return 2 * self.time if self.time < min(_LONGEST, _MOST_STEPS * cycle) else None
        probe = replace(self, values=self._of(slice(1)))

        def jumps(span: float) -> float:
            with np.errstate(all="ignore"):
                return float(span * np.nanmax(probe.held(span).matrix[..., self.moves], initial=0))

        span = min(1.0, cycle)
        while span > 1 / _LONGEST and jumps(span) > 4:
            span /= 4
        while span < min(1000, cycle) and jumps(2 * span) < 4:
            span *= 2
        return span
