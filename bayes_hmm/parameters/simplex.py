"""Parameters whose last axis holds probabilities, some of which may be ruled out."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm._backend.pymc_internals import Transform
from bayes_hmm.arrays import FROM_STATE, TO_STATE, Bools, Floats
from bayes_hmm.likelihood import small_matrices
from bayes_hmm.parameters.base import UNIT, Parameter, number_free
from bayes_hmm.parameters.priors import Prior

_SPARSE_BELOW, _KNEE, _KNEE_WIDTH = 0.5, -2.0, 2.0


@dataclass(frozen=True, eq=False)
class Simplex(Parameter):
    """Sampled as log odds against one `reference` entry in each row, whose slot is -1.

    In a transition matrix (`sticky`) the reference is the diagonal. It has the largest counts, which leaves
    the log odds nearly independent, and it stays the diagonal under relabelling.
    """

    reference: Any = None
    sticky: bool = False

    @classmethod
    def over(
        cls, name: str, dims: tuple[str, ...], allowed: Bools, *, sticky: bool = False, empty: float = np.nan
    ) -> Self:
        """A row in which nothing is `allowed` holds `empty`."""
        reference = np.eye(len(allowed), dtype=bool) if sticky else np.cumsum(allowed, axis=-1) == 1
        reference &= allowed
        prior = Prior("Sticky", {"leave": 0.5, "stay": 1.0, "to": 1.0}) if sticky else Prior("Dirichlet", {"a": 1.0})
        fill = np.where(allowed.any(axis=-1, keepdims=True), 0.0, empty)
        return cls(
            name,
            dims,
            number_free(allowed & ~reference),
            prior,
            UNIT,
            fill,
            reference=reference,
            sticky=sticky,
        )

    @cached_property
    def allowed(self) -> Bools:
        return (self.slots >= 0) | self.reference  # type: ignore[no-any-return]

    @property
    def _empty(self) -> Bools:
        return ~self.allowed.any(axis=-1, keepdims=True)  # type: ignore[no-any-return]

    def with_prior(self, given: Any) -> Self:
        prior = Prior.of(given)
        if prior.family == "Sparse" and self.dims == (FROM_STATE, TO_STATE):
            numbers = {"to" if self.sticky else "a": prior.numbers["concentration"]}
            prior = replace(self.prior, numbers={**self.prior.numbers, **numbers})
        if prior.family != "Dirichlet" and not (self.sticky and prior.family == "Sticky"):
            raise ValueError(f"The prior of {self.label} must be a pm.Dirichlet.dist, not a {prior.family}.")
        return replace(self, prior=prior)

    @cached_property
    def numbers(self) -> dict[str, Floats]:
        """Each entry's power in the density, plus 1, and a further power of the chance to leave."""
        given = self.prior.numbers
        try:
            if self.prior.family == "Sticky":
                leave, stay = (np.reshape(given[name], (-1, 1)) for name in ("leave", "stay"))
                counts = np.where(self.reference, stay, given["to"]) * self.allowed
                away = (counts * ~self.reference).sum(axis=-1, keepdims=True)
                numbers = {"counts": counts, "leave": np.where(away > 0, leave - away, 0.0)}
            else:
                numbers = {"counts": np.broadcast_to(given["a"], self.shape) * self.allowed}
        except ValueError:
            raise ValueError(f"The prior of {self.label} must broadcast to shape {self.shape}.") from None
        return {f"{self.name}_prior_{name}": value.astype(float) for name, value in numbers.items() if self.size}

    @property
    def log_constant(self) -> float:
        """In each row, that of a Dirichlet for the destinations, and that of a Beta for leaving at all."""
        counts, *more = self.numbers.values()
        away, total = (counts * ~self.reference).sum(axis=-1), counts.sum(axis=-1)
        used, leave = away > 0, away + sum(power[..., 0] for power in more)
        rows = special.gammaln(away[used]) - special.betaln(leave[used], (total - away)[used])
        return float(rows.sum() - special.gammaln(counts[self.slots >= 0]).sum())

    @cached_property
    def _sparse(self) -> bool:
        """Whether the prior gives the log odds of the moves a long flat tail, which a sinh scale shortens."""
        return self.sticky and bool(np.any(self.prior.numbers.get("to", 1.0) < np.array(_SPARSE_BELOW)))

    @property
    def structure(self) -> Hashable:
        return super().structure, self._sparse

    def _probabilities(self, u: Any, xp: Any) -> Any:
        u = _KNEE + _KNEE_WIDTH * xp.sinh(u) if self._sparse else u
        held = np.where(self.reference | self._empty, 0.0, -np.inf)
        weights = xp.exp(xp.where(self.slots < 0, held, u[..., np.maximum(self.slots, 0)]))
        return self._clear(weights / weights.sum(axis=-1, keepdims=True), xp)

    def _clear(self, probabilities: Any, xp: Any, extra: tuple[None, ...] = ()) -> Any:
        if not self._empty.any():
            return probabilities
        return xp.where(self._empty[..., *extra], self.fill[..., *extra], probabilities)

    def _log_odds(self, value: Any, xp: Any) -> Any:
        at = np.nonzero(self.slots >= 0)
        reference = value[..., *at[:-1], self.reference.argmax(axis=-1)[at[:-1]] + 0 * at[-1]]
        odds = xp.log(value[..., *at]) - xp.log(reference)
        return xp.arcsinh((odds - _KNEE) / _KNEE_WIDTH) if self._sparse else odds

    def constrain(self, u: Floats) -> Floats:
        return self._probabilities(u if self.size else np.zeros((*u.shape[:-1], 1)), np)  # type: ignore[no-any-return]

    def unconstrain(self, value: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self._log_odds(value, np)  # type: ignore[no-any-return]

    def start(self, guess: Floats | None) -> Floats:
        return np.zeros(self.size) if guess is None else self.unconstrain(np.broadcast_to(guess, self.shape) + 1e-6)

    @property
    def steps(self) -> Floats:
        return self._per_slot(self.scale / 4 if self._sparse else self.scale)

    def declare(self, data: Mapping[str, Tensor]) -> Tensor:
        away = self.allowed & ~self.reference

        def draw(counts: Tensor, *more: Tensor) -> Tensor:
            weights = pm.Gamma.dist(counts + ~self.allowed, 1, shape=self.shape) * self.allowed
            for power in more[:-1]:
                shape = (counts * away).sum(axis=-1, keepdims=True) + power + ~away.any(axis=-1, keepdims=True)
                drawn = (weights * away).sum(axis=-1, keepdims=True)
                weights = pt.where(away, weights * pm.Gamma.dist(shape, 1) / drawn, weights)
            return self._clear(weights / weights.sum(axis=-1, keepdims=True), pt)

        def logp(value: Tensor, counts: Tensor, *more: Tensor) -> Tensor:  # up to a constant
            total = ((counts - 1) * self._logs(value)).sum()
            for power in more:
                leave = (value * away).sum(axis=-1, keepdims=True) + ~away.any(axis=-1, keepdims=True)
                total += (power * pt.log(leave)).sum()
            return total

        core = f"({','.join('ij'[: len(self.shape)])})"
        inputs = [pt.specify_shape(data[name], value.shape) for name, value in self.numbers.items()]
        return pm.CustomDist(
            self.name,
            *inputs,
            dist=draw,
            logp=logp,
            support_point=lambda *_: pt.as_tensor(self.constrain(np.zeros(self.size))),
            signature=f"{','.join([core, '(i,k)'][: len(inputs)])}->{core}",
            default_transform=_LogOdds(self),
            shape=self.shape,
            dims=self.dims,
        )

    def _logs(self, value: Tensor) -> Tensor:
        return pt.log(value if self.allowed.all() else pt.where(self.allowed, value, 1.0))

    def completed(self, labelled: Floats) -> Floats:
        """What is left out has probability 0, which the sums then confirm."""
        return np.nan_to_num(labelled)

    def check(self, given: Any) -> Floats:
        value = np.where(self._empty, 0.0, self._full(given))
        if not (np.all(value >= 0) and np.allclose(value.sum(axis=-1, keepdims=True), ~self._empty, rtol=0, atol=1e-6)):
            raise ValueError(
                f"{self.label} must hold probabilities that sum to 1 along its last axis, not {value.tolist()}."
            )
        if value[~self.allowed].any():
            raise ValueError(f"{self.label} gives probability to what the model rules out.")
        return self._clear(value, np)  # type: ignore[no-any-return]

    def link(self, value: Any, xp: Any) -> Any:
        return xp.where(self.allowed | self._empty, xp.log(xp.where(self.allowed, value, 1.0)), -np.inf)

    def unlink(self, linear: Any, xp: Any) -> Any:
        return self._clear(
            special.softmax(linear, axis=-2) if xp is np else small_matrices.softmax(linear), xp, (None,)
        )

    @property
    def affected(self) -> Bools:
        """With no diagonal to stand against, every entry has its own effects, which keeps the labels symmetric."""
        if self.sticky:
            return self.slots >= 0
        return self.allowed & (self.allowed.sum(axis=-1, keepdims=True) > 1)  # type: ignore[no-any-return]


class _LogOdds(Transform):
    name = "log_odds"

    def __init__(self, simplex: Simplex) -> None:
        self.simplex, self.ndim_supp = simplex, len(simplex.shape)

    def forward(self, value: Tensor, *_: Any) -> Tensor:
        return self.simplex._log_odds(value, pt)

    def backward(self, u: Tensor, *_: Any) -> Tensor:
        return self.simplex._probabilities(u, pt)

    def log_jac_det(self, u: Tensor, *_: Any) -> Tensor:
        total = self.simplex._logs(self.backward(u)).sum()
        return total + pt.log(_KNEE_WIDTH * pt.cosh(u)).sum() if self.simplex._sparse else total
