"""The online filter gives the batch filter's numbers."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_hmm as bh
from tests.support.conformance import CASES


def followed(online, frame):
    return np.array([online.update(row) for row in frame.to_dict("records")])


@pytest.mark.parametrize("name", CASES)
def test_updates_match_the_filter_from_the_start_and_after_a_history(name):
    fit, frame = CASES[name].fixed(), CASES[name].simulate()
    frame = frame[frame.id < 4].groupby("id").head(14)
    frame = frame.sort_values("t", kind="stable")  # the sequences arrive interleaved
    expected, half = fit.filter(frame).values, len(frame) // 2
    np.testing.assert_allclose(followed(fit.online(frame[:1]), frame[1:]), expected[1:], atol=1e-6)
    np.testing.assert_allclose(followed(fit.online(frame[:half][::-1]), frame[half:]), expected[half:], atol=1e-6)


def test_new_groups_whose_sequences_arrive_interleaved_match_the_filter_but_for_noise():
    fit, frame = CASES["movement"].fixed(), CASES["movement"].simulate()
    frame = frame[frame.id < 4].groupby("id").head(8).assign(herd=lambda f: f.id + 50).sort_values(["t", "id"])
    np.testing.assert_allclose(followed(fit.online(frame[:9]), frame[9:]), fit.filter(frame)[9:], atol=0.02)


@pytest.fixture(scope="module")
def lagged():
    """Three draws of a model that cannot go back to its first state."""
    model = bh.HMM(2, {"y": bh.Normal(ar=2)}, time="t", step=1, known="status", allowed=[(0, 1)])
    common = dict(initial=[0.9, 0.1], y_mu=[0, 3], y_ar=[[0.3, 0.1], [0.1, 0.0]], transition=[[0.9, 0.1], [0, 1]])
    fits = [model.fix(**common, y_sigma=[sigma, 1]) for sigma in (1.0, 1.2, 1.5)]
    posterior = xr.concat([fit.posterior for fit in fits], "draw").assign_coords(draw=range(3))
    return bh.Fit(model, fits[0]._bound, None, {"posterior": posterior}, "bootstrap")


def test_skipped_steps_missing_lags_and_known_states(lagged):
    frame = pd.DataFrame({"t": [0, 1, 2, 3, 7, 8, 9, 10, 11, 12, 13, 14], "status": [None] * 5 + [0] + [None] * 6})
    frame["y"] = [0.1, 0.5, 2, 1, 2, 2, 3, np.nan, 1, 3, 2, 4]
    np.testing.assert_allclose(followed(lagged.online(), frame), lagged.filter(frame), atol=1e-12)


def test_a_state_that_underflows_can_come_back(lagged):
    frame = pd.DataFrame({"t": range(9), "y": [0, 0, 0, *[3.0] * 5, -3000], "status": None})
    frame = pd.concat([frame[:3], pd.DataFrame({"t": range(3, 1500), "y": 4.5}), frame[-1:].assign(t=1500)])
    expected = lagged.filter(frame).values
    assert expected[-2, 0] == 0 and expected[-1, 0] > 0.5
    np.testing.assert_allclose(followed(lagged.online(frame[:-3]), frame[-3:]), expected[-3:], atol=1e-9)


def test_a_bad_row_is_refused_and_changes_nothing(lagged):
    frame = pd.DataFrame({"t": range(4), "y": [0.0, 1, 2, 1], "status": [None, None, 1, None]})
    online = lagged.online(frame[:3])
    for row, message in [
        ({"t": 3, "y": 1.0, "status": 0}, "impossible"),
        ({"t": 0, "y": 1.0}, "later"),
        ({"t": 2, "y": 1.0}, "twice"),
        ({"t": 3, "x": 1.0}, "no column 'y'"),
        ({"t": 3, "y": [1.0, 2.0]}, "one value of 'y'"),
        ({"t": "2024-01-01", "y": 1.0}, "Give numbers"),
    ]:
        with pytest.raises(bh.DataError, match=message):
            online.update(row)
    np.testing.assert_allclose(online.update({"t": 3, "y": 1.0}), lagged.filter(frame)[-1])
    online.forget()
    np.testing.assert_allclose(online.update({"t": 0, "y": None}), [0.9, 0.1])


def test_an_episode_may_outlast_every_age_limit_so_far():
    model = bh.HSMM(2, {"y": bh.Normal()}, dwell=bh.dwell.Poisson(), start="age")
    fit = model.fix(initial=[0.5, 0.5], y_mu=[0, 4], y_sigma=[0.1, 0.1], dwell_mu=[3, 4])
    frame = pd.DataFrame({"y": [*np.zeros(70), 2.0, 2.0, 2.01, 4.0], "age": [3, *[np.nan] * 73]})
    np.testing.assert_allclose(followed(fit.online(), frame), fit.filter(frame), atol=1e-9)


def test_a_count_may_pass_through_numbers_that_spell_a_date(lagged):
    frame = pd.DataFrame({"t": 20240098 + np.arange(8), "y": np.arange(8.0), "status": None})
    np.testing.assert_allclose(followed(lagged.online(), frame), lagged.filter(frame), atol=1e-12)


def test_what_is_kept_does_not_grow(lagged):
    online = lagged.online()
    followed(online, pd.DataFrame({"t": range(20), "y": 0.0}))
    [track] = online._tracks.values()
    assert len(track.rows) == 2 and track.weights.shape == (3, 2, 1)


def test_a_move_whose_probability_underflows_can_still_be_made():
    model = bh.CTHMM(2, time="t", known="status", allowed=[(0, 1)], initial=[0.5, 0.5])
    fit, frame = model.fix(generator=[[-1, 1], [0, 0]]), pd.DataFrame({"t": [0, 2000], "status": [0, 0]})
    np.testing.assert_allclose(followed(fit.online(), frame), [[1, 0], [1, 0]])
