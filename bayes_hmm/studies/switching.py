"""Simulation studies of the relabelling methods."""

import itertools
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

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
    is_label,
    list_of,
    numbers,
    one_of,
)
from bayes_hmm.arrays import CHAIN, DRAW, STATE, Floats, Ints, Seed
from bayes_hmm.fit import Fit
from bayes_hmm.plots.calibration import plot_study
from bayes_hmm.relabel import align, compose, permute
from bayes_hmm.relabel.draws import densest_draw
from bayes_hmm.replicates import Outcome, Schedule, run_replicates
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.labelling import informative_rows, mean_smoothed, named_like, probabilities, sampled_labels
from bayes_hmm.results.summary import flatten, interval_levels
from bayes_hmm.results.switching import METHODS, relabel_draws
from bayes_hmm.saving.encoding import fingerprint

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METHODS = ("none", *METHODS)


@dataclass(frozen=True)
class Study:
    """The result of `label_switching`: how well each relabelling method recovers the truth.

    Attributes
    ----------
    results : xarray.Dataset
        `bias`, `rmse` and `coverage` (truth, length, algorithm, parameter), `misassignment` (truth, length, algorithm)
        and `failures` (truth, length). The estimate is the posterior mean, or for a dwell time the median. A draw is
        misassigned if its labels differ from those that bring its state probabilities closest to the true ones.
    errors : dict
        The message of each replicate that failed, by its number.
    """

    results: xr.Dataset
    errors: dict[int, str]

    def _averages(self, parameter: str | None) -> xr.Dataset:
        names = self.results.indexes["parameter"].str.split("[").str[0]
        parameter = names[0] if parameter is None else parameter
        if parameter not in names:
            raise ValueError(f"The study has no parameter {parameter!r}, only {names.unique().tolist()}.")
        chosen = self.results.isel(parameter=names == parameter)
        return xr.Dataset(
            {
                "misassignment": chosen["misassignment"],
                f"RMSE of {parameter}": (chosen["rmse"] ** 2).mean("parameter") ** 0.5,
                f"coverage of {parameter}": chosen["coverage"].mean("parameter", keep_attrs=True),
            }
        )

    @checked(parameter=PARAMETER)
    def table(self, parameter: str | None = None) -> pd.DataFrame:
        """Tabulate the share of misassigned draws, and one parameter's error and coverage over the states.

        Parameters
        ----------
        parameter : str, optional
            By default, the first parameter.

        Returns
        -------
        pandas.DataFrame
            A row for each (truth, length, algorithm), with the misassignment, the root mean squared error (RMSE) and
            the coverage of the intervals.
        """
        return self._averages(parameter).to_dataframe()

    @checked(parameter=PARAMETER)
    def plot(self, parameter: str | None = None, axes: Any = None) -> "Figure":  # noqa: UP037
        """Draw `table` against the truths.

        Parameters
        ----------
        parameter : str, optional
            By default, the first parameter.
        axes : array of matplotlib Axes, optional
            A row of three for each length. By default, those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        return plot_study(self._averages(parameter), axes)

    def __repr__(self) -> str:
        return f"Label-switching study; {len(self.errors)} replicates failed\n{self.table().round(3).to_string()}"


def _compared(truth: Fit) -> list[str]:
    """The variables that mean the same in the truth and in a fit: not those at the covariates' averages."""
    return [str(name) for name in truth.posterior if not str(name).endswith(("_typical", "_z"))]


def _ordering_key(truth: Fit, by: str | None) -> str:
    names = _compared(truth)
    keys = [name for name in names if truth.posterior[name].dims[2:] == (STATE,) and name != "initial"]
    if by is not None and by not in keys:
        raise ValueError(f"by must be a parameter with one number for each state, of {keys}, not {by!r}.")
    return by or (truth.model.order_by or [*keys, *names][0]).removeprefix("-")


def _summary(draws: xr.Dataset, ci_prob: float) -> Floats:
    """The estimate and the ends of the interval, as (3, entry)."""
    entries, values = flatten(draws)
    flat = values.reshape(-1, len(entries))
    median, low, high = np.quantile(flat, interval_levels(ci_prob), axis=0, method="inverted_cdf")
    return np.array([np.where(np.char.startswith(entries, "dwell_mean"), median, flat.mean(axis=0)), low, high])


@dataclass(frozen=True)
class _Cell:
    """A truth, the `n` or `like` of its data, and the parameter that "order" goes by."""

    truth: Fit
    design: dict[str, Any]
    key: str

    @classmethod
    def of(cls, truth: Fit, length: Any, by: str | None) -> _Cell:
        counted = isinstance(length, int | np.integer | list | tuple | np.ndarray)
        design = {"n": length} if counted else {"like": truth.model._reader().frame(length)}
        return cls(truth, design, _ordering_key(truth, by))

    @property
    def rows(self) -> int:
        return int(np.sum(self.design["n"])) if "n" in self.design else len(self.design["like"])


@dataclass(frozen=True)
class _Replicate:
    cells: list[_Cell]
    methods: tuple[str, ...]
    force: str | None
    ci_prob: float
    settings: dict[str, Any]

    def __call__(self, number: int, rng: np.random.Generator) -> Outcome:
        cell = self.cells[number % len(self.cells)]
        truth, names = cell.truth, _compared(cell.truth)
        data = truth.simulate(**cell.design, random_seed=rng)
        fit = truth.model._refit(data, rng, **self.settings)
        if flatten(fit.posterior[names])[0] != flatten(truth.posterior[names])[0]:
            raise ValueError("The fit's parameters are not the truth's, as when the data lack a category.")
        raw, symmetry = self._switched(fit, rng), fit.symmetry
        draws = Draws.of(fit._bound, raw)
        reference = mean_smoothed(truth._draws(), truth._data(data))
        rows = informative_rows(reference, len(draws))
        p, reference = probabilities(draws, fit._data(), rows), reference[rows]
        evidence = {
            "probabilities": p.reshape(*draws.shape, *p.shape[1:]),
            "labels": sampled_labels(draws, fit._data(), rows, rng),
            "pivot": densest_draw(fit._groups),
            "symmetry": symmetry,
        }
        right, summaries, wrong = align(p, reference, symmetry), [], []
        for method in self.methods:
            labels = _permutations(raw, method, cell.key, evidence)
            # A method can only make the draws agree with each other. One permutation of them all names the states.
            labels = compose(labels, named_like(reference, p, labels, symmetry))
            summaries.append(_summary(permute(raw[names], labels.reshape(*draws.shape, -1)), self.ci_prob))
            wrong.append((labels != right).any(axis=1).mean())
        return {"summaries": np.array(summaries), "misassignment": np.array(wrong)}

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


def _scores(truth: Fit, outcomes: list[Outcome], methods: tuple[str, ...]) -> xr.Dataset:
    """Over one cell's replicates, for the entries that are finite and estimated."""
    entries, values = flatten(truth.posterior[_compared(truth)])
    actual, dims = values[0, 0], ("replicate", "algorithm", "parameter")
    summaries = np.reshape([outcome["summaries"] for outcome in outcomes], (-1, len(methods), 3, len(entries)))
    kept = np.isfinite(actual) & ((summaries[:, :, 1:] != actual).any(axis=(0, 1, 2)) | (not outcomes))
    estimate, low, high = (summaries[:, :, i, kept] - actual[kept] for i in range(3))
    wrong = np.reshape([outcome["misassignment"] for outcome in outcomes], (-1, len(methods)))
    variables = {
        "bias": (dims, estimate),
        "rmse": (dims, estimate**2),
        "coverage": (dims, 1.0 * ((low <= 0) & (high >= 0))),
        "misassignment": (dims[:2], wrong),
    }
    scores = xr.Dataset(variables, {"algorithm": list(methods), "parameter": np.array(entries)[kept]}).mean("replicate")
    return scores.assign(rmse=scores["rmse"] ** 0.5)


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
)
def label_switching(
    truths: Fit | Mapping[Any, Fit],
    lengths: Sequence[Any],
    replicates: int = 100,
    *,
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
    methods : list of str, optional
        Any of "none", "stephens", "ecr", "ecr_iterative", "pivot" and "order". By default, all.
    force : "draws", "starts" or None, default "draws"
        Permute every draw at random, or each chain as a permuted start would, or leave what the sampler gave.
    by : str, optional
        The parameter that "order" sorts by. By default the model's `order_by`, or else the first parameter with one
        number for each state.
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
        The bias, error, coverage and misassignment of each method, with `table()` and `plot()`.
    """
    named = dict(truths) if isinstance(truths, Mapping) else {"truth": truths}
    if not named or len(set(methods)) < len(methods):
        raise ValueError("truths must hold at least one fit, and methods must name each method once.")
    if by is not None and "order" not in list(methods):
        raise ValueError("by says what the method 'order' goes by. Add that to methods, or leave by out.")
    options = check_fit_options("fit_options", {} if fit_options is None else fit_options)
    schedule = Schedule(random_seed, executor, checkpoint, progressbar)
    cells = [_Cell.of(truth, length, by) for truth, length in itertools.product(named.values(), lengths)]
    job = _Replicate(cells, tuple(methods), force, ci_prob, options)
    work = [fingerprint(c.truth.model, c.truth._draws().values, c.key, *c.design.values()) for c in cells]
    identity = [work, *fingerprint(job.methods, force, ci_prob, job.settings)]
    outcomes, errors = run_replicates(job, replicates * len(cells), "Replicates", identity, schedule)

    tables = []
    for i, cell in enumerate(cells):
        own = [outcome for number, outcome in outcomes.items() if number % len(cells) == i]
        tables.append(_scores(cell.truth, own, job.methods).assign(failures=replicates - len(own)))
    order = list(dict.fromkeys(name for table in tables for name in table["parameter"].values))
    grid = [list(row) for row in itertools.batched(tables, len(lengths), strict=True)]
    results = xr.combine_nested(grid, ["truth", "length"], join="outer").sel(parameter=order)
    results["coverage"].attrs["nominal"] = ci_prob
    return Study(results.assign_coords(truth=list(named), length=[c.rows for c in cells[: len(lengths)]]), errors)
