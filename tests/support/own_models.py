"""A PyMC model on our distributions, and draws of it whose labels have switched."""

import numpy as np
import pymc as pm
import xarray as xr

import bayes_hmm as bh

LENGTHS = [150, 100, 50]
MEANS = np.array([-4.0, 0, 4])


def gaussian_model(y, dims=True, **mu_options):
    with pm.Model(
        coords={"state": list("abc"), "to_state": list("abc"), "time": range(len(y))} if dims else None
    ) as model:
        shape = {"dims": "state"} if dims else {"shape": 3}
        mu = pm.Normal("mu", **({"mu": 0, "sigma": 5} | mu_options), **shape)
        square = {"dims": ("state", "to_state")} if dims else {"shape": (3, 3)}
        transition = pm.Dirichlet("transition", 1 + 3 * np.eye(3), **square)
        pm.Deterministic("stay", transition.diagonal())
        emission = pm.Normal.dist(mu, 1)
        bh.HiddenMarkov(
            "y", np.ones(3) / 3, transition, emission, lengths=LENGTHS, observed=y, dims="time" if dims else None
        )
    return model


def switched_draws(model, order):
    """Draws near the truth, with each chain's labels in its own order."""
    rng = np.random.default_rng(1)
    mu = MEANS + rng.normal(0, 0.1, (len(order), 50, 3))
    transition = np.apply_along_axis(rng.dirichlet, -1, np.tile(3 + np.diag([40, 80, 160]), (len(order), 50, 1, 1)))
    for chain, p in enumerate(order):
        mu[chain], transition[chain] = mu[chain][:, p], transition[chain][:, p][:, :, p]
    dims = {
        name: model.named_vars_to_dims.get(name, [f"{name}_0", f"{name}_1"]) for name in ("mu", "transition", "stay")
    }
    arrays = {"mu": mu, "transition": transition, "stay": np.diagonal(transition, axis1=2, axis2=3)}
    variables = {name: (("chain", "draw", *dims[name][: v.ndim - 2]), v) for name, v in arrays.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables, {"chain": range(len(order)), "draw": range(50)})})
