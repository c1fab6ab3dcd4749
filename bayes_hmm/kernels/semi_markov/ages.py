"""How the semi-Markov kernels lay out ages, and the law of a sequence's first age.

Their arguments are `log_emission` (N, K), `initial` (1 or S, K), `jump` (1 or M, K, K), `logit_hazard`
(1 or M, K, D), `start_ages` (1 or S, K, D; read only for a GIVEN start), `lengths` (S,), `index` (N, or
empty), `ages` (K, or empty for D each) and `edges`: the kind of start, and whether the end is complete.

All states' ages lie in one row of slots, state k's in `offsets[k]:offsets[k + 1]`, in whole vectors of
eight. Slots past a state's last age repeat its hazard, which changes nothing as the tail is geometric.
The first slot of its last vector holds every older age.
"""

import numpy as np

from bayes_hmm._backend.linking import F1, F2, F3, I1, Out1, Out2, Out3, inlined, routine
from bayes_hmm._backend.simd import exp, largest, load, maximum, store, total, zeros
from bayes_hmm.kernels.logarithms import log1p
from bayes_hmm.kernels.rows import aligned, check_initial, check_rows, entry

ENTRY, EQUILIBRIUM, GIVEN = range(3)
LOWEST = -1e308

Model = tuple[F2, F3, F3, I1, I1, I1, I1, F2]
"""initial, jump, start_ages, index, edges, each state's number of ages, offsets, and the logits by slot."""
Slopes = tuple[Out2, Out2, Out3, Out2, Out3]
"""The gradient in log_emission, initial, jump, the logits by slot, and start_ages."""


@inlined
def shared_entry(index: I1, n_entries: int, t: int) -> int:
    """Row t's entry in one of two stacks that share an index."""
    return 0 if n_entries == 1 else entry(index, n_entries, t)


@routine
def _ages_in_use(logit_hazard: F3, start_ages: F3, given: bool, k: int, n_ages: int) -> int:
    """Fewer than `n_ages` if every episode of state k has ended by an earlier age."""
    for step in range(n_ages):
        d = n_ages - 1 - step if given else step
        closed = True
        for m in range(len(logit_hazard)):
            closed = closed and logit_hazard[m, k, d] == np.inf
            if not closed:
                break
        if not given:
            if closed:
                return d + 1
        elif not closed:
            return min(d + 2, n_ages)
        else:
            for s in range(len(start_ages)):
                for older in range(d, start_ages.shape[2] if step == 0 else d + 1):
                    if start_ages[s, k, older] != 0.0:
                        return d + 1
    return 1 if given else n_ages


@routine
def prepare(
    n_rows: int, n_states: int, initial: F2, jump: F3, logit_hazard: F3, start_ages: F3, lengths: I1,
    index: I1, ages: I1, edges: I1,
) -> Model:  # fmt: skip
    """Check every shape and lay the hazards out by slot."""
    n_entries, n_columns = max(len(jump), len(logit_hazard)), logit_hazard.shape[2]
    check_rows(n_rows, lengths, index, n_entries)
    check_initial(initial, len(lengths), n_states)
    if min(len(jump), len(logit_hazard)) != 1 and (len(jump) != len(logit_hazard) or n_entries == 0):
        raise ValueError("stacks of jump and logit_hazard must have the same number of entries")
    if jump.shape[1] != n_states or jump.shape[2] != n_states:
        raise ValueError("jump needs one row and one column for each state")
    if logit_hazard.shape[1] != n_states or n_columns == 0:
        raise ValueError("logit_hazard needs one row for each state and at least one age")
    if len(ages) != 0 and len(ages) != n_states:
        raise ValueError("ages needs one entry for each state")
    if len(edges) != 2 or not ENTRY <= edges[0] <= GIVEN:
        raise ValueError("edges must hold a kind of start and a kind of end")
    given = edges[0] == GIVEN
    if given and (
        (len(start_ages) != 1 and len(start_ages) != len(lengths))
        or start_ages.shape[1] != n_states
        or start_ages.shape[2] != n_columns
    ):
        raise ValueError("start needs the states and ages of logit_hazard, once or for each sequence")
    sizes, offsets = np.empty(n_states, dtype=np.int64), np.zeros(n_states + 1, dtype=np.int64)
    for k in range(n_states):
        n_ages = ages[k] if len(ages) else n_columns
        if not 1 <= n_ages <= n_columns:
            raise ValueError("each of ages must lie between 1 and the number of columns of logit_hazard")
        sizes[k] = _ages_in_use(logit_hazard, start_ages, given, k, n_ages)
        offsets[k + 1] = offsets[k] + (sizes[k] + 14) // 8 * 8
    logits = aligned(len(logit_hazard), offsets[n_states])
    for m in range(len(logits)):
        for k in range(n_states):
            for d in range(offsets[k + 1] - offsets[k]):
                logits[m, offsets[k] + d] = logit_hazard[m, k, min(d, sizes[k] - 1)]
    return initial, jump, start_ages, index, edges, sizes, offsets, logits


@routine
def by_column(by_slot: F2, sizes: I1, offsets: I1, n_columns: int) -> Out3:
    """Rows of slots as (rows, K, D), with each state's repeated slots added to its last age."""
    result = np.zeros((len(by_slot), len(sizes), n_columns))
    for m in range(len(by_slot)):
        for k in range(len(sizes)):
            for d in range(offsets[k + 1] - offsets[k]):
                result[m, k, min(d, sizes[k] - 1)] += by_slot[m, offsets[k] + d]
    return result


@routine
def hazard_tables(logits: F2, in_logs: bool) -> tuple[Out2, Out2]:
    """The probabilities of ending and of going on, or their logarithms."""
    ending, staying = aligned(len(logits), logits.shape[1]), aligned(len(logits), logits.shape[1])
    zero = zeros(8)
    for at in range(0, logits.size, 8):
        x = load(zero, logits, at)
        end, stay = zero - maximum(zero, zero - x), zero - maximum(zero, x)
        if in_logs:
            log_sum = log1p(exp(end + stay))
            end, stay = end - log_sum, stay - log_sum
        else:
            end, stay = exp(end), exp(stay)
            end, stay = end / (end + stay), stay / (end + stay)
        store(ending, at, end)
        store(staying, at, stay)
    return ending, staying


@routine
def log_dot(a: F1, b: F2, row: int, low: int, high: int) -> float:
    """log(sum(exp(a + b[row]))) over the slots `low:high`."""
    zero, base = zeros(8), row * len(a)
    tops, mass = zero + LOWEST, zero
    for at in range(low, high, 8):
        tops = maximum(load(zero, a, at) + load(zero, b, base + at), tops)
    top = largest(tops)
    for at in range(low, high, 8):
        mass += exp(load(zero, a, at) + load(zero, b, base + at) - top)
    return top + np.log(total(mass))


@routine
def start_key(model: Model, s: int, first_row: int) -> int:
    """A number that two sequences share if their first ages have the same law."""
    _, _, start_ages, index, edges, _, _, logits = model
    if edges[0] == GIVEN:
        return min(s, len(start_ages) - 1)
    return shared_entry(index, len(logits), first_row) if edges[0] == EQUILIBRIUM else 0


@routine
def log_start(model: Model, key: int) -> Out1:
    """log P(first age | state) by slot, for a `start_key`."""
    _, _, start_ages, _, edges, sizes, offsets, logits = model
    law = np.full(logits.shape[1], -np.inf)
    if edges[0] == EQUILIBRIUM:
        log_end, log_stay = hazard_tables(logits[key : key + 1], True)
        nothing = np.zeros((1, len(law)))
        for k in range(len(sizes)):
            low, last = offsets[k], offsets[k] + sizes[k] - 1
            absorbing, log_survival = log_end[0, last] == -np.inf, 0.0
            for at in range(low, last):
                law[at] = log_survival
                log_survival += log_stay[0, at]
            if absorbing and log_survival > -np.inf:
                law[low:last] = -np.inf
            law[last] = log_survival - (0.0 if absorbing else log_end[0, last])
            log_mean = log_dot(law, nothing, 0, low, offsets[k + 1])
            for at in range(low, last + 1):
                law[at] -= log_mean
        return law
    for k in range(len(sizes)):
        law[offsets[k]] = 0.0
        if edges[0] == GIVEN:
            for d in range(sizes[k]):
                mass = start_ages[key, k, d]
                for older in range(d + 1, start_ages.shape[2] if d == sizes[k] - 1 else 0):
                    mass += start_ages[key, k, older]
                law[offsets[k] + d] = np.log(mass)
    return law


@routine
def probabilities(logs: F1) -> Out1:
    """The exponential of a row of slots."""
    result = np.empty(len(logs))
    for at in range(0, len(logs), 8):
        store(result, at, exp(load(zeros(8), logs, at)))
    return result


@routine
def add_start_gradient(
    model: Model, key: int, law: F1, slope: F1, posterior: F1, ending: F1, staying: F1, slopes: Slopes
) -> None:
    """Pass on a sequence's gradient in its first ages' `law`, which is `slope`, or `posterior` in its log.

    `ending` and `staying` are the hazard tables of its first row.
    """
    _, _, start_ages, _, edges, sizes, offsets, _ = model
    _, _, _, d_logits, d_start = slopes
    if edges[0] == GIVEN:
        for k in range(len(sizes)):
            for d in range(start_ages.shape[2]):
                d_start[key, k, d] += slope[offsets[k] + min(d, sizes[k] - 1)]
    elif edges[0] == EQUILIBRIUM:
        for k in range(len(sizes)):
            low, last, in_state = offsets[k], offsets[k] + sizes[k] - 1, 0.0
            for at in range(low, last + 1):
                in_state += posterior[at]
            older = posterior[last] - in_state * law[last]
            d_logits[key, last] -= staying[last] * older
            for at in range(last - 1, low - 1, -1):
                d_logits[key, at] -= ending[at] * older
                older += posterior[at] - in_state * law[at]
