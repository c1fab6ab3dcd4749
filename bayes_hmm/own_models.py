"""`from_pymc`: a `Fit` from the draws of one's own PyMC model."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph import vectorize_graph

from bayes_hmm.analysis.draws import Draws
from bayes_hmm.analysis.labelling import stephens_permutations
from bayes_hmm.arrays import CHAIN, DRAW, STATE, Floats
from bayes_hmm.components.pymc_process import PymcProcess
from bayes_hmm.fit import Fit
from bayes_hmm.inference.pymc_symmetry import find_axes_and_symmetry, permuted
from bayes_hmm.inference.results import canonical_order, posterior_dataset, relabelling_group
from bayes_hmm.likelihood.distributions import HiddenChainRV
from bayes_hmm.likelihood.functions import interpreted
from bayes_hmm.relabel import compose, permute


def from_pymc(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    var_name: str | None = None,
    states: Sequence[Any] | None = None,
    order_by: str | None = None,
) -> Fit:
    """Relabel the draws of a model that has a hidden-chain distribution, and give them every method of `Fit`.

    Only permutations that leave the model's log posterior unchanged are used, and deterministics are computed
    again afterwards. Axes named `state`, `from_state` or `to_state` are states; so is any other axis of that
    length, if permuting it passes the same test. `idata` is not changed.

    Parameters
    ----------
    var_name : str
        The observed variable, if the model has several hidden chains.
    states : names
        By default the model's `state` coordinate, or 0, 1, ...
    order_by : str
        A variable with one number for each state. By default states rise with the first observed column.
    """
    posterior = idata["posterior"].to_dataset().transpose(CHAIN, DRAW, ...)
    if lacking := [rv.name for rv in model.free_RVs if rv.name not in posterior]:
        raise ValueError(
            f"The posterior lacks {lacking}, so it does not come from this model, or var_names left them out."
        )
    kept = (
        {"sample_stats": idata["sample_stats"].to_dataset()}
        if "sample_stats" in idata.children
        else {"sample_stats": xr.Dataset()}
    )
    if hasattr(model, "built_from"):
        return _from_built(model, posterior, kept, order_by)

    chains = [rv for rv in model.observed_RVs if isinstance(rv.owner.op, HiddenChainRV) and var_name in (None, rv.name)]
    if len(chains) != 1:
        raise ValueError(
            f"Expected one observed HiddenMarkov, HiddenSemiMarkov or ContinuousHiddenMarkov, but found {chains}. "
            "Choose among several with var_name=."
        )
    first = {rv: posterior[rv.name].values[0, 0] for rv in model.free_RVs}
    [matrices] = interpreted(*_on_inputs(model, [chains[0].owner.inputs[2]], 0))(*first.values())
    names = model.coords.get(STATE) if states is None else states
    labels = pd.RangeIndex(matrices.shape[-1]) if names is None else pd.Index(list(names))
    if len(labels) != matrices.shape[-1]:
        raise ValueError(f"The chain has {matrices.shape[-1]} states, but their names are {labels.tolist()}.")
    process = PymcProcess(model, chains[0], labels)
    draws, observed = Draws.of(process, posterior), process.fitted

    axes, symmetry = find_axes_and_symmetry(model, posterior, (matrices != 0).any(axis=0))
    process.state_dims = tuple({STATE, *(str(posterior[name].dims[axis]) for name in axes for axis in axes[name])})
    process.options = {"var_name": var_name, "states": states, "order_by": order_by}
    permutations = stephens_permutations(draws, observed, symmetry)
    free = {rv.name: posterior[rv.name].values for rv in model.free_RVs}
    aligned = _with_values(model, posterior, permuted(free, permutations, axes))
    if order_by is not None and (order_by not in aligned or aligned[order_by].shape[2:] != (len(labels),)):
        raise ValueError(f"order_by must name a variable with one number for each state, not {order_by!r}.")
    keys = (
        _levels(Draws.of(process, aligned), process)
        if order_by is None
        else aligned[order_by].median((CHAIN, DRAW)).values
    )
    permutations = compose(permutations, symmetry.ordering(keys))
    result = _with_values(model, posterior, permuted(free, permutations, axes))
    result = result.assign_coords({STATE: labels.tolist()})
    with contextlib.suppress(ValueError):  # dynamics that vary have no single dwell time
        mean = process.kinetics(Draws.of(process, result).values, None).dwell.mean
        result = result.assign({"dwell_mean": result.get("dwell_mean", ((CHAIN, DRAW, STATE), mean))})
    rule = "as the model defines them" if symmetry.is_trivial else f"by rising {order_by or process.emitted[0]}"
    groups = {"posterior": result, "relabelling": relabelling_group(permutations, result, symmetry, rule)} | kept
    groups["raw_posterior"] = posterior
    return Fit(model, process, observed, groups, "posterior")


def _on_inputs(model: pm.Model, outputs: list[Any], n_leading: int) -> tuple[list[Any], list[Any]]:
    """The outputs as a graph of inputs that stand for the free variables, with so many leading axes."""
    inputs = [rv.type.clone(shape=(None,) * n_leading + rv.type.shape)() for rv in model.free_RVs]
    return inputs, vectorize_graph(outputs, dict(zip(model.free_RVs, inputs, strict=True)))


def _with_values(model: pm.Model, posterior: xr.Dataset, free: dict[str, Floats]) -> xr.Dataset:
    """The posterior with other values of the free variables, and the deterministics that follow from them."""
    derived = [variable for variable in model.deterministics if variable.name in posterior]
    values = interpreted(*_on_inputs(model, derived, 2))(*free.values()) if derived else []
    arrays = free | {variable.name: value for variable, value in zip(derived, values, strict=True)}
    return xr.Dataset(
        {
            name: posterior[name].copy(data=np.broadcast_to(v, posterior[name].shape).copy())
            for name, v in arrays.items()
        }
    )


def _levels(draws: Draws, process: PymcProcess) -> Floats:
    """The average of the first observed column in each state."""
    observed = process.fitted
    y = observed.values[process.emitted[0]]
    weights = draws.thin(40).mean(lambda d: d.chain.smooth(d.log_emission), observed, "Ordering")[~np.isnan(y)]
    return y[~np.isnan(y)] @ weights / (weights.sum(axis=0) + 1e-300)  # type: ignore[no-any-return]


def _from_built(model: pm.Model, posterior: xr.Dataset, kept: dict[str, xr.Dataset], order_by: str | None) -> Fit:
    """Draws of `Model.build`, whose parameters and symmetries are known."""
    description, target = model.built_from
    if any(
        not np.array_equal(model[name].get_value(), v, equal_nan=True)
        for name, v in target.process.inputs(target.observed).items()
    ):
        raise ValueError("The data of this model were changed after build(). Build it again from the new data.")
    draws = Draws.of(target.process, posterior)
    symmetry = target.symmetry(target.unconstrain(draws[0]))
    permutations = stephens_permutations(draws, target.observed, symmetry)
    result = posterior_dataset(target.process, target.permuted(draws.values, permutations))
    order, rule = canonical_order(target.process, result, symmetry, order_by or description.order_by)
    relabelling = relabelling_group(compose(permutations, order), result, symmetry, rule)
    groups = {"posterior": permute(result, order), "relabelling": relabelling} | kept
    return description.fit_class(description, target.process, target.observed, groups, "posterior")  # type: ignore[no-any-return]
