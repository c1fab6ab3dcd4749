"""Maxima on the boundary, their bootstrap intervals, and follow-up in whatever simulates deaths."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import bayes_hmm as bh
from tests.support.normal import QUIET, TWO, simulate

pytestmark = pytest.mark.filterwarnings("ignore::bayes_hmm.FitWarning")
SURVIVAL = bh.CTHMM(
    ["alive", "dead"],
    allowed=[("alive", "dead")],
    exact=["dead"],
    sequence="id",
    time="t",
    known="s",
    transitions="~ ward",
)
CHOICE = bh.HMM(1, {"y": bh.Bernoulli(p="~ x")})


def cohort(safe):
    """Three wards followed for 4 years. Nobody dies on the `safe` one."""
    people = pd.DataFrame({"id": range(240), "ward": np.repeat(["a", "b", "c"], [15, 25, 200])})
    death = np.where(people.ward == safe, np.inf, np.random.default_rng(4).exponential(5, 240))
    last = people.assign(t=np.minimum(death, 4), s=np.where(death < 4, "dead", "alive"))
    return pd.concat([people.assign(t=0.0, s="alive"), last], ignore_index=True)


@pytest.mark.parametrize(("safe", "years", "within"), [("b", 100, 0.1), ("a", 60, 0.3)])
def test_a_group_without_events_gets_the_exact_limit(safe, years, within, tmp_path):
    # Ward a is the baseline, so there both coefficients run off together, and its limit takes on some of their noise.
    estimate = SURVIVAL.fit_mle(cohort(safe), **QUIET)
    assert [(f.kind, f.problem) for f in estimate.diagnose()] == [("boundary", True)]
    with pytest.warns(bh.FitWarning, match="no finite estimate"):
        result = estimate.bootstrap(60, starts=1, follow_up=4, **QUIET)
    rate, other = (result.dynamics(at={"ward": w}).values.reshape(-1, 2, 2)[:, 0, 1] for w in (safe, "c"))
    assert np.quantile(rate, 0.9) == pytest.approx(-np.log(0.2) / years, rel=within)  # half of P(no event) is 0.1
    assert np.log(other).std() == pytest.approx((cohort(safe).query("ward == 'c'").s == "dead").sum() ** -0.5, rel=0.3)
    result.save(tmp_path / "fit.nc")
    ends = bh.load(tmp_path / "fit.nc").summary("generator_coef")[["eti89_lb", "eti89_ub"]]
    assert np.isinf(ends).to_numpy().tolist() == (
        [[True, False], [False, False]] if safe == "b" else [[False, True]] * 2
    )


def test_finite_estimates_are_not_reported():
    assert SURVIVAL.fit_mle(cohort(None), **QUIET).diagnose().kinds == []
    x = np.linspace(0, 10, 80)
    assert CHOICE.fit_mle({"x": x, "y": (x > 7) ^ np.isin(np.arange(80), [54, 57])}, **QUIET).diagnose().kinds == []


def test_a_threshold_that_separates_the_outcomes_leaves_a_lower_limit_for_the_slope():
    x = np.linspace(0, 10, 80)
    estimate = CHOICE.fit_mle({"x": x, "y": x > 7}, **QUIET)
    assert "boundary" in estimate.diagnose().kinds

    def loss(slope):
        return optimize.minimize_scalar(lambda c: -special.log_expit(np.sign(x - 7) * slope * (x - c)).sum()).fun

    row = estimate.bootstrap(60, starts=1, **QUIET).summary("y_p_coef").iloc[0]
    assert row["eti89_ub"] == np.inf
    assert 0.4 < row["eti89_lb"] / optimize.brentq(lambda slope: loss(slope) + np.log(0.11), 1, 100) < 1.2


def test_a_move_that_was_never_seen_gets_an_upper_limit():
    states = np.repeat([0, 1, 2, 1, 0, 1, 2, 0, 1, 0], 30)
    result = bh.HMM(3, known="s").fit_mle({"s": states}, **QUIET).bootstrap(60, starts=1, **QUIET)
    never = result.posterior["transition"].values[0, :, 0, 2]
    assert np.quantile(never, 0.9) == pytest.approx(1 - 0.2 ** (1 / 119), rel=0.15)


def test_simulated_follow_up_does_not_end_at_a_real_death():
    data, rate = cohort(None), 0.2
    truth = SURVIVAL.fix(data, generator=rate, generator_coef=0)
    for end in (4, None):
        deaths = [(truth.simulate(follow_up=end, random_seed=seed).s == "dead").mean() * 2 for seed in range(15)]
        assert np.mean(deaths) == pytest.approx(1 - np.exp(-4 * rate), abs=0.02)


def test_follow_up_is_refused_where_nobody_can_die():
    with pytest.raises(ValueError, match="follow_up is for a CTHMM"):
        TWO.fit_mle(simulate([0, 3], 100), **QUIET).bootstrap(2, follow_up=5)
