"""A hierarchical HMM: each subject has its own mean in each state, drawn from a population.

Run it with `python -m models.hierarchical`.
"""

import numpy as np
import pandas as pd
import pymc as pm

import bayes_hmm as bh

TRUTH = {
    "mu": np.array([-2.0, 2.0]),
    "spread": np.array(0.5),
    "sigma": np.array(1.0),
    "transition": np.array([[0.9, 0.1], [0.2, 0.8]]),
}


def simulate(n_subjects: int = 12, n_rows: int = 40, seed: int = 0) -> pd.DataFrame:
    rng, frames = np.random.default_rng(seed), []
    for subject in range(n_subjects):
        state = [rng.integers(2)]
        for _ in range(n_rows - 1):
            state.append(rng.choice(2, p=TRUTH["transition"][state[-1]]))
        y = rng.normal(rng.normal(TRUTH["mu"], TRUTH["spread"])[state], TRUTH["sigma"])
        frames.append(pd.DataFrame({"subject": subject, "y": y, "state": state}))
    return pd.concat(frames, ignore_index=True)


def build(data: pd.DataFrame) -> pm.Model:
    """Each subject's rows must be together, and in order."""
    codes, subjects = pd.factorize(data["subject"])
    coords = dict.fromkeys(["state", "from_state", "to_state"], range(2)) | {"subject": subjects}
    with pm.Model(coords=coords) as model:
        mu = pm.Normal("mu", 0, 5, dims="state")
        spread = pm.Gamma("spread", 2, 3)
        subject_mu = pm.Normal("subject_mu", mu, spread, dims=("subject", "state"))
        sigma = pm.LogNormal("sigma", 0, 0.5)
        transition = pm.Dirichlet("transition", 1 + 4 * np.eye(2), dims=("from_state", "to_state"))
        emission = pm.Normal.dist(subject_mu[pm.Data("subject_code", codes)], sigma)  # (rows, states)
        bh.HiddenMarkov("y", [0.5, 0.5], transition, emission, lengths=np.bincount(codes), observed=data["y"])
    return model


def main(draws: int = 1000, chains: int = 4) -> bh.Fit:
    data = simulate()
    model = build(data)
    # Unless all subjects start with their states in one order, some get stuck in the other.
    levels = data["y"].quantile([0.1, 0.9]).to_numpy()
    start = {"mu": levels, "subject_mu": np.tile(levels, (data["subject"].nunique(), 1))}
    idata = pm.sample(draws, chains=chains, model=model, random_seed=1, initvals=start)
    fit = bh.from_pymc(model, idata)
    print(fit)
    print(f"Decoded correctly: {np.mean(fit.viterbi().values == data['state']):.0%}")
    print(fit.check_durations(draws=draws // 2, random_seed=1))
    return fit


if __name__ == "__main__":
    main()
