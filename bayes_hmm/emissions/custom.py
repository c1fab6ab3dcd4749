"""Any PyMC distribution of one number, as an emission family."""

import inspect
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Constant, ancestors

from bayes_hmm._backend.lowering import Tensor, in_double
from bayes_hmm._backend.pymc_internals import PositiveContinuous, UnitContinuous
from bayes_hmm.arguments import COLUMN, Rule, is_number
from bayes_hmm.arrays import Floats
from bayes_hmm.data.records import Records
from bayes_hmm.emissions.base import SUPPORTS, Emission, Support
from bayes_hmm.errors import DataError
from bayes_hmm.parameters.declared import Names, by_name, read_distribution

_BASES = {"count": pm.Discrete, "positive": PositiveContinuous, "proportion": UnitContinuous}


_KNOWN = Rule(
    "a finite number, or the name of a column (to estimate it, add it to roles)",
    lambda value: np.isfinite(value) if is_number(value) else COLUMN.holds(value) and "~" not in str(value),
)


def _require_parameters(distribution: Any, names: list[str], known: list[str]) -> None:
    signature = inspect.signature(getattr(distribution, "dist", distribution))
    if isinstance(distribution, type):  # whose further options, such as size=, are not parameters
        listed = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        signature = signature.replace(parameters=listed) if listed else signature
    try:
        signature.bind_partial(**dict.fromkeys(known))
    except TypeError:
        raise TypeError(
            f"Custom got {known}, but the distribution's parameters are {list(signature.parameters)}."
        ) from None
    try:
        signature.bind(**dict.fromkeys(names + known))
    except TypeError:
        raise ValueError(
            f"roles names {names}, but the distribution's parameters are {list(signature.parameters)}. "
            "Give each one that it needs a role, or else a number or a column by its name."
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
        One that has no role is known, and is a number or the name of a column.

    Examples
    --------
    >>> import pymc as pm
    >>> import bayes_hmm as bh
    >>> family = bh.Custom(pm.Laplace, {"mu": "location", "b": "spread"}, shared=["b"])
    >>> family = bh.Custom(pm.BetaBinomial, {"alpha": "positive", "beta": "positive"}, n="coverage")
    """

    def __init__(
        self, distribution: Any, roles: Mapping[str, str], support: str | None = None, *, shared: Names = (), **own: Any
    ) -> None:
        self.distribution, name = read_distribution(distribution)
        bases = getattr(self.distribution, "__mro__", ())
        support = support or next((name for name, base in _BASES.items() if base in bases), "real")
        if not isinstance(roles, Mapping) or not roles:
            raise TypeError(f"roles must be a dict such as {{'mu': 'location', 'b': 'spread'}}, not {roles!r}.")
        self.known = {key: own.pop(key) for key in list(own) if key not in roles and key != "ar"}
        _require_parameters(self.distribution, list(roles), list(self.known))
        for key, value in self.known.items():
            _KNOWN.check(key, value)
        self._described = {"distribution": name, "roles": dict(roles), "support": support}
        self.roles, self.support = self._read_roles(roles), by_name("support", support, SUPPORTS, Support)
        super().__init__(shared=shared, **own)
        self.extra_names = tuple(key for key, value in self.known.items() if not is_number(value))
        self._whole = [key for key in self.known if self._drops_fractions(key)]
        for key in self._whole:
            if key not in self.extra_names and self.known[key] % 1:
                raise ValueError(f"{key} must be a whole number, not {self.known[key]!r}.")

    @in_double
    def _drops_fractions(self, key: str) -> bool:
        """Whether the distribution wants a whole number here. PyMC cuts others down without a word."""

        def constants(value: float) -> list[Any]:
            given = {name: pt.dscalar() for name in self.roles} | dict.fromkeys(self.known, np.float64(3))
            dist = Emission.dist(self, **given | {key: np.float64(value)})
            return [np.asarray(v.data).tolist() for v in ancestors([dist]) if isinstance(v, Constant)]

        try:
            return constants(7) == constants(7.25)
        except AttributeError, IndexError, TypeError, ValueError:  # a user's function that needs arrays
            return False

    def arguments(self) -> dict[str, Any]:
        return self._described | self.known | super().arguments()

    @property
    def extra_columns(self) -> list[Hashable]:
        return [self.known[key] for key in self.extra_names]

    def extras(self, records: Records, y: Floats) -> dict[str, Floats]:
        """A row that has no value takes the cells of one that has, since the distribution must accept them."""
        needed, extras = ~np.isnan(y), {}
        for key in self.extra_names:
            cells, whole = records.numbers(self.known[key]), key in self._whole
            for row in np.flatnonzero(needed & (np.isnan(cells) | (whole & (cells % 1 != 0))))[:1]:
                raise DataError(
                    f"At {records.describe(row)}, {key} = {self.known[key]!r} = {cells[row]:g}, and it must be a "
                    f"{'whole ' * whole}number. Correct it, or leave that row's observed value empty."
                )
            extras[key] = np.where(needed, cells, cells[needed.argmax()] if needed.any() else 1.0)
        return extras

    def dist(self, **parameters: Tensor) -> Tensor:
        whole = {key: parameters[key].astype("int64") for key in self.extra_names if key in self._whole}
        return super().dist(**self.known | parameters | whole)
