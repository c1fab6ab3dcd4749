"""Each observed value predicted from all the others, in the groups that ArviZ's predictive checks read."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from bayes_hmm.arrays import CHAIN, DRAW, OBS, SEQUENCE, Floats, Ints, Seed
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.chains.base import log
from bayes_hmm.chains.windows import Windows
from bayes_hmm.emissions.stream import Stream
from bayes_hmm.parameters.predictors import identifier
from bayes_hmm.results.draws import Draw, Draws
from bayes_hmm.results.lagged_terms import LaggedColumn
from bayes_hmm.results.scores import log_predictive
from bayes_hmm.results.states import log_likelihood, row_labels

REMAINDER = "remainder"

type Predictor = Callable[[Draw], tuple[Floats, Floats]]
"""For every row of a column: log p(its value | all other values), and a draw from that distribution."""


def _choose(log_weights: Floats, rng: np.random.Generator) -> Ints:
    return (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=1)  # type: ignore[no-any-return]


def _by_state(bound: BoundParts, stream: Stream, observed: Observed) -> Predictor:
    """The state follows from the other rows and from the rest of this row, and the value from the state."""
    y = observed.values[stream.column]
    hidden = bound.with_values(observed, observed.values | {stream.column: np.full_like(y, np.nan)})

    def predict(draw: Draw) -> tuple[Floats, Floats]:
        states, rest = draw.hidden.leave_out(draw.log_emission), bound.evaluate(draw.values, hidden)[1]
        path = _choose(log(states) + rest, draw.rng)
        terms = log_predictive(states, draw.log_emission) - log_predictive(states, rest)
        return terms, bound.emit(draw.values, observed, path, None, draw.rng)[stream.column]

    return predict


def _on_grid(bound: BoundParts, stream: Stream, draws: Draws, observed: Observed) -> Predictor:
    """A value that is also a lag has the likelihood as its density, which is worked out on a grid of offsets."""
    column, span = LaggedColumn(bound, stream, draws, observed), stream.family.ar + 1

    def predict(draw: Draw) -> tuple[Floats, Floats]:
        windows = Windows.of(draw.hidden, draw.log_emission, span)
        whole, rest = windows.at_all(draw.log_emission), windows.at_all(draw.log_emission - column.density(draw))
        masses = np.column_stack([windows.loglik(rest + table) for table in column.on_grid(draw, windows)])
        cell = _choose(masses, draw.rng)
        offset = column.offsets[cell] + column.weights[cell] * draw.rng.uniform(-0.5, 0.5, len(cell))
        return windows.loglik(whole) - logsumexp(masses, axis=1), observed.values[stream.column] + offset

    return predict


def predictive_groups(draws: Draws, observed: Observed, seed: Seed) -> dict[str, xr.Dataset]:
    """`observed_data`, `posterior_predictive` and `log_likelihood`, whose variables sum to the log-likelihood."""
    bound, records, rng = draws.bound, observed.records, np.random.default_rng(seed)
    assert isinstance(bound, BoundParts)
    if not bound.streams:
        raise ValueError("This model has no emissions to predict. Use check_durations(), loo() or prior_sensitivity().")
    data, replicates, scores = xr.Dataset(), xr.Dataset(coords=draws.coords), xr.Dataset(coords=draws.coords)
    remainder = log_likelihood(draws, observed).sum(SEQUENCE)
    for stream in bound.streams:
        y = observed.values[stream.column]
        kept = stream.scored(records, y)[records.positions]
        rows, labels = np.arange(records.n_rows)[records.positions][kept], row_labels(records)[kept]
        predict = _on_grid(bound, stream, draws, observed) if stream.family.ar else _by_state(bound, stream, observed)
        table = draws.stack(lambda d, f=predict, rows=rows: np.column_stack(f(d))[rows], observed, "Predicting", rng)  # type: ignore[misc]
        kind = np.int64 if stream.family.support.discrete else np.float64
        columns = stream.column if isinstance(stream.column, tuple) and y.ndim > 1 else [stream.name]
        for i, (column, values) in enumerate(zip(columns, y.reshape(len(y), -1)[rows].T, strict=True)):
            name, seen = identifier(column), ~np.isnan(values)
            name = f"{name}_value" if name in (CHAIN, DRAW, REMAINDER) else name
            dims, coords = (CHAIN, DRAW, f"{name}_{OBS}"), {f"{name}_{OBS}": labels[seen]}
            data[name] = xr.DataArray(values[seen].astype(kind), coords, dims[-1])
            replicates[name] = xr.DataArray(table[:, :, seen, 1 + i].astype(kind), coords, dims)
            scores[name] = xr.DataArray(table[:, :, seen, 0], coords, dims)
            remainder = remainder - scores[name].sum(dims[-1])
    scores[REMAINDER] = remainder
    return {"observed_data": data, "posterior_predictive": replicates, "log_likelihood": scores}
