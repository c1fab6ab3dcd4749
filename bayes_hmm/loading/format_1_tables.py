"""The tables of format 1, which holds data as the user gave them and relies on how its reader guessed at them."""

import warnings
from typing import Any

import pandas as pd

from bayes_hmm.data.frames import is_number, label_order, lost_digits
from bayes_hmm.data.labels import levels, match_rows, spellings, tidy
from bayes_hmm.data.records import as_read
from bayes_hmm.emissions.categorical import Categorical
from bayes_hmm.errors import DataError

_GUESSES: tuple[dict[str, Any], ...] = (
    {"format": "ISO8601"},
    {},
    {"dayfirst": True},
    {"format": "mixed", "dayfirst": False},
    {"format": "mixed", "dayfirst": True},
)


def _times(column: pd.Series) -> pd.Series:
    """Text by the first guess that reads the most rows. Only a column of follow-up may have others."""
    values = column.cat.categories.to_series() if isinstance(column.dtype, pd.CategoricalDtype) else column
    if is_number(values) or values.dtype.kind in "mM" or isinstance(values.dtype, pd.PeriodDtype):
        return column
    text, readings = column.astype(str).str.strip(), []
    utc = bool(text.str.contains(r":\d\d(?:\.\d+)?\s*(?:Z|UTC|[-+]\d\d:?\d*)$").any())
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for guess in _GUESSES:
            readings.append(pd.to_datetime(text, errors="coerce", utc=utc, **guess))
            if readings[-1].count() == text.count():
                break
    return max(readings, key=pd.Series.count)


def _labels(column: pd.Series) -> pd.Series:
    """A categorical, which is taken as it is, of each word in its commonest spelling."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.rename_categories(tidy) if lost_digits(column).any() else column
    if column.dtype.kind in "biumM":
        return column
    words = spellings(*pd.factorize(column, sort=column.dtype != object))
    kept = sorted((twins[0] for twins in words.values()), key=label_order)
    return pd.Series(pd.Categorical.from_codes(match_rows(column, kept), kept), column.index)


def _is_questioned(table: pd.DataFrame, model: Any) -> bool:
    """Whether the reader might take a row for a blank line, or a number for a calendar."""
    try:
        model._reader().read(table)
    except DataError:
        return True
    follow_up = getattr(model, "follow_up", None)
    ends = table[follow_up] if follow_up in list(table) else pd.Series([follow_up]).dropna()
    return bool(table.isna().all(axis=1).any() or (is_number(ends) and (ends > 1e5).any()))


def upgraded_table(table: pd.DataFrame, model: Any, learned_from: pd.DataFrame | None = None) -> pd.DataFrame:
    """A stored table of format 1, from which the reader gets the sequences, gaps and levels that were fitted.

    Parameters
    ----------
    table : DataFrame
    model : HMM, HSMM or CTHMM
    learned_from : DataFrame, optional
        The upgraded table that gave the model its levels, if that is another one.
    """
    reader, table = model._reader(), table.copy(deep=False)
    formulas = model._read_formulas()
    groups = {name for formula in formulas for name in formula.groups}
    learned = [name for name, f in model.emissions.items() if isinstance(f, Categorical) and f.categories is None]
    for name in table:
        if name in (reader.time, *reader.others):
            times = _times(table[name])
            if name in reader.covariates and times.dtype != table[name].dtype:  # text, so also a formula's levels
                times = pd.Series(pd.Categorical(times, times.groupby(_labels(table[name])).first()), times.index)
            table[name] = times
        elif name in (reader.sequence, *groups, *learned) or (name in reader.covariates and not is_number(table[name])):
            if learned_from is None or name == reader.sequence:
                table[name] = _labels(table[name])
            elif name in groups:
                known = levels(learned_from[name])
                places = match_rows(table[name], known.tolist())
                table[name] = _labels(table[name].astype(object).mask(places >= 0, known.to_numpy()[places.clip(0)]))
    return as_read(table) if _is_questioned(table, model) else table
