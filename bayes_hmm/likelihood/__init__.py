"""The forward algorithms as PyTensor functions: arrays in, one log-likelihood for each sequence out."""

from bayes_hmm.likelihood.markov import hmm_loglik

__all__ = ["hmm_loglik"]
