"""Any PyMC distribution of one number, as an emission family."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pymc as pm
from pymc.distributions.continuous import PositiveContinuous, UnitContinuous

from bayes_hmm.components.emission import Emission
from bayes_hmm.components.families import COUNTS, POSITIVES, PROPORTIONS, REALS
from bayes_hmm.components.parameters import REAL
from bayes_hmm.components.priors import Prior
from bayes_hmm.components.roles import LOCATION, POSITIVE_MEAN, PROBABILITY, SPREAD, Role, shape
from bayes_hmm.likelihood.lowering import Tensor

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
        self.distribution = getattr(pm, distribution, None) if isinstance(distribution, str) else distribution
        if not callable(self.distribution):
            raise TypeError(
                f"Custom needs a PyMC distribution such as pm.Laplace, or a function, not {distribution!r}."
            )
        bases = getattr(self.distribution, "__mro__", ())
        support = support or next((name for name, base in _BASES.items() if base in bases), "real")
        if not roles or not set(roles.values()) <= set(_ROLES) or support not in _SUPPORTS:
            raise ValueError(
                f"Each parameter's role must be one of {list(_ROLES)}, and support one of {list(_SUPPORTS)}."
            )
        self._described = {"roles": dict(roles), "support": support}
        self.roles, self.support = {name: _ROLES[role] for name, role in roles.items()}, _SUPPORTS[support]
        super().__init__(**settings)

    def arguments(self) -> dict[str, Any]:
        name = getattr(self.distribution, "__name__", "")
        own = {"distribution": name if getattr(pm, name, None) is self.distribution else self.distribution}
        return own | self._described | super().arguments()

    def dist(self, **parameters: Tensor) -> Tensor:
        return getattr(self.distribution, "dist", self.distribution)(**parameters)

    def cdf(self, y: Tensor, **parameters: Tensor) -> Tensor:
        try:
            return super().cdf(y, **parameters)
        except NotImplementedError:
            raise NotImplementedError(f"PyMC has no cdf for {self!r}, so it has no pseudo-residuals.") from None
