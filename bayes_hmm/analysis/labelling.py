"""Stephens' relabelling of a process's draws, in bounded memory."""

from typing import Any

import numpy as np
import xarray as xr

from bayes_hmm.analysis.draws import Draws
from bayes_hmm.analysis.switching import Relabelling, relabel_draws
from bayes_hmm.arrays import Array, Floats, Ints, Seed
from bayes_hmm.components.process import Observed
from bayes_hmm.relabel import Symmetry, align, stephens

_MOST_CELLS = 16_000_000
_MOST_ROWS = 1000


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
    stacked = draws.stack(lambda d: d.chain.smooth(d.log_emission)[rows].astype(np.float32), observed, "Relabelling")
    return stacked.reshape(len(draws), *stacked.shape[2:])


def stephens_permutations(draws: Draws, observed: Observed, symmetry: Symmetry, towards: Floats | None = None) -> Ints:
    """Permutations (chain, draw, state) that make the draws agree, and their average agree with `towards`."""
    if symmetry.is_trivial:
        return np.tile(np.arange(symmetry.n_states), (*draws.shape, 1))
    reference = _smoothed(draws.thin(1), observed) if towards is None else towards
    rows = informative_rows(reference, len(draws))
    p = probabilities(draws, observed, rows)
    permutations = stephens(p, symmetry)
    some = slice(None, None, 1 + len(p) // 200)
    average = np.take_along_axis(p[some], permutations[some, None, :], axis=2).mean(axis=0)
    return permutations[:, align(average, reference[rows], symmetry)].reshape(*draws.shape, -1)


def relabel_again(
    draws: Draws,
    raw: xr.Dataset,
    observed: Observed,
    symmetry: Symmetry,
    method: str,
    by: Any,
    pivot: int | None,
    seed: Seed,
) -> Relabelling:
    """Any method, on the `raw` posterior of which `draws` are the sampled parameters."""
    rows = informative_rows(_smoothed(draws.thin(1), observed), len(draws))
    given: dict[str, Any] = {"by": by, "pivot": pivot}
    if method == "stephens":
        given["probabilities"] = probabilities(draws, observed, rows).reshape(*draws.shape, len(rows), -1)
    elif method.startswith("ecr"):
        given["labels"] = draws.stack(
            lambda d: d.chain.sample(d.log_emission, d.rng)[rows], observed, "Sampling paths", seed
        )
    return relabel_draws(raw, method, symmetry=symmetry, dims=draws.process.state_dims, **given)


def _smoothed(draws: Draws, observed: Observed) -> Floats:
    return draws.mean(lambda d: d.chain.smooth(d.log_emission), observed, "Smoothing")
