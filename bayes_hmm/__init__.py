"""Bayesian hidden Markov models in discrete time, in continuous time, and with explicit dwell times."""

from bayes_hmm import datasets, dwell, likelihood, plots, relabel, studies
from bayes_hmm.cthmm import CTHMM
from bayes_hmm.emissions.categorical import Categorical
from bayes_hmm.emissions.circular import VonMises, WrappedCauchy
from bayes_hmm.emissions.custom import Custom
from bayes_hmm.emissions.families import (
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
from bayes_hmm.emissions.multivariate import MvNormal
from bayes_hmm.emissions.zeros import Hurdle, ZeroInflated
from bayes_hmm.errors import DataError, FitWarning
from bayes_hmm.fit import Fit
from bayes_hmm.hmm import HMM
from bayes_hmm.hsmm import HSMM
from bayes_hmm.likelihood.distributions import ContinuousHiddenMarkov, HiddenMarkov, HiddenSemiMarkov
from bayes_hmm.loading.reading import load
from bayes_hmm.own_models import from_pymc
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.results.switching import agreement, relabel_draws

__all__ = [
    "CTHMM",
    "HMM",
    "HSMM",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "ContinuousHiddenMarkov",
    "Custom",
    "DataError",
    "Exponential",
    "Fit",
    "FitWarning",
    "Gamma",
    "HiddenMarkov",
    "HiddenSemiMarkov",
    "Hurdle",
    "LogNormal",
    "MvNormal",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "Prior",
    "StudentT",
    "VonMises",
    "Weibull",
    "WrappedCauchy",
    "ZeroInflated",
    "agreement",
    "datasets",
    "dwell",
    "from_pymc",
    "likelihood",
    "load",
    "plots",
    "relabel",
    "relabel_draws",
    "studies",
]
