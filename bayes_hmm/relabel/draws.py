"""Draws from any source, seen as the plain arrays that the relabelling methods take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayes_hmm.arrays import CHAIN, DRAW, STATE, Array, Ints
from bayes_hmm.relabel.permutations import permute, permute_labels

type AnyDraws = xr.DataTree | xr.Dataset | xr.DataArray | Array


def densest_draw(groups: Mapping[str, xr.Dataset]) -> int:
    """The draw of highest log density, counted through the chains in turn, or the first if none is recorded."""
    statistics = groups.get("sample_stats", xr.Dataset())
    for name in ("lp", "logp"):
        if name in statistics:
            return int(np.nanargmax(statistics[name].transpose(CHAIN, DRAW).values))
    return 0


def in_order_of[T](posterior: xr.Dataset, array: T, dims: Sequence[str]) -> T | xr.DataArray:
    """A labelled array lined up with the posterior along `dims`. One without labels stays as it is."""
    if not isinstance(array, xr.DataArray):
        return array
    wanted = {dim: posterior.indexes[dim] for dim in dims if dim in array.indexes and dim in posterior.indexes}
    wanted = {dim: labels for dim, labels in wanted.items() if not labels.equals(array.indexes[dim])}
    for dim, labels in wanted.items():
        if set(labels) != set(array.indexes[dim]):
            raise ValueError(f"The array's {dim!r} labels are not those of the draws. Select the same ones in both.")
    return array.sel(wanted)


@dataclass(frozen=True)
class DrawSource:
    """A tree, a dataset, a labelled array or a bare array (draw, state, ...), and its state dimensions."""

    source: AnyDraws
    dims: tuple[str, ...]

    @cached_property
    def posterior(self) -> xr.Dataset:
        source = self.source
        if isinstance(source, xr.DataTree):
            if "posterior" not in source.children:
                raise ValueError(f"The tree needs a 'posterior' group; it has {list(source.children)}.")
            source = source["posterior"].to_dataset()
        elif isinstance(source, np.ndarray):
            if source.ndim < 2:
                raise ValueError(f"Bare draws must have shape (draw, state, ...), not {source.shape}.")
            further = [f"axis_{axis}" for axis in range(2, source.ndim)]
            source = xr.DataArray(source[None], dims=[CHAIN, DRAW, self.dims[0], *further])
        if isinstance(source, xr.DataArray):
            source = source.to_dataset(name=source.name or "value")
        if not (source.sizes.get(CHAIN) and source.sizes.get(DRAW)):
            raise ValueError(f"Draws need 'chain' and 'draw' dimensions; these have {dict(source.sizes)}.")
        return source

    @cached_property
    def groups(self) -> dict[str, xr.Dataset]:
        """The posterior, then every other group that holds one value for each of its draws."""
        groups = {"posterior": self.posterior}
        if isinstance(self.source, xr.DataTree):
            for name, node in self.source.children.items():
                other_draws = "warmup" in name or ("prior" in name and name != "log_prior")
                if {CHAIN, DRAW} <= set(node.dims) and not other_draws:
                    groups.setdefault(name, node.to_dataset())
        return groups

    @property
    def shape(self) -> tuple[int, int]:
        return self.posterior.sizes[CHAIN], self.posterior.sizes[DRAW]

    @cached_property
    def n_states(self) -> int:
        sizes = {size for dim, size in self.posterior.sizes.items() if dim in self.dims}
        if len(sizes) != 1:
            raise ValueError(
                f"The draws need state dimensions of one length among {self.dims}, but have "
                f"{dict(self.posterior.sizes)}. Name the state dimensions with dims=."
            )
        return sizes.pop()

    @property
    def parameters(self) -> list[str]:
        """The names of the posterior's variables that have a state dimension."""
        return [str(name) for name, array in self.posterior.items() if set(array.dims) & set(self.dims)]

    def variable(self, name: str) -> xr.DataArray:
        for group in self.groups.values():
            if name in group.data_vars:
                return group[name]
        raise ValueError(f"No variable is named {name!r}; the posterior has {list(self.posterior)}.")

    def _lined_up(self, values: str | ArrayLike) -> xr.DataArray | ArrayLike:
        """A variable by name, or a labelled array with its chains, draws and states in the posterior's order."""
        array = self.variable(values) if isinstance(values, str) else values
        return in_order_of(self.posterior, array, (CHAIN, DRAW, *self.dims))

    def by_state(self, values: str | ArrayLike) -> xr.DataArray:
        """A variable as (chain, draw, state, ...). A matrix over states gives its diagonal."""
        array = self._lined_up(values)
        if not isinstance(array, xr.DataArray):
            array = np.asarray(array)
            if array.shape[:3] != (*self.shape, self.n_states):
                array = self._split_chains(array)
            return xr.DataArray(array, dims=[CHAIN, DRAW, STATE, *map(str, range(3, array.ndim))][: array.ndim])
        first, *others = self._state_dims(array)
        diagonal = xr.Variable(first, np.arange(self.n_states))
        array = array.isel(dict.fromkeys(others, diagonal)).transpose(CHAIN, DRAW, first, ...)
        self._check_draws(array.shape)
        return array

    def by_row(self, values: str | ArrayLike, *, per_state: bool) -> Array:
        """Probabilities (draw, obs, state) or labels (draw, obs), with the chains laid end to end."""
        array = self._lined_up(values)
        if isinstance(array, xr.DataArray):
            array = array.transpose(CHAIN, DRAW, ..., *(self._state_dims(array)[:1] if per_state else []))
        elif np.ndim(array) == 2 + per_state:
            array = self._split_chains(np.asarray(array))
        array = np.asarray(array)
        self._check_draws(array.shape)
        return array.reshape(np.prod(self.shape), -1, *(array.shape[-1:] if per_state else []))

    def relabelled(self, permutations: Ints, label_names: Sequence[str], first_label: int) -> AnyDraws:
        """The source, in its own form, under ``permutations`` (chain, draw, state)."""
        groups = {}
        for name, group in self.groups.items():
            groups[name] = permute(group, permutations, self.dims)
            for label_name in set(label_names) & set(group.data_vars):
                labels = groups[name][label_name].transpose(CHAIN, DRAW, ...)
                renamed = permute_labels(labels.values - first_label, permutations) + first_label
                groups[name][label_name] = labels.copy(data=renamed)
        if isinstance(self.source, xr.DataTree):
            tree = self.source.copy()
            for name, group in groups.items():
                tree[name] = xr.DataTree(group, children=tree.children[name].children)
            return tree
        if isinstance(self.source, xr.Dataset):
            return groups["posterior"]
        (array,) = groups["posterior"].values()
        return array.rename(self.source.name) if isinstance(self.source, xr.DataArray) else array.values[0]

    def _state_dims(self, array: xr.DataArray) -> list[str]:
        found = [str(dim) for dim in array.dims if dim in self.dims]
        if not found:
            raise ValueError(f"{array.name!r} has dimensions {array.dims}, none of them in dims={self.dims}.")
        return found

    def _split_chains(self, array: Array) -> Array:
        if array.shape[:1] != (np.prod(self.shape),):
            raise ValueError(f"An array of shape {array.shape} does not match (chain, draw) = {self.shape}.")
        return array.reshape(*self.shape, *array.shape[1:])

    def _check_draws(self, shape: tuple[int, ...]) -> None:
        if shape[:2] != self.shape:
            raise ValueError(f"An array of shape {shape} does not match (chain, draw) = {self.shape}.")
