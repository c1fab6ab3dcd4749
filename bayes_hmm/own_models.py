"""`from_pymc`: a `Fit` from the draws of one's own PyMC model."""

import contextlib
import warnings
from collections.abc import Sequence
from functools import cached_property
from math import lgamma
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bayes_hmm._backend.compiled import evaluate, on_many
from bayes_hmm.arguments import PACKAGE, PARAMETER, Rule, checked, instance, is_label, list_of
from bayes_hmm.arrays import CHAIN, DRAW, STATE, STATE_DIMS, Floats
from bayes_hmm.binding.pymc_graph import ChainGraph
from bayes_hmm.binding.pymc_model import BoundPymcModel
from bayes_hmm.checks.diagnosis import Diagnosis, Finding
from bayes_hmm.checks.endogenous import lags_and_obstacles
from bayes_hmm.errors import FitWarning
from bayes_hmm.fit import Fit
from bayes_hmm.inference.constraint import constrained, is_ordered
from bayes_hmm.inference.evidence.integrands import Integrand
from bayes_hmm.inference.evidence.pymc_posterior import PymcPosterior, require_normalised
from bayes_hmm.inference.labelled_draws import canonical_order, order_rule, posterior_dataset, relabelling_group
from bayes_hmm.inference.pymc_symmetry import find_axes_and_symmetry, permuted
from bayes_hmm.likelihood.distributions import HiddenChainRV
from bayes_hmm.parameters.labelled import owned
from bayes_hmm.relabel import Symmetry, compose, permute
from bayes_hmm.results.draws import Draw, Draws
from bayes_hmm.results.labelling import stephens_permutations

_FEWEST_DRAWS = 40  # a chain, to tell modes from chance


class PymcFit(Fit):
    """A `Fit` of one's own model."""

    _bound: BoundPymcModel
    _how_to_constrain = "give that variable an ordered transform in your model"

    def _order_keys(self, name: str) -> dict[str, Floats]:
        shape = (*self._all_draws.shape, len(self.states))
        own = {str(key): draws.values for key, draws in self.posterior.items() if draws.shape == shape}
        keys = {key: own[key].reshape(-1, shape[-1]) for key in own if key in self.model.named_vars}
        if not self._was_chosen(name):
            keys[name] = _levels(self._all_draws, self._bound)
        return keys

    def _was_chosen(self, order_by: str) -> bool:
        return self._bound.options["order_by"] is not None

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        unmoved = Finding(
            "labels_as_sampled",
            "No permutation of the states was found to keep the posterior unchanged, so labels were left as sampled.",
            "That is right if priors, constraints or structure tell the states apart. If they are alike, give "
            "each variable that differs by state a whole axis for it, and the same prior in every state.",
            problem=False,
        )
        trivial = self.symmetry.is_trivial and len(self.states) > 1
        return Diagnosis((*super()._diagnosis.findings, *[unmoved] * trivial))

    def _integrand(self, rng: np.random.Generator) -> tuple[Integrand, Floats, Symmetry]:
        require_normalised(self.model, self._bound)
        k = len(self.states)
        axes, symmetry = find_axes_and_symmetry(self.model, self.posterior, np.ones((k, k), dtype=bool), priors=False)
        posterior = PymcPosterior(self.model, self._bound, self._data(), self.posterior, axes)
        named = any(STATE in self.posterior[rv.name].dims for rv in self.model.free_RVs)
        if k > 1 and symmetry.is_trivial and not named and not posterior.log_constant:
            warnings.warn(
                "No variable of this model was found to have an axis of states, so the marginal likelihood counts only "
                "the labelling that was sampled. If the states could swap their parameters, it is too low, by up to "
                f"{lgamma(k + 1):.1f}. Then give each variable that differs by state the dimension 'state'.",
                FitWarning,
                skip_file_prefixes=PACKAGE,
            )
        return Integrand(posterior), posterior.x, symmetry

    def loo(self, by: Any = "row", *, draws: int | None = None) -> Any:
        if by == "row" and self._bound.endogenous:
            raise ValueError(
                f"{self._bound.endogenous[0]!r} is made from the observations, so a row that is left out would still "
                "inform the rows after it. Use loo(by='sequence'), or log_likelihood() of later data."
            )
        return super().loo(by, draws=draws)


@checked(
    model=instance("a pm.Model", pm.Model),
    idata=Rule(
        "the DataTree of pm.sample", lambda tree: isinstance(tree, xr.DataTree) and "posterior" in tree.children
    ),
    var_name=instance("the name of an observed variable", str),
    states=list_of("a list of names", is_label),
    order_by=PARAMETER,
    exogenous=list_of("a list of names of pm.Data", PARAMETER.holds, least=0),
)
def from_pymc(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    var_name: str | None = None,
    states: Sequence[Any] | None = None,
    order_by: str | None = None,
    exogenous: Sequence[str] = (),
) -> Fit:
    """Turn the draws of your own PyMC model into a `Fit`, to decode states, forecast and check the model.

    The model must observe a `HiddenMarkov`, `HiddenSemiMarkov` or `ContinuousHiddenMarkov`, or come from a model's
    `build`. The draws are relabelled, so that each state means the same in all of them.

    Parameters
    ----------
    model : pymc.Model
        The model, holding the data that it was sampled with.
    idata : xarray.DataTree
        The result of `pm.sample`. It is not changed.
    var_name : str, optional
        The observed variable, if the model has several hidden chains.
    states : list of names, optional
        By default the model's `state` coordinate, or 0, 1, ...
    order_by : str, optional
        A variable with one number for each state, which puts them in order. A leading "-" makes the order falling. By
        default states rise with the first observed column.
    exogenous : list of str, optional
        Names of `pm.Data`. Use it if one of them is wrongly taken to be computed from the observations.

    Returns
    -------
    Fit
        The relabelled posterior.

    Raises
    ------
    ValueError
        If the chains still lie in different modes after relabelling, or the draws are not of this model and data.

    Warns
    -----
    FitWarning
        If the diagnosis finds another problem.

    Notes
    -----
    Only permutations that leave the model's log posterior unchanged are used, and deterministics are computed again
    afterwards. Axes named `state`, `from_state` or `to_state` are states. So is any other axis of that length, if
    permuting it passes the same test.

    Examples
    --------
    >>> import pymc as pm
    >>> import bayes_hmm as bh
    >>> counts = bh.datasets.earthquakes()["count"]
    >>> with pm.Model(coords={"state": ["calm", "active"]}) as model:
    ...     mu = pm.Gamma("mu", mu=20, sigma=10, dims="state")
    ...     y = bh.HiddenMarkov("y", [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], pm.Poisson.dist(mu), observed=counts)
    ...     idata = pm.sample(chains=2, random_seed=1, quiet=True)
    >>> fit = bh.from_pymc(model, idata)
    >>> fit.smooth().idxmax("state").values[[0, 10]].tolist()  # the likeliest states in 1900 and 1910
    ['calm', 'active']
    """
    posterior = idata["posterior"].to_dataset().transpose(CHAIN, DRAW, ...)
    if lacking := [rv.name for rv in model.free_RVs if rv.name not in posterior]:
        raise ValueError(
            f"The posterior lacks {lacking}, so it does not come from this model, or var_names left them out."
        )
    _require_same_data(model, idata)
    kept = {"sample_stats": idata["sample_stats"].to_dataset() if "sample_stats" in idata.children else xr.Dataset()}
    if hasattr(model, "built_from"):
        options = {"var_name": var_name, "states": states, "exogenous": list(exogenous) or None}
        if given := [name for name, value in options.items() if value is not None]:
            raise ValueError(f"{given[0]} is for a model written in PyMC. One from build() has its own: leave it out.")
        fit = _from_built(model, posterior, kept, order_by)
    else:
        fit = _from_own(model, posterior, kept, var_name, owned(states), order_by, exogenous)
    _require_one_mode(fit)
    if not fit.diagnose().ok:
        warnings.warn(f"\n{fit.diagnose()!r}", FitWarning, skip_file_prefixes=PACKAGE)
    return fit


def _require_same_data(model: pm.Model, idata: xr.DataTree) -> None:
    held = {data.name: data for data in model.data_vars} | {
        rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs
    }
    for group in {"observed_data", "constant_data"} & set(idata.children):
        for name, sampled in idata[group].data_vars.items():
            if name in held and not np.array_equal(np.ravel(evaluate(held[name])), np.ravel(sampled), equal_nan=True):
                raise ValueError(
                    f"The model's {name!r} is not the one that it was sampled with. Set the data back, and pass new "
                    "data to the fit's methods instead."
                )


def _require_one_mode(fit: Fit) -> None:
    """Refuse chains whose central 90% intervals of some parameter do not all overlap."""
    posterior = fit.posterior
    for name, draws in posterior.items() if posterior.sizes[DRAW] >= _FEWEST_DRAWS else ():
        by_chain = draws.values.reshape(*draws.shape[:2], -1).astype(float)
        low, high = np.quantile(by_chain, [0.05, 0.95], axis=1, method="nearest")
        apart = (low.max(axis=0) > high.min(axis=0)) & ~np.isclose(low.max(axis=0), high.min(axis=0), atol=0)
        if apart.any():
            heights = fit.log_likelihood(draws=50 * len(low)).sum("sequence").mean(DRAW).to_series().round(1)
            labels = "with labels left as sampled" if fit.symmetry.is_trivial else "after relabelling"
            raise ValueError(
                f"The chains lie in different modes: {labels}, they do not overlap in {name!r}. Pooling would weight "
                f"modes by their number of chains, not by their mass. By chain, the mean log-likelihood is "
                f"{heights.to_dict()}. Sample again with initvals at the best, or pass idata.sel(chain=[...])."
            )


def _from_own(
    model: pm.Model,
    posterior: xr.Dataset,
    kept: dict[str, xr.Dataset],
    var_name: str | None,
    states: Sequence[Any] | None,
    order_by: str | None,
    exogenous: Sequence[str],
) -> Fit:
    chains = [rv for rv in model.observed_RVs if isinstance(rv.owner.op, HiddenChainRV) and var_name in (None, rv.name)]
    if len(chains) != 1:
        raise ValueError(
            f"Expected one observed HiddenMarkov, HiddenSemiMarkov or ContinuousHiddenMarkov, but found {chains}. "
            "Choose among several with var_name=."
        )
    first = {rv: posterior[rv.name].values[0, 0] for rv in model.free_RVs}
    moves = chains[0].owner.op.split(chains[0].owner.inputs)[0].moves
    [matrices] = on_many(model.free_RVs, [moves], n_leading=0)(*first.values())
    names = model.coords.get(STATE) if states is None else states
    labels = pd.RangeIndex(matrices.shape[-1]) if names is None else pd.Index(list(names))
    if len(labels) != matrices.shape[-1] or not labels.is_unique:
        raise ValueError(f"The chain has {matrices.shape[-1]} states, but their names are {labels.tolist()}.")
    if set(labels) == set(own := list(model.coords.get(STATE) or ())) and labels.tolist() != own:
        raise ValueError(f"states lists the model's own states {own} in another order. Leave it out.")
    graph = ChainGraph(model, chains[0], len(labels))
    if unknown := [name for name in exogenous if name not in graph.covariates]:
        raise ValueError(f"exogenous names {unknown[0]!r}, but the chain's data are {graph.covariates}.")
    bound = BoundPymcModel(graph, chains[0], labels, *lags_and_obstacles(graph, exogenous))
    draws, observed = Draws.of(bound, posterior), bound.fitted

    axes, symmetry = find_axes_and_symmetry(model, posterior, (matrices != 0).any(axis=0))
    bound.state_dims = tuple({STATE, *(str(posterior[name].dims[axis]) for name in axes for axis in axes[name])})
    bound.options = {"var_name": var_name, "states": states, "order_by": order_by, "exogenous": list(exogenous)}
    permutations = stephens_permutations(draws, observed, symmetry)
    free = {rv.name: posterior[rv.name].values for rv in model.free_RVs}
    aligned = _with_values(model, posterior, permuted(free, permutations, axes))
    key, falling = (order_by or str(bound.emitted[0])).removeprefix("-"), (order_by or "").startswith("-")
    if order_by is None:
        keys = np.median(_levels(Draws.of(bound, aligned), bound), axis=0)
    elif key in aligned and aligned[key].shape[2:] == (len(labels),):
        keys = aligned[key].median((CHAIN, DRAW)).values
    else:
        raise ValueError(f"order_by must name a variable with one number for each state, not {order_by!r}.")
    permutations = compose(permutations, symmetry.ordering(-keys if falling else keys))
    result = _with_values(model, posterior, permuted(free, permutations, axes))
    result = result.assign_coords({dim: labels.tolist() for dim in STATE_DIMS if dim in (STATE, *result.dims)})
    with contextlib.suppress(ValueError):  # dynamics that vary have no single dwell time
        mean = bound.held_constant(Draws.of(bound, result).values, None).dwell.mean
        result = result.assign({"dwell_mean": result.get("dwell_mean", ((CHAIN, DRAW, STATE), mean))})
    rule = "as the model defines them" if symmetry.is_trivial else order_rule(order_by or key)
    groups = {"posterior": result, "relabelling": relabelling_group(permutations, result, symmetry, rule)} | kept
    groups["raw_posterior"] = posterior
    return PymcFit(model, bound, observed, groups, "posterior")


def _with_values(model: pm.Model, posterior: xr.Dataset, free: dict[str, Floats]) -> xr.Dataset:
    """The posterior with other values of the free variables, and the deterministics that follow from them."""
    derived = [variable for variable in model.deterministics if variable.name in posterior]
    values = on_many(model.free_RVs, derived, n_leading=2)(*free.values()) if derived else []
    arrays = free | {variable.name: value for variable, value in zip(derived, values, strict=True)}
    return xr.Dataset(
        {
            name: posterior[name].copy(data=np.broadcast_to(v, posterior[name].shape).copy())
            for name, v in arrays.items()
        }
    )


def _levels(draws: Draws, bound: BoundPymcModel) -> Floats:
    """The average of the first observed column in each state, as (some draws, states)."""
    y = bound.fitted.values[bound.emitted[0]]
    seen = ~np.isnan(y)

    def level(draw: Draw) -> Floats:
        weights = draw.hidden.smooth(draw.log_emission)[seen]
        return y[seen] @ weights / (weights.sum(axis=0) + 1e-300)  # type: ignore[no-any-return]

    return np.array(list(draws.thin(100).map(level, bound.fitted, "Ordering")))


def _from_built(model: pm.Model, posterior: xr.Dataset, kept: dict[str, xr.Dataset], order_by: str | None) -> Fit:
    """Draws of `Model.build`, whose parameters and symmetries are known."""
    description, target = model.built_from
    if any(
        not np.array_equal(model[name].get_value(), v, equal_nan=True)
        for name, v in target.bound.inputs(target.observed).items()
    ):
        raise ValueError("The data of this model were changed after build(). Build it again from the new data.")
    if order_by not in (None, description.order_by) and is_ordered(description):
        raise ValueError("order_by cannot change the order of a model with ordered=True. Leave it out.")
    draws = Draws.of(target.bound, posterior)
    symmetry = target.symmetry(target.unconstrain(draws[0]))
    permutations = stephens_permutations(draws, target.observed, symmetry)
    result = posterior_dataset(target.bound, target.permuted(draws.values, permutations))
    order, rule = canonical_order(target.bound, result, symmetry, order_by or description.order_by)
    relabelling = relabelling_group(compose(permutations, order), result, symmetry, rule)
    groups = constrained(description, target.bound, {"posterior": permute(result, order), "relabelling": relabelling})
    groups |= kept
    return description.fit_class(description, target.bound, target.observed, groups, "posterior")  # type: ignore[no-any-return]
