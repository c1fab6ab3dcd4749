"""The flow of entries into each state at each phase of a cycle, when it no longer changes from one turn to the next.

The flow e (state, phase) solves e = e W, where W says when an episode ends and what follows it. A sweep carries e once
round the cycle, and GMRES finds the flow that a sweep leaves as it is, in a few sweeps and with no matrix to invert.
Only `recurrent` states feed each other. The others are entered at a rate of 1.
"""

import numpy as np

from bayes_hmm._backend.linking import F1, F2, F3, I1, Out1, Out2, Out3, inlined, routine
from bayes_hmm._backend.simd import load, store, total, zeros

_NEGLIGIBLE, _CONVERGED = 1e-18, 1e-14
_MOST_SWEEPS = 1000


@routine
def exits(end: F3, stay: F3, lost: F1) -> tuple[Out3, Out2]:
    """P(an episode ends b steps after it began, whole turns apart) as (state, first phase, b), and how many b are set.

    `end` and `stay` are (state, age, phase). `lost` is the chance that an episode of the last age ends within a turn.
    Eight zeros come before b = 0 and after the last b, so that the sweeps can take whole vectors.
    """
    n_states, n_ages, steps = end.shape
    chances, spans = np.empty((n_states, steps, steps + 16)), np.empty((n_states, steps))
    flat, ends, stays = chances.reshape(chances.size), end.reshape(end.size), stay.reshape(stay.size)
    for k in range(n_states):
        turns = 1 / lost[k]
        for first in range(steps):
            alive, phase, b, d, origin = 1.0, first, 0, 0, (k * steps + first) * (steps + 16) + 8
            while d < n_ages - 1 + steps and alive > _NEGLIGIBLE:
                now, at = np.uint64((k * n_ages + min(d, n_ages - 1)) * steps + phase), np.uint64(origin + b)
                chance = alive * ends[now] * (turns if d >= n_ages - 1 else 1.0)
                flat[at] = chance + (flat[at] if d >= steps else 0.0)
                alive *= stays[now]
                phase, b, d = phase + 1 if phase + 1 < steps else 0, b + 1 if b + 1 < steps else 0, d + 1
            spans[k, first] = min(d, steps)
            store(chances, origin - 8, zeros(8))
            store(chances, origin + min(d, steps), zeros(8))
    return chances, spans


@inlined
def _add_due(due: Out2, chances: F3, k: int, p: int, entering: float, first: int, span: int) -> None:
    """Add the exits of episodes that enter state k at phase p. Those with b = 0 are due at phase `first`."""
    zero, row, origin = zeros(8), k * due.shape[1], (k * chances.shape[1] + p) * chances.shape[2] + 8 - first
    for at in range(max(first, 0) // 8 * 8, first + span, 8):
        store(due, row + at, load(zero, due, row + at) + load(zero, chances, origin + at) * entering)


@routine
def _sweep(chances: F3, spans: F2, jump: F3, before: F1, extra: F1) -> Out1:
    """The flow in one turn, from the flow in the turn `before` and `extra` entries. Flows are flat."""
    n_states, steps = spans.shape
    due, flow = np.zeros((n_states, steps + 8)), extra.copy()
    for k in range(n_states):
        for p in range(steps):
            _add_due(due, chances, k, p, before[k * steps + p], p + 1 - steps, int(spans[k, p]))
    for p in range(steps):
        for k in range(n_states):
            for j in range(n_states):
                flow[j * steps + p] += due[k, p] * jump[p - 1, k, j]
        for k in range(n_states):
            _add_due(due, chances, k, p, flow[k * steps + p], p + 1, min(int(spans[k, p]), steps - p - 1))
    return flow


@routine
def _sweep_back(chances: F3, spans: F2, jump: F3, after: F1, extra: F1) -> Out1:
    """The adjoint: what an entry is worth, from its worth in the turn `after` and an `extra` of its own."""
    n_states, steps = spans.shape
    leaving, worth = np.zeros((n_states, 2 * steps + 8)), extra.copy()
    for p in range(2 * steps - 1, -1, -1):
        for k in range(n_states if p < steps else 0):
            terms, later, own = zeros(8), k * leaving.shape[1] + p + 1, (k * steps + p) * chances.shape[2] + 8
            for b in range(0, int(spans[k, p]), 8):
                terms += load(terms, chances, own + b) * load(terms, leaving, later + b)
            worth[k * steps + p] += total(terms)
        phase = p % steps
        for j in range(n_states):
            value = worth[j * steps + phase] if p < steps else after[j * steps + phase]
            for k in range(n_states):
                leaving[k, p] += jump[phase - 1, k, j] * value
    return worth


@inlined
def _dot(a: F1, b: F1) -> float:
    terms, whole, rest = zeros(8), len(a) // 8 * 8, 0.0
    for at in range(0, whole, 8):
        terms += load(terms, a, at) * load(terms, b, at)
    for i in range(whole, len(a)):
        rest += a[i] * b[i]
    return total(terms) + rest


@routine
def settled(chances: F3, spans: F2, jump: F3, recurrent: I1, extra: F1, back: bool) -> Out2:
    """The flow with `extra` entries, whose mean over the recurrent states is 1; or going `back`, the worth of entries.

    It is NaN if it has not been found.
    """
    n_states, steps = spans.shape
    size, most = n_states * steps, min(n_states * steps, _MOST_SWEEPS)
    nothing, x, mask = np.zeros(size), np.zeros(size), np.empty(size)
    for i in range(size):
        mask[i] = recurrent[i // steps]
    basis, triangle = np.empty((most + 1, size)), np.empty((most, most + 1))
    cosines, sines, target = np.empty(most), np.empty(most), np.zeros(most + 1)
    new = _sweep_back(chances, spans, jump, x, extra) if back else _sweep(chances, spans, jump, x, extra)
    for i in range(0 if back else size):
        new[i] += mask[i]
    target[0] = length = scale = np.sqrt(_dot(new, new))
    n, n_recurrent = 0, max(_dot(mask, mask), 1.0)
    while n < most and abs(target[n]) > _CONVERGED * scale:
        last, column = basis[n], triangle[n]
        for i in range(size):
            last[i] = new[i] / length
        new = _sweep_back(chances, spans, jump, last, nothing) if back else _sweep(chances, spans, jump, last, nothing)
        mean = _dot(mask, last) / n_recurrent  # without it, any multiple of the flow would do
        for i in range(size):
            new[i] = last[i] - new[i] + mask[i] * mean
        for m in range(2 * (n + 1)):  # twice, since once leaves the basis askew as the residual nears rounding
            earlier = basis[m % (n + 1)]
            overlap = _dot(new, earlier)
            column[m % (n + 1)] = overlap + (column[m - n - 1] if m > n else 0.0)
            for i in range(size):
                new[i] -= overlap * earlier[i]
        length = np.sqrt(_dot(new, new))
        for m in range(n):
            a, b = column[m], column[m + 1]
            column[m], column[m + 1] = cosines[m] * a + sines[m] * b, cosines[m] * b - sines[m] * a
        diagonal = np.sqrt(column[n] ** 2 + length**2)
        if not diagonal > _CONVERGED:  # the chain has as good as fallen apart, and any of its flows will do
            break
        cosines[n], sines[n], column[n] = column[n] / diagonal, length / diagonal, diagonal
        target[n], target[n + 1] = cosines[n] * target[n], -sines[n] * target[n]
        n += 1
    for m in range(n - 1, -1, -1):
        weight = target[m] / triangle[m, m]
        for i in range(m):
            target[i] -= weight * triangle[m, i]
        for i in range(size):
            x[i] += weight * basis[m, i]
    for i in range(size):
        x[i] = np.nan if abs(target[n]) > 1e-6 * scale else x[i] if back else max(x[i], 0.0)
    if not back:  # sums of positive terms make the smallest flows accurate too
        x = _sweep(chances, spans, jump, x, extra)
    return x.reshape(n_states, steps)
