"""A `DiscreteMarkovChain` summed out by pymc-extras. Runs in the peers' environment."""

import numpy as np
import nutpie
import pymc as pm
import pymc_extras as pmx
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from benchmarks.posteriors import smallest_ess
from benchmarks.timing import Evaluation, checked_seconds, timed
from benchmarks.workloads import Workload

NAMES = ("mu", "sigma", "initial", "transition")


def gradient_seconds(workload: Workload, expected: Evaluation) -> float:
    values = workload.parameters
    with pm.Model(check_bounds=False):
        flat = [pm.Flat(name, shape=value.shape) for name, value in zip(NAMES, values, strict=True)]
        model = _marginalized(workload.y, *flat)
    inputs = [model.rvs_to_values[model[name]] for name in NAMES]
    total = model.logp()
    function = pm.compile(inputs, [total, *pt.grad(total, inputs)], trust_input=True)
    return checked_seconds(lambda: function(*values), expected)


def sample(workload: Workload, chains: int, draws: int) -> dict[str, float | list[float]]:
    """nutpie from the truth, with its default share of warm-up and with compiling left out."""
    y, states = workload.y, workload.states
    with pm.Model():
        model = _marginalized(
            y,
            pm.Normal("mu", y.mean(), 2 * y.std(), shape=states),
            pm.LogNormal("sigma", np.log(y.std() / 2), 1, shape=states),
            pm.Dirichlet("initial", np.ones(states)),
            pm.Dirichlet("transition", np.ones((states, states))),
        )
    truth = dict(zip(NAMES, workload.parameters, strict=True))
    compiled = nutpie.compile_pymc_model(model, initial_points=truth, jitter_rvs=set())
    idata, seconds = timed(
        lambda: nutpie.sample(
            compiled,
            draws=draws,
            tune=2 * draws // 5,
            chains=chains,
            cores=chains,
            seed=1,
            progress_bar=False,
        )
    )
    return {
        "ess_a_second": smallest_ess(idata.posterior[name].values for name in NAMES) / seconds,
        "mu": idata.posterior["mu"].mean(("chain", "draw")).values.tolist(),
    }


def _marginalized(
    y: np.ndarray,
    mu: TensorVariable,
    sigma: TensorVariable,
    initial: TensorVariable,
    transition: TensorVariable,
) -> pm.Model:
    """Add the chain and its observations to the open model, and sum the chain out."""
    y = y[0] if len(y) == 1 else y
    varying = transition.ndim == 3
    state = pmx.DiscreteMarkovChain(
        "state",
        P=transition[:-1] if varying else transition,
        init_dist=pm.Categorical.dist(initial),
        time_varying_P=varying,
        shape=y.shape,
    )
    pm.Normal("y", mu[state], sigma[state], observed=y)
    return pmx.marginalize(pm.modelcontext(None), ["state"])
