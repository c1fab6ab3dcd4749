"""How much a fit gains from treating its emission distributions as states, and not as parts of mixtures."""

import numpy as np

from bayes_hmm.arrays import Bools, Floats
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.binding.weights import row_weights, sequence_weights
from bayes_hmm.chains.base import NO_INDEX, log
from bayes_hmm.chains.markov import MarkovChain
from bayes_hmm.kernels.rows import scale_emissions
from bayes_hmm.results.draws import Draw, Draws

_DRAWS, _STEPS, _TOLERANCE = 3, 200, 0.01
_TRACE = 1e-9


def memory_gain(draws: Draws, observed: Observed) -> float:
    """The log-likelihood that is lost with one state fewer, if each state may emit a mixture of the present ones.

    Both sides are plain Markov chains over the rows, fitted to a draw's densities. So the answer does not depend on the
    kind of model or on the prior of its moves, which can lend a state a memory that the data do not show.
    """
    own, hidden = np.eye(len(draws.bound.states)), _hidden(draws, observed)
    if hidden.sum() < 2:
        return np.inf
    mixtures = [_rows(np.delete(own + 0.1 * np.outer(hidden, own[k]), k, axis=0)) for k in np.flatnonzero(hidden)]

    def gain(draw: Draw) -> Floats:
        densities = scale_emissions(draw.log_emission)[0]
        return np.array(_climb(densities, own, observed) - max(_climb(densities, m, observed) for m in mixtures))

    return float(np.median(draws.thin(_DRAWS).stack(gain, observed, "Trying mixtures")))


def _hidden(draws: Draws, observed: Observed) -> Bools:
    """The states that are never recorded. Death has no memory either, since no row follows it, but it is no mixture."""
    assert isinstance(draws.bound, BoundParts)
    emitting = draws.bound.context.emitting
    if "known_log" not in observed.inputs:
        return emitting
    possible = np.isfinite(observed.inputs["known_log"])
    return emitting & ~possible[possible.sum(axis=1) == 1].any(axis=0)  # type: ignore[no-any-return]


def _rows(counts: Floats) -> Floats:
    return counts / counts.sum(axis=-1, keepdims=True)  # type: ignore[no-any-return]


def _climb(densities: Floats, mixture: Floats, observed: Observed) -> float:
    """The log-likelihood that EM reaches from these weights (state, density). Weights of 0 stay 0."""
    records, n_states, height = observed.records, len(mixture), -np.inf
    by_sequence, by_row = sequence_weights(observed), row_weights(observed)[:, None]
    initial, transition = _rows(np.ones((1, n_states))), _rows(1 + 2 * n_states * np.eye(n_states)[None])
    for _ in range(_STEPS):
        chain, mixed = MarkovChain(initial, transition, records.lengths, NO_INDEX), densities @ mixture.T + 1e-300
        log_emission = log(mixed)
        before, height = height, float(by_sequence @ chain.loglik(log_emission))
        if height - before < _TOLERANCE:
            break
        held = by_row * chain.smooth(log_emission)
        initial = _rows(held[records.starts].sum(axis=0, keepdims=True) + _TRACE)
        transition = _rows(chain.expected_statistics(log_emission, observed.weights)[1] + _TRACE)
        mixture = _rows(mixture * ((held / mixed).T @ densities + _TRACE))
    return height
