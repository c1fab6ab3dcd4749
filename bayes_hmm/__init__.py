"""Bayesian hidden Markov models in discrete time, in continuous time, and with explicit dwell times.

Describe a model with `HMM`, `HSMM` or `CTHMM`, and call its `fit` on a data frame. The `Fit` that comes back has the
parameters, the hidden states, dwell times, forecasts and checks.
"""

from bayes_hmm import datasets, dwell, likelihood, plots, relabel, studies
from bayes_hmm.checks.diagnosis import Diagnosis, Finding
from bayes_hmm.checks.durations import DurationCheck
from bayes_hmm.checks.observations import ObservationCheck
from bayes_hmm.checks.residuals import Residuals
from bayes_hmm.checks.transitions import TransitionCheck
from bayes_hmm.cthmm import CTHMM
from bayes_hmm.emissions.base import Emission
from bayes_hmm.emissions.beta_binomial import BetaBinomial
from bayes_hmm.emissions.categorical import Categorical
from bayes_hmm.emissions.censored import Censored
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
from bayes_hmm.emissions.multinomial import Multinomial
from bayes_hmm.emissions.multivariate import MvNormal
from bayes_hmm.emissions.ordinal import Ordinal
from bayes_hmm.emissions.proportions import ZeroOneInflated
from bayes_hmm.emissions.zeros import Hurdle, ZeroInflated
from bayes_hmm.errors import DataError, FitWarning
from bayes_hmm.fit import Fit
from bayes_hmm.fit.continuous import ContinuousFit
from bayes_hmm.fit.pooling import pool
from bayes_hmm.fit.semi_markov import SemiMarkovFit
from bayes_hmm.hmm import HMM
from bayes_hmm.hsmm import HSMM
from bayes_hmm.inference.evidence.estimate import Evidence
from bayes_hmm.likelihood.distributions import ContinuousHiddenMarkov, HiddenMarkov, HiddenSemiMarkov
from bayes_hmm.loading.reading import load
from bayes_hmm.movement.steps import steps_and_angles
from bayes_hmm.own_models import from_pymc
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.results.contrasts import Contrast, tabulate
from bayes_hmm.results.effects import Effects
from bayes_hmm.results.groups import GroupResults
from bayes_hmm.results.online import OnlineFilter
from bayes_hmm.results.scores import FutureScore
from bayes_hmm.results.switching import Relabelling, agreement, relabel_draws

# Models; emission families; fits and what they return; PyMC models; relabelling; errors; subpackages.
__all__ = [  # noqa: RUF022
    "HMM", "HSMM", "CTHMM", "Prior",
    "Normal", "StudentT", "LogNormal", "Gamma", "Weibull", "Exponential", "Beta", "VonMises", "WrappedCauchy",
    "Poisson", "NegativeBinomial", "Bernoulli", "Binomial", "BetaBinomial", "Categorical", "Ordinal",
    "MvNormal", "Multinomial", "ZeroInflated", "Hurdle", "ZeroOneInflated", "Censored", "Custom", "Emission",
    "Fit", "SemiMarkovFit", "ContinuousFit", "load", "pool",
    "Diagnosis", "Finding", "DurationCheck", "ObservationCheck", "TransitionCheck",
    "Residuals", "Effects", "GroupResults", "FutureScore", "Evidence", "OnlineFilter",
    "Contrast", "tabulate", "steps_and_angles",
    "HiddenMarkov", "HiddenSemiMarkov", "ContinuousHiddenMarkov", "from_pymc",
    "relabel_draws", "agreement", "Relabelling",
    "DataError", "FitWarning",
    "datasets", "dwell", "likelihood", "plots", "relabel", "studies",
]  # fmt: skip
