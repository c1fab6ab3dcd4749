"""Draws as labelled arrays, with the states in their canonical order."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np
import xarray as xr

from bayes_hmm.arrays import CHAIN, DRAW, ENTRIES, STATE, Floats, Ints
from bayes_hmm.binding.base import Values
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.relabel import Symmetry, permute


def posterior_dataset(bound: BoundParts, values: Values) -> xr.Dataset:
    """Parameters (chain, draw, ...) and what is derived from them."""
    values = {
        p.name: _unwrapped(values[p.name]) if p.prior.family == "VonMises" else values[p.name] for p in bound.free
    }
    variables = {p.name: (p.dims, values[p.name]) for p in bound.free} | bound.derived(values)
    arrays = {name: ((CHAIN, DRAW, *dims), array) for name, (dims, array) in variables.items()}
    chains, draws = next((array.shape[:2] for _, array in variables.values()), (1, 1))
    used = {STATE, *(dim for dims, _ in variables.values() for dim in dims)}
    coords = {dim: labels for dim, labels in bound.coords.items() if dim in used}
    notes = {dim: {ENTRIES: json.dumps(p.entries)} for p in bound.free if p.entries for dim in p.dims}
    labels = {dim: (dim, list(values), notes[dim]) if dim in notes else list(values) for dim, values in coords.items()}
    return xr.Dataset(arrays, {CHAIN: np.arange(chains), DRAW: np.arange(draws)} | labels)


def _unwrapped(angles: Floats) -> Floats:
    """Angles within half a turn of their circular mean, so that draws on both sides of pi stay together."""
    centre = np.angle(np.exp(1j * angles).mean(axis=(0, 1)))
    return centre + (angles - centre + np.pi) % (2 * np.pi) - np.pi  # type: ignore[no-any-return]


def order_keys(bound: BoundParts, posterior: xr.Dataset) -> dict[str, Floats]:
    """All that can order the states, as (chain, draw, state). The emissions' locations come first."""
    shape = posterior.sizes[CHAIN], posterior.sizes[DRAW], len(bound.states)
    keys = {str(name): array.values for name, array in posterior.items() if array.dims == (CHAIN, DRAW, STATE)}
    located: dict[str, Floats] = {}
    for stream in bound.streams:
        bases = {key: p.base for key, p in stream.predictors.items()}
        own = {key: posterior[p.name].values for key, p in bases.items() if p.name in posterior and STATE in p.dims}
        if own:
            key, value = stream.family.location({key: v.reshape(-1, *v.shape[3:]) for key, v in own.items()})
            located[f"{stream.name}_{key}"] = value.reshape(shape)
    keys |= located
    return {name: keys[name] for name in (*located, "dwell_mean", *keys) if name in keys}


def order_key(bound: BoundParts, posterior: xr.Dataset, order_by: str | None) -> tuple[str, Floats]:
    """`order_by` or its default, and the numbers (chain, draw, state) that rise in its order.

    The default is the first emission's location, or the next parameter that differs between states. If there is none,
    the name is empty and the numbers are NaN.
    """
    keys = order_keys(bound, posterior)
    if not (order_by := order_by or next(iter(keys), "")):
        return "", np.full((posterior.sizes[CHAIN], posterior.sizes[DRAW], len(bound.states)), np.nan)
    return order_by, -keys[order_by[1:]] if order_by.startswith("-") else keys[order_by]


def order_rule(order_by: str) -> str:
    return f"by falling {order_by[1:]}" if order_by.startswith("-") else f"by rising {order_by}"


def order_of_rule(rule: str) -> str | None:
    """The `order_by` that a fit's rule in words stands for, if any."""
    found = re.fullmatch(r"by (rising|falling) (.+?)( in every draw)?", rule)
    return found and "-" * (found[1] == "falling") + found[2]


def canonical_order(
    bound: BoundParts, posterior: xr.Dataset, symmetry: Symmetry, order_by: str | None
) -> tuple[Ints, str]:
    """The symmetry that puts the states' posterior medians in order, and the rule in words."""
    if not symmetry.is_trivial:
        order_by, keys = order_key(bound, posterior.median((CHAIN, DRAW), skipna=False, keepdims=True), order_by)
        if order_by:
            return symmetry.ordering(keys[0, 0]), order_rule(order_by)
    return np.arange(len(bound.states)), "as the model defines them"


def orderings(bound: BoundParts) -> list[str]:
    """The parameters that `order_by` takes."""
    located = [f"{stream.name}_{key}" for stream in bound.streams for key in ("p", "mu")]
    names = [p.label for p in bound.free if p.dims[:1] == (STATE,) and (len(p.dims) == 1 or p.label in located)]
    return names + ([] if bound.dynamics.varies else ["dwell_mean"])


def check_order_by(bound: BoundParts, order_by: str | None) -> None:
    names = orderings(bound)
    if order_by is not None and not (isinstance(order_by, str) and order_by.removeprefix("-") in names):
        raise ValueError(f"order_by must be one of {names}, with a leading '-' for falling order, not {order_by!r}.")


def relabelling_group(permutations: Ints, posterior: xr.Dataset, symmetry: Symmetry, rule: str) -> xr.Dataset:
    """The permutations (chain, draw, state) that led from the raw draws to the posterior, and their group."""
    coords = {dim: posterior[dim] for dim in (CHAIN, DRAW, STATE)}
    attrs = {"symmetry": json.dumps(asdict(symmetry)), "order": rule}
    return xr.Dataset({"permutation": ((CHAIN, DRAW, STATE), permutations)}, coords, attrs)


def permuted_groups(groups: Mapping[str, xr.Dataset], permutations: Ints, dims: Sequence[str]) -> dict[str, xr.Dataset]:
    """A fit's groups under further permutations. The whole runs at modes follow only one common to all draws."""
    of_all_draws = ("modes", "open_ends") if "mode_posterior" in groups else ("open_ends",)
    kept = {
        name: group
        for name, group in groups.items()
        if permutations.ndim == 1 or not (name.startswith("mode_") or name in of_all_draws)
    }
    moved = [name for name in kept if name.removeprefix("mode_") in ("posterior", "relabelling", "open_ends")]
    return kept | {name: permute(kept[name], permutations, dims).assign_attrs(kept[name].attrs) for name in moved}
