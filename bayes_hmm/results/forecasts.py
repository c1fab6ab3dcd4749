"""New data from draws: the continuation of a history, or a whole record."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arrays import CHAIN, DRAW, SEQUENCE, STATE, Array, Floats, Ints, Seed
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.gaps import AHEAD_TOLERANCE, BoundGaps
from bayes_hmm.data.frames import folded
from bayes_hmm.data.records import HIDDEN_STATE
from bayes_hmm.parameters.predictors import identifier
from bayes_hmm.results.draws import Draw, Draws, check_size
from bayes_hmm.results.states import by_draw, named, with_sequence_parts

STEP, PROBABILITY = "step", "probability"


def forecast(draws: Draws, observed: Observed, steps: int | None, future: Any, seed: Seed) -> xr.Dataset:
    """The coming rows are missing observations, so the filter and a sampled path at those rows are the forecast."""
    bound = draws.bound
    extended, rows = bound.extend(observed, steps, future)
    if isinstance(bound, BoundGaps):
        extended = bound.resolved(draws.tried(), extended, AHEAD_TOLERANCE * len(rows))
    new, counts = extended.records.after(observed.records), extended.records.lengths - observed.records.lengths
    coming = np.flatnonzero(new)  # `rows`, and the steps that the times in `future` skip
    check_size(
        8 * len(draws) * (len(coming) + rows.size * (1 + len(bound.states) + len(bound.emitted))), "The forecast"
    )
    asked = np.searchsorted(coming, rows.ravel())

    def ahead(draw: Draw) -> tuple[Floats, Ints, np.random.Generator]:
        law, states = draw.hidden.ahead(draw.log_emission, coming, counts, draw.rng)
        return law[asked], states, draw.rng

    def emit(number: int, states: Ints, rng: np.random.Generator) -> list[Array]:
        path = np.zeros(len(new), dtype=np.int64)
        path[coming] = states
        values = bound.emit(draws[number], extended, path, new, rng)
        return [states[asked], *(values[column][rows.ravel()] for column in bound.emitted)]

    probability, *drawn = zip(*draws.map(ahead, extended, "Forecasting", seed), strict=True)
    # Emitting is mostly Python, so threads would clash.
    paths, *emitted = zip(*map(emit, range(len(draws)), *drawn, strict=True), strict=True)
    coords = {SEQUENCE: observed.records.sequences, STEP: np.arange(1, rows.shape[1] + 1)}
    shape = (*draws.shape, *rows.shape)
    variables = [
        by_draw(named(np.reshape(paths, shape), bound.states), draws, HIDDEN_STATE, **coords),
        by_draw(np.reshape(probability, (*shape, -1)), draws, PROBABILITY, **coords, state=bound.states),
    ]
    taken = (CHAIN, DRAW, STATE, HIDDEN_STATE, PROBABILITY, *coords)
    for name, values in bound.columns(dict(zip(bound.emitted, map(np.concatenate, emitted), strict=True))).items():
        label = f"{name}_value" if name in taken else identifier(name)
        variables.append(by_draw(np.asarray(values).reshape(shape), draws, label, **coords))
    return with_sequence_parts(xr.Dataset({variable.name: variable for variable in variables}), observed.records)


def simulate(draws: Draws, n: Any, like: Any, seed: Seed) -> pd.DataFrame:
    """A record from one draw, picked at random."""
    rng, bound = np.random.default_rng(seed), draws.bound
    draw = draws[int(rng.integers(len(draws)))]
    template, new = bound.template(n, like)
    observed, path = bound.replicate(draw, template, rng, new=new)
    hidden = named(path[observed.records.positions], bound.states)
    table, lent = bound.table(observed).assign(**{HIDDEN_STATE: hidden}), observed.records.frame
    others = [name for name in lent.columns if folded(name) not in map(folded, table.columns)]
    return pd.concat([lent[others].set_axis(table.index), table], axis=1)
