"""Bayesian hidden Markov models in discrete time, in continuous time, and with explicit dwell times."""

from bayes_hmm import datasets, likelihood, relabel
from bayes_hmm.components.categorical import Categorical
from bayes_hmm.components.families import (
    Bernoulli,
    Beta,
    Binomial,
    Exponential,
    Gamma,
    LogNormal,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
    Weibull,
)
from bayes_hmm.components.priors import Prior
from bayes_hmm.errors import DataError, FitWarning
from bayes_hmm.fit import Fit
from bayes_hmm.hmm import HMM
from bayes_hmm.likelihood.distributions import ContinuousHiddenMarkov, HiddenMarkov, HiddenSemiMarkov

__all__ = [
    "HMM",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "ContinuousHiddenMarkov",
    "DataError",
    "Exponential",
    "Fit",
    "FitWarning",
    "Gamma",
    "HiddenMarkov",
    "HiddenSemiMarkov",
    "LogNormal",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "Prior",
    "StudentT",
    "Weibull",
    "datasets",
    "likelihood",
    "relabel",
]
