"""What an emission family declares, and the defaults that most families keep."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_hmm._backend.compiled import sized_for
from bayes_hmm._backend.lowering import Tensor
from bayes_hmm._backend.pymc_internals import RandomVariable
from bayes_hmm.arguments import PARAMETER, Rule, checked, is_list, whole
from bayes_hmm.arrays import STATE, Array, Bools, Floats
from bayes_hmm.data.formulas import read_formula
from bayes_hmm.data.frames import numbers, refuse
from bayes_hmm.data.records import Records
from bayes_hmm.parameters.base import POSITIVE, Parameter, number_free
from bayes_hmm.parameters.labelled import aligned, by_position, has_labels, nested, owned
from bayes_hmm.parameters.predictors import BindingContext, identifier
from bayes_hmm.parameters.roles import COUNT_MEAN, Role, Sample

FORMULA = Rule("a formula such as '~ x', or numbers", lambda text: isinstance(text, str) and "~" in text)
SHARING = Rule(
    "a list of parameter names, each of which then has one value in all states (ties within groups of states are "
    "not supported)",
    lambda names: PARAMETER.holds(names) or (is_list(names) and all(map(PARAMETER.holds, names))),
)


@dataclass(frozen=True)
class Support:
    """The values that a family can emit, and one of them to stand in where a value is missing."""

    holds: Callable[[Floats], Any]
    description: str
    remedy: str
    example: float
    discrete: bool = False
    ends: tuple[float, float] | None = None


class Declared:
    """A family of laws whose parameters are estimated, fixed by numbers, or given a formula by a string.

    Numbers with labels wait in `labelled` until a model says what the labels are, and then join `fixed`.
    """

    names: tuple[str, ...]

    def __init__(self, *, shared: Sequence[str] = (), **settings: Any) -> None:
        self.shared = (shared,) if isinstance(shared, str) else tuple(shared)
        if unknown := [name for name in (*settings, *self.shared) if name not in self.names]:
            where = "" if unknown[0] in settings else ", which shared names"
            raise TypeError(f"{type(self).__name__} has no parameter {unknown[0]!r}{where}; it has {list(self.names)}.")
        self.formulas = {name: text for name, text in settings.items() if isinstance(text, str)}
        given = {name: nested(name, v) for name, v in settings.items() if v is not None and name not in self.formulas}
        self.labelled = {name: value for name, value in given.items() if has_labels(value)}
        self.fixed = {name: by_position(name, value) for name, value in given.items() if name not in self.labelled}
        for name, text in self.formulas.items():
            FORMULA.check(name, text)
            read_formula(text)
        self._check_fixed()

    def _check_fixed(self) -> None:
        """Refuse fixed values that no model could take."""

    def _with_axes(self, axes: Callable[[str], Mapping[str, Any]], applies: Bools) -> Self:
        """A copy whose labelled values are in the order of each parameter's `axes`. It `applies` to some states."""
        placed = copy(self)
        placed.fixed = self.fixed | {name: aligned(name, value, axes(name)) for name, value in self.labelled.items()}
        for name in self.labelled:
            if list(axes(name)) == [STATE] and (idle := ~applies & ~np.isnan(placed.fixed[name])).any():
                state = list(axes(name)[STATE])[idle.argmax()]
                raise ValueError(f"{name} has a value for state {state!r}, to which {self!r} does not apply.")
        placed.labelled = {}
        placed._check_fixed()
        return placed

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments that would make this object again."""
        fixed = {name: np.where(np.isnan(v), None, v).tolist() for name, v in self.fixed.items()}  # type: ignore[call-overload]
        return self.formulas | fixed | owned(self.labelled) | ({"shared": list(self.shared)} if self.shared else {})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.arguments().items())})"

    def by_state(self, name: str, prefix: str, role: Role, sample: Sample, applies: Any) -> Parameter:
        """One number for each state that it `applies` to, or for all together. None or NaN leaves one free."""
        dims, shape = ((), ()) if name in self.shared else ((STATE,), np.shape(applies))
        given = self.fixed.get(name, np.array(np.nan))
        if given.shape not in ((), shape) or np.any(
            (given < role.support[0]) | (given > role.support[1]) | np.isinf(given)
        ):
            raise ValueError(f"{prefix}_{name} must be one number, or one for each state, within {role.support}.")
        applies = applies if dims else np.True_
        prior = role.prior(sample)
        return Parameter(
            f"{prefix}_{name}",
            dims,
            number_free(np.isnan(given) & applies),
            prior,
            role.support,
            np.where(applies, given, np.nan),
            role.scale(sample),
            prior.location,
        )


class Emission(Declared):
    """The law of a column given the state.

    A family names a PyMC `distribution`, the `roles` of its parameters, and its `support`. If it
    `takes_zeros`, `ZeroInflated` and `Hurdle` can wrap it. `scale` says whether its values are "linear" amounts,
    "nominal" codes or "circular" angles.

    Parameters
    ----------
    shared : names of parameters
        These have one value for all states.
    ar : int
        The order of autoregression, for Normal and StudentT: `mu` becomes the intercept.
    **settings
        By parameter name: a formula, a fixed number, or one for each state. That is a list with None where it is
        estimated, or a dict or Series by state that leaves those out.
    """

    distribution: Any
    roles: dict[str, Role]
    support: Support
    autoregressive: ClassVar[bool] = False
    takes_zeros: ClassVar[bool] = True
    scale: ClassVar[str] = "linear"
    extra_names: tuple[str, ...] = ()
    value_names: tuple[str, ...] = ()

    @checked(shared=SHARING, ar=whole(0, 100))
    def __init__(self, *, shared: Sequence[str] = (), ar: int = 0, **settings: Any) -> None:
        if ar and not self.autoregressive:
            raise ValueError("ar needs a Normal or StudentT emission.")
        self.ar = int(ar)
        self.names = (*self.roles, *(["ar"] if ar else []))
        super().__init__(shared=shared, **settings)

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
        return self.distribution.dist(**parameters)

    def _aligned(self, y: Tensor, parameters: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The distribution and the values. A plain random variable's density broadcasts by itself."""
        dist = self.dist(**parameters)
        return dist if isinstance(dist.owner.op, RandomVariable) else sized_for(dist, y), y

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        return pm.logp(*self._aligned(y, parameters))

    def cdf(self, y: Tensor, **parameters: Tensor) -> Tensor:
        return pt.exp(pm.logcdf(*self._aligned(y, parameters)))

    def draw(self, **parameters: Tensor) -> Tensor:
        """One value for each row of the parameters. One that rounds to an open end of the support stays inside."""
        drawn = self.dist(**parameters)
        return drawn if self.support.ends is None else pt.clip(drawn, *self.support.ends)
