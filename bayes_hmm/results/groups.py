"""Each person's, animal's or site's own moves, dwell times, shares and parameters."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import checked, is_list
from bayes_hmm.arrays import CHAIN, DRAW
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.plots.forest import plot_forest
from bayes_hmm.results.averaging import fitted_rows
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.quantities import Quantities, Question, bound_parts, read_stated
from bayes_hmm.results.scenarios import BY
from bayes_hmm.results.summary import flatten, interval_names, select
from bayes_hmm.results.units import Unit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class GroupResults(Quantities):
    """The result of `Fit.by_group`: each group's own moves, dwell times, shares and parameters.

    Attributes
    ----------
    by : str
        The column whose values name the groups, or several joined by commas.
    draws : xarray.Dataset
        Each quantity as (chain, draw, by, ...), where `by` holds the groups' labels.
    typical : xarray.Dataset
        Each quantity as (chain, draw, ...) for a group whose effects are all 0, averaged over the fitted covariates.
    ci_prob : float
        The probability within the intervals.
    left_out : tuple of str
        Why any quantity that differs between the groups is not given.
    """

    by: str
    draws: xr.Dataset
    typical: xr.Dataset
    ci_prob: float
    left_out: tuple[str, ...] = ()

    @cached_property
    def table(self) -> pd.DataFrame:
        """A data frame with the median and interval of each quantity, such as `dwell_mean[rest]`, in each group.

        Its `attrs["note"]` says what is held fixed, and the unit of the dwell times.
        """
        labels, ends = flatten(self._bands)
        single = self.draws.sizes[CHAIN] * self.draws.sizes[DRAW] == 1
        applies = np.nan_to_num(ends).any(axis=(0, 1))  # a move that is ruled out says nothing
        index = pd.MultiIndex.from_product(
            [np.compress(applies, labels), self.draws.indexes[BY]], names=["quantity", self.by]
        )
        table = pd.DataFrame(ends[..., applies].T.reshape(-1, 3), index, ["median", *interval_names(self.ci_prob)])
        table = table["median"].to_frame("estimate") if single else table
        table.attrs["note"] = "\n".join(self._heading)
        return table

    @checked()
    def plot(self, var_names: Sequence[str] | str | None = None, axes: Sequence[Axes] | None = None) -> Figure:
        """Draw a forest plot: the groups' medians and intervals in order of size, against a typical group.

        Parameters
        ----------
        var_names : str or list of str, optional
            Which variables of `draws` to show. By default the mean dwell times, or all if there are none.
        axes : list of matplotlib Axes, optional
            One for each panel, which shows one state or move. By default, those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        default = ["dwell_mean"] if "dwell_mean" in self.draws else list(self.draws)
        bands = select(self._bands, default if var_names is None else var_names)
        return plot_forest(bands, self._bands_of(self.typical), self.by, axes, self._notes(list(bands)))

    def __repr__(self) -> str:
        count = self.draws.sizes[BY]
        return self._printed(f"Results by {self.by}, for {count:,} group{'s' * (count > 1)}", self.table)


def group_columns(bound: BoundParts) -> list[str]:
    """The columns that only say which group a row is in, in any formula."""
    formulas = [design.formula for design in bound.designs.values()]
    read = {name for formula in formulas for name in formula.columns if name not in formula.groups}
    return list(dict.fromkeys(name for formula in formulas for name in formula.groups if name not in read))


def naming_columns(bound: BoundParts, by: Any) -> list[Hashable]:
    """The columns that tell the groups apart. A nested group is named together with those that it lies in."""
    layers = sorted((layer for layer in bound.layers if layer.grouping), key=lambda layer: -layer.n_levels)
    groupings = [layer.grouping for layer in layers]
    if by is None:
        if not groupings and not bound.reader.ids:
            raise ValueError("by_group needs groups: a term such as (1 | id) in a formula, or the model's sequence=.")
        return list(groupings[0] if groupings else bound.reader.ids)
    known = list(dict.fromkeys([*(name for grouping in groupings for name in grouping), *bound.reader.ids]))
    columns: list[Hashable] = []
    for name in by if is_list(by) and not isinstance(by, tuple) else [by]:
        if name not in known:
            raise ValueError(
                f"by must name groups of the model's formulas or its sequences, {known}, not {name!r}. To compare "
                "the values of a covariate, use effects or contrast."
            )
        own = sorted((grouping for grouping in groupings if grouping[-1] == name), key=len)
        columns += own[0] if own else [name]
    return list(dict.fromkeys(columns))


def by_group(
    draws: Draws, observed: Observed, fitted: Observed, by: Any, at: Mapping[str, Any] | None, unit: Unit,
    ci_prob: float,
) -> GroupResults:  # fmt: skip
    """The groups are those of `observed`, and the typical one has the covariates of `fitted`."""
    bound = bound_parts(draws)
    columns, stated = naming_columns(bound, by), read_stated(bound, at)
    if not bound.designs:
        raise ValueError("The model has no formula, so all groups have the same results. See summary().")
    for name in (name for name in columns if name in stated):
        raise ValueError(f"at states {name!r}, which names the groups. Leave it out of at.")
    if not (moving := bool(bound.dynamics.covariates)) and unit != Unit.of(bound):
        raise ValueError("unit and step are for dwell times, which are the same in all groups. Leave them out.")
    count = fitted_rows(bound.reader, observed, [], columns, ()).count
    own = Question(draws, observed, None, stated, None, columns, members=count, rows_in_words="each group's own rows")
    found, left_out = own.answers(bound.designs, unit, moving)
    average = replace(own, fitted=fitted, by=None, average=group_columns(bound), members=1)
    typical = average.answers(bound.designs, unit, moving)[0]
    return GroupResults(", ".join(map(str, columns)), found, typical, ci_prob, left_out)
