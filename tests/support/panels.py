"""A small panel, a model of each kind for it, and posteriors that are made without sampling."""

from functools import cache

import numpy as np
import pandas as pd
import xarray as xr

import bayes_hmm as bh
from bayes_hmm.inference.labelled_draws import posterior_dataset, relabelling_group

KINDS = ("HMM", "HSMM", "CTHMM")
EMITTED = {"initial": [0.5, 0.5], "y_mu": [0.0, 2.5], "y_sigma": [1.0, 1.2]}
DYNAMICS = {
    "HMM": {"transition": [[0.8, 0.2], [0.3, 0.7]]},
    "HSMM": {"dwell_mu": [4.0, 2.0], "dwell_alpha": [2.0, 3.0]},
    "CTHMM": {"generator": [[-0.3, 0.3], [0.5, -0.5]]},
}


def model(kind, **options):
    return getattr(bh, kind)(2, **{"emissions": {"y": bh.Normal()}, "sequence": "id", "time": "t"} | options)


def fixed(kind, data, **options):
    return model(kind, **options).fix(data, **EMITTED, **DYNAMICS[kind])


@cache
def _panel():
    rng, lengths = np.random.default_rng(0), [9, 14, 6, 11, 1, 8]
    times = [np.sort(rng.choice(n + 2, n, replace=False)) for n in lengths]
    design = pd.DataFrame({"id": np.repeat(range(len(lengths)), lengths), "t": np.concatenate(times)})
    data = fixed("HMM", None).simulate(like=design, random_seed=1).drop(columns="hidden_state")
    data.loc[[3, 20], "y"] = np.nan
    return data.assign(w=np.array([2, 1, 3, 1, 4, 2])[data["id"]]).sample(frac=1, random_state=0)


def panel():
    """Shuffled rows with skipped steps, missing values, a sequence of one row, and whole weights `w`."""
    return _panel().copy()


def spelled_out(data):
    """Each sequence as many times as its weight says, under new ids, and without the weights."""
    copies = data.loc[data.index.repeat(data["w"])]
    return copies.assign(id=copies["id"] * 100 + copies.groupby(level=0).cumcount()).drop(columns="w")


def as_posterior(fit, chains=2, draws=50, spread=0.05, seed=0):
    """Draws scattered round a fit's one, passed off as a posterior."""
    rng, bound, centre = np.random.default_rng(seed), fit._bound, fit._draws()[0]
    noise = {p.name: spread * rng.normal(size=(chains, draws, p.size)) for p in bound.free}
    posterior = posterior_dataset(
        bound, {p.name: p.constrain(p.unconstrain(centre[p.name]) + noise[p.name]) for p in bound.free}
    )
    unmoved = np.tile(np.arange(len(fit.states)), (chains, draws, 1))
    groups = {
        "posterior": posterior,
        "sample_stats": xr.zeros_like(posterior["chain"] * posterior["draw"], bool).to_dataset(name="diverging"),
        "relabelling": relabelling_group(unmoved, posterior, bh.relabel.Symmetry.full(len(fit.states)), "as given"),
    }
    return fit._with_groups(groups, "posterior")
