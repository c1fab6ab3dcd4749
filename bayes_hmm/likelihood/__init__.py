"""The forward algorithms as PyTensor functions: arrays in, one log-likelihood for each sequence out."""

from bayes_hmm._backend import rewrites  # noqa: F401 (registers its rewrites)
from bayes_hmm._backend.lowering import without_kernels
from bayes_hmm.likelihood import hazards
from bayes_hmm.likelihood.continuous import ctmc_loglik
from bayes_hmm.likelihood.hmm import hmm_loglik
from bayes_hmm.likelihood.hsmm import hsmm_loglik

__all__ = ["ctmc_loglik", "hazards", "hmm_loglik", "hsmm_loglik", "without_kernels"]
