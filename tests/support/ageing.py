"""Deaths at a rate that rises with age, drawn by inverting the closed form."""

import numpy as np
import pandas as pd

import bayes_hmm as bh

RATE, SLOPE = 5e-5, 0.09
OPTIONS = dict(states=["alive", "dead"], time="t", sequence="id", known="status", exact=["dead"])


def survival(age, t, rate=RATE, slope=SLOPE):
    return np.exp(-rate * np.exp(slope * age) * np.expm1(slope * t) / slope)


def gompertz():
    model = bh.CTHMM(**OPTIONS, transitions="~ age", clocks=["age"])
    return model.fix(generator=[[0, RATE], [0, 0]], generator_coef=[[0, SLOPE], [0, 0]])


def cohort(n, seed, visits=None):
    """A first and a last row for each person, and one every `visits` years between them if that is given."""
    rng = np.random.default_rng(seed)
    age, end = rng.uniform(50, 80, n), rng.uniform(10, 30, n)
    death = np.log1p(SLOPE * rng.exponential(size=n) / RATE / np.exp(SLOPE * age)) / SLOPE
    last = pd.DataFrame({"id": range(n), "t": np.minimum(death, end), "status": np.where(death < end, "dead", "alive")})
    earlier = last.assign(t=[np.arange(0, t, visits or 99) for t in last.t], status="alive").explode("t")
    rows = pd.concat([earlier, last]).astype({"t": float}).sort_values(["id", "t"], ignore_index=True)
    return rows.assign(age=age[rows.id] + rows.t)
