"""The likelihood of a hidden semi-Markov model."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Kernel, Lowered, Tensor, in_double
from bayes_hmm.chains.semi_markov import SemiMarkovChain
from bayes_hmm.kernels.semi_markov import likelihood, paths
from bayes_hmm.kernels.semi_markov.ages import ENTRY, EQUILIBRIUM, GIVEN
from bayes_hmm.likelihood.graphs import (
    floats,
    integers,
    layout,
    require_one_order,
    require_states,
)
from bayes_hmm.likelihood.hsmm_graph import Recursions
from bayes_hmm.likelihood.kinds import ChainKind

_STARTS = {"entry": ENTRY, "equilibrium": EQUILIBRIUM}
_ENDS = {"censored": 0, "complete": 1}
_AXES = "(a,b),(m,c,d),(h,e,f),(u,v,x),(s),(i),(g),(z)"
_SLOPES = "(n,k),(a,b),(m,c,d),(h,e,f),(u,v,x)"


class SemiMarkovGradient(Lowered):
    routine = staticmethod(likelihood.value_and_gradient)
    gufunc_signature = f"(n,k),{_AXES},(w)->(s),{_SLOPES}"

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        recursions = Recursions(*inputs[:-1])
        return [recursions.loglik, *recursions.gradients(inputs[-1])]


class SemiMarkovLoglik(Lowered):
    routine = staticmethod(likelihood.value)
    gufunc_signature = f"(n,k),{_AXES}->(s)"
    gradient = SemiMarkovGradient
    n_differentiable = 5

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        return [Recursions(*inputs).loglik]


def semi_markov_arrays(
    n_rows: Tensor, initial: Any, jump: Any, logit_hazard: Any, lengths: Any, index: Any, start: Any,
    end: str, ages: Any,
) -> list[Tensor]:  # fmt: skip
    """The fields of a `SemiMarkovChain`, as tensors."""
    named = isinstance(start, str)
    if named and start not in _STARTS:
        raise ValueError(f'start must be "entry", "equilibrium" or age probabilities, not {start!r}.')
    if not isinstance(end, str) or end not in _ENDS:
        raise ValueError(f'end must be "censored" or "complete", not {end!r}.')
    lengths, index = layout(n_rows, lengths, index)
    return [
        floats(initial, "initial", 2, stack=True),
        floats(jump, "jump", 3, stack=True),
        lengths,
        floats(logit_hazard, "logit_hazard", 3, stack=True),
        index,
        floats(np.ones((1, 1, 1)) if named else start, "start", 3, stack=True),
        integers(np.zeros(0, dtype=int) if ages is None else ages, "ages"),
        integers(np.array([_STARTS[start] if named else GIVEN, _ENDS[end]]), "edges"),
    ]


def _floats_first(*arrays: Tensor) -> list[Tensor]:
    """The order in which kernels take the fields of a `SemiMarkovChain`."""
    initial, jump, lengths, logit_hazard, index, start_ages, ages, edges = arrays
    return [initial, jump, logit_hazard, start_ages, lengths, index, ages, edges]


def _loglik(log_emission: Tensor, *arrays: Tensor) -> Tensor:
    return SemiMarkovLoglik.apply(log_emission, *_floats_first(*arrays))


def _draw_path(rng: Tensor, *arrays: Tensor) -> Any:
    rng, uniforms = pt.random.uniform(size=(arrays[2].sum(),), rng=rng, return_next_rng=True)
    simulate = Kernel(paths.simulate_path, f"{_AXES},(n)->(n)", "int64")
    return rng, simulate(*_floats_first(*arrays), uniforms)


SEMI_MARKOV = ChainKind(SemiMarkovChain, _loglik, _draw_path)


@in_double
def hsmm_loglik(
    initial: Any,
    jump: Any,
    logit_hazard: Any,
    log_emission: Any,
    *,
    lengths: Any = None,
    index: Any = None,
    start: Any = "equilibrium",
    end: str = "censored",
    ages: Any = None,
) -> Tensor:
    """The log-likelihood of each sequence under a hidden semi-Markov model, with the states summed out.

    Parameters
    ----------
    initial : (K,) or (S, K)
        The law of the state at a sequence's first row.
    jump : (K, K) or (M, K, K)
        Where an episode goes when it ends. Rows are the origin, and the diagonal is zero.
    logit_hazard : (K, D) or (M, K, D)
        The logit of P(the episode ends after age d | it reached d), d = 1..D. Infinities are allowed. The
        last column holds for all later ages: `inf` makes D a hard maximum, and a finite value gives a
        geometric tail.
    log_emission : (N, K)
        log p(y_t | state k) for the concatenated sequences; 0 where y_t is missing.
    lengths : (S,) integers, optional
        The sequences' lengths, which sum to N. By default there is one sequence.
    index : (N,) integers, optional
        Each row's entry in whichever of `jump` and `logit_hazard` are stacks; it governs the move from t
        to t + 1. By default a stack has one entry for each row.
    start : "equilibrium", "entry", (K, D) or (S, K, D)
        The law of the first episode's age given its state; the last age stands for D or older. "entry" is
        age 1. In equilibrium P(age = d) is proportional to P(D >= d) under the first row's hazards, so a
        state that can reach a last hazard of 0, and then never ends, starts in the last age.
    end : "censored" or "complete"
        Whether the last episode may go on, or ends with the sequence.
    ages : (K,) integers, optional
        State k uses only its first `ages[k]` columns, the last of them as its tail, and costs no more.

    Returns
    -------
    (S,) tensor
        Differentiable in the first four arguments and `start`. Impossible data give -inf, with gradient 0.
    """
    require_one_order(initial=initial, jump=jump, logit_hazard=logit_hazard, log_emission=log_emission)
    log_emission = floats(log_emission, "log_emission", 2)
    n_rows = log_emission.shape[0]
    arrays = semi_markov_arrays(n_rows, initial, jump, logit_hazard, lengths, index, start, end, ages)
    require_states(log_emission, arrays[0], "jump", arrays[1])
    return _loglik(log_emission, *arrays)
