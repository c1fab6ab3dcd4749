"""The forward and backward passes of a hidden Markov model.

Arguments are `log_emission` (N, K), `initial` (1 or S, K), `transition` (M, K, K), `lengths` (S,) and
`index` (N, or empty). Row t's matrix governs the move from t to t + 1, and need not be stochastic.

The passes work in probabilities and rescale only when these get small. That loses whatever underflows,
at most 1e-299 for each state and row. So beside the filter runs `doubt`, the same recursion fed with one
such unit at every row: an upper bound on what the lost mass would have grown to. A sequence in which it
ever comes within rounding of the filter is done again in logarithms.
"""

import numpy as np

from bayes_hmm.kernels.compiling import F1, F2, F3, I1, WIDTH, Out1, Out2, Out3, OutBools, routine
from bayes_hmm.kernels.markov_logs import GRADIENT, LEAVE_OUT, log_backward, log_forward
from bayes_hmm.kernels.rows import check_initial, check_rows, entry, scale_emissions
from bayes_hmm.kernels.simd import add_outer, any_above, load, store, total, vecmat, zeros

_RESCALE_BELOW = 1e-30
_HARMLESS_DOUBT = 1e250


@routine
def check(n_rows: int, n_states: int, initial: F2, transition: F3, lengths: I1, index: I1) -> None:
    check_rows(n_rows, lengths, index, len(transition))
    check_initial(initial, len(lengths), n_states)
    if transition.shape[1] != n_states or transition.shape[2] != n_states:
        raise ValueError("transition needs one row and one column for each state")


@routine
def forward(
    log_emission: F2, initial: F2, transition: F3, lengths: I1, index: I1
) -> tuple[Out1, Out2, OutBools, Out2, Out1]:
    """Log-likelihoods, the unnormalised filter, which sequences have it in logs, and scratch arrays."""
    check(len(log_emission), WIDTH, initial, transition, lengths, index)
    emission, shift = scale_emissions(log_emission)
    alphas = np.empty(log_emission.shape)
    loglik, in_logs = np.empty(len(lengths)), np.empty(len(lengths), dtype=np.bool_)
    zero = zeros(WIDTH)
    stop = 0
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        law = min(s, len(initial) - 1)
        alpha, doubt, all_doubt, log_scale = load(zero, initial, law * WIDTH), zero, zero, 0.0
        for t in range(start, stop):
            if t > start:
                at = entry(index, len(transition), t - 1) * WIDTH * WIDTH
                alpha, doubt = vecmat(alpha, transition, at), vecmat(doubt, transition, at)
            e = load(zero, emission, t * WIDTH)
            doubt = doubt * e + (alpha + 1.0)
            alpha = alpha * e
            log_scale += shift[t]
            if not any_above(alpha, _RESCALE_BELOW):
                mass = total(alpha)
                alpha, doubt = alpha / mass, doubt / mass
                store(emission, t * WIDTH, e / mass)
                log_scale += np.log(mass)
            all_doubt += doubt
            store(alphas, t * WIDTH, alpha)
        loglik[s] = log_scale + np.log(total(alpha))
        in_logs[s] = not total(all_doubt) < _HARMLESS_DOUBT
    stop = 0
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        if in_logs[s]:
            law = min(s, len(initial) - 1)
            loglik[s] = log_forward(log_emission, initial[law], transition, index, start, stop, alphas, shift)
    return loglik, alphas, in_logs, emission, shift


@routine
def forward_backward(
    log_emission: F2, initial: F2, transition: F3, lengths: I1, index: I1, weights: F1, task: int
) -> tuple[Out1, Out2, Out2, Out3]:
    """Log-likelihoods, then the gradient of `weights @ loglik` in the first three arguments.

    The gradient in `log_emission` is the weighted smoother, and task SMOOTH computes no other. Task
    LEAVE_OUT puts P(state at t | all other rows) in its place.
    """
    if len(weights) != len(lengths):
        raise ValueError("there must be one weight for each sequence")
    loglik, rows, in_logs, emission, scores = forward(log_emission, initial, transition, lengths, index)
    n_entries, size = len(transition), WIDTH * WIDTH
    d_initial = np.zeros(initial.shape)
    d_transition = np.zeros((n_entries if task == GRADIENT else 0, WIDTH, WIDTH))
    transposed, held = np.empty((WIDTH, WIDTH)), -1
    zero = zeros(WIDTH)
    start = len(rows)
    for s in range(len(lengths) - 1, -1, -1):
        start, stop = start - lengths[s], start
        if in_logs[s]:
            continue
        law = min(s, len(initial) - 1)
        alpha = load(zero, rows, (stop - 1) * WIDTH)
        beta = zero + weights[s] / total(alpha)
        for t in range(stop - 1, start, -1):
            m = entry(index, n_entries, t - 1)
            if m != held:
                held = m
                for i in range(WIDTH):
                    for j in range(WIDTH):
                        transposed[j, i] = transition[m, i, j]
            before = load(zero, rows, (t - 1) * WIDTH)
            ahead = beta * load(zero, emission, t * WIDTH)
            if task == GRADIENT:
                add_outer(d_transition, m * size, before, ahead)
            elif task == LEAVE_OUT:
                alpha = vecmat(before, transition, m * size)
                alpha = alpha / total(alpha * beta)
            store(rows, t * WIDTH, alpha * beta)
            alpha, beta = before, vecmat(ahead, transposed, 0)
        if task == LEAVE_OUT:
            alpha = load(zero, initial, law * WIDTH)
            alpha = alpha / total(alpha * beta)
        store(rows, start * WIDTH, alpha * beta)
        ahead = beta * load(zero, emission, start * WIDTH)
        store(d_initial, law * WIDTH, load(zero, d_initial, law * WIDTH) + ahead)
    stop = 0
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        if in_logs[s]:
            law = min(s, len(initial) - 1)
            log_backward(
                log_emission, initial[law], transition, index, start, stop, task, weights[s], scores,
                rows, d_initial[law], d_transition,
            )  # fmt: skip
    return loglik, rows, d_initial, d_transition


@routine
def value(log_emission: F2, initial: F2, transition: F3, lengths: I1, index: I1) -> Out1:
    return forward(log_emission, initial, transition, lengths, index)[0]


@routine
def value_and_gradient(
    log_emission: F2, initial: F2, transition: F3, lengths: I1, index: I1, weights: F1
) -> tuple[Out1, Out2, Out2, Out3]:
    return forward_backward(log_emission, initial, transition, lengths, index, weights, GRADIENT)
