"""Every public argument refuses a wrong kind of value by its own name, and says nothing of the package's insides."""

import inspect
import re
import traceback
from functools import cache, partial
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import bayes_hmm as bh
from bayes_hmm.checks.residuals import Residuals
from bayes_hmm.model import Model
from bayes_hmm.results.effects import Effects
from tests.support.small_fits import DATA, EMISSIONS, MATRIX, STATES, fixed, own_model, plain

NAN, PACKAGE = float("nan"), Path(bh.__file__).parent
INSIDES = r"Schedule|SamplerOptions|Specification|Bound|ParametricFamily|FitBase|Decoding|Describing"
INSIDES += r"|\bast\.|__init__|NoneType"


@cache
def fitted(method):
    """The fixed values, passed off as an estimate, which is all that the checks of arguments look at."""
    return fixed()._with_groups(fixed()._groups, method)


@cache
def grouped():
    model = bh.HMM(STATES, {"y": bh.Poisson()}, sequence="id", transitions="~ x + (1 | id)")
    data = DATA.assign(id=list("aaabbb"), x=np.arange(6) % 2, y=1)
    values = {"transition_coef": 0, "transition_id_sd": 1, "transition_id_z": 0}
    return model.fix(data, initial=[0.5, 0.5], transition=MATRIX, y_mu=[1, 2], **values)


def each(names, values):
    return dict.fromkeys(names.split(), values)


COUNT = [True, 0, -1, 2.5, "3", [2], NAN]
SHARE = [True, 0, 1, 89, "0.5", [0.5], NAN]
FLAG = ["no", 1, [True]]
WORD = [True, 3, ["a"], {"a": 1}, "nonsense"]
COLUMN = [True, ["a", "b"], {"a": 1}, NAN]
TABLE = [True, 3, "data.csv", len]
ARRAY = [True, "a", ["a"], {"a": 1}, len]
TIMES = [True, -1, NAN, [], [[1, 2]], {"a": 1}]
NAMES = [True, 3, [], [["a"]], {"a": 1}]
GIVEN = [True, "0.5", ["~ x", 0.5], len]
WRONG = {
    **each(
        "draws chains tune starts replicates n_states horizon minimum maximum steps n",
        COUNT,
    ),
    **each("ci_prob target_accept", SHARE),
    **each("progressbar log sampled distinct ordered", FLAG),
    **each("method end force by decoder parameter covariate distribution support family", WORD),
    **each("time known start weights timing", COLUMN),
    "sequence": [True, [], ["a", "a"], [["a"]], ["a", None], {"a", "b"}, {"a": 1}, NAN],
    **each("data like future over", TABLE),
    **each("transition generator jump logit_hazard log_emission lengths index ages recorded", ARRAY),
    **each("x mu sigma alpha beta mean logits", ARRAY),
    **each("var_names columns sequences panels target", NAMES),
    **each("curve matrix histogram densities probabilities", [True, [0.5], DATA, xr.DataArray([1])]),
    **each(
        "ax axes executor model simulate_from idata truths other models results",
        [True, "a", [1]],
    ),
    **each("order_by var_name", [True, 3, ["a"]]),
    **each("log_pmf log_survival", [True, "a"]),
    "states": [True, 0, 2.0, "ab", [], ["a", "a"], [["a"], ["b"]], {"a": 1}, ["a", None]],
    "emissions": [True, bh.Normal(), [bh.Normal()], {"y": bh.Normal}, {"y": "normal"}],
    "codes": [True, ["a"], {"either": "low"}, {"either": ["lo"]}],
    "allowed": [True, "ab", ("low", "high"), [("low", "hi")], {"low": "high"}, np.eye(2, dtype=bool), [1]],
    "transitions": [True, "x", ["~ x"], {"low": "~ x"}, {0: "~ x"}, {("low", "high"): 0}, {("low", "hi"): "~ x"}],
    "initial": [True, "uniform", ["a", "b"], {"lo": 1}, len],
    "priors": [True, [pm.Normal.dist()], {"y_mu": 3}, {"y_mu": {"low": pm.Normal.dist()}}, {3: pm.Normal.dist()}],
    "exogenous": [True, "x", 3, [["x"]]],
    "clocks": [True, "x", 3, [["x"]], ["z"], {"x": "1"}, {"x": NAN}],
    "step": [True, 0, -1, NAN, [1], "fortnight"],
    "unit": [True, 7, ["days"], "fortnight", "", "0h", "-1h"],
    "exact": [True, "dead", {"low": 1}, [["low"]]],
    "follow_up": [True, NAN, [1]],
    "dwell": [True, "poisson", bh.dwell.Poisson, [bh.dwell.Poisson()], {"lo": bh.dwell.Poisson()}, bh.Poisson()],
    "shared": [True, 3, {"mu": [("low", "high")]}, [["mu"]], ["nonsense"]],
    "ar": [True, -1, 1.5, "1", [1]],
    **each("psi p_one cutpoints nu kappa rho scale corr tail hazard", GIVEN),
    "random_seed": [True, -1, 1.5, "1", ["a"]],
    "checkpoint": [True, 3, "", __file__],
    "fit_options": [True, [("draws", 5)], {"draw": 5}, {"draws": True}, {"random_seed": 1}, {"shown": True}],
    "methods": [True, "order", [], ["stevens"], ["order", "order"], [["order"]]],
    "at": [True, 3, "x", [1.0], {"z": 1}, {"x": None}, {"x": [[1]]}, {"x": {"a": 1}}],
    "path": [True, 3, None],
    "cost": [True, 3, "ab", [[0, 1]], [[0, 1], [1]], {"lo": [0, 1], "high": [1, 0]}, [["a", "b"]] * 2],
    **each("longitude latitude", COLUMN),
    "min_rows": [True, 0, -1, NAN, "3", [1]],
    "every": [True, -1, NAN, [1]],
    "off_grid": WORD,
    "times": [True, {"a": 1}, ["a"]],
    "durations": [*TIMES, "1h"],
    "quantiles": [*TIMES, 0, [5, 95]],
    "percentiles": [*TIMES, 50, [0.1, 0.9], [10, 10], [50, 100]],
    "values": [[], [[1]], {"a": 1}],
    "rows": [True, 1.5, "a", [], [99], [True] * 6],
    "number": [True, -1, "a", [0], 9],
    **each("p first then permutations permutation pattern keys basis", [True, "a", ["a"], len]),
    **each("emission symmetry holds dataset rng custom", [True, "a", [1]]),
    **each("categories roles classes cosets numbers", [True, "a", 3]),
    **each("lower upper tolerance first_label pivot", [True, "a"]),
    **each("labels dims", [True, 3]),
    **each("quantity between", WORD),
    "reference": [True, [0], NAN, "nonsense"],
    "result": [True, [0.5], DATA, xr.DataArray([1]), xr.Dataset()],
    "fits": [True, "a", [], [1, 2], {"a": 1}],
    "statistics": [True, [len], {"longest": len}, {"mine": 3}],
}


PROJECTIONS = ("transition_probabilities", "time_in_states", "jump_counts", "first_passage", "life_expectancy")
PROJECTIONS += ("contrast",)
COVARIATES = ("contrast", "effects", "odds_ratios")
METHODS = {"mle": ("bootstrap", "information_criteria"), "posterior": ("loo", "kfold", "prior_sensitivity")}
ARRAYS = {"initial": [0.5, 0.5], "transition": MATRIX, "generator": [[-1.0, 1], [1, -1]], "jump": [[0.0, 1], [1, 0]]}
ARRAYS |= {"logit_hazard": np.zeros((2, 3)), "log_emission": np.zeros((6, 2)), "times": np.arange(6.0)}
ARRAYS |= dict.fromkeys(("mu", "sigma", "alpha", "beta", "mean"), 2.0) | {"x": np.arange(3), "logits": np.zeros((2, 3))}
ARRAYS |= {"log_pmf": lambda x: -x, "log_survival": lambda x: -x, "ages": [2, 2]}


@cache
def needed(name):
    """Right values for the arguments that a call cannot go without."""
    probabilities = xr.DataArray(np.full((6, 2), 0.5), dims=("obs", "state"))
    right = ARRAYS | {"states": STATES, "data": DATA, "like": DATA, "family": bh.Poisson(), "distribution": pm.Poisson}
    right |= {"path": ["low"] * 6, "cost": 1 - np.eye(2), "covariate": "x", "target": "high", "number": 0}
    right |= {"truths": fixed(), "lengths": [20], "model": plain(), "n_states": 2, "values": DATA.y, "n": 5}
    right |= {"probabilities": probabilities, "densities": probabilities, "histogram": probabilities[:, 0]}
    right |= {"matrix": fixed().dynamics(), "curve": fixed().dwell_times()["dwell_pmf"]}
    right |= {"roles": {"mu": "size"}, "other": fixed(), "permutations": [0, 1], "models": {"a": plain()}}
    right |= {"emission": pm.Normal.dist(np.zeros(2), 1), "draws": fixed().posterior, "results": {}}
    right |= dict.fromkeys(("first", "then", "permutation", "keys", "labels"), (0, 1)) | {
        "axes": 0,
        "classes": [[0, 1]],
    }
    right |= {"p": np.full((1, 3, 2), 0.5), "pattern": np.ones((2, 2), bool), "holds": lambda _: True}
    right |= {"quantity": "first_passage", "result": fixed().time_in_states([1, 2])}
    right |= {"dataset": fixed().posterior, "rng": np.random.default_rng(0)}
    if name == "from_pymc":
        right |= dict(zip(("model", "idata"), own_model(), strict=True))
    own = {"from_table": {"log_pmf": np.zeros(3)}, "dwell_survival": {"path": DATA}, "load": {"path": "fit.nc"}}
    own |= {name: {"target": np.full((3, 2), 0.5)} for name in ("align", "counterparts")}
    own |= {"number_of_states": {"numbers": [1, 2]}}
    own |= {"ZeroOneInflated": {"family": bh.Beta()}}
    return right | (own | {"Prior": {"family": "Normal"}}).get(name, {})


def extras(name):
    """Arguments without which another would be refused for a different reason."""
    if name in ("HMM", "HSMM", "CTHMM"):
        return {"emissions": EMISSIONS, "time": "t", "known": "s"}
    if name == "Censored":
        return {"upper": 9}
    if name == "contrast":
        return {"target": "high", "at": {"x": [0, 1]}}
    return {"relabel_draws": {"method": "pivot"}, "compare": {"data": DATA}, "FreePmf": {"ages": 3}}.get(name, {})


def method_of(kind, name):
    if kind in OTHERS:
        return getattr(OTHERS[kind][1](), name)
    if name in ("by_group", "dwell_variation"):
        return getattr(grouped(), name)
    method = next((method for method, names in METHODS.items() if name in names), None)
    return getattr(fitted(method) if method else fixed("covariates" if name in COVARIATES else kind), name)


def public():
    """Each public callable by name: the function as it is declared, and a way to get one that can be called."""
    found = {}
    for module in (bh, bh.dwell, bh.studies, bh.plots, bh.likelihood, bh.likelihood.hazards, bh.relabel):
        own = [name for name, thing in vars(module).items() if getattr(thing, "__module__", "") == module.__name__]
        for name in getattr(module, "__all__", own):
            thing = getattr(module, name)
            thing = thing.dist if name.endswith("Markov") else thing
            if callable(thing) and name[0] != "_" and name not in MADE_BY_THE_PACKAGE + BASE_CLASSES:
                found[f"{module.__name__.split('.')[-1]}.{name}"] = thing, partial(lambda thing: thing, thing)
    fits = {"HMM": bh.Fit, "HSMM": bh.HSMM.fit_class, "CTHMM": bh.CTHMM.fit_class}
    for kind, owner in (fits | {kind: owner for kind, (owner, _) in OTHERS.items()}).items():
        for name, thing in inspect.getmembers(owner, inspect.isfunction):
            if name[0] != "_" and (owner is bh.Fit or name in vars(owner)):
                found[f"{kind}.{name}"] = thing, partial(method_of, kind, name)
    return found


OTHERS = {
    "Model": (Model, plain),
    "Symmetry": (bh.relabel.Symmetry, lambda: bh.relabel.Symmetry.full(2)),
    "Effects": (Effects, lambda: fixed("covariates").effects("x")),
    "GroupResults": (bh.GroupResults, lambda: grouped().by_group()),
    "Residuals": (Residuals, lambda: fixed().residuals()),
}
MADE_BY_THE_PACKAGE = ("Fit", "SemiMarkovFit", "ContinuousFit", "DataError", "FitWarning", "Study", "Calibration")
MADE_BY_THE_PACKAGE += ("Diagnosis", "Finding", "DurationCheck", "ObservationCheck", "Residuals", "Effects")
MADE_BY_THE_PACKAGE += ("GroupResults", "NumberOfStates")
MADE_BY_THE_PACKAGE += ("Contrast", "TransitionCheck", "FutureScore", "Evidence", "OnlineFilter", "Relabelling")
BASE_CLASSES = ("Emission", "DwellLaw")
PUBLIC = public()
ARGUMENTS = [
    (name, p.name)
    for name, (function, _) in PUBLIC.items()
    for p in inspect.signature(function).parameters.values()
    if p.name != "self" and p.kind is not p.VAR_KEYWORD
]
SPECIAL = {
    **{(f"HMM.{name}", "times"): [*TIMES, 1.5] for name in PROJECTIONS},
    **{(f"HMM.{name}", "start"): [True, ["low"], NAN, "lo", {"low": 2}, {"low": "1"}] for name in PROJECTIONS},
    **{(f"CTHMM.{name}", "times"): TIMES for name in ("prevalence", "plot_prevalence")},
    **{
        (name, argument): [True, 3, "a.csv", [1.0], {"z": [1]}]
        for name, argument in ARGUMENTS
        if argument == "path" and (name, "over") in ARGUMENTS
    },
    **{(name, axis): COLUMN for name in ("bayes_hmm.steps_and_angles", "plots.plot_track") for axis in "xy"},
    ("bayes_hmm.steps_and_angles", "tolerance"): [True, -1, NAN, [1]],
    ("HMM.leave_future_out", "start"): SHARE,
    ("HMM.dwell_survival", "path"): [True, 3, None],
    ("HMM.simulate", "n"): [True, 0, -1, 2.5, "3", NAN],
    ("HMM.time_budget", "by"): [True, NAN, {"a": 1}, "nonsense", [["x"]], ["x", "x"]],
    ("HMM.kfold", "k"): [True, 1, 2.5, "3"],
    ("HMM.relabel", "by"): [True, 3, {"a": 1}],
    **{(f"bayes_hmm.{name}", "n"): [True, -1, 2.5, [2]] for name in ("Binomial", "BetaBinomial", "Multinomial")},
    **{("bayes_hmm.Censored", side): [True, NAN, [1], "~ x", 2.5] for side in ("lower", "upper")},
    ("bayes_hmm.Categorical", "allowed"): [True, "ab", [1]],
    ("bayes_hmm.relabel_draws", "probabilities"): [True, len],
    ("bayes_hmm.relabel_draws", "draws"): [True, 3, "a"],
    ("bayes_hmm.relabel_draws", "by"): [True, len],
    ("plots.plot_emissions", "histogram"): [True, [0.5], DATA],
    **{(f"relabel.{name}", "target"): [True, "a"] for name in ("align", "counterparts")},
    ("relabel.permute_array", "values"): [True, "a"],
    ("relabel.permute_array", "axes"): [True, "a", 1.5],
    ("Symmetry.best", "cost"): [True, "a"],
    ("studies.compare", "future"): SHARE,
    ("studies.compare", "criteria"): FLAG,
    **{(f"studies.{name}", "folds"): [*COUNT, 1] for name in ("compare", "number_of_states")},
    ("studies.number_of_states", "numbers"): [True, 3, "12", [], [2], [2, 2], [0, 1], [1, 2.5], [1, 999], [[1, 2]]],
    ("studies.label_switching", "lengths"): [True, 300, [], [True], [0], [2.5], ["300"], [[5, -1]]],
    **{(f"dwell.{name}", "ages"): COUNT for name in ("FreePmf", "FreeHazard")},
    **{
        (name, argument): GIVEN
        for name, argument in ARGUMENTS
        if argument in ("mu", "sigma", "alpha", "beta", "p") and hasattr(PUBLIC[name][0], "arguments")
    },
}


def complaint(name, argument, value):
    """What is wrong with the way in which a call takes a wrong value, if anything."""
    function, short = PUBLIC[name][1](), name.split(".")[1]
    required = [p.name for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    right = {key: given for key, given in needed(short).items() if key in required} | extras(short)
    try:
        function(**right | {argument: value})
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        ours = isinstance(error, ValueError | TypeError) and PACKAGE in Path(last.filename).parents
        named = re.search(rf"\b{argument}\b", str(error)) and not re.search(INSIDES, str(error))
        return None if ours and last.line.startswith("raise") and named else f"{value!r}: {error!r}"
    return f"{value!r} was taken"


@pytest.mark.parametrize(("name", "argument"), ARGUMENTS)
def test_a_wrong_kind_of_value_is_refused_by_name(name, argument):
    values = SPECIAL.get((name, argument), WRONG.get(argument))
    assert values, f"Add wrong values of {argument} to this file's table."
    assert [text for value in [object(), *values] if (text := complaint(name, argument, value))] == []
