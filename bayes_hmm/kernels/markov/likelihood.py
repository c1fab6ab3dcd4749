"""The forward and backward passes of a hidden Markov model.

Arguments are `log_emission` (N, K), `initial` (1 or S, K), `transition` (M, K, K), `lengths` (S,) and
`index` (N, or empty). Row t's matrix governs the move from t to t + 1, and need not be stochastic.

The passes work in probabilities and rescale only when these get small. That loses whatever underflows,
at most 1e-299 for each state and row. So beside the filter runs `doubt`, the same recursion fed with one
such unit at every row: an upper bound on what the lost mass would have grown to. A sequence in which it
ever comes within rounding of the filter is done again in logarithms.
"""

import numpy as np

from bayes_hmm._backend.linking import B1, F1, F2, F3, I1, WIDTH, Out1, Out2, Out3, OutBools, routine
from bayes_hmm._backend.simd import add_outer, any_above, load, store, total, vecmat, zeros
from bayes_hmm.kernels.logarithms import take_logs
from bayes_hmm.kernels.markov.logs import FILTER, GRADIENT, LEAVE_OUT, add_results, log_matrices, log_passes
from bayes_hmm.kernels.rows import aligned, check_markov, entry, scale_emissions

_RESCALE_BELOW = 1e-30
_HARMLESS_DOUBT = 1e250
_GROUP_CELLS = 32_768


@routine
def _forward(
    log_emission: F2, initial: F2, transition: F3, lengths: I1, index: I1, loglik: Out1, alphas: Out2, in_logs: OutBools
) -> Out2:
    """Fill in the last three arguments, and return the emissions as they were scaled."""
    emission, shift = scale_emissions(log_emission)
    zero, masses = zeros(WIDTH), np.empty(len(lengths))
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
            log_scale += shift[np.uint64(t)]
            if not any_above(alpha, _RESCALE_BELOW):
                mass = total(alpha)
                alpha, doubt = alpha / mass, doubt / mass
                store(emission, t * WIDTH, e / mass)
                log_scale += np.log(mass)
            all_doubt += doubt
            store(alphas, t * WIDTH, alpha)
        loglik[s], masses[s], in_logs[s] = log_scale, total(alpha), not total(all_doubt) < _HARMLESS_DOUBT
    take_logs(masses)
    for s in range(len(lengths)):
        loglik[s] += masses[s]
    return emission


@routine
def _backward(
    emission: F2, initial: F2, transition: F3, lengths: I1, index: I1, weights: F1, task: int, in_logs: B1,
    rows: Out2, d_initial: Out2, d_transition: Out3,
) -> None:  # fmt: skip
    """Turn `rows` from the filter into what `task` asks for, in the sequences that are not `in_logs`."""
    n_entries, size = len(transition), WIDTH * WIDTH
    few = 1 < n_entries < len(rows) // 4  # reading a matrix just after it was transposed stalls the processor
    transposed, held = aligned((n_entries if few else 1) * WIDTH, WIDTH), -1
    for m in range(n_entries if few else 0):
        for i in range(WIDTH):
            for j in range(WIDTH):
                transposed[m * WIDTH + j, i] = transition[m, i, j]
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
            if not few and m != held:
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
            alpha, beta = before, vecmat(ahead, transposed, m * size * few)
        if task == LEAVE_OUT:
            alpha = load(zero, initial, law * WIDTH)
            alpha = alpha / total(alpha * beta)
        store(rows, start * WIDTH, alpha * beta)
        ahead = beta * load(zero, emission, start * WIDTH)
        store(d_initial, law * WIDTH, load(zero, d_initial, law * WIDTH) + ahead)


@routine
def passes(
    log_emission: F2, initial: F2, transition: F3, lengths: I1, index: I1, weights: F1, task: int
) -> tuple[Out1, Out2, Out2, Out3, OutBools]:
    """Log-likelihoods, the gradient of `weights @ loglik` in the first three arguments, and which needed logs.

    The gradient in `log_emission` is the weighted smoother, and task SMOOTH computes no other. In its place,
    LEAVE_OUT puts P(state at t | all other rows), and FILTER the unnormalised filter, in logs where those were needed.
    Short sequences go in groups that stay in the processor's cache from one pass to the next.
    """
    n_rows, n_states = log_emission.shape
    check_markov(n_rows, n_states, initial, transition, lengths, index)
    if task != FILTER and len(weights) != len(lengths):
        raise ValueError("there must be one weight for each sequence")
    n_entries, n_laws, size = len(transition), len(initial), n_states * n_states
    loglik, in_logs = np.empty(len(lengths)), np.empty(len(lengths), dtype=np.bool_)
    rows, d_initial = np.empty((n_rows, n_states)), np.zeros((n_laws, n_states))
    n_slopes = n_entries if task == GRADIENT else 0
    d_transition = aligned(n_slopes, size).reshape((n_slopes, n_states, n_states))
    if n_entries == 1:
        copy = aligned(n_states, n_states)
        for i in range(n_states):
            for j in range(n_states):
                copy[i, j] = transition[0, i, j]
        transition = copy.reshape((1, n_states, n_states))
    last, high = 0, 0
    while last < len(lengths):
        first, low = last, high
        while last < len(lengths) and (high - low) * n_states < _GROUP_CELLS:
            last, high = last + 1, high + lengths[last]
        own, some = slice(low, high), slice(first, last)
        laws = some if n_laws > 1 else slice(0, 1)
        moves = own if n_entries > 1 and len(index) == 0 else slice(0, n_entries)
        chain = initial[laws], transition[moves], lengths[some], index[own]
        emission = _forward(log_emission[own], *chain, loglik[some], rows[own], in_logs[some])
        if task != FILTER:
            slopes = rows[own], d_initial[laws], d_transition[moves]
            _backward(emission, *chain, weights[some], task, in_logs[some], *slopes)
    if in_logs.any():
        log_transition = log_matrices(transition, lengths, index, in_logs)
        logs = log_passes(log_emission, initial, log_transition, lengths, index, in_logs, task, loglik)
        add_results(logs, lengths, index, in_logs, task, weights, in_logs[:0], rows, d_initial, d_transition)
    return loglik, rows, d_initial, d_transition, in_logs


@routine
def forward(log_emission: F2, initial: F2, transition: F3, lengths: I1, index: I1) -> tuple[Out1, Out2, OutBools]:
    """Log-likelihoods, the unnormalised filter, and which sequences have it in logs."""
    loglik, rows, _, _, in_logs = passes(log_emission, initial, transition, lengths, index, np.empty(0), FILTER)
    return loglik, rows, in_logs


@routine
def value(log_emission: F2, initial: F2, transition: F3, lengths: I1, index: I1) -> Out1:
    return forward(log_emission, initial, transition, lengths, index)[0]


@routine
def value_and_gradient(
    log_emission: F2, initial: F2, transition: F3, lengths: I1, index: I1, weights: F1
) -> tuple[Out1, Out2, Out2, Out3]:
    return passes(log_emission, initial, transition, lengths, index, weights, GRADIENT)[:4]
