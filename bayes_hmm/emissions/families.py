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
from bayes_hmm.emissions.base import BITS, COUNTS, POSITIVES, PROPORTIONS, REALS, Emission
from bayes_hmm.errors import DataError
from bayes_hmm.likelihood.distinct_values import parabola
from bayes_hmm.likelihood.tails import log_beta_tails, log_complement, log_gamma_tails, log_normal_tails
from bayes_hmm.parameters.base import POSITIVE
from bayes_hmm.parameters.declared import Given, Names
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.parameters.roles import COUNT_MEAN, LOCATION, POSITIVE_MEAN, PROBABILITY, SPREAD, Role, shape


def normal_parabola(mu: Tensor, sigma: Tensor) -> list[Tensor]:
    """The centre, curvature and height of a normal log-density."""
    return [mu, -0.5 * sigma**-2, -(pt.log(sigma) + np.log(2 * np.pi) / 2)]


class Normal(Emission):
    """The normal distribution, for a column of real values.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    mu : formula, number, list or dict, optional
        The mean.
    sigma : formula, number, list or dict, optional
        The standard deviation.
    shared : list of str, optional
        Parameters that have one value in all states.
    ar : int, default 0
        The order of autoregression: how many earlier values enter the mean. `mu` then becomes the intercept.

    Examples
    --------
    A mean that depends on a covariate, with one standard deviation for all states:

    >>> import bayes_hmm as bh
    >>> bh.Normal(mu="~ dose", shared=["sigma"])
    Normal(mu='~ dose', shared=['sigma'])
    """

    distribution, support, autoregressive = pm.Normal, REALS, True
    roles = dict(mu=LOCATION, sigma=SPREAD)

    def __init__(self, *, mu: Given = None, sigma: Given = None, shared: Names = (), ar: int = 0) -> None:
        super().__init__(mu=mu, sigma=sigma, shared=shared, ar=ar)

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        """With no division for each pair of a row and a state, which would be most of its cost."""
        return parabola(y, *normal_parabola(parameters["mu"], parameters["sigma"]))

    def log_tails(self, y: Tensor, **parameters: Tensor) -> tuple[Tensor, Tensor]:
        return log_normal_tails((y - parameters["mu"]) / parameters["sigma"])


class StudentT(Emission):
    """Student's t distribution, for a column of real values with heavy tails or outliers.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    mu : formula, number, list or dict, optional
        The centre.
    sigma : formula, number, list or dict, optional
        The scale.
    nu : formula, number, list or dict, optional
        The degrees of freedom. The fewer, the heavier the tails.
    shared : list of str, optional
        Parameters that have one value in all states.
    ar : int, default 0
        The order of autoregression: how many earlier values enter the mean. `mu` then becomes the intercept.
    """

    distribution, support, autoregressive = pm.StudentT, REALS, True
    roles = dict(
        mu=LOCATION,
        sigma=SPREAD,
        nu=Role(POSITIVE, lambda _: Prior("Gamma", {"alpha": 2.0, "beta": 0.1}, 0.5), lambda _: 8.0),
    )

    def __init__(
        self, *, mu: Given = None, sigma: Given = None, nu: Given = None, shared: Names = (), ar: int = 0
    ) -> None:
        super().__init__(mu=mu, sigma=sigma, nu=nu, shared=shared, ar=ar)

    def log_tails(self, y: Tensor, **parameters: Tensor) -> tuple[Tensor, Tensor]:
        z, nu = (y - parameters["mu"]) / parameters["sigma"], parameters["nu"]
        z = z + pt.where(abs(z) < 1e-100, 1e-99, 0.0)  # the slope at 0 would be lost in the square
        outer = log_beta_tails(nu / 2, pt.as_tensor(np.float64(0.5)), nu / (nu + z**2), z**2 / (nu + z**2))[0] - np.log(
            2
        )
        return pt.where(z > 0, log_complement(outer), outer), pt.where(z > 0, outer, log_complement(outer))


class LogNormal(Emission):
    """The log-normal distribution, for a column of positive values whose logarithm is normal.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    mu : formula, number, list or dict, optional
        The mean of the logarithm.
    sigma : formula, number, list or dict, optional
        The standard deviation of the logarithm.
    shared : list of str, optional
        Parameters that have one value in all states.
    """

    distribution, support = pm.LogNormal, POSITIVES
    roles = dict(mu=LOCATION, sigma=SPREAD)

    def __init__(self, *, mu: Given = None, sigma: Given = None, shared: Names = ()) -> None:
        super().__init__(mu=mu, sigma=sigma, shared=shared)

    def summarised(self, y: Floats, extras: dict[str, Floats]) -> Floats:
        return np.log(y)

    def log_tails(self, y: Tensor, **parameters: Tensor) -> tuple[Tensor, Tensor]:
        return log_normal_tails((pt.log(y) - parameters["mu"]) / parameters["sigma"])


def _hazard_tails(log_hazard: Tensor) -> tuple[Tensor, Tensor]:
    """Both log tails, from the log of the cumulative hazard."""
    upper = -pt.exp(log_hazard)
    return pt.where(log_hazard < -40, log_hazard, log_complement(pt.minimum(upper, -1e-20))), upper


class _Positive(Emission):
    support = POSITIVES

    def features(self, y: Floats) -> Floats:
        return np.log(y)[:, None]


class Gamma(_Positive):
    """The gamma distribution, for a column of positive values such as step lengths.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    mu : formula, number, list or dict, optional
        The mean.
    sigma : formula, number, list or dict, optional
        The standard deviation.
    shared : list of str, optional
        Parameters that have one value in all states.
    """

    distribution = pm.Gamma
    roles = dict(mu=POSITIVE_MEAN, sigma=SPREAD)

    def __init__(self, *, mu: Given = None, sigma: Given = None, shared: Names = ()) -> None:
        super().__init__(mu=mu, sigma=sigma, shared=shared)

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        """As a plain sum of terms in y and log(y), which `likelihood.statistics` can take apart."""
        rate = parameters["mu"] / parameters["sigma"] ** 2
        alpha = parameters["mu"] * rate
        return (alpha * pt.log(rate) - pt.gammaln(alpha)) + (alpha - 1) * pt.log(y) - rate * y

    def log_tails(self, y: Tensor, **parameters: Tensor) -> tuple[Tensor, Tensor]:
        mu, variance = parameters["mu"], parameters["sigma"] ** 2
        return log_gamma_tails(mu**2 / variance, y * mu / variance)


class Weibull(_Positive):
    """The Weibull distribution, for a column of positive values.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    beta : formula, number, list or dict, optional
        The scale.
    alpha : formula, number, list or dict, optional
        The shape.
    shared : list of str, optional
        Parameters that have one value in all states.
    """

    distribution = pm.Weibull
    roles = dict(
        beta=POSITIVE_MEAN,
        alpha=shape(1.5, 1.25, lambda s: np.minimum(s.mean / s.sd, 20), lambda s: 1 / s.logs.resolution),
    )

    def __init__(self, *, beta: Given = None, alpha: Given = None, shared: Names = ()) -> None:
        super().__init__(beta=beta, alpha=alpha, shared=shared)

    def log_tails(self, y: Tensor, **parameters: Tensor) -> tuple[Tensor, Tensor]:
        return _hazard_tails(parameters["alpha"] * pt.log(y / parameters["beta"]))


class Exponential(_Positive):
    """The exponential distribution, for a column of positive values such as waiting times.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    scale : formula, number, list or dict, optional
        The mean.
    shared : list of str, optional
        Parameters that have one value in all states.
    """

    distribution = pm.Exponential
    roles = dict(scale=POSITIVE_MEAN)

    def __init__(self, *, scale: Given = None, shared: Names = ()) -> None:
        super().__init__(scale=scale, shared=shared)

    def log_tails(self, y: Tensor, **parameters: Tensor) -> tuple[Tensor, Tensor]:
        return _hazard_tails(pt.log(y / parameters["scale"]))


class Beta(Emission):
    """The beta distribution, for a column of proportions strictly between 0 and 1.

    If some are exactly 0 or 1, wrap it in `ZeroOneInflated`.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    mu : formula, number, list or dict, optional
        The mean.
    nu : formula, number, list or dict, optional
        The precision: the variance is mu (1 - mu) / (1 + nu).
    shared : list of str, optional
        Parameters that have one value in all states.
    """

    distribution, support = pm.Beta, PROPORTIONS
    roles = dict(
        mu=PROBABILITY, nu=shape(10, 2, lambda s: s.mean * (1 - s.mean) / s.sd**2, lambda s: (2 * s.resolution) ** -2)
    )

    def __init__(self, *, mu: Given = None, nu: Given = None, shared: Names = ()) -> None:
        super().__init__(mu=mu, nu=nu, shared=shared)

    def log_tails(self, y: Tensor, **parameters: Tensor) -> tuple[Tensor, Tensor]:
        mu, nu = parameters["mu"], parameters["nu"]
        return log_beta_tails(mu * nu, (1 - mu) * nu, y, 1 - y)


class _Count(Emission):
    support = COUNTS

    def features(self, y: Floats) -> Floats:
        return np.sqrt(y)[:, None]


class Poisson(_Count):
    """The Poisson distribution, for a column of counts.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    mu : formula, number, list or dict, optional
        The mean, which is also the variance.
    shared : list of str, optional
        Parameters that have one value in all states.
    """

    distribution = pm.Poisson
    roles = dict(mu=COUNT_MEAN)

    def __init__(self, *, mu: Given = None, shared: Names = ()) -> None:
        super().__init__(mu=mu, shared=shared)

    def log_tails(self, y: Tensor, **parameters: Tensor) -> tuple[Tensor, Tensor]:
        above, below = log_gamma_tails(y + 1, parameters["mu"])
        return below, above


class NegativeBinomial(_Count):
    """The negative binomial distribution, for a column of counts that vary more than Poisson counts do.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    mu : formula, number, list or dict, optional
        The mean.
    alpha : formula, number, list or dict, optional
        The shape: the variance is mu + mu^2 / alpha.
    shared : list of str, optional
        Parameters that have one value in all states.
    """

    distribution = pm.NegativeBinomial
    roles = dict(
        mu=COUNT_MEAN,
        alpha=shape(3, 2, lambda s: np.clip(s.mean**2 / np.maximum(s.sd**2 - s.mean, 1e-9), 0.05, 30)),
    )

    def __init__(self, *, mu: Given = None, alpha: Given = None, shared: Names = ()) -> None:
        super().__init__(mu=mu, alpha=alpha, shared=shared)

    def features(self, y: Floats) -> Floats:
        return np.log1p(y)[:, None]

    def log_tails(self, y: Tensor, **parameters: Tensor) -> tuple[Tensor, Tensor]:
        mu, alpha = parameters["mu"], parameters["alpha"]
        return log_beta_tails(alpha, y + 1, alpha / (mu + alpha), mu / (mu + alpha))


class Bernoulli(Emission):
    """The Bernoulli distribution, for a column of zeros and ones, or of booleans.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    p : formula, number, list or dict, optional
        The probability of a one.
    shared : list of str, optional
        Parameters that have one value in all states.
    """

    distribution, support, takes_zeros = pm.Bernoulli, BITS, False
    roles = dict(p=PROBABILITY)

    def __init__(self, *, p: Given = None, shared: Names = ()) -> None:
        super().__init__(p=p, shared=shared)

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        return pt.log(pt.where(y, parameters["p"], 1 - parameters["p"]))


TRIALS = Rule(
    "a whole number, or the name of a column", lambda n: n >= 0 and n % 1 == 0 if is_number(n) else COLUMN.holds(n)
)


class Trials(Emission):
    """A count of the successes in `n` trials, where `n` is a number or a column."""

    support, extra_names = COUNTS, ("n",)

    def __init__(self, n: int | Hashable, **settings: Any) -> None:
        super().__init__(**settings)
        TRIALS.check("n", n)
        self.n = n

    def arguments(self) -> dict[str, Any]:
        return {"n": self.n} | super().arguments()

    @property
    def extra_columns(self) -> list[Hashable]:
        return [] if is_number(self.n) else [self.n]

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

    def log_tails(self, y: Tensor, **parameters: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError(f"{type(self).__name__} has limits of its own, 0 and n.")


class Binomial(Trials):
    """The binomial distribution, for a column that counts the successes in a known number of trials.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    n : int or column name
        The number of trials, or the column that holds it. It is never estimated.
    p : formula, number, list or dict, optional
        The probability that a trial succeeds.
    shared : list of str, optional
        Parameters that have one value in all states.
    """

    distribution = pm.Binomial
    roles = dict(p=PROBABILITY)

    def __init__(self, n: int | Hashable, *, p: Given = None, shared: Names = ()) -> None:
        super().__init__(n, p=p, shared=shared)

    def draw(self, **parameters: Tensor) -> Tensor:
        return self.dist(n=parameters["n"].astype("int64"), p=parameters["p"])
