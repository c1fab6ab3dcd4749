"""What a `Fit` knows of the order of its states: how sure it is, and keeping to a constraint."""

from collections.abc import Iterator
from functools import update_wrapper
from typing import Any, ClassVar, Self

import pandas as pd

from bayes_hmm.arrays import Floats
from bayes_hmm.checks.diagnosis import Finding
from bayes_hmm.checks.naming import ambiguous_names, cost_of_constraint
from bayes_hmm.fit.labels import Labels
from bayes_hmm.inference.constraint import SORTING, is_ordered, require_in_order, unconstrained
from bayes_hmm.inference.labelled_draws import order_keys, order_of_rule, orderings


class Naming(Labels):
    _how_to_constrain: ClassVar[str] = "give the model ordered=True"

    def permute(self, permutations: Any) -> Self:
        permuted = super().permute(permutations)
        if is_ordered(self.model):
            remedy = "To choose the labels yourself, fit the model without it."
            require_in_order(self.model, self._bound_parts, permuted.posterior, "That permutation", remedy)
        return permuted

    update_wrapper(permute, Labels.permute)

    def _order_keys(self, name: str) -> dict[str, Floats]:
        """The draws (draws, states) of `name`, which ordered the states, and of all else that `order_by` takes."""
        keys, options = order_keys(self._bound_parts, self.posterior), (name, *orderings(self._bound_parts))
        return {option: keys[option].reshape(-1, len(self.states)) for option in options if option in keys}

    def _order_was_chosen(self) -> bool:
        return self.model.order_by is not None

    def _name_findings(self, has_spare_state: bool) -> Iterator[Finding]:
        """A spare state has no place in any order, and its own finding says so."""
        record = self._groups.get("relabelling")
        if record is None or len(self._all_draws) == 1 or not (order_by := order_of_rule(record.attrs["order"])):
            return
        name = order_by.removeprefix("-")
        if SORTING in record:
            free = unconstrained(self._groups)["posterior"]
            yield cost_of_constraint(self.posterior, free, record[SORTING].values, name)
        elif not has_spare_state and name in (keys := self._order_keys(name)):
            chosen = self._order_was_chosen() or not self.states.equals(pd.RangeIndex(len(self.states)))
            yield from ambiguous_names(self.states, keys, order_by, self.symmetry, chosen, self._how_to_constrain)
