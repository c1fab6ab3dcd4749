"""A parameter that may depend on covariates. Every formula in every model goes through here."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Array, Bools, Floats, Ints
from bayes_hmm.data.clocks import Clocks
from bayes_hmm.data.design import Design
from bayes_hmm.data.formulas import Formula
from bayes_hmm.data.records import Records, read_records
from bayes_hmm.errors import DataError
from bayes_hmm.parameters.base import POSITIVE, REAL, Parameter
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.parameters.roles import is_wild
from bayes_hmm.parameters.simplex import Simplex


@dataclass(frozen=True)
class BindingContext:
    """What components are bound to. `given` holds the values of `fix`, and then `records` may be None.

    Lags and covariates are measured from their means. Wild values count in those only in a fit from format 1.
    """

    states: pd.Index
    records: Records | None
    emitting: Bools
    given: Mapping[str, Any] | None = None
    wild_in_centres: bool = False
    clocks: Clocks = field(default_factory=Clocks)


@dataclass(frozen=True)
class Terms:
    """A formula that acts on the entries `where`: on each separately, or on all with the same coefficients."""

    formula: Formula
    where: Any = True
    tied: bool = False


def identifier(name: Any) -> str:
    """A column's name as part of a variable's, which netCDF and `DataTree` restrict."""
    return re.sub(r"[/\x00-\x1f]|::", "_", str(name).strip())


class Predictor:
    """Terms add to the parameter on its link scale.

    The prior is on `<name>_typical`, the value at the covariates' averages, so that it does not depend on
    where their zero lies; `<name>`, the value at zero, is derived. With `fix` it is the other way round, and
    there is no typical value without data. `<name>_coef` is in the covariates' units.
    A spline or a group has standard normal weights `<name>_<column>_z`, times `<name>_<column>_sd`.
    """

    def __init__(
        self,
        base: Parameter,
        effects: Sequence[Terms],
        context: BindingContext,
        needed: Bools | None,
        *,
        centred: bool = False,
    ) -> None:
        self.name = name = base.name
        effects = [effect for effect in effects if effect.formula.terms or effect.formula.columns]  # not "~ 1"
        centred = context.given is None and (centred or bool(effects))
        self.base = replace(base, name=f"{name}_typical", public=name) if centred else base
        self.parameters = [self.base]
        self.coords: dict[str, Any] = {}
        self.design: Design | None = None
        self._blocks: list[str] = []
        self._has_typical = centred or (bool(effects) and context.records is not None)
        if not effects:
            return
        formula = effects[0].formula
        for other in effects[1:]:
            formula |= other.formula
        records = context.records or _placeholder(formula)
        self.design = design = Design(formula, records, np.ones(records.n_rows, bool) if needed is None else needed)
        self._tame = design.fitted if context.wild_in_centres else _without_wild_rows(design.fitted)
        self._means = self._tame.mean(axis=0)
        self._centre = self._means * centred
        if self._has_typical and not centred and design.terms and name != "initial":
            self._means = _means_of_all_rows(design, records)
        self._unit = np.asarray(base.scale if base.support == REAL else 1.0, dtype=float)
        if design.terms:
            self._add_slopes(design, effects, context)
        for spline, basis in zip(formula.splines, design.bases, strict=True):
            acting = [e for e in effects if spline in e.formula.splines]
            self._add_block(f"{name}_{identifier(spline.column)}", "basis", range(basis.rotation.shape[1]), acting)
        for group in formula.groups:
            acting = [e for e in effects if group in e.formula.groups]
            self._add_block(f"{name}_{identifier(group)}", "level", design.levels[group], acting)

    def _slots(self, acting: Sequence[Sequence[Terms]]) -> Ints:
        """Slots (..., terms), from the effects that act through each term."""
        slots, used = np.full((*self.base.shape, len(acting)), -1), 0
        for term, effects in enumerate(acting):
            for effect in effects:
                where = self.base.affected & effect.where
                slots[..., term][where] = used + (0 if effect.tied else np.arange(where.sum()))
                used += slots.size
        free = slots >= 0
        _, first, inverse = np.unique(slots[free], return_index=True, return_inverse=True)
        slots[free] = np.argsort(np.argsort(first))[inverse]
        return slots

    def _add_slopes(self, design: Design, effects: Sequence[Terms], context: BindingContext) -> None:
        acting = [[e for e in effects if term in e.formula.terms] for term in design.sources]
        basis = np.eye(len(design.terms))
        if context.given is None:
            basis = _standardising(design, self._tame, mix=all(len(a) == len(effects) for a in acting))
        scale = self._unit[..., None] * np.diag(basis).reshape(*[1] * len(self.base.shape), -1)
        prior = Prior("Normal", {"mu": 0.0, "sigma": scale})
        if np.any(basis != np.diag(np.diag(basis))):
            scale = self._unit[..., None]
            prior = Prior("Normal", {"mu": 0.0, "sigma": scale}, basis=basis)
        dims = (*self.base.dims, f"{self.name}_term")
        self.coords[dims[-1]] = design.terms
        slots = self._slots(acting)
        name, redundant = f"{self.name}_coef", 0
        if isinstance(self.base, Simplex) and not self.base.sticky:  # a shift of a whole row changes nothing
            free = slots >= 0
            redundant = int(np.sum((free == self.base.affected[..., None]).all(axis=-2) & free.any(axis=-2)))
        self.parameters.append(Parameter(name, dims, slots, prior, fill=0.0, scale=scale, redundant=redundant))

    def _add_block(self, name: str, axis: str, labels: Any, effects: Sequence[Terms]) -> None:
        dims = (*self.base.dims, f"{name}_{axis}")
        self.coords[dims[-1]] = labels
        self._blocks.append(name)
        spread = Prior("HalfNormal", {"sigma": self._unit})
        weights = Prior("Normal", {"mu": 0.0, "sigma": 1.0})
        self.parameters += [
            Parameter(f"{name}_sd", dims[:-1], self._slots([effects])[..., 0], spread, POSITIVE, 0.0, penalised=True),
            Parameter(
                f"{name}_z",
                dims,
                self._slots([effects] * len(labels)),
                weights,
                fill=0.0,
                scale=len(labels) ** 0.5,
                penalised=True,
            ),
        ]

    def guess(self, typical: Floats | None) -> dict[str, Any]:
        spreads = {f"{block}_sd": self._unit / 2 for block in self._blocks}
        return {self.base.name: typical} | spreads

    def inputs(self, records: Records, needed: Bools) -> dict[str, Any]:
        """The design on distinct rows, with those rows last, and `<name>_row`, each row's place among them.

        `<name>_<column>_z_new` lists the levels of a group that the fit has not seen.
        """
        if self.design is None:
            return {}
        matrices = self.design.matrices(records, needed)
        inputs: dict[str, Any] = {
            f"{self.name}_row": matrices.index,
            f"{self.name}_x": (matrices.linear - self._centre).T,
        }
        for block, design in zip(self._blocks, [*matrices.splines, *matrices.groups], strict=True):
            inputs[f"{block}_x"] = design.T
        for block, labels in zip(self._blocks[len(matrices.splines) :], matrices.new_groups, strict=True):
            inputs |= {f"{block}_z_new": labels} if labels else {}
        return inputs

    def value(self, values: Mapping[str, Any], data: Mapping[str, Any], xp: Any) -> Any:
        """The parameter with a last axis of distinct rows, which has length 1 if there is no formula."""
        if self.design is None:
            return values[self.base.name][..., None]
        linear = self.base.link(values[self.base.name], xp)[..., None]
        return self.base.unlink(self.add_terms(linear, values, data, xp), xp)

    def add_terms(self, linear: Any, values: Mapping[str, Any], data: Mapping[str, Any], xp: Any) -> Any:
        """An intercept on the link scale, with a last axis of length 1, plus the terms at each distinct row."""
        if self.design is not None and self.design.terms:
            slopes, x = values[f"{self.name}_coef"], data[f"{self.name}_x"]
            if xp is np:
                linear = linear + np.tensordot(slopes, x, 1)
            else:  # in one product, which passes over the rows only once
                weights = xp.concatenate([linear + xp.zeros_like(slopes[..., :1]), slopes], axis=-1)
                linear = xp.tensordot(weights, xp.concatenate([xp.ones_like(x[:1]), x]), 1)
        for block in self._blocks:
            weights, x = values[f"{block}_sd"][..., None] * values[f"{block}_z"], data[f"{block}_x"]
            linear = linear + (weights[..., x] if x.ndim == 1 else xp.tensordot(weights, x, 1))
        return linear

    def at(self, values: Mapping[str, Floats], covariates: pd.DataFrame | None) -> Floats:
        """The parameter (..., rows of `covariates`). A group that is not given is taken as average."""
        if self.design is None:
            return np.repeat(values[self.base.name][..., None], 1 if covariates is None else len(covariates), -1)
        groups = self.design.formula.groups
        table = pd.DataFrame(index=[0]) if covariates is None else covariates
        if lacking := [name for name in self.design.formula.columns if name not in (*table.columns, *groups)]:
            example = {name: np.asarray(self.design.average[name]).tolist() for name in lacking}
            raise ValueError(f"{self.name} depends on covariates, so state their values: at={example}, say.")
        average = [name for name in groups if name not in table.columns]
        table = table.assign(**{name: self.design.levels[name][0] for name in average})
        data = self.inputs(read_records(table, table.columns), np.ones(len(table), dtype=bool))
        if new := [labels for name, labels in data.items() if name.endswith("_z_new")]:
            raise DataError(f"The fit has not seen {new[0]}. Leave the group out to get an average one.")
        zeroed = {(key := f"{self.name}_{identifier(name)}_sd"): 0 * values[key] for name in average}
        with np.errstate(all="ignore"):
            return self.value({**values, **zeroed}, data, np)[..., data[f"{self.name}_row"]]  # type: ignore[no-any-return]

    def derived(self, values: Mapping[str, Floats]) -> dict[str, tuple[tuple[str, ...], Array]]:
        """Of the typical value and the value where every term is zero, the one that is not given; and group effects."""
        if not self._has_typical:
            return {}
        name, towards = (f"{self.name}_typical", 1) if self.base.name == self.name else (self.name, -1)
        with np.errstate(all="ignore"):
            linear = self.base.link(values[self.base.name], np)
            if self.design is not None and self.design.terms:
                linear = linear + towards * values[f"{self.name}_coef"] @ self._means
            derived = {name: (self.base.dims, self.base.unlink(linear[..., None], np)[..., 0])}
        for block in self._blocks:
            if f"{block}_level" in self.coords:
                effect = values[f"{block}_sd"][..., None] * values[f"{block}_z"]
                derived[f"{block}_effect"] = ((*self.base.dims, f"{block}_level"), effect)
        return derived


def _means_of_all_rows(design: Design, records: Records) -> Floats:
    """The terms' means over every row that has its covariates, whether or not a move follows it."""
    present = np.all([records.column(name).notna() for name in design.formula.columns], axis=0)
    matrices = design.matrices(records, np.zeros(records.n_rows, dtype=bool))
    return matrices.linear[matrices.index[records.arrange(present, False)]].mean(axis=0)  # type: ignore[no-any-return]


def _placeholder(formula: Formula) -> Records:
    """Stand-in covariates, which are enough to name the terms of a formula in numbers alone."""
    if formula.splines or formula.groups or formula.categorical or any("poly(" in t for t in formula.terms):
        raise DataError("Splines, groups and categories take their bases and levels from data: pass data=.")
    values = np.random.default_rng(0).uniform(1, 2, (100, len(formula.columns)))
    return read_records(pd.DataFrame(values, columns=formula.columns), formula.columns)


def _without_wild_rows(terms: Floats) -> Floats:
    """The rows in which no term is wild, unless the others are needed to tell the terms apart."""
    wild = np.any([np.zeros(len(terms), dtype=bool), *map(is_wild, terms.T)], axis=0)
    if not wild.any() or wild.mean() > 0.5:
        return terms
    x = terms[~wild] - terms[~wild].mean(axis=0)
    spread = x.std(axis=0)
    return terms[~wild] if spread.all() and np.linalg.matrix_rank(x / spread, 1e-6) == len(spread) else terms


def _standardising(design: Design, terms: Floats, mix: bool) -> Floats:
    """B such that `terms` @ B.T have unit size, whatever the covariates' units and zeros.

    With `mix`, a term such as x:z or x**2 is first cleared of the earlier terms in the same columns.
    """
    x = terms - terms.mean(axis=0)
    spread = x.std(axis=0)
    sizes = np.abs(terms).max(axis=0)
    r = np.abs(np.diag(np.linalg.qr(x / np.where(spread > 0, spread, 1), mode="r"))) / len(x) ** 0.5
    for term, name in enumerate(design.terms):
        if spread[term] <= 1e-13 * sizes[term] or term >= len(r) or r[term] < 1e-9:
            raise DataError(
                f"The term {name} is constant, or follows from the terms before it. Remove it from the formula."
            )
    basis = np.eye(len(spread))
    for term, (source, columns) in enumerate(zip(design.sources, design.term_columns, strict=True)):
        earlier = [t for t in range(term) if mix and design.term_columns[t] <= columns and design.sources[t] != source]
        if earlier:
            basis[term, earlier] = -np.linalg.lstsq(x[:, earlier] / spread[earlier], x[:, term])[0] / spread[earlier]
        cleared = x @ basis[term]
        two_valued = not earlier and len(np.unique(cleared)) == 2
        basis[term] /= np.ptp(cleared) / 1.5 if two_valued else cleared.std()
    return basis
