"""The emission families of one numeric column. Parameters have PyMC's names."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arguments import COLUMN, Rule, is_number
from bayes_hmm.arrays import Floats
from bayes_hmm.data.records import Records
from bayes_hmm.emissions.base import Emission, Support
from bayes_hmm.errors import DataError
from bayes_hmm.parameters.base import POSITIVE
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.parameters.roles import COUNT_MEAN, LOCATION, POSITIVE_MEAN, PROBABILITY, SPREAD, Role, shape

_MISSING = "If it is a code for a missing value, replace it with NaN."
REALS = Support(np.isfinite, "a finite number", _MISSING, 0.0)
POSITIVES = Support(
    lambda y: y > 0, "above 0", f"For exact zeros, wrap the family in Hurdle. {_MISSING}", 1.0, ends=(1e-300, 1e300)
)
PROPORTIONS = Support(
    lambda y: (y > 0) & (y < 1),
    "between 0 and 1",
    f"For exact zeros, use Hurdle. {_MISSING}",
    0.5,
    ends=(1e-300, 1 - 2.0**-53),
)
COUNTS = Support(lambda y: (y >= 0) & (y % 1 == 0) & (y < 2.0**53), "a count", _MISSING, 0.0, discrete=True)
BITS = Support(lambda y: (y == 0) | (y == 1), "0 or 1", f"For other labels, use Categorical. {_MISSING}", 0.0, True)


class Normal(Emission):
    """Real values with mean `mu` and standard deviation `sigma`."""

    distribution, support, autoregressive = pm.Normal, REALS, True
    roles = dict(mu=LOCATION, sigma=SPREAD)

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        """With no division for each pair of a row and a state, which would be most of its cost."""
        mu, sigma = parameters["mu"], parameters["sigma"]
        return (y - mu) ** 2 * (-0.5 * sigma**-2) - (pt.log(sigma) + np.log(2 * np.pi) / 2)


class StudentT(Emission):
    """Real values with centre `mu`, scale `sigma` and `nu` degrees of freedom."""

    distribution, support, autoregressive = pm.StudentT, REALS, True
    roles = dict(
        mu=LOCATION,
        sigma=SPREAD,
        nu=Role(POSITIVE, lambda _: Prior("Gamma", {"alpha": 2.0, "beta": 0.1}, 0.5), lambda _: 8.0),
    )


class LogNormal(Emission):
    """Positive values whose logarithm has mean `mu` and standard deviation `sigma`."""

    distribution, support = pm.LogNormal, POSITIVES
    roles = dict(mu=LOCATION, sigma=SPREAD)

    def summarised(self, y: Floats, extras: dict[str, Floats]) -> Floats:
        return np.log(y)


class _Positive(Emission):
    support = POSITIVES

    def features(self, y: Floats) -> Floats:
        return np.log(y)[:, None]


class Gamma(_Positive):
    """Positive values with mean `mu` and standard deviation `sigma`."""

    distribution = pm.Gamma
    roles = dict(mu=POSITIVE_MEAN, sigma=SPREAD)


class Weibull(_Positive):
    """Positive values with scale `beta` and shape `alpha`."""

    distribution = pm.Weibull
    roles = dict(
        beta=POSITIVE_MEAN,
        alpha=shape(1.5, 1.25, lambda s: np.minimum(s.mean / s.sd, 20), lambda s: 1 / s.logs.resolution),
    )


class Exponential(_Positive):
    """Positive values with mean `scale`."""

    distribution = pm.Exponential
    roles = dict(scale=POSITIVE_MEAN)


class Beta(Emission):
    """Proportions with mean `mu` and precision `nu`: the variance is mu (1 - mu) / (1 + nu)."""

    distribution, support = pm.Beta, PROPORTIONS
    roles = dict(
        mu=PROBABILITY, nu=shape(10, 2, lambda s: s.mean * (1 - s.mean) / s.sd**2, lambda s: (2 * s.resolution) ** -2)
    )


class _Count(Emission):
    support = COUNTS

    def features(self, y: Floats) -> Floats:
        return np.sqrt(y)[:, None]


class Poisson(_Count):
    """Counts with mean `mu`."""

    distribution = pm.Poisson
    roles = dict(mu=COUNT_MEAN)


class NegativeBinomial(_Count):
    """Counts with mean `mu` and variance mu + mu**2 / `alpha`."""

    distribution = pm.NegativeBinomial
    roles = dict(
        mu=COUNT_MEAN,
        alpha=shape(3, 2, lambda s: np.clip(s.mean**2 / np.maximum(s.sd**2 - s.mean, 1e-9), 0.05, 30)),
    )

    def features(self, y: Floats) -> Floats:
        return np.log1p(y)[:, None]


class Bernoulli(Emission):
    """Zeros and ones, or booleans, with probability `p` of a one."""

    distribution, support, takes_zeros = pm.Bernoulli, BITS, False
    roles = dict(p=PROBABILITY)

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        return pt.log(pt.where(y, parameters["p"], 1 - parameters["p"]))


_TRIALS = Rule(
    "a whole number, or the name of a column", lambda n: n >= 0 and n % 1 == 0 if is_number(n) else COLUMN.holds(n)
)


class Binomial(Emission):
    """Successes in `n` trials, each with probability `p`. `n` is a number or the name of a column."""

    distribution, support, extra_names = pm.Binomial, COUNTS, ("n",)
    roles = dict(p=PROBABILITY)

    def __init__(self, n: int | Hashable, **settings: Any) -> None:
        super().__init__(**settings)
        _TRIALS.check("n", n)
        self.n = n

    def arguments(self) -> dict[str, Any]:
        return {"n": self.n} | super().arguments()

    @property
    def extra_columns(self) -> list[Hashable]:
        return [] if isinstance(self.n, int | np.integer) else [self.n]

    def extras(self, records: Records, y: Floats) -> dict[str, Floats]:
        n = records.numbers(self.n) if self.extra_columns else np.full(len(y), self.n, dtype=float)
        for row in np.flatnonzero(~np.isnan(y) & ~(COUNTS.holds(n) & (n >= y)))[:1]:
            raise DataError(
                f"At {records.describe(row)} there are {y[row]:g} successes in n = {self.n!r} = {n[row]:g} "
                "trials. The trials must be a count, and at least the successes: correct one of them."
            )
        return {"n": np.where(COUNTS.holds(n), n, 0.0)}

    def summarised(self, y: Floats, extras: dict[str, Floats]) -> Floats:
        return (y + 0.25) / (extras["n"] + 0.5)

    def draw(self, **parameters: Tensor) -> Tensor:
        return self.dist(n=parameters["n"].astype("int64"), p=parameters["p"])
