"""Tiny fixed fits of each kind, on which arguments can be tried."""

from functools import cache

import pandas as pd
import pymc as pm
import xarray as xr

import bayes_hmm as bh

STATES, EMISSIONS = ["low", "high"], {"y": bh.Normal()}
DATA = pd.DataFrame({"y": [0.1, 3.2, 2.9, -0.4, 0.3, 3.1], "x": [1.0, 2, 4, 3, 7, 5], "t": range(6)})
VALUES = {"initial": [0.5, 0.5], "y_mu": [0, 3], "y_sigma": 1}
MATRIX = [[0.9, 0.1], [0.2, 0.8]]


def plain(**options):
    return bh.HMM(STATES, EMISSIONS, **options)


@cache
def fixed(kind="HMM"):
    if kind == "HSMM":
        return bh.HSMM(STATES, EMISSIONS).fix(DATA, **VALUES, dwell_mu=2, dwell_alpha=2)
    if kind == "CTHMM":
        return bh.CTHMM(STATES, EMISSIONS, time="t").fix(DATA, **VALUES, generator=0.5)
    if kind == "covariates":
        return plain(transitions="~ x").fix(DATA, **VALUES, transition=MATRIX, transition_coef=0.1)
    return plain(time="t").fix(DATA, **VALUES, transition=MATRIX)


@cache
def own_model():
    with pm.Model() as model:
        bh.HiddenMarkov("y", [0.5, 0.5], MATRIX, pm.Normal.dist(pm.Normal("mu", shape=2), 1), observed=DATA.y)
    return model, xr.DataTree.from_dict({"posterior": xr.Dataset({"mu": (("chain", "draw", "k"), [[[0.0, 3.0]]])})})


def with_draws(fit, **factors):
    """A fixed fit with several draws, in each of which some parameters are multiplied by a factor."""
    posterior = fit.posterior.isel(draw=[0] * len(next(iter(factors.values()))))
    posterior = posterior.assign_coords(draw=range(posterior.sizes["draw"]))
    scaled = {name: posterior[name] * xr.DataArray(list(factor), dims="draw") for name, factor in factors.items()}
    return fit._with_groups({"posterior": posterior.assign(scaled)})
