"""A model's options, however they are written, mean what the plain spelling means or get an error."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayes_hmm as bh
from tests.support.counts import COUNTS, PARAMETERS, clean, fixed

STATES, EMISSIONS = ["low", "high"], {"count": bh.Poisson()}


def test_an_iterator_is_not_used_up_by_being_checked():
    model = bh.HMM(iter("abc"), EMISSIONS, allowed=itertools.pairwise("abc"))
    assert repr(model) == repr(bh.HMM(["a", "b", "c"], EMISSIONS, allowed=[("a", "b"), ("b", "c")]))


@pytest.mark.parametrize("labelled", [pd.Series, lambda v, states: xr.DataArray(v, {"state": states}, "state")])
def test_labelled_values_follow_their_labels(labelled):
    assert bh.HMM(STATES, EMISSIONS, initial=labelled([0.6, 0.4], STATES)).initial == [0.6, 0.4]
    assert bh.HMM(STATES, EMISSIONS, initial=labelled([0.4, 0.6], STATES[::-1])).initial == [0.6, 0.4]
    means = labelled(PARAMETERS["count_mu"][::-1], STATES[::-1])
    np.testing.assert_allclose(
        bh.HMM(STATES, EMISSIONS).fix(**PARAMETERS | {"count_mu": means}).smooth(COUNTS), clean()
    )


def test_both_axes_of_a_labelled_matrix_follow_their_labels():
    model, matrix = bh.HMM(STATES, EMISSIONS), pd.DataFrame(PARAMETERS["transition"], STATES, STATES)
    named = matrix.rename_axis(index="from_state", columns="to_state")
    for given in (
        *(matrix, matrix[STATES[::-1]], matrix[::-1], matrix.to_dict("index"), named.T),
        *(
            xr.DataArray(named[::-1]),
            xr.DataArray(named.T),
            xr.DataArray(named.T.values, dims=("to_state", "from_state")),
        ),
    ):
        np.testing.assert_allclose(model.fix(**PARAMETERS | {"transition": given}).smooth(COUNTS), clean())


def test_an_intercept_alone_is_no_formula():
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        fit = bh.HMM(STATES, {"count": bh.Poisson(mu="~ 1")}, transitions="~ 1").fix({"count": COUNTS}, **PARAMETERS)
    xr.testing.assert_identical(fit.posterior, fixed().posterior)
    np.testing.assert_allclose(fit.smooth(), clean())


@pytest.mark.parametrize(("step", "frequency"), [("month", "MS"), ("months", "ME"), (np.timedelta64(1, "h"), "h")])
def test_a_step_in_calendar_months_or_from_numpy(step, frequency):
    frame = pd.DataFrame({"count": COUNTS, "t": pd.date_range("2021", periods=len(COUNTS), freq=frequency)})
    expected = clean(np.where(frame.index == 5, np.nan, COUNTS))[frame.index != 5]
    np.testing.assert_allclose(fixed(time="t", step=step).smooth(frame.drop(5)), expected)


def test_a_bare_number_is_no_unit():
    with pytest.raises(ValueError, match="7 is not a length of time"):
        bh.CTHMM(2, EMISSIONS, time="t", unit=7)


def test_a_column_is_not_read_for_another_that_differs_in_case():
    fit = fixed(time="Count")
    np.testing.assert_allclose(fit.smooth({"count": COUNTS, "Count": range(len(COUNTS))}), clean())
    with pytest.raises(bh.DataError, match="no column 'count'"):
        fit.smooth({"Count": range(5)})
    assert list(fit.simulate(5, random_seed=1)) == ["Count", "count", "hidden_state"]


def test_a_coming_covariate_is_not_taken_for_the_time():
    frame = pd.DataFrame({"count": COUNTS, "t": range(len(COUNTS)), "T": np.linspace(10, 30, len(COUNTS))})
    fit = bh.HMM(STATES, EMISSIONS, time="t", transitions="~ T").fix(frame, **PARAMETERS, transition_coef=0)
    ahead = fit.forecast(future={"T": [20.0, 25.0]})["probability"].values[0, 0, 0]
    np.testing.assert_allclose(ahead, clean([*COUNTS, np.nan, np.nan])[-2:])


def test_a_prior_needs_a_draw():
    with pytest.raises(ValueError, match="draws must be a whole number"):
        bh.HMM(STATES, EMISSIONS).sample_prior(COUNTS, draws=0)


def test_a_permuted_fit_no_longer_claims_its_first_order():
    estimate = bh.HMM(STATES, EMISSIONS).fit_mle(bh.datasets.earthquakes(), starts=2, random_seed=1)
    assert "rising count_mu" in repr(estimate.permute([0, 1]))
    assert "rising count_mu" not in repr(estimate.permute([1, 0]))


def test_a_cut_uniform_prior_keeps_its_own_ends():
    for upper in (5, 50):
        target = bh.HMM(2, {"y": bh.Normal()}, priors={"y_sigma": pm.Uniform.dist(-1, upper)})._target(COUNTS)
        x = np.zeros(target.size)
        chain, log_emission = target.bound.evaluate(target.constrain(x), target.observed)
        assert target.density(0.0)(x)[0] == pytest.approx(chain.loglik(log_emission).sum())


def test_an_online_row_is_not_read_for_another_that_differs_in_case():
    with pytest.raises(bh.DataError, match="no column 'count'"):
        fixed(time="Count", step=1).online().update({"Count": 3})


def test_a_table_of_dwell_lengths_cannot_order_the_states():
    with pytest.raises(ValueError, match="order_by must be one of"):
        bh.HSMM(2, EMISSIONS, dwell=bh.dwell.FreePmf(maximum=3), order_by="dwell_p").describe(COUNTS)
