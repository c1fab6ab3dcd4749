"""The prior of a model, through its PyMC form: draws from it, and its density."""

from itertools import product

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import graph_replace

from bayes_hmm._backend.compiled import interpreted, sampler
from bayes_hmm._backend.lowering import in_double
from bayes_hmm.arrays import CHAIN, DRAW, Floats
from bayes_hmm.inference.target import Target
from bayes_hmm.results.draws import Draws


def draw_prior(target: Target, n: int, rng: np.random.Generator) -> dict[str, Floats]:
    """Parameters (1, n, ...)."""
    model = target.bound.build(target.observed)
    draw = sampler([], [model[name] for name in target.bound.variables])
    columns = zip(*(draw(rng) for _ in range(n)), strict=True)
    values = {name: np.array(own, dtype=float) for name, own in zip(target.bound.variables, columns, strict=True)}
    for layer, number in product((layer for layer in target.bound.layers if layer.sets), range(n)):
        one = {name: own[number] for name, own in values.items()}
        for name, z in layer.arrays(layer.root(one) @ layer.matrix(one)).items():
            values[name][number] = z
    return {name: own[None] for name, own in values.items()}


@in_double
def log_prior(target: Target, draws: Draws) -> xr.Dataset:
    """Each parameter's log prior (chain, draw), up to a constant. The weights of splines and groups have none."""
    model: pm.Model = target.bound.build(target.observed)
    terms = model.logp(model.free_RVs, jacobian=False, sum=False)
    top = [i for i, p in enumerate(target.bound.free) if not (p.penalised and p.name.endswith("_z"))]
    inputs = [value.type() for value in model.value_vars]
    outputs = graph_replace(
        [terms[i].sum() for i in top], dict(zip(model.value_vars, inputs, strict=True)), strict=False
    )
    function, free = interpreted(inputs, outputs), target.bound.free
    points = [p.unconstrain(draws.values[p.name]).reshape(len(draws), *p.sampled_shape) for p in free]
    values = np.array([function(*point) for point in zip(*points, strict=True)]).reshape(*draws.shape, -1)
    return xr.Dataset({free[i].label: ((CHAIN, DRAW), values[..., at]) for at, i in enumerate(top)}, draws.coords)
