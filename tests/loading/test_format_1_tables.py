"""An upgraded table of format 1 gives the numbers of the release that wrote that format."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayes_hmm as bh
from bayes_hmm.loading.format_1_tables import upgraded_table

# Each sequence's log-likelihood, as that release computed it.
WRITTEN = {
    "midnight": {0: -11.186321158},
    "short years": {0: -11.06756419},
    "no year": {0: -11.186321158},
    "calendar": {0: -11.162350827},
    "calendar in continuous time": {0: -11.047255196},
    "calendar as a covariate": {0: -10.957797468},
    "months as levels": {1: -6.999807877, 2: -4.778475492},
    "hours": {0: -11.186445509},
    "ids in two cases": {"bob": -6.460884184, "elk": -6.735298415},
    "float ids": {10**18: -4.458501137, 2 * 10**18: -8.466218196},
    "levels": {0: -14.791228877},
    "groups": {0: -16.262473867},
    "one category": {0: -12.353831117},
    "follow-up": {1: -5.505170186, 2: -0.9, 3: -5.505170186},
}


def stored_cases():
    """Models, each with a table whose meaning that format guessed."""
    y = np.array([0.2, 2.9, 3.3, -0.4, 0.8, 2.1])
    normal, chain = {"y": bh.Normal()}, {"initial": [0.6, 0.4], "y_mu": [0, 3], "y_sigma": 1}
    moves, rates = chain | {"transition": [[0.9, 0.1], [0.2, 0.8]]}, chain | {"generator": [[-0.2, 0.2], [0.1, -0.1]]}
    timed, clocked = bh.HMM(2, normal, time="t"), bh.CTHMM(2, normal, time="t", unit="days")
    days = [20240129, 20240130, 20240131, 20240201, 20240202, 20240203]
    sloped = bh.HMM(2, {"y": bh.Normal(mu="~ x")})
    grouped = bh.HMM(2, {"y": bh.Normal(mu="~ (1 | g)")})
    dying = bh.CTHMM(2, time="t", unit="days", known="s", exact=[1], sequence="id", follow_up="end")
    deaths = {"id": [1, 1, 2, 2, 3, 3], "s": [0, 1, 0, 0, 0, 1], "t": pd.date_range("2020", periods=6, freq="90D")}
    cases = {
        "midnight": (timed, moves, {"t": ["23:30", "23:40", "23:50", "00:00", "00:10", "00:20"]}),
        "short years": (
            clocked,
            rates,
            {"t": ["12/29/68", "12/30/68", "12/31/68", "01/13/69", "01/14/69", "01/15/69"]},
        ),
        "no year": (timed, moves, {"t": ["29 Dec", "30 Dec", "31 Dec", "01 Jan", "02 Jan", "03 Jan"]}),
        "calendar": (timed, moves, {"t": days}),
        "calendar in continuous time": (clocked, rates, {"t": days}),
        "calendar as a covariate": (
            bh.HMM(2, {"y": bh.Normal(mu="~ t")}, time="t"),
            moves | {"y_mu_coef": 1e-8},
            {"t": days},
        ),
        "months as levels": (
            bh.HMM(2, {"y": bh.Normal(mu="~ t")}, time="t", sequence="id"),
            moves | {"y_mu_coef": [[1, 2]] * 2},
            {"t": ["Jan 2020", "Feb 2020", "Mar 2020"] * 2, "id": [1, 1, 1, 2, 2, 2]},
        ),
        "hours": (timed, moves, {"t": [21, 22, 23, 0, 1, 2]}),
        "ids in two cases": (
            bh.HMM(2, normal, sequence="id"),
            moves,
            {"id": ["elk", "ELK", "Bob", "elk", "bob", "bob"]},
        ),
        "float ids": (bh.HMM(2, normal, sequence="id"), moves, {"id": [1e18] * 2 + [2e18] * 4}),
        "levels": (sloped, moves | {"y_mu_coef": [[1], [2]]}, {"x": ["wet", "Wet", "Dry", "wet", "dry", "Dry"]}),
        "groups": (
            grouped,
            moves | {"y_mu_g_sd": 1, "y_mu_g_z": [[1, -1], [0.5, 2]]},
            {"g": ["elk", "ELK", "elk"] + ["Bob"] * 3},
        ),
        "one category": (
            bh.HMM(2, normal | {"c": bh.Categorical()}),
            moves | {"c_p": [[1], [1]]},
            {"c": ["yes", "Yes", "yes"] * 2},
        ),
        "follow-up": (
            dying,
            {"generator": [[-0.01, 0.01], [0, 0]]},
            deaths | {"end": ["12/31/21"] * 2 + ["-"] * 2 + ["1/13/22"] * 2},
        ),
    }
    return {name: (model, values, pd.DataFrame({"y": y} | columns)) for name, (model, values, columns) in cases.items()}


def upgraded(name):
    model, values, table = stored_cases()[name]
    return model.fix(upgraded_table(table, model), **values)


@pytest.mark.parametrize("name", WRITTEN)
def test_the_numbers_stay_and_survive_another_save(name, tmp_path):
    (fit := upgraded(name)).save(tmp_path / "fit.nc")
    for terms in (fit.log_likelihood(), bh.load(tmp_path / "fit.nc").log_likelihood()):
        assert terms["sequence"].values.tolist() == list(WRITTEN[name])
        np.testing.assert_allclose(terms.values.ravel(), list(WRITTEN[name].values()), atol=1e-8)


def test_follow_up_ends_where_it_did():
    fit = upgraded("follow-up")
    assert fit._bound.censoring(fit._fitted).ends.tolist() == [730, 90, 383]


def test_follow_up_that_spells_a_date_stays_a_length_of_time():
    model, values, table = stored_cases()["follow-up"]
    for end, stored in (("end", table.assign(end=20241231)), (20241231, table)):
        other = replace(model, follow_up=end)
        fit = other.fix(upgraded_table(stored, other), **values)
        assert fit._bound.censoring(fit._fitted).ends.tolist() == [20241231, 90, 20241231]


def test_a_plain_table_is_left_as_it_is():
    model, _, table = stored_cases()["calendar"]
    pd.testing.assert_frame_equal(upgraded_table(table.assign(t=range(6)), model), table.assign(t=range(6)))


def test_its_own_times_still_serve_and_new_ones_are_checked():
    fit = upgraded("calendar")
    assert fit.forecast(2).sizes["step"] == 2
    assert fit.smooth(fit.simulate(random_seed=0)).sizes["obs"] == 6
    assert fit.online().update({"t": 20240204, "y": 9.0})[1] > 0.99
    with pytest.raises(bh.DataError, match="YYYYMMDD"):
        fit.smooth(stored_cases()["calendar"][2])


def test_a_second_table_keeps_the_groups_of_the_first():
    model, _, table = stored_cases()["groups"]
    second = table.assign(g=["ELK", "ELK", "BOB", "new", "NEW", "new"])
    groups = upgraded_table(second, model, upgraded_table(table, model))["g"]
    assert groups.tolist() == ["elk", "elk", "Bob", "new", "new", "new"]
