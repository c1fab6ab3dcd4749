"""Which sequence a row belongs to, where one column says so or several do together."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Ints
from bayes_hmm.data.frames import column_names, find_column, refuse, typed
from bayes_hmm.data.labels import encode, factorize
from bayes_hmm.errors import DataError

_JOINT = ", "


class Ids(NamedTuple):
    """Each row's sequence, and the sequences' labels. With several columns, `parts` has their values by label."""

    codes: Ints
    labels: pd.Index
    parts: pd.DataFrame | None = None


def id_columns(sequence: Any) -> tuple[Hashable, ...]:
    """The columns that a `sequence` option names. A tuple is the name of one, as in pandas."""
    return () if sequence is None else tuple(sequence) if isinstance(sequence, list) else (sequence,)


def _text(part: Any) -> str:
    """One text for all ways to type or store a value, so that a label is the same in every table."""
    part = pd.Timestamp(part) if isinstance(part, np.datetime64) else part
    if hasattr(part, "hour") and hasattr(part, "date") and (moment := pd.Timestamp(part)) == moment.normalize():
        part = moment.date()
    return repr(text) if _JOINT in (text := typed(part)) else text


def joined(parts: Iterable[Any]) -> str:
    """The label of the sequence with these values in its columns, such as "ann, 3"."""
    return _JOINT.join(map(_text, parts))


def as_label(given: Any, n_columns: int) -> Any:
    """The label of a sequence that a caller names by its label, or by its value in each of several columns."""
    listed = n_columns > 1 and isinstance(given, tuple | list) and len(given) == n_columns
    return joined(given) if listed else given


def _factorized(frame: pd.DataFrame, name: Hashable) -> tuple[Ints, pd.Index]:
    if isinstance(name, tuple) and name not in column_names(frame) and set(name) <= set(column_names(frame)):
        raise DataError(f"There is no column {name!r}. To name several columns, give a list: sequence={list(name)}.")
    codes, labels = factorize(column := find_column(frame, name), ids=True)
    refuse(column, codes < 0, "names no sequence", "Give every row its sequence (.ffill() may do), or drop it.")
    return codes, labels


def read_ids(frame: pd.DataFrame, names: Sequence[Hashable]) -> Ids:
    """The combinations that occur, in the order of the first column, then of the second, and so on."""
    if not names:
        return Ids(np.zeros(len(frame), dtype=np.int64), pd.RangeIndex(1))
    columns = [_factorized(frame, name) for name in names]
    if len(columns) == 1:
        return Ids(*columns[0])
    codes = np.zeros(len(frame), dtype=np.int64)
    for own, levels in columns:
        codes = pd.factorize(codes * len(levels) + own, sort=True)[0]
    first = np.unique(codes, return_index=True)[1]
    texts = (np.array([_text(level) for level in levels], dtype=object)[own[first]] for own, levels in columns)
    labels = pd.Index(list(map(_JOINT.join, zip(*texts, strict=True))))
    if not labels.is_unique:
        raise DataError(
            f"The columns {list(names)} give two sequences the label {labels[labels.duplicated()][0]!r}. "
            "Spell their ids so that they differ in more than spaces or a full stop."
        )
    parts = {name: levels[own[first]] for name, (own, levels) in zip(names, columns, strict=True)}
    return Ids(codes, labels, pd.DataFrame(parts, labels))


def row_ids(frame: pd.DataFrame, names: Sequence[Hashable]) -> pd.Series:
    """The label of each row's sequence, missing on a row with none of its columns filled in."""
    if len(names) == 1:
        return find_column(frame, names[0])
    named = np.any([find_column(frame, name).notna() for name in names], axis=0)
    labels = np.full(len(frame), None)
    if named.any():
        ids = read_ids(frame[named], names)
        labels[named] = ids.labels[ids.codes]
    return pd.Series(labels, frame.index, name=_JOINT.join(map(str, names)))


def rows_by_sequence(frame: pd.DataFrame, names: Sequence[Hashable], known: pd.DataFrame) -> tuple[Ints, Ints]:
    """Rows of the frame, each with a sequence whose row in `known` agrees with it in the columns `names`."""
    codes, labels = pd.factorize(row_ids(known, names))
    asked = encode(row_ids(frame, names), labels.tolist(), "It has no history in data.", ids=True)
    rows, sequences = (pd.DataFrame({"code": own}).reset_index() for own in (asked, codes))
    pairs = rows.merge(sequences, on="code")
    return pairs["index_x"].to_numpy(), pairs["index_y"].to_numpy()
