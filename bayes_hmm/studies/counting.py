"""How many states the data support: one model with each of several numbers, in one table."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_hmm._backend.linking import MAX_STATES
from bayes_hmm.arguments import Rule, check_fit_options, checked, is_count, is_list
from bayes_hmm.arrays import Seed
from bayes_hmm.checks.diagnosis import Diagnosis, Finding
from bayes_hmm.checks.discrepancy import LEVEL
from bayes_hmm.display import Preformatted
from bayes_hmm.fit import Fit
from bayes_hmm.model import Model
from bayes_hmm.plots.studies import plot_numbers
from bayes_hmm.replicates import Outcome, Schedule
from bayes_hmm.studies import counting_findings
from bayes_hmm.studies.judging import CRITERIA, MODEL, SCORING, Judge, Measures
from bayes_hmm.studies.memory import memory_gain
from bayes_hmm.studies.sizes import models_by_number
from bayes_hmm.studies.stand_ins import stand_ins
from bayes_hmm.studies.tables import tabulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NUMBERS = Rule(
    f"a list of two or more distinct numbers of states from 1 to {MAX_STATES}, such as [1, 2, 3]",
    lambda ks: is_list(ks) and all(is_count(k) and k <= MAX_STATES for k in ks) and 1 < len(ks) == len(set(ks)),
)
_MAKER = Rule("a function that makes one from a number of states", lambda f: callable(f) and not isinstance(f, type))


@dataclass(frozen=True, eq=False, repr=False)
class NumberOfStates(Preformatted):
    """The result of `number_of_states`. Print it for the main columns and the findings.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each number of states. `probability` is its posterior probability if all that were tried are equally
        likely beforehand, with a Monte Carlo error `probability_se`. `occupied` is the likeliest number of occupied
        states, `observations_p` is the p-value of `check_observations`, and `converged` says whether the sampler did.
        The other columns are those of `compare`, with differences from the best fit that converged.
    best : int or None
        The fewest states that are at least a third as probable as the most probable number. Without the evidence, it is
        the fewest whose score is within two standard errors of the best. It is None if that fit did not
        converge. Read the `findings` before you trust it.
    choices : pandas.Series
        The number that each criterion chooses. It is missing where the leading fit did not converge.
    occupied : pandas.DataFrame
        For each number that was fitted, a row with the posterior probability of each number of occupied states.
    findings : Diagnosis
        What the table means, in words. The kinds "wrong_dwell" and "wrong_emission" say that extra states only make up
        for a fault of the model.
    models : dict
        The model for each number of states, ready to fit.
    """

    table: pd.DataFrame
    best: int | None
    choices: pd.Series
    occupied: pd.DataFrame
    findings: Diagnosis
    models: dict[int, Model]

    @property
    def _score(self) -> str:
        return str(self.choices.index[1])

    def plot(self, axes: Any = None) -> "Figure":  # noqa: UP037
        """Draw the evidence, the scores, the occupied states and the checks against the number of states.

        Higher is better in each panel of differences, and bars reach two standard errors either way.

        Parameters
        ----------
        axes : array of matplotlib Axes, optional
            Two rows of three. By default, those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        return plot_numbers(self.table, self.occupied, self._score, LEVEL, axes)

    def __repr__(self) -> str:
        score = self._score
        digits = {
            "probability": 3,
            "log_bf": 1,
            f"{score}_diff": 1,
            f"{score}_diff_se": 1,
            **dict.fromkeys(CRITERIA, 1),
        }
        digits |= {"occupied": 0, "durations_p": 3, "observations_p": 3}
        shown = self.table[list(digits)].round(digits).astype({"occupied": "Int64"})
        verdict = "No number is chosen." if self.best is None else f"Best: {counting_findings.states(self.best)}."
        chosen = ", ".join(f"{name} {'none' if pd.isna(k) else k}" for name, k in self.choices.items())
        closing = repr(self.findings).splitlines()[1:] or ["No problems found."]
        return "\n".join([shown.to_string(), "", f"{verdict} By criterion: {chosen}.", *closing])


class _Counter(Judge):
    def _measure(self, fit: Fit, measures: Measures, rng: np.random.Generator) -> None:
        super()._measure(fit, measures, rng)
        check = fit.check_observations
        measures.attempt("observation check", lambda: {"observations_p": check(random_seed=rng).p_value})
        occupied = fit.occupied_states(random_seed=rng)
        measures.add({"occupied": occupied.idxmax(), "occupied_probabilities": occupied})
        measures.add({"memory_gain": memory_gain(fit._draws(), fit._data())})


def _probabilities(table: pd.DataFrame, outcomes: Mapping[int, Outcome]) -> dict[str, pd.Series]:
    """With errors by the delta method."""
    weights = np.exp(table["log_evidence"] - table["log_evidence"].max())
    p = weights / weights.sum()
    errors = pd.Series(
        {number: outcome.get("log_evidence_se", np.nan) for number, outcome in outcomes.items()}, dtype=float
    )
    own = (p * errors) ** 2
    variance = (1 - p) ** 2 * own + p**2 * (own.sum() - own)
    return {"probability": p, "probability_se": variance.clip(lower=0) ** 0.5}


@checked(model=MODEL | _MAKER, numbers=_NUMBERS, **SCORING)
def number_of_states(
    model: Model | Callable[[int], Model],
    data: Any,
    numbers: Sequence[int],
    *,
    by: Hashable = "row",
    folds: int | None = None,
    fit_options: Mapping[str, Any] | None = None,
    random_seed: Seed = None,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progressbar: bool = True,
) -> NumberOfStates:
    """Fit a model with each of several numbers of states, and say which the data support.

    Every criterion rewards a state that makes up for a wrong dwell distribution or a wrong emission. The findings say
    when that happens, so read them first.

    Parameters
    ----------
    model : HMM, HSMM, CTHMM or function
        The model, whose own states are replaced by numbered ones. Options that name states, such as `allowed`, `known`
        or a prior for each state, cannot be carried over. For those, give a function that takes the number of states
        and returns the model.
    data : data frame
        The columns that the model names.
    numbers : list of int
        The numbers of states to try, such as `[1, 2, 3, 4]`.
    by : "row", "sequence" or a column name, default "row"
        What leave-one-out cross-validation (LOO) leaves out. A column, such as the person, leaves out its groups.
    folds : int, optional
        Use K-fold cross-validation in place of LOO, with this many folds of the sequences or groups in `by`. Each fold
        is one more fit, with the `draws`, `chains` and `starts` of `fit_options`.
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
    NumberOfStates
        The `table`, the `best` number, the `findings`, and `plot()`.

    Examples
    --------
    >>> import bayes_hmm as bh
    >>> model = bh.HMM(2, {"count": bh.Poisson()})
    >>> result = bh.studies.number_of_states(model, bh.datasets.earthquakes(), [1, 2], random_seed=1, progressbar=False)
    >>> result.best
    2
    """
    options = check_fit_options("fit_options", {} if fit_options is None else fit_options)
    schedule = Schedule(random_seed, executor, checkpoint, progressbar)
    models = models_by_number(model, sorted(map(int, numbers)), data)
    judge = _Counter(models, data, by, folds, None, True, options)
    outcomes, errors = judge.run("Numbers of states", schedule)
    [score] = judge.scores
    table = tabulate(judge, outcomes, errors, ["observations_p", "occupied", "converged"], strict=True)
    table = table.assign(converged=table["converged"] == 1).rename_axis("states")
    best, choices = counting_findings.best(table, score), counting_findings.choices(table, score)
    ranked = pd.notna(choices["probability"])
    table = (
        pd.DataFrame(_probabilities(table, outcomes))
        .where(lambda p: p.notna() & ranked)
        .join(table)
        .rename_axis("states")
    )

    explanations: list[Finding] = list(stand_ins(outcomes, models, score))
    findings = (
        *explanations,
        *counting_findings.about_the_best(table, best, explained=bool(explanations)),
        *counting_findings.doubts(table, score, errors),
    )
    occupied = pd.DataFrame(np.nan, table.index, pd.RangeIndex(1, max(models) + 1, name="occupied"))
    for number, outcome in outcomes.items():
        occupied.loc[number] = np.pad(outcome["occupied_probabilities"], (0, max(models) - number))
    return NumberOfStates(table, best, choices, occupied, Diagnosis(findings), models)
