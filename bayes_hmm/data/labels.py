"""Columns of ids, categories and state names, which may be text, numbers or categoricals."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Array, Bools, Floats, Ints
from bayes_hmm.data.frames import folded, refuse
from bayes_hmm.errors import DataError


def _tidy(label: Any) -> Any:
    """Text without outer spaces and None if blank; a whole number as an int."""
    if isinstance(label, str):
        return label.strip() or None
    return int(label) if isinstance(label, float) and label.is_integer() else label


def factorize(column: pd.Series) -> tuple[Ints, pd.Index]:
    """Each row's code, -1 where missing, and the labels that occur: sorted, or in a categorical's order."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        used = column.cat.remove_unused_categories().cat
        return used.codes.to_numpy(dtype=np.int64), used.categories
    codes, labels = pd.factorize(column, sort=column.dtype != object)
    if column.dtype.kind in "iumM":
        return codes, pd.Index(labels.to_numpy() if column.dtype.kind in "iu" else labels)
    spellings: dict[str, list[Any]] = {}  # the commonest first
    for label in map(_tidy, labels[np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")].tolist()):
        if label is not None:
            spellings.setdefault(folded(label), []).append(label)
    for word, twins in spellings.items():
        if len(set(twins)) > 1 and not _one_word(word, twins):
            raise DataError(
                f"Column {column.name!r} has {sorted(set(twins), key=str)}, which differ only in how they are typed. "
                "If they mean the same, spell them alike; if not, say so with .astype('category')."
            )
    kept = sorted((twins[0] for twins in spellings.values()), key=_order)
    return np.append(match(labels.tolist(), kept), -1)[codes], pd.Index(kept)


def _order(label: Any) -> tuple[bool, Any]:
    return (True, folded(label)) if isinstance(label, str) else (False, label)


def _one_word(word: str, spellings: list[Any]) -> bool:
    """Whether spellings are surely one label. Short codes (Aa, aa) and mixed case (xQ7f) may well differ by case."""
    texts = [str(label) for label in spellings]
    plain = all(text in (text.lower(), text.upper(), text.title(), text.capitalize()) for text in texts)
    return not any(map(str.isalpha, word)) or (plain and (len(word) > 2 or word == "no"))


def levels(column: pd.Series) -> pd.Index:
    """The labels that a column may hold: all of a categorical's, or else those that occur."""
    return column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else factorize(column)[1]


def match(labels: Sequence[Any], known: Sequence[Any]) -> Ints:
    """Each label's place among `known`, allowing for how it is typed; -1 if blank and -2 if it is not there."""
    exact = {label: i for i, label in enumerate(known)}
    spellings = Counter(map(folded, known))
    loose = {folded(label): i for i, label in enumerate(known) if spellings[folded(label)] == 1}
    places = [-1 if _tidy(x) is None else exact.get(x, loose.get(folded(x), -2)) for x in labels]
    return np.array(places, dtype=np.int64)


def match_rows(column: pd.Series, known: Sequence[Any]) -> Ints:
    """`match` for a whole column, with -1 where it is missing."""
    codes, labels = pd.factorize(column)
    return np.append(match(labels.tolist(), known), -1)[codes]


def encode(column: pd.Series, known: Sequence[Any], remedy: str) -> Ints:
    """Each row's place among `known`, -1 where missing. Any other label is an error."""
    places = match_rows(column, known)
    refuse(column, places == -2, f"is not one of {list(known)[:20]}", remedy)
    return places


def decode(codes: Floats, labels: Array) -> Array:
    """The label of each code, missing where that is NaN."""
    return pd.Series(labels[np.nan_to_num(codes).astype(int)]).where(~np.isnan(codes)).to_numpy()


def locate(labels: Sequence[Any], known: pd.Index) -> Ints:
    """The places of labels that a model's options name. Each must be one of `known`."""
    places = match(labels, known.tolist())
    if (places < 0).any():
        raise ValueError(f"{labels[int(np.argmin(places))]!r} is not one of {known.tolist()}.")
    return places


def pair_mask(pairs: Sequence[Sequence[Any]], rows: pd.Index, columns: pd.Index) -> Bools:
    """A matrix that is true at each listed (row, column)."""
    if any(isinstance(pair, str) or len(pair) != 2 or isinstance(pair[0], bool | np.bool_) for pair in pairs):
        raise ValueError(f"Expected pairs such as [({rows[0]!r}, {columns[-1]!r})], not {pairs!r}.")
    mask = np.zeros((len(rows), len(columns)), dtype=bool)
    mask[locate([pair[0] for pair in pairs], rows), locate([pair[1] for pair in pairs], columns)] = True
    return mask
