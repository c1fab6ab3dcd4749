"""Paths in continuous time: free ones, and bridges between known states.

Both kernels return their jumps in order, as three arrays: the row or bridge, the time, the state entered.
"""

import numpy as np

from bayes_hmm._backend.linking import inlined, kernel
from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.kernels.continuous.log_steps import PRECISION, THIN, log_ladder
from bayes_hmm.kernels.continuous.steps import MAX_HALVINGS, ROW_SUM_TOLERANCE
from bayes_hmm.kernels.markov.paths import pick

MAX_JUMPS = 10_000_000
TOO_MANY_JUMPS = f"the paths have more than {MAX_JUMPS:,} jumps: use fewer sequences, shorter times or lower rates"


@inlined
def _leaving_rate(generator: Floats, i: int) -> float:
    rate = 0.0
    for j in range(len(generator)):
        rate += 0.0 if i == j else generator[i, j]
    return rate


@kernel
def free_jumps(
    generator: Floats,
    entries: Ints,
    first_states: Ints,
    lengths: Ints,
    begins: Floats,
    ends: Floats,
    rng: np.random.Generator,
) -> tuple[Ints, Floats, Ints]:
    """Run each sequence on from its first state. Row t's generator holds from `begins[t]` to `ends[t]`."""
    rows, times, states = [0][:0], [0.0][:0], [0][:0]
    weights, stop = np.empty(generator.shape[1]), 0
    for s in range(len(lengths)):
        start, stop, state = stop, stop + lengths[s], first_states[s]
        for t in range(start, stop):
            rates, elapsed = generator[entries[t]], 0.0
            while True:
                elapsed += rng.standard_exponential() / _leaving_rate(rates, state)
                if not 0 <= elapsed < ends[t] - begins[t]:
                    break
                if len(rows) == MAX_JUMPS:
                    raise ValueError(TOO_MANY_JUMPS)
                for k in range(len(weights)):
                    weights[k] = 0.0 if k == state else rates[state, k]
                state = pick(weights, len(weights), rng.random())
                rows.append(t)
                times.append(min(begins[t] + elapsed, ends[t]))
                states.append(state)
    return np.array(rows), np.array(times), np.array(states)


@inlined
def _fill_ladder(generator: Floats, gap: float, stay: Floats, move: Floats) -> int:
    """For spans that double up to `gap`: P(no jump), and P(some jump, and state j at the end | state i).

    Returns the top level. Level 0 is so short that a second jump within it is lost in rounding.
    """
    n_states = len(generator)
    fastest, conservative = 0.0, True
    for i in range(n_states):
        fastest = max(fastest, -generator[i, i])
        conservative &= _leaving_rate(generator, i) >= -generator[i, i] * (1 - ROW_SUM_TOLERANCE)
    top = PRECISION + int(min(np.ceil(np.log2(max(fastest * gap, 1.0))), MAX_HALVINGS))
    shortest, leave = gap * 0.5**top, np.empty(n_states)
    for i in range(n_states):
        leave[i] = -generator[i, i] * shortest
        stay[0, i] = 1 - leave[i]
        for j in range(n_states):
            move[0, i, j] = 0.0 if i == j else generator[i, j] * shortest
    for level in range(top):
        for i in range(n_states):
            mass = 0.0
            for j in range(n_states):
                both = move[level, i, j] * (stay[level, i] + stay[level, j])
                for k in range(n_states):
                    both += move[level, i, k] * move[level, k, j]
                move[level + 1, i, j] = both
                mass += both
            leave[i] *= 2 - leave[i]
            stay[level + 1, i] = 1 - leave[i] if leave[i] < 0.5 else stay[level, i] ** 2
            for j in range(n_states if conservative else 0):
                move[level + 1, i, j] *= leave[i] / mass if mass > 0 else 0.0
    return top


@inlined
def _weigh_halves(stay: Floats, move: Floats, i: int, j: int, in_logs: bool, weights: Floats) -> None:
    """The ways to fill two halves: jumps in both, by the state between them; only in the second; only in the first."""
    n_states = len(stay)
    for k in range(n_states + 2):
        first, second = (move[i, k], move[k, j]) if k < n_states else (move[i, j], stay[i if k == n_states else j])
        weights[k] = first + second if in_logs else first * second
    if in_logs:
        top = weights.max()
        for k in range(n_states + 2):
            weights[k] = np.exp(weights[k] - top)


@kernel
def bridge_jumps(
    generator: Floats,
    entries: Ints,
    origins: Ints,
    targets: Ints,
    begins: Floats,
    ends: Floats,
    rng: np.random.Generator,
) -> tuple[Ints, Floats, Ints]:
    """Paths from `origins` to `targets`, each given that it jumps at least once.

    A span is halved, and only the halves that hold a jump are halved again. So the work follows the number
    of real jumps, however fast the rates of the states that the path avoids.
    """
    n_states, n_levels = generator.shape[1], PRECISION + MAX_HALVINGS + 1
    plain = logs = np.empty((n_levels, n_states)), np.empty((n_levels, n_states, n_states))
    bridges, times, states = [0][:0], [0.0][:0], [0][:0]
    weights, held, held_in_logs, plain_top = np.empty(n_states + 2), (-1, 0.0), (-1, 0.0), 0
    for b in range(len(entries)):
        gap = ends[b] - begins[b]
        if (entries[b], gap) != held:
            held, plain_top = (entries[b], gap), _fill_ladder(generator[entries[b]], gap, plain[0], plain[1])
        in_logs = plain[1][plain_top, origins[b], targets[b]] < THIN
        if in_logs and held != held_in_logs:
            held_in_logs, logs = held, log_ladder(generator[entries[b]].copy(), gap)[:2]
        stay, move = logs if in_logs else plain
        top, nothing = (len(stay) - 1, -np.inf) if in_logs else (plain_top, 0.0)
        pending = [(top, origins[b], targets[b], 0.0, gap)]
        while pending and move[top, origins[b], targets[b]] > nothing:
            above, i, j, offset, span = pending.pop()
            for level in range(above - 1, -1, -1):
                span *= 0.5
                _weigh_halves(stay[level], move[level], i, j, in_logs, weights)
                choice = pick(weights, n_states + 2, rng.random())
                if choice < n_states:
                    pending.append((level, choice, j, offset + span, span))
                    j = choice
                offset += span * (choice == n_states)
            if len(bridges) == MAX_JUMPS:
                raise ValueError(TOO_MANY_JUMPS)
            bridges.append(b)
            times.append(min(begins[b] + offset, ends[b]))
            states.append(j)
    return np.array(bridges), np.array(times), np.array(states)
