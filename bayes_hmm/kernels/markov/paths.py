"""Filters and state paths of a hidden Markov model. Arguments are as in `markov.likelihood`."""

import numpy as np

from bayes_hmm._backend.linking import F1, F2, F3, I1, WIDTH, Out1, Out2, OutInts, inlined, routine
from bayes_hmm._backend.simd import any_above, largest, load, maxplus, store, total, zeros
from bayes_hmm.kernels.markov.likelihood import forward
from bayes_hmm.kernels.rows import check_markov, check_path, entry


@inlined
def pick(weights: Out1, n: int, uniform: float) -> int:
    """Draw one of the first n entries by its weight, and never one of weight 0. Spoils `weights`."""
    for k in range(1, n):
        weights[k] += weights[k - 1]
    threshold, choice = uniform * weights[n - 1], 0
    for k in range(n - 1):
        choice += weights[k] <= threshold
    return choice


@routine
def filter_states(log_emission: F2, initial: F2, transition: F3, lengths: I1, index: I1, last: I1) -> tuple[Out1, Out2]:
    """Log-likelihoods and P(state at t | rows up to t), which is all zeros from an impossible row on.

    Only so many `last` rows of each sequence are finished.
    """
    if len(last) != len(lengths):
        raise ValueError("each sequence needs a number of its last rows")
    loglik, rows, in_logs = forward(log_emission, initial, transition, lengths, index)
    stop = 0
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        for t in range(max(stop - last[s], start), stop):
            if in_logs[s]:
                for k in range(WIDTH):
                    rows[t, k] = np.exp(rows[t, k])
            else:
                alpha = load(zeros(WIDTH), rows, t * WIDTH)
                store(rows, t * WIDTH, alpha / total(alpha))
    return loglik, rows


@routine
def sample_path(
    log_emission: F2, initial: F2, transition: F3, lengths: I1, index: I1, uniforms: F1
) -> tuple[Out1, OutInts]:
    """Log-likelihoods and a path from the posterior, drawn backwards with one uniform a row."""
    if len(uniforms) != len(log_emission):
        raise ValueError("there must be one uniform for each row")
    loglik, rows, in_logs = forward(log_emission, initial, transition, lengths, index)
    path, weights = np.empty(len(rows), dtype=np.int64), np.empty(WIDTH)
    stop = 0
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        state = 0
        for t in range(stop - 1, start - 1, -1):
            m = entry(index, len(transition), t)
            if in_logs[s]:
                for k in range(WIDTH):
                    weights[k] = rows[t, k] + (np.log(transition[m, k, state]) if t < stop - 1 else 0.0)
                top = largest(load(zeros(WIDTH), weights, 0))
                for k in range(WIDTH):
                    weights[k] = np.exp(weights[k] - top)
            else:
                for k in range(WIDTH):
                    weights[k] = rows[t, k] * (transition[m, k, state] if t < stop - 1 else 1.0)
            state = pick(weights, WIDTH, uniforms[t])
            path[t] = state
    return loglik, path


@routine
def best_path(log_emission: F2, log_initial: F2, log_transition: F3, lengths: I1, index: I1) -> tuple[Out1, OutInts]:
    """The largest log joint probability of each sequence, and the path that has it (Viterbi)."""
    check_markov(len(log_emission), WIDTH, log_initial, log_transition, lengths, index)
    scores, path = np.empty(log_emission.shape), np.empty(len(log_emission), dtype=np.int64)
    log_joint, column, zero = np.zeros(len(lengths)), np.empty(WIDTH), zeros(WIDTH)
    stop = 0
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        best = load(zero, log_initial, min(s, len(log_initial) - 1) * WIDTH)
        for t in range(start, stop):
            if t > start:
                best = maxplus(best, log_transition, entry(index, len(log_transition), t - 1) * WIDTH * WIDTH)
            best += load(zero, log_emission, t * WIDTH)
            if not any_above(best, -1e4) and largest(best) > -np.inf:
                log_joint[s] += largest(best)
                best -= largest(best)
            store(scores, t * WIDTH, best)
        log_joint[s] += largest(best)
        state = 0
        for k in range(WIDTH):
            state = k if scores[stop - 1, k] > scores[stop - 1, state] else state
        path[stop - 1] = state
        held, into, stay = -1, zero, 0.0
        for t in range(stop - 2, start - 1, -1):
            m = entry(index, len(log_transition), t)
            if m != held:
                for k in range(WIDTH):
                    column[k] = log_transition[m, k, state]
                held, into, stay = m, load(zero, column, 0), column[state]
            top = scores[np.uint64(t), np.uint64(state)] + stay
            # Most rows keep their state, so the processor can run ahead of this branch.
            if any_above(load(zero, scores, t * WIDTH) + into, top):
                for k in range(WIDTH):
                    if scores[t, k] + column[k] > top:
                        top, state, held = scores[t, k] + column[k], k, -1
            path[np.uint64(t)] = state
    return log_joint, path


@routine
def simulate_path(initial: F2, transition: F3, lengths: I1, index: I1, uniforms: F1) -> OutInts:
    """A path from the dynamics alone, with one uniform a row."""
    check_markov(len(uniforms), WIDTH, initial, transition, lengths, index)
    path, weights, edges = np.empty(len(uniforms), dtype=np.int64), np.empty(WIDTH), np.zeros((WIDTH, WIDTH + 1))
    stop, held = 0, np.full(WIDTH, -1)
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        store(weights, 0, load(zeros(WIDTH), initial, min(s, len(initial) - 1) * WIDTH))
        path[start] = state = pick(weights, WIDTH, uniforms[start])
        for t in range(start + 1, stop):
            m = entry(index, len(transition), t - 1)
            if m != held[state]:
                held[state] = m
                for k in range(WIDTH):
                    edges[state, k + 1] = edges[state, k] + transition[m, state, k]
            threshold = uniforms[t] * edges[state, WIDTH]
            # Most rows keep their state, so the processor can run ahead of this branch.
            if not edges[state, state] <= threshold < edges[state, state + 1]:
                origin, state = state, 0
                for k in range(1, WIDTH):
                    state += edges[origin, k] <= threshold
            path[t] = state
    return path


@routine
def path_log_prior(log_initial: F2, log_transition: F3, lengths: I1, index: I1, path: I1) -> Out1:
    """Each sequence's log probability of a path under the dynamics alone."""
    n_states = log_initial.shape[1]
    check_markov(len(path), n_states, log_initial, log_transition, lengths, index)
    check_path(path, n_states)
    result = np.empty(len(lengths))
    stop = 0
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        log_prior = log_initial[min(s, len(log_initial) - 1), path[start]]
        for t in range(start, stop - 1):
            log_prior += log_transition[entry(index, len(log_transition), t), path[t], path[t + 1]]
        result[s] = log_prior
    return result
