"""Counts from two states, where a covariate moves the odds of leaving each.

Run it with `python -m models.covariate_transitions`.
"""

import numpy as np
import pandas as pd
import pymc as pm

import bayes_hmm as bh

TRUTH = {"rate": np.array([2.0, 10.0]), "intercept": np.array([-2.0, -1.5]), "slope": np.array([1.0, -1.0])}


def simulate(n_rows: int = 500, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x, state = rng.normal(size=n_rows), [rng.integers(2)]
    for now in x[:-1]:  # row t's covariate governs the move from t to t + 1
        leaves = rng.logistic() < TRUTH["intercept"][state[-1]] + TRUTH["slope"][state[-1]] * now
        state.append(1 - state[-1] if leaves else state[-1])
    return pd.DataFrame({"x": x, "y": rng.poisson(TRUTH["rate"][state]), "state": state})


def build(data: pd.DataFrame) -> pm.Model:
    with pm.Model(coords={"state": range(2)}) as model:
        x = pm.Data("x", data["x"].to_numpy())
        rate = pm.LogNormal("rate", 1.5, 1, dims="state")
        intercept = pm.Normal("intercept", -2, 1, dims="state")
        slope = pm.Normal("slope", 0, 1, dims="state")
        leave = pm.math.sigmoid(intercept + slope * x[:, None])[:, :, None]
        transition = (1 - leave) * np.eye(2) + leave * (1 - np.eye(2))  # (rows, from, to)
        bh.HiddenMarkov("y", [0.5, 0.5], transition, pm.Poisson.dist(rate), observed=data["y"])
    return model


def main(draws: int = 1000, chains: int = 4) -> bh.Fit:
    data = simulate()
    model = build(data)
    idata = pm.sample(draws, chains=chains, model=model, random_seed=1)
    fit = bh.from_pymc(model, idata)
    print(fit)
    print(f"Decoded correctly: {np.mean(fit.viterbi().values == data['state']):.0%}")
    print(fit.check_durations(draws=draws // 2, random_seed=1))
    print(fit.forecast(future={"x": [2.0, 2.0, 2.0]}, random_seed=1)["y"].mean(("chain", "draw")).values)
    return fit


if __name__ == "__main__":
    main()
