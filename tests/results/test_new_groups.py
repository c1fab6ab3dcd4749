"""A group that the fit has not seen learns its effects from its own rows. Quadrature gives the right answers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.support import quadrature as exact

SD = np.array([1.0, 0.8])
PRIOR = np.outer(*exact.level_weights(exact.CENTRES, SD))


@pytest.fixture(scope="module")
def fit():
    """Fixed values, repeated as many draws, with one known person."""
    values = {"initial": exact.INITIAL, "transition": exact.TRANSITION, "y_mu": exact.CENTRES, "y_mu_id_sd": SD}
    known = pd.DataFrame({"id": "known", "y": [0.3, 2.0, 3.5]})
    one = replace(exact.MODEL, priors=None).fix(known, **values, y_mu_id_z=[[0.5], [-1.0]])
    return one._with_groups({"posterior": one.posterior.isel(draw=[0] * 1000).assign_coords(draw=np.arange(1000))})


@pytest.fixture(scope="module")
def new():
    return exact.people().query("id in ['p0', 'p1', 'p3']")


def filters(data):
    found = np.concatenate(
        [np.einsum("tabk,ab->tk", exact.forward(rows["y"]), PRIOR) for _, rows in data.groupby("id")]
    )
    return found / found.sum(axis=1, keepdims=True)


def test_the_likelihood_integrates_the_effects_out(fit, new):
    found = np.log(np.exp(fit.log_likelihood(new)).mean(("chain", "draw")))
    expected = [np.log((exact.forward(rows["y"])[-1].sum(axis=-1) * PRIOR).sum()) for _, rows in new.groupby("id")]
    assert_allclose(found, expected, atol=0.03)


def test_smoothing_and_forecasts_use_the_new_rows(fit, new):
    last = ~new["id"].duplicated(keep="last").to_numpy()
    assert_allclose(fit.smooth(new)[last], filters(new)[last], atol=0.05)
    expected = []
    for _, rows in new.groupby("id"):
        ahead = PRIOR[..., None] * exact.forward(rows["y"])[-1] @ exact.TRANSITION
        expected.append((ahead[..., 0].sum(axis=1) + ahead[..., 1].sum(axis=0)) @ exact.LEVELS / ahead.sum())
    assert_allclose(fit.forecast(1, data=new, random_seed=0)["y"].mean(("chain", "draw", "step")), expected, atol=0.12)


def test_the_filter_uses_only_the_rows_so_far_and_leaves_known_groups_alone(fit, new):
    known = pd.DataFrame({"id": "known", "y": [0.3, 2.0, 3.5]})
    found = fit.filter(pd.concat([new, known], ignore_index=True))
    assert_allclose(found[:-3], filters(new), atol=0.09)
    assert_allclose(found[-3:], fit.filter())
    changed = new.assign(y=np.where(new.groupby("id").cumcount() < 2, new["y"], 9.0))
    early = (new.groupby("id").cumcount() < 2).to_numpy()
    assert_allclose(fit.filter(changed)[early], found[:-3][early])


@pytest.mark.parametrize("clock", ["none", "restarts", "runs on", "dates"])
def test_a_groups_sequences_inform_each_other_only_if_their_order_is_sure(new, clock):
    rows = new.query("id == 'p3'").assign(id=7, day=np.repeat(["9", "10"], 6), t=np.arange(12))
    rows["t"] = {"restarts": rows["t"] % 6, "dates": pd.date_range("2020", periods=12)}.get(clock, rows["t"])
    model = replace(exact.MODEL, priors=None, sequence=["id", "day"], time=None if clock == "none" else "t")
    values = {"initial": exact.INITIAL, "transition": exact.TRANSITION, "y_mu": exact.CENTRES, "y_mu_id_sd": SD}
    found = model.fix(rows.assign(id=1), **values, y_mu_id_z=[[0], [0]]).filter(rows)
    learned = exact.forward(rows["y"][:6])[-1].sum(axis=-1) if clock in ("runs on", "dates") else 1
    second = np.einsum("tabk,ab->tk", exact.forward(rows["y"][6:]), PRIOR * learned)
    assert_allclose(found, np.vstack([filters(rows[:6]), second / second.sum(axis=1, keepdims=True)]), atol=0.09)


def test_the_online_filter_learns_as_rows_arrive(fit, new):
    rows = new.query("id == 'p3'")
    online = fit.online(rows[:5])
    found = [online.update(row) for row in rows[5:].to_dict("records")]
    assert_allclose(found, filters(rows)[5:], atol=0.09)
    online.forget("p3")
    assert_allclose(online.update({"id": "p3", "y": 1.5}), filters(pd.DataFrame({"id": 0, "y": [1.5]}))[0], atol=0.09)
