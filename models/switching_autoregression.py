"""A switching autoregression: each state has its own intercept, persistence and noise.

Run it with `python -m models.switching_autoregression`.
"""

import numpy as np
import pandas as pd
import pymc as pm

import bayes_hmm as bh

TRUTH = {
    "intercept": np.array([0.0, 2.0]),
    "phi": np.array([0.7, 0.2]),
    "sigma": np.array([0.3, 1.0]),
    "transition": np.array([[0.95, 0.05], [0.1, 0.9]]),
}


def simulate(n_rows: int = 400, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    state, y = [rng.integers(2)], [0.0]
    for _ in range(n_rows):
        state.append(k := rng.choice(2, p=TRUTH["transition"][state[-1]]))
        y.append(rng.normal(TRUTH["intercept"][k] + TRUTH["phi"][k] * y[-1], TRUTH["sigma"][k]))
    return pd.DataFrame({"y": y[1:], "previous": y[:-1], "state": state[1:]})


def build(data: pd.DataFrame) -> pm.Model:
    """`from_pymc` sees that `previous` is a lag of `y`, so its replicates and forecasts feed on their own values."""
    with pm.Model(coords=dict.fromkeys(["state", "from_state", "to_state"], range(2))) as model:
        previous = pm.Data("previous", data["previous"].to_numpy())
        intercept = pm.Normal("intercept", 0, 3, dims="state")
        phi = pm.Uniform("phi", -1, 1, dims="state")
        sigma = pm.LogNormal("sigma", -0.5, 1, dims="state")
        transition = pm.Dirichlet("transition", 1 + 4 * np.eye(2), dims=("from_state", "to_state"))
        emission = pm.Normal.dist(intercept + phi * previous[:, None], sigma)
        bh.HiddenMarkov("y", [0.5, 0.5], transition, emission, observed=data["y"])
    return model


def main(draws: int = 1000, chains: int = 4) -> bh.Fit:
    data = simulate()
    model = build(data)
    idata = pm.sample(draws, chains=chains, model=model, random_seed=1)
    fit = bh.from_pymc(model, idata, order_by="sigma")
    print(fit)
    print(f"Decoded correctly: {np.mean(fit.viterbi().values == data['state']):.0%}")
    print(fit.check_durations(draws=draws // 2, random_seed=1))
    print(fit.forecast(3, random_seed=1)["y"].mean(("chain", "draw")).values)
    return fit


if __name__ == "__main__":
    main()
