"""The forward and backward passes on step matrices in logarithms, for sequences that may need a thin step.

Each routine works on the `chosen` sequences of arrays that `kernels.markov` has already checked.
"""

import numpy as np

from bayes_hmm._backend.linking import B1, F1, F2, F3, I1, Out1, Out2, Out3, OutBools, inlined, routine
from bayes_hmm.kernels.continuous.log_steps import add_generator_gradient, log_step_matrices
from bayes_hmm.kernels.markov.logs import LARGEST_LOG_SLOPE
from bayes_hmm.kernels.rows import log_add

PREDICTED, FILTERED, LATER, AHEAD = range(4)
"""The logs of P(state | earlier rows) and P(state | rows so far), then of the likelihood of the later rows and
of those with this one, given the state. The last two are divided by their likelihood given the other rows."""


@inlined
def _slope(log_slope: float) -> float:
    return np.exp(min(log_slope, LARGEST_LOG_SLOPE))


@routine
def chosen_steps(
    generator: F3, gaps: F1, entries: I1, jumps: B1, steps: F3, lengths: I1, step_of_row: I1, chosen: B1
) -> tuple[Out3, OutBools]:
    """`log_step_matrices` for the steps that the chosen sequences take."""
    wanted, stop = np.zeros(len(gaps), dtype=np.bool_), 0
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        for t in range(start, stop):
            wanted[step_of_row[t]] |= chosen[s]
    return log_step_matrices(generator, gaps, entries, jumps, steps, wanted)


@routine
def log_passes(
    log_emission: F2, initial: F2, log_steps: F3, lengths: I1, step_of_row: I1, chosen: B1, loglik: Out1
) -> Out3:
    """Fill in log-likelihoods, and return PREDICTED to AHEAD by row. An impossible sequence has nothing ahead."""
    n_rows, n_states = log_emission.shape
    passes, scores = np.full((4, n_rows, n_states), -np.inf), np.empty(n_rows)
    predicted, filtered, later, ahead = passes[PREDICTED], passes[FILTERED], passes[LATER], passes[AHEAD]
    stop = 0
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        if not chosen[s]:
            continue
        loglik[s] = 0.0
        for t in range(start, stop):
            scores[t] = -np.inf
            for j in range(n_states):
                if t == start:
                    predicted[t, j] = np.log(initial[min(s, len(initial) - 1), j])
                for i in range(n_states if t > start else 0):
                    predicted[t, j] = log_add(predicted[t, j], filtered[t - 1, i] + log_steps[step_of_row[t - 1], i, j])
                scores[t] = log_add(scores[t], predicted[t, j] + log_emission[t, j])
            loglik[s] += scores[t]
            for j in range(n_states if scores[t] != -np.inf else 0):
                filtered[t, j] = predicted[t, j] + log_emission[t, j] - scores[t]
        if loglik[s] == -np.inf:
            continue
        for t in range(stop - 1, start - 1, -1):
            mass = -np.inf
            for i in range(n_states):
                if t == stop - 1:
                    later[t, i] = 0.0
                for j in range(n_states if t < stop - 1 else 0):
                    later[t, i] = log_add(later[t, i], log_steps[step_of_row[t], i, j] + ahead[t + 1, j])
                mass = log_add(mass, filtered[t, i] + later[t, i])
            for i in range(n_states):
                later[t, i] -= mass  # it is 0 but for rounding, which would build up
                ahead[t, i] = log_emission[t, i] - scores[t] + later[t, i]
    return passes


@routine
def add_markov_gradient(
    passes: F3,
    thin: B1,
    lengths: I1,
    step_of_row: I1,
    chosen: B1,
    weights: F1,
    d_emission: Out2,
    d_initial: Out2,
    d_steps: Out3,
) -> Out3:
    """Add the slopes that a float can hold, and return the logs of the transposed slopes in the thin steps.

    Step u has its part from positive weights in entry 2 u, and that from negative ones in entry 2 u + 1.
    """
    n_states, stop = passes.shape[2], 0
    log_slopes = np.full((2 * len(thin), n_states, n_states), -np.inf)
    for s in range(len(lengths)):
        start, stop, weight = stop, stop + lengths[s], weights[s]
        if not chosen[s]:
            continue
        for i in range(n_states):
            d_initial[min(s, len(d_initial) - 1), i] += weight * _slope(passes[AHEAD, start, i])
            for t in range(start, stop):
                d_emission[t, i] = weight * _slope(passes[FILTERED, t, i] + passes[LATER, t, i])
                u = step_of_row[t]
                for j in range(n_states if t < stop - 1 else 0):
                    pair, at = passes[FILTERED, t, i] + passes[AHEAD, t + 1, j], 2 * u + (weight < 0)
                    if thin[u]:
                        log_slopes[at, j, i] = log_add(log_slopes[at, j, i], np.log(abs(weight)) + pair)
                    else:
                        d_steps[u, i, j] += weight * _slope(pair)
    return log_slopes


@routine
def add_thin_gradient(generator: F3, gaps: F1, entries: I1, jumps: B1, log_slopes: F3, d_generator: Out3) -> None:
    """Add the slope in the generators that follows from what `add_markov_gradient` returned."""
    for at in range(len(log_slopes)):
        u, used = at // 2, False
        for log_slope in log_slopes[at].reshape(-1):
            used |= log_slope > -np.inf
        if used:
            m, sign = entries[u], 1.0 - 2 * (at % 2)
            add_generator_gradient(generator[m], gaps[u], jumps[u], log_slopes[at], sign, d_generator[m])


@routine
def gap_slope(passes: F3, generator: F2, t: int) -> float:
    """The slope of a log-likelihood in the gap after row t."""
    result = 0.0
    for i in range(len(generator)):
        for k in range(len(generator)):
            rate = generator[i, k]
            result += np.sign(rate) * _slope(passes[FILTERED, t, i] + np.log(abs(rate)) + passes[LATER, t, k])
    return result
