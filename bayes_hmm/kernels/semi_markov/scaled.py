"""The semi-Markov passes in probabilities, which store K numbers a few times over for each row and no ages.

The backward pass runs first, over a vector `beta` of ages, and leaves the marks of `semi_markov.logs`.
The forward pass takes over its scale, so that `alpha @ beta` is 1 and `alpha * hazard * marks[LEAVE]` is the
posterior probability that an episode ends at this row and age. What is in an age or a state then follows
from what entered and what left, to an absolute accuracy of rounding.

Each backward step adds a floor to `beta` that exceeds what underflow can take, which also keeps it clear
of subnormal numbers. So the likelihood is bounded above, and the floors' share of it, the sum of
`floor * alpha`, bounds the error: the caller redoes a sequence in logarithms unless that is below rounding.
As `beta` is bounded, an age whose `alpha` is negligible has a negligible posterior, and is dropped.
"""

import numpy as np

from bayes_hmm._backend.linking import F1, F2, F3, I1, WIDTH, Out1, Out2, Out3, OutInts, inlined, routine
from bayes_hmm._backend.simd import (
    any_above,
    largest,
    load,
    maximum,
    on_stack,
    shift_down,
    shift_up,
    store,
    total,
    zeros,
)
from bayes_hmm.kernels.markov.logs import GRADIENT
from bayes_hmm.kernels.semi_markov.ages import Model, Slopes, shared_entry
from bayes_hmm.kernels.semi_markov.logs import EMIT, ENTER, LEAVE, PAIRWISE, TAIL, TOP

BETA, ALPHA, POSTERIOR, SLOPE, ENDED, OPENED, LEFT_OPEN = range(7)
"""The rows of `work`. The last three add up over sequences, for `add_flow_gradient`."""

_SMALLEST_SCALE, _LARGEST_SCALE = 1e-20, 1e8
_BETA_FLOOR, _ALPHA_FLOOR = 1e-290, 1e-100
_NEGLIGIBLE = 1e-40


@routine
def backward(
    emission: F2, model: Model, ending: F2, staying: F2, start: int, stop: int, work: Out2, marks: Out3,
    shifts: Out1,
) -> tuple[float, float]:  # fmt: skip
    """Returns the log scale and the first row's floor. Each row's floor takes the place of its shift."""
    jump, index, offsets, complete = model.jump, model.entry_of_row, model.offsets, model.complete
    zero, width = zeros(8), work.shape[1]
    for at in range(0, width, 8):
        store(work, at, zero + 1.0)
    log_scale, floor = 0.0, _BETA_FLOOR
    for t in range(stop - 1, start - 1, -1):
        base, j = shared_entry(index, len(ending), t) * width, shared_entry(index, len(jump), t)
        peak = 0.0
        for k in range(WIDTH):
            leave, emit = 1.0, 1.0 - complete
            if t < stop - 1:
                leave, emit = 0.0, marks[t + 1, EMIT, k]
                for i in range(WIDTH):
                    leave += jump[j, k, i] * marks[t + 1, ENTER, i]
            low, at = offsets[k], offsets[k + 1] - 8
            older, tops, other_tops = load(zero, work, at), zero, zero
            while at >= low:
                later = load(zero, work, at)
                end = load(zero, ending, base + at) * leave + floor
                now = (load(zero, staying, base + at) * emit) * shift_down(later, older) + end
                store(work, at, now)
                older, tops, other_tops = later, other_tops, maximum(tops, now)
                at -= 8
            top, emit = largest(maximum(tops, other_tops)), emission[t, k]
            marks[t, EMIT, k], marks[t, ENTER, k] = emit, emit * work[BETA, low]
            marks[t, LEAVE, k], marks[t, TAIL, k], marks[t, TOP, k] = leave, work[BETA, offsets[k + 1] - 8], top
            peak += emit * top
        log_scale += shifts[t]
        shifts[t], floor = floor, _BETA_FLOOR
        if not _SMALLEST_SCALE < peak < _LARGEST_SCALE:
            log_scale += np.log(peak)
            floor = _BETA_FLOOR / min(peak, 1.0)
            for k in range(WIDTH):
                marks[t, EMIT, k] /= peak
                marks[t, ENTER, k] = marks[t, EMIT, k] * work[BETA, offsets[k]]
    return log_scale, floor


@routine
def open_sequence(emit: F1, model: Model, s: int, law: F1, weight: float, work: Out2, d_initial: Out2) -> float:
    """Set `alpha` and the posterior at sequence s's first row. Returns the scaled likelihood."""
    initial, offsets = model.initial, model.offsets
    zero, width, row = zeros(8), len(law), min(s, len(initial) - 1)
    in_state, mass = on_stack(WIDTH, 0.0), 0.0
    for k in range(WIDTH):
        terms = zero
        for at in range(offsets[k], offsets[k + 1], 8):
            terms += load(zero, law, at) * load(zero, work, at)
        in_state[k] = total(terms) * emit[k]
        mass += initial[row, k] * in_state[k]
    for k in range(WIDTH):
        d_initial[row, k] += weight * in_state[k] / mass
        factor = initial[row, k] * (emit[k] / mass)
        for at in range(offsets[k], offsets[k + 1], 8):
            slope = load(zero, work, at) * (factor * weight)
            posterior = load(zero, law, at) * slope
            store(work, ALPHA * width + at, load(zero, law, at) * factor)
            store(work, SLOPE * width + at, slope)
            store(work, POSTERIOR * width + at, posterior)
            store(work, OPENED * width + at, load(zero, work, OPENED * width + at) + posterior)
    return mass


@inlined
def _drop_negligible_ages(work: Out2, offsets: I1, live: OutInts) -> None:
    """End each state's `live` slots one vector past the last that matters: room for eight more rows."""
    zero, width = zeros(8), work.shape[1]
    for k in range(len(live)):
        end = live[k]
        while end > offsets[k] and not any_above(load(zero, work, ALPHA * width + end - 8), _NEGLIGIBLE):
            end -= 8
        end = min(end + 8, offsets[k + 1] - 8)
        for at in range(end, live[k], 8):
            store(work, ALPHA * width + at, zero)
            store(work, POSTERIOR * width + at, zero)
        live[k] = end


@routine
def forward(
    marks: F3, model: Model, ending: F2, staying: F2, start: int, stop: int, task: int, weight: float,
    work: Out2, floors: F1, slopes: Slopes,
) -> float:  # fmt: skip
    """Add one sequence's gradient to `slopes`, and return the floors' share of its likelihood.

    Ages from 2 on are kept one slot down, and moved up as they are read; age 1 is in `entering`.
    """
    jump, index, offsets, complete = model.jump, model.entry_of_row, model.offsets, model.complete
    rows, d_jump, d_logits = slopes.rows, slopes.d_jump, slopes.d_logits
    zero, width = zeros(8), work.shape[1]
    alphas, posteriors, ended = ALPHA * width, POSTERIOR * width, ENDED * width
    by_row = task == GRADIENT and len(ending) > 1
    entering, entered, in_state = on_stack(WIDTH, 0.0), on_stack(WIDTH, 0.0), on_stack(WIDTH, 0.0)
    leaving, live, doubt = on_stack(WIDTH, 0.0), on_stack(WIDTH, 0), 0.0
    for k in range(WIDTH):
        low, live[k] = offsets[k], offsets[k + 1] - 8
        entering[k], entered[k] = work[ALPHA, low], work[POSTERIOR, low]
        for at in range(low, offsets[k + 1], 8):
            in_state[k] += total(load(zero, work, alphas + at) * load(zero, work, at))
            for row in (alphas + at, posteriors + at):
                store(work, row, load(zero, work, row + 1) if at < live[k] else zero)
    for t in range(start, stop):
        if (t - start) % 8 == 0:
            _drop_negligible_ages(work, offsets, live)
        base, last = shared_entry(index, len(ending), t) * width, t == stop - 1
        for k in range(WIDTH):
            emit = 1.0 - complete if last else marks[t + 1, EMIT, k]
            leave, tail = marks[t, LEAVE, k] * weight, offsets[k + 1] - 8
            younger, younger_posterior = zero + entering[k], zero + entered[k]
            mass, ends, other_ends, at, end = zero, zero, zero, offsets[k], live[k]
            while at < end:
                held, hazard = load(zero, work, alphas + at), load(zero, ending, base + at)
                alpha, younger = shift_up(younger, held), held
                store(work, alphas + at, alpha * (load(zero, staying, base + at) * emit) + _ALPHA_FLOOR)
                mass, ends, other_ends = mass + alpha, other_ends, alpha * hazard + ends
                if by_row:
                    held = load(zero, work, posteriors + at)
                    posterior, younger_posterior = shift_up(younger_posterior, held), held
                    gone = alpha * hazard * leave
                    store(work, posteriors + at, posterior - gone)
                    store(d_logits, base + at, load(zero, d_logits, base + at) + gone - posterior * hazard)
                else:
                    store(work, ended + at, alpha * leave + load(zero, work, ended + at))
                at += 8
            alpha, hazard = load(zero, work, alphas + tail), load(zero, ending, base + tail)
            if end == tail:
                alpha += shift_up(younger, zero)
            store(work, alphas + tail, alpha * (load(zero, staying, base + tail) * emit) + _ALPHA_FLOOR)
            store(work, ended + tail, alpha * leave + load(zero, work, ended + tail))
            if task == GRADIENT:
                slope = hazard * (leave - marks[t, TAIL, k] * weight)
                store(d_logits, base + tail, alpha * slope + load(zero, d_logits, base + tail))
            leaving[k], all_ages = total(alpha * hazard + ends + other_ends), total(mass + alpha)
            doubt += all_ages * floors[t]
            share = max(min(in_state[k], all_ages * marks[t, TOP, k] - _NEGLIGIBLE), 0.0)
            rows[t, k], in_state[k] = weight * share, share - leaving[k] * marks[t, LEAVE, k]
        if not last:
            j = shared_entry(index, len(jump), t)
            target = t if task == PAIRWISE else j
            for k in range(WIDTH):
                arriving, enter = 0.0, marks[t + 1, ENTER, k]
                for i in range(WIDTH):
                    arriving += leaving[i] * jump[j, i, k]
                    d_jump[target, i, k] += leaving[i] * (enter * weight)
                entering[k], entered[k] = arriving * marks[t + 1, EMIT, k], arriving * enter * weight
                in_state[k] += arriving * enter
    for at in range(0, width, 8):
        row = LEFT_OPEN * width + at
        store(work, row, load(zero, work, row) + load(zero, work, alphas + at) * weight)
    return doubt


@routine
def add_flow_gradient(work: F2, offsets: I1, ending: F1, staying: F1, d_logits: Out1) -> None:
    """The gradient in constant hazards: an episode went on from an age if it ended at an older one."""
    for k in range(len(offsets) - 1):
        older = 0.0
        for at in range(offsets[k + 1] - 1, offsets[k] - 1, -1):
            ended = ending[at] * work[ENDED, at]
            older += work[LEFT_OPEN, at]
            if at < offsets[k + 1] - 8:
                d_logits[at] += ended * staying[at] - older * ending[at]
            older += ended - work[OPENED, at]
