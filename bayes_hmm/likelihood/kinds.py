"""What sets one kind of hidden chain apart from the others."""

from collections.abc import Callable
from dataclasses import dataclass

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.chains.base import HiddenChain


@dataclass(frozen=True)
class ChainKind:
    """Three uses of one list of arrays, which starts with `initial`, the dynamics' matrices and `lengths`.

    `chain(*arrays)` takes their values. `loglik(log_emission, *arrays)` and `draw_path(rng, *arrays)`
    take tensors; the latter returns the next rng and a path from the dynamics alone.
    """

    chain: Callable[..., HiddenChain]
    loglik: Callable[..., Tensor]
    draw_path: Callable[..., tuple[Tensor, Tensor]]
