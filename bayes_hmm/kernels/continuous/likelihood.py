"""A continuous-time chain seen at given times, as the discrete chain of its step matrices.

Arguments are `generator` (M, K, K), `lengths` (S,), `index` (N, or empty), `times` (N,) and `exact` (N, or
empty), after those of `markov.likelihood`.

The forward pass's doubt also bounds the mass that is lost where a step matrix underflows. So only a sequence
that it flags can need such a thin step, and is then done again in logarithms.
"""

import numpy as np

from bayes_hmm._backend.linking import B1, F1, F2, F3, I1, Out1, Out2, Out3, OutBools, OutInts, routine
from bayes_hmm.kernels.continuous.log_steps import add_thin_gradient, log_step_matrices, may_be_thin
from bayes_hmm.kernels.continuous.steps import generator_gradient, step_matrices
from bayes_hmm.kernels.continuous.vectors import MOST_STATES, through_vectors
from bayes_hmm.kernels.markov.likelihood import forward
from bayes_hmm.kernels.markov.likelihood import passes as markov_passes
from bayes_hmm.kernels.markov.likelihood import value_and_gradient as markov_value_and_gradient
from bayes_hmm.kernels.markov.logs import FILTER, FILTERED, GRADIENT, LATER, add_results, capped_exp, log_passes
from bayes_hmm.kernels.rows import check_markov, check_rows, entry

_SLOT_BITS = 13
_MANY_STATES, _FEW_ROWS_A_GENERATOR = 5, 3
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@routine
def plan(generator: F3, lengths: I1, index: I1, times: F1, exact: B1) -> tuple[Out1, OutInts, OutBools, OutInts]:
    """The gap, generator and exactness of each distinct step, and the step that leads out of each row.

    A small hash table remembers recent steps, so a repeat is now and then listed again. A sequence's last
    row gets step 0, the identity.
    """
    n_rows = len(times)
    check_rows(n_rows, lengths, index, len(generator))
    if len(generator) == 0 or generator.shape[1] != generator.shape[2]:
        raise ValueError("generator needs one row and one column for each state")
    if len(exact) != 0 and len(exact) != n_rows:
        raise ValueError("exact needs one entry for each row of log_emission")
    gaps, entries = np.empty(n_rows + 1), np.empty(n_rows + 1, dtype=np.int64)
    jumps, step_of_row = np.empty(n_rows + 1, dtype=np.bool_), np.empty(n_rows, dtype=np.int64)
    gaps[0], entries[0], jumps[0] = 0.0, 0, False
    slots = np.zeros(1 << _SLOT_BITS, dtype=np.uint32)
    n_steps, stop, ordered = 1, 0, True
    for length in lengths:
        start, stop = stop, stop + length
        ordered &= abs(times[start]) < np.inf
        step_of_row[stop - 1] = 0
        for t in range(start, stop - 1):
            gap, m = times[t + 1] - times[t], entry(index, len(generator), t)
            jump = len(exact) > 0 and exact[t + 1]
            ordered &= (gap >= 0) & (gap < np.inf)
            key = np.float64(gap).view(np.uint64) + np.uint64(2 * m + jump) * _MIXER
            slot = (key * _MIXER) >> np.uint64(64 - _SLOT_BITS)
            seen = slots[slot]
            new = (gaps[seen] != gap) | (entries[seen] != m) | (jumps[seen] != jump)
            gaps[n_steps], entries[n_steps], jumps[n_steps] = gap, m, jump
            slots[slot] = step_of_row[t] = n_steps if new else seen
            n_steps += new
    if not ordered:
        raise ValueError("times must be finite and must not decrease within a sequence")
    return gaps[:n_steps], entries[:n_steps], jumps[:n_steps], step_of_row


@routine
def _planned_steps(
    log_emission: F2, generator: F3, lengths: I1, index: I1, times: F1, exact: B1
) -> tuple[Out1, OutInts, OutBools, OutInts, Out3]:
    """The `plan`, and each step's matrix."""
    if len(times) != len(log_emission):
        raise ValueError("times needs one entry for each row of log_emission")
    if generator.shape[2] != log_emission.shape[1]:
        raise ValueError("generator needs one row and one column for each state")
    gaps, entries, jumps, step_of_row = plan(generator, lengths, index, times, exact)
    return gaps, entries, jumps, step_of_row, step_matrices(generator, gaps, entries, jumps)


@routine
def row_matrices(generator: F3, lengths: I1, index: I1, times: F1, exact: B1) -> Out3:
    """For each row, the matrix of the move out of it."""
    gaps, entries, jumps, step_of_row = plan(generator, lengths, index, times, exact)
    return step_matrices(generator, gaps, entries, jumps)[step_of_row]


@routine
def _without(chosen: B1, weights: F1) -> Out1:
    """The weights, with 0 for the chosen sequences."""
    if len(weights) != len(chosen):
        raise ValueError("there must be one weight for each sequence")
    others = weights.copy()
    for s in range(len(chosen)):
        others[s] = 0.0 if chosen[s] else others[s]
    return others


@routine
def value(log_emission: F2, initial: F2, generator: F3, lengths: I1, index: I1, times: F1, exact: B1) -> Out1:
    gaps, entries, jumps, step_of_row, steps = _planned_steps(log_emission, generator, lengths, index, times, exact)
    loglik, _, chosen = forward(log_emission, initial, steps, lengths, step_of_row)
    if chosen.any() and may_be_thin(generator, gaps):
        log_steps, _thin = log_step_matrices(generator, gaps, entries, jumps, steps, lengths, step_of_row, chosen)
        log_passes(log_emission, initial, log_steps, lengths, step_of_row, chosen, FILTER, loglik)
    return loglik


@routine
def value_and_gradient(
    log_emission: F2, initial: F2, generator: F3, lengths: I1, index: I1, times: F1, exact: B1, weights: F1
) -> tuple[Out1, Out2, Out2, Out3]:
    """Log-likelihoods, then the gradient of `weights @ loglik` in the first three arguments."""
    n_rows, n_states = log_emission.shape
    fitting = len(times) == n_rows and len(exact) in (0, n_rows) and len(weights) == len(lengths)
    if fitting and _MANY_STATES <= n_states <= MOST_STATES and _FEW_ROWS_A_GENERATOR * len(generator) > n_rows:
        check_markov(n_rows, n_states, initial, generator, lengths, index)
        found = np.empty(len(lengths)), np.empty((n_rows, n_states)), np.zeros(initial.shape), np.zeros(generator.shape)
        given = log_emission, initial, generator, lengths, index, times, exact, weights
        if np.isfinite(times).all() and through_vectors(*given, *found):
            return found
    gaps, entries, jumps, step_of_row, steps = _planned_steps(log_emission, generator, lengths, index, times, exact)
    chain = log_emission, initial, steps, lengths, step_of_row
    loglik, d_emission, d_initial, d_steps, chosen = markov_passes(*chain, weights, GRADIENT)
    if not (chosen.any() and may_be_thin(generator, gaps)):
        return loglik, d_emission, d_initial, generator_gradient(generator, gaps, entries, jumps, d_steps)
    loglik, d_emission, d_initial, d_steps = markov_value_and_gradient(*chain, _without(chosen, weights))
    log_steps, thin = log_step_matrices(generator, gaps, entries, jumps, steps, lengths, step_of_row, chosen)
    passes = log_passes(log_emission, initial, log_steps, lengths, step_of_row, chosen, GRADIENT, loglik)
    slopes = add_results(passes, lengths, step_of_row, chosen, GRADIENT, weights, thin, d_emission, d_initial, d_steps)
    d_generator = generator_gradient(generator, gaps, entries, jumps, d_steps)
    add_thin_gradient(generator, gaps, entries, jumps, slopes, d_generator)
    return loglik, d_emission, d_initial, d_generator


@routine
def times_gradient(
    log_emission: F2, initial: F2, generator: F3, lengths: I1, index: I1, times: F1, exact: B1, weights: F1
) -> Out1:
    """The gradient of `weights @ loglik` in the times. Equal gaps have different slopes, so rows share no step."""
    gaps, entries, jumps, step_of_row, steps = _planned_steps(log_emission, generator, lengths, index, times, exact)
    chosen = np.zeros(len(lengths), dtype=np.bool_)
    if may_be_thin(generator, gaps):
        chosen = forward(log_emission, initial, steps, lengths, step_of_row)[2]
    others = _without(chosen, weights)
    by_row, passes = steps[step_of_row], np.empty((0, 0, 0))
    loglik, _, _, d_rows = markov_value_and_gradient(log_emission, initial, by_row, lengths, index[:0], others)
    if chosen.any():
        log_steps, _thin = log_step_matrices(generator, gaps, entries, jumps, steps, lengths, step_of_row, chosen)
        passes = log_passes(log_emission, initial, log_steps, lengths, step_of_row, chosen, GRADIENT, loglik)
    n_states, result, stop = generator.shape[1], np.zeros(len(times)), 0
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        for t in range(start, stop - 1):
            rates, slope = generator[entries[step_of_row[t]]], 0.0
            for i in range(n_states):
                for k in range(n_states):
                    if chosen[s]:
                        log_slope = passes[FILTERED, t, i] + np.log(abs(rates[i, k])) + passes[LATER, t, k]
                        slope += weights[s] * np.sign(rates[i, k]) * capped_exp(log_slope)
                    else:
                        for j in range(n_states):
                            slope += d_rows[t, i, j] * (rates[i, k] * by_row[t, k, j])
            result[t] -= slope
            result[t + 1] += slope
    return result
