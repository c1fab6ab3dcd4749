"""Distributions over the states, carried forward through dynamics that change with time.

Each draw and each row of covariates has S starting distributions. Time is divided into legs, and the result for a leg
and a start is a vector: the distribution at the leg's end, the time in each state during it and, if there is room, the
number of each of the moves from `origin` to `target`. Callers check the shapes.
"""

import numpy as np

from bayes_hmm._backend.linking import F1, F2, F3, I1, MAX_STATES, Out1, Out2, Out3, inlined, routine
from bayes_hmm._backend.simd import Vector, largest, load, store, zeros
from bayes_hmm.arrays import Ints

LANES = 16
"""So many draws are carried at once. Scratch has a row of this length for each number."""
_REACH, _MOST_JUMPS, _PRECISION = 4.0, 1e15, 1e-13
_RECIPROCALS = 1 / np.maximum(np.arange(MAX_STATES + 64), 1)


@inlined
def _times(shifted: F2, into: Ints, terms: F2, at: int, j: int) -> Vector:
    """Entry j of the vector at `at`, times the shifted matrix.

    A row of `into` has its own length, and then the offsets of the origin and of the entry for each move into j.
    """
    zero = zeros(LANES)
    value = load(zero, terms, at + j * LANES) * load(zero, shifted, j * LANES)
    for entry in range(1, into[j, 0], 2):
        value += load(zero, terms, at + into[j, entry]) * load(zero, shifted, into[j, entry + 1])
    return value


@inlined
def _series(
    vectors: Out2, spent: Out2, shifted: F2, into: Ints, x: float, h: float, terms: Out2, weights: Out1
) -> None:
    """Integrate vectors times exp(Q u) up to u = h, by uniformisation, and move them on by the flows in that time.

    `shifted` holds the diagonal of Q h + x I, and then its entries at the moves.
    """
    zero, k, order, size = zeros(LANES), len(into), 1, x
    while size > _PRECISION:
        order += 1
        size *= x * _RECIPROCALS[order]
    order, weight, decay = order + k - 3, 0.0, np.exp(-x)
    for n in range(order, -1, -1):
        weight = (1 + x * weight) * _RECIPROCALS[n + 1]  # the integral of s^n exp(x - x s) over (0, 1)
        weights[n] = weight * decay
    for first in range(0, len(vectors) * LANES, k * LANES):
        old, new = 0, k * LANES
        for j in range(k):
            store(terms, j * LANES, load(zero, vectors, first + j * LANES) * weights[order])
        for n in range(order - 1, -1, -1):
            for j in range(k):
                later = _times(shifted, into, terms, old, j) * _RECIPROCALS[n + 1]
                store(terms, new + j * LANES, load(zero, vectors, first + j * LANES) * weights[n] + later)
            old, new = new, old
        for j in range(k):
            mean = load(zero, terms, old + j * LANES)
            flow = _times(shifted, into, terms, old, j) - mean * x
            store(vectors, first + j * LANES, load(zero, vectors, first + j * LANES) + flow)
            store(spent, first + j * LANES, mean * h)


@routine
def _product(k: int, vectors: F2, matrix: F2, out: Out2) -> None:
    zero = zeros(LANES)
    for first in range(0, len(vectors), k):
        for j in range(k):
            value = zero
            for i in range(k):
                value += load(zero, vectors, (first + i) * LANES) * load(zero, matrix, (i * k + j) * LANES)
            store(out, (first + j) * LANES, value)


@routine
def _double(k: int, step: Out2, integral: Out2, spare: Out2) -> None:
    """A step's matrix and its integral, for twice the time. The rows are rescaled to sum to 1."""
    zero = zeros(LANES)
    _product(k, integral, step, spare)
    for at in range(0, k * k * LANES, LANES):
        store(integral, at, load(zero, integral, at) + load(zero, spare, at))
    _product(k, step, step, spare)
    for first in range(0, k * k * LANES, k * LANES):
        mass = zero
        for at in range(first, first + k * LANES, LANES):
            mass += load(zero, spare, at)
        share = 1.0 / mass
        for at in range(first, first + k * LANES, LANES):
            store(step, at, load(zero, spare, at) * share)


@inlined
def _shift(jumps: F2, origin: I1, shifted: Out2) -> tuple[float, int]:
    """From each rate times the piece's length, fill in `shifted` for a short part of it. Return x and the halvings."""
    zero, k = zeros(LANES), len(shifted) - len(origin)
    for i in range(k):
        store(shifted, i * LANES, zero)
    x, halvings, share = 0.0, 0, 1.0
    for m in range(len(origin)):
        leaving = load(zero, shifted, origin[m] * LANES) + load(zero, jumps, m * LANES)
        store(shifted, origin[m] * LANES, leaving)
        x = max(x, largest(leaving))
    while x > _REACH:
        x, halvings, share = x / 2, halvings + 1, share / 2
    for i in range(k):
        store(shifted, i * LANES, x - load(zero, shifted, i * LANES) * share)
    for m in range(len(origin)):
        store(shifted, (k + m) * LANES, load(zero, jumps, m * LANES) * share)
    return x, halvings


@routine
def through_pieces(
    rates: F3, origin: I1, target: I1, lengths: F1, ends: I1, row_of_leg: I1, start: F3, k: int, out: Out3
) -> None:
    """Continuous time. `rates` are (draws, moves, pieces), and leg i ends before the piece `ends[i]`.

    `start` is (draws, rows, S K), and `out` is (draws, legs, S vectors). A row's legs follow each other.
    """
    zero, n_moves, size = zeros(LANES), len(origin), start.shape[2]
    width = out.shape[2] * k // size
    now, spent, before = np.empty((size, LANES)), np.empty((size, LANES)), np.empty((size, LANES))
    step, integral, spare = np.empty((k * k, LANES)), np.empty((k * k, LANES)), np.empty((k * k, LANES))
    jumps, shifted, terms = np.empty((n_moves, LANES)), np.empty((k + n_moves, LANES)), np.empty((2 * k, LANES))
    sums, weights = np.empty((out.shape[2], LANES)), np.empty(k + 64)
    into = np.ones((k, 2 * k + 1), dtype=np.int64)
    for m, j in enumerate(target):
        into[j, into[j, 0]], into[j, into[j, 0] + 1] = origin[m] * LANES, (k + m) * LANES
        into[j, 0] += 2
    for first in range(0, len(rates), LANES):
        used = min(LANES, len(rates) - first)
        now[:], jumps[:] = 0.0, 0.0
        for leg, row in enumerate(row_of_leg):
            if leg == 0 or row != row_of_leg[leg - 1]:
                for lane in range(used):
                    for i in range(size):
                        now[i, lane] = start[first + lane, row, i]
            sums[:] = 0.0
            for piece in range(ends[leg - 1] if leg else 0, ends[leg]):
                h = lengths[piece]
                for m in range(n_moves):
                    for lane in range(used):
                        expected = rates[first + lane, m, piece] * h
                        jumps[m, lane] = _MOST_JUMPS if expected > _MOST_JUMPS else expected
                x, halvings = _shift(jumps, origin, shifted)
                if halvings == 0:
                    _series(now, spent, shifted, into, x, h, terms, weights)
                else:
                    for at in range(k * k):
                        store(step, at * LANES, zero + (1.0 if at % (k + 1) == 0 else 0.0))
                    _series(step, integral, shifted, into, x, h / 2.0**halvings, terms, weights)
                    for _ in range(halvings):
                        _double(k, step, integral, spare)
                    for at in range(0, size * LANES, LANES):
                        store(before, at, load(zero, now, at))
                    _product(k, before, integral, spent)
                    _product(k, before, step, now)
                for s in range(size // k):
                    for i in range(k):
                        at = (s * width + k + i) * LANES
                        store(sums, at, load(zero, sums, at) + load(zero, spent, (s * k + i) * LANES))
                        store(sums, at - k * LANES, load(zero, now, (s * k + i) * LANES))
                    for m in range(width - 2 * k):
                        at, rate = (s * width + 2 * k + m) * LANES, load(zero, jumps, m * LANES) * (1 / h)
                        store(sums, at, load(zero, sums, at) + load(zero, spent, (s * k + origin[m]) * LANES) * rate)
            for lane in range(used):
                for i in range(len(sums)):
                    out[first + lane, leg, i] = sums[i, lane]


@routine
def through_steps(
    leave: F3, jump: F3, origin: I1, target: I1, entries: I1, leg_of_step: I1, ages: Out3, k: int, out: Out3
) -> float:
    """Discrete time. An episode ends with the chance `leave` (draws, entries, K ages), and then takes a `jump`.

    `entries` is (rows, steps), flat. `ages` (draws, rows, S K ages) is the distribution of state and age, in which the
    last age stands for all later ones. It is updated, and so is `out`, (draws, rows legs, S vectors).
    Return the most that ever stayed on at the last age.
    """
    n_rows, n_ages, n_steps = ages.shape[1], leave.shape[2] // k, len(leg_of_step)
    n_starts, n_legs = ages.shape[2] // (k * n_ages), out.shape[1] // n_rows
    width, ended, oldest = out.shape[2] // n_starts, np.empty(k), 0.0
    for d in range(len(ages)):
        for row in range(n_rows):
            now = ages[d, row]
            for t in range(n_steps):
                entry, sums = entries[row * n_steps + t], out[d, row * n_legs + leg_of_step[t]]
                chances, moves = leave[d, entry], jump[d, entry]
                for s in range(n_starts):
                    for i in range(k):
                        at, older, gone, staying = (s * k + i) * n_ages, 0.0, 0.0, 0.0
                        for age in range(n_ages):
                            mass, chance = now[at + age], chances[i * n_ages + age]
                            now[at + age], older = older, mass * (1 - chance)
                            gone, staying = gone + mass * chance, staying + older
                        now[at + n_ages - 1] += older
                        oldest = max(oldest, older)
                        ended[i], sums[s * width + i] = gone, staying
                        sums[s * width + k + i] += gone + staying
                    for j in range(k):
                        entering = 0.0
                        for i in range(k):
                            entering += ended[i] * moves[i * k + j]
                        now[(s * k + j) * n_ages] += entering
                        sums[s * width + j] += entering
                    for m in range(width - 2 * k):
                        sums[s * width + 2 * k + m] += ended[origin[m]] * moves[origin[m] * k + target[m]]
    return oldest
