"""A small frame of counts, and a fixed model of it."""

import numpy as np
import pandas as pd

import bayes_hmm as bh

PARAMETERS = {"initial": [0.6, 0.4], "transition": [[0.9, 0.1], [0.2, 0.8]], "count_mu": [1, 4]}
COUNTS = np.array([0, 5, 3, 1, 0, 2, 6, 4, 1, 0, 0, 3, 7, 2])


def fixed(**options):
    return bh.HMM(["low", "high"], {"count": bh.Poisson()}, **options).fix(**PARAMETERS)


def clean(counts=COUNTS):
    return fixed().smooth(pd.DataFrame({"count": counts})).values
