"""Step matrices exp(Q t) for many gaps t, their adjoint and their integrals, by uniformisation.

With r the fastest rate of leaving a state, B = (Q + r I) h has no negative entry, and for t <= h

    exp(Q t) = exp(-r t) * sum over n of (t / h)^n B^n / n!.

The matrices B^n / n! are found once for each generator. A longer gap is halved until it fits, and the
result is squared as often. Nothing is subtracted, so every entry has a small relative error. Where few gaps share a
generator, `lone_steps` is quicker, and takes those that it can.

Step u has the gap `gaps[u]` and the generator `entries[u]`. Where `exact[u]`, it ends with a jump: its
matrix is exp(Q t) times Q without its diagonal. Callers check the shapes and that no gap is negative.
"""

import numpy as np

from bayes_hmm._backend.linking import B1, F1, F2, F3, I1, WIDTH, Out2, Out3, OutInts, inlined, routine
from bayes_hmm._backend.simd import Vector, add_outer, load, store, total, vecmat, zeros
from bayes_hmm.kernels.continuous.lone_steps import lone_steps
from bayes_hmm.kernels.continuous.series import MAX_HALVINGS as MAX_HALVINGS
from bayes_hmm.kernels.continuous.series import last_term

ROW_SUM_TOLERANCE = 1e-14
"""If Q's rows sum to 0 within this share of their size, each squaring rescales its rows to sum to 1."""

_LANES = 16
_MAX_REACH = 8
_STEP, _SPARE, _SLOPE, _TURNED, _JUMPS = range(5)


@inlined
def _order(n_states: int, x: float) -> int:
    """The last term that counts when r t = x, made odd."""
    return last_term(n_states, x) | 1


@inlined
def _stride(n_states: int) -> int:
    """Scratch holds one matrix in each row, padded so that whole vectors can be read and written."""
    return (n_states * n_states // _LANES + 1) * _LANES


@inlined
def _multiply(zero: Vector, k: int, a: F2, at_a: int, b: F2, at_b: int, out: Out2, at_out: int) -> None:
    """A product of k by k matrices at flat offsets. It may overwrite the left factor."""
    for i in range(k):
        store(out, at_out + i * k, vecmat(load(zero, a, at_a + i * k), b, at_b))


@inlined
def _copy(zero: Vector, k: int, source: F2, at_source: int, out: Out2, at_out: int) -> None:
    for i in range(k):
        store(out, at_out + i * k, load(zero, source, at_source + i * k))


@inlined
def _transpose(k: int, source: F2, row: int, work: Out2) -> None:
    for i in range(k):
        for j in range(k):
            work[_TURNED, j * k + i] = source[row, i * k + j]


@inlined
def _halve(gap: float, unit: float) -> tuple[float, int]:
    halvings = 0
    while gap > unit:
        gap, halvings = 0.5 * gap, halvings + 1
    return gap, halvings


@inlined
def _series(k: int, powers: F2, rate: float, unit: float, gap: float, work: Out2) -> None:
    """exp(Q gap) for a gap of at most `unit`, by Horner's rule on the even and the odd terms."""
    wide, stride = zeros(_LANES), _stride(k)
    order, ratio, decay = _order(k, rate * gap), gap / unit, np.exp(-rate * gap)
    for at in range(0, k * k, _LANES):
        even, odd = wide, wide
        for n in range(order, 0, -2):
            even = even * (ratio * ratio) + load(wide, powers, (n - 1) * stride + at)
            odd = odd * (ratio * ratio) + load(wide, powers, n * stride + at)
        store(work, _STEP * stride + at, (even + odd * ratio) * decay)


@inlined
def _square(zero: Vector, k: int, conservative: bool, work: Out2) -> None:
    step, spare = _STEP * _stride(k), _SPARE * _stride(k)
    _multiply(zero, k, work, step, work, step, work, spare)
    for i in range(k):
        row = load(zero, work, spare + i * k)
        store(work, step + i * k, row / total(row) if conservative else row)


@routine
def _prepare(n_states: int, entries: I1, n_entries: int, done: B1) -> tuple[OutInts, OutInts, Out2, Out2]:
    """The steps that are not `done` in order of their generator, where each generator's steps begin, and scratch."""
    bounds, steps = np.zeros(n_entries + 2, dtype=np.int64), np.arange(len(entries))
    if n_entries == 1:
        bounds[1] = len(entries)
    else:
        for u, m in enumerate(entries):
            bounds[m + 2] += not done[u]
        for m in range(n_entries):
            bounds[m + 2] += bounds[m + 1]
        for u, m in enumerate(entries):
            if not done[u]:
                steps[bounds[m + 1]] = u
                bounds[m + 1] += 1
    powers = np.zeros((_order(n_states, _MAX_REACH) + 1, _stride(n_states)))
    return steps, bounds, powers, np.zeros((_JUMPS + 1, _stride(n_states)))


@routine
def _expand(generator: F2, gaps: F1, steps: I1, powers: Out2, work: Out2) -> tuple[float, float, bool]:
    """Fill in B^n / n! and the jump rates. Return r (NaN unless Q is finite), h, and if rows sum to 0."""
    zero, stride = zeros(WIDTH), _stride(WIDTH)
    rate, conservative, finite = 0.0, True, True
    for i in range(WIDTH):
        leaving = 0.0
        for j in range(WIDTH):
            work[_JUMPS, i * WIDTH + j] = 0.0 if i == j else generator[i, j]
            leaving += work[_JUMPS, i * WIDTH + j]
        finite &= abs(leaving) + abs(generator[i, i]) < np.inf
        conservative &= abs(leaving + generator[i, i]) <= ROW_SUM_TOLERANCE * leaving
        rate = max(rate, abs(leaving), abs(generator[i, i]))
    if not finite:
        return np.nan, np.nan, False
    longest = 1e-100
    for u in steps:
        longest = max(longest, gaps[u])
    # A longer series saves squarings, which pays only if enough gaps share its powers.
    unit = min(longest, min(_MAX_REACH, max(0.5, len(steps) / WIDTH)) / rate)
    for i in range(WIDTH):
        for j in range(WIDTH):
            powers[0, i * WIDTH + j] = i == j
            powers[1, i * WIDTH + j] = (generator[i, j] + (i == j) * rate) * unit
    for n in range(2, _order(WIDTH, rate * unit) + 1):
        for i in range(WIDTH):
            row = vecmat(load(zero, powers, (n - 1) * stride + i * WIDTH), powers, stride)
            store(powers, n * stride + i * WIDTH, row * (1 / n))
    return rate, unit, conservative


@routine
def step_matrices(generator: F3, gaps: F1, entries: I1, exact: B1) -> Out3:
    """Each step's matrix."""
    zero, stride = zeros(WIDTH), _stride(WIDTH)
    result, done = np.empty((len(gaps), WIDTH, WIDTH)), np.empty(0, dtype=np.bool_)
    if len(generator) > 1:
        done = lone_steps(generator, gaps, entries, exact, generator[:0], result)
    steps, bounds, powers, work = _prepare(WIDTH, entries, len(generator), done)
    for m in range(len(generator)):
        if bounds[m] == bounds[m + 1]:
            continue
        own = steps[bounds[m] : bounds[m + 1]]
        rate, unit, conservative = _expand(generator[m], gaps, own, powers, work)
        for u in own:
            if not rate * gaps[u] <= 2.0**MAX_HALVINGS:
                for i in range(WIDTH):
                    store(result, (u * WIDTH + i) * WIDTH, zero + np.nan)
                continue
            gap, halvings = _halve(gaps[u], unit)
            _series(WIDTH, powers, rate, unit, gap, work)
            for _ in range(halvings):
                _square(zero, WIDTH, conservative, work)
            if exact[u]:
                _multiply(zero, WIDTH, work, _STEP * stride, work, _JUMPS * stride, work, _STEP * stride)
            _copy(zero, WIDTH, work, _STEP * stride, result, u * WIDTH * WIDTH)
    return result


@routine
def _undo_squarings(d_step: F2, d_generator: Out2, halvings: int, exact: bool, conservative: bool, work: Out2) -> None:
    """Carry a step's slope back to its series, whose value is in `work`.

    A squaring of P sends the slope D to D P' + P' D. These maps commute, so they can run in the order in
    which the squares arise, and none of the squares has to be kept.
    """
    zero, stride = zeros(WIDTH), _stride(WIDTH)
    slope, spare, turned = _SLOPE * stride, _SPARE * stride, _TURNED * stride
    if exact:
        _transpose(WIDTH, work, _JUMPS, work)
        _multiply(zero, WIDTH, work, slope, work, turned, work, slope)
    for _ in range(halvings):
        _transpose(WIDTH, work, _STEP, work)
        _multiply(zero, WIDTH, work, turned, work, slope, work, spare)
        for at in range(0, WIDTH * WIDTH, WIDTH):
            row = vecmat(load(zero, work, slope + at), work, turned) + load(zero, work, spare + at)
            store(work, slope + at, row)
        _square(zero, WIDTH, conservative, work)
    if exact:
        _transpose(WIDTH, work, _STEP, work)
        _multiply(zero, WIDTH, work, turned, d_step, 0, work, spare)
        for i in range(WIDTH):
            for j in range(WIDTH):
                d_generator[i, j] += 0.0 if i == j else work[_SPARE, i * WIDTH + j]


@routine
def _undo_powers(d_generator: Out2, powers: F2, d_powers: Out2, order: int, unit: float, work: Out2) -> None:
    """Add the slope in Q that follows from the slopes in B^n / n!, and set those back to 0."""
    zero, stride = zeros(WIDTH), _stride(WIDTH)
    _transpose(WIDTH, powers, 1, work)
    for n in range(order, 0, -1):
        for at in range(n * stride, n * stride + WIDTH * WIDTH, WIDTH):
            slope = load(zero, d_powers, at) * (1 / n)
            store(d_powers, at, zero)
            add_outer(d_generator, 0, load(zero, powers, at - stride), slope * unit)
            below = load(zero, d_powers, at - stride) + vecmat(slope, work, _TURNED * stride)
            store(d_powers, at - stride, below)


@routine
def generator_gradient(generator: F3, gaps: F1, entries: I1, exact: B1, d_steps: F3) -> Out3:
    """The gradient of sum(d_steps * step_matrices) in every entry of every generator."""
    zero, wide, stride = zeros(WIDTH), zeros(_LANES), _stride(WIDTH)
    result, done = np.zeros(generator.shape), np.empty(0, dtype=np.bool_)
    if len(generator) > 1:
        done = lone_steps(generator, gaps, entries, exact, d_steps, result)
    steps, bounds, powers, work = _prepare(WIDTH, entries, len(generator), done)
    d_powers = np.zeros(powers.shape)
    for m in range(len(generator)):
        if bounds[m] == bounds[m + 1]:
            continue
        own = steps[bounds[m] : bounds[m + 1]]
        rate, unit, conservative = _expand(generator[m], gaps, own, powers, work)
        highest = 0
        for u in own:
            if not rate * gaps[u] <= 2.0**MAX_HALVINGS:
                for i in range(WIDTH):
                    store(result, (m * WIDTH + i) * WIDTH, zero + np.nan)
                continue
            gap, halvings = _halve(gaps[u], unit)
            _copy(zero, WIDTH, d_steps, u * WIDTH * WIDTH, work, _SLOPE * stride)
            if halvings > 0 or exact[u]:
                _series(WIDTH, powers, rate, unit, gap, work)
                _undo_squarings(d_steps[u], result[m], halvings, exact[u], conservative, work)
            order, ratio, decay = _order(WIDTH, rate * gap), gap / unit, np.exp(-rate * gap)
            highest = max(highest, order)
            for at in range(0, WIDTH * WIDTH, _LANES):
                even, weight = load(wide, work, _SLOPE * stride + at) * decay, 1.0
                odd = even * ratio
                for n in range(at, order * stride, 2 * stride):
                    store(d_powers, n, load(wide, d_powers, n) + even * weight)
                    store(d_powers, n + stride, load(wide, d_powers, n + stride) + odd * weight)
                    weight *= ratio * ratio
        _undo_powers(result[m], powers, d_powers, highest, unit, work)
    return result


@routine
def step_integrals(generator: F3, gaps: F1, entries: I1) -> Out3:
    """For each step, the integral of exp(Q u) from u = 0 to its gap."""
    zero, stride = zeros(WIDTH), _stride(WIDTH)
    steps, bounds, powers, work = _prepare(WIDTH, entries, len(generator), np.zeros(len(gaps), dtype=np.bool_))
    result = np.full((len(gaps), WIDTH, WIDTH), np.nan)
    for m in range(len(generator)):
        own = steps[bounds[m] : bounds[m + 1]]
        rate, unit, conservative = _expand(generator[m], gaps, own, powers, work)
        for u in own:
            if not rate * gaps[u] <= 2.0**MAX_HALVINGS:
                continue
            gap, halvings = _halve(gaps[u], unit)
            _series(WIDTH, powers, rate, unit, gap, work)
            x, ratio = rate * gap, gap / unit
            for at in range(0, WIDTH * WIDTH, WIDTH):
                partial, weight = zero, 0.0
                for n in range(_order(WIDTH, x), -1, -1):
                    weight = (1 + x * weight) / (n + 1)  # the integral of s^n exp(x - x s) over (0, 1)
                    partial = partial * ratio + load(zero, powers, n * stride + at) * weight
                row = partial * (gap * np.exp(-x))
                store(result, u * WIDTH * WIDTH + at, row)
            for _ in range(halvings):
                for at in range(u * WIDTH * WIDTH, (u + 1) * WIDTH * WIDTH, WIDTH):
                    row = load(zero, result, at)
                    store(result, at, row + vecmat(row, work, _STEP * stride))
                _square(zero, WIDTH, conservative, work)
    return result
