"""The posterior of a user's own PyMC model, in its unconstrained coordinates."""

from collections.abc import Callable
from functools import cached_property
from math import lgamma, prod

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import ancestors, graph_replace

from bayes_hmm._backend.compiled import interpreted, on_many, sampler
from bayes_hmm._backend.density import Density, DensityOnData
from bayes_hmm._backend.lowering import Tensor, in_double
from bayes_hmm._backend.pymc_internals import change_dist_size, has_default_transform
from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.pymc_graph import contents
from bayes_hmm.binding.pymc_model import BoundPymcModel
from bayes_hmm.inference.pymc_symmetry import Axes, permuted

_PRIOR_DRAWS, _FEWEST_INSIDE = 200_000, 100


class PymcPosterior:
    """`x` holds the draws as points (chain, draw, size)."""

    @in_double
    def __init__(
        self, model: pm.Model, bound: BoundPymcModel, observed: Observed, draws: xr.Dataset, axes: Axes
    ) -> None:
        self._model, self._bound, self._observed, self._axes = model, bound, observed, axes
        self.is_heavy = observed.records.n_rows * len(bound.states) > 12_000
        self.log_constant, self.constant_se = _log_constant(model)
        free, values, transforms = model.free_RVs, model.value_vars, model.rvs_to_transforms
        natural = {rv: rv.type() for rv in free}
        forward = [
            transforms[rv].forward(natural[rv], *rv.owner.inputs) if transforms[rv] else natural[rv] for rv in free
        ]
        self._forward = on_many(list(natural.values()), graph_replace(forward, natural, strict=False))
        self._backward = on_many(values, model.replace_rvs_by_values(free))
        pieces = self._forward(*(np.concatenate(draws[rv.name].values) for rv in free))
        self._shapes = [piece.shape[1:] for piece in pieces]
        sizes = list(map(prod, self._shapes))
        self._places = dict(zip(free, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))
        self.x = _joined(pieces).reshape(*draws[free[0].name].shape[:2], -1)
        self.periodic = np.repeat([getattr(transforms[rv], "name", "") == "circular" for rv in free], sizes)
        roots = [rv for rv in free if _is_root(model, rv)]
        self.with_priors = {rv.name: self._places[rv] for rv in roots}
        prior = model.logp(roots)
        self._prior = interpreted(values, [prior, *pt.grad(prior, values, disconnected_inputs="ignore")])

    @cached_property
    def _density(self) -> DensityOnData:
        compiled = Density(self._model, {}, self._shapes)
        return compiled.bind(compiled.prepare({}), 1.0, None)

    def density(self) -> DensityOnData:
        return self._density

    def _pieces(self, x: Floats) -> list[Floats]:
        return [x[:, at].reshape(-1, *shape) for at, shape in zip(self._places.values(), self._shapes, strict=True)]

    def _constrain(self, x: Floats) -> dict[str, Floats]:
        return dict(zip((rv.name for rv in self._places), self._backward(*self._pieces(x)), strict=True))

    def prior(self, x: Floats) -> tuple[float, Floats]:
        """Of the variables whose priors depend on no others."""
        height, *slopes = self._prior(*(piece[0] for piece in self._pieces(x[None])))
        return float(height), np.concatenate([slope.ravel() for slope in slopes])

    @cached_property
    def _log_priors(self) -> Callable[..., list[Floats]]:
        return on_many(self._model.value_vars, [self._model.logp(self._model.free_RVs)])

    def log_priors(self, x: Floats) -> Floats:
        return self._log_priors(*self._pieces(x))[0]

    def permute(self, x: Floats, permutations: Ints) -> Floats:
        orders = permutations if permutations.ndim == 1 else permutations.reshape(-1, permutations.shape[-1])
        values = permuted(self._constrain(x.reshape(-1, x.shape[-1])), orders, self._axes)
        return _joined(self._forward(*values.values())).reshape(x.shape)

    def smooth(self, x: Floats) -> Floats:
        draw = {name: value[0] for name, value in self._constrain(x[None]).items()}
        chain, log_emission = self._bound.evaluate(draw, self._observed)
        return chain.smooth(log_emission)


def _joined(pieces: list[Floats]) -> Floats:
    return np.concatenate([piece.reshape(len(piece), -1) for piece in pieces], axis=1)


def _is_root(model: pm.Model, rv: Tensor) -> bool:
    return set(model.free_RVs).isdisjoint(ancestors(rv.owner.inputs))


def require_normalised(model: pm.Model, bound: BoundPymcModel) -> None:
    then, now = bound._graph.contents, contents(model)
    changed = [v.name for v in (*model.basic_RVs, *model.potentials) if v.name not in then]
    changed += [k for k, v in then.items() if v is not None and not np.array_equal(v, np.asarray(now[k]))]
    flat = [rv.name for rv in model.free_RVs if rv.owner.op.name in ("flat", "half_flat")]
    for names, why in (
        (changed, "was added or changed after sampling. Set the model back"),
        (flat, "has a flat prior, under which it does not exist. Use a proper prior"),
        ([v.name for v in model.potentials], "is a potential, whose constant is unknown. Write it as a distribution"),
        ([rv.name for rv in model.discrete_value_vars], "is discrete. Sum it out"),
    ):
        if names:
            raise ValueError(f"The marginal likelihood cannot be had: {names[0]!r} {why}.")


def _log_constant(model: pm.Model) -> tuple[float, float]:
    """A transform such as `ordered` cuts a prior, and PyMC does not make up for that. Also gives the error."""
    total, variance, rng = 0.0, 0.0, np.random.default_rng(0)
    for rv in (rv for rv in model.free_RVs if not has_default_transform(model, rv)):
        transform, value = model.rvs_to_transforms[rv], rv.type()
        if not _is_root(model, rv):
            raise ValueError(
                f"The marginal likelihood cannot be had: {rv.name!r} has a transform of your own, which may cut its "
                "prior, and that prior depends on other variables."
            )
        [drawn] = sampler([], [change_dist_size(rv, _PRIOR_DRAWS, expand=True)])(rng)
        parameters = interpreted([], rv.owner.op.dist_params(rv.owner))() if transform.name == "ordered" else None
        if parameters is not None and drawn.ndim == 2 and not any(map(np.ptp, parameters)) and not transform.positive:
            total += lgamma(drawn.shape[1] + 1)
            continue
        [image] = on_many([value], [transform.forward(value, *rv.owner.inputs)])(drawn)
        if (inside := np.isfinite(_joined([image])).all(axis=1).sum()) < _FEWEST_INSIDE:
            raise ValueError(
                f"The marginal likelihood cannot be had: {rv.name!r}'s transform cuts off nearly all its prior."
            )
        total, variance = total - np.log(inside / _PRIOR_DRAWS), variance + 1 / inside - 1 / _PRIOR_DRAWS
    return total, variance**0.5
