"""A Poisson HMM in plain PyMC, on the hand-written scan."""

import numpy as np
import pymc as pm

from benchmarks.peers import CHAINS
from benchmarks.peers.pytensor_scan import forward


def posterior_means(counts: np.ndarray, states: int) -> list[float]:
    """Build the model, draw four chains as a default fit does, and average the ordered rates."""
    with pm.Model():
        y = pm.Data("y", counts)
        initial = pm.Dirichlet("initial", np.ones(states))
        transition = pm.Dirichlet("transition", np.ones((states, states)))
        log_mu = pm.Normal(
            "log_mu",
            pm.math.log(y.mean()),
            shape=states,
            transform=pm.distributions.transforms.ordered,
            initval=np.log(np.quantile(counts, np.linspace(0.2, 0.8, states))),
        )
        mu = pm.Deterministic("mu", pm.math.exp(log_mu))
        pm.Potential("counts", forward(initial, transition, pm.logp(pm.Poisson.dist(mu), y[:, None])))
        idata = pm.sample(chains=4, cores=CHAINS, random_seed=1, progressbar=False, quiet=True)
    return idata.posterior["mu"].mean(("chain", "draw")).values.tolist()
