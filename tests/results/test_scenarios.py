"""`at=`, `path=`, `over=` and `by=`, as every result reads them."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import bayes_hmm as bh
from bayes_hmm.display import note
from bayes_hmm.results.scenarios import read_scenarios
from tests.support.small_fits import fixed, own_model

PEOPLE = pd.DataFrame(
    {
        "id": [2, 1, 1, 2, 3, 3, 4, 4],
        "t": [3.0, 0, 2, 1, 0, 4, 0, 1],
        "age": [62.0, 70, 72, 60, np.nan, 74, 50, 51],
        "sex": list("MFFMFFMM"),
        "dose": [5.0, 1, 0, 2, 1, 3, 0, 0],
        "w": [1.0, 2, 2, 1, 4, 4, 3, 3],
        "s": list("baaaabbb"),
    }
)


@cache
def draws(**options):
    model = bh.CTHMM(["a", "b"], known="s", sequence="id", time="t", transitions="~ age + sex + dose", **options)
    data = PEOPLE if "clocks" in options else PEOPLE.fillna(70)
    return model.fix(data, generator=0.1, generator_coef=0.01)._draws()


def ageing(**options):
    return draws(clocks=("age",), **options)


def means(scenarios, column):
    return scenarios.mean(scenarios.rows[column].to_numpy(float)[None, None])[0, 0]


def test_each_sequence_counts_once_by_its_first_row_in_time():
    scenarios = read_scenarios(ageing(), over=PEOPLE)
    assert len(scenarios.rows) == 3  # sequences 1 and 3 are alike, once the clock has run back
    np.testing.assert_allclose(means(scenarios, "age"), (70 + 60 + 70 + 50) / 4)
    np.testing.assert_allclose(means(read_scenarios(ageing(), over=PEOPLE.dropna().drop(columns="id")), "dose"), 11 / 7)


def test_groups_are_averaged_separately_with_the_weights():
    scenarios = read_scenarios(ageing(weights="w"), over=PEOPLE, by="sex")
    assert scenarios.dims["by"].tolist() == ["F", "M"]
    np.testing.assert_allclose(means(scenarios, "age"), [70, (60 + 3 * 50) / 4])
    assert scenarios.attrs["averaged_over"] == "4 sequences, weighted by w, by sex"
    assert read_scenarios(ageing(), over=PEOPLE, by=["sex", "s"]).dims["by"].tolist() == ["F, a", "M, a", "M, b"]


def test_at_overrides_the_frame_and_what_is_held_is_stated():
    scenarios = read_scenarios(ageing(), {"sex": ["F", "M"]}, over=PEOPLE, by="s")
    result = scenarios.label(means(scenarios, "dose")[None, None], ageing(), "dose")
    assert result.dims == ("chain", "draw", "at", "by")
    np.testing.assert_allclose(result.squeeze(), [[4 / 3, 0]] * 2)
    assert note(result.attrs) == (
        "Averaged over 4 sequences, by s. Advancing: age from each one's own value. "
        "Held fixed: sex at F or M, dose at each one's own value."
    )


def test_parts_of_the_rows_add_up_and_an_infinite_value_stays_in_its_group():
    scenarios = read_scenarios(ageing(), over=PEOPLE, by="sex")
    values = np.where(scenarios.rows.sex == "M", np.inf, 2.0)[None, None]
    parts = [scenarios.mean(values[:, :, some], some) for some in (slice(0, 1), slice(1, 3))]
    np.testing.assert_array_equal(sum(parts)[0, 0], [2, np.inf])


def test_paths_are_followed_and_their_last_rows_hold_on_with_clocks_running():
    paths = {"stop": pd.DataFrame({"t": [13.0, 10], "dose": [0, 4]}), "late": {"t": [0, 5], "dose": [0, 2]}}
    scenarios = read_scenarios(ageing(), {"age": 60, "sex": "F"}, paths)
    assert scenarios.changes.tolist() == [0, 3, 5]
    assert scenarios.dims["path"].tolist() == ["stop", "late"]
    table = scenarios.covariates(np.repeat([0, 1], 3), np.tile([2.9, 3, 20], 2))
    assert table.dose.tolist() == [4, 0, 0, 0, 0, 2]
    np.testing.assert_allclose(table.age, [62.9, 63, 80] * 2)
    reset = read_scenarios(ageing(), {"sex": "F", "dose": 0}, {"t": [0, 1, 4], "age": [50, np.nan, 0]})
    np.testing.assert_allclose(reset.covariates(np.zeros(3, int), np.array([0.5, 3, 6])).age, [50.5, 53, 2])


def test_a_covariate_that_rises_is_frozen_only_on_purpose():
    at = {"age": 60, "sex": "F", "dose": 0}
    with pytest.raises(ValueError, match=r"'age' advances.*clocks=\['age'\].*path=.*clocks=\{'age': 0\}"):
        read_scenarios(draws(), at)
    assert read_scenarios(draws(), at, spans_time=False).constant
    assert not read_scenarios(draws(), {"sex": "F", "dose": 0}, {"t": [0, 1], "age": [60, 61]}).constant
    model = bh.CTHMM(["a", "b"], known="s", sequence="id", time="t", transitions="~ age", clocks={"age": 0})
    frozen = model.fix(PEOPLE.fillna(70), generator=0.1, generator_coef=0.01)._draws()
    assert read_scenarios(frozen, {"age": 60}).attrs == {"held": "age at 60"}


def test_a_periodic_clock_may_be_left_open_where_the_caller_allows():
    data = pd.DataFrame({"hour": np.arange(5, 77) % 24, "y": 0.0})
    model = bh.HMM(2, {"y": bh.Normal()}, transitions="~ cos(2 * pi * hour / 24)", clocks=["hour"])
    values = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]], "y_mu": [0, 1], "y_sigma": 1}
    daily = model.fix(data, **values, transition_coef=1)._draws()
    scenarios = read_scenarios(daily, over=data, any_phase=True)
    assert scenarios.unstated == ("hour",)
    assert scenarios.covariates(np.zeros(2, int), np.array([3.0, 25])).hour.tolist() == [3, 1]
    with pytest.raises(ValueError, match=r"state their values: at=\{'hour'"):
        read_scenarios(daily)


AT = {"age": 60, "sex": "F"}
REFUSED = {
    r"at=\{'dose': .*over=": {"at": AT},
    r"at=\{'dose': .*add them to over": {"over": PEOPLE.drop(columns="dose")},
    "so give over= too": {"at": AT | {"dose": 0}, "by": "sex"},
    "by: There is no column 'ward'": {"over": PEOPLE, "by": "ward"},
    "by: .*names no group": {"over": PEOPLE.assign(ward=[1, np.nan] * 4), "by": "ward"},
    r"over: Column 'dose', row 1 \(and 3 more\).*first row": {"over": PEOPLE.assign(dose=np.nan)},
    "Column 'sex', row 6: 'X' is not one of": {"over": PEOPLE.assign(sex=list("MFFMFFXX"))},
    "is missing in at": {"at": pd.DataFrame({"age": [1, np.nan], "sex": "F", "dose": 0})},
    "at and path both give 'age'": {"at": AT, "path": {"t": [0], "age": [3], "dose": [0]}},
    "path: It needs the time column 't'": {"at": AT, "path": {"dose": [0, 1]}},
    "path: It has none of the covariates": {"at": AT, "path": {"t": [0], "does": [0]}},
    "path: It has several values of 'id'": {"path": PEOPLE},
    "path: Column 'dose', row 1": {"at": AT, "path": {"t": [0, 1], "dose": [0, np.nan]}},
    "path: All paths must give the same": {"path": {"a": {"t": [0], "dose": [0]}, "b": {"t": [0], "age": [0]}}},
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_is_refused(message):
    with pytest.raises(ValueError, match=message):
        read_scenarios(ageing(), **REFUSED[message])


def test_a_model_without_covariates_has_one_row():
    for fit in (fixed(), bh.from_pymc(*own_model())):
        scenarios = read_scenarios(fit._draws())
        assert (scenarios.attrs, scenarios.dims) == ({}, {})
        assert fit._bound.held_constant(fit._draws().values, scenarios.rows).matrix.shape == (1, 1, 1, 2, 2)
    with pytest.raises(TypeError, match="over needs the formulas"):
        read_scenarios(fit._draws(), over=PEOPLE)
