"""The worked example of a sensor."""

import pandas as pd

import bayes_hmm as bh

SENSOR = {"initial": [0.6, 0.4], "transition": [[0.9, 0.1], [0.2, 0.8]], "reading_p": [[0.8, 0.2], [0.2, 0.8]]}
READINGS = pd.DataFrame({"reading": ["high", "low", "low", "high"]})


def sensor(parameters=SENSOR, **options):
    return bh.HMM(["A", "B"], {"reading": bh.Categorical(["low", "high"])}, **options).fix(**parameters)
