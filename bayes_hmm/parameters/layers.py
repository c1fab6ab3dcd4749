"""The effects of a model, arranged by the levels that are independent given the population."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import STATE_DIMS, Floats, Ints
from bayes_hmm.data.formulas import Grouping
from bayes_hmm.parameters.blocks import Block, Link
from bayes_hmm.parameters.correlation import Correlation
from bayes_hmm.parameters.predictors import Predictor, identifier

MOST_CORRELATED = 40


@dataclass(frozen=True, eq=False)
class Layer:
    """All effects of one grouping, or the weights of one common spline, as a matrix (size, levels).

    A spline's levels are its basis functions. Each of `sets` has a parameter of correlation matrices, the flat numbers
    of some of those, and the rows (matrices, n) that each of them joins.
    """

    grouping: Grouping
    blocks: Sequence[Block]
    sets: Sequence[tuple[Correlation, Ints, Ints]] = ()

    @property
    def n_levels(self) -> int:
        return self.blocks[0].z.shape[-1]

    @cached_property
    def firsts(self) -> dict[str, int]:
        """Each block's first row."""
        sizes = [block.z.size // self.n_levels for block in self.blocks]
        return {block.name: sum(sizes[:at]) for at, block in enumerate(self.blocks)}

    @cached_property
    def size(self) -> int:
        return sum(block.z.size for block in self.blocks) // self.n_levels

    def matrix(self, values: Mapping[str, Any], xp: Any = np) -> Any:
        """The standardised effects of one draw."""
        rows = []
        for block in self.blocks:
            z, slots = values[block.z.name], block.z.slots[..., 0].ravel()
            rows.append(z.reshape((len(slots), -1))[np.unique(slots, return_index=True)[1][int(slots.min() < 0) :]])
        return xp.concatenate(rows)

    def arrays(self, matrix: Floats) -> dict[str, Floats]:
        """The inverse of `matrix`, for any number of levels, and of leading axes."""
        padded = np.concatenate([matrix, np.zeros_like(matrix[..., :1, :])], axis=-2)
        return {name: padded[..., rows, :] for name, rows in self._rows.items()}

    @cached_property
    def _rows(self) -> dict[str, Ints]:
        slots = {block: block.z.slots[..., 0] for block in self.blocks}
        return {b.z.name: np.where(s < 0, -1, self.firsts[b.name] + s // self.n_levels) for b, s in slots.items()}

    def extended(self, values: Mapping[str, Floats], matrix: Floats) -> dict[str, Floats]:
        """The values with more levels, which have these standardised effects."""
        more = self.arrays(matrix)
        return {**values, **{name: np.concatenate([values[name], z], axis=-1) for name, z in more.items()}}

    def correlation(self, values: Mapping[str, Floats]) -> Floats:
        """Between the rows, in one draw."""
        matrix = np.eye(self.size)
        for corr, numbers, rows in self.sets:
            matrix[rows[:, :, None], rows[:, None]] = values[corr.name].reshape(-1, *corr.shape[-2:])[numbers]
        return matrix

    def root(self, values: Mapping[str, Floats]) -> Floats:
        return np.linalg.cholesky(self.correlation(values))

    def log_dependence(self, values: Mapping[str, Tensor]) -> Tensor:
        """The log density of correlated effects, less that of independent ones."""
        z, total = self.matrix(values, pt), 0.0
        for corr, numbers, rows in self.sets:
            root = pt.linalg.cholesky(values[corr.name].reshape((-1, *corr.shape[-2:]))[numbers])
            apart = pt.linalg.solve_triangular(root, z[rows], lower=True, b_ndim=2)
            diagonal = (root * np.eye(rows.shape[1])).sum(axis=-1)
            total += ((z[rows] ** 2).sum() - (apart**2).sum()) / 2 - self.n_levels * pt.log(diagonal).sum()
        return total


def layers_of(
    predictors: Sequence[Predictor], coords: Mapping[str, Any]
) -> tuple[list[Layer], list[Correlation], dict[str, list[str]]]:
    """The layers, the correlations that tags call for, and the labels of their axes."""
    blocks = [block for predictor in predictors for block in predictor.blocks if block.z.size]
    layers = [Layer((), [block]) for block in blocks if not block.grouping]
    tagged, labels = list[Correlation](), dict[str, list[str]]()
    named = {p.name: p for predictor in predictors for p in predictor.parameters if isinstance(p, Correlation)}
    for grouping in dict.fromkeys(block.grouping for block in blocks if block.grouping):
        layer = Layer(grouping, [block for block in blocks if block.grouping == grouping])
        links = [link for p in predictors for link in p.links if link.grouping == grouping and link.where.any()]
        sets = [(named[link.corr], *_by_entry(layer, link)) for link in links if link.corr]
        for tag in dict.fromkeys(link.tag for link in links if link.tag):
            name = "_".join(map(identifier, (*grouping, tag)))
            members = [member for link in links if link.tag == tag for member in _members(layer, link, coords)]
            rows, names, entries = zip(*members, strict=True)
            if not 2 <= len(rows) <= MOST_CORRELATED:
                raise ValueError(
                    f"The tag {tag} joins {len(rows)} effects of {':'.join(grouping)}, and must join from 2 to "
                    f"{MOST_CORRELATED}."
                )
            corr = Correlation.over(f"{name}_corr", (f"{name}_of", f"{name}_with"), np.array(True), len(rows))
            tagged.append(corr := replace(corr, penalised=True, entries=entries))
            labels |= {dim: list(names) for dim in corr.dims}
            sets.append((corr, np.zeros(1, dtype=np.int64), np.array([rows])))
        layers.append(replace(layer, sets=sets))
    return layers, tagged, labels


def _distinct_entries(link: Link) -> Ints:
    """The flat numbers of the link's entries, with one for each set of tied ones."""
    entries = np.flatnonzero(link.where)
    return entries[np.unique(link.blocks[0].sd.slots.ravel()[entries], return_index=True)[1]]


def _by_entry(layer: Layer, link: Link) -> tuple[Ints, Ints]:
    entries = _distinct_entries(link)
    return entries, np.column_stack([layer.firsts[b.name] + b.sd.slots.ravel()[entries] for b in link.blocks])


def _members(layer: Layer, link: Link, coords: Mapping[str, Any]) -> Iterator[tuple[int, str, tuple[int, ...]]]:
    """Each effect's row, its label, and a number for all but its states, followed by those."""
    for block in link.blocks:
        dims, shape = block.sd.dims, block.sd.shape
        for entry in _distinct_entries(link):
            cell = dict(zip(dims, map(int, np.unravel_index(entry, shape)), strict=True))
            label = ", ".join(str(coords[dim][at]) for dim, at in cell.items())
            rest = np.ravel_multi_index([0 if dim in STATE_DIMS else at for dim, at in cell.items()], shape)
            kind = int(rest) * len(layer.blocks) + list(layer.firsts).index(block.name)
            states = (at for dim, at in cell.items() if dim in STATE_DIMS)
            row = layer.firsts[block.name] + block.sd.slots.ravel()[entry]
            yield row, f"{block.name}[{label}]" if label else block.name, (kind, *states)
