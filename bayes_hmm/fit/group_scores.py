"""Scores that leave out whole groups, with their effects integrated out."""

from collections.abc import Callable, Hashable
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from bayes_hmm.arrays import SEQUENCE, Bools, Floats, Ints
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.data.labels import factorize
from bayes_hmm.errors import DataError
from bayes_hmm.inference.multilevel.integrals import UnitIntegrals
from bayes_hmm.inference.target import Target
from bayes_hmm.parameters.predictors import identifier
from bayes_hmm.results import scores, states
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.groups import naming_columns
from bayes_hmm.running import each

SCORED_DRAWS = 1000


def groups_of_sequences(bound: BoundParts, observed: Observed, by: Hashable) -> tuple[Ints, pd.Index]:
    """Each sequence's group, and the groups' labels, named for a dimension. Nested ones are told apart."""
    records = observed.records
    if observed.weights is not None:
        raise DataError("Whole groups cannot be left out where sequences have weights. Use loo('sequence').")
    if by == SEQUENCE:
        return np.arange(len(records.lengths)), records.sequences.rename(SEQUENCE)
    columns = [name for name in bound.reader.columns(records) if name in (*bound.reader.ids, *bound.reader.covariates)]
    if by not in columns:
        raise ValueError(f"by must be 'sequence', or a sequence or formula column of the model, {columns}, not {by!r}.")
    nested = naming_columns(bound, by) if any(by in layer.grouping for layer in bound.layers) else [by]
    codes, labels = factorize(records.column(by), ids=True)
    for name in reversed(nested[:-1]):
        outer, names = factorize(records.column(name), ids=True)
        whole = (outer >= 0) & (codes >= 0)
        pairs, places = np.unique((outer * len(labels) + codes)[whole], return_inverse=True)
        codes, joined = np.full(len(codes), -1), zip(*np.divmod(pairs, len(labels)), strict=True)
        codes[whole], labels = places, pd.Index([f"{names[a]}:{labels[b]}" for a, b in joined])
    codes = records.arrange(np.where(codes < 0, np.nan, codes), np.nan)
    low, high = (extreme.reduceat(codes, records.starts) for extreme in (np.fmin, np.fmax))
    for mixed in np.flatnonzero(low != high)[:1]:
        raise DataError(
            f"Sequence {records.sequences[mixed]} does not have one value of {by!r}, so it cannot be left out with a "
            "group. Each sequence must lie within one."
        )
    return low.astype(np.int64), labels.rename(identifier(by))


def _summed(terms: Floats, group: Ints) -> Floats:
    """(..., sequences) to (..., groups)."""
    order = np.argsort(group, kind="stable")
    return np.add.reduceat(terms[..., order], np.flatnonzero(np.diff(group[order], prepend=-1)), axis=-1)


def _integrated(draws: Draws, observed: Observed, group: Ints) -> tuple[Floats, Floats]:
    """Each group's log-likelihood (chain, draw, group), with the effects of the levels that are only its own integrated
    out. The two estimates are those of `UnitIntegrals`.
    """
    bound, local = draws.bound, dict[Any, Bools]()
    assert isinstance(bound, BoundParts)
    for layer, (sequence, level) in Target(bound, observed).memberships.items():
        spans = np.bincount(np.unique(level * len(group) + group[sequence]) // len(group), minlength=layer.n_levels)
        local |= {layer: spans == 1} if (spans == 1).any() else {}
    if local:
        fresh, with_own = UnitIntegrals(draws, observed, local).log_likelihoods()
    else:
        fresh = with_own = states.log_likelihood(draws, observed).values
    return _summed(fresh, group), _summed(with_own, group)


def _log_mean(terms: Floats) -> Floats:
    return logsumexp(terms, axis=(0, 1)) - np.log(terms[..., 0].size)  # type: ignore[no-any-return]


def loo(draws: Draws, observed: Observed, group: Ints, labels: pd.Index) -> Any:
    if len(labels) < 2:
        raise ValueError(f"There is one {labels.name}, so none can be left out. Use by='row'.")
    fresh, with_own = _integrated(draws, observed, group)
    terms = states.by_draw(with_own, draws, "log_likelihood", **{str(labels.name): labels})
    result = scores.reweighed(terms, np.ones(len(labels)))
    result.p, result.se = float(_log_mean(fresh).sum()) - result.elpd, scores.sum_error(result.elpd_i.values)
    return result


def kfold(
    draws: Draws,
    observed: Observed,
    group: Ints,
    labels: pd.Index,
    folds: Ints,
    held_out: Callable[[Bools], xr.DataArray],
) -> Any:
    """`held_out` fits without some rows of the frame, and gives the log-likelihoods of their sequences."""
    from arviz_stats.utils import ELPDDataLOOKFold  # slow to import

    records, elpd, n_draws = observed.records, np.zeros(len(labels)), 0
    fold_of_row = folds[group[records.sequence_of_row]][records.positions]
    numbers = range(folds.max() + 1)
    for fold, terms in enumerate(each(lambda fold: held_out(fold_of_row == fold), numbers, "Folds", threads=False)):
        own = group[records.sequences.get_indexer(terms.indexes[SEQUENCE])]
        elpd[folds == fold], n_draws = _log_mean(_summed(terms.values, own)), terms[..., 0].size
    pointwise = xr.DataArray(elpd, [labels], name="elpd_kfold")
    p = -pointwise + _log_mean(_integrated(draws, observed, group)[0])
    return ELPDDataLOOKFold(
        elpd=float(elpd.sum()), se=scores.sum_error(elpd), p=float(p.sum()), n_samples=n_draws, n_data_points=len(elpd),
        scale="log", warning=False, good_k=cast(float, None), elpd_i=pointwise, n_folds=len(numbers),
        p_kfold_i=p,
    )  # fmt: skip
