"""What a file of format 1 needs before it can be read as one of today's format."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayes_hmm.arrays import SEQUENCE
from bayes_hmm.binding.pymc_graph import contents
from bayes_hmm.data.formulas import read_formula
from bayes_hmm.fit import Fit
from bayes_hmm.saving import signatures
from bayes_hmm.saving.encoding import holds_own_code
from bayes_hmm.saving.writing import TABLES

_STATISTICS = {"logp": "lp", "depth": "tree_depth", "maxdepth_reached": "reached_max_treedepth"}
_GROUP = re.compile(r"\(\s*1\s*\|\s*(?:`[^`]+`|[\w.]+)\s*\)")


def _respelled(text: str) -> str:
    """Format 1 read braces as brackets, dropped every "np.", and took (1 | group) out of an interaction."""
    plain = re.sub(r"\bnp\.", "", _GROUP.sub("1", text))
    plain = re.sub(r"`[^`]*`|[{}]", lambda found: {"{": "(", "}": ")"}.get(found[0], found[0]), plain)
    respelled = " + ".join([plain, *_GROUP.findall(text)])
    try:
        return text if read_formula(text) == read_formula(respelled) else respelled
    except ValueError:
        return respelled


def _with_formulas(value: Any, option: Any = None) -> Any:
    """An encoded model. Text is a formula where it is the value of an option that does not name a column."""
    if isinstance(value, dict):
        [(kind, content)] = value.items()
        if kind == "dict":
            return {kind: [[key, _with_formulas(item, key)] for key, item in content]}
        return {kind: _with_formulas(content)}
    if isinstance(value, list):
        return [_with_formulas(item) for item in value]
    if isinstance(value, str) and value.lstrip().startswith("~") and option not in (None, "sequence", "time", "known"):
        return _respelled(value)
    return value


def with_held_cycles(model: Any) -> Any:
    """Format 1 held a cyclic spline's column between two rows, and in a stationary or equilibrium start.

    The likelihood still must.
    """
    formulas = [read_formula(text) for text in model._formulas_of_dynamics() if text is not None]
    held = {spline.column: 0 for formula in formulas for spline in formula.splines if spline.period}
    changes = not model._reader().regular or (isinstance(model.initial, str) and model.initial == "stationary")
    changes |= getattr(model, "start", None) == "equilibrium"
    return replace(model, clocks=held) if held and changes else model


def upgraded(tree: xr.DataTree, record: dict[str, Any]) -> tuple[xr.DataTree, dict[str, Any]]:
    """The groups and the description in today's layout. Draws of a PyMC model keep their sampler's names."""
    labels, datasets = record["labels"], {str(name): node.to_dataset() for name, node in tree.children.items()}
    for name in {"sample_stats", "mode_sample_stats"} & set(datasets) if "options" not in record else ():
        names = {old: new for old, new in _STATISTICS.items() if old in datasets[name] and new not in datasets[name]}
        datasets[name] = datasets[name].rename(names)
    rest: dict[str, Any] = {"zones": {}, "stacked": {}, "attrs": {}, "variable_attrs": {}}
    return xr.DataTree.from_dict(datasets), record | {
        "model": _with_formulas(record["model"]),
        "groups": {name: {"labels": labels.get(name, {})} | rest for name in datasets if name != TABLES},
        "own": {name: list(datasets[name].variables) for name in labels},
        "signature": None,
        "wild_in_centres": True,
    }


def with_sequence_labels(fit: Fit, groups: dict[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """Format 1 holds the labels of its log-likelihoods only as text."""
    terms = groups.get("log_likelihood", xr.Dataset())
    if fit._fitted is None or terms.sizes.get(SEQUENCE) != len(sequences := fit._fitted.records.sequences):
        return groups
    return groups | {"log_likelihood": terms.assign_coords({SEQUENCE: sequences.rename(None)})}


def difference(fit: Fit, groups: dict[str, xr.Dataset]) -> str | None:
    """Format 1 has no signature, so a model that is handed back is held to the numbers that were stored for ArviZ."""
    if fit._fitted is None or not holds_own_code(fit.model):
        return None
    if isinstance(fit.model, pm.Model):
        pairs = zip(groups["observed_data"].values(), fit._fitted.values.values(), strict=False)
        if not all(np.array_equal(y, ours[fit._fitted.records.positions], equal_nan=True) for y, ours in pairs):
            return "the observations"
        if not _explains_sampler(fit.model, groups):
            return "the log density"
    stored = groups.get("log_likelihood", xr.Dataset()).get("log_likelihood")
    if stored is not None and SEQUENCE in stored.dims:
        found = fit.log_likelihood(draws=4)
        kept = stored.sel(chain=found.chain, draw=found.draw)
        if kept.shape != found.shape or not np.allclose(kept, found, rtol=1e-6, atol=1e-2):  # an HSMM's are approximate
            return "the log-likelihood"
    return None


def _explains_sampler(model: pm.Model, groups: dict[str, xr.Dataset]) -> bool:
    """Where NUTS alone drew the variables, it recorded their log density; NumPyro's has the other sign."""
    statistics = groups["sample_stats"]
    name = next((name for name in ("logp", "lp") if name in statistics), None)
    alone = "energy" in statistics and not {"accept", "nstep_in", "p_jump"} & set(statistics)
    if name is None or not alone or statistics[name].ndim != 2 or model.discrete_value_vars:
        return True
    function = signatures.log_densities(model, contents(model), jacobian=True)[1]
    draws = signatures.few_draws(groups["raw_posterior"], [rv.name for rv in model.free_RVs])
    found = [sum(map(np.sum, function(*draw.values()))) for draw in draws]
    stored = [draw[name] for draw in signatures.few_draws(statistics, [name])]
    return bool(np.allclose(np.abs(found), np.abs(stored), rtol=1e-5, atol=1e-3))
