"""exp(Q t) and its adjoint for eight steps at once, each with a generator of its own.

Each entry of a matrix is a vector, with a lane for each step. The series is that of `continuous.steps`, with
B = (Q + r I) t, and again nothing is subtracted. A step that is long, or whose rates are not finite, is left out.
The others are marked as `done`.
"""

import math

import numpy as np

from bayes_hmm._backend.linking import B1, F1, F2, F3, I1, WIDTH, Out1, Out2, Out3, OutBools, inlined, routine
from bayes_hmm._backend.simd import Vector, any_above, exp, load, maximum, on_stack, store, zeros
from bayes_hmm._backend.transposing import transpose
from bayes_hmm.kernels.continuous.series import LONGEST, last_term
from bayes_hmm.kernels.rows import aligned

LANES, MOST_STATES = 8, 16
_ROW = LANES * MOST_STATES
_REACH = 4.0
"""Above this r t, a step's matrix comes from squaring. So few squarings need no rescaling of the rows."""
_INVERSE_FACTORIALS = np.array([1 / math.factorial(n) for n in range(64)])
_ROUNDING = 4e-15
# The matrices in scratch. The gradient needs no powers, and uses their places.
_B, _B2, _B3, _B4, _SUM, _OTHER_SUM, _JUMPS = range(7)
_GIVEN, _FOUND = _B2, _B3


@inlined
def _at(k: int, matrix: int, i: int, j: int) -> int:
    return ((matrix * k + i) * k + j) * LANES


@inlined
def _absolute(v: Vector) -> Vector:
    return maximum(v, 0.0 - v)


@inlined
def _carry(k: int, stack: F3, places: I1, work: Out2, matrix: int, inwards: bool) -> None:
    """Copy the matrices at eight flat offsets of a stack into the lanes of one in scratch, or the other way."""
    entries = on_stack(LANES, 0)
    for lane in range(LANES):
        entries[lane] = _at(k, matrix, 0, lane)
    if k * k < LANES:
        for lane in range(LANES):
            for entry in range(k * k):
                here, there = entries[entry] + lane, places[lane] + entry
                if inwards:
                    store(work, here, load(zeros(1), stack, there))
                else:
                    store(stack, there, load(zeros(1), work, here))
        return
    for block in range(0, k * k, LANES):
        first = min(block, k * k - LANES)
        if inwards:
            transpose(stack, places, first, work, entries, first * LANES)
        else:
            transpose(work, entries, first * LANES, stack, places, first)


@inlined
def _step(steps: I1, place: int) -> int:
    """Lanes past the last step repeat it."""
    return steps[min(place, len(steps) - 1)]


@routine
def _begin(
    generator: F3, gaps: F1, entries: I1, exact: B1, steps: I1, first: int, work: Out2, reaches: Out1, done: OutBools
) -> tuple[float, bool]:
    """Fill in B, each lane's r t, and its closing matrix if any step is exact. Give the largest r t, and if any is."""
    zero, spans, places, jumps = zeros(LANES), on_stack(LANES, 0.0), on_stack(LANES, 0), False
    for lane in range(LANES):
        u = _step(steps, first + lane)
        spans[lane], places[lane], jumps = gaps[u], entries[u] * WIDTH * WIDTH, jumps | exact[u]
    _carry(WIDTH, generator, places, work, _B, True)
    rate, finite, span = zero, zero, load(zero, spans, 0)
    for i in range(WIDTH):
        leaving, diagonal = zero, load(zero, work, _at(WIDTH, _B, i, i))
        for j in range(WIDTH):
            leaving += zero if i == j else load(zero, work, _at(WIDTH, _B, i, j))
        rate = maximum(rate, maximum(_absolute(leaving), _absolute(diagonal)))
        finite += (leaving + diagonal) * 0.0
    store(reaches, 0, rate * span + finite)
    reach = 0.0
    for lane in range(LANES):
        u = _step(steps, first + lane)
        done[u], spans[lane] = reaches[lane] <= LONGEST, exact[u]
        reach = max(reach, reaches[lane] if done[u] else 0.0)
    is_exact = load(zero, spans, 0)
    for i in range(WIDTH):
        for j in range(WIDTH):
            entry = load(zero, work, _at(WIDTH, _B, i, j))
            store(work, _at(WIDTH, _B, i, j), (entry + rate if i == j else entry) * span)
            if jumps:
                store(work, _at(WIDTH, _JUMPS, i, j), 1.0 - is_exact if i == j else entry * is_exact)
    return reach, jumps


@inlined
def _add_product(k: int, source: F2, at: int, work: F2, matrix: int, turned: bool, row: Out1) -> None:
    """Add to `row` the row of `source` at a flat offset, times a matrix or its transpose."""
    zero = zeros(LANES)
    for i in range(k):
        factor = load(zero, source, at + i * LANES)
        for j in range(k):
            entry = load(zero, work, _at(k, matrix, j, i) if turned else _at(k, matrix, i, j))
            store(row, j * LANES, load(zero, row, j * LANES) + factor * entry)


@inlined
def _copy(k: int, source: F2, at_source: int, factor: Vector, out: Out2, at_out: int) -> None:
    """A row, times a factor."""
    for j in range(0, k * LANES, LANES):
        store(out, at_out + j, load(zeros(LANES), source, at_source + j) * factor)


@routine
def _multiply(generator: F3, work: Out2, a: int, b: int, out: int, add: bool) -> None:
    """Set or `add` a product. The generators give only the number of states."""
    zero, row = zeros(LANES), on_stack(_ROW, 0.0)
    for i in range(WIDTH):
        for j in range(WIDTH):
            store(row, j * LANES, load(zero, work, _at(WIDTH, out, i, j)) if add else zero)
        _add_product(WIDTH, work, _at(WIDTH, a, i, 0), work, b, False, row)
        _copy(WIDTH, row, 0, 1.0, work, _at(WIDTH, out, i, 0))


@routine
def matrices_in_lanes(generator: F3, gaps: F1, entries: I1, exact: B1, steps: I1, result: Out3, done: OutBools) -> None:
    """Fill in the matrices of `steps`. Four terms are summed at a time, by Paterson and Stockmeyer's rule."""
    zero, size, weights = zeros(LANES), _at(WIDTH, 1, 0, 0), _INVERSE_FACTORIALS
    work, reaches, places = aligned(_JUMPS + 1, size), np.zeros(LANES), on_stack(LANES, 0)
    for first in range(0, len(steps), LANES):
        reach, jumps = _begin(generator, gaps, entries, exact, steps, first, work, reaches, done)
        share, halvings = 1.0, 0
        while reach * share > _REACH:
            share, halvings = 0.5 * share, halvings + 1
        if halvings:
            _copy(WIDTH * WIDTH, work, 0, share, work, 0)
        for power in range(_B, _B4):
            _multiply(generator, work, power, _B, power + 1, False)
        decay, top = exp(load(zero, reaches, 0) * -share), (last_term(WIDTH, reach * share) - 1) // 4 * 4
        now, before = _SUM, _OTHER_SUM
        for n in range(top, -1, -4):
            now, before = before, now
            c1, c2 = decay * weights[n + 1], decay * weights[n + 2]
            c3, c4 = decay * weights[n + 3], decay * weights[n + 4]
            for at in range(0, size, LANES):
                high = c4 * load(zero, work, _B4 * size + at) + c3 * load(zero, work, _B3 * size + at)
                terms = high + c2 * load(zero, work, _B2 * size + at) + c1 * load(zero, work, at)
                store(work, now * size + at, terms)
            if n < top:
                _multiply(generator, work, before, _B4, now, True)
        for i in range(WIDTH):
            store(work, _at(WIDTH, now, i, i), load(zero, work, _at(WIDTH, now, i, i)) + decay)
        for level in range(halvings + jumps):
            now, before = before, now
            _multiply(generator, work, before, before if level < halvings else _JUMPS, now, False)
        for lane in range(LANES):
            places[lane] = _step(steps, first + lane) * WIDTH * WIDTH
        _carry(WIDTH, result, places, work, now, False)


@inlined
def _factorise(k: int, work: F2, ends: Out2) -> bool:
    """Put a and b in `ends`, and say if every lane's given slope is their outer product, as that of one row is."""
    zero = zeros(LANES)
    whole, misfit = zero, zero
    for i in range(k):
        along, down = zero, zero
        for j in range(k):
            along += load(zero, work, _at(k, _GIVEN, i, j))
            down += _absolute(load(zero, work, _at(k, _GIVEN, j, i)))
        store(ends, i * LANES, along)
        store(ends, (k + i) * LANES, down)
        whole += down
    _copy(k, ends, k * LANES, 1.0 / maximum(whole, 1e-300), ends, k * LANES)
    for i in range(k):
        for j in range(k):
            given = load(zero, work, _at(k, _GIVEN, i, j))
            error = given - load(zero, ends, i * LANES) * load(zero, ends, (k + j) * LANES)
            misfit = maximum(misfit, _absolute(error) - _ROUNDING * _absolute(given))
    return not any_above(misfit, 0.0)


@routine
def _add_slope(generator: F3, work: Out2, ends: F2, reaches: F1, order: int, jumps: bool, terms: Out2) -> None:
    """Add the gradient of a' exp(Q t) b in Q t to `_FOUND`, and that in the closing matrix to `_SUM`.

    The first is exp(-r t) times the sum over n of the outer product of u[n] = a' B^n / n! and
    w[n] = (b + B w[n + 1]) / (n + 1). So it takes products of matrices and vectors alone.
    """
    zero, wide = zeros(LANES), WIDTH * LANES
    row, b, u, w = on_stack(_ROW, 0.0), on_stack(_ROW, 0.0), on_stack(_ROW, 0.0), on_stack(_ROW, 0.0)
    if jumps:
        _add_product(WIDTH, ends, wide, work, _JUMPS, True, b)
    else:
        _copy(WIDTH, ends, wide, 1.0, b, 0)
    _copy(WIDTH, ends, 0, exp(0.0 - load(zero, reaches, 0)), u, 0)
    for n in range(order):
        _copy(WIDTH, u, 0, 1.0, terms, 2 * n * wide)
        for j in range(0, wide, LANES):
            store(row, j, zero)
        _add_product(WIDTH, u, 0, work, _B, False, row)
        _copy(WIDTH, row, 0, 1 / (n + 1), u, 0)
        _copy(WIDTH, b, 0, 1.0, row, 0)
        _add_product(WIDTH, w, 0, work, _B, True, row)
        _copy(WIDTH, row, 0, 1 / (order - n), w, 0)
        _copy(WIDTH, w, 0, 1.0, terms, (2 * (order - n) - 1) * wide)
    for i in range(WIDTH):
        _copy(WIDTH, work, _at(WIDTH, _FOUND, i, 0), 1.0, row, 0)
        reached = zero
        for n in range(0, 2 * order * wide, 2 * wide):
            factor = load(zero, terms, n + i * LANES)
            reached += factor
            for j in range(0, wide, LANES):
                store(row, j, load(zero, row, j) + factor * load(zero, terms, n + wide + j))
        _copy(WIDTH, row, 0, 1.0, work, _at(WIDTH, _FOUND, i, 0))
        for j in range(WIDTH if jumps else 0):
            at = _at(WIDTH, _SUM, i, j)
            store(work, at, load(zero, work, at) + reached * load(zero, ends, wide + j * LANES))


@routine
def gradient_in_lanes(
    generator: F3, gaps: F1, entries: I1, exact: B1, d_steps: F3, steps: I1, result: Out3, done: OutBools
) -> None:
    """Add the share of `steps` to the generators' gradient. A slope that is no outer product goes row by row."""
    zero, size = zeros(LANES), _at(WIDTH, 1, 0, 0)
    work, ends, reaches = aligned(_JUMPS + 1, size), aligned(2, WIDTH * LANES), np.zeros(LANES)
    terms, slopes = aligned(2 * last_term(WIDTH, LONGEST), WIDTH * LANES), np.empty((LANES, WIDTH, WIDTH))
    spans, places = on_stack(LANES, 0.0), on_stack(LANES, 0)
    for first in range(0, len(steps), LANES):
        reach, jumps = _begin(generator, gaps, entries, exact, steps, first, work, reaches, done)
        for lane in range(LANES):
            u = _step(steps, first + lane)
            spans[lane], places[lane] = gaps[u], u * WIDTH * WIDTH
        _carry(WIDTH, d_steps, places, work, _GIVEN, True)
        for at in range(0, size, LANES):
            store(work, _FOUND * size + at, zero)
            store(work, _SUM * size + at, zero)
        whole = _factorise(WIDTH, work, ends)
        for part in range(1 if whole else WIDTH):
            for i in range(0 if whole else WIDTH):
                store(ends, i * LANES, zero + 1.0 * (i == part))
                store(ends, (WIDTH + i) * LANES, load(zero, work, _at(WIDTH, _GIVEN, part, i)))
            _add_slope(generator, work, ends, reaches, last_term(WIDTH, reach), jumps, terms)
        span, is_exact = load(zero, spans, 0), 1.0 - load(zero, work, _JUMPS * size)
        for i in range(WIDTH):
            for j in range(WIDTH):
                slope = load(zero, work, _at(WIDTH, _FOUND, i, j)) * span
                if jumps and i != j:
                    slope += load(zero, work, _at(WIDTH, _SUM, i, j)) * is_exact
                store(work, _at(WIDTH, _FOUND, i, j), slope)
        for lane in range(LANES):
            places[lane] = lane * WIDTH * WIDTH
        _carry(WIDTH, slopes, places, work, _FOUND, False)
        for lane in range(min(LANES, len(steps) - first)):
            u = steps[first + lane]
            if done[u]:
                for i in range(WIDTH):
                    at, row = (entries[u] * WIDTH + i) * WIDTH, load(zeros(WIDTH), slopes, (lane * WIDTH + i) * WIDTH)
                    store(result, at, load(row, result, at) + row)
