"""What a chain and all other rows say about the states in a few consecutive rows."""

from dataclasses import dataclass

import numpy as np

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.chains.base import HiddenChain, log


def _log_sum(x: Floats) -> Floats:
    """Over the first axis. It is several times quicker than SciPy's."""
    if len(x) == 1:
        return x[0]  # type: ignore[no-any-return]
    top = np.maximum(x.max(axis=0), -1e300)
    return log(np.exp(x - top).sum(axis=0)) + top  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Windows:
    """A window begins at every row, and that row is the last axis of each array.

    `rows` (lag, row) are its rows, where they are `inside` the sequence. For each lag, `episodes` (beginning, state,
    row) has the log weights of those that end there, the shortest last, and `moves` (from, to, row) of what follows.
    """

    rows: Ints
    inside: Bools
    episodes: list[Floats]
    moves: list[Floats]

    @classmethod
    def of(cls, chain: HiddenChain, log_emission: Floats, span: int) -> Windows:
        """Windows of `span` rows."""
        n_rows, n_states = log_emission.shape
        ends = np.repeat(np.cumsum(chain.lengths) - 1, chain.lengths)
        rows = np.arange(span)[:, None] + np.arange(n_rows)
        rows, inside = np.minimum(rows, ends), rows <= ends
        episodes, steps = chain.window_weights(log_emission, rows)
        staying, by_row = log(np.eye(n_states))[:, :, None], np.moveaxis(steps, 0, -1)
        moves = [np.where(inside[lag + 1], by_row.take(rows[lag], axis=2), staying) for lag in range(span - 1)]
        return cls(rows, inside, episodes, moves)

    def at(self, lag: int, table: Floats) -> Floats:
        """The log-emissions (rows, states) at one lag of each window, as (state, row)."""
        return np.where(self.inside[lag], table.T.take(self.rows[lag], axis=1), 0.0)

    def at_all(self, table: Floats) -> Floats:
        """The same at every lag, as (lag, state, row)."""
        return np.array([self.at(lag, table) for lag in range(len(self.rows))])

    def loglik(self, emissions: Floats) -> Floats:
        """With these log-emissions (lag, state, row) in each window, up to a constant for each."""
        running, entering = emissions[:0], np.zeros(emissions.shape[1:])
        for lag, episodes in enumerate(self.episodes):
            running = np.concatenate([running, entering[None]])[-len(episodes) :] + emissions[lag]
            leaving = _log_sum(running + episodes)
            if lag < len(self.moves):
                entering = _log_sum(leaving[:, None] + self.moves[lag])
        return _log_sum(leaving)
