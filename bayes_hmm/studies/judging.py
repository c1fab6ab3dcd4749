"""Fitting and measuring each of several models of the same data, for `compare` and `number_of_states`."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_hmm.arguments import COLUMN, Rule, instance, is_count
from bayes_hmm.binding.weights import sequence_weights
from bayes_hmm.errors import DataError, FitWarning
from bayes_hmm.fit import Fit
from bayes_hmm.fit.group_scores import groups_of_sequences
from bayes_hmm.model import Model
from bayes_hmm.replicates import Outcome, Schedule, common_seed, run_replicates
from bayes_hmm.results.scores import Entries, scored_rows
from bayes_hmm.results.states import row_labels
from bayes_hmm.saving.encoding import fingerprint

type Candidate = Model | Fit

MODEL = instance("an HMM, an HSMM or a CTHMM", Model)
SCORING = {"by": COLUMN, "folds": Rule("a whole number from 2", lambda folds: is_count(folds, 2))}
CRITERIA = ("aic", "bic", "icl")
_UNCONVERGED = ("r_hat", "ess", "distinct_modes", "divergences", "bfmi", "interrupted")


def has_converged(fit: Fit) -> bool:
    return not any(finding.problem and finding.kind in _UNCONVERGED for finding in fit.diagnose())


class Measures:
    """What is learned about one model. A measure that cannot be had is left out, and the reason joins `problems`."""

    def __init__(self, fit: Fit) -> None:
        self._values: dict[str, Any] = {}
        self.problems = [finding.kind for finding in fit.diagnose() if finding.problem]

    def add(self, values: Mapping[str, Any]) -> None:
        self._values |= values

    def attempt(self, what: str, measure: Callable[[], Mapping[str, Any]], refusal: Any = ValueError) -> None:
        try:
            self.add(measure())
        except refusal as error:
            self.problems.append(f"no {what}: {error}")

    @property
    def outcome(self) -> Outcome:
        values = self._values | {"problems": ", ".join(dict.fromkeys(self.problems))}
        return {name: np.asarray(value) for name, value in values.items()}


@dataclass(frozen=True)
class Judge:
    """The job for one of the `candidates`. With `criteria`, one that is no estimate is maximised as well."""

    candidates: Mapping[Any, Candidate]
    data: Any
    by: Hashable
    folds: int | None
    future: float | None
    criteria: bool
    settings: dict[str, Any]

    @property
    def scores(self) -> list[str]:
        """The names of the predictive scores. The last one decides."""
        return ["loo" if self.folds is None else "kfold", *["future"] * (self.future is not None)]

    def run(self, description: str, schedule: Schedule) -> tuple[dict[Any, Outcome], dict[Any, str]]:
        """The outcomes by name, and the errors of the candidates that failed."""
        self._check_scoring()
        options = fingerprint(type(self).__name__, self.by, self.folds, self.future, self.criteria, self.settings)
        identity = [[_identity(candidate, self.data) for candidate in self.candidates.values()], *options]
        names = list(self.candidates)
        outcomes, errors = run_replicates(self, len(names), description, identity, schedule)
        named = {names[number]: outcome for number, outcome in outcomes.items()}
        _check_same_data(named)
        return named, {names[number]: error for number, error in errors.items()}

    def _check_scoring(self) -> None:
        if self.folds is not None and self.by == "row":
            raise ValueError("folds leaves out whole sequences or groups. Give by='sequence', or by a column.")
        for candidate in self.candidates.values() if self.folds or self.by not in ("row", "sequence") else ():
            if isinstance(candidate, Fit):
                bound, observed = candidate._bound_parts, candidate._data()
            else:
                bound, observed = (target := candidate._target(self.data)).bound, target.observed
            if (groups := len(groups_of_sequences(bound, observed, self.by)[1])) < (self.folds or 2):
                raise ValueError(
                    f"by={self.by!r} gives {groups} groups, which are too few for {self.folds or 2} folds."
                )

    def __call__(self, number: int, rng: np.random.Generator) -> Outcome:
        candidate = list(self.candidates.values())[number]
        fit = candidate if isinstance(candidate, Fit) else candidate._refit(self.data, rng, **self.settings)
        measures = Measures(fit)
        self._measure(fit, measures, rng)
        return measures.outcome

    def _measure(self, fit: Fit, measures: Measures, rng: np.random.Generator) -> None:
        measures.add(_what_is_scored(fit))
        if sampled := fit.method == "posterior":
            # A covariate that is made from the observations rules LOO out, and then the forecasts will do.
            measures.attempt("LOO", lambda: self._left_out(fit, rng), DataError if self.future else ())
            measures.add({"converged": has_converged(fit)})
        measures.attempt("duration check", lambda: {"durations_p": fit.check_durations(random_seed=rng).p_value})
        if self.future is not None:
            future = fit.leave_future_out(self.future, random_seed=rng, **self.settings)
            measures.add(_pointwise("future", future.pointwise, future_entries(fit, self.future).layout))
        if sampled:
            measures.attempt("Bayes factor", lambda: _evidence(fit, rng))
        if self.criteria:
            measures.attempt("AIC", lambda: self._estimate(fit, rng).information_criteria().to_dict())

    def _left_out(self, fit: Fit, rng: np.random.Generator) -> dict[str, Any]:
        if self.folds is not None:
            taken = {name: value for name, value in self.settings.items() if name in ("draws", "chains", "starts")}
            score = fit.kfold(self.by, k=self.folds, random_seed=common_seed(rng), **taken)
            return _pointwise("kfold", score.elpd_i, {}) | {"p_kfold": score.p}
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # the table counts high Pareto k
            score = fit.loo(self.by)
        observed, layout = fit._data(), {}
        if self.by in ("row", "sequence"):
            layout = Entries.of(observed, scored_rows(fit._draws(), observed) if self.by == "row" else None).layout
        high_k = int((score.pareto_k > score.good_k).sum())
        return _pointwise("loo", score.elpd_i, layout) | {"p_loo": score.p, "high_k": high_k}

    def _estimate(self, fit: Fit, rng: np.random.Generator) -> Fit:
        if fit.method == "mle":
            return fit
        if not isinstance(fit.model, Model):
            raise ValueError("a PyMC model of your own has no fit_mle.")
        data = fit._bound.table(fit._data()) if self.data is None else self.data
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # the posterior's diagnosis is reported
            return fit.model.fit_mle(data, starts=self.settings.get("starts"), random_seed=rng, progressbar=False)


def _pointwise(score: str, terms: Any, layout: Mapping[str, Any]) -> dict[str, Any]:
    return {score: terms, **{f"{score}_{name}": array for name, array in layout.items()}}


def _evidence(fit: Fit, rng: np.random.Generator) -> dict[str, float]:
    evidence = fit.marginal_likelihood(random_seed=rng)
    return {"log_evidence": evidence.log, "log_evidence_se": evidence.se}


def future_entries(fit: Fit, start: float) -> Entries:
    """Those of the rows after the share `start` of each sequence."""
    observed = fit._data()
    records = observed.records
    kept = scored_rows(fit._draws(), observed) & (records.age / records.lengths[records.sequence_of_row] >= start)
    return Entries.of(observed, kept)


def _what_is_scored(fit: Fit) -> dict[str, Any]:
    """A known column's codes depend on the model, so only its entries are counted."""
    observed, emitted = fit._data(), fit._bound.emitted
    records = observed.records
    totals = [np.nansum(y) if name in emitted else np.isfinite(y).sum() for name, y in observed.values.items()]
    return {
        "data_rows": np.array(row_labels(records)[scored_rows(fit._draws(), observed)[records.positions]], dtype=str),
        "data_weights": sequence_weights(observed)[records.sequence_of_row][records.positions],
        "data_totals": np.sort(totals),
    }


def _check_same_data(outcomes: Mapping[Any, Outcome]) -> None:
    (first, expected), *others = outcomes.items()
    for name, outcome in others:
        same = all(np.array_equal(outcome[key], expected[key]) for key in expected if key.startswith("data_"))
        if not same or any(
            len(outcome[key]) != len(expected[key]) for key in {"loo", "kfold"} & {*outcome} & {*expected}
        ):
            raise DataError(
                f"{name!r} scores other rows or columns than {first!r}, or with other weights, so they cannot be "
                "compared. With ar=p, the first p rows have no score."
            )


def _identity(candidate: Candidate, data: Any) -> list[Any]:
    if isinstance(candidate, Fit):
        return fingerprint(candidate.model, candidate._draws(4).values)
    return fingerprint(candidate, candidate._reader().frame(data))
