"""Data that ship with the package."""

from importlib.resources import files

import pandas as pd


def earthquakes() -> pd.DataFrame:
    """The yearly `count` of earthquakes of magnitude 7 or more worldwide, by `year`, 1900 to 2006.

    Public-domain counts of the US Geological Survey, as tabulated by Zucchini, MacDonald and Langrock in
    Hidden Markov Models for Time Series (2nd edition, 2016).
    """
    with files(__name__).joinpath("earthquakes.csv").open("rb") as file:
        return pd.read_csv(file)
