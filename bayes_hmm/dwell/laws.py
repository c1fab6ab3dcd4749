"""The laws of an episode's length D. Their parameters describe X = D - minimum, which takes 0, 1, 2, ..."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.special import gamma

from bayes_hmm._backend.compiled import evaluate, sized_for
from bayes_hmm._backend.lowering import Tensor
from bayes_hmm._backend.pymc_internals import support_point
from bayes_hmm.arguments import Rule, checked, whole
from bayes_hmm.arrays import STATE, Bools, Floats
from bayes_hmm.data.formulas import is_new_fit
from bayes_hmm.emissions.base import SHARING, Declared
from bayes_hmm.emissions.custom import named_distribution
from bayes_hmm.likelihood import hazards
from bayes_hmm.parameters.base import POSITIVE, REAL, UNIT, Parameter, number_free
from bayes_hmm.parameters.options import parameters_of, read_priors
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.parameters.roles import Role, Sample, log_normal, shape
from bayes_hmm.parameters.simplex import Simplex

MAX_AGES = 100_000
_MAX_FREE_AGES = 1000
_END = Rule(f"a whole number of steps, with 1 <= minimum <= maximum <= {MAX_AGES:,}", whole(1, MAX_AGES).holds)
_NO_SAMPLE = Sample(np.zeros(1))

# The middle 95% of a length's prior runs from 0.07 to 1,300 steps, evenly on the log scale.
_LENGTH = log_normal(10.0, 2.5)
_MEAN = Role(POSITIVE, lambda _: _LENGTH, lambda s: s.mean + 0.05)
_HAZARD = Role(UNIT, lambda _: Prior("Beta", {"alpha": 0.5, "beta": 1.0}), lambda s: 1 / (s.mean + 1.05))


class DwellLaw(Declared):
    """The law of the number of steps that an episode lasts.

    A law declares the `roles` of its parameters and its `logits(x, ...)`, the logit hazards on a grid of X.
    If it has `mean` and `square`, they give E[X] as a graph, and E[X^2] in NumPy: exactly if X is `counted`,
    and to within half a squared step if it is the whole part of a continuous variable.

    Parameters
    ----------
    minimum : int
        The shortest episode. The parameters describe the length less this.
    maximum : int, optional
        The longest episode. The law is conditioned on D <= maximum, so its probabilities keep their ratios.
    shared : list of str
        Parameters that are the same in all states with this law.
    **settings
        By parameter name: a formula, a fixed number, or one for each state. That is a list with None where it is
        estimated, or a dict or Series by state that leaves those out.
    """

    roles: dict[str, Role]
    logits: Callable[..., Tensor]
    mean: ClassVar[Callable[..., Tensor] | None] = None
    square: ClassVar[Callable[..., Floats] | None] = None
    counted: ClassVar[bool] = False
    own_ages: int | None = None
    """How many values of X have a hazard of their own, the last holding from there on. None is all."""

    @checked(minimum=_END, maximum=_END, shared=SHARING)
    def __init__(
        self, *, minimum: int = 1, maximum: int | None = None, shared: Sequence[str] = (), **settings: Any
    ) -> None:
        if type(self) is DwellLaw:
            raise TypeError("DwellLaw is what the laws have in common. Use one of them, such as bh.dwell.Poisson().")
        if maximum is not None and maximum < minimum:
            raise ValueError(f"maximum must be {_END.forms}, not {maximum!r} beside {minimum!r}.")
        self.minimum, self.maximum = int(minimum), maximum and int(maximum)
        self.names = tuple(self.roles)
        super().__init__(shared=shared, **settings)

    @property
    def extent(self) -> int | None:
        """The number of values of X that state the whole law, or None if that needs an age limit."""
        return self.own_ages if self.maximum is None else self.maximum - self.minimum + 1

    def arguments(self) -> dict[str, Any]:
        ends = {"minimum": self.minimum if self.minimum > 1 else None, "maximum": self.maximum}
        return super().arguments() | {name: end for name, end in ends.items() if end}

    def in_order(self, states: pd.Index, applies: Bools) -> Self:
        """This law with its labelled values in the order of the states, and of the lengths."""

        def axes(name: str) -> dict[str, Any]:
            parameter = self.parameter(name, applies)
            sizes = zip(parameter.dims, parameter.shape, strict=True)
            return {dim: states if dim == STATE else range(self.minimum, self.minimum + size) for dim, size in sizes}

        return self._with_axes(axes, applies) if self.labelled else self

    def parameter(self, name: str, applies: Bools) -> Parameter:
        return self.by_state(name, "dwell", self.roles[name], _NO_SAMPLE, applies)

    def whole(self, **parameters: Tensor) -> Tensor:
        """The logit hazards at all `extent` values of X."""
        logits = self.logits(np.arange(self.extent or 0), **parameters)
        return logits if self.maximum is None else hazards.conditioned(logits)


class Geometric(DwellLaw):
    """From its minimum on, an episode ends at each step with probability `p`, as in a hidden Markov model."""

    roles, own_ages = dict(p=_HAZARD), 1
    logits = staticmethod(lambda x, p: (pt.log(p) - pt.log1p(-p))[..., None] + np.zeros(len(x)))


class Poisson(DwellLaw):
    """X is Poisson with mean `mu`."""

    roles = dict(mu=_MEAN)
    logits, counted = staticmethod(hazards.poisson), True
    mean, square = staticmethod(lambda mu: mu), staticmethod(lambda mu: mu + mu**2)


class NegativeBinomial(DwellLaw):
    """X is negative binomial with mean `mu` and variance mu + mu^2 / alpha. At `alpha` 1 it is geometric."""

    roles = dict(mu=_MEAN, alpha=shape(2.0, 1.5, lambda _: 1.0))
    logits, counted = staticmethod(hazards.negative_binomial), True
    mean, square = staticmethod(lambda mu, alpha: mu), staticmethod(lambda mu, alpha: mu + mu**2 * (1 + 1 / alpha))


class Gamma(DwellLaw):
    """X is the whole part of a gamma variable with mean `mu` and standard deviation `sigma`."""

    roles = dict.fromkeys(("mu", "sigma"), replace(_MEAN, guess=lambda s: s.mean + 0.5))
    logits, mean = staticmethod(hazards.gamma), staticmethod(hazards.gamma_mean)
    square = staticmethod(lambda mu, sigma: mu**2 + sigma**2 - mu + 1 / 3)


class Weibull(DwellLaw):
    """X is the whole part of a Weibull variable with scale `beta` and shape `alpha`."""

    roles = dict(beta=replace(_MEAN, guess=lambda s: s.mean + 0.5), alpha=shape(1.3, 0.75, lambda _: 1.0))
    logits, mean = staticmethod(hazards.weibull), staticmethod(hazards.weibull_mean)
    square = staticmethod(lambda alpha, beta: beta**2 * gamma(1 + 2 / alpha) - beta * gamma(1 + 1 / alpha) + 1 / 3)


class LogNormal(DwellLaw):
    """X is the whole part of a variable whose logarithm is normal, with mean `mu` and standard deviation `sigma`."""

    roles = dict(
        mu=Role(REAL, lambda _: Prior("Normal", _LENGTH.numbers), lambda s: np.log(s.mean + 0.5) - 0.5),
        sigma=shape(0.8, 0.6, lambda _: 1.0),
    )
    logits, mean = staticmethod(hazards.log_normal), staticmethod(hazards.log_normal_mean)
    square = staticmethod(lambda mu, sigma: np.exp(2 * mu + 2 * sigma**2) - np.exp(mu + sigma**2 / 2) + 1 / 3)


class _Free(DwellLaw):
    """A law with a number for each of its first `ages` lengths, or for each length up to its `maximum`."""

    @checked(ages=whole(2, _MAX_FREE_AGES))
    def __init__(self, ages: int | None = None, **settings: Any) -> None:
        super().__init__(**settings)
        self.own_ages = ages and int(ages)
        if (ages is None) == (self.maximum is None) or self.extent not in range(2, _MAX_FREE_AGES + 1):
            raise ValueError(
                f"{type(self).__name__} needs either ages, beyond which its tail is geometric, or a maximum. "
                f"They must leave from 2 to {_MAX_FREE_AGES:,} lengths."
            )

    def arguments(self) -> dict[str, Any]:
        return ({} if self.own_ages is None else {"ages": self.own_ages}) | super().arguments()

    def _entries(self, name: str, applies: Bools, size: int) -> tuple[tuple[str, ...], Bools, Floats]:
        """A table's dimensions, the entries that apply, and its fixed values."""
        shared = name in self.shared
        used = np.ones(size, dtype=bool) if shared else np.repeat(applies[:, None], size, axis=1)
        given = self.fixed.get(name, np.full(size, np.nan))
        if given.shape not in (used.shape, (size,)) or np.any((given < 0) | (given > 1)):
            raise ValueError(f"dwell_{name} must be {size} probabilities, or a list of them for each state.")
        return (*[STATE] * (not shared), f"dwell_{name}_length"), used, np.where(used, given, np.nan)


class FreePmf(_Free):
    """`p` holds the probability of each length from the minimum on.

    With `ages`, the last of that many entries is for its length or more, and from there an episode ends at each
    step with probability `tail`. With `maximum`, there is an entry for each length, and no tail.
    """

    @checked()
    def __init__(self, ages: int | None = None, **settings: Any) -> None:
        table = Role(UNIT, _HAZARD.prior, self._shares)
        self.roles = dict(p=table) if ages is None else dict(p=table, tail=_HAZARD)
        super().__init__(ages, **settings)

    def _shares(self, sample: Sample) -> Floats:
        seen = np.minimum(sample.y.round(), (self.extent or 0) - 1)[:, None] == np.arange(self.extent or 0)
        counts = sample.weights.T @ seen + 0.5
        return counts / counts.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def parameter(self, name: str, applies: Bools) -> Parameter:
        if name == "tail":
            return super().parameter(name, applies)
        dims, used, given = self._entries(name, applies, self.extent or 0)
        table = Simplex.over("dwell_p", dims, used)
        if name not in self.fixed:
            return table
        return Parameter(table.name, dims, np.full(used.shape, -1), table.prior, UNIT, table.check(given))

    def whole(self, **parameters: Tensor) -> Tensor:
        logits = hazards.from_table(pt.log(parameters["p"]))
        if self.maximum is not None:
            return logits
        tail = Geometric.logits([0], parameters["tail"])
        return pt.switch(np.arange(self.extent or 0)[::-1] > 0, logits, tail)


class FreeHazard(_Free):
    """`hazard` holds the probability that an episode ends at each length from the minimum on, if it gets there.

    With `ages`, the last of that many entries holds for all greater lengths. With `maximum`, there is an entry for
    each shorter length, and an episode that reaches the maximum ends there.
    """

    roles = dict(hazard=replace(_HAZARD, guess=lambda s: _HAZARD.guess(s)[:, None]))

    def parameter(self, name: str, applies: Bools) -> Parameter:
        dims, used, given = self._entries(name, applies, (self.extent or 0) - (self.maximum is not None))
        slots = number_free(used & np.isnan(given))
        return Parameter("dwell_hazard", dims, slots, _HAZARD.prior(_NO_SAMPLE), UNIT, given)

    def whole(self, **parameters: Tensor) -> Tensor:
        logits = pt.log(parameters["hazard"]) - pt.log1p(-parameters["hazard"])
        if self.maximum is None:
            return logits
        return pt.concatenate([logits, pt.full_like(logits[..., :1], np.inf)], axis=-1)


class Custom(DwellLaw):
    """X follows a PyMC distribution on 0, 1, 2, ..., or is the whole part of a continuous one that has a `logcdf`.

    Parameters
    ----------
    distribution : a PyMC distribution or its name, or a function from parameters to a `.dist()`
    priors : dict
        A `.dist()` for each parameter that is estimated; its range is the parameter's. Give the others as numbers.

    Examples
    --------
    >>> bh.dwell.Custom(pm.Wald, {"mu": pm.LogNormal.dist(3, 1), "lam": pm.LogNormal.dist(3, 2)})
    """

    def __init__(self, distribution: Any, priors: Mapping[str, Any] | None = None, **settings: Any) -> None:
        self.distribution = named_distribution(distribution) if isinstance(distribution, str) else distribution
        if not callable(self.distribution):
            raise TypeError(
                f"distribution must be a PyMC distribution such as pm.Wald, or a function, not {distribution!r}."
            )
        self.priors = read_priors(priors, None)
        numbers = [name for name in settings if name not in ("minimum", "maximum", "shared", *self.priors)]
        self.roles = {name: _role_of(prior) for name, prior in self.priors.items()}
        self.roles |= dict.fromkeys(numbers, _role_of(Prior("Normal", {"mu": 0.0, "sigma": 1.0})))
        super().__init__(**settings)
        taken = parameters_of(getattr(self.distribution, "dist", self.distribution))
        if lacking := [name for name, required in taken.items() if required and name not in self.names]:
            raise ValueError(f"The distribution needs {lacking[0]!r}. Give it a number, or an entry in priors.")
        unknown = [name for name in self.names if name not in taken]
        if unknown and isinstance(self.distribution, type) and is_new_fit():
            raise ValueError(f"The distribution has no parameter {unknown[0]!r}; it has {list(taken)}.")

    def _check_fixed(self) -> None:
        numbers = [name for name in self.names if name not in (*self.priors, *self.labelled)]
        if lacking := [name for name in numbers if np.isnan(self.fixed.get(name, np.nan)).any()]:
            raise ValueError(f"Custom estimates {lacking[0]!r}, so its priors must have an entry for it.")

    def arguments(self) -> dict[str, Any]:
        name = getattr(self.distribution, "__name__", "")
        distribution = name if named_distribution(name) is self.distribution else self.distribution
        return {"distribution": distribution, "priors": self.priors} | super().arguments()

    def logits(self, x: Any, **parameters: Tensor) -> Tensor:
        make: Any = getattr(self.distribution, "dist", self.distribution)
        dist = make(**{name: value[..., None] for name, value in parameters.items()})
        if dist.dtype.startswith("int"):
            return hazards.from_log_pmf(x, lambda points: pm.logp(sized_for(dist, points), points.astype(dist.dtype)))
        return hazards.from_log_survival(x, lambda points: pm.logccdf(sized_for(dist, points), points))


def _role_of(prior: Prior) -> Role:
    """A parameter that has its prior's range, and starts in the middle of it."""
    ends = np.maximum(prior.family_support[0], prior.lower), np.minimum(prior.family_support[1], prior.upper)
    return Role(
        (float(np.min(ends[0])), float(np.max(ends[1]))),
        lambda _: prior,
        lambda s: evaluate(support_point(prior.dist(prior.numbers, s.weights.shape[1:]))),
    )
