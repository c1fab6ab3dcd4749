"""Joining the fits of one model to several imputations."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayes_hmm.arguments import checked, list_of, naming
from bayes_hmm.arrays import CHAIN, DRAW
from bayes_hmm.binding.imputations import converted, in_turn, require_same_design
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.fit import Fit
from bayes_hmm.fit.pooled import IMPUTATION, POOLED, interleaved
from bayes_hmm.inference.constraint import is_ordered
from bayes_hmm.inference.labelled_draws import permuted_groups, posterior_dataset
from bayes_hmm.relabel import align
from bayes_hmm.results.labelling import mean_smoothed
from bayes_hmm.saving.encoding import fingerprint

_DRAWS_TO_ALIGN = 50


@checked(fits=list_of("a list of at least two fits", lambda fit: isinstance(fit, Fit), least=2))
def pool(fits: Sequence[Fit]) -> Fit:
    """Join the posteriors of one model, fitted to several imputations of one data set.

    The states of each fit are labelled like those of the first, and each fit gives the same number of draws. Intervals
    then include the uncertainty about the missing values.

    Parameters
    ----------
    fits : list of Fit
        The results of a model's `fit`, one for each imputation. Their data must have the same rows in the same order.

    Returns
    -------
    Fit
        It has the chains of all fits, and its attribute `imputations` holds the fits with their states aligned. R-hat
        and the effective sample sizes are those of the worst imputation.

    Raises
    ------
    DataError
        If the imputations differ in their categories, or in the range of a spline's covariate.

    Notes
    -----
    Values named `_typical`, and the coefficients of `poly()`, are converted to refer to the first imputation.

    With `ordered=True` the constraint labels the states, and the fits are not aligned.

    Results for the fitted data, such as `smooth` and `time_budget`, use each draw's own imputation. Checks, scores and
    `viterbi` need one data set, so call them on the fits in `imputations`.
    """
    fits = list(fits)
    for number, fit in enumerate(fits):
        with naming(f"fits[{number}]"):
            _require_poolable(fit, fits[0])
    shape = np.min([fit._all_draws.shape for fit in fits], axis=0)
    first, *others = (_cut(fit, *shape) for fit in fits)
    if is_ordered(first.model):
        return joined([first, *others])
    reference = mean_smoothed(first._draws(_DRAWS_TO_ALIGN), first._data())
    aligned = [first]
    for fit in others:
        order = align(mean_smoothed(fit._draws(_DRAWS_TO_ALIGN), fit._data()), reference, fit.symmetry)
        groups = permuted_groups(fit._groups, order, fit._bound.state_dims)
        groups["relabelling"] = groups["relabelling"].assign_attrs(order="like those of the first imputation")
        aligned.append(fit._with_groups(groups))
    return joined(aligned)


def _require_poolable(fit: Fit, first: Fit) -> None:
    if not isinstance(fit._bound, BoundParts) or fit.method != "posterior" or type(fit) not in POOLED:
        raise ValueError("pool needs the result of the fit() of an HMM, an HSMM or a CTHMM, for each imputation.")
    if fit.model is not first.model and fingerprint(fit.model) != fingerprint(first.model):
        raise ValueError("its model is not the first fit's. Fit one model to every imputation.")
    require_same_design(fit._data(), first._data())


def _cut(fit: Fit, chains: int, draws: int) -> Fit:
    """The fit with so many chains, and so many evenly spaced draws in each."""
    if fit._all_draws.shape == (chains, draws):
        return fit
    kept = {CHAIN: np.arange(chains), DRAW: np.arange(draws) * fit._all_draws.shape[1] // draws}
    labels = {CHAIN: np.arange(chains), DRAW: np.arange(draws)}
    cut = {name: group.isel(kept).assign_coords(labels) for name, group in fit._groups.items() if DRAW in group.dims}
    return fit._with_groups(fit._groups | cut)


def joined(fits: Sequence[Fit]) -> Fit:
    """One fit from those of the imputations, which have one shape and one labelling."""
    first, bound, parts = fits[0], fits[0]._bound_parts, []
    for number, fit in enumerate(fits):
        with naming(f"fits[{number}]"):
            parts.append(converted(fit._all_draws.values, fit._bound_parts, fit._data(), bound))
    values = {name: np.concatenate(np.stack([part[name] for part in parts], axis=1)) for name in bound.variables}
    statistics = [fit._groups["sample_stats"] for fit in fits]
    common = [name for name in statistics[0] if all(name in other for other in statistics)]
    numbers = xr.zeros_like(first.posterior[CHAIN] + first.posterior[DRAW])
    groups = {
        "posterior": posterior_dataset(bound, values),
        "sample_stats": interleaved(
            [own[common].assign({IMPUTATION: numbers + i}) for i, own in enumerate(statistics)]
        ),
        "relabelling": interleaved([fit._groups["relabelling"] for fit in fits]),
    }
    pooled = POOLED[type(first)](first.model, bound, None, groups, "posterior")
    pooled._fitted = in_turn([fit._data().records for fit in fits], bound)
    pooled.imputations, pooled._join = tuple(fits), joined
    return pooled
