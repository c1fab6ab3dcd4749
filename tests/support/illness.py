"""An illness-death model and its schedules of visits."""

import numpy as np
import pandas as pd

import bayes_hmm as bh

STATES = ["well", "ill", "dead"]
MOVES = [("well", "ill"), ("well", "dead"), ("ill", "dead")]
Q = np.array([[-0.3, 0.2, 0.1], [0, -0.5, 0.5], [0, 0, 0]])


def observed(**options):
    defaults = dict(time="t", sequence="id", known="status", allowed=MOVES, exact=["dead"])
    return bh.CTHMM(STATES, **defaults | options)


def marked(**options):
    return observed(emissions={"marker": bh.Normal()}, **options).fix(
        generator=Q, initial=[0.8, 0.2, 0], marker_mu=[0, 3], marker_sigma=[1, 1]
    )


def schedule(n, times):
    return pd.DataFrame({"id": np.repeat(np.arange(n), len(times)), "t": np.tile(times, n)})
