"""Rates of dated moves that grow with age, by hand in PyMC.

Each function takes a table of `spells` for each move, with the covariates at a spell's start, its length in `years`,
and whether it ended in the move, `event`. Age is the first of the covariates.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from benchmarks.peers import CHAINS

type Likelihood = Callable[[pd.DataFrame, np.ndarray, float, Any], Any]


def gompertz(spells: pd.DataFrame, x: np.ndarray, a_year: float, beta: Any) -> Any:
    """The closed form. `x` is the design at each spell's start, and age rises by `a_year` in it each year."""
    years, event, growth = spells["years"].to_numpy(), spells["event"].to_numpy(float), beta[1] * a_year
    at_events = (event @ x) @ beta + (event @ years) * growth
    return at_events - (pt.exp(x @ beta) * pt.expm1(growth * years)).sum() / growth


def split_yearly(spells: pd.DataFrame, x: np.ndarray, a_year: float, beta: Any) -> Any:
    """The Poisson form, with age held at the middle of each year of a spell."""
    years, event = spells["years"].to_numpy(), spells["event"].to_numpy(float)
    spell, year = np.nonzero(np.arange(np.ceil(years.max())) < years[:, None])
    exposure, rows = np.minimum(years[spell] - year, 1), x[spell]
    rows[:, 1] += (year + exposure / 2) * a_year
    last = np.diff(spell, append=len(years)) > 0
    return (event @ rows[last]) @ beta - exposure @ pt.exp(rows @ beta)


def sample(moves: list[pd.DataFrame], covariates: list[str], likelihood: Likelihood, draws: int) -> np.ndarray:
    """Build the model and draw four chains of (move, intercept and slopes), with the slopes in the data's units.

    Each move's covariates are scaled, and centred on its events, which leaves the intercept nearly uncorrelated.
    """
    spreads = []
    with pm.Model() as model:
        beta = pm.Normal("beta", [-3.0] + [0.0] * len(covariates), 1.5, shape=(len(moves), 1 + len(covariates)))
        for move, spells in enumerate(moves):
            ends = spells[spells["event"]].eval(f"{covariates[0]} = {covariates[0]} + years")[covariates]
            x = ((spells[covariates] - ends.mean()) / ends.std()).to_numpy()
            spreads.append([1, *ends.std()])
            design = np.column_stack([np.ones(len(x)), x])
            pm.Potential(f"move_{move}", likelihood(spells, design, 1 / spreads[-1][1], beta[move]))
    compiled = nutpie.compile_pymc_model(model)
    trace = nutpie.sample(compiled, draws=draws, chains=4, cores=CHAINS, seed=1, progress_bar=False)
    return trace.posterior["beta"].values / np.array(spreads)
