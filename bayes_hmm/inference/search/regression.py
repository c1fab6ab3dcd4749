"""A quick, robust regression of one column, which tells the search what covariates, groups and lags explain."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.parameters.base import POSITIVE, REAL, UNIT

_SWEEPS = 4
_SOME_ROWS = 2000


@dataclass(frozen=True)
class Line:
    """The `slopes` of the dense columns, the `effects` of each grouping's levels, and their sum at each row."""

    slopes: Floats
    effects: list[Floats]
    linear: Floats


@dataclass(frozen=True)
class Regression:
    """The mean of `y` on the link that suits its `support`. The first column of `dense` is 1.

    `groups` numbers each row's level, and says how many there are. `ridge` is each column's penalty, in rows.
    """

    y: Floats
    dense: Floats
    ridge: Floats
    groups: list[tuple[Ints, int]]
    support: tuple[float, float]
    discrete: bool
    group_ridge: float = 1.0

    def mean(self, linear: Floats) -> Floats:
        if self.support == UNIT:
            return expit(np.clip(linear, -30, 30))  # type: ignore[no-any-return]
        return np.exp(np.clip(linear, -300, 300)) if self.support == POSITIVE else linear

    def _working(self, linear: Floats) -> tuple[Floats, Floats]:
        """Each row's residual on the scale of the link, and its precision up to a factor."""
        mean, even = self.mean(linear), np.ones(len(linear))
        if self.support == UNIT:
            return (self.y - mean) / (mean * (1 - mean)), mean * (1 - mean)
        if self.support == POSITIVE:
            return (self.y / mean - 1, mean) if self.discrete else (np.log(self.y / mean), even)
        return self.y - mean, even

    def residuals(self, line: Line) -> Floats:
        """On a scale on which all rows are about equally noisy."""
        residuals, precision = self._working(line.linear)
        return residuals * np.sqrt(precision)  # type: ignore[no-any-return]

    def pooled(self, weights: Floats) -> Line:
        """The line through all rows, found from one through their values on the scale of the link."""
        linear = self.y
        if self.support == UNIT:
            linear = logit(np.where(self.y % 1 == 0, 0.12 + 0.76 * self.y, self.y))
        elif self.support == POSITIVE:
            linear = np.log(self.y + 0.5 * self.discrete)
        flat = Line(np.zeros(self.dense.shape[1]), [np.zeros(n) for _, n in self.groups], np.zeros(len(self.y)))
        free = replace(self, ridge=self.ridge / 1000, group_ridge=1e-3)
        return free.fitted(weights, replace(free, y=linear, support=REAL).fitted(weights, flat))

    def fitted(self, weights: Floats, around: Line) -> Line:
        """The line through the rows that have weight. It stays near `around` where they say little."""
        line = around
        for sweep in range(_SWEEPS):
            residuals, precision = self._working(line.linear)
            w = weights * precision + 1e-300
            if sweep and not self.discrete:
                w = w / (1 + (residuals / (6 * _typical_size(residuals, weights))) ** 2)
            w = w * (weights.sum() + 1e-9) / w.sum()
            pull = self.dense.T @ (w * residuals) - self.ridge * (line.slopes - around.slopes)
            step = np.linalg.solve((self.dense.T * w) @ self.dense + np.diag(self.ridge), pull)
            change, moves = self.dense @ step, []
            for (level, n), now, before in zip(self.groups, line.effects, around.effects, strict=True):
                pull = np.bincount(level, w * (residuals - change), n) - self.group_ridge * (now - before)
                moves.append(pull / (np.bincount(level, w, n) + self.group_ridge))
                change = change + moves[-1][level]
            share = 1.0 if self.support == REAL else 3 / max(np.abs(change).max(), 3)  # Newton's steps can overshoot
            effects = [now + share * move for now, move in zip(line.effects, moves, strict=True)]
            line = Line(line.slopes + share * step, effects, line.linear + share * change)
        return line


def _typical_size(residuals: Floats, weights: Floats) -> float:
    some = np.flatnonzero(weights > weights.max() / 100)
    some = some[:: 1 + len(some) // _SOME_ROWS]
    if not len(some):
        return np.inf
    return float(np.quantile(np.abs(residuals[some]), 0.6, weights=weights[some], method="inverted_cdf")) or np.inf
