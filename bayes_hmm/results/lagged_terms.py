"""Leave-one-out terms under autoregression, where a row is also a lag of the rows after it.

p(y_t | all other rows) is the likelihood over its integral in y_t. Only rows t to t + p depend on y_t, so the
integral is taken on a grid, over that window. Given the window's states, several columns' integrals multiply.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from itertools import product

import numpy as np
import pytensor.tensor as pt

from bayes_hmm._backend.compiled import jitted
from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import Floats
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.chains.base import log
from bayes_hmm.chains.windows import Windows
from bayes_hmm.emissions.stream import Stream
from bayes_hmm.results.draws import Draw, Draws, check_size
from bayes_hmm.running import cores

_MOST_POINTS, _MOST_PATHS = 2000, 256
_OTHER_WAYS = "Use loo(by='sequence') or leave_future_out()."


def _grid(stream: Stream, values: Mapping[str, Floats], observed: Observed) -> tuple[Floats, Floats]:
    """Offsets from y_t, and their trapezoid weights: even where any state's density can peak, then widening."""
    mu, sigma = (stream.predictors[key].value(values, observed.inputs, np) for key in ("mu", "sigma"))
    y, lags, scored = (observed.inputs[f"{stream.name}_{key}"] for key in ("values", "lags", "scored"))
    ar = values[f"{stream.name}_ar"]
    rest, mean = y[scored] - np.median(ar, axis=(0, 1)) @ lags[:, scored], np.median(mu, axis=(0, 1))
    furthest = np.nanmax([rest.max(axis=-1) - mean.min(axis=-1), mean.max(axis=-1) - rest.min(axis=-1)])
    spacing = 0.6 * np.nanquantile(sigma.min(axis=-1), 0.01) / np.sqrt(1 + np.nanmax((ar**2).sum(axis=-1)))
    half = int((furthest + 5 * np.nanquantile(sigma, 0.99)) / spacing) + 1
    if 2 * half > _MOST_POINTS:
        raise ValueError(f"Leaving out a row of {stream.name!r} would need {2 * half:,} grid points. {_OTHER_WAYS}")
    side = spacing * np.concatenate([np.arange(1, half + 1), half + np.cumsum(1.2 ** np.arange(1, 36))])
    offsets = np.concatenate([-side[::-1], [0], side])
    return offsets, np.gradient(offsets)


class LaggedColumn:
    """An autoregressive column, and its densities when a value is moved by each of the grid's `offsets`."""

    def __init__(self, bound: BoundParts, stream: Stream, draws: Draws, observed: Observed) -> None:
        def graph(values: Mapping[str, Tensor], data: Mapping[str, Tensor], shift: Tensor) -> list[Tensor]:
            y, lags = f"{stream.name}_values", f"{stream.name}_lags"
            return [stream.log_density(values, {**data, y: data[y] + shift[0], lags: data[lags] + shift[1:]})]

        self._function = bound.function(("moved", stream.name), jitted, graph, observed, pt.dmatrix)
        self._arguments = lambda draw: bound.arguments(draw.values, observed)
        self.offsets, self.weights = _grid(stream, bound.complete(draws.thin(200).values), observed)
        scored = stream.scored(observed.records, observed.values[stream.column])
        self._has_density = bound.context.emitting[:, None] & scored
        self._moves = np.array([np.roll(scored, lag) for lag in range(stream.family.ar + 1)])

    def density(self, draw: Draw) -> Floats:
        """This column's part of the log-emissions."""
        return self._function(*self._arguments(draw), np.zeros(self._moves.shape))[0]  # type: ignore[no-any-return]

    def on_grid(self, draw: Draw, windows: Windows) -> Iterator[Floats]:
        """For each offset of y_t, the log-densities (lag, state, t). The first lag has the point's weight too."""
        arguments, lags = self._arguments(draw), np.arange(len(self._moves))[:, None]
        table = windows.at_all(self.density(draw))
        for offset, weight in zip(self.offsets, self.weights, strict=True):
            for lag in range(len(lags)):
                table[lag] = windows.at(lag, self._function(*arguments, offset * (lags == lag) * self._moves)[0])
            table[0] += np.where(self._has_density, np.log(weight), -np.log(len(self.weights)))
            yield table


def lagged_terms(draws: Draws, observed: Observed) -> Callable[[Draw], Floats] | None:
    """A function that gives log p(y_t | all other rows), or None if nothing is autoregressive."""
    bound, n_states = draws.bound, len(draws.bound.states)
    if not isinstance(bound, BoundParts) or not (streams := [s for s in bound.streams if s.family.ar]):
        return None
    span = 1 + max(stream.family.ar for stream in streams)
    if len(streams) > 1 and n_states**span > _MOST_PATHS:
        raise ValueError(
            f"Leaving out a row of several autoregressive columns would need {n_states**span:,} paths of states, and "
            f"the limit is {_MOST_PATHS}. {_OTHER_WAYS}"
        )
    check_size(8 * observed.records.n_rows * n_states * span * (span + n_states), "Leaving rows out")
    columns, lags = [LaggedColumn(bound, stream, draws, observed) for stream in streams], np.arange(span)

    def terms(draw: Draw) -> Floats:
        check_size(cores() * draw.hidden.window_bytes, "Leaving rows out")
        windows = Windows.of(draw.hidden, draw.log_emission, span)
        others = windows.at_all(draw.log_emission - sum(column.density(draw) for column in columns))
        others[0] = 0.0  # the row's other columns integrate to 1
        if len(columns) == 1:
            parts = (windows.loglik(others + table) for table in columns[0].on_grid(draw, windows))
        else:
            paths = np.array(list(product(range(n_states), repeat=span)))
            integrals = [
                reduce(np.logaddexp, (table[lags, paths].sum(axis=1) for table in column.on_grid(draw, windows)))
                for column in columns
            ]
            only = log(np.eye(n_states))[paths, :, None]
            parts = (windows.loglik(others + path) + sum(each) for path, *each in zip(only, *integrals, strict=True))
        return windows.loglik(windows.at_all(draw.log_emission)) - reduce(np.logaddexp, parts)

    return terms
