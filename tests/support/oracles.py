"""Slow, plain computations that share no code with the package."""

import itertools

import numpy as np
from scipy.special import logsumexp


def log(x):
    with np.errstate(divide="ignore"):
        return np.log(x)


def enumerate_paths(log_prior, log_emission):
    """Every path of one sequence, and its log joint probability with the data."""
    n_rows, n_states = log_emission.shape
    paths = np.array(list(itertools.product(range(n_states), repeat=n_rows)))
    return paths, np.array([log_prior(path) + log_emission[np.arange(n_rows), path].sum() for path in paths])


def markov_prior(initial, matrices):
    """The log probability of a path, where matrices[t] governs the move from t to t + 1."""
    return lambda path: (
        log(initial[path[0]]) + sum(log(matrices[t][i, j]) for t, (i, j) in enumerate(itertools.pairwise(path)))
    )


def marginals(paths, log_joint, n_states):
    weights = np.exp(log_joint - logsumexp(log_joint))
    return np.einsum("p,ptk->tk", weights, np.eye(n_states)[paths])


def finite_differences(function, x, step=1e-6):
    gradient = np.zeros_like(x)
    for at in np.ndindex(x.shape):
        bump = np.zeros_like(x)
        bump[at] = step
        gradient[at] = (function(x + bump) - function(x - bump)) / (2 * step)
    return gradient


def check_chain(chain, priors, log_emission, n_samples=0):
    """Every algorithm of a chain agrees with enumeration. `priors` holds a function for each sequence."""
    n_states = log_emission.shape[1]
    smooth, pairwise = chain.smooth(log_emission), chain.pairwise(log_emission)
    leave_out, best = chain.leave_out(log_emission), chain.viterbi(log_emission)
    rng = np.random.default_rng(0)
    samples = np.array([chain.sample(log_emission, rng) for _ in range(max(n_samples, 1))])
    for s, (start, length) in enumerate(zip(chain.starts, chain.lengths, strict=True)):
        rows = slice(start, start + length)
        paths, joint = enumerate_paths(priors[s], log_emission[rows])
        np.testing.assert_allclose(chain.loglik(log_emission)[s], logsumexp(joint), rtol=1e-11, atol=1e-11)
        np.testing.assert_allclose(smooth[rows], marginals(paths, joint, n_states), atol=1e-9)
        posterior, one_hot = np.exp(joint - logsumexp(joint)), np.eye(n_states)[paths]
        pairs = np.einsum("p,pti,ptj->tij", posterior, one_hot[:, :-1], one_hot[:, 1:])
        np.testing.assert_allclose(pairwise[rows], [*pairs, np.zeros((n_states, n_states))], atol=1e-9)
        number = n_states ** np.arange(length)[::-1]
        np.testing.assert_allclose(joint[best[rows] @ number], joint.max(), rtol=1e-11, atol=1e-11)
        np.testing.assert_allclose(chain.log_prior(best)[s], priors[s](best[rows]), atol=1e-9)
        assert np.isfinite(joint[samples[:, rows] @ number]).all()
        if n_samples:
            seen = np.bincount(samples[:, rows] @ number, minlength=len(paths)) / n_samples
            np.testing.assert_allclose(seen, posterior, atol=2.5 / np.sqrt(n_samples))
        for t in range(length):
            without = log_emission[rows].copy()
            without[t] = 0
            expected = marginals(*enumerate_paths(priors[s], without), n_states)[t]
            np.testing.assert_allclose(leave_out[start + t], expected, atol=1e-9)


def check_filter(chain, priors, log_emission):
    """The filter and the prediction agree with enumeration in which later rows are missing."""
    n_states = log_emission.shape[1]
    for result, seen in ((chain.filter(log_emission), 1), (chain.predict(log_emission), 0)):
        for prior, start, length in zip(priors, chain.starts, chain.lengths, strict=True):
            for t in range(length):
                past = log_emission[start : start + length].copy()
                past[t + seen :] = 0
                expected = marginals(*enumerate_paths(prior, past), n_states)[t]
                np.testing.assert_allclose(result[start + t], expected, atol=1e-9)
    at_ends = chain.filter(log_emission)[chain.starts + chain.lengths - 1]
    np.testing.assert_allclose(np.exp(chain.last_log_filter(log_emission)).sum(axis=2), at_ends, atol=1e-9)


def check_ahead(chain, priors, log_emission, steps, rng, n_samples=2000):
    """With the last `steps` rows of each sequence empty, `ahead` has the law of their states under enumeration."""
    n_states, ends = log_emission.shape[1], chain.starts + chain.lengths
    rows = np.concatenate([np.arange(end - n, end) for end, n in zip(ends, steps, strict=True)])
    log_emission[rows] = 0
    laws, samples = map(
        np.array, zip(*(chain.ahead(log_emission, rows, steps, rng) for _ in range(n_samples)), strict=True)
    )
    for prior, start, end, n, last in zip(priors, chain.starts, ends, steps, np.cumsum(steps), strict=True):
        paths, joint = enumerate_paths(prior, log_emission[start:end])
        np.testing.assert_allclose(laws[0, last - n : last], marginals(paths, joint, n_states)[-n:], atol=1e-9)
        number, posterior = n_states ** np.arange(n), np.exp(joint - logsumexp(joint))
        expected = np.bincount(paths[:, -n:] @ number, posterior, n_states**n)
        seen = np.bincount(samples[:, last - n : last] @ number, minlength=n_states**n) / n_samples
        np.testing.assert_allclose(seen, expected, atol=2 / np.sqrt(n_samples))
        assert expected[seen > 0].all()
