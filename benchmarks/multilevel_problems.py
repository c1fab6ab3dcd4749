"""Models with many people or animals, and data for them. Two read the folder that BAYES_HMM_REFERENCE names."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_hmm as bh

type Problem = tuple[bh.HMM | bh.HSMM, pd.DataFrame]
CHANNELS = ("p_vocalizing", "p_looking", "t_vocalizing", "t_looking")
ITEMS = ("happy", "sad", "tense")


def reference(name: str) -> pd.DataFrame:
    return pd.read_csv(Path(os.environ["BAYES_HMM_REFERENCE"]) / name / f"{name}.csv")


def couples() -> Problem:
    """The model of mHMMbayes' tutorial: 10 conversations of 900 seconds."""
    channels = {name: bh.Categorical(p="~ (1 | id)") for name in CHANNELS}
    return bh.HMM(2, channels, sequence="id", transitions="~ (1 | id)", initial="stationary"), reference("nonverbal")


def herd() -> Problem:
    """Five buffalo, for 1,000 hours each."""
    streams = {"step": bh.Hurdle(bh.Gamma()), "angle": bh.VonMises()}
    dwell = bh.dwell.NegativeBinomial(mu="~ s(hour, period=24) + (1 | ID)")
    return bh.HSMM(3, streams, sequence="ID", dwell=dwell), reference("buffalo")


def diaries(seed: int = 0, people: int = 119, answers: int = 45) -> Problem:
    """People differ about as much as the states do, and some never change state, so many have two modes."""
    rng, design = np.random.default_rng(seed), pd.DataFrame({"id": np.repeat(np.arange(people), answers)})
    model = bh.HMM(2, {item: bh.Normal(mu="~ (1 | id)") for item in ITEMS}, sequence="id", transitions="~ (1 | id)")
    values = {"initial": [0.6, 0.4], "transition": [[0.92, 0.08], [0.15, 0.85]], "transition_id_sd": 1.3}
    values["transition_id_z"] = (1 - np.eye(2))[..., None] * rng.normal(size=(2, 2, people))
    for item, means in zip(ITEMS, ([5.0, 3.4], [2.0, 3.5], [2.5, 3.7]), strict=True):
        own = {"mu": means, "sigma": [0.6, 0.7], "mu_id_sd": 0.8, "mu_id_z": rng.normal(size=(2, people))}
        values |= {f"{item}_{name}": value for name, value in own.items()}
    return model, model.fix(design, **values).simulate(like=design, random_seed=rng)


def animals(seed: int = 0, steps: int = 2000) -> Problem:
    """Thirty tracks with a daily cycle."""
    rng = np.random.default_rng(seed)
    design = pd.DataFrame({"animal": np.repeat(np.arange(30), steps), "hour": np.arange(30 * steps) % 24})
    streams = {"step": bh.Gamma(), "angle": bh.VonMises()}
    model = bh.HMM(3, streams, sequence="animal", transitions="~ s(hour, period=24) + (1 | animal)")
    moves = 1 - np.eye(3)
    truth = model.fix(
        design,
        step_mu=[0.1, 0.6, 2.5], step_sigma=[0.08, 0.35, 1.3], angle_mu=[3, 0, 0], angle_kappa=[0.5, 1, 5],
        initial=np.ones(3) / 3, transition=0.85 * np.eye(3) + 0.05,
        transition_hour_sd=0.6, transition_hour_z=moves[..., None] * rng.normal(size=(3, 3, 7)),
        transition_animal_sd=0.4, transition_animal_z=moves[..., None] * rng.normal(size=(3, 3, 30)),
    )  # fmt: skip
    return model, truth.simulate(like=design, random_seed=1)


def many_groups(seed: int = 0, groups: int = 2000) -> Problem:
    """Ten rows for each group."""
    rng, design = np.random.default_rng(seed), pd.DataFrame({"g": np.repeat(np.arange(groups), 10)})
    model = bh.HMM(2, {"y": bh.Normal(mu="~ (1 | g)")}, sequence="g")
    chain = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]]}
    truth = model.fix(design, **chain, y_mu=[0, 3], y_sigma=1, y_mu_g_sd=0.7, y_mu_g_z=rng.normal(size=(2, groups)))
    return model, truth.simulate(like=design, random_seed=rng)
