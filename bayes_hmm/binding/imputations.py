"""Models that were bound to several imputations of one data set, and draws of one in the terms of another."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Floats
from bayes_hmm.binding.base import Observed, Values
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.binding.weights import observed_like, sequence_weights
from bayes_hmm.data.design import SplineBasis
from bayes_hmm.data.records import Records
from bayes_hmm.errors import DataError
from bayes_hmm.parameters.predictors import Predictor


def require_same_design(observed: Observed, first: Observed) -> None:
    """Imputations differ only in what was filled in."""
    ours, theirs = observed.records, first.records
    same = (
        ours.sequences.equals(theirs.sequences)
        and ours.frame.index.equals(theirs.frame.index)
        and np.array_equal(ours.lengths, theirs.lengths)
        and np.array_equal(ours.frame_rows, theirs.frame_rows)
        and np.array_equal(sequence_weights(observed), sequence_weights(first))
    )
    if not same:
        raise DataError(
            "its data have other rows, row labels, sequences or weights than the first fit's. Imputations of one data "
            "set have the same, in the same order: use .reset_index(drop=True) if only the labels differ."
        )


def in_turn(imputations: Sequence[Records], bound: BoundParts) -> Observed:
    """All imputations as one data set, in which the labels of the sequences repeat."""
    first, n = imputations[0], len(imputations)
    order = first.frame_rows + len(first.frame) * np.arange(n)[:, None] * (first.frame_rows >= 0)
    stacked = replace(
        first,
        frame=pd.concat([records.frame for records in imputations]),
        order=order.ravel(),
        lengths=np.tile(first.lengths, n),
        sequences=first.sequences[np.tile(np.arange(len(first.lengths)), n)],
        times=None if first.times is None else pd.concat([records.times for records in imputations]),
        filled={},
    )
    return bound.observe(bound.reader.clocks.filled(stacked))


def converted(values: Values, own: BoundParts, observed: Observed, other: BoundParts) -> dict[str, Floats]:
    """Draws (chain, draw, ...) that mean under `other` what `values` mean under `own`, which was bound to `observed`.

    Means of covariates and of lags, and orthogonal polynomials, are converted. Any other difference is refused.
    """
    _require_same_terms(own, other)
    moved = own.complete(values)
    for ours, theirs in zip(_predictors(own), _predictors(other), strict=True):
        if ours.design is not None and ours.design.terms:
            mixing, shift = _affine(ours, theirs, observed.records)
            base, slopes = ours.base, moved[f"{ours.name}_coef"]
            with np.errstate(all="ignore"):
                linear = base.link(moved[base.name], np) + slopes @ shift
                moved |= {base.name: base.unlink(linear[..., None], np)[..., 0], f"{ours.name}_coef": slopes @ mixing}
    for stream, like in zip(own.streams, other.streams, strict=True):
        if stream.centre != like.centre:
            name, total = stream.predictors["mu"].base.name, moved[f"{stream.name}_ar"].sum(axis=-1)
            total = total.reshape(*total.shape, *[1] * (moved[name].ndim - total.ndim))
            moved[name] = moved[name] + (like.centre - stream.centre) * total
    moved = {name: np.ascontiguousarray(moved[name]) for name in values}
    reread = observed_like(other, observed.records, observed, np.arange(observed.records.n_rows))
    if not np.allclose(_logliks(own, values, observed), _logliks(other, moved, reread), rtol=1e-7, atol=1e-6):
        raise DataError(
            "its draws give another likelihood under the first fit's model, so the two differ in something that they "
            "took from their data. State it in the model: the rates of clocks, or poly(..., raw=True)."
        )
    return moved


def _logliks(bound: BoundParts, values: Values, observed: Observed) -> list[Floats]:
    """Of the first draw and of the last."""
    ends = (bound.evaluate({name: v[at, at, ...] for name, v in values.items()}, observed) for at in (0, -1))
    return [chain.loglik(log_emission) for chain, log_emission in ends]


def _bases(bound: BoundParts) -> list[SplineBasis]:
    return [basis for predictor in _predictors(bound) if predictor.design for basis in predictor.design.bases]


def _predictors(bound: BoundParts) -> Iterator[Predictor]:
    return (predictor for part in bound.parts for predictor in part.predictors.values())


def _require_same_terms(own: BoundParts, other: BoundParts) -> None:
    for dim, labels in own.coords.items():
        if list(labels) != list(other.coords[dim]):
            raise DataError(
                f"its {dim} has {list(labels)[:20]}, and the first fit's has {list(other.coords[dim])[:20]}. Every "
                "imputation needs the same categories and groups, in the same order. Impute only those that occur."
            )
    for basis, like in zip(_bases(own), _bases(other), strict=True):
        if (basis.low, basis.high) != (like.low, like.high):
            raise DataError(
                f"its s({basis.spline.column}) spans {basis.low:g} to {basis.high:g}, and the first fit's spans "
                f"{like.low:g} to {like.high:g}, so they are different curves. Keep the imputed values within the "
                "range of the observed ones, as predictive mean matching does, or use poly()."
            )


def _affine(ours: Predictor, theirs: Predictor, records: Records) -> tuple[Floats, Floats]:
    """The matrix and the shift that turn their centred terms into ours."""
    x, z = (p.inputs(records, np.zeros(records.n_rows, dtype=bool))[f"{p.name}_x"] for p in (ours, theirs))
    mixing, centred = np.eye(len(x)), z - z.mean(axis=1, keepdims=True)
    spread = centred.std(axis=1)
    if (mixed := np.ptp(x - z, axis=1) > 1e-10 * spread).any():
        standard = np.linalg.lstsq(centred.T / spread, x[mixed].T)[0].T
        mixing[mixed] = np.where(np.abs(standard) > 1e-9 * spread[mixed, None], standard / spread, 0.0)
    return mixing, x.mean(axis=1) - mixing @ z.mean(axis=1)
