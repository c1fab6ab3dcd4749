"""Leave-one-out terms under autoregression, where a row is also a lag of the rows after it.

p(y_t | all other rows) is the likelihood over its integral in y_t. Only rows t to t + p depend on y_t, so the
integral is taken on a grid, over that window, between the prediction at t and what later rows say at t + p.
"""

from collections.abc import Callable

import numpy as np

from bayes_hmm.analysis.draws import Draw, Draws
from bayes_hmm.arrays import Floats
from bayes_hmm.chains.base import log
from bayes_hmm.chains.continuous import ContinuousChain
from bayes_hmm.chains.markov import MarkovChain
from bayes_hmm.components.assembly import Assembly
from bayes_hmm.components.process import Observed

_MOST_POINTS = 2000
_OTHER_WAYS = "Use loo(by='sequence') or leave_future_out()."


def _grid(draws: Draws, name: str, y: Floats) -> tuple[Floats, Floats]:
    """Offsets from y_t, and their trapezoid weights: even where any state's density can peak, then widening."""
    assert isinstance(draws.process, Assembly)
    values = draws.process.complete(draws.values)
    sigma = values.get(f"{name}_sigma", values.get(f"{name}_sigma_typical"))
    assert sigma is not None
    spacing = 0.6 * np.nanquantile(sigma, 0.01) / np.sqrt(1 + np.nanmax((values[f"{name}_ar"] ** 2).sum(axis=-1)))
    spacing /= 3 if f"{name}_sigma_typical" in values else 1
    half = int((np.nanmax(np.abs(np.diff(y))) + 4 * np.nanquantile(sigma, 0.99)) / spacing) + 1
    if 2 * half > _MOST_POINTS:
        raise ValueError(f"Leaving out a row of {name!r} would need {2 * half:,} grid points. {_OTHER_WAYS}")
    side = spacing * np.concatenate([np.arange(1, half + 1), half + np.cumsum(1.2 ** np.arange(1, 36))])
    offsets = np.concatenate([-side[::-1], [0], side])
    return offsets, np.gradient(offsets)


def lagged_terms(draws: Draws, observed: Observed) -> Callable[[Draw], Floats] | None:
    """A function that gives log p(y_t | all other rows), or None if nothing is autoregressive."""
    process, records = draws.process, observed.records
    streams = [stream for stream in getattr(process, "streams", ()) if stream.family.ar]
    if not streams:
        return None
    if len(streams) > 1 or not isinstance(process.evaluate(draws[0], observed)[0], MarkovChain | ContinuousChain):
        raise ValueError(f"Rows cannot be left out under ar= in an HSMM, or in several columns. {_OTHER_WAYS}")
    [stream] = streams
    order, y = stream.family.ar, observed.values[stream.column]
    offsets, weights = _grid(draws, stream.name, y)
    ends = np.cumsum(records.lengths)[records.sequence_of_row] - 1
    scored = stream.scored(records, y)

    def moved(rows: np.ndarray, offset: float) -> Observed:
        """Rows p + 1 apart share no window, so they move together. Their other columns are integrated out."""
        values = {name: v.copy() for name, v in observed.values.items()}
        for v in values.values():
            v[rows] = np.nan
        values[stream.column][rows] = y[rows] + offset * scored[rows]
        return process.with_values(observed, values)

    classes = [np.arange(first, records.n_rows, order + 1) for first in range(order + 1)]

    def terms(draw: Draw) -> Floats:
        chain = draw.chain.steps if isinstance(draw.chain, ContinuousChain) else draw.chain
        assert isinstance(chain, MarkovChain)
        predicted, others = chain.predict(draw.log_emission), chain.leave_out(draw.log_emission)
        later = np.divide(others, predicted, out=np.zeros_like(others), where=predicted > 0)
        result = np.empty(records.n_rows)
        for rows in classes:
            tables = [draw.log_emission, *(process.evaluate(draw.values, moved(rows, u))[1] for u in offsets)]
            stacked, forward, scale = np.array(tables), predicted[rows][None], np.zeros(1)
            for lag in range(order + 1):
                at, inside = np.minimum(rows + lag, ends[rows]), (rows + lag <= ends[rows])[:, None]
                if lag:
                    forward = np.where(inside, np.einsum("gti,tij->gtj", forward, chain.matrices(at - 1)), forward)
                window = log(forward) + np.where(inside, stacked[:, at], 0.0)
                top = np.nan_to_num(window.max(axis=2, keepdims=True), neginf=-1e300)
                forward, scale = np.exp(window - top), scale + top[..., 0]
            heights = log((forward * later[at]).sum(axis=2)) + scale
            width = np.where(scored[rows], weights[:, None], 1 / len(weights))
            result[rows] = heights[0] - np.logaddexp.reduce(heights[1:] + np.log(width), axis=0)
        return result

    return terms
