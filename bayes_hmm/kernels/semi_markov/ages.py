"""How the semi-Markov kernels lay out ages, and the distribution of a sequence's first age.

Their arguments are `log_emission` (N, K), `initial` (1 or S, K), `jump` (1 or M, K, K), `logit_hazard`
(1 or M, K, D), `start_ages` (1 or S, K, D; read only for a GIVEN start), `lengths` (S,), `index` (N, or
empty), `ages` (K, or empty for D each) and `edges`: the kind of start, and whether the end is complete.

All states' ages lie in one row of slots, state k's in `offsets[k]:offsets[k + 1]`, in whole vectors of
eight. Slots past a state's last age repeat its hazard, which changes nothing as the tail is geometric.
The first slot of its last vector holds every older age.
"""

from typing import Annotated, Any, NamedTuple, get_args

import numpy as np
from numba import types

from bayes_hmm._backend.linking import F1, F2, F3, I1, Out1, Out2, Out3, OutInts, inlined, routine
from bayes_hmm._backend.simd import exp, largest, load, maximum, store, total, zeros
from bayes_hmm.kernels.logarithms import log1p
from bayes_hmm.kernels.rows import aligned, check_initial, check_rows, entry

ENTRY, EQUILIBRIUM, GIVEN = range(3)
LOWEST = -1e308


class ModelArrays(NamedTuple):
    """The arguments as `prepare` lays them out.

    `entry_of_row` is the index, and `start` and `complete` are the two edges. State k has `sizes[k]` ages.
    `logits` are those of the hazards, by slot.
    """

    initial: F2
    jump: F3
    start_ages: F3
    entry_of_row: I1
    start: int
    complete: int
    sizes: OutInts
    offsets: OutInts
    logits: Out2


class LogArrays(NamedTuple):
    """The logarithms of jump and, by slot, of the probabilities of ending and of going on."""

    jump: Out3
    end: Out2
    stay: Out2


class SlopeArrays(NamedTuple):
    """The gradient in log_emission (`rows`), initial, jump, the logits by slot, and start_ages."""

    rows: Out2
    d_initial: Out2
    d_jump: Out3
    d_logits: Out2
    d_start: Out3


def _numba_type(record: Any) -> Any:
    fields = [types.int64 if kind is int else get_args(kind)[1] for kind in record.__annotations__.values()]
    return types.NamedTuple(fields, record)


# The records as a routine's annotations name them.
Model = Annotated[ModelArrays, _numba_type(ModelArrays)]
Logs = Annotated[LogArrays, _numba_type(LogArrays)]
Slopes = Annotated[SlopeArrays, _numba_type(SlopeArrays)]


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
    start, complete = edges
    given = start == GIVEN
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
    return ModelArrays(initial, jump, start_ages, index, start, complete, sizes, offsets, logits)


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
def hazard_rows(logits: F2) -> tuple[Out2, Out2]:
    """The probabilities of ending and of going on, for a table that is not laid out by slot."""
    padded, flat = np.zeros((1, (logits.size + 7) // 8 * 8)), logits.reshape(logits.size)
    for at in range(logits.size):
        padded[0, at] = flat[at]
    ending, staying = hazard_tables(padded, False)
    return ending[0, : logits.size].reshape(logits.shape), staying[0, : logits.size].reshape(logits.shape)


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
    """A number that two sequences share if their first ages have the same distribution."""
    if model.start == GIVEN:
        return min(s, len(model.start_ages) - 1)
    return shared_entry(model.entry_of_row, len(model.logits), first_row) if model.start == EQUILIBRIUM else 0


@routine
def log_start(model: Model, key: int) -> Out1:
    """log P(first age | state) by slot, for a `start_key`."""
    start_ages, sizes, offsets, logits = model.start_ages, model.sizes, model.offsets, model.logits
    law = np.full(logits.shape[1], -np.inf)
    if model.start == EQUILIBRIUM:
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
        if model.start == GIVEN:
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


@inlined
def first_weights(weights: Out1, model: Model, s: int, law: F1, floor: float) -> None:
    """Fill in sequence s's weights of (state, age) at its first row, each raised by `floor`."""
    initial, offsets = model.initial, model.offsets
    for k in range(len(offsets) - 1):
        for at in range(offsets[k], offsets[k + 1]):
            weights[at] = initial[min(s, len(initial) - 1), k] * law[at] + floor


@routine
def add_start_gradient(
    model: Model, key: int, law: F1, slope: F1, posterior: F1, ending: F1, staying: F1, slopes: Slopes
) -> None:
    """Pass on a sequence's gradient in its first ages' `law`, which is `slope`, or `posterior` in its log.

    `ending` and `staying` are the hazard tables of its first row.
    """
    sizes, offsets, d_logits, d_start = model.sizes, model.offsets, slopes.d_logits, slopes.d_start
    if model.start == GIVEN:
        for k in range(len(sizes)):
            for d in range(d_start.shape[2]):
                d_start[key, k, d] += slope[offsets[k] + min(d, sizes[k] - 1)]
    elif model.start == EQUILIBRIUM:
        for k in range(len(sizes)):
            low, last, in_state = offsets[k], offsets[k] + sizes[k] - 1, 0.0
            for at in range(low, last + 1):
                in_state += posterior[at]
            older = posterior[last] - in_state * law[last]
            d_logits[key, last] -= staying[last] * older
            for at in range(last - 1, low - 1, -1):
                d_logits[key, at] -= ending[at] * older
                older += posterior[at] - in_state * law[at]
