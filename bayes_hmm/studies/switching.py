"""Simulation studies of the relabelling methods."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayes_hmm.analysis.draws import Draws
from bayes_hmm.analysis.labelling import informative_rows, probabilities
from bayes_hmm.analysis.summary import flatten
from bayes_hmm.analysis.switching import METHODS
from bayes_hmm.encoding import fingerprint
from bayes_hmm.fit import Fit
from bayes_hmm.plots.calibration import plot_study
from bayes_hmm.relabel import align, compose, permute
from bayes_hmm.replicates import Outcome, Schedule, run_replicates

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORCES = ("draws", "starts", None)


@dataclass(frozen=True)
class Study:
    """`results` has `bias`, `rmse` and `coverage` (truth, length, algorithm, parameter), `misassignment` (truth, length,
    algorithm) and `failures` (truth, length). `errors` has each failed replicate's message.

    The estimate is the posterior mean, or for a dwell time the median. A draw is misassigned if its labels differ
    from those that bring its state probabilities closest to the truth's.
    """

    results: xr.Dataset
    errors: dict[int, str]

    def _averages(self, parameter: str) -> xr.Dataset:
        entries = [name for name in self.results["parameter"].values if name.split("[")[0] == parameter]
        if not entries:
            raise ValueError(f"The study has no parameter {parameter!r}.")
        chosen = self.results.sel(parameter=entries)
        rmse, coverage = np.sqrt((chosen["rmse"] ** 2).mean("parameter")), chosen["coverage"].mean("parameter")
        return xr.Dataset(
            {
                "misassignment": chosen["misassignment"],
                f"RMSE of {parameter}": rmse,
                f"coverage of {parameter}": coverage,
            }
        )

    def plot(self, parameter: str = "dwell_mean", axes: Any = None) -> "Figure":
        """Misassignment, and a parameter's RMSE and coverage over the states, for each method."""
        return plot_study(self._averages(parameter), axes)

    def __repr__(self) -> str:
        table = self._averages(str(self.results["parameter"].values[0]).split("[")[0]).to_dataframe()
        return f"Label-switching study; {len(self.errors)} replicates failed\n{table.round(3).to_string()}"


@dataclass(frozen=True)
class _Replicate:
    cells: list[tuple[Fit, Any]]
    methods: tuple[str, ...]
    force: str | None
    by: str | None
    ci_prob: float
    settings: dict[str, Any]

    def __call__(self, number: int, rng: np.random.Generator) -> Outcome:
        truth, design = self.cells[number % len(self.cells)]
        data = truth.simulate(**{"n" if np.ndim(design) < 2 else "like": design}, random_seed=rng)
        fit = truth.model._refit(data, rng, **self.settings)
        symmetry, (chains, draws) = fit.symmetry, fit._draws().shape
        raw = fit.raw_posterior
        if self.force is not None:  # by symmetry, a chain from a permuted start is a permuted chain
            forced = symmetry.random(rng, chains * draws if self.force == "draws" else chains).reshape(
                chains, -1, symmetry.n_states
            )
            raw = permute(raw, np.broadcast_to(forced, (chains, draws, symmetry.n_states)))
        unmoved = fit._groups["relabelling"].copy(
            data={"permutation": np.tile(np.arange(symmetry.n_states), (chains, draws, 1))}
        )
        fit = fit._with_groups({"posterior": raw, "relabelling": unmoved})

        reference = next(truth._draws().map(lambda d: d.chain.smooth(d.log_emission), truth._data(data), "Smoothing"))
        rows = informative_rows(reference, chains * draws)
        p = probabilities(Draws.of(fit._process, raw), fit._data(), rows)
        right, names = align(p, reference[rows], symmetry), _compared(truth)
        by = self.by or fit._groups["relabelling"].attrs["order"].split()[-1]
        keys = {"order": by if by in raw else names[0]}
        summaries, wrong = [], []
        for method in self.methods:
            found = (
                unmoved["permutation"]
                if method == "none"
                else fit.relabel(method, by=keys.get(method), random_seed=rng).permutations
            )
            labels = found.values.reshape(chains * draws, -1)
            labels = compose(
                labels, align(np.take_along_axis(p, labels[:, None], axis=2).mean(axis=0), reference[rows], symmetry)
            )
            entries, values = flatten(permute(raw[names], labels.reshape(chains, draws, -1)))
            flat = values.reshape(chains * draws, -1)
            low, median, high = np.quantile(
                flat, [(1 - self.ci_prob) / 2, 0.5, (1 + self.ci_prob) / 2], axis=0, method="inverted_cdf"
            )
            summaries.append(
                [np.where(np.char.startswith(entries, "dwell_mean"), median, flat.mean(axis=0)), low, high]
            )
            wrong.append((labels != right).any(axis=1).mean())
        return {"summaries": np.array(summaries), "misassignment": np.array(wrong)}


def _compared(truth: Fit) -> list[str]:
    """The variables that mean the same in the truth and in a fit: not those at the covariates' averages."""
    return [str(name) for name in truth.posterior if not str(name).endswith(("_typical", "_z"))]


def label_switching(
    truths: Fit | Mapping[Any, Fit],
    lengths: Sequence[Any],
    replicates: int = 100,
    *,
    methods: Sequence[str] = ("none", *METHODS),
    force: str | None = "draws",
    by: str | None = None,
    ci_prob: float = 0.89,
    fit_options: Mapping[str, Any] | None = None,
    **schedule: Any,
) -> Study:
    """For each truth and length: simulate, fit, force switching, and relabel by each method, `replicates` times.

    Parameters
    ----------
    truths : a fit from `model.fix`, or several by name
    lengths : numbers of rows
        An entry may instead be a list of sequence lengths, or a frame that lends its design.
    methods : any of "none", "stephens", "ecr", "ecr_iterative", "pivot" and "order"
    force : "draws", "starts" or None
        Permute every draw at random, or each chain as a permuted start would, or leave what the sampler gave.
    by : parameter name
        What "order" orders by. By default, what the model does.
    fit_options : dict
        `draws`, `chains`, `tune`, `target_accept` and `starts` for each fit.
    """
    named = dict(truths) if isinstance(truths, Mapping) else {"truth": truths}
    if (
        force not in _FORCES
        or set(methods) - {"none", *METHODS}
        or not all(t.method == "fixed" for t in named.values())
    ):
        raise ValueError(
            f"truths must come from fix(), force be one of {_FORCES}, and methods be among {('none', *METHODS)}."
        )
    cells = list(itertools.product(named.values(), lengths))
    job = _Replicate(cells, tuple(methods), force, by, ci_prob, dict(fit_options or {}))
    work = [fingerprint(truth.model, truth._draws().values, design) for truth, design in cells]
    identity = [work, *fingerprint(job.methods, force, by, ci_prob, job.settings)]
    outcomes, errors = run_replicates(job, replicates * len(cells), "Replicates", identity, Schedule(**schedule))
    tables = [
        _scores(
            truth,
            [outcome for number, outcome in outcomes.items() if number % len(cells) == i],
            job.methods,
            replicates,
        )
        for i, (truth, _) in enumerate(cells)
    ]
    grid = [tables[i : i + len(lengths)] for i in range(0, len(tables), len(lengths))]
    order = list(dict.fromkeys(name for table in tables for name in table["parameter"].values))
    results = xr.combine_nested(grid, ["truth", "length"], join="outer").sel(parameter=order)
    sizes = [int(np.sum(design)) if np.ndim(design) < 2 else len(design) for design in lengths]
    return Study(results.assign_coords(truth=list(named), length=sizes), errors)


def _scores(truth: Fit, outcomes: list[Outcome], methods: tuple[str, ...], replicates: int) -> xr.Dataset:
    entries, values = flatten(truth.posterior[_compared(truth)])
    actual, dims = values[0, 0], ("replicate", "algorithm", "parameter")
    summaries = np.reshape([outcome["summaries"] for outcome in outcomes], (-1, len(methods), 3, len(entries)))
    estimate, low, high = (xr.DataArray(summaries[:, :, i], dims=dims) for i in range(3))
    wrong = xr.DataArray(
        np.reshape([outcome["misassignment"] for outcome in outcomes], (-1, len(methods))), dims=dims[:2]
    )
    with np.errstate(invalid="ignore"):
        scores = xr.Dataset(
            {
                "bias": estimate - actual,
                "rmse": (estimate - actual) ** 2,
                "coverage": (low <= actual) & (actual <= high),
            }
        )
    scores = (
        scores.assign(misassignment=wrong).mean("replicate").assign_coords(algorithm=list(methods), parameter=entries)
    )
    scores = scores.assign(rmse=np.sqrt(scores["rmse"]), failures=replicates - len(outcomes))
    return scores.isel(parameter=np.isfinite(actual) & ~((low == high) & (low == actual)).all(dims[:2]).values)
