"""Relabelling a bound model's draws, from a subset of the rows so that memory is bounded."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayes_hmm.arrays import Array, Floats, Ints, Seed
from bayes_hmm.binding.base import Observed
from bayes_hmm.relabel import Symmetry, align, compose, permute, stephens
from bayes_hmm.relabel.draws import DrawSource
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.switching import Relabelling, relabel_draws, separation

_MOST_CELLS = 16_000_000
_MOST_ROWS = 1000


def mean_smoothed(draws: Draws, observed: Observed) -> Floats:
    return draws.mean(lambda d: d.hidden.smooth(d.log_emission), observed, "Smoothing")


def informative_rows(smoothed: Floats, n_draws: int = 1) -> Ints:
    """A fixed subset of rows: half evenly spaced, and half typical of each state, so that rare ones count too."""
    n_rows, n_states = smoothed.shape
    limit = int(np.clip(_MOST_CELLS // (n_draws * n_states), 8 * n_states, _MOST_ROWS))
    if n_rows <= limit:
        return np.arange(n_rows)
    share = max(limit // 2 // n_states, 1)
    levels = (np.arange(share) + 0.5) / share
    typical = [np.searchsorted(mass := np.cumsum(p), levels * mass[-1]) for p in smoothed.T]
    return np.unique(np.concatenate([np.linspace(0, n_rows - 1, limit // 2).astype(int), *typical]))


def probabilities(draws: Draws, observed: Observed, rows: Ints) -> Array:
    """Every draw's smoothed probabilities at `rows`, as (draws, rows, states) in single precision."""
    stacked = draws.stack(lambda d: d.hidden.smooth(d.log_emission)[rows].astype(np.float32), observed, "Relabelling")
    return stacked.reshape(len(draws), *stacked.shape[2:])


def sampled_labels(draws: Draws, observed: Observed, rows: Ints, seed: Seed) -> Ints:
    """One path for each draw at `rows`, as (chain, draw, rows)."""
    return draws.stack(lambda d: d.hidden.sample(d.log_emission, d.rng)[rows], observed, "Sampling paths", seed)


def named_like(reference: Floats, p: Array, permutations: Ints, symmetry: Symmetry) -> Ints:
    """The one further permutation that brings the average of the relabelled draws `p` closest to `reference`."""
    return align(np.take_along_axis(p, permutations[:, None], axis=2).mean(axis=0), reference, symmetry)


def stephens_permutations(draws: Draws, observed: Observed, symmetry: Symmetry, towards: Floats | None = None) -> Ints:
    """Permutations (chain, draw, state) that make the draws agree, and their average agree with `towards`."""
    if symmetry.is_trivial:
        return np.tile(np.arange(symmetry.n_states), (*draws.shape, 1))
    reference = mean_smoothed(draws.thin(1), observed) if towards is None else towards
    rows = informative_rows(reference, len(draws))
    p = probabilities(draws, observed, rows)
    permutations = stephens(p, symmetry)
    some = slice(None, None, 1 + len(p) // 200)
    return permutations[:, named_like(reference[rows], p[some], permutations[some], symmetry)].reshape(*draws.shape, -1)


def _telling(labelled: DrawSource) -> list[str]:
    """The parameters that best tell the states apart. Those in which states are alike would only add noise."""
    shares = {name: separation(labelled.by_state(name)) for name in labelled.parameters}
    return [name for name, share in shares.items() if share >= 0.8 * max(shares.values())]


def relabel_again(
    draws: Draws,
    raw: xr.Dataset,
    observed: Observed,
    symmetry: Symmetry,
    method: str,
    by: Any,
    pivot: int,
    seed: Seed,
    named: Ints,
) -> Relabelling:
    """Any method, on the `raw` posterior of which `draws` are the sampled parameters.

    A method makes the draws agree with each other, under any names. One more symmetry gives the states the names
    that they have under the permutations `named`.
    """
    if by is not None and method in ("stephens", "ecr", "ecr_iterative"):
        raise ValueError(f"Method {method!r} takes no by=. Only 'order' and 'pivot' go by parameters.")
    rows = informative_rows(mean_smoothed(draws.thin(1), observed), len(draws))
    if method == "pivot" and by is None:
        by = _telling(DrawSource(permute(raw, named, draws.bound.state_dims), draws.bound.state_dims))
    given: dict[str, Any] = {"by": by, "pivot": pivot}
    if method == "stephens":
        given["probabilities"] = probabilities(draws, observed, rows).reshape(*draws.shape, len(rows), -1)
    elif method in ("ecr", "ecr_iterative"):
        given["labels"] = sampled_labels(draws, observed, rows, seed)
    result = relabel_draws(raw, method, symmetry=symmetry, dims=draws.bound.state_dims, **given)
    found = result.permutations
    [order] = symmetry.best((named[..., :, None] != found.values[..., None, :]).sum(axis=(0, 1))[None])
    renamed, after = (permute(dataset, order, result.dims) for dataset in (result.draws, result.after))
    return replace(result, permutations=found.copy(data=compose(found.values, order)), draws=renamed, after=after)
