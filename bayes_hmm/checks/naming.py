"""Findings about the order of the states: names that the draws contradict, and what a constraint has cost."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arrays import CHAIN, DRAW, STATE, Floats, Ints
from bayes_hmm.checks.diagnosis import Finding
from bayes_hmm.relabel import Symmetry

_OFTEN, _SELDOM = 0.05, 0.01
_WIDER = 1.2


def ambiguous_names(
    states: pd.Index, keys: Mapping[str, Floats], order_by: str, symmetry: Symmetry, chosen: bool, constraint: str
) -> Iterator[Finding]:
    """`keys` (draws, states) are what could order the states, and `order_by` is the one that did.

    It is a problem only if the user has `chosen` the names or their order. `constraint` says how to impose the order.
    """
    name = order_by.removeprefix("-")
    share, first, second = _most_reversed(keys[name] if name == order_by else -keys[name], symmetry)
    if share < _OFTEN:
        return
    usual, other = ("lower", "higher") if name == order_by else ("higher", "lower")
    clear = {option: reversed_ for option, reversed_ in _alternatives(keys, symmetry) if reversed_ < _SELDOM}
    remedy = "No single parameter puts all states in a clear order, so describe each by several."
    if clear:
        best = min(clear, key=clear.__getitem__)
        remedy = f"They differ clearly in {best.removeprefix('-')}: use order_by={best!r}, with names to match."
    yield Finding(
        "ambiguous_names",
        f"State {states[first]} is named for having a {usual} {name} than state {states[second]}, but it has the "
        f"{other} one in {share:.0%} of the draws. The estimates are sound, but {name} does not tell these states "
        "apart, and other data could swap their names.",
        f"{remedy} If the order of {name} is what defines the states, {constraint}.",
        problem=chosen,
    )


def _most_reversed(keys: Floats, symmetry: Symmetry) -> tuple[float, int, int]:
    """Of the pairs of states that sorting a draw would exchange, the one that is most often in the wrong order."""
    orders = np.unique(symmetry.ordering(keys), axis=0)
    if not symmetry.cosets[1:]:
        pairs = {(k, j) for members in symmetry.classes for k in members for j in members if k < j}
    else:  # only the first state that moves is sure to be out of order
        firsts = (orders != np.arange(symmetry.n_states)).argmax(axis=1)
        pairs = {(int(k), int(order[k])) for k, order in zip(firsts, orders, strict=True)}
    return max(((float((keys[:, k] > keys[:, j]).mean()), k, j) for k, j in pairs), default=(0.0, 0, 0))


def _alternatives(keys: Mapping[str, Floats], symmetry: Symmetry) -> Iterator[tuple[str, float]]:
    """Each value of `order_by` that has no ties, with how often the draws would contradict it."""
    for name, own in keys.items():
        centre = np.median(own, axis=0)
        if len(np.unique(finite := centre[np.isfinite(centre)])) == len(finite) > 1:
            order = symmetry.ordering(centre)
            keeps_names = (symmetry.ordering(-centre) == np.arange(len(order))).all()
            yield f"-{name}" if keeps_names else name, _most_reversed(own[:, order], symmetry)[0]


def cost_of_constraint(constrained: xr.Dataset, free: xr.Dataset, sortings: Ints, name: str) -> Finding:
    """`free` has the same draws as Stephens' method labels them, and `sortings` lead from those to `constrained`."""
    share = (sortings != np.arange(sortings.shape[-1])).any(axis=-1).mean()
    message = f"Every draw is sorted by {name}, as ordered=True asks."
    if not share:
        return Finding("ordering_constraint", f"{message} That changed no draw.", "It has cost nothing.", problem=False)
    how_many = f"{share:.0%}" if share >= 0.01 else "under 1%"
    message += f" In {how_many} of the draws, that labels the states otherwise than Stephens' method."
    ratios = _spreads(constrained) / _spreads(free)
    if not ratios.max() > _WIDER:
        advice = f"No state's parameter is much less certain for it, but the states are pushed apart in {name}."
        return Finding("ordering_constraint", message, advice, problem=False)
    return Finding(
        "ordering_constraint",
        f"{message} This mixes the states' other parameters: the standard deviation of {ratios.idxmax()} is "
        f"{ratios.max():.1f} times what it is without the constraint.",
        f"Keep it only if the order of {name} is what defines the states. fit.relabel().draws has the unmixed draws.",
        problem=False,
    )


def _spreads(posterior: xr.Dataset) -> pd.Series:
    """The standard deviation of each number that belongs to one state and is not fixed. A dwell time may have none."""
    spreads = {
        f"{name}[{state}]": spread
        for name, draws in posterior.items()
        if draws.dims == (CHAIN, DRAW, STATE) and name != "dwell_mean"
        for state, spread in zip(posterior[STATE].values, draws.values.std(axis=(0, 1)), strict=True)
        if spread > 1e-12 * np.abs(np.nan_to_num(draws.values)).max()
    }
    return pd.Series(spreads, dtype=float)
