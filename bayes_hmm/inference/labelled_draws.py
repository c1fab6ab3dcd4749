"""Draws as labelled arrays, with the states in their canonical order."""

import json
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


def canonical_order(
    bound: BoundParts, posterior: xr.Dataset, symmetry: Symmetry, order_by: str | None
) -> tuple[Ints, str]:
    """The symmetry that puts the states in order, and the rule in words.

    By default the key is the first emission's location, or the next parameter that differs between states.
    """
    medians = posterior.median((CHAIN, DRAW), skipna=False)
    keys = {str(name): array.values for name, array in medians.items() if array.dims == (STATE,)}
    located: dict[str, Floats] = {}
    for stream in bound.streams:
        names = {
            key: p.base.name for key, p in stream.predictors.items() if p.base.name in medians and STATE in p.base.dims
        }
        if names:
            key, value = stream.family.location({key: medians[name].values for key, name in names.items()})
            located[f"{stream.name}_{key}"] = value
    keys = located | {name: key for name, key in keys.items() if name not in located}
    if order_by is None:
        order_by = next((name for name in (*located, "dwell_mean", *keys) if name in keys), None)
    if order_by is None or symmetry.is_trivial:
        return np.arange(len(bound.states)), "as the model defines them"
    name = order_by.removeprefix("-")
    falling = name != order_by
    return symmetry.ordering(-keys[name] if falling else keys[name]), f"by {'falling' if falling else 'rising'} {name}"


def check_order_by(bound: BoundParts, order_by: str | None) -> None:
    located = [f"{stream.name}_{key}" for stream in bound.streams for key in ("p", "mu")]
    names = [p.label for p in bound.free if p.dims[:1] == (STATE,) and (len(p.dims) == 1 or p.label in located)]
    names += [] if bound.dynamics.varies else ["dwell_mean"]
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
