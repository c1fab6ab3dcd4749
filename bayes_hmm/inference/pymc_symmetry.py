"""Which variables of a user's own model are indexed by state, and which relabellings leave its posterior alone."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from bayes_hmm._backend.compiled import interpreted
from bayes_hmm.arrays import STATE_DIMS, Bools, Floats
from bayes_hmm.binding.pymc_graph import on_natural_values
from bayes_hmm.inference.target import same_density
from bayes_hmm.relabel import Symmetry, find_symmetry, permute_array

type Axes = dict[str, tuple[int, ...]]

_MOST_READINGS = 64


def _readings(posterior: xr.Dataset, names: list[str], n_states: int) -> Iterator[Axes]:
    """Ways to say which axes are states, likeliest first. Any axis of the right length may be one."""
    choices = []
    for name in names:
        dims = posterior[name].dims[2:]
        sure = [axis - len(dims) for axis, dim in enumerate(dims) if dim in STATE_DIMS]
        maybe = [
            axis - len(dims)
            for axis, dim in enumerate(dims)
            if dim not in STATE_DIMS and posterior.sizes[dim] == n_states
        ]
        subsets = (c for size in range(len(maybe), -1, -1) for c in itertools.combinations(maybe, size))
        choices.append([(*sure, *subset) for subset in subsets])
    readings = itertools.islice(itertools.product(*map(enumerate, choices)), 100 * _MOST_READINGS)
    for reading in sorted(readings, key=lambda reading: sum(rank > 0 for rank, _ in reading))[:_MOST_READINGS]:
        yield {name: axes for name, (_, axes) in zip(names, reading, strict=True)}


def permuted(values: dict[str, Floats], permutations: Any, axes: Axes) -> dict[str, Floats]:
    return {name: permute_array(v, permutations, axes[name]) if axes[name] else v for name, v in values.items()}


def find_axes_and_symmetry(
    model: pm.Model, posterior: xr.Dataset, pattern: Bools, *, priors: bool = True
) -> tuple[Axes, Symmetry]:
    """The first reading under which some permutation leaves the log posterior unchanged, at two distant draws.

    Without `priors`, those need only allow the relabelled draws.
    """
    names = [rv.name for rv in model.free_RVs]
    whole = model.logp(jacobian=False)
    counted = whole if priors else pt.where(whole > -np.inf, model.datalogp, -np.inf)
    log_posterior = interpreted(*on_natural_values(model, model.free_RVs, [counted]))
    draws = [{name: posterior[name].values[at, at] for name in names} for at in (0, -1)]
    heights = [float(log_posterior(*draw.values())[0]) for draw in draws]

    def holds(permutation: Any, axes: Axes) -> bool:
        for draw, height in zip(draws, heights, strict=True):
            try:
                image = float(log_posterior(*permuted(draw, np.asarray(permutation), axes).values())[0])
            except ValueError:  # a wrong reading can make rows that no longer sum to 1
                return False
            if not same_density(image, height):
                return False
        return True

    for axes in _readings(posterior, names, len(pattern)):
        if any(axes.values()):
            symmetry = find_symmetry(lambda permutation, axes=axes: holds(permutation, axes), pattern)  # type: ignore[misc]
            if not symmetry.is_trivial:
                return axes, symmetry
    return dict.fromkeys(names, ()), Symmetry.none(len(pattern))
