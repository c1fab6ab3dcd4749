"""Tables of any result, contrasts between groups, and their figure."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_hmm as bh
from tests.support.small_fits import fixed, with_draws

RNG = np.random.default_rng(0)
RATES, EFFECTS = RNG.uniform(0.05, 0.2, 201), RNG.normal(-0.5, 0.1, 201)
LEVELS = [0.5, 0.055, 0.945]
PEOPLE = pd.DataFrame({"dose": [0, 1, 2, 0], "frail": [0, 0, 1, 1], "ward": ["$a$", "$a$", "b", "b"]})


@cache
def survival():
    options = {"known": "s", "time": "t", "unit": "years", "allowed": [("alive", "dead")]}
    fit = bh.CTHMM(["alive", "dead"], **options, transitions="~ dose + frail").fix(generator=1, generator_coef=1)
    return with_draws(fit, generator=RATES, generator_coef=EFFECTS)


def risk(time, exposure):
    return 1 - np.exp(-time * RATES * np.exp(EFFECTS * exposure))


def test_standardised_risks_are_contrasted_within_each_draw():
    result = survival().contrast("first_passage", 5, target="dead", at={"dose": [0, 1]}, over=PEOPLE)
    without, treated = ((risk(5, dose) + risk(5, dose + 1)) / 2 for dose in (0, 1))
    for name, draws in {"value": treated, "difference": treated - without, "ratio": treated / without}.items():
        assert_allclose(result.table[name].loc["alive", 1], np.quantile(draws, LEVELS))
    assert result.table.index.tolist() == [("alive", 0), ("alive", 1)]
    assert result.table["ratio"].iloc[0].isna().all()
    assert set(result.table["held"]) == {"dose at 0 or 1, frail at each one's own value"}
    assert repr(result).startswith(
        "Chance of having reached dead, against dose = 0\nAfter 5 years. Averaged over 4 rows."
    )


def test_groups_are_compared_within_the_other_kinds_against_any_reference():
    given = {"start": "alive", "at": {"dose": [0, 1]}, "over": PEOPLE, "by": "ward"}
    result = survival().contrast("life_expectancy", **given, between="by", reference="b", ci_prob=0.5)
    assert result.table.index.names == ["dose", "state", "ward"]
    assert_allclose(result.table["ratio"].loc[1, "alive", "$a$"], np.quantile(np.exp(EFFECTS), [0.5, 0.25, 0.75]))
    assert set(result.table["unit"]) == {"years"}
    assert "Life expectancy (years), against ward = b" in repr(result)


def test_paths_are_contrasted():
    paths = {"never": {"t": [0], "dose": [0]}, "after 2": {"t": [0, 2], "dose": [0, 1]}}
    result = survival().contrast("transition_probabilities", [1, 5], start="alive", at={"frail": 0}, path=paths)
    ratio = result.draws["ratio"].sel(path="after 2", to_state="alive")[0]
    assert_allclose(ratio, np.stack([np.ones(201), (1 - risk(3, 1)) / (1 - risk(3, 0))], axis=1))


def test_life_expectancy_has_its_total_beside_its_parts():
    moves = [("well", "ill"), ("ill", "dead")]
    model = bh.CTHMM(["well", "ill", "dead"], known="s", time="t", allowed=moves, transitions="~ x")
    table = model.fix(generator=0.5, generator_coef=np.log(2)).contrast("life_expectancy", at={"x": [0, 1]}).table
    assert_allclose(table["value", "estimate"].loc["well"], [2, 1, 2, 1, 4, 2])
    assert ("ill", "well", 0) not in table.index


@pytest.mark.parametrize(("quantity", "expected"), [("dwell_times", [10, 5]), ("stationary", [2 / 3, 1 / 3])])
def test_dwell_times_and_long_run_shares(quantity, expected):
    fit, leave = fixed("covariates"), 1 / (1 + np.array([9, 4]) / np.e)
    other = 1 / leave if quantity == "dwell_times" else leave[::-1] / leave.sum()
    table = fit.contrast(quantity, at={"x": [0, 10]}).table
    assert_allclose(table["difference", "estimate"].xs(10, level="x"), other - expected)


def test_dwell_times_take_a_unit_and_nothing_else_does():
    table = fixed("covariates").contrast("dwell_times", at={"x": [0, 10]}, step=0.5).table
    assert_allclose(table["value", "estimate"].xs(0, level="x"), [5, 2.5])
    with pytest.raises(ValueError, match="step does not apply"):
        fixed("covariates").contrast("stationary", at={"x": [0, 10]}, step=0.5)


def test_an_absorbing_state_has_no_dwell_time_to_compare():
    table = survival().contrast("dwell_times", over=PEOPLE, by="ward").table
    assert table.index.tolist() == [("alive", "$a$"), ("alive", "b")]
    assert_allclose(table["value"].iloc[0], np.quantile((1 + np.exp(-EFFECTS)) / 2 / RATES, LEVELS))
    assert set(table["unit"]) == {"years"}


def test_tabulate_gives_a_row_for_each_number():
    result = survival().first_passage("dead", [0, 5], at={"dose": [0, 1], "frail": [1, 2]})
    table = bh.tabulate(result)
    assert table.index.names == ["quantity", "dose", "frail", "start_state", "time"]
    assert list(table) == ["median", "eti89_lb", "eti89_ub", "unit", "held"]
    rows = dict(zip(table.index, table.iloc[:, :3].to_numpy(), strict=True))
    assert_allclose(rows["passage_probability", 1, 2, "alive", 5], np.quantile(risk(5, 3), LEVELS))
    assert_allclose(rows["passage_probability", 1, 2, "alive", 0], 0)
    assert_allclose(rows["passage_mean", 0, 1, "alive", ""], np.quantile(1 / RATES / np.exp(EFFECTS), LEVELS))
    assert_allclose(bh.tabulate(fixed().stationary())["estimate"], [2 / 3, 1 / 3])
    assert bh.tabulate(fixed().stationary().sum("state")).shape == (1, 1)


def test_the_figure_has_a_curve_for_each_group_and_says_what_is_held():
    shares = survival().transition_probabilities([4, 0, 2], at={"dose": 1}, over=PEOPLE, by="ward")
    figure = bh.plots.plot_over_time(shares)
    assert [ax.get_title("left") for ax in figure.axes] == ["from alive to alive", "from alive to dead"]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [r"ward = \$a\$", "ward = b"]
    assert_allclose(figure.axes[1].lines[1].get_ydata(), [np.median(risk(time, 2)) for time in (0, 2, 4)])
    assert "Held fixed: dose at 1, frail at each one's own value." in figure.get_supxlabel().replace("\n", " ")
    assert figure.axes[0].get_xlabel() == "time (years)"
    plt.close(figure)


REFUSED = {
    "needs two groups": {"quantity": "life_expectancy", "at": {"dose": 0, "frail": 0}},
    "times does not apply": {"quantity": "life_expectancy", "times": 3},
    "path does not apply": {"quantity": "stationary", "path": {"t": [0], "dose": [0]}},
    "give times=": {"quantity": "time_in_states"},
    "give target=": {"quantity": "first_passage"},
    "between is 'path'": {"quantity": "life_expectancy", "over": PEOPLE, "by": "ward", "between": "path"},
    "reference names 'c'": {"quantity": "life_expectancy", "over": PEOPLE, "by": "ward", "reference": "c"},
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises(ValueError, match=message):
        survival().contrast(**REFUSED[message])
