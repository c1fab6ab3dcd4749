"""Simulation studies of the relabelling methods."""

import itertools
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import (
    PARAMETER,
    TABLE,
    Rule,
    check_fit_options,
    checked,
    dict_of,
    is_count,
    is_label,
    list_of,
    naming,
    numbers,
    one_of,
)
from bayes_hmm.arrays import CHAIN, DRAW, STATE, Floats, Ints, Seed
from bayes_hmm.data.labels import match_rows
from bayes_hmm.data.records import HIDDEN_STATE
from bayes_hmm.fit import Fit
from bayes_hmm.model import Model
from bayes_hmm.relabel import compose, permute
from bayes_hmm.relabel.draws import densest_draw
from bayes_hmm.replicates import Outcome, Schedule, run_replicates
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.labelling import informative_rows, mean_smoothed, probabilities, sampled_labels
from bayes_hmm.results.summary import flatten, interval_levels
from bayes_hmm.results.switching import METHODS, relabel_draws
from bayes_hmm.saving.encoding import fingerprint
from bayes_hmm.studies.correspondence import Places, own_variables, shared_truth, variable_dims
from bayes_hmm.studies.judging import MODEL, has_converged
from bayes_hmm.studies.switching_results import REPLICATE, SHARES, Study, averaged

_METHODS = ("none", *METHODS)


def _ordering_key(model: Model, dims: Mapping[str, Sequence[Any]], by: str | None) -> str:
    """`dims` are those of each variable in a fit of the model."""
    keys = [name for name, own in dims.items() if tuple(own) == (STATE,) and name != "initial"]
    if by is not None and by not in keys:
        raise ValueError(f"by must be a parameter with one number for each state, of {keys}, not {by!r}.")
    return by or (model.order_by or [*keys, *dims][0]).removeprefix("-")


def _summary(draws: xr.Dataset, ci_prob: float) -> Floats:
    """The estimate and the ends of the interval, as (3, entry)."""
    entries, values = flatten(draws)
    flat = values.reshape(-1, len(entries))
    median, low, high = np.quantile(flat, interval_levels(ci_prob), axis=0, method="inverted_cdf")
    return np.array([np.where(np.char.startswith(entries, "dwell_mean"), median, flat.mean(axis=0)), low, high])


@dataclass(frozen=True)
class _Cell:
    """A truth, the `n` or `like` of its data, and the model to fit.

    `actual` has the true values that the fits are compared with, and `key` is the parameter that "order" goes by.
    """

    truth: Fit
    design: dict[str, Any]
    model: Model
    actual: xr.Dataset
    key: str

    @classmethod
    def of(cls, truth: Fit, length: Any, model: Model | None, by: str | None) -> _Cell:
        counted = isinstance(length, int | np.integer | list | tuple | np.ndarray)
        design = {"n": length} if counted else {"like": truth.model._reader().frame(length)}
        if model is None or model is truth.model:
            actual = truth.posterior[own_variables(truth)]
            dims = {str(name): array.dims[2:] for name, array in actual.items()}
            return cls(truth, design, truth.model, actual, _ordering_key(truth.model, dims, by))
        trial = truth.simulate(**design, random_seed=0)
        with naming("model cannot be fitted to the truth's data"):
            bound = model._target(trial).bound
        key = _ordering_key(model, variable_dims(bound), by)
        return cls(truth, design, model, shared_truth(truth, model, bound), key)

    @property
    def rows(self) -> int:
        return int(np.sum(self.design["n"])) if "n" in self.design else len(self.design["like"])

    @property
    def has_true_states(self) -> bool:
        """Names say which state is which in another model too. Numbers do not."""
        named = not is_count(self.model.states) and self.model._state_names.equals(self.truth.states)
        return named or self.model is self.truth.model

    @property
    def entries(self) -> pd.Series:
        """The true value of each number that is compared."""
        labels, values = flatten(self.actual) if self.actual else ([], np.zeros((1, 1, 0)))
        return pd.Series(values[0, 0], labels)

    def summary(self, draws: xr.Dataset, places: Places, ci_prob: float) -> Floats:
        """Of relabelled draws, as (3, entry)."""
        if not self.actual:
            return np.zeros((3, 0))
        placed = places.like(draws[list(self.actual)], self.actual)
        if flatten(placed)[0] != self.entries.index.tolist():
            raise ValueError("The fit's parameters are not the truth's, as when the data lack a category.")
        return _summary(placed, ci_prob)


@dataclass(frozen=True)
class _Replicate:
    cells: list[_Cell]
    methods: tuple[str, ...]
    force: str | None
    ci_prob: float
    settings: dict[str, Any]

    def __call__(self, number: int, rng: np.random.Generator) -> Outcome:
        cell = self.cells[number % len(self.cells)]
        truth = cell.truth
        data = truth.simulate(**cell.design, random_seed=rng)
        fit = cell.model._refit(data, rng, **self.settings)
        raw, observed, as_true = self._switched(fit, rng), fit._data(), truth._data(data)
        draws = Draws.of(fit._bound, raw)
        # Two kinds of model may arrange the rows differently, so they meet in the order of the data.
        reference = mean_smoothed(truth._draws(), as_true)[as_true.records.positions]
        chosen = informative_rows(reference, len(draws))
        rows = np.arange(observed.records.n_rows)[observed.records.positions][chosen]
        p = probabilities(draws, observed, rows)
        evidence = {
            "probabilities": p.reshape(*draws.shape, *p.shape[1:]),
            "labels": sampled_labels(draws, observed, rows, rng),
            "pivot": densest_draw(fit._groups),
            "symmetry": fit.symmetry,
        }
        places = Places.of(p, reference[chosen], fit.symmetry, same_states=cell.has_true_states)
        path = match_rows(data[HIDDEN_STATE], truth.states.tolist())[chosen]
        stands_for = np.diff([-0.5, *(chosen[1:] + chosen[:-1]) / 2, len(reference) - 0.5])  # so many rows of the data
        labellings, summaries, misclassified = [], [], []
        for method in self.methods:
            labels = _permutations(raw, method, cell.key, evidence)
            # A method can only make the draws agree with each other. One permutation of them all names the states.
            average = np.take_along_axis(p, labels[:, None], axis=2).mean(axis=0)
            [names] = places.closest(average[None])
            labellings.append(labels := compose(labels, names))
            summaries.append(cell.summary(permute(raw, labels.reshape(*draws.shape, -1)), places, self.ci_prob))
            misclassified.append(np.average(places.true[average[:, names].argmax(axis=1)] != path, weights=stands_for))
        return {
            "summaries": np.array(summaries),
            "misassignment": places.misassigned(p, labellings),
            "misclassification": np.array(misclassified),
            "converged": np.array(has_converged(fit)),
        }

    def _switched(self, fit: Fit, rng: np.random.Generator) -> xr.Dataset:
        """By symmetry, a chain from a permuted start is a permuted chain."""
        if self.force is None:
            return fit.raw_posterior
        chains, draws, n_states = shape = fit.permutations.shape
        forced = fit.symmetry.random(rng, chains * draws if self.force == "draws" else chains)
        return permute(fit.raw_posterior, np.broadcast_to(forced.reshape(chains, -1, n_states), shape))


def _permutations(raw: xr.Dataset, method: str, key: str, evidence: dict[str, Any]) -> Ints:
    """(draw, state), with the chains in turn."""
    n_draws = raw.sizes[CHAIN] * raw.sizes[DRAW]
    if method == "none":
        return np.tile(np.arange(raw.sizes[STATE]), (n_draws, 1))
    found = relabel_draws(raw, method, by=key if method == "order" else None, **evidence)
    return found.permutations.values.reshape(n_draws, -1)


def _collected(cell: _Cell, outcomes: Mapping[int, Outcome], n: int, methods: tuple[str, ...]) -> xr.Dataset:
    """One cell's n replicates, for the entries that are finite and estimated."""
    entries, dims = cell.entries, (REPLICATE, "algorithm", "parameter")

    def stacked(name: str, *shape: int) -> Floats:
        return np.array([outcomes[i][name] if i in outcomes else np.full(shape, np.nan) for i in range(n)], dtype=float)

    summaries, actual = stacked("summaries", len(methods), 3, len(entries)), entries.to_numpy()
    varies = (summaries[:, :, 1:] != actual) & ~np.isnan(summaries[:, :, 1:])
    kept = np.isfinite(actual) & (varies.any(axis=(0, 1, 2)) | (not outcomes))
    (estimate, lower, upper), actual = (summaries[:, :, i, kept] for i in range(3)), actual[kept]
    by_entry = {"estimate": estimate, "lower": lower, "upper": upper, "error": estimate - actual}
    by_entry["covered"] = np.where(np.isnan(estimate), np.nan, (lower <= actual) & (actual <= upper))
    variables: dict[str, Any] = {name: (dims, values) for name, values in by_entry.items()}
    variables |= {name: (dims[:2], stacked(name, len(methods))) for name in SHARES}
    coords = {REPLICATE: np.arange(n), "algorithm": list(methods), "parameter": np.array(entries.index, str)[kept]}
    return xr.Dataset(variables | {"converged": (REPLICATE, stacked("converged"))}, coords)


def _is_truth(value: Any) -> bool:
    return isinstance(value, Fit) and value.method == "fixed"


def _is_length(value: Any) -> bool:
    counted = isinstance(value, int | np.integer | list | tuple | np.ndarray)
    return numbers("", lambda n: n >= 1, "iu").holds(value) if counted else TABLE.holds(value)


@checked(
    truths=Rule("the result of model.fix()", _is_truth) | dict_of("a dict of such results", is_label, _is_truth),
    lengths=list_of("a list, such as [300] or [frame]", _is_length),
    methods=list_of(f"a list of any of {_METHODS}", one_of(*_METHODS).holds),
    force=one_of("draws", "starts"),
    by=PARAMETER,
    model=MODEL,
)
def label_switching(
    truths: Fit | Mapping[Any, Fit],
    lengths: Sequence[Any],
    replicates: int = 100,
    *,
    model: Model | None = None,
    methods: Sequence[str] = _METHODS,
    force: str | None = "draws",
    by: str | None = None,
    ci_prob: float = 0.89,
    fit_options: Mapping[str, Any] | None = None,
    random_seed: Seed = None,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progressbar: bool = True,
) -> Study:
    """Compare relabelling methods on simulated data, where the right labels are known.

    For each truth and length, a replicate simulates data, fits them, forces the labels to switch, and relabels the
    draws by each method.

    Parameters
    ----------
    truths : Fit or dict of them
        The true parameters, from a model's `fix`, or several sets by name.
    lengths : list
        The sizes of the data. An entry is a number of rows, a list of sequence lengths, or a frame whose
        sequences, times and covariates are reused.
    replicates : int, default 100
        The number of data sets for each truth and length.
    model : HMM, HSMM or CTHMM, optional
        The model to fit. By default, each truth's own. It may have more or fewer states, other emissions or dwell
        distributions, or be of another kind. Its states are then paired with the true ones that hold the same rows,
        and only the parameters that mean the same in both models are compared.
    methods : list of str, optional
        Any of "none", "stephens", "ecr", "ecr_iterative", "pivot" and "order". By default, all.
    force : "draws", "starts" or None, default "draws"
        Permute every draw at random, or each chain as a permuted start would, or leave what the sampler gave.
    by : str, optional
        The parameter that "order" sorts by. By default the fitted model's `order_by`, or else its first parameter
        with one number for each state.
    ci_prob : float, default 0.89
        The probability within the equal-tailed interval.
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
    Study
        The bias, error, coverage and misassignment of each method, with their Monte Carlo errors, each replicate's own
        figures, `table()` and `plot()`.
    """
    named = dict(truths) if isinstance(truths, Mapping) else {"truth": truths}
    if not named or len(set(methods)) < len(methods):
        raise ValueError("truths must hold at least one fit, and methods must name each method once.")
    if by is not None and "order" not in list(methods):
        raise ValueError("by says what the method 'order' goes by. Add that to methods, or leave by out.")
    options = check_fit_options("fit_options", {} if fit_options is None else fit_options)
    schedule = Schedule(random_seed, executor, checkpoint, progressbar)
    cells = [_Cell.of(truth, length, model, by) for truth, length in itertools.product(named.values(), lengths)]
    job = _Replicate(cells, tuple(methods), force, ci_prob, options)
    work = [fingerprint(c.truth.model, c.truth._draws().values, c.key, *c.design.values()) for c in cells]
    identity = [work, *fingerprint(model, job.methods, force, ci_prob, job.settings)]
    outcomes, errors = run_replicates(job, replicates * len(cells), "Replicates", identity, schedule)

    tables = []
    for i, cell in enumerate(cells):
        own = {number // len(cells): outcome for number, outcome in outcomes.items() if number % len(cells) == i}
        tables.append(_collected(cell, own, replicates, job.methods))
    order = list(dict.fromkeys(name for table in tables for name in table["parameter"].values))
    grid = [list(row) for row in itertools.batched(tables, len(lengths), strict=True)]
    every = xr.combine_nested(grid, ["truth", "length"], join="outer").sel(parameter=order)
    every = every.assign_coords(truth=list(named), length=[c.rows for c in cells[: len(lengths)]])
    every = every.transpose("truth", "length", ...)
    every["covered"].attrs["nominal"] = ci_prob
    return Study(averaged(every), errors, every)
