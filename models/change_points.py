"""Change points as a left-to-right HMM: it starts in the first regime, and can only move to the next.

Run it with `python -m models.change_points`.
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import bayes_hmm as bh

TRUTH = {"mu": np.array([0.0, 3.0, 1.0]), "sigma": np.array(0.8)}


def simulate(lengths: tuple[int, ...] = (70, 50, 80), seed: int = 0) -> pd.DataFrame:
    state = np.repeat(np.arange(3), lengths)
    return pd.DataFrame({"y": np.random.default_rng(seed).normal(TRUTH["mu"][state], TRUTH["sigma"]), "state": state})


def build(data: pd.DataFrame) -> pm.Model:
    """The order of the regimes tells them apart, so there is nothing to relabel."""
    with pm.Model(coords={"state": range(3), "change": range(2)}) as model:
        mu = pm.Normal("mu", 0, 5, dims="state")
        sigma = pm.LogNormal("sigma", 0, 0.5)
        advance = pm.Beta("advance", 2, 2 * len(data) / 3, dims="change")
        leave = pt.concatenate([advance, [0.0]])[:, None]
        transition = (1 - leave) * np.eye(3) + leave * np.eye(3, k=1)
        bh.HiddenMarkov("y", [1.0, 0.0, 0.0], transition, pm.Normal.dist(mu, sigma), observed=data["y"])
    return model


def main(draws: int = 1000, chains: int = 4) -> bh.Fit:
    data = simulate()
    model = build(data)
    start = {"mu": data["y"].groupby(np.arange(len(data)) * 3 // len(data)).mean().to_numpy()}
    idata = pm.sample(draws, chains=chains, model=model, random_seed=1, initvals=start)
    fit = bh.from_pymc(model, idata)
    print(fit)
    print(f"Decoded correctly: {np.mean(fit.viterbi().values == data['state']):.0%}")
    print(fit.check_durations(draws=draws // 2, random_seed=1))
    changes = (fit.sample_paths(random_seed=1).values[..., None] <= [0, 1]).sum(axis=2)
    print("First rows of regimes 1 and 2 (5%, 50%, 95%):", np.quantile(changes, [0.05, 0.5, 0.95], axis=(0, 1)).T)
    return fit


if __name__ == "__main__":
    main()
