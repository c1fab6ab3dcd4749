"""What sets one kind of hidden chain apart from the others."""

from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from inspect import signature
from typing import Any

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import Floats
from bayes_hmm.chains.constant import ConstantDynamics


def _moves(arrays: Any) -> list[Floats]:
    return [arrays.moves]


@dataclass(frozen=True)
class ChainKind:
    """The uses of one list of arrays, which are the arguments of `chain`, and start with `initial` and `moves`.

    `loglik(log_emission, *arrays)` and `draw_path(rng, *arrays)` take tensors. The latter returns the next rng and a
    path from the dynamics alone. `valid(moves)` lists the conditions on the stack of matrices. `constant` takes one
    entry of each of the `stacks`, for results that hold the dynamics constant.
    """

    chain: Any
    loglik: Callable[..., Tensor]
    draw_path: Callable[..., tuple[Tensor, Tensor]]
    valid: Callable[[Tensor], list[Tensor]]
    constant: Callable[..., ConstantDynamics]
    stacks: Callable[[Any], list[Floats]] = _moves

    @cached_property
    def arrays(self) -> Any:
        """The class of the arrays, as a tuple with names."""
        return namedtuple("Arrays", ["initial", "moves", *list(signature(self.chain).parameters)[2:]])

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
