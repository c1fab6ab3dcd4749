"""What a table of the numbers of states means, in words: which number each criterion takes, and why to doubt it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.checks.diagnosis import Finding
from bayes_hmm.checks.discrepancy import LEVEL
from bayes_hmm.studies.judging import CRITERIA

_LOWER_MAXIMUM, _CLOSE = 0.1, 3
_MAY_BE_MISSING = {
    "log_evidence": "Bayes factor",
    "aic": "AIC, BIC or ICL",
    "durations_p": "duration check",
    "observations_p": "observation check",
}


def listed(items: Any) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def states(*numbers: int) -> str:
    return f"{listed(numbers)} state{'s' * (numbers != (1,))}"


def _evidence(table: pd.DataFrame) -> pd.Series:
    """All NaN if a fit lacks its evidence, since that one might have led."""
    made = ~table["problems"].str.startswith("failed: ")
    return table["log_evidence"] * (1 if table["log_evidence"][made].notna().all() else np.nan)


def _leaders(table: pd.DataFrame, score: str) -> dict[str, int]:
    """The number with the highest evidence, and that with the highest score, whether or not their fits converged."""
    columns = {"probability": _evidence(table), score: table[f"elpd_{score}"]}
    return {name: int(column.idxmax()) for name, column in columns.items() if column.notna().any()}


def choices(table: pd.DataFrame, score: str) -> pd.Series:
    """A criterion that is led by an unconverged fit chooses nothing, since the runner-up may be far off."""
    chosen = {name: number for name, number in _leaders(table, score).items() if table.loc[number, "converged"]}
    chosen |= {name: int(table[name].idxmin()) for name in CRITERIA if table[name].notna().any()}
    return pd.Series(chosen, ["probability", score, *CRITERIA], "Int64", "states").rename_axis("criterion")


def best(table: pd.DataFrame, score: str) -> int | None:
    """The fewest states that come close to the leader: in evidence, or in the score unless every fit has its evidence.

    A spare state costs little in either, so the leader itself often has one.
    """
    totals, evidence = table[f"elpd_{score}"], _evidence(table)
    if evidence.notna().any():
        close = evidence >= evidence.max() - np.log(_CLOSE)
    else:
        close = totals >= totals.max() - 2 * table[f"{score}_diff_se"]
    number = int(close.idxmax())
    return number if table.loc[number, "converged"] else None


def doubts(table: pd.DataFrame, score: str, errors: Mapping[int, str]) -> Iterator[Finding]:
    """What is wrong with the fits, or missing from them."""
    for number, error in errors.items():
        yield Finding(
            "failed", f"The fit with {states(number)} failed ({error}).", "The others are compared without it."
        )
    if unconverged := [int(k) for k in table.index[~table["converged"]] if k not in errors]:
        led = [name for name, number in _leaders(table, score).items() if number in unconverged]
        withheld = f" Such a fit would lead in {listed(led)}, so no number is chosen by that." if led else ""
        yield Finding(
            "unconverged",
            f"With {states(*unconverged)} the sampler did not converge, so those figures are rough.{withheld}",
            "Run the study again with more draws and a longer tune in fit_options.",
            problem=bool(led),
        )
    for column, name in _MAY_BE_MISSING.items():
        if missing := [int(k) for k in table.index[table[column].isna()] if k not in errors]:
            message = f"There is no {name} with {states(*missing)}."
            yield Finding("not_available", message, "The table's column 'problems' says why.", problem=False)
    heights = table["log_likelihood"]
    if lower := table.index[heights < heights.cummax() - _LOWER_MAXIMUM].tolist():
        yield Finding(
            "lower_maximum",
            f"With {states(*lower)} the maximum likelihood is lower than with fewer, so the criteria may be too high.",
            "The search may have missed the maximum: give more starts in fit_options.",
            problem=False,
        )


def about_the_best(table: pd.DataFrame, number: int | None, *, explained: bool) -> Iterator[Finding]:
    """Reasons not to trust the best number. If extra states are `explained` already, more of them would not help."""
    if number is None:
        return
    row = table.loc[number]
    if failed := [name for name in ("durations", "observations") if row[f"{name}_p"] < LEVEL]:
        yield Finding(
            "misfit",
            f"With {states(number)} the model still fails the check of {listed(failed)}, so it is only the best of "
            "those tried. Further states can go on gaining from such misfit without being real.",
            f"Fit it, and read {listed(f'check_{name}()' for name in failed)}.",
        )
    if (likeliest := _evidence(table).fillna(-np.inf).idxmax()) > number:
        message = f"The evidence is highest for {states(likeliest)}, but it does not clearly beat {states(number)}."
        yield Finding("close_call", message, "Take the fewer, unless your field says otherwise.", problem=False)
    if number == table.index.max() and not explained:
        message = f"The best number, {number}, is the highest that was tried."
        yield Finding("highest_tried", message, f"Try {number + 1} too.", problem=False)
    if row["occupied"] < number and not explained and np.isfinite(row["occupied"]):
        message = f"The fit with {states(number)} is the best, but it most likely uses only {row['occupied']}."
        yield Finding("spare_states", message, "Report the occupied states, or the smaller model.", problem=False)
