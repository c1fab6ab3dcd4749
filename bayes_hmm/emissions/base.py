"""What an emission family declares, and the defaults that most families keep."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_hmm._backend.compiled import sized_for
from bayes_hmm._backend.lowering import Tensor
from bayes_hmm._backend.pymc_internals import RandomVariable
from bayes_hmm.arguments import whole
from bayes_hmm.arrays import STATE, Array, Bools, Floats
from bayes_hmm.data.frames import numbers, refuse
from bayes_hmm.data.records import Records
from bayes_hmm.parameters.base import POSITIVE, Parameter
from bayes_hmm.parameters.declared import UNITLESS_ROLES, Names, ParametricFamily, by_name
from bayes_hmm.parameters.predictors import BindingContext, identifier
from bayes_hmm.parameters.roles import COUNT_MEAN, LOCATION, MEANS, POSITIVE_MEAN, SPREAD, Sample


@dataclass(frozen=True)
class Support:
    """The values that a family can emit, and one of them to stand in where a value is missing."""

    holds: Callable[[Floats], Any]
    description: str
    remedy: str
    example: float
    discrete: bool = False
    ends: tuple[float, float] | None = None


IF_MISSING = "If it is a code for a missing value, replace it with NaN."
_ZEROS = f"For exact zeros, wrap the family in Hurdle. {IF_MISSING}"
_ENDS = f"For exact zeros and ones, use ZeroOneInflated(Beta()). Divide percentages by 100. {IF_MISSING}"
REALS = Support(np.isfinite, "a finite number", IF_MISSING, 0.0)
POSITIVES = Support(lambda y: y > 0, "above 0", _ZEROS, 1.0, ends=(1e-300, 1e300))
PROPORTIONS = Support(lambda y: (y > 0) & (y < 1), "between 0 and 1", _ENDS, 0.5, ends=(1e-300, 1 - 2.0**-53))
COUNTS = Support(lambda y: (y >= 0) & (y % 1 == 0) & (y < 2.0**53), "a count", IF_MISSING, 0.0, discrete=True)
BITS = Support(lambda y: (y == 0) | (y == 1), "0 or 1", f"For other labels, use Categorical. {IF_MISSING}", 0.0, True)
SUPPORTS = {"real": REALS, "positive": POSITIVES, "proportion": PROPORTIONS, "count": replace(COUNTS, example=1.0)}


class Emission(ParametricFamily):
    """The base class of the emission families: the distribution of an observed column, given the state.

    Subclass it to add a family of your own, or use `Custom` if a single use will do. A subclass sets `distribution`,
    `roles` and `support`. It then works in every kind of model, with formulas, fixed values and shared parameters.

    Parameters
    ----------
    shared : list of str, optional
        Parameters that have one value in all states.
    ar : int, default 0
        The order of autoregression, for `Normal` and `StudentT` only: `mu` then becomes the intercept.
    **settings : formula, number, list or dict
        By parameter name: a formula, a fixed number, or one for each state. That is a list with None where it is
        estimated, or a dict or Series by state that leaves those out.

    Attributes
    ----------
    distribution : PyMC distribution
        Its `.dist()` takes the parameters by name.
    roles : dict
        What each parameter is, which sets its range, default prior and starting guess. In the data's units a role is
        "location", "spread" or "size", which is a positive typical value. Without units it is "real", "positive" or
        "probability". The first parameter orders the states.
    support : "real", "positive", "proportion" or "count"
        The values that the column can have. By default, "real".
    takes_zeros : bool
        Whether `ZeroInflated` and `Hurdle` can wrap the family. By default, True.
    scale : "linear", "nominal", "ordinal" or "circular"
        Whether the values are amounts, codes, codes with an order, or angles. By default, "linear".

    Notes
    -----
    If PyMC lacks the distribution, define the methods `logp(y, **parameters)` and `draw(**parameters)` in PyTensor, and
    `cdf(y, **parameters)` for residuals. `Censored` needs `log_tails(y, **parameters)`, which gives the pair
    log P(Y <= y) and log P(Y > y).

    If your `__init__` has options of its own, add them to the dict that the method `arguments` returns.

    A saved fit does not hold your class, so load it with `bh.load(path, model=model)`.

    Examples
    --------
    >>> import pymc as pm
    >>> import bayes_hmm as bh
    >>> class Laplace(bh.Emission):
    ...     distribution = pm.Laplace
    ...     roles = {"mu": "location", "b": "spread"}
    ...     support = "real"
    >>> model = bh.HMM(2, {"y": Laplace(shared=["b"])})
    >>> fit = model.fix(initial=[1, 0], transition=[[0.9, 0.1], [0.2, 0.8]], y_mu=[0, 5], y_b=0.5)
    >>> print(fit.log_likelihood({"y": [1.0]}).sum().values.round(3))  # log(exp(-1 / 0.5) / (2 * 0.5))
    -2.0
    >>> fit.simulate(2000, random_seed=1).groupby("hidden_state")["y"].mean().abs().round().tolist()
    [0.0, 5.0]
    """

    distribution: Any
    support: Any = "real"
    autoregressive: ClassVar[bool] = False
    takes_zeros: bool = True
    scale: ClassVar[str] = "linear"
    extra_names: tuple[str, ...] = ()
    value_names: tuple[str, ...] = ()
    _named_roles = {"location": LOCATION, "spread": SPREAD, "size": POSITIVE_MEAN} | UNITLESS_ROLES

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.support = by_name("support", cls.support, SUPPORTS, Support)

    def __init__(self, *, shared: Names = (), ar: int = 0, **settings: Any) -> None:
        whole(0, 100).check("ar", ar)
        self._require_known(lags := ["ar"] if ar else [], lags)
        self.ar = int(ar)
        super().__init__(shared, settings, lags)

    @classmethod
    def _require_known(cls, given: Iterable[str], names: Names, where: str = "") -> None:
        if "ar" in given and not (cls.autoregressive or where):
            raise ValueError("ar needs a Normal or StudentT emission.")
        super()._require_known(given, names, where)

    def _check_fixed(self) -> None:
        for name, value in self.fixed.items():
            if self.roles[name].support == POSITIVE and self.roles[name] is not COUNT_MEAN and (value == 0).any():
                raise ValueError(f"{name} must be above 0.")

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | ({"ar": self.ar} if self.ar else {})

    @property
    def has_density(self) -> bool:
        """Whether this is one column in which no value has a probability of its own."""
        return not self.support.discrete

    @property
    def leads_with_mean(self) -> bool:
        """Whether the first parameter is about the mean of the summarised values, so that a regression can guess it."""
        first = next(iter(self.roles.values()))
        return self.scale == "linear" and any(first is role for role in MEANS)

    @property
    def extra_columns(self) -> list[Hashable]:
        """The columns that `extras` reads."""
        return []

    def in_order(self, column: Hashable, context: BindingContext) -> Self:
        """This family with its labelled values in the order of the model's states, categories and columns."""
        if not self.labelled:
            return self
        learned = self.learn(column, prefix := identifier(column), context)
        parameters = learned.parameters(prefix, Sample(learned.placeholder(column)), context)
        coords = {STATE: context.states} | learned.coords(prefix)
        return self._with_axes(lambda name: {dim: coords[dim] for dim in parameters[name].dims}, context.emitting)

    def learn(self, column: Hashable, prefix: str, context: BindingContext) -> Self:
        """This family with whatever it must remember of the fitted data."""
        return self

    def columns(self, column: Any) -> list[Hashable]:
        return [column]

    def placeholder(self, column: Any) -> Floats:
        """Summarised values that stand in for data where a model has none."""
        return np.array([0.25, 0.5, 0.75])

    def coords(self, prefix: str) -> dict[str, Any]:
        return {}

    def read(self, records: Records, column: Any) -> Floats:
        """The column's checked values in order, with NaN where they are missing."""
        y = numbers(series := records.column(column))
        problem = f"is not {self.support.description}, as {type(self).__name__} needs"
        refuse(series, ~(self.support.holds(y) | np.isnan(y)), problem, self.support.remedy)
        return records.arrange(y, np.nan)

    def write(self, column: Any, y: Floats) -> dict[Hashable, Array]:
        """The inverse of `read`, as columns of a frame."""
        return {column: y.astype(np.int64) if self.support.discrete and not np.isnan(y).any() else y}

    def extras(self, records: Records, y: Floats) -> dict[str, Floats]:
        """The arguments `extra_names` of the distribution, which are data with one number a row."""
        return {}

    def extras_for_draws(self, records: Records, y: Floats, new: Bools) -> dict[str, Floats]:
        """`extras` that also serve the `new` rows, which have no value yet."""
        return self.extras(records, y if y.ndim > 1 else np.where(new, 0.0, y))

    def value_extras(self, y: Floats) -> dict[str, Array]:
        """The arguments `value_names` of `logp`, which follow from the values."""
        return {}

    def summarised(self, y: Floats, extras: dict[str, Floats]) -> Floats:
        """The values on the scale that the roles describe."""
        return y

    def features(self, y: Floats) -> Floats:
        """Columns in which rows of the same state lie close together, from summarised values."""
        return y[:, None]

    def parameters(self, prefix: str, sample: Sample, context: BindingContext) -> dict[str, Parameter]:
        return {name: self.by_state(name, prefix, role, sample, context.emitting) for name, role in self.roles.items()}

    def guess(self, sample: Sample) -> dict[str, Any]:
        return {name: role.guess(sample) for name, role in self.roles.items()}

    def location(self, parameters: dict[str, Floats]) -> tuple[str, Floats]:
        """The parameter that orders the states by default, and its key for each state."""
        return next(iter(parameters.items()))

    def dist(self, **parameters: Tensor) -> Tensor:
        return getattr(self.distribution, "dist", self.distribution)(**parameters)

    def _aligned(self, y: Tensor, parameters: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The distribution and the values. A plain random variable's density broadcasts by itself."""
        dist = self.dist(**parameters)
        return dist if isinstance(dist.owner.op, RandomVariable) else sized_for(dist, y), y

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        return pm.logp(*self._aligned(y, parameters))

    def cdf(self, y: Tensor, **parameters: Tensor) -> Tensor:
        try:
            return pt.exp(pm.logcdf(*self._aligned(y, parameters)))
        except NotImplementedError, TypeError:  # the second, where PyMC's takes only one value at a time
            raise NotImplementedError(f"PyMC has no cdf for {self!r}, so it has no pseudo-residuals.") from None

    def log_tails(self, y: Tensor, **parameters: Tensor) -> tuple[Tensor, Tensor]:
        """log P(Y <= y) and log P(Y > y), for a y that the family can emit."""
        try:
            return pm.logcdf(*self._aligned(y, parameters)), pm.logccdf(*self._aligned(y, parameters))
        except AttributeError, NotImplementedError, TypeError:
            raise NotImplementedError(f"PyMC has no cdf for {self!r}.") from None

    def draw(self, **parameters: Tensor) -> Tensor:
        """One value for each row of the parameters. One that rounds to an open end of the support stays inside."""
        drawn = self.dist(**parameters)
        return drawn if self.support.ends is None else pt.clip(drawn, *self.support.ends)
