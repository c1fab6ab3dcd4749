"""Several models of the same data in one table."""

import os
import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arguments import SHARE, check_fit_options, checked, one_of
from bayes_hmm.arrays import Seed
from bayes_hmm.binding.weights import sequence_weights
from bayes_hmm.errors import DataError
from bayes_hmm.fit import Fit
from bayes_hmm.fit.pooled import Pooled
from bayes_hmm.model import Model
from bayes_hmm.replicates import Outcome, Schedule, run_replicates
from bayes_hmm.results.scores import Entries, scored_rows, sum_error
from bayes_hmm.results.states import row_labels
from bayes_hmm.saving.encoding import fingerprint


@dataclass(frozen=True)
class _Judge:
    candidates: list[Model | Fit]
    data: Any
    by: str
    future: float | None
    settings: dict[str, Any]

    def __call__(self, number: int, rng: np.random.Generator) -> Outcome:
        candidate = self.candidates[number]
        fit = candidate if isinstance(candidate, Fit) else candidate._refit(self.data, rng, **self.settings)
        observed, problems = fit._data(), [finding.kind for finding in fit.diagnose() if finding.problem]
        records = observed.records
        scored = scored_rows(fit._draws(), observed)
        entries = Entries.of(observed, scored if self.by == "row" else None)
        units = (row_labels(records)[scored[records.positions]] if self.by == "row" else records.sequences)[
            entries.term
        ]
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # the table counts high Pareto k
                loo = fit.loo(self.by)
            terms, p_loo, high_k = loo.elpd_i.values, loo.p, int((loo.pareto_k > loo.good_k).sum())
        except DataError as error:  # a covariate is made from the observations
            if self.future is None:
                raise
            terms, p_loo, high_k, problems = np.full(len(units), np.nan), np.nan, 0, [*problems, f"no LOO: {error}"]
        try:
            durations = fit.check_durations(random_seed=rng).p_value
        except ValueError as error:  # replicates cannot be made, as with weights that are not whole
            durations, problems = np.nan, [*problems, f"no duration check: {error}"]
        emitted = fit._bound.emitted  # a known column's codes depend on the model, so only its entries are counted
        totals = [np.nansum(y) if name in emitted else np.isfinite(y).sum() for name, y in observed.values.items()]
        outcome = {
            "loo": terms,
            **{f"loo_{name}": array for name, array in entries.layout.items()},
            "units": np.array(units, dtype=str),
            "data": np.sort(totals),
            "p_loo": np.array(p_loo),
            "high_k": np.array(high_k),
            "durations_p": np.array(durations),
            "problems": np.array(", ".join(dict.fromkeys(problems))),
        }
        if self.future is not None:
            outcome["future"] = fit.leave_future_out(self.future, random_seed=rng, **self.settings).pointwise.to_numpy()
            outcome |= {f"future_{name}": array for name, array in _entries(fit, self.future).layout.items()}
        return outcome


def _entries(fit: Fit, start: float) -> Entries:
    """Those of the rows after the share `start` of each sequence."""
    observed = fit._data()
    records = observed.records
    kept = scored_rows(fit._draws(), observed) & (records.age / records.lengths[records.sequence_of_row] >= start)
    return Entries.of(observed, kept)


def _identity(candidate: Model | Fit, data: Any) -> list[Any]:
    if isinstance(candidate, Fit):
        return fingerprint(candidate.model, candidate._draws(4).values)
    return fingerprint(candidate, candidate._reader().frame(data))


def _was_fitted_to(fit: Fit, data: Any) -> bool:
    fitted, given = fit._data(), fit._data(data)
    same = all(np.array_equal(y, given.values[name], equal_nan=True) for name, y in fitted.values.items())
    return same and np.array_equal(sequence_weights(fitted), sequence_weights(given))


def _check_same_data(outcomes: Mapping[Any, Outcome]) -> None:
    (first, expected), *others = outcomes.items()
    for name, outcome in others:
        if not all(np.array_equal(outcome[key], expected[key]) for key in ("units", "data", "loo_share")):
            raise DataError(
                f"{name!r} scores other rows or columns than {first!r}, or with other weights, so they cannot be "
                "compared. With ar=p, the first p rows have no score."
            )


def _table(outcomes: Mapping[int, Outcome], scores: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(index=list(outcomes))
    for score in scores:
        terms = np.array([outcome[score] for outcome in outcomes.values()])
        differences = terms - terms[np.nan_to_num(terms.sum(axis=1), nan=-np.inf).argmax()]
        table[f"elpd_{score}"], table[f"{score}_diff"] = terms.sum(axis=1), differences.sum(axis=1)
        table[f"{score}_diff_se"] = [
            sum_error(row, **{name: outcome.get(f"{score}_{name}") for name in ("order", "share", "lengths")})
            for row, outcome in zip(differences, outcomes.values(), strict=True)
        ]
    for column in ("p_loo", "high_k", "durations_p", "problems"):
        table[column] = [outcome[column].item() for outcome in outcomes.values()]
    return table


@checked(by=one_of("row", "sequence"), future=SHARE)
def compare(
    models: Mapping[Any, Model | Fit],
    data: Any = None,
    *,
    by: str = "row",
    future: float | None = None,
    fit_options: Mapping[str, Any] | None = None,
    random_seed: Seed = None,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Compare models of the same data by how well they predict, and by the check of their durations.

    Extra states absorb misfit, such as outliers and wrong dwell distributions. So read `durations_p` and `problems`
    before the scores.

    Parameters
    ----------
    models : dict
        By name, each a model or the result of its `fit`.
    data : data frame, optional
        The data, which models that are not yet fitted need.
    by : "row" or "sequence", default "row"
        What leave-one-out cross-validation (LOO) leaves out.
    future : float, optional
        Also give leave-future-out scores, after this share of each sequence. They need several more fits.
    fit_options : dict, optional
        Any of `draws`, `chains`, `tune`, `target_accept` and `starts`, for each fit.
    random_seed : int or numpy.random.Generator, optional
        Makes the result repeatable.
    executor : concurrent.futures.Executor, optional
        Runs the fits in parallel, such as a Dask client's `get_executor()`. It does not change the numbers.
    checkpoint : str or path, optional
        A folder that keeps each finished fit, so that the same call goes on where an interrupted one stopped.
    progressbar : bool, default True
        Whether to show progress.

    Returns
    -------
    pandas.DataFrame
        A row for each model, best first. `elpd_loo` is the score, and `loo_diff` is that minus the best, with a
        standard error `loo_diff_se` that allows for autocorrelation. `p_loo` is the effective number of parameters, and
        `high_k` counts the terms whose importance weights cannot be trusted. A small `durations_p` means that the
        lengths of runs are wrong, and `problems` lists those of the diagnosis. With `future` there are also
        `elpd_future`, which then sets the order, `future_diff` and `future_diff_se`.

    Examples
    --------
    >>> import bayes_hmm as bh
    >>> data = bh.datasets.earthquakes()
    >>> model = bh.HMM(2, {"count": bh.Poisson()})
    >>> models = {"two states": model, "one state": bh.HMM(1, {"count": bh.Poisson()})}
    >>> table = bh.studies.compare(models, data, random_seed=1, progressbar=False)
    >>> list(table.index)
    ['two states', 'one state']
    """
    if not isinstance(models, Mapping) or not models or not all(isinstance(c, Model | Fit) for c in models.values()):
        raise TypeError("models must be a dict of models or fits by name.")
    if data is None and not all(isinstance(candidate, Fit) for candidate in models.values()):
        raise DataError("Models that are not yet fitted need data.")
    options = check_fit_options("fit_options", {} if fit_options is None else fit_options)
    for name, candidate in models.items():
        if isinstance(candidate, Fit) and candidate.method != "posterior":
            raise ValueError(
                f"{name!r} is not a posterior, which LOO needs. Pass its model with the data, or the result of fit(). "
                "Maximum-likelihood fits are compared by information_criteria()."
            )
        if isinstance(candidate, Pooled):
            raise ValueError(f"{name!r} is pooled, and scores need one data set. Compare within each imputation.")
        if isinstance(candidate, Fit) and data is not None and not _was_fitted_to(candidate, data):
            raise DataError(f"{name!r} was fitted to other observations than data. Pass its model, to fit it again.")
        if isinstance(candidate, Fit) and future is not None and not isinstance(candidate.model, Model):
            raise ValueError(f"future= fits again, so it needs a model class, and {name!r} is a PyMC model.")
    job = _Judge(list(models.values()), data, by, future, options)
    identity = [[_identity(c, data) for c in job.candidates], *fingerprint(by, future, job.settings)]
    schedule = Schedule(random_seed, executor, checkpoint, progressbar)
    outcomes, errors = run_replicates(job, len(models), "Comparing", identity, schedule)
    names = list(models)
    _check_same_data({names[number]: outcome for number, outcome in outcomes.items()})
    table = _table(outcomes, ["loo"] if future is None else ["loo", "future"]).reindex(range(len(names)))
    table.loc[list(errors), "problems"] = [f"failed: {error}" for error in errors.values()]
    return table.set_axis(names).sort_values("elpd_loo" if future is None else "elpd_future", ascending=False)
