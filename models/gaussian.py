"""A Gaussian HMM with three interchangeable states, and some missing values.

Run it with `python -m models.gaussian`.
"""

import numpy as np
import pandas as pd
import pymc as pm

import bayes_hmm as bh

TRUTH = {
    "mu": np.array([-3.0, 0.0, 3.0]),
    "sigma": np.array([0.7, 0.5, 1.0]),
    "transition": np.array([[0.9, 0.07, 0.03], [0.1, 0.8, 0.1], [0.05, 0.05, 0.9]]),
}


def simulate(n_rows: int = 400, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    state = [rng.integers(3)]
    for _ in range(n_rows - 1):
        state.append(rng.choice(3, p=TRUTH["transition"][state[-1]]))
    y = rng.normal(TRUTH["mu"][state], TRUTH["sigma"][state])
    return pd.DataFrame({"y": np.where(rng.random(n_rows) < 0.03, np.nan, y), "state": state})


def build(data: pd.DataFrame) -> pm.Model:
    with pm.Model(coords=dict.fromkeys(["state", "from_state", "to_state"], range(3))) as model:
        mu = pm.Normal("mu", 0, 5, dims="state")
        sigma = pm.LogNormal("sigma", 0, 0.5, dims="state")
        transition = pm.Dirichlet("transition", 1 + 4 * np.eye(3), dims=("from_state", "to_state"))
        bh.HiddenMarkov("y", np.ones(3) / 3, transition, pm.Normal.dist(mu, sigma), observed=data["y"])
    return model


def main(draws: int = 1000, chains: int = 4) -> bh.Fit:
    data = simulate()
    model = build(data)
    start = {"mu": data["y"].quantile([0.1, 0.5, 0.9]).to_numpy()}
    idata = pm.sample(draws, chains=chains, model=model, random_seed=1, initvals=start)
    fit = bh.from_pymc(model, idata)
    print(fit)
    print(f"Decoded correctly: {np.mean(fit.viterbi().values == data['state']):.0%}")
    print(fit.check_durations(draws=draws // 2, random_seed=1))
    return fit


if __name__ == "__main__":
    main()
