"""Laws of the time that an `HSMM` spends in a state. `DwellLaw` lists the options that all of them take."""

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
