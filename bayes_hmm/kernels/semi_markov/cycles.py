"""The long-run distribution of state and age at each phase of a cycle, and its gradient.

The arguments are `logit_hazard` (1 or M, K, D), `jump` (1 or M, K, K), `ages` and `recurrent` (K,), and the `entries`
of the stacks at each of the steps of cycles that are laid end to end and have these `lengths`. `jump` must be 0 from
and to the states that are not recurrent. Within one cycle, tables are (state, age, phase).
"""

import numpy as np

from bayes_hmm._backend.linking import F1, F2, F3, I1, Out1, Out2, Out3, routine
from bayes_hmm.kernels.semi_markov.ages import hazard_rows
from bayes_hmm.kernels.semi_markov.flows import exits, settled


@routine
def _tables(logit_hazard: F3, jump: F3, ages: I1, entries: I1) -> tuple[Out3, Out3, Out1, Out3]:
    """The chances to end and to stay, that to end within a turn at the last age, and the jumps by phase."""
    (_, n_states, n_ages), steps = logit_hazard.shape, len(entries)
    if jump.shape[1] != n_states or jump.shape[2] != n_states or len(ages) != n_states:
        raise ValueError("jump and ages need the states of logit_hazard")
    logits = np.empty((n_states * n_ages, steps))
    lost, jumps = np.zeros(n_states), np.empty((steps, n_states, n_states))
    for p in range(steps):
        m, moves = min(entries[p], len(logit_hazard) - 1), min(entries[p], len(jump) - 1)
        for k in range(n_states):
            for d in range(n_ages):
                logits[k * n_ages + d, p] = logit_hazard[m, k, min(d, ages[k] - 1)]
            for j in range(n_states):
                jumps[p, k, j] = jump[moves, k, j]
    ending, staying = hazard_rows(logits)
    end, stay = ending.reshape((n_states, n_ages, steps)), staying.reshape((n_states, n_ages, steps))
    for k in range(n_states):
        for p in range(steps):
            lost[k] = max(lost[k] + (1 - lost[k]) * end[k, n_ages - 1, p], 1e-150)
    return end, stay, lost, jumps


@routine
def _occupy(stay: F3, lost: F1, chances: F3, spans: F2, jumps: F3, recurrent: I1) -> tuple[Out3, Out2]:
    """The weight of each state and age, and the flow of entries. At each phase, the recurrent weights sum to 1."""
    n_states, n_ages, steps = stay.shape
    extra = np.empty(n_states * steps)
    for i in range(len(extra)):
        extra[i] = 1 - recurrent[i // steps]
    flow, weights, total = settled(chances, spans, jumps, recurrent, extra, False), np.empty(stay.shape), 0.0
    for k in range(n_states):
        for d in range(n_ages):
            for p in range(steps):
                weights[k, d, p] = weights[k, d - 1, p - 1] * stay[k, d - 1, p - 1] if d else flow[k, p]
        oldest, staying, carried = weights[k, n_ages - 1], stay[k, n_ages - 1], 0.0
        for p in range(steps):
            carried = (carried + oldest[p]) * staying[p]
        carried /= lost[k]
        for p in range(steps):
            oldest[p] += carried
            carried = oldest[p] * staying[p]
        for d in range(n_ages):
            total += recurrent[k] * weights[k, d, 0]
    for k in range(n_states):
        for p in range(steps * recurrent[k]):
            flow[k, p] /= total
        for d in range(n_ages * recurrent[k]):
            for p in range(steps):
                weights[k, d, p] /= total
    return weights, flow


@routine
def _worth(end: F3, stay: F3, lost: F1, own: F3, leaving: F2) -> Out3:
    """What each weight adds to a sum of `own` times the weights, if an episode that ends is then worth `leaving`."""
    (n_states, n_ages, steps), worth = end.shape, np.empty(end.shape)
    for k in range(n_states):
        last, carried = n_ages - 1, 0.0
        for turn in range(2):
            for p in range(steps - 1, -1, -1):
                carried = own[k, last, p] + end[k, last, p] * leaving[k, p] + stay[k, last, p] * carried
                worth[k, last, p] = carried
            carried /= 1.0 if turn else lost[k]
        for d in range(last - 1, -1, -1):
            for p in range(steps):
                older = worth[k, d + 1, p + 1 - steps]
                worth[k, d, p] = own[k, d, p] + end[k, d, p] * leaving[k, p] + stay[k, d, p] * older
    return worth


@routine
def _add_gradient(
    end: F3, stay: F3, lost: F1, chances: F3, spans: F2, jumps: F3, recurrent: I1, weights: F3, own: F3, ages: I1,
    entries: I1, d_logits: Out3, d_jump: Out3,
) -> None:  # fmt: skip
    """A change of one step's moves alters all later weights, by their worth."""
    n_states, n_ages, steps = end.shape
    leaving, extra = np.zeros((n_states, steps)), np.empty(n_states * steps)
    within = _worth(end, stay, lost, own, leaving)
    for i in range(len(extra)):
        extra[i] = within[i // steps, 0, i % steps]
    entering = settled(chances, spans, jumps, recurrent, extra, True)
    for p in range(steps):
        for k in range(n_states):
            for j in range(n_states):
                leaving[k, p] += jumps[p, k, j] * entering[j, p + 1 - steps]
    worth = _worth(end, stay, lost, own, leaving)
    for p in range(steps):
        m, moves = min(entries[p], len(d_logits) - 1), min(entries[p], len(d_jump) - 1)
        for k in range(n_states):
            left = 0.0
            for d in range(n_ages):
                ending, older = weights[k, d, p] * end[k, d, p], worth[k, min(d + 1, n_ages - 1), p + 1 - steps]
                d_logits[m, k, min(d, ages[k] - 1)] += ending * stay[k, d, p] * (leaving[k, p] - older)
                left += ending
            for j in range(n_states):
                d_jump[moves, k, j] += left * entering[j, p + 1 - steps]


@routine
def weights_and_gradient(
    logit_hazard: F3, jump: F3, ages: I1, recurrent: I1, entries: I1, lengths: I1, places: I1, cotangent: F3
) -> tuple[Out3, Out3, Out3]:
    """The weights (place, state, age) at `places`, which are in order. An empty `cotangent` asks for no gradient."""
    _, n_states, n_ages = logit_hazard.shape
    result = np.zeros((len(places), n_states, n_ages))
    d_logits, d_jump = np.zeros(logit_hazard.shape), np.zeros(jump.shape)
    if lengths.sum() != len(entries) or (len(cotangent) and cotangent.shape != result.shape):
        raise ValueError("the cycles' lengths must sum to the number of entries, and the cotangent suit the weights")
    first = s = 0
    for steps in lengths:
        rows = entries[first : first + steps]
        end, stay, lost, jumps = _tables(logit_hazard, jump, ages, rows)
        chances, spans = exits(end, stay, lost)
        weights = _occupy(stay, lost, chances, spans, jumps, recurrent)[0]
        own = np.zeros(weights.shape if len(cotangent) else (0, 0, 0))
        while s < len(places) and first <= places[s] < first + steps:
            p, mean = places[s] - first, 0.0
            for k in range(n_states):
                for d in range(n_ages):
                    result[s, k, d] = weights[k, d, p]
                    mean += recurrent[k] * weights[k, d, p] * cotangent[s, k, d] if len(cotangent) else 0.0
            for k in range(len(own)):
                for d in range(n_ages):
                    own[k, d, p] += cotangent[s, k, d] - recurrent[k] * mean
            s += 1
        if len(cotangent):
            _add_gradient(end, stay, lost, chances, spans, jumps, recurrent, weights, own, ages, rows, d_logits, d_jump)
        first += steps
    if s < len(places):
        raise ValueError("places must be steps of the cycles, in order")
    return result, d_logits, d_jump


@routine
def weights_at(logit_hazard: F3, jump: F3, ages: I1, recurrent: I1, entries: I1, lengths: I1, places: I1) -> Out3:
    return weights_and_gradient(logit_hazard, jump, ages, recurrent, entries, lengths, places, np.zeros((0, 0, 0)))[0]


@routine
def shares_and_flows(logit_hazard: F3, jump: F3, ages: I1, recurrent: I1, entries: I1, steps: int) -> Out3:
    """Each state's weight, its flow of entries, and the weight from its last age on, as (3, step of the cycles, K)."""
    _, n_states, n_ages = logit_hazard.shape
    found = np.zeros((3, len(entries), n_states))
    for first in range(0, len(entries), steps):
        end, stay, lost, jumps = _tables(logit_hazard, jump, ages, entries[first : first + steps])
        chances, spans = exits(end, stay, lost)
        by_age, flow = _occupy(stay, lost, chances, spans, jumps, recurrent)
        for k in range(n_states):
            for p in range(flow.shape[1]):
                found[1, first + p, k] = flow[k, p]
                for d in range(n_ages):
                    found[0, first + p, k] += by_age[k, d, p]
                    found[2, first + p, k] += by_age[k, d, p] * (d >= ages[k] - 1)
    return found
