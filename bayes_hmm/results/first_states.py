"""The states from which a result follows the chain forward: `start=`."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arguments import Rule, is_label, is_number
from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.chains.constant import ConstantDynamics
from bayes_hmm.data.ids import row_ids
from bayes_hmm.data.labels import encode
from bayes_hmm.data.records import Records
from bayes_hmm.dynamics.continuous import ContinuousDynamics
from bayes_hmm.errors import DataError
from bayes_hmm.parameters.labelled import as_dict, places
from bayes_hmm.results import long_run
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.scenarios import Scenarios, read_scenarios

POPULATION = "population"
START = Rule(
    f"a state, a dict of shares by state, or {POPULATION!r}",
    lambda start: is_label(start) or isinstance(start, Mapping | pd.Series),
)


@dataclass(frozen=True)
class FirstStates:
    """Each state in turn, one mix of them as the single row of `shares`, or with no `shares` each member's own."""

    draws: Draws
    scenarios: Scenarios
    shares: Floats | None
    description: str | None = None

    @property
    def each(self) -> bool:
        return self.description is None

    @property
    def values(self) -> dict[str, Floats]:
        """The draws as one chain."""
        return {name: v.reshape(1, len(self.draws), *v.shape[2:]) for name, v in self.draws.values.items()}

    def of(self, rows: Ints) -> Floats:
        """(draws, rows, starts, K)."""
        shares = self._own(rows)[..., None, :] if self.shares is None else self.shares
        return np.broadcast_to(shares, (len(self.draws), len(rows), *shares.shape[-2:])).copy()

    def _own(self, rows: Ints) -> Floats:
        """The model's initial distribution, among the states that each member's first row allows."""
        bound, table = self.draws.bound, self.scenarios.rows.iloc[rows]
        assert isinstance(bound, BoundParts)
        records, possible = Records(table, None, np.ones(len(rows), dtype=np.int64), table.index), None
        if bound.known is not None and bound.known.column in table:
            possible = bound.known.possible(bound.known.read(records))
            undated = possible & ~getattr(bound.dynamics, "exact", np.False_)
            possible = np.where(undated.any(axis=1, keepdims=True), undated, possible)
        shares = self._initial(bound, table, possible)
        if possible is None:
            return shares
        shares = np.where(possible.sum(axis=1, keepdims=True) == 1, 1.0, shares) * possible
        if not shares.any(axis=-1).all():
            raise DataError("over has a first row whose known states the model's initial distribution rules out.")
        return shares / shares.sum(axis=-1, keepdims=True)

    def _initial(self, bound: BoundParts, table: pd.DataFrame, possible: Bools | None) -> Floats:
        dynamics, values = bound.dynamics, bound.complete(self.values)
        if isinstance(dynamics, ContinuousDynamics) and dynamics.conditional:
            if possible is None:
                raise ValueError(
                    f"start={POPULATION!r} needs each one's first state, since the model has no initial distribution. "
                    f"Give over= a frame with the column {bound.reader.known!r}, or give start the shares by state."
                )
            return dynamics.first_law(possible)
        if given := getattr(dynamics, "first_laws", None):
            if not bound.reader.ids or any(name not in table for name in bound.reader.ids):
                raise ValueError(f"start={POPULATION!r} needs over= with the sequences that the model's initial names.")
            named = encode(row_ids(table, bound.reader.ids), list(given), "The model's initial has no shares for it.")
            return np.array(list(given.values()))[named]  # type: ignore[no-any-return]
        if dynamics.given_initial is not None:
            return dynamics.given_initial
        if not dynamics.stationary:
            return dynamics.at("initial", values, table)[0]  # type: ignore[no-any-return]
        if dynamics.periodic:
            alone = Scenarios.of_rows(table, dynamics.periodic)
            return long_run.shares(self.draws, alone).reshape(len(self.draws), len(table), -1)
        held = dynamics.held_constant(values, table)
        at_entry = getattr(dynamics, "start", None) == "entry"
        return (ConstantDynamics.of_transition(held.matrix) if at_entry else held).stationary()[0]  # type: ignore[no-any-return]


def _shares(start: Any, states: pd.Index) -> Floats:
    given = as_dict("start", start) if isinstance(start, Mapping | pd.Series) else {start: 1.0}
    if not all(is_number(share) and share >= 0 for share in given.values()) or not abs(sum(given.values()) - 1) < 1e-6:
        raise ValueError(f"The shares in start must be numbers from 0 that sum to 1, not {list(given.values())}.")
    shares = np.bincount(places("start", list(given), states), list(given.values()), len(states))
    return shares / shares.sum()  # type: ignore[no-any-return]


def read_first_states(draws: Draws, start: Any, at: Any, path: Any, over: Any, by: Any) -> FirstStates:
    bound, states = draws.bound, draws.bound.states
    if start is None:
        return FirstStates(draws, read_scenarios(draws, at, path, over, by), np.eye(len(states)))
    if not (isinstance(start, str) and start == POPULATION):
        shares = _shares(start, states)
        parts = [
            f"{state}{f' ({share:.3g})' * bool(share < 1)}"
            for state, share in zip(states, shares, strict=True)
            if share
        ]
        return FirstStates(draws, read_scenarios(draws, at, path, over, by), shares[None], ", ".join(parts))
    if POPULATION in states:
        raise ValueError(f"start={POPULATION!r} could mean the state of that name. Write start={{{POPULATION!r}: 1}}.")
    if not isinstance(bound, BoundParts):
        raise TypeError(f"start={POPULATION!r} needs an HMM, HSMM or CTHMM. Give the shares by state.")
    design = getattr(bound.dynamics.predictors.get("initial"), "design", None)
    columns = list(dict.fromkeys([*bound.dynamics.covariates, *(design.formula.columns if design else ())]))
    carried: list[Hashable] = [bound.reader.known] if bound.known else []
    carried += list(bound.reader.ids) if getattr(bound.dynamics, "first_laws", None) else []
    scenarios = read_scenarios(draws, at, path, over, by, columns=columns, carried=carried)
    return FirstStates(draws, scenarios, None, "each one's own first state")
