"""Several columns that are jointly normal given the state."""

from collections.abc import Hashable
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import STATE, Array, Bools, Floats
from bayes_hmm.data.records import Records
from bayes_hmm.emissions.base import REALS, Emission
from bayes_hmm.errors import DataError
from bayes_hmm.parameters.base import Parameter, number_free
from bayes_hmm.parameters.correlation import Correlation
from bayes_hmm.parameters.declared import Given, Names
from bayes_hmm.parameters.predictors import BindingContext
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.parameters.roles import LOCATION, SPREAD, Role, Sample

MAX_COLUMNS = 12


def _inverse(matrices: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """The inverses and log determinants of positive definite matrices, by the sweep operator.

    PyTensor's linear algebra takes far longer to compile than these few array operations.
    """
    log_det = 0.0
    for j, unit in enumerate(np.eye(n)):
        pivot, column = matrices[..., j, j], matrices[..., j] - unit
        matrices = matrices - column[..., None] * column[..., None, :] / pivot[..., None, None] - 2 * np.diag(unit)
        log_det += pt.log(pivot)
    return -matrices, log_det


def _by_column(sample: Sample) -> list[Sample]:
    seen = ~np.isnan(sample.y.T)
    return [
        Sample(y[rows], None if sample.weights is None else sample.weights[rows])
        for y, rows in zip(sample.y.T, seen, strict=True)
    ]


class MvNormal(Emission):
    """The multivariate normal distribution, for 2 to 12 columns that are correlated within a state.

    Its key in `emissions` is a tuple of columns. A row that is partly missing counts with the columns that it has. Each
    parameter is estimated unless numbers fix it.

    Parameters
    ----------
    mu : formula, number or numbers (column) or (state, column), optional
        The means.
    sigma : formula, number or numbers (column) or (state, column), optional
        The standard deviations.
    corr : matrix, or one for each state, optional
        The correlations. They cannot have a formula.
    shared : list of str, optional
        Parameters that have one value in all states.

    Examples
    --------
    >>> import bayes_hmm as bh
    >>> model = bh.HMM(2, {("x", "y"): bh.MvNormal(shared=["corr"])})
    """

    support, takes_zeros, value_names = REALS, False, ("patterns", "pattern")
    roles = dict(mu=LOCATION, sigma=SPREAD, corr=LOCATION)
    _columns: list[Hashable]

    def __init__(self, *, mu: Given = None, sigma: Given = None, corr: Given = None, shared: Names = ()) -> None:
        super().__init__(mu=mu, sigma=sigma, corr=corr, shared=shared)
        if "corr" in self.formulas:
            raise ValueError("corr cannot have a formula; mu and sigma can.")

    @property
    def has_density(self) -> bool:
        return False

    def columns(self, column: Any) -> list[Hashable]:
        if not isinstance(column, tuple) or not 2 <= len(set(column)) == len(column) <= MAX_COLUMNS:
            raise ValueError(f"MvNormal needs a tuple of 2 to {MAX_COLUMNS} different columns, not {column!r}.")
        return list(column)

    def learn(self, column: Hashable, prefix: str, context: BindingContext) -> Self:
        learned = copy(self)
        learned._columns = self.columns(column)
        return learned

    def placeholder(self, column: Any) -> Floats:
        return np.repeat(super().placeholder(column)[:, None], len(column), axis=1)

    def coords(self, prefix: str) -> dict[str, Any]:
        return {f"{prefix}_column": self._columns, f"{prefix}_other_column": self._columns}

    def read(self, records: Records, column: Any) -> Floats:
        return np.column_stack([records.numbers(name) for name in column])

    def write(self, column: Any, y: Floats) -> dict[Hashable, Array]:
        return dict(zip(column, y.T, strict=True))

    def value_extras(self, y: Floats) -> dict[str, Array]:
        """The distinct sets of columns that rows have, and each row's."""
        bits = 2 ** np.arange(y.shape[1])
        codes, pattern = np.unique(~np.isnan(y) @ bits, return_inverse=True)
        return {"patterns": 1.0 * (codes[:, None] & bits > 0), "pattern": pattern}

    def features(self, y: Floats) -> Floats:
        return y

    def parameters(self, prefix: str, sample: Sample, context: BindingContext) -> dict[str, Parameter]:
        for name, column in zip(self._columns, samples := _by_column(sample), strict=True):
            if not len(column.y):
                raise DataError(f"Column {name!r} has no values, so its emission cannot be fitted. Leave it out.")
        parameters = {}
        for name, role in self.roles.items():
            applies = np.array(True) if name in self.shared else context.emitting
            dims = (*[STATE] * applies.ndim, *self.coords(prefix))
            if name != "corr":
                parameters[name] = self._across(name, prefix, dims[:-1], applies, role, samples)
                continue
            corr: Parameter = Correlation.over(f"{prefix}_corr", dims, applies, len(samples))
            parameters[name] = corr.held_at(self.fixed[name]) if name in self.fixed else corr
        return parameters

    def _across(
        self, name: str, prefix: str, dims: tuple[str, ...], applies: Bools, role: Role, samples: list[Sample]
    ) -> Parameter:
        """A parameter with a last axis of columns, each with the prior that it would have alone."""
        shape = (*applies.shape, len(samples))
        given = self.fixed.get(name, np.array(np.nan))
        if given.shape not in ((), shape[-1:], shape) or np.any((given <= role.support[0]) | np.isinf(given)):
            raise ValueError(
                f"{prefix}_{name} must be a number, one for each column, or of shape {shape}, within {role.support}."
            )
        heavy = any(sample.has_wild for sample in samples)
        priors = [role.prior(replace(sample, heavy=heavy)) for sample in samples]

        def row(values: list[Any]) -> Floats:
            return np.reshape(values, (*[1] * (len(shape) - 1), -1))

        numbers = {key: row([prior.numbers[key] for prior in priors]) for key in priors[0].numbers}
        applies = np.broadcast_to(applies[..., None], shape)
        return Parameter(
            f"{prefix}_{name}",
            dims,
            number_free(np.isnan(given) & applies),
            Prior(priors[0].family, numbers, row([prior.lower for prior in priors])),
            role.support,
            np.where(applies, given, np.nan),
            row([role.scale(sample) for sample in samples]),
            row([prior.location for prior in priors]),
        )

    def guess(self, sample: Sample) -> dict[str, Any]:
        samples = _by_column(sample)
        mu, sigma = (np.column_stack([role.guess(s) for s in samples]) for role in (LOCATION, SPREAD))
        z = np.nan_to_num((sample.y - mu[:, None]) / sigma[:, None]) * np.sqrt(sample.weights.T)[..., None]
        products = z.transpose(0, 2, 1) @ z + 5 * np.eye(len(samples))
        sizes = np.sqrt(np.diagonal(products, axis1=1, axis2=2))
        corr = products / sizes[:, None] / sizes[..., None]
        return {"mu": mu, "sigma": sigma, "corr": corr.mean(axis=0) if "corr" in self.shared else corr}

    def location(self, parameters: dict[str, Floats]) -> tuple[str, Floats]:
        name, value = super().location(parameters)
        return name, value[:, 1, 0] if name == "corr" else value[:, 0]

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        """A missing column is replaced by a standard normal at 0 that is independent of the others."""
        n, patterns, pattern = len(self._columns), parameters["patterns"][:, None], parameters["pattern"]
        pairs = patterns[..., None] * patterns[..., None, :]
        precision, log_det = _inverse(pairs * parameters["corr"] + (1 - pairs) * np.eye(n), n)
        seen = ~pt.isnan(y)
        z = seen * (pt.where(seen, y, 0.0) - parameters["mu"]) / parameters["sigma"]
        distance = (precision[pattern] * z[..., None] * z[..., None, :]).sum(axis=(-2, -1))
        log_scale = (seen * pt.log(parameters["sigma"] * np.sqrt(2 * np.pi))).sum(axis=-1)
        return -(distance + log_det[pattern]) / 2 - log_scale

    def cdf(self, y: Tensor, **parameters: Tensor) -> Tensor:
        raise NotImplementedError("MvNormal describes several columns at once, so it has no cdf or pseudo-residuals.")

    def log_tails(self, y: Tensor, **parameters: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError("MvNormal describes several columns at once.")

    def draw(self, **parameters: Tensor) -> Tensor:
        standard = pm.MvNormal.dist(np.zeros(len(self._columns)), cov=parameters["corr"])
        return parameters["mu"] + parameters["sigma"] * standard
