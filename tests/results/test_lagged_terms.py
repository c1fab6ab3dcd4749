"""Leave-one-out terms under autoregression, against sums over all paths and plain quadrature."""

from functools import partial
from itertools import groupby, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import bayes_hmm as bh
from tests.support.scores import row_terms

INITIAL, TRANSITION = np.array([0.3, 0.7]), np.array([[0.8, 0.2], [0.3, 0.7]])
MU, SIGMA, AR = np.array([0.0, 3.0]), np.array([0.5, 1.0]), np.array([[0.5, -0.2], [-0.3, 0.4]])
Y = np.array([0.3, 2.5, 3.1, 0.9, -0.2, 2.8, np.nan, 1.0, 2.0, 3.5])


def every_path(n_rows):
    return np.array(list(product(range(2), repeat=n_rows)))


def densities(y, paths, ar, sigma=SIGMA, logpdf=stats.norm.logpdf):
    """Each path's log-density of y (..., rows). A row with a missing lag has none."""
    order, total = ar.shape[1], 0.0
    for t in range(order, y.shape[-1]):
        mean = MU + y[..., t - order : t][..., ::-1] @ ar.T
        table = logpdf(y[..., t, None], loc=mean, scale=np.broadcast_to(sigma, (y.shape[-1], 2))[t])
        total = total + np.nan_to_num(table)[..., paths[:, t]]
    return total


def integrated(y, t, paths, ar, grid=(-15, 20, 701), **options):
    """The same with row t integrated out, unless it has no density."""
    if t < ar.shape[1] or np.isnan(y[t - ar.shape[1] : t + 1]).any():
        return densities(y, paths, ar, **options)
    points, step = np.linspace(*grid, retstep=True)
    moved = np.where(np.arange(len(y)) == t, points[:, None], y)
    return logsumexp(densities(moved, paths, ar, **options), axis=0) + np.log(step)


def expected_terms(log_prior, paths, columns, rows, **options):
    whole = logsumexp(log_prior + sum(densities(y, paths, ar, **options) for y, ar in columns))
    return [
        whole - logsumexp(log_prior + sum(integrated(y, t, paths, ar, **options) for y, ar in columns)) for t in rows
    ]


def markov_prior(paths):
    return np.log(INITIAL[paths[:, 0]]) + np.log(TRANSITION[paths[:, :-1], paths[:, 1:]]).sum(axis=1)


@pytest.mark.parametrize(("start", "end"), [("entry", "complete"), ("equilibrium", "censored")])
def test_a_semi_markov_chain(start, end):
    means, ages = np.array([1.5, 3.0]), np.arange(100)

    def prior(path):
        runs, total = [(k, len(list(run))) for k, run in groupby(path)], np.log(INITIAL[path[0]])
        for number, (k, length) in enumerate(runs):
            law = stats.poisson(means[k], loc=1)
            ends = (
                law.sf(length + ages - 1) if number == len(runs) - 1 and end == "censored" else law.pmf(length + ages)
            )
            total += np.log(ends.sum() / law.mean() if number == 0 and start == "equilibrium" else ends[0])
        return total

    model = bh.HSMM(2, {"y": bh.Normal(ar=2)}, dwell=bh.dwell.Poisson(), sequence="id", start=start, end=end)
    fit = model.fix(initial=INITIAL, dwell_mu=means, y_mu=MU, y_sigma=SIGMA, y_ar=AR)
    expected = []
    for y in (Y[:6], Y[6:]):
        paths = every_path(len(y))
        rows = range(2 + np.isnan(y[0]), len(y))
        expected += expected_terms(np.array([prior(path) for path in paths]), paths, [(y, AR)], rows)
    assert_allclose(row_terms(fit, {"y": Y, "id": [0] * 6 + [1] * 4}), expected, atol=1e-6)


def test_several_columns_of_different_orders():
    model = bh.HMM(2, {"y": bh.Normal(ar=2), "z": bh.Normal(ar=1)})
    values = {"y_mu": MU, "y_sigma": SIGMA, "y_ar": AR, "z_mu": MU, "z_sigma": SIGMA, "z_ar": AR[:, :1]}
    fit, paths, z = model.fix(initial=INITIAL, transition=TRANSITION, **values), every_path(10), np.nan_to_num(Y[::-1])
    expected = expected_terms(markov_prior(paths), paths, [(Y, AR), (z, AR[:, :1])], range(1, 10))
    assert_allclose(row_terms(fit, {"y": Y, "z": z}), expected, atol=1e-6)


def test_heavy_tails_and_a_spread_that_varies_widely():
    data = pd.DataFrame({"y": Y[:6], "x": [0.0, 1, 1, -4, 1, 1]})
    model = bh.HMM(2, {"y": bh.StudentT(sigma="~ x", nu=9, ar=1)})
    values = {"y_mu": MU, "y_sigma": SIGMA, "y_sigma_coef": [[0.75], [0.75]], "y_ar": AR[:, :1]}
    fit, paths = model.fix(data, initial=INITIAL, transition=TRANSITION, **values), every_path(6)
    options = {"sigma": SIGMA * np.exp(0.75 * data[["x"]].to_numpy()), "logpdf": partial(stats.t.logpdf, df=9)}
    whole = logsumexp(markov_prior(paths) + densities(Y[:6], paths, AR[:, :1], **options))
    parts = [integrated(Y[:6], t, paths, AR[:, :1], (-40, 40, 10001), **options) for t in range(1, 6)]
    assert_allclose(row_terms(fit, data), whole - logsumexp(markov_prior(paths) + parts, axis=1), atol=1e-5)


def test_a_step_that_underflows():
    # The chain is known to stay in the first state, for a thousand mean sojourns between rows.
    model = bh.CTHMM(["a", "b"], {"y": bh.Normal(ar=1)}, time="t", known="s", allowed=[("a", "b")])
    fit = model.fix(initial=[1, 0], generator=[[-1, 1], [0, 0]], y_mu=MU, y_sigma=SIGMA, y_ar=AR[:, :1])
    data = {"y": Y[:5], "t": 1e3 * np.arange(5), "s": [None] * 4 + ["a"]}
    expected = expected_terms(np.zeros(1), np.zeros((1, 5), dtype=int), [(Y[:5], AR[:, :1])], range(1, 4))
    assert_allclose(row_terms(fit, data).sel(obs=[1, 2, 3]), expected, atol=1e-6)


def test_coefficients_of_zero_change_nothing_beside_exact_deaths():
    def terms(y, order, **ar):
        model = bh.CTHMM(3, {"y": bh.Normal(ar=order)}, time="t", sequence="id", known="s", exact=[2], allowed=moves)
        fit = model.fix(initial=[0.3, 0.7, 0], generator=rates, y_mu=MU, y_sigma=SIGMA, **ar)
        return row_terms(fit, data.assign(y=y))

    moves, rates = [(0, 1), (0, 2), (1, 2)], [[0, 0.3, 0.1], [0, 0, 0.5], [0, 0, 0]]
    data, y = pd.DataFrame({"id": [0] * 7 + [1] * 3, "t": range(10), "s": np.where(np.isnan(Y), 2, np.nan)}), Y.copy()
    y[[0, 7]] = np.nan
    assert_allclose(terms(Y, 1, y_ar=[[0.0], [0.0]]).drop_sel(obs=[0, 7], errors="ignore"), terms(y, 0), atol=1e-6)
