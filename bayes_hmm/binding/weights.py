"""Data in which a sequence stands for several. A sum counts the weights, and whatever simulates spells out copies."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.binding.base import BoundModel, Observed
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.data.frames import folded
from bayes_hmm.data.records import Records
from bayes_hmm.data.weights import MAX_COPIED_ROWS, copied, repeated
from bayes_hmm.dynamics.semi_markov import LIMITS
from bayes_hmm.errors import DataError


def sequence_weights(observed: Observed) -> Floats:
    return np.ones(len(observed.records.lengths)) if observed.weights is None else observed.weights


def row_weights(observed: Observed) -> Floats:
    return np.repeat(sequence_weights(observed), observed.records.lengths)


def as_copies(bound: BoundModel, observed: Observed, name: str, *, new_ids: bool = False) -> Observed:
    """The data with each sequence as many times as its weight says, for the job called `name`.

    Copies keep their label in `records.sequences`. In the frame they have a weight of 1, and ids of their own in
    the last id column that no formula reads, if there is one. A job that reads such a frame back needs `new_ids`.
    """
    if observed.weights is None or (observed.weights == 1).all():
        return observed
    assert isinstance(bound, BoundParts)
    reader, weights = bound.reader, observed.weights
    unread = [name for name in reader.ids if not reader.among(name, (*reader.covariates, reader.time))]
    obstacle = _obstacle(observed, weights)
    if new_ids and not unread:
        obstacle = "those need ids of their own, in a sequence= column that no formula reads"
    if reader.among(reader.weights, reader.covariates):
        obstacle = "the weights are also a covariate, which should have a column of its own"
    if obstacle:
        raise DataError(
            f"{name} makes a copy of a sequence for each unit of its weight, but {obstacle}. To count each sequence "
            f"once, pass data without the column {reader.weights!r}, or use a model without weights."
        )
    records, rows = copied(observed.records, np.rint(weights).astype(np.int64))
    columns: dict[Any, Any] = {reader.weights: 1.0}
    if unread:
        labels = pd.Series(records.sequences.astype(str))
        own = labels if records.parts is None else records.parts[unread[-1]][labels].astype(str).set_axis(labels.index)
        codes, ids = pd.factorize(own + "#" + (labels.groupby(labels).cumcount() + 1).astype(str))
        columns[unread[-1]] = pd.Categorical.from_codes(codes[records.sequence_of_row[records.positions]], ids)
    spelling = {folded(column): column for column in records.frame.columns}
    for column, values in columns.items():
        records.frame[column if column in records.frame else spelling.get(folded(column), column)] = values
    return replace(observed_like(bound, records, observed, rows), weights=None)


def observed_like(bound: BoundParts, records: Records, like: Any, rows: Ints) -> Observed:
    """Records that hold these `rows` of `like`, read with the age limits or the mesh that were found for those."""
    observed = bound.observe(records)
    if bound.is_approximate and hasattr(like, "mesh"):
        counts = np.bincount(like.mesh.row, minlength=like.records.n_rows)
        row, step = repeated(counts[rows])
        mesh = replace(like.mesh.take((np.cumsum(counts) - counts)[rows][row] + step), row=row)
        return bound.on_mesh(observed, mesh)  # type: ignore[attr-defined,no-any-return]
    return replace(observed, inputs=observed.inputs | {k: v for k, v in like.inputs.items() if k == LIMITS})


def design_to_simulate(bound: BoundParts, n: Any, like: Any) -> tuple[Any, Any]:
    """The `n` and `like` of a simulation, with the copies that the weights in `like` call for."""
    if like is None:
        return n, like
    template, columns = bound.template(n, like)[0], bound.reader.frame(like).columns
    copies = as_copies(bound, template, "simulate", new_ids=True).records.frame
    return None, copies.drop(columns=[name for name in template.records.frame if name not in columns])


def _obstacle(observed: Observed, weights: Floats) -> str | None:
    for number in np.flatnonzero(np.abs(weights - np.rint(weights)) > 1e-9 * weights)[:1]:
        return f"sequence {observed.records.sequences[number]} has the weight {weights[number]:g}, which is not whole"
    if (n_rows := weights @ observed.records.lengths) > MAX_COPIED_ROWS:
        return f"that would make {n_rows:,.0f} rows, and the limit is {MAX_COPIED_ROWS:,}"
    return None
