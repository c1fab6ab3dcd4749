"""Step matrices in logarithms, for the rare step with a probability too small to hold.

A ladder has exp(Q t) for spans t that double up to the gap. The shortest is so short that a second jump
within it is lost in rounding. Steps are described as in `continuous.steps`.
"""

import numpy as np

from bayes_hmm._backend.linking import B1, F1, F2, F3, I1, Out2, Out3, OutBools, inlined, routine
from bayes_hmm.kernels.continuous.steps import MAX_HALVINGS, ROW_SUM_TOLERANCE
from bayes_hmm.kernels.markov.logs import capped_exp, entries_in_use
from bayes_hmm.kernels.rows import log_add

THIN = 1e-250
"""A step is thin if a move that it allows has a probability below this."""
PRECISION = 52


@routine
def may_be_thin(generator: F3, gaps: F1) -> bool:
    """A quick test that misses no thin step.

    With r the fastest rate and q the slowest, a move by n jumps has at least exp(-r t) (q t / n)^n, and a
    closing jump adds a factor q. Staying and jumping each get half of log(THIN).
    """
    n_states, fastest, slowest = generator.shape[1], 0.0, 1.0
    for rate in generator.reshape(-1):
        fastest, slowest = max(fastest, abs(rate)), min(slowest, rate if rate > 0 else 1.0)
    longest = -0.5 * np.log(THIN) / fastest
    shortest = n_states / slowest * (THIN**0.5 / slowest) ** (1 / max(n_states - 1, 1))
    outside = slowest < THIN**0.5
    for u in range(len(gaps)):
        outside |= (gaps[u] > longest) | ((gaps[u] < shortest) & (gaps[u] > 0))
    return outside


@routine
def _is_thin(step: F2, generator: F2, gap: float, exact: bool) -> bool:
    """A move is allowed if it needs no time, or if it is one jump more than an allowed move."""
    for i in range(len(step)):
        for j in range(len(step)):
            if step[i, j] < THIN:
                allowed = (i != j and generator[i, j] > 0) if exact else i == j
                for k in range(len(step)):
                    allowed |= gap > 0 and step[i, k] > 0 and generator[k, j] > 0
                if allowed:
                    return True
    return False


@routine
def add_product(a: F2, b: F2, out: Out2) -> None:
    """out += a @ b, where all three hold logarithms."""
    for i in range(len(a)):
        for j in range(len(a)):
            top = out[i, j]
            for k in range(len(a)):
                top = max(top, a[i, k] + b[k, j])
            if top > -np.inf:
                mass = np.exp(out[i, j] - top)
                for k in range(len(a)):
                    mass += np.exp(a[i, k] + b[k, j] - top)
                out[i, j] = top + np.log(mass)


@inlined
def _log_zeros(n_states: int) -> Out2:
    return np.full((n_states, n_states), -np.inf)


@routine
def _log_jumps(generator: F2) -> Out2:
    result = _log_zeros(len(generator))
    for i in range(len(generator)):
        for j in range(len(generator)):
            if i != j:
                result[i, j] = np.log(generator[i, j])
    return result


@routine
def log_ladder(generator: F2, gap: float) -> tuple[Out2, Out3, Out3]:
    """By level, the logs of P(no jump), of P(some jump, and state j at the end | state i) and of exp(Q t)."""
    n_states, fastest, conservative = len(generator), 0.0, True
    for i in range(n_states):
        leaving = 0.0
        for j in range(n_states):
            leaving += 0.0 if i == j else generator[i, j]
        conservative &= abs(leaving + generator[i, i]) <= ROW_SUM_TOLERANCE * leaving
        fastest = max(fastest, leaving, abs(generator[i, i]))
    top = PRECISION + int(min(np.ceil(np.log2(max(fastest * gap, 1.0))), MAX_HALVINGS))
    stay, move = np.empty((top + 1, n_states)), np.empty((top + 1, n_states, n_states))
    whole, jumps = np.empty(move.shape), _log_jumps(generator)
    for level in range(top + 1):
        for i in range(n_states):
            stay[level, i] = generator[i, i] * gap * 0.5 ** (top - level)
            for j in range(n_states):
                if level == 0:
                    move[0, i, j] = jumps[i, j] + np.log(gap) - top * np.log(2.0)
                else:
                    move[level, i, j] = stay[level - 1, i] + move[level - 1, i, j]
        if level > 0:
            add_product(move[level - 1], whole[level - 1], move[level])
        for i in range(n_states):
            excess = 0.0
            if conservative and stay[level, i] < -THIN:  # or else each level would double the rows' rounding
                mass = 0.0
                for j in range(n_states):
                    mass += np.exp(move[level, i, j])
                excess = np.log(mass / -np.expm1(stay[level, i]))
            for j in range(n_states):
                whole[level, i, j] = move[level, i, j] = move[level, i, j] - excess
            whole[level, i, i] = log_add(move[level, i, i], stay[level, i])
    return stay, move, whole


@routine
def log_step_matrices(
    generator: F3, gaps: F1, entries: I1, exact: B1, steps: F3, lengths: I1, step_of_row: I1, chosen: B1
) -> tuple[Out3, OutBools]:
    """The logs of the step matrices `steps` that the chosen sequences take, and which of those are thin."""
    n_states, wanted = steps.shape[1], entries_in_use(len(gaps), lengths, step_of_row, chosen)
    result, thin = np.empty(steps.shape), np.zeros(len(gaps), dtype=np.bool_)
    for u in range(len(gaps)):
        if not wanted[u]:
            continue
        rates = generator[entries[u]]
        thin[u] = _is_thin(steps[u], rates, gaps[u], exact[u])
        step = result[u]
        if thin[u]:
            step = log_ladder(rates, gaps[u])[2][-1]
            if exact[u]:
                moves, step = step, _log_zeros(n_states)
                add_product(moves, _log_jumps(rates), step)
        for i in range(n_states):
            for j in range(n_states):
                result[u, i, j] = step[i, j] if thin[u] else np.log(steps[u, i, j])
    return result, thin


@routine
def _add_step_gradient(generator: F2, gap: float, exact: bool, log_slope: F2, sign: float, out: Out2) -> None:
    """Add the slope in Q that follows from a step's slope, which is `sign` times exp(`log_slope`), transposed.

    A squaring of P sends a transposed slope E to P E + E P.
    """
    n_states, whole = len(generator), log_ladder(generator, gap)[2]
    top, slope, d_jumps = len(whole) - 1, log_slope.copy(), _log_zeros(n_states)
    if exact:
        slope = _log_zeros(n_states)
        add_product(_log_jumps(generator), log_slope, slope)
        add_product(log_slope, whole[top], d_jumps)
    for level in range(top - 1, -1, -1):
        above, slope = slope, _log_zeros(n_states)
        add_product(whole[level], above, slope)
        add_product(above, whole[level], slope)
    for i in range(n_states):
        for j in range(n_states):
            total = log_add(slope[j, i] + np.log(gap) - top * np.log(2.0), -np.inf if i == j else d_jumps[j, i])
            out[i, j] += sign * capped_exp(total)


@routine
def add_thin_gradient(generator: F3, gaps: F1, entries: I1, exact: B1, log_slopes: F3, d_generator: Out3) -> None:
    """Add the slope in the generators that follows from what `markov.logs.add_results` returned."""
    for at in range(len(log_slopes)):
        u, used = at // 2, False
        for log_slope in log_slopes[at].reshape(-1):
            used |= log_slope > -np.inf
        if used:
            m, sign = entries[u], 1.0 - 2 * (at % 2)
            _add_step_gradient(generator[m], gaps[u], exact[u], log_slopes[at], sign, d_generator[m])
