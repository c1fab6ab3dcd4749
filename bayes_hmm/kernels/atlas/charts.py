"""Where a point lies on each chart, once its states are labelled like that chart's.

`Labels` holds a sparse matrix (row starts, columns, values), each state's class, and each coordinate's and each
feature's period, or 0. The matrix has a square block for each pair of states, which exchanges them, and then for each
state the rows that give its features.

`Charts` holds the centres, the lower triangular matrices that standardise, the log densities at the centres, the
features' means and precisions (chart, state, feature), which charts are at home, and each chart's states from the
narrowest to the widest.
"""

import numpy as np

from bayes_hmm._backend.linking import B1, F1, F2, F3, I1, Out1, Out2, OutInts, inlined, routine
from bayes_hmm.kernels.markov.paths import pick
from bayes_hmm.kernels.multilevel.mixtures import falloff

Labels = tuple[I1, I1, F1, I1, F1, F1]
Charts = tuple[F2, F3, F1, F3, F3, B1, I1]
Room = tuple[Out1, Out2, Out1, Out2, OutInts, OutInts]


@inlined
def _turns(away: float, period: float) -> float:
    return period * np.rint(away / period) if period else 0.0


@routine
def room(labels: Labels) -> Room:
    """Working space: a point, its features, another point, the costs of matching states, and two orders."""
    k, n = len(labels[3]), len(labels[4])
    orders = np.empty(k, dtype=np.int64), np.empty(k, dtype=np.int64)
    return np.empty(n), np.empty((k, len(labels[5]))), np.empty(n), np.empty((k, k)), orders[0], orders[1]


@routine
def describe(labels: Labels, x: F1, space: Room) -> None:
    """Work out the features of the point's states."""
    starts, columns, values, features = labels[0], labels[1], labels[2], space[1]
    row = len(starts) - 1 - features.size
    for state in range(len(features)):
        for f in range(features.shape[1]):
            total = 0.0
            for at in range(starts[row], starts[row + 1]):
                total += values[at] * x[columns[at]]
            features[state, f], row = total, row + 1


@routine
def _price(labels: Labels, charts: Charts, chart: int, space: Room) -> None:
    """The squared distance of each of the chart's states from each described one. The order starts as it stands."""
    periods, means, precisions, features, cost, order = labels[5], charts[3], charts[4], space[1], space[3], space[4]
    for i in range(len(order)):
        order[i] = i
        for j in range(len(order)):
            total = 0.0
            for f in range(len(periods)):
                away = features[j, f] - means[chart, i, f]
                total += (away - _turns(away, periods[f])) ** 2 * precisions[chart, i, f]
            cost[i, j] = total


@routine
def match_loosely(labels: Labels, charts: Charts, chart: int, uniforms: F1, space: Room) -> float:
    """Draw an order of the described states, and give its log probability. With no uniforms it is the present order.

    The chart's states choose in turn, the narrowest first. States that are about as near are about as likely, so a
    trajectory on which two states pass each other need not be rejected.
    """
    _price(labels, charts, chart, space)
    classes, k, cost, order, total = labels[3], len(labels[3]), space[3], space[4], 0.0
    turns, weights = charts[6][chart * k :], np.empty(k)
    for turn in range(k):
        i, nearest, mass = turns[turn], np.inf, 0.0
        for at in range(k - turn):
            j = turns[turn + at]
            weights[at] = np.sqrt(cost[i, order[j]]) if classes[j] == classes[i] else np.inf
            nearest = min(nearest, weights[at])
        for at in range(k - turn):
            weights[at] = np.exp(nearest - weights[at])
            mass += weights[at]
        j = turns[turn + (pick(weights, k - turn, uniforms[turn]) if len(uniforms) else 0)]
        order[i], order[j] = order[j], order[i]
        total += nearest - np.sqrt(cost[i, order[i]]) - np.log(mass)
    return total


@routine
def match(labels: Labels, charts: Charts, chart: int, space: Room) -> bool:
    """Order the described states like the chart's: greedily, and then by exchanges. Says whether any state moves.

    The result depends on no label of the point, so all its relabelled copies end in the same place.
    """
    _price(labels, charts, chart, space)
    classes, cost, order, k = labels[3], space[3], space[4], len(labels[3])
    for i in range(k):
        for j in range(i + 1, k):
            if classes[i] == classes[j] and cost[i, order[j]] < cost[i, order[i]]:
                order[i], order[j] = order[j], order[i]
    for _ in range(k * k):
        improved = False
        for i in range(k):
            for j in range(i + 1, k):
                now = cost[i, order[i]] + cost[j, order[j]]
                if classes[i] == classes[j] and cost[i, order[j]] + cost[j, order[i]] < now:
                    order[i], order[j], improved = order[j], order[i], True
        if not improved:
            break
    moves = False
    for i in range(k):
        moves |= order[i] != i
    return moves


@routine
def reorder(labels: Labels, x: Out1, is_slope: bool, space: Room) -> None:
    """Put a point, or a gradient, in the order that `match` found."""
    starts, columns, values, before, order, held = labels[0], labels[1], labels[2], space[0], space[4], space[5]
    for i in range(len(held)):
        held[i] = i
    for i in range(len(held)):
        for j in range(i + 1, len(held)):
            if held[j] == order[i]:
                held[i], held[j], first = held[j], held[i], (j * (j - 1) // 2 + i) * len(x)
                for row in range(len(x)):
                    before[row], x[row] = x[row], 0.0
                for row in range(len(x)):
                    for at in range(starts[first + row], starts[first + row + 1]):
                        if is_slope:
                            x[columns[at]] += values[at] * before[row]
                        else:
                            x[row] += values[at] * before[columns[at]]


@routine
def carry(labels: Labels, charts: Charts, chart: int, x: Out1, space: Room) -> bool:
    """Relabel the described point like the chart, with its angles within half a turn. Says whether it changed."""
    changed = match(labels, charts, chart, space)
    if changed:
        reorder(labels, x, False, space)
    for i in range(len(x)):
        turns = _turns(x[i] - charts[0][chart, i], labels[4][i])
        x[i], changed = x[i] - turns, changed or turns != 0
    return changed


@routine
def locate(labels: Labels, charts: Charts, x: F1, own: int, chances: Out1, space: Room) -> float:
    """The log density of the charts that are at home, and each one's share of it.

    It is NaN if the point is nearest to a chart that is not at home, or is not labelled like its `own` chart, unless
    that is -1. Nothing may move there.
    """
    centres, standardisers, levels, home = charts[0], charts[1], charts[2], charts[5]
    describe(labels, x, space)
    away, nearest, n = space[2], 0, len(x)
    for chart in range(len(levels)):
        for i in range(n):
            away[i] = x[i]
        if carry(labels, charts, chart, away, space) and chart == own:
            return np.nan
        square = 0.0
        for i in range(n):
            away[i] -= centres[chart, i]
            z = 0.0
            for j in range(i + 1):
                z += standardisers[chart, i, j] * away[j]
            square += z * z
        chances[chart] = levels[chart] + falloff(square, n)
        nearest = chart if chances[chart] > chances[nearest] else nearest
    top, total = chances[nearest], 0.0
    for chart in range(len(levels)):
        chances[chart] = np.exp(chances[chart] - top) * home[chart]
        total += chances[chart]
    for chart in range(len(levels)):
        chances[chart] /= total
    return top + np.log(total) if home[nearest] else np.nan


@routine
def locate_all(labels: Labels, charts: Charts, x: F2, own: I1) -> tuple[Out1, Out2]:
    densities, chances, space = np.empty(len(x)), np.zeros((len(x), len(charts[2]))), room(labels)
    for i in range(len(x)):
        densities[i] = locate(labels, charts, x[i], own[i], chances[i], space)
    return densities, chances


@routine
def carry_all(labels: Labels, charts: Charts, chosen: I1, x: Out2, slopes: Out2) -> None:
    space = room(labels)
    for i in range(len(x)):
        describe(labels, x[i], space)
        if carry(labels, charts, chosen[i], x[i], space):
            reorder(labels, slopes[i], True, space)
