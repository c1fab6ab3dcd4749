"""The likelihood in continuous time as users call it, with or without states whose entries are recorded."""

from typing import Any

import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor, in_double
from bayes_hmm.likelihood.ctmc import CONTINUOUS, continuous_arrays
from bayes_hmm.likelihood.graphs import ARRAY, floats, require_one_order, require_states
from bayes_hmm.likelihood.kinds import ChainKind
from bayes_hmm.likelihood.subdivided import RECORDED


def kind_of(recorded: Any) -> ChainKind:
    return CONTINUOUS if recorded is None else RECORDED


def with_recorded(arrays: Any, recorded: Any) -> Any:
    """The arrays of `kind_of(recorded)`, from those of `CONTINUOUS`."""
    if recorded is None:
        return arrays
    ARRAY.check("recorded", recorded)
    recorded, (n_rows,), n_states = pt.as_tensor(recorded), arrays.times.shape, arrays.moves.shape[-1]
    known = zip(recorded.type.shape[::-1], (arrays.moves.type.shape[-1], *arrays.times.type.shape), strict=False)
    if recorded.ndim not in (1, 2) or recorded.dtype != "bool" or any(a != b and a and b for a, b in known):
        raise ValueError("recorded must be booleans: one for each state, or one for each row and state.")
    exact = pt.zeros((n_rows,), dtype="bool") if arrays.exact.type.shape == (0,) else arrays.exact
    by_row = recorded if recorded.ndim == 2 else pt.broadcast_to(recorded, (n_rows, n_states))
    return RECORDED.arrays(*arrays._replace(exact=exact), by_row)


@in_double
def ctmc_loglik(
    initial: Any,
    generator: Any,
    times: Any,
    log_emission: Any,
    *,
    lengths: Any = None,
    index: Any = None,
    exact: Any = None,
    recorded: Any = None,
) -> Tensor:
    """The log-likelihood of each sequence under a hidden Markov chain in continuous time.

    Parameters
    ----------
    initial : (K,) or (S, K)
        The distribution of the state at a sequence's first row.
    generator : (K, K) or (M, K, K)
        Rates, with rows as the origin and summing to 0. In a stack, row t's entry holds from t to t + 1.
    times : (N,)
        Finite, and never decreasing within a sequence.
    log_emission : (N, K)
        log p(y_t | state k) for the concatenated sequences; 0 where y_t is missing.
    lengths : (S,) integers, optional
        The sequences' lengths, which sum to N. By default there is one sequence.
    index : (N,) integers, optional
        Each row's entry in the stack. By default a stack has one entry for each row.
    exact : (N,) booleans, optional
        True where a row's time is the moment at which its state j was entered. The step from state i then
        contributes the sum over k != j of P(dt)[i, k] Q[k, j]. It has no effect on a sequence's first row.
    recorded : (K,) or (N, K) booleans, optional
        The states that were not entered unseen in the gap that ends at a row, because that would have been recorded.
        P(dt) then holds only the paths with no such move. Where the whole path is known, all states are recorded, and
        the rows at which the state changes are exact.

    Returns
    -------
    (S,) tensor
        Differentiable in the first four arguments. Impossible data give -inf, with gradient 0. A rate that
        is not finite, or whose product with a gap is above 1e18, gives NaN.

    Notes
    -----
    A step too improbable for a float is done in logarithms. If its probability is exp(-x), the gradient has a
    relative error of about 1e-16 x. A slope above exp(600), as in a rate of 0, is cut off there.
    """
    require_one_order(initial=initial, generator=generator, times=times, log_emission=log_emission)
    log_emission = floats(log_emission, "log_emission", 2)
    arrays = continuous_arrays(log_emission.shape[0], initial, generator, times, lengths, index, exact)
    if len({log_emission.type.shape[0], *arrays.times.type.shape} - {None}) > 1:
        raise ValueError("times needs one entry for each row of log_emission.")
    require_states(log_emission, arrays, "generator")
    return kind_of(recorded).loglik(log_emission, *with_recorded(arrays, recorded))
