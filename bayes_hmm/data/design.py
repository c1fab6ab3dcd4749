"""A formula's design matrices. What is learned from the fitted data is applied unchanged to new data."""

import ast
import re
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline

from bayes_hmm.arrays import Array, Bools, Floats, Ints
from bayes_hmm.data.expressions import labels_compared
from bayes_hmm.data.formulas import Formula, Group, Grouping, Spline, is_new_fit, most_terms
from bayes_hmm.data.frames import is_number, refuse
from bayes_hmm.data.labels import encode, factorize, match
from bayes_hmm.data.records import Records
from bayes_hmm.data.terms import Columns
from bayes_hmm.errors import DataError

_QUANTITY = (
    r"^(?P<bound>[<>≤≥]=?)?[~≈]?\s*[-+\N{MINUS SIGN}]?(?P<before>[A-Z]{0,2}[$£€¥₹]|(?:USD|EUR|GBP|CHF|JPY) )?"
    r"\s*-?\.?\d[\d.,]*(?!st\b|nd\b|rd\b|th\b)(?P<after>\s*(?:[^\W\d_]|[%‰°$£€¥₹/'\"]).*)?$"
)


class SplineBasis:
    """B-splines under a second-difference penalty, rotated so that the penalty is that of independent normals.

    The directions that the penalty leaves free are left out: the intercept and a linear term carry them.
    Beyond the fitted range the basis stays at its edge value, so the whole effect continues as a line.
    """

    def __init__(self, spline: Spline, x: Floats) -> None:
        self.spline = spline
        self.low, self.high = (0.0, spline.period) if spline.period else (x.min(), x.max())
        identity = np.eye(spline.df)
        if spline.period:
            differences = np.roll(identity, 1, axis=0) - 2 * identity + np.roll(identity, -1, axis=0)
            # Fourier modes are its eigenvectors; naming them keeps the basis the same on every machine.
            order = np.arange(1, spline.df)
            phase = 2 * np.pi * np.outer(np.arange(spline.df), (order + 1) // 2) / spline.df
            modes = np.where(order % 2, np.cos(phase), np.sin(phase))
            modes /= np.linalg.norm(modes, axis=0)
            self.rotation = modes / np.linalg.norm(differences @ modes, axis=0)
        else:
            values, vectors = np.linalg.eigh(np.diff(identity, 2, axis=0).T @ np.diff(identity, 2, axis=0))
            self.rotation = (vectors * np.sign(vectors[0]))[:, 2:] / np.sqrt(values[2:])
        even = self(np.linspace(self.low, self.high, 101))
        self.rotation /= np.sqrt(even.var(axis=0).sum())

    def __call__(self, x: Floats) -> Floats:
        df, share = self.spline.df, (x - self.low) / (self.high - self.low)
        pieces = df if self.spline.period else df - 3
        at = pieces * (share % 1 if self.spline.period else np.clip(share, 0, 1))
        basis = BSpline.design_matrix(at, np.arange(-3.0, pieces + 4), 3)
        return basis @ self.rotation[np.arange(pieces + 3) % df]


@dataclass(frozen=True)
class Matrices:
    """A design on the distinct rows of covariates, and `index`, each row's place among them.

    `groups` holds each distinct row's level; a level that the fit has not seen is numbered after those it has.
    `slopes` has the columns that each group effect's slopes multiply.
    """

    index: Ints
    linear: Floats
    splines: list[Floats]
    groups: dict[Grouping, Ints]
    new_groups: dict[Grouping, list[Any]]
    slopes: dict[Group, Floats]


class Design:
    """The levels, bases and terms of a formula, learned from the rows that need its covariates."""

    def __init__(self, formula: Formula, records: Records, needed: Bools) -> None:
        if formula.objections and is_new_fit():
            raise ValueError(f"Cannot use the formula in {list(formula.columns)}: {formula.objections[0]}")
        if not needed.any():
            raise DataError(f"No row of the data says anything about the effect of {list(formula.columns)}.")
        self.formula = formula
        self.levels: dict[str, pd.Index] = {}
        grouping = {name for columns in formula.groupings for name in columns}
        for name in formula.columns:
            column = records.column(name)
            if name in grouping or name in formula.categorical or not self._numeric(column):
                self.levels[name] = factorize(column, ids=name in formula.groups)[1]
                if is_new_fit() and name not in (*grouping, *formula.categorical):
                    _refuse_quantities(column, self.levels[name])
                if name not in formula.groups and len(self.levels[name]) > most_terms():
                    raise DataError(
                        f"Column {name!r} has {len(self.levels[name]):,} categories, and a formula can have "
                        f"{most_terms():,} terms. Make it numeric, or use (1 | {name})."
                    )
        if is_new_fit():
            self._require_one_meaning(records)
        covariates = self._covariates(records, needed)[0]
        self.group_levels = {columns: self.levels[columns[0]] for columns in formula.groupings}
        for columns in (columns for columns in formula.groupings if len(columns) > 1):
            self.group_levels[columns] = pd.Index(self._combined(columns, covariates, {})[1])
        table = self._table(covariates, needed)
        with np.errstate(all="ignore"):
            self._columns = Columns(formula.terms.values(), table)
            self.slopes = {group: Columns(group.slopes, table) for group in formula.effects if group.slopes}
        for group in (g for g, own in self.slopes.items() if not g.intercept and own.has_categories):
            raise DataError(
                f"Without an intercept, the first level of a category has no effect for {':'.join(group.grouping)}. "
                "Keep the 1 before the bar, or use a column of 0 and 1."
            )
        self.terms, self.sources = self._columns.names, self._columns.sources
        self.term_columns = [{c for f in formula.terms[key].factors for c in f.columns} for key in self.sources]
        self.offsets = np.array([formula.terms[key].factors[0].offset for key in self.sources], dtype=bool)
        self.fitted = _linear(self._columns, table, records, np.flatnonzero(needed))
        for spline in formula.splines:
            if spline.column in self.levels or len(pd.unique(table[spline.column])) < 3:
                raise DataError(f"s({spline.column}) needs a numeric column with at least 3 distinct values.")
        self.bases = [SplineBasis(spline, table[spline.column]) for spline in formula.splines]
        self.average = {
            name: pd.Series(x).mode().iloc[0] if name in self.levels else x.mean() for name, x in table.items()
        }

    def _require_one_meaning(self, records: Records) -> None:
        """A column is numbers or labels throughout a formula, and what it is compared with must be one of them."""
        for factor in self.formula.factors:
            name = factor.columns[0] if isinstance(factor.value, ast.Name) and factor.columns else None
            if name in self.levels and not factor.categorical and self._numeric(records.column(name)):
                raise DataError(
                    f"The formula uses {name!r} as a number, and also as a group or inside C(). Copy it to a second "
                    "column, and give each use its own."
                )
            for name, label in labels_compared(factor.value):
                if label not in self.levels.get(name, [label] * (not isinstance(label, str))):
                    held = f"the levels {self.levels[name].tolist()[:20]}" if name in self.levels else "numbers"
                    raise DataError(f"{factor.name} compares {name!r} with {label!r}, but that column has {held}.")

    @staticmethod
    def _numeric(column: pd.Series) -> bool:
        """Text that is mostly numbers is a numeric column that was misread, which `numbers` then explains."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            return False
        if is_number(column) or column.dtype.kind in "mM":
            return True
        return bool(pd.Series(column.dropna().unique()).astype(str).str.fullmatch(r"\s*[-+]?[\d.,]+\s*").mean() > 0.5)

    def _covariates(self, records: Records, needed: Bools) -> tuple[dict[str, Floats], dict[str, list[Any]]]:
        """Each column in order, as numbers or level codes, and each group's unseen labels."""
        covariates, unseen = {}, {}
        for name in self.formula.columns:
            column = records.column(name)
            if name not in self.levels:
                values: Array = records.numbers(name)
            else:
                known = self.levels[name].tolist()
                if ids := name in self.formula.groups:
                    labels = factorize(column, ids=True)[1].tolist()
                    unseen[name] = [x for x, at in zip(labels, match(labels, known, ids=True), strict=True) if at == -2]
                remedy = "The fit has no effect for it: recode or drop it."
                running = pd.Series(records.filled[name].round(9), name=name) if name in records.filled else None
                codes = encode(column if running is None else running, known + unseen.get(name, []), remedy, ids=ids)
                values = np.where(codes < 0, np.nan, codes)
                values = records.arrange(values, np.nan) if running is None else values
            covariates[name] = values = _fill_skipped(values, records)
            if (lacking := needed & np.isnan(values)).any():
                raise _missing(name, values, lacking, records)
        return covariates, unseen

    def _combined(
        self, columns: Grouping, covariates: dict[str, Floats], unseen: dict[str, list[Any]]
    ) -> tuple[Floats, list[str]]:
        """Each row's place among the combinations of levels that occur, and their labels, such as "site:animal"."""
        codes = np.column_stack([covariates[name] for name in columns])
        whole, places = ~np.isnan(codes).any(axis=1), np.full(len(codes), np.nan)
        distinct, places[whole] = np.unique(codes[whole].astype(int), axis=0, return_inverse=True)
        names = [[*self.levels[name], *unseen.get(name, [])] for name in columns]
        labels = [":".join(str(own[code]) for own, code in zip(names, row, strict=True)) for row in distinct]
        if len(set(labels)) < len(labels):
            raise DataError(f"Two groups of {':'.join(columns)} would have one name. Take the colons out of the ids.")
        return places, labels

    def _grouped(
        self, covariates: dict[str, Floats], unseen: dict[str, list[Any]]
    ) -> tuple[dict[Grouping, Floats], dict[Grouping, list[Any]]]:
        codes, new = {}, {}
        for columns, known in self.group_levels.items():
            codes[columns], new[columns] = covariates[columns[0]], unseen.get(columns[0], [])
            if len(columns) > 1:
                places, labels = self._combined(columns, covariates, unseen)
                new[columns] = [label for label in labels if label not in known]
                numbers = np.append(pd.Index([*known, *new[columns]]).get_indexer(pd.Index(labels)), np.nan)
                codes[columns] = numbers[np.nan_to_num(places, nan=-1).astype(int)]
        return codes, new

    def groups_of_rows(self, records: Records) -> tuple[dict[Grouping, Floats], dict[Grouping, list[Any]]]:
        """For each grouping: each row's level, which is NaN where the data give none, and the unseen levels."""
        return self._grouped(*self._covariates(records, np.zeros(records.n_rows, dtype=bool)))

    def including(self, records: Records) -> Design:
        """This design, knowing also the groups that are new in these records."""
        covariates, unseen = self._covariates(records, np.zeros(records.n_rows, dtype=bool))
        wider, new = copy(self), self._grouped(covariates, unseen)[1]
        wider.levels = {name: pd.Index([*known, *unseen.get(name, [])]) for name, known in self.levels.items()}
        wider.group_levels = {key: pd.Index([*known, *new[key]]) for key, known in self.group_levels.items()}
        return wider

    def _table(self, covariates: dict[str, Floats], rows: Any) -> dict[str, Any]:
        columns: dict[str, Any] = {name: values[rows] for name, values in covariates.items()}
        for name, levels in self.levels.items():
            codes = columns[name].astype(int)
            columns[name] = pd.Categorical.from_codes(np.where(codes < len(levels), codes, 0), levels)
        return columns

    def matrices(self, records: Records, needed: Bools) -> Matrices:
        """Rows that are not `needed` may lack covariates, and then share the first distinct row's."""
        covariates, unseen = self._covariates(records, needed)
        whole = ~np.isnan(list(covariates.values())).any(axis=0)
        index, (groups, new) = np.zeros(records.n_rows, dtype=np.int64), self._grouped(covariates, unseen)
        if not whole.any():
            splines = [np.zeros((1, basis.rotation.shape[1])) for basis in self.bases]
            slopes = {group: np.zeros((1, len(own.names))) for group, own in self.slopes.items()}
            return Matrices(index, np.zeros((1, len(self.terms))), splines, dict.fromkeys(new, index[:1]), new, slopes)
        for values in covariates.values():
            codes, distinct = pd.factorize(values[whole])
            index[whole] = pd.factorize(index[whole] * len(distinct) + codes)[0]
        rows = np.flatnonzero(whole)[np.unique(index[whole], return_index=True)[1]]
        table = self._table(covariates, rows)
        return Matrices(
            index,
            _linear(self._columns, table, records, rows),
            [basis(covariates[basis.spline.column][rows]) for basis in self.bases],
            {columns: codes[rows].astype(np.int64) for columns, codes in groups.items()},
            new,
            {group: _linear(own, table, records, rows) for group, own in self.slopes.items()},
        )


def _linear(columns: Columns, table: dict[str, Any], records: Records, rows: Ints) -> Floats:
    with np.errstate(all="ignore"):
        linear = columns(table, len(rows))
    for at, term in np.argwhere(~np.isfinite(linear))[:1]:
        raise DataError(
            f"The term {columns.names[term]} is not finite at {records.describe(rows[at])}. Change it, or the value."
        )
    return linear


def _missing(name: str, values: Floats, lacking: Bools, records: Records) -> DataError:
    """The error for a covariate that some sequences never give, or else for one that is `lacking` at some rows."""
    given = np.logical_or.reduceat(~np.isnan(values), records.starts)
    without = np.flatnonzero(np.logical_or.reduceat(lacking, records.starts) & ~given)
    if len(without) and len(given) > 1:
        shown = ", ".join([*map(str, records.sequences[without[:5]]), *["..."] * (len(without) > 5)])
        return DataError(
            f"Covariate {name!r} is missing for {len(without):,} of the {len(given):,} sequences ({shown}), on all "
            "their rows. Impute it several times, fit the model to each completed data set, and join the fits with "
            "bh.pool. Or drop those sequences, which can bias the result."
        )
    row = int(np.argmax(lacking))
    partly = (
        " It is given on only some rows of that sequence: if it does not change, repeat it on all of them. Otherwise"
    )
    return DataError(
        f"Covariate {name!r} is missing at {records.describe(row)}, where the model needs it."
        f"{partly + ' supply' if given[records.sequence_of_row[row]] else ' Supply'} a row with its value, or start a "
        "new sequence there."
    )


def _refuse_quantities(column: pd.Series, levels: pd.Index) -> None:
    """Text such as "50 kg" or "$12" may be amounts or categories. "1 low", "2b" and "<65" are plainly labels."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return
    parts = pd.Series(levels.astype(str), levels).str.strip().str.extract(re.compile(f"(?P<text>{_QUANTITY})"))
    parts = parts.dropna(subset="text").fillna("")
    units = (parts["before"] + parts["after"]).str.strip().str.casefold().str.replace(r"(?<=\w\w)s$", "", regex=True)
    lettered = units.nunique() > 1 and parts["after"].str.fullmatch("[A-Za-z]").all()
    shared, bands = units[units != ""].nunique() <= len(parts) / 2, (parts["bound"] != "").all()
    if 2 * len(parts) > len(levels) and shared and not (lettered or bands):
        remedy = f"Keep only the numbers, all in one unit. If these are categories, write C({column.name})."
        refuse(column, column.astype(str).str.strip().isin(parts["text"]), "is a number typed with a unit", remedy)


def _fill_skipped(values: Floats, records: Records) -> Floats:
    """A covariate that never changes within a sequence holds during its skipped steps too."""
    if records.order is None or (records.order >= 0).all():
        return values
    low, high = (reduce.reduceat(values, records.starts)[records.sequence_of_row] for reduce in (np.fmin, np.fmax))
    return np.where((records.order < 0) & (low == high), low, values)
