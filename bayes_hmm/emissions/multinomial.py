"""Several columns of counts that share out a total."""

from collections.abc import Hashable
from copy import copy
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arguments import is_number
from bayes_hmm.arrays import STATE, Array, Bools, Floats
from bayes_hmm.data.records import Records
from bayes_hmm.emissions.base import COUNTS, Emission
from bayes_hmm.emissions.families import TRIALS
from bayes_hmm.errors import DataError
from bayes_hmm.likelihood.graphs import safe_log
from bayes_hmm.parameters.base import Parameter
from bayes_hmm.parameters.declared import Given, Names
from bayes_hmm.parameters.predictors import BindingContext
from bayes_hmm.parameters.roles import PROBABILITY, Sample
from bayes_hmm.parameters.simplex import Simplex

MAX_COLUMNS = 100


def _times_log(count: Tensor, p: Tensor) -> Tensor:
    return pt.where(count > 0, count * safe_log(p), 0.0)


class Multinomial(Emission):
    """The multinomial distribution, for 2 to 100 columns that count how a row's total falls into categories.

    Its key in `emissions` is a tuple of columns. The total is taken as given, so it says nothing about the state. A row
    that is partly missing counts with the columns that it has.

    Parameters
    ----------
    n : int or column name, optional
        The total of each row, or the column that holds it. By default it is the sum of the row's counts. You need it to
        forecast, or to simulate rows that have no counts yet.
    p : matrix (state, column) or formula, optional
        The probabilities, which are estimated unless you fix them. A formula makes them depend on covariates.
    shared : list of str, optional
        With `["p"]`, all states have the same probabilities.

    Examples
    --------
    >>> import bayes_hmm as bh
    >>> model = bh.HMM(2, {("resting", "feeding", "moving"): bh.Multinomial("group_size")})
    """

    support, takes_zeros = COUNTS, False
    roles = dict(p=PROBABILITY)
    _columns: list[Hashable]

    def __init__(self, n: int | Hashable = None, *, p: Given = None, shared: Names = ()) -> None:
        super().__init__(p=p, shared=shared)
        if n is not None:
            TRIALS.check("n", n)
        self.n, self.extra_names = n, ("n", "among")

    def arguments(self) -> dict[str, Any]:
        return ({} if self.n is None else {"n": self.n}) | super().arguments()

    @property
    def leads_with_mean(self) -> bool:
        return False

    @property
    def extra_columns(self) -> list[Hashable]:
        return [] if self.n is None or is_number(self.n) else [self.n]

    def columns(self, column: Any) -> list[Hashable]:
        if not isinstance(column, tuple) or not 2 <= len(set(column)) == len(column) <= MAX_COLUMNS:
            raise ValueError(f"Multinomial needs a tuple of 2 to {MAX_COLUMNS} different columns, not {column!r}.")
        return list(column)

    def learn(self, column: Hashable, prefix: str, context: BindingContext) -> Self:
        learned = copy(self)
        learned._columns = self.columns(column)
        return learned

    def placeholder(self, column: Any) -> Floats:
        return np.ones((1, len(column)))

    def coords(self, prefix: str) -> dict[str, Any]:
        return {f"{prefix}_column": self._columns}

    def read(self, records: Records, column: Any) -> Floats:
        return np.column_stack([Emission.read(self, records, name) for name in column])

    def write(self, column: Any, y: Floats) -> dict[Hashable, Array]:
        return {name: Emission.write(self, name, counts)[name] for name, counts in zip(column, y.T, strict=True)}

    def extras(self, records: Records, y: Floats) -> dict[str, Floats]:
        return self.extras_for_draws(records, y, np.zeros(len(y), dtype=bool))

    def extras_for_draws(self, records: Records, y: Floats, new: Bools) -> dict[str, Floats]:
        """Each row's total `n`, and the columns `among` which it is shared out."""
        seen, counted = ~np.isnan(y), np.nansum(y, axis=1)
        if self.n is None:
            if new.any():
                raise DataError(
                    f"New values of {tuple(self._columns)} need a total for each row. Give it as Multinomial(n), where "
                    "n is a number or a column."
                )
            return {"n": counted, "among": 1.0 * seen}
        n = records.numbers(self.n) if self.extra_columns else np.full(len(y), self.n, dtype=float)
        agrees = COUNTS.holds(n) & np.where(seen.all(axis=1), n == counted, n >= counted)
        for row in np.flatnonzero((new | seen.any(axis=1)) & ~agrees)[:1]:
            raise DataError(
                f"At {records.describe(row)} the counts {tuple(self._columns)} add up to {counted[row]:g}, and "
                f"n = {self.n!r} = {n[row]:g}. The total must be a count, and the sum of all the columns."
            )
        return {"n": np.where(COUNTS.holds(n), n, 0.0), "among": np.ones(y.shape)}

    def features(self, y: Floats) -> Floats:
        common = np.argsort(-np.nansum(y, axis=0), kind="stable")[:12]
        return np.sqrt(y[:, np.sort(common)] / y.sum(axis=1, keepdims=True))  # type: ignore[no-any-return]

    def parameters(self, prefix: str, sample: Sample, context: BindingContext) -> dict[str, Parameter]:
        applies = np.array(True) if self.shared else context.emitting
        allowed = np.repeat(applies[..., None], len(self._columns), axis=-1)
        p: Parameter = Simplex.over(f"{prefix}_p", (*[STATE] * applies.ndim, f"{prefix}_column"), allowed)
        return {"p": p.held_at(self.fixed["p"]) if "p" in self.fixed else p}

    def guess(self, sample: Sample) -> dict[str, Any]:
        counts = sample.weights.T @ np.nan_to_num(sample.y)
        counts += 0.01 * counts.mean(axis=1, keepdims=True) + 0.5
        return {"p": counts / counts.sum(axis=1, keepdims=True)}

    def location(self, parameters: dict[str, Floats]) -> tuple[str, Floats]:
        return "p", parameters["p"][:, 0]

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        """Missing columns share what is left of a given total. Without one, the others are conditioned on their sum."""
        n, p, seen = parameters["n"], parameters["p"], ~pt.isnan(y)
        counts = pt.where(seen, y, 0.0)
        rest = n - counts.sum(axis=-1)
        ways = pt.gammaln(n + 1) - pt.gammaln(counts + 1).sum(axis=-1) - pt.gammaln(rest + 1)
        own = ways + _times_log(counts, p).sum(axis=-1)
        if self.n is not None:
            return own + _times_log(rest, (p * ~seen).sum(axis=-1))
        share = (p * seen).sum(axis=-1)
        return own - n * pt.log(pt.where(share > 0, share, 1.0))

    def cdf(self, y: Tensor, **parameters: Tensor) -> Tensor:
        raise NotImplementedError(
            "Multinomial describes several columns at once, so it has no cdf or pseudo-residuals."
        )

    def log_tails(self, y: Tensor, **parameters: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError("Multinomial describes several columns at once.")

    def draw(self, **parameters: Tensor) -> Tensor:
        """Each column is binomial, given those before it."""
        p, left, drawn = parameters["p"] * parameters["among"], parameters["n"].astype("int64"), []
        onward = p[:, ::-1].cumsum(axis=1)[:, ::-1]
        chances = pt.where(onward > 0, p / onward, 0.0)
        for column in range(len(self._columns)):
            drawn.append(pm.Binomial.dist(left, chances[:, column]))
            left = left - drawn[-1]
        return pt.stack(drawn, axis=1)
