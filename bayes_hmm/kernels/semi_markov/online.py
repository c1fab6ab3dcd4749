"""A filter over states and ages that can be stopped at any row and taken up again. It works in logarithms."""

import numpy as np

from bayes_hmm._backend.linking import F2, F3, I1, Out2, Out3, inlined, routine
from bayes_hmm.kernels.rows import check_rows, entry, log_add
from bayes_hmm.kernels.semi_markov.ages import log_dot


@inlined
def _observe(weights: Out2, log_emission: F2, t: int) -> bool:
    """Weigh by row t and make the largest weight 0, unless none is left."""
    top = -np.inf
    for k in range(weights.shape[0]):
        for d in range(weights.shape[1]):
            weights[k, d] += log_emission[t, k]
            top = max(top, weights[k, d])
    for k in range(weights.shape[0]):
        for d in range(weights.shape[1]):
            weights[k, d] -= top
    return bool(np.isfinite(top))


@routine
def advance(
    weights: Out3, done: int, log_emission: F2, log_jump: F3, logit_hazard: F3, lengths: I1, index: I1, ages: I1
) -> int:
    """Bring log `weights` (sequences, states, ages) to each sequence's last row, in place.

    They have seen the first `done` rows of each sequence; for 0 they are the law at its first row. State k has
    `ages[k]` ages. A Markov chain is the case of one age that always ends. Returns an impossible row, or -1.
    """
    n_sequences, n_states, n_ages = weights.shape
    check_rows(len(log_emission), lengths, index, max(len(log_jump), len(logit_hazard)))
    fits = n_sequences == len(lengths) and done >= 0 and logit_hazard.shape[2] == n_ages
    fits &= (
        n_states
        == len(ages)
        == log_emission.shape[1]
        == log_jump.shape[1]
        == log_jump.shape[2]
        == logit_hazard.shape[1]
    )
    fits &= len(log_jump) == len(logit_hazard) or min(len(log_jump), len(logit_hazard)) == 1
    for n in ages:
        fits &= 1 <= n <= n_ages
    if not fits:
        raise ValueError("weights, log_emission, log_jump, logit_hazard and ages must agree in shape")
    ends, stays, ending = np.empty((n_states, n_ages)), np.empty((n_states, n_ages)), np.empty(n_states)
    ending_at, nothing = np.empty(n_ages + 8), np.zeros((1, n_ages + 8))
    stop, held = 0, -1
    for s in range(n_sequences):
        start, stop, w = stop, stop + lengths[s], weights[s]
        for t in range(start + done, stop):
            if t > start:
                m = min(entry(index, len(logit_hazard), t - 1), len(logit_hazard) - 1)
                for k in range(n_states):
                    for d in range(ages[k] if m != held else 0):
                        ends[k, d] = -log_add(0.0, -logit_hazard[m, k, d])
                        stays[k, d] = -log_add(0.0, logit_hazard[m, k, d])
                    last = ages[k] - 1
                    for d in range(ages[k]):
                        ending_at[d], w[k, d] = w[k, d] + ends[k, d], w[k, d] + stays[k, d]
                    ending_at[ages[k] : ages[k] + 8] = -np.inf
                    ending[k] = log_dot(ending_at, nothing, 0, 0, ages[k]) if last else ending_at[0]
                    oldest = w[k, last]
                    for d in range(last, 0, -1):
                        w[k, d] = w[k, d - 1]
                    w[k, 0] = -np.inf
                    w[k, last] = log_add(w[k, last], oldest)
                held, m = m, min(entry(index, len(log_jump), t - 1), len(log_jump) - 1)
                for i in range(n_states):
                    for j in range(n_states):
                        w[j, 0] = log_add(w[j, 0], ending[i] + log_jump[m, i, j])
            if not _observe(w, log_emission, t):
                return t
    return -1
