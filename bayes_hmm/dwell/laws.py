"""The distributions of an episode's length D. Their parameters describe X = D - minimum, which takes 0, 1, 2, ..."""

from collections.abc import Callable, Mapping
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
from bayes_hmm.arguments import Rule, whole
from bayes_hmm.arrays import STATE, Bools, Floats
from bayes_hmm.data.formulas import is_new_fit
from bayes_hmm.likelihood import hazards
from bayes_hmm.parameters.base import POSITIVE, REAL, UNIT, Parameter, number_free
from bayes_hmm.parameters.declared import UNITLESS_ROLES, Given, Names, ParametricFamily, read_distribution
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
_SIZE = replace(_MEAN, guess=lambda s: s.mean + 0.5)
_HAZARD = Role(UNIT, lambda _: Prior("Beta", {"alpha": 0.5, "beta": 1.0}), lambda s: 1 / (s.mean + 1.05))


class DwellLaw(ParametricFamily):
    """The base class of the dwell distributions, which say how many steps an episode lasts.

    Subclass it to add one of your own, or use `Custom` if PyMC has it. A subclass sets `roles` and defines `logits`. It
    describes X, the dwell time minus its `minimum`, which takes the values 0, 1, 2, ...

    Parameters
    ----------
    minimum : int, default 1
        The shortest dwell time, in steps. The parameters describe the dwell time minus this.
    maximum : int, optional
        The longest dwell time. The probabilities up to it keep their ratios. By default there is none.
    shared : list of str, optional
        Parameters that have one value in all states that have this distribution.
    **settings : formula, number, list or dict
        By parameter name: a formula, a fixed number, or one for each state. That is a list with None where it is
        estimated, or a dict or Series by state that leaves those out.

    Attributes
    ----------
    roles : dict
        What each parameter is, which sets its range, default prior and starting guess. "size" is a positive length in
        steps. Without units a role is "real", "positive" or "probability".
    logits : method
        `logits(x, **parameters)` gives the logit hazards log(P(X = x) / P(X > x)) on a grid `x`, in PyTensor, with -inf
        where x < 0. The grid is a new last axis after those of the parameters. `bh.likelihood.hazards` has functions
        that make them from a survival function or from probabilities.
    mean : method, optional
        `mean(**parameters)` gives E[X] in PyTensor. Without it, the mean is summed from the hazards, which needs a
        long table if episodes can be very long.
    square : method, optional
        `square(**parameters)` gives E[X^2] in NumPy, for the variance.
    counted : bool
        Whether `square` is exact. If X is a continuous variable rounded down, leave this False. `square` may then be
        wrong by up to half a squared step.

    Notes
    -----
    If your `__init__` has options of its own, add them to the dict that the method `arguments` returns.

    A saved fit does not hold your class, so load it with `bh.load(path, model=model)`.

    Examples
    --------
    A Rayleigh variable, rounded down. Its hazard rises steadily:

    >>> import bayes_hmm as bh
    >>> class Rayleigh(bh.dwell.DwellLaw):
    ...     roles = {"scale": "size"}
    ...     def logits(self, x, scale):
    ...         return bh.likelihood.hazards.from_log_survival(x, lambda y: -0.5 * (y / scale[..., None]) ** 2)
    >>> model = bh.HSMM(2, {"count": bh.Poisson()}, dwell=Rayleigh())
    >>> fit = model.fix(initial=[0.5, 0.5], count_mu=[15, 26], dwell_scale=[10, 6])
    >>> fit.dwell_times()["dwell_mean"].values.round(2)  # scale * sqrt(pi / 2) + 0.5
    array([[[13.03,  8.02]]])
    >>> print(fit.log_likelihood(bh.datasets.earthquakes()).sum().values.round(1))
    -346.2
    >>> fit.simulate(200, random_seed=1).shape
    (200, 2)
    """

    logits: Callable[..., Tensor]
    mean: ClassVar[Callable[..., Tensor] | None] = None
    square: ClassVar[Callable[..., Floats] | None] = None
    counted: ClassVar[bool] = False
    own_ages: int | None = None
    """How many values of X have a hazard of their own, the last holding from there on. None is all."""
    _named_roles = {"size": _SIZE} | UNITLESS_ROLES

    def __init__(self, *, minimum: int = 1, maximum: int | None = None, shared: Names = (), **settings: Any) -> None:
        _END.check("minimum", minimum)
        _END.check("maximum", minimum if maximum is None else maximum)
        if maximum is not None and maximum < minimum:
            raise ValueError(f"maximum must be {_END.forms}, not {maximum!r} beside {minimum!r}.")
        self.minimum, self.maximum = int(minimum), maximum and int(maximum)
        super().__init__(shared, settings)

    @property
    def extent(self) -> int | None:
        """The number of values of X that state the whole distribution, or None if that needs an age limit."""
        return self.own_ages if self.maximum is None else self.maximum - self.minimum + 1

    def arguments(self) -> dict[str, Any]:
        ends = {"minimum": self.minimum if self.minimum > 1 else None, "maximum": self.maximum}
        return super().arguments() | {name: end for name, end in ends.items() if end}

    def in_order(self, states: pd.Index, applies: Bools) -> Self:
        """This distribution with its labelled values in the order of the states, and of the lengths."""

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
    """Geometric dwell times, as in an `HMM`: from its minimum on, an episode is as likely to end at any step.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    p : formula, number, list or dict, optional
        The probability that the episode ends at each step.
    minimum : int, default 1
        The shortest dwell time, in steps. The parameters describe the dwell time minus this.
    maximum : int, optional
        The longest dwell time. The probabilities up to it keep their ratios. By default there is none.
    shared : list of str, optional
        Parameters that have one value in all states that have this distribution.
    """

    roles, own_ages = dict(p=_HAZARD), 1
    logits = staticmethod(lambda x, p: (pt.log(p) - pt.log1p(-p))[..., None] + np.zeros(len(x)))

    def __init__(self, *, p: Given = None, minimum: int = 1, maximum: int | None = None, shared: Names = ()) -> None:
        super().__init__(p=p, minimum=minimum, maximum=maximum, shared=shared)


class Poisson(DwellLaw):
    """Poisson dwell times, for episodes whose lengths vary little.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    mu : formula, number, list or dict, optional
        The mean of the dwell time minus its minimum.
    minimum : int, default 1
        The shortest dwell time, in steps. The parameters describe the dwell time minus this.
    maximum : int, optional
        The longest dwell time. The probabilities up to it keep their ratios. By default there is none.
    shared : list of str, optional
        Parameters that have one value in all states that have this distribution.
    """

    roles = dict(mu=_MEAN)
    logits, counted = staticmethod(hazards.poisson), True
    mean, square = staticmethod(lambda mu: mu), staticmethod(lambda mu: mu + mu**2)

    def __init__(self, *, mu: Given = None, minimum: int = 1, maximum: int | None = None, shared: Names = ()) -> None:
        super().__init__(mu=mu, minimum=minimum, maximum=maximum, shared=shared)


class NegativeBinomial(DwellLaw):
    """Negative binomial dwell times, which can vary more or less than geometric ones. It is the default of an `HSMM`.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    mu : formula, number, list or dict, optional
        The mean of the dwell time minus its minimum.
    alpha : formula, number, list or dict, optional
        The shape: the variance is mu + mu^2 / alpha. At 1 the distribution is geometric.
    minimum : int, default 1
        The shortest dwell time, in steps. The parameters describe the dwell time minus this.
    maximum : int, optional
        The longest dwell time. The probabilities up to it keep their ratios. By default there is none.
    shared : list of str, optional
        Parameters that have one value in all states that have this distribution.
    """

    roles = dict(mu=_MEAN, alpha=shape(2.0, 1.5, lambda _: 1.0))
    logits, counted = staticmethod(hazards.negative_binomial), True
    mean, square = staticmethod(lambda mu, alpha: mu), staticmethod(lambda mu, alpha: mu + mu**2 * (1 + 1 / alpha))

    def __init__(
        self, *, mu: Given = None, alpha: Given = None, minimum: int = 1, maximum: int | None = None, shared: Names = ()
    ) -> None:
        super().__init__(mu=mu, alpha=alpha, minimum=minimum, maximum=maximum, shared=shared)


class Gamma(DwellLaw):
    """Gamma dwell times: the minimum, plus a gamma variable rounded down.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    mu : formula, number, list or dict, optional
        The mean of the gamma variable, in steps.
    sigma : formula, number, list or dict, optional
        Its standard deviation.
    minimum : int, default 1
        The shortest dwell time, in steps. The parameters describe the dwell time minus this.
    maximum : int, optional
        The longest dwell time. The probabilities up to it keep their ratios. By default there is none.
    shared : list of str, optional
        Parameters that have one value in all states that have this distribution.
    """

    roles = dict(mu=_SIZE, sigma=_SIZE)
    logits, mean = staticmethod(hazards.gamma), staticmethod(hazards.gamma_mean)
    square = staticmethod(lambda mu, sigma: mu**2 + sigma**2 - mu + 1 / 3)

    def __init__(
        self, *, mu: Given = None, sigma: Given = None, minimum: int = 1, maximum: int | None = None, shared: Names = ()
    ) -> None:
        super().__init__(mu=mu, sigma=sigma, minimum=minimum, maximum=maximum, shared=shared)


class Weibull(DwellLaw):
    """Weibull dwell times: the minimum, plus a Weibull variable rounded down.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    beta : formula, number, list or dict, optional
        The scale of the Weibull variable, in steps.
    alpha : formula, number, list or dict, optional
        Its shape. Above 1, an episode is more likely to end the longer it has lasted.
    minimum : int, default 1
        The shortest dwell time, in steps. The parameters describe the dwell time minus this.
    maximum : int, optional
        The longest dwell time. The probabilities up to it keep their ratios. By default there is none.
    shared : list of str, optional
        Parameters that have one value in all states that have this distribution.
    """

    roles = dict(beta=_SIZE, alpha=shape(1.3, 0.75, lambda _: 1.0))
    logits, mean = staticmethod(hazards.weibull), staticmethod(hazards.weibull_mean)
    square = staticmethod(lambda alpha, beta: beta**2 * gamma(1 + 2 / alpha) - beta * gamma(1 + 1 / alpha) + 1 / 3)

    def __init__(
        self,
        *,
        beta: Given = None,
        alpha: Given = None,
        minimum: int = 1,
        maximum: int | None = None,
        shared: Names = (),
    ) -> None:
        super().__init__(beta=beta, alpha=alpha, minimum=minimum, maximum=maximum, shared=shared)


class LogNormal(DwellLaw):
    """Log-normal dwell times, which have a heavy tail: the minimum, plus a log-normal variable rounded down.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    mu : formula, number, list or dict, optional
        The mean of the variable's logarithm.
    sigma : formula, number, list or dict, optional
        The standard deviation of its logarithm.
    minimum : int, default 1
        The shortest dwell time, in steps. The parameters describe the dwell time minus this.
    maximum : int, optional
        The longest dwell time. The probabilities up to it keep their ratios. By default there is none.
    shared : list of str, optional
        Parameters that have one value in all states that have this distribution.
    """

    roles = dict(
        mu=Role(REAL, lambda _: Prior("Normal", _LENGTH.numbers), lambda s: np.log(s.mean + 0.5) - 0.5),
        sigma=shape(0.8, 0.6, lambda _: 1.0),
    )
    logits, mean = staticmethod(hazards.log_normal), staticmethod(hazards.log_normal_mean)
    square = staticmethod(lambda mu, sigma: np.exp(2 * mu + 2 * sigma**2) - np.exp(mu + sigma**2 / 2) + 1 / 3)

    def __init__(
        self, *, mu: Given = None, sigma: Given = None, minimum: int = 1, maximum: int | None = None, shared: Names = ()
    ) -> None:
        super().__init__(mu=mu, sigma=sigma, minimum=minimum, maximum=maximum, shared=shared)


class _Free(DwellLaw):
    """A distribution with a number for each of its first `ages` lengths, or for each length up to its `maximum`."""

    def __init__(self, ages: int | None, **settings: Any) -> None:
        whole(2, _MAX_FREE_AGES).check("ages", 2 if ages is None else ages)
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
    """Dwell times of any shape, with a probability for each length. Give either `ages` or `maximum`.

    Parameters
    ----------
    ages : int, optional
        The number of entries in `p`, from 2 to 1,000. The last is for its length or more.
    p : formula, list of probabilities, or one list for each state, optional
        The probability of each length from the minimum on. It is estimated unless it is given.
    tail : formula, number, list or dict, optional
        With `ages`: the probability that an episode ends at each step from the last of those lengths on.
    minimum : int, default 1
        The shortest dwell time, in steps.
    maximum : int, optional
        The longest dwell time. There is then an entry for each length up to it, and no tail.
    shared : list of str, optional
        Parameters that have one value in all states that have this distribution.
    """

    def __init__(
        self,
        ages: int | None = None,
        *,
        p: Given = None,
        tail: Given = None,
        minimum: int = 1,
        maximum: int | None = None,
        shared: Names = (),
    ) -> None:
        table = Role(UNIT, _HAZARD.prior, self._shares)
        self.roles = dict(p=table) if ages is None else dict(p=table, tail=_HAZARD)
        given = {"p": p} if tail is None else {"p": p, "tail": tail}
        super().__init__(ages, minimum=minimum, maximum=maximum, shared=shared, **given)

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
    """Dwell times of any shape, with a hazard for each length. Give either `ages` or `maximum`.

    Parameters
    ----------
    ages : int, optional
        The number of entries in `hazard`, from 2 to 1,000. The last holds for all greater lengths.
    hazard : formula, list of probabilities, or one list for each state, optional
        The probability that an episode ends at each length from the minimum on, if it gets there. Entries are estimated
        unless they are given.
    minimum : int, default 1
        The shortest dwell time, in steps.
    maximum : int, optional
        The longest dwell time. There is then an entry for each shorter length, and an episode that reaches the maximum
        ends there.
    shared : list of str, optional
        Parameters that have one value in all states that have this distribution.
    """

    roles = dict(hazard=replace(_HAZARD, guess=lambda s: _HAZARD.guess(s)[:, None]))

    def __init__(
        self,
        ages: int | None = None,
        *,
        hazard: Given = None,
        minimum: int = 1,
        maximum: int | None = None,
        shared: Names = (),
    ) -> None:
        super().__init__(ages, hazard=hazard, minimum=minimum, maximum=maximum, shared=shared)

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
    """Dwell times from any PyMC distribution, which describes the dwell time minus its minimum.

    Parameters
    ----------
    distribution : PyMC distribution, its name, or function
        One on 0, 1, 2, ..., or a continuous one with a `logcdf`, which is rounded down. A function takes the
        parameters by name and returns a `.dist()`.
    priors : dict, optional
        A `.dist()` for each parameter that is estimated. Its range becomes that of the parameter.
    minimum : int, default 1
        The shortest dwell time, in steps. The parameters describe the dwell time minus this.
    maximum : int, optional
        The longest dwell time. The probabilities up to it keep their ratios. By default there is none.
    shared : list of str, optional
        Parameters that have one value in all states that have this distribution.
    **own : formula, number, list or dict
        The distribution's own parameters, by name: numbers for those without a prior, or formulas.

    Examples
    --------
    >>> import pymc as pm
    >>> import bayes_hmm as bh
    >>> dwell = bh.dwell.Custom(pm.Wald, {"mu": pm.LogNormal.dist(3, 1), "lam": pm.LogNormal.dist(3, 2)})
    """

    def __init__(
        self,
        distribution: Any,
        priors: Mapping[str, Any] | None = None,
        *,
        minimum: int = 1,
        maximum: int | None = None,
        shared: Names = (),
        **own: Any,
    ) -> None:
        (self.distribution, self._name), self.priors = read_distribution(distribution), read_priors(priors, None)
        numbers = [name for name in own if name not in self.priors]
        self.roles = {name: _role_of(prior) for name, prior in self.priors.items()}
        self.roles |= dict.fromkeys(numbers, _role_of(Prior("Normal", {"mu": 0.0, "sigma": 1.0})))
        super().__init__(minimum=minimum, maximum=maximum, shared=shared, **own)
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
        return {"distribution": self._name, "priors": self.priors} | super().arguments()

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
