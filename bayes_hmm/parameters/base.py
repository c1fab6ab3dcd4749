"""A named array of unknowns: its shape, its prior, and its map to the unconstrained numbers that are sampled.

Arithmetic that both a graph and NumPy need takes the module, `xp`, as an argument. NumPy values may have
any leading axes of draws.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.parameters.priors import Prior

REAL, POSITIVE, UNIT = (-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0)


def number_free(free: Bools) -> Ints:
    """Slots 0, 1, 2, ... for the entries that are `free`, and -1 for the others."""
    return np.where(free, np.cumsum(free).reshape(np.shape(free)) - 1, -1)


@dataclass(frozen=True)
class _Bounds:
    """From the real line to a range whose ends may be None, as PyMC's own transforms do it."""

    lower: Any
    upper: Any
    xp: Any

    def backward(self, u: Any) -> Any:
        if self.upper is None:
            return u if self.lower is None else self.lower + self.xp.exp(u)
        if self.lower is None:
            return self.upper - self.xp.exp(u)
        return self.lower + (self.upper - self.lower) / (1 + self.xp.exp(-u))

    def forward(self, x: Any) -> Any:
        if self.upper is None:
            return x if self.lower is None else self.xp.log(x - self.lower)
        if self.lower is None:
            return self.xp.log(self.upper - x)
        return self.xp.log(x - self.lower) - self.xp.log(self.upper - x)


@dataclass(frozen=True, eq=False)
class Parameter:
    """`slots` numbers the free entries: equal numbers are tied, and -1 holds `fill` (NaN: does not apply).

    `scale` is the size of a change that one row would notice, and `origin` a typical value; both matter only
    where there are no bounds. `public` is the name in `priors=` and `fix`, where that differs. A `penalised`
    parameter has no maximum-likelihood estimate, as its prior is part of the model. `redundant` counts the
    directions in which the likelihood cannot change. If its axes run over other parameters' entries, `entries` has for
    each the number of that parameter, and then its states.
    """

    name: str
    dims: tuple[str, ...]
    slots: Ints
    prior: Prior
    support: tuple[float, float] = REAL
    fill: Any = np.nan
    scale: Any = 1.0
    origin: Any = 0.0
    public: str = ""
    penalised: bool = False
    redundant: int = 0
    entries: tuple[tuple[int, ...], ...] = ()

    @property
    def label(self) -> str:
        return self.public or self.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.slots.shape

    @cached_property
    def _first(self) -> Ints:
        """The flat position of the first entry in each slot."""
        slots, positions = np.unique(self.slots, return_index=True)
        return positions[slots >= 0]

    @property
    def size(self) -> int:
        return len(self._first)

    @property
    def _plain(self) -> bool:
        return np.array_equal(self._first, np.arange(self.slots.size)) and self.prior.basis is None

    @property
    def sampled_shape(self) -> tuple[int, ...]:
        """The shape of the unconstrained variable in the PyMC model."""
        return self.shape if self._plain else (self.size,)

    @property
    def compiled_shape(self) -> tuple[int | str, ...]:
        """The same, where a name stands for a length that is among the `numbers`."""
        return self.sampled_shape

    def at_floor(self, value: Floats) -> Bools:
        """Where a spread is within a factor of two of the least that its prior allows."""
        is_spread = self.prior.family in ("HalfNormal", "HalfCauchy")
        return (value < 2 * np.asarray(self.prior.lower)) & (self.slots >= 0) & is_spread

    def _per_slot(self, value: Any) -> Floats:
        """A scalar, one entry for each state, or anything that broadcasts, as one number for each slot."""
        value = np.asarray(value, dtype=float)
        if value.ndim == 1 and len(self.shape) > 1 and len(value) == self.shape[0] and "state" in self.dims[0]:
            value = value.reshape(-1, *[1] * (len(self.shape) - 1))
        try:
            return self.per_slot(value)
        except ValueError:
            raise ValueError(
                f"The prior of {self.label} has shape {value.shape}, but the parameter has shape {self.shape}. "
                "Give a scalar, or one entry for each state."
            ) from None

    @cached_property
    def _ends(self) -> dict[str, Floats]:
        ranges = self.support, self.prior.family_support, (self.prior.lower, self.prior.upper)
        lower, upper = ([self._per_slot(end) for end in ends] for ends in zip(*ranges, strict=True))
        ends = {"from": np.max(lower, axis=0), "to": np.min(upper, axis=0)}
        if (ends["from"] >= ends["to"]).any() or any(np.ptp(1 * np.isinf(end)) for end in ends.values() if self.size):
            raise ValueError(
                f"The prior of {self.label} must overlap {self.support}, with the same kind of bounds for every state."
            )
        return {name: end for name, end in ends.items() if np.isfinite(end).all()}

    @property
    def range(self) -> tuple[Floats, Floats]:
        """The lower and upper ends for each slot."""
        return self._ends.get("from", np.full(self.size, -np.inf)), self._ends.get("to", np.full(self.size, np.inf))

    def per_slot(self, value: Any) -> Floats:
        """Anything that broadcasts, as one number for each slot."""
        return np.broadcast_to(value, self.shape).ravel()[self._first]

    @property
    def _bounds(self) -> _Bounds:
        return _Bounds(self._ends.get("from"), self._ends.get("to"), np)

    def with_prior(self, given: Any) -> Self:
        prior = Prior.of(given)
        if prior.family in ("Dirichlet", "Sticky", "Sparse", "LKJ"):
            raise ValueError(f"{self.label} needs a prior on single numbers, not a {prior.family}.")
        return replace(self, prior=prior)

    @property
    def structure(self) -> Hashable:
        """All that a graph fixes about this parameter. The prior's numbers are not part of it."""
        prior = self.prior
        fixed = np.asarray(self.fill, dtype=float).tobytes()
        return (
            self.name,
            self.shape,
            self.slots.tobytes(),
            fixed,
            prior.family,
            prior.custom,
            tuple(self.numbers),
        )

    @cached_property
    def numbers(self) -> dict[str, Floats]:
        """The prior's numbers under the names that they have as data in the PyMC model."""
        if not self.size:
            return {}
        own = dict(zip(("from", "to"), map(self._per_slot, self.prior.family_support), strict=True))
        cuts = {name: end for name, end in self._ends.items() if np.any(end != own[name])}
        cuts = self._ends if cuts and self.prior.family == "Uniform" else cuts
        numbers = {name: self._per_slot(value) for name, value in self.prior.numbers.items()} | cuts
        numbers = {name: v.reshape(self.sampled_shape) for name, v in numbers.items()}
        numbers |= {} if self.prior.basis is None else {"basis": self.prior.basis}
        return {f"{self.name}_prior_{name}": value for name, value in numbers.items()}

    @property
    def log_constant(self) -> float:
        """What the density of `declare` lacks, to integrate to 1."""
        return 0.0

    def _expand(self, free: Any, basis: Any, xp: Any) -> Any:
        full = xp.where(self.slots < 0, self.fill, free[..., np.maximum(self.slots, 0)])
        return full if basis is None else xp.tensordot(full, basis, 1)

    def declare(self, data: Mapping[str, Tensor]) -> Tensor:
        """Add the parameter to the current PyMC model, where `data` holds `numbers`."""
        own = {name.removeprefix(f"{self.name}_prior_"): data[name] for name in self.numbers}
        cuts, basis = [own.pop(name, None) for name in ("from", "to")], own.pop("basis", None)
        dist = self.prior.dist(own, self.sampled_shape)
        if any(cut is not None for cut in cuts):
            ends = [
                self._ends.get(name) if cut is None else cut for name, cut in zip(("from", "to"), cuts, strict=True)
            ]
            dist = pm.Truncated.dist(dist, *(e if e is None else pt.reshape(e, self.sampled_shape) for e in ends))
        model = pm.modelcontext(None)
        if self._plain:
            return model.register_rv(dist, self.name, dims=self.dims)
        free = model.register_rv(dist, f"{self.name}_free")
        return pm.Deterministic(self.name, self._expand(free, basis, pt), dims=self.dims)

    def constrain(self, u: Floats) -> Floats:
        """The value at unconstrained numbers (..., size)."""
        if not self.size:
            return np.broadcast_to(np.asarray(self.fill, dtype=float), u.shape[:-1] + self.shape)
        return self._expand(self._bounds.backward(u), self.prior.basis, np)  # type: ignore[no-any-return]

    def _flat(self, value: Floats) -> Floats:
        if self.prior.basis is not None:
            value = value @ np.linalg.inv(self.prior.basis)
        return value.reshape(*value.shape[: value.ndim - len(self.shape)], self.slots.size)[..., self._first]

    def unconstrain(self, value: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self._bounds.forward(self._flat(value))  # type: ignore[no-any-return]

    def ordered_part(self, u: Floats) -> float:
        """What the log density of the unconstrained numbers owes to the order of the entries, through the Jacobian."""
        return 0.0

    def start(self, guess: Floats | None) -> Floats:
        """Unconstrained numbers near a guess, which may lie outside the prior's range."""
        if guess is None:
            return np.zeros(self.size) if self._ends else self._per_slot(self.origin)
        flat = self._flat(np.broadcast_to(guess, self.shape))
        with np.errstate(all="ignore"):
            u = self._bounds.forward(flat)
            if len(self._ends) == 1:
                [end] = self._ends.values()
                return np.where(np.isfinite(u), u, np.log(np.where(end == 0, 1e-3, np.abs(end) / 10)))
        return np.where(np.isfinite(u), u, np.where(flat > self._ends.get("from", 0), 3.0, -3.0))

    @property
    def steps(self) -> Floats:
        """`scale` for the unconstrained numbers."""
        return np.ones(self.size) if self._ends else self._per_slot(self.scale)

    def check(self, given: Any) -> Floats:
        """A value given to `fix`, at full shape."""
        value = self._full(given)
        used = value[self.slots >= 0]
        if not np.all(np.isfinite(used) & (used >= self.support[0]) & (used <= self.support[1])):
            raise ValueError(
                f"{self.label} must be finite and within {self.support}, not {np.asarray(given).tolist()}."
            )
        held = (self.slots < 0) & ~np.isnan(self.fill)
        if (np.ndim(given) or not self.size) and not np.allclose(
            value[held], np.broadcast_to(self.fill, self.shape)[held]
        ):
            raise ValueError(f"{self.label} differs from what the model fixes or rules out.")
        if not np.allclose(used, value.ravel()[self._first][self.slots[self.slots >= 0]]):
            raise ValueError(f"{self.label} must be the same for the moves that share their coefficients.")
        return np.where(self.slots < 0, self.fill, value)

    def held_at(self, given: Any) -> Parameter:
        """The parameter with every entry fixed."""
        return Parameter(self.name, self.dims, np.full(self.shape, -1), self.prior, self.support, self.check(given))

    def completed(self, labelled: Floats) -> Floats:
        """A value that was given by label, with what the model itself holds where it has NaN."""
        return np.where(np.isnan(labelled) & (self.slots < 0), self.fill, labelled)

    def _full(self, given: Any) -> Floats:
        """Axes of length 1 may be left out, and so may states at the end to which it does not apply."""
        value = np.array(given, dtype=float)
        if value.size == self.slots.size and np.squeeze(value).shape == np.squeeze(self.slots).shape:
            return value.reshape(self.shape)
        if value.ndim == 0:
            return np.full(self.shape, value)
        applies = (
            ((self.slots >= 0) | ~np.isnan(self.fill)).reshape(len(self.slots), -1).any(axis=1) if self.shape else []
        )
        if value.shape != (np.sum(applies), *self.shape[1:]):
            raise ValueError(f"{self.label} must have shape {self.shape} {self.dims}, not {value.shape}.")
        full = np.full(self.shape, np.nan)
        full[applies] = value
        return full

    def link(self, value: Any, xp: Any) -> Any:
        """To the scale on which covariates act: identity, log or logit."""
        return self._link(xp).forward(value)

    def unlink(self, linear: Any, xp: Any) -> Any:
        """The inverse of `link`, for values with one more last axis."""
        return self._link(xp).backward(linear)

    def _link(self, xp: Any) -> _Bounds:
        return _Bounds(*(end if np.isfinite(end) else None for end in self.support), xp)  # type: ignore[call-arg]

    @property
    def affected(self) -> Bools:
        """The entries on which covariates can act."""
        return self.slots >= 0
