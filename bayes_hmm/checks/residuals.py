"""Forecast pseudo-residuals: standard normal and independent if the model is right."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayes_hmm.arrays import Floats, Seed
from bayes_hmm.binding.base import BoundModel, Observed
from bayes_hmm.binding.weights import as_copies
from bayes_hmm.checks.serial import BEYOND, at_every_lag, cycles
from bayes_hmm.plots.calibration import plot_residuals
from bayes_hmm.results.draws import Draw, Draws
from bayes_hmm.results.states import row_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LAGS = 20


@dataclass(frozen=True)
class Residuals:
    """The result of `Fit.residuals`: values that are independent and standard normal if the model is right.

    Attributes
    ----------
    values : pandas.DataFrame
        A column for each observed one, with your rows in their order. It is NaN where a value is missing. With
        `weights`, a row comes once for each copy of its sequence.
    autocorrelation : pandas.DataFrame
        The same columns, with a row for each lag from 1 to 20. The lags go further where that is needed to reach past
        the model's longest cycle, or past a day if the times are dates.
    """

    values: pd.DataFrame
    autocorrelation: pd.DataFrame
    _pairs: pd.DataFrame

    def plot(self, axes: Any = None) -> "Figure":  # noqa: UP037
        """Draw a QQ plot and the autocorrelations of each column, with pointwise 95% bands.

        Parameters
        ----------
        axes : array of matplotlib Axes, optional
            A row of two for each column. By default, those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        return plot_residuals(self.values, self.autocorrelation, self._pairs, axes)

    def __repr__(self) -> str:
        table = self.values.agg(["count", "mean", "std", "skew", "kurt"]).T.assign(lag_1=self.autocorrelation.loc[1])
        return f"Forecast pseudo-residuals\n{table.round(3)}"


def _ends(bound: BoundModel, name: Hashable, y: Floats) -> tuple[Floats, ...]:
    """The ends of the range that each value stands for, or the value alone if it has no mass.

    A value that was rounded onto an end of a continuous range would have a residual of minus or plus infinity.
    """
    if name not in bound.continuous:
        return (y - 1 if name in bound.discrete else np.nextafter(y, -np.inf)), y
    if bound.scale(name) == "circular":
        inset = min(np.pi / len(y), np.unique(np.pi - np.abs(y))[:4][-1] / 2)
        return (y.clip(inset - np.pi, np.pi - inset),)
    if y.min() == 0 < y.max():
        return y, np.where(y == 0, y[y > 0].min() / 2, y)
    return (y,)


def residuals(draws: Draws, observed: Observed, seed: Seed) -> Residuals:
    """The normal quantile of P(Y_t <= y_t | earlier rows), drawn evenly across the jump where y_t has mass."""
    observed = as_copies(draws.bound, observed, "residuals")
    bound, records, rng = draws.bound, observed.records, np.random.default_rng(seed)
    columns = [name for name in bound.emitted if observed.values[name].ndim == 1]
    if not columns:
        raise ValueError("Pseudo-residuals need an emission of a single column, and this model has none.")
    scored = {name: ~np.isnan(observed.values[name]) for name in columns}
    scored |= {s.column: s.scored(records, observed.values[s.column]) for s in getattr(bound, "streams", ())}
    points = {}
    for name in columns:
        y = np.where(scored[name], observed.values[name], np.nanmedian(observed.values[name]))
        points[name] = _ends(bound, name, y)
    possible = np.isfinite(observed.inputs["known_log"]) if "known_log" in observed.inputs else True

    def probabilities(draw: Draw) -> Floats:
        weights = draw.hidden.predict(draw.log_emission) * possible
        weights /= weights.sum(axis=1, keepdims=True)
        ends = [
            [(weights * bound.cdf(draw.values, observed, name, y)).sum(axis=1) for y in points[name]]
            for name in columns
        ]
        return np.array([(end[0], end[-1]) for end in ends])

    low, high = draws.mean(probabilities, observed, "Residuals").transpose(1, 2, 0)
    z = ndtri(np.clip(low + rng.random(low.shape) * (high - low), 1e-16, 1 - 1e-16))
    z[~np.column_stack([scored[name] for name in columns])] = np.nan
    reach = min(int(np.ceil(BEYOND * max(cycles(bound, observed), default=0))), int(records.lengths.max()) - 1)
    lags = pd.RangeIndex(1, max(_LAGS, reach) + 1, name="lag")
    correlations, pairs = np.transpose([at_every_lag(column, records, len(lags)) for column in z.T], (1, 2, 0))
    values = pd.DataFrame(z[records.positions], row_labels(records), columns)
    return Residuals(values, pd.DataFrame(correlations, lags, columns), pd.DataFrame(pairs, lags, columns))
