"""The semi-Markov filter and leave-one-out smoother in probabilities. `semi_markov.ages` lists the arguments.

Every step adds a `floor` to each age that exceeds what underflow can take, so all weights are upper bounds, and
their excess grows at least in proportion to the floor. If the `sums` that normalise them do not change when the
floor is made far larger, the excess is negligible. The caller checks that, unless `floors_share`
already shows it, and otherwise works in logarithms.
"""

import numpy as np

from bayes_hmm._backend.linking import F1, F2, F3, I1, Out1, Out2, Out3, OutInts, routine
from bayes_hmm._backend.simd import load, shift_down, shift_up, store, total, zeros
from bayes_hmm.kernels.rows import aligned, scale_emissions
from bayes_hmm.kernels.semi_markov.ages import (
    Model,
    first_weights,
    hazard_tables,
    log_start,
    prepare,
    probabilities,
    shared_entry,
    start_key,
)
from bayes_hmm.kernels.semi_markov.paths import walk

PREDICTED, FILTERED, LEFT_OUT = range(3)
SCORE, OTHERS, JOINT, LATER = range(4)
"""A row's `sums`: p(it | earlier rows), and the scaled weights of all other rows, of all rows and of later rows."""

_LIFT = 1e150
"""Keeps the product of two floors from underflowing."""

Tables = tuple[F2, F2, F2]
"""The scaled emissions and, by slot, the probabilities of ending and of going on."""


@routine
def _forward(
    weights: Out2, keep: bool, model: Model, tables: Tables, low: int, high: int, floor: float, laws: Out3, sums: Out2
) -> None:
    """From the prediction for row `low`, in `weights[0]`, to that for `high`: in place, or to `keep` one a row."""
    jump, index, sizes, offsets = model.jump, model.entry_of_row, model.sizes, model.offsets
    emission, ending, staying = tables
    zero, width, leaving = zeros(8), weights.shape[1], np.empty(len(sizes))
    for t in range(low, high):
        base, j = shared_entry(index, len(ending), t) * width, shared_entry(index, len(jump), t)
        now, score = (t - low) * width * keep, 0.0
        for k in range(len(sizes)):
            mass, ends = zero, zero
            for at in range(offsets[k], offsets[k + 1], 8):
                alpha = load(zero, weights, now + at)
                mass, ends = mass + alpha, alpha * load(zero, ending, base + at) + ends
            laws[PREDICTED, t, k], leaving[k] = total(mass), total(ends) * emission[t, k]
            score += laws[PREDICTED, t, k] * emission[t, k]
        sums[t, SCORE], after, least = score, now + width * keep, floor / score
        for k in range(len(sizes)):
            emit, enter, tail = emission[t, k] / score, 0.0, offsets[k + 1] - 8
            laws[FILTERED, t, k] = laws[PREDICTED, t, k] * emit
            for i in range(len(sizes)):
                enter += leaving[i] * jump[j, i, k]
            younger = zero + (enter / score + least)
            for at in range(offsets[k], tail, 8):
                aged = load(zero, weights, now + at) * (load(zero, staying, base + at) * emit) + least
                store(weights, after + at, shift_up(younger, aged))
                younger = aged
            aged = load(zero, weights, now + tail) * (load(zero, staying, base + tail) * emit) + least
            store(weights, after + tail, aged + shift_up(younger, zero))


@routine
def _backward(
    beta: Out1, block: F2, model: Model, tables: Tables, low: int, high: int, stop: int, floor: float, laws: Out3,
    sums: Out2,
) -> None:  # fmt: skip
    """Take `beta` from row `high` back to `low`, against the predictions in `block`. The sequence ends at `stop`."""
    jump, index, sizes, offsets = model.jump, model.entry_of_row, model.sizes, model.offsets
    emission, ending, staying = tables
    zero, width, entering, emits = zeros(8), len(beta), np.empty(len(sizes)), np.zeros(len(sizes))
    for t in range(high - 1, low - 1, -1):
        base, j = shared_entry(index, len(ending), t) * width, shared_entry(index, len(jump), t)
        last, others, joint, later = t == stop - 1, 0.0, 0.0, 0.0
        scale = 1.0 if last else 1.0 / sums[t + 1, LATER]
        for k in range(len(sizes)):
            emits[k] = 1.0 - model.complete if last else emission[t + 1, k] * scale
            entering[k] = emits[k] * beta[offsets[k]]
        for k in range(len(sizes)):
            leave, at = 1.0 * last, offsets[k + 1] - 8
            for i in range(0 if last else len(sizes)):
                leave += jump[j, k, i] * entering[i]
            older, mass, dot, least = load(zero, beta, at), zero, zero, floor * max(scale, 1.0)
            while at >= offsets[k]:
                held, end = load(zero, beta, at), load(zero, ending, base + at) * leave + least
                now = (load(zero, staying, base + at) * emits[k]) * shift_down(held, older) + end
                store(beta, at, now)
                older, mass, dot = held, mass + now, (now * _LIFT) * load(zero, block, (t - low) * width + at) + dot
                at -= 8
            laws[LEFT_OUT, t, k] = total(dot)
            others, joint = others + total(dot), joint + total(dot) * emission[t, k]
            later += total(mass) * emission[t, k]
        sums[t, OTHERS], sums[t, JOINT], sums[t, LATER] = others, joint, later
        for k in range(len(sizes)):
            laws[LEFT_OUT, t, k] /= others


@routine
def scaled_filter(
    log_emission: F2, initial: F2, jump: F3, logit_hazard: F3, start_ages: F3, lengths: I1, index: I1,
    ages: I1, edges: I1, leave_out: bool, floor: float, steps: I1, uniforms: F1,
) -> tuple[Out3, Out2, OutInts]:  # fmt: skip
    """The laws (3, N, K), the last only with `leave_out`; their sums (N, 4); and a path through each sequence's
    last `steps` rows, drawn with one uniform a row from what the earlier rows predict. `steps` may be empty.

    For `leave_out`, about sqrt(length) predictions are kept, and the rest are redone from them a block at a time.
    """
    n_rows, n_states = log_emission.shape
    model = prepare(n_rows, n_states, initial, jump, logit_hazard, start_ages, lengths, index, ages, edges)
    ending, staying = hazard_tables(model.logits, False)
    tables, width = (scale_emissions(log_emission)[0], ending, staying), ending.shape[1]
    laws, sums = np.zeros((LEFT_OUT + 1, n_rows, n_states)), np.ones((n_rows, LATER + 1))
    every = int(np.sqrt(lengths.max())) + 1 if leave_out else 0
    block, kept, beta = aligned(every + 1, width), aligned(every, width), aligned(1, width)[0]
    current, path = block[0], np.empty(len(uniforms), dtype=np.int64)
    stop, drawn, held, law = 0, 0, -1, np.empty(0)
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        key = start_key(model, s, start)
        if key != held:
            held, law = key, probabilities(log_start(model, key))
        first_weights(current, model, s, law, floor)
        if len(steps):
            if len(steps) != len(lengths) or not 0 < steps[s] <= min(lengths[s], len(path) - drawn):
                raise ValueError("each sequence needs a number of its last rows, and each of those a uniform")
            _forward(block, False, model, tables, start, stop - steps[s], floor, laws, sums)
            start, own, drawn = stop - steps[s], slice(drawn, drawn + steps[s]), drawn + steps[s]
            walk(model, ending, current.copy(), start, uniforms[own], path[own])
        if not leave_out:
            _forward(block, False, model, tables, start, stop, floor, laws, sums)
            continue
        n_blocks = (lengths[s] + every - 1) // every
        for number in range(n_blocks):
            low = start + number * every
            for at in range(width):
                kept[number, at], beta[at] = block[0, at], 1.0
            _forward(block, False, model, tables, low, min(low + every, stop), floor, laws, sums)
        for number in range(n_blocks - 1, -1, -1):
            low = start + number * every
            for at in range(width):
                block[0, at] = kept[number, at]
            _forward(block, True, model, tables, low, min(low + every, stop), floor, laws, sums)
            _backward(beta, block, model, tables, low, min(low + every, stop), stop, floor, laws, sums)
    return laws, sums, path


@routine
def floors_share(sums: F2, floor: float) -> float:
    """After `leave_out`, a bound on the share of the likelihood that came from the floors of both passes."""
    share = 0.0
    for t in range(len(sums)):
        forward = 2 * sums[t, LATER] / min(sums[max(t - 1, 0), SCORE], 1.0)
        backward = sums[t, SCORE] / min(sums[min(t + 1, len(sums) - 1), LATER], 1.0)
        share += (forward + backward) * (floor * _LIFT / sums[t, JOINT])
    return share
