"""Applying, inverting and composing permutations of state labels.

Throughout, ``permutations[..., k]`` is the original label that becomes ``k``.
"""

import json
from collections.abc import Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayes_hmm.arguments import Rule, array_of, checked, instance, is_count, is_label, list_of
from bayes_hmm.arrays import CHAIN, DRAW, ENTRIES, STATE_DIMS, Array, Ints

PERMUTATIONS = array_of("an integer array (..., state)", "iu")
DIMS = instance("the name of a dimension", str) | list_of("a list of such names", is_label)
_AXIS = Rule("the number of an axis", lambda axis: is_count(axis, -64))


def as_permutations(permutations: ArrayLike) -> Ints:
    """The argument as an integer array, checked to hold permutations along its last axis."""
    if isinstance(permutations, xr.DataArray):
        permutations = permutations.transpose(CHAIN, DRAW, ..., missing_dims="ignore")
    array = np.asarray(permutations)
    if array.ndim == 0 or array.dtype.kind not in "iu":
        raise ValueError(
            f"Permutations must be an integer array (..., state), not {array.dtype} of shape {array.shape}."
        )
    if (np.sort(array, axis=-1) != np.arange(array.shape[-1])).any():
        raise ValueError(f"Each permutation must hold every label from 0 to {array.shape[-1] - 1} once.")
    return array.astype(np.int64, copy=False)


@checked(permutations=PERMUTATIONS)
def invert(permutations: ArrayLike) -> Ints:
    """Give the permutations that undo these.

    Parameters
    ----------
    permutations : integers (..., state)
        Entry k is the original label that becomes k.

    Returns
    -------
    numpy.ndarray
        Integers of the same shape. Entry j is the new label of the original j.
    """
    return np.argsort(as_permutations(permutations), axis=-1)


@checked(first=PERMUTATIONS, then=PERMUTATIONS)
def compose(first: ArrayLike, then: ArrayLike) -> Ints:
    """Join two relabellings into one.

    Parameters
    ----------
    first, then : integers (..., state)
        The permutations, in the order in which they are applied. Their leading axes broadcast.

    Returns
    -------
    numpy.ndarray
        Integers (..., state) that relabel by `first` and after that by `then`.
    """
    first, then = np.broadcast_arrays(as_permutations(first), as_permutations(then))
    return np.take_along_axis(first, then, axis=-1)


@checked(
    values=array_of("an array", "biufcmMOSU"),
    permutations=PERMUTATIONS,
    axes=_AXIS | list_of("a list of such numbers", _AXIS.holds, least=0),
)
def permute_array(values: ArrayLike, permutations: ArrayLike, axes: int | Sequence[int]) -> Array:
    """Reorder the states in an array of draws.

    Parameters
    ----------
    values : array
        The draws.
    permutations : integers (state), (draw, state) or (chain, draw, state)
        Entry k is the original label that becomes k. `values` must start with the same leading axes.
    axes : int or list of int
        The axes of `values` that run over states, counting the leading axes too.

    Returns
    -------
    numpy.ndarray
        The relabelled values, in the same shape.
    """
    values, permutations = np.asarray(values), as_permutations(permutations)
    *leading, n_states = permutations.shape
    if list(values.shape[: len(leading)]) != leading:
        raise ValueError(
            f"Permutations of shape {permutations.shape} need values that lead with {tuple(leading)}, "
            f"not of shape {values.shape}."
        )
    for axis in np.lib.array_utils.normalize_axis_tuple(axes, values.ndim):
        if axis < len(leading) or values.shape[axis] != n_states:
            raise ValueError(f"Axis {axis} of shape {values.shape} is not an axis of {n_states} states.")
        shape = leading + [1] * (values.ndim - len(leading))
        shape[axis] = n_states
        values = np.take_along_axis(values, permutations.reshape(shape), axis)
    return values


def permute_entries(values: Array, permutations: Array, entries: Sequence[Sequence[int]], axes: Sequence[int]) -> Array:
    """As `permute_array`, along axes whose entries each have the number of a parameter, and then some states."""
    place = {tuple(entry): at for at, entry in enumerate(entries)}
    orders, inverse = np.unique(permutations.reshape(-1, permutations.shape[-1]), axis=0, return_inverse=True)
    images = np.array([[place.get((kind, *order[states]), -1) for kind, *states in entries] for order in orders])
    if (images < 0).any():
        raise ValueError("The permutation exchanges effects that are correlated with effects that are not.")
    return permute_array(values, images[inverse].reshape(*permutations.shape[:-1], -1), axes)


def as_labels(labels: ArrayLike, n_states: int) -> Array:
    """The argument as an integer array, checked to hold labels from 0 to ``n_states - 1``."""
    labels = np.asarray(labels)
    if labels.dtype.kind not in "biuf" or labels.size == 0:
        raise ValueError(f"Labels must be whole numbers, not {labels.dtype} of shape {labels.shape}.")
    low, high = labels.min(), labels.max()
    if not 0 <= low <= high < n_states or (labels.dtype.kind == "f" and (labels % 1).any()):
        raise ValueError(
            f"Labels must be whole numbers from 0 to {n_states - 1}, but run from {low} to {high}. "
            "If they count from 1, subtract it, or give relabel_draws first_label=1."
        )
    return labels if labels.dtype.kind == "i" else labels.astype(np.min_scalar_type(-n_states))


@checked(labels=array_of("an array of whole numbers", "biuf"), permutations=PERMUTATIONS)
def permute_labels(labels: ArrayLike, permutations: ArrayLike) -> Array:
    """Rename sampled states, so that they match draws that were permuted.

    Parameters
    ----------
    labels : array of whole numbers
        States from 0, with the leading axes of `permutations`.
    permutations : integers (..., state)
        Entry k is the original label that becomes k.

    Returns
    -------
    numpy.ndarray
        The new labels, in the same shape.
    """
    labels, new_label = np.asarray(labels), invert(permutations)
    *leading, n_states = new_label.shape
    if list(labels.shape[: len(leading)]) != leading:
        raise ValueError(f"Labels must lead with the shape {tuple(leading)}, not be {labels.shape}.")
    rows = as_labels(labels, n_states).reshape(*leading, -1)
    return np.take_along_axis(new_label.astype(labels.dtype), rows, axis=-1).reshape(labels.shape)


@checked(dataset=instance("an xarray Dataset", xr.Dataset), permutations=PERMUTATIONS, dims=DIMS)
def permute(dataset: xr.Dataset, permutations: ArrayLike, dims: Sequence[str] = STATE_DIMS) -> xr.Dataset:
    """Reorder the states in every variable of a Dataset of draws.

    Parameters
    ----------
    dataset : xarray.Dataset
        The draws.
    permutations : integers (chain, draw, state), or (state) for all draws
        Entry k is the original label that becomes k.
    dims : str or list of str, default ("state", "from_state", "to_state")
        The names of the dimensions that run over states.

    Returns
    -------
    xarray.Dataset
        The relabelled draws. The coordinates stay in place.
    """
    permutations = as_permutations(permutations)
    leading = () if permutations.ndim == 1 else (CHAIN, DRAW)
    sizes = {dim: dataset.sizes.get(dim, 0) for dim in leading}
    if tuple(sizes.values()) != permutations.shape[:-1]:
        raise ValueError(
            f"Permutations must be (chain, draw, state) or (state,): shape {permutations.shape} "
            f"does not fit draws of sizes {dict(dataset.sizes)}."
        )
    state_dims = {dims} if isinstance(dims, str) else set(dims)
    relabelled = {}
    for name, array in dataset.data_vars.items():
        listed = [dim for dim in array.dims if dim in array.coords and ENTRIES in array[dim].attrs]
        if state_dims.isdisjoint(array.dims) and not listed:
            continue
        variable = array.variable
        if variable.dims[: len(leading)] != leading:
            variable = variable.set_dims(sizes | dict(variable.sizes))
        axes = [axis for axis, dim in enumerate(variable.dims) if dim in state_dims]
        try:
            values = permute_array(variable.values, permutations, axes)
            for dim in listed:
                entries = json.loads(array[dim].attrs[ENTRIES])
                values = permute_entries(values, permutations, entries, [variable.dims.index(dim)])
            relabelled[name] = variable.copy(data=values)
        except ValueError as error:
            raise ValueError(f"Cannot relabel {name!r} with dimensions {array.dims}. {error}") from None
    return dataset.assign(relabelled)
