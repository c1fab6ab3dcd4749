"""Any PyMC distribution of one number, as an emission family."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pymc as pm

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm._backend.pymc_internals import PositiveContinuous, UnitContinuous
from bayes_hmm.emissions.base import Emission
from bayes_hmm.emissions.families import COUNTS, POSITIVES, PROPORTIONS, REALS
from bayes_hmm.parameters.base import REAL
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.parameters.roles import LOCATION, POSITIVE_MEAN, PROBABILITY, SPREAD, Role, shape

_ROLES = {
    "location": LOCATION,
    "spread": SPREAD,
    "size": POSITIVE_MEAN,
    "real": Role(REAL, lambda _: Prior("Normal", {"mu": 0.0, "sigma": 3.0}), lambda _: 0.1),
    "positive": shape(2, 1.5, lambda _: 2.0),
    "probability": replace(PROBABILITY, guess=lambda _: 0.5),
}
_SUPPORTS = {"real": REALS, "positive": POSITIVES, "proportion": PROPORTIONS, "count": replace(COUNTS, example=1.0)}
_BASES = {"count": pm.Discrete, "positive": PositiveContinuous, "proportion": UnitContinuous}


def named_distribution(name: Any) -> Any:
    """PyMC's distribution of that name, or None. Nothing else in PyMC can be reached by name, as a file could try."""
    found = vars(pm.distributions).get(name) if isinstance(name, str) else None
    return found if isinstance(found, type) and hasattr(found, "dist") else None


def _require_parameters(distribution: Any, names: list[str]) -> None:
    signature = inspect.signature(getattr(distribution, "dist", distribution))
    if isinstance(distribution, type):  # whose further options, such as size=, are not parameters
        listed = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        signature = signature.replace(parameters=listed) if listed else signature
    try:
        signature.bind(**dict.fromkeys(names))
    except TypeError:
        raise ValueError(
            f"roles names {names}, but the distribution's parameters are {list(signature.parameters)}. "
            "Give a role to each one that it needs."
        ) from None


class Custom(Emission):
    """Values from any PyMC distribution.

    Parameters
    ----------
    distribution : a PyMC distribution, its name, or a function of the parameters that returns a `.dist()`
    roles : dict
        What each parameter is, which sets its range, default prior and starting guess. In the data's units:
        "location", "spread", or "size" (a positive typical value). Without units: "real", "positive" or
        "probability". The first orders the states.
    support : "real", "positive", "proportion" or "count"
        The values of the column. By default as the distribution's class says, and "real" for a function.
    **settings
        As for any family.

    Examples
    --------
    >>> bh.Custom(pm.Laplace, {"mu": "location", "b": "spread"}, shared=["b"])
    """

    def __init__(
        self, distribution: Any, roles: Mapping[str, str], support: str | None = None, **settings: Any
    ) -> None:
        self.distribution = named_distribution(distribution) if isinstance(distribution, str) else distribution
        if not callable(self.distribution):
            raise TypeError(
                f"Custom needs a PyMC distribution such as pm.Laplace, or a function, not {distribution!r}."
            )
        bases = getattr(self.distribution, "__mro__", ())
        support = support or next((name for name, base in _BASES.items() if base in bases), "real")
        if not isinstance(roles, Mapping):
            raise TypeError(f"roles must be a dict such as {{'mu': 'location', 'b': 'spread'}}, not {roles!r}.")
        if not roles or any(role not in list(_ROLES) for role in roles.values()) or support not in list(_SUPPORTS):
            raise ValueError(
                f"Each parameter's role must be one of {list(_ROLES)}, and support one of {list(_SUPPORTS)}."
            )
        _require_parameters(self.distribution, list(roles))
        self._described = {"roles": dict(roles), "support": support}
        self.roles, self.support = {name: _ROLES[role] for name, role in roles.items()}, _SUPPORTS[support]
        super().__init__(**settings)

    def arguments(self) -> dict[str, Any]:
        name = getattr(self.distribution, "__name__", "")
        own = {"distribution": name if named_distribution(name) is self.distribution else self.distribution}
        return own | self._described | super().arguments()

    def dist(self, **parameters: Tensor) -> Tensor:
        return getattr(self.distribution, "dist", self.distribution)(**parameters)

    def cdf(self, y: Tensor, **parameters: Tensor) -> Tensor:
        try:
            return super().cdf(y, **parameters)
        except NotImplementedError:
            raise NotImplementedError(f"PyMC has no cdf for {self!r}, so it has no pseudo-residuals.") from None
