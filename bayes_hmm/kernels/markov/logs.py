"""The forward and backward passes in logarithms, for the rare sequence whose scaled pass is not exact.

They take arrays that `kernels.markov` has already checked.
"""

import numpy as np

from bayes_hmm._backend.linking import B1, F1, F2, F3, I1, Out1, Out2, Out3, routine
from bayes_hmm.kernels.rows import entry, log_add

FILTER, SMOOTH, GRADIENT, LEAVE_OUT = range(4)
LARGEST_LOG_SLOPE = 600.0
"""The slope in a probability that is exactly 0 can overflow. It stops here, so that 0 times it is still 0."""


@routine
def _log_product(log_vector: F1, matrix: F2, transpose: bool, out: Out1) -> None:
    for j in range(len(out)):
        out[j] = -np.inf
        for i in range(len(out)):
            p = matrix[j, i] if transpose else matrix[i, j]
            if p != 0.0:
                out[j] = log_add(out[j], log_vector[i] + np.log(p))


@routine
def _log_normalise(values: Out1) -> float:
    """Subtract the log of the sum, unless that sum is 0, and return it."""
    top = -np.inf
    for value in values:
        top = max(top, value)
    mass = 0.0
    for value in values:
        mass += 0.0 if value == -np.inf else np.exp(value - top)
    if mass != 0.0:
        for k in range(len(values)):
            values[k] = values[k] - top - np.log(mass)
    return top + np.log(mass)


@routine
def _forward(
    log_emission: F2,
    initial: F1,
    transition: F3,
    index: I1,
    start: int,
    stop: int,
    log_filtered: Out2,
    scores: Out1,
) -> float:
    """Fill in the log filter and each row's log p(y_t | earlier rows); return the log-likelihood."""
    loglik = 0.0
    for t in range(start, stop):
        row = log_filtered[t]
        if t > start:
            _log_product(log_filtered[t - 1], transition[entry(index, len(transition), t - 1)], False, row)
        for k in range(len(row)):
            row[k] = (row[k] if t > start else np.log(initial[k])) + log_emission[t, k]
        scores[t] = _log_normalise(row)
        loglik += scores[t]
    return loglik


@routine
def _backward(
    log_emission: F2,
    initial: F1,
    transition: F3,
    index: I1,
    start: int,
    stop: int,
    task: int,
    weight: float,
    scores: F1,
    rows: Out2,
    d_initial: Out1,
    d_transition: Out3,
) -> None:
    """Turn `rows` from the log filter into what `task` asks for. An impossible sequence gives zeros."""
    n_states = len(initial)
    if scores[stop - 1] == -np.inf:
        for t in range(start, stop):
            for k in range(n_states):
                rows[t, k] = 0.0
        return
    log_beta, ahead = np.zeros(n_states), np.empty(n_states)
    for t in range(stop - 1, start - 1, -1):
        m = entry(index, len(transition), max(t - 1, start))
        row = rows[t]
        if task == LEAVE_OUT and t > start:
            _log_product(rows[t - 1], transition[m], False, row)
        for k in range(n_states):
            ahead[k] = log_emission[t, k] - scores[t] + log_beta[k]
            row[k] = (np.log(initial[k]) if task == LEAVE_OUT and t == start else row[k]) + log_beta[k]
        _log_normalise(row)
        for j in range(n_states):
            row[j] = weight * np.exp(row[j])
            if task == GRADIENT and t == start:
                d_initial[j] += weight * np.exp(min(ahead[j], LARGEST_LOG_SLOPE))
            elif task == GRADIENT:
                for i in range(n_states):
                    d_transition[m, i, j] += weight * np.exp(min(rows[t - 1, i] + ahead[j], LARGEST_LOG_SLOPE))
        _log_product(ahead, transition[m], True, log_beta)


@routine
def log_passes(
    log_emission: F2, initial: F2, transition: F3, lengths: I1, index: I1, weights: F1, task: int, chosen: B1,
    loglik: Out1, rows: Out2, d_initial: Out2, d_transition: Out3,
) -> None:  # fmt: skip
    """Fill in the `chosen` sequences' share of the results of `kernels.markov.passes`."""
    scores, stop = np.empty(len(rows)), 0
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        if chosen[s]:
            law = min(s, len(initial) - 1)
            sequence = log_emission, initial[law], transition, index, start, stop
            loglik[s] = _forward(*sequence, rows, scores)
            if task != FILTER:
                _backward(*sequence, task, weights[s], scores, rows, d_initial[law], d_transition)
