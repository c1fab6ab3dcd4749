"""The likelihood of a hidden semi-Markov model and its gradient. `semi_markov.ages` lists the arguments.

Every sequence is tried in probabilities, and done again in logarithms if that is not exact.
"""

import numpy as np

from bayes_hmm._backend.linking import B1, F1, F2, F3, I1, Out1, Out2, Out3, OutBools, routine
from bayes_hmm.kernels.markov.logs import GRADIENT, LEAVE_OUT
from bayes_hmm.kernels.rows import aligned, scale_emissions
from bayes_hmm.kernels.semi_markov.ages import (
    Model,
    SlopeArrays,
    Slopes,
    add_start_gradient,
    hazard_tables,
    log_start,
    prepare,
    probabilities,
    shared_entry,
    start_key,
)
from bayes_hmm.kernels.semi_markov.logs import EMIT, PAIRWISE, TOP, VALUE, log_passes, log_tables
from bayes_hmm.kernels.semi_markov.scaled import (
    LEFT_OPEN,
    POSTERIOR,
    SLOPE,
    add_flow_gradient,
    backward,
    forward,
    open_sequence,
)

_HARMLESS_DOUBT = 1e-17


@routine
def _scaled_passes(
    log_emission: F2, model: Model, lengths: I1, weights: F1, task: int, skip: B1, marks: Out3, loglik: Out1
) -> Slopes:
    """The gradient of the sequences that are not in `skip`. One that is not exact gets a `loglik` of NaN."""
    (n_rows, n_states), logits = log_emission.shape, model.logits
    emission, floors = scale_emissions(log_emission)
    ending, staying = hazard_tables(logits, False)
    work = aligned(LEFT_OPEN + 1, logits.shape[1])
    d_jump = np.zeros((n_rows if task == PAIRWISE else len(model.jump), n_states, n_states))
    d_logits = aligned(len(logits) if task == GRADIENT else 0, logits.shape[1])
    slopes = SlopeArrays(emission, np.zeros(model.initial.shape), d_jump, d_logits, np.zeros(model.start_ages.shape))
    stop, held, law = 0, -1, np.empty(0)
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        if skip[s]:
            emission[start:stop] = 0.0
            continue
        key = start_key(model, s, start)
        if key != held:
            held, law = key, probabilities(log_start(model, key))
        log_scale, floor = backward(emission, model, ending, staying, start, stop, work, marks, floors)
        mass = open_sequence(marks[start, EMIT], model, s, law, weights[s], work, slopes.d_initial)
        if task == GRADIENT:
            m = shared_entry(model.entry_of_row, len(logits), start)
            add_start_gradient(model, key, law, work[SLOPE], work[POSTERIOR], ending[m], staying[m], slopes)
        doubt = forward(marks, model, ending, staying, start, stop, task, weights[s], work, floors, slopes)
        loglik[s] = log_scale + np.log(mass) if doubt + floor / mass < _HARMLESS_DOUBT else np.nan
    if task == GRADIENT and len(logits) == 1:
        add_flow_gradient(work, model.offsets, ending[0], staying[0], d_logits[0])
    for m in range(len(d_logits)):
        for at in range(logits.shape[1]):
            if ending[m, at] == 0.0 or staying[m, at] == 0.0:
                d_logits[m, at] = 0.0
    return slopes


@routine
def passes(log_emission: F2, model: Model, lengths: I1, weights: F1, task: int) -> tuple[Out1, OutBools, Out3, Slopes]:
    """Log-likelihoods, which sequences needed logarithms, the backward pass's marks, and the gradient."""
    if len(weights) != len(lengths):
        raise ValueError("there must be one weight for each sequence")
    marks = np.empty((len(log_emission), TOP + 1, log_emission.shape[1]))
    loglik, in_logs = np.zeros(len(lengths)), np.full(len(lengths), task == LEAVE_OUT)
    slopes = _scaled_passes(log_emission, model, lengths, weights, task, in_logs, marks, loglik)
    inexact = False
    for s in range(len(lengths)):
        in_logs[s] |= np.isnan(loglik[s])
        inexact |= in_logs[s]
    if inexact:
        if task != VALUE:  # the sums over sequences are spoilt
            slopes = _scaled_passes(log_emission, model, lengths, weights, task, in_logs, marks, loglik)
        logs, stop = log_tables(model), 0
        for s in range(len(lengths)):
            start, stop = stop, stop + lengths[s]
            if in_logs[s]:
                loglik[s] = log_passes(log_emission, model, logs, s, start, stop, task, weights[s], marks, slopes)
    return loglik, in_logs, marks, slopes


@routine
def forward_backward(
    log_emission: F2, initial: F2, jump: F3, logit_hazard: F3, start_ages: F3, lengths: I1, index: I1,
    ages: I1, edges: I1, task: int,
) -> tuple[Out1, OutBools, Out2, Out3]:  # fmt: skip
    """Log-likelihoods, which sequences needed logarithms, the smoother, and the gradient in jump.

    Task LEAVE_OUT puts P(state at t | all other rows) in the smoother's place.
    """
    n_rows, n_states = log_emission.shape
    model = prepare(n_rows, n_states, initial, jump, logit_hazard, start_ages, lengths, index, ages, edges)
    loglik, in_logs, _, slopes = passes(log_emission, model, lengths, np.ones(len(lengths)), task)
    return loglik, in_logs, slopes.rows, slopes.d_jump


@routine
def value(
    log_emission: F2, initial: F2, jump: F3, logit_hazard: F3, start_ages: F3, lengths: I1, index: I1,
    ages: I1, edges: I1,
) -> Out1:  # fmt: skip
    arrays = initial, jump, logit_hazard, start_ages, lengths, index, ages, edges
    return forward_backward(log_emission, *arrays, VALUE)[0]


@routine
def value_and_gradient(
    log_emission: F2, initial: F2, jump: F3, logit_hazard: F3, start_ages: F3, lengths: I1, index: I1,
    ages: I1, edges: I1, weights: F1,
) -> tuple[Out1, Out2, Out2, Out3, Out3, Out3]:  # fmt: skip
    """Log-likelihoods, then the gradient of `weights @ loglik` in the first five arguments."""
    n_rows, n_states = log_emission.shape
    model = prepare(n_rows, n_states, initial, jump, logit_hazard, start_ages, lengths, index, ages, edges)
    loglik, _, _, slopes = passes(log_emission, model, lengths, weights, GRADIENT)
    sizes, offsets, by_slot, d_hazard = model.sizes, model.offsets, slopes.d_logits, np.zeros(logit_hazard.shape)
    for m in range(len(by_slot)):
        for k in range(n_states):
            for d in range(offsets[k + 1] - offsets[k]):  # the slots past a state's last age repeat it
                d_hazard[m, k, min(d, sizes[k] - 1)] += by_slot[m, offsets[k] + d]
    return loglik, slopes.rows, slopes.d_initial, slopes.d_jump, d_hazard, slopes.d_start
