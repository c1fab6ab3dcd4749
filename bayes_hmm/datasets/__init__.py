"""Data that ship with the package."""

from importlib.resources import files

import pandas as pd


def earthquakes() -> pd.DataFrame:
    """The yearly number of earthquakes of magnitude 7 or more worldwide, from 1900 to 2006.

    Returns
    -------
    pandas.DataFrame
        107 rows, with the columns `year` and `count`.

    Notes
    -----
    These are public-domain counts of the US Geological Survey, as tabulated by Zucchini, MacDonald and Langrock in
    Hidden Markov Models for Time Series (2nd edition, 2016).
    """
    with files(__name__).joinpath("earthquakes.csv").open("rb") as file:
        return pd.read_csv(file)
