"""Columns of ids, categories and state names, which may be text, numbers or categoricals."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from bayes_hmm.arrays import Array, Bools, Floats, Ints
from bayes_hmm.data.frames import folded, label_order, lost_digits, refuse, typed
from bayes_hmm.errors import DataError


def tidy(label: Any) -> Any:
    """Text without outer spaces and None if blank; a whole number as an int."""
    if isinstance(label, str):
        return label.strip() or None
    return int(label) if isinstance(label, float) and label.is_integer() else label


def factorize(column: pd.Series, *, ids: bool = False) -> tuple[Ints, pd.Index]:
    """Each row's code, -1 where missing, and the labels that occur: sorted, or in a categorical's order.

    Spellings of one word are one label, but `ids` that differ in case never are.
    """
    if ids:
        _require_digits(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        used = column.cat.remove_unused_categories().cat
        return used.codes.to_numpy(dtype=np.int64), used.categories
    codes, labels = pd.factorize(column, sort=column.dtype != object)
    if column.dtype.kind in "iumM":
        return codes, pd.Index(labels.to_numpy() if column.dtype.kind in "iu" else labels)
    words = spellings(codes, labels)
    for word, twins in words.items():
        if len(set(twins)) > 1 and not (len(set(map(typed, twins))) == 1 if ids else _one_word(word, twins)):
            raise DataError(
                f"Column {column.name!r} has {sorted(set(twins), key=str)}, which differ only in how they are typed. "
                "If they mean the same, spell them alike; if not, say so with .astype('category')."
            )
    if not ids and len(words) == 1 and len(twins := next(iter(words.values()))) > 1:
        raise DataError(
            f"Column {column.name!r} has only {[x for x in labels.tolist() if tidy(x) is not None]}, which would be "
            "one level. If they differ, say so with .astype('category'); if not, leave the column out of the model."
        )
    kept = sorted((twins[0] for twins in words.values()), key=label_order)
    return np.append(match(labels.tolist(), kept), -1)[codes], pd.Index(kept)


def spellings(codes: Ints, labels: pd.Index) -> dict[str, list[Any]]:
    """Each word's spellings in a factorized column, the commonest first."""
    words: dict[str, list[Any]] = {}
    for label in map(tidy, labels[np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")].tolist()):
        if label is not None:
            words.setdefault(folded(label), []).append(label)
    return words


def _require_digits(ids: pd.Series) -> None:
    ids = ids.drop_duplicates() if ids.dtype == object else ids
    remedy = "Read the ids again as text or whole numbers, as with pd.read_csv(..., dtype={column: str})."
    refuse(ids, lost_digits(ids), "is a float too large to keep all its digits, so ids may have run together", remedy)


def _one_word(word: str, twins: list[Any]) -> bool:
    """Whether spellings are surely one label. Short codes (Aa, aa) and mixed case (xQ7f) may well differ by case."""
    texts = [str(label) for label in twins]
    plain = all(text in (text.lower(), text.upper(), text.title(), text.capitalize()) for text in texts)
    return not any(map(str.isalpha, word)) or (plain and (len(word) > 2 or word == "no"))


def levels(column: pd.Series) -> pd.Index:
    """The labels that a column may hold: all of a categorical's, or else those that occur."""
    return column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else factorize(column)[1]


def match(labels: Sequence[Any], known: Sequence[Any], *, ids: bool = False) -> Ints:
    """Each label's place among `known`, allowing for how it is typed; -1 if blank and -2 if it is not there.

    `ids` must agree in letter case.
    """
    exact, fold = {label: i for i, label in enumerate(known)}, typed if ids else folded
    counts = Counter(map(fold, known))
    loose = {fold(label): i for i, label in enumerate(known) if counts[fold(label)] == 1}
    places = [-1 if tidy(x) is None else exact.get(x, loose.get(fold(x), -2)) for x in labels]
    return np.array(places, dtype=np.int64)


def match_rows(column: pd.Series, known: Sequence[Any], *, ids: bool = False) -> Ints:
    """`match` for a whole column, with -1 where it is missing."""
    if ids:
        _require_digits(column)
    codes, labels = pd.factorize(column)
    return np.append(match(labels.tolist(), known, ids=ids), -1)[codes]


def encode(column: pd.Series, known: Sequence[Any], remedy: str, *, ids: bool = False) -> Ints:
    """Each row's place among `known`, -1 where missing. Any other label is an error."""
    places = match_rows(column, known, ids=ids)
    refuse(column, places == -2, f"is not one of {list(known)[:20]}", remedy)
    return places


def merges(column: pd.Series, known: Sequence[Any]) -> dict[Any, list[Any]]:
    """Those of the `known` labels that the column spells in several ways, each with its spellings."""
    found: dict[Any, list[Any]] = {}
    labels = pd.factorize(column)[1].tolist()
    for label, place in zip(labels, match(labels, known), strict=True):
        if place >= 0:
            found.setdefault(known[place], []).append(label)
    return {label: twins for label, twins in found.items() if len(twins) > 1}


def decode(codes: Floats, labels: Array) -> Array:
    """The label of each code, missing where that is NaN."""
    return pd.Series(labels[np.nan_to_num(codes).astype(int)]).where(~np.isnan(codes)).to_numpy()


def locate(labels: Sequence[Any], known: pd.Index) -> Ints:
    """The places of labels that a model's options name. Each must be one of `known`."""
    places = match(labels, known.tolist())
    if (places < 0).any():
        raise ValueError(f"{labels[int(np.argmin(places))]!r} is not one of {known.tolist()}.")
    return places


def _is_pair(pair: Any) -> bool:
    listed = isinstance(pair, list | tuple | np.ndarray) and len(pair) == 2
    return listed and all(isinstance(x, Hashable) for x in pair) and not isinstance(pair[0], bool | np.bool_)


def pair_mask(pairs: Sequence[Sequence[Any]], rows: pd.Index, columns: pd.Index) -> Bools:
    """A matrix that is true at each listed (row, column)."""
    if not is_list_like(pairs) or not all(map(_is_pair, pairs)):
        raise ValueError(f"Expected pairs such as [({rows[0]!r}, {columns[-1]!r})], not {pairs!r}.")
    mask = np.zeros((len(rows), len(columns)), dtype=bool)
    mask[locate([pair[0] for pair in pairs], rows), locate([pair[1] for pair in pairs], columns)] = True
    return mask
