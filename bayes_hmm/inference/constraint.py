"""The ordering constraint of a model with `ordered=True`.

If the states are interchangeable, the constrained prior is the free one with each draw sorted, and so is the
posterior. No sampler needs to know of the constraint, and the marginal likelihood does not change.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayes_hmm.arrays import MODE, Ints
from bayes_hmm.binding.base import BoundModel
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.inference.labelled_draws import order_key, order_rule, posterior_dataset
from bayes_hmm.inference.target import Target
from bayes_hmm.relabel import invert, permute

SORTING = "sorting"
"""In a constrained fit's `relabelling`: the label by Stephens' method that became each state."""


def is_ordered(model: Any) -> bool:
    """A user's own PyMC model is not, even if it has a variable called `ordered`."""
    return hasattr(model, "fit_class") and bool(model.ordered) and len(model._state_names) > 1


def require_interchangeable(model: Any, target: Target) -> None:
    """Refuse a constraint that sorting the draws would not impose."""
    if not is_ordered(model):
        return
    x = target.start({}) + np.random.default_rng(0).normal(size=target.size) * target.steps
    name, keys = order_key(
        target.bound, posterior_dataset(target.bound, target.constrain(x[None, None])), model.order_by
    )
    states = np.flatnonzero(np.isfinite(keys[0, 0])).tolist()
    if len(np.unique(keys[0, 0, states])) < max(len(states), 2):
        shared = f"{name.removeprefix('-')} does not" if name else "this model has none"
        raise ValueError(f"ordered=True needs an order_by that differs between all states, and {shared}.")
    if not any({*states} <= {*members} for members in target.symmetry(x).classes):
        raise ValueError(
            f"ordered=True needs the states {target.bound.states[states].tolist()} to be interchangeable, but the "
            "model tells them apart: by priors, allowed, known, fixed values, initial or formulas that differ between "
            "them. Leave ordered out, or describe these states alike."
        )


def sorting(model: Any, bound: BoundParts, posterior: xr.Dataset) -> Ints:
    """The permutations (chain, draw, state) that sort the draws. A state that lacks the parameter stays in place."""
    keys = order_key(bound, posterior, model.order_by)[1]
    states = np.flatnonzero(np.isfinite(keys).any(axis=(0, 1)))
    permutations = np.broadcast_to(np.arange(keys.shape[-1]), keys.shape).copy()
    permutations[..., states] = states[np.argsort(keys[..., states], axis=-1, kind="stable")]
    return permutations


def require_in_order(model: Any, bound: BoundParts, posterior: xr.Dataset, what: str, remedy: str) -> None:
    if is_ordered(model) and (sorting(model, bound, posterior) != np.arange(len(bound.states))).any():
        rule = order_rule(order_key(bound, posterior, model.order_by)[0])
        raise ValueError(f"{what} would break ordered=True, which sorts the states {rule}. {remedy}")


def constrained(model: Any, bound: BoundModel, groups: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """A fit's groups with every draw sorted, if the model asks for that."""
    if not is_ordered(model):
        return dict(groups)
    assert isinstance(bound, BoundParts)
    permutations = sorting(model, bound, groups["posterior"])
    own = {"posterior": permute(groups["posterior"], permutations)}
    if "relabelling" in groups:
        record = groups["relabelling"]
        rule = order_rule(order_key(bound, groups["posterior"], model.order_by)[0])
        moved = permute(record, permutations).assign({SORTING: (record["permutation"].dims, permutations)})
        own["relabelling"] = moved.assign_attrs(order=f"{rule} in every draw")
    if "mode_posterior" in groups:
        runs = [
            constrained(model, bound, {name: groups[f"mode_{name}"].isel({MODE: mode}) for name in own})
            for mode in range(groups["mode_posterior"].sizes[MODE])
        ]
        own |= {f"mode_{name}": xr.concat([run[name] for run in runs], MODE) for name in own}
    if "open_ends" in groups:  # an end is open for a state if it is so for any state that became it
        orders = np.unique(permutations.reshape(-1, len(bound.states)), axis=0)
        own["open_ends"] = xr.concat([permute(groups["open_ends"], order) for order in orders], "order").any("order")
    return {**groups, **own}


def unconstrained(groups: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """The `posterior` and any `relabelling` of a fit, as they were before a constraint sorted them."""
    own = {name: groups[name] for name in ("posterior", "relabelling") if name in groups}
    if SORTING not in own.get("relabelling", ()):
        return own
    back = invert(own["relabelling"][SORTING].values)
    return {name: permute(group, back) for name, group in own.items()}
