"""The measures of several models as one table, with each model's distance from the best."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.replicates import Outcome
from bayes_hmm.results.scores import sum_error
from bayes_hmm.studies.judging import CRITERIA, Judge

type Outcomes = Mapping[Any, Outcome]


def tabulate(
    judge: Judge, outcomes: Outcomes, errors: Mapping[Any, str], further: Iterable[str] = (), *, strict: bool = False
) -> pd.DataFrame:
    """A row for each candidate, in their order. If `strict`, an unconverged fit is the best only if all are such."""
    every = [outcomes.get(name, {}) for name in judge.candidates]
    sampled = any("converged" in outcome for outcome in every)
    behind = np.array([strict and not outcome.get("converged", False) for outcome in every])
    columns: dict[str, Any] = {}
    for score in judge.scores if sampled else ():
        columns |= _score(every, score, behind)
    if sampled:
        columns |= {
            name: _column(every, name) for name in (["p_loo", "high_k"] if judge.folds is None else ["p_kfold"])
        }
        columns |= _bayes_factors(every, behind)
    names = [*(("log_likelihood", "parameters", *CRITERIA) if judge.criteria else ()), "durations_p", *further]
    columns |= {name: _column(every, name) for name in names}
    columns["problems"] = [
        f"failed: {errors[name]}" if name in errors else outcomes[name]["problems"].item() for name in judge.candidates
    ]
    return pd.DataFrame(columns).set_axis(list(judge.candidates))


def _column(every: list[Outcome], name: str) -> Any:
    return np.array([outcome[name].item() if name in outcome else np.nan for outcome in every])


def _best(values: Any, behind: Any) -> int:
    return int(np.lexsort((-values, behind, np.isnan(values)))[0])


def _score(every: list[Outcome], score: str, behind: Any) -> dict[str, Any]:
    totals = np.array([outcome[score].sum() if score in outcome else np.nan for outcome in every])
    best = _best(totals, behind)
    errors = [difference_error(outcome, every[best], score) if score in outcome else np.nan for outcome in every]
    return {f"elpd_{score}": totals, f"{score}_diff": totals - totals[best], f"{score}_diff_se": errors}


def difference_error(one: Outcome, other: Outcome, score: str) -> float:
    """The standard error of the difference between two models in a predictive score."""
    layout = {name: one.get(f"{score}_{name}") for name in ("order", "share", "lengths")}
    return sum_error(one[score] - other[score], **layout)


def _bayes_factors(every: list[Outcome], behind: Any) -> dict[str, Any]:
    """The estimates come from separate runs, so their errors are independent."""
    logs, errors = _column(every, "log_evidence"), _column(every, "log_evidence_se")
    best = _best(logs, behind)
    both = np.where(np.arange(len(logs)) == best, 0 * logs, np.hypot(errors, errors[best]))
    return {"log_evidence": logs, "log_bf": logs - logs[best], "log_bf_se": np.abs(both)}
