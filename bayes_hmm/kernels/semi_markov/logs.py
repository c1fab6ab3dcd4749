"""The semi-Markov passes in logarithms: exact whatever the data, and several times slower than scaling.

A backward pass leaves `marks` (N, 5, K), all on one running scale. At row t and state k they hold the
emission (EMIT), the weight of later rows if the episode ends here (LEAVE), and the weight of this and
later rows if one begins here (ENTER). The scaled pass adds the tail's weight and the largest of any age.
"""

import numpy as np

from bayes_hmm._backend.linking import F1, F2, F3, I1, Out1, Out2, Out3, inlined, routine
from bayes_hmm._backend.simd import Vector, exp, largest, load, maximum, shift_down, shift_up, store, zeros
from bayes_hmm.kernels.logarithms import log1p
from bayes_hmm.kernels.markov.logs import GRADIENT, LEAVE_OUT, capped_exp
from bayes_hmm.kernels.rows import aligned, log_add
from bayes_hmm.kernels.semi_markov.ages import (
    LOWEST,
    LogArrays,
    Logs,
    Model,
    Slopes,
    add_start_gradient,
    hazard_tables,
    log_dot,
    log_start,
    prepare,
    probabilities,
    shared_entry,
    start_key,
)

EMIT, LEAVE, ENTER, TAIL, TOP = range(5)
VALUE, PAIRWISE = LEAVE_OUT + 1, LEAVE_OUT + 2
"""Two tasks beside those of `markov.logs`. PAIRWISE gives the gradient in each row's own jump matrix."""


@routine
def log_tables(model: Model) -> Logs:
    log_jump = np.empty(model.jump.shape)
    for at in np.ndindex(log_jump.shape):
        log_jump[at] = np.log(model.jump[at])
    log_end, log_stay = hazard_tables(model.logits, True)
    return LogArrays(log_jump, log_end, log_stay)


@inlined
def _log_add(a: Vector, b: Vector) -> Vector:
    top = maximum(a, b)
    level = maximum(top, LOWEST)
    return top + log1p(exp((a - level) + (b - level)))


@routine
def grow_older(alpha: Out1, log_stay: F2, m: int, low: int, high: int, emit: float, enter: float) -> None:
    """Move one state's log weights on by a row, with `enter` as the weight of age 1."""
    zero, base, tail = zeros(8), m * len(alpha), high - 8
    younger = zero + enter
    for at in range(low, tail, 8):
        aged = load(zero, alpha, at) + load(zero, log_stay, base + at) + emit
        store(alpha, at, shift_up(younger, aged))
        younger = aged
    aged = load(zero, alpha, tail) + load(zero, log_stay, base + tail) + emit
    store(alpha, tail, _log_add(aged, shift_up(younger, zero - np.inf)))


@routine
def log_step(alpha: Out1, model: Model, logs: Logs, t: int, emit: F1, leaving: Out1) -> None:
    """From the prediction for row t to that for t + 1. `leaving` gets each state's weight of ending at t."""
    index, offsets = model.entry_of_row, model.offsets
    log_jump, log_end, log_stay = logs.jump, logs.end, logs.stay
    m, j = shared_entry(index, len(log_end), t), shared_entry(index, len(log_jump), t)
    for k in range(len(emit)):
        leaving[k] = log_dot(alpha, log_end, m, offsets[k], offsets[k + 1]) + emit[k]
    for k in range(len(emit)):
        enter = -np.inf
        for i in range(len(emit)):
            if log_jump[j, i, k] != -np.inf:
                enter = log_add(enter, leaving[i] + log_jump[j, i, k])
        grow_older(alpha, log_stay, m, offsets[k], offsets[k + 1], emit[k], enter)


@routine
def log_backward(
    log_emission: F2, model: Model, logs: Logs, low: int, high: int, stop: int, best: bool, beta: Out1,
    marks: Out3, history: Out2, every: int,
) -> float:  # fmt: skip
    """Take `beta` from row `high` back to row `low` of a sequence that ends before `stop`.

    With `best`, maxima replace sums. If `every` is not 0, `history` keeps every so many rows' `beta`,
    counted from `low`. Returns the log scale that was taken out of the emissions.
    """
    index, sizes, offsets = model.entry_of_row, model.sizes, model.offsets
    log_jump, log_end, log_stay = logs.jump, logs.end, logs.stay
    zero, log_scale = zeros(8), 0.0
    for t in range(high - 1, low - 1, -1):
        base, j = shared_entry(index, len(log_end), t) * len(beta), shared_entry(index, len(log_jump), t)
        shift = -np.inf
        for k in range(len(sizes)):
            tail, tops = offsets[k + 1] - 8, zero - np.inf
            if t == stop - 1:
                leave = 0.0
                for at in range(offsets[k], tail + 8, 8):
                    now = load(zero, log_end, base + at) if model.complete else zero
                    store(beta, at, now)
                    tops = maximum(now, tops)
            else:
                leave, emit = -np.inf, marks[t + 1, EMIT, k]
                for i in range(len(sizes)):
                    if log_jump[j, k, i] != -np.inf:
                        term = log_jump[j, k, i] + marks[t + 1, ENTER, i]
                        leave = max(leave, term) if best else log_add(leave, term)
                older = load(zero, beta, tail)
                for at in range(tail, offsets[k] - 8, -8):
                    later = load(zero, beta, at)
                    end = load(zero, log_end, base + at) + leave
                    stay = load(zero, log_stay, base + at) + emit + shift_down(later, older)
                    now = maximum(end, stay) if best else _log_add(end, stay)
                    store(beta, at, now)
                    older, tops = later, maximum(now, tops)
            marks[t, LEAVE, k] = leave
            shift = max(shift, log_emission[t, k] + largest(tops))
        shift = shift if shift > -np.inf else 0.0
        log_scale += shift
        for k in range(len(sizes)):
            marks[t, EMIT, k] = log_emission[t, k] - shift
            marks[t, ENTER, k] = marks[t, EMIT, k] + beta[offsets[k]]
        if every and (t - low) % every == 0:
            for at in range(0, len(beta), 8):
                store(history, (t - low) // every * len(beta) + at, load(zero, beta, at))
    return log_scale


@routine
def log_opening(model: Model, s: int, law: F1, shift: float) -> Out1:
    """Sequence s's log weights of (state, age) at its first row."""
    initial, sizes, offsets = model.initial, model.sizes, model.offsets
    alpha = aligned(1, len(law))[0]
    for k in range(len(sizes)):
        log_initial = np.log(initial[min(s, len(initial) - 1), k])
        for at in range(offsets[k], offsets[k + 1]):
            alpha[at] = log_initial + law[at] - shift
    return alpha


@routine
def _add_left_edge(model: Model, s: int, key: int, law: F1, ahead: F2, weight: float, slopes: Slopes) -> None:
    """`ahead[0]` is the log slope of the log-likelihood in each (state, age) at the first row."""
    initial, sizes, offsets = model.initial, model.sizes, model.offsets
    row, slope, posterior = min(s, len(initial) - 1), np.empty(len(law)), np.empty(len(law))
    for k in range(len(sizes)):
        in_state = log_dot(law, ahead, 0, offsets[k], offsets[k + 1])
        slopes.d_initial[row, k] += weight * capped_exp(in_state)
        log_initial = np.log(initial[row, k])
        for at in range(offsets[k], offsets[k + 1]):
            slope[at] = weight * capped_exp(log_initial + ahead[0, at])
            posterior[at] = weight * np.exp(log_initial + ahead[0, at] + law[at])
    m = min(key, len(model.logits) - 1)
    ending, staying = hazard_tables(model.logits[m : m + 1], False)
    add_start_gradient(model, key, probabilities(law), slope, posterior, ending[0], staying[0], slopes)


@routine
def log_passes(
    log_emission: F2, model: Model, logs: Logs, s: int, start: int, stop: int, task: int, weight: float,
    marks: Out3, slopes: Slopes,
) -> float:  # fmt: skip
    """One sequence's log-likelihood, and what `task` asks for unless it is impossible.

    The backward pass keeps about sqrt(length) of its vectors, and is redone from them a block at a time.
    """
    jump, index, offsets, logits = model.jump, model.entry_of_row, model.offsets, model.logits
    rows, d_jump, d_logits = slopes.rows, slopes.d_jump, slopes.d_logits
    log_end, width, n_states, zero = logs.end, logits.shape[1], len(model.sizes), zeros(8)
    every = int(np.sqrt(stop - start)) + 1
    beta, kept, block = aligned(1, width)[0], aligned(every + 1, width), aligned(every, width)
    log_scale = log_backward(log_emission, model, logs, start, stop, stop, False, beta, marks, kept, every)
    key, ahead = start_key(model, s, start), np.empty((1, width))
    law = log_start(model, key)
    for k in range(n_states):
        for at in range(offsets[k], offsets[k + 1]):
            ahead[0, at] = marks[start, EMIT, k] + beta[at]
    log_mass = log_dot(log_opening(model, s, law, 0.0), ahead, 0, 0, width)
    if task == VALUE or not log_mass > -np.inf:
        return log_scale + log_mass
    if task == GRADIENT:
        for at in range(width):
            ahead[0, at] -= log_mass
        _add_left_edge(model, s, key, law, ahead, weight, slopes)
    alpha, emit, leaving = log_opening(model, s, law, log_mass), np.empty(n_states), np.empty(n_states)
    for t in range(start, stop):
        number, place = divmod(t - start, every)
        if place == 0:
            for at in range(width):
                beta[at] = kept[number + 1, at]
            log_backward(log_emission, model, logs, t, min(t + every, stop), stop, False, beta, marks, block, 1)
        joint, others = -np.inf, -np.inf
        for k in range(n_states):
            rows[t, k] = log_dot(alpha, block, place, offsets[k], offsets[k + 1])
            joint, others = log_add(joint, rows[t, k] + marks[t, EMIT, k]), log_add(others, rows[t, k])
        base = shared_entry(index, len(logits), t) * width
        for k in range(n_states):
            emit[k] = marks[t, EMIT, k] - joint
            rows[t, k] = weight * np.exp(rows[t, k] + (-others if task == LEAVE_OUT else emit[k]))
            for at in range(offsets[k], offsets[k + 1] if task == GRADIENT else 0, 8):
                end = load(zero, alpha, at) + emit[k] + load(zero, log_end, base + at)
                slope = exp(end + marks[t, LEAVE, k]) - exp(end + load(zero, block, place * width + at))
                store(d_logits, base + at, load(zero, d_logits, base + at) + slope * weight)
        if t < stop - 1:
            log_step(alpha, model, logs, t, emit, leaving)
            j = t if task == PAIRWISE else shared_entry(index, len(jump), t)
            for i in range(n_states if task in (GRADIENT, PAIRWISE) else 0):
                for k in range(n_states):
                    d_jump[j, i, k] += weight * capped_exp(leaving[i] + marks[t + 1, ENTER, k])
    return log_scale + log_mass


@inlined
def _largest_weight(alpha: F1, low: int, high: int) -> float:
    tops = zeros(8) - np.inf
    for at in range(low, high, 8):
        tops = maximum(load(tops, alpha, at), tops)
    return largest(tops)


@routine
def _copy_ages(source: F1, target: Out1, n_ages: int) -> None:
    """Copy one state's log weights by age. The last of the target's `n_ages` takes all older ones too."""
    for d in range(len(target)):
        target[d] = source[d] if d < min(n_ages, len(source)) else -np.inf
    for d in range(n_ages, len(source)):
        if source[d] > -np.inf:
            target[n_ages - 1] = log_add(target[n_ages - 1], source[d])


@routine
def filter_ages(
    log_emission: F2, initial: F2, jump: F3, logit_hazard: F3, start_ages: F3, lengths: I1, index: I1,
    ages: I1, edges: I1, chosen: I1, before: F2, done: int,
) -> tuple[Out1, Out2, Out2, Out3]:  # fmt: skip
    """Censored log-likelihoods, the prediction, the filter, and the log filter of ages at the ascending `chosen` rows.

    The filter is all zeros from an impossible row on. If `done` is not 0, the log weights `before` (states, ages)
    stand for the first `done` rows of the data, and the results hold from there on. If any rows are chosen, the
    other rows are scaled by their likeliest age, which is quicker, and only show whether they are possible.
    """
    n_rows, n_states = log_emission.shape
    model = prepare(n_rows, n_states, initial, jump, logit_hazard, start_ages, lengths, index, ages, edges)
    if done and len(before) != n_states:
        raise ValueError("before needs one row for each state")
    sizes, offsets, logs, nothing = model.sizes, model.offsets, log_tables(model), np.zeros((1, model.logits.shape[1]))
    loglik, by_age = np.zeros(len(lengths)), np.full((len(chosen), n_states, logit_hazard.shape[2]), -np.inf)
    predicted, filtered = np.empty((n_rows, n_states)), np.empty((n_rows, n_states))
    emit, leaving = np.empty(n_states), np.empty(n_states)
    stop, found, held, law = 0, 0, -1, np.empty(0)
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        key = start_key(model, s, start)
        if key != held:
            held, law = key, log_start(model, key)
        alpha = log_opening(model, s, law, 0.0)
        for t in range(start, stop):
            score, wanted = -np.inf, found < len(chosen) and chosen[found] == t
            for k in range(n_states):
                if t == done - 1:
                    _copy_ages(before[k], alpha[offsets[k] : offsets[k + 1]], sizes[k])
                emit[k] = 0.0 if t < done else log_emission[t, k]
                if wanted or len(chosen) == 0:
                    predicted[t, k] = log_dot(alpha, nothing, 0, offsets[k], offsets[k + 1])
                    score = log_add(score, predicted[t, k] + emit[k])
                else:
                    predicted[t, k] = _largest_weight(alpha, offsets[k], offsets[k + 1])
                    score = max(score, predicted[t, k] + emit[k])
            loglik[s] += score
            for k in range(n_states):
                emit[k] -= score if score > -np.inf else 0.0
                predicted[t, k], filtered[t, k] = np.exp(predicted[t, k]), np.exp(predicted[t, k] + emit[k])
                if wanted:
                    _copy_ages(alpha[offsets[k] : offsets[k + 1]], by_age[found, k], sizes[k])
                    for d in range(sizes[k]):
                        by_age[found, k, d] += emit[k]
            found += wanted
            if t < stop - 1:
                log_step(alpha, model, logs, t, emit, leaving)
    return loglik, predicted, filtered, by_age
