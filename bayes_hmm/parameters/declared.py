"""What emission families and dwell distributions share: the way in which their parameters are declared."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from secrets import token_hex
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from bayes_hmm.arguments import PARAMETER, Rule, checked, is_list, one_of
from bayes_hmm.arrays import STATE, Bools
from bayes_hmm.data.formulas import read_formula
from bayes_hmm.parameters.base import REAL, Parameter, number_free
from bayes_hmm.parameters.labelled import aligned, by_position, has_labels, nested, owned
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.parameters.roles import PROBABILITY, Role, Sample, shape

type Given = str | ArrayLike | Sequence[Any] | Mapping[Any, Any] | None
type Names = Sequence[str]

FORMULA = Rule("a formula such as '~ x', or numbers", lambda text: isinstance(text, str) and "~" in text)
SHARING = Rule(
    "a list of parameter names, each of which then has one value in all states (ties within groups of states are "
    "not supported)",
    lambda names: PARAMETER.holds(names) or (is_list(names) and all(map(PARAMETER.holds, names))),
)
UNITLESS_ROLES = {
    "real": Role(REAL, lambda _: Prior("Normal", {"mu": 0.0, "sigma": 3.0}), lambda _: 0.1),
    "positive": shape(2, 1.5, lambda _: 2.0),
    "probability": replace(PROBABILITY, guess=lambda _: 0.5),
}


def named_distribution(name: Any) -> Any:
    """PyMC's distribution of that name, or None. Nothing else in PyMC can be reached by name, as a file could try."""
    found = vars(pm.distributions).get(name) if isinstance(name, str) else None
    return found if isinstance(found, type) and hasattr(found, "dist") else None


def read_distribution(given: Any) -> tuple[Any, Any]:
    """A user's distribution, and what stands for it in a saved file: its name, if it is one of PyMC's."""
    distribution = named_distribution(given) if isinstance(given, str) else given
    if not callable(distribution):
        raise TypeError(f"Custom needs a PyMC distribution such as pm.Wald, or a function, not {given!r}.")
    name = getattr(distribution, "__name__", "")
    return distribution, name if named_distribution(name) is distribution else distribution


def by_name[T](argument: str, given: Any, choices: Mapping[str, T], kind: type[T]) -> T:
    """A role or a support, from the name that a user gives it. The package's own families give the object."""
    if isinstance(given, kind):
        return given
    one_of(*choices).check(argument, given)
    return choices[given]


class ParametricFamily:
    """A family of distributions whose parameters are estimated, fixed by numbers, or given a formula by a string.

    Numbers with labels wait in `labelled` until a model says what the labels are, and then join `fixed`.
    """

    roles: dict[str, Any]
    _named_roles: ClassVar[dict[str, Role]]
    _keywords: list[str]
    _token: str

    def __init_subclass__(cls) -> None:
        """Names of roles are read for the class, since an instance that held the roles could not be pickled."""
        if "roles" in vars(cls):
            cls.roles = cls._read_roles(cls.roles)
        if "__init__" in vars(cls):
            cls.__init__ = checked(shared=SHARING)(cls.__init__)  # type: ignore[method-assign]

    def __new__(cls, *_: Any, **keywords: Any) -> Self:
        """Name a keyword that the family lacks, and note the keywords' order, which printing and saving keep."""
        taken = [p for p in inspect.signature(cls.__init__).parameters.values() if p.name != "self"]
        if all(p.kind is not p.VAR_KEYWORD for p in taken):
            cls._require_known(keywords, [p.name for p in taken])
        family = super().__new__(cls)
        family._keywords, family._token = list(keywords), token_hex(4)
        return family

    def __init__(self, shared: Names, settings: dict[str, Any], further_names: Names = ()) -> None:
        if not hasattr(self, "roles"):
            raise TypeError(f"{type(self).__name__} has no roles. Use a ready-made family, or a subclass with roles.")
        self.names, self.shared = (*self.roles, *further_names), (shared,) if isinstance(shared, str) else tuple(shared)
        self._require_known(settings, self.names)
        self._require_known(self.shared, self.names, ", which shared names")
        settings |= {name: settings.pop(name) for name in self._keywords if name in settings}
        self.formulas = {name: text for name, text in settings.items() if isinstance(text, str)}
        given = {name: nested(name, v) for name, v in settings.items() if v is not None and name not in self.formulas}
        self.labelled = {name: value for name, value in given.items() if has_labels(value)}
        self.fixed = {name: by_position(name, value) for name, value in given.items() if name not in self.labelled}
        for name, text in self.formulas.items():
            FORMULA.check(name, text)
            read_formula(text)
        self._check_fixed()

    @classmethod
    def _read_roles(cls, roles: Mapping[str, Any]) -> dict[str, Role]:
        return {name: by_name("Each of roles", role, cls._named_roles, Role) for name, role in roles.items()}

    @classmethod
    def _require_known(cls, given: Iterable[str], names: Names, where: str = "") -> None:
        if unknown := [name for name in given if name not in names]:
            raise TypeError(f"{cls.__name__} has no parameter {unknown[0]!r}{where}; it has {list(names)}.")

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
        """Compiled models are found again by this text, so each object of a user's class has a text of its own."""
        kind = type(self)
        name = kind.__name__ if kind.__module__.startswith("bayes_hmm.") else f"{kind.__name__}#{self._token}"
        return f"{name}({', '.join(f'{k}={v!r}' for k, v in self.arguments().items())})"

    def by_state(self, name: str, prefix: str, role: Role, sample: Sample, applies: Any) -> Parameter:
        """One number for each state that it `applies` to, or for all together. None or NaN leaves one free."""
        dims, shape = ((), ()) if name in self.shared else ((STATE,), np.shape(applies))
        given = self.fixed.get(name, np.array(np.nan))
        outside = (given < role.support[0]) | (given > role.support[1]) | np.isinf(given)
        if given.shape not in ((), shape) or outside.any():
            raise ValueError(f"{prefix}_{name} must be one number, or one for each state, within {role.support}.")
        applies = applies if dims else np.True_
        prior, slots = role.prior(sample), number_free(np.isnan(given) & applies)
        fill, scale = np.where(applies, given, np.nan), role.scale(sample)
        return Parameter(f"{prefix}_{name}", dims, slots, prior, role.support, fill, scale, prior.location)
