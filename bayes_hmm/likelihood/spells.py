"""The log-likelihood of spells at risk of a move, whose log rate is a straight line in time, as in Gompertz's law."""

import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Lowered, Tensor
from bayes_hmm.kernels.continuous import spells


def spell_terms(middle: Tensor, gain: Tensor, exposure: Tensor, counts: Tensor) -> Tensor:
    """The log-likelihood of each move in each spell."""
    small = abs(gain) < 1e-3
    z = pt.switch(small, 1.0, gain)
    mean = pt.switch(small, 1 + gain**2 / 6 + gain**4 / 120, pt.sinh(z) / z)
    return counts * (middle + gain) - exposure * pt.exp(middle) * mean


class _SpellsGradient(Lowered):
    routine = staticmethod(spells.value_and_gradient)
    gufunc_signature = "(m,n),(a,b),(c,d),(e,f),(w)->(m),(m,n),(a,b)"

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        return SpellsLoglik.differentiate(*inputs)


class SpellsLoglik(Lowered):
    """One number for each move. The kernel's module describes the arguments."""

    routine = staticmethod(spells.value)
    gufunc_signature = "(m,n),(a,b),(c,d),(e,f)->(m)"
    gradient = _SpellsGradient
    n_differentiable = 2

    def build_inner_graph(self, middle: Tensor, gain: Tensor, exposure: Tensor, counts: Tensor) -> list[Tensor]:
        return [spell_terms(middle, gain, exposure, counts).sum(axis=1)]
