"""The share of sequences in each state over time: as the data have it, and as the dynamics alone predict it."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayes_hmm.arrays import CHAIN, DRAW, Floats
from bayes_hmm.binding.base import Observed
from bayes_hmm.chains.continuous import NO_EXACT
from bayes_hmm.results.continuous_paths import TIME, continuous_process, with_empty_rows
from bayes_hmm.results.draws import Draw, Draws
from bayes_hmm.results.states import by_draw

_GRID_POINTS = 21


def prevalence(draws: Draws, observed: Observed, times: Any) -> xr.Dataset:
    """A sequence counts up to its planned end, so that who counts does not depend on who died."""
    bound = continuous_process(draws)
    bound.require_follow_up(observed, "prevalence")
    ends = bound.planned_ends(observed)
    alive = np.delete(ends, observed.records.sequence_of_row[bound.deaths(observed)])
    if times is None:
        times = np.linspace(0, np.quantile(alive if alive.any() else ends, 0.9), _GRID_POINTS)
    grid = np.atleast_1d(times)
    if grid.max() > ends.max():
        raise ValueError(f"times must be numbers from 0 to {ends.max():g}, the longest follow-up from a first row.")
    counted = grid <= ends[:, None]
    weights = counted / counted.sum(axis=0)
    refine = with_empty_rows(bound, observed, np.minimum(grid, ends[:, None]))

    def shares(draw: Draw) -> Floats:
        draw.hidden.filter(draw.log_emission)  # refuses impossible data by the caller's own row
        chain, log_emission, added = refine(draw)
        laws = chain.smooth(log_emission), replace(chain, exact=NO_EXACT).filter(np.zeros_like(log_emission))
        return np.array([np.einsum("st,stk->tk", weights, law[added]) for law in laws])

    seen, expected = np.moveaxis(draws.stack(shares, observed, "Prevalence"), 2, 0)
    coords = {TIME: grid, "state": bound.states}
    return xr.Dataset(
        {
            "observed": by_draw(seen, draws, "observed", **coords).mean((CHAIN, DRAW)),
            "expected": by_draw(expected, draws, "expected", **coords),
            "followed": (TIME, counted.sum(axis=0)),
        },
        attrs={"unit": str(bound.dynamics.unit or bound.reader.time)},
    )
