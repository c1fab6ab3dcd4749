"""Every public name has help that matches its signature, and the examples in that help give what they show."""

import doctest
import inspect
import re
from functools import cached_property
from typing import TypeAliasType

import pymc as pm
import pytest

import bayes_hmm as bh

MODULES = (bh, bh.datasets, bh.dwell, bh.likelihood, bh.likelihood.hazards, bh.plots, bh.relabel, bh.studies)
FAMILIES = (bh.Emission, bh.dwell.DwellLaw)
RESULTS = (bh.Diagnosis, bh.Finding, bh.DurationCheck, bh.ObservationCheck, bh.Residuals, bh.Effects, bh.FutureScore)
RESULTS += (bh.GroupResults, bh.Contrast, bh.TransitionCheck, bh.Relabelling, bh.studies.Study, bh.studies.Calibration)
RESULTS += (bh.studies.NumberOfStates, bh.Evidence)
MADE_BY_THE_PACKAGE = (*RESULTS, bh.Fit, bh.OnlineFilter, Exception)


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("bayes_hmm")


def members(kind):
    """The public methods and properties of a class. Those of a family are for the package and for subclasses."""
    for base in filter(is_ours, () if issubclass(kind, FAMILIES) else kind.__mro__):
        for name, member in vars(base).items():
            described = isinstance(member, property | cached_property)
            if name[0] != "_" and (described or inspect.isroutine(member)):
                yield name, member if described else getattr(base, name)


def public():
    """Everything that a user can ask for help on, once, by the first name under which it is found."""
    found = {}
    for module in MODULES:
        own = [name for name, thing in vars(module).items() if getattr(thing, "__module__", "") == module.__name__]
        for name in getattr(module, "__all__", [name for name in own if name[0] != "_"]):
            if not isinstance(thing := getattr(module, name), TypeAliasType):
                found.setdefault(thing, path := f"{module.__name__}.{name}")
                for part, member in members(thing) if inspect.isclass(thing) else ():
                    found.setdefault(member, f"{path}.{part}")
    return {path: thing for thing, path in found.items()}


def section(thing, title):
    """The unindented lines of a numpydoc section, each with the description under it."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(thing.__doc__ or ""), flags=re.MULTILINE)
    text = dict(zip(parts[1::2], parts[2::2], strict=True)).get(title, "")
    return re.findall(r"^(\S.*)((?:\n +.+)*)", text, re.MULTILINE)


def described(thing, title):
    """The names in a section that have a description."""
    entries = [head.split(" : ")[0] for head, description in section(thing, title) if description]
    return [name for entry in entries for name in entry.split(", ")]


def arguments(thing):
    is_pymc = inspect.isclass(thing) and issubclass(thing, pm.Distribution)
    taken = inspect.signature(thing.__new__ if is_pymc else thing).parameters
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [stars.get(p.kind, "") + name for name, p in taken.items() if name not in ("self", "cls")]


PUBLIC = public()
FUNCTIONS = [name for name, thing in PUBLIC.items() if inspect.isfunction(thing) or inspect.ismethod(thing)]
CONSTRUCTORS = [name for name, c in PUBLIC.items() if inspect.isclass(c) and not issubclass(c, MADE_BY_THE_PACKAGE)]
EXAMPLES = [name for name, thing in PUBLIC.items() if ">>>" in (thing.__doc__ or "")]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_a_docstring_of_its_own(name):
    text = PUBLIC[name].__doc__ or ""
    assert text.split("\n")[0].endswith("."), "It must open with a line that says what it is for."


@pytest.mark.parametrize("name", FUNCTIONS + CONSTRUCTORS)
def test_the_documented_parameters_are_the_arguments(name):
    assert sorted(described(PUBLIC[name], "Parameters")) == sorted(arguments(PUBLIC[name]))


@pytest.mark.parametrize("name", [name for name in CONSTRUCTORS if issubclass(PUBLIC[name], pm.Distribution)])
def test_a_pymc_distribution_documents_what_it_hands_to_its_dist(name):
    assert [*described(PUBLIC[name], "Other Parameters"), "**kwargs"] == arguments(PUBLIC[name].dist)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_call_says_what_it_returns(name):
    returns = inspect.signature(PUBLIC[name]).return_annotation not in (None, "None")
    assert any(description for _, description in section(PUBLIC[name], "Returns")) == returns


@pytest.mark.parametrize("kind", RESULTS)
def test_a_result_documents_its_attributes(kind):
    assert sorted(described(kind, "Attributes")) == sorted(name for name in arguments(kind) if name[0] != "_")


@pytest.mark.parametrize("name", [name for name in CONSTRUCTORS if issubclass(PUBLIC[name], FAMILIES)])
def test_only_open_families_take_open_keywords(name):
    is_open = PUBLIC[name] in (*FAMILIES, bh.Custom, bh.dwell.Custom)
    assert any(argument.startswith("**") for argument in arguments(PUBLIC[name])) == is_open


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_gives_what_it_shows(name):
    example, report = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {"__name__": "help"}, name, None, 0), []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example, out=report.append).failed == 0, "".join(report)
