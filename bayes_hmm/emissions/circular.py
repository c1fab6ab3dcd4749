"""The emission families of an angle in radians."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm._backend.pymc_internals import FromFunctionOp
from bayes_hmm.arrays import Floats
from bayes_hmm.data.records import Records
from bayes_hmm.emissions.base import Emission, Support
from bayes_hmm.parameters.base import REAL, UNIT
from bayes_hmm.parameters.declared import Given, Names
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.parameters.roles import Role, Sample, shape

TURN = 2 * np.pi
_TILT = 0.5
"""The direction along which states are ordered. Off the axes, it separates mirror images such as -1 and 1 too."""

ANGLES = Support(
    lambda y: np.abs(y) <= 2 * TURN,
    "an angle in radians within two turns of 0",
    "If these are degrees, convert them with np.deg2rad. If they are radians, take them modulo 2 pi.",
    0.0,
)


def _resultant(sample: Sample) -> Any:
    return sample.average(np.exp(1j * sample.y))


def _length(sample: Sample) -> Any:
    return np.clip(np.abs(_resultant(sample)), 0.02, 0.98)


def _wrapped(angles: Any, xp: Any) -> Any:
    return angles - TURN * xp.round(angles / TURN)


def _versine(y: Tensor, mu: Tensor) -> Tensor:
    """1 - cos(y - mu), with no trigonometry for each pair of a row and a state."""
    return 1 - pt.cos(y) * pt.cos(mu) - pt.sin(y) * pt.sin(mu)


DIRECTION = Role(REAL, lambda _: Prior("VonMises", {"mu": 0.0, "kappa": 1e-9}), lambda s: np.angle(_resultant(s)))


class _Circular(Emission, ABC):
    """Angles are read into the range from -pi to pi, and the cdf starts at -pi."""

    support, takes_zeros, scale = ANGLES, False, "circular"

    @abstractmethod
    def _mean_length(self, concentration: Any) -> Any:
        """The length of the mean of the angles as unit vectors."""

    @abstractmethod
    def _turns(self, offset: Tensor, concentration: Tensor) -> Tensor:
        """An integral of the density at `offset` from the mean, which rises by 1 with every turn."""

    def read(self, records: Records, column: Any) -> Floats:
        return _wrapped(super().read(records, column), np)  # type: ignore[no-any-return]

    def features(self, y: Floats) -> Floats:
        return np.column_stack([np.cos(y), np.sin(y)])

    def location(self, parameters: dict[str, Floats]) -> tuple[str, Floats]:
        """The mean of cos(angle - 0.5), which has no jump at pi."""
        if "mu" not in parameters:
            return super().location(parameters)
        lengths = [self._mean_length(value) for name, value in parameters.items() if name != "mu"]
        return "mean_cosine", np.cos(parameters["mu"] - _TILT) * np.prod(lengths, axis=0)

    def cdf(self, y: Tensor, **parameters: Tensor) -> Tensor:
        mu, [concentration] = parameters.pop("mu"), parameters.values()
        return self._turns(y - mu, concentration) - self._turns(-np.pi - mu, concentration)


class VonMises(_Circular):
    """The von Mises distribution, for a column of angles in radians, such as turning angles.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    mu : formula, number, list or dict, optional
        The mean direction.
    kappa : formula, number, list or dict, optional
        The concentration. Near 0 all directions are equally likely.
    shared : list of str, optional
        Parameters that have one value in all states.
    """

    distribution = pm.VonMises
    roles = dict(
        mu=DIRECTION,
        kappa=shape(1.5, 1.75, lambda s: (r := _length(s)) * (2 - r**2) / (1 - r**2), lambda s: s.resolution**-2),
    )

    def __init__(self, *, mu: Given = None, kappa: Given = None, shared: Names = ()) -> None:
        super().__init__(mu=mu, kappa=kappa, shared=shared)

    def _mean_length(self, concentration: Any) -> Any:
        return special.i1e(concentration) / special.i0e(concentration)

    def _turns(self, offset: Tensor, concentration: Tensor) -> Tensor:
        types = [offset.type, concentration.type]
        return FromFunctionOp(_von_mises_turns, types, [(offset + concentration).type], None)(offset, concentration)

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        kappa = parameters["kappa"]  # PyMC's own density approximates the Bessel function
        return -kappa * _versine(y, parameters["mu"]) - pt.log(TURN * pt.ive(0, kappa))


def _von_mises_turns(offset: Floats, kappa: Floats) -> Floats:
    return stats.vonmises.cdf(offset, kappa)  # type: ignore[no-any-return]


def _below_one(sample: Sample) -> Prior:
    upper = np.exp(-sample.resolution)
    return Prior("Uniform", {"lower": 0.0, "upper": upper}, 0.0, upper)


class WrappedCauchy(_Circular):
    """The wrapped Cauchy distribution, for a column of angles in radians with a sharp peak and heavy tails.

    Each parameter is estimated unless it is given. A number fixes it, and a formula such as "~ x" makes it depend on
    covariates. To fix it in some states only, give a list with None for the others, or a dict or Series by state.

    Parameters
    ----------
    mu : formula, number, list or dict, optional
        The mean direction.
    rho : formula, number, list or dict, optional
        The mean resultant length, from 0, where all directions are equally likely, towards 1.
    shared : list of str, optional
        Parameters that have one value in all states.
    """

    roles = dict(mu=DIRECTION, rho=Role(UNIT, _below_one, _length))

    def __init__(self, *, mu: Given = None, rho: Given = None, shared: Names = ()) -> None:
        super().__init__(mu=mu, rho=rho, shared=shared)

    def _mean_length(self, concentration: Any) -> Any:
        return concentration

    def _turns(self, offset: Tensor, concentration: Tensor) -> Tensor:
        half = _wrapped(offset, pt) / 2
        within = pt.arctan2((1 + concentration) * pt.sin(half), (1 - concentration) * pt.cos(half))
        return (offset - 2 * half) / TURN + within / np.pi

    def logp(self, y: Tensor, **parameters: Tensor) -> Tensor:
        rho = parameters["rho"]
        return pt.log((1 - rho**2) / TURN) - pt.log((1 - rho) ** 2 + 2 * rho * _versine(y, parameters["mu"]))

    def draw(self, **parameters: Tensor) -> Tensor:
        rho = parameters["rho"]
        return _wrapped(parameters["mu"] + 2 * pt.arctan(pm.Cauchy.dist(0, (1 - rho) / (1 + rho))), pt)
