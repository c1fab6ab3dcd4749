"""Every model, family, dwell law and kind of term goes through the one conformance check."""

import inspect

import pytest

import bayes_hmm as bh
from bayes_hmm.model import Model
from bayes_hmm.parameters.declared import ParametricFamily
from tests.support.conformance import CASES, conform


@pytest.mark.parametrize("name", CASES)
def test_conformance(name):
    conform(CASES[name])


def test_no_exported_model_or_component_is_left_out():
    exported = {getattr(module, name) for module in (bh, bh.dwell) for name in module.__all__}
    wanted = {item for item in exported if inspect.isclass(item) and issubclass(item, Model | ParametricFamily)}
    used = {bh.Emission, bh.dwell.DwellLaw}  # exported only to be subclassed
    for model in (case.model for case in CASES.values()):
        used |= set(map(type, [model, *model.emissions.values(), *getattr(model, "dwell", ())]))
    assert len(wanted) > 20
    assert wanted - used == set()


def test_no_kind_of_term_and_no_place_for_a_formula_is_left_out():
    found = set()
    for case in CASES.values():
        bound = case.fixed()._bound
        for part in (bound.dynamics, *bound.streams):
            for name, predictor in part.predictors.items():
                if (design := predictor.design) is None:
                    continue
                found.add(name.split("_")[0] if part is bound.dynamics else "emission")
                found |= {"cyclic" if spline.period else "spline" for spline in design.formula.splines}
                found |= {"group" for _ in design.formula.groups}
                for term in design.terms:
                    marks = {":": "interaction", "[": "category", "(": "function"}
                    found.add(next((kind for mark, kind in marks.items() if mark in term), "number"))
    places = {"transition", "generator", "jump", "dwell", "initial", "emission"}
    assert found == places | {"number", "category", "interaction", "function", "spline", "cyclic", "group"}
