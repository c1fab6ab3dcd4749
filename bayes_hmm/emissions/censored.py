"""A family whose values are recorded at a limit when they lie beyond it."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor, in_double
from bayes_hmm.arguments import COLUMN, Rule, is_number
from bayes_hmm.arrays import Bools, Floats
from bayes_hmm.data.records import Records
from bayes_hmm.emissions.base import BITS, IF_MISSING, REALS, Emission
from bayes_hmm.emissions.wrapping import Wrapper
from bayes_hmm.errors import DataError
from bayes_hmm.parameters.roles import Sample

_LIMIT = Rule(
    "a finite number, or the name of a column",
    lambda limit: np.isfinite(limit) if is_number(limit) else COLUMN.holds(limit) and "~" not in str(limit),
)
_AT_LIMIT = f"Record a censored value as the limit itself, with .clip(). {IF_MISSING}"
_NO_LIMIT = {"lower": -np.inf, "upper": np.inf}


@in_double
def _require_tails(family: Any) -> None:
    amounts = isinstance(family, Emission) and family.scale == "linear" and family.support is not BITS
    if not amounts or family.ar or isinstance(family, Wrapper):
        raise TypeError(
            f"Censored wraps a family of amounts or counts without ar, such as bh.LogNormal(), and not {family!r}. "
            "For exact zeros as well, put Hurdle around Censored."
        )
    try:
        family.log_tails(pt.dmatrix(), **{name: pt.dmatrix() for name in (*family.roles, *family.extra_names)})
    except NotImplementedError as error:
        raise TypeError(f"Censored cannot wrap this family. {error}") from None


class Censored(Wrapper):
    """A family whose values are cut off at a limit, such as a detection limit or the top of an instrument's range.

    A value that equals `lower` means "this or less", and one that equals `upper` means "this or more". The parameters
    describe the values as they would be without the limits.

    Parameters
    ----------
    family : emission family
        A family of amounts or unbounded counts without `ar`, with its own formulas, fixed values and shared parameters.
    lower, upper : number or column name, optional
        The limits, of which you need at least one. In a column, an empty cell means that the row has no such limit.

    Examples
    --------
    >>> import bayes_hmm as bh
    >>> model = bh.HMM(1, {"y": bh.Censored(bh.Normal(), lower=0)})
    >>> fit = model.fix(y_mu=0, y_sigma=1)
    >>> print(fit.log_likelihood({"y": [0.0]}).sum().values.round(3))  # log(1 / 2)
    -0.693
    """

    def __init__(self, family: Emission, lower: float | Hashable = None, upper: float | Hashable = None) -> None:
        self.limits: dict[str, Any] = {k: v for k, v in (("lower", lower), ("upper", upper)) if v is not None}
        for side, limit in self.limits.items():
            _LIMIT.check(side, limit)
        _require_tails(family)
        if not self.limits:
            raise ValueError("Censored needs a limit: give lower=, upper= or both.")
        super().__init__(family, {}, ())
        self.support = replace(family.support, remedy=_AT_LIMIT)
        self._columns = {side: limit for side, limit in self.limits.items() if not is_number(limit)}
        self.extra_names = (*family.extra_names, *(f"{side}_limit" for side in self._columns))
        self.takes_zeros = lower is None and family.takes_zeros and family.support is not REALS
        numbers = {side: np.float64(limit) for side, limit in self.limits.items() if is_number(limit)}
        for side, limit in numbers.items():
            if not self.support.holds(limit) or (self.support.discrete and limit == 0):
                raise ValueError(
                    f"{side} must be {self.support.description}{' above 0' * self.support.discrete}, not {limit:g}, "
                    f"since {type(family).__name__} has no values beyond that. For exact zeros, use Hurdle."
                )
        if lower == upper or numbers.get("lower", -np.inf) >= numbers.get("upper", np.inf):
            raise ValueError(f"lower must be below upper, and they are {lower!r} and {upper!r}.")

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | self.limits

    @property
    def leads_with_mean(self) -> bool:
        return self.family.leads_with_mean

    @property
    def extra_columns(self) -> list[Hashable]:
        return [*self.family.extra_columns, *self._columns.values()]

    def _row_limits(self, records: Records, y: Floats, needed: Bools) -> dict[str, Floats]:
        """The limits that are columns, infinite where a row has none or is not `needed`."""
        numbers = _NO_LIMIT | {side: limit for side, limit in self.limits.items() if side not in self._columns}
        limits = {side: np.full(len(y), limit, dtype=float) for side, limit in numbers.items()}
        for side, column in self._columns.items():
            cells = records.numbers(column)
            limits[side] = np.where(needed & ~np.isnan(cells), cells, limits[side])
        lower, upper = limits.values()
        possible = (lower < upper) & self.support.holds(np.clip(self.support.example, lower, upper))
        if self.support.discrete:
            possible &= (upper > 0) & (lower == np.floor(lower)) & (upper == np.floor(upper))
        for row in np.flatnonzero(needed & ~possible)[:1]:
            raise DataError(
                f"At {records.describe(row)} the limits {self.limits} are {lower[row]:g} and {upper[row]:g}. Each must "
                f"be {self.support.description} or empty, and the lower must be below the upper."
            )
        for row in np.flatnonzero((y < lower) | (y > upper))[:1]:
            side = "lower" if y[row] < lower[row] else "upper"
            raise DataError(
                f"At {records.describe(row)} the value {y[row]:.17g} is beyond its {side} limit of "
                f"{limits[side][row]:.17g}. {_AT_LIMIT}"
            )
        return {f"{side}_limit": limits[side] for side in self._columns}

    def extras(self, records: Records, y: Floats) -> dict[str, Floats]:
        return super().extras(records, y) | self._row_limits(records, y, ~np.isnan(y))

    def extras_for_draws(self, records: Records, y: Floats, new: Bools) -> dict[str, Floats]:
        return super().extras_for_draws(records, y, new) | self._row_limits(records, y, new | ~np.isnan(y))

    def placeholder(self, column: Any) -> Floats:
        return self.family.placeholder(column)

    def summarised(self, y: Floats, extras: dict[str, Floats]) -> Floats:
        return self.family.summarised(y, extras)

    def features(self, y: Floats) -> Floats:
        return self.family.features(y)

    def guess(self, sample: Sample) -> dict[str, Any]:
        return self.family.guess(sample)

    def _taken_limits(self, parameters: dict[str, Tensor]) -> dict[str, Tensor]:
        """The limits as tensors. Those that are columns are taken out of `parameters`."""
        return {
            side: parameters.pop(f"{side}_limit") if side in self._columns else pt.as_tensor(np.float64(limit))
            for side, limit in self.limits.items()
        }

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        """The tail beyond a limit that is a number is computed once for each state, unless there is a formula."""
        limits = self._taken_limits(parameters)
        result = self.family.logp(y, **parameters)
        for side, limit in limits.items():
            upper = side == "upper"
            reached, last = y >= limit if upper else y <= limit, limit - int(upper and self.support.discrete)
            point = (
                pt.where(reached & ~pt.isinf(limit), last, self.support.example)
                if side in self._columns
                else last[None, None]
            )
            result = pt.where(reached, self.family.log_tails(point, **parameters)[upper], result)
        return result

    def cdf(self, y: Tensor, **parameters: Tensor) -> Tensor:
        limits = _NO_LIMIT | self._taken_limits(parameters)
        return pt.where(y < limits["lower"], 0.0, pt.where(y >= limits["upper"], 1.0, self.family.cdf(y, **parameters)))

    def draw(self, **parameters: Tensor) -> Tensor:
        limits = _NO_LIMIT | self._taken_limits(parameters)
        return pt.minimum(
            pt.maximum(self.family.draw(**parameters).astype("float64"), limits["lower"]), limits["upper"]
        )
