"""Couples and diaries beside Stan's `hmm_marginal`, with centred and with non-centred effects.

Stan starts at our posterior medians. The figure is the least bulk ESS of any parameter or effect.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import bayes_hmm as bh
from benchmarks import multilevel_problems as problems
from benchmarks.peers import CHAINS, stan
from benchmarks.posteriors import smallest_ess
from benchmarks.suites import Options
from benchmarks.suites.multilevel import QUIET
from benchmarks.table import Row
from benchmarks.timing import check_posterior, timed

MOVES = [0, 1], [1, 0]
type Inputs = tuple[dict[str, Any], dict[str, Any]]


def run(options: Options) -> Iterator[Row]:
    for name, problem, inputs in (("couples", problems.couples, couples), ("diaries", problems.diaries, diaries)):
        model, data = problem()
        model.fit(data, method="laplace", starts=1, draws=10, **QUIET)  # compiles
        fit, seconds = timed(partial(model.fit, data, **QUIET))
        ours = smallest_ess(v.values for key, v in fit.posterior.items() if not str(key).endswith("_z")) / seconds
        medians, peers = fit.posterior.median(("chain", "draw")), {}
        given, start = inputs(data, fit, medians)
        blocks = [f"{column}_{key}_id" for column, family in (model.emissions or {}).items() for key in family.formulas]
        spread = np.concatenate(
            [*(medians[f"{b}_sd"].values.ravel() for b in blocks), medians["transition_id_sd"].values[MOVES]]
        )
        groups = data["id"].nunique()
        effect = [medians[f"{b}_effect"].values.reshape(-1, groups) for b in blocks]
        effect.append(medians["transition_id_effect"].values[MOVES])
        given |= {"G": groups, "T": len(data) // groups, "D": len(spread)}
        start |= {"spread": spread, "leave": medians["transition"].values[MOVES]}
        for label, centred in (("centred", 1), ("non-centred", 0)):
            raw = np.concatenate(effect) / (1 if centred else spread[:, None])
            draws, seconds = stan.sample(
                stan.build(name),
                given | {"centred": centred},
                start | {"raw": raw},
                chains=CHAINS,
                draws=options.peer_draws,
            )
            check_posterior(stan.means(draws, "leave"), fit.posterior["transition"].values[:, :, *MOVES])
            peers[f"Stan, {label}"] = smallest_ess(v for key, v in draws.items() if not key.startswith("raw")) / seconds
        yield Row(f"{name}, default `fit`", "ESS a second", ours, peers, target=10, more_is_better=True)


def couples(data: pd.DataFrame, _: bh.Fit, medians: xr.Dataset) -> Inputs:
    codes = pd.get_dummies(data[list(problems.CHANNELS)].astype("category")).to_numpy(dtype=float)
    distinct, pattern = np.unique(codes, axis=0, return_inverse=True)
    shares = [
        medians[f"{name}_p"].values / medians[f"{name}_p"].values.sum(axis=1, keepdims=True)
        for name in problems.CHANNELS
    ]
    given = {"M": len(distinct), "codes": distinct.T, "pattern": pattern.reshape(data["id"].nunique(), -1) + 1}
    return given, {"voice": shares[::2], "look": shares[1::2]}


def diaries(data: pd.DataFrame, fit: bh.Fit, medians: xr.Dataset) -> Inputs:
    items, priors = list(problems.ITEMS), fit.priors
    given = {
        "y": data[items].to_numpy().reshape(data["id"].nunique(), -1, len(items)).transpose(0, 2, 1),
        "centre": [priors[f"{item}_mu"].numbers["mu"] for item in items],
        "reach": [priors[f"{item}_mu"].numbers["sigma"] for item in items],
        "unit": np.repeat([*(priors[f"{item}_mu_id_sd"].numbers["sigma"] for item in items), 1.0], 2),
    }
    start = {key: [medians[f"{item}_{key}"].values for item in items] for key in ("mu", "sigma")}
    return given, start | {"initial": [0.5, 0.5]}
