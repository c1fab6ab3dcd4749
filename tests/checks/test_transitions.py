"""Observed against expected transitions pass a true model, and say where a wrong one fails."""

import numpy as np
import pandas as pd
import pytest

import bayes_hmm as bh
from tests.support.ageing import OPTIONS, cohort, gompertz


def test_ageing_passes_and_a_constant_rate_does_not():
    data = cohort(300, 1).sample(frac=1, random_state=1)
    check = gompertz().check_transitions(data, draws=60, random_seed=1)
    last, table = data.sort_values("t").groupby("id").last(), check.table.loc["alive to dead"]
    deaths = last[last.status == "dead"]
    assert check.ok
    assert table.loc["count", "observed"] == len(deaths)
    oldest = table.index[-1]
    assert table.loc[oldest, "observed"] == (deaths.age > float(oldest.split()[-1])).sum()

    constant = bh.CTHMM(**OPTIONS).fit_mle(data, random_seed=1).check_transitions(by="age", draws=60, random_seed=1)
    assert not constant.ok
    assert constant.table["replicated"].iloc[0] == pytest.approx(len(deaths), rel=0.08)
    assert len(constant.plot().axes) == 1


def test_dated_sojourns_are_checked_in_time():
    data = cohort(800, 1, visits=3)
    ends, total = data.groupby("id").t.max(), {"total": np.sum}
    check = gompertz().check_durations(data, statistics=total, draws=60, random_seed=1)
    assert check.ok
    found = check.table["observed"]["alive"][["mean", "median", "total"]]
    np.testing.assert_allclose(found, [ends.mean(), ends.median(), ends.sum()], rtol=0.01)
    assert check.table.loc["dead"].index.tolist() == ["episodes"]
    curves = check.curves.sel(state="alive", part="observed")
    assert (curves.pmf * (curves.duration_end - curves.duration)).sum() == pytest.approx(1)
    assert check.plot().axes[0].get_xlabel() == "run length (t)"
    assert not bh.CTHMM(**OPTIONS).fit_mle(data, random_seed=1).check_durations(draws=60, random_seed=1).ok


@pytest.mark.parametrize("kind", [bh.HMM, bh.HSMM])
def test_a_covariate_that_the_model_lacks_shows(kind):
    design = pd.DataFrame({"shift": np.tile(np.repeat(["day", "night"], 12), 60)})
    values = dict(initial=[0.5, 0.5], y_mu=[0, 4], y_sigma=1)
    truth = bh.HMM(2, {"y": bh.Normal()}, transitions="~ shift").fix(
        design, transition=[[0.95, 0.05], [0.2, 0.8]], transition_coef=[[0, 2], [0, 0]], **values
    )
    data = truth.simulate(like=design, random_seed=1)
    assert truth.check_transitions(data, draws=100, random_seed=1).ok
    moves = {"transition": [[0.88, 0.12], [0.2, 0.8]]} if kind is bh.HMM else {"dwell_mu": [7, 4], "dwell_alpha": 1}
    wrong = kind(2, {"y": bh.Normal()}).fix(data, **values, **moves)
    check = wrong.check_transitions(by=["shift"], draws=100, random_seed=1)
    assert not check.ok
    assert check.table.loc[("0 to 1", "count with shift = night"), "p_value"] < 0.05
    assert "Try that covariate" in repr(check)
    with pytest.raises(ValueError, match="by names 'y', which the model simulates"):
        wrong.check_transitions(by="y")
