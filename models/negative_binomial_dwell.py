"""A hidden semi-Markov model: two states alternate, and an episode lasts 1 + a negative binomial count.

Run it with `python -m models.negative_binomial_dwell`.
"""

import numpy as np
import pandas as pd
import pymc as pm

import bayes_hmm as bh
from bayes_hmm.likelihood import hazards

TRUTH = {
    "mu": np.array([-1.5, 1.5]),
    "sigma": np.array(1.0),
    "dwell_mu": np.array([5.0, 10.0]),
    "dwell_alpha": np.array([3.0, 2.0]),
}


def simulate(n_sequences: int = 12, n_rows: int = 50, seed: int = 0) -> pd.DataFrame:
    """Each sequence is a window on a process that has been running for a long time."""
    rng, frames, episodes = np.random.default_rng(seed), [], np.arange(20 * n_rows) % 2
    mu, alpha = TRUTH["dwell_mu"][episodes], TRUTH["dwell_alpha"][episodes]
    for sequence in range(n_sequences):
        state = np.repeat(episodes, 1 + rng.negative_binomial(alpha, alpha / (alpha + mu)))[10 * n_rows :][:n_rows]
        y = rng.normal(TRUTH["mu"][state], TRUTH["sigma"])
        frames.append(pd.DataFrame({"sequence": sequence, "y": y, "state": state}))
    return pd.concat(frames, ignore_index=True)


def build(data: pd.DataFrame) -> pm.Model:
    """Each sequence's rows must be together, and in order.

    The table of hazards reaches past the longest sequence, and ends in the geometric tail that keeps the law's
    mean. So the likelihood is that of the whole law. Its cost grows as rows times ages.
    """
    lengths = data.groupby("sequence", sort=False).size().to_numpy()
    n_ages = lengths.max() + 1
    with pm.Model(coords={"state": range(2)}) as model:
        mu = pm.Normal("mu", 0, 3, dims="state")
        sigma = pm.LogNormal("sigma", 0, 0.5)
        dwell_mu = pm.LogNormal("dwell_mu", 2, 1, dims="state")
        dwell_alpha = pm.LogNormal("dwell_alpha", 1.5, 1, dims="state")
        mean = 1 + dwell_mu
        logit_hazard = hazards.negative_binomial(np.arange(n_ages), dwell_mu, dwell_alpha)
        logit_hazard = hazards.keeping_mean(logit_hazard, np.full(2, n_ages), mean)
        bh.HiddenSemiMarkov(
            "y",
            mean / mean.sum(),  # the long-run shares, to go with the default start="equilibrium"
            1 - np.eye(2),
            logit_hazard,
            pm.Normal.dist(mu, sigma),
            lengths=lengths,
            observed=data["y"],
        )
    return model


def main(draws: int = 1000, chains: int = 4) -> bh.Fit:
    data = simulate()
    model = build(data)
    start = {"mu": data["y"].quantile([0.1, 0.9]).to_numpy()}
    idata = pm.sample(draws, chains=chains, model=model, random_seed=1, initvals=start)
    fit = bh.from_pymc(model, idata)
    print(fit)
    print(f"Decoded correctly: {np.mean(fit.viterbi().values == data['state']):.0%}")
    print(fit.check_durations(draws=draws // 2, random_seed=1))
    return fit


if __name__ == "__main__":
    main()
