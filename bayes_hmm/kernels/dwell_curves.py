"""Dwell times under hazards that change with time, and mixtures of them.

A track is a run of pieces of time, each with its span and its integrated hazard. After its last piece it goes back to
piece number `loop`, for ever. Tracks are laid end to end, and the arrays of their edges have one entry more for each.

In continuous time, pieces come in the pairs of `dynamics.pieces`, and have the rates at 1/6 and 5/6 of their step. They
give the moments as they are. Curves take the straight line through those two rates.
"""

import numpy as np

from bayes_hmm._backend.linking import F1, F2, I1, Out1, Out3, inlined, routine

MEAN, SQUARE, MEAN_IN_LOOP, SQUARE_IN_LOOP, N_MOMENTS = range(5)
_FIRST, _LOOP, _LAST, _START = range(4)
_MOST_ITERATIONS = 300


@inlined
def _carried(chance: float, value: float) -> float:
    return chance * value if chance > 0 else 0.0


@routine
def _moments(hazard: F1, spans: F1, loop: int, discrete: bool, mean: Out1, square: Out1) -> None:
    """E[D] and E[D^2] from each edge of one track. A first pass over the loop finds those at its end."""
    total = 0.0
    for p in range(loop, len(spans)):
        total += hazard[p]
    lost, length, first, second = -np.expm1(-total), 0.0, 0.0, 0.0
    for final in range(2):
        if final:
            mean[len(spans)] = first = first / lost
            square[len(spans)] = second = (second + _carried(np.exp(-total), 2 * length * first)) / lost
        for p in range(len(spans) - 1, -1 if final else loop - 1, -1):
            h, span = hazard[p], spans[p]
            stay, own, own_square = np.exp(-h), 1.0, 1.0
            if not discrete and h < 1e-3:
                own, own_square = 1 - h * (1 / 2 - h * (1 / 6 - h / 24)), 1 - h * (2 / 3 - h * (1 / 4 - h / 15))
            elif not discrete:
                own = (1 - stay) / h
                own_square = 2 * (own - stay) / h
            second = own_square * span**2 + _carried(stay, 2 * span * first + second)
            first, length = own * span + _carried(stay, first), length + span
            mean[p], square[p] = first, second


@routine
def _mixed(
    time: float, edges: F1, summed: F1, rates: F1, marks: I1, members: I1, weights: F1, discrete: bool
) -> tuple[float, float]:
    """The log of the chance that an episode outlasts `time`, and the hazard then. `marks` has four edges a start."""
    least, alive, ending = np.inf, 0.0, 0.0
    for m in range(len(members)):
        if not weights[m] > 0:
            continue
        at = 4 * members[m]
        first, loop, last, start = marks[at + _FIRST], marks[at + _LOOP], marks[at + _LAST], marks[at + _START]
        now, total = edges[start] + time, -summed[start]
        if now >= edges[last]:
            turns = np.floor((now - edges[loop]) / (edges[last] - edges[loop]))
            now, total = now - turns * (edges[last] - edges[loop]), total + turns * (summed[last] - summed[loop])
        if discrete:
            first += int(min(max(now, 0.0), last - first - 1))
            rate = rates[first]
        else:
            while last - first > 2:
                middle = first + (last - first) // 4 * 2
                first, last = (middle, last) if edges[middle] <= now else (first, middle)
            since, level = now - edges[first], (rates[first] + rates[first + 1]) / 2
            rise, share = 1.5 * (rates[first + 1] - rates[first]), since / (edges[last] - edges[first])
            rise = min(max(rise, -2 * level), 2 * level)
            rate, total = level + rise * (share - 0.5), total + since * (level + rise * (share - 1) / 2)
        total += summed[first]
        if total < least:
            shrink, least = np.exp(total - least), total
            alive, ending = alive * shrink, ending * shrink
        weight = weights[m] * np.exp(least - total)
        alive, ending = alive + weight, ending + weight * rate
    return np.log(alive) - least, ending / alive


@routine
def _quantile(
    level: float, guess: float, edges: F1, summed: F1, rates: F1, marks: I1, members: I1, weights: F1, discrete: bool
) -> float:
    """Newton's method on the log of the survival curve, kept within a bracket."""
    floor, low, high, time = np.log1p(-level) + 1e-12 * discrete, 0.0, np.inf, guess
    for iteration in range(_MOST_ITERATIONS):
        time = min(max(np.ceil(time), low + 1), high - 1) if discrete else time
        height, hazard = _mixed(time, edges, summed, rates, marks, members, weights, discrete)
        low, high = (time, high) if height > floor else (low, time)
        step = (height - floor) / hazard
        if (high - low <= 1) if discrete else abs(step) < 1e-10 * time:
            return high if discrete else time + step
        if high - low < 1e-12 * low:
            break
        trusted = low < time + step < min(high, 16 * time) and (iteration < 8 or iteration % 2 == 0)
        time = time + step if trusted else min((low + high) / 2, 16 * time)
    return high


@routine
def describe(
    hazard: F2, spans: F1, lengths: I1, loops: I1, starts: I1, start_weights: F2, bounds: I1, members: I1, shares: F1,
    times: F1, levels: F1, discrete: bool,
) -> Out3:  # fmt: skip
    """For each row of `hazard` and each mixture: the moments, the survival and the hazard at `times`, and quantiles.

    Episodes begin at the pieces `starts`, which are in order. Mixture g has the starts `members[bounds[g] : bounds[g +
    1]]`, weighted by `shares` times `start_weights`. `*_IN_LOOP` is the largest share of a member's finite moment that
    comes from episodes that reach the loop.
    """
    size, n_times = len(spans) + len(lengths), len(times)
    edges, summed, rates = np.zeros(size), np.zeros(size), np.zeros(size)
    mean, square, weights = np.empty(size), np.empty(size), np.empty(len(members))
    marks, first, s = np.empty(4 * len(starts), dtype=np.int64), 0, 0
    for c in range(len(lengths)):
        for p in range(first, first + lengths[c]):
            edges[p + c + 1] = edges[p + c] + spans[p]
        while s < len(starts) and starts[s] < first + lengths[c]:
            marks[4 * s + _FIRST], marks[4 * s + _LOOP] = first + c, first + c + loops[c]
            marks[4 * s + _LAST], marks[4 * s + _START] = first + c + lengths[c], starts[s] + c
            s += 1
        first += lengths[c]
    out = np.zeros((len(hazard), len(bounds) - 1, N_MOMENTS + 2 * n_times + len(levels)))
    for i in range(len(hazard)):
        first = 0
        for c in range(len(lengths)):
            last, edge = first + lengths[c], first + c
            _moments(hazard[i, first:last], spans[first:last], loops[c], discrete, mean[edge:], square[edge:])
            for p in range(first, last):
                summed[p + c + 1] = summed[p + c] + hazard[i, p]
                if n_times + len(levels):
                    rates[p + c] = -np.expm1(-hazard[i, p]) if discrete else hazard[i, p] / spans[p]
            first = last
        for g in range(len(bounds) - 1):
            found, own, chances = out[i, g], members[bounds[g] : bounds[g + 1]], weights[bounds[g] : bounds[g + 1]]
            for m in range(len(own)):
                chances[m] = shares[bounds[g] + m] * start_weights[i, own[m]]
                loop, start = marks[4 * own[m] + _LOOP], marks[4 * own[m] + _START]
                found[MEAN] += _carried(chances[m], mean[start])
                found[SQUARE] += _carried(chances[m], square[start])
                if start <= loop and mean[start] < np.inf:
                    reach, wait = np.exp(summed[start] - summed[loop]), edges[loop] - edges[start]
                    late, late_square = wait + mean[loop], wait * (wait + 2 * mean[loop]) + square[loop]
                    found[MEAN_IN_LOOP] = max(found[MEAN_IN_LOOP], _carried(reach, late) / mean[start])
                    found[SQUARE_IN_LOOP] = max(found[SQUARE_IN_LOOP], _carried(reach, late_square) / square[start])
            for t in range(n_times):
                height, ending = _mixed(times[t], edges, summed, rates, marks, own, chances, discrete)
                found[N_MOMENTS + t], found[N_MOMENTS + n_times + t] = np.exp(height), ending
            for q in range(len(levels)):
                guess = -np.log1p(-levels[q]) * min(found[MEAN], 1e3 * edges[marks[4 * own[0] + _LAST]])
                found[N_MOMENTS + 2 * n_times + q] = _quantile(
                    levels[q], guess, edges, summed, rates, marks, own, chances, discrete
                )
    return out
