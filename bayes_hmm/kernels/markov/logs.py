"""The forward and backward passes of a Markov chain in logarithms: exact whatever the data, and slower than scaling.

They serve the rare sequence whose scaled pass is not exact, in discrete and in continuous time, and whatever must
keep a probability that is too small for a float. Each routine works on the `chosen` sequences. Arguments are as in
`markov.likelihood`.
"""

import numpy as np

from bayes_hmm._backend.linking import B1, F1, F2, F3, I1, Out1, Out2, Out3, OutBools, inlined, routine
from bayes_hmm.kernels.rows import check_markov, entry, log_add

FILTER, SMOOTH, GRADIENT, LEAVE_OUT = range(4)
PREDICTED, FILTERED, LATER, AHEAD = range(4)
"""The logs of P(state | earlier rows) and P(state | rows so far), then of the likelihood of the later rows and
of those with this one, given the state. The last two are divided by their likelihood given the other rows."""
LARGEST_LOG_SLOPE = 600.0
"""The slope in a probability that is exactly 0 can overflow. It stops here, so that 0 times it is still 0."""


@inlined
def capped_exp(log_slope: float) -> float:
    return np.exp(min(log_slope, LARGEST_LOG_SLOPE))


@inlined
def _log_normalise(values: Out1) -> float:
    """Subtract the log of the sum, unless that sum is 0, and return it."""
    top, mass = -np.inf, 0.0
    for k in range(len(values)):
        top = max(top, values[k])
    for k in range(len(values)):
        mass += 0.0 if values[k] == -np.inf else 1.0 if values[k] == top else np.exp(values[k] - top)
    log_mass = np.log(mass)
    for k in range(len(values) if mass != 0.0 else 0):
        values[k] = values[k] - top - log_mass
    return top + log_mass


@routine
def entries_in_use(n_entries: int, lengths: I1, index: I1, chosen: B1) -> OutBools:
    """Which matrices of a stack the chosen sequences take."""
    used, stop = np.zeros(n_entries, dtype=np.bool_), 0
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        for t in range(start, stop if chosen[s] else start):
            used[entry(index, n_entries, t)] = True
    return used


@routine
def log_matrices(transition: F3, lengths: I1, index: I1, chosen: B1) -> Out3:
    """The logarithms of the matrices that the chosen sequences take. The others are left unset."""
    result, used = np.empty(transition.shape), entries_in_use(len(transition), lengths, index, chosen)
    for m, i, j in np.ndindex(transition.shape):
        if used[m]:
            result[m, i, j] = np.log(transition[m, i, j])
    return result


@routine
def log_passes(
    log_emission: F2, initial: F2, log_transition: F3, lengths: I1, index: I1, chosen: B1, task: int, loglik: Out1
) -> Out3:
    """Fill in log-likelihoods, and return PREDICTED to AHEAD by row. Task FILTER gives only the first two.

    An impossible sequence has nothing ahead, and no filter from its impossible row on.
    """
    n_rows, n_states = log_emission.shape
    check_markov(n_rows, n_states, initial, log_transition, lengths, index)
    passes, terms, stop = np.empty((AHEAD + 1, n_rows, n_states)), np.empty(n_states), 0
    predicted, filtered, later, ahead = passes[PREDICTED], passes[FILTERED], passes[LATER], passes[AHEAD]
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        if not chosen[s]:
            continue
        loglik[s] = 0.0
        for t in range(start, stop):
            m = entry(index, len(log_transition), max(t - 1, start))
            for j in range(n_states):
                for i in range(n_states if t > start else 0):
                    terms[i] = filtered[t - 1, i] + log_transition[m, i, j]
                predicted[t, j] = _log_normalise(terms) if t > start else np.log(initial[min(s, len(initial) - 1), j])
            for j in range(n_states):
                terms[j] = predicted[t, j] + log_emission[t, j]
            score = _log_normalise(terms)
            loglik[s] += score
            for j in range(n_states):
                filtered[t, j], ahead[t, j] = terms[j], log_emission[t, j] - score
        for t in range(stop - 1, stop - 1 if task == FILTER else start - 1, -1):
            m = entry(index, len(log_transition), t)
            for i in range(n_states):
                for j in range(n_states if t < stop - 1 else 0):
                    terms[j] = log_transition[m, i, j] + ahead[t + 1, j]
                later[t, i] = _log_normalise(terms) if t < stop - 1 else 0.0
            for i in range(n_states):
                terms[i] = filtered[t, i] + later[t, i]
            excess = _log_normalise(terms)  # it is 0 but for rounding, which would build up
            for i in range(n_states):
                later[t, i] = -np.inf if loglik[s] == -np.inf else later[t, i] - excess
                ahead[t, i] = -np.inf if loglik[s] == -np.inf else later[t, i] + ahead[t, i]
    return passes


@routine
def add_results(
    passes: F3, lengths: I1, index: I1, chosen: B1, task: int, weights: F1, thin: B1, rows: Out2, d_initial: Out2,
    d_transition: Out3,
) -> Out3:  # fmt: skip
    """From `log_passes`, fill in the chosen sequences' share of the results of `markov.likelihood.passes`.

    `thin` is empty, or marks the matrices whose slopes a float may not hold. The logs of those slopes are returned,
    transposed: matrix m has its part from positive weights in entry 2 m, and that from negative ones in 2 m + 1.
    """
    n_states, stop, before = passes.shape[2], 0, PREDICTED if task == LEAVE_OUT else FILTERED
    log_slopes, terms = np.full((2 * len(thin), n_states, n_states), -np.inf), np.empty(n_states)
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        for t in range(start, stop if chosen[s] else start):
            for i in range(n_states):
                rows[t, i] = terms[i] = passes[before, t, i] + (0.0 if task == FILTER else passes[LATER, t, i])
            if task == FILTER:
                continue
            _log_normalise(terms)
            m, weight = entry(index, len(d_transition), t), weights[s]
            for i in range(n_states):
                rows[t, i] = weight * np.exp(terms[i])
                if task == GRADIENT and t == start:
                    d_initial[min(s, len(d_initial) - 1), i] += weight * capped_exp(passes[AHEAD, t, i])
                for j in range(n_states if task == GRADIENT and t < stop - 1 else 0):
                    pair, at = passes[FILTERED, t, i] + passes[AHEAD, t + 1, j], 2 * m + (weight < 0)
                    if len(thin) and thin[m]:
                        log_slopes[at, j, i] = log_add(log_slopes[at, j, i], np.log(abs(weight)) + pair)
                    else:
                        d_transition[m, i, j] += weight * capped_exp(pair)
    return log_slopes
