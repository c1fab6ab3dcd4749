"""Several models of the same data in one table."""

import os
from collections.abc import Hashable, Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arguments import FLAG, SHARE, check_fit_options, checked
from bayes_hmm.arrays import Seed
from bayes_hmm.binding.weights import sequence_weights
from bayes_hmm.errors import DataError
from bayes_hmm.fit import Fit
from bayes_hmm.fit.pooled import Pooled
from bayes_hmm.model import Model
from bayes_hmm.replicates import Schedule
from bayes_hmm.studies.judging import SCORING, Judge
from bayes_hmm.studies.tables import tabulate


def _was_fitted_to(fit: Fit, data: Any) -> bool:
    fitted, given = fit._data(), fit._data(data)
    same = all(np.array_equal(y, given.values[name], equal_nan=True) for name, y in fitted.values.items())
    return same and np.array_equal(sequence_weights(fitted), sequence_weights(given))


def _check_fit(name: Any, fit: Fit, data: Any, future: float | None) -> None:
    if fit.method not in ("posterior", "mle"):
        raise ValueError(
            f"{name!r} is not a posterior or a maximum-likelihood estimate. Pass its model with the data, or the "
            "result of fit() or fit_mle()."
        )
    if isinstance(fit, Pooled):
        raise ValueError(f"{name!r} is pooled, and scores need one data set. Compare within each imputation.")
    if data is not None and not _was_fitted_to(fit, data):
        raise DataError(f"{name!r} was fitted to other observations than data. Pass its model, to fit it again.")
    if future is not None and not isinstance(fit.model, Model):
        raise ValueError(f"future= fits again, so it needs a model class, and {name!r} is a PyMC model.")


@checked(**SCORING, future=SHARE, criteria=FLAG)
def compare(
    models: Mapping[Any, Model | Fit],
    data: Any = None,
    *,
    by: Hashable = "row",
    folds: int | None = None,
    future: float | None = None,
    criteria: bool | None = None,
    fit_options: Mapping[str, Any] | None = None,
    random_seed: Seed = None,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Compare models of the same data by how well they predict, by their evidence, and by the check of durations.

    Extra states absorb misfit, such as outliers and wrong dwell distributions. So read `durations_p` and `problems`
    before the scores.

    Parameters
    ----------
    models : dict
        By name, each a model, or the result of its `fit` or `fit_mle`. They may be of different kinds.
    data : data frame, optional
        The data, which models that are not yet fitted need.
    by : "row", "sequence" or a column name, default "row"
        What leave-one-out cross-validation (LOO) leaves out. A column, such as the person, leaves out its groups.
    folds : int, optional
        Use K-fold cross-validation in place of LOO, with this many folds of the sequences or groups in `by`. Each fold
        is one more fit, with the `draws`, `chains` and `starts` of `fit_options`.
    future : float, optional
        Also give leave-future-out scores, after this share of each sequence. They need several more fits.
    criteria : bool, optional
        Whether to give AIC, BIC and ICL too, for which each model is also fitted by maximum likelihood. By default,
        only if one of the entries is such a fit.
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
        `high_k` counts the terms whose importance weights cannot be trusted. `log_evidence` is the log marginal
        likelihood, and `log_bf` the log Bayes factor against the model with the most evidence, with a Monte Carlo error
        `log_bf_se`. A small `durations_p` means that the lengths of runs are wrong. `problems` lists those of the
        diagnosis, and says why a number is missing.

        With `folds`, the score's columns have `kfold` in place of `loo`. With `future` there are also `elpd_future`,
        which then sets the order, `future_diff` and `future_diff_se`. The criteria add the maximum `log_likelihood`,
        `parameters`, `aic`, `bic` and `icl`. A result of `fit_mle` has no score and no evidence, so if there is one,
        `bic` sets the order.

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
    fits = {name: candidate for name, candidate in models.items() if isinstance(candidate, Fit)}
    if data is None and len(fits) < len(models):
        raise DataError("Models that are not yet fitted need data.")
    options = check_fit_options("fit_options", {} if fit_options is None else fit_options)
    for name, fit in fits.items():
        _check_fit(name, fit, data, future)
    if estimates := [name for name, fit in fits.items() if fit.method == "mle"]:
        given = {
            "by": by != "row",
            "folds": folds,
            "future": future,
            "criteria=False": criteria is not None and not criteria,
        }
        for option in filter(given.get, given):
            raise ValueError(
                f"{option} is for posteriors, and {estimates[0]!r} is a maximum-likelihood estimate. Pass its model "
                "with the data."
            )
    judge = Judge(dict(models), data, by, folds, future, bool(criteria or estimates), options)
    table = tabulate(judge, *judge.run("Comparing", Schedule(random_seed, executor, checkpoint, progressbar)))
    return table.sort_values("bic" if estimates else f"elpd_{judge.scores[-1]}", ascending=bool(estimates))
