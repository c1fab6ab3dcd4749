"""Dwell distributions, which say how many steps an `HSMM` stays in a state.

The parameters describe X, the dwell time minus its `minimum`, which takes the values 0, 1, 2, ... In a model they are
named `dwell_<parameter>`. To add a distribution, use `Custom` or subclass `DwellLaw`.
"""

from bayes_hmm.dwell.laws import (
    Custom,
    DwellLaw,
    FreeHazard,
    FreePmf,
    Gamma,
    Geometric,
    LogNormal,
    NegativeBinomial,
    Poisson,
    Weibull,
)

__all__ = [
    "Custom",
    "DwellLaw",
    "FreeHazard",
    "FreePmf",
    "Gamma",
    "Geometric",
    "LogNormal",
    "NegativeBinomial",
    "Poisson",
    "Weibull",
]
