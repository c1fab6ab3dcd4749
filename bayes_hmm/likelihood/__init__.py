"""The forward algorithms as PyTensor functions: arrays in, one log-likelihood for each sequence out."""

from bayes_hmm.likelihood import (
    hazards,
    table_rewrites,  # noqa: F401 (registers its rewrites)
)
from bayes_hmm.likelihood.continuous import ctmc_loglik
from bayes_hmm.likelihood.markov import hmm_loglik
from bayes_hmm.likelihood.semi_markov import hsmm_loglik

__all__ = ["ctmc_loglik", "hazards", "hmm_loglik", "hsmm_loglik"]
