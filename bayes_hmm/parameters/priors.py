"""Priors as plain numbers, so that they can enter a graph as data, be printed and be saved."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import Variable, ancestors

from bayes_hmm._backend.compiled import evaluate
from bayes_hmm._backend.lowering import Tensor, in_double
from bayes_hmm._backend.pymc_internals import RandomVariable, RNGConsumerOp, change_dist_size, support
from bayes_hmm.arguments import PARAMETER, Rule, array_of, dict_of, is_list, is_number, one_of
from bayes_hmm.arrays import Floats

# The name of PyMC's op, its family, and what PyMC calls each of the op's inputs; "/" marks a reciprocal.
_FAMILIES = {
    "normal": ("Normal", "mu sigma"),
    "lognormal": ("LogNormal", "mu sigma"),
    "halfnormal": ("HalfNormal", "_ sigma"),
    "truncated_normal": ("Normal", "mu sigma _ _"),
    "t": ("StudentT", "nu mu sigma"),
    "halfstudentt": ("HalfStudentT", "nu sigma"),
    "cauchy": ("Cauchy", "alpha beta"),
    "halfcauchy": ("HalfCauchy", "beta"),
    "laplace": ("Laplace", "mu b"),
    "gamma": ("Gamma", "alpha /beta"),
    "invgamma": ("InverseGamma", "alpha beta"),
    "exponential": ("Exponential", "scale"),
    "weibull": ("Weibull", "alpha beta"),
    "beta": ("Beta", "alpha beta"),
    "uniform": ("Uniform", "lower upper"),
    "vonmises": ("VonMises", "mu kappa"),
    "dirichlet": ("Dirichlet", "a"),
    "lkjcorr": ("LKJ", "_ eta"),
}

FAMILIES = {"Sticky", "Sparse", *(family for family, _ in _FAMILIES.values())}
_NUMERIC = Rule(
    "a number, or one for each state",
    lambda value: is_number(value) or is_list(value) or isinstance(value, Mapping) or hasattr(value, "shape"),
)
_CONCENTRATION = Rule("a number from 0.05 to 1", lambda value: is_number(value) and 0.05 <= value <= 1)
"""Below that, the chance of a move can be too small for a float."""


@dataclass(frozen=True, eq=False)
class Prior:
    """A prior as plain numbers, which can be cut to a range, printed and saved.

    A model's `priors=` takes these as well as a PyMC `.dist()`, and `Fit.priors` returns them.

    Parameters
    ----------
    family : str
        The name of a PyMC distribution: "Normal", "LogNormal", "HalfNormal", "StudentT", "HalfStudentT", "Cauchy",
        "HalfCauchy", "Laplace", "Gamma", "InverseGamma", "Exponential", "Weibull", "Beta", "Uniform", "VonMises",
        "Dirichlet" or "LKJ". "Sticky" is for a transition matrix: the chance to leave a state is Beta(leave, stay), and
        the destination is Dirichlet(to). "Sparse" is for `transition`, `jump` or `generator`: it expects that many
        moves never happen, so a state that the data do not need stays empty. Its one number, `concentration`, is 0.1
        by default, and may be from 0.05 to 1.
    numbers : dict, optional
        The parameters of the family by name. Each is a number, or has an entry for each state.
    lower, upper : number, or one for each state, optional
        The prior is cut to this range. By default it is not cut.
    basis : square matrix, optional
        With a basis, the prior describes coordinates c, and the parameter is c @ basis.
    custom : PyMC .dist(), optional
        A distribution that is not among the families above, kept whole. `Prior.of` sets it.

    Examples
    --------
    >>> import bayes_hmm as bh
    >>> bh.Prior("HalfNormal", {"sigma": 2}, lower=0.1)
    HalfNormal(sigma=2) above 0.1
    """

    family: str
    numbers: Mapping[str, Any] = field(default_factory=dict)
    lower: Any = -np.inf
    upper: Any = np.inf
    basis: Floats | None = None
    custom: Tensor | None = None

    def __post_init__(self) -> None:
        if self.custom is None:
            one_of(*sorted(FAMILIES)).check("family", self.family)
        else:
            Rule("a PyMC .dist()", lambda dist: isinstance(dist, Variable)).check("custom", self.custom)
        dict_of("a dict such as {'mu': 0, 'sigma': 1}", PARAMETER.holds, _NUMERIC.holds).check("numbers", self.numbers)
        _NUMERIC.check("lower", self.lower)
        _NUMERIC.check("upper", self.upper)
        if self.basis is not None:
            array_of("a square matrix").check("basis", self.basis)
        if self.family == "Sparse":
            plain = self.basis is None and np.isinf(self.lower).all() and np.isinf(self.upper).all()
            if not plain or set(self.numbers) - {"concentration"}:
                raise ValueError("A Sparse prior takes one number, concentration, and neither a range nor a basis.")
            object.__setattr__(self, "numbers", {"concentration": 0.1, **self.numbers})
            _CONCENTRATION.check("concentration", self.numbers["concentration"])

    @classmethod
    @in_double
    def of(cls, given: Any) -> Prior:
        """Read a PyMC distribution as a prior.

        Parameters
        ----------
        given : PyMC .dist() or Prior
            A distribution whose own parameters are numbers.

        Returns
        -------
        Prior
            The same distribution.
        """
        if isinstance(given, Prior):
            return given
        node = getattr(given, "owner", None)
        if node is None or not isinstance(node.op, RNGConsumerOp) or given.name is not None:
            raise TypeError(f"A prior must be a PyMC .dist(), such as pm.Normal.dist(0, 1), not {given!r}.")
        listed = node.op.name in _FAMILIES
        parameters = node.op.dist_params(node) if listed or isinstance(node.op, RandomVariable) else []
        if any(v.owner is not None and isinstance(v.owner.op, RNGConsumerOp) for v in ancestors(parameters)):
            raise TypeError("A prior's own parameters must be numbers. For hyperpriors, write the PyMC model.")
        lower, upper = support(given)
        if not listed:
            return cls(type(node.op).__name__.removesuffix("RV"), {}, lower, upper, custom=given)
        family, names = _FAMILIES[node.op.name]
        numbers = {
            name.lstrip("/"): evaluate(parameter).astype(float) ** (-1 if name[0] == "/" else 1)
            for name, parameter in zip(names.split(), parameters, strict=True)
            if name != "_"
        }
        return cls(family, {name: v.flat[0] if v.size == 1 else v for name, v in numbers.items()}, lower, upper)

    @property
    def family_support(self) -> tuple[Any, Any]:
        """The lower and upper ends of the family's range, before any cut."""
        if self.custom is not None or self.family == "Uniform":
            return self.lower, self.upper
        if self.family in ("Normal", "StudentT", "Cauchy", "Laplace", "VonMises"):
            return -np.inf, np.inf
        return 0.0, 1.0 if self.family == "Beta" else np.inf

    @property
    def location(self) -> Any:
        """The middle of a default prior on the whole line."""
        return self.numbers["alpha"] if self.family == "Cauchy" else self.numbers.get("mu", 0.0)

    def dist(self, numbers: Mapping[str, Tensor], shape: tuple[int, ...]) -> Tensor:
        """Make the family's PyMC distribution, before any cut.

        Parameters
        ----------
        numbers : dict
            The family's parameters by name, as numbers or tensors. A `custom` prior keeps its own.
        shape : tuple of int
            The shape of the variable.

        Returns
        -------
        tensor
            A PyMC `.dist()`.
        """
        if self.custom is not None:
            return change_dist_size(self.custom, shape)
        return getattr(pm, self.family).dist(**numbers, shape=shape)

    def __repr__(self) -> str:
        def brief(value: Any) -> str:
            formatter: Any = {"all": lambda x: f"{x:.4g}"}
            return np.array2string(np.squeeze(value), separator=", ", formatter=formatter).replace("\n", "")

        text = f"{self.family}({', '.join(f'{name}={brief(value)}' for name, value in self.numbers.items())})"
        if np.any(np.isfinite(self.lower) & (np.asarray(self.lower) != 0)) and self.family != "Uniform":
            text += f" above {brief(self.lower)}"
        if np.any(np.isfinite(self.upper)) and self.family not in ("Uniform", "Beta"):
            text += f" below {brief(self.upper)}"
        return text if self.basis is None else f"{text} on standardised terms"
