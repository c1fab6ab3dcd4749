"""Any PyMC distribution of one number, as an emission family."""

import inspect
from collections.abc import Mapping
from typing import Any

import pymc as pm

from bayes_hmm._backend.pymc_internals import PositiveContinuous, UnitContinuous
from bayes_hmm.emissions.base import SUPPORTS, Emission, Support
from bayes_hmm.parameters.declared import Names, by_name, read_distribution

_BASES = {"count": pm.Discrete, "positive": PositiveContinuous, "proportion": UnitContinuous}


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
    """Any PyMC distribution of one number, as an emission family.

    Parameters
    ----------
    distribution : PyMC distribution, its name, or function
        A function takes the parameters by name and returns a `.dist()`.
    roles : dict
        What each parameter is, which sets its range, default prior and starting guess. In the data's units a role is
        "location", "spread" or "size", which is a positive typical value. Without units it is "real", "positive" or
        "probability". The first parameter orders the states.
    support : "real", "positive", "proportion" or "count", optional
        The values that the column can have. By default as the distribution's class says, and "real" for a function.
    shared : list of str, optional
        Parameters that have one value in all states.
    **own : formula, number, list or dict
        The distribution's own parameters, by name, if they are to be fixed or to have a formula as in any family.

    Examples
    --------
    >>> import pymc as pm
    >>> import bayes_hmm as bh
    >>> family = bh.Custom(pm.Laplace, {"mu": "location", "b": "spread"}, shared=["b"])
    """

    def __init__(
        self, distribution: Any, roles: Mapping[str, str], support: str | None = None, *, shared: Names = (), **own: Any
    ) -> None:
        self.distribution, name = read_distribution(distribution)
        bases = getattr(self.distribution, "__mro__", ())
        support = support or next((name for name, base in _BASES.items() if base in bases), "real")
        if not isinstance(roles, Mapping) or not roles:
            raise TypeError(f"roles must be a dict such as {{'mu': 'location', 'b': 'spread'}}, not {roles!r}.")
        _require_parameters(self.distribution, list(roles))
        self._described = {"distribution": name, "roles": dict(roles), "support": support}
        self.roles, self.support = self._read_roles(roles), by_name("support", support, SUPPORTS, Support)
        super().__init__(shared=shared, **own)

    def arguments(self) -> dict[str, Any]:
        return self._described | super().arguments()
