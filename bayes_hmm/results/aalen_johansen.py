"""The Aalen-Johansen estimate of the share in each state over time. With one kind of death it is Kaplan-Meier's."""

import numpy as np

from bayes_hmm.arrays import Floats


def aalen_johansen(
    initial: Floats, begins: Floats, ends: Floats, flows: Floats, times: Floats
) -> tuple[Floats, Floats]:
    """The shares at `times` and their Greenwood variances, each (times, states).

    `initial` counts the sequences by first state. Gap g lasts from `begins[g]` to `ends[g]`, and `flows[g, i, j]`
    sequences spend it in state i and are in state j at its end.
    """
    identity, at_risk = np.eye(len(initial)), flows.sum(axis=2)
    moved = (flows * (1 - identity)).any(axis=(1, 2))
    moments, place = np.unique(ends[moved], return_inverse=True)
    moves = np.zeros((len(moments), *identity.shape))
    np.add.at(moves, place, flows[moved] * (1 - identity))

    def reached(edges: Floats) -> Floats:
        order = np.argsort(edges)
        totals = np.vstack([np.zeros(len(initial)), np.cumsum(at_risk[order], axis=0)])
        return totals[np.searchsorted(edges[order], moments)]  # type: ignore[no-any-return]

    exposed = np.maximum(reached(begins) - reached(ends), np.maximum(moves.sum(axis=2), 1e-300))
    steps = moves / exposed[:, :, None]
    steps += identity * (1 - steps.sum(axis=2, keepdims=True))
    share = initial / initial.sum()
    covariance = (np.diag(share) - np.outer(share, share)) / initial.sum()
    shares, variances = [share], [np.diag(covariance)]
    for step, n in zip(steps, np.where(moves.any(axis=2), exposed, np.inf), strict=True):
        weighted = (share**2 / n)[:, None] * step
        covariance = step.T @ (covariance @ step - weighted) + np.diag(weighted.sum(axis=0))
        shares.append(share := share @ step)
        variances.append(np.diag(covariance))
    latest = np.searchsorted(moments, times, side="right")
    return np.array(shares)[latest], np.maximum(np.array(variances)[latest], 0)
