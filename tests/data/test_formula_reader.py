"""The formula language: its terms are formulaic's, its work is bounded, and no text in it runs."""

import random
import re
from contextlib import suppress

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_hmm as bh
from bayes_hmm.data.design import Design
from bayes_hmm.data.formulas import read_formula
from bayes_hmm.data.records import read_records
from tests.support.canary import CANARY, nothing_runs


def frame(n, seed):
    rng = np.random.default_rng(seed)
    numbers = {"x": rng.uniform(1, 3, n), "z": rng.normal(size=n), "my w": rng.uniform(1, 9, n)}
    return pd.DataFrame(numbers | {"g": rng.choice([*"bac"], n), "h": rng.choice([*"uv"], n), "k": np.arange(n) % 3})


DATA, NEW = frame(40, 0), frame(9, 1)


def design(text, data=DATA):
    return Design(read_formula(text), read_records(data, data.columns), np.ones(len(data), dtype=bool))


FACTORS = [
    *("x", "z", "`my w`", "g", "h", "C(k)", "poly(x,2)", "poly(z, degree=3, raw=True)", "log(`my w`)"),
    *("I(-x**-2+z*3/(1.50 - z)//2%5)", "I((x>2)&~(z<=0))", 'I(g=="a")', "C(g != 'b')", "abs(sqrt(x)-exp(z))"),
]
SUMS = st.recursive(
    st.sampled_from(FACTORS),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from(["+", "-", ":", "*"]), inner)
        | st.builds("({} + {})".format, inner, inner)
        | st.builds("((g + {}) / {})".format, inner, inner)
        | st.builds("({} + h + x)**2".format, inner)
    ),
    max_leaves=4,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(SUMS)
def test_names_and_columns_are_formulaics(text):
    theirs = formulaic.model_matrix(f"~ z + x:h + {text} + x", DATA, context={"abs": np.abs, "sqrt": np.sqrt})
    ours = design(f"~ z + x:h + {text} + x")
    assert ours.terms == list(theirs.columns[1:])
    np.testing.assert_allclose(ours.fitted, theirs.to_numpy(float)[:, 1:], rtol=1e-12)
    new = ours.matrices(read_records(NEW, NEW.columns), np.ones(len(NEW), dtype=bool))
    expected = theirs.model_spec.get_model_matrix(NEW, context={"abs": np.abs, "sqrt": np.sqrt})
    np.testing.assert_allclose(new.linear[new.index], expected.to_numpy(float)[:, 1:], rtol=1e-12)


def test_text_changed_at_random_is_read_or_refused_and_never_run():
    rng, read = random.Random(0), 0
    pieces = [*"`'\"\\()[]{}|~+-*/:^%,=<>.#;@ \n\0019", "**", "np.", "s(", "I(", "C(", "lambda", "(1|g)", "None", "é"]
    pieces += [f"open('{CANARY}', 'w')", f"__import__('{CANARY}')", CANARY, "'`'", "1e999", *FACTORS]
    pieces += [f"{sign}{factor}" for sign in "+*" for factor in ("x", "g", "2", "(z>0)", "log(x)", f"`{CANARY}`")]
    for _ in range(4000):
        text = f"~ {rng.choice(FACTORS)} * {rng.choice(FACTORS)} + s(x, df=5, period=2)"
        for _ in range(rng.randint(1, 3)):
            at = rng.choice([found.start() for found in re.finditer(r"\W|$", text)])
            text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 0, 1, 2]) :]
        with nothing_runs(), suppress(ValueError):
            read += np.isfinite(design(text).fitted).all()
    assert 50 < read < 2000


MANY = [f"v{i}" for i in range(60)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"I(x + ('`' == open('{CANARY}', 'w') == '`'))", "open.. is not a function"),
        ("*".join(MANY), "more than 1,000 terms"),
        (f"({'+'.join(MANY)})**30", "more than 1,000 terms"),
        ("+".join(["*".join(MANY[:9])] * 500), "repeats its terms too often"),
        ("(" * 999 + "x" + ")" * 999, "nested"),
        ("I(" + "-" * 999 + "x)", "nested"),
        ("I(" + "x+" * 999 + "x)", "more than 150"),
        ("x+" * 60_000 + "x", "longer than"),
        ("poly(x, 10**9)", "degree from 1 to 1,000"),
        ("poly(x, 40)", "more than 40 distinct values"),
        ("I(x * 9**9**9**9)", "not finite"),
        ("I(x == 'a' * 9999999999)", "can only be compared"),
        ("s(x, df=k)", "df must be a number, not k"),
        ("s(x, period='day')", "period must be a number"),
        ("s(x, k=5)", "takes one column, df=, period= and by="),
        ("s(x, df=5, df=6)", "takes one column, df=, period= and by="),
        ("log(x, 2)", "one value and no options"),
        ("C(g, levels='abc')", "takes one column"),
        ("poly(x, 2.5)", "whole degree"),
        ("I(s(x))", "cannot stand inside"),
        ("I(x^2)", r"A power is x\*\*2"),
        ("x + x**2", r"write I\(x\*\*2\)"),
        ("I((x > 2) + (z > 0))", "Make them numbers first"),
        ("log(g)", "cannot be computed"),
        ("x:(1 | g)", "cannot be part of an interaction"),
        ("x | g", "stands in brackets"),
    ],
    ids=lambda value: value[:25],
)
def test_a_refusal_names_its_cause(text, message):
    with nothing_runs(), pytest.raises(ValueError, match=message):
        design(f"~ {text}")


def test_an_option_may_be_worked_out():
    [spline] = design("~ s(x, df=2 * 3, period=2 * np.pi)").formula.splines
    assert (spline.df, spline.period) == (6, 2 * np.pi)


@pytest.mark.parametrize("text", ["a * b", "a:b:c", "a + b + c + poly(x, 200)"])
def test_the_limit_on_terms_counts_every_column_before_any_is_made(text, monkeypatch):
    data = pd.DataFrame({name: pd.Categorical(np.arange(900) % 300) for name in "abc"} | {"x": np.arange(900)})
    monkeypatch.delattr("bayes_hmm.data.terms.Columns.__call__")
    with pytest.raises(bh.DataError, match="the limit is 1,000"):
        design(f"~ {text}", data)


def test_the_limit_on_terms_can_be_reached():
    a, b = np.divmod(np.arange(1001), 13)
    assert design("~ C(a) * C(b)", pd.DataFrame({"a": a, "b": b})).fitted.shape == (1001, 1000)


def test_an_interaction_acts_on_each_move_however_it_is_ordered():
    model = bh.HMM(2, {"my w": bh.Normal()}, transitions={(0, 1): "~ x:z", (1, 0): "~ z:x"})
    coef = model.sample_prior(DATA, draws=1, random_seed=0).posterior["transition_coef"].values[0, 0]
    assert np.argwhere(coef).tolist() == [[0, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize(
    "labels",
    [
        ["50 kg", "61.5 kg", "110 lb", "72 kg"],
        ["5g", "10g", "20g", "1,5g"],
        ["$12", "$1,200", "$7.50", "$3"],
        ["12%", "15 %", "7%", "-1%"],
        ["36.6°C", "37°C", "38.2°C", "39°C"],
        ["1 day", "2 days", "14 days", "unknown"],
        ["<5 mg/l", "7 mg/l", "9 mg/l", "12"],
        ["<5", "<10", ">20", "7"],
    ],
)
def test_numbers_with_a_unit_are_categories_only_on_request(labels):
    data = pd.DataFrame({"w": labels * 2})
    with pytest.raises(bh.DataError, match=r"Column 'w', row 0.*typed with a unit.*C\(w\)"):
        design("~ w", data)
    assert len(design("~ C(w)", data).terms) == len(design("~ w", data.astype("category")).terms) == 3


@pytest.mark.parametrize(
    "labels",
    [
        ["1a", "1b", "2a", "2b"],
        ["1 low", "2 middle", "3 high", "4 extreme"],
        ["1st year", "2nd year", "4th year", "5th year"],
        ["18-24", "25-44", "45-64", "65+"],
        ["1", "3+", "unknown", "none"],
        ["<50 kg", "50-90 kg", ">90 kg", ">=120 kg"],
        ["site 1", "site 2", "site 3", "site 4"],
    ],
)
def test_labels_with_digits_are_categories(labels):
    assert len(design("~ w", pd.DataFrame({"w": labels * 2})).terms) == 3


@pytest.mark.parametrize("column", [["a"] * 4, pd.Categorical(["a"] * 4, ["a", "b"]), ["Male", "male"] * 2])
@pytest.mark.parametrize("text", ["~ g", "~ x:C(g)"])
def test_a_category_with_one_level_is_an_error(column, text):
    with pytest.raises(bh.DataError, match="one level"):
        design(text, pd.DataFrame({"g": column, "x": np.arange(4.0)}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("~ k + (1 | k)", "as a number, and also as a group"),
        ("~ x:k + C(k)", "as a number, and also as a group"),
        ("~ I((g == 'A') | (g == 'b'))", r"'A', but that column has the levels \['a', 'b', 'c'\]"),
        ("~ I(k == '1')", "that column has numbers"),
        ("~ I((x > 2) * (z > 0) + (k > 1) * (z > 0))", "Conditions cannot be added"),
        ("~ I(abs(x > 2) + I(x > 1))", "Conditions cannot be added"),
        ("~ I(x - pi)", "the column or the number"),
    ],
)
def test_a_formula_that_would_mean_something_else_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        bh.HMM(2, {"y": bh.Normal(mu=text)}).describe(DATA.assign(y=DATA["z"] ** 3, pi=DATA["x"] ** 2))
