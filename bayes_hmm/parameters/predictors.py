"""A parameter that may depend on covariates. Every formula in every model goes through here."""

import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arrays import Array, Bools, Floats, Ints
from bayes_hmm.data.clocks import Clocks
from bayes_hmm.data.design import Design, Matrices
from bayes_hmm.data.formulas import Formula, Group, Grouping
from bayes_hmm.data.records import Records, read_records
from bayes_hmm.errors import DataError
from bayes_hmm.parameters.base import REAL, Parameter
from bayes_hmm.parameters.blocks import Block, Link, Slope, correlation_by_entry
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.parameters.scaling import standardising, without_wild_rows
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
    An offset is a term whose coefficient is held at 1. Splines and group effects are its `blocks`.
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
        self.blocks: list[Block] = []
        self.links: list[Link] = []
        self._has_typical = centred or (bool(effects) and context.records is not None)
        if not effects:
            return
        formula = effects[0].formula
        for other in effects[1:]:
            formula |= other.formula
        records = context.records or _placeholder(formula)
        self.design = design = Design(formula, records, np.ones(records.n_rows, bool) if needed is None else needed)
        self._tame = design.fitted if context.wild_in_centres else without_wild_rows(design.fitted)
        self._means = self._tame.mean(axis=0)
        self._centre = self._means * centred
        if self._has_typical and not centred and design.terms and name != "initial":
            every, whole = _at_all_rows(design, records)
            self._means = every.linear[every.index[whole]].mean(axis=0)
        self._unit = np.asarray(base.scale if base.support == REAL else 1.0, dtype=float)
        if design.terms:
            self._add_slopes(design, effects, context)
        for number, (spline, basis) in enumerate(zip(formula.splines, design.bases, strict=True)):
            acting, columns = [e for e in effects if spline in e.formula.splines], (spline.by,) if spline.by else ()
            self._add_block((spline.column, *columns), acting, columns, spline=number, size=basis.rotation.shape[1])
        self._add_groups(design, effects, context)

    def _add_groups(self, design: Design, effects: Sequence[Terms], context: BindingContext) -> None:
        """One block for each grouping's intercept and for each of its slopes, whichever formulas name them."""
        uses: dict[tuple[Grouping, str | None], list[tuple[Group, Terms]]] = {}
        for effect in effects:
            for group in effect.formula.effects:
                for term in [None] * group.intercept + (design.slopes[group].names if group.slopes else []):
                    uses.setdefault((group.grouping, term), []).append((group, effect))
        blocks: dict[Group, dict[str, Block]] = {}
        if design.slopes:  # the centres come from all rows, so that `fix` on the same table has the same ones
            assert context.records is not None
            every, whole = _at_all_rows(design, context.records)
        for (grouping, term), own in uses.items():
            acting, (group, _), slope = [effect for _, effect in own], own[0], None
            if len(set(map(id, acting))) < len(acting) or len({g.intercept or g.about_mean for g, _ in own}) > 1:
                raise ValueError(
                    f"{self.name} has two group effects of {term or 'the intercept'} for {':'.join(grouping)}. Keep "
                    "one, written in one way. s(x, by=) brings its own slope."
                )
            if term is not None:
                x = every.slopes[group][every.index[whole], column := design.slopes[group].names.index(term)]
                centre = x.mean() * (group.intercept or group.about_mean)
                slope = Slope(group, column, centre, float(np.sqrt(np.mean((x - centre) ** 2))))
                if context.given is None and not slope.size > 1e-13 * np.abs(x).max():
                    raise DataError(f"The term {term} is constant, so groups cannot differ in its slope.")
            block = self._add_block((*grouping, *[term] * bool(term)), acting, grouping, slope=slope)
            for group, _ in own:
                blocks.setdefault(group, {})[term or "Intercept"] = block
        for group, members in blocks.items():
            acting = [effect for effect in effects if group in effect.formula.effects]
            slots = self._slots([acting])[..., 0]
            if group.tag:
                self.links.append(Link(group.grouping, list(members.values()), slots >= 0, tag=group.tag))
            elif group.correlated and len(members) > 1:
                name = "_".join(map(identifier, (self.name, *group.grouping)))
                corr = correlation_by_entry(name, self.base.dims, slots, len(members))
                self.coords |= dict.fromkeys(corr.dims[-2:], tuple(members))
                self.parameters.append(corr)
                self.links.append(Link(group.grouping, list(members.values()), slots >= 0, corr.name))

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
            free = np.ix_(~design.offsets, ~design.offsets)
            mix = all(len(a) == len(effects) for a, offset in zip(acting, design.offsets, strict=True) if not offset)
            basis[free] = standardising(design, self._tame, mix)
        scale = self._unit[..., None] * np.diag(basis).reshape(*[1] * len(self.base.shape), -1)
        prior = Prior("Normal", {"mu": 0.0, "sigma": scale})
        if np.any(basis != np.diag(np.diag(basis))):
            scale = self._unit[..., None]
            prior = Prior("Normal", {"mu": 0.0, "sigma": scale}, basis=basis)
        dims = (*self.base.dims, f"{self.name}_term")
        self.coords[dims[-1]] = design.terms
        fill = 1.0 * ((self._slots(acting) >= 0) & design.offsets) if design.offsets.any() else 0.0
        slots = self._slots([[] if offset else own for own, offset in zip(acting, design.offsets, strict=True)])
        name, redundant = f"{self.name}_coef", 0
        if isinstance(self.base, Simplex) and not self.base.sticky:  # a shift of a whole row changes nothing
            moved = (slots >= 0) | (fill != 0)
            whole = (moved == self.base.affected[..., None]).all(axis=-2) & moved.any(axis=-2)
            if (whole & design.offsets).any():
                raise ValueError(f"offset() would add the same to all the log odds of {self.name}, and do nothing.")
            redundant = int(whole.sum())
        self.parameters.append(Parameter(name, dims, slots, prior, fill=fill, scale=scale, redundant=redundant))

    def _add_block(
        self, words: Iterable[Any], effects: Sequence[Terms], grouping: Grouping, *, spline: int | None = None,
        size: int = 0, slope: Slope | None = None,
    ) -> Block:  # fmt: skip
        assert self.design is not None
        name = "_".join(map(identifier, (self.name, *words)))
        axes: dict[str, Any] = {} if spline is None else {f"{name}_basis": range(size)}
        axes |= {f"{name}_level": self.design.group_levels[grouping]} if grouping else {}
        self.coords |= axes
        unit, slots = self._unit / (slope.size or 1.0 if slope else 1.0), self._slots([effects])[..., 0]
        block = Block.over(name, self.base.dims, slots, unit, {k: len(v) for k, v in axes.items()}, grouping, spline)
        self.blocks.append(block := replace(block, slope=slope))
        self.parameters += [block.sd, block.z]
        return block

    def including(self, records: Records) -> Predictor:
        """This predictor, knowing also the groups that are new in these records."""
        if self.design is None or not self.design.group_levels:
            return self
        wider = copy(self)
        wider.design = design = self.design.including(records)
        wider.blocks = [b.with_levels(len(design.group_levels[b.grouping])) if b.grouping else b for b in self.blocks]
        weights = {block.z.name: block.z for block in wider.blocks}
        wider.parameters = [weights.get(p.name, p) for p in self.parameters]
        wider.coords = self.coords | {b.z.dims[-1]: design.group_levels[b.grouping] for b in self.blocks if b.grouping}
        return wider

    def guess(self, typical: Floats | None) -> dict[str, Any]:
        return {self.base.name: typical} | {block.sd.name: block.unit / 2 for block in self.blocks}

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
        return inputs | {name: x for block in self.blocks for name, x in block.inputs(matrices).items()}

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
        for block in self.blocks:
            linear = linear + block.value(values, data, xp)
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
        table, average = self.with_average_groups(table)
        data = self.inputs(read_records(table, table.columns), np.ones(len(table), dtype=bool))
        self.require_seen(data, average)
        zeroed = {block.sd.name: 0 * values[block.sd.name] for block in average}
        with np.errstate(all="ignore"):
            return self.value({**values, **zeroed}, data, np)[..., data[f"{self.name}_row"]]  # type: ignore[no-any-return]

    def averaged(self, stated: Iterable[Any]) -> list[Block]:
        """The group effects that are 0, which is average, where only these columns are given."""
        stated = set(stated)
        for columns in (b.grouping for b in self.blocks if b.grouping and b.grouping[-1] in stated):
            if not stated.issuperset(columns):
                raise DataError(f"A group of {':'.join(columns)} is named by all of {list(columns)}. State them all.")
        return [block for block in self.blocks if not stated.issuperset(block.grouping)]

    def with_average_groups(self, table: pd.DataFrame) -> tuple[pd.DataFrame, list[Block]]:
        """The table with some level for each group that it leaves out, and the blocks that must then be set to 0."""
        assert self.design is not None
        lacking = [name for name in self.design.formula.groups if name not in table.columns]
        return table.assign(**{name: self.design.levels[name][0] for name in lacking}), self.averaged(table.columns)

    def require_seen(self, data: dict[str, Any], average: list[Block]) -> None:
        """Refuse `inputs` that have new groups. Those of `average` blocks do not matter, and get the first level."""
        for block in self.blocks:
            if new := data.pop(f"{block.z.name}_new", None):
                if block not in average:
                    raise DataError(f"The fit has not seen {new}. Leave the group out to get an average one.")
                data[f"{block.name}_x"] = 0 * data[f"{block.name}_x"]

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
        for block in self.blocks:
            if block.grouping and block.spline is None:
                derived[f"{block.name}_effect"] = block.z.dims, block.weights(values)
        return derived


def _at_all_rows(design: Design, records: Records) -> tuple[Matrices, Bools]:
    """The design, and every row that has its covariates, whether or not it is observed or a move follows it."""
    present = np.all([records.column(name).notna() for name in design.formula.columns], axis=0)
    return design.matrices(records, np.zeros(records.n_rows, dtype=bool)), records.arrange(present, False)


def _placeholder(formula: Formula) -> Records:
    """Stand-in covariates, which are enough to name the terms of a formula in numbers alone."""
    if formula.splines or formula.effects or formula.categorical or any("poly(" in t for t in formula.terms):
        raise DataError("Splines, groups and categories take their bases and levels from data: pass data=.")
    values = np.random.default_rng(0).uniform(1, 2, (100, len(formula.columns)))
    return read_records(pd.DataFrame(values, columns=formula.columns), formula.columns)
