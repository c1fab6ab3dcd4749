"""State paths of a hidden semi-Markov model. `semi_markov.ages` lists the arguments.

A path does not show its first episode's age, so that episode's length has a distribution of its own: `first`, from
`first_episodes`. Later episodes are read off a backward pass's marks, from left to right.
"""

import numpy as np

from bayes_hmm._backend.linking import F1, F2, F3, I1, Out1, Out2, Out3, OutInts, inlined, routine
from bayes_hmm.kernels.logarithms import take_logs
from bayes_hmm.kernels.markov.paths import pick
from bayes_hmm.kernels.rows import aligned, check_path, log_add
from bayes_hmm.kernels.semi_markov.ages import (
    EQUILIBRIUM,
    Logs,
    Model,
    first_weights,
    hazard_tables,
    log_dot,
    log_start,
    prepare,
    probabilities,
    shared_entry,
    start_key,
)
from bayes_hmm.kernels.semi_markov.likelihood import passes
from bayes_hmm.kernels.semi_markov.logs import EMIT, ENTER, LEAVE, VALUE, grow_older, log_backward, log_tables

_ROUNDING = 1e-13


@routine
def _remaining_in_equilibrium(model: Model, logs: Logs, length: int) -> Out3:
    """As `_first_lengths`, for constant hazards: the time that remains then is distributed as the age."""
    sizes, offsets = model.sizes, model.offsets
    log_end, log_stay = logs.end, logs.stay
    law, result = log_start(model, 0), np.empty((2, length, len(sizes)))
    for k in range(len(sizes)):
        last = offsets[k] + sizes[k] - 1
        reach = law[last]
        for step in range(sizes[k] - 1, length):
            result[0, step, k], result[1, step, k] = reach + log_end[0, last], reach
            reach += log_stay[0, last]
        reach = law[last]
        for step in range(sizes[k] - 2, -1, -1):
            reach = log_add(reach, law[offsets[k] + step])
            if step < length:
                result[0, step, k], result[1, step, k] = law[offsets[k] + step], reach
    return result


@routine
def _first_lengths(model: Model, logs: Logs, key: int, start: int, length: int) -> Out3:
    """Given the state, log P(the first episode ends at a row) and log P(it reaches it), as (2, length, K)."""
    index, sizes, offsets = model.entry_of_row, model.sizes, model.offsets
    log_end, log_stay = logs.end, logs.stay
    if model.start == EQUILIBRIUM and len(log_end) == 1:
        return _remaining_in_equilibrium(model, logs, length)
    alpha, result = log_start(model, key), np.empty((2, length, len(sizes)))
    nothing = np.zeros((1, len(alpha)))
    for k in range(len(sizes)):
        high = offsets[k + 1]
        for step in range(length):
            m, low = shared_entry(index, len(log_end), start + step), offsets[k] + step // 8 * 8
            if low < high - 8:
                result[0, step, k] = log_dot(alpha, log_end, m, low, high)
                result[1, step, k] = log_dot(alpha, nothing, 0, low, high)
                grow_older(alpha, log_stay, m, low, high, 0.0, -np.inf)
            else:
                result[0, step, k], result[1, step, k] = alpha[high - 8] + log_end[m, high - 8], alpha[high - 8]
                alpha[high - 8] += log_stay[m, high - 8]
    return result


@routine
def first_episodes(
    initial: F2, jump: F3, logit_hazard: F3, start_ages: F3, lengths: I1, index: I1, ages: I1, edges: I1
) -> Out2:
    """log P(a sequence opens in state k, and row t is the last that it shows of that episode)."""
    n_rows, n_states = lengths.sum(), initial.shape[1]
    model = prepare(n_rows, n_states, initial, jump, logit_hazard, start_ages, lengths, index, ages, edges)  # type: ignore[arg-type]
    logs, first = log_tables(model), np.empty((n_rows, n_states))
    stop, held, table = 0, -1, np.empty((2, 0, n_states))
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        key = start_key(model, s, start)
        if key != held or len(logit_hazard) > 1 or lengths[s] > table.shape[1]:
            held, table = key, _first_lengths(model, logs, key, start, lengths[s])
        for k in range(n_states):
            log_initial = np.log(initial[min(s, len(initial) - 1), k])
            for t in range(start, stop):
                first[t, k] = log_initial + table[int(t == stop - 1 and not model.complete), t - start, k]
    return first


@routine
def _choose(scores: Out1, best: bool, uniform: float) -> tuple[int, float]:
    """The entry with the largest log weight or one drawn by weight, and that largest. Spoils `scores`."""
    choice = 0
    for i in range(len(scores)):
        if scores[i] > scores[choice]:
            choice = i
    top = scores[choice]
    if best:
        return choice, top
    for i in range(len(scores)):
        scores[i] = np.exp(scores[i] - top) if scores[i] > top - 60 else 0.0
    return pick(scores, len(scores), uniform), top


@inlined
def _hazards(model: Model, logs: Logs, k: int, age: int, t: int, stop: int) -> tuple[float, float]:
    """The log probabilities that row t is the last one shown of an episode, and that the episode goes on."""
    index, sizes, offsets, complete = model.entry_of_row, model.sizes, model.offsets, model.complete
    log_end, log_stay = logs.end, logs.stay  # read inside a branch, a record's arrays cost a count of references
    m, at = shared_entry(index, len(log_end), t), offsets[k] + min(age, sizes[k] - 1)
    return 0.0 if t == stop - 1 and not complete else log_end[m, at], log_stay[m, at]


@routine
def _trace(marks: F3, model: Model, logs: Logs, first: F2, start: int, stop: int, uniforms: F2, path: OutInts) -> float:
    """Fill in one sequence's path: drawn, or without `uniforms` the best, whose log weight is returned."""
    index, log_jump, n_states, best = model.entry_of_row, logs.jump, marks.shape[2], len(uniforms) == 0
    scores = np.empty(n_states * (stop - start))
    for k in range(n_states):
        emitted = 0.0
        for t in range(start, stop):
            emitted += marks[t, EMIT, k]
            scores[k * (stop - start) + t - start] = first[t, k] + emitted + marks[t, LEAVE, k]
    choice, top = _choose(scores, best, 0.0 if best else uniforms[start, 0])
    state, end = choice // (stop - start), start + choice % (stop - start)
    path[start : end + 1] = state
    scores = scores[:n_states]
    while end < stop - 1 and top > -np.inf:
        begin, j = end + 1, shared_entry(index, len(log_jump), end)
        for k in range(n_states):
            scores[k] = log_jump[j, state, k] + marks[begin, ENTER, k]
        state = _choose(scores, best, 0.0 if best else uniforms[begin, 0])[0]
        # Scores are shares of the episode's whole weight. Should rounding keep the search from stopping,
        # the best end that it passed stands.
        weight, record, covered, size, end = -marks[begin, ENTER, state], -np.inf, 0.0, 1.0, stop - 1
        for t in range(begin, stop):
            log_end, log_stay = _hazards(model, logs, state, t - begin, t, stop)
            weight += marks[t, EMIT, state]
            score = weight + log_end + marks[t, LEAVE, state]
            if weight == -np.inf:
                break
            size += 1.0 + 0.01 * abs(weight)
            covered += 0.0 if best else np.exp(score)
            done = score > -_ROUNDING * size if best else covered > uniforms[begin, 1]
            if done or score > record:
                record, end = score, t
            if done:
                break
            weight += log_stay
        path[begin : end + 1] = state
    return top


@routine
def find_path(
    log_emission: F2, initial: F2, jump: F3, logit_hazard: F3, start_ages: F3, lengths: I1, index: I1,
    ages: I1, edges: I1, first: F2, uniforms: F2,
) -> tuple[Out1, OutInts]:  # fmt: skip
    """A path from the posterior, with two uniforms a row, or with none the most probable path (Viterbi).

    Before it comes a log weight for each sequence, which is finite unless the sequence is impossible.
    """
    n_rows, n_states = log_emission.shape
    model = prepare(n_rows, n_states, initial, jump, logit_hazard, start_ages, lengths, index, ages, edges)
    best = len(uniforms) == 0
    if first.shape != log_emission.shape or not (best or uniforms.shape == (n_rows, 2)):
        raise ValueError("first needs the shape of log_emission, and uniforms two entries for each row")
    logs, beta, path = log_tables(model), aligned(1, model.logits.shape[1]), np.zeros(n_rows, dtype=np.int64)
    if best:
        result, marks = np.empty(len(lengths)), np.empty((n_rows, ENTER + 1, n_states))
        in_logs = np.ones(len(lengths), dtype=np.bool_)
    else:
        result, in_logs, marks, _ = passes(log_emission, model, lengths, np.ones(len(lengths)), VALUE)
    stop, flat, per_row = 0, marks.reshape(-1), marks.shape[1] * n_states
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        if best:
            result[s] = log_backward(log_emission, model, logs, start, stop, stop, True, beta[0], marks, beta, 0)
        if not in_logs[s]:
            take_logs(flat[start * per_row : stop * per_row])
        result[s] += _trace(marks, model, logs, first, start, stop, uniforms, path)
    return result, path


@routine
def walk(model: Model, ending: F2, weights: Out1, start: int, uniforms: F1, path: OutInts) -> None:
    """Fill `path`, which begins at row `start`, from a slot drawn by `weights` and the dynamics. Spoils `weights`."""
    jump, index, sizes, offsets = model.jump, model.entry_of_row, model.sizes, model.offsets
    at, state = pick(weights, len(weights), uniforms[0]), 0
    while at >= offsets[state + 1]:
        state += 1
    path[0] = state
    for step in range(1, len(path)):
        hazard = ending[shared_entry(index, len(ending), start + step - 1), at]
        if uniforms[step] < hazard:
            for k in range(len(sizes)):
                weights[k] = jump[shared_entry(index, len(jump), start + step - 1), state, k]
            state = pick(weights, len(sizes), uniforms[step] / hazard)
            at = offsets[state]
        else:
            at = min(at + 1, offsets[state] + sizes[state] - 1)
        path[step] = state


@routine
def simulate_path(
    initial: F2, jump: F3, logit_hazard: F3, start_ages: F3, lengths: I1, index: I1, ages: I1, edges: I1,
    uniforms: F1,
) -> OutInts:  # fmt: skip
    """A path from the dynamics alone, with one uniform a row. The last episode is censored."""
    n_rows, n_states = len(uniforms), initial.shape[1]
    model = prepare(n_rows, n_states, initial, jump, logit_hazard, start_ages, lengths, index, ages, edges)
    ending = hazard_tables(model.logits, False)[0]
    path, weights = np.empty(n_rows, dtype=np.int64), np.empty(ending.shape[1])
    stop, held, law = 0, -1, np.empty(0)
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        key = start_key(model, s, start)
        if key != held:
            held, law = key, probabilities(log_start(model, key))
        first_weights(weights, model, s, law, 0.0)
        walk(model, ending, weights, start, uniforms[start:stop], path[start:stop])
    return path


@routine
def path_log_prior(
    initial: F2, jump: F3, logit_hazard: F3, start_ages: F3, lengths: I1, index: I1, ages: I1, edges: I1,
    first: F2, path: I1,
) -> Out1:  # fmt: skip
    """Each sequence's log probability of a path under the dynamics alone."""
    n_rows, n_states = len(path), initial.shape[1]
    model = prepare(n_rows, n_states, initial, jump, logit_hazard, start_ages, lengths, index, ages, edges)
    check_path(path, n_states)
    if first.shape != (n_rows, n_states):
        raise ValueError("first needs one entry for each row and state")
    (log_jump, log_end, log_stay), result = log_tables(model), np.empty(len(lengths))
    sizes, offsets, complete, stop = model.sizes, model.offsets, model.complete, 0
    for s in range(len(lengths)):
        start, stop = stop, stop + lengths[s]
        end = start
        while end < stop - 1 and path[end + 1] == path[start]:
            end += 1
        log_prior, begin = first[end, path[start]], start
        for t in range(end + 1, stop):
            if path[t] != path[t - 1]:
                log_prior += log_jump[shared_entry(index, len(jump), t - 1), path[t - 1], path[t]]
                begin = t
            m, at = shared_entry(index, len(log_end), t), offsets[path[t]] + min(t - begin, sizes[path[t]] - 1)
            if t < stop - 1 and path[t + 1] == path[t]:
                log_prior += log_stay[m, at]
            elif t < stop - 1 or complete:
                log_prior += log_end[m, at]
        result[s] = log_prior
    return result
