"""An illness-death model in continuous time: a noisy marker at irregular visits, and exact times of death.

Run it with `python -m models.illness_death`.
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import bayes_hmm as bh

STATES, MOVES = ["well", "ill", "dead"], ["well to ill", "well to dead", "ill to dead"]
TRUTH = {"rate": np.array([0.25, 0.05, 0.3]), "well_mu": np.array(0.0), "rise": np.array(3.0), "sigma": np.array(1.0)}


def simulate(n_patients: int = 100, years: float = 6.0, seed: int = 0) -> pd.DataFrame:
    rng, rows = np.random.default_rng(seed), []
    for patient in range(n_patients):
        onset, death_if_well, survival_if_ill = rng.exponential(1 / TRUTH["rate"])
        death = onset + survival_if_ill if onset < death_if_well else death_if_well
        time = 0.0
        while time < min(death, years):
            ill = int(time > onset)
            marker = rng.normal(TRUTH["well_mu"] + TRUTH["rise"] * ill, TRUTH["sigma"])
            rows.append((patient, time, marker, False, STATES[ill]))
            time += rng.uniform(0.5, 1.5)
        if death < years:
            rows.append((patient, death, np.nan, True, "dead"))
        else:  # known to be alive at the end: without this row, deaths would seem too common
            rows.append((patient, years, np.nan, False, STATES[int(years > onset)]))
    return pd.DataFrame(rows, columns=["patient", "time", "marker", "died", "state"])


def build(data: pd.DataFrame) -> pm.Model:
    """Each patient's rows must be together, and in order of time."""
    with pm.Model(coords={"state": STATES, "move": MOVES}) as model:
        rate = pm.LogNormal("rate", -2, 1, dims="move")
        moves = pt.zeros((3, 3))[[0, 0, 1], [1, 2, 2]].set(rate)
        generator = moves - np.eye(3) * moves.sum(axis=1, keepdims=True)
        well_mu, rise = pm.Normal("well_mu", 0, 3), pm.Gamma("rise", 3, 1)
        sigma = pm.LogNormal("sigma", 0, 0.5)
        marker = pm.Normal.dist(well_mu + rise * np.array([0, 1, 0]), sigma)  # the dead have only NaN
        died = pm.Bernoulli.dist([0.0, 0.0, 1.0])  # says that a row is in the last state, or is not
        bh.ContinuousHiddenMarkov(
            "y",
            [1.0, 0.0, 0.0],
            generator,
            data["time"].to_numpy(),
            [marker, died],
            lengths=data.groupby("patient", sort=False).size().to_numpy(),
            exact=data["died"].to_numpy(),
            observed=data[["marker", "died"]],
        )
    return model


def main(draws: int = 1000, chains: int = 4) -> bh.Fit:
    data = simulate()
    model = build(data)
    idata = pm.sample(draws, chains=chains, model=model, random_seed=1)
    fit = bh.from_pymc(model, idata)
    print(fit)
    print(f"Decoded correctly: {np.mean(fit.viterbi().values == data['state']):.0%}")
    print(fit.check_durations(draws=draws // 2, random_seed=1))
    return fit


if __name__ == "__main__":
    main()
