"""The episodes of a semi-Markov chain within short runs of rows, given all other rows."""

import numpy as np

from bayes_hmm._backend.linking import F2, F3, I1, Out3, routine
from bayes_hmm.kernels.rows import aligned
from bayes_hmm.kernels.semi_markov.ages import log_dot, log_start, prepare, shared_entry, start_key
from bayes_hmm.kernels.semi_markov.logs import EMIT, TOP, grow_older, log_backward, log_opening, log_step, log_tables


@routine
def window_episodes(
    log_emission: F2, initial: F2, jump: F3, logit_hazard: F3, start_ages: F3, lengths: I1, index: I1,
    ages: I1, edges: I1, span: int,
) -> Out3:  # fmt: skip
    """At [b * span + a, k, t], the log weight of an episode of state k that holds rows t + a to t + b.

    It leaves out the emissions of the `span` rows from t. Earlier rows count where a is 0, and later ones where b
    is the last of the window or of the sequence. Past a sequence's end, each row is an episode of weight 1.
    """
    n_rows, n_states = log_emission.shape
    model = prepare(n_rows, n_states, initial, jump, logit_hazard, start_ages, lengths, index, ages, edges)
    offsets, logs, width = model.offsets, log_tables(model), model.logits.shape[1]
    log_end, log_stay = logs.end, logs.stay
    result, marks = np.full((span * span, n_states, n_rows), -np.inf), np.empty((n_rows, TOP + 1, n_states))
    later, episode, leaving, stop = aligned(int(lengths.max()), width), aligned(1, width)[0], np.empty(n_states), 0
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        log_backward(log_emission, model, logs, start, stop, stop, False, episode, marks, later, 1)
        alpha = log_opening(model, s, log_start(model, start_key(model, s, start)), 0.0)
        for t in range(start, stop):
            last = min(span, stop - t) - 1
            for a, k in np.ndindex(span, n_states):
                low, high = int(offsets[k]), int(offsets[k + 1])
                result[a * span + a, k, t] = 0.0
                for at in range(low, high):
                    episode[at] = alpha[at] if a == 0 else 0.0 if at == low else -np.inf
                for b in range(a, last):
                    m = shared_entry(index, len(log_end), t + b)
                    result[b * span + a, k, t] = log_dot(episode, log_end, m, low, high)
                    grow_older(episode, log_stay, m, low, high, 0.0, -np.inf)
                if a <= last:
                    result[last * span + a, k, t] = log_dot(episode, later, t + last - start, low, high)
            log_step(alpha, model, logs, t, marks[t, EMIT], leaving)
    return result
